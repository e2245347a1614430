"""Section 4.3 and Figure 3 of Terekhov and Zatsiorsky on simulated data: their methods beside the default fit.

The sweep fits the 121 main points together with the 4 extra ones. A second table fits the main points alone, and a
third shows how the error of each form of NOP falls with the number of rows.
"""

import itertools

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from matplotlib import pyplot as plt
from tqdm import tqdm

import ioc_models as ioc
from studies import force_sharing as example
from studies import output
from studies.arms import with_noise
from studies.force_sharing import NAMES

METHODS = {
    "paper's ANIO": ioc.ANIO("standardised sum", convex=False),
    "paper's NOP": ioc.NOP("standardised sum", convex=False, random_starts=10),
    "ANIO": ioc.ANIO(),
    "NOP": ioc.NOP(),
    "NOP, sides estimated": ioc.NOP(estimate_sides=True),
    "default": None,
}
SWEPT = ["paper's ANIO", "paper's NOP", "default"]
SCORES = ["clean distance", "new distance", "difference"]


def scores(method, degree, level, seed, clean, extra=None, new=None):
    """In percent. A fit that is refused, or a prediction without a minimum, scores infinity."""
    models = [example.model(ioc.Polynomial(degree), matrix) for matrix in (example.MAIN, example.EXTRA, None)]
    frames = [
        with_noise(f, NAMES, level * clean.std().to_numpy(), [seed, k])
        for k, f in enumerate([clean, extra])
        if f is not None
    ]
    fit = ioc.fit(
        list(zip(models, frames)),
        method=METHODS[method],
        solver=ioc.Ipopt(max_iter=100) if "paper" in method else None,
        check=False,
    )
    values = [ioc.criteria.clean_distance(fit, clean, models[0]) if fit.ok else np.nan]
    if extra is not None:
        values.append(ioc.criteria.new_distance(fit, new, models[2], clean) if fit.ok else np.nan)
        values.append(ioc.criteria.difference(fit.terms, example.TRUE, example.box_of(clean)))
    row = dict(zip(SCORES, 100 * np.nan_to_num(values, nan=np.inf)))
    return {
        "method": method,
        "degree": degree,
        "noise": 100 * level,
        "rows": len(clean),
        "failed": np.isinf(row[SCORES[0]]),
        **row,
    }


def medians(tasks, jobs, title):
    runs = pd.DataFrame(Parallel(jobs)(delayed(scores)(*task) for task in tqdm(list(tasks), title, disable=None)))
    groups = runs.groupby(["method", "degree", "noise", "rows"], sort=False)
    return groups.median().assign(failed=groups["failed"].sum())


def draw(table):
    picture, panels = plt.subplots(3, 3, figsize=(11, 8.5), sharex=True, sharey="row", layout="constrained")
    for (row, score), (column, method) in itertools.product(enumerate(SCORES), enumerate(SWEPT)):
        panel = panels[row, column]
        for degree, curve in table.loc[method].reset_index().groupby("degree"):
            panel.plot(curve["noise"], curve[score], ".-", label=f"degree {degree}")
        panel.set(
            title=method * (row == 0),
            xlabel="noise (%)" * (row == 2),
            ylabel=f"{score} (%)" * (column == 0),
            ylim=(0, [40, 60, 25][row]),
        )
    panels[0, 0].legend()
    picture.suptitle("Medians over the seeds. A curve ends where most fits fail.")
    return picture


def main():
    options = output.arguments(
        __doc__, "noise_sweep", seeds=(30, "per cell"), step=(5.0, "of the noise, in %"), jobs=(2, "workers")
    )
    clean, seeds = example.main_points(), range(options.seeds)
    tasks = itertools.product([m for m in METHODS if m != "paper's NOP"], [4], [0.2, 0.4], seeds, [clean])
    output.table(medians(tasks, options.jobs, "main points"), options.out, "main points alone")
    quartic = [
        example.main_points(side, lambda x: x[0] ** 4 / 50 + x[1] ** 2 + x[2] ** 2 + x[2] ** 3 / 20)
        for side in (11, 35, 110)
    ]
    tasks = itertools.product(["ANIO", "NOP", "NOP, sides estimated", "default"], [4], [0.2], range(9), quartic)
    output.table(medians(tasks, options.jobs, "bias"), options.out, "bias")
    if options.step > 0:
        levels = np.arange(0, 50.1, options.step) / 100
        tasks = itertools.product(
            SWEPT, [2, 3, 4], levels, seeds, [clean], [example.extra_points()], [example.new_points()]
        )
        table = medians(tasks, options.jobs, "sweep")
        output.table(table, options.out, "sweep")
        output.figure(draw(table), options.out, "figure3")


if __name__ == "__main__":
    main()
