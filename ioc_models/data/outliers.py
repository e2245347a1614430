"""Cells that no noise of the usual size accounts for, such as a lost marker that was recorded as zero."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from ioc_models.data.recording import Recording
from ioc_solvers import Array

DEVIATIONS_PER_MEDIAN = 1.4826  # of normal noise's magnitude
_GROSS = 5.5  # deviations
_ABRUPT = 0.7  # of the error, from one sample to the next
_MOST = 0.15  # of a column
_BINS, _PER_BIN, _PER_TRIAL = 10, 30, 15
_WILD, _LONGEST_SPIKE = 20.0, 3  # times the central range, and samples


def _deviation(sizes: Array) -> float:
    # Cells that rest on a bound, or that a trial is pinned to, have no error at all.
    sizes = sizes[sizes > 1e-9 * sizes.max()]
    return DEVIATIONS_PER_MEDIAN * float(np.median(sizes)) if sizes.size else 0.0


def exceeding(errors: Array, predicted: Array, series: Array, limit: float) -> Array:
    """Which errors are over `limit` robust deviations, where noise may grow with the signal or differ by trial."""
    sizes, signal = np.abs(errors), np.abs(predicted)
    scale = np.full(len(sizes), _deviation(sizes))
    # The median of few errors may be far too small. It tells as much as 37% of them would by their squares.
    limit = max(limit, float(stdtrit(0.37 * len(sizes), 1 - 5e-6)))
    if not (sizes > limit * scale).any():
        return np.zeros(len(sizes), bool)
    bins = int(np.clip(len(sizes) // _PER_BIN, 1, _BINS))
    for part in np.array_split(np.argsort(signal), bins):
        growth = signal[part] / np.median(signal[part]) if bins > 1 and signal[part[0]] > 0 else 1.0
        scale[part] = np.maximum(scale[part], _deviation(sizes[part]) * np.clip(growth, 1, 3))
    if not (sizes > limit * scale).any() or np.bincount(series).max() < _PER_TRIAL:
        return np.asarray(sizes > limit * scale)
    by_trial = pd.Series(sizes).groupby(series)
    own = DEVIATIONS_PER_MEDIAN * by_trial.transform("median").where(by_trial.transform("size") >= _PER_TRIAL)
    return np.asarray(sizes > limit * np.fmax(scale, own.to_numpy()))


def _runs(flags: Array, series: Array) -> tuple[Array, Array]:
    """The first and the last cell of each stretch of flags within a trial."""
    goes_on = flags[1:] & flags[:-1] & (series[1:] == series[:-1])
    return np.flatnonzero(flags & ~np.append(False, goes_on)), np.flatnonzero(flags & ~np.append(goes_on, False))


def gross_errors(errors: Array, predicted: Array, series: Array, least: float) -> Array:
    """Along a trial, only stretches that begin and end abruptly count, since what a model misses comes gradually."""
    gross = np.abs(errors) > _GROSS * least
    gross = gross & exceeding(errors, predicted, series, _GROSS) if gross.any() else gross
    if gross.any():
        firsts, lasts = _runs(gross, series)
        steps = np.pad(np.where(series[1:] == series[:-1], np.abs(np.diff(errors)), np.inf), 1, constant_values=np.inf)
        abrupt = (steps[firsts] > _ABRUPT * np.abs(errors[firsts])) & (
            steps[lasts + 1] > _ABRUPT * np.abs(errors[lasts])
        )
        gross[gross] = abrupt.repeat(lasts - firsts + 1)
    return np.asarray(gross & (gross.mean() <= _MOST))


def without_wild_values(recording: Recording) -> Recording:
    """Spikes such as -9999 would wreck the first fit. That fit takes back any that it explains."""
    wild = np.zeros(recording.values.shape, bool)
    for flags, column in zip(wild.T, recording.values.T):
        seen = np.flatnonzero(~np.isnan(column))
        values = np.sort(column[seen])
        low, high = values[len(values) // 20], values[-1 - len(values) // 20]
        if 0 < _WILD * (high - low) < max(values[-1] - high, low - values[0]):
            far = np.abs(column[seen] - (low + high) / 2) > _WILD * (high - low)
            firsts, lasts = _runs(far, recording.series[seen])
            flags[seen[far]] = (lasts - firsts < _LONGEST_SPIKE).repeat(lasts - firsts + 1)
    return recording.without(wild)
