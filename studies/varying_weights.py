"""Weights that switch at an unknown instant, and weights that drift, on movements from Pontryagin's equations.

A point mass comes to rest at zero. Its costs are the distance from there, its speed and its effort. The noise is 2%.
"""

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

import ioc_models as ioc
from studies import output
from studies.problems import noisy

COSTS, DURATION, TIMES = ["miss", "haste", "effort"], 2.0, np.linspace(0, 2, 41)
STARTS = np.array([[1, 0], [-1, 1], [0.5, -2], [2, -1], [0, 2], [-1.5, -1], [1, 1.5], [-0.5, 0]])


def model(switching, **options):
    m = ioc.Trajectory(duration=DURATION)
    x, v, u = m.state("x"), m.state("v"), m.control("u")
    m.dynamics([x, v], [v, u])
    m.match(m.at_start([x, v]))
    m.subject_to(m.at_end([x, v]) == 0)
    if switching:
        m.event("switch", at=m.unknown("instant", 0.1, 0.9) * DURATION)
    costs = {name: m.integral(signal**2) for name, signal in zip(COSTS, (x, v, u))}
    m.minimize(m.weighted(costs, **({"switch": "switch"} if switching else {"knots": 3}), **options))
    return m


def movements(weights_at):
    """The equations of the states and costates are linear, so one transition matrix solves every trial."""

    def rates(time, flat):
        miss, haste, effort = weights_at(time / DURATION)
        matrix = [[0, 1, 0, 0], [0, 0, 0, -1 / effort], [-miss, 0, 0, 0], [0, -haste, -1, 0]]
        return (matrix @ flat.reshape(4, 4)).ravel()

    flows = solve_ivp(rates, (0, DURATION), np.eye(4).ravel(), t_eval=TIMES, rtol=1e-11, atol=1e-12).y.T.reshape(
        -1, 4, 4
    )
    tables = []
    for trial, start in enumerate(STARTS):
        x, v, _, costate = (flows @ np.append(start, np.linalg.solve(flows[-1, :2, 2:], -flows[-1, :2, :2] @ start))).T
        u = -costate / [weights_at(time / DURATION)[2] for time in TIMES]
        tables.append(pd.DataFrame({"trial": trial, "time": TIMES, "x": x, "v": v, "u": u}))
    return pd.concat(tables, ignore_index=True)


def run(switching, seed, level=0.02):
    """The error of the instant in durations, and the share of the true weights that the bands cover."""
    random = np.random.default_rng(seed)
    typical = [[6, 0.5, 0.3], [1, 3, 0.2]] if switching else [[6, 0.5, 0.3], [3, 1, 0.2], [1, 3, 0.3]]
    table, instant = typical * random.uniform(0.7, 1.3, np.shape(typical)), random.uniform(0.3, 0.6)
    table /= table.sum()

    def weights_at(phase):
        return table[int(phase > instant)] if switching else [np.interp(phase, [0, 0.5, 1], own) for own in table.T]

    fit = ioc.fit(model(switching), noisy(movements(weights_at), ["x", "v", "u"], level, seed))
    bands = fit.weights_along(points=21)
    truth = np.array([weights_at(phase)[COSTS.index(cost)] for cost, phase in bands.index])
    return {
        "error of the instant": abs(fit.estimates["instant"] - instant) if switching else np.nan,
        "covered": ((bands["lower"] <= truth) & (truth <= bands["upper"])).mean(),
        "error of the weights": np.abs(bands["weight"] - truth).median(),
    }


def main():
    options = output.arguments(__doc__, "varying_weights", runs=(50, "of each kind"))
    for name, switching in (("a switch", True), ("three knots", False)):
        runs = pd.DataFrame([run(switching, seed) for seed in range(options.runs)])
        output.table(runs.agg(["mean", "max"]), options.out, name)


if __name__ == "__main__":
    main()
