"""How often the default 95% intervals cover the truth, and `explained` is true, over independent simulated data sets.

No fit is told its noise. The agents act in continuous time, and their recordings come from closed forms or from
Pontryagin's equations.
"""

import warnings
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.signal import butter, filtfilt
from tqdm import tqdm

import ioc_models as ioc
from studies import output
from studies.pontryagin import AGENTS

SWING = replace(AGENTS["pendulum"], starts=[*AGENTS["pendulum"].starts, [0.6, 0.9], [-1.1, -0.4]])
COLUMNS, NOISE = ["x0", "x1", "u0"], np.array([0.01, 0.02, 0.08])


@cache
def swings():
    return SWING.model(), SWING.recordings()


def white(random):
    return random.normal(size=(len(swings()[1]), 3)) * NOISE


def swung(errors):
    model, clean = swings()
    return model, SWING.truth, clean.assign(**dict((clean[COLUMNS] + errors).items()))


def dropouts(random):
    model, truth, data = swung(white(random))
    return model, truth, data.assign(x0=data["x0"].mask(random.random(len(data)) < 0.02, 0.0))


def growing(random):
    return swung(white(random) * (0.2 + np.abs(swings()[1][COLUMNS] / swings()[1][COLUMNS].std())))


def filtered(random):
    # A filter runs over a longer recording, of which the trial is a part.
    smooth = filtfilt(*butter(2, 0.4), random.normal(size=(len(SWING.starts), 91, 3)), axis=1)[:, 30:61]
    return swung(2 * smooth.reshape(-1, 3) * NOISE)


@cache
def regulator(goal_noise=None, per=None, estimate=True):
    m = ioc.Trajectory()
    x, u = m.state("x"), m.control("u")
    m.dynamics(x, u)
    m.match(m.at_start(x), estimate=estimate)
    m.output("idle", 1e-3 * x)
    goal = m.given("goal", noise=goal_noise)
    m.minimize(m.integral(m.unknown("w", lower=0, per=per, pool=bool(per)) * (x - goal) ** 2 + u**2))
    return m


def regulated(random, weights, noise=0.03, goals=0.0):
    """A trial for each weight, from a random start."""
    time, rates = np.linspace(0, 2, 21), np.sqrt(weights)[:, None]
    goals = np.broadcast_to(goals, len(weights))[:, None]
    x = goals + random.uniform(0.5, 2, rates.shape) * np.cosh(rates * (2 - time)) / np.cosh(2 * rates)
    trial = np.arange(len(weights)).repeat(len(time))
    table = {"trial": trial, "time": np.tile(time, len(weights)), "goal": goals[trial, 0]}
    return pd.DataFrame({**table, "x": x.ravel() + random.normal(0, noise, x.size)})


def noisy_starts(random, trials):
    return regulator(estimate=None), {"w": 4.0}, regulated(random, np.full(trials, 4.0))


def noisy_goals(random):
    data = regulated(random, np.full(40, 4.0), goals=random.uniform(-1, 1, 40))
    return regulator(0.15), {"w": 4.0}, data.assign(goal=data["goal"] + random.normal(0, 0.15, 40)[data["trial"]])


def idle_column(random):
    data = regulated(random, np.full(8, 4.0))
    return regulator(), {"w": 4.0}, data.assign(idle=random.normal(0, 0.03, len(data)))


def subjects(random, count, trials, per=None, noise=0.03):
    data = regulated(random, 4 * np.exp(random.normal(0, 0.2, count)).repeat(trials), noise)
    return regulator(per=per), {"w": 4.0}, data.assign(subject=data["trial"] // trials)


def cost_left_out(random):
    """The weight on the speed is dropped, and the noise is such that the residuals are twice as large."""
    model, errors = _without_cost()
    return model, {}, swung(random.normal(size=(len(swings()[1]), 3)) * errors / np.sqrt(3))[2]


@cache
def _without_cost():
    def equations(x, u, t, p):
        return SWING.equations(x, u, t, [*p, 0.0])

    model = replace(SWING, truth={"damping": 0.3, "w0": 7.0}, equations=equations).model()
    return model, ioc.fit(model, swings()[1]).diagnostics.forward_error[COLUMNS].to_numpy()


def fingers(random):
    weights, totals = np.array([0.1, 0.2, 0.3, 0.4]), random.uniform(8, 40, (60, 1))
    forces = totals / weights / (1 / weights).sum() + random.normal(size=(60, 4)) * [0.05, 0.2, 0.1, 0.02]
    return (
        ioc.library.finger_sharing(list("abcd")),
        dict(zip("abcd", weights)),
        pd.DataFrame(forces, columns=list("abcd")),
    )


CASES = {
    "white noise": lambda random: swung(white(random)),
    "2% dropouts": dropouts,
    "noise that grows with the signal": growing,
    "low-pass filtered noise": filtered,
    "noisy starts, 5 trials": partial(noisy_starts, trials=5),
    "noisy starts, 400 trials": partial(noisy_starts, trials=400),
    "a noisy given": noisy_goals,
    "a column of pure noise": idle_column,
    "6 subjects who differ by 20%": partial(subjects, count=6, trials=5),
    "the centre of 10 pooled subjects": partial(subjects, count=10, trials=3, per="subject", noise=0.1),
    "force sharing, 60 rows": fingers,
    "a cost left out": cost_left_out,
}


def run(name, seed):
    model, truth, data = CASES[name](np.random.default_rng([seed, list(CASES).index(name)]))
    with warnings.catch_warnings(action="ignore", category=ioc.TrustWarning):
        fit = ioc.fit(model, data)
        intervals = (fit.population() if "pooled" in name else fit.intervals()).loc[list(truth)]
    covered = pd.Series(truth, dtype=float).between(intervals["lower"], intervals["upper"]).mean()
    return {"covered": covered, "explained": fit.diagnostics.explained}


def main():
    options = output.arguments(
        __doc__, "coverage", runs=(200, "data sets per case"), jobs=(2, "workers"), only=("", "text in a case's name")
    )
    rows = {}
    for name in (name for name in CASES if options.only in name):
        tasks = (delayed(run)(name, seed) for seed in tqdm(range(options.runs), name, disable=None))
        rows[name] = 100 * pd.DataFrame(Parallel(options.jobs)(tasks)).mean()
    output.table(pd.DataFrame(rows).T, options.out, "in percent")


if __name__ == "__main__":
    from studies import coverage  # so that workers find the cached models by their module's name

    coverage.main()
