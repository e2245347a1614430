"""A table, checked against a declaration and sorted into trials."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ioc_models import caps
from ioc_models.data.columns import column_at, find_columns, numbers
from ioc_models.declaration.record import Declaration
from ioc_models.declaration.transcriptions import Discrete
from ioc_models.errors import DataError, listed
from ioc_models.transcription.system import CLOCK_ERROR
from ioc_solvers import Array

_TIME_TOLERANCE = 1e-6
_SUSPECTS = 20  # trials that are searched for two recordings in one


@dataclass(frozen=True, eq=False)
class Plans:
    """For each plan of a receding-horizon agent: the trial that it was made in, and its matched start."""

    sources: Array
    origins: Array


@dataclass(frozen=True, eq=False)
class Recording:
    """Samples in order of trial and time. Trial k has the samples from `starts[k]` to `starts[k + 1]`."""

    unit: str  # what messages call a trial
    labels: pd.Index[Any]
    starts: Array
    rows: Array  # each sample's position in the table
    phase: Array
    columns: tuple[str, ...]
    values: Array
    givens: Array  # per trial, with the duration last if the model has a fixed one
    inputs: Array  # per sample, the givens that vary
    plans: Plans | None = None  # if those are its trials
    outliers: Array | None = None  # the values that were taken out of their cells, and NaN elsewhere

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def trial(self) -> Array:
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    @cached_property
    def place(self) -> dict[str, int]:
        """Of each column. A program may have many thousands."""
        return {name: k for k, name in enumerate(self.columns)}

    @cached_property
    def series(self) -> Array:
        """For each sample, the recorded trial that it is part of."""
        return self.plans.sources[self.trial] if self.plans else self.trial

    def named(self, trials: Array) -> str:
        labels = self.labels[trials]
        shown = listed([repr(label) for label in labels[:3].tolist()])
        more = f" and {len(labels) - 3} more" if len(labels) > 3 else ""
        return f"{self.unit}{'s' if len(labels) > 1 else ''} {shown}{more}"

    def take(self, trials: Array) -> Recording:
        lengths = np.diff(self.starts)[trials]
        starts = np.append(0, np.cumsum(lengths))
        samples = np.arange(starts[-1]) + np.repeat(self.starts[trials] - starts[:-1], lengths)
        return Recording(
            self.unit,
            self.labels[trials],
            starts,
            self.rows[samples],
            self.phase[samples],
            self.columns,
            self.values[samples],
            self.givens[trials],
            self.inputs[samples],
            self.plans and Plans(self.plans.sources[trials], self.plans.origins[trials]),
            None if self.outliers is None else self.outliers[samples],
        )

    def restored(self) -> Recording:
        if self.outliers is None:
            return self
        return replace(self, values=np.fmax(self.values, self.outliers), outliers=None)

    def without(self, cells: Array) -> Recording:
        """With these cells as its outliers, in place of any earlier ones."""
        whole = self.restored()
        if not cells.any():
            return whole
        return replace(
            whole, values=np.where(cells, np.nan, whole.values), outliers=np.where(cells, whole.values, np.nan)
        )

    @property
    def outlying(self) -> Array:
        return np.zeros(self.values.shape, bool) if self.outliers is None else ~np.isnan(self.outliers)

    def interpolate(self, column: str, phases: Array, *, extend: bool) -> Array:
        """A column at these phases of every trial. It is NaN without a sample on both sides, unless `extend`."""
        values = self.values[:, self.place[column]]
        if self.unit == "row":
            return values[:, None]
        seen = np.flatnonzero(~np.isnan(values))
        bounds = np.searchsorted(seen, self.starts)
        if not seen.size:
            return np.full((len(self), phases.shape[-1]), np.nan)
        # Trials laid end to end, with gaps between them, are interpolated in one call.
        axis = 2.0 * self.trial[seen] + self.phase[seen]
        first, last = axis[np.minimum(bounds[:-1], len(seen) - 1), None], axis[bounds[1:] - 1, None]
        wanted = 2.0 * np.arange(len(self))[:, None] + phases
        nearest = np.clip(wanted, first, last)
        usable = (bounds[1:] > bounds[:-1])[:, None] & (extend | (np.abs(nearest - wanted) < _TIME_TOLERANCE))
        return np.asarray(np.where(usable, np.interp(nearest, axis, values[seen]), np.nan))


def labels_of(frame: pd.DataFrame, position: int) -> tuple[Array, pd.Index[Any]]:
    """A label column as codes and distinct labels, in order of appearance."""
    column = column_at(frame, position)
    codes, labels = pd.factorize(column)
    if (codes < 0).any():
        raise DataError(
            f"The column {column.name!r} is empty in row {frame.index[int(codes.argmin())]}. Label every row."
        )
    return codes, pd.Index(labels)


def sorted_by_time(frame: pd.DataFrame, found: dict[str, int]) -> tuple[pd.Index[Any], Array, Array, Array]:
    if "time" not in found:
        raise DataError(
            f"A trajectory needs a column 'time'. The table has {listed(list(frame.columns), 12)}. "
            "Rename one with ioc.read(..., columns={name: 'time'}), or state the rate=."
        )
    codes, labels = labels_of(frame, found["trial"]) if "trial" in found else (np.zeros(len(frame), int), pd.Index([0]))
    time = numbers(column_at(frame, found["time"]))
    if np.isnan(time).any():
        raise DataError(
            f"The column 'time' is empty in row {frame.index[int(np.isnan(time).argmax())]}. Fill it in, "
            "or drop the row."
        )
    rows = np.lexsort((time, codes))
    codes, time = codes[rows], time[rows]
    repeated = np.flatnonzero((np.diff(time) == 0) & (np.diff(codes) == 0))
    if repeated.size:
        k = repeated[0]
        remedy = (
            "Remove one, or combine the columns that tell trials apart, with ioc.read(..., trial=[...])"
            if "trial" in found
            else "Add a column 'trial'"
        )
        one, other = frame.index[rows[k : k + 2]] if frame.index.is_unique else rows[k : k + 2]
        raise DataError(
            f"Trial {labels.tolist()[codes[k]]!r} has the time {time[k]:g} twice, in rows {one} and "
            f"{other}: duplicate times. {remedy}.",
            "--trial",
        )
    starts = np.searchsorted(codes, np.arange(len(labels) + 1))
    _refuse_merged(frame, set(found.values()), labels, starts, rows, time)
    return labels, starts, rows, time


def _refuse_merged(
    frame: pd.DataFrame, used: set[int], labels: pd.Index[Any], starts: Array, rows: Array, time: Array
) -> None:
    """Trial numbers that restart for each subject give a trial two blocks of rows, far apart in time or overlapping."""
    trial, spans = np.arange(len(labels)).repeat(np.diff(starts)), time[starts[1:] - 1] - time[starts[:-1]]
    odd = (np.diff(trial) == 0) & ((np.diff(rows) < 0) | (np.diff(time) > spans[trial[1:]] / 3))
    suspects = np.isin(trial, np.unique(trial[1:][odd])[:_SUSPECTS])
    for position in sorted(set(range(min(frame.shape[1], 200))) - used) if odd.any() else ():
        label = frame.iloc[rows[suspects], position].astype(str).to_numpy()
        cells = pd.DataFrame({"trial": trial[suspects], "label": label, "time": time[suspects], "row": rows[suspects]})
        blocks = cells.groupby(["trial", "label"]).agg(["min", "max", "size"])
        blocks = blocks.iloc[np.lexsort((blocks["time", "min"], blocks.index.get_level_values(0)))]
        one, other = blocks.groupby("trial").shift(), blocks
        gap, span = other["time", "min"] - one["time", "max"], (other["time", "max"] - other["time", "min"])
        apart = (other["row", "min"] > one["row", "max"]) | (other["row", "max"] < one["row", "min"])
        long = np.minimum(one["row", "size"], other["row", "size"]) >= 3
        if (
            merged := long & (((gap < 0) & apart) | (gap > np.maximum(span, one["time", "max"] - one["time", "min"])))
        ).any():
            name = frame.columns[position]
            raise DataError(
                f"Trial {labels.tolist()[blocks.index[merged][0][0]]!r} holds several recordings, which differ in "
                f"{name!r}. Tell them apart with ioc.read(..., trial=[{name!r}, 'trial']) or, if they are one, drop "
                "that column.",
                f"--trial {name} --trial trial",
            )


def _timing(declaration: Declaration, labels: pd.Index[Any], starts: Array, time: Array) -> tuple[Array, Array]:
    """Each sample's phase, and each trial's duration."""
    first, last = time[starts[:-1]], time[starts[1:] - 1]
    durations, fixed = last - first, None if declaration.rests else declaration.duration
    if isinstance(fixed, float):
        slack = fixed * _TIME_TOLERANCE
        if (durations > fixed + slack).any():
            k = int(durations.argmax())
            raise DataError(
                f"Trial {labels.tolist()[k]!r} lasts {durations[k]:g}, longer than the model's duration of {fixed:g}. "
                "Check the unit of time, cut the recording, or leave out duration= so that each trial lasts as "
                "long as its recording."
            )
        # Times that lie within the duration count from zero. Any others are clock times.
        first = np.where((first >= -slack) & (last <= fixed + slack), 0.0, first)
        durations = np.full(len(labels), fixed)
    if not durations.all():
        raise DataError(
            f"Trial {labels.tolist()[durations.argmin()]!r} has a single sample, so its duration is unknown. "
            "Add a row at its end time, or give the model a duration."
        )
    lengths = np.diff(starts)
    time = time - np.repeat(first, lengths)
    if isinstance(discrete := declaration.transcription, Discrete):
        time, durations = _on_steps(time, discrete.step), _on_steps(durations, discrete.step)
        counts = (time if discrete.horizon else durations.repeat(lengths)) / discrete.step
        if (wrong := np.abs(counts - counts.round()) > _TIME_TOLERANCE).any():
            k = int(wrong.argmax())
            raise DataError(
                f"Trial {labels.tolist()[np.searchsorted(starts, k, 'right') - 1]!r} has a sample {counts[k]:.4g} "
                f"steps of {discrete.step:g} after its start. Check the step and the unit of time. Keep only the "
                "samples at which the agent acts and, if the clock jitters, round their times to the step."
            )
    return np.clip(time / np.repeat(durations, lengths), 0, 1), durations


def _on_steps(times: Array, step: float) -> Array:
    """Without the rounding of a clock."""
    nearest = step * np.round(times / step)
    return np.where(np.abs(times - nearest) < CLOCK_ERROR * step, nearest, times)


def _per_trial(name: str, values: Array, starts: Array, labels: pd.Index[Any], unit: str) -> Array:
    least, greatest = (
        (values, values) if unit == "row" else (f.reduceat(values, starts[:-1]) for f in (np.fmin, np.fmax))
    )
    if np.isnan(least).any():
        label = labels[[int(np.isnan(least).argmax())]].tolist()[0]
        raise DataError(f"The given {name!r} is empty in {unit} {label!r}. Fill it in, or drop that {unit}.")
    varies = greatest - least > 1e-9 * np.abs(greatest)
    if varies.any():
        k = int(varies.argmax())
        raise DataError(
            f"The given {name!r} varies within trial {labels.tolist()[k]!r}, from {least[k]:g} to {greatest[k]:g}. "
            "A given has one value per trial: keep one, or declare it with varying=True."
        )
    return np.asarray(least)


def _unwrapped(angles: Array, trial: Array) -> Array:
    seen = np.flatnonzero(~np.isnan(angles))
    turns = np.append(0, np.cumsum(np.round(np.diff(angles[seen]) / (2 * np.pi))))[: len(seen)]
    result = angles.copy()
    result[seen] -= 2 * np.pi * (turns - turns[np.searchsorted(trial[seen], trial[seen])])
    return result


def recording_of(frame: pd.DataFrame, declaration: Declaration) -> Recording:
    if not len(frame):
        raise DataError("The table is empty. Pass at least one row of data.")
    if len(frame) > caps.ROWS:
        raise DataError(f"The table has {len(frame):,} rows, and the limit is {caps.ROWS:,}. Thin or split it.")
    found = find_columns(frame.columns, declaration.names)
    given_names, input_names = ([symbol.name for symbol in declaration.of_kind(kind)] for kind in ("given", "input"))
    missing = [repr(name) for name in (*given_names, *input_names, *declaration.measured_givens) if name not in found]
    if missing:
        raise DataError(
            f"The data have no column for the given {listed(missing)}. Add it, or declare it with m.unknown. "
            f"The table has {listed(list(frame.columns), 12)}."
        )
    if declaration.horizon:  # each plan reads its own
        given_names, input_names = [], input_names + given_names
    if declaration.transcription is None:
        unit, labels, starts = "row", frame.index, np.arange(len(frame) + 1)
        rows, phase, durations = starts[:-1], np.zeros(len(frame)), np.zeros(0)
    else:
        unit, (labels, starts, rows, time) = "trial", sorted_by_time(frame, found)
        phase, durations = _timing(declaration, labels, starts, time)

    def read(name: str) -> Array:
        return numbers(column_at(frame, found[name]))[rows]

    givens = [_per_trial(name, read(name), starts, labels, unit) for name in given_names]
    inputs = {name: read(name) for name in input_names}
    values = {name: read(name) for name in declaration.columns if name in found}
    for name in declaration.measured_givens:
        once, values[name] = _per_trial(name, values[name], starts, labels, unit), np.full(len(rows), np.nan)
        values[name][starts[:-1]] = once
    values = {name: column for name, column in values.items() if not np.isnan(column).all()}
    if isinstance(declaration.transcription, Discrete) and not declaration.horizon:
        # No step follows the final state, so whatever a log holds there is no control of the agent's.
        for name in (name for name in values if declaration.holds(declaration.columns[name], "control")):
            values[name] = np.where(phase < 1, values[name], np.nan)
    if declaration.duration == "free":
        values["duration"] = np.repeat(durations, np.diff(starts))
    elif unit == "trial":
        givens.append(durations)
    for name in declaration.angles:
        angles = values.get(name, (dict(zip(given_names, givens)) | inputs).get(name, np.zeros(1)))
        if np.nanmax(np.abs(angles)) > 4 * np.pi:
            raise DataError(
                f"The angle {name!r} reaches {np.nanmax(np.abs(angles)):.4g}, which looks like degrees. Convert "
                f"it with ioc.read(..., degrees=[{name!r}]) or, if these are many turns in radians, wrap it into ±π."
            )
        if name in values or name in inputs:
            unwrapped = _unwrapped(angles, np.repeat(np.arange(len(labels)), np.diff(starts)))
            (values if name in values else inputs)[name] = unwrapped
    table, varying = (np.column_stack([np.zeros((len(rows), 0)), *part.values()]) for part in (values, inputs))
    return Recording(
        unit,
        labels,
        starts,
        rows,
        phase,
        tuple(values),
        table,
        np.column_stack([np.zeros((len(labels), 0)), *givens]),
        varying,
    )
