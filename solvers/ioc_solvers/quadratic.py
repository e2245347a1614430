"""Small dense least-squares problems under linear constraints."""

from functools import lru_cache

import casadi as ca
import numpy as np

from ioc_solvers.arrays import Array
from ioc_solvers.decompositions import null_space, svd, unit_rows


@lru_cache(maxsize=64)
def _projector(size: int, rows: int) -> ca.Function:
    structure = {"h": ca.Sparsity.diag(size), "a": ca.Sparsity.dense(rows, size)}
    return ca.conic("projection", "daqp", structure, {"error_on_fail": False, "daqp": {"primal_tol": 1e-11}})


def _on_equalities(design: Array, target: Array, rows: Array, values: Array) -> tuple[Array, Array]:
    """The minimiser, and a basis of the feasible directions in which the objective's Hessian is the identity."""
    free, inverse = null_space(rows)
    particular = inverse @ values
    left, singular, right = svd(design @ free)
    directions = free @ right.T / singular
    return particular + directions @ (left.T @ (target - design @ particular)), directions


def least_squares(design: Array, target: Array, rows: Array, lower: Array, upper: Array) -> Array | None:
    """Minimise |design x − target| with lower ≤ rows x ≤ upper, or None if no x is feasible.

    The design must have full column rank.
    """
    rows, norms = unit_rows(rows)
    lower, upper = lower / norms, upper / norms
    equal = lower == upper
    x, directions = _on_equalities(design, target, rows[equal], lower[equal])

    def violation(point: Array) -> float:
        reached = rows @ point
        return float(np.maximum(lower - reached, reached - upper).max(initial=0) / (np.abs(point).max() + 1e-300))

    if violation(x) <= 1e-12:
        return x
    normals = rows @ directions
    lengths = np.linalg.norm(normals, axis=1)
    movable = ~equal & (lengths > 1e-12 * lengths.max())
    if movable.any():
        # In these coordinates the problem is a projection on a polyhedron.
        low, high = ((limit - rows @ x)[movable] / lengths[movable] for limit in (lower, upper))
        reach = max(low.max(), -high.min(), 1e-300)
        projection = _projector(directions.shape[1], int(movable.sum()))(
            h=ca.DM.eye(directions.shape[1]),
            a=normals[movable] / lengths[movable, None],
            lba=low / reach,
            uba=high / reach,
        )
        multipliers = np.zeros(len(rows))
        multipliers[movable] = projection["lam_a"].full().ravel()
        rough = x + reach * directions @ projection["x"].full().ravel()
        # Solving again on the active rows makes them hold to rounding.
        held = equal | (multipliers != 0)
        exact = _on_equalities(design, target, rows[held], np.where(multipliers > 0, upper, lower)[held])[0]
        x = exact if violation(exact) <= max(violation(rough), 1e-10) else rough
    return x if violation(x) <= 1e-5 or np.maximum(lower - rows @ x, rows @ x - upper).max() < 1e-9 else None
