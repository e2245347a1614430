"""Whether a fit leaves only noise, even where its columns were not weighted by their noise."""

from dataclasses import replace

import numpy as np

from ioc_models.inner.sensitivity import sensitivity, summed
from ioc_models.problem.inverse import InverseProblem, Point
from ioc_models.problem.residuals import forward_errors, significant_rise
from ioc_models.problem.whiteness import NoiseTest
from ioc_solvers import Array
from ioc_solvers.arrays import positive_or

_CLEARLY = 0.1
_LEAST_NOISE = 0.03  # of the noisiest column's, so that an exact column does not take all the weight


def _reweighted(problem: InverseProblem, point: Point) -> list[Array]:
    """To first order, the residuals of a fit that weights each column by its own error. They keep their units."""
    errors = forward_errors(problem.batches, point.states, problem)[0]
    ratios = {name: errors.get(name, 0.0) / noise for name, noise in problem.noise.items()}
    least = _LEAST_NOISE * max(ratios.values())
    factors = [np.array([max(ratios[name], least) for name in b.recording.columns]) for b in problem.batches]
    other = replace(problem, batches=[replace(b, noise=b.noise * f) for b, f in zip(problem.batches, factors)])
    there = Point(point.values, [replace(state) for state in point.states])
    model = summed(other, there)[0]
    gram, scale = np.nan_to_num(model.gram), positive_or(model.gram.diagonal()) ** 0.5
    step = (
        -np.linalg.solve(
            gram / np.outer(scale, scale) + 1e-10 * np.eye(len(scale)), np.nan_to_num(model.gradient) / scale
        )
        / scale
    )
    parts = (sensitivity(other, batch, state) for batch, state in zip(other.batches, there.states))
    return [
        (part.residuals + part.jacobian @ step[batch.positions]).reshape(-1, len(f)) * f
        for batch, part, f in zip(other.batches, parts, factors)
    ]


def leaves_only_noise(problem: InverseProblem, point: Point) -> bool:
    """A noisy column that weighs too much leaves a smooth error in the quiet ones, which is no fault of the model."""
    if not point.solved:
        return False
    test, residuals = NoiseTest(), [batch.residuals(state) for batch, state in zip(problem.batches, point.states)]
    if test.passes(problem, residuals):
        return True
    if problem.loss or len(problem.noise) < 2:
        return False
    reweighted = _reweighted(problem, point)
    # Other weights raise the loss a little. A fall means that a bound was crossed, and a jump that columns conflict.
    before, after = (sum(map(problem.total, each)) for each in (residuals, reweighted))
    return 0.99 * before < after < 1.1 * before and test.passes(problem, reweighted)


def clear_margin(problem: InverseProblem, point: Point) -> float:
    """By how much this fit must beat a rival model for the data to favour it.

    Systematic residuals hold far less evidence than their number suggests.
    """
    loss = problem.loss_at(point)
    return max(significant_rise(problem, loss), 0.0 if leaves_only_noise(problem, point) else _CLEARLY * loss)
