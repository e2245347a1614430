"""Ten times the work, along each size. Each function prepares its data, and returns the call to time."""

from dataclasses import replace
from functools import partial

import casadi as ca
import numpy as np
import pandas as pd

import ioc_models as ioc
from studies import force_sharing
from studies.benchmark.features import tiled
from studies.benchmark.models import linear_program, swing, swings
from studies.benchmark.races import BOUNDED
from studies.problems import CARTPOLE, OSCILLATOR, noisy


def trials(folder, count, problem=CARTPOLE):
    data = tiled(problem, count)
    return lambda: ioc.fit(problem.model(known=problem.limits.values()), data)


def steps(folder, count):
    problem = replace(OSCILLATOR, steps=count)
    data = noisy(problem.simulate(), problem.columns, 0.02, 0)
    return lambda: ioc.fit(problem.model(), data)


def samples(folder, count):
    time, angle = np.tile(np.linspace(0, 3, count), 4), np.linspace(0.5, 2.5, 4).repeat(count)
    table = pd.DataFrame({"trial": np.arange(4).repeat(count), "time": time, "angle": angle, "speed": 0.0})
    clean = ioc.solve(swing(), {"damping": 0.3, "miss": 0.7, "haste": 0.2, "effort": 0.1}, table)
    data = noisy(clean, ["angle", "speed", "torque"], 0.04, 0, exact_start=False)
    return lambda: ioc.fit(swing(), data)


def subjects(folder, count):
    return swings(folder, 2 * count, partial(swing, per="subject", pool=True))


def rows(folder, count, method):
    points = force_sharing.main_points(100)
    drawn = points.iloc[np.random.default_rng(0).integers(len(points), size=count)].reset_index(drop=True)
    data = noisy(drawn, force_sharing.NAMES, 0.02, 0)
    return lambda: ioc.fit(force_sharing.model(ioc.Polynomial(4)), data, method)


def variables(folder, count, linear):
    """Ten allocations of a total among bounded shares."""
    random, names = np.random.default_rng(0), [f"x{k}" for k in range(count)]
    prices = ca.DM(random.uniform(-1, 2, (count, 2)))

    def model():
        m = ioc.Static()
        x = m.variable(names, 0, 1)
        m.subject_to(ca.sum1(x) == m.given("total"))
        second = ca.dot(prices[:, 1], x) if linear else ca.sumsqr(x) + ca.sumsqr(ca.diff(x))
        m.minimize(m.weighted({"first": ca.dot(prices[:, 0], x), "second": second}))
        return m

    data = ioc.solve(model(), {"first": 0.7, "second": 0.3}, {"total": random.uniform(0.2, 0.8, 10) * count})
    return lambda: ioc.fit(model(), data)


SCALING = {
    "cart-pole trials": (trials, (10, 100, 1000)),
    "cart-pole trials, with active bounds": (partial(trials, problem=BOUNDED), (10, 100, 1000)),
    "pooled subjects": (subjects, (4, 40, 400)),
    "samples of a trial": (samples, (100, 1000, 10_000)),
    "oscillator steps": (steps, (40, 400, 4000)),
    "NOP rows": (partial(rows, method=ioc.NOP()), (1000, 10_000, 100_000)),
    "ANIO rows": (partial(rows, method=ioc.ANIO()), (10_000, 100_000, 1_000_000)),
    "rows of a linear program": (linear_program, (80, 800, 8000)),
    "variables of a linear program": (partial(variables, linear=True), (100, 1000, 10_000)),
    "variables of a bounded quadratic program": (partial(variables, linear=False), (100, 1000, 10_000)),
}
