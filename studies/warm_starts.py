"""Starts of NOP on IPOPT, without presolve or polish, as the noise of the simulated force sharing grows.

The primal-dual start is a fit to data that differ by a tenth of the noise. The nearest neighbour is a rule, which
looks up the most similar of some earlier fits to other data. A last table times the update of a fit by one trial.
"""

import time
from functools import partial

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt

import ioc_models as ioc
from studies import force_sharing, output
from studies.benchmark.models import swing, swing_ups
from studies.problems import CARTPOLE, PENDULUM, noisy

LEVELS = (0.01, 0.02, 0.05, 0.1, 0.2)
NAMES = force_sharing.NAMES
METHOD = ioc.NOP(presolve=False, polish=False)


def nearby_fit(model, data, level, seed):
    return ioc.fit(model, noisy(data(seed), NAMES, level / 10, [1, seed]), ioc.NOP(), check=False)


def nearest_neighbour(fits):
    def rule(search):
        fit = min(fits, key=lambda fit: np.linalg.norm(fit.data[NAMES] - search.data[NAMES]))
        yield ioc.Start(fit.values, fit.predict(fit.data, check=False))

    return rule


def runs_at(level, seeds):
    model, data = force_sharing.model(ioc.Polynomial(4)), partial(noisy, force_sharing.main_points(), NAMES, level)
    starts = {
        "random": "random",
        "ANIO": ioc.ANIO(),
        "nearest neighbour": nearest_neighbour(
            [ioc.fit(model, data(1000 + k), ioc.NOP(), check=False) for k in range(5)]
        ),
        "primal-dual": partial(nearby_fit, model, data, level),
    }
    runs = ioc.compare(model, data, [METHOD], solvers=[ioc.Ipopt(max_iter=200)], starts=starts, seeds=range(seeds))
    losses = runs["loss"].where(runs["verdict"] == "ok")
    return runs.assign(noise=100 * level, reached=losses < 1.001 * losses.groupby(runs["seed"]).transform("min"))


def updated_problems():
    for many in (PENDULUM.with_trials(51), CARTPOLE.with_trials(51)):
        yield many.name, many.model(), noisy(many.simulate(), many.columns, 0.02, 0)
    yield "swing-ups in continuous time", swing(), swing_ups(51)


def update_times(model, data, repeats=3):
    earlier, seconds = ioc.fit(model, data[data["trial"] < 50]), {}
    for name, options in {"cold": {}, "trusted": {"start": earlier, "trust": True}}.items():
        began = time.perf_counter()
        for _ in range(repeats):
            ioc.fit(model, data, **options)
        seconds[name] = (time.perf_counter() - began) / repeats
    return seconds | {"ratio": seconds["trusted"] / seconds["cold"]}


def main():
    options = output.arguments(__doc__, "warm_starts", seeds=(10, "per cell"))
    runs = pd.concat([runs_at(level, options.seeds) for level in LEVELS])
    table = runs.groupby(["start", "noise"], sort=False).agg({"reached": "mean", "iterations": "median"})
    output.table(table.unstack("noise"), options.out, "starts")
    picture, panels = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    for panel, measure, label in zip(panels, table, ["share that reach the best fit", "median iterations"]):
        table[measure].unstack("start").plot(ax=panel, marker=".", logx=True, legend=measure == "iterations")
        panel.set(xlabel="noise (% of the spread)", ylabel=label, ylim=(0, None))
    output.figure(picture, options.out, "starts")
    output.table(
        pd.DataFrame({name: update_times(*pair) for name, *pair in updated_problems()}).T, options.out, "updates"
    )


if __name__ == "__main__":
    main()
