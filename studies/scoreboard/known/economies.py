"""Simulated decisions on storage, saving, investment and traffic."""

import casadi as ca
import numpy as np
import pandas as pd

import ioc_models as ioc
from studies.scoreboard.agent import as_trials
from studies.scoreboard.known.common import agent_from, choices, govern, smooth_step, uniform
from studies.scoreboard.problem import Problem, around

ASSETS = ["bonds", "shares", "property"]
ROADS = ["motorway", "avenue", "lane"]


def reservoir(level, release, t, p):
    """In SI units. A plant upstream sends its water in pulses."""
    inflow = p["inflow"] + p["surge"] * ca.sin(p["frequency"] * t + p["shift"])
    return (inflow - release) / p["area"], (release - p["order"]) ** 2 + p["head"] * (level - 10) ** 2


def declare_reservoir():
    """A weir evens out an ungauged inflow that pulses four to seven times a day, and keeps below a flood level."""
    m = ioc.Trajectory(duration=86400.0)
    level, release = m.state("level"), m.control("release", lower=0)
    m.unknown(["inflow", "surge", "frequency", "area", "head", "crest"], lower=0)
    m.unknown("shift")
    m.given("order")
    m.match(m.at_start(level), estimate=True)
    m.subject_to(level <= m["crest"])
    m.minimize(govern(m, level, release, reservoir))
    return m


def record_reservoir(random):
    truth = around(random, 1.2, inflow=60, surge=30, area=2e5) | around(random, head=60)
    truth, tables = truth | uniform(random, frequency=(3e-4, 5e-4), shift=(-3, 3), crest=(10.7, 11)), []
    for order in truth["inflow"] + np.linspace(-12, 8, 4) + random.uniform(-2, 2, 4):
        start = uniform(random, level=(9, 10.3))
        agent = agent_from(start, ["release"], reservoir, truth | {"order": order}, 48, 86400.0)
        agent.opti.subject_to([agent.u >= 0, agent.x <= truth["crest"]])
        tables.append(agent.demonstrate(agent.integral / 86400).assign(order=order))
    return truth, as_trials(tables, ["level", "release", "order"])


def growth(capital, consumption, t, p):
    productivity = p["productivity"] * (1 + p["shock"] * smooth_step(t, p["onset"], 1.0))
    utility = (consumption ** (1 - p["aversion"]) - 1) / (1 - p["aversion"])
    rate = productivity * capital ** p["elasticity"] - 0.06 * capital - consumption
    return rate, -ca.exp(-p["impatience"] * t) * utility


def declare_growth():
    """Economies save as in Ramsey's model, and foresee a lasting fall in productivity whose year is unknown."""
    m = ioc.Trajectory(duration=40.0)
    capital, consumption = m.state("capital", lower=0), m.control("consumption", lower=0)
    m.unknown(["productivity", "onset", "aversion", "impatience"], lower=0)
    m.unknown("elasticity", 0, 1)
    m.unknown("shock")
    m.match(m.at_start(capital), estimate=True)
    m.subject_to(m.at_end(capital) == m.given("bequest"))
    m.minimize(govern(m, capital, consumption, growth))
    return m


def record_growth(random):
    truth = around(random, 1.2, productivity=1.0, elasticity=0.35) | around(random, aversion=2.2, impatience=0.035)
    truth, tables = truth | uniform(random, shock=(-0.35, -0.15), onset=(12, 28)), []
    for bequest in random.uniform(2, 5, 4):
        agent = agent_from(uniform(random, capital=(1.5, 9)), ["consumption"], growth, truth, 40, 40.0)
        agent.opti.subject_to([agent.u >= 0, agent.x >= 0, agent.x[-1] == bequest])
        agent.guess(agent.u, 1)
        tables.append(agent.demonstrate(agent.integral).assign(bequest=bequest))
    return truth, as_trials(tables, ["capital", "consumption", "bequest"])


