"""The bootstrap, by groups of trials."""

import warnings
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtrit

from ioc_models import caps
from ioc_models.analysis.parallel import Checkpoint, run_all
from ioc_models.data.frames import Data
from ioc_models.declaration.model import Model
from ioc_models.errors import DataError, FitError, ModelError, TrustWarning, listed
from ioc_models.fitting import as_method
from ioc_models.inference.groups import ENOUGH_GROUPS, Groups, independent_groups
from ioc_models.inference.uncertainty import checked_level
from ioc_models.methods.additive import NOP
from ioc_models.methods.bilevel import Bilevel
from ioc_models.methods.method import Job
from ioc_models.methods.one_level import OneLevel
from ioc_models.methods.projection import Projection
from ioc_models.methods.search import Search
from ioc_models.methods.settling import settled
from ioc_models.outer.distance import refine
from ioc_models.problem.inverse import InverseProblem
from ioc_models.problem.quadratic import Quadratic
from ioc_models.record import entry_point
from ioc_models.result import Fit
from ioc_models.results.prediction import predicted_columns, predictor_for
from ioc_models.results.solved import written
from ioc_models.starts.first import FirstStarts
from ioc_models.verification.identifiability import information_at
from ioc_models.verification.verdict import verify
from ioc_solvers import Array


def method_of(fit: Fit) -> object:
    if not isinstance(fit, Fit):
        raise ModelError(f"This takes a fit, not a {type(fit).__name__}. Call ioc.fit(model, data) first.")
    if not fit.ok:
        raise FitError(
            "This fit failed verification, so there is nothing to repeat. " + " ".join(fit.diagnostics.problems), fit
        )
    if fit._method is None:
        raise ModelError(
            f"A saved file does not hold the code of {fit.method_name}. Fit again with it, from start=this fit."
        )
    return fit._method


def _well_determined(model: Quadratic, problem: InverseProblem) -> bool:
    """Whether the Gram matrix alone shows that nothing is open, which saves the exact analysis."""
    scale, dead = model.column_scales(problem.unknowns.scale_groups)
    return not dead.any() and bool(np.linalg.eigvalsh(model.gram / np.outer(scale, scale))[0] > 1e-8)


@entry_point()
def _refit(fit: Fit, groups: Groups, strata: Array, seed: int, run: int) -> tuple[list[float], list[str]] | None:
    """The values for one resample, and the unknowns that it leaves open. None if it cannot be fitted."""
    random, counts = np.random.default_rng([seed, run]), np.zeros(len(strata), int)
    for members in (np.flatnonzero(strata == stratum) for stratum in np.unique(strata)):
        counts += np.bincount(random.choice(members, len(members)), minlength=len(counts))
    whole = fit.verified.problem
    problem, point = whole.take(
        fit.verified.point,
        [np.repeat(np.arange(len(b)), counts[groups.codes[b.experiment][b.trials]]) for b in whole.batches],
    )
    method = as_method(fit._method)
    if isinstance(method, Search | OneLevel | Bilevel | NOP | Projection):
        # They all minimise the distance, and from this close, Gauss-Newton reaches the same point sooner.
        result = refine(problem, point, precision=1e-2)
        if not result.settled:
            return None
        if result.model and not problem.has_inequalities and _well_determined(result.model, problem):
            return result.values.tolist(), []
        return result.values.tolist(), list(information_at(problem, result.here).summary.undetermined)
    verified = verify(settled(method.estimate(Job(FirstStarts(problem)))))
    if not verified.shown.solved:
        return None
    return verified.point.values.tolist(), list(verified.diagnostics.identifiability.undetermined)


