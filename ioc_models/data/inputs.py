"""Givens that vary within a trial, between their samples."""

from itertools import pairwise

import numpy as np

from ioc_models.data.recording import Recording
from ioc_models.errors import DataError
from ioc_solvers import Array

# A gap is too long if it exceeds both of these.
_INTERVALS, _SHARE = 5.0, 0.05


def require_dense(recording: Recording, names: list[str]) -> None:
    """The agent's plan depends on every instant of an input, so a long gap cannot be bridged."""
    for trial, (first, last) in enumerate(pairwise(recording.starts) if names else ()):
        for name, values in zip(names, recording.inputs[first:last].T):
            seen = recording.phase[first:last][~np.isnan(values)]
            edges = np.concatenate([[0.0], seen, [1.0]])
            k = int(np.diff(edges).argmax())
            if len(seen) < 2 or edges[k + 1] - edges[k] > max(_INTERVALS * np.median(np.diff(seen)), _SHARE):
                raise DataError(
                    f"The varying given {name!r} has a gap in {recording.named(np.array([trial]))}, from "
                    f"{edges[k]:.0%} to {edges[k + 1]:.0%} of its duration. Fill it in, or cut the trial there."
                )


def _interpolated(recording: Recording, trial: int, phases: Array) -> Array:
    """By modified Akima cubics, which do not ring at a step. Beyond its samples, an input stays as it is."""
    from scipy.interpolate import Akima1DInterpolator

    own = slice(*recording.starts[trial : trial + 2])
    columns = []
    for values in recording.inputs[own].T:
        known = recording.phase[own][seen := ~np.isnan(values)]
        columns.append(Akima1DInterpolator(known, values[seen], method="makima")(phases.clip(known[0], known[-1])))
    return np.column_stack(columns)


def inputs_at(recording: Recording, phases: Array) -> Array:
    """Of shape (trials, phases, inputs). `phases` is one row for all trials, or one for each."""
    phases = np.broadcast_to(phases, (len(recording), phases.shape[-1]))
    if not recording.inputs.size:
        return np.zeros((*phases.shape, 0))
    if phases.size == len(recording.phase) and np.allclose(phases.ravel(), recording.phase, rtol=0, atol=1e-12):
        return inputs_at_samples(recording).reshape(*phases.shape, -1)
    return np.array([_interpolated(recording, trial, own) for trial, own in enumerate(phases)])


def inputs_at_samples(recording: Recording) -> Array:
    """With the empty cells filled in."""
    if not np.isnan(recording.inputs).any():
        return recording.inputs
    parts = np.split(recording.phase, recording.starts[1:-1])
    return np.vstack([_interpolated(recording, trial, phases) for trial, phases in enumerate(parts)])
