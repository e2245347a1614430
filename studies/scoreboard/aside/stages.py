"""Simulated agents whose trials have stages: events, jumps and rest."""

import casadi as ca
import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline
from scipy.linalg import expm

import ioc_models as ioc
from studies.scoreboard.agent import Agent, as_trials
from studies.scoreboard.problem import Problem, around


class TwoStages(Agent):
    """Both stages side by side on a clock from 0 to 1, with the event's time as a constant state.

    `equations(x, u, after)` has one control. Tie `second[:, 0]` to `first[:, -1]`.
    """

    def __init__(self, states, equations, duration):
        def both(x, u, t):
            early, early_cost = equations(x[:size], u[0], 0)
            late, late_cost = equations(x[size:-1], u[1], 1)
            left = duration - x[-1]
            return ca.vertcat(x[-1] * early, left * late, 0), x[-1] * early_cost + left * late_cost

        size, self._length = len(states), duration
        self._stages = [[(name, after) for name in states] for after in (0, 1)]
        super().__init__([*self._stages[0], *self._stages[1], "event"], ["early", "late"], both, 30, 1.0)
        self.first, self.second, self.event = self.x[:size, :], self.x[size:-1, :], self.x[-1, 0]
        self.opti.subject_to(self.opti.bounded(0, self.event, duration))
        self.guess(self.x[-1, :], duration / 2)

    def sample(self, cost, samples):
        """The states at evenly spaced times, which take no notice of the event."""
        table, time = self.demonstrate(cost), np.linspace(0, self._length, samples)
        event = table["event"].iloc[0]
        early, late = (CubicSpline(table["time"], table[names]) for names in self._stages)
        x = np.where((time <= event)[:, None], early(time / event), late((time - event) / (self._length - event)))
        return pd.DataFrame(x, columns=[name for name, _ in self._stages[0]]).assign(time=time)


TRUCK = {"low_pull": 3.0, "high_pull": 1.5, "drag": 0.003, "haste": 0.2}


def truck(x, throttle, after, p):
    """A driver joins a motorway and shifts up once. The low gear pulls harder, and fades sooner with speed."""
    pull = (1 - after) * p["low_pull"] * (1 - x[1] / 16) + after * p["high_pull"] * (1 - x[1] / 45)
    return ca.vertcat(x[1], pull * throttle - p["drag"] * x[1] ** 2), throttle**2


def declare_truck():
    m = ioc.Trajectory(duration=20.0)
    p = {name: m.unknown(name, lower=0) for name in TRUCK}
    x = m.state(["distance", "speed"])
    m.event("shift")
    rates, cost = truck(x, m.control("throttle", 0, 1), m.after("shift"), p)
    m.dynamics(x, rates)
    m.match(m.at_start(x), estimate=True)
    m.minimize(m.integral(cost) + p["haste"] * (m.at_end(x[1]) - m.given("traffic")) ** 2)
    return m


def record_truck(random):
    p, tables = around(random, 1.2, **TRUCK), []
    for speed, traffic in random.uniform([0, 17], [5, 25], (4, 2)):
        agent = TwoStages(["distance", "speed"], lambda x, u, after: truck(x, u, after, p), 20.0)
        agent.opti.subject_to([agent.first[:, 0] == [0, speed], agent.second[:, 0] == agent.first[:, -1]])
        agent.opti.subject_to(agent.opti.bounded(0, agent.u, 1))
        agent.guess(agent.u, 0.5)
        table = agent.sample(agent.integral + p["haste"] * (agent.second[1, -1] - traffic) ** 2, 41)
        tables.append(table.assign(traffic=traffic))
    return p, as_trials(tables, ["distance", "speed", "traffic"])


CROP = {"flowering": 35.0, "drying": 0.03, "thirst": 0.04, "early_care": 0.004, "late_care": 0.03}


def crop(x, water, after, p):
    """A grower irrigates, in millimetres and days. From flowering on, the crop drinks more and drought costs more."""
    care = (1 - after) * p["early_care"] + after * p["late_care"]
    return water - (p["drying"] + after * p["thirst"]) * x[0], care * (x[0] - 100) ** 2 + water**2


def declare_crop():
    m = ioc.Trajectory(duration=80.0)
    p = {name: m.unknown(name, lower=0) for name in CROP}
    moisture, applied, water = m.state("moisture"), m.state("applied"), m.control("water", lower=0)
    m.event("bloom", at=p["flowering"])
    rate, cost = crop(moisture, water, m.after("bloom"), p)
    m.dynamics(ca.vertcat(moisture, applied), ca.vertcat(rate, water))
    m.match(m.at_start(moisture), estimate=True)
    m.subject_to(m.at_start(applied) == 0)
    m.minimize(m.integral(cost))
    return m


