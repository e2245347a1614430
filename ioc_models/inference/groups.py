"""Which trials count as independent of each other."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ioc_models.data.columns import find_columns
from ioc_models.errors import ModelError
from ioc_models.problem.experiment import Experiment
from ioc_models.problem.inverse import InverseProblem, Point
from ioc_models.problem.residuals import serial_correlation
from ioc_solvers import Array

ENOUGH_GROUPS = 5
_BLOCKS = 20


@dataclass(frozen=True, eq=False)
class Groups:
    """`codes` numbers the group of each trial, experiment by experiment."""

    codes: list[Array]
    labels: list[object]
    unit: str


def checked_label(column: object) -> str | None:
    if isinstance(column, str | None):
        return column
    raise ModelError(
        f"Groups go by the name of one column, not {column!r}. ioc.read(..., trial=[...]) joins several into 'trial'."
    )


def groups_by(experiments: Sequence[Experiment], column: str | None) -> Groups:
    """By a label column, whose labels mean the same in all experiments, or else by trial."""
    checked_label(column)
    numbers: dict[object, int] = {}
    codes = []
    labels: list[object] = []
    for experiment in experiments:
        if column is None:
            codes.append(len(labels) + experiment.sources)
            labels += experiment.whole.labels.tolist()
        else:
            own, names = experiment.groups(column)
            codes.append(np.array([numbers.setdefault(name, len(numbers)) for name in names])[own])
    return Groups(codes, labels or list(numbers), column or experiments[0].whole.unit)


def independent_groups(problem: InverseProblem, point: Point, column: str | None) -> Groups:
    """By default trials. Rows of a static table go by its `trial` column, or in blocks if they are correlated."""
    experiments = problem.experiments
    if column is not None or not all(experiment.direct.static for experiment in experiments):
        return groups_by(experiments, column)
    if all(find_columns(experiment.frame.columns, ["trial"]) for experiment in experiments):
        by_trial = groups_by(experiments, "trial")
        if len(by_trial.labels) >= ENOUGH_GROUPS:
            return by_trial
    rows = groups_by(experiments, None)
    count = len(rows.labels)
    if count < 5 * ENOUGH_GROUPS or serial_correlation(problem, point) < max(3 / np.sqrt(count), 0.05):
        return rows
    blocks = min(_BLOCKS, count // 5)
    return Groups([codes * blocks // count for codes in rows.codes], list(range(blocks)), "block")
