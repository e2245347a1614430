"""Values that the restrictions allow: renormalised, with equal shares of the cost, or at random."""

import numpy as np

from ioc_models.problem.inverse import Batch, InnerState, InverseProblem, Point
from ioc_solvers import Array
from ioc_solvers.arrays import positive_or


def _costs(batch: Batch, state: InnerState, parameters: Array) -> Array:
    return batch.family.assembly.values(batch.family.inside(state.iterates.x, batch.scale), parameters)[0]


def renormalised(problem: InverseProblem, values: Array) -> Array:
    """The same cost, in this problem's normalisation and gauge."""
    restrictions, values = problem.restrictions, values.copy()
    for row in restrictions.matrix[(restrictions.kinds == "simplex") | (restrictions.kinds == "normalisation")]:
        if row @ values > 0:
            members = row != 0
            for form in problem.unknowns.free_forms:
                members[form.positions] = members[form.positions].any()
            values[members] /= row @ values
    if problem.gauge_directions is not None:
        gauge = restrictions.keeping(restrictions.kinds == "gauge")
        missing = gauge.row_lower - gauge.matrix @ values
        values = values + problem.gauge_directions @ np.linalg.solve(gauge.matrix @ problem.gauge_directions, missing)
    return values


def allowed(problem: InverseProblem, values: Array) -> Array:
    """The same cost in this problem's normalisation, or else the nearest values that the restrictions allow."""
    restrictions = problem.restrictions
    values = renormalised(problem, values.clip(restrictions.lower, restrictions.upper))
    nearest = restrictions.nearest(values, 1 / positive_or(np.abs(values)))
    return problem.guess if nearest is None else nearest


def equal_shares(problem: InverseProblem, values: Array, guess: Array, at: Point | None = None) -> Array:
    """Weights under which every term costs the same on the recordings, so that units do not matter.

    The cost's other unknowns are taken from `guess`.
    """
    unknowns, at = problem.unknowns, at or problem.at_recordings(values)
    weights = unknowns.linear & (problem.restrictions.lower >= 0) & ~unknowns.guessed
    shares = np.where(unknowns.in_cost & ~unknowns.in_equalities, guess, values)
    base = np.where(weights, 0.0, shares)
    rest = [_costs(b, s, b.with_values(base, s.parameters)) for b, s in zip(problem.batches, at.states)]
    level = float(positive_or(np.abs(np.concatenate(rest)).mean()))
    sums, counts = np.zeros((2, len(values)))
    for batch, state, own in zip(problem.batches, at.states, rest):
        for k in np.flatnonzero(weights[batch.index].any(axis=0)):
            parameters = batch.with_values(base, state.parameters).copy()
            parameters[:, k] += 1
            term, owners = (
                np.abs(_costs(batch, state, parameters) - own),
                np.broadcast_to(batch.index[:, k], len(batch)),
            )
            np.add.at(sums, owners, term)
            np.add.at(counts, owners, term > 0)
    acts = weights & (1e-14 * level * counts < sums) & (sums < np.inf)
    return allowed(problem, np.where(acts, level * counts / positive_or(sums), shares))


def scattered(
    problem: InverseProblem, centre: Array, random: np.random.Generator, spreads: tuple[float, float] = (1.8, 0.6)
) -> Array:
    """Random values around `centre`. `spreads` are in the logarithm, for the weights and for the rest."""
    unknowns, lower, upper = problem.unknowns, problem.restrictions.lower, problem.restrictions.upper
    centre = np.where(centre == 0, problem.guess, centre)
    values = centre * np.exp(random.normal(size=len(centre)) * np.where(unknowns.linear, *spreads) * ~unknowns.limits)
    signed = (
        (lower < 0) & (upper > 0) & ~unknowns.linear & ~unknowns.in_equalities & ~unknowns.limits & (spreads[1] > 0)
    )
    values *= np.where(signed & (random.random(len(centre)) < 0.25), -1, 1)
    boxed = np.isfinite(upper - lower) & ((values <= lower) | (values >= upper))
    values[boxed] = random.uniform(lower[boxed], upper[boxed])
    return allowed(problem, values)
