"""The model's columns at a recording's samples, and their derivatives."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np
from scipy import sparse

from ioc_models.data.inputs import inputs_at_samples
from ioc_models.data.recording import Recording
from ioc_models.declaration.record import stack
from ioc_models.transcription.collocation import CollocationLayout
from ioc_models.transcription.direct import DirectProblem
from ioc_solvers import Array, Iterates, Kernel

_AT_KNOT, _NEAR_JUMP = 1e-6, 0.1  # of the recording's duration
_CLEARLY = 0.1**2  # in squared spreads


class Sampler:
    """Rows of its matrices run over the samples and, within each, over the columns.

    Where every cell is one of the transcription's coefficients, it is picked, and nothing symbolic is built.
    Only a static problem has both picks and a reduction.
    """

    def __init__(
        self,
        direct: DirectProblem,
        recording: Recording,
        columns: tuple[str, ...],
        *,
        on_grid: bool = False,
        spread: Array | None = None,
    ) -> None:
        """With `on_grid`, the recording's phases are places on the grid, wherever the events are.

        With the recorded columns' `spread`, a sample near a jump is compared with the side that it resembles.
        """
        self._recorded, self._spread = recording.values, spread if direct.jumps_in(columns) else None
        self._latest: tuple[Array, Array, tuple[Array, Array]] | None = None
        self._direct, self.columns, self.trial = direct, columns, recording.trial
        self._shape = (len(self.trial) * len(columns), len(recording) * direct.family.size)
        self._stages, self._phase = None if on_grid else direct.stages, recording.phase
        self._given = inputs_at_samples(recording)
        self._picks = None
        if not self._stages:
            variables, constants = direct.layout.locate(recording.phase)
            self._fixed = variables + direct.family.size * self.trial[:, None], np.hstack([constants, self._given])
            owners = direct.owner_positions(columns)
            self._picks = None if owners is None else direct.layout.picks(owners, variables, self._fixed[1])
        if self._picks is not None:
            self._flat_picks = self._picks + len(direct.owner_of) * self.trial[:, None]

    def located(self, x: Array, parameters: Array) -> tuple[Array, Array]:
        """For each sample, the places of the kernel's variables among all trials', and its constants."""
        if not self._stages:
            return self._fixed
        if self._latest is None or self._latest[0] is not x or self._latest[1] is not parameters:
            times = self._direct.knots(x, parameters)[self.trial]
            # A sample at an event belongs to the stage before it, and one at the onset to the movement.
            slack = np.where(np.arange(times.shape[1]), _AT_KNOT, -_AT_KNOT)
            passed = (self._phase[:, None] > times + slack).sum(axis=1)
            sides = passed, (passed > 0) & (passed < times.shape[1])
            sides = sides if self._spread is None else self._nearer_sides(x, parameters, times, *sides)
            self._latest = x, parameters, self._in_stages(slice(None), times, *sides)
        return self._latest[2]

    def _in_stages(self, samples: Array | slice, times: Array, passed: Array, moves: Array) -> tuple[Array, Array]:
        layout = self._direct.layout
        assert isinstance(layout, CollocationLayout)
        variables, constants = layout.locate_in_stages(
            self._phase[samples], times[samples], passed[samples], moves[samples]
        )
        offsets = self._direct.family.size * self.trial[samples, None]
        return variables + offsets, np.hstack([constants, self._given[samples]])

    def _nearer_sides(
        self, x: Array, parameters: Array, times: Array, passed: Array, moves: Array
    ) -> tuple[Array, Array]:
        """Otherwise the loss would jump whenever an event crosses a sample, and trap the fit between two."""
        distances = np.abs(self._phase[:, None] - times)
        distances[:, [0, -1]] += not self._direct.declaration.rests
        knot, near = distances.argmin(axis=1), np.flatnonzero(distances.min(axis=1) < _NEAR_JUMP)
        declared, misses = parameters[self.trial[near], : len(self._direct.parameters)], []
        edge = knot % (times.shape[1] - 1) == 0  # of the movement, where only the controls jump
        others = np.where(edge, passed, np.where(passed > knot, knot, knot + 1)), moves ^ edge
        for sides in ((passed, moves), others):
            variables, constants = self._in_stages(near, times, *sides)
            values = self.kernel.values(x.take(variables), np.hstack([declared, constants]))[1]
            misses.append(np.nansum(((values - self._recorded[near]) / self._spread) ** 2, axis=1))
        switched = np.zeros(len(passed), bool)
        switched[near] = misses[1] < misses[0] - _CLEARLY
        return np.where(switched, others[0], passed), np.where(switched, others[1], moves)

    def kernel_of(self, name: Hashable, expressions: Callable[[], ca.SX]) -> Kernel:
        """For these functions of time, on the same inputs as the columns'."""
        direct, layout, stages = self._direct, self._direct.layout, self._stages
        if stages and isinstance(layout, CollocationLayout):
            return direct.once(("staged", name), lambda: layout.sampler_in_stages(expressions(), stages))
        return direct.sampler(name, expressions, self._fixed[1].shape[1])

    @cached_property
    def kernel(self) -> Kernel:
        columns = self._direct.declaration.columns
        return self.kernel_of(self.columns, lambda: stack(columns[name] for name in self.columns))

    def inputs(self, x: Array, parameters: Array) -> tuple[Array, Array]:
        """Multipliers that columns hold follow the parameters. They are zero unless they were put there."""
        if self._direct.static:
            lacking = len(self._direct.parameters) + len(self._direct.priced) - parameters.shape[1]
            return x, np.pad(parameters, [(0, 0), (0, lacking)]) if lacking else parameters
        declared = parameters[:, : len(self._direct.parameters)].take(self.trial, axis=0)
        variables, constants = self.located(x, parameters)
        return x.take(variables), np.concatenate([declared, constants], axis=1)

    def values(self, x: Array, parameters: Array) -> Array:
        if self._picks is not None:
            return np.asarray(self._direct.coefficients(x, parameters).take(self._flat_picks))
        return self.kernel.values(*self.inputs(x, parameters))[1]

    def with_multipliers(self, iterates: Iterates, parameters: Array) -> Array:
        priced = self._direct.priced
        return np.hstack([parameters, iterates.multipliers[:, priced]]) if priced else parameters

    def at(self, iterates: Iterates, parameters: Array) -> Array:
        return self.values(iterates.x, self.with_multipliers(iterates, parameters))

    @cached_property
    def _structure(self) -> tuple[Array, Array, Array]:
        rows, columns = self.kernel.jacobian_entries
        order = np.argsort(rows, kind="stable")
        lengths = np.tile(np.bincount(rows, minlength=len(self.columns)), len(self.trial))
        return order, columns[order], np.append(0, np.cumsum(lengths)).astype(np.int32)

    def jacobian(self, x: Array, parameters: Array) -> Any:
        """Sparse, by all trials' variables."""
        if self._picks is not None and not self._direct.reduction:
            cells = self._shape[0]
            return sparse.csr_array((np.ones(cells), self._flat_picks.ravel(), np.arange(cells + 1)), shape=self._shape)
        nonzeros = self.kernel.first(*self.inputs(x, parameters))[3]
        order, columns, pointers = self._structure
        indices = self.located(x, parameters)[0].take(columns, axis=1).ravel().astype(np.int32)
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
        result = np.zeros((len(self.trial), len(self.columns), count))
        if self.depends_on(count):
            function = self.kernel.by_data(count, stationarity=False)
            result[:, function.rows, function.columns] = function.evaluate(*self.inputs(x, parameters))[0]
        return result.reshape(-1, count)
