"""A robot from its URDF, through adam-robotics."""

import os
from collections.abc import Sequence
from pathlib import Path

import casadi as ca
import numpy as np

from ioc_models.errors import ModelError


class Robot:
    """A robot fixed to the ground, with gravity along −z. `joints` orders the angles, and `hand` names a link."""

    def __init__(self, urdf: str | os.PathLike[str], joints: Sequence[str], hand: str, gravity: float = 9.81) -> None:
        try:
            from adam.casadi import KinDynComputations
        except ImportError as error:
            raise ModelError(
                "Robots need adam-robotics. Install this package with its extra, as in pip install '.[robots]'."
            ) from error
        if not Path(urdf).is_file():
            raise ModelError(f"There is no URDF file {urdf}.")
        q, dq, ddq = (ca.SX.sym(name, len(joints)) for name in ("q", "dq", "ddq"))
        base, still = ca.SX.eye(4), ca.SX.zeros(6)
        try:
            robot = KinDynComputations(str(urdf), list(joints), gravity=np.array([0, 0, -gravity, 0, 0, 0]))
            torques = robot.mass_matrix(base, q)[6:, 6:] @ ddq + robot.bias_force(base, q, still, dq)[6:]
            position = robot.forward_kinematics(hand, base, q)[:3, 3]
        except (ValueError, KeyError, SyntaxError) as error:
            raise ModelError(
                f"{urdf} does not describe a robot with these joints and the link {hand!r}: {error}"
            ) from None
        self._torques = ca.Function("torques", [q, dq, ddq], [ca.cse(torques)])
        self._hand = ca.Function("hand", [q], [position])

    def torques(self, q: ca.SX, dq: ca.SX, ddq: ca.SX) -> ca.SX:
        return self._torques.call([q, dq, ddq])[0]

    def hand(self, q: ca.SX) -> ca.SX:
        return self._hand.call([q])[0]
