"""What the residuals say about a fit: whether they are rounding, noise, or something that the model misses."""

import numpy as np

from ioc_models.inverse.problem import InverseProblem, Point


def is_exact(problem: InverseProblem, loss: float) -> bool:
    """Within a millionth of the spread, as for simulated data."""
    return loss <= 1e-12 * problem.signal


def significant_rise(problem: InverseProblem, loss: float) -> float:
    """A change of the loss that noise is unlikely to cause: ten variances."""
    return 10 * (loss / problem.degrees_of_freedom + 1e-12 * problem.signal / problem.cells)


def serial_correlation(problem: InverseProblem, point: Point) -> float:
    """Between successive samples of a trial, or successive rows of a static table."""
    products = squares = 0.0
    for batch, state in zip(problem.batches, point.states):
        for residuals, seen in zip(batch.residuals(state).T, batch.inverse_noise.T > 0):
            values, trial = residuals[seen], batch.recording.trial[seen]
            together = np.ones(max(len(values) - 1, 0), bool) if batch.direct.static else trial[1:] == trial[:-1]
            earlier, later = values[:-1][together], values[1:][together]
            products += earlier @ later
            squares += (earlier @ earlier + later @ later) / 2
    return products / squares if squares > 0 else 1.0
