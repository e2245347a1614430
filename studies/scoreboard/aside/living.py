"""Simulated animals, harvests and treatments."""

import casadi as ca
import numpy as np
import pandas as pd
from scipy.interpolate import BSpline

import ioc_models as ioc
from studies.scoreboard.agent import Agent, as_trials, solved
from studies.scoreboard.problem import Problem, around

FISHERY = {"growth": 1.0, "mortality": 1.0, "prey_catch": 0.2, "predator_catch": 0.1, "expense": 0.6}


def fishery(x, u, p):
    """Fishing damps the cycles of a prey and its predator, each in units of its steady stock."""
    prey = x[0] * (p["growth"] * (1 - x[1]) - p["prey_catch"] * u[0])
    predator = x[1] * (p["mortality"] * (x[0] - 1) - p["predator_catch"] * u[0])
    return ca.vertcat(prey, predator), ca.sumsqr(x - 1) + p["expense"] * u[0] ** 2


def declare_fishery():
    m = ioc.Trajectory(ioc.Shooting(steps=48), duration=18.0)
    p = {name: m.unknown(name, lower=0) for name in FISHERY}
    x = m.state(["prey", "predator"], lower=0, guess=1)  # an extinct stock stays so
    rates, cost = fishery(x, m.control("effort", 0, 1), p)
    m.dynamics(x, rates)
    m.match(m.at_start(x), estimate=True)
    m.minimize(m.integral(cost))
    return m


def record_fishery(random):
    p, tables = around(random, 1.4, **FISHERY), []
    for _ in range(4):
        agent = Agent(["prey", "predator"], ["effort"], lambda x, u, t: fishery(x, u, p), 48, 18.0)
        start = random.uniform([0.25, 0.3], [0.6, 1.6])
        agent.opti.subject_to([agent.x[:, 0] == start, agent.opti.bounded(0, agent.u, 1)])
        agent.guess(agent.x, 1)
        tables.append(agent.demonstrate(agent.integral))
    return p, as_trials(tables, ["prey", "effort"])


SEDATION = {"elimination": 0.15, "uptake": 0.2, "release": 0.06, "onset": 0.4, "potency": 3.0, "sparing": 0.1}
COMPARTMENTS = ["plasma", "tissue", "brain"]


def alertness(brain, p):
    return 100 * p["potency"] ** 2 / (p["potency"] ** 2 + brain**2)


def sedation(x, u, patient, p):
    """An anaesthetist infuses a drug to hold a depth of sedation, in milligrams, litres and minutes."""
    exchange = p["uptake"] * x[0] - p["release"] * x[1]
    rates = ca.vertcat(u[0] / patient[0] - p["elimination"] * x[0] - exchange, exchange, p["onset"] * (x[0] - x[2]))
    return rates, (alertness(x[2], p) - patient[1]) ** 2 + p["sparing"] * u[0] ** 2


def declare_sedation():
    m = ioc.Trajectory(ioc.Shooting(steps=40), duration=20.0)
    p = {name: m.unknown(name, lower=0) for name in SEDATION}
    x, u = m.state(COMPARTMENTS), m.control("infusion", 0, m.unknown("pump_limit", lower=0))
    rates, cost = sedation(x, u, m.given(["volume", "target"]), p)
    m.dynamics(x, rates)
    m.subject_to(m.at_start(x) == 0)
    m.output("alertness", alertness(x[2], p))
    m.minimize(m.integral(cost))
    return m


def record_sedation(random):
    p = around(random, **SEDATION, pump_limit=28.0)

    def trial(patient):
        agent = Agent(COMPARTMENTS, ["infusion"], lambda x, u, t: sedation(x, u, patient, p), 40, 20.0)
        agent.opti.subject_to([agent.x[:, 0] == 0, agent.opti.bounded(0, agent.u, p["pump_limit"])])
        agent.guess(agent.x, p["potency"])  # with no drug, the response is flat
        table = agent.demonstrate(agent.integral)
        return table.assign(alertness=alertness(table["brain"], p), volume=patient[0], target=patient[1])

    patients = random.uniform([8, 40], [16, 65], (5, 2))
    return p, as_trials(map(trial, patients), ["infusion", "alertness", "volume", "target"])


COLONY = {"fecundity": 0.07, "worker_loss": 0.02, "queen_yield": 0.015, "queen_loss": 0.006, "crowding": 1e-3}


def colony(x, u, p):
    """A wasp colony rears workers, then queens, after Macevicz and Oster, Modeling social insect populations II."""
    forage = x[0] / (1 + p["crowding"] * x[0])
    workers = p["fecundity"] * u[0] * forage - p["worker_loss"] * x[0]
    return ca.vertcat(workers, p["queen_yield"] * (1 - u[0]) * forage - p["queen_loss"] * x[1])


