"""The distance to the data, minimised under the KKT conditions of every trial."""

from dataclasses import dataclass, replace

import numpy as np

from ioc_models.inverse.forward import follow, solve_all
from ioc_models.inverse.problem import InverseProblem, Point
from ioc_models.inverse.refinement import refine
from ioc_models.inverse.unknown_limits import release_unreached
from ioc_models.methods.method import Estimate, Job, failure_of
from ioc_models.methods.single_level import Posed
from ioc_models.methods.trial import Trial


@dataclass(frozen=True)
class OneLevel:
    """One NLP over trajectories, multipliers and unknowns. Without `duals`, a fit as `start` passes on none."""

    duals: bool = True

    def formulate(self, trial: Trial) -> None:
        x = trial.trajectory()
        trial.require_optimal(x)
        trial.minimize_misfit(x)

    def estimate(self, job: Job) -> Estimate:
        if job.start is not None:
            solved = solve_all(job.problem, job.start, thorough=False) if job.warm and self.duals else job.start
            return self.attempt(job, solved if solved.solved else job.start)
        first = self.attempt(job, job.closed_form)
        if _verified_loss(first) < 0.1 * job.problem.signal:
            return first
        start = job.best_solved_start()
        second = self.attempt(job, start if start.solved else job.neutral)
        return second if _verified_loss(second) < _verified_loss(first) else first

    def attempt(
        self, job: Job, start: Point, problem: InverseProblem | None = None, name: str = "one-level"
    ) -> Estimate:
        """One solve. A start that is solved goes in with its duals, and on its active set."""
        problem = problem or job.problem
        point, solution = Posed(self, problem, start, warm=start.solved).solve(job, name)
        estimate = Estimate(problem, point, stationary=True, nearest=True, failure=failure_of(solution))
        # On a fixed active set, a solver that stops has only met the edge of that set.
        if not problem.has_inequalities or (estimate.failure and not start.solved):
            return estimate
        solved = solve_all(problem, start if estimate.failure else point, thorough=False)
        if not solved.solved:
            return estimate
        return polished(job, replace(estimate, point=solved))


def polished(job: Job, estimate: Estimate) -> Estimate:
    """Finishes on the active set. The loss has a kink wherever that set changes, where a smooth solver may stop."""
    result = refine(estimate.problem, estimate.point, precision=1e-6)
    job.note("Gauss-Newton polish", "converged" if result.converged else "stopped", result.loss, result.iterations)
    point = release_unreached(estimate.problem, result.here, refit=True)
    return replace(estimate, point=point, failure=None if result.converged else estimate.failure)


def _verified_loss(estimate: Estimate) -> float:
    """Infinite unless the solver succeeded and every trajectory is a minimum."""
    pairs = zip(estimate.problem.batches, estimate.point.states)
    minima = estimate.failure is None and all(follow(batch, state, iterations=4).solved.all() for batch, state in pairs)
    return estimate.problem.loss_at(estimate.point) if minima else np.inf
