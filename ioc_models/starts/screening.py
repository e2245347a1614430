"""A quick score for ranking many starts."""

import numpy as np

from ioc_models.inner.sensitivity import summed
from ioc_models.kkt_residual.stationarity import at_recordings
from ioc_models.outer.continuation import smoothed_solution
from ioc_models.outer.steps import Subproblem
from ioc_models.problem.inverse import InverseProblem
from ioc_solvers import Array

_TETHER, _BARRIER, _ITERATIONS = 3.0, 1e-3, 20


def promise(problem: InverseProblem, values: Array) -> float:
    """The loss after one short Gauss-Newton step of the weights, as the local model has it.

    The KKT residual would be cheaper, but noise in the recordings drowns what acts only here and there. A tether
    only leads the way, since the loss under it is least where the cost has lost its hold.
    """
    point = smoothed_solution(problem, at_recordings(problem, values), _TETHER, _BARRIER, _ITERATIONS)[1]
    smooth, point = smoothed_solution(problem, point, 0.0, _BARRIER, _ITERATIONS) if point.solved else (problem, point)
    model = summed(smooth, point)[0] if point.solved else None
    if model is None or not np.isfinite(model.gram).all():
        return np.inf
    restrictions, room = problem.restrictions.holding(~problem.unknowns.linear, values), np.abs(values)
    subproblem = Subproblem(model, values, restrictions, *model.column_scales(problem.unknowns.scale_groups))
    moved = subproblem.solve(
        1e-6, np.maximum(restrictions.lower, values - room), np.minimum(restrictions.upper, values + room)
    )
    return model.loss - (model.gain if moved is None else model.decrease(moved - values))