def declare_colony():
    m = ioc.Trajectory(ioc.Shooting(steps=30))
    p = {name: m.unknown(name, lower=0) for name in COLONY}
    x = m.state(["workers", "queens"])
    m.dynamics(x, colony(x, m.control("share", 0, 1), p))
    m.match(m.at_start(x[0]), estimate=True)
    m.subject_to(m.at_start(x[1]) == 0)
    m.minimize(-m.at_end(x[1]))
    return m


def record_colony(random):
    p, tables = around(random, 1.3, **COLONY), []
    for season in random.uniform(90, 160, 6):
        agent = Agent(["workers", "queens"], ["share"], lambda x, u, t: (colony(x, u, p), 0), 30, season)
        agent.opti.subject_to([agent.x[:, 0] == [random.uniform(10, 40), 0], agent.opti.bounded(0, agent.u, 1)])
        agent.guess(agent.x, 100)
        agent.guess(agent.u, 0.5)
        tables.append(agent.demonstrate(-agent.x[1, -1]))
    return p, as_trials(tables, ["workers", "queens"])


MINNOW = {"lair_x": 0.9, "lair_y": 0.5, "reach": 0.15, "fear": 0.25, "smoothness": 0.3}
SHELTERS = ["from_x", "from_y", "to_x", "to_y"]
PIECES, DEGREE, SWIM = 8, 3, 6.0


def minnow(place, velocity, acceleration, p):
    """A minnow swims between shelters and shies from where it believes that a pike lurks."""
    risk = ca.exp(-ca.sumsqr(place - ca.vertcat(p["lair_x"], p["lair_y"])) / (2 * p["reach"] ** 2))
    return ca.sumsqr(velocity) + p["smoothness"] * ca.sumsqr(acceleration) + p["fear"] * risk


def declare_minnow():
    m = ioc.Trajectory(ioc.BSplinePath(PIECES, DEGREE), duration=SWIM)
    p = {name: m.unknown(name, lower=None if name.startswith("lair") else 0) for name in MINNOW}
    place = m.path(["x", "y"])
    m.subject_to(ca.vertcat(m.at_start(place), m.at_end(place)) == m.given(SHELTERS))
    m.subject_to([m.at_start(m.der(place)) == 0, m.at_end(m.der(place)) == 0])
    m.minimize(m.integral(minnow(place, m.der(place), m.der(place, 2), p)))
    return m


def record_minnow(random):
    p, size = around(random, 1.3, **MINNOW), PIECES + DEGREE
    basis = BSpline(np.pad(np.linspace(0, SWIM, PIECES + 1), DEGREE, mode="edge"), np.eye(size), DEGREE)
    nodes, weights = np.polynomial.legendre.leggauss(DEGREE + 1)
    nodes = (np.arange(PIECES)[:, None] + (nodes + 1) / 2).ravel() * SWIM / PIECES
    signals = [ca.SX.sym("signal", 2) for _ in range(3)]
    running = ca.Function("running", signals, [minnow(*signals, p)]).map(len(nodes))
    times, tables = np.linspace(0, SWIM, 31), []
    for shelters in random.uniform([0, 0, 1.7, 0], [0.2, 1, 1.9, 1], (7, 4)):
        opti = ca.Opti()
        points = opti.variable(2, size)
        costs = running(*(points @ basis(nodes, order).T for order in range(3)))
        opti.minimize(costs @ np.tile(weights, PIECES) * SWIM / PIECES / 2)
        # A clamped spline is at rest where its two outer points coincide.
        opti.subject_to([points[:, k] == shelters[:2] for k in (0, 1)])
        opti.subject_to([points[:, k] == shelters[2:] for k in (-2, -1)])
        routes = []
        for side in (-0.4, 0.4):
            detour = np.outer([0, side], np.sin(np.linspace(0, np.pi, size)))
            opti.set_initial(points, np.linspace(shelters[:2], shelters[2:], size).T + detour)
            solution = solved(opti)
            routes.append((solution.value(opti.f), solution.value(points)))
        x, y = min(routes, key=lambda route: route[0])[1] @ basis(times).T
        tables.append(pd.DataFrame({"x": x, "y": y, "time": times, **dict(zip(SHELTERS, shelters))}))
    return p, as_trials(tables, ["x", "y", *SHELTERS])


PROBLEMS = [
    Problem(
        "fishery",
        "oscillations, hidden state with unknown start, unknown dynamics, active known bounds",
        declare_fishery,
        record_fishery,
        ["prey", "effort"],
    ),
    Problem(
        "sedation",
        "all states hidden, nonlinear output, unknown dynamics, unknown bound",
        declare_sedation,
        record_sedation,
        ["infusion", "alertness"],
    ),
    Problem(
        "wasp colony",
        "bang-bang, hidden control, unknown dynamics, trials of unequal length",
        declare_colony,
        record_colony,
        ["workers", "queens"],
    ),
    Problem(
        "minnow",
        "soft obstacle of unknown position, several minima, spline path",
        declare_minnow,
        record_minnow,
        ["x", "y"],
    ),
]
