"""Recordings without their noise. What is hidden follows from their derivatives, which noise would swamp."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.linalg import solveh_banded

from ioc_models.data.outliers import DEVIATIONS_PER_MEDIAN
from ioc_models.data.recording import Recording
from ioc_solvers import Array

_NOISE_ORDER, _PENALTY_ORDER = 6, 3
_CLEAN = 1e-3  # of the spread
_BISECTIONS = 7
_SIGNAL = 15.0  # a range, in deviations of the noise


def _differences(times: Array, trial: Array, order: int) -> Array:
    """Divided differences as rows of unit length over `order` + 1 samples, and zero where those span two trials."""
    windows = np.lib.stride_tricks.sliding_window_view(times, order + 1)
    gaps = windows[:, :, None] - windows[:, None] + np.eye(order + 1)
    rows = np.where((trial[order:] == trial[:-order])[:, None], 1 / gaps.prod(axis=2), 0.0)
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300))


def _denoised(values: Array, times: Array, trial: Array) -> Array:
    """Whittaker's smoother, as strong as takes away the noise that high differences show (Morozov's principle)."""
    probes = _differences(times, trial, _NOISE_ORDER)
    rough = np.einsum("ij,ij->i", probes, np.lib.stride_tricks.sliding_window_view(values, _NOISE_ORDER + 1))[
        probes.any(axis=1)
    ]
    noise = DEVIATIONS_PER_MEDIAN * np.median(np.abs(rough)) if rough.size else 0.0
    if not noise > _CLEAN * values.std():
        return values
    rows, order = _differences(times, trial, _PENALTY_ORDER), _PENALTY_ORDER
    band = np.zeros((order + 1, len(values)))
    for first in range(order + 1):
        for offset in range(order + 1 - first):
            band[offset, first : first + len(rows)] += rows[:, first] * rows[:, first + offset]
    smooth, exponent, change = values, 4.0, 3.0
    for _ in range(_BISECTIONS):
        smooth = solveh_banded(10**exponent * band + np.eye(order + 1, 1), values, lower=True, check_finite=False)
        # A smoother reproduces some of the noise, so it is right at a little less than all of it.
        exponent += change if np.mean((smooth - values) ** 2) < 0.8 * noise**2 else -change
        change /= 2
    return smooth


def denoised(recording: Recording) -> Recording:
    table = recording.values.copy()
    for column in table.T:
        seen = np.flatnonzero(~np.isnan(column))
        if len(seen) > _NOISE_ORDER:
            column[seen] = _denoised(
                column[seen], 2.0 * recording.trial[seen] + recording.phase[seen], recording.trial[seen]
            )
    return replace(recording, values=table)


def sweeps(recording: Recording) -> float:
    """How often the liveliest column or input of four trials travels its whole range."""
    some = recording.take(np.unique(np.linspace(0, len(recording) - 1, 4).astype(int)))
    some = replace(some, values=np.hstack([some.values, some.inputs]), outliers=None)
    most, firsts = 0.0, some.starts[:-1]
    for raw, smooth in zip(some.values.T, denoised(some).values.T):
        filled = pd.Series(smooth).ffill().bfill().to_numpy()
        steps = np.abs(np.diff(filled, append=0)) * (np.diff(some.trial, append=-1) == 0)
        extent = (np.maximum.reduceat(filled, firsts) - np.minimum.reduceat(filled, firsts)).max()
        if extent > _SIGNAL * np.sqrt(np.nansum((raw - smooth) ** 2) / len(raw)):
            most = max(most, np.add.reduceat(steps, firsts).max() / extent)
    return float(most)
