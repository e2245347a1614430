"""The determinant of the identification matrix over a plane of trajectories."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ioc_models.errors import ModelError
from ioc_models.transcription.paths import Legendre, PathLayout
from ioc_solvers import Array

if TYPE_CHECKING:
    from ioc_models.result import Fit


@dataclass(frozen=True, eq=False)
class SingularityMap:
    """On a grid of the two paths' leading coefficients: det J, and the angle of the SVD weights in degrees."""

    names: list[str]
    first: Array
    second: Array
    determinant: Array
    angle: Array
    observed: Array
    fitted: Array


def singularity_map(fit: "Fit", limits: Sequence[float] | None = None, points: int = 120) -> SingularityMap:
    """For the first trial of a fit with two polynomial paths, one free coefficient in each, and two weights."""
    batch, state = fit.verified.problem.batches[0], fit.verified.shown.states[0]
    direct, layout = batch.direct, batch.direct.layout
    basis = layout.basis if isinstance(layout, PathLayout) else None
    sizes = (len(direct.owners), direct.family.size, direct.family.row_count, int(direct.roles.linear.sum()))
    if not (isinstance(basis, Legendre) and direct.reduction and direct.roles.homogeneous and sizes == (2, 2, 0, 2)):
        raise ModelError(
            "The singular set is a curve only for two polynomial paths with one free coefficient each, and two weights."
        )
    leading, factor = [basis.size - 1, 2 * basis.size - 1], basis.to_powers()[-1, -1]
    observed, fitted = (
        direct.coefficients(x[:1], state.parameters[:1])[0, leading] * factor
        for x in (batch.observed, state.iterates.x)
    )
    reach = max(1.5 * float(np.abs(observed - fitted).max()), 0.6 * float(np.abs(fitted).max()))
    left, right, bottom, top = limits or (fitted[:, None] + [-reach, reach]).ravel()
    first, second = np.meshgrid(np.linspace(left, right, points), np.linspace(bottom, top, points))
    to_variables = np.linalg.inv(direct.reduction.basis[leading] * factor)
    x = state.iterates.x[0] + (np.column_stack([first.ravel(), second.ravel()]) - fitted) @ to_variables.T
    parameters = np.tile(state.parameters[0], (len(x), 1))
    gradients = direct.family.assembly.by_parameters(x, parameters, np.zeros((len(x), 0)), len(direct.unknowns))
    matrices = (gradients[:, direct.roles.linear] @ to_variables).transpose(0, 2, 1)
    weights = np.linalg.svd(matrices)[2][:, -1]
    angle = (np.degrees(np.arctan2(weights[:, 1], weights[:, 0])) + 45) % 180 - 45
    names = [owner.name for owner in direct.owners]
    return SingularityMap(
        names, first, second, np.linalg.det(matrices).reshape(first.shape), angle.reshape(first.shape), observed, fitted
    )
