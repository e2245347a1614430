"""The unknowns that make the recordings most nearly feasible and stationary. No direct problem is solved here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from ioc_models.kkt_residual.stationarity import StationarityResidual
from ioc_models.outer.limits import tightest_limits
from ioc_models.outer.loop import Step, Tolerances, descend
from ioc_models.problem.inverse import InverseProblem, Point
from ioc_models.problem.quadratic import Quadratic
from ioc_models.problem.restrictions import Restrictions
from ioc_models.problem.unknowns import ScaleGroup
from ioc_solvers import Array
from ioc_solvers.arrays import or_infinity, positive_or
from ioc_solvers.decompositions import free_directions, svd

Normalisation = Literal["balanced", "declared"]


class _Infeasibility:
    """The squared, scaled equality rows at the recordings."""

    def __init__(self, problem: InverseProblem, values: Array) -> None:
        self.problem = problem
        self.batches = [batch for batch in problem.batches if batch.direct.roles.in_equalities.any()]
        self.weights = []
        for batch in self.batches:
            assembly = batch.family.assembly
            norms = assembly.row_norms(
                assembly.derivatives(batch.observed, batch.with_values(values)).jacobian, batch.scale
            )
            self.weights.append(~batch.family.inequality / positive_or(norms))

    def _rows(self, values: Array) -> list[Array]:
        return [
            b.family.assembly.values(b.observed, b.with_values(values))[1] * w
            for b, w in zip(self.batches, self.weights)
        ]

    def quadratic(self, here: tuple[Array, list[Array] | None]) -> Quadratic:
        values, size = here[0], len(here[0])
        loss, gram, gradient = 0.0, np.zeros((size, size)), np.zeros(size)
        for batch, weights, rows in zip(self.batches, self.weights, here[1] or self._rows(values)):
            effects = batch.family.assembly.by_parameters(
                batch.observed, batch.with_values(values), 0 * weights, batch.moving
            )
            columns = (effects[:, : batch.shared, batch.family.size :] * weights[:, None]).transpose(0, 2, 1)
            trial = np.repeat(np.arange(len(batch)), rows.shape[1])
            jacobian = batch.by_position(columns.reshape(len(trial), -1), trial)
            loss += float(np.vdot(rows, rows))
            gram[batch.positions[:, None], batch.positions] += jacobian.T @ jacobian
            gradient[batch.positions] += rows.ravel() @ jacobian
        return Quadratic(float(loss), gram, gradient, 1 / self.problem.unknowns.sizes(values))

    def move(self, here: object, step: Step) -> tuple[tuple[Array, list[Array] | None], float]:
        values = step.values
        rows = self._rows(values)
        return (values, rows), or_infinity(sum(np.vdot(r, r) for r in rows))


def constraint_unknowns(problem: InverseProblem, values: Array) -> Array:
    """Values whose dynamics, equalities and limits agree best with the recordings."""
    unknowns = problem.unknowns
    if unknowns.in_equalities.any():
        objective = _Infeasibility(problem, values)
        held = problem.restrictions.holding(~unknowns.in_equalities, values)
        start: tuple[Array, list[Array] | None] = (values, None)
        values = descend(objective, values, start, held, Tolerances(1e-4, 1e-22, 40)).values
    return tightest_limits(problem, problem.at_recordings(values)) if unknowns.limits.any() else values


@dataclass(frozen=True)
class _Nonlinear:
    residual: StationarityResidual
    penalised: Restrictions | None

    def quadratic(self, here: Array) -> Quadratic:
        model = self.residual.quadratic(here)
        return model.penalised(self.penalised, here) if self.penalised else model

    def move(self, here: Array, step: Step) -> tuple[Array, float]:
        values = step.values * step.factors
        return values, or_infinity(self.quadratic(values).loss)


def _effects(
    problem: InverseProblem, residual: StationarityResidual, values: Array, triangle: Array, raw: Array
) -> tuple[Array, Array]:
    """How strongly each unknown acts on the residual, zero if never, and the curvature that it adds to the cost."""
    lengths, unprojected = np.linalg.norm(triangle[:, 1:], axis=0), np.sqrt(raw[1:])
    squares, curvatures = np.zeros((2, len(values)))
    for part in residual.parts if problem.unknowns.scale_groups and not problem.unknowns.free_forms else ():
        # A cost that is stationary here all by itself still acts a little way off.
        probe = 1e-7 * part.probe()
        x = part.batch.family.inside(part.x + probe * part.batch.scale, part.batch.scale)
        change = part.gradients(values, linear=True, x=x) - part.gradients(values, linear=True)
        squares[part.batch.positions] += (part.table(part.project(change).residuals)[:, 1:] ** 2).sum(axis=0)
        curvatures[part.batch.positions] += probe.ravel() @ part.table(change)[:, 1:]
    lengths = np.fmax(lengths, np.sqrt(squares))
    lengths[lengths <= 1e-11 * unprojected] = 0.0
    for group in problem.unknowns.scale_groups:
        lengths[group.positions] *= lengths[group.positions] > 1e-14 * lengths[group.positions].max()
    return lengths, curvatures


def _solve_linear(
    problem: InverseProblem,
    values: Array,
    triangle: Array,
    effects: tuple[Array, Array],
    restrictions: Restrictions,
    balanced: Sequence[ScaleGroup],
) -> Array | None:
    """Least squares in the unknowns that are not held, given the triangular factor of [residual, Jacobian].

    The sums of the `balanced` groups are set aside for the solve, and restored after it.
    """
    lengths, curvatures = effects
    scale, normalised, rows = positive_or(lengths), [], []
    fixing, kept = np.abs(restrictions.equalities(values)).sum(axis=0), np.ones(len(restrictions.matrix), bool)
    chosen = {id(group) for group in balanced}
    for group in problem.unknowns.scale_groups:
        members = group.positions
        own = restrictions.matrix[:, members].any(axis=1) & (restrictions.kinds == "simplex")
        if id(group) in chosen and lengths[members].any():
            kept &= ~own
            normalised.append(members)
        elif fixing[members].any():
            continue
        # Without this row the answer would be zero. With the declared one, it would favour the smallest term.
        row = np.zeros(len(values))
        row[members] = lengths[members] * (restrictions.lower[members] >= 0)
        if not row.any():
            row[members] = curvatures[members] if curvatures[members].any() else (lengths**2 * values)[members]
        if not row.any():
            continue
        rows.append(row)
    matrix = np.reshape(rows, (-1, len(values)))
    levels = positive_or(np.abs(matrix @ values))
    restrictions = restrictions.keeping(kept).with_rows("normalisation", matrix, levels, levels)
    # A faint pull towards the present values settles the directions that the residual leaves open.
    design = np.vstack([triangle[:, 1:] * (lengths > 0) / scale, 1e-10 * np.eye(len(values))])
    design = _stiffened(design, restrictions.equalities(values, gauges=True) / scale)
    solved = restrictions.step(values, scale, design, np.append(-triangle[:, 0], np.zeros(len(design) - len(triangle))))
    if solved is not None:
        for members in normalised:
            solved[members] /= solved[members].sum()
    return solved


def _stiffened(design: Array, equalities: Array) -> Array:
    """Adds rows that hold the feasible null directions still, where rounding would otherwise send them far."""
    free = free_directions(equalities)
    _, singular, directions = svd(design @ free)
    return np.vstack([design, 1e-4 * directions[singular < 1e-9] @ free.T])


def _without_ties(restrictions: Restrictions, groups: Sequence[ScaleGroup]) -> Restrictions:
    """Without the user's relations, and with these weights only kept from being negative."""
    lower, upper = restrictions.lower.copy(), restrictions.upper.copy()
    for group in groups:
        lower[group.positions], upper[group.positions] = 0.0, np.inf
    return replace(restrictions.undeclared(), lower=lower, upper=upper)


