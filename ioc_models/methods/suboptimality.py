"""The weights under which the recorded decisions cost least more than the best ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real

import numpy as np

from ioc_models.errors import ModelError, listed
from ioc_models.inner.solves import solve_all
from ioc_models.methods.kkt_residual import require_residual_applies
from ioc_models.methods.method import Estimate, Job
from ioc_models.outer.decisions import Decisions, least_suboptimal, recorded
from ioc_models.problem.inverse import InverseProblem, Point
from ioc_solvers import Array

_ROUNDS, _HALVINGS = 100, 25


def solved_towards(problem: InverseProblem, point: Point, values: Array, known: Decisions) -> tuple[Point, Decisions]:
    """At these values or, where a cost is unbounded there, on the way to them."""
    for _ in range(_HALVINGS):
        if (there := solve_all(problem, problem.moved(point, values), thorough=False)).solved:
            return there, known.including(Decisions.at(problem, there))
        values = (values + point.values) / 2
    return point, known


def cutting_planes(
    problem: InverseProblem, point: Point, known: Decisions, margin: float, wanted: Decisions | None = None
) -> Iterator[tuple[Point, Decisions]]:
    """Each round adds the decisions that are best under its weights, until none is new.

    Without `wanted`, each trial wants the known decision that is nearest its recording.
    """
    first = point.values
    for _ in range(_ROUNDS):
        values = least_suboptimal(problem, wanted or known.nearest(), known, first, margin)
        if values is None:
            return
        before, last = known, point.values
        point, known = solved_towards(problem, point, values, known)
        yield point, known
        if known is before or np.allclose(point.values, last, rtol=1e-7, atol=0):
            return


@dataclass(frozen=True)
class Suboptimality:
    """The recording must beat every other decision by a `margin`, which grows with their distance.

    That rules out weights under which all decisions tie. Weights whose scale is free keep their sum.
    """

    margin: float = 1e-3

    def __post_init__(self) -> None:
        if not (isinstance(self.margin, Real) and 0 <= self.margin < 1):
            raise ModelError(f"margin is a share of the usual difference in cost, from 0 to 1, not {self.margin!r}.")

    def estimate(self, job: Job) -> Estimate:
        require_residual_applies(job, "Suboptimality")
        problem, unknowns = job.problem, job.problem.unknowns
        if curved := [name for name, flag in zip(unknowns.names, unknowns.in_cost & ~unknowns.linear) if flag]:
            raise ModelError(f"Suboptimality needs a cost that is linear in {listed(curved)}. Use the default method.")
        point = job.best_solved_start()
        if point.solved:
            wanted = Decisions.at(problem, recorded(problem, point.values))
            rounds = [
                each for each, _ in cutting_planes(problem, point, Decisions.at(problem, point), self.margin, wanted)
            ]
            point = [point, *rounds][-1]
            job.record.note("suboptimality", "solved", problem.loss_at(point), len(rounds))
        return Estimate(problem, point, stationary=False, nearest=False)
