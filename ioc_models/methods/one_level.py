"""The distance to the data, minimised under the KKT conditions of every trial."""

from dataclasses import dataclass, replace

import numpy as np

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
    """One NLP over trajectories, multipliers and unknowns. Without `duals`, a fit as `start` passes on none."""

    duals: bool = True

    def formulate(self, trial: Trial) -> None:
        x = trial.trajectory()
        trial.require_optimal(x)
        trial.minimize_misfit(x)

    def single_level(self, job: Job) -> SingleLevel:
        return SingleLevel(self, job.problem, job.start or job.first.closed_form)

    def estimate(self, job: Job) -> Estimate:
        problem = job.problem
        if job.start is not None:
            start = solve_all(problem, job.start, thorough=False) if job.warm and self.duals else job.start
            # One step along the sensitivities carries the old solution over to the new data.
            return solve_one_level(job, refine(problem, start, iterations=1).here if start.solved else job.start)
        first = None
        rough = solve_all(problem, job.first.closed_form, thorough=False, tolerance=1e-3)
        if rough.solved and problem.loss_at(rough) < _PLAUSIBLE * problem.total_squares:
            first = solve_one_level(job, job.first.closed_form)
            if _verified_loss(first) <= problem.loss_at(rough) + significant_rise(problem, problem.loss_at(rough)):
                return first
            if first.failure and job.chosen_solver:
                return first  # it may have stopped at a limit that the user set
        second = solve_one_level(job, presolved(job, problem, job.best_solved_start()))
        return first if first and _verified_loss(first) < _verified_loss(second) else second


def solve_one_level(job: Job, start: Point, problem: InverseProblem | None = None, name: str = "one-level") -> Estimate:
    """One solve. A start that is solved goes in with its duals, and on its active set."""
    problem = problem or job.problem
    point, solution = job.solve(SingleLevel(OneLevel(), problem, start, warm=start.solved), name)
    estimate = Estimate(problem, point, stationary=True, nearest=True, failure=failure_of(solution))
    # On a fixed active set, a solver that stops has only met the edge of that set.
    if not problem.has_inequalities or (estimate.failure and not start.solved):
        return estimate
    solved = solve_all(problem, start if estimate.failure else point, thorough=False)
    if not solved.solved:
        return estimate
    return polished(job, replace(estimate, point=solved))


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
