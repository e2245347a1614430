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
_NEAR, _FAR = 2.5, 5.0  # in the logarithm: factors of 12 and 150


def _scalable(problem: InverseProblem, values: Array) -> Array:
    restrictions = problem.restrictions
    return np.asarray((restrictions.lower >= 0) & (values > 0) & (restrictions.lower < restrictions.upper))


def _leading(problem: InverseProblem) -> Array:
    """Weights that the cost is linear in only follow, since their own effect has no scale to go far along."""
    return np.asarray(~problem.unknowns.linear & ~problem.unknowns.limits)


def _loose_axes(problem: InverseProblem, values: Array, model: Quadratic, variance: float) -> tuple[Array, list[int]]:
    """Columns of changes in the logarithms, and for each the unknown that it alone among them changes, by one."""
    unknowns, scalable = problem.unknowns, _scalable(problem, values)
    leading = scalable & _leading(problem)
    if not leading.any() or not np.isfinite(model.gram).all():
        return np.zeros((len(values), 0)), []
    sizes = np.where(scalable, values, unknowns.sizes(values))
    free = problem.restrictions.free_directions(1 / sizes)
    curvatures, directions = eigh(free.T @ (model.gram * np.outer(sizes, sizes)) @ free)
    loose = free @ directions[:, curvatures * _LOOSE**2 < variance]
    rest, pivots = loose * leading[:, None], list[int]()
    while len(pivots) < _MOST_AXES and (lengths := np.linalg.norm(rest, axis=1)).max() > 0.3:
        pivots.append(int(lengths.argmax()))
        unit = rest[pivots[-1]] / lengths.max()
        rest = rest - np.outer(rest @ unit, unit)
    return (loose @ np.linalg.pinv(loose[pivots]) * scalable[:, None] if pivots else loose[:, :0]), pivots


@dataclass(frozen=True)
class Valley:
    problem: InverseProblem
    origin: Point
    axes: Array
    pivots: list[int]

    @staticmethod
    def through(
        problem: InverseProblem, start: Point, ends: Sequence[Descent[Point]], variance: float
    ) -> "Valley | None":
        """The valley that one of these descents ended in, if any did."""
        if not (_scalable(problem, start.values) & _leading(problem)).any():
            return None
        for end in ends:
            axes, pivots = _loose_axes(problem, end.values, end.model or summed(problem, end.here)[0], variance)
            if pivots:
                # A descent may end far out, where the directions are harder to tell than at its start.
                clearer = _loose_axes(problem, start.values, summed(problem, start)[0], variance)
                return Valley(problem, start, *clearer) if clearer[1] else Valley(problem, end.here, axes, pivots)
        return None

    def _probes(self) -> Array:
        """Values around the guess, which noise has not moved: each axis both ways, then far along all of them."""
        values, count = self.origin.values, len(self.pivots)
        centre = np.log(np.where(self.problem.guess > 0, self.problem.guess, values)[self.pivots] / values[self.pivots])
        offsets = np.vstack([_NEAR * np.eye(count), np.full(count, _FAR)])
        return np.asarray(values * np.exp((centre + np.vstack([-offsets, offsets])) @ self.axes.T))

    def starts(self) -> Iterator[Point]:
        problem = self.problem
        for values in self._probes():
            moved = problem.moved(self.origin, allowed(problem, values))
            states = [follow(b, s, ROUGH, 20, patience=5) for b, s in zip(problem.batches, moved.states)]
            if (start := Point(moved.values, states)).solved:
                yield start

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
