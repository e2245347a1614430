"""A first guess of where a movement begins and ends in its recording."""

import numpy as np

from ioc_models.data.denoising import denoised
from ioc_models.data.recording import Recording
from ioc_solvers import Array

_MOVED = 0.05  # of the greatest distance from the resting values


def edge_of_rest(recording: Recording, name: str) -> Array:
    """For each trial, the phase of its "onset" or its "end". A column of that name is taken at its word."""
    edges = np.full(len(recording), float(name == "end"))
    nodes = np.linspace(0, 1, 101)[:: -1 if name == "end" else 1]
    smooth, squares = denoised(recording), np.zeros((len(recording), len(nodes)))
    for column, values in zip(recording.columns, recording.values.T):
        if (
            column not in ("onset", "end")
            and np.isfinite(values).sum() > 2 * len(recording)
            and (spread := np.nanstd(values)) > 0
        ):
            course = smooth.interpolate(column, nodes, extend=True)
            squares += np.nan_to_num((course - course[:, :1]) / spread) ** 2
    moved = squares > _MOVED**2 * squares.max(axis=1, keepdims=True)
    edges = np.where(moved.any(axis=1), nodes[np.maximum(moved.argmax(axis=1) - 1, 0)], edges)
    if name in recording.columns:
        stated = recording.interpolate(name, nodes[:1], extend=True)[:, 0] / recording.givens[:, -1]
        edges = np.where(np.isnan(stated), edges, stated.clip(0, 1))
    return edges
