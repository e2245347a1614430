"""Simulated spacecraft, ships, drivers and riders."""

import casadi as ca
import numpy as np

import ioc_models as ioc
from studies.scoreboard.agent import Agent, as_trials
from studies.scoreboard.problem import Problem, around

LANDER = {"most_thrust": 45e3, "exhaust_speed": 3000.0, "haste": 2.0, "upright": 0.5}
LANDER_STATES = ["range", "height", "range_rate", "climb_rate", "mass"]
LANDER_SEEN = [*LANDER_STATES[:4], "thrust", "tilt"]
IDLE_THRUST = 5e3


def lander(x, u, p):
    """A powered descent to the Moon that spends little fuel and time, in SI units."""
    push, flow = u[0] / x[4], u[0] / p["exhaust_speed"]
    rates = ca.vertcat(x[2], x[3], push * ca.sin(u[1]), push * ca.cos(u[1]) - 1.62, -flow)
    return rates, flow * (1 + p["upright"] * u[1] ** 2) + p["haste"]


def declare_lander():
    m = ioc.Trajectory(ioc.Shooting(steps=30), duration="free")
    p = {name: m.unknown(name, lower=0) for name in LANDER}
    x = ca.vertcat(m.state(LANDER_STATES[:4]), m.state("mass", guess=8e3))
    u = ca.vertcat(m.control("thrust", IDLE_THRUST, p["most_thrust"]), m.control("tilt", -1.2, 1.2))
    rates, cost = lander(x, u, p)
    m.dynamics(x, rates)
    m.match(m.at_start(x[:4]), estimate=True)
    m.subject_to([m.at_start(x[4]) == m.given("wet_mass"), m.at_end(x[:4]) == 0])
    m.minimize(m.integral(cost))
    return m


def record_lander(random):
    p, tables = around(random, 1.3, **LANDER), []
    for _ in range(5):
        start = random.uniform([-900, 1500, 5, -30, 7e3], [-300, 2500, 25, -10, 9e3])
        agent = Agent(LANDER_STATES, ["thrust", "tilt"], lambda x, u, t: lander(x, u, p), 30)
        opti, x, u = agent.opti, agent.x, agent.u
        opti.subject_to([x[:, 0] == start, x[:4, -1] == 0, agent.duration >= 1])
        opti.subject_to([opti.bounded(IDLE_THRUST, u[0, :], p["most_thrust"]), opti.bounded(-1.2, u[1, :], 1.2)])
        agent.guess(x, np.linspace(start, [0, 0, 0, 0, start[4]], 31).T)
        agent.guess(u[0, :], 2e4)
        opti.set_initial(agent.duration, 60)
        tables.append(agent.demonstrate(agent.integral).assign(wet_mass=start[4]))
    return p, as_trials(tables, [*LANDER_SEEN, "wet_mass"])


FERRY = {"shoal_east": 5.0, "shoal_north": 3.0, "shoal_radius": 1.1, "current": 2.5, "steadiness": 0.15}
FERRY_STATES = ["east", "north", "way_east", "way_north"]


def ferry(x, u, p):
    """A timetabled crossing of a tidal strait that keeps off a shoal, in nautical miles and hours."""
    stream = p["current"] * ca.sin(ca.pi * x[0] / 10)
    return ca.vertcat(x[2], x[3] + stream, u), ca.sumsqr(x[2:]) + p["steadiness"] * ca.sumsqr(u)


def clearance(east, north, p):
    return (east - p["shoal_east"]) ** 2 + (north - p["shoal_north"]) ** 2 - p["shoal_radius"] ** 2


def declare_ferry():
    m = ioc.Trajectory(ioc.Shooting(steps=25), duration=1.5)
    p = {name: m.unknown(name) for name in ("shoal_east", "shoal_north", "current")}
    p |= {name: m.unknown(name, lower=0) for name in ("shoal_radius", "steadiness")}
    x, u = m.state(FERRY_STATES), m.control(["push_east", "push_north"])
    rates, cost = ferry(x, u, p)
    m.dynamics(x, rates)
    m.subject_to(m.at_start(x) == ca.vertcat(0, m.given("departure"), 0, 0))
    m.subject_to(m.at_end(x) == ca.vertcat(10, m.given("arrival"), 0, 0))
    m.subject_to(clearance(x[0], x[1], p) >= 0)
    m.minimize(m.integral(cost))
    return m


