"""Unknowns that act only locally, such as an obstacle's position or a switching time. No descent finds them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import qmc

from ioc_models.outer.limits import tightest_limits
from ioc_models.problem.values import allowed, equal_shares
from ioc_models.starts.differences import roots_at
from ioc_models.starts.rule import LOOSE, TOUCHING, SearchState, Start
from ioc_models.starts.screening import promise
from ioc_solvers import Array


def _at_worst_misses(search: SearchState, count: int, centre: Array, local: Array, recorded: Array) -> Array:
    """Places on the best fit's predictions: where they miss most, and where they cross a gap that the data avoid."""
    if search.incumbent is None:
        return np.zeros((0, len(local)))
    problem, point = search.incumbent.problem, search.incumbent.descent.here
    squares = np.concatenate([(b.residuals(s) ** 2).sum(axis=1) for b, s in zip(problem.batches, point.states)])
    predicted, spread = roots_at(problem, problem.moved(point, centre))[:, local], np.nanstd(recorded, axis=0)
    gaps = KDTree(np.nan_to_num(recorded / spread)).query(np.nan_to_num(predicted / spread))[0] ** 2
    chances = squares / squares.sum() + 2 * gaps / max(np.sum(gaps), 1e-300)
    return np.asarray(predicted[search.random.choice(len(squares), count, p=chances / chances.sum())])


@dataclass(frozen=True)
class Locations:
    """Screens each location over the range of the data, and then ever closer around the places that promise most.

    `rounds` are the number of places for each location, and their distance from the best ones as a share of the range.
    """

    repeats: ClassVar[bool] = True
    rounds: tuple[tuple[int, float], ...] = ((8, 1.0), (5, 0.1), (3, 0.03))
    kept: int = 3

    def __call__(self, search: SearchState) -> Iterator[Start]:
        problem, centre = search.problem, search.first.equal_shares.values
        if problem.unknowns.linear.all() or (search.round > 1 and not search.new_best(self)):
            return
        roots = roots_at(problem, problem.at_recordings(centre))
        lower, upper = np.fmin.reduce(roots), np.fmax.reduce(roots)
        local = np.flatnonzero(lower < upper)
        if not local.size:
            return
        sizes = np.setdiff1d(np.flatnonzero(problem.unknowns.limits), local)
        lower, span, places = lower[local], (upper - lower)[local], qmc.Halton(len(local), seed=search.random)
        centre = np.where(problem.unknowns.limits, problem.guess, centre)
        if search.incumbent:
            centre = np.where(problem.unknowns.in_equalities, search.incumbent.descent.values, centre)

        def scored(place: Array) -> tuple[float, Array]:
            values = centre.copy()
            values[local] = np.where(np.isnan(place), lower + span / 2, place)
            # Each size is as great as the recordings leave room for, so that it touches them.
            values = tightest_limits(problem, problem.at_recordings(allowed(problem, values)), 0.0, sizes)
            values = equal_shares(problem, values, values)
            return promise(problem, values), values

        best: list[tuple[float, Array]] = []
        for count, reach in self.rounds:
            offsets = places.random(count * min(len(local), 4))
            if best:
                centres = np.resize([values[local] for _, values in best], offsets.shape)
                best += map(scored, centres + reach * span * (2 * offsets - 1))
            else:
                best += map(
                    scored,
                    [*lower + span * offsets, *_at_worst_misses(search, len(offsets), centre, local, roots[:, local])],
                )
            best = sorted(best, key=lambda pair: pair[0])[: self.kept]
        for _, values in best:
            yield search.start_at(values, TOUCHING if sizes.size else LOOSE)
