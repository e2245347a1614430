"""What the problems share.

Equations read their parameters from `p` by name. In a declaration `p` is the model, and in a recording a dictionary.
"""

from functools import partial

import casadi as ca
import numpy as np
import pandas as pd
from scipy.interpolate import BSpline

from studies.scoreboard.agent import Agent, solved


def govern(m, x, u, equations):
    """Gives the model these dynamics, and returns the integral of their running cost."""
    rates, cost = equations(x, u, m.time, m)
    m.dynamics(x, rates)
    return m.integral(cost)


def agent_from(start, controls, equations, p, steps, duration=None):
    """An agent that leaves from `start`, which maps the states' names to their values."""
    agent = Agent(list(start), controls, partial(equations, p=p), steps, duration)
    values = np.array(list(start.values()), float)
    agent.opti.subject_to(agent.x[:, 0] == values)
    agent.guess(agent.x, values[:, None])
    return agent


def uniform(random, **ranges):
    return {name: random.uniform(*ends) for name, ends in ranges.items()}


def pair(p, name):
    return ca.vertcat(p[f"{name}_x"], p[f"{name}_y"])


def smooth_step(time, onset, width):
    return (1 + ca.tanh((time - onset) / width)) / 2


class PathAgent:
    """One trial as a spline, with `points` Gauss-Legendre nodes on each piece. One piece is a polynomial."""

    def __init__(self, size, duration, degree, pieces, points):
        self.opti, self._duration = ca.Opti(), duration
        self.coefficients = self.opti.variable(size, pieces + degree)
        knots = np.pad(np.linspace(0, duration, pieces + 1), degree, mode="edge")
        self._basis = BSpline(knots, np.eye(pieces + degree), degree)
        nodes, weights = np.polynomial.legendre.leggauss(points)
        self.nodes = (np.arange(pieces)[:, None] + (nodes + 1) / 2).ravel() * duration / pieces
        self._weights = np.tile(weights, pieces) * duration / pieces / 2

    def at(self, times, order=0):
        return self.coefficients @ ca.sparsify(ca.DM(self._basis(np.atleast_1d(times), order).T))

    def rest_at(self, time, place):
        self.opti.subject_to([self.at(time) == place, self.at(time, 1) == 0])

    def integral(self, at_nodes):
        return at_nodes @ self._weights

    def demonstrate(self, cost, columns, samples, output=lambda path: path):
        self.opti.minimize(cost)
        times = np.linspace(0, self._duration, samples)
        values = solved(self.opti).value(output(self.at(times)))
        return pd.DataFrame(values.T, columns=columns).assign(time=times)


def choices(names, decision, truth, conditions, guess):
    """The conditions with each row's minimum. `decision(x, p)` returns the cost and the constraints on an x ≥ 0."""
    opti = ca.Opti()
    x, givens = opti.variable(len(names)), {name: opti.parameter() for name in conditions}
    cost, relations = decision(x, truth | givens)
    opti.minimize(cost)
    opti.subject_to([x >= 0, *relations])
    opti.set_initial(x, guess)
    rows = []
    for row in conditions.to_dict("records"):
        for name, value in row.items():
            opti.set_value(givens[name], value)
        # Naming the solver again would rebuild it for every row.
        rows.append((opti.solve() if rows else solved(opti)).value(x))
    return conditions.join(pd.DataFrame(rows, columns=names))