def record_ferry(random):
    p, tables = around(random, 1.3, **FERRY), []
    for lane in np.linspace(-1.5, 1.5, 6):
        slant = random.uniform(-2, 2)
        departure, arrival = p["shoal_north"] + lane + random.uniform(-0.2, 0.2) + np.array([-slant, slant])
        agent = Agent(FERRY_STATES, ["push_east", "push_north"], lambda x, u, t: ferry(x, u, p), 25, 1.5)
        opti, x, ends = agent.opti, agent.x, np.array([[0, departure, 0, 0], [10, arrival, 0, 0]])
        opti.subject_to([x[:, 0] == ends[0], x[:, -1] == ends[1], clearance(x[0, :], x[1, :], p) >= 0])
        guess = np.linspace(*ends, 26).T
        guess[1] += np.sign(lane) * np.sin(np.linspace(0, np.pi, 26))  # each lane keeps to its own side
        agent.guess(x, guess)
        tables.append(agent.demonstrate(agent.integral).assign(departure=departure, arrival=arrival))
    return p, as_trials(tables, ["east", "north", "departure", "arrival"])


SLEW = {"inertia": 400.0, "frequency": 1.2, "coupling": 0.3, "pointing": 500.0, "calm": 3e3}
SLEW_STATES = ["attitude", "spin", "bend", "bend_rate"]


def slew(x, u, p):
    """A satellite turns to a new attitude while its solar array rings. Only the hub is recorded."""
    spring = p["frequency"] ** 2 * x[2] + 0.01 * p["frequency"] * x[3]
    hub = u[0] / p["inertia"] + p["coupling"] * spring
    rates = ca.vertcat(x[1], hub, x[3], -spring - hub)
    return rates, u[0] ** 2 + p["pointing"] * x[0] ** 2 + p["calm"] * x[3] ** 2


def declare_slew():
    m = ioc.Trajectory(ioc.Shooting(steps=50), duration=30.0)
    p = {name: m.unknown(name, lower=0) for name in SLEW}
    x = m.state(SLEW_STATES)
    rates, cost = slew(x, m.control("torque"), p)
    m.dynamics(x, rates)
    m.match(m.at_start(x), estimate=True)
    m.subject_to(m.at_end(x[:2]) == 0)
    m.minimize(m.integral(cost))
    return m


def record_slew(random):
    p, tables = around(random, 1.4, **SLEW), []
    for _ in range(4):
        agent = Agent(SLEW_STATES, ["torque"], lambda x, u, t: slew(x, u, p), 50, 30.0)
        start = random.uniform(-1, 1, 4) * [0.5, 0.02, 0.1, 0.1]
        agent.opti.subject_to([agent.x[:, 0] == start, agent.x[:2, -1] == 0])
        tables.append(agent.demonstrate(agent.integral))
    return p, as_trials(tables, ["attitude", "spin", "torque"])


FOLLOWER = {"headway": 1.4, "standstill": 5.0, "spacing": 0.05, "matching": 0.4}
LEADER = ["cruise", "swing", "pace"]


def follower(x, u, t, leader, p):
    """A driver keeps a time gap behind a car in stop-and-go traffic."""
    closing = leader[0] + leader[1] * ca.sin(leader[2] * t) - x[1]
    gap_error = x[0] - p["standstill"] - p["headway"] * x[1]
    return ca.vertcat(closing, u[0]), p["spacing"] * gap_error**2 + p["matching"] * closing**2 + u[0] ** 2


def declare_follower():
    m = ioc.Trajectory(ioc.Shooting(steps=40), duration=40.0)
    p = {name: m.unknown(name, lower=0) for name in FOLLOWER}
    x = m.state(["gap", "speed"])
    rates, cost = follower(x, m.control("acceleration", -2.5, 1.0), m.time, m.given(LEADER), p)
    m.dynamics(x, rates)
    m.match(m.at_start(x))
    m.minimize(m.integral(cost))
    return m


