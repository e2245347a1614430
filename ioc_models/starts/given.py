"""A start that the user brings: values, trajectories and multipliers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ioc_models.data.columns import find_columns, numbers
from ioc_models.errors import DataError, ModelError, listed
from ioc_models.kkt_residual.stationarity import Stationarity
from ioc_models.problem.inverse import Batch, Point
from ioc_models.problem.values import allowed
from ioc_models.starts.first import FirstStarts
from ioc_models.starts.transfer import values_at_nodes
from ioc_solvers import Array


@dataclass(frozen=True, eq=False)
class Start:
    """Whatever is left out comes from the recordings and the closed form.

    `trajectories` is a table like the data, with any of the model's columns and any of the trials, at any times.
    `multipliers` is a table like `fit.multipliers`.
    """

    values: Mapping[str, float] | pd.Series[float] | None = None
    trajectories: pd.DataFrame | None = None
    multipliers: pd.DataFrame | None = None

    def __post_init__(self) -> None:
        tables = all(isinstance(table, pd.DataFrame | None) for table in (self.trajectories, self.multipliers))
        if not (tables and isinstance(self.values, Mapping | pd.Series | None)):
            raise ModelError("Start takes a mapping from names to values, and trajectories and multipliers as tables.")


def as_start(given: object) -> Start | None:
    """None unless it is a start, values or a table of trajectories."""
    if isinstance(given, pd.DataFrame):
        return Start(trajectories=given)
    if isinstance(given, Mapping | pd.Series):
        return Start(given)
    return given if isinstance(given, Start) else None


def values_from(first: FirstStarts, named: Mapping[Any, float], *, strict: bool = True) -> Array:
    """Allowed values from names. The closed form gives the rest. Unless `strict`, other names are passed over."""
    problem, unknowns = first.problem, first.problem.unknowns
    strangers = [repr(n) for n in named if n not in unknowns.position and all(s.name != n for s in unknowns.symbols)]
    if strangers and (strict or len(strangers) == len(named)):
        raise ModelError(f"start names {listed(strangers)}, but the model's unknowns are {listed(unknowns.names, 12)}.")
    complete = all(np.isfinite(named.get(name, np.nan)) for name in unknowns.names)
    return allowed(problem, unknowns.from_mapping(named, problem.guess if complete else first.closed_form.values))


def _following(batch: Batch, values: Array, table: pd.DataFrame) -> Array:
    """The variables that follow a table, each trial stretched to its own duration."""
    direct, state = batch.direct, batch.at_recording(values)
    names = [owner.name for owner in direct.owners]
    found, at_nodes = find_columns(table.columns, [*names, "trial", "time"]), values_at_nodes(batch, state, batch)
    if not found.keys() & set(names) or not (direct.static or "time" in found):
        raise DataError(f"The start's table needs {'' if direct.static else 'time and '}some of {listed(names, 12)}.")
    columns = {names.index(name): numbers(table.iloc[:, found[name]]) for name in names if name in found}
    if direct.static:
        places = table.index.get_indexer(batch.recording.labels)
        for k, column in columns.items():
            np.copyto(at_nodes[:, 0, k], column[places], where=(places >= 0) & ~np.isnan(column[places]))
        return direct.variables_from(at_nodes, state.parameters, batch.owner_scale)
    times = numbers(table.iloc[:, found["time"]])
    # A table without trials is the start of each.
    groups = table.groupby(table.iloc[:, found["trial"]], observed=True).indices if "trial" in found else None
    phases = np.broadcast_to(direct.phases_of_nodes(state.parameters), at_nodes.shape[:2])
    for trial, label in enumerate(batch.recording.labels):
        rows = np.arange(len(table)) if groups is None else np.asarray(groups.get(label, []), int)
        rows = rows[np.argsort(times[rows])]
        for k, column in columns.items():
            if (seen := rows[~np.isnan(column[rows])]).size:
                wanted = times[rows[0]] + phases[trial] * np.ptp(times[rows])
                at_nodes[trial, :, k] = np.interp(wanted, times[seen], column[seen])
    return direct.variables_from(at_nodes, state.parameters, batch.owner_scale)


def point_of(first: FirstStarts, start: Start) -> Point:
    problem = first.problem
    values, states = values_from(first, {} if start.values is None else dict(start.values.items())), []
    for batch in problem.batches:
        state = batch.at_recording(values)
        if start.trajectories is not None:
            x = batch.family.inside(_following(batch, values, start.trajectories), batch.scale)
            state = replace(state, iterates=batch.family.start(x))
        state = Stationarity(problem, batch, state).state_at(values)
        if start.multipliers is not None:
            if strangers := set(start.multipliers.columns) - set(batch.direct.row_names):
                raise DataError(
                    f"The start has multipliers of {listed(sorted(map(str, strangers)))}, which this model lacks on "
                    "its first grid. State a fixed grid, or leave them out."
                )
            table = start.multipliers.reindex(batch.recording.labels, columns=batch.direct.row_names).to_numpy(float)
            multipliers = np.where(np.isnan(table), state.iterates.multipliers, table)
            active = ~batch.family.inequality | (multipliers > 0)
            state = replace(state, iterates=replace(state.iterates, multipliers=multipliers, active=active))
        states.append(state)
    return Point(values, states)
