"""What a careful user would write by hand in CasADi, IPOPT and SciPy. These are the codes to beat."""

import casadi as ca
import numpy as np
from scipy import linalg, optimize

from studies.problems import DT

OPTIONS = {"print_time": False, "no_nlp_grad": True, "calc_lam_p": False, "ipopt": {"print_level": 0, "sb": "yes"}}


def _trial(problem):
    """One trial in SX: variables, unknowns, start, cost and constraints."""
    nx, nu, steps = len(problem.states), len(problem.controls), problem.steps
    x, u, p = ca.SX.sym("x", nx), ca.SX.sym("u", nu), ca.SX.sym("p", len(problem.truth))
    rate, miss = problem.equations(x, u, ca.vertsplit(p))
    stage = ca.Function("stage", [x, u, p], [x + DT * rate, miss + problem.effort * ca.sumsqr(u)])
    states, controls, start = ca.SX.sym("X", nx, steps + 1), ca.SX.sym("U", nu, steps), ca.SX.sym("x0", nx)
    reached, costs = stage.map(steps)(states[:, :-1], controls, p)
    cost = ca.sum2(costs) + stage(states[:, -1], 0, p)[1]
    return ca.veccat(states, controls), p, start, cost, ca.veccat(states[:, 0] - start, states[:, 1:] - reached)


def recorded(problem, frame):
    """The recordings as one column per trial, the starts, and one over each entry's spread."""
    trials = [trial for _, trial in frame.groupby("trial", sort=False)]
    data = np.array([np.append(t[problem.states], t[problem.controls].to_numpy()[:-1]) for t in trials]).T
    spreads = frame[problem.columns].std(ddof=0)
    spreads = spreads.where(spreads > 1e-7 * spreads.median(), spreads[spreads > 1e-12].quantile(0.5, "lower"))
    weights = np.append(
        np.tile(1 / spreads[problem.states], problem.steps + 1), np.tile(1 / spreads[problem.controls], problem.steps)
    )
    return data, data[: len(problem.states)], weights


class OneLevel:
    """One NLP over states, controls, multipliers and unknowns, with the data as parameters.

    `form` is "SX" for the whole problem unrolled, or "MX" for one trial's KKT function called per trial.
    """

    def __init__(self, problem, trials, form, **ipopt):
        z, p, start, cost, rows = _trial(problem)
        multipliers = ca.SX.sym("m", rows.numel())
        conditions = ca.vertcat(ca.gradient(cost + ca.dot(multipliers, rows), z), rows)
        kkt = ca.Function("kkt", [z, multipliers, p, start], [conditions])
        symbol = ca.SX.sym if form == "SX" else ca.MX.sym
        all_z, all_multipliers, unknowns = (
            symbol("z", z.numel(), trials),
            symbol("m", rows.numel(), trials),
            symbol("p", p.numel()),
        )
        data, weights = symbol("data", z.numel(), trials), symbol("weights", z.numel())
        g = ca.vcat(
            [kkt(all_z[:, k], all_multipliers[:, k], unknowns, data[: start.numel(), k]) for k in range(trials)]
        )
        nlp = {"x": ca.veccat(unknowns, all_z, all_multipliers), "p": ca.veccat(data, weights), "g": g}
        nlp["f"] = ca.sumsqr(ca.repmat(weights, 1, trials) * (all_z - data))
        self.solver = ca.nlpsol("baseline", "ipopt", nlp, OPTIONS | {"ipopt": OPTIONS["ipopt"] | ipopt})
        self.count, self.multipliers = p.numel(), all_multipliers.numel()

    def solve(self, data, weights, guess=1.0, warm=None):
        x0 = np.concatenate([np.broadcast_to(guess, self.count), data.ravel("F"), np.zeros(self.multipliers)])
        lower = np.append(np.zeros(self.count), np.full(len(x0) - self.count, -np.inf))
        return self.solver(**(warm or {"x0": x0}), p=np.append(data.ravel("F"), weights), lbx=lower, lbg=0, ubg=0)


def forward_solver(problem):
    z, p, start, cost, rows = _trial(problem)
    return ca.nlpsol("forward", "ipopt", {"x": z, "p": ca.vertcat(p, start), "f": cost, "g": rows}, OPTIONS)


def finite_differences(solver, arrays, guess):
    """SciPy's least squares around a prebuilt forward solve, which starts at the data."""
    data, starts, weights = arrays

    def residuals(p):
        solved = [solver(x0=z, p=np.append(p, x0), lbg=0, ubg=0)["x"].full().ravel() for z, x0 in zip(data.T, starts.T)]
        return ((np.array(solved) - data.T) * weights).ravel()

    result = optimize.least_squares(residuals, guess, bounds=(0, np.inf), diff_step=1e-6)
    return result.x, 2 * result.cost


def nop(points, matrix, degree):
    """NOP unrolled in SX, in null-space coordinates, from an ANIO start. Returns the squared distance."""
    count, size = points.shape
    free, powers = linalg.null_space(matrix), np.arange(1, degree + 1)
    mean, spread = points.mean(axis=0), points.std(axis=0)
    standard = ((points - mean) / spread)[:, :, None]
    slopes = powers * standard ** (powers - 1) / spread[:, None]
    curvature = (powers * (powers - 1) * standard ** np.maximum(powers - 2, 0) / spread[:, None] ** 2).mean(
        axis=0
    ) / size
    rules = np.vstack([curvature.ravel(), np.kron(matrix / spread, powers == 1)])
    levels = np.eye(len(rules))[0]
    design = np.einsum("ir,sij->srij", free, slopes).reshape(-1, size * degree)
    particular, basis = np.linalg.lstsq(rules, levels)[0], linalg.null_space(rules)
    anio = particular - basis @ np.linalg.lstsq(design @ basis, design @ particular)[0]

    a, moves = ca.SX.sym("a", degree, size), ca.SX.sym("s", free.shape[1], count)
    u = ca.mtimes(ca.DM(free / spread[:, None]), moves) + standard[:, :, 0].T
    gradient = ca.repmat(degree * a[-1, :].T, 1, count)
    for j in range(degree - 2, -1, -1):
        gradient = gradient * u + ca.repmat((j + 1) * a[j, :].T, 1, count)
    g = ca.veccat(ca.mtimes(ca.DM(rules), ca.vec(a)) - levels, ca.mtimes(ca.DM((free / spread[:, None]).T), gradient))
    solver = ca.nlpsol("nop", "ipopt", {"x": ca.veccat(a, moves), "f": ca.sumsqr(moves), "g": g}, OPTIONS)
    return float(solver(x0=np.append(anio, np.zeros(moves.numel())), lbg=0, ubg=0)["f"])


def static_one_level(cost, matrix, points, count):
    """A cost with unknowns under matched linear constraints, unrolled in SX. Returns the squared distance."""
    x, p = ca.SX.sym("x", points.shape[1]), ca.SX.sym("p", count)
    free = ca.DM(linalg.null_space(matrix))
    stationarity = ca.Function("stationarity", [x, p], [free.T @ ca.gradient(cost(x, p), x)])
    moves = ca.SX.sym("s", free.shape[1], len(points))
    g = ca.vec(stationarity.map(len(points))(points.T + free @ moves, p))
    solver = ca.nlpsol("static", "ipopt", {"x": ca.veccat(p, moves), "f": ca.sumsqr(moves), "g": g}, OPTIONS)
    lower = np.append(np.zeros(count), np.full(moves.numel(), -np.inf))
    return float(solver(x0=np.append(np.ones(count), np.zeros(moves.numel())), lbx=lower, lbg=0, ubg=0)["f"])
