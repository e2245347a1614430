"""Held-out error: of one fit, of rival models, and of pooled against per-group weights."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ioc_models import caps, fitting
from ioc_models.analysis.baselines import mean_predictions
from ioc_models.analysis.parallel import run_all
from ioc_models.analysis.resampling import method_of
from ioc_models.data.frames import Data
from ioc_models.data.recording import Recording
from ioc_models.declaration.model import Model
from ioc_models.declaration.trajectory import model_of
from ioc_models.errors import DataError, FitError, ModelError
from ioc_models.inference.groups import Groups, groups_by, independent_groups
from ioc_models.problem.experiment import Experiment
from ioc_models.problem.inverse import InverseProblem
from ioc_models.problem.residuals import forward_errors
from ioc_models.record import entry_point
from ioc_models.result import Fit
from ioc_models.results.prediction import Predictor, predicted_columns
from ioc_models.results.solved import Solved, written
from ioc_solvers import Array
from ioc_solvers.arrays import whole_turns

type Score = Callable[[pd.DataFrame, pd.DataFrame], float] | None
_FITTED = "fitted"


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """`folds` has a row for each fold and cost. `estimates` has one for each fold, and `predictions` one per row."""

    folds: pd.DataFrame
    estimates: pd.DataFrame
    predictions: list[pd.DataFrame]

    @property
    def summary(self) -> pd.DataFrame:
        """By cost: root mean square errors over the folds, and the trials that could not be predicted."""
        table = self.folds.drop(columns=["held out", "problem"]).droplevel("fold")
        errors, trials = table.drop(columns=["trials", "failed"]), table["trials"]
        powers = np.where(errors.columns == "score", 1, 2)
        sums = (errors**powers).mul(trials, axis=0).groupby("cost", sort=False).sum(min_count=1)
        means = sums / errors.notna().mul(trials, axis=0).groupby("cost", sort=False).sum()
        failed = table["failed"].groupby("cost", sort=False).sum()
        # An error over the trials that happened to work would flatter a cost.
        return (means ** (1 / powers)).where(failed == 0, axis=0).assign(failed=failed)

    def __str__(self) -> str:
        return self.summary.to_string(float_format="{:.4g}".format)


def _rows(experiment: Experiment, trials: Array) -> pd.DataFrame:
    return experiment.frame.iloc[experiment.rows_of(trials)]


def _stated(problem: InverseProblem) -> dict[str, float] | None:
    """A refit learns the rest of the noise by itself, and so nothing from the trials that it leaves out."""
    return {name: value for name, value in problem.noise.items() if name in problem.stated_noise} or None


def _simple_costs(fit: Fit) -> dict[str, Array]:
    """The fit's values with equal weights, and with each weight alone."""
    problem, values = fit.verified.problem, fit.verified.point.values
    simplexes = problem.restrictions.matrix[problem.restrictions.kinds == "simplex"]
    names = np.array([symbol.name for symbol in problem.unknowns.symbols])
    costs = (
        {
            "equal weights": values * ~simplexes.any(axis=0)
            + (simplexes / simplexes.sum(axis=1, keepdims=True)).sum(axis=0)
        }
        if len(simplexes)
        else {}
    )
    for name in dict.fromkeys(names[simplexes.any(axis=0)]):
        costs[f"only {name}"] = np.where(simplexes[simplexes @ (names == name) > 0].any(axis=0), names == name, values)
    return costs


def _errors(
    parts: list[Solved], problem: InverseProblem, predictions: list[pd.DataFrame], score: Score
) -> dict[str, float]:
    batches, states = [b for solved in parts for b in solved.batches], [s for solved in parts for s in solved.states]
    failed = sum(int((~state.solved).sum()) for state in states)
    if failed:
        return {"failed": failed}
    errors, relative = forward_errors(batches, states, problem)
    row = {f"error {name}": errors[name] for name in problem.spreads if name in errors} | {"relative error": relative}
    if score:
        row["score"] = score(pd.concat(solved.experiment.frame for solved in parts), pd.concat(predictions))
    return row | {"failed": 0}


def _plain_errors(
    problem: InverseProblem, parts: Mapping[int, tuple[Recording, Array]], score: Score
) -> dict[str, float]:
    """As `_errors`, for cells that were predicted without the model, by experiment."""
    errors, observed, predicted = [], [], []
    for number, (recording, values) in parts.items():
        experiment, order = problem.experiments[number], np.argsort(recording.rows)
        gaps = pd.DataFrame(values - recording.values, columns=list(recording.columns))
        angles = gaps.columns.intersection(list(experiment.direct.declaration.angles))
        gaps[angles] -= whole_turns(gaps[angles].to_numpy())
        errors.append(gaps)
        observed.append(experiment.frame.iloc[recording.rows[order]])
        predicted.append(written(replace(experiment, frame=observed[-1]), recording.columns, values[order]))
    squares = pd.concat(errors) ** 2
    noise, spreads = (pd.Series(each)[squares.columns] ** 2 for each in (problem.error_units, problem.spreads))
    row = {f"error {name}": float(value**0.5) for name, value in squares.mean().items()}
    row["relative error"] = float(np.sqrt((squares.sum() / noise).sum() / (squares.count() * spreads / noise).sum()))
    return row | ({"score": score(pd.concat(observed), pd.concat(predicted))} if score else {})


