"""An NLP as the callbacks that an in-process solver calls, in scaled units."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from ioc_solvers.arrays import Array
from ioc_solvers.assembly import Derivatives
from ioc_solvers.interrupts import check, interruptible
from ioc_solvers.nlp import Iterate, Iteration, Nlp, Solution, Status

_NO_PARAMETERS = np.zeros((1, 0))


class ScaledNlp:
    """The method names are the ones that cyipopt looks for."""

    def __init__(self, nlp: Nlp) -> None:
        self.nlp = nlp
        self.lower, self.upper = nlp.lower / nlp.scale, nlp.upper / nlp.scale
        self.row_lower, self.row_upper = nlp.row_lower / nlp.row_scale, nlp.row_upper / nlp.row_scale
        jacobian = nlp.assembly.jacobian
        self._jacobian_factor = nlp.scale[jacobian.columns] / nlp.row_scale[jacobian.rows]
        self._values: tuple[Array, float, Array] | None = None
        self._first: tuple[Array, Derivatives] | None = None
        self.error: BaseException | None = None
        self.stopped, self._began = False, time.perf_counter()

    @cached_property
    def _hessian_factor(self) -> Array:
        hessian = self.nlp.assembly.hessian
        return np.asarray(self.nlp.scale[hessian.rows] * self.nlp.scale[hessian.columns])

    def scale(self, start: Iterate) -> tuple[Array, Array, Array]:
        nlp = self.nlp
        rows = np.zeros(len(nlp.row_scale)) if start.multipliers is None else start.multipliers
        bounds = np.zeros(len(nlp.scale)) if start.bound_multipliers is None else start.bound_multipliers
        if start.derivatives:
            self._first = (start.x / nlp.scale, start.derivatives)
        return start.x / nlp.scale, rows * nlp.row_scale / nlp.cost_scale, bounds * nlp.scale / nlp.cost_scale

    def errors(self, x: Array, multipliers: Array, bound_multipliers: Array) -> tuple[float, float, float]:
        """The largest violation of feasibility, of stationarity and of complementarity."""
        slopes = self.nlp.assembly.transposed_times(self.jacobian(x)[None], multipliers[None])[0]
        values, duals = (
            np.append(self._first_at(x).rows[0] / self.nlp.row_scale, x),
            np.append(multipliers, bound_multipliers),
        )
        below, above = values - np.append(self.row_lower, self.lower), np.append(self.row_upper, self.upper) - values
        return (
            max(0.0, -float(np.minimum(below, above).min())),
            float(np.abs(self.gradient(x) + slopes + bound_multipliers).max()),
            float(np.abs(duals * np.minimum(np.where(duals > 0, above, below), 1.0)).max()),
        )

    def is_optimal(self, start: Iterate, tolerance: float) -> bool:
        """Whether a primal-dual start is feasible and stationary already."""
        known = start.multipliers is not None and start.derivatives is not None
        return known and max(self.errors(*self.scale(start))[:2]) <= tolerance

    def goes_on(self, x: Array, multipliers: Array, bound_multipliers: Array) -> bool:
        """Shows an iteration to the observer."""

        def show() -> None:
            check()
            if self.nlp.observer:
                infeasibility, stationarity, _ = self.errors(x, multipliers, bound_multipliers)
                cost, seconds = self.objective(x) * self.nlp.cost_scale, time.perf_counter() - self._began
                self.stopped = self.stopped or self.nlp.observer(
                    Iteration(cost, infeasibility, stationarity, seconds, x * self.nlp.scale)
                )

        return self.guarded(show) and not self.stopped

    def solution(
        self,
        result: tuple[Array, Array, Array],
        status: Callable[[float], Status],
        message: str,
        iterations: int,
        evaluations: tuple[int, int, int],
        solver: str,
    ) -> Solution:
        """From the scaled variables and multipliers. `status` is told their KKT error."""
        seconds = time.perf_counter() - self._began
        with np.errstate(all="ignore"):
            errors, cost = self.errors(*result), self.objective(result[0]) * self.nlp.cost_scale
        error = float(np.max(errors))
        outcome = "stopped" if self.stopped else status(error)
        if outcome == "solved" and not (errors[0] < 1e-2 and np.isfinite(cost)):  # some call a dead end a success
            outcome, message = "failed", f"{message}, at an infeasible point"
        return Solution(self.unscale(*result), cost, outcome, message, iterations, seconds, solver, evaluations, error)

    def unscale(self, x: Array, multipliers: Array, bound_multipliers: Array) -> Iterate:
        nlp = self.nlp
        return Iterate(
            np.clip(x * nlp.scale, nlp.lower, nlp.upper),
            multipliers * nlp.cost_scale / nlp.row_scale,
            bound_multipliers * nlp.cost_scale / nlp.scale,
        )

    def _values_at(self, x: Array) -> tuple[float, Array]:
        if self._values is None:
            # The gradient is wanted at the start anyway, and a good start may need nothing more.
            self._values = (x.copy(), float(self._first_at(x).cost[0]), self._first_at(x).rows[0])
        if not np.array_equal(x, self._values[0]):
            cost, rows = self.nlp.assembly.values((x * self.nlp.scale)[None], _NO_PARAMETERS)
            self._values = (x.copy(), float(cost[0]), rows[0])
        return self._values[1:]

    def _first_at(self, x: Array) -> Derivatives:
        if self._first is None or not np.array_equal(x, self._first[0]):
            self._first = (x.copy(), self.nlp.assembly.derivatives((x * self.nlp.scale)[None], _NO_PARAMETERS))
        return self._first[1]

    def objective(self, x: Array) -> float:
        external = self.nlp.external.value(x * self.nlp.scale) if self.nlp.external else 0.0
        return (self._values_at(x)[0] + external) / self.nlp.cost_scale

    def constraints(self, x: Array) -> Array:
        return np.asarray(self._values_at(x)[1] / self.nlp.row_scale)

    def gradient(self, x: Array) -> Array:
        external = self.nlp.external.gradient(x * self.nlp.scale) if self.nlp.external else 0.0
        return np.asarray((self._first_at(x).gradient[0] + external) * self.nlp.scale / self.nlp.cost_scale)

    def jacobian(self, x: Array) -> Array:
        return np.asarray(self._first_at(x).jacobian[0] * self._jacobian_factor)

    def hessian(self, x: Array, multipliers: Array, cost_factor: float) -> Array:
        nlp, factor = self.nlp, cost_factor / self.nlp.cost_scale
        point = x * nlp.scale

        def of_lagrangian(weights: Array) -> Array:
            return np.asarray(nlp.assembly.derivatives(point[None], _NO_PARAMETERS, weights[None]).hessian[0])

        # Kernels have the cost at weight one. IPOPT asks for none of it only while it restores feasibility.
        weights = multipliers / nlp.row_scale
        hessian = (
            factor * of_lagrangian(weights / factor) if factor else of_lagrangian(weights) - of_lagrangian(0 * weights)
        )
        if nlp.external:
            hessian = hessian + factor * nlp.external.hessian(point)[self.hessianstructure()]
        return np.asarray(hessian * self._hessian_factor)

    def jacobianstructure(self) -> tuple[Array, Array]:
        return self.nlp.assembly.jacobian.rows, self.nlp.assembly.jacobian.columns

    def hessianstructure(self) -> tuple[Array, Array]:
        """The lower triangle by rows, which is the upper one by columns."""
        return self.nlp.assembly.hessian.columns, self.nlp.assembly.hessian.rows

    def guarded(self, evaluate: Callable[[], None]) -> bool:
        """Run a callback unless an earlier one raised. An exception cannot cross the solver's compiled code."""
        if self.error is None:
            try:
                evaluate()
            except BaseException as error:
                self.error = error
        return self.error is None

    @contextmanager
    def solving(self) -> Iterator[None]:
        """Hold back Ctrl-C and callbacks' exceptions while the solver winds down, then raise them."""
        with interruptible(deferred=True), np.errstate(all="ignore"):
            yield
        if self.error is not None:
            raise self.error
