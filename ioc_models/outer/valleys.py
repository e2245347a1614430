"""Directions in which the data hardly hold the positive unknowns. In their logarithms, such a trade-off is straight."""

from dataclasses import dataclass

import numpy as np

from ioc_models.problem.inverse import InverseProblem
from ioc_models.problem.quadratic import Quadratic
from ioc_solvers import Array
from ioc_solvers.decompositions import eigh

_LOOSE = 0.5  # a standard error of the logarithm
_MOST_AXES = 6


@dataclass(frozen=True, eq=False)
class Axis:
    """The change of all logarithms that raises the pivot's by one and no other pivot's, and its standard error."""

    pivot: int
    direction: Array
    error: float


def loose_axes(problem: InverseProblem, values: Array, model: Quadratic) -> list[Axis]:
    restrictions, unknowns, variance = problem.restrictions, problem.unknowns, model.loss / problem.degrees_of_freedom
    positive = (restrictions.lower >= 0) & (values > 0) & (restrictions.lower < restrictions.upper)
    # Weights only follow, since their own effect has no scale to go far along.
    leading = positive & ~unknowns.linear & ~unknowns.limits
    sizes = np.where(positive, values, unknowns.sizes(values))
    gram = model.in_units(sizes).gram
    if not (leading.any() and np.isfinite(gram).all()):
        return []
    free = restrictions.free_directions(1 / sizes)
    curvatures, directions = eigh(free.T @ gram @ free)
    loose = free @ directions[:, curvatures * _LOOSE**2 < variance]
    rest, pivots = loose * leading[:, None], list[int]()
    while len(pivots) < _MOST_AXES and (lengths := np.linalg.norm(rest, axis=1)).max() > 0.3:
        pivots.append(int(lengths.argmax()))
        unit = rest[pivots[-1]] / lengths.max()
        rest = rest - np.outer(rest @ unit, unit)
    axes = (loose @ np.linalg.pinv(loose[pivots])).T if pivots else np.zeros((0, 0))
    return [
        Axis(pivot, axis * positive, float(max(axis @ gram @ axis / variance, 1e-12) ** -0.5))
        for pivot, axis in zip(pivots, axes)
    ]
