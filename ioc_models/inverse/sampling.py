"""The model's columns at a recording's samples, and their derivatives."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ioc_models.data.recording import Recording
from ioc_models.direct.problem import DirectProblem
from ioc_solvers import Array


class Sampler:
    """Rows of its matrices run over the samples and, within each, over the columns."""

    def __init__(self, direct: DirectProblem, recording: Recording, columns: tuple[str, ...]) -> None:
        variables, self.constants = direct.layout.locate(recording.phase)
        self.kernel = direct.sampler(columns, self.constants.shape[1])
        self.trial = recording.trial
        self.variables = variables + direct.family.size * self.trial[:, None]
        self._shape = (len(self.trial) * len(columns), len(recording) * direct.family.size)
        self._one_each = direct.static

    def _inputs(self, x: Array, parameters: Array) -> tuple[Array, Array]:
        if self._one_each:
            return x, parameters
        return x.take(self.variables), np.concatenate([parameters.take(self.trial, axis=0), self.constants], axis=1)

    def values(self, x: Array, parameters: Array) -> Array:
        return self.kernel.values(*self._inputs(x, parameters))[1]

    @cached_property
    def _structure(self) -> tuple[Array, Array, Array]:
        rows, columns = self.kernel.jacobian_entries
        order = np.argsort(rows, kind="stable")
        lengths = np.tile(np.bincount(rows, minlength=self.kernel.rows.numel()), len(self.trial))
        indices = self.variables[:, columns[order]].ravel()
        return order, indices.astype(np.int32), np.append(0, np.cumsum(lengths)).astype(np.int32)

    def linear(self, x: Array, parameters: Array) -> tuple[Array, Any]:
        """The values, and their sparse Jacobian by all trials' variables."""
        _, values, _, nonzeros = self.kernel.first(*self._inputs(x, parameters))
        order, indices, pointers = self._structure
        return values, sparse.csr_array((nonzeros.take(order, axis=1).ravel(), indices, pointers), shape=self._shape)

    def by_parameters(self, x: Array, parameters: Array, count: int) -> Array:
        """The derivative by the first parameters, with the variables held."""
        function = self.kernel.by_data(count, stationarity=False)
        result = np.zeros((len(self.trial), self.kernel.rows.numel(), count))
        result[:, function.rows, function.columns] = function.evaluate(*self._inputs(x, parameters))[0]
        return result.reshape(-1, count)
