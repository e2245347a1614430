"""Simulated agents with an algebraic variable, a recorded input, or discrete steps."""

import casadi as ca
import numpy as np
import pandas as pd

import ioc_models as ioc
from studies.scoreboard.agent import Agent, as_trials, solved
from studies.scoreboard.problem import Problem, around

BATTERY = {"resistance": 0.08, "exchange": 0.6, "cooling": 4.0, "ageing": 0.02, "shortfall": 60.0}


def voltage(charge, current, p):
    """The terminal voltage of a cell with Butler-Volmer kinetics, and the part of it that turns into heat."""
    loss = p["resistance"] * current + 0.05 * ca.asinh(current / p["exchange"])
    return 3.4 + 0.7 * charge + loss, loss


def battery(x, current, p):
    """A charger fills a cell of 1 Ah and spares it heat, in hours and kelvins above the air."""
    heat = current * voltage(x[0], current, p)[1]
    return ca.vertcat(current, 150 * heat - p["cooling"] * x[1]), current**2 + p["ageing"] * x[1] ** 2


def declare_battery():
    m = ioc.Trajectory(duration=0.5)
    p = {name: m.unknown(name, lower=0) for name in BATTERY}
    x, power, current = m.state(["charge", "warmth"]), m.control("power"), m.algebraic("current")
    terminal = voltage(x[0], current, p)[0]
    rates, cost = battery(x, current, p)
    m.dynamics(x, rates)
    m.subject_to(current * terminal - power == 0)
    m.output("voltage", terminal)
    m.match(m.at_start(x), estimate=True)
    m.minimize(m.integral(cost) + p["shortfall"] * m.at_end(1 - x[0]) ** 2)
    return m


def record_battery(random):
    p, tables = around(random, **BATTERY), []
    for start in random.uniform([0.05, 0], [0.6, 15], (5, 2)):
        # To choose the current is the same as to choose the power, and needs no algebraic equation.
        agent = Agent(["charge", "warmth"], ["current"], lambda x, u, t: battery(x, u[0], p), 30, 0.5)
        agent.opti.subject_to(agent.x[:, 0] == start)
        table = agent.demonstrate(agent.integral + p["shortfall"] * (1 - agent.x[0, -1]) ** 2)
        terminal = voltage(ca.DM(table["charge"].values), ca.DM(table["current"].values), p)[0].full().ravel()
        tables.append(table.assign(voltage=terminal, power=terminal * table["current"]))
    return p, as_trials(tables, ["charge", "warmth", "voltage", "power"])


SUSPENSION = {"spring": 50.0, "damper": 3.0, "travel": 400.0, "effort": 0.5}


def suspension(x, u, road, p):
    """A seat's active suspension sees the road ahead. `road` is the floor's vertical speed; forces are per mass."""
    acceleration = u[0] - p["spring"] * x[0] - p["damper"] * (x[1] - road)
    return ca.vertcat(x[1] - road, acceleration), acceleration**2 + p["travel"] * x[0] ** 2 + p["effort"] * u[0] ** 2


def declare_suspension():
    m = ioc.Trajectory()
    p = {name: m.unknown(name, lower=0) for name in SUSPENSION}
    x = m.state(["stroke", "rise"])
    rates, cost = suspension(x, m.control("force"), m.given("road", varying=True), p)
    m.dynamics(x, rates)
    m.match(m.at_start(x), estimate=True)
    m.minimize(m.integral(cost))
    return m


def record_suspension(random):
    p = around(random, **SUSPENSION)

    def trial(waves):
        def road(t):
            return sum(size * ca.sin(2 * np.pi * hertz * t + shift) for size, hertz, shift in waves)

        agent = Agent(["stroke", "rise"], ["force"], lambda x, u, t: suspension(x, u, road(t), p), 60, 2.0)
        agent.opti.subject_to(agent.x[:, 0] == random.normal(0, [0.02, 0.1]))
        table = agent.demonstrate(agent.integral)
        return table.assign(road=[road(t) for t in table["time"]])

    roads = random.uniform([0.05, 0.3, 0], [0.2, 2.0, 2 * np.pi], (3, 4, 3))
    return p, as_trials(map(trial, roads), ["stroke", "force", "road"])


FACTORY = {"spoilage": 0.05, "buffer": 60.0, "holding": 0.15, "rehiring": 2.0}


def factory(stock, output, change, orders, p):
    """A planner trades stock against overtime and changes of the workforce, month by month."""
    cost = p["holding"] * (stock - p["buffer"]) ** 2 + p["rehiring"] * change**2 + (output - 100) ** 2
    return (1 - p["spoilage"]) * stock + output - orders, cost


