"""What binds the unknowns of a fit: bounds, linear rows, and the user's relations and penalties."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from ioc_models.problem.population import Population
from ioc_solvers import Array, Assembly
from ioc_solvers.arrays import positive_or
from ioc_solvers.decompositions import free_directions
from ioc_solvers.quadratic import least_squares

_NO_PARAMETERS = np.zeros((1, 0))

# A simplex or a normalisation defines what the unknowns mean. A gauge only picks one among equivalent answers.
RowKind = Literal["simplex", "normalisation", "gauge", "convexity"]


@dataclass(frozen=True, eq=False)
class Restrictions:
    """lower ≤ values ≤ upper and row_lower ≤ matrix · values ≤ row_upper. `declared` holds the user's own terms."""

    lower: Array
    upper: Array
    matrix: Array
    row_lower: Array
    row_upper: Array
    kinds: Array
    declared: Assembly | None
    declared_inequality: Array
    population: Population | None = None

    def with_rows(self, kind: RowKind, matrix: Array, lower: Array | float, upper: Array | float) -> Restrictions:
        count = len(matrix)
        return replace(
            self,
            matrix=np.vstack([self.matrix, matrix]),
            row_lower=np.concatenate([self.row_lower, lower + np.zeros(count)]),
            row_upper=np.concatenate([self.row_upper, upper + np.zeros(count)]),
            kinds=np.concatenate([self.kinds, np.full(count, kind)]),
        )

    def keeping(self, rows: Array) -> Restrictions:
        parts = {name: getattr(self, name)[rows] for name in ("matrix", "row_lower", "row_upper", "kinds")}
        return replace(self, **parts)

    def holding(self, held: Array, values: Array) -> Restrictions:
        """With some unknowns fixed, and without the linear rows that hold those alone."""
        fixed = replace(self, lower=np.where(held, values, self.lower), upper=np.where(held, values, self.upper))
        return fixed.keeping((self.matrix[:, ~held] != 0).any(axis=1))

    def undeclared(self) -> Restrictions:
        return replace(self, declared=None, declared_inequality=np.zeros(0, bool), population=None)

    def allows(self, values: Array) -> bool:
        return bool(((self.lower <= values) & (values <= self.upper)).all()) and self.violation(values) <= 1e-11

    def penalty(self, values: Array) -> float:
        declared = float(self.declared.values(values[None], _NO_PARAMETERS)[0][0]) if self.declared else 0.0
        return declared + (self.population.penalty(values) if self.population else 0.0)

    def penalty_model(self, values: Array) -> tuple[Array, Array]:
        """Half the penalty's gradient and half its Hessian."""
        hessian = np.zeros((len(values), len(values)))
        assert self.declared is not None
        at = self.declared.derivatives(values[None], _NO_PARAMETERS, np.zeros((1, self.declared.row_count)))
        rows, columns = self.declared.hessian.rows, self.declared.hessian.columns
        hessian[rows, columns] = hessian[columns, rows] = at.hessian[0] / 2
        return np.nan_to_num(at.gradient[0] / 2, posinf=1e12, neginf=-1e12), np.nan_to_num(hessian, posinf=0, neginf=0)

    def rows_at(self, values: Array) -> tuple[Array, Array, Array]:
        """Linear rows, then the user's relations linearised: lower ≤ matrix · step ≤ upper."""
        reached = self.matrix @ values
        matrix, lower, upper = self.matrix, self.row_lower - reached, self.row_upper - reached
        if self.declared is None or not self.declared.row_count:
            return matrix, lower, upper
        at = self.declared.derivatives(values[None], _NO_PARAMETERS)
        jacobian = np.zeros((self.declared.row_count, len(values)))
        jacobian[self.declared.jacobian.rows, self.declared.jacobian.columns] = at.jacobian[0]
        least = np.where(self.declared_inequality, -np.inf, -at.rows[0])
        return np.vstack([matrix, jacobian]), np.append(lower, least), np.append(upper, -at.rows[0])

    def step(
        self, values: Array, scale: Array, design: Array, target: Array, room: tuple[Array, Array] | None = None
    ) -> Array | None:
        """The allowed new values that minimise |design · (scale · step) − target|. `room` narrows the bounds."""
        lower, upper = room or (self.lower, self.upper)
        matrix, least, most = self.rows_at(values)
        bounded = np.isfinite(lower) | np.isfinite(upper)
        rows = np.vstack([matrix / scale, np.eye(len(values))[bounded]])
        least, most = (np.append(a, ((b - values) * scale)[bounded]) for a, b in ((least, lower), (most, upper)))
        step = least_squares(design, target, rows, least, most)
        if step is None:
            return None
        moved = values + step / scale
        rounding = 1e-12 * (np.abs(step).max() / scale + np.abs(values))
        return np.where(moved - lower <= rounding, lower, np.where(upper - moved <= rounding, upper, moved))

    def violation(self, values: Array) -> float:
        """The worst violation of a row, relative to the size of its terms."""
        if not len(self.matrix) + self.declared_inequality.size:
            return 0.0
        matrix, lower, upper = self.rows_at(values)
        size = np.abs(matrix) @ (np.abs(values) + 1e-9) + 1e-300
        return max(float((np.maximum(lower, -upper) / size).max()), 0.0)

    def nearest(self, values: Array, scale: Array) -> Array | None:
        """An allowed point close to these values, or None if there seems to be none."""
        values = np.clip(values, self.lower, self.upper)
        for _ in range(30):
            if self.violation(values) <= 1e-11:
                return values
            moved = self.step(values, scale, np.eye(len(values)), np.zeros(len(values)))
            if moved is None:
                return None
            values = moved
        return values if self.violation(values) <= 1e-6 else None

    def clipped(self, values: Array, ends: Array) -> Array:
        """Each unknown's end of an interval, cut off where no allowed values reach it."""
        ends = ends.clip(self.lower, self.upper)
        ends = np.where(self.matrix[self.kinds == "simplex"].any(axis=0), np.minimum(ends, 1.0), ends)
        related = np.unique(self.declared.jacobian.columns) if self.declared else np.zeros(0, int)
        for k in related[np.isfinite(ends[related])]:
            own = np.arange(len(values)) == k
            scale = np.where(own, 1.0, 1e-4) / positive_or(np.maximum(np.abs(values), np.abs(ends - values)))
            if (reached := self.nearest(np.where(own, ends, values), scale)) is not None:
                ends[k] = reached[k]
        return np.asarray(ends)

    def equalities(self, values: Array, *, gauges: bool = False) -> Array:
        """The normals of what always holds exactly."""
        matrix, lower, upper = self.rows_at(values)
        kept = lower == upper
        kept[: len(self.kinds)] &= gauges | (self.kinds != "gauge")
        return np.concatenate([matrix[kept], np.eye(len(values))[self._fixed]]) if self._fixed.any() else matrix[kept]

    @cached_property
    def pinned(self) -> Array:
        """The unknowns whose scale a bound or a normalisation fixes."""
        return np.asarray(self._fixed | self.matrix[self.kinds == "normalisation"].any(axis=0))

    @cached_property
    def _fixed(self) -> Array:
        return np.asarray(self.lower == self.upper)

    @cached_property
    def _linear_equalities(self) -> Array:
        return np.asarray(self.matrix[self.row_lower == self.row_upper])

    def free_directions(self, scale: Array) -> Array:
        """An orthonormal basis of the scaled steps that keep the linear equalities and the fixed unknowns."""
        if not self._fixed.any():
            return free_directions(self._linear_equalities / scale)
        moving = free_directions((self._linear_equalities / scale)[:, ~self._fixed])
        basis = np.zeros((len(scale), moving.shape[1]))
        basis[~self._fixed] = moving
        return basis
