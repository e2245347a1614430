"""Unknowns that act only locally, such as an obstacle's position or a switching time. No descent finds one from afar."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.stats import qmc

from ioc_models.outer.limits import tightest_limits
from ioc_models.problem.values import allowed, equal_shares
from ioc_models.starts.differences import roots_at
from ioc_models.starts.rule import LOOSE, TOUCHING, SearchState, Start
from ioc_models.starts.screening import promise
from ioc_solvers import Array


def _at_worst_misses(search: SearchState, count: int, centre: Array) -> Array:
    """Places on the predictions of the best fit, where those miss most. An obstacle that it lacks lies in their way."""
    if search.incumbent is None:
        return np.zeros((0, len(centre)))
    problem, point = search.incumbent.problem, search.incumbent.descent.here
    squares = np.concatenate([(b.residuals(s) ** 2).sum(axis=1) for b, s in zip(problem.batches, point.states)])
    return np.asarray(
        roots_at(problem, problem.moved(point, centre))[
            search.random.choice(len(squares), count, p=squares / squares.sum())
        ]
    )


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
                    scored, [*lower + span * offsets, *_at_worst_misses(search, len(offsets), centre)[:, local]]
                )
            best = sorted(best, key=lambda pair: pair[0])[: self.kept]
        for _, values in best:
            yield search.start_at(values, TOUCHING if sizes.size else LOOSE)
