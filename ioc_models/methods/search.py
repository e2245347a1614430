"""The default method: start rules under one driver, and more effort only while the result is not convincing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ioc_models import caps
from ioc_models.errors import ModelError
from ioc_models.inner.solves import solve_all
from ioc_models.methods.method import Estimate, Job
from ioc_models.outer.distance import refine
from ioc_models.outer.limits import release_unreached
from ioc_models.outer.loop import Descent
from ioc_models.problem.inverse import InverseProblem, Point
from ioc_models.problem.residuals import is_exact
from ioc_models.problem.uniqueness import check_theorem
from ioc_models.starts import (
    Branches,
    ClosedForm,
    EqualShares,
    Frequencies,
    Locations,
    Magnitudes,
    Plateaus,
    Retethered,
    Scatter,
)
from ioc_models.starts.driver import Driver
from ioc_models.starts.rule import Rule

# From here on, the bias of matched right-hand sides outweighs the variance of estimating them.
_ROWS_PER_COEFFICIENT = 20

RULES: tuple[Rule, ...] = (
    ClosedForm(),
    EqualShares(),
    Frequencies(),
    Locations(),
    Branches(),
    Magnitudes(),
    Plateaus(),
    Retethered(),
    Scatter(),
)


@dataclass(frozen=True)
class Search:
    """The default method. The rules in `starts` take turns, until the fit is found or `budget` starts are spent.

    A rule is a function of the search so far, which yields mappings with some or all of the unknowns.
    """

    starts: Sequence[Rule] = RULES
    budget: int = 40
    seed: int = 0

    def __post_init__(self) -> None:
        rules = tuple(self.starts) if isinstance(self.starts, Sequence) else ()
        if not rules or not all(callable(rule) and not isinstance(rule, type) for rule in rules):
            raise ModelError(
                "starts takes a list of rules, such as [ioc.starts.ClosedForm(), my_rule]. For plain values, use "
                f"ioc.fit(..., start=...). It was given {self.starts!r}."
            )
        object.__setattr__(self, "starts", rules)
        caps.whole_number("budget", self.budget, 1, caps.RUNS)
        caps.whole_number("seed", self.seed, 0, 2**63)

    def estimate(self, job: Job) -> Estimate:
        if job.problem.geometry and not check_theorem(job.problem.geometry, noise=0.0).ok:
            # No effort can make this cost unique. The closed form serves as the evidence.
            return Estimate(job.problem, job.first.closed_form, stationary=False, nearest=False)
        outcome = Driver(self.starts, self.budget, self.seed, job.record).run(job.first, job.start)
        if outcome.best is None or outcome.timed_out:
            problem, point = (
                (outcome.best.problem, outcome.best.descent.here) if outcome.best else (job.problem, outcome.unsolved)
            )
            return Estimate(problem, point, stationary=False, nearest=True, timed_out=outcome.timed_out)
        job.latest = outcome.best.descent.here
        problem, best = _with_sides(job, outcome.best.problem, outcome.best.descent)
        estimate = Estimate(problem, release_unreached(problem, best.here, refit=True), stationary=False, nearest=True)
        if not best.settled:
            return replace(
                estimate,
                failure=f"No start converged. The best {best.stop.value}, at a loss of {best.loss:.4g}. Some unknown "
                "may be running off to infinity, or to a value where the direct problem has no minimum: bound it, or "
                "fix it. Check the data's units too.",
            )
        return replace(estimate, agreed=outcome.agreed)


def _with_sides(job: Job, problem: InverseProblem, best: Descent[Point]) -> tuple[InverseProblem, Descent[Point]]:
    """Noise in matched right-hand sides biases a free-form cost. Estimating them removes that, for more variance."""
    rows = sum(len(b) for b in problem.batches if b.direct.static and b.direct.declaration.of_kind("matched"))
    enough = rows >= _ROWS_PER_COEFFICIENT * len(problem.unknowns)
    if not (problem.unknowns.free_forms and enough) or is_exact(problem, best.loss):
        return problem, best
    freed = problem.with_estimated_sides()
    result = refine(freed, best.here)
    usable = result.settled and solve_all(problem, problem.moved(best.here, result.values), thorough=False).solved
    job.record.note(
        "estimated right-hand sides", result.stop.value if usable else "not used", result.loss, result.iterations
    )
    return (freed, result) if usable else (problem, best)
