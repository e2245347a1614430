"""Methods by back ends on simulated data with 2% noise, with performance profiles."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt

import ioc_models as ioc
from studies import arms, force_sharing, output
from studies.problems import CAR, CARTPOLE, OSCILLATOR, PENDULUM, noisy

SOLVERS = {"CasADi": ioc.Ipopt(), "cyipopt": ioc.Cyipopt(), "Pyomo": ioc.PyomoSolver("ipopt")}
GENERAL = [ioc.OneLevel(), ioc.Bilevel()]


def cases():
    for problem in (PENDULUM, CARTPOLE, OSCILLATOR, CAR):
        yield problem.name, problem.model(), problem.simulate(), problem.columns, GENERAL
    model = arms.two_bar()
    yield (
        "two-bar arm",
        model,
        ioc.solve(model, {"shoulder": 0.5, "elbow": 0.5}),
        arms.JOINTS,
        [*GENERAL, ioc.Projection()],
    )
    yield (
        "force sharing",
        force_sharing.model(ioc.Polynomial(4)),
        force_sharing.main_points(),
        force_sharing.NAMES,
        [*GENERAL, ioc.NOP()],
    )


def profiles(runs):
    """Dolan and Moré's: the share of problems that each pair solves within a factor of the fastest."""
    seconds = runs.assign(seconds=runs["seconds"].where(runs["verdict"] == "ok", np.inf))
    table = seconds[seconds["method"].isin(["OneLevel", "Bilevel"])].pivot(
        index=["problem", "seed"], columns=["method", "solver"], values="seconds"
    )
    picture, panel = plt.subplots(figsize=(7, 4.5), layout="constrained")
    for (method, solver), ratios in table.div(table.min(axis=1), axis=0).items():
        finite = np.sort(ratios[np.isfinite(ratios)])
        if finite.size:
            shares = np.arange(len(finite) + 1) / len(ratios)
            panel.step(
                [1, *finite, 100],
                [*shares, shares[-1]],
                where="post",
                linestyle="-" if method == "OneLevel" else "--",
                label=f"{method}, {solver}",
            )
    panel.set(xscale="log", xlim=(1, 100), xlabel="time over the fastest", ylabel="share of problems")
    panel.legend()
    return picture


def main():
    options = output.arguments(__doc__, "solvers", seeds=(5, "per problem"))
    tables = [
        ioc.compare(
            model, partial(noisy, clean, columns, 0.02), methods, solvers=SOLVERS, seeds=range(options.seeds)
        ).assign(problem=name)
        for name, model, clean, columns, methods in cases()
    ]
    runs = pd.concat(tables, ignore_index=True)
    runs.to_csv(options.out / "runs.csv", index=False)
    runs = runs.assign(
        ok=runs["verdict"] == "ok", excess=runs["loss"] / runs.groupby(["problem", "seed"])["loss"].transform("min") - 1
    )
    medians = dict.fromkeys(["iterations", "build seconds", "solve seconds"], "median")
    output.table(
        runs.groupby(["method", "solver"], sort=False)
        .agg({"seed": "size", "ok": "sum", "excess": "max", **medians})
        .rename(columns={"seed": "runs"}),
        options.out,
        "methods by back ends",
    )
    print("\n".join(["", *runs["back end"].dropna().unique(), *runs["message"].loc[~runs["ok"]].unique()]))
    output.figure(profiles(runs), options.out, "profiles")


if __name__ == "__main__":
    main()
