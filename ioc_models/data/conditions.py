"""The conditions of trials that are to be solved, as a table like the data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ioc_models import caps
from ioc_models.data.columns import find_columns, numbers
from ioc_models.data.frames import Data, as_frame
from ioc_models.declaration.model import Model
from ioc_models.declaration.record import Declaration
from ioc_models.declaration.transcriptions import Collocation, Discrete, Shooting, Transcription
from ioc_models.errors import DataError
from ioc_solvers import Array

type Conditions = Data | Mapping[str, Any] | None

_SMOOTH_STEPS = 100


def _steps(transcription: Transcription | None, durations: Array) -> Array:
    match transcription:
        case Discrete(step):
            return np.asarray(np.rint(durations / step).clip(1, caps.ROWS), int)
        case Shooting(steps=steps) | Collocation(pieces=int(steps), hold=True):
            return np.full(len(durations), steps)
    return np.full(len(durations), _SMOOTH_STEPS)


def _as_table(conditions: Conditions, model: Model) -> pd.DataFrame:
    if conditions is None:
        return pd.DataFrame(index=range(1))
    if not isinstance(conditions, Mapping):
        return as_frame(conditions, model)
    try:
        return pd.DataFrame(
            conditions, index=None if any(np.ndim(value) for value in conditions.values()) else range(1)
        )
    except ValueError as error:
        raise DataError(
            f"The conditions do not make a table: {error}. Give lists of one length, or single values."
        ) from None


def _on_grid(frame: pd.DataFrame, declaration: Declaration) -> pd.DataFrame:
    """A table with one row per trial gets a row for each time. Its recorded columns then stand for the start."""
    found = find_columns(frame.columns, [*declaration.names, *(["duration"] * ("duration" not in declaration.names))])
    trials = (
        frame.iloc[:, found["trial"]]
        if "trial" in found
        else pd.Series(0 if "time" in found else np.arange(len(frame)), frame.index)
    )
    if not len(frame) or ("time" in found and not trials.is_unique):
        return frame
    if not trials.is_unique:
        raise DataError("The conditions repeat a trial but have no column 'time'. Add it, or give one row per trial.")
    if declaration.duration is not None:
        durations = np.full(len(frame), 1.0 if declaration.duration == "free" else declaration.duration)
    else:
        durations = numbers(frame.iloc[:, found["duration"]]) if "duration" in found else np.zeros(1)
    if not (durations > 0).all():
        raise DataError(
            "The trials' length is unknown. Give the model a duration, "
            "or the conditions a positive 'duration' column or rows with 'time'."
        )
    count = _steps(declaration.transcription, durations) + 1
    if count.sum() > caps.ROWS:
        raise DataError(
            f"These trials make {count.sum():,} rows, and the limit is {caps.ROWS:,}. Solve fewer at a time."
        )
    phases = (np.arange(count.sum()) - np.repeat(count.cumsum() - count, count)) / np.repeat(count - 1, count)
    rest = frame.drop(columns=[frame.columns[found[name]] for name in ("trial", "time") if name in found])
    grid = rest.iloc[np.repeat(np.arange(len(frame)), count)].reset_index(drop=True)
    for name in (
        frame.columns[found[name]] for name in declaration.columns.keys() - declaration.measured_givens if name in found
    ):
        grid[name] = grid[name].where(phases == 0)
    grid.insert(0, "time", phases * np.repeat(durations, count))
    grid.insert(0, "trial", np.repeat(trials.to_numpy(), count))
    return grid


def table_of(conditions: Conditions, model: Model, *, keep_times: bool = False) -> tuple[pd.DataFrame, bool]:
    """The table, and whether it was put on a grid. With `keep_times`, one that has times keeps its rows."""
    frame, declaration = _as_table(conditions, model), model.declaration()
    if declaration.transcription is None or (keep_times and find_columns(frame.columns, ["time"])):
        return frame, False
    table = _on_grid(frame, declaration)
    return table, table is not frame
