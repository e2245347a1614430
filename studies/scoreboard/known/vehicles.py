"""Simulated cars, trains and spacecraft."""

import casadi as ca
import numpy as np

import ioc_models as ioc
from studies.scoreboard.agent import as_trials
from studies.scoreboard.known.common import agent_from, govern, pair, uniform
from studies.scoreboard.problem import Problem, around

POSE = ["x", "y", "heading", "speed"]


def unicycle(x, u, t, p):
    heading, speed, push, turn = x[2], x[3], u[0], u[1]
    cost = push**2 + p["turning"] * turn**2 + p["pace"] * (speed - p["cruise"]) ** 2
    return ca.vertcat(speed * ca.cos(heading), speed * ca.sin(heading), turn, push), cost


def declare_unicycle():
    """A wheeled robot drives to a goal and keeps near a cruising speed. A camera sees its position alone."""
    m = ioc.Trajectory(duration=6.0)
    x, u = m.state(POSE), m.control(["push", "turn"])
    m.unknown(["turning", "pace", "cruise"], lower=0)
    m.match(m.at_start(x), estimate=True)
    m.subject_to(m.at_end(x[:2]) == m.given(["goal_x", "goal_y"]))
    m.minimize(govern(m, x, u, unicycle))
    return m


def record_unicycle(random):
    truth, tables = around(random, turning=1.5, pace=0.6, cruise=0.8), []
    for bearing in random.uniform(-np.pi, np.pi, 6):
        start = uniform(random, x=(-1, 1), y=(-1, 1), heading=(bearing - 1.6, bearing + 1.6), speed=(0.3, 1.5))
        distance = random.uniform(5, 7)
        goal = {"goal_x": distance * np.cos(bearing), "goal_y": distance * np.sin(bearing)}
        agent = agent_from(start, ["push", "turn"], unicycle, truth, 30, 6.0)
        agent.opti.subject_to(agent.x[:2, -1] == pair(goal, "goal"))
        agent.guess(agent.x[2, :], bearing)
        tables.append(agent.demonstrate(agent.integral).assign(**goal))
    return truth, as_trials(tables, ["x", "y", *goal])


def race_car(x, u, t, p):
    return ca.vertcat(x[1], u - p["drag"] * x[1]), 1


def race_limits(x, u, p):
    return [x[1, :] <= 1 - p["dip"] * ca.sin(2 * np.pi * x[0, :]), u >= 0, u <= p["cap"]]


def declare_race_car():
    """The least time over a track whose speed limit dips, after the race car among CasADi's examples."""
    m = ioc.Trajectory(duration="free")
    x, u = m.state(["position", "speed"]), m.control("throttle")
    m.unknown(["drag", "dip", "cap"], lower=0)
    m.subject_to([m.at_start(x[0]) == 0, m.at_start(x[1]) == m.given("entry"), m.at_end(x[0]) == m.given("finish")])
    m.subject_to(race_limits(x, u, m))
    m.minimize(govern(m, x, u, race_car))
    return m


def record_race_car(random):
    truth, tables = around(random, 1.25, drag=1.0, dip=0.5, cap=1.1), []
    for _ in range(4):
        given = uniform(random, entry=(0, 0.4), finish=(0.8, 1.2))
        agent = agent_from({"position": 0, "speed": given["entry"]}, ["throttle"], race_car, truth, 40)
        agent.opti.subject_to([*race_limits(agent.x, agent.u, truth), agent.duration >= 0])
        agent.opti.subject_to(agent.x[0, -1] == given["finish"])
        agent.guess(agent.x[0, :], np.linspace(0, given["finish"], 41))
        agent.opti.set_initial(agent.duration, 2)
        tables.append(agent.demonstrate(agent.integral).assign(**given))
    return truth, as_trials(tables, ["position", "speed", "throttle", *given])


def car(x, u, t, p):
    heading, speed, push, curvature = x[2], x[3], u[0], u[1]
    cost = push**2 + p["steering"] * curvature**2 + p["pace"] * (speed - p["cruise"]) ** 2
    return ca.vertcat(speed * ca.cos(heading), speed * ca.sin(heading), speed * curvature, push), cost


def comfort(speed, curvature, p):
    return [speed**2 * curvature <= p["lateral"], speed**2 * curvature >= -p["lateral"]]


def declare_cornering():
    """A driver turns at a junction, and tolerates only so much lateral acceleration."""
    m = ioc.Trajectory(duration=8.0)
    x, u = m.state(POSE), m.control(["push", "curvature"])
    m.unknown(["steering", "pace", "cruise", "lateral"], lower=0)
    m.match(m.at_start(x), estimate=True)
    m.subject_to([m.at_end(x[:3]) == m.given(["exit_x", "exit_y", "exit_heading"]), *comfort(x[3], u[1], m)])
    m.minimize(govern(m, x, u, car))
    return m


