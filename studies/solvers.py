"""One-level, NOP and projection on six solvers, without presolve or polish, on simulated data with 2% noise.

The one-level problems are the scoreboard's, on their first grids. Every solver gets the same start, and three seconds.
"""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt

import ioc_models as ioc
from studies import arms, force_sharing, output
from studies.problems import noisy
from studies.scoreboard.problem import problems

SOLVERS = {
    "IPOPT": ioc.Ipopt(),
    "cyipopt": ioc.Cyipopt(),
    "IPOPT by Pyomo": ioc.PyomoSolver("ipopt", max_cpu_time=3),
    "IPOPT, BFGS": ioc.Ipopt(hessian_approximation="limited-memory", tol=1e-7),
    "sqpmethod": ioc.CasadiSolver(
        "sqpmethod",
        qpsol="osqp",
        qpsol_options={"error_on_fail": False, "osqp": {"verbose": False, "max_iter": 500}},
        tol_pr=1e-7,
        tol_du=1e-7,
    ),
    "uno": ioc.CasadiSolver("uno", uno={"preset": "ipopt", "time_limit": 3.0}),
}
RAW = {"presolve": False, "polish": False}
SCOREBOARD = "household,dispatch,reformer,crane,two_arms"


def recorded(problem, seed):
    random = np.random.default_rng(seed)
    return problem.noisy(problem.record(random)[1], random)


def cases(names):
    for name in names:
        problem = problems("known")[name]
        yield name, problem.declare(), partial(recorded, problem), ioc.OneLevel(**RAW)
    for degree in (3, 4):
        data = partial(noisy, force_sharing.main_points(), force_sharing.NAMES, 0.02)
        yield f"force sharing {degree}", force_sharing.model(ioc.Polynomial(degree)), data, ioc.NOP(**RAW)
    for share in (0.3, 0.7):
        clean = ioc.solve(arms.two_bar(), {"shoulder": share, "elbow": 1 - share})
        yield f"two-bar arm {share}", arms.two_bar(), partial(noisy, clean, arms.JOINTS, 0.02), ioc.Projection(starts=1)


def main():
    options = output.arguments(
        __doc__, "solvers", seeds=(1, "per problem"), problems=(SCOREBOARD, "of the scoreboard, separated by commas")
    )
    tables = []
    for name, model, data, method in cases(options.problems.split(",")):
        runs = ioc.compare(model, data, [method], solvers=SOLVERS, seeds=range(options.seeds), time_limit=3)
        tables.append(runs.assign(problem=name))
        print(f"{name}: {(runs['verdict'] == 'ok').sum()} of {len(runs)} runs are ok", flush=True)
    runs = pd.concat(tables, ignore_index=True)
    runs.drop(columns="curve").to_csv(options.out / "runs.csv", index=False)
    losses = runs["loss"].where(runs["verdict"] == "ok")
    runs["best"] = losses <= 1.001 * losses.groupby([runs["problem"], runs["seed"]]).transform("min")
    medians = dict.fromkeys(["iterations", "evaluations", "solve seconds"], "median")
    table = runs.groupby(["method", "solver"], sort=False).agg({"seed": "size", "best": "sum", **medians})
    output.table(table.rename(columns={"seed": "runs"}), options.out, "methods by solvers")
    picture, panels = plt.subplots(1, 3, figsize=(14, 4.2), layout="constrained")
    ioc.plots.performance_profile(runs, panels[0], "solve seconds", by="solver")
    ioc.plots.data_profile(runs, panels[1], by="solver")
    ioc.plots.convergence(runs[(runs["problem"] == "force sharing 4") & (runs["seed"] == 0)], panels[2])
    output.figure(picture, options.out, "profiles")


if __name__ == "__main__":
    main()
