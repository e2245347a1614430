"""Random, closed-form, primal and primal-dual starts of the one-level problem, as the simulated noise grows.

The warm starts come from a fit to data that differ by a tenth of the noise.
"""

from functools import partial

import pandas as pd
from matplotlib import pyplot as plt

import ioc_models as ioc
from studies import output
from studies.problems import CARTPOLE, PENDULUM, noisy

LEVELS = (0.01, 0.02, 0.05, 0.1, 0.2)


def earlier_fit(model, data, columns, level, seed):
    return ioc.fit(model, noisy(data(seed), columns, level / 10, [1, seed]), check=False)


def closed_form(model, data, seed):
    return ioc.fit(model, data(seed), ioc.KKTResidual(), check=False).values


def runs_of(problem, level, options):
    model, data = problem.model(), partial(noisy, problem.simulate(), problem.columns, level)
    earlier = partial(earlier_fit, model, data, problem.columns, level)
    closed = partial(closed_form, model, data)
    crossed = partial(
        ioc.compare, model, data, solvers=[ioc.Ipopt(max_iter=200)], seeds=range(options.seeds), n_jobs=options.jobs
    )
    runs = pd.concat(
        [
            crossed([ioc.OneLevel(duals=False)], starts={"random": "random", "closed form": closed, "primal": earlier}),
            crossed([ioc.OneLevel()], starts={"primal-dual": earlier}),
        ],
        ignore_index=True,
    )
    best = runs["loss"].where(runs["verdict"] == "ok").groupby(runs["seed"]).transform("min")
    return runs.assign(
        problem=problem.name, noise=100 * level, reached=(runs["verdict"] == "ok") & (runs["loss"] < 1.001 * best)
    )


def main():
    options = output.arguments(__doc__, "warm_starts", seeds=(10, "per cell"), jobs=(2, "workers"))
    runs = pd.concat([runs_of(problem, level, options) for problem in (PENDULUM, CARTPOLE) for level in LEVELS])
    table = runs.groupby(["problem", "start", "noise"], sort=False).agg({"reached": "mean", "iterations": "median"})
    output.table(table.unstack("noise"), options.out, "starts")
    picture, panels = plt.subplots(2, 2, figsize=(9, 6.5), sharex=True, layout="constrained")
    for column, (problem, rows) in zip(panels.T, table.groupby("problem", sort=False)):
        for panel, measure in zip(column, table.columns):
            rows[measure].droplevel("problem").unstack("start").plot(
                ax=panel, marker=".", logx=True, logy=measure == "iterations", legend=panel is panels[0, 0]
            )
            panel.set(
                title=problem,
                xlabel="noise (% of the spread)",
                ylabel="share that reach the best fit" if measure == "reached" else "median iterations",
            )
    for panel in panels[0]:
        panel.set_ylim(0, 1.05)
    output.figure(picture, options.out, "starts")


if __name__ == "__main__":
    main()
