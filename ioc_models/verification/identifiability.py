"""Which unknowns the data determine, from the sensitivities of the predictions."""

from dataclasses import dataclass

import numpy as np

from ioc_models.inverse.descent import Quadratic
from ioc_models.inverse.geometry import connected
from ioc_models.inverse.problem import InverseProblem, Point
from ioc_models.inverse.sensitivity import reference_lengths, sensitivity
from ioc_models.inverse.stationarity import triangular
from ioc_solvers import Array
from ioc_solvers.arrays import positive_or
from ioc_solvers.quadratic import null_space

# A direction that moves the predictions this little, beside the unknowns one at a time, is lost in rounding.
_NULL = 1e-7
_INVOLVED = 1e-5


@dataclass(frozen=True)
class Identifiability:
    """The data fix `rank` of the `free` combinations that the restrictions leave.

    Each entry of `trade_offs` names unknowns that can change together without changing any prediction.
    """

    rank: int
    free: int
    undetermined: tuple[str, ...]
    trade_offs: tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class Information:
    """The local model of the loss, and directions in the values: those that the data leave open, and the others.

    A unit step along a column of `determined` changes the residuals by a unit length.
    """

    model: Quadratic
    open: Array
    determined: Array
    summary: Identifiability


@np.errstate(all="ignore")
def information_at(problem: InverseProblem, point: Point) -> Information:
    unknowns = problem.unknowns
    triangles, loss, gain, reference = [], 0.0, 0.0, np.zeros(len(unknowns))
    for batch, state in zip(problem.batches, point.states):
        part = sensitivity(problem, batch, state)
        triangles.append(triangular(np.column_stack([part.jacobian, part.residuals])))
        loss, gain, reference = loss + part.loss, gain + part.gain, reference + part.reference
    triangle = np.nan_to_num(triangles[0] if len(triangles) == 1 else triangular(np.vstack(triangles)))
    factor = triangle[:, :-1]
    model = Quadratic(
        loss, factor.T @ factor, triangle[:, -1] @ factor, reference_lengths(problem, point.values, reference), gain
    )
    scale, dead = model.column_scales(unknowns.scale_groups)
    normals = problem.restrictions.equalities(point.values) / scale
    allowed = null_space(normals / positive_or(np.linalg.norm(normals, axis=1))[:, None])[0]
    _, singular, directions = np.linalg.svd(factor * ~dead / scale @ allowed, full_matrices=False)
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
