"""Eight agents in continuous time, whose recordings come from Pontryagin's equations and `solve_bvp`.

Each minimises the integral of h(x, t) + |u|², with a rate that is affine in u and a free final state.
"""

from collections.abc import Callable
from dataclasses import dataclass

import casadi as ca
import numpy as np
import pandas as pd
from scipy.integrate import solve_bvp

import ioc_models as ioc


@dataclass(frozen=True)
class Agent:
    truth: dict[str, float]
    equations: Callable  # (x, u, time, unknowns) -> rate, h
    starts: list[list[float]]
    duration: float
    inputs: int = 1
    limit: float = np.inf  # on the controls' magnitude

    @property
    def states(self):
        return [f"x{k}" for k in range(len(self.starts[0]))]

    @property
    def controls(self):
        return [f"u{k}" for k in range(self.inputs)]

    def model(self, transcription=None):
        m = ioc.Trajectory(transcription)
        x, u = m.state(self.states), m.control(self.controls, -self.limit, self.limit)
        rate, miss = self.equations(x, u, m.time, [m.unknown(name, lower=0) for name in self.truth])
        m.dynamics(x, rate)
        m.match(m.at_start(x), estimate=True)
        m.minimize(m.integral(miss + ca.sumsqr(u)))
        return m

    def recordings(self, samples=31):
        size, time = len(self.states), np.linspace(0, self.duration, samples)
        x, costate, u, t = ca.SX.sym("x", size), ca.SX.sym("l", size), ca.SX.sym("u", self.inputs), ca.SX.sym("t")
        rate, miss = self.equations(x, u, t, list(self.truth.values()))
        best = ca.fmin(ca.fmax(-ca.jacobian(rate, u).T @ costate / 2, -self.limit), self.limit)
        rates = ca.substitute(ca.vertcat(rate, -ca.gradient(miss + ca.dot(costate, rate), x)), u, best)
        flow = ca.Function("flow", [t, ca.vertcat(x, costate)], [rates, best])

        def trial(start):
            found = solve_bvp(
                lambda t, y: flow(t[None], y)[0].full(),
                lambda a, b: np.append(a[:size] - start, b[size:]),
                time,
                np.outer(np.pad(start, (0, size)), np.exp(-3 * time / self.duration)),
                tol=1e-7,
                max_nodes=10**5,
            )
            if not found.success:
                raise RuntimeError(found.message)
            values = np.vstack([found.sol(time)[:size], flow(time[None], found.sol(time))[1].full()])
            return pd.DataFrame(values.T, columns=self.states + self.controls).assign(time=time)

        return pd.concat([trial(start).assign(trial=k) for k, start in enumerate(self.starts)], ignore_index=True)


def _regulator(x, u, t, p):
    return u, p[0] * x**2


def _van_der_pol(x, u, t, p):
    return ca.vertcat(x[1], p[0] * (1 - x[0] ** 2) * x[1] - x[0] + u), p[1] * x[0] ** 2 + p[2] * x[1] ** 2


def _pendulum(x, u, t, p):
    return ca.vertcat(x[1], u + 4 * ca.sin(x[0]) - p[0] * x[1]), p[1] * x[0] ** 2 + p[2] * x[1] ** 2


def _actuator(x, u, t, p):
    return ca.vertcat(x[1], x[2], 60 * (u - x[2])), p[0] * x[0] ** 2 + p[1] * x[1] ** 2


def _cart(x, u, t, p):
    return ca.vertcat(x[1], u - p[0] * x[1]), p[1] * x[0] ** 2


def _tracker(x, u, t, p):
    return ca.vertcat(x[1], u - p[0] * x[0]), p[1] * (x[0] - ca.sin(2 * t)) ** 2


def _tanks(x, u, t, p):
    flow = p[0] * ca.tanh(x[0] - x[1])
    return ca.vertcat(u - flow, flow - 0.5 * x[1]), p[1] * x[1] ** 2


def _top(x, u, t, p):
    rate = ca.vertcat(u[0] - p[0] * x[1] * x[2], u[1] + p[0] * x[0] * x[2], 0.4 * x[0] * x[1] - 0.2 * x[2])
    return rate, p[1] * x[0] ** 2 + p[2] * x[1] ** 2


_PLANE = [[1, 0], [-0.8, 0.6], [0.3, -1], [1.2, 0.5], [-0.5, -0.7], [-1.3, 0.2]]
_SPACE = [[*pair, third] for pair, third in zip(_PLANE, (1, -0.6, 0.8, -1.2, 0.5, 1.4))]
AGENTS = {
    "regulator": Agent({"w": 4.0}, _regulator, [start[:1] for start in _PLANE], 3.0),
    "Van der Pol": Agent({"friction": 0.8, "w0": 3.0, "w1": 1.0}, _van_der_pol, _PLANE, 5.0),
    "pendulum": Agent({"damping": 0.3, "w0": 7.0, "w1": 2.0}, _pendulum, _PLANE, 3.0),
    "stiff actuator": Agent({"w0": 6.0, "w1": 1.5}, _actuator, _SPACE, 3.0),
    "bounded cart": Agent({"drag": 0.5, "w": 5.0}, _cart, _PLANE, 4.0, limit=1.0),
    "tracker": Agent({"stiffness": 2.0, "w": 10.0}, _tracker, _PLANE, 4.0),
    "two tanks": Agent({"conductance": 1.2, "w": 8.0}, _tanks, _PLANE, 4.0),
    "spinning top": Agent({"asymmetry": 1.5, "w0": 3.0, "w1": 0.7}, _top, _SPACE, 3.0, inputs=2),
}
