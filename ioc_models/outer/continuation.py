"""Descents on smoothed direct problems, whose smoothing is taken to zero."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ioc_models.inner.smoothing import smoothed, unsmoothed
from ioc_models.inner.solves import warm_solve
from ioc_models.outer.distance import ROUGH, Distance, refine, with_own_estimates
from ioc_models.outer.loop import Descent, Stop, Tolerances
from ioc_models.outer.steps import StepControl
from ioc_models.problem.inverse import Batch, InnerState, InverseProblem, Point
from ioc_solvers import Array

_BRIEF = StepControl(rejections=4)  # a stage need not find its last gain
_LAST_BARRIERS = (1e-3, 1e-5, 1e-7, 1e-9, 1e-11)


@dataclass(frozen=True, eq=False)
class Attempt:
    """A descent, and the problem with the scales that suit its hidden signals."""

    problem: InverseProblem
    descent: Descent[Point]


@dataclass(frozen=True)
class Continuation:
    """`stages` are pairs of a tether and a barrier. Each descends until a step promises less than `gain` of the loss.

    A cost that shrinks lets the tether pull harder, which always lowers the loss. So the weights stay as they are under
    a tether over `firm`, and under a looser one they fall by a factor of `shrinking` at most.
    """

    stages: Sequence[tuple[float, float]] = ()
    gain: float = 0.03
    iterations: int = 15
    firm: float = 20.0
    shrinking: float = 30.0
    detours: int = 3  # stages that may be put in

    def _restricted(self, problem: InverseProblem, values: Array, tether: float) -> InverseProblem:
        restrictions = problem.restrictions
        weights = problem.unknowns.linear & (restrictions.lower >= 0)
        if tether > self.firm:
            restrictions = restrictions.holding(weights, values)
        elif tether:
            floor = np.maximum(restrictions.lower, values / self.shrinking)
            restrictions = replace(restrictions, lower=np.where(weights, floor, restrictions.lower))
        return replace(problem, restrictions=restrictions)

    def _without_failures(
        self, smooth: InverseProblem, there: Point, start: Point, tether: float, barrier: float
    ) -> tuple[InverseProblem, Point, int]:
        """Trials without a solution sit out a descent of the others, and then start again."""
        solved = [np.flatnonzero(state.solved) for state in there.states]
        if 2 * sum(map(len, solved)) < sum(map(len, smooth.batches)):
            return smooth, there, 0
        some, point = smooth.take(there, solved)
        point = Point(point.values, [warm_solve(b, s, 10 * ROUGH) for b, s in zip(some.batches, point.states)])
        result = Distance(self._restricted(some, point.values, tether)).descend(
            point, Tolerances(self.gain, 0.0, self.iterations), control=_BRIEF
        )
        return *smoothed_solution(smooth, smooth.moved(start, result.values), tether, barrier), result.iterations

    def through_stages(self, problem: InverseProblem, start: Point, *, moving: bool = True) -> Attempt:
        """A start for the exact problem. Unless `moving`, the unknowns stay as they are."""
        point, steps, stop, pending = start, 0, Stop.CONVERGED, list(self.stages)
        last_tether, detours = 0.0, self.detours * moving
        pending *= not all(batch.direct.needs_no_tether for batch in problem.batches)
        while pending and stop is not Stop.TIME:
            tether, barrier = pending.pop(0)
            if not (tether or problem.has_inequalities or (last_tether and detours)):
                continue
            smooth, there = smoothed_solution(problem, point, tether, barrier)
            if not there.solved and last_tether and detours:
                # The tether held some trial on the wrong side of a fold, so it lets go more slowly.
                pending[:0] = [(max(np.sqrt(tether * last_tether), last_tether / 10), barrier), (tether, barrier)]
                detours -= 1
                continue
            if moving and not there.solved:
                smooth, there, early = self._without_failures(smooth, there, point, tether, barrier)
                steps += early
                if not there.solved:
                    stop = Stop.UNDEFINED
                    break
            if not moving:
                there = with_own_estimates(smooth, there)
            elif there.solved and (tether or problem.has_inequalities):
                distance = Distance(self._restricted(smooth, there.values, tether))
                result = distance.descend(there, Tolerances(self.gain, 0.0, self.iterations), control=_BRIEF)
                there, steps, stop = (
                    result.here,
                    steps + result.iterations,
                    Stop.TIME if result.stop is Stop.TIME else stop,
                )
            point = Point(there.values, [*map(_for_exact, smooth.batches, there.states, point.states)])
            problem, last_tether = (problem.rescaled(point), tether) if tether and there.solved else (problem, 0.0)
        return Attempt(problem, Descent(point.values, point, np.inf, steps, stop))

    def descend(self, problem: InverseProblem, start: Point, known: Descent[Point] | None = None) -> Attempt:
        """The loss is infinite if some trial has no minimum at the end of the stages, or the time ran out in them."""
        rough = self.through_stages(problem, start)
        problem, point = rough.problem, rough.descent.here
        if rough.descent.stop is not Stop.CONVERGED:
            return rough
        point = Point(point.values, [*map(exact_solution, problem.batches, point.states)])
        if not point.solved:
            return Attempt(problem, replace(rough.descent, here=point, stop=Stop.UNDEFINED))
        result = refine(problem, point, known=known)
        return Attempt(problem, replace(result, iterations=rough.descent.iterations + result.iterations))


def smoothed_solution(
    problem: InverseProblem, point: Point, tether: float, barrier: float, iterations: int = 45
) -> tuple[InverseProblem, Point]:
    batches = [smoothed(batch, state, tether, barrier) for batch, state in zip(problem.batches, point.states)]
    states = [warm_solve(batch, state, 10 * ROUGH, iterations) for batch, state in zip(batches, point.states)]
    return replace(problem, batches=batches), Point(point.values, states)


def _for_exact(batch: Batch, state: InnerState, before: InnerState) -> InnerState:
    """A trial whose smoothed problem was not solved goes on from where it was before."""
    lost, start = np.flatnonzero(~state.solved), unsmoothed(batch, state)
    return start.with_trials(lost, before.take(lost)) if lost.size else start


def exact_solution(batch: Batch, start: InnerState) -> InnerState:
    """On the active set. Where that cannot be guessed from the start, a falling barrier finds it."""
    state = (
        start if start.solved.all() else warm_solve(batch, start, ROUGH, 25 if batch.family.has_inequalities else 60)
    )
    lost = np.flatnonzero(~state.solved & batch.family.has_inequalities & (not batch.direct.needs_no_tether))
    inside = start.take(lost)
    for barrier in _LAST_BARRIERS:
        if not lost.size:
            break
        part = batch.take(lost)
        smooth = smoothed(part, inside, 0.0, barrier)
        found = warm_solve(smooth, inside, ROUGH)
        if not found.solved.any():
            break
        inside = _for_exact(smooth, found, inside)
        if barrier < _LAST_BARRIERS[0]:
            state = state.with_trials(lost, exact := warm_solve(part, inside, ROUGH, 25))
            hopeful = found.solved & ~exact.solved  # a lower barrier is harder still
            lost, inside = lost[hopeful], inside.take(hopeful)
    return state
