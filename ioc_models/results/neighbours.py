"""Where a prediction starts: at the fitted trial that is most like it."""

import numpy as np

from ioc_models.data.matching import matched_values
from ioc_models.problem.inverse import Batch, InnerState
from ioc_solvers import Array
from ioc_solvers.arrays import positive_or


def _conditions(batch: Batch) -> Array:
    return np.hstack(
        [matched_values(batch.direct, batch.recording), batch.recording.givens, batch.index * np.ones((len(batch), 1))]
    )


class Neighbours:
    """Finds, for new trials of a fitted model, the fitted trial with the nearest givens and matched values."""

    def __init__(self, batch: Batch, state: InnerState) -> None:
        self._batch, self._state = batch, state
        self._conditions = _conditions(batch)
        size = np.abs(self._conditions).max(axis=0)
        self._scale = positive_or(np.maximum(self._conditions.std(axis=0), 1e-6 * size))

    def _nearest(self, batch: Batch, conditions: Array) -> Array:
        labels, known = self._batch.recording.labels, self._conditions
        # Among trials with the same conditions, a fitted trial is its own neighbour.
        own = (
            labels.get_indexer(batch.recording.labels) if labels.is_unique else np.minimum(batch.trials, len(known) - 1)
        )
        nearest = np.maximum(own, 0)
        others = np.flatnonzero((own < 0) | (known[nearest] != conditions).any(axis=1))
        if len(others) * len(known) > 100_000:
            from scipy.spatial import KDTree

            distinct, first = np.unique(known / self._scale, axis=0, return_index=True)
            nearest[others] = first[KDTree(distinct).query(conditions[others] / self._scale)[1]]
        elif others.size:
            nearest[others] = (((conditions[others, None] - known) / self._scale) ** 2).sum(axis=2).argmin(axis=1)
        return np.asarray(nearest)

    def start(self, batch: Batch, values: Array) -> tuple[InnerState, InnerState]:
        """The neighbours' solutions, and the same trajectories at this batch's parameters."""
        conditions = _conditions(batch)
        nearest = self._nearest(batch, conditions)
        source, parameters = self._state.take(nearest), batch.with_values(values).copy()
        own, count = batch.estimates, batch.estimated
        parameters[:, own] = source.parameters[:, own] + conditions[:, :count] - self._conditions[nearest, :count]
        return source, InnerState(batch.with_allowed_estimates(parameters), source.iterates, np.zeros(len(batch), bool))
