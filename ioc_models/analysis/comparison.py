"""Many fits of one model, crossed over methods, solvers, starts, data sets and seeds."""

import inspect
import itertools
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ioc_models import caps, fitting
from ioc_models.analysis.parallel import Checkpoint, run_all
from ioc_models.data.frames import Data, as_frame
from ioc_models.declaration.model import Model
from ioc_models.declaration.trajectory import model_of
from ioc_models.errors import FitError, ModelError, listed
from ioc_models.methods.one_level import OneLevel
from ioc_models.problem.values import scattered
from ioc_models.record import entry_point
from ioc_models.result import Fit

_AXES = ("data", "method", "solver", "start", "seed")
_RESULTS = (
    "verdict",
    "confirmed",
    "explained",
    "loss",
    "relative error",
    "truth error",
    "iterations",
    "termination",
    "evaluations",
    "gradients",
    "hessians",
    "KKT error",
    "build seconds",
    "solve seconds",
    "back end",
    "message",
)


def _named(choices: Mapping[str, Any] | Sequence[Any]) -> dict[str, Any]:
    if isinstance(choices, Mapping):
        return dict(choices)
    kinds = [
        "default" if choice is None else choice if isinstance(choice, str) else type(choice).__name__
        for choice in choices
    ]
    return {
        kind if kinds.count(kind) == 1 else f"{kind} {k + 1}": choice
        for k, (kind, choice) in enumerate(zip(kinds, choices))
    }


@entry_point()
def _start(start: Any, model: Model, frame: pd.DataFrame, seed: int, noise: Any) -> Any:
    if isinstance(start, str):
        if start != "random":
            raise ModelError(f'The only start with a name is "random", not {start!r}.')
        job = fitting.prepare([(model, frame)], None, noise=noise)
        values = scattered(job.problem, job.first.equal_shares.values, np.random.default_rng(seed))
        return dict(zip(job.problem.unknowns.names, job.problem.unknowns.to_original @ values))
    if hasattr(start, "estimate") or hasattr(start, "formulate"):
        return fitting.fit(model, frame, start, noise=noise, check=False)
    is_rule = callable(start) and list(inspect.signature(start).parameters)[:1] == ["search"]
    return start(seed) if callable(start) and not is_rule else start


def _run(
    model: Model, data: Any, method: Any, solver: Any, start: Any, seed: int, truth: Any, options: dict[str, Any]
) -> dict[str, Any]:
    try:
        frame = as_frame(data(seed) if callable(data) else data, model)
        start = _start(start, model, frame, seed, options["noise"])
        began = time.perf_counter()
        # A copy has no derivatives yet, so that the order of the runs does not show in their times.
        fit = fitting.fit(
            model_of(replace(model.declaration())), frame, method, start=start, solver=solver, check=False, **options
        )
    except Exception as error:  # a failure is a row
        return {
            "verdict": "error",
            "confirmed": False,
            "explained": False,
            "message": f"{type(error).__name__}: {error}",
        }
    seconds, diagnostics = time.perf_counter() - began, fit.diagnostics
    solving = [step for step in diagnostics.steps if step.solver] or [
        step for step in diagnostics.steps if step.iterations
    ]
    solve_seconds = sum(step.solver_seconds or step.seconds for step in solving)
    known = fit._comparable({} if truth is None else truth).where(fit.estimates.notna()).dropna()
    return {
        "verdict": "ok" if fit.ok else "rejected",
        "confirmed": diagnostics.confirmed,
        "explained": diagnostics.explained,
        "loss": diagnostics.loss,
        "relative error": diagnostics.relative_error,
        "truth error": float(np.linalg.norm(fit.estimates[known.index] - known) / np.linalg.norm(known))
        if known.any()
        else np.nan,
        "iterations": sum(step.iterations for step in solving),
        "termination": solving[-1].termination or solving[-1].outcome if solving else "",
        **{name: sum(getattr(step, name) for step in solving) for name in ("evaluations", "gradients", "hessians")},
        "KKT error": solving[-1].kkt_error if solving else np.nan,
        "curve": [max(row[1:3]) for step in solving for row in step.trace],
        "build seconds": seconds - solve_seconds - diagnostics.steps[-1].seconds,
        "solve seconds": solve_seconds,
        "seconds": seconds,
        "back end": "; ".join(dict.fromkeys(step.solver for step in solving if step.solver)),
        "message": " ".join(
            diagnostics.problems
            or [note for note in diagnostics.notes if note.startswith(("Unconfirmed", "Unexplained"))]
        ),
        **{f"value {name}": float(value) for name, value in fit.values.items()},
    }


