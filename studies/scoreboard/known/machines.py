"""Simulated mechanisms and drives."""

import casadi as ca
import numpy as np

import ioc_models as ioc
from studies.scoreboard.agent import as_trials
from studies.scoreboard.known.common import agent_from, govern, uniform
from studies.scoreboard.problem import Problem, around

GRAVITY = 9.81
CART = ["position", "angle", "speed", "spin"]


def pendulum(x, torque, t, p):
    spin_rate = torque - p["stiffness"] * ca.sin(x[0]) - p["damping"] * x[1]
    return ca.vertcat(x[1], spin_rate), torque**2 + p["height"] * (1 + ca.cos(x[0]))


def declare_pendulum():
    """A motor too weak to lift a pendulum pumps it up over several swings."""
    m = ioc.Trajectory(duration=7.0)
    x, torque = m.state(["angle", "spin"]), m.control("torque", -2, 2)
    m.unknown(["stiffness", "damping", "height"], lower=0)
    m.match(m.at_start(x), estimate=True)
    m.subject_to([m.at_end(x[0]) == m.given("top"), m.at_end(x[1]) == 0])
    m.minimize(govern(m, x, torque, pendulum))
    return m


def record_pendulum(random):
    truth, tables = around(random, 1.25, stiffness=5) | around(random, damping=0.1, height=4), []
    for top in np.pi * random.choice([-1, 1], 4):
        start = uniform(random, angle=(-1, 1), spin=(-1, 1))
        agent = agent_from(start, ["torque"], pendulum, truth, 50, 7.0)
        agent.opti.subject_to([agent.x[:, -1] == [top, 0], agent.opti.bounded(-2, agent.u, 2)])
        phase = np.linspace(0, 1, 51)
        agent.guess(agent.x[0, :], top * phase * np.cos(4 * np.pi * (1 - phase)))
        tables.append(agent.demonstrate(agent.integral).assign(top=top))
    return truth, as_trials(tables, ["angle", "spin", "torque", "top"])


def cart_pole(x, force, t, p):
    sin, cos, spin = ca.sin(x[1]), ca.cos(x[1]), x[3]
    push = (force + p["bob"] * sin * (p["length"] * spin**2 + GRAVITY * cos)) / (p["cart"] + p["bob"] * sin**2)
    rates = ca.vertcat(x[2:], push, -(push * cos + GRAVITY * sin) / p["length"])
    return rates, force**2 + p["centring"] * x[0] ** 2 + p["calm"] * spin**2


def declare_cart_pole():
    """A cart swings up a pole. Its encoders give no velocities."""
    m = ioc.Trajectory(duration=2.0)
    x, force = m.state(CART), m.control("force")
    m.unknown(["cart", "bob", "length", "centring", "calm"], lower=0)
    m.match(m.at_start(x), estimate=True)
    m.subject_to(m.at_end(x) == ca.vertcat(m.given("goal"), np.pi, 0, 0))
    m.minimize(govern(m, x, force, cart_pole))
    return m


def record_cart_pole(random):
    truth, tables = around(random, cart=1, bob=0.3, length=0.5, centring=15, calm=0.5), []
    for goal in random.uniform(-1, 1, 4):
        start = uniform(random, position=(-0.5, 0.5), angle=(-0.6, 0.6), speed=(-0.3, 0.3), spin=(-1, 1))
        agent = agent_from(start, ["force"], cart_pole, truth, 30, 2.0)
        agent.opti.subject_to(agent.x[:, -1] == [goal, np.pi, 0, 0])
        agent.guess(agent.x[1, :], np.linspace(start["angle"], np.pi, 31))
        tables.append(agent.demonstrate(agent.integral).assign(goal=goal))
    return truth, as_trials(tables, ["position", "angle", "force", "goal"])


def crane(x, push, t, p):
    swing = -(push * ca.cos(x[1]) + GRAVITY * ca.sin(x[1])) / p["rope"]
    return ca.vertcat(x[2:], push, swing), push**2 + p["sway"] * x[1] ** 2 + p["haste"] * (x[0] - p["goal"]) ** 2


def load_travel(position, angle, p):
    return position + p["rope"] * ca.sin(angle)


def declare_crane():
    """An overhead crane sets down a swinging load at rest. Only the load's travel is recorded."""
    m = ioc.Trajectory(duration=10.0)
    x, push = m.state(CART), m.control("push")
    m.unknown(["rope", "sway", "haste"], lower=0)
    m.output("load", load_travel(x[0], x[1], m))
    m.match(m.at_start(x[:2]), estimate=True)
    m.subject_to([m.at_start(x[2:]) == 0, m.at_end(x) == ca.vertcat(m.given("goal"), 0, 0, 0)])
    m.minimize(govern(m, x, push, crane))
    return m


def record_crane(random):
    truth, tables = around(random, rope=4, sway=30, haste=0.05), []
    for goal in random.uniform(2, 6, 6):
        start = uniform(random, position=(-1, 1), angle=(-0.3, 0.3)) | {"speed": 0, "spin": 0}
        agent = agent_from(start, ["push"], crane, truth | {"goal": goal}, 40, 10.0)
        agent.opti.subject_to(agent.x[:, -1] == [goal, 0, 0, 0])
        table = agent.demonstrate(agent.integral)
        travel = [load_travel(*pose, truth) for pose in zip(table["position"], table["angle"])]
        tables.append(table.assign(load=travel, goal=goal))
    return truth, as_trials(tables, ["load", "goal"])


def crank(x, torque, t, p):
    spin_rate = torque - p["unbalance"] * ca.cos(x[0]) - p["friction"] * x[1]
    return ca.vertcat(x[1], spin_rate), torque**2 + p["tracking"] * (slider(x[0]) - p["goal"]) ** 2


