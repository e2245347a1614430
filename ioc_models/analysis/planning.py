"""What an experiment would recover, by simulation before it is run."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ioc_models import caps, fitting
from ioc_models.analysis.parallel import run_all
from ioc_models.declaration.model import Model
from ioc_models.errors import FitError, TrustWarning
from ioc_models.problem.binding import noise_by_column
from ioc_models.result import Fit
from ioc_models.solving import solve


def _simulated_fit(
    model: Model,
    truth: Mapping[str, float],
    clean: pd.DataFrame,
    noise: dict[str, float],
    method: Any,
    level: float,
    seed: list[int],
) -> pd.DataFrame | str:
    random = np.random.default_rng(seed)
    noisy = clean.assign(
        **{name: clean[name] + deviation * random.normal(size=len(clean)) for name, deviation in noise.items()}
    )
    try:
        fit = fitting.fit(model, noisy, method, noise=noise)
    except FitError as error:
        return str(error)
    return fit._wald(level, None).assign(estimate=fit.estimates, truth=fit._comparable(truth))


def plan(
    model: Model,
    values: Any,
    conditions: Any,
    noise: float | Mapping[str, float],
    *,
    recorded: Sequence[str] | None = None,
    runs: int = 50,
    level: float = 0.95,
    method: Any = None,
    seed: int = 0,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Simulate a design at these values, add noise, fit, and report by unknown what would be recovered.

    The recorded columns are `recorded`, or else those that `noise` names, or else all of them.
    """
    columns = model.declaration().visible_columns
    names = list(recorded or (noise if isinstance(noise, Mapping) else columns))
    deviations = noise_by_column(noise, dict.fromkeys(names, 1.0), columns)
    clean = solve(model, values, conditions).drop(columns=[name for name in columns if name not in names])
    named = values.values.to_dict() if isinstance(values, Fit) else values
    tasks = [
        (model, named, clean, deviations, method, level, [seed, run])
        for run in range(caps.whole_number("runs", runs, 2, caps.RUNS))
    ]
    results = run_all(_simulated_fit, tasks, "plan", n_jobs)
    fits, refusals = [r for r in results if not isinstance(r, str)], [r for r in results if isinstance(r, str)]
    if not fits:
        raise FitError(f"No simulation of this design could be fitted. The first said: {refusals[0]}")
    if refusals:
        warnings.warn(
            f"{len(refusals)} of {runs} simulations could not be fitted: {refusals[0]}", TrustWarning, stacklevel=2
        )
    estimate, lower, upper, truth = (
        pd.DataFrame([fit[part] for fit in fits], range(len(fits))) for part in ("estimate", "lower", "upper", "truth")
    )
    covered = ((lower <= truth) & (truth <= upper)).where(estimate.notna()).astype(float)
    return pd.DataFrame(
        {
            "truth": truth.median(),
            "determined": estimate.notna().sum() / runs,
            "bias": (estimate - truth).mean(),
            "deviation": estimate.std(),
            "interval width": (upper - lower).median(),
            "coverage": covered.mean(),
        }
    )
