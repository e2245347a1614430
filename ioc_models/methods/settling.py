"""Brings a method's trajectories to the state in which they are judged."""

from dataclasses import dataclass, replace

import numpy as np

from ioc_models.inner.solves import solve_all, warm_solve
from ioc_models.methods.method import Estimate
from ioc_models.outer.distance import estimate_own_values
from ioc_models.outer.limits import release_unreached
from ioc_models.problem.inverse import InnerState, InverseProblem, Point


@dataclass(frozen=True, eq=False)
class Settled:
    """`point` is the estimate. `shown` is what `predict` returns, which differs where matched values were estimated."""

    estimate: Estimate
    point: Point
    shown: Point


def settled(estimate: Estimate) -> Settled:
    point = _stationary(estimate)
    return Settled(estimate, point, _pinned(estimate.problem, point))


def _stationary(estimate: Estimate) -> Point:
    """Stationary to full precision. Trajectories that the method chose are not moved to a minimum elsewhere."""
    problem, point = estimate.problem, estimate.point
    if not estimate.stationary:
        point = solve_all(problem, point)
        if point.solved and not estimate.nearest:
            point = release_unreached(problem, point, refit=False)
            if any(batch.estimated for batch in problem.batches):
                point = solve_all(problem, estimate_own_values(problem, point).here)
        if point.solved:
            return point
    states = []
    for batch, state in zip(problem.batches, point.states):
        result = warm_solve(batch, state, iterations=12, descend=False)
        lost = np.flatnonzero(~result.solved)
        states.append(
            result.with_trials(lost, replace(state.take(lost), solved=result.solved[lost])) if lost.size else result
        )
    return Point(point.values, states)


def _pinned(problem: InverseProblem, point: Point) -> Point:
    """With the matched values of static rows as the data have them, if the method estimated them."""
    states = list(point.states)
    for k, batch in enumerate(problem.batches):
        declared = batch.shared + len(batch.direct.declaration.of_kind("estimated"))
        if batch.direct.static and batch.moving > declared:
            parameters = np.hstack([states[k].parameters[:, :declared], batch.parameters[:, declared:]])
            states[k] = InnerState(parameters, states[k].iterates, np.zeros(len(batch), bool))
    return (
        point if all(a is b for a, b in zip(states, point.states)) else solve_all(problem, Point(point.values, states))
    )
