"""Many instances of one NLP that differ only in their parameters."""

from dataclasses import dataclass, fields
from functools import cached_property

import casadi as ca
import numpy as np

from ioc_solvers.arrays import Array
from ioc_solvers.assembly import Assembly, Pattern
from ioc_solvers.factor import SymmetricStructure
from ioc_solvers.nlp import Nlp

# A constraint on more variables than this would fill the matrix of the curvature test, so it stays a border.
_DENSE_ROW = 200


@dataclass(frozen=True, eq=False)
class Iterates:
    """A primal-dual point for each instance. `active` marks the rows that hold as equalities."""

    x: Array
    multipliers: Array
    active: Array

    def __getitem__(self, instances: Array) -> Iterates:
        return Iterates(self.x[instances], self.multipliers[instances], self.active[instances])

    def with_instances(self, instances: Array, others: Iterates) -> Iterates:
        parts = [getattr(self, part.name).copy() for part in fields(self)]
        for values, part in zip(parts, fields(self)):
            values[instances] = getattr(others, part.name)
        return Iterates(*parts)


@dataclass(frozen=True, eq=False)
class Condensed:
    """The structure of H + ρ JᵀJ: which pairs of Jacobian entries multiply, and which rows stay as a border."""

    structure: SymmetricStructure
    first: Array
    second: Array
    border_entries: Array
    border_rows: Array


@dataclass(frozen=True, eq=False)
class Family:
    """Minimise the cost subject to rows = 0, or rows ≤ 0 where `inequality` is set.

    `lower` and `upper` repeat the constant bounds that the rows hold, so that no function is evaluated outside them.
    With `may_be_flat`, a minimum need not be unique in the variables that nothing is curved in.
    """

    assembly: Assembly
    inequality: Array
    lower: Array
    upper: Array
    may_be_flat: bool = False

    @cached_property
    def size(self) -> int:
        return self.assembly.size

    @cached_property
    def row_count(self) -> int:
        return self.assembly.row_count

    @cached_property
    def has_inequalities(self) -> bool:
        return bool(self.inequality.any())

    @cached_property
    def bounded(self) -> bool:
        return bool(np.isfinite(self.lower).any() or np.isfinite(self.upper).any())

    def inside(self, x: Array, scale: Array) -> Array:
        """The nearest point a hair inside the bounds, where a power or a logarithm still has derivatives."""
        return np.clip(x, self.lower + 1e-13 * scale, self.upper - 1e-13 * scale) if self.bounded else x

    def leaves_a_bound(self, x: Array, step: Array) -> Array:
        """Which instances have a step that more than doubles some variable's distance from its bound."""
        return np.asarray(((step > 1.5 * (x - self.lower)) | (-step > 1.5 * (self.upper - x))).any(axis=1))

    def violation(self, rows: Array) -> Array:
        return np.where(self.inequality, np.maximum(rows, 0), np.abs(rows))

    @cached_property
    def is_linear(self) -> bool:
        return not any(pattern.kernel.second.rows.size for pattern in self.assembly.patterns)

    @cached_property
    def is_quadratic(self) -> bool:
        return self.has_linear_rows and all(
            ca.is_quadratic(p.kernel.cost, p.kernel.variables) for p in self.assembly.patterns
        )

    @cached_property
    def has_linear_rows(self) -> bool:
        return all(ca.is_linear(pattern.kernel.rows, pattern.kernel.variables) for pattern in self.assembly.patterns)

    @cached_property
    def hessian(self) -> SymmetricStructure:
        return SymmetricStructure(self.assembly.hessian.rows, self.assembly.hessian.columns, np.arange(self.size))

    @cached_property
    def unbent(self) -> Array:
        """The variables that a minimum may be flat in."""
        flags = np.full(self.size, self.may_be_flat)
        for pattern in self.assembly.patterns if self.may_be_flat else ():
            flags[pattern.variables[:, np.append(pattern.kernel.second.rows, pattern.kernel.second.columns)]] = False
        return np.flatnonzero(flags)

    def start(self, x: Array) -> Iterates:
        return Iterates(x, np.zeros((len(x), self.row_count)), (~self.inequality)[None].repeat(len(x), axis=0))

    @cached_property
    def hessian_diagonal(self) -> Array:
        return np.flatnonzero(self.assembly.hessian.rows == self.assembly.hessian.columns)

    @cached_property
    def kkt(self) -> SymmetricStructure:
        """Hessian, Jacobian, then a diagonal for the rows. Each row sits amid the variables that it holds."""
        hessian, jacobian = self.assembly.hessian, self.assembly.jacobian
        first, last = np.full(self.row_count, self.size), np.zeros(self.row_count, int)
        counts = np.bincount(jacobian.columns, minlength=self.size)
        local = counts[jacobian.columns] <= 8 + 4 * np.median(counts)  # a duration says nothing of where a row belongs
        np.minimum.at(first, jacobian.rows[local], jacobian.columns[local])
        np.maximum.at(last, jacobian.rows[local], jacobian.columns[local])
        order = np.argsort(np.append(np.arange(self.size), (first + last) / 2), kind="stable")
        diagonal = self.size + np.arange(self.row_count)
        rows = np.concatenate([hessian.rows, self.size + jacobian.rows, diagonal])
        return SymmetricStructure(rows, np.concatenate([hessian.columns, jacobian.columns, diagonal]), order)

    @cached_property
    def condensed(self) -> Condensed:
        hessian, jacobian = self.assembly.hessian, self.assembly.jacobian
        lengths = np.bincount(jacobian.rows, minlength=self.row_count)
        dense = lengths > _DENSE_ROW
        by_row = np.argsort(jacobian.rows, kind="stable")
        border, kept = by_row[dense[jacobian.rows[by_row]]], by_row[~dense[jacobian.rows[by_row]]]
        # Entry k pairs with itself and with the later entries of its row.
        partners = np.cumsum(lengths * ~dense)[jacobian.rows[kept]] - np.arange(len(kept))
        left = np.repeat(np.arange(len(kept)), partners)
        right = left + np.arange(len(left)) - np.repeat(np.cumsum(partners) - partners, partners)
        first, second = kept[left], kept[right]
        place = self.size + np.cumsum(dense) - 1
        rows = np.concatenate([hessian.rows, jacobian.columns[first], place[jacobian.rows[border]], place[dense]])
        columns = np.concatenate([hessian.columns, jacobian.columns[second], jacobian.columns[border], place[dense]])
        structure = SymmetricStructure(rows, columns, np.arange(self.size + int(dense.sum())))
        return Condensed(structure, first, second, border, np.flatnonzero(dense))

    def as_nlp(self, parameters: Array, scale: Array, row_scale: Array, cost_scale: float) -> Nlp:
        """The given instances side by side, as one NLP."""
        count = len(parameters)
        offsets = np.arange(count)[:, None, None]
        patterns = []
        for pattern in self.assembly.patterns:
            variables, rows = pattern.variables + offsets * self.size, pattern.rows + offsets * self.row_count
            data = pattern.inputs(np.zeros((count, self.size)), parameters)[1]
            shape = (len(data), -1)
            patterns.append(Pattern(pattern.kernel, variables.reshape(shape), data, rows.reshape(shape)))
        return Nlp(
            Assembly(patterns, count * self.size, count * self.row_count),
            lower=np.tile(self.lower, count),
            upper=np.tile(self.upper, count),
            row_lower=np.tile(np.where(self.inequality, -np.inf, 0.0), count),
            row_upper=np.zeros(count * self.row_count),
            scale=np.tile(scale, count),
            row_scale=row_scale.ravel(),
            cost_scale=cost_scale,
        )
