"""Feasible decisions of each trial, with what they cost under any weights and how far they are from its recording."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from ioc_models.problem.inverse import Batch, InnerState, InverseProblem, Point
from ioc_solvers import Array
from ioc_solvers.arrays import positive_or
from ioc_solvers.programs import linear_program, solve_programs

REACH = 1e6  # times its size, beyond which a weight counts as unlimited


@dataclass(frozen=True, eq=False)
class Decisions:
    """By trial and decision. Its cost is `base` plus `slopes` times the values, and infinite in an empty place."""

    base: Array
    slopes: Array
    loss: Array

    @classmethod
    def at(cls, problem: InverseProblem, point: Point) -> Decisions:
        """One for each trial. Only the weights have slopes, so the other unknowns must stay as they are."""
        costs, slopes, losses, size = [], [], [], len(point.values)
        for batch, state in zip(problem.batches, point.states):
            x, own = state.iterates.x, np.zeros((len(batch), batch.shared))
            for pattern in batch.family.assembly.patterns:
                function = pattern.kernel.cost_as_row.by_data(batch.shared, stationarity=False)
                terms = function.evaluate(*pattern.inputs(x, state.parameters))[0]
                own[:, function.columns] += terms.reshape(len(batch), len(pattern.variables), -1).sum(axis=1)
            slopes.append(batch.spread_out(own, np.arange(len(batch)), size) * problem.unknowns.linear)
            costs.append(np.where(state.solved, batch.family.assembly.values(x, state.parameters)[0], np.inf))
            decided = ~np.isin(batch.recording.columns, batch.direct.declaration.price_columns)
            losses.append(np.bincount(batch.recording.trial, batch.residuals(state) ** 2 @ decided))
        matrix, cost = np.vstack(slopes), np.concatenate(costs)
        loss = np.where(np.isfinite(cost), np.concatenate(losses), np.inf)
        return cls((cost - matrix @ point.values)[:, None], matrix[:, None], loss[:, None])

    def including(self, other: Decisions) -> Decisions:
        """The same object if they are all known."""
        mine, its = (np.dstack([each.slopes, each.base, each.loss]) for each in (self, other))
        new = ~np.isclose(mine, its, rtol=1e-9, atol=1e-12).all(axis=2).any(axis=1) & np.isfinite(other.base[:, 0])
        if not new.any():
            return self
        places = np.isfinite(self.base).sum(axis=1)
        if places[new].max() == mine.shape[1]:
            mine = np.hstack([mine, np.zeros_like(its)])
            mine[:, -1, -2:] = np.inf
        mine[new, places[new]] = its[new, 0]
        return Decisions(mine[:, :, -2], mine[:, :, :-2], mine[:, :, -1])

    def nearest(self) -> Decisions:
        chosen = np.arange(len(self.base))[:, None], self.loss.argmin(axis=1)[:, None]
        return Decisions(self.base[chosen], self.slopes[chosen], self.loss[chosen])

    def losses_along(self, values: Array, direction: Array, steps: Array) -> Array:
        """If each trial takes the cheapest of these decisions."""
        costs, rates = self.base + self.slopes @ values, self.slopes @ direction
        chosen = (costs[:, :, None] + rates[:, :, None] * steps).argmin(axis=1)
        return np.asarray(np.take_along_axis(self.loss, chosen, axis=1).sum(axis=0))


def nearest_vertices(batch: Batch, values: Array) -> InnerState:
    """Of a linear program: those at which the inequalities are tight that are nearly so in the recording."""
    family, parameters = batch.family, batch.with_values(values)
    at = family.assembly.derivatives(batch.observed, parameters)
    norms = positive_or(family.assembly.row_norms(at.jacobian, batch.scale))
    pulls = family.inequality / (np.maximum(-at.rows / norms, 0) + 0.03) ** 2 / norms
    tilt = -family.assembly.transposed_times(at.jacobian, pulls) - at.gradient
    return InnerState(parameters, *solve_programs(family, batch.scale, parameters, tilt))


def allowed_weights(
    problem: InverseProblem, values: Array, extra: Sequence[Array] = ()
) -> tuple[Array, Array, Array, Array]:
    """Rows, sides, which of them are inequalities, and bounds. Only weights move, and `extra` rows keep their value."""
    restrictions = problem.restrictions.holding(~problem.unknowns.linear, values)
    matrix, lower, upper = restrictions.rows_at(values)
    kept = np.reshape(extra, (-1, len(values)))
    above, below = np.isfinite(upper), np.isfinite(lower) & (lower < upper)
    rows = np.vstack([matrix[above], -matrix[below], kept])
    sides = rows @ values + np.concatenate([upper[above], -lower[below], np.zeros(len(kept))])
    inequality = np.concatenate([(lower < upper)[above], below[below], np.zeros(len(kept), bool)])
    room = REACH * problem.unknowns.sizes(values)
    return (
        rows,
        sides,
        inequality,
        np.column_stack([np.maximum(restrictions.lower, -room), np.minimum(restrictions.upper, room)]),
    )


def normalisations(problem: InverseProblem, values: Array) -> list[Array]:
    """Rows that keep weights from vanishing together, where the model leaves their scale free."""
    rows = []
    for group in problem.unknowns.scale_groups:
        if not problem.restrictions.equalities(values)[:, group.positions].any():
            row = np.where(problem.restrictions.lower >= 0, 1.0, np.sign(values))
            rows.append(row * np.isin(np.arange(len(values)), group.positions))
    return rows


def least_suboptimal(
    problem: InverseProblem, wanted: Decisions, rivals: Decisions, values: Array, margin: float
) -> Array | None:
    """The weights under which each trial's wanted decision comes nearest to beating every rival by a margin.

    That margin grows with the rival's excess loss, to about `margin` of the usual difference in cost.
    """
    trial, place = np.nonzero(np.isfinite(rivals.base + wanted.base))
    slopes = wanted.slopes[trial, 0] - rivals.slopes[trial, place]
    base, excess = (a[trial, 0] - b[trial, place] for a, b in ((wanted.base, rivals.base), (wanted.loss, rivals.loss)))
    unit = float(positive_or(np.mean(np.abs(slopes) @ np.abs(values) + np.abs(base))))
    margins = margin * np.maximum(-excess, 0) / positive_or(np.abs(excess).mean())
    rows, sides, inequality, bounds = allowed_weights(problem, values, normalisations(problem, values))
    count = len(wanted.base)
    shortfalls = sparse.csr_array((-np.ones(len(trial)), (np.arange(len(trial)), trial)), shape=(len(trial), count))
    found = linear_program(
        np.append(np.zeros(len(values)), np.ones(count)),
        sparse.block_array(
            [[sparse.csr_array(slopes / unit), shortfalls], [sparse.csr_array(rows), None]], format="csr"
        ),
        np.append(-base / unit - margins, sides),
        np.append(np.ones(len(trial), bool), inequality),
        np.vstack([bounds, np.tile([0, np.inf], (count, 1))]),
    )
    return None if found is None else found[0][: len(values)].clip(*bounds.T)


def recorded(problem: InverseProblem, values: Array) -> Point:
    """What the agent is taken to have chosen: the vertex nearest each recording, or else the recording itself."""
    states = [
        nearest_vertices(batch, values)
        if batch.direct.is_linear_program
        else replace(batch.at_recording(values), solved=np.ones(len(batch), bool))
        for batch in problem.batches
    ]
    return Point(values, states)
