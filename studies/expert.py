"""The strongest control baseline that we know, with pip alone: fatrop, one banded KKT solve per trial, and SciPy.

It pins each trial to its first state, takes any limits as known, and verifies nothing.
"""

import casadi as ca
import numpy as np
from scipy import linalg, optimize

from studies.problems import DT


class InPlace:
    """A CasADi function on NumPy arrays of its own, since converting arguments costs as much as a warm solve."""

    def __init__(self, function):
        self._buffer, self.run = function.buffer()
        self.inputs = {name: np.zeros(function.nnz_in(name)) for name in function.name_in()}
        self.outputs = {name: np.zeros(function.nnz_out(name)) for name in function.name_out()}
        for k, array in enumerate(self.inputs.values()):
            self._buffer.set_arg(k, array.data)
        for k, array in enumerate(self.outputs.values()):
            self._buffer.set_res(k, array.data)

    def __call__(self, **inputs):
        for name, values in inputs.items():
            self.inputs[name][:] = np.ravel(values)
        self.run()
        return self.outputs

    @property
    def succeeded(self):
        return self._buffer.stats()["success"]


def unknowns_of(problem):
    return [name for name in problem.truth if name not in problem.limits.values()]


class Expert:
    """A trajectory is x0, u0, x1, …, xN."""

    def __init__(self, problem, symbol=ca.SX.sym, *, warm=True):
        self.problem, names = problem, unknowns_of(problem)
        nx, nu, steps = self.nx, self.nu, self.steps = len(problem.states), len(problem.controls), problem.steps
        now, following, p = ca.SX.sym("now", nx + nu), ca.SX.sym("next", nx), ca.SX.sym("p", len(names))
        values = list((problem.truth | dict(zip(names, ca.vertsplit(p)))).values())
        rate, _ = problem.equations(now[:nx], now[nx:], values)
        cost = problem.effort * ca.sumsqr(now[nx:]) + problem.equations(following, now[nx:], values)[1]
        self._step = now, following, p, cost, following - now[:nx] - DT * rate
        limits = [problem.truth[problem.limits[name]] if name in problem.limits else np.inf for name in problem.columns]
        self.limits = np.resize(limits, (nx + nu) * steps + nx)

        z, shared = symbol("z", len(self.limits)), symbol("p", len(names))
        stage = ca.Function("stage", self._step[:3], self._step[3:], {"cse": True}).map(steps)
        costs, gaps = stage(ca.reshape(z[:-nx], -1, steps), ca.reshape(z[nx:], -1, steps)[nu:, :], shared)
        barrier = {"mu_init": 1e-4 if problem.limits else 1e-9, "bound_push": 1e-5, "bound_frac": 1e-5} if warm else {}
        options = {
            "structure_detection": "manual",
            "N": steps,
            "equality": [True] * gaps.numel(),
            "nx": [nx] * (steps + 1),
            "nu": [nu] * steps + [0],
            "ng": [0] * (steps + 1),
            "print_time": False,
            "calc_lam_p": False,
            "fatrop": {"print_level": 0, "max_iter": 200, **barrier},
        }
        self._solver = InPlace(
            ca.nlpsol("trial", "fatrop", {"x": z, "p": shared, "f": ca.sum2(costs), "g": ca.vec(gaps)}, options)
        )

    def solve(self, p, z):
        """From z, whose first state stays. Returns the trajectory, its multipliers, and which entries are held."""
        first = np.arange(len(z)) < self.nx
        found = self._solver(x0=z, p=p, lbx=np.where(first, z, -self.limits), ubx=np.where(first, z, self.limits))
        held = first | (np.abs(found["lam_x"]) > self.limits - np.abs(found["x"]))
        return found["x"].copy(), found["lam_g"].copy(), held

    def _tangent(self):
        """A function from a solution to its derivative by the unknowns."""
        (now, following, p, cost, gap), nx, nu, steps = self._step, self.nx, self.nu, self.steps
        dual = ca.SX.sym("dual", nx)
        local = ca.vertcat(now, dual, following)
        slopes = ca.gradient(cost + ca.dot(dual, gap), local)
        blocks = [ca.jacobian(slopes, local, {"symmetric": True}), ca.densify(ca.jacobian(slopes, p).T)]
        kernel = InPlace(ca.Function("kkt", [local, p], blocks).map(steps, [False, True]))
        places = (2 * nx + nu) * np.arange(steps)[:, None] + np.arange(local.numel())
        rows, columns = (places[:, each].ravel() for each in blocks[0].sparsity().get_triplet())
        size, width = places.max() + 1, np.abs(rows - columns).max()
        is_dual = np.arange(size) % (2 * nx + nu) >= nx + nu
        point, in_band = np.zeros(size), (width + rows - columns) * size + columns
        in_sides = (places[:, :, None] * p.numel() + np.arange(p.numel())).ravel()

        def tangent(values, z, multipliers, held):
            point[~is_dual], point[is_dual] = z, multipliers
            hessian, mixed = kernel(i0=point[places], i1=values).values()
            band = np.bincount(in_band, hessian, (2 * width + 1) * size).reshape(-1, size)
            band[width, np.flatnonzero(~is_dual)[held]] = 1e30
            sides = np.bincount(in_sides, -mixed).reshape(size, -1)
            return linalg.solve_banded((width, width), band, sides, check_finite=False)[~is_dual]

        return tangent

    def _from_dynamics(self, recorded, weights):
        """Logarithms of the unknowns that make some of the recorded steps consistent."""
        (now, following, p, _, gap), nx = self._step, self.nx
        befores, afters = recorded[:, :-nx].reshape(-1, now.numel()), recorded[:, nx:].reshape(-1, now.numel())
        table = np.hstack([befores, afters[:, self.nu :]])[:: 1 + len(befores) // 300]
        miss = gap * weights[:nx]
        rows = ca.densify(ca.horzcat(ca.jacobian(miss, p) @ ca.diag(p), miss).T)
        kernel = InPlace(ca.Function("gaps", [ca.vertcat(now, following), p], [rows]).map(len(table), [False, True]))
        logs = np.zeros(p.numel())
        for _ in range(10):
            design = kernel(i0=table, i1=np.exp(logs))["o0"].reshape(-1, len(logs) + 1)
            gram = design.T @ design
            damping = (0.02 * gram[-1, -1] + 1e-9 * gram.trace()) * np.eye(len(logs))
            step = np.linalg.solve(gram[:-1, :-1] + damping, gram[:-1, -1])
            logs -= step / max(np.abs(step).max(), 1)
            if np.abs(step).max() < 0.02:
                break
        return logs

    def _descend(self, recorded, weights, first, tangent):
        base, starts, slopes, solutions = first, recorded, np.zeros((*recorded.shape, len(first))), []

        def residuals(change):
            is_first, guesses = not solutions, starts + slopes @ (first + change - base)
            guesses[:, : self.nx] = recorded[:, : self.nx]
            solutions.clear()
            for guess in guesses:
                solutions.append(self.solve(np.exp(first + change), guess))
                if not (is_first or self._solver.succeeded):
                    return np.full(recorded.size, np.inf)
            return ((np.array([z for z, _, _ in solutions]) - recorded) * weights).ravel()

        def jacobian(change):
            nonlocal base, starts, slopes
            base, starts = first + change, np.array([z for z, _, _ in solutions])
            slopes = np.array([tangent(np.exp(base), *solution) for solution in solutions]) * np.exp(base)
            return (slopes * weights[:, None]).reshape(recorded.size, -1)

        result = optimize.least_squares(residuals, 0 * first, jacobian, ftol=1e-6, xtol=1e-7, gtol=1e-6, max_nfev=100)
        return first + result.x, 2 * result.cost

    def fit(self, frame, noise):
        """The least loss. Many trials begin with a few, and a poor fit starts again from the recordings."""
        recorded = frame[self.problem.columns].to_numpy().reshape(frame["trial"].nunique(), -1)[:, : -self.nu]
        weights, tangent = (
            np.resize([1 / noise[name] for name in self.problem.columns], recorded.shape[1]),
            self._tangent(),
        )
        logs = self._from_dynamics(recorded, weights)
        if len(recorded) > 15:
            logs = self._descend(recorded[:: len(recorded) // 5], weights, logs, tangent)[0]
        for _ in range(3):
            logs, loss = self._descend(recorded, weights, logs, tangent)
            if loss < 2e-3 * recorded.size:
                break
        return loss
