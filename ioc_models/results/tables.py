"""Tables that are read off the fitted trajectories."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from ioc_models.errors import ModelError
from ioc_models.inner.sensitivity import sensitivity
from ioc_models.problem.inverse import Batch, InnerState, InverseProblem
from ioc_models.transcription.paths import Legendre, PathLayout
from ioc_models.verification.verdict import Verified
from ioc_solvers import Array

_STEP = 1e-5


def _weights(problem: InverseProblem) -> Array:
    weights = problem.unknowns.linear.copy()
    for form in problem.unknowns.free_forms:
        weights[form.positions] = False
    return weights


def _parts(batch: Batch, state: InnerState, weights: Array) -> Array:
    """For each trial: the term of each of the model's weights, and last the whole cost."""
    parts = np.zeros((len(batch), batch.shared + 1))
    parts[:, -1] = batch.family.assembly.values(state.iterates.x, state.parameters)[0]
    for k in np.flatnonzero(weights[batch.index[0]]):
        without = state.parameters.copy()
        without[:, k] = 0
        parts[:, k] = parts[:, -1] - batch.family.assembly.values(state.iterates.x, without)[0]
    return parts


def shares_of(verified: Verified) -> tuple[pd.Series[float], Array]:
    """Also the whole cost that each is a share of. A cost with a negative term has no shares."""
    problem, weights = verified.problem, _weights(verified.problem)
    sums, totals, sound = *np.zeros((2, len(weights))), weights.copy()
    for batch, state in zip(problem.batches, verified.shown.states):
        parts, index = _parts(batch, state, weights), np.broadcast_to(batch.index, (len(batch), batch.shared))
        np.add.at(sums, index, parts[:, :-1])
        np.add.at(totals, index, parts[:, -1:])
        terms = np.column_stack([parts[:, :-1], parts[:, -1] - parts[:, :-1].sum(axis=1)])
        sound[index[(terms < -1e-9 * np.abs(terms).sum(axis=1, keepdims=True)).any(axis=1)]] = False
    return pd.Series(sums / totals, problem.unknowns.names, name="share")[sound], totals[sound]


def share_slopes(verified: Verified) -> Array:
    """Of the shares by the values, with the trajectories following along their tangents."""
    problem, values, weights = verified.problem, verified.point.values, _weights(verified.problem)
    sums, totals = np.zeros((2, len(values), len(values)))
    steps = _STEP * np.where(values == 0, problem.unknowns.sizes(values), np.abs(values))
    for batch, state in zip(problem.batches, verified.point.states):
        tangent, index = (
            sensitivity(problem, batch, state).tangent,
            np.broadcast_to(batch.index, (len(batch), batch.shared)),
        )
        parts = _parts(batch, tangent.predicted(batch, state, values, 0.0)[0], weights)
        for owners in index.T:
            moved = tangent.predicted(batch, state, values + steps * np.isin(np.arange(len(values)), owners), 0.0)[0]
            slopes = (_parts(batch, moved, weights) - parts) / steps[owners, None]
            np.add.at(sums, (index, owners[:, None]), slopes[:, :-1])
            np.add.at(totals, (index, owners[:, None]), slopes[:, -1:])
    shares, whole = shares_of(verified)
    rows = [problem.unknowns.position[name] for name in shares.index]
    return np.asarray((sums[rows] - shares.to_numpy()[:, None] * totals[rows]) / whole[:, None])


def population_of(verified: Verified, level: float) -> pd.DataFrame:
    if (population := verified.problem.restrictions.population) is None:
        raise ModelError("This fit has no population. Declare unknowns or weights with per= and pool=True.")
    centre = population.values(population.centre)
    slopes, in_sum = population.slopes(centre), population.sets.any(axis=0)
    errors = np.sqrt(np.einsum("ij,jk,ik->i", slopes, population.covariance, slopes))
    ends = stdtrit(population.groups - 1, (1 + level) / 2) * errors * [[-1], [1]]
    # A weight's interval is symmetric in its log-odds, so that it stays below 1.
    odds = centre / (1 - centre) * np.exp(ends / (1 - centre))
    lower, upper = np.where(
        in_sum, 1 / (1 + 1 / odds), np.where(population.positive, centre * np.exp(ends), centre + ends)
    )
    deviation = np.sqrt(slopes**2 @ population.deviation**2)
    table = pd.DataFrame(
        {"centre": centre, "lower": lower, "upper": upper, "deviation": deviation}, list(population.names)
    )
    open_ = np.isin(verified.problem.unknowns.names, verified.diagnostics.identifiability.undetermined)
    table.loc[open_[population.positions].all(axis=0)] = np.nan
    return table


def coefficients_of(verified: Verified) -> pd.DataFrame:
    parts = []
    for batch, state in zip(verified.problem.batches, verified.shown.states):
        layout = batch.direct.layout
        if not (isinstance(layout, PathLayout) and isinstance(layout.basis, Legendre)):
            raise ModelError("Only a model under ioc.PolynomialPath has coefficients.")
        paths, size = [owner.name for owner in batch.direct.owners if owner.kind == "path"], layout.basis.size
        table = batch.direct.coefficients(state.iterates.x, state.parameters)[:, : len(paths) * size].reshape(-1, size)
        index = pd.MultiIndex.from_product([batch.recording.labels, paths], names=["trial", "path"])
        parts.append(pd.DataFrame(table @ layout.basis.to_powers(), index))
    return pd.concat(parts)
