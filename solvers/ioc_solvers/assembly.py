"""Patterns, and their sum into sparse derivatives, for one problem or a batch of problems of one shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ioc_solvers.arrays import Array, Scatter, flat_index, join
from ioc_solvers.kernel import Kernel


@dataclass(frozen=True, eq=False)
class Pattern:
    """A kernel, repeated. Row r of each array belongs to repeat r.

    `variables` picks the kernel's variables, and `rows` names the constraints that its rows are added to.
    The kernel's data are the problem's parameters, if it has any, followed by a row of `data`.
    `parameters` picks some of those for each repeat. The ones that derivatives are taken by must keep their places.
    """

    kernel: Kernel
    variables: Array
    data: Array
    rows: Array
    parameters: Array | None = None

    @cached_property
    def _is_whole(self) -> bool:
        """Whether it occurs once, on the first variables in their order."""
        in_order = len(self.variables) == 1 and self.variables[0].tolist() == list(range(self.variables.size))
        return in_order and not self.data.size

    def inputs(self, x: Array, parameters: Array) -> tuple[Array, Array]:
        """The kernel's arguments for every repeat in every problem of a batch."""
        count, repeats = len(x), len(self.variables)
        if self.parameters is not None:
            data = np.hstack(
                [parameters[:, self.parameters].reshape(count * repeats, -1), np.tile(self.data, (count, 1))]
            )
            return x[:, self.variables].reshape(count * repeats, -1), data
        if self._is_whole and x.shape[1] == self.variables.size:
            return x, parameters
        variables = x.take(self.variables.ravel(), axis=1).reshape(count * repeats, self.variables.shape[1])
        if repeats == 1 and not self.data.size:
            return variables, parameters
        if count == 1 and not parameters.size:
            return variables, self.data
        width = parameters.shape[1]
        data = np.empty((count, repeats, width + self.data.shape[1]))
        data[:, :, :width] = parameters[:, None, :]
        data[:, :, width:] = self.data
        return variables, data.reshape(count * repeats, data.shape[2])

    def pick_rows(self, values: Array) -> Array:
        return values.take(self.rows.ravel(), axis=1).reshape(len(values) * len(self.rows), self.rows.shape[1])


class SparseSum:
    """The distinct entries of a matrix in column-major order, and the sum of contributions into them."""

    def __init__(self, rows: Array, columns: Array, height: int, always: Array | None = None) -> None:
        keys = columns * height + rows
        keys = keys if always is None else np.concatenate([keys, always])
        order = keys.argsort(kind="stable")
        ordered, new, position = keys[order], np.ones(len(keys), bool), np.empty(len(keys), int)
        np.not_equal(ordered[1:], ordered[:-1], out=new[1:])
        distinct, position[order] = ordered[new], new.cumsum() - 1
        self.columns, self.rows = np.divmod(distinct, max(height, 1))
        self.add = Scatter(position[: len(rows)], len(distinct))


def side_by_side(structure: SparseSum, values: Array, height: int, width: int) -> Any:
    """A block-diagonal matrix from each instance's nonzeros."""
    offsets = np.arange(len(values))[:, None]
    places = (structure.rows + height * offsets).ravel(), (structure.columns + width * offsets).ravel()
    return sparse.csr_array((values.ravel(), places), shape=(len(values) * height, len(values) * width))


@dataclass
class Derivatives:
    """One row for each problem of a batch. The matrices are given by their nonzeros."""

    cost: Array
    rows: Array
    gradient: Array
    jacobian: Array
    hessian: Array


