"""The other things that users call. Each function prepares its input, and returns the call to time."""

import subprocess
import sys
from dataclasses import replace
from functools import partial

import pandas as pd

import ioc_models as ioc
from studies import arms, muscles
from studies.benchmark.models import swing, swing_ups
from studies.benchmark.readers import READERS
from studies.problems import BOUNDED_CARTPOLE, CAR, CARTPOLE, noisy

METHODS = {"default": None, "KKTResidual": ioc.KKTResidual(), "OneLevel": ioc.OneLevel(), "Bilevel": ioc.Bilevel()}


def tiled(problem, trials):
    """Twenty different trials, repeated with noise of their own."""
    clean = problem.with_trials(min(trials, 20)).simulate()
    copies = [clean.assign(trial=clean["trial"] + 20 * k) for k in range(max(trials // 20, 1))]
    return noisy(pd.concat(copies, ignore_index=True), problem.columns, 0.02, 0)


def car(folder, count, what):
    model, data = CAR.model(), tiled(CAR, count)
    fit, new = ioc.fit(model, data), CAR.with_trials(count, seed=1).simulate()
    fit.save(folder / "fit.ioc")
    data.to_csv(folder / "data.csv", index=False)
    (folder / "model.py").write_text("from studies.problems import CAR\nmodel = CAR.model()\n")
    command = [sys.executable, "-m", "ioc_models", "fit", folder / "model.py", folder / "data.csv"]
    calls = {
        f"fit, {name}": lambda method=method: ioc.fit(CAR.model(), data, method, check=False)
        for name, method in METHODS.items()
    }
    solvers = {"Cyipopt": ioc.Cyipopt(), "PyomoSolver": ioc.PyomoSolver("ipopt")}
    calls |= {
        f"fit, OneLevel on {name}": lambda s=solver: ioc.fit(CAR.model(), data, ioc.OneLevel(), solver=s)
        for name, solver in solvers.items()
    }
    calls |= {
        "solve": lambda: ioc.solve(CAR.model(), CAR.truth, new),
        "predict": lambda: fit.predict(new),
        "intervals": lambda: (fit._uncertainties.clear(), fit.intervals()),
        "profile intervals": lambda: fit.intervals(method="profile"),
        "bootstrap, 50 refits": lambda: ioc.bootstrap(fit, 50),
        "cross-validate": lambda: ioc.cross_validate(fit),
        "Pyomo export": lambda: ioc.to_pyomo(CAR.model(), data),
        "save": lambda: fit.save(folder / "fit.ioc"),
        "load": lambda: ioc.load(folder / "fit.ioc"),
        "report": lambda: fit.report(folder / "report.html"),
        "command line": lambda: subprocess.run(command, check=True, capture_output=True),
    }
    return calls[what]


def projection(folder, count):
    clean = ioc.solve(arms.two_bar(), {"shoulder": 0.5, "elbow": 0.5}, pd.DataFrame(index=range(count)))
    data = noisy(clean, arms.JOINTS, 0.02, 0)
    return lambda: ioc.fit(arms.two_bar(), data, ioc.Projection())


def bounded(folder, count):
    data = tiled(replace(BOUNDED_CARTPOLE, starts=BOUNDED_CARTPOLE.starts * 2), count)
    return lambda: ioc.fit(BOUNDED_CARTPOLE.model(), data)


def muscle_sharing(folder, count):
    model = partial(ioc.library.muscle_sharing, muscles.MUSCLES, muscles.JOINTS)
    data = noisy(
        ioc.solve(model(), muscles.WEIGHTS, muscles.random_rows(10 * count)).filter(regex="^(?!.*_force)"),
        muscles.MUSCLES,
        0.05,
        0,
    )
    return lambda: ioc.fit(model(), data)


def pyomo_import(folder, count):
    import pyomo.environ as pyo

    m = pyo.ConcreteModel()
    m.x, m.w = pyo.Var(range(count + 1)), pyo.Param(mutable=True, initialize=1)
    m.link = pyo.Constraint(range(count), rule=lambda m, k: m.x[k + 1] - pyo.sin(m.x[k]) <= 0.1)
    m.cost = pyo.Objective(expr=m.w * m.x[0] ** 2 + sum((m.x[k] - 1) ** 2 for k in m.x))
    return lambda: ioc.from_pyomo(m, [m.w])


def two_workers(folder, jobs):
    fit = ioc.fit(CARTPOLE.model(), tiled(CARTPOLE, 20))
    return lambda: ioc.bootstrap(fit, 600, n_jobs=jobs)


def starts_at_once(folder, jobs):
    """A cost is left out, so that no start leaves only noise and the search goes on."""
    data = swing_ups(16)
    return lambda: ioc.fit(
        swing(costs=("miss", "effort")), data, ioc.Search([ioc.starts.Scatter((0.6, 1.5) * 2)]), n_jobs=jobs
    )


CAR_CALLS = [
    *(f"fit, {name}" for name in METHODS),
    "fit, OneLevel on Cyipopt",
    "fit, OneLevel on PyomoSolver",
    "solve",
    "predict",
    "intervals",
    "profile intervals",
    "bootstrap, 50 refits",
    "cross-validate",
    "Pyomo export",
    "save",
    "load",
    "report",
    "command line",
]
FEATURES = {
    **{what: (partial(car, what=what), (6, 60)) for what in CAR_CALLS},
    "fit, Projection (two-bar arm)": (projection, (6, 60)),
    "fit, bounded cart-pole": (bounded, (6, 60)),
    "fit, muscle sharing (ten times the rows)": (muscle_sharing, (6, 60)),
    "Pyomo import (1,000 and 10,000 constraints)": (pyomo_import, (1000, 10_000)),
    "bootstrap, 600 refits (1 and 2 workers)": (two_workers, (1, 2)),
    "fit from random starts (1 and 2 workers)": (starts_at_once, (1, 2)),
    **READERS,
}
