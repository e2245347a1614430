"""The distance to the data, minimised under the KKT conditions of every trial."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ioc_models.formulation.program import RELAXATIONS, Complementarity
from ioc_models.formulation.single_level import SingleLevel
from ioc_models.formulation.trial import Trial
from ioc_models.inner.solves import solve_all, warm_solve
from ioc_models.methods.method import Estimate, Job, failure_of
from ioc_models.outer.distance import ROUGH, refine
from ioc_models.outer.limits import release_unreached
from ioc_models.problem.inverse import InverseProblem, Point
from ioc_models.problem.residuals import significant_rise

_PLAUSIBLE = 0.01  # a closed form that predicts within a tenth of the spread is worth starting from


@dataclass(frozen=True)
class OneLevel:
    """One NLP over trajectories, multipliers and unknowns. Without `duals`, a fit as `start` passes on none.

    `presolve` and `polish` allow Gauss-Newton steps before the solver and after it. `complementarity` is "relaxation"
    or "smoothing", with one solve for each number of the `schedule`.
    """

    duals: bool = True
    presolve: bool = True
    polish: bool = True
    complementarity: Literal["relaxation", "smoothing"] = "relaxation"
    schedule: Sequence[float] = RELAXATIONS

    def __post_init__(self) -> None:
        Complementarity(self.complementarity, self.schedule)
        object.__setattr__(self, "schedule", tuple(map(float, self.schedule)))

    def formulate(self, trial: Trial) -> None:
        x = trial.trajectory()
        trial.require_optimal(x)
        trial.minimize_misfit(x)

    def posed(self, problem: InverseProblem, start: Point) -> SingleLevel:
        """A start that is solved goes in with its duals, and on its active set."""
        treatment = Complementarity(self.complementarity, self.schedule)
        return SingleLevel(self, problem, start, warm=start.solved, complementarity=treatment)

    def single_level(self, job: Job) -> SingleLevel:
        return self.posed(job.problem, job.start or job.first.closed_form)

    def given_start(self, job: Job, problem: InverseProblem) -> Point:
        """The values are untouched. A fit's trials are solved at them, for their duals."""
        start = job.start or job.first.closed_form
        # Without a polish, nothing would free the active set that those duals stand on.
        if job.warm and self.duals and (self.polish or not problem.has_inequalities):
            solved = solve_all(problem, start, thorough=False)
            return solved if solved.solved else start
        return start

    def estimate(self, job: Job) -> Estimate:
        problem = job.problem
        if job.start is not None or not self.presolve:
            start = self.given_start(job, problem)
            if start.solved and self.presolve:
                # One step along the sensitivities carries the old solution over to the new data.
                step = refine(problem, start, iterations=1)
                job.note_descent("Gauss-Newton", step)
                start = step.here
            return self.solve(job, start)
        first = None
        rough = solve_all(problem, job.first.closed_form, thorough=False, tolerance=1e-3)
        if rough.solved and problem.loss_at(rough) < _PLAUSIBLE * problem.total_squares:
            first = self.solve(job, job.first.closed_form)
            if _verified_loss(first) <= problem.loss_at(rough) + significant_rise(problem, problem.loss_at(rough)):
                return first
            if first.failure and job.chosen_solver:
                return first  # it may have stopped at a limit that the user set
        second = self.solve(job, presolved(job, problem, job.best_solved_start()))
        return first if first and _verified_loss(first) < _verified_loss(second) else second

    def solve(self, job: Job, start: Point, problem: InverseProblem | None = None, name: str = "one-level") -> Estimate:
        problem = problem or job.problem
        point, solution = job.solve(self.posed(problem, start), name)
        estimate = Estimate(problem, point, stationary=True, nearest=True, failure=failure_of(solution))
        # On a fixed active set, a solver that stops has only met the edge of that set.
        if not (self.polish and problem.has_inequalities) or (estimate.failure and not start.solved):
            return estimate
        solved = solve_all(problem, start if estimate.failure else point, thorough=False)
        return polished(job, replace(estimate, point=solved)) if solved.solved else estimate


def presolved(job: Job, problem: InverseProblem, start: Point) -> Point:
    """Gauss-Newton steps cost far less than the solver's, and leave it a primal-dual start."""
    solved = start if start.solved else solve_all(problem, start, thorough=False, tolerance=ROUGH)
    if not solved.solved:
        return start
    # The solver's tolerance is on the gradient, which a greater misfit makes steeper one standard error away.
    misfit = problem.loss_at(solved) * problem.cells / problem.total_squares
    result = refine(problem, solved, precision=1e-9 / max(1.0, 40 * misfit) ** 0.5)
    job.note_descent("Gauss-Newton", result)
    return solve_all(problem, result.here)


def polished(job: Job, estimate: Estimate) -> Estimate:
    """Finishes on the active set. The loss has a kink wherever that set changes, where a smooth solver may stop."""
    result = refine(estimate.problem, estimate.point, precision=1e-7)
    job.note_descent("Gauss-Newton polish", result)
    point = release_unreached(estimate.problem, result.here, refit=True)
    return replace(estimate, point=point, failure=None if result.settled else estimate.failure)


def _verified_loss(estimate: Estimate) -> float:
    """Infinite unless the solver succeeded and every trajectory is a minimum."""
    pairs = zip(estimate.problem.batches, estimate.point.states)
    minima = estimate.failure is None and all(
        warm_solve(batch, state, iterations=4).solved.all() for batch, state in pairs
    )
    return estimate.problem.loss_at(estimate.point) if minima else np.inf
