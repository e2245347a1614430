"""The model's columns at a recording's samples, and their derivatives."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ioc_models.data.inputs import inputs_at_samples
from ioc_models.data.recording import Recording
from ioc_models.transcription.direct import DirectProblem
from ioc_solvers import Array, Kernel


class Sampler:
    """Rows of its matrices run over the samples and, within each, over the columns.

    Where every cell is one of the transcription's coefficients, it is picked, and nothing symbolic is built.
    Only a static problem has both picks and a reduction.
    """

    def __init__(self, direct: DirectProblem, recording: Recording, columns: tuple[str, ...]) -> None:
        variables, constants = direct.layout.locate(recording.phase)
        self.constants = np.hstack([constants, inputs_at_samples(recording)])
        self._direct, self._columns, self.trial = direct, columns, recording.trial
        self.variables = variables + direct.family.size * self.trial[:, None]
        self._shape = (len(self.trial) * len(columns), len(recording) * direct.family.size)
        owners = direct.owner_positions(columns)
        self._picks = None if owners is None else direct.layout.picks(owners, variables, self.constants)
        if self._picks is not None:
            self._flat_picks = self._picks + len(direct.owner_of) * self.trial[:, None]

    @cached_property
    def kernel(self) -> Kernel:
        return self._direct.sampler(self._columns, self.constants.shape[1])

    def inputs(self, x: Array, parameters: Array) -> tuple[Array, Array]:
        if self._direct.static:
            return x, parameters
        declared = parameters[:, : len(self._direct.parameters)].take(self.trial, axis=0)
        return x.take(self.variables), np.concatenate([declared, self.constants], axis=1)

    def values(self, x: Array, parameters: Array) -> Array:
        if self._picks is not None:
            return np.asarray(self._direct.coefficients(x, parameters).take(self._flat_picks))
        return self.kernel.values(*self.inputs(x, parameters))[1]

    @cached_property
    def _structure(self) -> tuple[Array, Array, Array]:
        rows, columns = self.kernel.jacobian_entries
        order = np.argsort(rows, kind="stable")
        lengths = np.tile(np.bincount(rows, minlength=len(self._columns)), len(self.trial))
        indices = self.variables[:, columns[order]].ravel()
        return order, indices.astype(np.int32), np.append(0, np.cumsum(lengths)).astype(np.int32)

    def jacobian(self, x: Array, parameters: Array) -> Any:
        """Sparse, by all trials' variables."""
        if self._picks is not None and not self._direct.reduction:
            cells = self._shape[0]
            return sparse.csr_array((np.ones(cells), self._flat_picks.ravel(), np.arange(cells + 1)), shape=self._shape)
        nonzeros = self.kernel.first(*self.inputs(x, parameters))[3]
        order, indices, pointers = self._structure
        return sparse.csr_array((nonzeros.take(order, axis=1).ravel(), indices, pointers), shape=self._shape)

    def along(self, x: Array, parameters: Array, dz_dp: Array) -> Array:
        """The change of each cell, as a row, along directions of shape (trials, directions, variables)."""
        count = dz_dp.shape[1]
        if self._picks is None:
            return np.asarray(self.jacobian(x, parameters) @ dz_dp.transpose(0, 2, 1).reshape(-1, count))
        reduction, moves = self._direct.reduction, dz_dp.transpose(1, 0, 2)
        if reduction:
            moves = np.dot(moves.reshape(-1, x.shape[1]), reduction.basis[self._picks[0]].T)
            return np.asarray(moves.reshape(count, -1).T)
        return np.asarray(moves.reshape(count, -1).take(self._flat_picks.ravel(), axis=1).T)

    def gradient(self, x: Array, parameters: Array, slopes: Array) -> Array:
        """Of the sum of the cells times `slopes`, by each trial's variables."""
        if self._picks is None:
            return np.asarray(slopes.ravel() @ self.jacobian(x, parameters)).reshape(x.shape)
        size, reduction = len(x) * len(self._direct.owner_of), self._direct.reduction
        gradient = np.bincount(self._flat_picks.ravel(), slopes.ravel(), size).reshape(len(x), -1)
        return gradient @ reduction.basis if reduction else gradient

    def depends_on(self, count: int) -> bool:
        """Whether the first parameters stand in the columns themselves. No unknown is in an eliminated constraint."""
        if self._picks is not None and (self._direct.reduction is None or count <= len(self._direct.unknowns)):
            return False
        return bool(self.kernel.by_data(count, stationarity=False).rows.size)

    def by_parameters(self, x: Array, parameters: Array, count: int) -> Array:
        """The derivative by the first parameters, with the variables held."""
        result = np.zeros((len(self.trial), len(self._columns), count))
        if self.depends_on(count):
            function = self.kernel.by_data(count, stationarity=False)
            result[:, function.rows, function.columns] = function.evaluate(*self.inputs(x, parameters))[0]
        return result.reshape(-1, count)
