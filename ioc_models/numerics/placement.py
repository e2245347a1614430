"""Where an obstacle stands. Until it touches a trajectory it has no effect, so no descent can find it."""

import itertools
from collections.abc import Callable

import numpy as np

from ioc_models.inverse.problem import InverseProblem, Point
from ioc_models.numerics.unknown_limits import changes_to_touch, tightest_limits
from ioc_solvers import Array

_ROUNDS = ((40, 1.5), (15, 0.5), (9, 0.15))  # how many places, and how far around the best, in spreads
_KEPT = 3


def _reach(problem: InverseProblem, values: Array, position: int) -> float:
    """The change that moves this unknown's rows by about one spread, if it is a position and not a size, or zero."""
    point = problem.at_recordings(values)
    (touching, slopes), (clear, _) = (changes_to_touch(problem, point, position, margin) for margin in (0.0, 1.0))
    if not slopes.size or np.ptp(slopes) <= 1e-6 * np.abs(slopes).max():
        return 0.0
    reach = float(np.quantile(np.abs(clear - touching), 0.25))
    if slopes.min() < 0 < slopes.max():
        return reach
    moved = problem.at_recordings(values + reach * (np.arange(len(values)) == position))
    others = changes_to_touch(problem, moved, position, 0.0)[1]
    curved = others.shape != slopes.shape or not np.allclose(others, slopes)
    return reach if curved and problem.restrictions.lower[position] < 0 else 0.0


class Obstacles:
    """The unknowns in inequalities alone: positions, which have a `reach`, and sizes."""

    def __init__(self, problem: InverseProblem, values: Array) -> None:
        limits, self._problem, self._random = np.flatnonzero(problem.unknowns.limits), problem, np.random.default_rng(0)
        self.reach = np.zeros(len(values))
        self.reach[limits] = [_reach(problem, values, position) for position in limits.tolist()]
        self._sizes = limits[self.reach[limits] == 0]

    def shaken(self, point: Point, spread: float) -> Array:
        """Values with each position moved at random, and each size as great as these trajectories leave room for."""
        restrictions = self._problem.restrictions
        place = point.values + spread * self.reach * self._random.normal(size=len(self.reach))
        moved = self._problem.moved(point, place.clip(restrictions.lower, restrictions.upper))
        return tightest_limits(self._problem, moved, 0.0, self._sizes)

    def placed(self, values: Array, loss_at: Callable[[Array], float]) -> list[Array]:
        """The few places that predict best."""
        best = [(np.inf, values)]
        for count, spread in _ROUNDS:
            for _, centre in itertools.islice(itertools.cycle(best.copy()), count):
                place = self.shaken(self._problem.at_recordings(centre), spread)
                best.append((loss_at(place), place))
            best = sorted(best, key=lambda pair: pair[0])[:_KEPT]
        return [place for _, place in best]
