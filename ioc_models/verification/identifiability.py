"""Which unknowns the data determine, from the sensitivities of the predictions."""

from dataclasses import dataclass, replace

import numpy as np

from ioc_models.inner.sensitivity import reference_lengths, sensitivity
from ioc_models.inner.solves import linearised, solve_all, warm_solve
from ioc_models.problem.inverse import InverseProblem, Point
from ioc_models.problem.quadratic import Quadratic
from ioc_models.problem.residuals import forward_errors, significant_rise
from ioc_models.starts.transfer import on_grids
from ioc_solvers import Array
from ioc_solvers.arrays import connected
from ioc_solvers.decompositions import combined, free_directions, null_space, svd, triangular
from ioc_solvers.newton import Linearised

# A direction that moves the predictions this little, beside the unknowns one at a time, is lost in rounding.
_NULL = 1e-7
_INVOLVED = 1e-5
_FAINT, _FADES = 1e-3, 0.4  # an effect beside an ordinary one, and on a finer grid beside itself


@dataclass(frozen=True)
class Identifiability:
    """The data fix `rank` of the `free` combinations that the restrictions leave.

    Each entry of `trade_offs` names unknowns that can change together without changing any prediction.
    """

    rank: int
    free: int
    undetermined: tuple[str, ...]
    trade_offs: tuple[tuple[str, ...], ...]


@dataclass(frozen=True, eq=False)
class Information:
    """The local model of the loss, and directions in the values: those that the data leave open, and the others.

    A unit step along a column of `determined` changes the residuals by a unit length.
    """

    model: Quadratic
    open: Array
    determined: Array
    summary: Identifiability


def _local_model(problem: InverseProblem, point: Point) -> tuple[Quadratic, Array]:
    """The Gauss-Newton model, and a triangular factor of its Jacobian."""
    unknowns = problem.unknowns
    triangles, loss, gain, reference = [], 0.0, 0.0, np.zeros(len(unknowns))
    for batch, state in zip(problem.batches, point.states):
        part = sensitivity(problem, batch, state)
        own = triangular(np.column_stack([part.jacobian, part.residuals]))
        triangles.append(np.column_stack([batch.widened(own[:, :-1], len(unknowns)), own[:, -1]]))
        loss, gain, reference = loss + part.loss, gain + part.gain, reference + part.reference
    triangle = combined(triangles)
    triangle[np.isnan(triangle)] = 0.0
    factor = triangle[:, :-1]
    reference = reference_lengths(problem, point.values, reference)
    return Quadratic(loss, factor.T @ factor, triangle[:, -1] @ factor, reference, gain), factor


def _decomposed(problem: InverseProblem, point: Point, model: Quadratic, factor: Array) -> Information:
    unknowns = problem.unknowns
    scale, dead = model.column_scales(unknowns.scale_groups)
    allowed = free_directions(problem.restrictions.equalities(point.values) / scale)
    _, singular, directions = svd(factor * ~dead / scale @ allowed)
    directions, null = allowed @ directions.T, singular <= _NULL

    # Users see other coefficients for a free-form cost, so the open directions are judged in those.
    seen = unknowns.to_original / scale
    moves = (seen / np.linalg.norm(seen, axis=1, keepdims=True)) @ directions[:, null]
    lengths = np.linalg.norm(moves, axis=1)
    involved = np.flatnonzero(lengths > _INVOLVED)
    units = moves[involved] / lengths[involved, None]
    trade_offs = tuple(
        tuple(unknowns.names[k] for k in involved[group]) for group in connected(np.abs(units @ units.T) > 1e-4)
    )
    summary = Identifiability(int((~null).sum()), len(null), tuple(unknowns.names[k] for k in involved), trade_offs)
    determined = directions[:, ~null] / singular[~null] / scale[:, None]
    return Information(model, directions[:, null] / scale[:, None], determined, summary)


def with_near_rows_held(problem: InverseProblem, point: Point) -> Point | None:
    """The point with each inequality whose slack is within the noise taken as active, if there is any."""
    states = []
    for batch, state in zip(problem.batches, point.states):
        errors = forward_errors([batch], [state], problem)[0]
        relative = np.array([errors.get(name, 0.0) for name in batch.recording.columns]) / batch.spread
        typical = np.median(relative)  # a column that rests on its bound shows no noise of its own
        noise = batch.owner_scale * (batch.by_owner(np.maximum(relative, typical), typical) + 1e-7)
        system = linearised(batch, state).system
        margin = 3 * batch.family.assembly.row_norms(system.derivatives.jacobian, batch.direct.scales(noise)[0])
        active = state.iterates.active | (system.derivatives.rows > -margin)
        same = (active == state.iterates.active).all()
        iterates = replace(state.iterates, active=active)
        states.append(
            state
            if same
            else replace(state, iterates=iterates, last=Linearised(iterates, system, system.factor(active)))
        )
    return None if all(new is old for new, old in zip(states, point.states)) else Point(point.values, states)


