"""The orders of magnitude of unknowns that have no guess, such as a heat capacity in J/K."""

from collections.abc import Callable

import numpy as np

from ioc_models.direct.shooting import ShootingLayout
from ioc_models.inverse.problem import Batch
from ioc_models.inverse.restrictions import Restrictions
from ioc_solvers import Array

_FACTORS = 10.0 ** np.array([0, 1.5, -1.5, 3, -3, 4.5, -4.5, 6, -6, 8, -8])
_SWEEPS, _TRIALS, _MOST_UNKNOWNS = 4, 8, 50


def by_magnitudes(score: Callable[[Array], float], values: Array, free: Array, restrictions: Restrictions) -> Array:
    """Changes one unknown at a time by orders of magnitude, or in sign, while that clearly lowers the score."""
    choices = np.column_stack([_FACTORS, -_FACTORS]).reshape(-1, 1) * values
    for _ in range(_SWEEPS if free.sum() <= _MOST_UNKNOWNS else 0):
        before = values
        for position in np.flatnonzero(free):
            options = np.vstack([values, np.where(np.arange(len(values)) == position, choices, values)])
            scores = np.array([score(option) if restrictions.allows(option) else np.inf for option in options])
            scores[np.isnan(scores)] = np.inf
            # The least change that does nearly as well, since an unknown that is far out has no effect any more.
            values = options[np.argmax(scores <= 1.5 * scores.min())]
        if (values == before).all():
            break
    return values


def _regressed(misses: Callable[[Array], Array], values: Array, free: Array, restrictions: Restrictions) -> Array:
    """Damped least squares, in the logarithms of the positive unknowns."""
    logs, columns = (restrictions.lower >= 0) & (values > 0), np.eye(len(values))[free]

    def moved(step: Array) -> Array:
        return np.where(logs, values * np.exp(step.clip(-3, 3)), values + step)

    residuals, damping = misses(values), 1e-3
    for _ in range(40):
        nudges = 1e-6 * np.where(logs, 1, np.abs(values) + 1e-6)[free]
        jacobian = np.array([(misses(moved(h * column)) - residuals) / h for h, column in zip(nudges, columns)])
        gram, before = jacobian @ jacobian.T, residuals @ residuals
        if not np.isfinite(gram).all():
            break
        weights = np.where(logs[free], gram.diagonal()[logs[free]].max(initial=0), gram.diagonal()) + 1e-300
        for _ in range(12):
            trying = moved(np.linalg.solve(gram + damping * np.diag(weights), -jacobian @ residuals) @ columns)
            others = misses(trying)
            if others @ others < before and restrictions.allows(trying):
                values, residuals, damping = trying, others, max(damping / 30, 1e-12)
                break
            damping *= 10
        if residuals @ residuals > (1 - 1e-4) * before:
            break
    return values


def with_plausible_dynamics(batch: Batch, x: Array, values: Array, free: Array, restrictions: Restrictions) -> Array:
    """Values whose rates suit the recorded steps, by the midpoint rule.

    The model's own integrator would not do. Where it is about to turn unstable, its error can mimic any recording.
    """
    layout = batch.direct.layout
    if not (isinstance(layout, ShootingLayout) and 0 < free.sum() <= _MOST_UNKNOWNS) or layout.euler:
        return values
    some, (kernel, variables, phases) = batch.evenly(_TRIALS), layout.midpoint_rule
    scale = batch.owner_scale[: kernel.rows.numel()]
    # An unrecorded control rests, so that its arbitrary guess is not balanced by a rate as arbitrary.
    resting = (np.isnan(batch.owner_scale) & (np.arange(len(batch.owner_scale)) >= len(scale)))[batch.direct.owner_of]
    steps, recorded = (x[some] * ~resting)[:, variables].reshape(-1, variables.shape[1]), ~np.isnan(scale)
    rest = batch.take(some)

    def misses(trying: Array) -> Array:
        data = np.column_stack([rest.with_values(trying).repeat(len(phases), axis=0), np.tile(phases, len(some))])
        return np.asarray((kernel.values(steps, data)[1] / scale)[:, recorded].ravel())

    def miss(trying: Array) -> float:
        return float(np.sqrt(np.mean(misses(trying) ** 2)))

    if recorded.any() and not miss(values) < 1:
        values = by_magnitudes(miss, values, free, restrictions)
    return values if np.isnan(batch.owner_scale).any() else _regressed(misses, values, free, restrictions)
