"""Planar reaching with five costs, from simulated joint angles alone: the error of each method as noise grows."""

from functools import partial

import numpy as np

import ioc_models as ioc
from studies import output
from studies.arms import JOINTS, REACHING_WEIGHTS, reaching, with_noise

METHODS = {"KKT residual": ioc.KKTResidual(), "one-level": ioc.OneLevel(), "bilevel": ioc.Bilevel(), "default": None}


def main():
    options = output.arguments(__doc__, "reaching", seeds=(10, "per cell"), jobs=(2, "workers"))
    model = reaching()
    clean = ioc.solve(model, REACHING_WEIGHTS)
    data = {degrees: partial(with_noise, clean, JOINTS, np.radians(degrees)) for degrees in (0.1, 0.3, 1, 3, 10)}
    runs = ioc.compare(
        model, data, METHODS, seeds=range(options.seeds), truth=REACHING_WEIGHTS, noise=1, n_jobs=options.jobs
    )
    values = runs.filter(like="value ").rename(columns=lambda name: name.removeprefix("value "))

    def from_truth(weights):
        try:
            return np.degrees(np.sqrt(((ioc.solve(model, weights)[JOINTS] - clean[JOINTS]) ** 2).mean(axis=None)))
        except ioc.FitError:
            return np.inf

    runs = runs.assign(ok=runs["verdict"] == "ok", angle=values.apply(from_truth, axis=1))
    table = runs.groupby(["data", "method"], sort=False).agg(
        {"ok": "sum", "angle": "median", "truth error": "median", "seconds": "median"}
    )
    table = table.rename(columns={"angle": "error from the true angles (°)", "truth error": "relative weight error"})
    output.table(table.rename_axis(["noise (°)", "method"]), options.out, "error by method")


if __name__ == "__main__":
    main()
