"""The usual costs of a limb's movement."""

from collections.abc import Callable, Sequence
from typing import Protocol

import casadi as ca

from ioc_models.declaration.trajectory import Trajectory
from ioc_models.errors import ModelError, listed


class Body(Protocol):
    def torques(self, q: ca.SX, dq: ca.SX, ddq: ca.SX) -> ca.SX: ...

    def hand(self, q: ca.SX) -> ca.SX: ...


def movement_costs(
    m: Trajectory, body: Body, q: ca.SX, names: Sequence[str] | None = None, smoothing: float = 0.1
) -> dict[str, ca.SX]:
    """Time integrals by name, ready for `m.weighted`. Without `names`, all of them.

    "work" and "geodesic" have a corner at rest, which is rounded over `smoothing`, in W and in √J.
    """
    dq = m.der(q)

    def torques() -> ca.SX:
        return body.torques(q, dq, m.der(q, 2))

    def rounded(square: ca.SX) -> ca.SX:
        return ca.sum1(ca.sqrt(square + smoothing**2) - smoothing)

    # Built on demand, since the highest derivative that is taken becomes the control.
    integrands: dict[str, Callable[[], ca.SX]] = {
        "torque": lambda: ca.sumsqr(torques()),
        "torque_change": lambda: ca.sumsqr(m.der(torques())),
        "velocity": lambda: ca.sumsqr(dq),
        "acceleration": lambda: ca.sumsqr(m.der(q, 2)),
        "jerk": lambda: ca.sumsqr(m.der(q, 3)),
        "hand_velocity": lambda: ca.sumsqr(m.der(body.hand(q))),
        "hand_jerk": lambda: ca.sumsqr(m.der(body.hand(q), 3)),
        "power": lambda: ca.sumsqr(torques() * dq),
        "work": lambda: rounded((torques() * dq) ** 2),
        "geodesic": lambda: rounded(ca.dot(dq, ca.jtimes(torques(), m.der(q, 2), dq))),
    }
    strangers = [name for name in names or () if name not in integrands]
    if strangers:
        raise ModelError(f"There is no movement cost {listed(strangers)}. Choose from {listed(list(integrands), 12)}.")
    return {name: m.integral(ca.cse(integrands[name]())) for name in names or integrands}
