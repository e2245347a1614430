"""The default method: start rules under one driver, and more effort only while the result is not convincing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ioc_models import caps
from ioc_models.errors import DataError, ModelError
from ioc_models.inner.sensitivity import summed
from ioc_models.inner.solves import solve_all, solve_start
from ioc_models.kkt_residual.stationarity import with_best_multipliers
from ioc_models.methods.method import Estimate, Job
from ioc_models.methods.vertices import first_vertices, on_vertices
from ioc_models.outer.distance import ROUGH, refine
from ioc_models.outer.limits import release_unreached
from ioc_models.outer.loop import Descent
from ioc_models.outer.marginal import with_shrinkage
from ioc_models.outer.polyhedra import is_inverse_linear_program
from ioc_models.problem.inverse import InverseProblem, Point
from ioc_models.problem.pooling import in_common, is_pooled, wide_population
from ioc_models.problem.population import Population
from ioc_models.problem.residuals import is_exact, serial_correlation
from ioc_models.problem.uniqueness import check_theorem
from ioc_models.problem.values import allowed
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
from ioc_models.starts.first import FirstStarts
from ioc_models.starts.rule import Rule
from ioc_models.starts.seating import seated

# From here on, the bias of matched right-hand sides outweighs the variance of estimating them.
_ROWS_PER_COEFFICIENT = 20
_LEAST_GROUPS = 3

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

    A rule is a function of the search so far, which yields mappings with some or all of the unknowns, or `Start`s.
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

    def _driver(self, job: Job, patient: bool) -> Driver:
        return Driver(self.starts, self.budget, self.seed, job.record, patient=patient, workers=job.workers)

    def estimate(self, job: Job) -> Estimate:
        if job.problem.geometry and not check_theorem(job.problem.geometry, noise=0.0).ok:
            # No effort can make this cost unique. The closed form serves as the evidence.
            return Estimate(job.problem, job.first.closed_form, stationary=False, nearest=False)
        if is_pooled(job.problem):
            return self._pooled(job)
        if is_inverse_linear_program(job.problem) and (start := first_vertices(job)).solved:
            return on_vertices(job, start, self.seed)
        if job.trusted and job.start and (start := solve_start(job.problem, job.start, tolerance=ROUGH)).solved:
            result = refine(job.problem, start, precision=1e-2)
            job.note_descent("your start", result)
            if result.settled:
                point = release_unreached(job.problem, result.here, refit=True)
                return Estimate(job.problem, point, stationary=False, nearest=True)
        job.has_final_grid = False
        outcome = self._driver(job, job.patient).run(job.first, job.start)
        if outcome.best is None or outcome.timed_out:
            problem, point = (
                (outcome.best.problem, outcome.best.descent.here)
                if outcome.best
                else (outcome.problem, outcome.unsolved)
            )
            return Estimate(problem, point, stationary=False, nearest=True, timed_out=outcome.timed_out)
        job.latest = outcome.best.descent.here if outcome.problem is job.problem else None
        problem, best = _with_sides(job, outcome.best.problem, outcome.best.descent)
        estimate = Estimate(problem, release_unreached(problem, best.here, refit=True), stationary=False, nearest=True)
        if not (best.settled or outcome.provisional):
            return replace(
                estimate,
                failure=f"No start converged. The best {best.stop.value}, at a loss of {best.loss:.4g}. Some unknown "
                "may be running off to infinity, or to a value where the direct problem has no minimum: bound it, or "
                "fix it. Check the data's units too.",
            )
        return replace(estimate, agreed=outcome.agreed, provisional=outcome.provisional)

    def _pooled(self, job: Job) -> Estimate:
        """The search is for values that all groups have in common. From there, each goes its own way."""
        problem = job.problem
        if problem.restrictions.population and job.start:
            start = seated(problem, job.start)
            result = refine(problem, start) if start.solved else None
            return Estimate(problem, result.here if result else start, stationary=False, nearest=True)
        common, places = in_common(problem)
        given = job.start and with_best_multipliers(
            common, allowed(common, np.bincount(places, job.start.values) / np.bincount(places))
        )
        outcome = self._driver(job, patient=True).run(FirstStarts(common), given)
        found = outcome.best.descent.here if outcome.best else outcome.unsolved
        point, searched = (
            Point(found.values[places], found.states),
            outcome.best.problem if outcome.best else outcome.problem,
        )
        batches = [replace(new, index=old.index) for old, new in zip(problem.batches, searched.batches)]
        experiments = [replace(experiment, common=False) for experiment in searched.experiments]
        problem, values = replace(problem, experiments=experiments, batches=batches), point.values.copy()
        if outcome.best is None or outcome.timed_out:
            return Estimate(problem, point, stationary=False, nearest=True, timed_out=outcome.timed_out)
        known = wide_population(problem, values)
        values[known.positions] = known.values(known.centre)
        start = solve_all(problem, problem.moved(point, values))
        estimate = Estimate(problem, start, stationary=False, nearest=True, agreed=outcome.agreed)
        return shrunk(job, estimate, known) if start.solved else estimate


def shrunk(job: Job, estimate: Estimate, population: Population) -> Estimate:
    if population.groups < _LEAST_GROUPS:
        raise DataError(
            f"pool=True needs at least {_LEAST_GROUPS} groups to tell how they differ, and the data have "
            f"{population.groups}. Leave it out, or pass an earlier fit as population=."
        )
    problem, result = with_shrinkage(estimate.problem, estimate.point, population)
    job.record.note("population", result.stop.value, result.loss, result.iterations)
    return replace(estimate, problem=problem, point=result.here)


def _with_sides(job: Job, problem: InverseProblem, best: Descent[Point]) -> tuple[InverseProblem, Descent[Point]]:
    """Noise in matched right-hand sides biases a static fit. Estimating them removes that, for more variance."""
    rows = sum(len(b) for b in problem.batches if b.direct.static and b.direct.declaration.of_kind("matched"))
    if rows < _ROWS_PER_COEFFICIENT * len(problem.unknowns) or is_exact(problem, best.loss):
        return problem, best
    freed = problem.with_estimated_sides()
    result = refine(freed, best.here)
    move, model = result.values - best.values, result.model or summed(freed, result.here)[0]
    # Rows that resemble their neighbours, as the samples of one recording do, count for less.
    alike = np.clip(serial_correlation(problem, best.here), 0, 0.999)
    variance = result.loss / freed.degrees_of_freedom * (1 + alike) / (1 - alike)
    matters = bool(problem.unknowns.free_forms) or move @ model.gram @ move > variance
    usable = matters and result.settled
    usable = usable and solve_all(problem, problem.moved(best.here, result.values), thorough=False).solved
    job.record.note(
        "estimated right-hand sides", result.stop.value if usable else "not used", result.loss, result.iterations
    )
    return (freed, result) if usable else (problem, best)