def declare_factory():
    m = ioc.Trajectory(ioc.Discrete(step=1.0))
    p = {name: m.unknown(name, lower=0) for name in FACTORY}
    previous = m.given("previous")
    stock, extra = m.state("stock"), m.control("extra", lower=-previous)  # m.change starts from a number only
    following, cost = factory(stock, previous + extra, m.change(extra), m.given("orders"), p)
    m.output("output", previous + extra)
    m.update(stock, following)
    m.match(m.at_start(stock), estimate=True)
    m.minimize(m.total(cost) + p["holding"] * m.at_end(stock - p["buffer"]) ** 2)
    return m


def record_factory(random):
    p, tables = around(random, **FACTORY), []
    for months in random.choice(np.arange(6, 25), 6, replace=False).tolist():
        start, previous, orders = random.uniform([20, 70, 85], [130, 130, 105])
        opti = ca.Opti()
        stock, output = opti.variable(months + 1), opti.variable(months)
        following, costs = factory(stock[:-1], output, ca.diff(ca.vertcat(previous, output)), orders, p)
        opti.subject_to([stock[0] == start, stock[1:] == following, output >= 0])
        opti.minimize(ca.sum1(costs) + p["holding"] * (stock[-1] - p["buffer"]) ** 2)
        solution = solved(opti)
        table = pd.DataFrame({"stock": solution.value(stock), "output": np.append(solution.value(output), np.nan)})
        tables.append(table.assign(time=np.arange(months + 1.0), previous=previous, orders=orders))
    return p, as_trials(tables, ["stock", "output", "previous", "orders"])


AUTOPILOT = {"lag": 12.0, "heading_weight": 6.0, "turn_weight": 150.0, "wear": 2.0}
STEP, HORIZON, HARD_OVER = 2.0, 10, 0.35


def autopilot(x, rudder, change, course, p):
    """A ship's predictive autopilot on Nomoto's model, in radians and seconds."""
    following = x + STEP * ca.vertcat(x[1], (0.12 * rudder - x[1]) / p["lag"])
    tracking = p["heading_weight"] * (x[0] - course) ** 2 + p["turn_weight"] * x[1] ** 2
    return following, tracking + rudder**2 + p["wear"] * change**2


def declare_autopilot():
    m = ioc.Trajectory(ioc.Discrete(step=STEP, horizon=HORIZON))
    p = {name: m.unknown(name, lower=0) for name in AUTOPILOT}
    x, rudder = m.state(["heading", "turn"]), m.control("rudder", -HARD_OVER, HARD_OVER)
    following, cost = autopilot(x, rudder, m.change(rudder), m.given("course"), p)
    m.update(x, following)
    m.match(m.at_start(x))
    m.minimize(m.total(cost))
    return m


def record_autopilot(random):
    p, opti, tables = around(random, **AUTOPILOT), ca.Opti(), []
    now, last, course, plan = opti.parameter(2), opti.parameter(), opti.parameter(), opti.variable(HORIZON)
    x, total = now, 0
    for rudder, change in zip(ca.vertsplit(plan), ca.vertsplit(ca.diff(ca.vertcat(last, plan)))):
        x, cost = autopilot(x, rudder, change, course, p)
        total += cost
    opti.minimize(total)
    opti.subject_to(opti.bounded(-HARD_OVER, plan, HARD_OVER))
    opti.set_value(ca.vertcat(now, last, course), 0)
    solved(opti)
    steer = opti.to_function("steer", [now, last, course], [plan[0]])
    for courses in random.uniform(-0.6, 0.6, (3, 2)):
        x, rudder, rows = np.zeros(2), 0.0, []
        for k, ordered in enumerate(np.repeat(courses, 20)):  # the new course comes unannounced
            rudder = float(steer(x, rudder, ordered))
            rows.append({"time": k * STEP, "heading": x[0], "turn": x[1], "rudder": rudder, "course": ordered})
            x = autopilot(x, rudder, 0, ordered, p)[0].full().ravel() + random.normal(0, [0.003, 0.002])  # waves
        tables.append(pd.DataFrame(rows))
    return p, as_trials(tables, ["heading", "turn", "rudder", "course"])


PROBLEMS = [
    Problem(
        "battery",
        "hidden algebraic variable, unknowns in its equation, output",
        declare_battery,
        record_battery,
        ["charge", "warmth", "voltage", "power"],
    ),
    Problem(
        "seat suspension",
        "varying given, oscillations, hidden state, unknown dynamics",
        declare_suspension,
        record_suspension,
        ["stroke", "force"],
    ),
    Problem(
        "factory",
        "discrete time, cost of change from a given start, trials of unequal length",
        declare_factory,
        record_factory,
        ["stock", "output"],
    ),
    Problem(
        "autopilot",
        "receding horizon, disturbances, active known bounds, changing given, unknown dynamics",
        declare_autopilot,
        record_autopilot,
        ["rudder"],  # the log holds the very states that the controller acted on
    ),
]
