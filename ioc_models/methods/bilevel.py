"""The nested problem: the NLP solver moves the unknowns, and every trial is solved at each of its steps."""

from dataclasses import dataclass, replace

import numpy as np

from ioc_models.formulation.program import Program
from ioc_models.inner.minima import cheapest
from ioc_models.inner.solves import solve_start
from ioc_models.methods.method import Estimate, Job, failure_of
from ioc_models.methods.one_level import polished
from ioc_models.outer.distance import Distance, estimate_own_values, refine
from ioc_models.outer.loop import Step
from ioc_models.problem.inverse import InverseProblem, Point
from ioc_models.problem.quadratic import Quadratic, Secant
from ioc_models.problem.residuals import significant_rise
from ioc_solvers import Array
from ioc_solvers.arrays import positive_or
from ioc_solvers.interrupts import TimeLimitError

# Newton's last step is taken, so this solves a long outer step to 1e-8. Short ones get full precision.
_INNER = 1e-4


class _Outer:
    """The loss, its exact gradient and a Gauss-Newton Hessian. Inner solves start from the last accepted point."""

    def __init__(self, problem: InverseProblem, start: Point) -> None:
        # The program adds the penalties itself.
        self._problem = replace(problem, restrictions=problem.restrictions.undeclared())
        self._distance = Distance(self._problem, loosest=_INNER)
        self.accepted, self.model = start, self._distance.quadratic(start)
        self.lowest = (self.model.loss + problem.restrictions.penalty(start.values), start)
        self._restrictions = problem.restrictions
        self._secant = Secant(len(start.values))
        self._tried: tuple[Array, Point, float] = (start.values, start, self.model.loss)

    def value(self, x: Array) -> float:
        if not np.array_equal(x, self._tried[0]):
            point, loss = self._distance.move(self.accepted, Step(x.copy(), np.ones(len(x)), x))
            if np.isfinite(loss) and any(batch.estimated for batch in self._problem.batches):
                inner = estimate_own_values(self._problem, point)
                point, loss = inner.here, inner.loss
            self._tried = (x.copy(), point, loss)
        return self._tried[2] if np.isfinite(self._tried[2]) else np.nan

    def _model_at(self, x: Array) -> Quadratic:
        if not np.isnan(self.value(x)) and self._tried[1] is not self.accepted:
            self.accepted = self._tried[1]
            self.model = self._secant.corrected(self.accepted.values, self._distance.quadratic(self.accepted))
            total = self.model.loss + self._restrictions.penalty(x)
            if total < self.lowest[0] and self._restrictions.allows(x):
                self.lowest = (total, self.accepted)
        return self.model

    def gradient(self, x: Array) -> Array:
        return 2 * self._model_at(x).gradient

    def hessian(self, x: Array) -> Array:
        gram = self._model_at(x).gram
        return np.asarray(2 * (gram + 1e-11 * np.diag(np.diag(gram))))


def on_cheapest(problem: InverseProblem, point: Point) -> Point | None:
    """The point with each trial moved to a cheaper minimum, if the search of `solve` finds one for any."""
    states = [cheapest(b, s, problem.unknowns.settings) for b, s in zip(problem.batches, point.states)]
    return None if all(new is old for new, old in zip(states, point.states)) else Point(point.values, states)


@dataclass(frozen=True)
class Bilevel:
    """With `cheapest`, the agent is held to the cheapest minimum that a search finds, not the one nearest the data.

    That is the default except with states and controls, where the search is a single slow solve.
    `presolve` allows a choice among starts. `polish` allows Gauss-Newton steps after the solver, and that default.
    """

    cheapest: bool | None = None
    presolve: bool = True
    polish: bool = True

    def estimate(self, job: Job) -> Estimate:
        start = (
            job.best_solved_start(_INNER)
            if self.presolve
            else solve_start(job.problem, job.start or job.first.closed_form, tolerance=_INNER)
        )
        if not start.solved:
            return Estimate(job.problem, start, stationary=False, nearest=True)
        estimate = solve_nested(job, start, polish=self.polish)
        usually = self.polish and not any(batch.direct.has_dynamics for batch in job.problem.batches)
        for _ in range(3 if (usually if self.cheapest is None else self.cheapest) else 0):
            cheaper = on_cheapest(job.problem, estimate.point)
            if cheaper is None:
                break
            job.record.note("search for cheaper minima", "found some")
            estimate = replace(solve_nested(job, cheaper, polish=self.polish), held_to_cheapest=True)
        return estimate


def solve_nested(job: Job, start: Point, *, polish: bool) -> Estimate:
    problem, values = job.problem, start.values
    if any(batch.estimated for batch in problem.batches):
        start = estimate_own_values(problem, start).here
    outer = _Outer(problem, start)
    lengths, dead = outer.model.column_scales(problem.unknowns.scale_groups)
    # One scaled unit of any unknown moves the predictions by at most about one spread.
    scale = np.where(dead, positive_or(np.abs(values)), np.sqrt(problem.total_squares) / lengths)
    scale = np.minimum(scale, np.where(problem.unknowns.linear, np.inf, positive_or(np.abs(values), np.inf)))
    scale = np.minimum(scale, positive_or(problem.restrictions.upper - problem.restrictions.lower, np.inf))
    program = Program(problem.unknowns.names, values, scale, problem.restrictions)
    program.fix_free_scales(problem, values, scale)
    # The loss near its least value sets the tolerance, so that precise data get a precise answer.
    built = program.build(max(outer.model.loss, 1e-6 * problem.total_squares), dense=True)
    try:
        solution = job.run(replace(built.nlp, external=outer), built.start, "bilevel")
    finally:
        job.latest = outer.lowest[1]
    outer.gradient(solution.iterate.x)
    if solution.status == "stopped":
        raise TimeLimitError
    estimate = Estimate(problem, outer.accepted, stationary=False, nearest=True, failure=failure_of(solution))
    if solution.status == "limit" or not polish:
        return estimate
    if outer.lowest[0] < problem.loss_at(estimate.point) - significant_rise(problem, outer.lowest[0]):
        # The barrier can push a limit off the trajectories, onto a plateau from which nothing pulls it back.
        return polished(job, replace(estimate, point=outer.lowest[1]))
    # A solver that stops because the loss no longer falls has not shown that this is a minimum.
    settled = refine(problem, estimate.point, precision=1e-6, iterations=1).iterations == 0
    return estimate if settled and not problem.has_inequalities else polished(job, estimate)
