"""Positive unknowns that the data limit from below only, such as an inertia. Sensitivities at the fit cannot tell."""

from dataclasses import replace

import numpy as np

from ioc_models.inner.solves import warm_solve
from ioc_models.outer.distance import ROUGH, estimate_own_values, refine
from ioc_models.outer.valleys import Axis, loose_axes
from ioc_models.problem.inverse import InverseProblem, Point
from ioc_models.problem.quadratic import Quadratic
from ioc_models.problem.residuals import is_exact, significant_rise
from ioc_models.problem.values import allowed

_FACTOR, _ERRORS = 100.0, 30.0  # a far value is at least this factor, and this many standard errors, above the fit's


def _fits_as_well(
    problem: InverseProblem, point: Point, least: float, axes: list[Axis], factors: list[float]
) -> bool | None:
    """None if some trial has no minimum that far along these axes."""
    # Those that trade off with a pivot go all the way with it. The others are fitted again.
    offsets = sum(a.direction * (np.abs(a.direction) > 0.1) * np.log(factor) for a, factor in zip(axes, factors))
    values, pivots = point.values * np.exp(offsets), [axis.pivot for axis in axes]
    moved, rise = problem.moved(point, allowed(problem, values)), significant_rise(problem, least)
    far = Point(moved.values, [warm_solve(b, s, ROUGH, 20, patience=5) for b, s in zip(problem.batches, moved.states)])
    if not far.solved:
        return None
    held = replace(
        problem, restrictions=problem.restrictions.holding(np.isin(np.arange(len(values)), pivots), far.values)
    )
    for iterations in (0, 2, 10):
        far = refine(held, far, precision=1.0, iterations=iterations).here
        excess = problem.loss_at(far) - least
        if excess < rise or (iterations and excess > 20 * rise):
            return excess < rise
    # Noise in a matched start can favour one end, such as a body light enough to shake that noise off.
    freed = problem.with_estimated_sides()
    return estimate_own_values(freed, far, 1.0).loss < estimate_own_values(freed, point, 1.0).loss + rise


def unlimited_unknowns(problem: InverseProblem, point: Point, model: Quadratic) -> tuple[str, ...]:
    """Those that fit about as well far above their estimates, with the others fitted again."""
    least, found = problem.loss_at(point), np.zeros(len(point.values), bool)
    axes = [] if is_exact(problem, least) else loose_axes(problem, point.values, model)
    axes = [axis for axis in axes if np.isinf(problem.restrictions.upper[axis.pivot])]
    for chosen in ([axes] if axes else []) + ([[axis] for axis in axes] if len(axes) > 1 else []):
        level = _fits_as_well(problem, point, least, chosen, [max(_FACTOR, _ERRORS * axis.error) for axis in chosen])
        if level is None and any(_ERRORS * axis.error > _FACTOR for axis in chosen):
            level = _fits_as_well(problem, point, least, chosen, [_FACTOR] * len(chosen))
        if level:
            found |= np.max([axis.direction for axis in chosen], axis=0) > 0.5
            if chosen is axes:
                break
    return tuple(name for name, flag in zip(problem.unknowns.names, found) if flag)