def _in_one_group(problem: InverseProblem, groups: Groups) -> Array:
    """The unknowns that stand in the trials of no other group."""
    first, last = np.full(len(problem.unknowns), len(groups.labels)), np.zeros(len(problem.unknowns), int)
    for index, codes in zip(problem.unknowns.indices, groups.codes):
        ends = (codes, codes) if len(index) > 1 else (codes.min(keepdims=True), codes.max(keepdims=True))
        np.minimum.at(first, index, ends[0][:, None])
        np.maximum.at(last, index, ends[1][:, None])
    return np.asarray(first == last)


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """`samples` has a row of estimates for each run. A run that failed is a row of NaN, and counts in `failed`."""

    samples: pd.DataFrame
    failed: int
    groups: int
    _fit: Fit = field(repr=False)
    _values: Array = field(repr=False)

    def _ends(self, samples: Array, level: float) -> Array:
        """Percentiles, widened as Student's t is, since a bootstrap of few groups is too narrow (Hesterberg)."""
        tail = ndtr(stdtrit(self.groups - 1, (1 - checked_level(level)) / 2) * np.sqrt(self.groups / (self.groups - 1)))
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # an undetermined unknown is all NaN
            return np.asarray(np.nanquantile(samples, [tail, 1 - tail], axis=0))

    def intervals(self, level: float = 0.95) -> pd.DataFrame:
        return pd.DataFrame(self._ends(self.samples.to_numpy(), level).T, self.samples.columns, ["lower", "upper"])

    @entry_point()
    def band(self, data: Data, model: Model | None = None, level: float = 0.95) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The lower and the upper end of the predictions, each as `fit.predict` returns them."""
        self._fit.predict(data, model)  # refuses what the data leave open
        predictor = predictor_for(self._fit.verified, data, model)[0]
        names = predicted_columns(self._fit.verified, predictor.experiment)[1]
        lower, upper = self._ends(np.array([predictor.solve(values).columns(names) for values in self._values]), level)
        return written(predictor.experiment, names, lower), written(predictor.experiment, names, upper)

    def term_band(self, level: float = 0.95, derivative: int = 0, points: int = 50) -> pd.DataFrame:
        """Columns variable, x, lower and upper, for the terms of a free-form cost or their derivatives."""
        parts, forms = [], self._fit.verified.problem.unknowns.free_forms
        for form, (name, term) in zip(forms, self._fit.terms.items()):
            x = np.linspace(*term.box, points)
            own, curves = term(x, derivative), self._values[:, form.positions] @ forms.basis(form, x, derivative).T
            # A term's constant means nothing, so each curve is given the fit's mean.
            curves += 0 if derivative else own.mean() - curves.mean(axis=1, keepdims=True)
            parts.append(
                pd.DataFrame({"variable": name, "x": x, **dict(zip(("lower", "upper"), self._ends(curves, level)))})
            )
        return pd.concat(parts, ignore_index=True)


def bootstrap(
    fit: Fit,
    runs: int = 200,
    *,
    by: str | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    checkpoint: Checkpoint = None,
) -> Bootstrap:
    """Refit on groups drawn with replacement: trials, or the groups of the label column `by`.

    With `checkpoint`, finished runs are written to that file, and a repeated call goes on from them.
    """
    method_of(fit)
    caps.whole_number("runs", runs, 2, caps.RUNS)
    problem = fit.verified.problem
    label = fit._groups(by)
    groups = (
        label
        if label and (by or len(label.labels) >= ENOUGH_GROUPS)
        else independent_groups(problem, fit.verified.point, None)
    )
    count = len(groups.labels)
    if count < 2:
        raise DataError(
            f"A bootstrap needs several independent groups, and there is one {groups.unit}. Use fit.intervals()."
        )
    if count < ENOUGH_GROUPS:
        warnings.warn(
            f"There are too few {groups.unit}s ({count}) for a bootstrap to tell much.", TrustWarning, stacklevel=2
        )
    strata = np.zeros(count, int)  # each experiment keeps its size, so that a small one is never left out
    for number, codes in enumerate(groups.codes):
        strata[codes] = number
    job = (fit, groups.codes, seed, runs)
    results = run_all(
        _refit, [(fit, groups, strata, seed, run) for run in range(runs)], "bootstrap", n_jobs, checkpoint, job
    )
    done = [run for run, result in enumerate(results) if result is not None]
    if len(done) < 0.9 * runs:
        raise FitError(
            f"{runs - len(done)} of {runs} resamples could not be fitted, so the rest would mislead. "
            "Bound the unknowns.",
            fit,
        )
    if len(done) < runs:
        warnings.warn(
            f"{runs - len(done)} of {runs} resamples could not be fitted, and are NaN.", TrustWarning, stacklevel=2
        )
    values, samples = np.array([results[run][0] for run in done]), np.full((runs, len(problem.unknowns)), np.nan)
    samples[done] = values @ problem.unknowns.to_original.T
    for run in done:
        samples[run, [problem.unknowns.position[name] for name in results[run][1]]] = np.nan
    samples[:, fit.estimates.isna().to_numpy()] = np.nan  # a refit stays close, and cannot see a far valley
    alone = _in_one_group(problem, groups)
    if alone.any():
        samples[:, alone] = np.nan
        names = listed([name for name, flag in zip(problem.unknowns.names, alone) if flag])
        message = f"Resampling cannot vary {names}, which rest on a single {groups.unit} each, so they are NaN."
        warnings.warn(f"{message} Resample smaller groups for them.", TrustWarning, stacklevel=2)
    return Bootstrap(pd.DataFrame(samples, columns=problem.unknowns.names), runs - len(done), count, fit, values)
