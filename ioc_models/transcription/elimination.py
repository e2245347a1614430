"""Removes linear equality constraints by moving to coordinates in their null space."""

from collections.abc import Sequence
from dataclasses import dataclass

import casadi as ca
import numpy as np
from scipy.linalg import lapack

from ioc_models.declaration.record import Constraint, stack
from ioc_models.errors import ModelError
from ioc_solvers import Array
from ioc_solvers.arrays import largest, positive_or
from ioc_solvers.compiled import Compiled, dense
from ioc_solvers.decompositions import null_space, row_inverse
from ioc_solvers.tape import SX_ARITHMETIC

_LARGEST = 400  # beyond this, a dense basis costs more than the constraints that it saves


@dataclass(frozen=True, eq=False)
class Reduction:
    """coefficients = inverse · sides(parameters) + basis · variables satisfies matrix · coefficients = sides."""

    variables: ca.SX
    coefficients: ca.SX
    basis: Array
    matrix: Array
    eliminated: Array
    inverse: Array
    sides: Compiled

    def applied(
        self, declared: ca.SX, cost: ca.SX, rows: ca.SX, constraints: Sequence[Constraint]
    ) -> tuple[ca.SX, ca.SX, list[Constraint]]:
        """The cost and the rows that are left, in the new variables, and those rows' constraints."""
        kept = np.flatnonzero(~self.eliminated).tolist()
        cost, rows = ca.substitute([cost, rows[kept, 0]], [declared], [self.coefficients])
        return cost, rows, [constraints[k] for k in kept]

    def expand(self, x: Array, parameters: Array) -> Array:
        return np.asarray(self.sides(parameters)[0] @ self.inverse.T + x @ self.basis.T)

    def reduce(self, coefficients: Array, parameters: Array, scale: Array) -> Array:
        """The nearest feasible point, with distances in units of `scale`."""
        projector = null_space(self.basis / scale[:, None], 1e-15)[1] / scale
        return np.asarray((coefficients - self.sides(parameters)[0] @ self.inverse.T) @ projector.T)

    def contradicted(self, parameters: Array) -> Array:
        """The trials in which constraints that repeat each other have different right sides."""
        if len(self.matrix) + self.basis.shape[1] == len(self.basis):
            return np.zeros(len(parameters), bool)
        sides = self.sides(parameters)[0]
        offset = sides @ self.inverse.T
        return np.asarray(
            largest(offset @ self.matrix.T - sides) > 1e-8 * largest(np.abs(offset) @ np.abs(self.matrix.T))
        )


def _solved_for_pivots(matrix: Array) -> tuple[Array, Array]:
    """A basis whose coordinates are some of the variables themselves, so that their units stay apart."""
    columns = positive_or(np.abs(matrix).max(axis=0))
    for _ in range(3):
        rows = positive_or(np.abs(matrix / columns).max(axis=1))
        columns = positive_or(np.abs(matrix / rows[:, None]).max(axis=0))
    balanced = matrix / rows[:, None] / columns
    factors, order, reflections = lapack.dgeqp3(balanced)[:3]
    order, rank = order - 1, np.count_nonzero(np.abs(factors.diagonal()) > 1e-11)
    orthogonal = lapack.dorgqr(factors[:, :rank], reflections[:rank])[0]
    inverse = np.zeros(matrix.shape[::-1])
    inverse[order[:rank]] = lapack.dtrtrs(factors[:rank, :rank], orthogonal.T)[0]
    free = np.sort(order[rank:])
    basis = np.eye(len(columns))[:, free] - inverse @ balanced[:, free]
    basis[np.abs(basis) < 1e-14] = 0.0
    return basis / columns[:, None] * columns[free], inverse / columns[:, None] / rows


