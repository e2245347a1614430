"""The trajectories that follow the recordings most closely, with what was not recorded filled in by the constraints."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from ioc_models.inverse.problem import Batch
from ioc_models.inverse.restrictions import Restrictions
from ioc_solvers import Array
from ioc_solvers.arrays import positive_or

_ITERATIONS = 12
_CONSTRAINT_WEIGHT = 1e6


def _interpolated(batch: Batch) -> tuple[Array, bool]:
    direct, recording = batch.direct, batch.recording
    values = np.empty((len(batch), len(direct.layout.nodes), len(direct.owners)))
    values[:] = direct.neutral_values
    counts, seen = np.zeros(len(direct.owners)), batch.cells_by_column
    for k, owner in enumerate(direct.owners):
        if owner.name in recording.columns:
            column = recording.interpolate(owner.name, direct.layout.nodes, extend=True)
            np.copyto(values[:, :, k], column, where=~np.isnan(column))
            counts[k] = seen[recording.columns.index(owner.name)]
    return values, direct.layout.observed_exactly(recording.phase, counts, len(batch))


def _inferred_scales(batch: Batch, x: Array, parameters: Array) -> Array:
    """An unrecorded quantity is given the size at which it matters beside the known ones that it shares a row with."""
    direct, assembly, scale = batch.direct, batch.family.assembly, batch.owner_scale.copy()
    if direct.reduction or not np.isnan(scale).any():
        return positive_or(scale)
    sampled = abs(batch.sampler.jacobian(x, parameters)).tocoo()
    columns = len(batch.recording.columns)
    rows = np.append(assembly.jacobian.rows, assembly.row_count + sampled.row % columns)
    owners = direct.owner_of[np.append(assembly.jacobian.columns, sampled.col % assembly.size)]
    slopes = np.nan_to_num(np.append(np.abs(assembly.derivatives(x, parameters).jacobian).max(axis=0), sampled.data))
    while np.isnan(scale).any():
        sizes = np.append(np.zeros(assembly.row_count), batch.spread)
        np.fmax.at(sizes, rows, slopes * scale[owners])
        informative = np.isnan(scale[owners]) & (sizes[rows] > 0) & (slopes > 0)
        if not informative.any():
            break
        # The strongest effect decides, since a weak one may only be weak at this point.
        np.fmin.at(scale, owners[informative], sizes[rows[informative]] / slopes[informative])
    return positive_or(scale)


class _Tracking:
    """Least squares on the recorded cells and the equalities, over the variables and some of the parameters."""

    def __init__(self, batch: Batch, free: Array, values: Array, x: Array) -> None:
        self.batch, self.free = batch, np.flatnonzero(free)
        assembly, parameters = batch.family.assembly, batch.with_values(values)
        self._sizes = positive_or(np.abs(values[self.free]))
        self.cell_weights = ((batch.inverse_noise > 0) / batch.spread).ravel()
        norms = assembly.row_norms(assembly.derivatives(x, parameters).jacobian, batch.scale)
        self.row_weights = (~batch.family.inequality * np.sqrt(_CONSTRAINT_WEIGHT) / positive_or(norms)).ravel()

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
            lengths = np.sqrt(own.power(2).sum(axis=0) / (_CONSTRAINT_WEIGHT if height else 1.0))
            scale = np.concatenate(
                [scale, np.maximum(np.abs(values[self.free]), self._sizes), 1 / positive_or(lengths)]
            )
        return matrix @ sparse.diags_array(scale), scale


def _track(
    batch: Batch, x: Array, values: Array, free: Array, restrictions: Restrictions
) -> tuple[Array, Array, Array]:
    from scipy.sparse.linalg import splu

    tracking, parameters = _Tracking(batch, free, values, x), batch.with_values(values)
    residuals, damping = tracking.residuals(x, parameters), 1e-3 if batch.family.row_count else 1e-7
    for _ in range(_ITERATIONS if np.isfinite(residuals).all() else 0):
        jacobian, scale = tracking.jacobian(x, parameters, values)
        normal, gradient = (jacobian.T @ jacobian).tocsc(), jacobian.T @ residuals
        if not np.isfinite(gradient).all():
            break
        shifted = normal + sparse.diags_array(damping + 1e-15 * normal.diagonal(), format="csc")
        step = -splu(shifted, "COLAMD", diag_pivot_thresh=0.0, options={"SymmetricMode": True}).solve(gradient)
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


@np.errstate(all="ignore")
def reconstruct(batch: Batch, values: Array, free: Array, restrictions: Restrictions) -> tuple[Batch, Array]:
    """Fills in `observed` and the missing scales. The unknowns marked `free` may move, and are returned."""
    direct, parameters = batch.direct, batch.with_values(values)
    at_nodes, exact = _interpolated(batch)
    x = direct.variables_from(at_nodes, parameters, positive_or(batch.owner_scale))
    if exact:
        return replace(batch, observed=x), values
    unrecorded = np.isnan(batch.owner_scale)
    batch = replace(batch, owner_scale=_inferred_scales(batch, x, parameters))
    if not direct.reduction and not np.isfinite(batch.family.assembly.values(x, parameters)[0]).all():
        x = np.where(unrecorded[direct.owner_of] & (x == 0), batch.scale, x)  # a logarithm, or a division
    x, values, parameters = _track(batch, batch.family.inside(x, batch.scale), values, free, restrictions)
    scale = np.where(unrecorded, sizes_of_owners(batch, x, parameters), batch.owner_scale)
    return replace(batch, observed=x, parameters=parameters, owner_scale=scale), values


def sizes_of_owners(batch: Batch, x: Array, parameters: Array) -> Array:
    """How large each signal or constant turns out to be. One that stays at zero keeps its present scale."""
    owner_of = batch.direct.owner_of
    squares = (batch.direct.coefficients(x, parameters) ** 2).mean(axis=0)
    sizes = np.sqrt(np.bincount(owner_of, squares) / np.bincount(owner_of))
    return np.where(sizes > 1e-7 * batch.owner_scale, sizes, batch.owner_scale)
