"""How optimal trajectories, and with them the residuals, respond to the unknowns."""

import itertools
from dataclasses import dataclass

import numpy as np

from ioc_models.inner.solves import linearised
from ioc_models.problem.inverse import Batch, InnerState, InverseProblem, Point
from ioc_models.problem.quadratic import Quadratic
from ioc_models.problem.sampling import Sampler
from ioc_solvers import Array, Iterates
from ioc_solvers.arrays import positive_or
from ioc_solvers.newton import linearise

_DIFFERENCE = 1e-5  # in spreads
_KEPT_DERIVATIVE = 20_000  # far less than a full batch's, of which there can be many
_KEPT_ENTRIES = 1_000_000  # a Jacobian up to this size stays with its state, so that verification finds it there


@dataclass(frozen=True, eq=False)
class Tangent:
    """`dz_dp` is d(variables, multipliers) / d(moving parameters), by trial, parameter and entry.

    The best change of a trial's estimated values is −`own` · (change of its unknowns, 1).
    """

    dz_dp: Array
    own: Array | None = None

    def predicted(
        self, batch: Batch, state: InnerState, values: Array, boldness: Array | float = 1.0
    ) -> tuple[InnerState, float]:
        """The first-order state at other values, and how far that is in scaled units."""
        shared, size = batch.shared, batch.family.size
        parameters = batch.with_values(values, state.parameters)
        if self.own is not None:
            parameters = parameters.copy()
            change = parameters[:, :shared] - state.parameters[:, :shared]
            parameters[:, batch.estimates] -= (
                np.einsum("tij,tj->ti", self.own[:, :, :-1], change) + boldness * self.own[:, :, -1]
            )
            parameters = batch.with_allowed_estimates(parameters)
        move = np.einsum("tk,tkn->tn", parameters[:, : batch.moving] - state.parameters[:, : batch.moving], self.dz_dp)
        iterates = Iterates(
            state.iterates.x + move[:, :size], state.iterates.multipliers + move[:, size:], state.iterates.active
        )
        return InnerState(parameters, iterates, np.zeros(len(batch), bool)), float(
            np.abs(move[:, :size] / batch.scale).max()
        )


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """One row per cell of a batch, with the effect of per-trial estimates taken out, and a column per position.

    Under a loss other than the square, rows are weighted so that least squares has the same gradient.
    """

    loss: float
    gain: float
    residuals: Array
    jacobian: Array
    reference: Array
    tangent: Tangent


def kkt_derivative(batch: Batch, state: InnerState) -> Array:
    """The derivative of the optimality conditions by the moving parameters."""
    known = state.known_for(batch)
    if known.kkt_derivative is not None:
        return known.kkt_derivative
    iterates = state.iterates
    derivative = batch.family.assembly.by_parameters(iterates.x, state.parameters, iterates.multipliers, batch.moving)
    if batch.smoothing:
        derivative[:, : batch.shared] += batch.smoothing.by_parameters(iterates)
    known.kkt_derivative = derivative if derivative.size <= _KEPT_DERIVATIVE else None
    return derivative


def tangent_at(batch: Batch, state: InnerState) -> tuple[Array, Array]:
    """dz/dp, by the implicit function theorem on the active rows, and the squared length of each scaled ∂F/∂p."""
    last, derivative = linearised(batch, state), kkt_derivative(batch, state)
    scaled = derivative * last.system.equation_factor[:, None]
    dz_dp = last.step_for(derivative)
    if batch.direct.is_linear_program and not batch.smoothing:
        dz_dp[:, np.flatnonzero(batch.direct.roles.linear), : batch.family.size] = 0.0  # no weight moves a vertex
    return dz_dp, np.einsum("tkn,tkn->tk", scaled, scaled)


