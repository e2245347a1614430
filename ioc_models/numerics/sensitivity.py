"""How optimal trajectories, and with them the residuals, respond to the unknowns."""

import itertools
from dataclasses import dataclass

import numpy as np

from ioc_models.inverse.problem import Batch, InverseProblem, Point, State
from ioc_models.inverse.sampling import Sampler
from ioc_models.numerics.descent import Quadratic
from ioc_models.numerics.forward import linearised
from ioc_solvers import Array, Iterates
from ioc_solvers.newton import linearise

_DIFFERENCE = 1e-5  # in spreads
_KEPT_PUSH = 20_000  # far less than a full batch's, of which there can be many
_KEPT_ENTRIES = 1_000_000  # a Jacobian up to this size stays with its state, so that verification finds it there


@dataclass(frozen=True, eq=False, repr=False)
class Tangent:
    """`motion` is d(variables, multipliers) / d(moving parameters), by trial, parameter and entry.

    The best change of a trial's estimated values is −`own` · (change of its unknowns, 1).
    """

    motion: Array
    own: Array | None = None

    def predicted(self, batch: Batch, state: State, values: Array, boldness: float = 1.0) -> tuple[State, float]:
        """The first-order state at other values, and how far that is in scaled units."""
        shared, size = batch.index.shape[1], batch.family.size
        parameters = batch.with_values(values, state.parameters)
        if self.own is not None:
            parameters = parameters.copy()
            change = parameters[:, :shared] - state.parameters[:, :shared]
            parameters[:, shared : batch.moving] -= (
                np.einsum("tij,tj->ti", self.own[:, :, :-1], change) + boldness * self.own[:, :, -1]
            )
        move = np.einsum("tk,tkn->tn", parameters[:, : batch.moving] - state.parameters[:, : batch.moving], self.motion)
        iterates = Iterates(
            state.iterates.x + move[:, :size], state.iterates.multipliers + move[:, size:], state.iterates.active
        )
        return State(parameters, iterates, np.zeros(len(batch), bool)), float(
            np.abs(move[:, :size] / batch.scale).max()
        )


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity:
    """One row per cell of a batch, with the effect of per-trial estimates taken out.

    Under a loss other than the square, rows are weighted so that least squares has the same gradient.
    """

    loss: float
    gain: float
    residuals: Array
    jacobian: Array
    reference: Array
    tangent: Tangent


def push_at(batch: Batch, state: State) -> Array:
    """The derivative of the optimality conditions by the moving parameters."""
    push: Array | None = state.recall("push", batch)
    if push is None:
        x, multipliers = state.iterates.x, state.iterates.multipliers
        push = batch.family.assembly.by_parameters(x, state.parameters, multipliers, batch.moving)
        if push.size <= _KEPT_PUSH:
            state.known["push"] = (batch, push)
    return push


def tangent_at(batch: Batch, state: State) -> tuple[Array, Array]:
    """The motion, by the implicit function theorem on the active rows, and each parameter's scaled push."""
    last, push = linearised(batch, state), push_at(batch, state)
    scaled = push * last.system.equation_factor[:, None]
    return last.step_for(push), np.einsum("tkn,tkn->tk", scaled, scaled)


def response(batch: Batch, state: State, sampler: Sampler, motion: Array) -> Array:
    """The derivative of the sampled values by the moving parameters, one row per cell."""
    jacobian = sampler.along(state.iterates.x, state.parameters, motion[:, :, : batch.family.size])
    if sampler.depends_on(batch.moving):
        jacobian += sampler.by_parameters(state.iterates.x, state.parameters, batch.moving)
    return jacobian


def _without_own(batch: Batch, trial: Array, jacobian: Array, residuals: Array) -> tuple[Array, Array, Array]:
    """Projects each trial's rows off the columns of its estimated values."""
    shared = batch.index.shape[1]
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
    if batch.direct.static:
        rest -= (own.reshape(len(batch), -1, batch.estimated) @ coefficients).reshape(rest.shape)
    else:
        rest -= np.einsum("ri,rij->rj", own, coefficients[trial])
    return rest[:, :-1], rest[:, -1], coefficients


