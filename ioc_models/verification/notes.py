"""What a user should know of a fit, though it does not make the fit wrong."""

import difflib
from collections.abc import Sequence

import numpy as np

from ioc_models.data.columns import find_columns
from ioc_models.errors import listed
from ioc_models.problem.inverse import InverseProblem, Point
from ioc_models.problem.uniqueness import Uniqueness
from ioc_models.problem.whiteness import NoiseTest
from ioc_models.verification.identifiability import Identifiability
from ioc_models.verification.misfit import outliers_of, suspect_givens, where_missed


def _stray_trials(problem: InverseProblem, point: Point) -> list[str]:
    """A few trials that hold most of the error decide the fit."""
    if any(batch.direct.static for batch in problem.batches):
        return []
    squares = [batch.squares_by_trial(state) for batch, state in zip(problem.batches, point.states)]
    every = np.sort(np.concatenate(squares))
    limit = 10 * every[len(every) // 2]
    negligible = every.sum() <= NoiseTest.negligible**2 * problem.total_squares
    if negligible or not every[every > limit].sum() > 0.5 * every.sum():
        return []
    strays = [np.flatnonzero(own > limit) for own in squares]
    named = [batch.recording.named(trials) for batch, trials in zip(problem.batches, strays) if trials.size]
    return [f"Most of the error lies in {listed(named, 3)}. Look at fit.plot(), and at those recordings."]


def _outliers(problem: InverseProblem) -> list[str]:
    if not any(batch.recording.outliers is not None for batch in problem.batches):
        return []
    table = outliers_of(problem)
    places = [
        f"{cell['column']} in " + (f"trial {cell['trial']!r}, " if "trial" in cell else "") + f"row {cell['row']!r}"
        for cell in table.head(3).to_dict("records")
    ]
    counted = f"{len(table)} outliers were" if len(table) > 1 else "1 outlier was"
    return [f"{counted} given no weight: {'; '.join(places)}{' and more' * (len(table) > 3)}. See fit.outliers."]


def _misspelt(problem: InverseProblem) -> list[str]:
    """An absent column counts as unobserved, which is seldom meant if a label column has nearly its name."""
    notes = []
    for experiment in problem.experiments:
        declaration, frame = experiment.direct.declaration, experiment.frame
        absent = [name for name in declaration.columns if name not in experiment.recording.place]
        if absent:
            used = set(find_columns(frame.columns, declaration.names).values())
            labels = [str(name) for k, name in enumerate(frame.columns) if k not in used][:200]
            for label in labels if len(absent) <= 200 else ():
                for name in difflib.get_close_matches(label, absent, 1, 0.8):
                    notes.append(f"{name!r} counts as not recorded. If the column {label!r} holds it, rename that.")
    return notes[:3]


def notes_on_doubts(
    problem: InverseProblem, point: Point, confirmed: bool, explained: bool, timed_out: bool
) -> list[str]:
    notes = []
    if timed_out:
        notes.append(
            "Unconfirmed: the time limit or the callback ended the fit, so these may not be the best values, and the "
            "intervals may not hold. Raise time_limit, or go on with start=this fit."
        )
    elif not confirmed:
        notes.append(
            "Unconfirmed: no second start reached this fit, so a better one may exist. Try ioc.Search(budget=100), "
            "or give the unknowns a guess or bounds."
        )
    if not explained:
        notes.append(
            f"Unexplained: the residuals are larger or more systematic than noise{where_missed(problem, point)}. The "
            "intervals then describe this model's best values, and no true ones. Look at ioc.plots.residuals(fit) for "
            "a missing cost or constraint, and check any noise= that you stated."
        )
        notes += [
            f"Each trial fits far better with another value of the given {name!r}. If that was measured, state its "
            "error with m.given(..., noise=), since it biases the fit."
            for name in suspect_givens(problem, point)
        ]
    return notes


def notes_on(
    problem: InverseProblem,
    point: Point,
    summary: Identifiability,
    unlimited: Sequence[str],
    uniqueness: Uniqueness | None,
    error: float,
) -> list[str]:
    notes = []
    if summary.free and not summary.rank:
        notes.append(
            "The loss is flat: small changes of the unknowns move no prediction, as for a linear cost at a vertex. "
            "The values are one choice among a range that explains the data equally well."
        )
    if unlimited:
        notes.append(
            f"The data set no upper limit on {listed(unlimited, 8)}: values a hundredfold apart fit within the noise."
        )
    if uniqueness and uniqueness.open_slopes:
        notes.append(
            f"The linear terms are open in {uniqueness.open_slopes} direction{'s' * (uniqueness.open_slopes > 1)}, "
            "which these constraints cannot show. Add an experiment with other constraints to fix them."
        )
    if error > 1 / 3:
        notes.append(f"The predictions miss by {error:.0%} of the data's spread, so check the model and the units.")
    return [*notes, *_outliers(problem), *_stray_trials(problem, point), *_misspelt(problem)]
