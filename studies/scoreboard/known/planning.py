"""Simulated plans for public health and for buildings."""

import casadi as ca

import ioc_models as ioc
from studies.scoreboard.agent import as_trials
from studies.scoreboard.known.common import agent_from, govern, smooth_step, uniform
from studies.scoreboard.problem import Problem, around

POPULATION = 1e6


def epidemic(x, distancing, t, p):
    susceptible, infected = x[0], x[1]
    infections = p["contact"] * (1 - distancing) * susceptible * infected / POPULATION
    return ca.vertcat(-infections, infections - p["recovery"] * infected), distancing**2 + p["burden"] * infected


def declare_epidemic():
    """Cities of a million trade distancing against illness in an SIR epidemic. The susceptible are not counted."""
    m = ioc.Trajectory(duration=100.0)
    x, distancing = m.state(["susceptible", "infected"]), m.control("distancing", 0, 0.3)
    m.unknown(["contact", "recovery", "burden"], lower=0)
    m.match(m.at_start(x), estimate=True)
    m.minimize(govern(m, x, distancing, epidemic))
    return m


def record_epidemic(random):
    truth, tables = around(random, 1.2, contact=0.32, recovery=0.11) | around(random, burden=1e-5), []
    for _ in range(4):
        start = uniform(random, susceptible=(7e5, 9.5e5), infected=(5e3, 3e4))
        agent = agent_from(start, ["distancing"], epidemic, truth, 40, 100.0)
        agent.opti.subject_to([agent.opti.bounded(0, agent.u, 0.3), ca.vec(agent.x) >= 0])
        tables.append(agent.demonstrate(agent.integral))
    return truth, as_trials(tables, ["infected", "distancing"])


def house(x, heat, t, p):
    """In hours, kilowatts and degrees Celsius."""
    warming = (heat - p["leak"] * (x - p["outside"])) / p["capacity"]
    price = 1 + p["surcharge"] * smooth_step(t, p["onset"], 0.4)
    return warming, price * heat + p["wear"] * heat**2 + p["comfort"] * (x - p["setpoint"]) ** 2


def declare_house():
    """A heat pump warms a house ahead of a dearer tariff, whose hour and price are unknown."""
    m = ioc.Trajectory(duration=18.0)
    x, heat = m.state("temperature"), m.control("heat", 0, 8)
    m.unknown(["leak", "capacity", "surcharge", "onset", "wear", "comfort"], lower=0)
    m.unknown("setpoint")
    m.given("outside")
    m.match(m.at_start(x))
    m.minimize(govern(m, x, heat, house))
    return m


def record_house(random):
    truth = around(random, leak=0.2, capacity=4, surcharge=1.2, wear=0.06, comfort=0.25)
    truth, tables = truth | uniform(random, onset=(5, 13), setpoint=(20, 23)), []
    for outside in random.uniform(-5, 10, 5):
        start = uniform(random, temperature=(15, 22))
        agent = agent_from(start, ["heat"], house, truth | {"outside": outside}, 36, 18.0)
        agent.opti.subject_to(agent.opti.bounded(0, agent.u, 8))
        tables.append(agent.demonstrate(agent.integral).assign(outside=outside))
    return truth, as_trials(tables, ["temperature", "heat", "outside"])


PROBLEMS = [
    Problem(
        "epidemic",
        "hidden states, known bounds, unknown dynamics, SI magnitudes",
        declare_epidemic,
        record_epidemic,
        ["infected", "distancing"],
    ),
    Problem(
        "house",
        "switching time, known bounds, unknown dynamics",
        declare_house,
        record_house,
        ["temperature", "heat"],
        exact_start=True,
    ),
]
