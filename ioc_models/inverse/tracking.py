"""Least squares that brings trajectories close to their recordings."""

from typing import Any

import numpy as np
from scipy import sparse

from ioc_models.inverse.problem import Batch
from ioc_models.inverse.restrictions import Restrictions
from ioc_solvers import Array
from ioc_solvers.arrays import positive_or

_ITERATIONS = 12
_CONSTRAINT_WEIGHT = 1e6


class _Tracking:
    """The recorded cells and the weighted equalities, as functions of the variables and of some parameters."""

    def __init__(self, batch: Batch, free: Array, values: Array, x: Array, weight: float) -> None:
        self.batch, self.free = batch, np.flatnonzero(free)
        assembly, parameters = batch.family.assembly, batch.with_values(values)
        self._sizes, self._weight = positive_or(np.abs(values[self.free])), weight
        self.cell_weights = ((batch.inverse_noise > 0) / batch.spread).ravel()
        norms = assembly.row_norms(assembly.derivatives(x, parameters).jacobian, batch.scale)
        self.row_weights = (~batch.family.inequality * np.sqrt(weight) / positive_or(norms)).ravel()

    def residuals(self, x: Array, parameters: Array) -> Array:
        batch = self.batch
        rows = batch.family.assembly.values(x, parameters)[1] if batch.family.row_count else np.zeros(0)
        errors = batch.errors(batch.sampler.values(x, parameters))
        return np.append(errors.ravel() * self.cell_weights, rows.ravel() * self.row_weights)

    def jacobian(self, x: Array, parameters: Array, values: Array) -> tuple[Any, Array]:
        """The Jacobian by scaled variables, free unknowns and estimated values, and those scales."""
        batch, assembly = self.batch, self.batch.family.assembly
        count, size, height = len(batch), assembly.size, assembly.row_count
        offsets = np.arange(count)[:, None]
        places = (
            (offsets * height + assembly.jacobian.rows).ravel(),
            (offsets * size + assembly.jacobian.columns).ravel(),
        )
        nonzeros = assembly.derivatives(x, parameters).jacobian.ravel() if height else np.zeros(0)
        constraints = sparse.csr_array((nonzeros, places), shape=(count * height, count * size))
        weights = sparse.diags_array(np.append(self.cell_weights, self.row_weights))
        scale = np.tile(batch.scale, count)
        matrix = weights @ sparse.vstack([batch.sampler.jacobian(x, parameters), constraints], format="csr")
        if self.free.size or batch.estimated:
            shared = batch.index.shape[1]
            in_rows = assembly.by_parameters(x, parameters, np.zeros((count, height)), batch.moving)[:, :, size:]
            in_cells = batch.sampler.by_parameters(x, parameters, batch.moving)
            dense = weights @ np.vstack([in_cells, in_rows.transpose(0, 2, 1).reshape(-1, batch.moving)])
            trial = np.append(batch.cell_trial, np.repeat(np.arange(count), height))
            rows, columns = np.nonzero(dense[:, shared:])
            places = (rows, trial[rows] * batch.estimated + columns)
            own = sparse.csr_array((dense[rows, shared + columns], places), shape=(len(dense), count * batch.estimated))
            common = sparse.csr_array(batch.spread_out(dense[:, :shared], trial, len(values))[:, self.free])
            matrix = sparse.hstack([matrix, common, own], format="csr")
            lengths = np.sqrt(own.power(2).sum(axis=0) / (self._weight if height and self._weight else 1.0))
            scale = np.concatenate(
                [scale, np.maximum(np.abs(values[self.free]), self._sizes), 1 / positive_or(lengths)]
            )
        return matrix @ sparse.diags_array(scale), scale


def _damped_step(jacobian: Any, residuals: Array, damping: float) -> Array | None:
    from scipy.sparse.linalg import splu

    normal, gradient = (jacobian.T @ jacobian).tocsc(), jacobian.T @ residuals
    if not np.isfinite(gradient).all():
        return None
    shifted = normal + sparse.diags_array(damping + 1e-15 * normal.diagonal(), format="csc")
    return np.asarray(-splu(shifted, "COLAMD", diag_pivot_thresh=0.0, options={"SymmetricMode": True}).solve(gradient))


