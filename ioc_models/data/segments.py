"""Cutting a movement out of a longer recording, and a cyclic recording into cycles."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import pandas as pd

from ioc_models.data.columns import find_columns, numbers
from ioc_models.data.recording import sorted_by_time
from ioc_models.errors import DataError, listed
from ioc_solvers import Array


def _trials(frame: pd.DataFrame, columns: Sequence[str], time: str) -> Iterator[tuple[object, Array, Array, Array]]:
    """Each trial's label, row positions, times, and columns with the gaps bridged."""
    found = find_columns(frame.columns, [*columns, time, "trial"])
    lacking = [repr(name) for name in [*columns, time] if name not in found]
    if lacking or not len(frame):
        raise DataError(
            f"The table is empty, or has no column {listed(lacking)}. It has {listed(list(frame.columns), 12)}."
        )
    labels, starts, rows, times = sorted_by_time(frame, found | {"time": found[time]})
    values = np.column_stack([numbers(frame.iloc[:, found[name]])[rows] for name in columns])
    for label, first, last in zip(labels.tolist(), starts, starts[1:]):
        t, seen = times[first:last], ~np.isnan(values[first:last])
        if seen.sum(axis=0).min() < 7:
            raise DataError(f"Trial {label!r} has fewer than 7 samples of {listed(columns)}, too few to cut. Drop it.")
        yield (
            label,
            rows[first:last],
            t,
            np.column_stack([np.interp(t, t[s], v[s]) for v, s in zip(values[first:last].T, seen.T)]),
        )


def _smoothed(times: Array, values: Array, window: float, order: int) -> Array:
    """A local cubic fit, or its derivative, over `window` seconds. Uneven samples go through an even grid."""
    from scipy.signal import savgol_filter

    grid, step = np.linspace(times[0], times[-1], len(times), retstep=True)
    length = min(max(int(window / step), 5), len(times) - 1) | 1
    even = np.column_stack([np.interp(grid, times, column) for column in values.T])
    smooth = savgol_filter(even, length, 3, deriv=order, delta=float(step), axis=0, mode="nearest")
    return np.column_stack([np.interp(times, grid, column) for column in smooth.T])


def _without_jumps(values: Array) -> Array:
    """A stale sample, or a marker that reappears elsewhere, would be the fastest movement of all."""
    from scipy.ndimage import median_filter

    steps = np.diff(median_filter(values, (7, 1), mode="mirror"), axis=0, prepend=np.nan)
    steps[0] = 0.0
    usual = median_filter(steps, (7, 1), mode="mirror")
    jumps = np.abs(steps - usual) > 6 * (np.abs(usual) + np.median(np.abs(np.diff(values, axis=0)), axis=0))
    return np.cumsum(np.where(jumps, usual, steps), axis=0)


def _below(speed: Array, fraction: float) -> int:
    """From a peak outwards: the first sample under this fraction of it."""
    below = np.flatnonzero(speed < fraction * speed[0])
    return int(below[0]) if below.size else len(speed) - 1


def _edge(speed: Array, threshold: float) -> int:
    """The threshold would clip the slow ends. Near rest, speed goes as time squared, which tells their length."""
    end = _below(speed, threshold)
    tail = speed[end : end + 1 + round(1.1 * (end - _below(speed, 3 * threshold)))]
    return end + (int(tail.argmin()) if tail[-1] > threshold * speed[0] else len(tail) - 1)


def cut_movement(
    frame: pd.DataFrame,
    columns: str | Sequence[str],
    *,
    which: Literal["first", "fastest"] = "first",
    threshold: float = 0.1,
    window: float = 0.3,
    time: str = "time",
) -> pd.DataFrame:
    """Keep, of each trial, the rows of one contiguous peak in the speed of these columns.

    It is the first peak of at least half the greatest speed, or the fastest, so that a return movement is left out.
    A dip below `threshold` times the peak ends it. Speeds are smoothed over `window` units of time.
    """
    if which not in ("first", "fastest") or not 0 < threshold < 0.3 or not window > 0:
        raise DataError('which must be "first" or "fastest", threshold between 0 and 0.3, and window positive.')
    names, kept = [columns] if isinstance(columns, str) else list(columns), []
    for label, rows, times, values in _trials(frame, names, time):
        speed = np.linalg.norm(_smoothed(times, _without_jumps(values), window, 1), axis=1)
        jitter = np.linalg.norm(np.median(np.abs(np.diff(values, 2, axis=0)), axis=0))
        if np.linalg.norm(np.ptp(values, axis=0)) <= 6 * jitter:
            raise DataError(f"Trial {label!r} shows no movement in {listed(names)} beyond its noise. Drop it.")
        first = int(np.argmax(speed >= 0.5 * speed.max())) if which == "first" else int(speed.argmax())
        peak = first + int(speed[first : first + _below(speed[first:], 2 * threshold) + 1].argmax())
        kept.append(rows[peak - _edge(speed[peak::-1], threshold) : peak + _edge(speed[peak:], threshold) + 1])
    return frame.iloc[np.concatenate(kept)]


def split_cycles(frame: pd.DataFrame, column: str, *, time: str = "time", into: str = "cycle") -> pd.DataFrame:
    """A copy with a column that numbers the cycles of `column`, each from one trough to the next.

    No row is dropped. The part cycles at the ends of a trial get numbers too, and `{into}_complete` false.
    """
    if into in frame.columns:
        raise DataError(f"The table already has a column {into!r}. Choose another name with into=.")
    cycle, complete, count = np.zeros(len(frame), int), np.zeros(len(frame), bool), 0
    for label, rows, times, values in _trials(frame, [column], time):
        signal = _smoothed(times, values, 9 * float(np.median(np.diff(times))), 0)[:, 0]
        least, greatest = np.quantile(signal, [0.05, 0.95])
        # Two levels, so that noise around one of them does not count as a cycle.
        side = (signal > 0.4 * least + 0.6 * greatest).astype(int) - (signal < 0.6 * least + 0.4 * greatest)
        decided = np.flatnonzero(side)
        rises = decided[1:][np.diff(side[decided]) > 0]
        if len(rises) < 2:
            raise DataError(
                f"Trial {label!r} has fewer than two cycles of {column!r}. Choose a column that oscillates."
            )
        falls = np.append(0, decided[1:][np.diff(side[decided]) < 0])
        ends = np.append(rises, [len(rows)] * int(falls[-1] > rises[-1])).astype(int)
        lows = falls[np.searchsorted(falls, ends) - 1]
        troughs = np.array([low + signal[low:end].argmin() for low, end in zip(lows, ends)])
        troughs = troughs[(troughs > 0) & (troughs < len(rows) - 1)]
        local = np.searchsorted(troughs, np.arange(len(rows)), side="right")
        cycle[rows], complete[rows], count = (
            count + local,
            (local > 0) & (local < len(troughs)),
            count + len(troughs) + 1,
        )
    return frame.assign(**{into: cycle, f"{into}_complete": complete})
