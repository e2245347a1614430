"""The coordinates in which the outer loop steps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ioc_models.problem.restrictions import Restrictions
from ioc_models.problem.unknowns import ScaleGroup
from ioc_solvers import Array


class Gauge:
    """A cost's free common factor is fixed for a step by holding one member, and the sum is restored after it."""

    def __init__(self, restrictions: Restrictions, groups: Sequence[ScaleGroup]) -> None:
        self._groups = [g for g in groups if g.conic and not restrictions.pinned[g.positions].any()]
        self._members = np.zeros(len(restrictions.lower), bool)
        for group in self._groups:
            self._members[group.positions] = True
        sums = restrictions.matrix[:, self._members].any(axis=1) & (restrictions.kinds == "simplex")
        self.restrictions = restrictions.keeping(~sums) if sums.any() else restrictions

    def fixed(self, values: Array, effects: Array) -> Restrictions:
        """With the member of each group held that matters most."""
        if not self._groups:
            return self.restrictions
        held = np.zeros(len(values), bool)
        for group in self._groups:
            held[group.positions[np.abs(values * effects)[group.positions].argmax()]] = True
        return self.restrictions.holding(held, values)

    def factors(self, values: Array) -> Array:
        """What brings the values back to their simplexes."""
        factors = np.ones(len(values))
        for group in self._groups:
            if group.simplex:
                factors[group.positions] = 1 / np.abs(values[group.positions]).sum()
        return factors


@dataclass(frozen=True, eq=False)
class Coordinates:
    """Logarithms for the unknowns marked `logs`, in which a trade-off between physical constants is a straight line.

    A step is worked out on the tangent at `values`, where a step of a logarithm is the value times that step.
    """

    values: Array
    logs: Array

    @property
    def units(self) -> Array:
        return np.where(self.logs, self.values, 1.0)

    @property
    def position(self) -> Array:
        return np.where(self.logs, np.log(self.units), self.values)

    def to_tangent(self, values: Array) -> Array:
        return np.where(self.logs, self.values * (1 + np.log(values / self.units)), values)

    def from_tangent(self, straight: Array) -> Array:
        return np.where(self.logs, self.values * np.exp(self.log_steps(straight)), straight)

    def log_steps(self, straight: Array) -> Array:
        return np.asarray(np.where(self.logs, straight / self.units - 1, 0.0))
