"""A planar chain of rigid links."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import casadi as ca

from ioc_models.errors import ModelError, listed

# Mass as a fraction of the body's, then the centre of mass from the proximal end and the radius of gyration about it
# as fractions of the length. Dempster's data, as given by Winter, "Biomechanics and Motor Control of Human Movement".
SEGMENTS = {
    "upper arm": (0.028, 0.436, 0.322),
    "forearm": (0.016, 0.430, 0.303),
    "hand": (0.006, 0.506, 0.297),
    "forearm and hand": (0.022, 0.682, 0.468),
    "thigh": (0.100, 0.433, 0.323),
    "shank": (0.0465, 0.433, 0.302),
    "head, arms and trunk": (0.678, 0.626, 0.496),  # from the hip, in the length from there to the shoulder
    "foot": (0.0145, 0.50, 0.475),
}
_USUAL = {2: ("upper arm", "forearm and hand"), 3: ("upper arm", "forearm", "hand")}


def _column(values: Any) -> ca.SX:
    return ca.SX(values) if isinstance(values, ca.SX | ca.DM) else ca.SX(ca.vertcat(*values))


@dataclass(frozen=True)
class PlanarArm:
    """Each angle is relative to the link before, and the first to the horizontal x axis. Gravity pulls along −y.

    Every quantity may be a number or a model's symbol. `centres` are distances from each link's own joint, and
    `inertias` are about the centres. Use `gravity=0` for a horizontal plane.
    """

    lengths: Any
    masses: Any
    centres: Any
    inertias: Any
    gravity: float = 9.81

    @classmethod
    def human(
        cls, lengths: Any, body_mass: Any, segments: Sequence[str] | None = None, gravity: float = 9.81
    ) -> PlanarArm:
        """Segment masses from the body's. "forearm and hand" has the length from the elbow to the wrist."""
        sizes = _column(lengths)
        names = segments or _USUAL.get(sizes.numel(), ())
        if len(names) != sizes.numel() or not set(names) <= set(SEGMENTS):
            raise ModelError(
                f"Name one segment for each of the {sizes.numel()} lengths, from {listed(list(SEGMENTS), 9)}."
            )
        fraction, centre, gyration = (ca.DM(column) for column in zip(*(SEGMENTS[name] for name in names)))
        return cls(sizes, fraction * body_mass, centre * sizes, fraction * body_mass * (gyration * sizes) ** 2, gravity)

    def _parts(self, q: ca.SX) -> list[ca.SX]:
        parts = [_column(values) for values in (self.lengths, self.masses, self.centres, self.inertias)]
        if any(part.numel() != q.numel() for part in parts):
            raise ModelError(f"The arm needs one length, mass, centre and inertia for each of its {q.numel()} angles.")
        return parts

    def hand(self, q: ca.SX) -> ca.SX:
        """The position of the last link's end, from the first joint."""
        lengths, angles = self._parts(q)[0], ca.cumsum(q)
        return ca.vertcat(ca.dot(lengths, ca.cos(angles)), ca.dot(lengths, ca.sin(angles)))

    def torques(self, q: ca.SX, dq: ca.SX, ddq: ca.SX) -> ca.SX:
        """Inverse dynamics, by the Newton-Euler equations."""
        lengths, masses, centres, inertias = self._parts(q)
        angle, speed, accel = (ca.cumsum(values) for values in (q, dq, ddq))
        cos, sin = ca.cos(angle), ca.sin(angle)
        before = ca.sparsify(ca.DM([[float(j < i) for j in range(q.numel())] for i in range(q.numel())]))
        # The acceleration of a point one unit along each link, relative to that link's joint.
        along_x, along_y = -sin * accel - cos * speed**2, cos * accel - sin * speed**2
        force_x = masses * (before @ (lengths * along_x) + centres * along_x)
        force_y = masses * (before @ (lengths * along_y) + centres * along_y + self.gravity)
        lever_x, lever_y = (centres * force + lengths * (before.T @ force) for force in (force_x, force_y))
        own = inertias * accel + cos * lever_y - sin * lever_x
        return own + before.T @ own
