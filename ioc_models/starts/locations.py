"""Unknowns that act only locally, such as an obstacle's position or a switching time. No descent finds them."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import qmc

from ioc_models.outer.limits import tightest_limits
from ioc_models.problem.values import allowed, equal_shares
from ioc_models.starts.differences import roots_at, widths
from ioc_models.starts.rule import LOOSE, TOUCHING, Proposal, SearchState
from ioc_models.starts.screening import best_of, promise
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
    widths: tuple[float, float] = (0.03, 0.2)  # of the range
    kept: int = 3

    def __call__(self, search: SearchState) -> Iterator[Proposal]:
        problem, centre = search.problem, search.centre
        if problem.unknowns.linear.all() or (search.round > 1 and not search.new_best(self)):
            return
        roots = roots_at(problem, problem.at_recordings(centre))
        lower, upper = np.fmin.reduce(roots), np.fmax.reduce(roots)
        local = np.flatnonzero(lower < upper)
        if not local.size:
            return
        sizes, spans = np.setdiff1d(np.flatnonzero(problem.unknowns.limits), local), upper - lower
        centre, owners = np.where(problem.unknowns.limits, problem.guess, centre), widths(problem)
        gains = problem.unknowns.in_equalities & ~np.isin(np.arange(len(centre)), [*local, *owners])
        gains &= problem.unknowns.in_equalities[local].any()
        places = qmc.Halton(len(local), seed=search.random)

        def scored(place: Array, values: Array) -> tuple[float, Array]:
            values = values.copy()
            values[local] = np.where(np.isnan(place), (lower + upper)[local] / 2, place)
            # Each size is as great as the recordings leave room for, so that it touches them.
            values = tightest_limits(problem, problem.at_recordings(allowed(problem, values)), 0.0, sizes)
            return promise(problem, equal_shares(problem, values, values), gains)

        def with_widths() -> Array:
            # It may be a sharpness as well as a width.
            drawn = spans[list(owners.values())] * search.random.uniform(*self.widths, len(owners))
            values = centre.copy()
            values[list(owners)] = drawn ** search.random.choice([1, 1, -1])
            return np.where(np.isfinite(values), values, centre)

        best: list[tuple[float, Array]] = []
        for count, reach in self.rounds:
            offsets = places.random(count * min(len(local), 4) + count * bool(owners))
            if best:
                around = [values for _, values in itertools.islice(itertools.cycle(best), len(offsets))]
                best += [
                    scored(v[local] + reach * spans[local] * (2 * u - 1), np.where(problem.unknowns.limits, centre, v))
                    for v, u in zip(around, offsets)
                ]
            else:
                misses = _at_worst_misses(search, len(offsets), centre, local, roots[:, local])
                best += [scored(place, with_widths()) for place in (*lower[local] + spans[local] * offsets, *misses)]
            best = best_of(best, self.kept)
        for _, values in best:
            yield search.start_at(values, TOUCHING if sizes.size else LOOSE)
