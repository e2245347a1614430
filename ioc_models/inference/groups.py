"""Which trials count as independent of each other."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from ioc_models.data.columns import find_columns
from ioc_models.errors import DataError, ModelError
from ioc_models.problem.experiment import Experiment
from ioc_models.problem.inverse import InverseProblem, Point
from ioc_models.problem.residuals import serial_correlation
from ioc_solvers import Array
from ioc_solvers.arrays import positive_or

ENOUGH_GROUPS, LEAST_GROUPS = 5, 3  # of trials, and of groups that are known to differ
_MOST_LABELS = 50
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


def labellings(problem: InverseProblem, point: Point) -> list[Groups]:
    """The columns that sort whole trials into groups and that the model does not read, from the coarsest."""
    experiments, found = problem.experiments, []
    declarations = [experiment.direct.declaration for experiment in experiments]
    read = {name for d in declarations for name in d.names} - {s.per for d in declarations for s in d.symbols}
    frame = experiments[0].frame
    taken = set(find_columns(frame.columns, [*read, "trial"]).values())
    columns = [name for k, name in enumerate(frame.columns) if k not in taken and isinstance(name, str)]
    trials = len(independent_groups(problem, point, None).labels) if columns else 0
    for column in columns[:_MOST_LABELS]:
        with contextlib.suppress(DataError, TypeError):  # it is no label
            if 2 <= len((groups := groups_by(experiments, column)).labels) <= trials / 2:
                found.append(groups)
    return sorted(found, key=lambda groups: (len(groups.labels) < LEAST_GROUPS, len(groups.labels)))


def chance_of(scores: list[Array], trials: Groups, groups: Groups) -> float:
    """That trials which pull on the estimates alike would differ this much by group (Pillai's trace)."""
    pulls = pd.DataFrame(np.nan_to_num(np.vstack(scores))).groupby(np.concatenate(trials.codes)).sum().to_numpy()
    codes = pd.Series(np.concatenate(groups.codes)).groupby(np.concatenate(trials.codes)).first().to_numpy()
    left, singular, _ = np.linalg.svd(
        (pulls - pulls.mean(axis=0)) / positive_or(pulls.std(axis=0)), full_matrices=False
    )
    between = len(np.unique(codes)) - 1
    within = len(codes) - 1 - between
    rank = min(int((singular > 1e-6 * singular[0]).sum()), within // 2)
    if not (rank and between):
        return 1.0
    means = pd.DataFrame(left[:, :rank]).groupby(codes).transform("mean").to_numpy()
    trace, least, most = float((means**2).sum()), min(rank, between), max(rank, between)
    freedom = least * most, least * (within - rank + least)
    return float(fdtrc(*freedom, freedom[1] / freedom[0] * trace / max(least - trace, 1e-12)))
