"""The example of Terekhov and Zatsiorsky (section 4.1), with its optimal points computed independently."""

import casadi as ca
import numpy as np
import pandas as pd
from scipy import linalg

import ioc_models as ioc

NAMES = ["x1", "x2", "x3"]
MAIN = np.array([[1.0, 1, 1], [1, 0, -1]])
EXTRA = np.array([[1.0, 2, 1]])
NEW = {0.5: 16, 1.5: 20, 2: 24, 2.5: 30, 3: 36, 3.5: 40, 4: 44}  # x1 + 2 x2 + key · x3 = value
TRUE = {"x1": lambda x: np.exp(x / 2), "x2": lambda x: (1 - x) ** 2, "x3": lambda x: x**4 / (1 + x**2)}


def true_cost(x, power=1):
    return ca.exp(x[0] / 2) ** power + ((1 - x[1]) ** 2) ** power + (x[2] ** 4 / (1 + x[2] ** 2)) ** power


def optimal_points(matrix, sides, cost=true_cost, names=NAMES):
    """Damped Newton steps in the null space, from the least-norm solution."""
    x, free = ca.SX.sym("x", matrix.shape[1]), linalg.null_space(matrix)
    hessian, gradient = ca.hessian(cost(x), x)
    step = ca.Function("step", [x], [free @ ca.solve(free.T @ hessian @ free, free.T @ gradient)]).map(len(sides))
    points = np.linalg.pinv(matrix) @ np.asarray(sides, float).T
    for _ in range(80):
        change = step(points).full()
        points -= change / np.maximum(np.abs(change).max(axis=0), 1)
        if np.abs(change).max() < 1e-13:
            break
    return pd.DataFrame(points.T, columns=names)


def grid(side=11):
    return np.array([(total, moment) for total in np.linspace(10, 20, side) for moment in np.linspace(-5, 5, side)])


def main_points(side=11, cost=true_cost):
    return optimal_points(MAIN, grid(side), cost)


def extra_points(cost=true_cost):
    return optimal_points(EXTRA, [[12], [16], [20], [24]], cost)


def new_points():
    parts = [optimal_points(np.array([[1, 2, factor]]), [[side]]).assign(factor=factor) for factor, side in NEW.items()]
    return pd.concat(parts, ignore_index=True)


def model(basis, matrix=MAIN):
    """With `matrix` None, the new constraints, whose last coefficient is given per row."""
    m = ioc.Static()
    x = m.variable(NAMES)
    m.match(x[0] + 2 * x[1] + m.given("factor") * x[2] if matrix is None else ca.DM(matrix) @ x)
    m.minimize(m.additive(x, basis))
    return m


def box_of(points):
    return points[NAMES].agg(["min", "max"]).T


def with_linear_terms(fit, extra):
    """The paper's second stage: add the Cᵀq that makes the extra points most nearly stationary."""
    free = linalg.null_space(EXTRA)
    slopes = np.array([fit.terms[name](extra[name], 1).mean() for name in NAMES])
    shifts = -MAIN.T @ np.linalg.lstsq(free.T @ MAIN.T, free.T @ slopes)[0]
    return {
        name: lambda x, name=name, shift=shift: fit.terms[name](x) + shift * x for name, shift in zip(NAMES, shifts)
    }
