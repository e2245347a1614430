"""Simulated static choices, from economics, power systems, biomechanics and chemistry."""

import casadi as ca
import numpy as np
import pandas as pd

import ioc_models as ioc
from studies.scoreboard.known.common import choices, uniform
from studies.scoreboard.problem import Problem, around

GOODS = ["food", "housing", "leisure"]
PRICES = [f"{good}_price" for good in GOODS]
UNITS = ["coal", "gas", "oil", "peaker"]
MUSCLES = ["brachialis", "biceps", "triceps", "deltoid", "latissimus"]
SPECIES = ["CH4", "H2O", "CO", "CO2", "H2"]

MOMENT_ARMS = ca.DM([[0.025, 0.04, -0.022, 0, 0], [0, 0.02, -0.015, 0.04, -0.035]])  # at the elbow and the shoulder
ATOMS = ca.DM([[1, 0, 1, 1, 0], [4, 2, 0, 0, 2], [0, 1, 1, 2, 0]])  # of carbon, hydrogen and oxygen


def column(p, names):
    return ca.vertcat(*(p[name] for name in names))


def conditions(random, rows, **ranges):
    return pd.DataFrame([uniform(random, **ranges) for _ in range(rows)])


def decide(m, x, decision):
    cost, relations = decision(x, m)
    m.subject_to(relations)
    m.minimize(cost)
    return m


def household(x, p):
    surplus = x - ca.vertcat(p["food_need"], p["housing_need"], 0)
    tastes, power = ca.vertcat(1, p["housing_taste"], p["leisure_taste"]), 1 - p["curvature"]
    return -ca.dot(tastes, surplus**power - 1) / power, [ca.dot(column(p, PRICES), x) == p["income"]]


def declare_household():
    """Households spend their income by a CES utility of what they consume above subsistence."""
    m = ioc.Static()
    m.unknown(["food_need", "housing_need", "housing_taste", "leisure_taste", "curvature"], lower=0)
    m.given([*PRICES, "income"])
    return decide(m, m.variable(GOODS, lower=0), household)


def record_household(random):
    truth = around(random, food_need=150, housing_need=250, housing_taste=2, leisure_taste=3, curvature=1.8)
    table = conditions(random, 60, **dict.fromkeys(PRICES, (0.6, 1.8)), income=(1400, 4000))

    def scaled(x, p):
        # Marginal utility is tiny, and IPOPT's tolerance is absolute.
        cost, relations = household(x, p)
        return 500 ** p["curvature"] * cost, relations

    return truth, choices(GOODS, scaled, truth, table, guess=600)


def dispatch(x, p):
    slopes = ca.vertcat(p["coal_price"], p["gas_price"] * p["gas_rate"], p["oil_price"], 90)
    cost = ca.dot(slopes, x) + ca.dot(column(p, [f"{unit}_curve" for unit in UNITS]), x**2)
    delivered = ca.sum1(x) - p["line_loss"] * x[0] ** 2
    return cost, [delivered == p["demand"], x[:3] <= column(p, [f"{unit}_capacity" for unit in UNITS[:3]])]


def declare_dispatch():
    """Four plants of unknown costs and capacities meet a demand in megawatts. The line from the first has losses."""
    m = ioc.Static()
    m.unknown(["coal_price", "gas_rate", "oil_price", "line_loss"], lower=0)
    m.unknown([f"{unit}_curve" for unit in UNITS] + [f"{unit}_capacity" for unit in UNITS[:3]], lower=0)
    m.given(["demand", "gas_price"])
    return decide(m, m.variable(UNITS, lower=0), dispatch)


def record_dispatch(random):
    truth = around(random, coal_curve=0.03, gas_curve=0.05, oil_curve=0.15, peaker_curve=0.15, line_loss=1.5e-4)
    truth |= around(random, 1.2, coal_price=25, gas_rate=7, oil_price=65)
    truth |= around(random, 1.15, coal_capacity=450, gas_capacity=300, oil_capacity=150)
    return truth, choices(UNITS, dispatch, truth, conditions(random, 90, demand=(200, 1150), gas_price=(3, 11)), 100)


