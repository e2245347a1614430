"""Predictions without a model: the mean of the training trials with the same condition, or with the nearest ones."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from ioc_models.data.matching import matched_values
from ioc_models.data.recording import Recording
from ioc_models.declaration.record import MATCHED
from ioc_models.problem.experiment import Experiment
from ioc_solvers import Array
from ioc_solvers.arrays import positive_or

_NEAREST, _PHASES = 3, 201


def _conditions(experiment: Experiment) -> tuple[Array, Array]:
    """For each recorded trial: the model's givens, and those with its matched values and its duration."""
    direct, first = experiment.direct, np.unique(experiment.sources, return_index=True)[1]
    givens, declaration = experiment.recording.givens[first], direct.declaration
    matched = matched_values(direct, experiment.recording)[first]
    measured = [symbol.noise > 0 for symbol in declaration.of_kind(*MATCHED)]
    return np.hstack([givens[:, : len(declaration.of_kind("given"))], matched[:, measured]]), np.hstack(
        [givens, matched]
    )


def _at_samples(recording: Recording, courses: Array) -> Array:
    """From each trial's columns at even phases."""
    places = recording.phase * (courses.shape[1] - 1)
    early = np.minimum(places.astype(int), max(courses.shape[1] - 2, 0))
    share, late = (places - early)[:, None], np.minimum(early + 1, courses.shape[1] - 1)
    return np.asarray((1 - share) * courses[recording.trial, early] + share * courses[recording.trial, late])


def mean_predictions(experiment: Experiment, held: Array, condition: str | None) -> dict[str, tuple[Recording, Array]]:
    """By baseline: the held-out trials, and their predicted cells. Without its like, a trial gets the mean of all."""
    whole, (givens, everything) = experiment.whole, _conditions(experiment)
    first = np.unique(experiment.sources, return_index=True)[1]
    test, train = np.flatnonzero(held[first]), np.flatnonzero(~held[first])
    phases = np.linspace(0, 1, 1 if experiment.direct.static else _PHASES)
    courses = np.stack([whole.take(train).interpolate(name, phases, extend=True) for name in whole.columns], axis=2)
    table = pd.DataFrame(courses.reshape(len(train), -1))
    codes = (
        experiment.groups(condition)[0][first]
        if condition
        else np.unique(givens, axis=0, return_inverse=True)[1].ravel()
    )
    same = table.groupby(codes[train]).mean().reindex(codes[test])
    places = np.column_stack([np.zeros(len(whole)), everything / positive_or(everything[train].std(axis=0), np.inf)])
    nearest = np.reshape(KDTree(places[train]).query(places[test], min(_NEAREST, len(train)))[1], (len(test), -1))
    near, overall = (
        table.iloc[nearest.ravel()].groupby(np.arange(len(test)).repeat(nearest.shape[1])).mean(),
        table.mean(),
    )
    recording, means = whole.take(test), {"mean of the same condition": same, "mean of the nearest conditions": near}
    return {
        name: (
            recording,
            _at_samples(recording, np.where(mean.isna(), overall, mean).reshape(len(test), len(phases), -1)),
        )
        for name, mean in means.items()
    }