@entry_point()
def _fold(
    fit: Fit, held: list[Array], baselines: bool, score: Score, condition: str | None
) -> tuple[dict[str, dict[str, Any]], Any, dict[int, pd.DataFrame]]:
    problem = fit.verified.problem
    models = [model_of(experiment.direct.declaration) for experiment in problem.experiments]
    kept = [k for k, flags in enumerate(held) if not flags.all()]
    trials = sum(len(np.unique(experiment.sources[flags])) for experiment, flags in zip(problem.experiments, held))
    try:
        trained = fitting.fit(
            [(models[k], _rows(problem.experiments[k], ~held[k])) for k in kept],
            method=method_of(fit),  # type: ignore[arg-type]
            noise=_stated(problem),
            loss=problem.loss,
        )
    except FitError as error:
        return {_FITTED: {"trials": trials, "failed": trials, "problem": str(error)}}, fit.estimates * np.nan, {}
    predictors = {
        k: Predictor(
            trained.verified, e.direct.declaration, _rows(e, held[k]), kept.index(k) if k in kept else None, blind=True
        )
        for k, e in enumerate(problem.experiments)
        if held[k].any()
    }
    rows = {}
    predictions: dict[int, pd.DataFrame] = {}
    for cost, values in (
        {_FITTED: trained.verified.point.values} | (_simple_costs(trained) if baselines else {})
    ).items():
        parts = [predictor.solve(values, thorough=cost == _FITTED) for predictor in predictors.values()]
        names = [predicted_columns(trained.verified, solved.experiment)[1] for solved in parts]
        frames = [written(solved.experiment, each, solved.columns(each)) for solved, each in zip(parts, names)]
        errors = _errors(parts, problem, frames, score)
        rows[cost] = {
            **errors,
            "trials": trials,
            "problem": "no minimum was found for some trial" if errors["failed"] else "",
        }
        predictions = predictions or dict(zip(predictors, frames))
    if baselines and set(predictors) <= set(kept):
        means = {k: mean_predictions(problem.experiments[k], held[k], condition) for k in predictors}
        for name in next(iter(means.values())):
            errors = _plain_errors(problem, {k: own[name] for k, own in means.items()}, score)
            rows[name] = {**errors, "failed": 0, "trials": trials, "problem": ""}
    return rows, trained.estimates, predictions


def _assigned(groups: Groups, strata: Groups | None, folds: int | None, seed: int) -> Array:
    """Each group's fold. Every stratum is spread over the folds, so that its own unknowns can always be fitted."""
    count = len(groups.labels)
    if count < 2:
        raise DataError(
            f"Cross-validation needs several groups, and there is one {groups.unit}. Choose others with by=."
        )
    folds = caps.whole_number("folds", (count if count <= 12 else 5) if folds is None else folds, 2, count)
    stratum = np.zeros(count, int)
    if strata:
        pairs = np.unique([np.concatenate(groups.codes), np.concatenate(strata.codes)], axis=1)
        stratum[pairs[0]] = pairs[1]
        if np.bincount(pairs[1]).min() < 2:
            raise DataError(
                f"The weights differ by {strata.unit}, so each needs several {groups.unit}s. "
                "Hold out smaller groups with by=."
            )
    order = np.arange(count) if folds == count else np.lexsort((np.random.default_rng(seed).random(count), stratum))
    return np.argsort(order) % folds


def cross_validate(
    fit: Fit,
    by: str | None = None,
    *,
    folds: int | None = None,
    baselines: bool = True,
    score: Score = None,
    within: str | None = None,
    condition: str | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
) -> CrossValidation:
    """Repeat a fit without each group in turn, and predict that group. More than 12 groups go into 5 folds.

    A prediction reads only the givens and the matched instants. `score(observed, predicted)` adds your own measure.
    `baselines` adds equal weights, each cost alone, and the means of trials with the same and the nearest conditions.
    The same condition means equal givens, or the same label in the column `condition`.
    `within` names a label column whose every value must stay in the training data.
    """
    method_of(fit)
    return _validated(fit, *_folds([fit], by, folds, within, seed), baselines, score, n_jobs, condition)