def response(batch: Batch, state: InnerState, sampler: Sampler, dz_dp: Array) -> Array:
    """The derivative of the sampled values by the moving parameters, one row per cell."""
    x, parameters, size = (
        state.iterates.x,
        sampler.with_multipliers(state.iterates, state.parameters),
        batch.family.size,
    )
    jacobian = sampler.along(x, parameters, dz_dp[:, :, :size])
    if sampler.depends_on(batch.moving):
        jacobian += sampler.by_parameters(x, parameters, batch.moving)
    if priced := batch.direct.priced:
        slopes = sampler.by_parameters(x, parameters, parameters.shape[1])[:, -len(priced) :]
        moves = dz_dp[:, :, size:][:, :, priced].transpose(0, 2, 1)
        jacobian += (slopes.reshape(len(batch), -1, len(priced)) @ moves).reshape(jacobian.shape)
    return jacobian


def _without_own(
    batch: Batch, state: InnerState, trial: Array, jacobian: Array, residuals: Array
) -> tuple[Array, Array, Array]:
    """Projects each trial's rows off the columns of its estimated values."""
    shared = batch.shared
    own, rest = jacobian[:, shared:], np.column_stack([jacobian[:, :shared], residuals])
    both = np.hstack([own, rest])
    if batch.direct.static:
        products = own.reshape(len(batch), -1, batch.estimated).transpose(0, 2, 1) @ both.reshape(
            len(batch), -1, both.shape[1]
        )
    else:
        starts = batch.recording.starts * len(batch.noise)
        products = np.array([own[a:b].T @ both[a:b] for a, b in itertools.pairwise(starts)])
    normal, diagonal = products[:, :, : batch.estimated], np.arange(batch.estimated)
    lengths = normal[:, diagonal, diagonal]
    normal[:, diagonal, diagonal] = np.where(lengths > 0, lengths * (1 + 1e-12), 1.0)
    coefficients = np.linalg.solve(normal, products[:, :, batch.estimated :])
    if batch.estimate_bounds is not None:
        # An estimate that is pressed against its bound stays there.
        estimates, (lower, upper) = state.parameters[:, batch.estimates], batch.estimate_bounds
        moving = np.where(coefficients[:, :, -1] > 0, estimates > lower, estimates < upper)
        normal = np.where(moving[:, :, None] & moving[:, None], normal, np.eye(batch.estimated))
        coefficients = np.linalg.solve(normal, products[:, :, batch.estimated :] * moving[:, :, None])
    if batch.direct.static:
        rest -= (own.reshape(len(batch), -1, batch.estimated) @ coefficients).reshape(rest.shape)
    else:
        rest -= np.einsum("ri,rij->rj", own, coefficients[trial])
    return rest[:, :-1], rest[:, -1], coefficients


def own_leverages(batch: Batch, state: InnerState) -> Array:
    """For each column, how many of its cells the trials' own estimates use up."""
    own = response(batch, state, batch.sampler, tangent_at(batch, state)[0])[:, batch.estimates]
    own = np.nan_to_num(own * batch.inverse_noise.reshape(-1, 1))
    starts, own = batch.recording.starts[:-1] * len(batch.noise), own / positive_or(np.abs(own).max(axis=0))
    inverses = np.linalg.pinv(np.add.reduceat(own[:, :, None] * own[:, None], starts), 1e-10, hermitian=True)
    return np.asarray(
        np.einsum("ri,rij,rj->r", own, inverses[batch.cell_trial], own).reshape(-1, len(batch.noise)).sum(axis=0)
    )


def sensitivity(problem: InverseProblem, batch: Batch, state: InnerState) -> Sensitivity:
    known = state.known_for(batch)
    if known.sensitivity and known.sensitivity[0] is problem.loss and len(problem.batches) == 1:
        return known.sensitivity[1]
    dz_dp, effects = tangent_at(batch, state)
    jacobian = response(batch, state, batch.sampler, dz_dp)
    weights, residuals = batch.inverse_noise.ravel(), batch.residuals(state).ravel()
    loss = problem.total(residuals)
    if problem.loss:
        emphasis = np.sqrt(problem.loss.parts(residuals)[1])
        residuals, weights = residuals * emphasis, weights * emphasis
    jacobian *= weights[:, None]
    trial, size, shared = batch.cell_trial, len(problem.unknowns), batch.shared
    own, gain = None, 0.0
    if batch.estimated:
        before = residuals @ residuals
        jacobian, residuals, own = _without_own(batch, state, trial, jacobian, residuals)
        gain = max(float(before - residuals @ residuals), 0.0)
    squares = batch.by_position(effects[:, :shared], np.arange(len(batch))).sum(axis=0)
    reference = batch.widened(squares * problem.total_squares / problem.cells, size)
    result = Sensitivity(loss, gain, residuals, batch.by_position(jacobian, trial), reference, Tangent(dz_dp, own))
    if len(problem.batches) == 1 and result.jacobian.size <= _KEPT_ENTRIES:
        known.sensitivity = (problem.loss, result)
    return result


