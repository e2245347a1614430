"""The starts that every method has: the closed form, and equal shares of the cost."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ioc_models.inner.solves import solve_start
from ioc_models.kkt_residual.closed_form import closed_form
from ioc_models.kkt_residual.stationarity import with_best_multipliers
from ioc_models.problem.inverse import InverseProblem, Point
from ioc_models.problem.values import equal_shares
from ioc_solvers import Array
from ioc_solvers.newton import TOLERANCE

_TRIALS, _ROWS = 8, 400  # of a sample


class FirstStarts:
    def __init__(self, problem: InverseProblem, known_closed_form: Point | None = None) -> None:
        self.problem, self._known = problem, known_closed_form

    @cached_property
    def closed_form(self) -> Point:
        return self._known or closed_form(self.problem, self.problem.guess)

    @cached_property
    def equal_shares(self) -> Point:
        """The closed form for the dynamics, and weights under which every term costs the same."""
        return with_best_multipliers(
            self.problem, equal_shares(self.problem, self.closed_form.values, self.problem.guess)
        )

    def better_solved(self, tolerance: float = TOLERANCE) -> Point:
        starts = (self.closed_form, self.equal_shares)
        points = [solve_start(self.problem, start, thorough=False, tolerance=tolerance) for start in starts]
        return min(points, key=lambda point: self.problem.loss_at(point) if point.solved else np.inf)


def sample_of(problem: InverseProblem) -> tuple[InverseProblem, list[Array]]:
    """A few trials of every group and experiment, with their places in each batch. A small problem stays whole."""
    places = []
    for batch in problem.batches:
        siblings = sum(other.experiment == batch.experiment for other in problem.batches)
        groups = (
            np.unique(batch.index, axis=0, return_inverse=True)[1].ravel()
            if len(batch.index) > 1
            else np.zeros(len(batch), int)
        )
        short = batch.recording.unit != "trial"
        count = max((_ROWS if short else _TRIALS) // siblings // (groups.max() + 1), _ROWS // 10 if short else 3)
        members = (np.flatnonzero(groups == group) for group in range(groups.max() + 1))
        places.append(np.unique(np.concatenate([m[np.linspace(0, len(m) - 1, count).astype(int)] for m in members])))
    if 2 * sum(map(len, places)) > sum(map(len, problem.batches)):
        return problem, [np.arange(len(batch)) for batch in problem.batches]
    return replace(problem, batches=[batch.take(some) for batch, some in zip(problem.batches, places)]), places
