"""Simulated reactors, patients and fish stocks."""

import casadi as ca
import numpy as np

import ioc_models as ioc
from studies.scoreboard.agent import as_trials
from studies.scoreboard.known.common import agent_from, govern, uniform
from studies.scoreboard.problem import Problem, around

GAS_CONSTANT = 8.314


def batch_reactor(x, temperature, t, p):
    forming = p["forming_factor"] * ca.exp(-p["forming_energy"] / (GAS_CONSTANT * temperature)) * x[0] ** 2
    spoiling = p["spoiling_factor"] * ca.exp(-p["spoiling_energy"] / (GAS_CONSTANT * temperature)) * x[1]
    return ca.vertcat(-forming, forming - spoiling), p["heating"] * (temperature - 298) ** 2


def declare_batch_reactor():
    """A batch's temperature favours the middle product of two Arrhenius reactions in series, in SI units."""
    m = ioc.Trajectory()
    x, temperature = m.state(["reactant", "product"]), m.control("temperature", 298, 398)
    m.unknown(["forming_factor", "forming_energy", "spoiling_factor", "spoiling_energy", "heating"], lower=0)
    m.match(m.at_start(x[0]), estimate=True)
    m.subject_to(m.at_start(x[1]) == 0)
    m.minimize(govern(m, x, temperature, batch_reactor) - m.at_end(x[1]))
    return m


def record_batch_reactor(random):
    truth = around(random, forming_factor=1.1e-3, spoiling_factor=170, heating=2e-6)
    truth, tables = truth | around(random, 1.03, forming_energy=2.08e4, spoiling_energy=4.16e4), []
    for duration in random.uniform(2000, 5000, 5):
        start = {"reactant": random.uniform(600, 1400), "product": 0}
        agent = agent_from(start, ["temperature"], batch_reactor, truth, 30, duration)
        agent.opti.subject_to(agent.opti.bounded(298, agent.u, 398))
        agent.guess(agent.u, 330)
        tables.append(agent.demonstrate(agent.integral - agent.x[1, -1]))
    return truth, as_trials(tables, ["reactant", "product", "temperature"])


def fermenter(x, feed, t, p):
    """In hours, litres and grams per litre. The feed holds 100 g of sugar per litre."""
    biomass, sugar, dilution = x[0], x[1], feed / x[2]
    growth = p["growth"] * sugar / (p["saturation"] + sugar + sugar**2 / p["inhibition"]) * biomass
    rates = ca.vertcat(growth - dilution * biomass, dilution * (100 - sugar) - growth / p["conversion"], feed)
    return rates, p["pumping"] * feed**2


def declare_fermenter():
    """A fed-batch culture is grown on a sugar that inhibits it in excess. Sugar and volume are not recorded."""
    m = ioc.Trajectory(duration=12.0)
    x, feed = m.state(["biomass", "sugar", "volume"], lower=0), m.control("feed", lower=0)
    m.unknown(["growth", "saturation", "inhibition", "conversion", "pumping"], lower=0)
    m.match(m.at_start(x[0]), estimate=True)
    m.subject_to(m.at_start(x[1:]) == m.given(["first_sugar", "first_volume"]))
    m.minimize(govern(m, x, feed, fermenter) - m.at_end(x[0] * x[2]))
    return m


def record_fermenter(random):
    truth = around(random, 1.15, growth=0.35, conversion=0.5) | around(random, saturation=5, inhibition=30, pumping=40)
    tables = []
    for _ in range(5):
        start = uniform(random, biomass=(1, 3), sugar=(2, 25), volume=(2, 4))
        agent = agent_from(start, ["feed"], fermenter, truth, 40, 12.0)
        agent.opti.subject_to([agent.u >= 0, ca.vec(agent.x) >= 0])
        agent.guess(agent.u, 0.1)
        table = agent.demonstrate(agent.integral - agent.x[0, -1] * agent.x[2, -1])
        tables.append(table.assign(first_sugar=start["sugar"], first_volume=start["volume"]))
    return truth, as_trials(tables, ["biomass", "feed", "first_sugar", "first_volume"])


def infusion(x, dose, t, p):
    """Concentrations are in moles per cubic metre, and the dose is in moles per second."""
    plasma, tissue = x[0], x[1]
    exchange, cleared = p["exchange"] * (plasma - tissue), p["clearance"] * plasma / (p["michaelis"] + plasma)
    rates = ca.vertcat(dose / p["volume"] - exchange - cleared, exchange / p["partition"])
    return rates, (tissue / p["target"] - 1) ** 2 + p["thrift"] * dose**2


