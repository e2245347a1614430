"""Unknowns whose values by group are draws from one normal population: in logarithms, if they are positive."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ioc_solvers import Array
from ioc_solvers.arrays import or_infinity
from ioc_solvers.decompositions import free_directions


@dataclass(frozen=True, eq=False)
class Population:
    """`positions` has a row for each group and a column for each of `names`. `sets` flags those that add up to 1.

    `centre`, `deviation` and the centre's `covariance` are in logarithms where `positive`. Only log-ratios count
    within a set. `variance` is what the loss counts for one noise variance.
    """

    names: tuple[str, ...]
    positions: Array
    positive: Array
    sets: Array
    centre: Array
    deviation: Array
    covariance: Array
    variance: float
    groups: int  # that it was estimated from

    @cached_property
    def basis(self) -> Array:
        """Orthonormal, of the directions that the sums leave free."""
        return free_directions(self.sets.astype(float))

    def coordinates(self, values: Array) -> Array:
        own = values[self.positions]
        return np.where(self.positive, np.log(np.where(self.positive, own, 1.0)), own)

    def values(self, coordinates: Array) -> Array:
        values = np.where(self.positive, np.exp(coordinates * self.positive), coordinates)
        return np.asarray(values / (1 + (values @ self.sets.T - 1) @ self.sets))

    def slopes(self, values: Array) -> Array:
        """Of the logarithms of values that keep their sums, by the coordinates. Other values are as they stand."""
        return np.asarray(np.eye(len(self.names)) - (self.sets.T @ self.sets) * values[..., None, :])

    @cached_property
    def _precision(self) -> Array:
        spread = self.basis.T @ np.diag(self.deviation**2) @ self.basis
        return np.asarray(self.variance * self.basis @ np.linalg.solve(spread, self.basis.T))

    def penalty(self, values: Array) -> float:
        gaps = self.coordinates(values) - self.centre
        return or_infinity(np.einsum("gi,ij,gj->", gaps, self._precision, gaps))

    def penalty_model(self, values: Array) -> tuple[Array, Array]:
        """Half the gradient and, by Gauss-Newton, half the Hessian."""
        gradient, hessian = np.zeros(len(values)), np.zeros((len(values),) * 2)
        units = np.where(self.positive, values[self.positions], 1.0)
        gradient[self.positions] = (self.coordinates(values) - self.centre) @ self._precision / units
        hessian[self.positions[:, :, None], self.positions[:, None]] = (
            self._precision / units[:, :, None] / units[:, None]
        )
        return gradient, hessian
