"""Goal-directed walking on a floor, by a body that can step in any direction."""

import math
from collections.abc import Sequence

import casadi as ca

from ioc_models.declaration.trajectory import Trajectory
from ioc_models.declaration.transcriptions import PolynomialPath, Transcription
from ioc_models.errors import ModelError, listed

_POLYNOMIALS = PolynomialPath(degree=6, nodes=16)
_PACE = 0.8  # m/s; another value only moves weight between "speed" and "pace"


def walking(
    transcription: Transcription = _POLYNOMIALS,
    per: str | None = None,
    *,
    pool: bool = False,
    knots: int | None = None,
    room: float | None = 0.0,
    without: Sequence[str] = (),
) -> Trajectory:
    """Paths `x`, `y` (in m) and `heading`, from rest to rest between a trial's own end points.

    Each trial gives, in radians, `start_heading`, `goal_heading` and the `bearing` of the goal from the start.
    The walker turns the short way to the bearing and from it. `heading` need not be recorded.
    `room` is the direction of a wall, from the x axis. None leaves out the cost of crossing the room's axes, and
    `without` leaves out others by name.
    """
    m = Trajectory(transcription)
    position, heading = m.path(["x", "y"]), m.path("heading", angle=True)
    start, goal, bearing = (m.given(name, angle=True) for name in ("start_heading", "goal_heading", "bearing"))
    velocity, turning = m.der(position), m.der(heading)
    for at, wanted in ((m.at_start, start), (m.at_end, goal)):
        m.match(at(position), estimate=False)
        m.subject_to(at(heading) == bearing + ca.atan2(ca.sin(wanted - bearing), ca.cos(wanted - bearing)))
        m.subject_to(at(ca.vertcat(velocity, turning)) == 0)
    costs = {
        "speed": ca.sumsqr(velocity),
        "pace": ca.sumsqr(velocity - _PACE * ca.vertcat(ca.cos(heading), ca.sin(heading))),
        "turning": turning**2,
        "facing away": (heading - bearing) ** 2,
    }
    if strangers := set(without) - set(costs):
        raise ModelError(f"without names {listed(sorted(strangers))}. Choose from {listed(list(costs))}.")
    if room is not None:
        along, across = ca.vertsplit(
            ca.DM([[math.cos(room), math.sin(room)], [-math.sin(room), math.cos(room)]]) @ velocity
        )
        costs["crossing the axes"] = (along * across) ** 2 / (0.1 + ca.sumsqr(velocity))
    integrals = {name: m.integral(cost) for name, cost in costs.items() if name not in without}
    m.minimize(m.weighted(integrals, per=per, pool=pool, knots=knots))
    return m