def _is_level(problem: InverseProblem, point: Point, model: Quadratic, direction: Array) -> bool:
    """Whether the loss stays level over a step that, by the sensitivities, should raise it a hundred times more."""
    tolerance = significant_rise(problem, model.loss)
    scale = model.column_scales(problem.unknowns.scale_groups)[0]
    rise = direction @ model.gram @ direction
    if not rise > 1e-10 * np.sum((direction * scale) ** 2):
        return False
    values = point.values + direction * np.sqrt(100 * tolerance / rise)
    if (values < problem.restrictions.lower).any() or (values > problem.restrictions.upper).any():
        return False
    states = [warm_solve(batch, state) for batch, state in zip(problem.batches, problem.moved(point, values).states)]
    moved = Point(values, states)
    return moved.solved and problem.loss_at(moved) - problem.restrictions.penalty(values) < model.loss + tolerance


def _with_usual_weights(problem: InverseProblem, point: Point, model: Quadratic) -> Quadratic:
    """A loss with a corner weighs a few tiny residuals enormously, which says nothing of a longer step."""
    if not problem.loss:
        return model
    seen = [b.residuals(s)[b.inverse_noise > 0] for b, s in zip(problem.batches, point.states)]
    weight = np.median(problem.loss.parts(np.concatenate(seen))[1])
    return replace(model, gram=weight * _local_model(replace(problem, loss=None), point)[0].gram)


def _without(factor: Array, scale: Array, directions: Array) -> Array:
    """With no effect left along these rows of scaled values."""
    rest = null_space(directions, 1e-6)[0]
    return np.asarray(factor / scale @ rest @ rest.T * scale)


def _on_converged_grid(problem: InverseProblem, point: Point, information: Information, factor: Array) -> Array:
    """The factor without the faint effects that a finer grid takes away, which were errors of integration."""
    model = information.model
    lengths, dead = model.column_scales(problem.unknowns.scale_groups)
    together = 1 / np.linalg.svd(model.reference[:, None] * information.determined, compute_uv=False)
    effects = np.append((lengths / model.reference)[~dead], together)
    if not (point.solved and together.size and effects.min() < _FAINT * effects.max(initial=1.0)):
        return factor
    directs = [experiment.direct.halved() for experiment in problem.experiments]
    if all(direct is experiment.direct for direct, experiment in zip(directs, problem.experiments)):
        return factor
    other, start = on_grids(problem, point, directs)
    if not (start := solve_all(other, start, thorough=False) if start.solved else start).solved:
        return factor
    fine = _local_model(other, start)[1]
    if (fading := np.linalg.norm(fine, axis=0) < _FADES * np.linalg.norm(factor, axis=0)).any():
        factor, fine = factor * ~fading, fine * ~fading
        information = _decomposed(problem, point, model := replace(model, gram=factor.T @ factor), factor)
    _, kept, axes = np.linalg.svd(fine @ information.determined)
    scale = model.column_scales(problem.unknowns.scale_groups)[0]
    faded = axes[kept < _FADES] @ information.determined.T * scale
    faded[:, fading] = 0.0
    return _without(factor, scale, faded / np.linalg.norm(faded, axis=1, keepdims=True)) if len(faded) else factor


def information_at(problem: InverseProblem, point: Point) -> Information:
    """Sensitivities see one side of a kink. A fit at the edge of a level stretch of the loss is open on the other."""
    model, factor = _local_model(problem, point)
    information = _decomposed(problem, point, model, factor)
    if (real := _on_converged_grid(problem, point, information, factor)) is not factor:
        model, factor = replace(model, gram=real.T @ real), real
        information = _decomposed(problem, point, model, factor)
    held = with_near_rows_held(problem, point) if problem.has_inequalities and point.solved else None
    beyond = information if held is None else _decomposed(problem, held, *_local_model(problem, held))
    if beyond.summary.rank >= information.summary.rank:
        return information
    scale = model.column_scales(problem.unknowns.scale_groups)[0]
    basis = np.linalg.qr(beyond.open * scale[:, None])[0]
    axes = (basis @ basis.T)[np.linalg.norm(basis, axis=1) > 1e-3][:30]
    usual = _with_usual_weights(problem, point, model)
    level = [axis for axis in axes if any(_is_level(problem, point, usual, s * axis / scale) for s in (1, -1))]
    if not level and any(_is_level(problem, point, usual, s * axes.sum(axis=0) / scale) for s in (1, -1)):
        level = list(axes)
    if not level:
        return information
    return _decomposed(problem, point, model, _without(factor, scale, np.vstack([*level, information.open.T * scale])))