def record_follower(random):
    p = around(random, **FOLLOWER)

    def trial(leader):
        agent = Agent(["gap", "speed"], ["acceleration"], lambda x, u, t: follower(x, u, t, leader, p), 40, 40.0)
        start = [random.uniform(20, 50), leader[0] + random.uniform(-4, 2)]
        agent.opti.subject_to([agent.x[:, 0] == start, agent.opti.bounded(-2.5, agent.u, 1.0)])
        return agent.demonstrate(agent.integral).assign(**dict(zip(LEADER, leader)))

    leaders = random.uniform([10, 3, 0.3], [24, 6, 0.6], (4, 3))
    return p, as_trials(map(trial, leaders), ["gap", "speed", *LEADER])


RIDER = {"drag": 0.18, "critical_power": 290.0, "capacity": 2e4, "strain": 8e-7}
RIDER_STATES = ["distance", "speed", "spent"]
COURSE = ["length", "steepness", "wavelength"]


def rider(x, u, course, p):
    """A cyclist paces a hilly time trial on a finite reserve of work above critical power, in SI units."""
    slope, mass = course[1] * ca.sin(2 * ca.pi * x[0] / course[2]), 80.0
    acceleration = (u[0] / x[1] - p["drag"] * x[1] ** 2) / mass - 9.81 * (0.004 + slope)
    surplus = u[0] - p["critical_power"]
    return ca.vertcat(x[1], acceleration, surplus), 1 + p["strain"] * surplus**2


def declare_rider():
    m = ioc.Trajectory(ioc.Shooting(steps=40), duration="free")
    p, course = {name: m.unknown(name, lower=0) for name in RIDER}, m.given(COURSE)
    x = ca.vertcat(m.state("distance"), m.state("speed", lower=1, guess=10), m.state("spent", 0, p["capacity"]))
    rates, cost = rider(x, m.control("power", lower=0), course, p)
    m.dynamics(x, rates)
    m.match(m.at_start(x[1]), estimate=True)
    m.subject_to([m.at_start(x[0]) == 0, m.at_start(x[2]) == m.given("warm_up"), m.at_end(x[0]) == course[0]])
    m.minimize(m.integral(cost))
    return m


def record_rider(random):
    p = around(random, 1.3, **RIDER)

    def trial(course):
        agent = Agent(RIDER_STATES, ["power"], lambda x, u, t: rider(x, u, course, p), 40)
        opti, x, start = agent.opti, agent.x, [0, random.uniform(7, 11), random.uniform(1e3, 4e3)]
        opti.subject_to([x[:, 0] == start, x[0, -1] == course[0], agent.duration >= 1])
        opti.subject_to([x[1, :] >= 1, opti.bounded(0, x[2, :], p["capacity"]), agent.u >= 0])
        agent.guess(x, np.linspace(start, [course[0], 11, p["capacity"]], 41).T)
        agent.guess(agent.u, p["critical_power"])
        opti.set_initial(agent.duration, course[0] / 11)
        return agent.demonstrate(agent.integral).assign(warm_up=start[2], **dict(zip(COURSE, course)))

    courses = random.uniform([1500, 0.02, 900], [3000, 0.05, 1800], (4, 3))
    return p, as_trials(map(trial, courses), ["distance", "speed", "power", "warm_up", *COURSE])


PROBLEMS = [
    Problem(
        "lunar lander",
        "bang-bang, free time, unknown bound, hidden state, SI magnitudes",
        declare_lander,
        record_lander,
        LANDER_SEEN,
    ),
    Problem(
        "ferry",
        "hard obstacle of unknown position, several minima, hidden states and controls, unknown dynamics",
        declare_ferry,
        record_ferry,
        ["east", "north"],
    ),
    Problem(
        "flexible satellite",
        "many oscillations, hidden states with unknown starts, unknown dynamics, SI magnitudes",
        declare_slew,
        record_slew,
        ["attitude", "spin", "torque"],
    ),
    Problem(
        "car following",
        "active known bounds, hidden control, periodic forcing, pinned start",
        declare_follower,
        record_follower,
        ["gap", "speed"],
        exact_start=True,
    ),
    Problem(
        "time trial",
        "free time, unknown bound on a hidden state, unknown dynamics, SI magnitudes",
        declare_rider,
        record_rider,
        ["distance", "speed", "power"],
    ),
]
