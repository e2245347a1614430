"""One small fit for each feature that format version 2 added. `tests/saved` holds them as that version wrote them."""

import casadi as ca
import numpy as np
import pandas as pd

import ioc_models as ioc
from studies import programs, varying_weights
from studies.benchmark.models import follower
from studies.problems import noisy
from tests.models import shared_forces, squares


def _following(transcription):
    trial, time = np.repeat(np.arange(3), 11), np.tile(np.linspace(0, 4, 11), 3)
    table = pd.DataFrame({"trial": trial, "time": time, "lead": 10 + np.sin(time + trial), "gap": 15.0, "speed": 10.0})
    clean = ioc.solve(follower(transcription), {"w": 0.5, "wanted": 18}, table)
    return ioc.fit(follower(transcription), noisy(clean, ["gap", "speed", "push"], 0.02, 0))


def _varying(switching):
    clean = varying_weights.movements(lambda phase: (6, 0.5, 0.3) if phase < 0.42 else (1, 3, 0.2)).query("trial < 3")
    data = noisy(clean, list("xvu"), 0.05, 0, exact_start=False)
    data.loc[20, "x"] = 9.0
    return ioc.fit(varying_weights.model(switching, smoothness=0.0 if switching else 0.1), data)


def _bouncing():
    m = ioc.Trajectory(ioc.Shooting(12), duration=1.0, rest="before")
    x, u, z = m.state("x", guess=m.phase), m.control("u"), m.algebraic("z")
    m.dynamics(x, z)
    m.subject_to([z == 2 * u - x, m.at_start(x) == 0])
    m.event("knock", at=0.5)
    m.jump("knock", x, 0.5 * x)
    m.minimize(m.integral(m.unknown("w", lower=0) * (x - 1) ** 2 + u**2))
    table = pd.DataFrame({"time": np.linspace(0, 1.23, 30), "onset": 0.23})
    return ioc.fit(m, noisy(ioc.solve(m, {"w": 2}, table)[["time", "x", "u"]], ["x", "u"], 0.01, 0))


def _held():
    m = ioc.Trajectory(ioc.Collocation(5, hold=True), duration=1.0)
    x, u = m.state("x"), m.control("u")
    m.dynamics(x, u)
    m.match(m.at_start(x))
    m.minimize(m.integral(m.unknown("w", lower=0) * x**2 + u**2))
    return ioc.fit(m, ioc.solve(m, {"w": 2}, {"x": [1.0, 2]}))


def _pooled():
    m, random = ioc.Static(), np.random.default_rng(0)
    x, goal = m.variable("x"), m.given("goal", noise=0.05)
    m.minimize((x - goal) ** 2 + m.unknown("w", lower=0, per="subject", pool=True) * x**2)
    table = pd.DataFrame({"subject": np.arange(20) % 5, "goal": random.uniform(5, 10, 20)})
    return ioc.fit(m, table.assign(x=table["goal"] / (1.3 + table["subject"] / 10) + random.normal(0, 0.1, 20)))


def _corners():
    m, grid = ioc.Static(), np.linspace(0, 4, 9)
    x, goal = m.variable(["x", "y"]), ca.interpolant("table", "bspline", [grid], grid**2)(m.given("g"))
    m.minimize(ca.bilin(m.matrix("Q", 2, semidefinite=True), x, x) + ca.norm_1(x) / 9 - goal * x[0] - x[1])
    return ioc.fit(m, ioc.solve(m, {"Q[0,0]": 2, "Q[0,1]": 0.3, "Q[1,1]": 1}, {"g": grid[1:]}))


def _market(method, dropped):
    days = programs.market_days(np.random.default_rng(1), 12)
    return ioc.fit(programs.market(), days.drop(columns=dropped), method)


FITS = {
    "varying-given": lambda: _following(None),
    "horizon": lambda: _following(ioc.Discrete(0.4, horizon=4)),
    "switch": lambda: _varying(True),
    "knots": lambda: _varying(False),
    "events": _bouncing,
    "held": _held,
    "pooled": _pooled,
    "corners": _corners,
    "prices": lambda: _market(None, []),
    "ranges": lambda: _market(ioc.Suboptimality(), programs.PRICES),
    "trace": lambda: ioc.fit(squares(), shared_forces(noise=0.1), ioc.OneLevel(presolve=False, schedule=[1e-8])),
}


def facts(fit):
    """What a later release must find in the file."""
    column = next(iter(fit.diagnostics.errors))
    return {
        "values": fit.values.tolist(),
        "intervals": fit.intervals().to_numpy().ravel().tolist(),
        "predicted": fit.predict(fit.data, check=False)[column].tolist()[:12],
        "counts": [len(fit.outliers), len(fit.diagnostics.trace), len(fit.diagnostics.record)],
    }