def reference_lengths(problem: InverseProblem, values: Array, squares: Array) -> Array:
    """Where ∂F/∂p is rounding too, the unknown's own size tells: doubling it has to show in the predictions."""
    size = problem.unknowns.sizes(values)
    return np.asarray(
        np.fmax(np.sqrt(squares), np.where(problem.unknowns.linear, 1e-4, 10.0) * np.sqrt(problem.total_squares) / size)
    )


def summed(problem: InverseProblem, point: Point) -> tuple[Quadratic, list[Tangent]]:
    """The Gauss-Newton model. Batches come one at a time, so that only one Jacobian is held."""
    size = len(point.values)
    loss, gain, gram, gradient, effects, tangents = 0.0, 0.0, np.zeros((size, size)), np.zeros(size), np.zeros(size), []
    for batch, state in zip(problem.batches, point.states):
        part = sensitivity(problem, batch, state)
        loss, gain, effects = loss + part.loss, gain + part.gain, effects + part.reference
        gram[batch.positions[:, None], batch.positions] += part.jacobian.T @ part.jacobian
        gradient[batch.positions] += part.residuals @ part.jacobian
        tangents.append(part.tangent)
    return Quadratic(loss, gram, gradient, reference_lengths(problem, point.values, effects), gain), tangents


def adjoint(problem: InverseProblem, batch: Batch, state: InnerState) -> Array:
    """The multipliers of the optimality conditions that make half the loss stationary in the trajectories."""
    residuals = batch.residuals(state)
    slopes = (problem.loss.pull(residuals) if problem.loss else residuals) * batch.inverse_noise
    gradient = batch.sampler.gradient(state.iterates.x, state.parameters, slopes)
    sides = np.concatenate([gradient, np.zeros((len(batch), batch.family.row_count))], axis=1)
    return linearised(batch, state).step_for(sides[:, None])[:, 0]


def has_cheap_curvature(problem: InverseProblem) -> bool:
    shared = not any(batch.estimated or batch.direct.priced or len(batch.index) > 1 for batch in problem.batches)
    return bool(shared and problem.unknowns.linear.all() and not problem.loss)


def missing_curvature(problem: InverseProblem, point: Point) -> Array:
    """What Gauss-Newton leaves out of the Hessian, for shared unknowns that the cost is linear in.

    Tilting each cost by the loss's gradient moves its solution along the adjoint. The term is the change that
    this makes in the Hessian of the optimal cost, so one difference gives all of it.
    """
    total = np.zeros((len(point.values),) * 2)
    for batch, state in zip(problem.batches, point.states):
        family, last, direction = batch.family, linearised(batch, state), adjoint(problem, batch, state)
        length = _DIFFERENCE / (np.abs(direction[:, : family.size] / batch.scale).max() + 1e-300)
        x, multipliers = last.at.x + length * direction[:, : family.size], length * direction[:, family.size :]
        tilted = Iterates(x, last.at.multipliers + multipliers, last.at.active)
        for sign, system in ((1, linearise(family, batch.scale, state.parameters, tilted)), (-1, last)):
            derivative = family.assembly.by_parameters(
                system.at.x, state.parameters, system.at.multipliers, batch.moving
            )
            effects, tangents = (
                part.transpose(1, 0, 2).reshape(batch.moving, -1) for part in (derivative, system.step_for(derivative))
            )
            total[batch.index.T, batch.index] += sign / length * (effects @ tangents.T)
    return total
