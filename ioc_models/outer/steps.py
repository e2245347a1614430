"""One step of the outer loop: the constrained minimiser of the local model, and how far that model is trusted."""

from dataclasses import dataclass

import numpy as np

from ioc_models.outer.coordinates import Coordinates
from ioc_models.problem.quadratic import Quadratic
from ioc_models.problem.restrictions import Restrictions
from ioc_solvers import Array
from ioc_solvers.decompositions import eigh

_NULL = 3e-15  # a scaled curvature that is rounding


class Subproblem:
    """The minimisers of a local model, for any damping and box. `scale` and `dead` are the model's column scales."""

    def __init__(self, model: Quadratic, values: Array, restrictions: Restrictions, scale: Array, dead: Array) -> None:
        self._values, self._restrictions, self.scale = values, restrictions, scale
        self._free, live = restrictions.free_directions(scale), ~dead / scale
        reduced = self._free * live[:, None]
        curvatures, directions = eigh(reduced.T @ model.gram @ reduced)
        self._curvatures, self._directions = np.maximum(curvatures, 0), self._free @ directions
        if restrictions.declared is None:
            self._slopes = (model.gradient * live) @ self._directions * (curvatures > _NULL * len(values))
        else:
            self._slopes = (model.gradient / scale) @ self._directions

    def solve(self, damping: float, lower: Array, upper: Array) -> Array | None:
        """None if the restrictions leave no room."""
        restrictions, values = self._restrictions, self._values
        moved = values - self._directions @ (self._slopes / (self._curvatures + damping)) / self.scale
        clear = ((moved > lower) & (moved < upper) | (moved == values)).all()
        if clear and not restrictions.declared_inequality.size and restrictions.violation(moved) <= 1e-12:
            return np.asarray(moved)
        roots, fixed = np.sqrt(self._curvatures + damping), restrictions.lower == restrictions.upper
        design = np.vstack([roots[:, None] * self._directions.T, np.eye(len(values)) - self._free @ self._free.T])
        target = np.append(-self._slopes / roots, np.zeros(len(values)))
        room = np.where(fixed, restrictions.lower, lower), np.where(fixed, restrictions.upper, upper)
        found = restrictions.step(values, self.scale, design, target, room)
        return (
            restrictions.nearest(found, self.scale)
            if found is not None and restrictions.declared_inequality.size
            else found
        )


@dataclass(frozen=True)
class StepControl:
    """Levenberg-Marquardt damping, and a box on the logarithms.

    Damping alone would not do. It restrains an unknown by its effect, so the weakest would go furthest.
    """

    least_damping: float = 1e-13
    first_reach: float = 1.0  # of a step in any logarithm
    longest_reach: float = 4.0
    to_bound: float = 0.8  # a bound is often where the model stops making sense, so it is approached before it is tried
    approaches: float = 2
    poor: float = 0.25  # ratios of the achieved to the promised gain
    good: float = 0.6
    very_good: float = 0.9
    rejections: int = 14
    faint: float = 0.1  # a weight with less effect than this share of the residuals may have to grow by any factor


class TrustRegion:
    """The state of the step control over one descent. Only the unknowns marked `positive` can get logarithms."""

    def __init__(self, control: StepControl, restrictions: Restrictions, positive: Array, linear: Array) -> None:
        self._control, self._positive, self._linear = control, positive, linear
        self._bounds = np.array([restrictions.lower, restrictions.upper])
        self._approaches = np.zeros(len(positive))  # how many steps in a row were cut short on the way to a bound
        self.damping, self.reach = control.least_damping, control.first_reach

    @property
    def _at_bound(self) -> Array:
        return np.asarray(self._approaches >= self._control.approaches)

    def coordinates(self, values: Array, effects: Array, loss: float) -> Coordinates:
        faint = self._linear & ((values * effects) ** 2 < self._control.faint**2 * loss)
        return Coordinates(values, self._positive & (values > 0) & ~faint & ~self._at_bound)

    def box(self, at: Coordinates) -> Array:
        """The least and the greatest values on the tangent."""
        bounds, room = at.to_tangent(self._bounds), np.where(at.logs, self.reach * at.values, np.inf)
        near = np.where(self._at_bound, bounds, at.values + self._control.to_bound * (bounds - at.values))
        return np.asarray(near.clip(at.values - room, at.values + room))

    def widen(self) -> bool:
        """Lifts the damping, and returns whether there was any."""
        narrow = self.damping > self._control.least_damping or self.reach < self._control.first_reach
        self.damping, self.reach = self._control.least_damping, max(self.reach, self._control.first_reach)
        return narrow

    def rejected(self, curvature: float, length: float, rejections: int, exists: bool) -> bool:
        """`curvature` is the damping that would halve the step. Returns whether a bound was to blame."""
        if not exists and self._at_bound.any():
            self._approaches[:] = -self._control.approaches
            return True
        self.damping = max(4 * self.damping, self.damping + 2 ** (rejections + (not exists)) * curvature)
        self.reach = length / 2 if length > 0.5 * self.reach else self.reach
        return False

    def accepted(self, curvature: float, length: float, achieved: float, cut_short: Array) -> None:
        control = self._control
        self._approaches = np.where(cut_short, self._approaches + 1, np.minimum(self._approaches, 0))
        if achieved < control.poor:
            self.damping = max(2 * self.damping, curvature)
            self.reach = length / 1.5 if length > 0.5 * self.reach else self.reach
        elif achieved > control.good:
            self.damping = max(self.damping / (30 if achieved > control.very_good else 4), control.least_damping)
            self.reach = min(max(self.reach, 2 * length), control.longest_reach)
