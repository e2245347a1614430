"""Brings a method's trajectories to the state in which they are judged."""

from dataclasses import replace

import numpy as np

from ioc_models.inverse.problem import InverseProblem, Point, State
from ioc_models.methods.method import Estimate
from ioc_models.numerics.forward import follow, solve_all
from ioc_models.numerics.refinement import estimate_own_values
from ioc_models.numerics.unknown_limits import release_unreached


def settled(estimate: Estimate) -> Point:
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
        result = follow(batch, state, iterations=12, descend=False)
        lost = np.flatnonzero(~result.solved)
        states.append(
            result.with_trials(lost, replace(state.take(lost), solved=result.solved[lost])) if lost.size else result
        )
    return Point(point.values, states)


def pinned(problem: InverseProblem, point: Point) -> Point:
    """With the matched values as the data have them, if the method estimated them."""
    states = list(point.states)
    for k, batch in enumerate(problem.batches):
        declared = batch.index.shape[1] + len(batch.direct.declaration.of_kind("estimated"))
        if batch.moving > declared:
            parameters = np.hstack([states[k].parameters[:, :declared], batch.parameters[:, declared:]])
            states[k] = State(parameters, states[k].iterates, np.zeros(len(batch), bool))
    return (
        point if all(a is b for a, b in zip(states, point.states)) else solve_all(problem, Point(point.values, states))
    )
