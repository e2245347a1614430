"""What the residuals say about a fit: whether they are rounding, noise, or something that the model misses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ioc_models import caps
from ioc_models.problem.inverse import Batch, InnerState, InverseProblem, Point
from ioc_solvers import Array


def forward_errors(
    batches: Sequence[Batch], states: Sequence[InnerState], problem: InverseProblem
) -> tuple[dict[str, float], float]:
    """The root mean square error by column, and overall as a fraction of the spread that `problem` found."""
    squares: dict[str, float] = {}
    counts: dict[str, int] = {}
    misfit, signal, spreads, units = 0.0, 0.0, problem.spreads, problem.error_units
    for batch, state in zip(batches, states):
        residuals, seen = batch.residuals(state), batch.cells_by_column.tolist()
        sums = np.einsum("ij,ij->j", residuals, residuals).tolist()
        for name, total, count, noise in zip(batch.recording.columns, sums, seen, batch.noise.tolist()):
            squares[name], counts[name] = squares.get(name, 0.0) + total * noise**2, counts.get(name, 0) + count
            misfit, signal = (
                misfit + total * (noise / units[name]) ** 2,
                signal + count * (spreads[name] / units[name]) ** 2,
            )
    errors = {name: (squares[name] / count) ** 0.5 for name, count in counts.items() if count}
    return errors, (misfit / signal) ** 0.5 if signal else np.nan


def is_exact(problem: InverseProblem, loss: float) -> bool:
    """Within a millionth of the spread, as for simulated data."""
    return loss <= 1e-12 * problem.total_squares


def significant_rise(problem: InverseProblem, loss: float) -> float:
    """A change of the loss that noise is unlikely to cause: ten variances."""
    return 10 * (loss / problem.degrees_of_freedom + 1e-12 * problem.total_squares / problem.cells)


def serial_correlation(problem: InverseProblem, point: Point) -> float:
    """Between successive samples of a trial, or successive rows of a static table."""
    products = squares = 0.0
    for batch, state in zip(problem.batches, point.states):
        for residuals, seen in zip(batch.residuals(state).T, batch.inverse_noise.T > 0):
            values, trial = residuals[seen], batch.recording.series[seen]
            together = np.ones(max(len(values) - 1, 0), bool) if batch.direct.static else trial[1:] == trial[:-1]
            earlier, later = values[:-1][together], values[1:][together]
            products += earlier @ later
            squares += (earlier @ earlier + later @ later) / 2
    return products / squares if squares > 0 else 1.0


@dataclass(frozen=True, eq=False)
class Column:
    """The recorded cells of one column in all batches, with residuals and predictions in units of its noise."""

    residuals: Array
    predicted: Array
    series: Array  # a number for each recorded trial
    phase: Array


def by_column(batches: Sequence[Batch], by_batch: Sequence[Array]) -> dict[str, Column]:
    parts: dict[str, list[list[Array]]] = {}
    for batch, residuals in zip(batches, by_batch):
        recording, predicted = batch.recording, batch.predictions(residuals) / batch.noise
        series = (recording.series if recording.plans else batch.trials[recording.trial]) + batch.experiment * caps.ROWS
        for k, name in enumerate(recording.columns):
            own = residuals[:, k], predicted[:, k], series, recording.phase
            seen = slice(None) if batch.cells_by_column[k] == len(series) else batch.inverse_noise[:, k] > 0
            parts.setdefault(name, []).append([each[seen] for each in own])
    return {
        name: Column(*(each[0] if len(each) == 1 else map(np.concatenate, zip(*each)))) for name, each in parts.items()
    }
