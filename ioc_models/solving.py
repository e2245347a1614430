"""`solve`: the direct problem, for chosen values of the unknowns."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ioc_models.data.columns import find_columns, numbers
from ioc_models.data.files import Data, as_frame
from ioc_models.declaration.model import Model
from ioc_models.declaration.record import Declaration
from ioc_models.declaration.transcriptions import Shooting
from ioc_models.errors import DataError, ModelError, listed
from ioc_models.inverse.binding import at_neutral, batches_of, experiment_of
from ioc_models.inverse.forward import follow, solve_cold, strictly
from ioc_models.inverse.reconstruction import sizes_of_owners
from ioc_models.inverse.unknowns import Unknowns
from ioc_models.results.fit import Fit
from ioc_models.results.prediction import Solved, visible_columns, written
from ioc_solvers import Array
from ioc_solvers.interrupts import interruptible

_PATH_SAMPLES = 101


def _as_table(conditions: "Data | Mapping[str, Any] | None", model: Model) -> pd.DataFrame:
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
    count = declaration.transcription.steps + 1 if isinstance(declaration.transcription, Shooting) else _PATH_SAMPLES
    phases = np.tile(np.linspace(0, 1, count), len(frame))
    rest = frame.drop(columns=[frame.columns[found[name]] for name in ("trial", "time") if name in found])
    grid = rest.iloc[np.repeat(np.arange(len(frame)), count)].reset_index(drop=True)
    for name in (frame.columns[found[name]] for name in declaration.columns if name in found):
        grid[name] = grid[name].where(phases == 0)
    grid.insert(0, "time", phases * np.repeat(durations, count))
    grid.insert(0, "trial", np.repeat(trials.to_numpy(), count))
    return grid


def _settings(declaration: Declaration, values: object) -> dict[str, Array]:
    if isinstance(values, Fit):
        return values._verified.problem.unknowns.settings
    relative = [term.column for term in declaration.additive if term.needs_data]
    if relative:
        raise ModelError(
            f"The basis of {listed(relative)} is laid over the range of some data. Pass their Fit as the values."
        )
    return {term.column: np.array([0.0, 1.0, -1.0, 1.0]) for term in declaration.additive}


@interruptible()
@np.errstate(all="ignore")
def solve(
    model: Model,
    values: "Fit | Mapping[str, float] | pd.Series[float] | None" = None,
    conditions: "Data | Mapping[str, Any] | None" = None,
) -> pd.DataFrame:
    """Solve the direct problem for chosen values, and return the conditions with every model column filled in.

    `conditions` holds the givens and whatever is matched: a table like the data, or one row per trial.
    """
    declaration = model.declaration()
    frame = _as_table(conditions, model)
    experiment = experiment_of(
        declaration, frame if declaration.transcription is None else _on_grid(frame, declaration)
    )
    unknowns = Unknowns([experiment], _settings(declaration, values))
    named: dict[Any, float] = dict(
        (values.values if isinstance(values, Fit) else {} if values is None else values).items()
    )
    chosen, recording = unknowns.from_mapping(named, None), experiment.recording
    batches, states = [], []
    for batch in batches_of(0, experiment, unknowns.indices[0], unknowns.settings, {}, {}):
        batch = at_neutral(batch, np.ones(len(batch.owner_scale)), unknowns.settings if isinstance(values, Fit) else {})
        state = solve_cold(batch, batch.with_values(chosen))
        if state.solved.all():
            # Only now are the variables' sizes known, which the tolerance should be relative to.
            batch = replace(batch, owner_scale=sizes_of_owners(batch, state.iterates.x, state.parameters))
            polished = follow(batch, state, iterations=8)
            state = polished if polished.solved.all() else state
        batches.append(batch)
        states.append(strictly(batch, state))
    solved = Solved(experiment, batches, states)
    solved.require_minima()
    found = find_columns(experiment.frame.columns, declaration.names)
    wanted = {*found, *visible_columns(declaration)}
    names = [name for name in declaration.columns if name in wanted]
    table = solved.columns(names)
    result = written(experiment, names, table)
    if declaration.duration == "free":
        result.isetitem(found["time"], recording.phase[np.argsort(recording.rows)] * table[:, names.index("duration")])
    return result