class Assembly:
    """Sums patterns into a cost and `row_count` constraints of `size` variables.

    The Hessian's structure always has the diagonal, and with `dense` the whole upper triangle.
    `extra` names further entries of it, each as column · size + row.
    """

    def __init__(
        self, patterns: Sequence[Pattern], size: int, row_count: int, *, dense: bool = False, extra: Array | None = None
    ) -> None:
        self.patterns = tuple(patterns)
        self.size = size
        self.row_count = row_count
        self._dense, self._extra = dense, np.zeros(0, int) if extra is None else extra
        self._add_rows = Scatter(flat_index([pattern.rows for pattern in patterns]), row_count)
        self._add_gradient = Scatter(flat_index([pattern.variables for pattern in patterns]), size)
        self._by_parameters: dict[int, Scatter] = {}

    @cached_property
    def jacobian(self) -> SparseSum:
        rows = flat_index([p.rows[:, p.kernel.jacobian_entries[0]] for p in self.patterns])
        columns = flat_index([p.variables[:, p.kernel.jacobian_entries[1]] for p in self.patterns])
        return SparseSum(rows, columns, self.row_count)

    @cached_property
    def _hessian(self) -> tuple[SparseSum, Array]:
        first = flat_index([p.variables[:, p.kernel.second.rows] for p in self.patterns])
        second = flat_index([p.variables[:, p.kernel.second.columns] for p in self.patterns])
        off_diagonal = flat_index(
            [np.tile(p.kernel.second.rows != p.kernel.second.columns, len(p.variables)) for p in self.patterns]
        )
        indices = np.arange(self.size)
        rows, columns = np.nonzero(indices[:, None] <= indices) if self._dense else (indices, indices)
        always = np.append(columns * self.size + rows, self._extra)
        total = SparseSum(np.minimum(first, second), np.maximum(first, second), self.size, always)
        # Where a repeat picks one variable twice, an entry and its mirror image both land on the diagonal.
        return total, np.flatnonzero((first == second) & (off_diagonal > 0))

    @property
    def hessian(self) -> SparseSum:
        return self._hessian[0]

    @cached_property
    def sum_by_row(self) -> Scatter:
        return Scatter(self.jacobian.rows, self.row_count)

    @cached_property
    def sum_by_column(self) -> Scatter:
        return Scatter(self.jacobian.columns, self.size)

    def times(self, jacobian: Array, x: Array) -> Array:
        return self.sum_by_row(jacobian * x.take(self.jacobian.columns, axis=1))

    def transposed_times(self, jacobian: Array, multipliers: Array) -> Array:
        if not self.row_count:
            return np.zeros((len(jacobian), self.size))
        return self.sum_by_column(jacobian * multipliers.take(self.jacobian.rows, axis=1))

    @cached_property
    def _sum_of_both_triangles(self) -> tuple[Scatter, Array, Array]:
        rows, columns = self.hessian.rows, self.hessian.columns
        mirrored = np.flatnonzero(rows != columns)
        entries = np.append(np.arange(len(rows)), mirrored)
        return Scatter(np.append(rows, columns[mirrored]), self.size), entries, np.append(columns, rows[mirrored])

    def hessian_times(self, hessian: Array, x: Array) -> Array:
        total, entries, columns = self._sum_of_both_triangles
        return total(hessian.take(entries, axis=1) * x.take(columns, axis=1))

    def row_norms(self, jacobian: Array, scale: Array) -> Array:
        return np.asarray(np.sqrt(self.sum_by_row((jacobian * scale[self.jacobian.columns]) ** 2)))

    def _sums(self, results: list[list[Array]], count: int) -> tuple[Array, Array]:
        costs = join([result[0] for result in results], count)
        total = costs[:, 0] if costs.shape[1] == 1 else costs @ np.ones(costs.shape[1])
        return total, self._add_rows(join([result[1] for result in results], count))

    def values(self, x: Array, parameters: Array) -> tuple[Array, Array]:
        """The cost and the constraints."""
        return self._sums([p.kernel.values(*p.inputs(x, parameters)) for p in self.patterns], len(x))

    def derivatives(self, x: Array, parameters: Array, multipliers: Array | None = None) -> Derivatives:
        """First derivatives and, given multipliers, the Hessian of the Lagrangian."""
        count = len(x)
        results = []
        for pattern in self.patterns:
            variables, data = pattern.inputs(x, parameters)
            if multipliers is None:
                results.append(pattern.kernel.first(variables, data))
            else:
                results.append(pattern.kernel.second.evaluate(variables, data, pattern.pick_rows(multipliers)))
        hessian = np.zeros((count, 0))
        if multipliers is not None:
            total, doubled = self._hessian
            parts = join([result[4] for result in results], count)
            if doubled.size:
                parts[:, doubled] *= 2
            hessian = total.add(parts)
        gradient = self._add_gradient(join([result[2] for result in results], count))
        jacobian = self.jacobian.add(join([result[3] for result in results], count))
        return Derivatives(*self._sums(results, count), gradient, jacobian, hessian)

    def by_parameters(self, x: Array, parameters: Array, multipliers: Array, count: int) -> Array:
        """The derivative of stationarity and the rows by the first `count` parameters: (batch, count, size + rows)."""
        height = self.size + self.row_count
        functions = [pattern.kernel.by_data(count, stationarity=True) for pattern in self.patterns]
        if count not in self._by_parameters:
            places = [
                np.hstack([pattern.variables, self.size + pattern.rows])[:, function.rows] + function.columns * height
                for pattern, function in zip(self.patterns, functions)
            ]
            self._by_parameters[count] = Scatter(flat_index(places), height * count)
        parts = [
            function.evaluate(*pattern.inputs(x, parameters), pattern.pick_rows(multipliers))[0]
            for pattern, function in zip(self.patterns, functions)
        ]
        return self._by_parameters[count](join(parts, len(x))).reshape(len(x), count, height)