def record_cornering(random):
    truth, tables = around(random, steering=800, pace=0.15) | around(random, 1.15, cruise=11, lateral=2.4), []
    for side in (1, -1, 1, -1, 1):
        angle, first, second = side * random.uniform(1.5, 1.9), *random.uniform(36, 46, 2)
        given = {"exit_x": first + second * np.cos(angle), "exit_y": second * np.sin(angle), "exit_heading": angle}
        start = {"x": 0, "y": 0, "heading": 0, "speed": random.uniform(8, 13)}
        agent = agent_from(start, ["push", "curvature"], car, truth, 30, 8.0)
        agent.opti.subject_to(agent.x[:3, -1] == list(given.values()))
        agent.opti.subject_to(comfort(agent.x[3, :-1], agent.u[1, :], truth))
        agent.guess(agent.x[:3, :], np.linspace(0, list(given.values()), 31).T)
        tables.append(agent.demonstrate(agent.integral).assign(**given))
    return truth, as_trials(tables, [*POSE, *given])


def train(x, force, t, p):
    resistance = p["rolling"] + p["air"] * x[1] ** 2
    return ca.vertcat(x[1], (force - resistance) / p["mass"]), force * x[1] + p["heating"] * force**2


def traction_limits(speed, force, p):
    return [force <= 2e5, force * speed <= p["power"], force >= -p["brake"]]


def declare_train():
    """An electric train keeps its timetable on the least energy, within its power and its brakes, in SI units."""
    m = ioc.Trajectory()
    x, force = m.state(["position", "speed"]), m.control("force")
    m.unknown(["mass", "rolling", "air", "heating", "power", "brake"], lower=0)
    m.subject_to([m.at_start(x) == 0, m.at_end(x[0]) == m.given("distance"), m.at_end(x[1]) == 0])
    m.subject_to(traction_limits(x[1], force, m))
    m.minimize(govern(m, x, force, train))
    return m


def record_train(random):
    truth = around(random, rolling=4e3, air=15, heating=4e-6) | around(random, 1.15, mass=2e5, power=1e6, brake=1.2e5)
    tables, unit = [], 1e5  # IPOPT crawls with the force in newtons

    def scaled(x, force, t, p):
        return train(x, unit * force, t, p)

    for duration in random.uniform(140, 220, 5):
        distance = random.uniform(1.15, 1.3) * duration**1.5
        agent = agent_from({"position": 0, "speed": 0}, ["force"], scaled, truth, 30, duration)
        agent.opti.subject_to(agent.x[:, -1] == [distance, 0])
        agent.opti.subject_to(traction_limits(agent.x[1, :-1], unit * agent.u, truth))
        agent.guess(agent.x[1, :], distance / duration)
        table = agent.demonstrate(agent.integral / unit)
        tables.append(table.assign(force=unit * table["force"], distance=distance))
    return truth, as_trials(tables, ["position", "speed", "force", "distance"])


def lander(x, throttle, t, p):
    flow = p["thrust"] * throttle / p["exhaust"]
    return ca.vertcat(x[1], p["thrust"] * throttle / x[2] - 1.62, -flow), flow


def declare_lander():
    """A vertical soft landing on the Moon with the least fuel: a free fall, and then full thrust."""
    m = ioc.Trajectory(duration="free")
    x, throttle = m.state(["height", "climb", "mass"], lower=[-np.inf, -np.inf, 0]), m.control("throttle", 0, 1)
    m.unknown(["thrust", "exhaust"], lower=0)
    m.match(m.at_start(x), estimate=True)
    m.subject_to(m.at_end(x[:2]) == 0)
    m.minimize(govern(m, x, throttle, lander))
    return m


def record_lander(random):
    truth, tables = around(random, 1.25, thrust=3e4, exhaust=2800), []
    for _ in range(4):
        start = uniform(random, height=(1500, 3000), climb=(-40, -10), mass=(6500, 7500))
        agent = agent_from(start, ["throttle"], lander, truth, 30)
        agent.opti.subject_to([agent.x[:2, -1] == 0, agent.opti.bounded(0, agent.u, 1), agent.duration >= 1])
        agent.opti.set_initial(agent.duration, 60)
        tables.append(agent.demonstrate(agent.integral))
    return truth, as_trials(tables, list(start))


PROBLEMS = [
    Problem("unicycle", "hidden states, several minima", declare_unicycle, record_unicycle, ["x", "y"], noise=0.01),
    Problem(
        "race_car",
        "free time, bang-bang, unknown bounds, unknown dynamics",
        declare_race_car,
        record_race_car,
        ["position", "speed", "throttle"],
    ),
    Problem("cornering", "unknown nonlinear bound, hidden controls", declare_cornering, record_cornering, POSE),
    Problem(
        "train",
        "unknown nonlinear bound, unknown bounds, unknown dynamics, SI magnitudes",
        declare_train,
        record_train,
        ["position", "speed", "force"],
    ),
    Problem(
        "lander",
        "free time, bang-bang, known bounds, unknown dynamics, hidden controls, SI magnitudes",
        declare_lander,
        record_lander,
        ["height", "climb", "mass"],
    ),
]
