"""The linearised optimality conditions of a family's instances: Newton steps, sensitivities and curvature."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import qr

from ioc_solvers.arrays import Array, largest, positive_or
from ioc_solvers.assembly import Derivatives
from ioc_solvers.family import Family

# Keeps the matrix regular when constraints repeat each other. It perturbs a step, never the solution.
_REGULARISATION = 1e-13
_PENALTIES = (1e8, 1e4)
_LARGEST_DENSE_CHECK = 3000
_BATCHED = 100  # larger instances go one at a time, by a factorisation that costs a fifth as much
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
            cap = 1e4 * positive_or(np.maximum(magnitude, largest(hessian * ~edge)), np.inf)
            hessian = np.where(edge, np.minimum(hessian, cap[:, None]), hessian)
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
        """Maps changes of stationarity and rows, (batch, sides, size + rows), to the steps that cancel them."""
        solve = self.factor_scaled(self._shifted(self.hessian, shift + _REGULARISATION**2), active, softness)
        factor = -self.equation_factor
        if self.family.has_inequalities:
            factor[:, self.family.size :] *= active
        into, back = factor[:, None, :], self.solution_scale[:, None, :]
        return lambda sides: solve(sides * into) * back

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

    def _penalised_is_definite(self, instances: Array, active: Array, shift: Array | float, penalty: float) -> Array:
        """H is positive definite on the null space of J exactly if H + ρ JᵀJ is, for a large enough ρ (Finsler)."""
        chosen = slice(None) if len(instances) == len(active) else instances
        hessian = self._shifted(self.hessian[chosen], shift)
        if not self.family.row_count:
            return self.family.kkt.has_inertia(hessian, 0)
        if (
            self.family.may_be_flat
            and self.family.size > _BATCHED
            and self.family.hessian.has_inertia(hessian, 0).all()
        ):
            return np.ones(len(hessian), bool)  # a convex program needs no products of its rows, which fill in
        condensed, jacobian = self.family.condensed, self._held(active)[chosen]
        products = jacobian.take(condensed.first, axis=1) * jacobian.take(condensed.second, axis=1)
        parts = [hessian, penalty * products]
        if len(condensed.border_rows):
            parts += [
                jacobian[:, condensed.border_entries],
                np.full((len(jacobian), len(condensed.border_rows)), -1 / penalty),
            ]
        return condensed.structure.has_inertia(np.concatenate(parts, axis=1), len(condensed.border_rows))

    def convexifying_shift(self, active: Array, previous: Array, softness: Array | None = None) -> Array:
        """The multiple of the identity that makes each reduced Hessian positive definite: zero where it is."""

        def definite(instances: Array, shift: Array | float, penalty: float) -> Array:
            # A soft row adds only its own stiffness.
            rows = active if softness is None else (1 + penalty * softness) ** -0.5
            return self._penalised_is_definite(instances, rows, shift, penalty)

        shift = np.zeros(len(active))
        pending = np.arange(len(active))
        for penalty in _PENALTIES[: 2 if self.family.row_count else 1]:
            if pending.size:
                pending = pending[~definite(pending, 0.0, penalty)]
        if not pending.size:
            return shift
        shift[pending] = np.where(previous[pending] > 0, np.maximum(previous[pending] / 6, 1e-9), 1e-5)
        while pending.size:
            pending = pending[~definite(pending, shift[pending], _PENALTIES[0]) & (shift[pending] < 1e4)]
            shift[pending] *= 6
        return 2 * shift  # a barely definite matrix gives an enormous step

    def curvature(self, active: Array) -> Array:
        """1 at a strict local minimum, −1 at a saddle or maximum, 0 where some feasible direction is flat."""
        signs = np.ones(len(active), int)
        pending = np.arange(len(active))
        for penalty in (1e4, 1e6, 1e8, 1e2) if self.family.row_count else (1.0,):
            if pending.size:
                # The margin exceeds the rounding in ρ JᵀJ, so a pass is a proof.
                margin = -max(_FLAT, 1e-14 * penalty)
                pending = pending[~self._penalised_is_definite(pending, active, margin, penalty)]
        if not pending.size:
            return signs
        if self.family.size > _LARGEST_DENSE_CHECK:
            signs[pending] = np.where(self._penalised_is_definite(pending, active, 1e-6, 1e8), 0, -1)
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
