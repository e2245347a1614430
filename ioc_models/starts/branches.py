"""Hidden signals that the recordings leave several branches of, such as an elbow's side or a robot's heading."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ioc_models.inner.minima import costs_of
from ioc_models.outer.continuation import smoothed_solution
from ioc_models.outer.distance import with_own_estimates
from ioc_models.problem.inverse import Batch, InnerState, InverseProblem, Point
from ioc_models.problem.residuals import is_exact, significant_rise
from ioc_models.starts.first import FirstStarts, sample_of
from ioc_models.starts.reconstruction import hidden_postures, reconstructed
from ioc_models.starts.rule import LOOSE, Proposal, SearchState
from ioc_models.starts.screening import promise
from ioc_solvers import Array

_NEAR = 1.0  # radians; within this of its guess, a joint cannot have changed sides unseen
_SAME = 0.1


def _rough_loss(problem: InverseProblem) -> float:
    first = FirstStarts(sample_of(problem)[0])
    return min(promise(first.problem, start.values)[0] for start in (first.closed_form, first.equal_shares))


def on_best_branch(problem: InverseProblem) -> InverseProblem:
    """Mirrors one hidden joint at a time in all trials, and keeps it so where that clearly fits better."""
    posture = hidden_postures(problem, outputs_only=True)
    guesses = {owner.name: owner.guess for batch in problem.batches for owner in batch.direct.owners}
    if not posture or np.linalg.norm([value - guesses[name] for name, value in posture.items()]) < _NEAR:
        return problem
    least = _rough_loss(problem)
    for name in list(posture):
        if is_exact(problem, least):
            break
        other = reconstructed(problem, posture | {name: -posture[name]})
        reached = hidden_postures(other, outputs_only=True)
        moved = np.array([reached[each] - value for each, value in posture.items()])
        if (
            np.abs(2 * np.sin(moved / 2)).max() > _SAME
            and (loss := _rough_loss(other)) + significant_rise(problem, loss) < least
        ):
            problem, posture, least = other, reached, loss
    return problem


def _is_better(batch: Batch, new: InnerState, old: InnerState) -> Array:
    """By trial: clearly nearer the recording, or about as near and cheaper, as driving forwards is than backwards."""
    misfit, before = batch.misfits(new), batch.misfits(old)
    cost, old_cost = costs_of(batch, new), costs_of(batch, old)
    return np.asarray((misfit < 0.7 * before) | ((misfit < 1.3 * before) & (cost < old_cost - 0.05 * np.abs(old_cost))))


@dataclass(frozen=True)
class Branches:
    """Turns one hidden angle at a time, and gives each trial the branch on which it fits best under a loose tether."""

    repeats: ClassVar[bool] = True
    tethers: tuple[float, ...] = (30.0, 2.0)

    def _seated(self, problem: InverseProblem, start: Point) -> Point:
        for tether in self.tethers:
            start = with_own_estimates(*smoothed_solution(problem, start, tether, 1e-3), 2)
        return start

    def _alternatives(self, problem: InverseProblem, start: Point, posture: dict[str, float]) -> Iterator[Point]:
        for name, value in posture.items():
            for turned in (-value, value + np.pi / 2, value - np.pi / 2, value + np.pi):
                other = reconstructed(replace(problem, guess=start.values), posture | {name: turned}, held=True)
                yield self._seated(problem, other.at_recordings(start.values))

    def _branched(self, problem: InverseProblem, start: Point, posture: dict[str, float]) -> Point | None:
        states, changed = list(self._seated(problem, start).states), False
        for other in self._alternatives(problem, start, posture):
            for k, (batch, new) in enumerate(zip(problem.batches, other.states)):
                better = _is_better(batch, new, states[k])
                states[k], changed = (
                    states[k].with_trials(np.flatnonzero(better), new.take(better)),
                    changed or bool(better.any()),
                )
        return problem.moved(Point(start.values, states), start.values) if changed else None

    def __call__(self, search: SearchState) -> Iterator[Proposal]:
        if not (posture := hidden_postures(search.problem)):
            return
        if search.round == 0:
            first = search.balanced(search.first.equal_shares.values)
            if point := self._branched(*first, posture):
                yield Proposal(first[0], point, LOOSE)
        if (best := search.new_best(self)) and (point := self._branched(best.problem, best.descent.here, posture)):
            yield Proposal(best.problem, point, LOOSE, independent=False)
