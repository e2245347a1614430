"""`fit`: the whole pipeline, from a model and data to a verified result."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, cast

import casadi as ca
import numpy as np
import pandas as pd

from ioc_models.data.frames import Data, as_frame
from ioc_models.declaration.model import Model
from ioc_models.errors import FitError, ModelError, listed
from ioc_models.formulation.protocol import Formulation
from ioc_models.inverse.binding import Noise, bind
from ioc_models.inverse.losses import Loss
from ioc_models.inverse.reconstruction import USUAL_SIDE, Side, other_sides, reconstructed
from ioc_models.methods.default import Default
from ioc_models.methods.method import Estimate, Job, Method
from ioc_models.numerics.shape_rules import ShapeRules
from ioc_models.numerics.starts import allowed
from ioc_models.numerics.transfer import carried
from ioc_models.results.fit import Fit
from ioc_models.verification.verdict import verify
from ioc_solvers import Solver, SolverError
from ioc_solvers.interrupts import interruptible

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
        return Default()
    if not isinstance(method, type):
        # A subclass that brings its own `formulate` is a formulation, whatever estimator it inherits.
        owners = [kind for kind in type(method).__mro__ if {"estimate", "formulate"} & set(vars(kind))]
        if hasattr(method, "estimate") and (not owners or "estimate" in vars(owners[0])):
            return cast(Method, method)
        if hasattr(method, "formulate"):
            from ioc_models.methods.custom import Custom

            return Custom(method)
    raise ModelError(
        f"method takes an object such as ioc.OneLevel(), or one with a formulate(trial) method, not {method!r}."
    )


def _started(job: Job, start: Start) -> Job:
    if start is None:
        return job
    problem, unknowns = job.problem, job.problem.unknowns
    if not isinstance(start, Fit | Mapping | pd.Series):
        raise ModelError(f"start takes a Fit, or a mapping from names to values, not a {type(start).__name__}.")
    named: dict[Any, float] = dict((start.values if isinstance(start, Fit) else start).items())
    strangers = [
        repr(name) for name in named if name not in unknowns.position and all(s.name != name for s in unknowns.symbols)
    ]
    if strangers and (not isinstance(start, Fit) or len(strangers) == len(named)):
        raise ModelError(f"start names {listed(strangers)}, but the model's unknowns are {listed(unknowns.names, 12)}.")
    complete = all(np.isfinite(named.get(name, np.nan)) for name in unknowns.names)
    values = allowed(problem, unknowns.from_mapping(named, problem.guess if complete else job.closed_form.values))
    if isinstance(start, Fit):
        job.start, job.warm = carried(problem, values, start._verified.problem, start._verified.point), True
    else:
        job.start = job.at_recordings(values)
    return job


@np.errstate(all="ignore")
def prepare(
    experiments: Sequence[tuple[Model, pd.DataFrame]],
    method: object,
    start: Start = None,
    noise: Noise = None,
    solver: Solver | None = None,
    loss: LossFunction = None,
) -> Job:
    if solver is not None and (isinstance(solver, type) or not hasattr(solver, "solve")):
        raise SolverError(f'solver takes an object such as ioc.Ipopt() or ioc.PyomoSolver("ipopt"), not {solver!r}.')
    began = time.perf_counter()
    pairs = [(model.declaration(), frame.copy()) for model, frame in experiments]
    rules, own_loss = getattr(method, "rules", ShapeRules()), None if loss is None else Loss(loss)

    bound = bind(pairs, noise, own_loss)

    def job_on(side: Side) -> Job:
        job = Job(reconstructed(bound, side), solver, clock=began)
        job.apply(rules)
        return job

    job = job_on(USUAL_SIDE)
    if sides := other_sides(job.problem):
        job = min(job, *map(job_on, sides), key=Job.rough_loss)
    return _started(job, start)


def finish(job: Job, estimate: Estimate, method: object, check: bool) -> Fit:
    method = method or Default()
    verified = verify(estimate, job)
    job.note("verification", "passed" if not verified.diagnostics.problems else "failed", verified.diagnostics.loss)
    result = Fit(
        replace(verified, diagnostics=replace(verified.diagnostics, steps=tuple(job.steps))),
        method,
        type(method).__name__,
    )
    if check and not result.ok:
        raise FitError(" ".join(result.diagnostics.problems) + LAST_ITERATE, result)
    return result


@interruptible()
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
) -> Fit:
    """Estimate a model's unknowns from data, and verify the result.

    `noise` is a standard deviation, for all columns or by name; by default it is each column's spread.
    `loss` replaces the square of a residual. A fit that cannot be trusted raises `FitError` unless `check` is false.
    """
    if not isinstance(model, Model) and method is None and (hasattr(data, "estimate") or hasattr(data, "formulate")):
        data, method = None, cast(Method, data)  # a list of experiments holds its own data
    estimator = as_method(method)
    job = prepare(experiments_of(model, data), method, start, noise, solver, loss)
    with np.errstate(all="ignore"):
        return finish(job, estimator.estimate(job), method, check)
