"""Standard errors from the sensitivities, by a sandwich estimate that assumes only that groups are independent."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.special import stdtrit

from ioc_models.errors import ModelError
from ioc_models.inference.groups import ENOUGH_GROUPS, Groups, independent_groups
from ioc_models.inner.sensitivity import sensitivity, summed
from ioc_models.problem.inverse import Batch
from ioc_models.problem.residuals import is_exact
from ioc_models.verification.identifiability import information_at
from ioc_models.verification.verdict import Verified
from ioc_solvers import Array

_MANY_GROUPS = 300  # beyond this, no group has much leverage


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """Per unknown, in users' units. `unit_variance` is the variance that independent unit noise would give."""

    deviation: Array
    freedom: Array
    unit_variance: Array
    basis: str
    caution: str | None

    def half_width(self, level: float) -> Array:
        return np.asarray(stdtrit(self.freedom, (1 + checked_level(level)) / 2) * self.deviation)


def checked_level(level: float) -> float:
    if isinstance(level, str) or not 0 < level < 1:
        raise ModelError(f"level must lie between 0 and 1, as 0.95 does, not {level!r}. A label column goes in by=.")
    return level


class _Linearised:
    """The fit as least squares. Under another loss, each column is weighted by that loss's mean curvature in it."""

    def __init__(self, verified: Verified) -> None:
        self.problem, self._fitted, self._point = verified.problem, verified.problem, verified.point
        self.information, loss = verified.information, verified.problem.loss
        if loss:
            batches = []
            for batch, state in zip(self.problem.batches, self._point.states):
                columns = [r[seen] for r, seen in zip(batch.residuals(state).T, batch.inverse_noise.T > 0)]
                curvatures = [loss.mean_curvature(r) if r.size else 1.0 for r in columns]
                batches.append(replace(batch, noise=batch.noise / np.sqrt(curvatures)))
            self.problem = replace(self.problem, batches=batches, loss=None)
            self.information = information_at(self.problem, self._point)

    def whitened(self) -> Iterator[tuple[Batch, Array, Array]]:
        """Each batch's residuals, and its Jacobian in coordinates where the whole Jacobian is orthonormal."""
        loss = self._fitted.loss
        for batch, fitted, state in zip(self.problem.batches, self._fitted.batches, self._point.states):
            part = sensitivity(self.problem, batch, state)
            residuals = (
                (loss.pull(fitted.residuals(state)) * batch.noise / fitted.noise).ravel() if loss else part.residuals
            )
            yield batch, residuals, part.jacobian @ self.information.determined

    def shift_by_matched_noise(self) -> Array | None:
        """How far estimating the matched values would move the fit, in whitened coordinates, if they look noisy."""
        problem, determined = self.problem, self.information.determined
        freed = problem.with_estimated_sides()
        count = sum(len(old) * (new.estimated - old.estimated) for old, new in zip(problem.batches, freed.batches))
        if not count or is_exact(problem, self.information.model.loss):
            return None
        model = summed(freed, self._point)[0]
        # Exact values gain one noise variance each by chance, give or take the spread of a chi-square.
        if not model.gain > (count + 1.5 * np.sqrt(2 * count)) * model.loss / problem.degrees_of_freedom:
            return None
        gram, gradient = determined.T @ model.gram @ determined, model.gradient @ determined
        return np.asarray(np.linalg.lstsq(gram, -gradient, rcond=1e-10)[0])


def _by_groups(linear: _Linearised, groups: Groups, contrasts: Array) -> tuple[Array, Array]:
    """Bell and McCaffrey's bias-reduced variance, and its Satterthwaite degrees of freedom."""
    count, rank = len(groups.labels), contrasts.shape[1]
    few = count <= _MANY_GROUPS and count * rank**2 < 3e7
    scores, traces, leverages = np.zeros((count, rank)), np.zeros(count), np.zeros((count * few, rank, rank))
    for batch, residuals, jacobian in linear.whitened():
        code = np.repeat(groups.codes[batch.experiment][batch.trials][batch.recording.trial], len(batch.noise))
        present, local = np.unique(code, return_inverse=True)
        summing = sparse.csr_array((residuals, (local, np.arange(len(code)))))
        scores[present] += summing @ jacobian
        traces[present] += np.bincount(local, np.einsum("ij,ij->i", jacobian, jacobian))
        for group, (first, last) in zip(present, itertools.pairwise(summing.indptr)) if few else ():
            rows = jacobian[summing.indices[first:last]]
            leverages[group] += rows.T @ rows
    if not few:
        scores /= np.sqrt(np.maximum(1 - traces, 0.1))[:, None]
        return np.einsum("pi,ij,pj->p", contrasts, scores.T @ scores, contrasts), np.full(
            len(contrasts), max(count - rank, 1.0)
        )
    shares, axes = np.linalg.eigh(leverages)
    alone = shares > 1 - 1e-8  # what a single group decides leaves no residual in it
    inflation = np.where(alone, 0.0, np.maximum(1 - shares, 1e-8) ** -0.5)
    along = axes.transpose(0, 2, 1) @ contrasts.T
    adjusted = along * inflation[:, :, None]
    variance = (np.einsum("gi,gip->gp", np.einsum("gji,gj->gi", axes, scores), adjusted) ** 2).sum(axis=0)
    freedom = np.zeros(len(contrasts))
    pulled, own = axes @ (adjusted * shares[:, :, None]), np.einsum("gi,gip->gp", shares, adjusted**2)
    for k in range(len(contrasts)):
        matrix = np.diag(own[:, k]) - pulled[:, :, k] @ pulled[:, :, k].T
        freedom[k] = np.trace(matrix) ** 2 / max((matrix**2).sum(), 1e-300)
    blind = np.einsum("gi,gip->p", alone, along**2) > 1e-3 * (contrasts**2).sum(axis=1)
    return np.where(blind, np.nan, variance), np.maximum(freedom, 1.0)


