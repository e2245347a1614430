"""The orthogonal projection of the recordings on the trajectories that are stationary for some weights."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import casadi as ca
import numpy as np

from ioc_models import caps
from ioc_models.errors import ModelError
from ioc_models.formulation.single_level import SingleLevel
from ioc_models.formulation.trial import Trial
from ioc_models.kkt_residual.identification_matrix import (
    identification_factor,
    on_unit_sum,
    singular_weights,
    weight_positions,
)
from ioc_models.kkt_residual.stationarity import StationarityResidual, with_best_multipliers
from ioc_models.methods.method import Estimate, Job, failure_of
from ioc_models.methods.one_level import OneLevel
from ioc_models.outer.distance import refine, rescaled
from ioc_models.problem.inverse import InverseProblem, Point
from ioc_solvers import Array, Kernel, Solution
from ioc_solvers.arrays import positive_or


def with_free_signs(problem: InverseProblem) -> InverseProblem:
    """Without the bounds and the sum of the weights, and with nothing else fixing their scale."""
    positions, restrictions = weight_positions(problem), problem.restrictions
    if not problem.unknowns.scale_groups[0].conic or problem.unknowns.free_forms:
        raise ModelError(
            "Projection leaves the weights' signs and scale free, so they can have no other bounds, relations or "
            "penalties, and no free-form terms. Use OneLevel()."
        )
    lower = restrictions.lower.copy()
    lower[positions] = -np.inf
    return replace(problem, restrictions=replace(restrictions.keeping(restrictions.kinds != "simplex"), lower=lower))


def normalised(problem: InverseProblem, point: Point) -> Point:
    """The same trajectories, with the weights as `on_unit_sum` has them."""
    positions = weight_positions(problem)
    weights, factors = point.values[positions], np.ones(len(point.values))
    largest = np.abs(weights).argmax()
    factors[positions] = on_unit_sum(weights)[largest] / weights[largest]
    return Point(point.values * factors, [rescaled(b, s, factors) for b, s in zip(problem.batches, point.states)])


@dataclass(frozen=True, eq=False)
class _Determinant:
    """Equation 6 as printed, det(JᵀJ) = 0, but with scaled columns."""

    names: list[str]
    lengths: Array

    def formulate(self, trial: Trial) -> None:
        x = trial.trajectory()
        gradient = trial.stationarity(x, ca.SX(0, 1))
        matrix = ca.jacobian(gradient, ca.vcat([trial.unknown(name) for name in self.names])) @ ca.diag(
            ca.DM(1 / self.lengths)
        )
        trial.subject_to(ca.det(matrix if matrix.is_square() else matrix.T @ matrix) == 0)
        trial.minimize_misfit(x)


@dataclass(frozen=True)
class Projection:
    """The nearest trajectories with J w = 0 for weights of any sign. The best of `starts` solves is kept.

    A negative weight or a saddle invalidates the result. `form="determinant"` poses the paper's equation instead.
    """

    starts: int = 6
    form: Literal["null vector", "determinant"] = "null vector"

    def __post_init__(self) -> None:
        caps.whole_number("starts", self.starts, 1, 1000)
        if self.form not in ("null vector", "determinant"):
            raise ModelError(f'form must be "null vector" or "determinant", not {self.form!r}.')

    def single_level(self, job: Job) -> SingleLevel:
        if self.form == "determinant":
            raise ModelError("The determinant form cannot be exported. Export Projection() without form=.")
        return self._single_level_from(job.problem, next(self._starts(job)))

    def _single_level_from(self, problem: InverseProblem, start: Point) -> SingleLevel:
        """The one-level problem with the scaled weights on the unit sphere."""
        free, positions = with_free_signs(problem), weight_positions(problem)
        lengths = positive_or(
            np.linalg.norm(identification_factor(problem, problem.at_recordings(start.values)), axis=0)
        )
        lengths /= np.linalg.norm(lengths * start.values[positions])
        single_level = SingleLevel(OneLevel(), free, start, weight_scale=1 / lengths)
        weights = ca.SX.sym("weight", len(positions))
        sphere = Kernel(weights, ca.SX(0, 1), ca.SX(0), ca.sumsqr(weights * ca.DM(lengths)))
        single_level.program.add(
            sphere,
            positions[None],
            np.zeros((1, 0)),
            single_level.program.rows("unit_length", [range(1)], 1.0, 1.0)[None],
        )
        return single_level

    def estimate(self, job: Job) -> Estimate:
        problem = job.problem
        if self.form == "determinant":
            results = [self._by_determinant(job)]
        else:
            starts = zip(range(self.starts), self._starts(job))
            results = [
                job.solve(self._single_level_from(problem, start), f"projection, start {k + 1}") for k, start in starts
            ]
        solved = [result for result in results if result[1].status == "solved"] or results
        least = min(solution.cost for _, solution in solved)
        point, solution = next((r for r in solved if r[1].cost <= least + 1e-9 * abs(least)), solved[0])
        return Estimate(
            problem, normalised(problem, point), stationary=True, nearest=True, failure=failure_of(solution)
        )

    def _starts(self, job: Job) -> Iterator[Point]:
        problem, values = job.problem, job.first.closed_form.values
        if job.start is not None:
            yield job.start
        choices = singular_weights(problem, values, scaled=True)
        yield with_best_multipliers(job.problem, choices[0])
        feasible = job.best_solved_start()
        if feasible.solved:
            yield refine(problem, feasible).here
        yield with_best_multipliers(job.problem, singular_weights(problem, values, scaled=False)[0])
        yield from (with_best_multipliers(job.problem, choice) for choice in choices[1:2])
        random = np.random.default_rng(0)
        while True:
            pushed = problem.at_recordings(values)
            states = [
                replace(
                    s, iterates=replace(s.iterates, x=s.iterates.x + 0.2 * b.scale * random.normal(size=b.family.size))
                )
                for b, s in zip(problem.batches, pushed.states)
            ]
            choice = singular_weights(problem, values, scaled=True, point=Point(values, states))[0]
            yield StationarityResidual(problem, Point(choice, states)).point(choice)

    def _by_determinant(self, job: Job) -> tuple[Point, Solution]:
        problem, positions = job.problem, weight_positions(job.problem)
        batch, start = problem.batches[0], job.first.closed_form
        if (
            sum(map(len, problem.batches)) > 1
            or batch.family.row_count
            or len(positions) != len(start.values)
            or len(positions) > 8
        ):
            raise ModelError(
                "The determinant form takes one trial, up to eight weights as its only unknowns, and no constraints "
                "but linear boundary conditions. Use Projection() without form=."
            )
        lengths = positive_or(np.linalg.norm(identification_factor(problem, start), axis=0))
        held = replace(problem, restrictions=problem.restrictions.holding(np.ones(len(positions), bool), start.values))
        single_level = SingleLevel(_Determinant(problem.unknowns.names, lengths / lengths.max()), held, start)
        point, solution = job.solve(single_level, "projection by determinant")
        return problem.moved(point, singular_weights(problem, start.values, scaled=True, point=point)[0]), solution
