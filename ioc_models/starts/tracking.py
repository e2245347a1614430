"""Least squares that brings trajectories close to their recordings."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from ioc_models.outer.loop import Step, Tolerances, descend
from ioc_models.outer.steps import StepControl
from ioc_models.problem.inverse import Batch
from ioc_models.problem.quadratic import Quadratic
from ioc_models.problem.restrictions import Restrictions
from ioc_solvers import Array
from ioc_solvers.arrays import or_infinity, positive_or
from ioc_solvers.assembly import side_by_side

_ITERATIONS = 12
_RIDGE = 1e-3  # of an unknown's whole effect; one that a hidden control can make up for stays where it is
_TOLERANCES = Tolerances(relative=0.02, absolute=0.0, iterations=40, negligible=0.02)


@dataclass(frozen=True, eq=False)
class Tracked:
    x: Array
    parameters: Array
    residuals: Array

    @property
    def loss(self) -> float:
        return or_infinity(self.residuals @ self.residuals)


class _Tracking:
    """The recorded cells and the weighted equalities, as functions of the variables and the trials' estimates.

    As an objective of the unknowns, it is the least that those leave (variable projection).
    """

    def __init__(self, batch: Batch, x: Array, parameters: Array, weight: float) -> None:
        self.batch, self._weight, assembly = batch, weight, batch.family.assembly
        norms = assembly.row_norms(assembly.derivatives(x, parameters).jacobian, batch.scale)
        row_weights = ~batch.family.inequality * np.sqrt(weight) / positive_or(norms)
        self._weights = np.append((batch.inverse_noise > 0) / batch.spread, row_weights)
        self._trial = np.append(batch.cell_trial, np.repeat(np.arange(len(batch)), assembly.row_count))
        self._tangent = np.zeros(0)
        self._values = np.zeros(0)

    def at(self, x: Array, parameters: Array) -> Tracked:
        batch = self.batch
        rows = batch.family.assembly.values(x, parameters)[1] if batch.family.row_count else np.zeros(0)
        return Tracked(
            x, parameters, np.append(batch.errors(batch.sampler.values(x, parameters)), rows) * self._weights
        )

    def moved(self, here: Tracked, step: Array) -> Tracked:
        batch, parameters = self.batch, here.parameters.copy()
        parameters[:, batch.estimates] += step[here.x.size :].reshape(len(batch), batch.estimated)
        return self.at(batch.family.inside(here.x + step[: here.x.size].reshape(here.x.shape), batch.scale), parameters)

    def _by_parameters(self, here: Tracked) -> Array:
        batch, assembly = self.batch, self.batch.family.assembly
        multipliers = np.zeros((len(batch), assembly.row_count))
        in_rows = assembly.by_parameters(here.x, here.parameters, multipliers, batch.moving)[:, :, assembly.size :]
        in_cells = batch.sampler.by_parameters(here.x, here.parameters, batch.moving)
        return np.asarray(
            self._weights[:, None] * np.vstack([in_cells, in_rows.transpose(0, 2, 1).reshape(-1, batch.moving)])
        )

    def jacobian(self, here: Tracked) -> tuple[Any, Array]:
        """By the scaled variables and estimates, and those scales. A variable that is pressed to its bound has none."""
        batch, family, assembly = self.batch, self.batch.family, self.batch.family.assembly
        count, size, height = len(batch), assembly.size, assembly.row_count
        nonzeros = assembly.derivatives(here.x, here.parameters).jacobian if height else np.zeros((count, 0))
        constraints = side_by_side(assembly.jacobian, nonzeros, height, size)
        matrix = sparse.vstack([batch.sampler.jacobian(here.x, here.parameters), constraints], format="csr")
        matrix.data *= self._weights.repeat(np.diff(matrix.indptr))
        scale = np.tile(batch.scale, count)
        if family.bounded:
            slopes, margin = (here.residuals @ matrix).reshape(here.x.shape), 1e-9 * batch.scale
            scale *= np.where(slopes > 0, here.x > family.lower + margin, here.x < family.upper - margin).ravel()
        if batch.estimated:
            effects = self._by_parameters(here)[:, batch.estimates]
            rows, columns = np.nonzero(effects)
            places = rows, self._trial[rows] * batch.estimated + columns
            own = sparse.csr_array((effects[rows, columns], places), shape=(len(effects), count * batch.estimated))
            matrix = sparse.hstack([matrix, own], format="csr")
            lengths = np.sqrt(own.power(2).sum(axis=0) / (self._weight if height and self._weight else 1.0))
            scale = np.append(scale, 1 / positive_or(lengths))
        matrix.data *= scale[matrix.indices]
        return matrix, scale

    def settled(self, here: Tracked, iterations: int, damping: float) -> Tracked:
        """Gauss-Newton steps with the unknowns held."""
        for _ in range(iterations if np.isfinite(here.loss) else 0):
            jacobian, scale = self.jacobian(here)
            step = _damped_step(jacobian, here.residuals, damping)
            if step is None:
                break
            for length in 0.4 ** np.arange(8):
                there = self.moved(here, length * step * scale)
                if there.loss < here.loss:
                    break
            else:
                break
            here, before = there, here.loss
            if length == 1 and (here.loss > 0.7 * before or here.loss < 1e-22 * here.residuals.size):
                break
            damping = max(damping / 30, 1e-8) if length == 1 else damping * 10
        return here

    def quadratic(self, here: tuple[Array, Tracked]) -> Quadratic:
        (self._values, tracked), batch = here, self.batch
        jacobian, scale = self.jacobian(tracked)
        effects = batch.spread_out(self._by_parameters(tracked)[:, : batch.shared], self._trial, len(self._values))
        sides = np.column_stack([effects, tracked.residuals])
        steps = _damped_step(jacobian, sides, 1e-7)
        steps = np.full((len(scale), sides.shape[1]), np.nan) if steps is None else steps
        left, self._tangent = sides + jacobian @ steps, steps[:, :-1] * scale[:, None]
        gram = left[:, :-1].T @ left[:, :-1] + _RIDGE / self._weight * np.diag((effects**2).sum(axis=0))
        return Quadratic(tracked.loss, gram, left[:, -1] @ left[:, :-1], np.zeros(len(gram)))

    def move(self, here: tuple[Array, Tracked], step: Step) -> tuple[tuple[Array, Tracked], float]:
        start = replace(here[1], parameters=self.batch.with_values(step.values, here[1].parameters))
        there = self.settled(self.moved(start, self._tangent @ (step.heading - self._values)), 4, 1e-6)
        return (step.values, there), there.loss


def _damped_step(jacobian: Any, residuals: Array, damping: float) -> Array | None:
    normal, gradient = (jacobian.T @ jacobian).tocsc(), jacobian.T @ residuals
    if not (np.isfinite(gradient).all() and np.isfinite(normal.data).all()):
        return None
    shifted = normal + sparse.diags_array(damping + 1e-15 * normal.diagonal(), format="csc")
    return np.asarray(-splu(shifted, "COLAMD", diag_pivot_thresh=0.0, options={"SymmetricMode": True}).solve(gradient))


def track(
    batch: Batch, x: Array, values: Array, free: Array, restrictions: Restrictions, weight: float
) -> tuple[Array, Tracked]:
    """Unknowns and trajectories that follow the recording and keep to the equalities. Only the `free` unknowns move."""
    parameters = batch.with_values(values)
    tracking = _Tracking(batch, x, parameters, weight)
    tracked = tracking.settled(tracking.at(x, parameters), _ITERATIONS, 1e-3 if batch.family.row_count else 1e-7)
    if not (free.any() and np.isfinite(tracked.loss)):
        return values, tracked
    tolerances = replace(_TOLERANCES, absolute=1e-12 * batch.recording.values.size)
    return descend(
        tracking,
        values,
        (values, tracked),
        restrictions.holding(~free, values).undeclared(),
        tolerances,
        control=StepControl(rejections=4, approaches=np.inf),
    ).here


def invert_outputs(batch: Batch, x: Array, values: Array) -> tuple[Array, Array]:
    """Variables and parameters that give the recorded outputs, such as joint angles for the path of a hand.

    All samples first move together to a central one. From a distant guess, they could pass a joint on either side.
    """
    tracking = _Tracking(batch, x, batch.with_values(values), 0.0)
    here = tracking.at(x, batch.with_values(values))
    outputs = np.isin(batch.recording.columns, list(batch.direct.declaration.outputs))
    centred = (batch.recording.values - np.nanmean(batch.recording.values, axis=0)) / batch.spread * outputs
    central = centred[np.nan_to_num(centred**2, nan=1e6).sum(axis=1).argmin()]
    away = np.nan_to_num(centred - central).ravel()
    for offset in (away, 0 * away):
        here = _approach(tracking, here, offset)
    return here.x, here.parameters


def _approach(tracking: _Tracking, here: Tracked, offset: Array) -> Tracked:
    """No step goes further than the outputs are nearly linear, where it could add a full turn or flip an elbow."""
    batch = tracking.batch
    trial, trials = batch.cell_trial, np.arange(len(batch))
    owner = np.append(trials.repeat(batch.family.size), trials.repeat(batch.estimated))

    def squares(cells: Array) -> Array:
        return np.bincount(trial, cells**2, len(batch))

    floor = (0.1 if offset.any() else 1e-6) * np.bincount(trial, minlength=len(batch))
    for _ in range(40 if np.isfinite(here.loss) else 0):
        jacobian, scale = tracking.jacobian(here)
        of_cells, residuals = jacobian[: len(trial)], here.residuals[: len(trial)] + offset
        step = _damped_step(of_cells, residuals, 1e-3)
        if step is None:
            break
        change = of_cells @ step
        lengths = 1.0 * (squares(change) > 0.02 * squares(residuals) + floor)
        if not lengths.any():
            break
        for shortening in [0.4] * 10 + [0.0, 0.0]:
            there, expected = tracking.moved(here, lengths[owner] * step * scale), lengths[trial] * change
            straight = squares((there.residuals - here.residuals)[: len(trial)] - expected) <= 0.1 * squares(expected)
            if straight.all():
                break
            lengths[~straight] *= shortening
        if not lengths.any():
            break
        here = there
    return here