def slider(angle):
    """The crank is 0.1 m long and the rod 0.3 m, and the slide runs 0.04 m above the shaft."""
    return 0.1 * ca.cos(angle) + ca.sqrt(0.3**2 - (0.1 * ca.sin(angle) - 0.04) ** 2)


def declare_slider_crank():
    """An unbalanced crank positions a slider, which alone is recorded. The crank may be above or below its shaft."""
    m = ioc.Trajectory(duration=1.5)
    x, torque = m.state(["angle", "spin"]), m.control("torque")
    m.unknown(["unbalance", "friction", "tracking"], lower=0)
    m.given("goal")
    m.output("slider", slider(x[0]))
    m.match(m.at_start(x[0]), estimate=True)
    m.subject_to([m.at_start(x[1]) == 0, m.at_end(x[1]) == 0])
    m.minimize(govern(m, x, torque, crank))
    return m


def record_slider_crank(random):
    truth, tables = around(random, unbalance=5, friction=1.5, tracking=3e4), []
    for side in random.permutation([1, -1] * 3):
        first, last = side * random.permutation([random.uniform(0.6, 1.2), random.uniform(1.8, 2.4)])
        given = {"goal": slider(last)}
        agent = agent_from({"angle": first, "spin": 0}, ["torque"], crank, truth | given, 30, 1.5)
        agent.opti.subject_to(agent.x[1, -1] == 0)
        table = agent.demonstrate(agent.integral)
        tables.append(table.assign(slider=table["angle"].map(slider), **given))
    return truth, as_trials(tables, ["slider", "goal"])


def motor(x, voltage, t, p):
    speed, current = x[0], x[1]
    torque = p["constant"] * current - p["friction"] * speed
    drop = voltage - 1.2 * current - p["constant"] * speed  # the winding has 1.2 ohms
    cost = (speed - p["setpoint"]) ** 2 + p["heat"] * current**2 + p["supply"] * voltage**2
    return ca.vertcat(torque / p["inertia"], drop / p["inductance"]), cost


def declare_motor():
    """A small DC motor on a 12 V supply changes speed. Its current is not recorded."""
    m = ioc.Trajectory(duration=0.08)
    x, voltage = m.state(["speed", "current"]), m.control("voltage", -12, 12)
    m.unknown(["constant", "friction", "inertia", "inductance", "heat", "supply"], lower=0)
    m.given("setpoint")
    m.match(m.at_start(x), estimate=True)
    m.minimize(govern(m, x, voltage, motor))
    return m


def record_motor(random):
    truth = around(random, friction=3e-5, inertia=8e-6, inductance=5e-3, heat=150, supply=40)
    truth, tables = truth | around(random, 1.2, constant=0.025), []
    for setpoint in random.uniform(150, 350, 5) * [1, -1, 1, -1, 1]:
        start = uniform(random, speed=(-150, 150), current=(-1, 1))
        agent = agent_from(start, ["voltage"], motor, truth | {"setpoint": setpoint}, 40, 0.08)
        agent.opti.subject_to(agent.opti.bounded(-12, agent.u, 12))
        tables.append(agent.demonstrate(agent.integral).assign(setpoint=setpoint))
    return truth, as_trials(tables, ["speed", "voltage", "setpoint"])


def cantilever(x, force, t, p):
    acceleration = (force - p["stiffness"] * x[0] - p["damping"] * x[1]) / p["mass"]
    return ca.vertcat(x[1], acceleration), x[0] ** 2 + p["effort"] * force**2


def declare_cantilever():
    """An actuator stills a small cantilever that rings for five to nine periods, in SI units."""
    m = ioc.Trajectory(duration=0.01)
    x, force = m.state(["deflection", "velocity"]), m.control("force")
    m.unknown(["mass", "stiffness", "damping", "effort"], lower=0)
    m.match(m.at_start(x), estimate=True)
    m.minimize(govern(m, x, force, cantilever))
    return m


def record_cantilever(random):
    truth, tables = around(random, 1.3, mass=2e-6, stiffness=36) | around(random, damping=3e-4, effort=0.08), []
    for _ in range(4):
        start = uniform(random, deflection=(-5e-6, 5e-6), velocity=(-0.02, 0.02))
        agent = agent_from(start, ["force"], cantilever, truth, 50, 0.01)
        # IPOPT's tolerance is absolute, and the cost is tiny.
        tables.append(agent.demonstrate(1e10 * agent.integral))
    return truth, as_trials(tables, ["deflection", "force"])


PROBLEMS = [
    Problem(
        "pendulum",
        "several minima, known bounds, unknown dynamics",
        declare_pendulum,
        record_pendulum,
        ["angle", "spin", "torque"],
    ),
    Problem(
        "cart_pole",
        "several minima, hidden states, unknown dynamics",
        declare_cart_pole,
        record_cart_pole,
        ["position", "angle", "force"],
    ),
    Problem("crane", "hidden states, unknown dynamics", declare_crane, record_crane, ["load"], noise=0.01),
    Problem(
        "slider_crank",
        "hidden joints, several minima, unknown dynamics",
        declare_slider_crank,
        record_slider_crank,
        ["slider"],
    ),
    Problem(
        "motor",
        "hidden states, known bounds, unknown dynamics, SI magnitudes",
        declare_motor,
        record_motor,
        ["speed", "voltage"],
    ),
    Problem(
        "cantilever",
        "many oscillations, hidden states, unknown dynamics, SI magnitudes",
        declare_cantilever,
        record_cantilever,
        ["deflection", "force"],
    ),
]
