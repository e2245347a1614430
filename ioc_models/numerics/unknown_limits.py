"""Unknowns that stand in inequalities alone, such as a force limit. The loss is flat in one that is not reached."""

from dataclasses import replace

import numpy as np

from ioc_models.inverse.problem import InverseProblem, Point
from ioc_models.numerics.forward import linearised, solve_all
from ioc_models.numerics.refinement import Distance, refine
from ioc_models.numerics.residuals import significant_rise
from ioc_models.numerics.sensitivity import push_at, tangent_at
from ioc_solvers import Array
from ioc_solvers.arrays import positive_or


def changes_to_touch(problem: InverseProblem, point: Point, position: int, margin: float) -> tuple[Array, Array]:
    """For each row that an unknown stands in: the change that leaves `margin` spreads of slack, and the row's slope."""
    changes, slopes = [], []
    for batch, state in zip(problem.batches, point.states):
        assembly, x, shared = batch.family.assembly, state.iterates.x, batch.index.shape[1]
        at = assembly.derivatives(x, state.parameters)
        effects = assembly.by_parameters(x, state.parameters, np.zeros_like(at.rows), batch.moving)[
            :, :shared, assembly.size :
        ]
        slope = (effects * (batch.index == position)[:, :, None]).sum(axis=1)
        rows = at.rows + margin * positive_or(assembly.row_norms(at.jacobian, batch.scale))
        changes.append(-rows[slope != 0] / slope[slope != 0])
        slopes.append(slope[slope != 0])
    return np.concatenate(changes), np.concatenate(slopes)


def _moved_limit(problem: InverseProblem, point: Point, position: int, margin: float) -> float:
    """The value at which the closest row has `margin` spreads of slack."""
    change, slope = changes_to_touch(problem, point, position, margin)
    one_sided = slope.size and ((slope < 0).all() or (slope > 0).all())
    value = point.values[position] + ((change.max() if slope[0] < 0 else change.min()) if one_sided else 0.0)
    return float(np.clip(value, problem.restrictions.lower[position], problem.restrictions.upper[position]))


def tightest_limits(problem: InverseProblem, point: Point, margin: float = 0.0, which: Array | None = None) -> Array:
    """Values with each limit moved to the edge of these trajectories, plus a margin in spreads."""
    for position in (np.flatnonzero(problem.unknowns.limits) if which is None else which).tolist():
        for _ in range(8):  # one pass, and one to see that it is done, unless the limit enters nonlinearly
            values, before = point.values.copy(), point.values[position]
            values[position] = _moved_limit(problem, point, position, margin)
            if not abs(values[position] - before) > 1e-12 * abs(before):
                break
            point = problem.moved(point, values)
    allowed = problem.restrictions.nearest(point.values, 1 / positive_or(np.abs(point.values)))
    return point.values if allowed is None else allowed


def release_unreached(problem: InverseProblem, point: Point, *, refit: bool) -> Point:
    """Moves away each limit that only grazes the trajectories. Otherwise it would clip the noise and pass as known."""
    for position in np.flatnonzero(
        problem.unknowns.limits & (problem.restrictions.lower < problem.restrictions.upper)
    ).tolist():
        model = Distance(problem).quadratic(point)
        rise = significant_rise(problem, model.loss)
        length = np.sqrt(model.gram[position, position])
        if length > 1e-9 * model.reference[position] and _presses(problem, point, position, 3 * np.sqrt(rise) / length):
            continue
        values = tightest_limits(problem, point, 1.0, np.array([position]))
        released = solve_all(problem, problem.moved(point, values), thorough=False)
        if released.solved:
            if refit and length > 1e-9 * model.reference[position]:
                held = problem.restrictions.holding(np.arange(len(values)) == position, values)
                released = refine(replace(problem, restrictions=held), released).here
            if problem.loss_at(released) <= model.loss + rise:
                point = released
    return point


def _presses(problem: InverseProblem, point: Point, position: int, change: float) -> bool:
    """Whether a row of this limit keeps a positive multiplier, to first order, when the limit moves this far."""
    for batch, state in zip(problem.batches, point.states):
        size, shared, iterates = batch.family.size, batch.index.shape[1], state.iterates
        own = (batch.index == position)[:, :, None]
        effects = push_at(batch, state)
        rows = (effects[:, :shared, size:] * own).any(axis=1) & iterates.active
        slopes = (tangent_at(batch, state)[0][:, :shared, size:] * own).sum(axis=1)
        left = (iterates.multipliers - np.abs(slopes) * change) / linearised(batch, state).system.multiplier_scale
        if (left[rows] > 1e-9).any():
            return True
    return False
