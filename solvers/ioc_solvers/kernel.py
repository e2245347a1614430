"""The small function that a pattern repeats, and its derivatives, each taken once and only when needed."""

from dataclasses import dataclass
from functools import cached_property

import casadi as ca

from ioc_solvers.arrays import Array
from ioc_solvers.compiled import Compiled, dense, entries


@dataclass(frozen=True, eq=False)
class SparseFunction:
    """A compiled function whose last result is the nonzeros of a matrix, at these rows and columns."""

    evaluate: Compiled
    rows: Array
    columns: Array


class Kernel:
    """A cost term and some constraint rows, as functions of a few variables and some data."""

    def __init__(self, variables: ca.SX, data: ca.SX, cost: ca.SX, rows: ca.SX) -> None:
        self.variables = variables
        self.data = data
        self.cost = dense(cost)
        self.rows = dense(rows)
        self._by_data: dict[tuple[int, bool], SparseFunction] = {}

    @cached_property
    def values(self) -> Compiled:
        """(variables, data) -> cost, rows."""
        return Compiled([self.variables, self.data], [self.cost, self.rows], often=True)

    @cached_property
    def _gradient(self) -> ca.SX:
        size = self.variables.numel()
        return ca.SX.zeros(size) if self.cost.is_constant() else dense(ca.gradient(self.cost, self.variables))

    @cached_property
    def _first_order(self) -> list[ca.SX]:
        jacobian = ca.jacobian(self.rows, self.variables) if self.rows.numel() else ca.SX(0, self.variables.numel())
        return [self.cost, self.rows, self._gradient, jacobian]

    @cached_property
    def jacobian_entries(self) -> tuple[Array, Array]:
        return entries(self._first_order[-1])

    @cached_property
    def first(self) -> Compiled:
        """(variables, data) -> cost, rows, gradient, Jacobian."""
        return Compiled([self.variables, self.data], self._first_order, often=True)

    @cached_property
    def multipliers(self) -> ca.SX:
        return ca.SX.sym("multiplier", self.rows.numel())

    @cached_property
    def stationarity(self) -> ca.SX:
        """The gradient of cost + multipliers · rows. Every optimality condition is made of this."""
        if not self.rows.numel():
            return self._gradient
        return dense(ca.gradient(self.cost + ca.dot(self.multipliers, self.rows), self.variables))

    @cached_property
    def conditions(self) -> ca.SX:
        """Stationarity, stacked on the rows."""
        return ca.vertcat(self.stationarity, self.rows) if self.rows.numel() else self.stationarity

    @cached_property
    def second(self) -> SparseFunction:
        """(variables, data, multipliers) -> as `first`, then the Lagrangian's upper Hessian."""
        hessian = ca.jacobian(self.stationarity, self.variables, {"symmetric": True})
        hessian = hessian if hessian.is_triu() else ca.triu(hessian)
        inputs = [self.variables, self.data, self.multipliers]
        return SparseFunction(Compiled(inputs, [*self._first_order, hessian], often=True), *entries(hessian))

    @cached_property
    def cost_as_row(self) -> Kernel:
        return Kernel(self.variables, self.data, ca.SX(0), self.cost)

    def by_data(self, count: int, *, stationarity: bool) -> SparseFunction:
        """The derivative by the first `count` data of the rows or, with `stationarity`, of the conditions.

        It takes (variables, data), and with `stationarity` also the multipliers.
        """
        if (count, stationarity) not in self._by_data:
            inputs = [self.variables, self.data, *([self.multipliers] if stationarity else [])]
            outputs = self.conditions if stationarity else self.rows
            matrix = ca.jacobian(outputs, self.data[:count, 0])
            self._by_data[count, stationarity] = SparseFunction(
                Compiled(inputs, [matrix], often=True), *entries(matrix)
            )
        return self._by_data[count, stationarity]
