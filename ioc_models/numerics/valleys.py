"""Directions in which the data hardly hold a positive unknown, such as an inertia. Other basins can lie far out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ioc_models.inverse.problem import InverseProblem, Point
from ioc_models.numerics.descent import Descent, Quadratic
from ioc_models.numerics.forward import follow
from ioc_models.numerics.refinement import ROUGH, estimate_own_values
from ioc_models.numerics.residuals import significant_rise
from ioc_models.numerics.sensitivity import summed
from ioc_models.numerics.starts import allowed
from ioc_solvers import Array
from ioc_solvers.decompositions import eigh

_LOOSE = 0.5  # a standard error of the logarithm
_MOST_AXES = 3
_DOWN, _UP, _FAR = 4.0, 2.5, 5.0  # in the logarithm: factors of 55, 12 and 150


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

    def _probes(self) -> Array:
        """Values around the guess, which noise has not moved: each axis both ways, and far along all of them.

        The last lies twice as far towards zero, beyond where trials tend to lose their minimum for a stretch.
        """
        values, count = self.origin.values, len(self.pivots)
        centre = np.log(np.where(self.problem.guess > 0, self.problem.guess, values)[self.pivots] / values[self.pivots])
        each, together = np.eye(count), np.ones(count)
        offsets = np.vstack([-_DOWN * each, -_FAR * together, _UP * each, _FAR * together, -2 * _FAR * together])
        return np.asarray(values * np.exp((centre + offsets) @ self.axes.T))

    def starts(self) -> Iterator[Point]:
        return (start for start in map(self._at, self._probes()) if start.solved)

    def unlimited(self, best: Descent[Point], ends: Sequence[Descent[Point]]) -> tuple[str, ...]:
        """The unknowns that fit about as well far out as at a hundredth of that."""
        problem, rise = self.problem, significant_rise(self.problem, best.loss)
        far, moving = self._probes().max(axis=0) / 3, np.abs(self.axes).max(axis=1) > 0.5
        level = [end for end in (best, *ends) if end.loss < best.loss + rise]
        farthest = max(ends, key=lambda end: np.log(end.values[self.pivots]).sum())
        if farthest.loss >= best.loss + rise and (farthest.values > far)[moving].any():
            # Noise in a matched start can favour one end, such as a body light enough to shake that noise off.
            freed = problem.with_estimated_sides()
            if estimate_own_values(freed, farthest.here).loss < estimate_own_values(freed, best.here).loss + rise:
                level.append(farthest)
        values = np.array([end.values for end in level])
        wide = moving & (values.max(axis=0) > np.maximum(far, 100 * values.min(axis=0)))
        return tuple(name for name, flag in zip(problem.unknowns.names, wide) if flag)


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


def find_valley(
    problem: InverseProblem, start: Point, ends: Sequence[Descent[Point]], variance: float
) -> Valley | None:
    """The valley that one of these descents ended in, if any did and other basins may lie along it."""
    for end in ends if _leading(problem, start.values).any() else ():
        model = end.model or summed(problem, end.here)[0]
        valley = _valley_at(problem, end.here, model, variance)
        if valley and not valley.is_a_bowl(model, variance):
            # A descent may end far out, where the directions are harder to tell than at its start.
            clearer = _valley_at(problem, start, summed(problem, start)[0], variance) or valley
            return clearer if clearer.tilted or valley.tilted else None
    return None
