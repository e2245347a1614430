"""Solved direct problems, written back into their table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ioc_models.data.columns import find_columns
from ioc_models.declaration.slacks import corners_of
from ioc_models.errors import FitError
from ioc_models.inner.solves import loose_cells
from ioc_models.problem.experiment import Experiment
from ioc_models.problem.inverse import Batch, InnerState
from ioc_models.problem.sampling import Sampler
from ioc_solvers import Array
from ioc_solvers.newton import system_at


@dataclass(frozen=True, eq=False)
class Solved:
    experiment: Experiment
    batches: Sequence[Batch]
    states: Sequence[InnerState]

    def require_minima(self) -> None:
        for batch, state in zip(self.batches, self.states):
            if not state.solved.all():
                trials = np.flatnonzero(~state.solved)
                lost = state.take(trials)
                if not system_at(batch.family, batch.scale, lost.parameters, lost.iterates).finite.any():
                    raise FitError(
                        f"The model or its derivatives are NaN or infinite in {batch.recording.named(trials)}. A norm "
                        "or a square root has no derivative at zero: write ca.sqrt(ca.sumsqr(v) + 1e-12). For a "
                        "logarithm or a division, give the variables a guess or a bound."
                    )
                raise FitError(
                    f"The direct problem has no strict minimum that could be found in "
                    f"{batch.recording.named(trials)}. At these values its cost may be "
                    "unbounded below or flat, or its constraints infeasible. Check them, or give the variables a guess."
                    + corners_of(batch.direct.declaration)
                )

    def columns(self, names: Sequence[str]) -> Array:
        """In the table's row order, and NaN for a trial without a minimum or where its minima differ."""
        table = np.full((len(self.experiment.frame), len(names)), np.nan)
        for batch, state in zip(self.batches, self.states):
            sampler = Sampler(batch.direct, batch.recording, tuple(names))
            values = np.where(loose_cells(batch, state, sampler), np.nan, sampler.at(state.iterates, state.parameters))
            rows = batch.recording.rows  # a plan's later steps have none
            table[rows[rows >= 0]] = np.where(state.solved[batch.recording.trial, None], values, np.nan)[rows >= 0]
        return table


def written(experiment: Experiment, names: Sequence[str], table: Array) -> pd.DataFrame:
    """A copy of the experiment's table with these columns replaced or added."""
    frame = experiment.frame.copy()
    found = find_columns(frame.columns, experiment.direct.declaration.names)
    for name, values in zip(names, table.T):
        if name in found:
            frame.isetitem(found[name], values)
    added = [k for k, name in enumerate(names) if name not in found]
    if not added:
        return frame
    return pd.concat([frame, pd.DataFrame(table[:, added], frame.index, [names[k] for k in added])], axis=1)


def with_chosen_times(experiment: Experiment, frame: pd.DataFrame) -> pd.DataFrame:
    """Under a free duration, each sample's time is its phase of the duration that the agent chose."""
    declaration, recording = experiment.direct.declaration, experiment.recording
    if declaration.duration == "free":
        found = find_columns(frame.columns, ["time", "duration"])
        durations = frame.iloc[:, found["duration"]].to_numpy()
        frame.isetitem(found["time"], recording.phase[np.argsort(recording.rows)] * durations)
    return frame
