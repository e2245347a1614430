"""Simulated human movements."""

import casadi as ca
import numpy as np

import ioc_models as ioc
from studies.scoreboard.agent import as_trials
from studies.scoreboard.known.common import PathAgent, agent_from, govern, smooth_step, uniform
from studies.scoreboard.problem import Problem, around

HANDS = ["left_x", "left_y", "right_x", "right_y"]
GOALS = [f"goal_{name}" for name in HANDS]


def hand(shoulder, elbow, base):
    """Angles are anticlockwise on both sides, so the two elbows bend with opposite signs."""
    x = base + 0.3 * ca.cos(shoulder) + 0.35 * ca.cos(shoulder + elbow)
    return ca.vertcat(x, 0.3 * ca.sin(shoulder) + 0.35 * ca.sin(shoulder + elbow))


def hands(q):
    return ca.vertcat(hand(q[0, :], q[1, :], -0.2), hand(q[2, :], q[3, :], 0.2))


def two_arms(q, speed, acceleration, p):
    places = hands(q)
    effort = ca.sum1(acceleration[[0, 2], :] ** 2) + p["elbows"] * ca.sum1(acceleration[[1, 3], :] ** 2)
    return effort + p["economy"] * ca.sum1(speed**2) + p["abreast"] * (places[1, :] - places[3, :]) ** 2


def declare_two_arms():
    """Two mirrored arms reach at once and try to keep the hands abreast. Only the hands are recorded."""
    m = ioc.Trajectory(ioc.PolynomialPath(7, nodes=32), duration=1.0)
    q = m.path(["left_shoulder", "left_elbow", "right_shoulder", "right_elbow"])
    m.unknown(["elbows", "economy", "abreast"], lower=0)
    places = m.output(HANDS, hands(q))
    m.match(m.at_start(q), estimate=True)
    m.subject_to([m.at_start(m.der(q)) == 0, m.at_end(m.der(q)) == 0, m.at_end(places) == m.given(GOALS)])
    m.minimize(m.integral(two_arms(q, m.der(q), m.der(q, 2), m)))
    return m


def posture(random):
    left, right = random.uniform([0.1, 0.8], [1.2, 2.1], (2, 2))
    return np.array([np.pi - left[0], -left[1], *right])


def record_two_arms(random):
    truth, tables = around(random, elbows=0.5, economy=20, abreast=1500), []
    for _ in range(5):
        first, last = posture(random), posture(random)
        agent = PathAgent(4, 1.0, degree=7, pieces=1, points=32)
        # Near this last posture, no other puts the hands on their goals.
        agent.rest_at(0.0, first)
        agent.rest_at(1.0, last)
        agent.opti.set_initial(agent.coefficients, np.linspace(first, last, 8).T)
        cost = agent.integral(two_arms(*(agent.at(agent.nodes, order) for order in range(3)), truth))
        goals = dict(zip(GOALS, hands(ca.DM(last)).elements()))
        tables.append(agent.demonstrate(cost, HANDS, 26, hands).assign(**goals))
    return truth, as_trials(tables, HANDS + GOALS)


def pursuit(x, push, t, p):
    target = p["amplitude"] * ca.sin(2 * np.pi * p["frequency"] * t + p["lead"])
    return ca.vertcat(x[1], push - p["viscosity"] * x[1]), (x[0] - target) ** 2 + p["effort"] * push**2


def declare_pursuit():
    """A hand follows an unrecorded target that swings to and fro, five to nine times in a trial."""
    m = ioc.Trajectory(duration=8.0)
    x, push = m.state(["position", "speed"]), m.control("push")
    m.unknown(["amplitude", "frequency", "viscosity", "effort"], lower=0)
    m.unknown("lead")
    m.match(m.at_start(x))
    m.minimize(govern(m, x, push, pursuit))
    return m


def record_pursuit(random):
    truth = around(random, amplitude=0.15, viscosity=2, effort=1e-3) | around(random, 1.35, frequency=0.85)
    truth, tables = truth | uniform(random, lead=(-np.pi, np.pi)), []
    for _ in range(3):
        start = uniform(random, position=(-0.3, 0.3), speed=(-0.5, 0.5))
        agent = agent_from(start, ["push"], pursuit, truth, 50, 8.0)
        tables.append(agent.demonstrate(1e3 * agent.integral))
    return truth, as_trials(tables, ["position", "speed"])


def double_step(x, command, t, p):
    aim = p["first"] + (p["second"] - p["first"]) * smooth_step(t, p["switch"], 0.03)
    cost = (x[0] - aim) ** 2 + p["calm"] * x[1] ** 2 + p["effort"] * command**2
    return ca.vertcat(x[1], x[2], (command - x[2]) / 0.06), cost


def declare_double_step():
    """A hand aims at one target and, from an unknown moment, at another. The muscles lag behind their command."""
    m = ioc.Trajectory(duration=1.6)
    x, command = m.state(["position", "speed", "force"]), m.control("command")
    m.unknown(["switch", "calm", "effort"], lower=0)
    m.given(["first", "second"])
    m.match(m.at_start(x[0]), estimate=True)
    m.subject_to(m.at_start(x[1:]) == 0)
    m.minimize(govern(m, x, command, double_step))
    return m


def record_double_step(random):
    truth, tables = around(random, calm=4e-3, effort=5e-5) | uniform(random, switch=(0.4, 1.2)), []
    for _ in range(5):
        given = uniform(random, first=(-0.25, 0.25), second=(-0.25, 0.25))
        start = {"position": random.uniform(-0.1, 0.1), "speed": 0, "force": 0}
        agent = agent_from(start, ["command"], double_step, truth | given, 40, 1.6)
        tables.append(agent.demonstrate(1e3 * agent.integral).assign(**given))
    return truth, as_trials(tables, ["position", *given])


PROBLEMS = [
    Problem("two_arms", "hidden joints, polynomial path", declare_two_arms, record_two_arms, HANDS),
    Problem(
        "pursuit",
        "many oscillations, unknown reference, unknown dynamics",
        declare_pursuit,
        record_pursuit,
        ["position", "speed"],
        exact_start=True,
    ),
    Problem("double_step", "switching time, hidden states", declare_double_step, record_double_step, ["position"]),
]