def _correlated_squares(effects: Array, trial: Array, correlation: float) -> Array:
    """eᵀ R e for each column e, where R is `correlation` to the power of the lag within a trial."""
    total: Array = (effects**2).sum(axis=0)
    if correlation:
        from scipy.signal import lfilter

        parts = np.split(effects, np.flatnonzero(np.diff(trial)) + 1)
        total = (
            2 * sum((part * lfilter([1.0], [1.0, -correlation], part, axis=0)).sum(axis=0) for part in parts) - total
        )
    return total


def _within_trials(linear: _Linearised, contrasts: Array) -> tuple[Array, Array]:
    """Each column has its own noise, which may be correlated from one sample to the next (first-order)."""
    variances, freedoms = [], []
    for batch, residuals, jacobian in linear.whitened():
        width, static = len(batch.noise), batch.direct.static
        trials = len(np.unique(batch.recording.series))
        used = linear.problem.degrees_of_freedom / linear.problem.cells
        for column in range(width):
            seen = batch.inverse_noise[:, column] > 0
            noise, rows = residuals[column::width][seen], jacobian[column::width][seen]
            if not noise.any():
                continue
            correlation = (
                0.0 if static else min(noise[1:] @ noise[:-1] / (noise @ noise) + (1 + 3 * trials) / len(noise), 0.98)
            )
            correlation *= correlation > 2 / np.sqrt(len(noise)) + 4 * trials / len(noise) or correlation > 0.6
            effects = rows @ contrasts.T
            total = _correlated_squares(effects, batch.recording.series[seen], correlation)
            variances.append(total * (noise @ noise) / (len(noise) * used))
            freedoms.append(max(len(noise) * used * (1 - correlation) / (1 + correlation), 1.0))
    parts = np.reshape(variances, (-1, len(contrasts)))
    variance = parts.sum(axis=0)
    return variance, np.maximum(
        variance**2 / np.maximum((parts**2 / np.array(freedoms)[:, None]).sum(axis=0), 1e-300), 1.0
    )


def uncertainty_of(verified: Verified, by: str | None) -> Uncertainty:
    linear = _Linearised(verified)
    problem, determined = verified.problem, linear.information.determined
    penalty = (
        determined.T @ linear.information.model.penalised(problem.restrictions, verified.point.values).gram @ determined
    )
    penalty = penalty - np.eye(len(penalty)) if problem.restrictions.declared else 0 * penalty
    contrasts = problem.unknowns.to_original @ determined @ np.linalg.inv(np.eye(len(penalty)) + penalty)
    from_priors = np.einsum("pi,ij,pj->p", contrasts, penalty, contrasts)
    groups = independent_groups(problem, verified.point, by)
    count, caution = len(groups.labels), None
    variance, freedom = np.full((2, len(contrasts)), np.nan)
    basis = f"{count} independent {groups.unit}s"
    if count >= ENOUGH_GROUPS and determined.size:
        variance, freedom = _by_groups(linear, groups, contrasts)
    unsettled = np.isnan(variance)
    if unsettled.any():
        within, within_freedom = _within_trials(linear, contrasts)
        shift = linear.shift_by_matched_noise()
        within += 0.0 if shift is None else (contrasts @ shift) ** 2
        variance, freedom = np.where(unsettled, within, variance), np.where(unsettled, within_freedom, freedom)
        few = (
            f"There are too few {groups.unit}s ({count})"
            if count < ENOUGH_GROUPS
            else f"Some unknowns rest on a single {groups.unit}, too few"
        )
        caution = (
            f"{few} to tell how much they differ. The intervals cover the noise within them, and may be too narrow."
        )
        if shift is not None:
            caution += " They are widened for matched values that seem noisy: try m.match(..., estimate=True)."
        basis = "the noise within trials" if count < ENOUGH_GROUPS else basis
    if problem.degrees_of_freedom <= 1:
        variance, caution = variance + np.inf, "There are too few recorded values to tell the noise from the fit."
    deviation = np.sqrt(variance + from_priors)
    return Uncertainty(deviation, freedom, (contrasts**2).sum(axis=1) + from_priors, basis, caution)