def portfolio(x, p):
    """Holdings are fractions of wealth, and the rest is cash."""
    risks = ca.vertcat(0.07, p["volatility"], 0.12) * x
    variance = ca.sumsqr(risks) + 2 * risks[1] * (p["hedge"] * risks[0] + p["kinship"] * risks[2])
    gain = ca.dot(ca.vertcat(*(p[f"{asset}_premium"] for asset in ASSETS)), x)
    impact = p["impact"] * (x[2] + 0.01) ** p["steepness"]
    return p["aversion"] * variance / 2 + impact - gain, [ca.sum1(x) <= 1, variance <= p["tolerance"] ** 2]


def declare_portfolio():
    """A long-only fund weighs return against variance and a power law of illiquidity, under an unknown cap on risk."""
    m = ioc.Static()
    m.unknown(["aversion", "impact", "tolerance"], lower=0)
    m.unknown("steepness", lower=1)
    m.unknown(["hedge", "kinship"], -1, 1)
    m.given([*(f"{asset}_premium" for asset in ASSETS), "volatility"])
    cost, relations = portfolio(m.variable(ASSETS, lower=0), m)
    m.subject_to(relations)
    m.minimize(cost)
    return m


def record_portfolio(random):
    truth = around(random, 1.25, aversion=4, impact=0.03, tolerance=0.075, steepness=1.7, hedge=-0.35, kinship=0.4)
    ranges = {"bonds_premium": (-0.003, 0.015), "shares_premium": (0.01, 0.08), "property_premium": (0.02, 0.07)}
    table = pd.DataFrame([uniform(random, **ranges, volatility=(0.12, 0.28)) for _ in range(70)])

    def scaled(x, p):
        # IPOPT's tolerance is absolute, and returns are small.
        cost, relations = portfolio(x, p)
        return 1000 * cost, relations

    return truth, choices(ASSETS, scaled, truth, table, guess=0.2)


def commute(x, p):
    """Beckmann's potential, in minutes and vehicles per hour. Delay grows as a power of the load."""
    free = ca.vertcat(12, 17, p["lane_time"])  # two known times fix the scale of the cost
    capacity, power = ca.vertcat(*(p[f"{road}_capacity"] for road in ROADS)), p["power"] + 1
    # Local traffic keeps every road in use.
    delay = 0.15 * capacity * ((x + 100) / capacity) ** power / power
    return ca.dot(free, x + delay) + p["toll"] * x[0] / p["time_value"], [ca.sum1(x) == p["demand"]]


def declare_commute():
    """Drivers spread over three roads until none gains by switching. One is tolled, and slow ones may go unused."""
    m = ioc.Static()
    m.unknown(["lane_time", "power", "time_value", *(f"{road}_capacity" for road in ROADS)], lower=0)
    m.given(["toll", "demand"])
    cost, relations = commute(m.variable(ROADS, lower=0), m)
    m.subject_to(relations)
    m.minimize(cost)
    return m


def record_commute(random):
    truth = around(random, 1.1, lane_time=22) | around(random, 1.3, power=4, time_value=0.35)
    truth |= around(random, 1.25, motorway_capacity=3000, avenue_capacity=1500, lane_capacity=800)
    table = pd.DataFrame([uniform(random, toll=(0, 4), demand=(2000, 10000)) for _ in range(70)])
    return truth, choices(ROADS, commute, truth, table, guess=1500)


PROBLEMS = [
    Problem(
        "reservoir",
        "unknown frequency, unknown state bound, unknown dynamics, SI magnitudes",
        declare_reservoir,
        record_reservoir,
        ["level", "release"],
    ),
    Problem(
        "growth",
        "switching time in the dynamics, negative unknowns, unknown exponents",
        declare_growth,
        record_growth,
        ["capital", "consumption"],
    ),
    Problem(
        "portfolio",
        "static, unknown nonlinear bound, negative unknowns, unknown exponents",
        declare_portfolio,
        record_portfolio,
        ASSETS,
    ),
    Problem(
        "commute", "static, unknown exponents, known bounds, SI magnitudes", declare_commute, record_commute, ROADS
    ),
]