def _linear_unknowns(
    problem: InverseProblem, residual: StationarityResidual, values: Array, which: Array, how: Normalisation
) -> Array:
    """One solve, or with inequalities one for each guess of which multipliers are zero."""
    held = problem.restrictions.holding(~which, values)
    sums = [group for group in problem.unknowns.scale_groups if group.simplex and how == "balanced"]
    bound = [group for group in sums if not group.conic]
    for iteration in range(15 if problem.has_inequalities else 1):
        triangle, raw, changed = residual.factor(values, signs=iteration > 0)
        if (iteration and not changed) or not np.isfinite(triangle).all():
            break
        solve = partial(_solve_linear, problem, values, triangle, _effects(problem, residual, values, triangle, raw))
        # A bound or a relation depends on the weights' scale, so it rules out balancing only where it binds.
        solved = solve(_without_ties(held, bound), sums) if bound else None
        if solved is None or not held.allows(solved):
            solved = solve(held, [group for group in sums if group.conic])
        solved = solved if solved is None else held.nearest(solved, 1 / positive_or(np.abs(solved)))
        values = values if solved is None else solved
    return values


def closed_form(
    problem: InverseProblem, values: Array, how: Normalisation = "balanced", *, penalised: bool = False
) -> Point:
    """Constraint unknowns from feasibility, then cost unknowns from stationarity, with the recorded trajectories."""
    unknowns = problem.unknowns
    values = constraint_unknowns(problem, values)
    free = unknowns.in_cost & ~unknowns.in_equalities
    penalised = penalised and problem.restrictions.penalty(values + 0.1) != 0
    nonlinear = (free & ~unknowns.linear).any()
    # Without multipliers the residual is the whole gradient, and their ratio says nothing.
    can_vanish = (
        nonlinear
        and (unknowns.scale_groups or how == "balanced")
        and all(batch.family.row_count for batch in problem.batches)
    )
    residual = StationarityResidual(problem, problem.at_recordings(values), relative=bool(can_vanish and not penalised))
    first, linear = values, free & unknowns.linear
    if linear.any():
        values = _linear_unknowns(problem, residual, values, linear, how)
        if any(batch.family.is_linear for batch in problem.batches):
            for part in residual.parts:
                part.keep_off_ties(values)
            values = _linear_unknowns(problem, residual, values, linear, how)
    if nonlinear or penalised:
        held = problem.restrictions.holding(~free, values)
        objective = _Nonlinear(residual, held if penalised else None)
        groups = [replace(group, conic=group.conic and not penalised) for group in unknowns.scale_groups]
        # A weight solved for at a wrong guess of the rest may be zero, and then the rest has no effect.
        starts = [values, first] if nonlinear and linear.any() else [values]
        results = [
            descend(objective, s, s, held, Tolerances(1e-6, 1e-24), groups=groups, linear=unknowns.linear)
            for s in starts
        ]
        values = min(results, key=lambda result: or_infinity(result.loss)).values
    return residual.point(values)
