"""Default fits of each kind of model, at two sizes. Each function prepares its data, and returns the call to time."""

from functools import partial

import casadi as ca
import numpy as np
import pandas as pd

import ioc_models as ioc
from studies import programs, varying_weights
from studies.problems import noisy


def swing(transcription=None, costs=("miss", "haste", "effort"), **options):
    """The README's model."""
    m = ioc.Trajectory(transcription, duration=3.0)
    x, torque = m.state(["angle", "speed"]), m.control("torque")
    m.dynamics(x, ca.vertcat(x[1], torque - 4 * ca.sin(x[0]) - m.unknown("damping", lower=0) * x[1]))
    m.match(m.at_start(x), estimate=True)
    terms = {"miss": (x[0] - ca.pi) ** 2, "haste": x[1] ** 2, "effort": torque**2}
    m.minimize(m.weighted({name: m.integral(terms[name]) for name in costs}, **options))
    return m


def swing_ups(count):
    truth = {"damping": 0.3, "miss": 0.7, "haste": 0.2, "effort": 0.1}
    clean = ioc.solve(swing(), truth, {"angle": np.linspace(0.5, 2.5, count), "speed": 0.0})
    return noisy(clean, ["angle", "speed", "torque"], 0.04, 0, exact_start=False)


def swings(folder, count, declare=swing):
    data = swing_ups(count)
    data["subject"] = data["trial"] % (count // 2)
    return lambda: ioc.fit(declare(), data)


def follower(transcription=None):
    m = ioc.Trajectory(transcription)
    x, push, lead = m.state(["gap", "speed"]), m.control("push"), m.given("lead", varying=True)
    rate, cost = ca.vertcat(lead - x[1], push), m.unknown("w", lower=0) * (x[0] - m.unknown("wanted")) ** 2 + push**2
    if transcription:
        m.update(x, x + transcription.step * rate)
    else:
        m.dynamics(x, rate)
    m.match(m.at_start(x))
    m.minimize(m.integral(cost))
    return m


def following(folder, count, transcription=None):
    trial, time = np.repeat(np.arange(count), 41), np.tile(np.linspace(0, 8, 41), count)
    table = pd.DataFrame(
        {"trial": trial, "time": time, "lead": 10 + 2 * np.sin(time + trial), "gap": 15.0, "speed": 10.0}
    )
    data = noisy(ioc.solve(follower(transcription), {"w": 0.5, "wanted": 18}, table), ["gap", "speed", "push"], 0.02, 0)
    return lambda: ioc.fit(follower(transcription), data)


def switching(folder, count):
    clean = varying_weights.movements(lambda phase: (6, 0.5, 0.3) if phase < 0.42 else (1, 3, 0.2))
    tiled = pd.concat([clean.assign(trial=clean["trial"] + 8 * k) for k in range(count // 8)], ignore_index=True)
    data = noisy(tiled, list("xvu"), 0.02, 0)
    return lambda: ioc.fit(varying_weights.model(True), data)


def linear_program(folder, count):
    program = programs.RandomProgram(0)
    data = noisy(program.rows(count), program.x, 0.02, 0)
    return lambda: ioc.fit(program.model(), data)


MODELS = {
    name: (prepare, (8, 80))
    for name, prepare in {
        "continuous time": swings,
        "the same under Shooting(30)": partial(swings, declare=partial(swing, ioc.Shooting(30))),
        "the same with a cost left out": partial(swings, declare=partial(swing, costs=("miss", "effort"))),
        "the same with three knots": partial(swings, declare=partial(swing, knots=3)),
        "the same pooled, two trials a subject": partial(swings, declare=partial(swing, per="subject", pool=True)),
        "a varying given": following,
        "a receding horizon": partial(following, transcription=ioc.Discrete(0.2, horizon=10)),
        "stages, with an unknown switch": switching,
    }.items()
}
