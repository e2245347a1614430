"""Pairs of (ours, hand-written). Each side is a function that returns the loss that it reached."""

from dataclasses import replace

import casadi as ca
import numpy as np
import pandas as pd

import ioc_models as ioc
from studies import baselines, force_sharing
from studies.expert import Expert, unknowns_of
from studies.problems import CARTPOLE, OWN, PUBLISHED, noisy

PROBLEMS = {problem.name: problem for problem in PUBLISHED + OWN}


def _without_limit(x, u, p):
    return CARTPOLE.equations(x, u, p[:-1])


BOUNDED = replace(
    CARTPOLE,
    truth=CARTPOLE.truth | {"force_limit": 5.0},
    limits={CARTPOLE.controls[0]: "force_limit"},
    equations=_without_limit,
)
RACED = {name: problem for name, problem in PROBLEMS.items() if not problem.limits} | {"bounded cartpole": BOUNDED}
RACED |= {f"{name}, 50 trials": RACED[name].with_trials(50) for name in ("cartpole", "bounded cartpole")}
WIDE = np.array([[1.0, 1, 1, 1, 1, 1], [-2, -1, 0.5, 0, 1, 2], [1, -1, 2, -2, 0.5, 0]])
WIDE_NAMES = [f"x{k}" for k in range(6)]


def recordings(problem, level):
    clean = problem.simulate()
    clean.loc[clean["time"] == clean["time"].max(), problem.controls] = np.nan
    return noisy(clean, problem.columns, level, 0)


def control(problem, level):
    data = recordings(problem, level)
    spreads = data[problem.columns].std()
    noise = spreads.where(spreads > 1e-6, 1.0).to_dict()

    def ours():
        return ioc.fit(problem.model(known=problem.limits.values()), data, noise=noise).diagnostics.loss

    return ours, [lambda form=form: Expert(problem, form).fit(data, noise) for form in (ca.SX.sym, ca.MX.sym)]


def solves(problem):
    """Only the time counts here, since either side may find the cheaper of several minima."""
    starts, values = np.array(problem.with_trials(100).starts), [problem.truth[name] for name in unknowns_of(problem)]

    def ours():
        ioc.solve(
            problem.model(known=problem.limits.values()), problem.truth, pd.DataFrame(starts, columns=problem.states)
        )
        return 0.0

    def theirs():
        expert = Expert(problem, warm=False)
        for start in starts:
            expert.solve(values, np.resize([*start, *[0] * expert.nu], len(expert.limits)))
        return 0.0

    return ours, [theirs]


def nop(side):
    data = force_sharing.main_points(side)

    def ours():
        return ioc.fit(force_sharing.model(ioc.Polynomial(4)), data, ioc.NOP(), noise=1).diagnostics.loss

    return ours, [lambda: baselines.nop(data.to_numpy(), force_sharing.MAIN, 4)]


def _wide(cost, rows):
    sides = np.random.default_rng(0).uniform(2, 5, (rows, 6)) @ WIDE.T
    return noisy(force_sharing.optimal_points(WIDE, sides, cost, WIDE_NAMES), WIDE_NAMES, 0.02, 0)


def _wide_fit(data, cost, method):
    m = ioc.Static()
    x = m.variable(WIDE_NAMES)
    m.match(ca.DM(WIDE) @ x)
    m.minimize(cost(m, x))
    return ioc.fit(m, data, method, noise=1).diagnostics.loss


def six_fingers(rows):
    data = _wide(lambda x: ca.dot(ca.DM([1, 2, 1.5, 0.7, 1.2, 3]), x**2 + 0.05 * x**3), rows)
    return lambda: _wide_fit(data, lambda m, x: m.additive(x, ioc.Polynomial(3)), ioc.NOP()), [
        lambda: baselines.nop(data.to_numpy(), WIDE, 3)
    ]


def coupled_exponentials(rows):
    def cost(x, p):
        return ca.sumsqr(x) + ca.dot(p[:6], ca.exp(x / 2)) + p[6] * ca.sumsqr(ca.diff(x))

    data = _wide(lambda x: cost(x, ca.DM([2, 0.5, 3, 1, 4, 1.5, 0.3])), rows)

    def ours():
        return _wide_fit(data, lambda m, x: cost(x, m.unknown([f"p{k}" for k in range(7)], lower=0)), None)

    return ours, [lambda: baselines.static_one_level(cost, WIDE, data.to_numpy(), 7)]


def bilevel(name, level):
    """Both sides start 30% off the truth. The hand-written forward solver is built beforehand, and ours is not."""
    problem = PROBLEMS[name]
    data, solver = recordings(problem, level), baselines.forward_solver(problem)
    arrays, guess = (
        baselines.recorded(problem, data),
        np.array(list(problem.truth.values())) * 1.3 ** (-1) ** np.arange(len(problem.truth)),
    )

    def ours():
        return ioc.fit(problem.model(), data, ioc.Bilevel(), start=dict(zip(problem.truth, guess))).diagnostics.loss

    return ours, [lambda: baselines.finite_differences(solver, arrays, guess)[1]]


def bootstrap(runs):
    """The hand-written problem is prebuilt, and each resample starts from the full fit's primal-dual solution."""
    data = recordings(CARTPOLE, 0.02)
    fit, (points, _, weights) = ioc.fit(CARTPOLE.model(), data), baselines.recorded(CARTPOLE, data)
    pushes = dict.fromkeys(["mu_init", "warm_start_bound_push", "warm_start_mult_bound_push"], 1e-9)

    def theirs(form):
        full = baselines.OneLevel(CARTPOLE, 5, form).solve(points, weights)
        solver = baselines.OneLevel(CARTPOLE, 5, form, warm_start_init_point="yes", **pushes)
        unknowns, states, multipliers = np.split(full["x"].full().ravel(), [7, 7 + points.size])
        parts = [values.reshape(5, -1) for values in (states, multipliers, full["lam_g"].full())]

        def run():
            for seed in range(runs):
                pick = np.random.default_rng([0, seed]).choice(5, 5)
                warm = {
                    "x0": np.concatenate([unknowns, parts[0][pick].ravel(), parts[1][pick].ravel()]),
                    "lam_g0": parts[2][pick].ravel(),
                }
                solver.solve(points[:, pick], weights, warm=warm)
            return 0.0

        return run

    return lambda: float(ioc.bootstrap(fit, runs).failed), [theirs("SX"), theirs("MX")]


RACES = [
    *(
        (f"control, {level:.0%} noise", name, control, problem, level)
        for level in (0.02, 0)
        for name, problem in RACED.items()
    ),
    *(("100 solves", name, solves, problem) for name, problem in RACED.items() if "trials" not in name),
    *(("static", f"NOP, {side**2:,} rows", nop, side) for side in (11, 35, 110)),
    *(("static", f"NOP, six variables, {rows:,} rows", six_fingers, rows) for rows in (200, 2000)),
    *(("static", f"default, coupled exponentials, {rows:,} rows", coupled_exponentials, rows) for rows in (200, 2000)),
    *(
        ("bilevel", f"{name}, {level:.0%} noise", bilevel, name, level)
        for level in (0, 0.02)
        for name in ("pendulum", "cartpole", "quadrotor", "car")
    ),
    ("bootstrap", "cartpole, 200 refits", bootstrap, 200),
]