def sensitivity(problem: InverseProblem, batch: Batch, state: State) -> Sensitivity:
    known: tuple[InverseProblem | None, Sensitivity] = state.recall("sensitivity", batch, (None, None))
    if known[0] is not None and known[0].loss is problem.loss and len(known[0].batches) == len(problem.batches):
        return known[1]
    motion, pushes = tangent_at(batch, state)
    jacobian = response(batch, state, batch.sampler, motion)
    weights, residuals = batch.inverse_noise.ravel(), batch.residuals(state).ravel()
    loss = problem.total(residuals)
    if problem.loss:
        emphasis = np.sqrt(problem.loss.parts(residuals)[1])
        residuals, weights = residuals * emphasis, weights * emphasis
    jacobian *= weights[:, None]
    trial, size, shared = batch.cell_trial, len(problem.unknowns), batch.index.shape[1]
    own, gain = None, 0.0
    if batch.estimated:
        before = residuals @ residuals
        jacobian, residuals, own = _without_own(batch, trial, jacobian, residuals)
        gain = max(float(before - residuals @ residuals), 0.0)
    reference = np.full(len(batch), problem.signal / problem.cells) @ batch.spread_out(
        pushes[:, :shared], np.arange(len(batch)), size
    )
    result = Sensitivity(
        loss, gain, residuals, batch.spread_out(jacobian, trial, size), reference, Tangent(motion, own)
    )
    if len(problem.batches) == 1 and result.jacobian.size <= _KEPT_ENTRIES:
        state.known["sensitivity"] = (batch, (problem, result))
    return result


def reference_lengths(problem: InverseProblem, values: Array, squares: Array) -> Array:
    """Where the push is rounding too, the unknown's own size tells: doubling it has to show in the predictions."""
    size = problem.unknowns.sizes(values)
    return np.asarray(
        np.fmax(np.sqrt(squares), np.where(problem.unknowns.linear, 1e-4, 10.0) * np.sqrt(problem.signal) / size)
    )


def summed(problem: InverseProblem, point: Point) -> tuple[Quadratic, list[Tangent]]:
    """The Gauss-Newton model. Batches come one at a time, so that only one Jacobian is held."""
    size = len(point.values)
    loss, gain, gram, gradient, pushes, tangents = 0.0, 0.0, np.zeros((size, size)), np.zeros(size), np.zeros(size), []
    for batch, state in zip(problem.batches, point.states):
        part = sensitivity(problem, batch, state)
        loss, gain, pushes = loss + part.loss, gain + part.gain, pushes + part.reference
        gram, gradient = gram + part.jacobian.T @ part.jacobian, gradient + part.residuals @ part.jacobian
        tangents.append(part.tangent)
    return Quadratic(loss, gram, gradient, reference_lengths(problem, point.values, pushes), gain), tangents


def adjoint(problem: InverseProblem, batch: Batch, state: State) -> Array:
    """The multipliers of the optimality conditions that make half the loss stationary in the trajectories."""
    residuals = batch.residuals(state)
    slopes = (problem.loss.pull(residuals) if problem.loss else residuals) * batch.inverse_noise
    gradient = batch.sampler.gradient(state.iterates.x, state.parameters, slopes)
    sides = np.concatenate([gradient, np.zeros((len(batch), batch.family.row_count))], axis=1)
    return linearised(batch, state).step_for(sides[:, None])[:, 0]


def has_cheap_curvature(problem: InverseProblem) -> bool:
    shared = not any(batch.estimated or len(batch.index) > 1 for batch in problem.batches)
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
            push = family.assembly.by_parameters(system.at.x, state.parameters, system.at.multipliers, batch.moving)
            pushes, motions = (
                part.transpose(1, 0, 2).reshape(batch.moving, -1) for part in (push, system.step_for(push))
            )
            total[batch.index.T, batch.index] += sign / length * (pushes @ motions.T)
    return total