def _folds(
    fits: Sequence[Fit], by: str | None, folds: int | None, within: str | None, seed: int
) -> tuple[Groups, Array]:
    """Groups, and the fold of each, that suit all these fits of the same data."""
    problems = [fit.verified.problem for fit in fits]
    choices = [independent_groups(problem, fit.verified.point, by) for problem, fit in zip(problems, fits)]
    groups = min(choices, key=lambda groups: len(groups.labels))
    within = within or next(
        (s.per for problem in problems for s in problem.unknowns.symbols if s.per and not s.pooled), None
    )
    return groups, _assigned(groups, groups_by(problems[0].experiments, within) if within else None, folds, seed)


def _validated(
    fit: Fit,
    groups: Groups,
    fold_of: Array,
    baselines: bool,
    score: Score,
    n_jobs: int | None,
    condition: str | None = None,
) -> CrossValidation:
    problem = fit.verified.problem
    held = [[fold_of[codes] == fold for codes in groups.codes] for fold in range(fold_of.max() + 1)]
    results = run_all(_fold, [(fit, each, baselines, score, condition) for each in held], "cross-validation", n_jobs)
    rows: dict[tuple[int, str], dict[str, Any]] = {}
    for fold, (costs, _, _) in enumerate(results):
        labels = [groups.labels[k] for k in np.flatnonzero(fold_of == fold)]
        rows |= {
            (fold, cost): {"held out": labels[0] if len(labels) == 1 else f"{len(labels)} {groups.unit}s", **row}
            for cost, row in costs.items()
        }
    table = pd.DataFrame(rows.values(), pd.MultiIndex.from_tuples(list(rows), names=["fold", "cost"]))
    predictions = []
    for k, experiment in enumerate(problem.experiments):
        done = [(flags[k], result[2][k]) for flags, result in zip(held, results) if k in result[2]]
        positions = [experiment.rows_of(flags) for flags, _ in done]
        stacked = pd.concat(
            [frame.set_axis(place) for (_, frame), place in zip(done, positions)]
            or [experiment.frame.iloc[:0].reset_index(drop=True)]
        )
        predictions.append(stacked.reindex(range(len(experiment.frame))).set_axis(experiment.frame.index))
    return CrossValidation(
        table, pd.DataFrame([result[1] for result in results]).reset_index(drop=True).rename_axis("fold"), predictions
    )


def _ranked(
    fits: Mapping[Any, Fit],
    by: str | None,
    folds: int | None,
    score: Score,
    within: str | None,
    seed: int,
    n_jobs: int | None,
) -> pd.DataFrame:
    rows, trusted = {}, [fit for fit in fits.values() if fit.ok]
    shared = _folds(trusted, by, folds, within, seed) if trusted else None
    for name, fit in fits.items():
        row: dict[Any, Any] = {"unknowns": len(fit.values), "training error": fit.diagnostics.relative_error}
        if fit.ok and shared:
            result = _validated(fit, *shared, False, score, n_jobs)
            row |= result.summary.loc[_FITTED].to_dict() | {
                "standard error": result.folds.get("relative error", pd.Series([np.nan])).sem()
            }
        rows[name] = {"relative error": np.nan, **row, "problem": " ".join(fit.diagnostics.problems)}
    return pd.DataFrame(rows.values(), list(rows)).sort_values("relative error", kind="stable")


def select(
    models: Mapping[Any, Model],
    data: Data,
    by: str | None = None,
    *,
    method: Any = None,
    noise: Any = None,
    folds: int | None = None,
    score: Score = None,
    within: str | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Rank models, such as sets of costs or degrees of a basis, by held-out error, as `cross_validate` finds it."""
    return _ranked(
        {name: fitting.fit(model, data, method, noise=noise, check=False) for name, model in models.items()},
        by,
        folds,
        score,
        within,
        seed,
        n_jobs,
    )


def compare_pooling(
    fit: Fit,
    per: str,
    by: str | None = None,
    *,
    folds: int | None = None,
    score: Score = None,
    seed: int = 0,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Held-out error of one set of weights for all, against one for each value of the label column `per`."""
    problem = fit.verified.problem
    if problem.unknowns.free_forms or not problem.unknowns.linear.any():
        raise ModelError("compare_pooling needs a cost with weights, as from m.weighted.")
    fits = {}
    for title, column in (("pooled", None), (f"per {per}", per)):
        pairs = []
        for experiment in problem.experiments:
            direct, declaration = experiment.direct, experiment.direct.declaration
            weights = {symbol for symbol, linear in zip(direct.unknowns, direct.roles.linear) if linear}
            symbols = tuple(
                replace(symbol, per=column, pooled=symbol.pooled and bool(column)) if symbol in weights else symbol
                for symbol in declaration.symbols
            )
            pairs.append((model_of(replace(declaration, symbols=symbols)), experiment.frame))
        fits[title] = fitting.fit(pairs, method=method_of(fit), noise=_stated(problem), loss=problem.loss, check=False)  # type: ignore[arg-type]
    return _ranked(fits, by, folds, score, per, seed, n_jobs)
