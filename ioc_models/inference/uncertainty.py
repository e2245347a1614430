"""Standard errors from the sensitivities, by a sandwich estimate that assumes only that groups are independent."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.special import stdtrit

from ioc_models.errors import ModelError
from ioc_models.inference.groups import ENOUGH_GROUPS, LEAST_GROUPS, Groups, chance_of, independent_groups, labellings
from ioc_models.inner.sensitivity import sensitivity, summed
from ioc_models.problem.inverse import Batch
from ioc_models.problem.residuals import is_exact
from ioc_models.verification.identifiability import information_at
from ioc_models.verification.verdict import Verified
from ioc_solvers import Array
from ioc_solvers.arrays import positive_or

_MANY_GROUPS = 300  # beyond this, no group has much leverage
_LEVEL, _MOST_TESTED = 0.05, 20  # of the test whether trials differ by a label, and the unknowns that it looks at


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """Of some functions of the unknowns. `unit_variance` is the variance that independent unit noise would give."""

    covariance: Array
    freedom: Array
    unit_variance: Array
    basis: str
    caution: str | None

    @property
    def deviation(self) -> Array:
        return np.sqrt(self.covariance.diagonal())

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
            yield batch, residuals, part.jacobian @ self.information.determined[batch.positions]

    def shift_by_matched_noise(self) -> Array | None:
        """How far estimating the matched values would move the fit, in whitened coordinates, if they look noisy."""
        problem, determined = self.problem, self.information.determined
        freed = problem.with_estimated_sides(pinned=not any(batch.recording.plans for batch in problem.batches))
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
    """Bell and McCaffrey's bias-reduced covariance, and Satterthwaite's degrees of freedom."""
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
        return contrasts @ scores.T @ scores @ contrasts.T, np.full(len(contrasts), max(count - rank, 1.0))
    shares, axes = np.linalg.eigh(leverages)
    alone = shares > 1 - 1e-8  # what a single group decides leaves no residual in it
    inflation = np.where(alone, 0.0, np.maximum(1 - shares, 1e-8) ** -0.5)
    along = axes.transpose(0, 2, 1) @ contrasts.T
    adjusted = along * inflation[:, :, None]
    pulls = np.einsum("gi,gip->gp", np.einsum("gji,gj->gi", axes, scores), adjusted)
    freedom = np.zeros(len(contrasts))
    pulled, own = axes @ (adjusted * shares[:, :, None]), np.einsum("gi,gip->gp", shares, adjusted**2)
    for k in range(len(contrasts)):
        matrix = np.diag(own[:, k]) - pulled[:, :, k] @ pulled[:, :, k].T
        freedom[k] = np.trace(matrix) ** 2 / max((matrix**2).sum(), 1e-300)
    blind = np.einsum("gi,gip->p", alone, along**2) > 1e-3 * (contrasts**2).sum(axis=1)
    pulls[:, blind] = np.nan
    return pulls.T @ pulls, np.maximum(freedom, 1.0)


def _correlated_products(effects: Array, trial: Array, correlation: float) -> Array:
    """Eᵀ R E, where R is `correlation` to the power of the lag within a trial."""
    total: Array = effects.T @ effects
    if correlation:
        from scipy.signal import lfilter

        parts = np.split(effects, np.flatnonzero(np.diff(trial)) + 1)
        lagged = effects.T @ np.vstack([lfilter([1.0], [1.0, -correlation], part, axis=0) for part in parts])
        total = lagged + lagged.T - total
    return total


def _within_trials(linear: _Linearised, contrasts: Array) -> tuple[Array, Array]:
    """Each column has its own noise, which may be correlated from one sample to the next (first-order)."""
    covariance, squares = np.zeros((len(contrasts),) * 2), np.zeros(len(contrasts))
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
            part = _correlated_products(effects, batch.recording.series[seen], correlation)
            covariance += (part := part * (noise @ noise) / (len(noise) * used))
            squares += part.diagonal() ** 2 / max(len(noise) * used * (1 - correlation) / (1 + correlation), 1.0)
    return covariance, np.maximum(covariance.diagonal() ** 2 / np.maximum(squares, 1e-300), 1.0)


def _scores(linear: _Linearised, contrasts: Array) -> list[Array]:
    """For each experiment, how each trial pulls on these contrasts."""
    scores = [np.zeros((len(experiment.recording), len(contrasts))) for experiment in linear.problem.experiments]
    for batch, residuals, jacobian in linear.whitened():
        pulls = residuals[:, None] * (jacobian @ contrasts.T)
        scores[batch.experiment][batch.trials] = np.add.reduceat(pulls, batch.recording.starts[:-1] * len(batch.noise))
    return scores


def _contrasts(verified: Verified, linear: _Linearised, slopes: Array) -> tuple[Array, Array]:
    """The functions in whitened coordinates, and the covariance that priors leave them."""
    determined, model = linear.information.determined, linear.information.model
    penalised = model.penalised(verified.problem.restrictions, verified.point.values)
    if penalised is model:
        return slopes @ determined, np.zeros((len(slopes),) * 2)
    penalty = determined.T @ (penalised.gram - model.gram) @ determined
    contrasts = slopes @ determined @ np.linalg.inv(np.eye(len(penalty)) + penalty)
    population = verified.problem.restrictions.population
    return contrasts, contrasts @ penalty @ contrasts.T * (population.variance if population else 1.0)


def differing_label(verified: Verified) -> Groups | None:
    """The coarsest label, such as subject or day, by which the trials differ more than chance allows."""
    problem = verified.problem
    shared = [k for k, symbol in enumerate(problem.unknowns.symbols) if not symbol.per][:_MOST_TESTED]
    if (
        not shared
        or is_exact(problem, verified.diagnostics.loss)
        or not (labels := labellings(problem, verified.point))
    ):
        return None
    linear = _Linearised(verified)
    scores = _scores(linear, linear.information.determined[shared])
    trials = independent_groups(problem, verified.point, None)
    return next((groups for groups in labels if chance_of(scores, trials, groups) < _LEVEL / len(labels)), None)


def uncertainty_of(verified: Verified, label: Groups | None, slopes: Array) -> Uncertainty:
    """Of the functions with these slopes by the values. Where a label's groups cannot tell, the trials do."""
    linear, problem = _Linearised(verified), verified.problem
    contrasts, from_priors = _contrasts(verified, linear, slopes)
    trials = independent_groups(problem, verified.point, None)
    groups = label or trials
    count, basis, caution = len(groups.labels), f"{len(groups.labels)} independent {groups.unit}s", None
    covariance, freedom = np.full((len(slopes),) * 2, np.nan), np.full(len(slopes), np.nan)

    def fill(found: Array, found_freedom: Array) -> None:
        """A function that is already settled keeps its variance, and takes its correlations from here."""
        lacking = np.isnan(covariance.diagonal())
        factors = np.where(lacking, 1.0, np.sqrt(covariance.diagonal() / positive_or(found.diagonal())))
        np.copyto(covariance, found * np.outer(factors, factors), where=np.isnan(covariance))
        np.copyto(freedom, found_freedom, where=lacking)

    if contrasts.size and count >= (LEAST_GROUPS if label else ENOUGH_GROUPS):
        fill(*_by_groups(linear, groups, contrasts))
    if np.isnan(covariance).any():
        too_few = count < (LEAST_GROUPS if label else ENOUGH_GROUPS)
        few = (
            f"There are too few {groups.unit}s ({count})"
            if too_few
            else f"Some unknowns rest on a single {groups.unit}, too few"
        )
        caution = (
            f"{few} to tell how much they differ. The intervals cover the noise within them, and may be too narrow."
        )
        basis = f"the noise within {groups.unit}s" if too_few else basis
        if label and contrasts.size and len(trials.labels) >= ENOUGH_GROUPS:
            fill(*_by_groups(linear, trials, contrasts))
    if np.isnan(covariance).any():
        within, within_freedom = _within_trials(linear, contrasts)
        if (shift := linear.shift_by_matched_noise()) is not None:
            within += np.outer(contrasts @ shift, contrasts @ shift)
            caution = f"{caution} They are widened for matched values that seem noisy: try m.match(..., estimate=True)."
        fill(within, within_freedom)
    if problem.degrees_of_freedom <= 1:
        covariance, caution = covariance + np.inf, "There are too few recorded values to tell the noise from the fit."
    unit_variance = (contrasts**2).sum(axis=1) + from_priors.diagonal()
    return Uncertainty(covariance + from_priors, freedom, unit_variance, basis, caution)