def record_crop(random):
    p, tables = around(random, **CROP), []

    def metered(x, water, after):
        rate, cost = crop(x, water, after, p)
        return ca.vertcat(rate, water), cost

    for moisture in random.uniform(30, 130, 4):
        agent = TwoStages(["moisture", "applied"], metered, 80.0)
        agent.opti.subject_to([agent.first[:, 0] == [moisture, 0], agent.second[:, 0] == agent.first[:, -1]])
        agent.opti.subject_to([agent.event == p["flowering"], ca.vec(agent.u) >= 0])
        tables.append(agent.sample(agent.integral, 41))
    return p, as_trials(tables, ["moisture", "applied"])


SHUNTER = {"wagon": 0.7, "friction": 0.03, "gentleness": 0.1}


def shunter(x, pull, after, p):
    """A locomotive couples to a standing wagon and pushes it to a stop. Masses are in units of its own."""
    return ca.vertcat(x[1], pull / (1 + after * p["wagon"]) - p["friction"] * x[1]), pull**2


def declare_shunter():
    m = ioc.Trajectory(duration=60.0)
    p = {name: m.unknown(name, lower=0) for name in SHUNTER}
    x = m.state(["place", "speed"])
    m.event("coupling")
    rates, cost = shunter(x, m.control("pull"), m.after("coupling"), p)
    m.dynamics(x, rates)
    m.jump("coupling", x[1], x[1] / (1 + p["wagon"]))
    m.subject_to([m.at_start(x) == 0, m.at("coupling", x[0]) == m.given("standing")])
    m.subject_to(m.at_end(x) == ca.vertcat(m.given("siding"), 0))
    m.minimize(m.integral(cost) + p["gentleness"] * m.at("coupling", x[1]) ** 2)
    return m


def record_shunter(random):
    p, tables = around(random, **SHUNTER), []
    for standing, siding in random.uniform([15, 65], [50, 100], (4, 2)):
        agent = TwoStages(["place", "speed"], lambda x, u, after: shunter(x, u, after, p), 60.0)
        place, impact = agent.first[0, -1], agent.first[1, -1]
        agent.opti.subject_to([agent.first[:, 0] == 0, place == standing, agent.second[:, -1] == [siding, 0]])
        agent.opti.subject_to(agent.second[:, 0] == ca.vertcat(place, impact / (1 + p["wagon"])))
        agent.guess(agent.x[:-1, :], [[0, standing], [1, 1], [standing, siding], [1, 1]])
        table = agent.sample(agent.integral + p["gentleness"] * impact**2, 61)
        tables.append(table.assign(standing=standing, siding=siding))
    return p, as_trials(tables, ["place", "speed", "standing", "siding"])


HEAD = {"viscosity": 5.0, "effort": 150.0}
NECK = ["yaw", "spin", "torque"]


def declare_head():
    """A listener turns the head to a sound, after a reaction time, and then holds still. Torque is per inertia."""
    m = ioc.Trajectory(rest="both")
    p = {name: m.unknown(name, lower=0) for name in HEAD}
    x, drive = m.state(NECK), m.control("drive")
    m.dynamics(x, ca.vertcat(x[1], x[2] - p["viscosity"] * x[1], drive))
    m.subject_to([m.at_start(x) == 0, m.at_end(x) == ca.vertcat(m.given("sound"), 0, 0)])
    m.minimize(m.integral(drive**2 + p["effort"] * x[2] ** 2))
    return m


def record_head(random):
    p, time, tables = around(random, **HEAD), np.linspace(0, 1.4, 71), []
    plant = np.array([[0, 1, 0], [0, -p["viscosity"], 1], [0, 0, 0]])
    # The states and costates of a linear-quadratic problem follow a linear equation.
    flow = np.block([[plant, -np.diag([0, 0, 1])], [-np.diag([0, 0, p["effort"]]), -plant.T]])
    for sound, reaction, duration in random.uniform([0.4, 0.15, 0.5], [1.2, 0.45, 0.8], (6, 3)):
        costate = np.linalg.solve(expm(flow * duration)[:3, 3:], [sound, 0, 0])
        x = [expm(flow * t)[:3, 3:] @ costate for t in np.clip(time - reaction, 0, duration)]
        tables.append(pd.DataFrame(x, columns=NECK).assign(time=time, sound=sound))
    return p, as_trials(tables, ["yaw", "torque", "sound"])


PROBLEMS = [
    Problem(
        "gear shift",
        "hidden event that the agent chooses, hidden bounded control, unknown dynamics",
        declare_truck,
        record_truck,
        ["distance", "speed"],
    ),
    Problem(
        "irrigation",
        "event at an unknown time that changes dynamics and cost, hidden bounded control",
        declare_crop,
        record_crop,
        ["moisture", "applied"],
    ),
    Problem(
        "shunter",
        "jump of unknown size at an event that a state sets off, cost at the event",
        declare_shunter,
        record_shunter,
        ["place", "speed"],
    ),
    Problem(
        "head turn",
        "rest before and after that differs by trial, hidden state, unknown dynamics",
        declare_head,
        record_head,
        ["yaw", "torque"],
    ),
]
