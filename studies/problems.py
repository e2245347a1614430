"""The control benchmarks of Jin et al. (PDP and Safe-PDP), and three of our own, in one common form.

    minimise  Σ [h(x_k) + r |u_k|²] + h(x_N)    subject to  x_{k+1} = x_k + dt f(x_k, u_k),  x_0 fixed

The same equations serve our declaration and the hand-written baselines.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import casadi as ca
import numpy as np
import pandas as pd

import ioc_models as ioc

DT, GRAVITY = 0.1, 10.0


@dataclass(frozen=True)
class Control:
    name: str
    states: list[str]
    controls: list[str]
    steps: int
    truth: dict[str, float]
    effort: float
    equations: Callable  # (x, u, unknowns) -> rate, h
    starts: list[list[float]]
    limits: dict[str, str] = field(default_factory=dict)  # column -> the unknown that bounds its magnitude

    @property
    def columns(self):
        return self.states + self.controls

    def model(self, known=(), estimate_start=False):
        m = ioc.Trajectory(ioc.Shooting(self.steps, "euler"), duration=self.steps * DT)
        x, u = m.state(self.states), m.control(self.controls)
        p = {name: value if name in known else m.unknown(name, lower=0) for name, value in self.truth.items()}
        rate, miss = self.equations(x, u, list(p.values()))
        m.dynamics(x, rate)
        m.match(m.at_start(x), estimate=estimate_start)
        for column, limit in self.limits.items():
            m.subject_to([m[column] <= p[limit], m[column] >= -p[limit]])
        m.minimize(m.integral(miss + self.effort * ca.sumsqr(u)) / DT + m.at_end(miss))
        return m

    def simulate(self):
        return ioc.solve(self.model(), self.truth, pd.DataFrame(self.starts, columns=self.states))

    def with_trials(self, count, seed=0):
        """Starts drawn between the first and the last of the usual ones."""
        mix = np.random.default_rng(seed).random((count, 1))
        return replace(self, starts=(mix * self.starts[1] + (1 - mix) * self.starts[-1]).tolist())


def noisy(frame, columns, level, seed, exact_start=True):
    """Normal noise of `level` times each column's spread. The first sample of a trial stays exact unless told."""
    result = frame.copy()
    noise = (
        level * frame[columns].std().to_numpy() * np.random.default_rng(seed).normal(size=(len(frame), len(columns)))
    )
    if exact_start and "time" in frame:
        noise[frame["time"].to_numpy() == 0] = 0
    result[columns] += noise
    return result


def _pendulum(x, u, p):
    length, mass, damping, w_angle, w_speed = p
    q, dq = x[0], x[1]
    accel = 3 * (u - mass * GRAVITY * length * ca.sin(q) - damping * dq) / (mass * length**2)
    return ca.vertcat(dq, accel), w_angle * (q - ca.pi) ** 2 + w_speed * dq**2


def _cartpole(x, u, p):
    cart, pole, length, *weights = p[:7]
    q, ds, dq = x[1], x[2], x[3]
    sin, cos = ca.sin(q), ca.cos(q)
    dds = (u + pole * sin * (length * dq**2 + GRAVITY * cos)) / (cart + pole * sin**2)
    miss = ca.dot(ca.vcat(weights), (x - ca.DM([0, ca.pi, 0, 0])) ** 2)
    return ca.vertcat(ds, dq, dds, -(dds * cos + GRAVITY * sin) / length), miss


def _quadrotor(x, u, p):
    inertia, (mass, arm, w_position, w_velocity, w_attitude, w_spin) = ca.vcat(p[:3]), p[3:]
    position, velocity, e0, ev, spin = ca.vertsplit(x, [0, 3, 6, 7, 10, 13])
    cross = ca.skew(ev)
    thrust = (ca.DM.eye(3) + 2 * e0 * cross + 2 * cross @ cross)[:, 2] * ca.sum1(u)
    torque = ca.vertcat(arm * (u[3] - u[1]) / 2, arm * (u[2] - u[0]) / 2, 0.01 * (u[0] - u[1] + u[2] - u[3]))
    rate = ca.vertcat(
        velocity, thrust / mass - ca.DM([0, 0, GRAVITY]), -ca.dot(ev, spin) / 2, (e0 * spin + ca.cross(ev, spin)) / 2,
        (torque - ca.cross(spin, inertia * spin)) / inertia,
    )  # fmt: skip
    miss = w_position * ca.sumsqr(position) + w_velocity * ca.sumsqr(velocity)
    return rate, miss + 4 * w_attitude * ca.sumsqr(ev) + w_spin * ca.sumsqr(spin)


