"""Simulated households, chemical plants and power stations."""

import casadi as ca
import numpy as np
import pandas as pd
from scipy.optimize import minimize

import ioc_models as ioc
from studies.scoreboard.agent import Agent, as_trials, solved
from studies.scoreboard.problem import Problem, around

SAVER = {"retirement": 30.0, "pension": 0.45, "impatience": 0.04, "aversion": 2.0, "bequest": 3.0}


def saver(x, u, t, household, p):
    """A household that cannot borrow saves for its retirement, in years and tens of thousands."""
    retired = (1 + ca.tanh((t - p["retirement"]) / 2)) / 2
    income = household[0] * (1 + 0.02 * t) * (1 - retired) + p["pension"] * household[0] * retired
    return household[1] * x[0] + income - u[0], -ca.exp(-p["impatience"] * t) * utility(u[0], p)


def utility(amount, p):
    return (amount ** (1 - p["aversion"]) - 1) / (1 - p["aversion"])


def legacy(wealth, p):
    return p["bequest"] * ca.exp(-50 * p["impatience"]) * utility(1 + wealth, p)


def declare_saver():
    m = ioc.Trajectory(ioc.Shooting(steps=50), duration=50.0)
    p = {name: m.unknown(name, lower=1.1 if name == "aversion" else 0) for name in SAVER}
    wealth, spending = m.state("wealth", lower=0), m.control("spending", lower=0.1, guess=3)
    rate, cost = saver(wealth, spending, m.time, m.given(["wage", "interest"]), p)
    m.dynamics(wealth, rate)
    m.subject_to(m.at_start(wealth) == m.given("inheritance"))
    m.minimize(m.integral(cost) - legacy(m.at_end(wealth), p))
    return m


def record_saver(random):
    p = around(random, 1.3, **SAVER)

    def trial(household):
        agent = Agent(["wealth"], ["spending"], lambda x, u, t: saver(x, u, t, household, p), 50, 50.0)
        agent.opti.subject_to([agent.x[0] == household[2], agent.x >= 0, agent.u >= 0.1])
        agent.guess(agent.x, 1)
        agent.guess(agent.u, household[0])
        # Late marginal utilities are small beside the solver's tolerance.
        table = agent.demonstrate(1e3 * (agent.integral - legacy(agent.x[-1], p)))
        return table.assign(wage=household[0], interest=household[1], inheritance=household[2])

    households = random.uniform([2, 0.01, 0.5], [5, 0.05, 5], (5, 3))
    return p, as_trials(map(trial, households), ["wealth", "spending", "wage", "interest", "inheritance"])


REACTOR = {"forming": 6e-4, "spoiling": 1.5e-4, "forming_energy": 4e4, "spoiling_energy": 8e4, "heating": 2e-5}
SPECIES = ["feed", "product"]


def reactor(x, u, p):
    """A batch's temperature is steered for the intermediate of two consecutive reactions, in SI units."""
    coldness = (1 / u[0] - 1 / 340) / 8.314
    formed = p["forming"] * ca.exp(-p["forming_energy"] * coldness) * x[0]
    spoilt = p["spoiling"] * ca.exp(-p["spoiling_energy"] * coldness) * x[1]
    return ca.vertcat(-formed, formed - spoilt), p["heating"] * (u[0] - 293) ** 2


def declare_reactor():
    m = ioc.Trajectory(ioc.Shooting(steps=30))
    p = {name: m.unknown(name, lower=0) for name in REACTOR}
    x = m.state(SPECIES)
    rates, cost = reactor(x, m.control("temperature", 300, 355, guess=330), p)
    m.dynamics(x, rates)
    m.match(m.at_start(x), estimate=True)
    m.minimize(m.integral(cost) - m.at_end(x[1]))
    return m


def record_reactor(random):
    p, tables = around(random, 1.3, **REACTOR), []
    for duration in np.linspace(1800, 7200, 5) * random.uniform(0.9, 1.1, 5):
        agent = Agent(SPECIES, ["temperature"], lambda x, u, t: reactor(x, u, p), 30, duration)
        start = random.uniform([1500, 0], [3000, 100])
        agent.opti.subject_to([agent.x[:, 0] == start, agent.opti.bounded(300, agent.u, 355)])
        agent.guess(agent.x, 1000)
        agent.guess(agent.u, 330)
        tables.append(agent.demonstrate(agent.integral - agent.x[1, -1]))
    return p, as_trials(tables, [*SPECIES, "temperature"])


UNITS = ["lignite", "coal", "combined", "peaker"]
DISPATCH = {
    "lignite_price": 14.0,
    "coal_price": 24.0,
    "lignite_slope": 0.02,
    "coal_slope": 0.03,
    "combined_slope": 0.04,
    "peaker_slope": 0.08,
    "lignite_capacity": 450.0,
    "coal_capacity": 380.0,
    "line_loss": 1e-4,
}


