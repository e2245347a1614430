"""One model with its table."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ioc_models.data.columns import find_columns
from ioc_models.data.recording import Recording, labels_of
from ioc_models.errors import DataError, listed
from ioc_models.transcription.direct import DirectProblem
from ioc_solvers import Array


@dataclass(frozen=True, eq=False)
class Experiment:
    """`whole` has the trials of the table, and `recording` those of the fit. They differ where the latter are plans."""

    direct: DirectProblem
    frame: pd.DataFrame
    recording: Recording
    whole: Recording
    common: bool = False  # pooled unknowns have one value for all groups

    @property
    def sources(self) -> Array:
        """For each trial of `recording`, its own in `whole`."""
        return self.recording.series[self.recording.starts[:-1]]

    def rows_of(self, trials: Array) -> Array:
        """The positions in the table of the flagged trials."""
        return np.sort(self.whole.rows[np.isin(self.whole.trial, self.sources[trials])])

    def groups(self, column: str) -> tuple[Array, list[object]]:
        """Each trial's code in a label column, and the labels."""
        found = find_columns(self.frame.columns, [column])
        if not found:
            raise DataError(
                f"The data have no column {column!r} to group by. They have {listed(list(self.frame), 12)}."
            )
        codes, labels = labels_of(self.frame, found[column])
        codes, recording = codes[self.whole.rows], self.whole
        first = codes[recording.starts[:-1]]
        mixed = np.unique(recording.trial[codes != first[recording.trial]])
        if mixed.size:
            raise DataError(
                f"The column {column!r} changes within {recording.named(mixed)}. Give each trial one label."
            )
        return first[self.sources], labels.tolist()

    @cached_property
    def unknown_names(self) -> list[tuple[list[str], Array | None]]:
        """For each of the model's unknowns, its names and, if there are several, the one that each trial uses."""
        groups = {column: self.groups(column) for column in {s.per for s in self.direct.unknowns if s.per}}
        return [
            ([f"{s.name}[{label}]" for label in groups[s.per][1]], groups[s.per][0])
            if s.per and not (s.pooled and self.common)
            else ([s.name], None)
            for s in self.direct.unknowns
        ]

    @property
    def has_prices(self) -> bool:
        """Recorded multipliers show the scale of the cost."""
        return any(name in self.recording.columns for name in self.direct.declaration.price_columns)

    def index(self, position: Mapping[str, int]) -> Array:
        """Where each trial finds its unknowns: one row per trial, or a single row if they all share them."""
        missing = [name for names, _ in self.unknown_names for name in names if name not in position]
        if missing:
            raise DataError(
                f"There is no value for the unknown {listed(missing)}. Known are {listed(list(position), 12)}."
            )
        if all(codes is None for _, codes in self.unknown_names):
            return np.array([[position[names[0]] for names, _ in self.unknown_names]], int)
        index = np.zeros((len(self.recording), len(self.unknown_names)), int)
        for k, (names, codes) in enumerate(self.unknown_names):
            index[:, k] = np.array([position[name] for name in names])[0 if codes is None else codes]
        return index
