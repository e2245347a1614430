"""Unknowns that have lost their hold on the loss, or never had one, since they are orders of magnitude off."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ioc_models.inner.sensitivity import summed
from ioc_models.outer.limits import tightest_limits
from ioc_models.outer.valleys import loose_axes
from ioc_models.problem.inverse import InverseProblem
from ioc_models.problem.values import allowed, equal_shares
from ioc_models.starts.rule import BARRIER, Proposal, SearchState
from ioc_models.starts.screening import best_of, promise
from ioc_solvers import Array


def _moved(problem: InverseProblem, values: Array, decades: Array) -> Array:
    moved = allowed(problem, values * 10.0**decades)
    return tightest_limits(problem, problem.at_recordings(moved)) if problem.unknowns.limits.any() else moved


@dataclass(frozen=True)
class Plateaus:
    """Goes by powers of ten along each direction that the best fit hardly depends on, to where it starts to.

    The edge of a limit's plateau needs no scan: it is where the limit touches the trajectories.
    """

    repeats: ClassVar[bool] = True
    decades: tuple[float, ...] = (1.5, 3, 4.5, 6, 8, 11)
    change: float = 0.2  # of the loss
    bisections: int = 2
    kept: int = 3
    margin: float = -0.05  # of a limit, in spreads

    def _edges(
        self, problem: InverseProblem, values: Array, direction: Array, level: float
    ) -> Iterator[tuple[float, Array]]:
        def scored(decade: float) -> tuple[bool, float, Array]:
            score, moved = promise(problem, _moved(problem, values, decade * direction))
            return abs(score - level) < self.change * level, score, moved

        for sign in (-1, 1):
            for inner, outer in itertools.pairwise((0.0, *self.decades)):
                if not (edge := scored(sign * outer))[0]:
                    for _ in range(self.bisections):
                        middle = scored(sign * (halfway := (inner + outer) / 2))
                        inner, outer, edge = (halfway, outer, edge) if middle[0] else (inner, halfway, middle)
                    yield edge[1:]
                    break

    def __call__(self, search: SearchState) -> Iterator[Proposal]:
        if (best := search.new_best(self)) is None:
            return
        problem, values = best.problem, best.descent.values
        point, model = best.descent.here, summed(problem, best.descent.here)[0]
        if (idle := problem.unknowns.limits & model.column_scales(())[1]).any():
            near = problem.moved(point, np.where(idle, search.first.closed_form.values, values))
            touching = tightest_limits(problem, near, self.margin, np.flatnonzero(idle))
            yield Proposal(problem, problem.moved(point, touching), BARRIER, independent=False)
        directions = [axis.direction for axis in loose_axes(problem, values, model)]
        directions += [np.max(directions, axis=0)] if len(directions) > 1 else []
        level = promise(problem, _moved(problem, values, 0 * values))[0] if directions else np.inf
        found = [edge for direction in directions for edge in self._edges(problem, values, direction, level)]
        for score, moved in best_of(found, self.kept):
            if np.isfinite(score):
                yield search.start_at(moved, BARRIER, independent=False)


@dataclass(frozen=True)
class Magnitudes:
    """While the fit is very poor, screens powers of ten for the cost's unknowns that are no weights and unguessed."""

    decades: tuple[float, ...] = (1.5, 3, 4.5, 6, 8)
    poor: float = 0.1  # of the total sum of squares
    most: int = 12  # unknowns

    def __call__(self, search: SearchState) -> Iterator[Proposal]:
        problem, unknowns, values = search.problem, search.problem.unknowns, search.first.equal_shares.values
        free = unknowns.in_cost & ~(unknowns.linear | unknowns.in_equalities | unknowns.guessed)
        if not free.any() or search.least_loss < self.poor * problem.total_squares:
            return
        best = promise(problem, values)
        for direction in [
            *[free & (problem.restrictions.lower == 0)] * int(free.sum() > 1),
            *np.eye(len(values))[free][: self.most],
        ]:
            moved = [_moved(problem, best[1], decade * direction) for decade in np.outer(self.decades, [1, -1]).ravel()]
            (best,) = best_of([best, *(promise(problem, equal_shares(problem, each, each)) for each in moved)])
        if (best[1] != values).any():
            yield search.start_at(best[1], BARRIER)
