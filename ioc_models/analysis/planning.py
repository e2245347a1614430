"""Questions to ask of an experiment before it is run."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ioc_models import fitting, limits
from ioc_models.analysis.parallel import run_all
from ioc_models.data.files import Data, as_frame
from ioc_models.declaration.model import Model
from ioc_models.errors import FitError, ModelError, TrustWarning
from ioc_models.inverse.binding import batches_of, column_spreads, experiment_of, noise_by_column
from ioc_models.inverse.geometry import geometry_of
from ioc_models.inverse.uniqueness import Uniqueness, check_theorem
from ioc_models.results.prediction import visible_columns
from ioc_models.solving import solve


def _simulated_fit(
    model: Model, clean: pd.DataFrame, noise: dict[str, float], method: Any, level: float, seed: list[int]
) -> pd.DataFrame | str:
    random = np.random.default_rng(seed)
    noisy = clean.assign(
        **{name: clean[name] + deviation * random.normal(size=len(clean)) for name, deviation in noise.items()}
    )
    try:
        fit = fitting.fit(model, noisy, method, noise=noise)
    except FitError as error:
        return str(error)
    return fit._wald(level, None).assign(estimate=fit.estimates)


def plan(
    model: Model,
    values: Mapping[str, float],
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
    columns = visible_columns(model.declaration())
    names = list(recorded or (noise if isinstance(noise, Mapping) else columns))
    deviations = noise_by_column(noise, dict.fromkeys(names, 1.0), columns)
    clean = solve(model, values, conditions).drop(columns=[name for name in columns if name not in names])
    tasks = [
        (model, clean, deviations, method, level, [seed, run])
        for run in range(limits.whole_number("runs", runs, 2, limits.RUNS))
    ]
    results = run_all(_simulated_fit, tasks, "plan", n_jobs)
    fits, refusals = [r for r in results if not isinstance(r, str)], [r for r in results if isinstance(r, str)]
    if not fits:
        raise FitError(f"No simulation of this design could be fitted. The first said: {refusals[0]}")
    if refusals:
        warnings.warn(
            f"{len(refusals)} of {runs} simulations could not be fitted: {refusals[0]}", TrustWarning, stacklevel=2
        )
    estimate, lower, upper = (
        pd.DataFrame([fit[part] for fit in fits], range(len(fits))) for part in ("estimate", "lower", "upper")
    )
    truth = pd.Series(dict(values), dtype=float).reindex(estimate.columns)
    covered = ((lower <= truth) & (truth <= upper)).where(estimate.notna()).astype(float)
    return pd.DataFrame(
        {
            "truth": truth,
            "determined": estimate.notna().sum() / runs,
            "bias": estimate.mean() - truth,
            "deviation": estimate.std(),
            "interval width": (upper - lower).median(),
            "coverage": covered.mean(),
        }
    )


def check_uniqueness(model: Model, design: Data, noise: float = 0.0) -> Uniqueness:
    """The Uniqueness Theorem's conditions, on data or on planned rows of givens. `noise` is in the variables' units."""
    declaration = model.declaration()
    experiment = experiment_of(declaration, as_frame(design, model))
    settings = {term.column: np.ones(4) for term in declaration.additive}
    index = np.zeros((1, len(experiment.direct.unknowns)), int)
    batches = batches_of(0, experiment, index, settings, {}, {})
    size = max([*column_spreads([experiment]).values(), float(np.abs(batches[0].parameters).max(initial=0)) or 1.0])
    geometry = geometry_of(batches, dict.fromkeys((owner.name for owner in experiment.direct.owners), size))
    if geometry is None:
        raise ModelError("The theorem is about static problems whose equalities are linear and hold no unknown.")
    return check_theorem(geometry, noise / size)