def compare(
    model: Model,
    data: Data | Callable[[int], Data] | Mapping[str, Data | Callable[[int], Data]],
    methods: Mapping[str, Any] | Sequence[Any] = (None,),
    *,
    solvers: Mapping[str, Any] | Sequence[Any] = (None,),
    starts: Mapping[str, Any] | Sequence[Any] = (None,),
    seeds: Sequence[int] = (0,),
    truth: Mapping[str, float] | None = None,
    noise: Any = None,
    loss: Any = None,
    time_limit: float | None = None,
    n_jobs: int | None = None,
    checkpoint: Checkpoint = None,
) -> pd.DataFrame:
    """One row for each combination. A fit that fails, or raises, is a row too.

    A data set or a start may be a function of the seed. A start may also be "random", a method to run first, or a
    rule, whose argument is named `search`.
    """
    names = [symbol.name for symbol in model.declaration().of_kind("unknown")]
    if truth is not None and (strangers := [n for n in dict(truth) if not {n, n.rpartition("[")[0]} & {*names}]):
        raise ModelError(f"truth names {listed(strangers)}, but the model's unknowns are {listed(names, 12)}.")
    axes = [
        _named(data if isinstance(data, Mapping) else {"data": data}),
        _named(methods),
        _named(solvers),
        _named(starts),
    ]
    caps.whole_number("The number of runs", math.prod(map(len, axes)) * len(seeds), 1, caps.RUNS)
    axes.append({int(seed): int(seed) for seed in seeds})  # type: ignore[misc]
    options = {"noise": noise, "loss": loss, "time_limit": time_limit}
    job = (model, *axes, options, truth)
    tasks = [(model, *choices, truth, options) for choices in itertools.product(*(axis.values() for axis in axes))]
    results = pd.DataFrame(run_all(_run, tasks, "compare", n_jobs, checkpoint, job))
    results = results.reindex(columns=list(dict.fromkeys([*_RESULTS, "seconds", "curve", *results.columns])))
    results["curve"] = pd.Series([tuple(curve) if isinstance(curve, list) else () for curve in results["curve"]])
    return pd.concat([pd.DataFrame(itertools.product(*axes), columns=list(_AXES)), results], axis=1)


@dataclass(frozen=True, eq=False)
class Multistart:
    """The best fit that passed verification, and `compare`'s table of all of them."""

    best: Fit
    runs: pd.DataFrame


def multistart(
    model: Model,
    data: Data,
    method: Any = None,
    *,
    starts: int = 20,
    seed: int = 0,
    solver: Any = None,
    noise: Any = None,
    loss: Any = None,
    n_jobs: int | None = None,
    checkpoint: Checkpoint = None,
) -> Multistart:
    """Run a local method, by default `OneLevel()`, from many random starts."""
    method, frame = method or OneLevel(), as_frame(data, model)
    seeds = range(seed, seed + caps.whole_number("starts", starts, 1, caps.RUNS))
    runs = compare(
        model,
        frame,
        [method],
        solvers=[solver],
        starts=["random"],
        seeds=seeds,
        noise=noise,
        loss=loss,
        n_jobs=n_jobs,
        checkpoint=checkpoint,
    )
    passed = runs[runs["verdict"] == "ok"]
    if passed.empty:
        raise FitError(
            f"None of the {starts} starts gave a fit that can be trusted. The first said: {runs['message'][0]}"
        )
    start = _start("random", model, frame, int(passed.sort_values("loss")["seed"].iloc[0]), noise)
    return Multistart(fitting.fit(model, frame, method, start=start, noise=noise, solver=solver, loss=loss), runs)
