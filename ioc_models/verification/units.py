"""Other units in which the data may have been recorded."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ioc_models.data.columns import find_columns, numbers
from ioc_models.declaration.transcriptions import Discrete
from ioc_models.errors import listed
from ioc_models.problem.experiment import Experiment
from ioc_models.problem.inverse import InverseProblem
from ioc_models.starts.differences import names_under_sines

_LONG = 100.0  # a duration beyond this may be in milliseconds
_TIME_UNITS = {1e-3: "milliseconds", 1e-6: "microseconds", 60.0: "minutes", 3600.0: "hours"}


@dataclass(frozen=True)
class Rescaling:
    factors: dict[str, float]
    finding: str

    def applied(self, experiment: Experiment, trials: int) -> pd.DataFrame:
        """To its first trials."""
        first = experiment.sources < (trials * 50 if experiment.direct.static else trials)
        frame = experiment.frame.iloc[experiment.rows_of(first)].copy()
        for name, position in find_columns(frame.columns, list(self.factors)).items():
            frame.isetitem(position, numbers(frame.iloc[:, position]) * self.factors[name])
        return frame


def _in_degrees(experiment: Experiment) -> Iterator[Rescaling]:
    declaration, recording = experiment.direct.declaration, experiment.whole
    angles = {*declaration.angles, *names_under_sines(experiment.direct)}
    large = [
        name
        for name, values in zip(recording.columns, recording.values.T)
        if name in angles and np.nanmax(np.abs(values)) > np.pi
    ]
    names = [name for name in declaration.names if name in angles] if large else []
    rates = declaration.rate_columns
    speeds = [rates[name] for name in names if name in rates]
    speeds += [rates[name] for name in speeds if name in rates and rates[name].endswith("'")]
    for chosen in dict.fromkeys(
        tuple(n for n in each if find_columns(experiment.frame.columns, [n]))
        for each in (names + speeds, names)
        if large
    ):
        finding = (
            f"with {listed(chosen, 8)} in degrees. Convert with np.radians, or ioc.read(..., degrees={list(chosen)})"
        )
        yield Rescaling(dict.fromkeys(chosen, np.pi / 180), finding)


def _in_other_time(experiment: Experiment) -> Iterator[Rescaling]:
    """A recorded signal and its recorded rate give the factor. Without them, only milliseconds are tried."""
    declaration, recording = experiment.direct.declaration, experiment.whole
    if (
        experiment.direct.static
        or isinstance(declaration.duration, float)
        or isinstance(declaration.transcription, Discrete)
    ):
        return
    table = dict(zip(recording.columns, recording.values.T))
    durations = table["duration"] if declaration.duration == "free" else recording.givens[recording.trial, -1]
    factor = 1e-3 if np.median(durations) > _LONG else 1.0
    intervals = np.diff(recording.phase * durations) * (np.diff(recording.trial) == 0)
    for name, rate in declaration.rate_columns.items():
        if name in table and rate in table:
            expected = (table[rate][1:] + table[rate][:-1]) / 2 * intervals
            factor = float(np.nansum(np.diff(table[name]) * expected) / np.nansum(expected**2))
            break
    if factor > 0 and abs(np.log(factor)) > np.log(2):
        factor = next((known for known in _TIME_UNITS if abs(np.log(factor / known)) < 0.2), float(f"{factor:.2g}"))
        unit = f", as if it were in {_TIME_UNITS[factor]}" if factor in _TIME_UNITS else ""
        yield Rescaling({"time": factor}, f"with the time multiplied by {factor:g}{unit}. Convert that column")


def rescalings(problem: InverseProblem) -> list[Rescaling]:
    return [each for find in (_in_degrees, _in_other_time) for each in find(problem.experiments[0])]
