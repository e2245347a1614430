"""`fit`: the whole pipeline, from a model and data to a verified result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, TypeAlias, cast

import casadi as ca
import numpy as np
import pandas as pd

from ioc_models.data.frames import Data, as_frame
from ioc_models.declaration.model import Model
from ioc_models.errors import FitError, ModelError
from ioc_models.formulation.protocol import Formulation
from ioc_models.kkt_residual.shape_rules import ShapeRules, with_shape_rules
from ioc_models.kkt_residual.stationarity import at_recordings
from ioc_models.methods.custom import Custom
from ioc_models.methods.grids import converged
from ioc_models.methods.method import Estimate, Job, Method
from ioc_models.methods.search import Search
from ioc_models.methods.settling import settled
from ioc_models.problem.binding import Noise, bind
from ioc_models.problem.losses import Loss
from ioc_models.record import Record, entry_point
from ioc_models.result import Fit
from ioc_models.starts.branches import on_best_branch
from ioc_models.starts.differences import with_central_guesses
from ioc_models.starts.first import FirstStarts
from ioc_models.starts.reconstruction import reconstructed
from ioc_models.starts.rule import values_from
from ioc_models.starts.transfer import carried
from ioc_models.verification.verdict import verify
from ioc_solvers import Solver, SolverError
from ioc_solvers.interrupts import TimeLimitError

Experiments: TypeAlias = Sequence[tuple[Model, Data]]
Start: TypeAlias = "Fit | Mapping[str, float] | pd.Series[float] | None"
LossFunction: TypeAlias = Callable[[ca.SX], ca.SX] | None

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


def _started(job: Job, start: Start) -> Job:
    if start is None:
        return job
    if not isinstance(start, Fit | Mapping | pd.Series):
        raise ModelError(f"start takes a Fit, or a mapping from names to values, not a {type(start).__name__}.")
    if isinstance(start, Fit):
        values = values_from(job.first, start.values.to_dict(), strict=False)
        job.start, job.warm = carried(job.problem, values, start.verified.problem, start.verified.point), True
    else:
        job.start = at_recordings(job.problem, values_from(job.first, dict(start.items())))
    return job


@entry_point()
def prepare(
    experiments: Sequence[tuple[Model, pd.DataFrame]],
    method: object,
    start: Start = None,
    noise: Noise = None,
    solver: Solver | None = None,
    loss: LossFunction = None,
    record: Record | None = None,
) -> Job:
    if solver is not None and (isinstance(solver, type) or not hasattr(solver, "solve")):
        raise SolverError(f'solver takes an object such as ioc.Ipopt() or ioc.PyomoSolver("ipopt"), not {solver!r}.')
    record, rules = record or Record(), getattr(method, "rules", ShapeRules())
    pairs = [(model.declaration(), frame.copy()) for model, frame in experiments]
    bound = bind(pairs, noise, None if loss is None else Loss(loss))

    problem = on_best_branch(with_central_guesses(reconstructed(bound)))
    first = FirstStarts(*with_shape_rules(problem, rules)) if problem.unknowns.free_forms else FirstStarts(problem)
    return _started(Job(first, solver, record), start)


def estimated(job: Job, method: Method) -> Estimate:
    try:
        with job.record.limited():
            return converged(job, method)
    except TimeLimitError:
        return Estimate(job.problem, job.latest or job.start or job.first.closed_form, False, True, timed_out=True)


@entry_point()
def finish(job: Job, estimate: Estimate, method: object, check: bool) -> Fit:
    method = method or Search()
    if estimate.timed_out:
        job.record.note("time limit", "reached")
    verified = verify(settled(estimate))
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
    start: Start = None,
    noise: Noise = None,
    solver: Solver | None = None,
    check: bool = True,
    loss: LossFunction = None,
    time_limit: float | None = None,
) -> Fit:
    """Estimate a model's unknowns from data, and verify the result.

    `noise` is a standard deviation, for all columns or by name; by default it is each column's spread.
    `loss` replaces the square of a residual. A fit that cannot be trusted raises `FitError` unless `check` is false.
    After `time_limit` seconds, the best fit so far is verified and returned, as unconfirmed.
    """
    if not isinstance(model, Model) and method is None and (hasattr(data, "estimate") or hasattr(data, "formulate")):
        data, method = None, cast(Method, data)  # a list of experiments holds its own data
    if time_limit is not None and (
        isinstance(time_limit, bool) or not isinstance(time_limit, Real) or not time_limit > 0
    ):
        raise ModelError(f"time_limit must be a positive number of seconds, not {time_limit!r}.")
    estimator, record = as_method(method), Record(time_limit or np.inf)
    with record.displayed():
        job = prepare(experiments_of(model, data), method, start, noise, solver, loss, record)
        return finish(job, estimated(job, estimator), method, check)
