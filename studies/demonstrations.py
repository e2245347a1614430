"""Recovers the costs behind the stored demonstrations of Jin et al., which they simulated.

They are published in github.com/wanxinjin/Pontryagin-Differentiable-Programming and github.com/wanxinjin/Safe-PDP.
Pass a folder with pendulum.csv, cartpole.csv, quadrotor.csv and bounded_cartpole.csv, in long form with the column
names of studies.problems.
"""

import numpy as np
import pandas as pd

import ioc_models as ioc
from studies import output
from studies.problems import CARTPOLE, PUBLISHED, noisy


def main():
    options = output.arguments(__doc__, "demonstrations", data=(None, "folder of the CSV files"))
    rows = {}
    for problem in PUBLISHED:
        fit = ioc.fit(problem.model(), options.data / f"{problem.name}.csv")
        errors = (fit.estimates / pd.Series(problem.truth) - 1).abs().tolist()
        if "arm" in problem.truth:
            errors += [abs(fit.values["arm"] / fit.values[inertia] / 0.4 - 1) for inertia in ("Jx", "Jy")]
        rows[problem.name] = {
            "largest relative error": np.nanmax(errors),
            "undetermined": " ".join(fit.diagnostics.identifiability.undetermined),
        }
    output.table(pd.DataFrame(rows.values(), list(rows)), options.out, "recovery")

    positions = noisy(pd.read_csv(options.data / "cartpole.csv"), ["x", "q"], 0.01, 0, exact_start=False)[
        ["trial", "time", "x", "q"]
    ]
    fit = ioc.fit(CARTPOLE.model(known=["cart", "pole", "length"], estimate_start=True), positions)
    table = pd.concat([pd.Series(CARTPOLE.truth, name="truth"), fit.estimates, fit.intervals()], axis=1).dropna()
    output.table(table, options.out, "cart-pole from positions at 1% noise")


if __name__ == "__main__":
    main()