def track(batch: Batch, x: Array, values: Array, free: Array, restrictions: Restrictions) -> tuple[Array, Array, Array]:
    """Variables, unknowns and parameters that follow the recording and keep to the equalities."""
    tracking, parameters = _Tracking(batch, free, values, x, _CONSTRAINT_WEIGHT), batch.with_values(values)
    residuals, damping = tracking.residuals(x, parameters), 1e-3 if batch.family.row_count else 1e-7
    for _ in range(_ITERATIONS if np.isfinite(residuals).all() else 0):
        jacobian, scale = tracking.jacobian(x, parameters, values)
        step = _damped_step(jacobian, residuals, damping)
        if step is None:
            break
        for length in 0.4 ** np.arange(8):
            move, shared, own = np.split(length * step * scale, [x.size, x.size + len(tracking.free)])
            new_x, new_values = batch.family.inside(x + move.reshape(x.shape), batch.scale), values.copy()
            new_values[tracking.free] += shared
            # Stop short of a bound, where a mass or a length would divide by zero.
            new_values = np.clip(
                new_values, 0.3 * values + 0.7 * restrictions.lower, 0.3 * values + 0.7 * restrictions.upper
            )
            new_parameters = batch.with_values(new_values, parameters).copy()
            new_parameters[:, batch.index.shape[1] : batch.moving] += own.reshape(len(x), batch.estimated)
            new_residuals = tracking.residuals(new_x, new_parameters)
            if new_residuals @ new_residuals < residuals @ residuals:
                break
        else:
            break
        before, after = residuals @ residuals, new_residuals @ new_residuals
        x, values, parameters, residuals = new_x, new_values, new_parameters, new_residuals
        if length == 1 and (after > 0.7 * before or after < 1e-22 * residuals.size):
            break
        damping = max(damping / 30, 1e-8) if length == 1 else damping * 10
    return x, values, parameters


def invert_outputs(batch: Batch, x: Array, values: Array) -> tuple[Array, Array]:
    """Variables and parameters that give the recorded outputs, such as joint angles for the path of a hand.

    All samples first move together to a central one. From a distant guess, they could pass a joint on either side.
    """
    tracking, parameters = _Tracking(batch, np.zeros(len(values), bool), values, x, 0.0), batch.with_values(values)
    outputs = np.isin(batch.recording.columns, list(batch.direct.declaration.outputs))
    centred = (batch.recording.values - np.nanmean(batch.recording.values, axis=0)) / batch.spread * outputs
    central = centred[np.nan_to_num(centred**2, nan=1e6).sum(axis=1).argmin()]
    away = np.nan_to_num(centred - central).ravel()
    for offset in (away, 0 * away):
        x, parameters = _approach(tracking, x, parameters, values, offset)
    return x, parameters


def _approach(tracking: _Tracking, x: Array, parameters: Array, values: Array, offset: Array) -> tuple[Array, Array]:
    """No step goes further than the outputs are nearly linear, where it could add a full turn or flip an elbow."""
    batch = tracking.batch
    trial, own = batch.cell_trial, slice(batch.index.shape[1], batch.moving)

    def squares(cells: Array) -> Array:
        return np.bincount(trial, cells**2, len(batch))

    def misses(x: Array, parameters: Array) -> Array:
        return np.asarray(tracking.residuals(x, parameters)[: len(trial)] + offset)

    residuals, floor = misses(x, parameters), (0.1 if offset.any() else 1e-6) * np.bincount(trial, minlength=len(batch))
    for _ in range(40 if np.isfinite(residuals).all() else 0):
        jacobian, scale = tracking.jacobian(x, parameters, values)
        of_cells = jacobian[: len(trial)]
        step = _damped_step(of_cells, residuals, 1e-3)
        if step is None:
            break
        change, (move, shift) = of_cells @ step, np.split(step * scale, [x.size])
        lengths = 1.0 * (squares(change) > 0.02 * squares(residuals) + floor)
        if not lengths.any():
            break
        for shortening in [0.4] * 10 + [0.0, 0.0]:
            new_x = batch.family.inside(x + lengths[:, None] * move.reshape(x.shape), batch.scale)
            new_parameters = parameters.copy()
            new_parameters[:, own] += lengths[:, None] * shift.reshape(len(x), batch.estimated)
            new_residuals, expected = misses(new_x, new_parameters), lengths[trial] * change
            straight = squares(new_residuals - residuals - expected) <= 0.1 * squares(expected)
            if straight.all():
                break
            lengths[~straight] *= shortening
        if not lengths.any():
            break
        x, parameters, residuals = new_x, new_parameters, new_residuals
    return x, parameters
