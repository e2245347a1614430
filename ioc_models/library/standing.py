"""A body that stands on both feet, in the sagittal plane."""

from dataclasses import dataclass
from typing import Any

import casadi as ca

from ioc_models.errors import ModelError
from ioc_models.library.arm import SEGMENTS, PlanarArm

# In body heights, by Drillis and Contini as Winter gives them. The ankle is taken to be a fifth along the foot.
_LENGTHS, _ANKLE_HEIGHT, _FOOT = (0.246, 0.245, 0.288), 0.039, 0.152
_SIGNS = ca.DM([-1, 1, -1])


@dataclass(frozen=True)
class StandingBody:
    """The angles are ankle dorsiflexion, knee flexion and hip flexion, all zero when upright. The body faces +x.

    `load` is a mass on the shoulders. Every quantity may be a number or a model's symbol.
    """

    height: Any
    mass: Any
    load: Any = 0.0
    gravity: float = 9.81

    @property
    def _chain(self) -> PlanarArm:
        parts = (SEGMENTS[name] for name in ("shank", "thigh", "head, arms and trunk"))
        fractions, centres, gyrations = (ca.DM(column) for column in zip(*parts))
        lengths, masses = ca.SX(ca.DM(_LENGTHS) * self.height), ca.SX(fractions * ca.DM([2, 2, 1]) * self.mass)
        own = ca.vertcat(1 - centres[:2], centres[2]) * lengths  # the legs are taken from their far ends
        loads = ca.DM([0, 0, 1]) * self.load
        joint = (masses * own + loads * lengths) / (masses + loads)
        inertias = masses * ((gyrations * lengths) ** 2 + (own - joint) ** 2) + loads * (lengths - joint) ** 2
        return PlanarArm(lengths, masses + loads, joint, inertias, self.gravity)

    def _angles(self, q: ca.SX) -> ca.SX:
        if q.numel() != 3:
            raise ModelError(f"A standing body has the angles of ankle, knee and hip, and not {q.numel()}.")
        return ca.SX(_SIGNS * q + ca.DM([ca.pi / 2, 0, 0]))

    def hand(self, q: ca.SX) -> ca.SX:
        """The position of the shoulders, which carry the load, from the ankle."""
        return self._chain.hand(self._angles(q))

    def torques(self, q: ca.SX, dq: ca.SX, ddq: ca.SX) -> ca.SX:
        """Of both legs together, positive in flexion."""
        return _SIGNS * self._chain.torques(self._angles(q), _SIGNS * dq, _SIGNS * ddq)

    def centre_of_pressure(self, q: ca.SX, dq: ca.SX, ddq: ca.SX) -> ca.SX:
        """Where the ground's force acts, ahead of the ankle."""
        chain = self._chain
        angle, speed, accel = (ca.cumsum(values) for values in (self._angles(q), _SIGNS * dq, _SIGNS * ddq))
        moments = chain.masses * chain.centres + (ca.sum1(chain.masses) - ca.cumsum(chain.masses)) * chain.lengths
        forward = -ca.dot(moments, ca.sin(angle) * accel + ca.cos(angle) * speed**2)
        up = ca.dot(moments, ca.cos(angle) * accel - ca.sin(angle) * speed**2) + self.gravity * ca.sum1(chain.masses)
        return ca.SX((-self.torques(q, dq, ddq)[0] - _ANKLE_HEIGHT * self.height * forward) / up)

    def balance(self, q: ca.SX, dq: ca.SX, ddq: ca.SX) -> list[ca.SX]:
        """For `m.subject_to`: the centre of pressure stays between heel and toe."""
        place, foot = self.centre_of_pressure(q, dq, ddq), _FOOT * self.height
        return [place >= -0.2 * foot, place <= 0.8 * foot]
