"""Whether the grid changes the answer: errors on exact recordings in continuous time, and coverage under 2% noise."""

import itertools
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from tqdm import tqdm

import ioc_models as ioc
from studies import output
from studies.pontryagin import AGENTS
from studies.problems import noisy

GRIDS = {"Trajectory()": None, "Shooting()": ioc.Shooting()}


def scores(name, grid, with_controls, runs):
    agent, covered = AGENTS[name], []
    model, truth = agent.model(GRIDS[grid]), pd.Series(agent.truth)
    columns = agent.states + agent.controls * with_controls
    clean = agent.recordings()[["trial", "time", *columns]]
    error = (ioc.fit(model, clean).estimates / truth - 1).abs().max(skipna=False)
    for seed in range(runs):
        data = noisy(clean, columns, 0.02, [seed, list(AGENTS).index(name)], exact_start=False)
        with warnings.catch_warnings(action="ignore", category=ioc.TrustWarning):
            intervals = ioc.fit(model, data).intervals()
        covered += list(truth.between(intervals["lower"], intervals["upper"]))
    return {"exact error": error, "coverage": 100 * np.mean(covered)}


def main():
    options = output.arguments(__doc__, "continuous_time", runs=(100, "data sets per case"), jobs=(2, "workers"))
    cases = list(itertools.product(AGENTS, GRIDS, (True, False)))
    results = Parallel(options.jobs, return_as="generator")(delayed(scores)(*case, options.runs) for case in cases)
    index = pd.MultiIndex.from_tuples(cases, names=["problem", "grid", "controls recorded"])
    table = pd.DataFrame(tqdm(results, total=len(cases), disable=None), index)
    output.table(table, options.out, "by case")
    for level in ("problem", ["grid", "controls recorded"]):
        summary = table.groupby(level, sort=False).agg({"exact error": "max", "coverage": "mean"})
        output.table(summary, options.out, f"by {summary.index.names[0]}")


if __name__ == "__main__":
    main()