def dispatch(output, gas, p):
    """Four power stations meet a demand at least cost, in megawatts. The two remote ones lose power on the line."""
    prices = [p["lignite_price"], p["coal_price"], 1.8 * gas, 2.7 * gas]
    cost = sum(prices[k] * output[k] + p[f"{unit}_slope"] * output[k] ** 2 for k, unit in enumerate(UNITS))
    spare = ca.vertcat(p["lignite_capacity"], p["coal_capacity"]) - output[:2]
    return cost, ca.sum1(output) - p["line_loss"] * (output[0] + output[1]) ** 2, spare


def declare_dispatch():
    m = ioc.Static()
    p = {name: m.unknown(name, lower=0) for name in DISPATCH}
    cost, delivered, spare = dispatch(m.variable(UNITS, lower=0), m.given("gas"), p)
    m.subject_to([delivered == m.given("demand"), spare >= 0])
    m.minimize(cost)
    return m


def record_dispatch(random):
    p, opti = around(random, 1.3, **DISPATCH), ca.Opti()
    demand, gas = random.uniform(300, 1600, 70), random.uniform(10, 28, 70)
    outputs = opti.variable(4, 70)
    costs, delivered, spare = zip(*(dispatch(outputs[:, k], gas[k], p) for k in range(70)))
    opti.subject_to([ca.vcat(delivered) == demand, ca.vcat(spare) >= 0, ca.vec(outputs) >= 0])
    opti.minimize(sum(costs))
    return p, pd.DataFrame(solved(opti).value(outputs).T, columns=UNITS).assign(demand=demand, gas=gas)


WAKES = {"deficit": 0.4, "width": 0.5, "deflection": 1.2, "exponent": 2.0, "misalignment": 0.02, "wear": 0.1}
YAWS = ["front_yaw", "middle_yaw"]


def wakes(yaw, wind, p):
    """Two wind turbines yaw to steer their wakes, to the left or the right, off those behind them in a row."""
    power, yaws = 0, [yaw[0], yaw[1], 0]
    for k in range(3):
        inflow = 1
        for upwind in range(k):
            spacings, angle = k - upwind, yaws[upwind]
            offset = 6 * spacings * (wind[0] - p["misalignment"]) + p["deflection"] * spacings**0.5 * ca.sin(angle)
            spread = p["width"] ** 2 * (1 + spacings) / 2
            inflow *= 1 - p["deficit"] * 2 / (1 + spacings) * ca.cos(angle) * ca.exp(-(offset**2) / (2 * spread))
        power += inflow**3 * ca.cos(yaws[k]) ** p["exponent"]
    return p["wear"] * ca.sumsqr(yaw) - (wind[1] / 8) ** 3 * power


def declare_wakes():
    m = ioc.Static()
    p = {name: m.unknown(name, lower=None if name == "misalignment" else 0) for name in WAKES}
    m.minimize(wakes(m.variable(YAWS, -0.5, 0.5), m.given(["direction", "wind_speed"]), p))
    return m


def record_wakes(random):
    p, yaw, wind = around(random, 1.3, **WAKES), ca.SX.sym("yaw", 2), ca.SX.sym("wind", 2)
    cost = wakes(yaw, wind, p)
    function = ca.Function("cost", [yaw, wind], [cost, ca.gradient(cost, yaw)])
    grid = np.reshape(np.meshgrid(*[np.linspace(-0.5, 0.5, 20)] * 2), (2, -1))

    def with_gradient(yaws, weather):
        value, gradient = function(yaws, weather)
        return float(value), gradient.full().ravel()

    def cheapest(weather):
        start = grid[:, np.argmin(function(grid, weather)[0].full())]
        return minimize(with_gradient, start, (weather,), jac=True, bounds=[(-0.5, 0.5)] * 2, tol=1e-15).x

    winds = random.uniform([-0.2, 4], [0.2, 11], (90, 2))
    table = pd.DataFrame([cheapest(weather) for weather in winds], columns=YAWS)
    return p, table.assign(direction=winds[:, 0], wind_speed=winds[:, 1])


PROBLEMS = [
    Problem(
        "life-cycle saving",
        "unknown switching time in a smooth step, active known bound on a state, unknown exponent",
        declare_saver,
        record_saver,
        ["wealth", "spending"],
    ),
    Problem(
        "batch reactor",
        "SI magnitudes, unknown dynamics, active known bound, trials of unequal length",
        declare_reactor,
        record_reactor,
        [*SPECIES, "temperature"],
    ),
    Problem(
        "power dispatch",
        "static, unknown bounds, active known bounds, unknown in an equality",
        declare_dispatch,
        record_dispatch,
        UNITS,
    ),
    Problem("wake steering", "static, several minima, unknown offset", declare_wakes, record_wakes, YAWS),
]
