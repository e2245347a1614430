"""The evidence on a fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from ioc_models.problem.uniqueness import Uniqueness
from ioc_models.record import Step, entry_point, traced_names
from ioc_models.verification.cheaper_minima import CheaperMinima
from ioc_models.verification.identifiability import Identifiability


@dataclass(frozen=True)
class Optimality:
    """Of `trials` fitted trajectories, `minima` are strict local minima. The others are listed by label."""

    trials: int
    minima: int
    saddles: tuple[Any, ...]
    flat: tuple[Any, ...]
    unsolved: tuple[Any, ...]


@dataclass(frozen=True)
class Diagnostics:
    """`problems` are the reasons not to trust the fit. `errors` are root mean squares, in the data's units."""

    problems: tuple[str, ...]
    notes: tuple[str, ...]
    confirmed: bool  # it is exact, or leaves only noise, or an independent start reached it too
    explained: bool  # the residuals are no larger and no more systematic than the noise allows
    loss: float
    relative_error: float
    errors: dict[str, float]
    optimality: Optimality
    identifiability: Identifiability
    uniqueness: Uniqueness | None
    steps: Sequence[Step]
    search: Callable[[], CheaperMinima] = field(repr=False, compare=False)
    names: Sequence[str] = field(repr=False)

    @property
    def forward_error(self) -> pd.Series[float]:
        """The root mean square error of the predictions, by column."""
        return pd.Series(self.errors, name="forward error", dtype=float)

    @property
    def record(self) -> pd.DataFrame:
        """What the method did, step by step."""
        return pd.DataFrame([vars(step) for step in self.steps]).drop(columns="trace")

    @property
    def trace(self) -> pd.DataFrame:
        """Every iteration of the NLP solver, by the row of its `step` in the record."""
        rows = [[k, number, *row] for k, step in enumerate(self.steps) for number, row in enumerate(step.trace)]
        return pd.DataFrame(rows, columns=["step", "iteration", *traced_names(self.names)])

    @cached_property
    def cheaper_minima(self) -> CheaperMinima:
        """The search runs on first use, since the verdict does not depend on it."""
        with entry_point():
            return self.search()
