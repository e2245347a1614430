"""Linear programs by HiGHS and convex quadratic ones by PIQP, with the instances of a family side by side."""

from typing import Any

import casadi as ca
import numpy as np
from scipy import sparse

from ioc_solvers import interrupts
from ioc_solvers.arrays import Array, largest, positive_or
from ioc_solvers.assembly import side_by_side
from ioc_solvers.family import Family, Iterates

_TIGHT = {"primal_feasibility_tolerance": 1e-9, "dual_feasibility_tolerance": 1e-10}
_JOINT_SIZE = 2000  # variables and rows. The simplex method is superlinear in the number of instances


def linear_program(
    cost: Array, matrix: Any, sides: Array, inequality: Array, bounds: Array, *, presolve: bool = True
) -> tuple[Array, Array] | None:
    """x and the multipliers of matrix · x = sides, or ≤ where `inequality` is set. None if there is no minimum."""
    from scipy.optimize import linprog

    interrupts.check()
    if not np.isfinite(cost.sum() + matrix.sum() + sides.sum()):
        return None
    rows = matrix[inequality], sides[inequality], matrix[~inequality], sides[~inequality]
    result = linprog(cost, *rows, bounds, options=_TIGHT | {"presolve": presolve})  # type: ignore[call-overload]
    if result.status:
        return None
    multipliers = np.zeros(len(sides))
    multipliers[inequality], multipliers[~inequality] = -result.ineqlin.marginals, -result.eqlin.marginals
    return result.x, multipliers


def _by_simplex(cost: Array, matrix: Any, sides: Array, inequality: Array) -> tuple[Array, Array] | None:
    """Inequalities in one variable go in as bounds, which cost the simplex method nothing."""
    single = np.flatnonzero(inequality & (np.diff(matrix.indptr) == 1))
    single = single[matrix.data[matrix.indptr[single]] != 0]
    columns, factors = (part[matrix.indptr[single]] for part in (matrix.indices, matrix.data))
    limits, rest = sides[single] / factors, np.delete(np.arange(len(sides)), single)
    bounds, upper = np.tile([-np.inf, np.inf], (len(cost), 1)), factors > 0
    np.maximum.at(bounds[:, 0], columns[~upper], limits[~upper])
    np.minimum.at(bounds[:, 1], columns[upper], limits[upper])
    if not (found := linear_program(cost, matrix[rest], sides[rest], inequality[rest], bounds, presolve=False)):
        return None
    multipliers, reduced = np.zeros(len(sides)), cost + found[1] @ matrix[rest]
    pressing = (limits == bounds[columns, upper.astype(int)]) & (reduced[columns] * factors < 0)
    shares = np.bincount(columns[pressing], minlength=len(cost)).clip(1)
    multipliers[rest], multipliers[single] = found[1], -(reduced / shares)[columns] / factors * pressing
    return found[0], multipliers


def _quadratic_program(
    hessian: Any, cost: Array, matrix: Any, sides: Array, inequality: Array
) -> tuple[Array, Array] | None:
    interrupts.check()
    h, a = (
        ca.DM(ca.Sparsity(part.shape[0], part.shape[1], part.indptr.tolist(), part.indices.tolist()), ca.DM(part.data))
        for part in (hessian.tocsc().sorted_indices(), matrix.tocsc().sorted_indices())
    )
    options: dict[str, Any] = {
        "error_on_fail": False,
        "piqp": {"verbose": False, "eps_abs": 1e-10, "eps_rel": 1e-11, "max_iter": 100},
    }
    solver = ca.conic("solver", "piqp", {"h": h.sparsity(), "a": a.sparsity()}, options)
    result = solver(h=h, g=cost, a=a, lba=np.where(inequality, -np.inf, sides), uba=sides)
    return (result["x"].full().ravel(), result["lam_a"].full().ravel()) if solver.stats()["success"] else None


def solve_programs(
    family: Family, scale: Array, parameters: Array, tilt: Array | None = None
) -> tuple[Iterates, Array]:
    """The solutions of a linear or quadratic family, and which instances have one. `tilt` is added to each gradient."""
    assembly, count, size, height = family.assembly, len(parameters), family.size, family.row_count
    at = assembly.derivatives(np.zeros((count, size)), parameters, np.zeros((count, height)))
    gradient = (at.gradient if tilt is None else at.gradient + tilt) * scale
    hessian = at.hessian * scale[assembly.hessian.rows] * scale[assembly.hessian.columns]
    cost_scale = positive_or(np.maximum(largest(gradient), largest(hessian)))[:, None]
    row_scale = positive_or(assembly.row_norms(at.jacobian, scale))
    jacobian = at.jacobian * scale[assembly.jacobian.columns] / row_scale[:, assembly.jacobian.rows]
    x, multipliers, solved = np.zeros((count, size)), np.zeros((count, height)), np.zeros(count, bool)
    groups = np.array_split(np.arange(count), min(count, 1 + count * (size + height) // _JOINT_SIZE))
    while groups:
        own = groups.pop()
        matrix, sides = (
            side_by_side(assembly.jacobian, jacobian[own], height, size),
            -(at.rows / row_scale)[own].ravel(),
        )
        cost, inequality = (gradient / cost_scale)[own].ravel(), np.tile(family.inequality, len(own))
        if family.is_linear:
            found = _by_simplex(cost, matrix, sides, inequality)
        else:
            upper = side_by_side(assembly.hessian, (hessian / cost_scale)[own], size, size)
            found = _quadratic_program(upper + sparse.triu(upper, 1).T, cost, matrix, sides, inequality)
        if found:
            x[own], multipliers[own], solved[own] = found[0].reshape(len(own), -1), found[1].reshape(len(own), -1), True
        elif len(own) > 1:
            groups += np.array_split(own, 2)
    slack = -at.rows / row_scale - assembly.times(jacobian, x)
    active = ~family.inequality | (slack < (1e-9 if family.is_linear else multipliers))
    return Iterates(x * scale, multipliers * active * cost_scale / row_scale, active), solved
