"""`fit`: the whole pipeline, from a model and data to a verified result."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, cast

import casadi as ca
import numpy as np
import pandas as pd

from ioc_models import caps
from ioc_models.data.frames import Data, as_frame
from ioc_models.declaration.model import Model
from ioc_models.declaration.trajectory import model_of
from ioc_models.errors import DataError, FitError, ModelError
from ioc_models.formulation.protocol import Formulation
from ioc_models.kkt_residual.shape_rules import ShapeRules, with_shape_rules
from ioc_models.kkt_residual.stationarity import with_best_multipliers
from ioc_models.methods.additive import ANIO
from ioc_models.methods.custom import Custom
from ioc_models.methods.finishing import finished
from ioc_models.methods.kkt_residual import KKTResidual
from ioc_models.methods.method import Callback, Estimate, Job, Method
from ioc_models.methods.search import Search
from ioc_models.methods.settling import settled
from ioc_models.methods.suboptimality import Suboptimality
from ioc_models.problem.binding import Noise, bind
from ioc_models.problem.losses import Loss
from ioc_models.problem.pooling import for_new_groups, is_pooled
from ioc_models.record import Record, entry_point
from ioc_models.result import Fit
from ioc_models.starts.branches import on_best_branch
from ioc_models.starts.differences import with_central_guesses
from ioc_models.starts.first import FirstStarts
from ioc_models.starts.given import Start, as_start, point_of, values_from
from ioc_models.starts.reconstruction import reconstructed
from ioc_models.starts.rule import Proposal, Rule, SearchState
from ioc_models.starts.transfer import carried
from ioc_models.starts.updating import meshes_from, updated
from ioc_models.verification.units import rescalings
from ioc_models.verification.verdict import Verified, verify
from ioc_solvers import Solver, SolverError
from ioc_solvers.interrupts import TimeLimitError

type Experiments = Sequence[tuple[Model, Data]]
type AnyStart = Fit | Start | Mapping[str, float] | pd.Series[float] | pd.DataFrame | Rule | None
type LossFunction = Callable[[ca.SX], ca.SX] | None

_POOR, _FEW_TRIALS = 0.1, 6  # an error as a share of the spread
LAST_ITERATE = " The last iterate is in this error's .fit."


def experiments_of(model: Model | Experiments, data: Data | None) -> list[tuple[Model, pd.DataFrame]]:
    if isinstance(model, Model) and data is not None:
        return [(model, as_frame(data, model))]
    pairs = list(model) if isinstance(model, Sequence) and data is None else []
    if not pairs or not all(
        isinstance(pair, Sequence) and len(pair) == 2 and isinstance(pair[0], Model) for pair in pairs
    ):
        raise ModelError(
            "Pass a model and its data, or a list of (model, data) pairs. A Pyomo model goes through ioc.from_pyomo."
        )
    return [(each, as_frame(table, each)) for each, table in pairs]


def as_method(method: Any) -> Method:
    if method is None:
        return Search()
    if not isinstance(method, type):
        # A subclass that brings its own `formulate` is a formulation, whatever estimator it inherits.
        owners = [kind for kind in type(method).__mro__ if {"estimate", "formulate"} & set(vars(kind))]
        if hasattr(method, "estimate") and (not owners or "estimate" in vars(owners[0])):
            return cast(Method, method)
        if hasattr(method, "formulate"):
            return Custom(method)
    raise ModelError(
        f"method takes an object such as ioc.OneLevel(), or one with a formulate(trial) method, not {method!r}."
    )


def _workers(n_jobs: int | None, method: Method) -> int:
    if n_jobs is None:
        return 1
    if not isinstance(method, Search):
        raise ModelError("n_jobs needs the default method. For many starts of another, use ioc.multistart.")
    if n_jobs == 0:
        raise ModelError("n_jobs cannot be 0. Pass a number of processes, or -1 for one on each core.")
    import joblib

    return int(joblib.effective_n_jobs(caps.whole_number("n_jobs", n_jobs, -caps.WORKERS, caps.WORKERS)))


def _started(job: Job, start: AnyStart) -> Job:
    if callable(start):
        proposed = start(SearchState(job.first, np.random.default_rng(0)))
        single = as_start(proposed) or not isinstance(proposed, Iterable)
        start = proposed if single else next(iter(proposed), None)  # type: ignore[assignment]
    if isinstance(start, Fit):
        values = values_from(job.first, start.values.to_dict(), strict=False)
        job.start, job.warm = carried(job.problem, values, start.verified.problem, start.verified.point), True
    elif isinstance(start, Proposal):
        job.start = start.point
    elif given := as_start(start):
        job.start = point_of(job.first, given)
    elif start is not None:
        raise ModelError(
            "start takes a Fit, a mapping from names to values, a table of trajectories, an ioc.Start or a rule, "
            f"not a {type(start).__name__}."
        )
    return job


@entry_point()
def prepare(
    experiments: Sequence[tuple[Model, pd.DataFrame]],
    method: object,
    start: AnyStart = None,
    noise: Noise = None,
    solver: Solver | None = None,
    loss: LossFunction = None,
    record: Record | None = None,
    trusted: bool = False,
) -> Job:
    if solver is not None and (isinstance(solver, type) or not hasattr(solver, "solve")):
        raise SolverError(f'solver takes an object such as ioc.Ipopt() or ioc.PyomoSolver("ipopt"), not {solver!r}.')
    record, rules = record or Record(), getattr(method, "rules", ShapeRules())
    pairs = [(model.declaration(), frame.copy()) for model, frame in experiments]
    screened = loss is None and (method is None or isinstance(method, Search))
    meshes = (
        meshes_from(start.verified.problem, [pair[0] for pair in pairs]) if trusted and isinstance(start, Fit) else []
    )
    bound = bind(pairs, noise, None if loss is None else Loss(loss), meshes, screened=screened)
    if is_pooled(bound) and (solver or not (method is None or isinstance(method, Search))):
        raise ModelError("pool=True needs the default method and its own solver. Leave those out, or drop pool=.")
    if meshes and isinstance(start, Fit):
        problem, point = updated(bound, start.verified.problem, start.verified.point)
        return Job(FirstStarts(problem), solver, record, point, trusted=True, has_final_grid=True)
    problem = on_best_branch(with_central_guesses(reconstructed(bound)))
    first = FirstStarts(*with_shape_rules(problem, rules)) if problem.unknowns.free_forms else FirstStarts(problem)
    return _started(Job(first, solver, record, trusted=trusted), start)


@entry_point()
def _within(job: Job, earlier: Fit) -> Job:
    if not isinstance(earlier, Fit):
        raise ModelError(f"population takes a Fit, not a {type(earlier).__name__}.")
    fitted = earlier.verified.problem
    problem, values = for_new_groups(job.problem, fitted, earlier.verified.point.values)
    # The population is weighed against the noise that its own fit found.
    problem = replace(problem.with_noise(problem.noise | fitted.noise), stated_noise=frozenset(problem.noise))
    return replace(job, first=FirstStarts(problem), start=with_best_multipliers(problem, values))


def estimated(job: Job, method: Method) -> Estimate:
    try:
        with job.record.limited():
            return finished(job, method)
    except TimeLimitError:
        return Estimate(job.problem, job.latest or job.start or job.first.closed_form, False, True, timed_out=True)


def _mean_error(verified: Verified) -> float:
    spreads = verified.problem.spreads
    return float(np.mean([error / spreads[name] for name, error in verified.diagnostics.errors.items()]))


def _wrong_units(verified: Verified) -> tuple[str, ...]:
    """A poor fit is tried again, briefly and on a few trials, in the other units that the data may have."""
    problem, error = verified.problem, _mean_error(verified)
    for rescaling in rescalings(problem) if not (verified.diagnostics.explained or error < _POOR) else ():
        pairs = [(model_of(e.direct.declaration), rescaling.applied(e, _FEW_TRIALS)) for e in problem.experiments]
        with contextlib.suppress(DataError):
            other = verify(settled(Search(budget=3).estimate(prepare(pairs, None))))
            if not other.diagnostics.problems and not _mean_error(other) > error / 4:
                return (
                    f"The units are wrong: the model misses these data by {error:.0%} of their spread, and by "
                    f"{_mean_error(other):.0%} {rescaling.finding}.",
                )
    return ()


@entry_point()
def finish(job: Job, estimate: Estimate, method: object, check: bool) -> Fit:
    method = method or Search()
    if estimate.timed_out:
        job.record.note("time limit", "reached")
    verified = verify(settled(estimate))
    if not estimate.timed_out and (units := _wrong_units(verified)):
        problems = (*units, *verified.diagnostics.problems)
        verified = replace(verified, diagnostics=replace(verified.diagnostics, problems=problems, confirmed=False))
    job.record.note("verification", "failed" if verified.diagnostics.problems else "passed", verified.diagnostics.loss)
    diagnostics = replace(verified.diagnostics, steps=tuple(job.record.steps))
    result = Fit(replace(verified, diagnostics=diagnostics), method, type(method).__name__)
    if check and not result.ok:
        raise FitError(" ".join(result.diagnostics.problems) + LAST_ITERATE, result)
    return result


@entry_point()
def fit(
    model: Model | Experiments,
    data: Data | None = None,
    method: Method | Formulation | None = None,
    *,
    start: AnyStart = None,
    noise: Noise = None,
    solver: Solver | None = None,
    check: bool = True,
    loss: LossFunction = None,
    time_limit: float | None = None,
    population: Fit | None = None,
    trust: bool = False,
    callback: Callback | None = None,
    n_jobs: int | None = None,
) -> Fit:
    """Estimate a model's unknowns from data, and verify the result.

    `noise` is a standard deviation, for all columns or by name; without it the default method learns it, and the
    others take each column's spread.
    `loss` replaces the square of a residual. A fit that cannot be trusted raises `FitError` unless `check` is false.
    After `time_limit` seconds, the best fit so far is verified and returned, as unconfirmed.
    With an earlier pooled fit as `population`, only the values of these groups are estimated, as new members of it.
    With `trust`, the default method descends from `start` and searches no further, as for updating a fit.
    `callback` is shown each iteration of the NLP solver, and stops the fit by returning true.
    With `n_jobs`, the default method descends from that many starts at once, on Linux.
    """
    if not isinstance(model, Model) and method is None and (hasattr(data, "estimate") or hasattr(data, "formulate")):
        data, method = None, cast(Method, data)  # a list of experiments holds its own data
    if time_limit is not None and (
        isinstance(time_limit, bool) or not isinstance(time_limit, Real) or not time_limit > 0
    ):
        raise ModelError(f"time_limit must be a positive number of seconds, not {time_limit!r}.")
    estimator, record = as_method(method), Record(time_limit or np.inf)
    if trust and (start is None or not isinstance(estimator, Search)):
        raise ModelError("trust=True needs start= and the default method. The other methods never search.")
    if callback and (
        isinstance(estimator, ANIO | KKTResidual | Suboptimality) or (isinstance(estimator, Search) and not solver)
    ):
        raise ModelError("callback= follows an NLP solver, and this method runs none. Use ioc.OneLevel(), for example.")
    workers = _workers(n_jobs, estimator)
    with record.displayed():
        job = prepare(experiments_of(model, data), method, start, noise, solver, loss, record, bool(trust))
        job.callback, job.workers = callback, workers
        job = job if population is None else _within(job, population)
        return finish(job, estimated(job, estimator), method, check)
