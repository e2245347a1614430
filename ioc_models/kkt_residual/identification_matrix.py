"""The identification matrix J of Colombel, Daney and Charpillet: each cost's gradient, less what multipliers cancel."""

import numpy as np

from ioc_models.errors import ModelError
from ioc_models.kkt_residual.stationarity import StationarityResidual
from ioc_models.problem.inverse import InverseProblem, Point
from ioc_solvers import Array
from ioc_solvers.arrays import positive_or


def weight_positions(problem: InverseProblem) -> Array:
    groups = problem.unknowns.scale_groups
    if len(groups) != 1:
        raise ModelError(
            "This needs a cost that is one weighted sum and nothing else, with the same weights in all trials. "
            "Declare it with m.weighted, or use OneLevel()."
        )
    return groups[0].positions


def identification_factor(problem: InverseProblem, point: Point) -> Array:
    """A small matrix with the singular values and right singular vectors of J."""
    return StationarityResidual(problem, point).factor(point.values)[0][:, 1 + weight_positions(problem)]


def on_unit_sum(weights: Array) -> Array:
    """The sign under which the largest weight is positive, and magnitudes that add up to 1."""
    return np.asarray(weights * np.sign(weights[np.abs(weights).argmax()]) / np.abs(weights).sum())


def singular_weights(
    problem: InverseProblem, values: Array, *, scaled: bool, point: Point | None = None
) -> list[Array]:
    """The values with each right singular vector of J as the weights, the smallest singular value first."""
    factor, positions = (
        identification_factor(problem, point or problem.at_recordings(values)),
        weight_positions(problem),
    )
    scale = positive_or(np.linalg.norm(factor, axis=0)) if scaled else 1.0
    choices = []
    for direction in np.linalg.svd(np.nan_to_num(factor / scale))[2][::-1]:
        choices.append(values.copy())
        choices[-1][positions] = on_unit_sum(direction / scale)
    return choices