def sharing(x, p):
    areas = ca.vertcat(7e-4, column(p, [f"{muscle}_area" for muscle in MUSCLES[1:]]))
    # A resting tone keeps every muscle off zero, where the power has no curvature.
    relations = [MOMENT_ARMS @ x == column(p, ["elbow", "shoulder"]), x >= 10, x <= p["strength"] * areas]
    return ca.sum1((x / areas / 1e5) ** p["exponent"]), relations


def declare_muscles():
    """Five muscles share two joint moments by the least sum of powers of their stresses, up to a greatest stress."""
    m = ioc.Static()
    m.unknown(["strength", *(f"{muscle}_area" for muscle in MUSCLES[1:])], lower=0)
    m.unknown("exponent", lower=1)
    m.given(["elbow", "shoulder"])
    return decide(m, m.variable(MUSCLES), sharing)


def record_muscles(random):
    truth = around(random, 1.25, biceps_area=6e-4, triceps_area=1.2e-3, deltoid_area=1e-3, latissimus_area=9e-4)
    truth |= around(random, 1.25, strength=6e5, exponent=2.6)
    # Moments made from feasible forces are within reach, and the greatest saturate a muscle.
    greatest = truth["strength"] * np.array([7e-4, *(truth[f"{muscle}_area"] for muscle in MUSCLES[1:])])
    directions = random.normal(size=(70, 2)) @ MOMENT_ARMS.full()
    forces = np.where(
        directions > 0, greatest * random.uniform(0.2, 0.98, (70, 1)), 10 + random.uniform(1, 20, (70, 5))
    )
    table = pd.DataFrame(forces @ MOMENT_ARMS.full().T, columns=["elbow", "shoulder"])
    return truth, choices(MUSCLES, sharing, truth, table, guess=100)


def gibbs(x, p):
    """In units of RT. The elements' potentials are arbitrary, so those of H2O, CO and H2 are taken as zero."""

    def standard(name):
        return (p[f"{name}_enthalpy"] / p["temperature"] - p[f"{name}_entropy"]) / 8.314

    potentials = ca.vertcat(standard("methanation"), 0, 0, standard("shift"), 0)
    cost = ca.dot(x, potentials + ca.log(p["pressure"] / 1e5 * x / ca.sum1(x)))
    return cost, [ATOMS @ x == ATOMS @ ca.vertcat(1, p["steam"], 0, 0, 0)]


def declare_reformer():
    """A mole of methane and some steam reach their least Gibbs energy. Two reactions' constants are unknown."""
    m = ioc.Static()
    m.unknown(["methanation_enthalpy", "methanation_entropy", "shift_enthalpy", "shift_entropy"])
    m.given(["temperature", "pressure", "steam"])
    return decide(m, m.variable(SPECIES, lower=0, guess=0.5), gibbs)


def record_reformer(random):
    truth = around(random, 1.05, methanation_enthalpy=-2.25e5, methanation_entropy=-252)
    truth |= around(random, 1.2, shift_enthalpy=-3.5e4, shift_entropy=-32)
    table = conditions(random, 40, temperature=(800, 1150), pressure=(2e5, 3e6), steam=(1.5, 4))
    return truth, choices(SPECIES, gibbs, truth, table, guess=0.5)


PROBLEMS = [
    Problem("household", "static, nonlinear unknowns", declare_household, record_household, GOODS),
    Problem(
        "dispatch", "static, unknown bounds, known bounds, nonlinear unknowns", declare_dispatch, record_dispatch, UNITS
    ),
    Problem(
        "muscles",
        "static, nonlinear unknowns, unknown bounds, known bounds, SI magnitudes",
        declare_muscles,
        record_muscles,
        MUSCLES,
    ),
    Problem("reformer", "static, SI magnitudes", declare_reformer, record_reformer, SPECIES),
]