def _oscillator(x, u, p):
    friction, stiffness, w_position, w_speed = p
    rate = ca.vertcat(x[1], friction * (1 - x[0] ** 2) * x[1] - stiffness * x[0] + u)
    return rate, w_position * x[0] ** 2 + w_speed * x[1] ** 2


def _car(x, u, p):
    wheelbase, drag, w_lane, w_heading, w_speed = p
    rate = ca.vertcat(x[2] * ca.sin(x[1]), x[2] * ca.tan(x[3]) / wheelbase, u[0] - drag * x[2] ** 2, u[1])
    return rate, w_lane * x[0] ** 2 + w_heading * x[1] ** 2 + w_speed * (x[2] - 3) ** 2


def _chain(x, u, p):
    stiffness, hardening, damping, w_position, w_speed = p
    position, speed = x[:4], x[4:]
    stretch = position - ca.vertcat(0, position[:3])
    tension = stiffness * stretch + hardening * stretch**3
    force = ca.vertcat(tension[1:], 0) - tension - damping * speed + ca.vertcat(u[0], 0, 0, u[1])
    return ca.vertcat(speed, force), w_position * ca.sumsqr(position) + w_speed * ca.sumsqr(speed)


PENDULUM = Control(
    "pendulum", ["q", "dq"], ["u"], 20, {"length": 1, "mass": 1, "damping": 0.1, "w_angle": 10, "w_speed": 1}, 0.001,
    _pendulum, [[q, 0] for q in (0, -1, -0.5, 0.5, 1)],
)  # fmt: skip
_BODY = {"cart": 0.5, "pole": 0.5, "length": 1}
CARTPOLE = Control(
    "cartpole", ["x", "q", "dx", "dq"], ["u"], 30, _BODY | {"w_x": 1, "w_q": 6, "w_dx": 1, "w_dq": 1}, 0.1,
    _cartpole, [[0, q, 0, 0] for q in (0, -0.5, -0.25, 0.25, 0.5)],
)  # fmt: skip
QUADROTOR = Control(
    "quadrotor", ["rx", "ry", "rz", "vx", "vy", "vz", "q0", "q1", "q2", "q3", "wx", "wy", "wz"],
    ["f1", "f2", "f3", "f4"],
    50, {"Jx": 1, "Jy": 1, "Jz": 1, "mass": 1, "arm": 0.4, "w_p": 1, "w_v": 1, "w_e": 5, "w_w": 1}, 0.1,
    _quadrotor, [[8 * s, 6 * s, 9, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0] for s in (-1, 1)],
)  # fmt: skip
BOUNDED_CARTPOLE = replace(
    CARTPOLE, name="bounded_cartpole", steps=35, starts=[[0, 0, 0, 0]], limits={"u": "u_max", "x": "x_max"},
    truth=_BODY | {"w_x": 0.1, "w_q": 1, "w_dx": 0.1, "w_dq": 0.1, "u_max": 5, "x_max": 0.8},
)  # fmt: skip
OSCILLATOR = Control(
    "oscillator", ["p", "v"], ["u"], 40, {"friction": 0.8, "stiffness": 1.5, "w_p": 2, "w_v": 0.3}, 0.5,
    _oscillator, [[2, 0], [-1, 1.5], [0.5, -2], [1.5, 1]],
)  # fmt: skip
CAR = Control(
    "car", ["lane", "heading", "speed", "steer"], ["throttle", "steering"], 40,
    {"wheelbase": 2.5, "drag": 0.05, "w_lane": 0.4, "w_heading": 2, "w_speed": 0.7}, 1.0,
    _car, [[2, 0, 1, 0], [-1.5, 0.3, 4, 0], [0.5, -0.4, 2, 0.1], [3, 0.2, 5, 0]],
)  # fmt: skip
CHAIN = Control(
    "chain", [f"{kind}{k}" for kind in "pv" for k in range(4)], ["u0", "u1"], 50,
    {"stiffness": 2, "hardening": 0.5, "damping": 0.6, "w_p": 3, "w_v": 0.5}, 0.2,
    _chain, [[0.5, 1, 1.2, 2, 0, 0, 0, 0], [-1, 0, 0.5, 0, 0, 1, 0, 0], [0, 0.3, -0.8, -1, 1, 0, 0, -1]],
)  # fmt: skip
PUBLISHED = [PENDULUM, CARTPOLE, QUADROTOR, BOUNDED_CARTPOLE]
OWN = [OSCILLATOR, CAR, CHAIN]
