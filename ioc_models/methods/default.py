"""The default fit: a closed form, refined, and more effort only while the result is not convincing."""

from dataclasses import dataclass, replace

import numpy as np

from ioc_models.inverse.problem import InverseProblem, Point
from ioc_models.inverse.uniqueness import check_theorem
from ioc_models.methods.method import Estimate, Job
from ioc_models.methods.search import Search, by_one_level
from ioc_models.numerics.descent import Descent
from ioc_models.numerics.forward import solve_all
from ioc_models.numerics.refinement import refine
from ioc_models.numerics.residuals import is_exact
from ioc_models.numerics.unknown_limits import release_unreached

# From here on, the bias of matched right-hand sides outweighs the variance of estimating them.
_ROWS_PER_COEFFICIENT = 20


@dataclass(frozen=True)
class Default:
    """What `fit` does without a method."""

    @np.errstate(all="ignore")
    def estimate(self, job: Job) -> Estimate:
        if job.problem.geometry and not check_theorem(job.problem.geometry, noise=0.0).ok:
            # No effort can make this cost unique. The closed form serves as the evidence.
            return Estimate(job.problem, job.closed_form, stationary=False, nearest=False)
        search = Search(job)
        for tried, (name, start) in enumerate(search.starts(), 1):
            search.attempt(name, start)
            if search.convincing(tried):
                break
        search.tighten_limits()
        search.hop()
        search.explore_valley()
        search.finish_by_bilevel()
        if search.best is None:
            return Estimate(job.problem, search.unsolved or job.closed_form, stationary=False, nearest=True)
        problem, best = _with_sides(job, search.best)
        failure = None
        if not best.converged:
            failure = (
                f"No start converged, and the best stopped at a loss of {best.loss:.4g}. Some unknown may be running "
                "off to infinity, or to a value where the direct problem has no minimum: bound it, or fix it. "
                "Check the data's units too."
            )
        estimate = Estimate(
            problem, release_unreached(problem, best.here, refit=True), stationary=False, nearest=True, failure=failure
        )
        if job.chosen_solver is not None and failure is None:
            estimate = by_one_level(job, solve_all(problem, estimate.point), problem)
        return replace(estimate, unlimited=search.valley.unlimited(best.here) if search.valley else ())


def _with_sides(job: Job, best: Descent[Point]) -> tuple[InverseProblem, Descent[Point]]:
    """Noise in matched right-hand sides biases a free-form cost. Estimating them removes that, for more variance."""
    problem = job.problem
    rows = sum(len(b) for b in problem.batches if b.direct.static and b.direct.declaration.of_kind("matched"))
    enough = rows >= _ROWS_PER_COEFFICIENT * len(problem.unknowns)
    if not (problem.unknowns.free_forms and enough) or is_exact(problem, best.loss):
        return problem, best
    freed = problem.with_estimated_sides()
    result = refine(freed, best.here)
    usable = result.converged and solve_all(problem, problem.moved(best.here, result.values), thorough=False).solved
    job.note("estimated right-hand sides", "converged" if usable else "not used", result.loss, result.iterations)
    return (freed, result) if usable else (problem, best)
