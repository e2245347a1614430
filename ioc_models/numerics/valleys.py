"""Directions in which the data hardly hold a positive unknown, such as an inertia. Other basins can lie far out."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from ioc_models.inverse.problem import InverseProblem, Point
from ioc_models.numerics.descent import Descent, Quadratic
from ioc_models.numerics.forward import follow
from ioc_models.numerics.refinement import ROUGH, estimate_own_values, refine
from ioc_models.numerics.residuals import is_exact, significant_rise
from ioc_models.numerics.sensitivity import summed
from ioc_models.numerics.starts import allowed
from ioc_models.numerics.walks import Walker
from ioc_solvers import Array
from ioc_solvers.decompositions import eigh

_LOOSE = 0.5  # a standard error of the logarithm
_MOST_AXES = 3
_DRIFT = 3.0  # from the guess, in the logarithm
_BISECTIONS = 5
_FLOOR = 0.7  # in standard errors: a walk that starts higher up the side sets off in any direction
_DOWN, _UP, _FAR = 5.5, 2.5, 5.0  # in the logarithm: factors of 250, 12 and 150


def _scalable(problem: InverseProblem, values: Array) -> Array:
    restrictions = problem.restrictions
    return np.asarray((restrictions.lower >= 0) & (values > 0) & (restrictions.lower < restrictions.upper))


def _leading(problem: InverseProblem, values: Array) -> Array:
    """Weights that the cost is linear in only follow, since their own effect has no scale to go far along."""
    return np.asarray(_scalable(problem, values) & ~problem.unknowns.linear & ~problem.unknowns.limits)


@dataclass(frozen=True, eq=False, repr=False)
class Valley:
    """`axes` has columns of changes in the logarithms. Each changes its own pivot by one, and no other pivot.

    It is not `tilted` if nothing along it changes the predictions, as under a symmetry of the model.
    """

    problem: InverseProblem
    origin: Point
    axes: Array
    pivots: list[int]
    tilted: bool

    def _at(self, values: Array) -> Point:
        problem = self.problem
        moved = problem.moved(self.origin, allowed(problem, values))
        states = [follow(b, s, ROUGH, 20, patience=5) for b, s in zip(problem.batches, moved.states)]
        return Point(moved.values, states)

    def is_a_bowl(self, model: Quadratic, variance: float) -> bool:
        """Whether the model holds five standard errors up the valley, as it does for a drag that is merely small."""
        span = self.axes * self.origin.values[:, None]
        curvatures, mixes = eigh(span.T @ model.gram @ span)
        for curvature, direction in zip(curvatures, (span @ (mixes * np.sign(mixes.sum(axis=0)))).T):
            if not curvature > 1e-9 * variance:
                return False
            step = direction * np.sqrt(25 * variance / curvature)
            there = self._at(self.origin.values + step)
            expected = -model.decrease(there.values - self.origin.values) + model.gain
            if not (there.solved and abs(self.problem.loss_at(there) - model.loss - expected) < 0.3 * expected):
                return False
        return True

    @cached_property
    def walker(self) -> Walker:
        tied = self.problem.restrictions.matrix.any(axis=0)
        return Walker(self.problem, (np.abs(self.axes).max(axis=1) > 0.1) & ~tied)

    def _along(self, offsets: Array) -> Point:
        """`offsets` are in the logarithms of the pivots."""
        return self._at(self.origin.values * np.exp(self.axes @ offsets))

    def floor(self) -> Point:
        """The best fit at the guess, which noise has not moved, or at the origin if a trial has no minimum there."""
        values, guess = self.origin.values, self.problem.guess
        known = _leading(self.problem, values) & (guess > 0)
        start = self._along(np.linalg.lstsq(self.axes[known], np.log(guess / values)[known], rcond=0.1)[0])
        return self.across(start if start.solved else self.origin, _FLOOR).here

    @cached_property
    def far_end(self) -> Point | None:
        """The best fit that stays far up the valley."""
        start = self._along(np.full(len(self.pivots), _FAR))
        return self.across(start, _FLOOR).here if start.solved else None

    def _towards(self, offsets: Array) -> Point | None:
        """There, or else just short of where a trial loses its minimum. Noise is magnified there, and digs basins."""
        last, share, change = None, 1.0, 0.25
        for _ in range(_BISECTIONS):
            point = self._along(share * offsets)
            last = point if point.solved else last
            if point.solved and share == 1:
                break
            share, change = share + (change if point.solved else -change), change / 2
        return last and self.across(last, _FLOOR).here

    def starts(self) -> Iterator[Point]:
        """Far along all axes, and along each. The last lies twice as far towards zero."""
        each, together = np.eye(len(self.pivots)), np.ones(len(self.pivots))
        offsets = (*-_DOWN * each, -_DOWN * together, *_UP * (2 * each - together), -2 * _FAR * together)
        return filter(None, itertools.chain([self.far_end], map(self._towards, offsets)))

    def across(self, point: Point, precision: float) -> Descent[Point]:
        """The best fit at this place along the valley."""
        pivots = np.isin(np.arange(len(point.values)), self.pivots)
        restrictions = self.problem.restrictions.holding(pivots, point.values)
        return refine(replace(self.problem, restrictions=restrictions), point, precision=precision)

    def descend(self, point: Point, variance: float) -> Descent[Point]:
        """To near a minimum, or to the trail of an earlier descent. A looser end would stop on saddles."""
        return self.walker.walk(point, 0.015 * variance)

    def settle(self, point: Point, variance: float) -> Descent[Point]:
        """Along the valley while that gains anything to speak of, and across it to full precision."""
        along = self.walker.walk(point, 0.002 * variance, join=False)
        across = self.across(along.here, 1e-5) if along.converged else refine(self.problem, along.here)
        return replace(across, iterations=along.iterations + across.iterations)

    def unlimited(self, best: Point) -> tuple[str, ...]:
        """The unknowns that fit about as well far out as at a hundredth of that."""
        problem, least = self.problem, self.problem.loss_at(best)
        rise, freed = significant_rise(problem, least), problem.with_estimated_sides()
        freed_least = cache(lambda: estimate_own_values(freed, best, 1.0).loss)

        def is_level(point: Point) -> bool:
            # Noise in a matched start can favour one end, such as a body light enough to shake that noise off.
            return (
                problem.loss_at(point) < least + rise
                or estimate_own_values(freed, point, 1.0).loss < freed_least() + rise
            )

        level = [best.values, *(values for values, loss in self.walker.trail if loss < least + rise)]
        level += [point.values for point in (self.origin, self.far_end) if point and is_level(point)]
        wide = np.max(level, axis=0) > np.maximum(50 * self.origin.values, 100 * np.min(level, axis=0))
        moving = np.abs(self.axes).max(axis=1) > 0.5
        return tuple(name for name, flag in zip(problem.unknowns.names, wide & moving) if flag)


def _valley_at(problem: InverseProblem, point: Point, model: Quadratic, variance: float) -> Valley | None:
    if not np.isfinite(model.gram).all():
        return None
    scalable = _scalable(problem, point.values)
    sizes = np.where(scalable, point.values, problem.unknowns.sizes(point.values))
    free = problem.restrictions.free_directions(1 / sizes)
    curvatures, directions = eigh(free.T @ (model.gram * np.outer(sizes, sizes)) @ free)
    chosen = curvatures * _LOOSE**2 < variance
    loose = free @ directions[:, chosen]
    rest, pivots = loose * _leading(problem, point.values)[:, None], list[int]()
    while len(pivots) < _MOST_AXES and (lengths := np.linalg.norm(rest, axis=1)).max() > 0.3:
        pivots.append(int(lengths.argmax()))
        unit = rest[pivots[-1]] / lengths.max()
        rest = rest - np.outer(rest @ unit, unit)
    if not pivots:
        return None
    axes = loose @ np.linalg.pinv(loose[pivots]) * scalable[:, None]
    return Valley(problem, point, axes, pivots, bool(curvatures[chosen].max() > 1e-14 * curvatures.max()))


def may_have_valleys(problem: InverseProblem, point: Point) -> bool:
    return bool(_leading(problem, point.values).any())


def _valley_in(problem: InverseProblem, point: Point, variance: float) -> Valley | None:
    model = summed(problem, point)[0]
    valley = _valley_at(problem, point, model, variance)
    return None if valley is None or valley.is_a_bowl(model, variance) else valley


def find_valley(problem: InverseProblem, start: Callable[[], Point], end: Point) -> Valley | None:
    """The valley that a fit ended in, or left for a narrow basin far out, if other basins may lie along it."""
    leading, loss = _leading(problem, end.values), problem.loss_at(end)
    if not leading.any() or is_exact(problem, loss):
        return None
    variance = loss / problem.degrees_of_freedom
    valley = _valley_in(problem, end, variance)
    drifted = (leading & (problem.guess > 0) & (np.abs(np.log(end.values / problem.guess)) > _DRIFT)).any()
    origin = start() if valley or drifted else None
    if origin is None or not origin.solved:
        return None
    # Far out, the directions are harder to tell than at the start.
    clearer = _valley_at(problem, origin, summed(problem, origin)[0], variance) or valley
    if clearer is None or not (clearer.tilted or (valley and valley.tilted)):
        return None
    floor = clearer.floor()
    if valley is None:
        return _valley_in(problem, floor, variance)
    return _valley_at(problem, floor, summed(problem, floor)[0], variance) or clearer
