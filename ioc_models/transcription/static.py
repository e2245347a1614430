"""A static problem: the coefficients are the variables."""

import casadi as ca
import numpy as np

from ioc_models.declaration.record import stack, vector
from ioc_models.transcription.elimination import eliminate
from ioc_models.transcription.layout import Finite, single
from ioc_models.transcription.lowering import Lowered, open_bounds
from ioc_solvers import Array, Kernel

_MOST_ELIMINATED = 40  # a larger static problem is usually sparse, which elimination would undo


class StaticLayout:
    nodes = np.zeros(1)

    def __init__(self, lowered: Lowered) -> None:
        multipliers = vector(lowered.declaration.of_kind("multiplier"))
        self._parameters = stack([lowered.parameters, multipliers])
        self._declared = self._variables = vector(lowered.constants)
        cost, rows = lowered.at_samples({})
        constraints, reduction = lowered.once, None
        # Bounded variables stay as they are, so that a step can be kept inside the bounds.
        small = len(lowered.constants) <= _MOST_ELIMINATED and multipliers.is_empty()
        if small and not np.isfinite(np.array(open_bounds(lowered.constants))).any():
            reduction = eliminate(
                self._declared, rows, constraints, lowered.parameters, lowered.suspects, orthonormal=False
            )
        if reduction:
            cost, rows, constraints = reduction.applied(self._declared, cost, rows, constraints)
            self._variables = reduction.variables
        pattern = single(Kernel(self._variables, lowered.parameters, cost, rows), np.arange(self._variables.numel()), 0)
        self.finite = Finite(
            [pattern], constraints, lowered.constants, np.arange(len(lowered.constants)), not reduction, reduction
        )

    def coefficients(self, values: Array) -> Array:
        return values[:, 0]

    def locate(self, phases: Array) -> tuple[Array, Array]:
        size = self._variables.numel()
        return np.broadcast_to(np.arange(size), (len(phases), size)), np.zeros((len(phases), 0))

    def picks(self, owners: Array, variables: Array, constants: Array) -> Array | None:
        return owners[None].repeat(len(variables), axis=0)

    def sampler(self, expressions: ca.SX, constants: int) -> Kernel:
        if self.finite.reduction:
            expressions = ca.substitute(expressions, self._declared, self.finite.reduction.coefficients)
        return Kernel(self._variables, self._parameters, ca.SX(0), expressions)

    def observed_exactly(self, phases: Array, counts: Array, trials: int) -> bool:
        return bool((counts == trials).all())