def declare_infusion():
    """A drip brings an unsampled tissue to its target, under a toxic plasma level and with saturable clearance."""
    m = ioc.Trajectory(duration=43200.0)
    x, dose = m.state(["plasma", "tissue"]), m.control("dose", lower=0)
    m.unknown(["volume", "exchange", "partition", "clearance", "michaelis", "thrift", "toxic"], lower=0)
    m.given("target")
    m.subject_to([m.at_start(x) == 0, x[0] <= m["toxic"]])
    m.minimize(govern(m, x, dose, infusion))
    return m


def record_infusion(random):
    truth = around(random, 1.3, volume=0.02, exchange=2e-4, partition=1.5, clearance=4e-6, michaelis=0.025, thrift=5e11)
    truth, tables, unit = truth | around(random, 1.1, toxic=0.08), [], 1e-7  # IPOPT needs a dose near 1

    def scaled(x, dose, t, p):
        return infusion(x, unit * dose, t, p)

    for target in np.linspace(0.02, 0.075, 6) * random.uniform(0.9, 1.1, 6):
        agent = agent_from({"plasma": 0, "tissue": 0}, ["dose"], scaled, truth | {"target": target}, 36, 43200.0)
        agent.opti.subject_to([agent.u >= 0, agent.x[0, :] <= truth["toxic"]])
        table = agent.demonstrate(agent.integral / 1000)
        tables.append(table.assign(dose=unit * table["dose"], target=target))
    return truth, as_trials(tables, ["plasma", "dose", "target"])


def fishery(x, effort, t, p):
    """In years and thousands of tonnes."""
    prey, predators = x[0], x[1]
    eaten = p["predation"] * prey * predators
    rates = ca.vertcat((p["birth"] - effort) * prey - eaten, 0.2 * eaten - (p["death"] + 0.5 * effort) * predators)
    return rates, (prey / p["stock"] - 1) ** 2 + p["expense"] * effort**2


def declare_fishery():
    """Fishing calms the cycles of a prey and its predator, which is caught too but never surveyed."""
    m = ioc.Trajectory(duration=16.0)
    x, effort = m.state(["prey", "predators"], lower=0), m.control("effort", 0, 0.3)
    m.unknown(["birth", "death", "predation", "stock", "expense"], lower=0)
    m.match(m.at_start(x[0]), estimate=True)
    m.subject_to(m.at_start(x[1]) == m.given("first_predators"))
    m.minimize(govern(m, x, effort, fishery))
    return m


def record_fishery(random):
    truth, tables = around(random, 1.15, birth=1.1, death=0.8, predation=0.01) | around(random, expense=2), []
    truth["stock"] = random.uniform(1, 1.15) * truth["death"] / (0.2 * truth["predation"])
    for _ in range(4):
        start = uniform(random, prey=(150, 300), predators=(50, 120))
        agent = agent_from(start, ["effort"], fishery, truth, 48, 16.0)
        agent.opti.subject_to([agent.opti.bounded(0, agent.u, 0.3), ca.vec(agent.x) >= 0])
        agent.guess(agent.x[0, :], truth["stock"])
        tables.append(agent.demonstrate(agent.integral).assign(first_predators=start["predators"]))
    return truth, as_trials(tables, ["prey", "effort", "first_predators"])


PROBLEMS = [
    Problem(
        "batch_reactor",
        "Arrhenius rates, SI magnitudes, unknown dynamics, known bounds",
        declare_batch_reactor,
        record_batch_reactor,
        ["reactant", "product", "temperature"],
    ),
    Problem(
        "fermenter",
        "saturation, hidden states, unknown dynamics, known bounds",
        declare_fermenter,
        record_fermenter,
        ["biomass", "feed"],
    ),
    Problem(
        "infusion",
        "saturation, SI magnitudes, hidden states, unknown dynamics, unknown state bound",
        declare_infusion,
        record_infusion,
        ["plasma", "dose"],
    ),
    Problem(
        "fishery",
        "hidden states, unknown dynamics, oscillation, known bounds",
        declare_fishery,
        record_fishery,
        ["prey", "effort"],
    ),
]
