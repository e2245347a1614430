"""KKT systems with their rows folded into the Hessian, as H + Jᵀ W J.

For large weights W, that is positive definite exactly if H is on the null space of J (Finsler). On a band, the
Cholesky factor that proves it also gives Newton's step, for a quarter of the cost of the full system's LU.
"""

import numpy as np

from ioc_solvers.arrays import Array, largest
from ioc_solvers.cholesky import Bordered
from ioc_solvers.family import Family

_CONTRACTION = 1e-3  # of a step by its refinement, which then leaves an error of about the square of that
_CACHED = 30_000  # products that are made at a time, since more would fall out of the cache


class CondensedSystem:
    """In scaled units. A row's weight is 1 / (softness + 1 / penalty), and an inactive row has no entries."""

    def __init__(self, family: Family, hessian: Array, jacobian: Array, penalty: float, softness: Array | None) -> None:
        self._family, self._hessian, self._jacobian = family, hessian, jacobian
        self._penalty, layout = penalty, family.condensed
        self._weights: Array | float = penalty if softness is None else 1 / (softness + 1 / penalty)
        if softness is not None:
            jacobian = jacobian * np.sqrt(self._weights / penalty).take(family.assembly.jacobian.rows, axis=1)
        self._shift = np.full(len(hessian), np.nan)  # of each instance's factor
        self._matrices: Bordered | None = None
        if layout.structure.has_band and not len(layout.border_rows):
            count = max(_CACHED // (len(layout.first) + 1), 1)
            pieces = [slice(first, first + count) for first in range(0, len(hessian), count)]
            parts = [layout.structure.bordered(self._entries(hessian[each], jacobian[each])) for each in pieces]
            self._matrices = self._factors = Bordered(
                np.concatenate([part.bands for part in parts]), np.concatenate([part.border for part in parts])
            )
        else:
            self._values = self._entries(hessian, jacobian)

    def _entries(self, hessian: Array, jacobian: Array) -> Array:
        layout = self._family.condensed
        parts = [hessian, (self._penalty * jacobian).take(layout.first, axis=1)]
        parts[1] *= jacobian.take(layout.second, axis=1)
        if len(layout.border_rows):
            diagonal = np.full((len(jacobian), len(layout.border_rows)), -1 / self._penalty)
            parts += [jacobian[:, layout.border_entries], diagonal]
        return np.concatenate(parts, axis=1)

    def is_definite(self, instances: Array, shift: Array | float) -> Array:
        """With `shift` times the identity added. `solve` uses each instance's latest factor."""
        if not self._matrices:
            values, layout = self._values[instances], self._family.condensed
            values[:, self._family.hessian_diagonal] += np.reshape(shift, (-1, 1))
            return layout.structure.has_inertia(values, len(layout.border_rows))
        factors = self._matrices[instances]
        definite = factors.factor(shift)
        if len(instances) == len(self._shift):
            self._factors = factors
        else:
            self._factors[instances] = factors
        self._shift[instances] = np.where(definite, shift, np.nan)
        return definite

    def factor(self, shift: Array) -> bool:
        """Whether `solve` is ready for these shifts."""
        if not self._matrices:
            return False
        stale = np.flatnonzero(self._shift != shift)
        return not stale.size or bool(self.is_definite(stale, shift[stale]).all())

    def solve(self, sides: Array) -> Array:
        """One right side for each instance, with every row softened by 1 / penalty."""
        assembly, size = self._family.assembly, self._family.size
        pull = assembly.transposed_times(self._jacobian, self._weights * sides[:, size:])
        pull += sides[:, :size]
        if (places := self._family.condensed.structure.hubs_last) is None:
            step = self._factors.solve(pull)
        else:
            ordered = np.empty_like(pull)
            ordered[:, places] = pull
            step = self._factors.solve(ordered).take(places, axis=1)
        return np.concatenate([step, self._weights * (assembly.times(self._jacobian, step) - sides[:, size:])], axis=1)

    def solve_refined(self, sides: Array) -> Array | None:
        """Without that softening. None if the rows or the curvature are too near singular for it."""
        assembly, size, solution = self._family.assembly, self._family.size, self.solve(sides)
        step, duals = solution[:, :size], solution[:, size:]
        forces = assembly.hessian_times(self._hessian, step) + assembly.transposed_times(self._jacobian, duals)
        left = [sides[:, :size] - forces - self._shift[:, None] * step, -duals / self._penalty]
        correction = self.solve(np.concatenate(left, axis=1))
        error, length = (largest(each[:, :size]) + largest(each[:, size:]) * 1e-3 for each in (correction, solution))
        return solution + correction if (error <= _CONTRACTION * length).all() else None
