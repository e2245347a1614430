"""Unknowns that stand in inequalities alone, such as a force limit. The loss is flat in one that is not reached."""

from dataclasses import replace

import numpy as np

from ioc_models.inner.sensitivity import kkt_derivative, tangent_at
from ioc_models.inner.solves import linearised, solve_all
from ioc_models.outer.distance import Distance, refine
from ioc_models.problem.inverse import InverseProblem, Point
from ioc_models.problem.residuals import significant_rise
from ioc_solvers import Array
from ioc_solvers.arrays import connected, positive_or

_PASSES = 15


def _changes_to_touch(problem: InverseProblem, point: Point, direction: Array, margin: float) -> tuple[Array, Array]:
    """For each row that changes along a direction: the step that leaves `margin` spreads of slack, and its slope."""
    changes, slopes = [], []
    for batch, state in zip(problem.batches, point.states):
        assembly, x = batch.family.assembly, state.iterates.x
        at = assembly.derivatives(x, state.parameters)
        effects = assembly.by_parameters(x, state.parameters, np.zeros_like(at.rows), batch.moving)
        slope = (effects[:, : batch.shared, assembly.size :] * direction[batch.index][:, :, None]).sum(axis=1)
        rows = at.rows + margin * positive_or(assembly.row_norms(at.jacobian, batch.scale))
        changes.append(-rows[slope != 0] / slope[slope != 0])
        slopes.append(slope[slope != 0])
    return np.concatenate(changes), np.concatenate(slopes)


def _step_to_edge(problem: InverseProblem, point: Point, direction: Array, margin: float) -> float:
    change, slope = _changes_to_touch(problem, point, direction, margin)
    if (slope < 0).any() and (slope > 0).any():
        # Where a row's slope changes sign, noise in the row says little about the limit.
        change, slope = (part[np.abs(slope) > 0.3 * np.abs(slope).max()] for part in (change, slope))
    ends = [edge(change[side]) for edge, side in ((np.max, slope < 0), (np.min, slope > 0)) if side.any()]
    return float(np.mean(ends) if len(ends) == 2 and ends[0] > ends[1] else min(ends, key=abs, default=0.0))


def _sharing_rows(problem: InverseProblem, positions: Array, values: Array) -> list[Array]:
    """Positive limits of one constraint, such as an ellipse's two axes, keep their proportions."""
    together = np.zeros((len(values),) * 2, bool)
    for experiment, index in zip(problem.experiments, problem.unknowns.indices):
        direct = experiment.direct
        for constraint in direct.declaration.constraints:
            held = set(direct.declaration.symbols_in(constraint.expression))
            own = index[:, [symbol in held for symbol in direct.unknowns]]
            together[own[:, :, None], own[:, None]] = True
    positive = (problem.restrictions.lower >= 0) & (values > 0)
    return [
        positions[group] for group in connected((together & np.outer(positive, positive))[np.ix_(positions, positions)])
    ]


def tightest_limits(problem: InverseProblem, point: Point, margin: float = 0.0, which: Array | None = None) -> Array:
    """Values with each limit moved to the edge of these trajectories, plus a margin in spreads."""
    restrictions, positions = problem.restrictions, np.flatnonzero(problem.unknowns.limits) if which is None else which
    for members in _sharing_rows(problem, positions, point.values):
        for _ in range(_PASSES):  # one, and one to see that it is done, unless the limit enters nonlinearly
            before, direction = point.values, np.zeros(len(point.values))
            positive = (restrictions.lower[members] >= 0).all() and (before[members] > 0).all()
            direction[members] = before[members] if positive else 1.0
            step = _step_to_edge(problem, point, direction, margin)
            values = (before + (max(step, -0.9) if positive else step) * direction).clip(
                restrictions.lower, restrictions.upper
            )
            if not (np.abs(values - before) > 1e-12 * np.abs(before)).any():
                break
            point = problem.moved(point, values)
    allowed = restrictions.nearest(point.values, 1 / positive_or(np.abs(point.values)))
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
        size, shared, iterates = batch.family.size, batch.shared, state.iterates
        own = (batch.index == position)[:, :, None]
        effects = kkt_derivative(batch, state)
        rows = (effects[:, :shared, size:] * own).any(axis=1) & iterates.active
        slopes = (tangent_at(batch, state)[0][:, :shared, size:] * own).sum(axis=1)
        left = (iterates.multipliers - np.abs(slopes) * change) / linearised(batch, state).system.multiplier_scale
        if (left[rows] > 1e-9).any():
            return True
    return False
