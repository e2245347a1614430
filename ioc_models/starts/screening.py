"""A quick score for ranking many starts."""

from collections.abc import Iterable

import numpy as np

from ioc_models.inner.sensitivity import summed
from ioc_models.kkt_residual.stationarity import with_best_multipliers
from ioc_models.outer.continuation import smoothed_solution
from ioc_models.outer.steps import Subproblem
from ioc_models.problem.inverse import InverseProblem
from ioc_solvers import Array

_TETHER, _BARRIER, _ITERATIONS = 3.0, 1e-3, 20


def promise(problem: InverseProblem, values: Array, gains: Array | None = None) -> tuple[float, Array]:
    """The loss after one short Gauss-Newton step of the weights, as the local model has it, and the values.

    Unknowns marked `gains` step too, by any factor upwards, and keep that step. The KKT residual would be cheaper, but
    noise drowns what acts only here and there. A tether only leads the way, since the loss under it is least where the
    cost has lost its hold.
    """
    gains = np.zeros(len(values), bool) if gains is None else gains
    point = smoothed_solution(problem, with_best_multipliers(problem, values), _TETHER, _BARRIER, _ITERATIONS)[1]
    smooth, point = smoothed_solution(problem, point, 0.0, _BARRIER, _ITERATIONS) if point.solved else (problem, point)
    model = summed(smooth, point)[0] if point.solved else None
    if model is None or not np.isfinite(model.gram).all():
        return np.inf, values
    restrictions, room = problem.restrictions.holding(~(problem.unknowns.linear | gains), values), np.abs(values)
    lower = np.where(gains, 0.7 * restrictions.lower + 0.3 * values, np.maximum(restrictions.lower, values - room))
    upper = np.where(gains, restrictions.upper, np.minimum(restrictions.upper, values + room))
    moved = Subproblem(model, values, restrictions, *model.column_scales(problem.unknowns.scale_groups)).solve(
        1e-6, lower, upper
    )
    moved = values if moved is None else moved
    return model.loss - model.decrease(moved - values), np.where(gains, moved, values)


def best_of(scored: Iterable[tuple[float, Array]], count: int = 1) -> list[tuple[float, Array]]:
    return sorted(scored, key=lambda pair: pair[0])[:count]