def _orthonormal(matrix: Array) -> tuple[Array, Array]:
    """Gram-Schmidt keeps coefficients that no constraint couples apart, and the least-norm offset is smooth."""
    basis = _solved_for_pivots(matrix)[0]
    for _ in range(2 if basis.size else 0):
        basis = np.linalg.solve(np.linalg.cholesky(basis.T @ basis), basis.T).T
    basis[np.abs(basis) < 1e-15] = 0.0
    inverse = row_inverse(matrix)
    inverse[np.abs(inverse) < 1e-14 * np.abs(inverse).max(axis=0)] = 0.0
    return basis, inverse


def _steady_directions(
    jacobian: ca.SX, rows: ca.SX, coefficients: ca.SX, parameters: ca.SX, *, any_length: bool
) -> tuple[Array, Array, Array]:
    """Each row's gradient over its largest entry, where that entry is, and if the row is linear and keeps direction."""
    size, constant = coefficients.numel(), jacobian.is_constant()
    if constant:
        flat = np.array([ca.DM(jacobian).nonzeros()] * 2)
    else:
        # Two arbitrary sets of parameters show whether a gradient only changes in length, as with a trial's duration.
        probes = 0.5 + np.random.default_rng(0).random((2, parameters.numel()))
        flat = Compiled([coefficients, parameters], [jacobian])(np.zeros((2, size)), probes)[0]
    matrices = flat.reshape(2, size, -1).transpose(0, 2, 1)
    pivots = np.abs(matrices[0]).argmax(axis=1)
    with np.errstate(all="ignore"):
        directions = matrices / matrices[:, np.arange(len(pivots)), pivots][:, :, None]
        steady = (np.abs(directions[0] - directions[1]) <= 1e-13 * np.abs(directions[0])).all(axis=1)
    if not constant:
        steady &= ~np.array(ca.which_depends(rows, coefficients, 2, True))
        if parameters.numel() and not any_length:
            # A given factor on a row may be zero in some trial, which a duration never is.
            steady &= ~np.array(ca.which_depends(ca.sum2(jacobian), parameters, 1, True))
    return directions[0], pivots, steady


def eliminate(
    coefficients: ca.SX,
    rows: ca.SX,
    constraints: Sequence[Constraint],
    parameters: ca.SX,
    unknowns: int,
    *,
    orthonormal: bool,
) -> Reduction | None:
    """Eliminates the equalities that hold no unknown and whose gradient keeps its direction from trial to trial.

    `unknowns` counts the leading parameters that have to be looked for.
    """
    size = coefficients.numel()
    eliminated = np.array([not constraint.inequality for constraint in constraints], bool)
    if size > _LARGEST or not eliminated.any():
        return None
    jacobian = dense(ca.jacobian(rows, coefficients))
    directions, pivots, steady = _steady_directions(jacobian, rows, coefficients, parameters, any_length=orthonormal)
    eliminated &= steady
    if unknowns:
        eliminated &= ~np.array(ca.which_depends(rows, parameters[:unknowns, 0], 1, True))
    if not eliminated.any():
        return None
    chosen = np.flatnonzero(eliminated)
    matrix = directions[chosen]
    basis, inverse = (_orthonormal if orthonormal else _solved_for_pivots)(matrix)
    if not basis.shape[1]:
        remedy = "Raise the degree of the path" if orthonormal else "Remove a constraint, or add a variable"
        raise ModelError(f"The constraints fix everything, so the cost decides nothing. {remedy}.")
    lengths = jacobian.get(False, (pivots[chosen] * len(pivots) + chosen).tolist())
    sides = SX_ARITHMETIC["div"](
        SX_ARITHMETIC["neg"](rows[chosen.tolist(), 0]), lengths if lengths.is_column() else lengths.T
    )
    sides, variables = ca.substitute(sides, coefficients, ca.SX.zeros(size)), ca.SX.sym("free", basis.shape[1])
    expanded = ca.mtimes(ca.SX(np.hstack([inverse, basis])), stack([sides, variables]))  # products with zero vanish
    return Reduction(variables, expanded, basis, matrix, eliminated, inverse, Compiled([parameters], [sides]))
