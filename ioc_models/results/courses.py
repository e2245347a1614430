"""Varying weights, and their costs' shares, along the movement."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ioc_models.declaration.record import stack
from ioc_models.errors import ModelError
from ioc_models.inner.sensitivity import sensitivity
from ioc_models.problem.inverse import Batch, InnerState
from ioc_models.problem.sampling import Sampler
from ioc_models.starts.transfer import at_phases
from ioc_models.verification.verdict import Verified
from ioc_solvers import Array

_STEP = 1e-6


def _sums(batch: Batch, sampler: Sampler, state: InnerState, groups: Array, count: int) -> Array:
    """Over each group's trials, by phase: the weights, and then their terms."""
    weights = batch.direct.declaration.varying_weights
    kernel = sampler.kernel_of(
        "varying weights", lambda: stack([*(w.weight for w in weights), *(w.weight * w.integrand for w in weights)])
    )
    values = kernel.values(*sampler.inputs(state.iterates.x, state.parameters))[1].reshape(
        len(batch), -1, 2, len(weights)
    )
    sums = np.zeros((count, *values.shape[1:]))
    np.add.at(sums, groups, values)
    return sums


def courses_of(verified: Verified, points: int) -> tuple[pd.MultiIndex, Array, Array, Array]:
    """Rows of a mean weight and a share. Also their slopes by the model's unknowns, and where those are in the fit."""
    problem, values = verified.problem, verified.point.values
    experiment, index = problem.experiments[0], problem.unknowns.indices[0]
    if not (weights := experiment.direct.declaration.varying_weights):
        raise ModelError("This fit has no varying weights. Declare them with m.weighted(costs, knots=3).")
    per = next((symbol.per for symbol in experiment.direct.unknowns if symbol.per), None)
    codes, labels = experiment.groups(per) if per else (np.zeros(len(experiment.recording), int), [None])
    positions = index[np.unique(codes, return_index=True)[1]] if per else index
    phases, steps = np.linspace(0, 1, points), _STEP * np.maximum(np.abs(values), 1e-3 * problem.unknowns.sizes(values))
    sums = np.zeros((1 + index.shape[1], len(labels), points, 2, len(weights)))
    for batch, state in zip(problem.batches, verified.point.states):
        if not batch.experiment:
            sampler = Sampler(batch.direct, at_phases(batch.recording, phases), ())
            tangent = sensitivity(problem, batch, replace(state)).tangent
            for total, moved in zip(sums, [np.zeros(0, int), *index.T]):
                there = tangent.predicted(batch, state, values + steps * np.isin(np.arange(len(values)), moved), 0.0)[0]
                total += _sums(batch, sampler, there, codes[batch.trials], len(labels))
    sums[..., 0, :] /= np.bincount(codes)[:, None, None]
    sums[..., 1, :] /= sums[..., 1, :].sum(axis=-1, keepdims=True)
    table = sums.transpose(1, 4, 2, 3, 0).reshape(len(labels), -1, 2, len(sums))
    slopes = (table[..., 1:] - table[..., :1]) / steps[positions][:, None, None]
    rows = pd.MultiIndex.from_product([labels, [w.name for w in weights], phases], names=[per, "cost", "phase"])
    return rows if per else rows.droplevel(0), table[..., 0], slopes, positions  # type: ignore[return-value]
