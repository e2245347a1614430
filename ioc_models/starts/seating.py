"""Puts each trial at the minimum that is nearest its recording."""

import itertools
from dataclasses import replace

import numpy as np

from ioc_models.kkt_residual.stationarity import with_best_multipliers
from ioc_models.outer.continuation import Continuation, exact_solution
from ioc_models.outer.distance import refine, with_own_estimates
from ioc_models.outer.loop import Descent
from ioc_models.problem.inverse import Batch, InnerState, InverseProblem, Point
from ioc_models.problem.residuals import is_exact
from ioc_models.problem.whiteness import NoiseTest
from ioc_models.starts.rule import TIGHT
from ioc_solvers import Array

_STRAY = 2.5  # times the mean squared residual of a trial that fits well
_SHIFTS = (-0.08, 0.08)  # of the recording
_WORTH = 2.0  # a gain, in noise variances
_ROUNDS = 3


def _solved_along(
    problem: InverseProblem, batch: Batch, start: InnerState, values: Array, way: Continuation
) -> InnerState:
    alone = replace(problem, batches=[batch])
    return exact_solution(batch, way.through_stages(alone, Point(values, [start]), moving=False).descent.here.states[0])


def _with_strays_returned(problem: InverseProblem, batch: Batch, state: InnerState, values: Array) -> InnerState:
    """Trials that fit far worse than the others, or have no solution, are led from their recordings on a tether."""
    misfits = batch.misfits(state)
    usual = np.inf if batch.direct.static else np.sort(misfits)[len(misfits) // 4]
    strays = np.flatnonzero(
        (misfits > _STRAY * usual + NoiseTest.negligible**2 * problem.total_squares / problem.cells) | ~state.solved
    )
    if not strays.size:
        return state
    part = batch.take(strays)
    start = with_best_multipliers(replace(problem, batches=[part]), values).states[0]
    other = _solved_along(problem, part, start, values, TIGHT)
    better = part.misfits(other) < 0.9 * misfits[strays]
    return state.with_trials(strays[better], other.take(better)) if better.any() else state


def _with_edges_moved(problem: InverseProblem, batch: Batch, state: InnerState, values: Array) -> InnerState:
    """A small first or last swing and a rest look alike, so onsets and ends are tried further out and in."""
    if not batch.direct.declaration.rests:
        return state
    edges = [k for k, s in enumerate(batch.direct.parameters) if s.kind == "estimated" and s.name in ("onset", "end")]
    alone, best = replace(problem, batches=[batch]), state
    for edge, shift in itertools.product(edges, _SHIFTS):
        parameters = state.parameters.copy()
        parameters[:, edge] += shift
        start = InnerState(batch.with_allowed_estimates(parameters), state.iterates, np.zeros(len(batch), bool))
        other = with_own_estimates(alone, Point(values, [exact_solution(batch, start)]), steps=5).states[0]
        better = np.flatnonzero(batch.misfits(other) < (1 - _WORTH / batch.cells_by_trial) * batch.misfits(best))
        best = best.with_trials(better, other.take(better)) if better.size else best
    return best


def seated(problem: InverseProblem, start: Point) -> Point:
    states = []
    for batch, state in zip(problem.batches, start.states):
        way = Continuation(() if batch.direct.static else ((0.0, 1e-3),))
        states.append(
            _with_strays_returned(problem, batch, _solved_along(problem, batch, state, start.values, way), start.values)
        )
    return Point(start.values, states)


def reseated(problem: InverseProblem, result: Descent[Point]) -> Descent[Point]:
    """A trial that left its recording's minimum on the way down gets another chance at the final values."""
    for _ in range(_ROUNDS):
        if is_exact(problem, result.loss):
            break
        states = [
            _with_edges_moved(problem, b, _with_strays_returned(problem, b, s, result.values), result.values)
            for b, s in zip(problem.batches, result.here.states)
        ]
        if all(new is old for new, old in zip(states, result.here.states)):
            break
        again = refine(problem, Point(result.values, states))
        result = replace(again, iterations=result.iterations + again.iterations)
    return result
