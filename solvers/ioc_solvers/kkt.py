"""The linearised optimality conditions of a family's instances: Newton steps, sensitivities and curvature."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.linalg import qr

from ioc_solvers.arrays import Array, largest, positive_or
from ioc_solvers.assembly import Derivatives
from ioc_solvers.condensed import CondensedSystem
from ioc_solvers.family import Family

# Keeps the matrix regular when constraints repeat each other. It perturbs a step, never the solution.
_REGULARISATION = 1e-13
_PENALTIES = (1e8, 1e4)
_LARGEST_DENSE_CHECK = 3000
_BATCHED = 100  # larger instances go one at a time, by a factorisation that costs a fifth as much
_CONDENSED_FROM = 20_000  # entries of the band, below which LU costs less than the calls that a refinement makes
_USUAL_BAND = 48  # a hub makes the stated width meaningless
_FLAT = 1e-13
# Makes a step unique along the directions in which a minimum is not. It too leaves the solution as it is.
_PROXIMAL = 1e-8


class KktSystem:
    """Derivatives at one point per instance, in units where variables, rows and cost are all of order one."""

    def __init__(self, family: Family, scale: Array, x: Array, derivatives: Derivatives) -> None:
        assembly = family.assembly
        self.family = family
        self.scale = scale
        self.derivatives = derivatives
        hessian = derivatives.hessian * (scale[assembly.hessian.rows] * scale[assembly.hessian.columns])
        magnitude = largest(derivatives.gradient * scale)
        if family.bounded:
            # The curvature of x log x is infinite on its bound, and would make all the rest look flat.
            edge = np.zeros(hessian.shape, bool)
            edge[:, family.hessian_diagonal] = np.minimum(x - family.lower, family.upper - x) < 1e-12 * scale
            cap = 1e4 * positive_or(np.maximum(magnitude, largest(hessian * ~edge)), np.inf)[:, None]
            hessian = np.where(edge, np.minimum(hessian, cap), hessian)
        magnitude = np.maximum(magnitude, largest(hessian))
        self.cost_scale = positive_or(magnitude)
        cost_scale, total = self.cost_scale[:, None], magnitude + derivatives.cost
        self.hessian, self.equation_factor = hessian / cost_scale, scale / cost_scale
        if family.unbent.size:
            self.hessian[:, family.hessian_diagonal[family.unbent]] += _PROXIMAL
        self.jacobian, self.row_scale = derivatives.jacobian, derivatives.rows
        if family.row_count:
            jacobian = derivatives.jacobian * scale[assembly.jacobian.columns]
            norms = np.sqrt(assembly.sum_by_row(jacobian * jacobian))
            total += largest(norms + derivatives.rows)
            # The gradient of a limit on a squared speed vanishes at rest, where the row's size is its slack.
            self.row_scale = positive_or(
                np.maximum(norms, -1e-2 * derivatives.rows * family.inequality) if family.has_inequalities else norms
            )
            self.jacobian = jacobian / self.row_scale.take(assembly.jacobian.rows, axis=1)
            self.equation_factor = np.concatenate([self.equation_factor, 1 / self.row_scale], axis=1)
        self.finite = np.isfinite(total)
        if not self.finite.all():
            self.hessian[~self.finite] = 0.0
            self.hessian[np.ix_(~self.finite, family.hessian_diagonal)] = 1.0
            self.jacobian[~self.finite] = 0.0
        self.solution_scale = self.equation_factor * cost_scale
        self.multiplier_scale = self.solution_scale[:, family.size :]

    def _held(self, active: Array) -> Array:
        if not self.family.has_inequalities:
            return np.asarray(self.jacobian)
        return np.asarray(self.jacobian * active.take(self.family.assembly.jacobian.rows, axis=1))

    def _shifted(self, hessian: Array, shift: Array | float) -> Array:
        shift = shift if isinstance(shift, float) else shift[:, None]
        if hessian.shape[1] == self.family.size:
            return np.asarray(hessian + shift)
        shifted = hessian.copy()
        shifted[:, self.family.hessian_diagonal] += shift
        return shifted

    def factor_scaled(self, hessian: Array, active: Array, softness: Array | float = 0.0) -> Callable[[Array], Array]:
        """Solves [[hessian, Jᵀ], [J, −softness]] in scaled units. Inactive rows are cut off from the rest."""
        if not self.family.row_count:
            return self.family.kkt.factor(hessian)
        diagonal = np.where(active, -_REGULARISATION - softness, -1.0)
        return self.family.kkt.factor(np.concatenate([hessian, self._held(active), diagonal], axis=1))

    def factor(
        self, active: Array, shift: Array | float = 0.0, softness: Array | float = 0.0
    ) -> Callable[[Array], Array]:
        """Maps changes of stationarity and rows, (batch, sides, size + rows), to the steps that cancel them.

        The work waits for the first call.
        """
        lu = cache(
            lambda: self.factor_scaled(self._shifted(self.hessian, shift + _REGULARISATION**2), active, softness)
        )
        into, back = self._into_scaled(active)[:, None, :], self.solution_scale[:, None, :]
        return lambda sides: lu()(sides * into) * back

    def _into_scaled(self, active: Array) -> Array:
        factor = -self.equation_factor
        if self.family.has_inequalities:
            factor[:, self.family.size :] *= active
        return factor

    def flat_direction(self, active: Array) -> Array:
        """A mix of the moves that neither the cost nor these rows resist, of about one scale, or else next to zero."""
        family, solve = self.family, self.factor_scaled(self.hessian, active)
        move = np.tile(np.random.default_rng(0).normal(size=family.size + family.row_count), (len(active), 1, 1))
        for _ in range(3):  # inverse iteration, under which only what the proximal term alone holds keeps its length
            sides = np.zeros_like(move)
            sides[:, :, family.unbent] = _PROXIMAL * move[:, :, family.unbent]
            move = solve(sides)
        return np.asarray(move[:, 0, : family.size] * self.scale)

    def residual(self, multipliers: Array) -> Array:
        """Stationarity, then the rows."""
        at = self.derivatives
        if not self.family.row_count:
            return at.gradient
        return np.concatenate(
            [at.gradient + self.family.assembly.transposed_times(at.jacobian, multipliers), at.rows], 1
        )

    def condensed(self, active: Array, softness: Array | None = None) -> CondensedSystem:
        return CondensedSystem(self.family, self.hessian, self._held(active), _PENALTIES[0], softness)

    def step_by(
        self, condensed: CondensedSystem, active: Array, residual: Array, *, refined: bool = True
    ) -> Array | None:
        """The step that cancels a residual, from a factored `condensed`. None if that is too inexact."""
        sides = residual * self._into_scaled(active)
        solution = condensed.solve_refined(sides) if refined else condensed.solve(sides)
        return None if solution is None else solution * self.solution_scale

    def least_squares_multipliers(self, multipliers: Array) -> Array:
        """The change in those of the equalities that leaves the least of the Lagrangian's gradient."""
        family, equalities = self.family, np.broadcast_to(~self.family.inequality, multipliers.shape)
        identity, sides = np.zeros_like(self.hessian), self.residual(multipliers) * self._into_scaled(equalities)
        identity[:, family.hessian_diagonal], sides[:, family.size :] = 1.0, 0.0
        condensed = CondensedSystem(family, identity, self._held(equalities), _PENALTIES[0], None)
        if condensed.factor(np.zeros(len(sides))):
            solution = condensed.solve(sides)
        else:
            solution = self.factor_scaled(identity, equalities)(sides[:, None])[:, 0]
        return np.asarray((solution * self.solution_scale)[:, family.size :])

    def _is_definite(
        self, instances: Array, active: Array, shift: Array | float, penalty: float, softness: Array | None = None
    ) -> Array:
        """Whether the shifted Hessian is, on the null space of the active rows. A soft row adds only its stiffness."""
        family, chosen = self.family, slice(None) if len(instances) == len(active) else instances
        hessian = self.hessian[chosen]
        if not family.row_count:
            return family.kkt.has_inertia(self._shifted(hessian, shift), 0)
        if self._may_be_convex and family.hessian.has_inertia(self._shifted(hessian, shift), 0).all():
            return np.ones(len(hessian), bool)  # a convex program needs no products of its rows, which fill in
        softness = None if softness is None else softness[chosen]
        condensed = CondensedSystem(family, hessian, self._held(active)[chosen], penalty, softness)
        return condensed.is_definite(np.arange(len(hessian)), shift)

    @property
    def _may_be_convex(self) -> bool:
        return self.family.may_be_flat and self.family.size > _BATCHED

    def convexified(
        self, active: Array, previous: Array, softness: Array | None = None
    ) -> tuple[Array, CondensedSystem | None]:
        """The multiple of the identity that makes each reduced Hessian positive definite: zero where it is.

        The factors that show it come too, where a step by them is much quicker than one by `factor`.
        """
        kept = self.condensed(active, softness) if self.family.row_count and not self._may_be_convex else None

        def definite(instances: Array, shift: Array | float) -> Array:
            if kept:
                return kept.is_definite(instances, shift)
            return self._is_definite(instances, active, shift, _PENALTIES[0], softness)

        shift = np.zeros(len(active))
        pending = np.flatnonzero(~definite(np.arange(len(active)), 0.0))
        if pending.size and self.family.row_count:
            pending = pending[~self._is_definite(pending, active, 0.0, _PENALTIES[1], softness)]
        if pending.size:
            shift[pending] = np.where(previous[pending] > 0, np.maximum(previous[pending] / 6, 1e-9), 1e-5)
            while pending.size:
                pending = pending[~definite(pending, shift[pending]) & (shift[pending] < 1e4)]
                shift[pending] *= 6
            shift *= 2  # a barely definite matrix gives an enormous step
        worth = (
            kept and len(active) * self.family.kkt.size * min(self.family.kkt.bandwidth, _USUAL_BAND) > _CONDENSED_FROM
        )
        return shift, kept if kept and worth and kept.factor(shift) else None

    def curvature(self, active: Array) -> Array:
        """1 at a strict local minimum, −1 at a saddle or maximum, 0 where some feasible direction is flat."""
        signs = np.ones(len(active), int)
        pending = np.arange(len(active))
        for penalty in (1e4, 1e6, 1e8, 1e2) if self.family.row_count else (1.0,):
            if pending.size:
                # The margin exceeds the rounding in ρ JᵀJ, so a pass is a proof.
                margin = -max(_FLAT, 1e-14 * penalty)
                pending = pending[~self._is_definite(pending, active, margin, penalty)]
        if not pending.size:
            return signs
        if self.family.size > _LARGEST_DENSE_CHECK:
            signs[pending] = np.where(self._is_definite(pending, active, 1e-6, 1e8), 0, -1)
            return signs
        for chunk in np.array_split(pending, 1 + len(pending) * self.family.kkt.size**2 // 10**7):
            if chunk.size:
                least = self._least_reduced_eigenvalue(chunk, active)
                signs[chunk] = np.where(least > _FLAT, 1, np.where(least < -1e-10, -1, 0))
        return signs

    def _least_reduced_eigenvalue(self, instances: Array, active: Array) -> Array:
        assembly, size = self.family.assembly, self.family.size
        hessian = np.zeros((len(instances), size, size))
        hessian[:, assembly.hessian.rows, assembly.hessian.columns] = self.hessian[instances]
        hessian[:, assembly.hessian.columns, assembly.hessian.rows] = self.hessian[instances]
        if not assembly.row_count:
            return np.asarray(np.linalg.eigvalsh(hessian)[:, 0])
        jacobian = np.zeros((len(instances), assembly.row_count, size))
        jacobian[:, assembly.jacobian.rows, assembly.jacobian.columns] = self._held(active)[instances]
        if size > _BATCHED:
            return np.array([_least_on_null_space(*pair) for pair in zip(hessian, jacobian)])
        _, singular, directions = np.linalg.svd(jacobian, full_matrices=False)
        normal = directions * (singular > 1e-10)[:, :, None]
        blocked = normal.transpose(0, 2, 1) @ normal
        free = np.eye(size) - blocked
        return np.asarray(np.linalg.eigvalsh(free @ hessian @ free + blocked)[:, 0])


def _least_on_null_space(hessian: Array, jacobian: Array) -> float:
    basis, triangle, _ = qr(jacobian[jacobian.any(axis=1)].T, pivoting=True)
    free = basis[:, np.count_nonzero(np.abs(triangle.diagonal()) > 1e-10) :]
    return float(np.linalg.eigvalsh(free.T @ hessian @ free).min(initial=1.0))
