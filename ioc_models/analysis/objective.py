"""The nested problem as residuals and their Jacobian, for any optimiser."""

from dataclasses import replace
from typing import Any

import numpy as np

from ioc_models import fitting
from ioc_models.data.frames import Data
from ioc_models.declaration.model import Model
from ioc_models.errors import ModelError, listed
from ioc_models.inner.sensitivity import sensitivity
from ioc_models.inner.solves import solve_all
from ioc_models.kkt_residual.stationarity import with_best_multipliers
from ioc_models.problem.binding import Noise
from ioc_models.problem.inverse import InverseProblem, Point
from ioc_models.problem.quadratic import Quadratic
from ioc_models.record import entry_point
from ioc_solvers import Array


class Objective:
    """Values are arrays in the order of `names`. Where some trial has no minimum, the results are NaN.

    Weights that add up to 1 are divided by their sum. A penalty or a prior is one more residual, its square root.
    """

    def __init__(self, problem: InverseProblem) -> None:
        self._problem, restrictions = problem, problem.restrictions
        self.names = list(problem.unknowns.names)
        self.bounds = restrictions.lower.copy(), restrictions.upper.copy()
        self._sums = restrictions.matrix[restrictions.kinds == "simplex"]
        self._from_original = np.linalg.inv(problem.unknowns.to_original)
        self._penalised = bool(restrictions.declared or restrictions.population)
        self._last: Point | None = None

    def _solved(self, values: Any) -> tuple[Point, Array]:
        """With the derivative of the point's values by these."""
        values = np.asarray(values, float)
        if values.shape != (len(self.names),):
            raise ModelError(f"Give one value for each of {listed(self.names, 12)}, as an array in that order.")
        own, problem, last = self._from_original @ values, self._problem, self._last
        totals = np.where(self._sums.any(axis=0), self._sums @ own @ self._sums, 1.0)
        own = own / totals
        slopes = (np.eye(len(own)) - own[:, None] * (self._sums.T @ self._sums)) / totals[:, None] @ self._from_original
        if last is not None and np.array_equal(own, last.values):
            return last, slopes
        point = last and solve_all(problem, problem.moved(last, own), thorough=False)
        point = (
            point if point and point.solved else solve_all(problem, with_best_multipliers(problem, own), thorough=False)
        )
        self._last = point if point.solved else last
        return point, slopes

    @entry_point()
    def residuals(self, values: Any) -> Array:
        """Predicted less recorded, in units of the noise, for every recorded cell."""
        (point, _), problem = self._solved(values), self._problem
        if not point.solved:
            return np.full(problem.cells + self._penalised, np.nan)
        cells = [batch.residuals(state)[batch.inverse_noise > 0] for batch, state in zip(problem.batches, point.states)]
        return np.concatenate([*cells, [np.sqrt(problem.restrictions.penalty(point.values))] * self._penalised])

    @entry_point()
    def jacobian(self, values: Any) -> Array:
        """Exact, by the implicit function theorem on each trial's active constraints."""
        (point, slopes), problem = self._solved(values), self._problem
        if not point.solved:
            return np.full((problem.cells + self._penalised, len(self.names)), np.nan)
        rows = [
            batch.widened(sensitivity(problem, batch, state).jacobian[batch.inverse_noise.ravel() > 0], len(slopes))
            for batch, state in zip(problem.batches, point.states)
        ]
        if self._penalised:
            none = Quadratic(0.0, np.zeros(slopes.shape), np.zeros(len(slopes)), np.ones(len(slopes)), 0.0)
            penalty = none.penalised(problem.restrictions, point.values)
            rows.append(penalty.gradient[None] / max(np.sqrt(penalty.loss), 1e-300))
        return np.asarray(np.vstack(rows) @ slopes)


@entry_point()
def objective(model: Model | fitting.Experiments, data: Data | None = None, *, noise: Noise = None) -> Objective:
    """The least-squares problem that the default method ends on.

    That method runs once, to settle the grid, the noise, the outliers and each trial's own estimates.
    """
    experiments = fitting.experiments_of(model, data)
    if any(each.declaration().restrictions for each, _ in experiments):
        raise ModelError(
            "ioc.objective has bounds only. Leave out the relations among unknowns, and give your optimiser those."
        )
    verified = fitting.fit(experiments, noise=noise, check=False).verified
    batches = [
        replace(batch, estimated=0, parameters=state.parameters)
        for batch, state in zip(verified.problem.batches, verified.point.states)
    ]
    return Objective(replace(verified.problem, batches=batches))
