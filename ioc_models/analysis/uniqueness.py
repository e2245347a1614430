"""The Uniqueness Theorem on a design, without a fit."""

import numpy as np

from ioc_models.data.frames import Data, as_frame
from ioc_models.declaration.model import Model
from ioc_models.errors import ModelError
from ioc_models.problem.binding import batches_of, column_spreads, experiment_of
from ioc_models.problem.geometry import geometry_of
from ioc_models.problem.uniqueness import Uniqueness, check_theorem


def check_uniqueness(model: Model, design: Data, noise: float = 0.0) -> Uniqueness:
    """The Uniqueness Theorem's conditions, on data or on planned rows of givens. `noise` is in the variables' units."""
    declaration = model.declaration()
    experiment = experiment_of(declaration, as_frame(design, model))
    settings = {term.column: np.ones(4) for term in declaration.additive}
    index = np.zeros((1, len(experiment.direct.unknowns)), int)
    batches = batches_of(0, experiment, index, settings, {}, {})
    size = max([*column_spreads([experiment]).values(), float(np.abs(batches[0].parameters).max(initial=0)) or 1.0])
    geometry = geometry_of(batches, dict.fromkeys((owner.name for owner in experiment.direct.owners), size))
    if geometry is None:
        raise ModelError("The theorem is about static problems whose equalities are linear and hold no unknown.")
    return check_theorem(geometry, noise / size)
