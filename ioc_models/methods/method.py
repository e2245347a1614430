"""What a method is handed, and what it hands back."""

import time
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from ioc_models.inverse.problem import InverseProblem, Point
from ioc_models.numerics.closed_form import closed_form
from ioc_models.numerics.descent import Descent
from ioc_models.numerics.forward import solve_start
from ioc_models.numerics.refinement import ROUGH, refine
from ioc_models.numerics.shape_rules import ShapeRules, with_shape_rules
from ioc_models.numerics.starts import equal_shares
from ioc_models.numerics.stationarity import StationarityResidual
from ioc_solvers import Array, Ipopt, Solution, Solver
from ioc_solvers.newton import TOLERANCE

if TYPE_CHECKING:
    from ioc_models.formulation.posed import Posed


@dataclass(frozen=True)
class Step:
    """One line of a fit's record. `seconds` includes `solver_seconds`."""

    name: str
    outcome: str
    loss: float = np.nan
    iterations: int = 0
    seconds: float = 0.0
    solver: str = ""
    solver_seconds: float = 0.0


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """A method's answer, before verification.

    With `stationary`, the method chose these trajectories, and they are judged as they are. Otherwise they only
    start the direct solves. With `nearest`, it minimised the distance to the data.
    """

    problem: InverseProblem
    point: Point
    stationary: bool
    nearest: bool
    failure: str | None = None
    notes: tuple[str, ...] = ()
    unlimited: tuple[str, ...] | None = None  # unknowns that fit as well at any size, if the method has looked
    held_to_cheapest: bool = False  # trials were moved off their recordings' minima, so a large error is the finding


@dataclass
class Job:
    """One fit in progress. `start` is the user's, and `warm` says that it came with trajectories."""

    problem: InverseProblem
    chosen_solver: Solver | None = None
    start: Point | None = None
    warm: bool = False
    steps: list[Step] = field(default_factory=list)
    clock: float = field(default_factory=time.perf_counter)

    @property
    def solver(self) -> Solver:
        return self.chosen_solver or Ipopt()

    def apply(self, rules: ShapeRules) -> None:
        """Settles the scale and the shape of a free-form cost, which takes the closed form anyway."""
        if self.problem.unknowns.free_forms:
            self.problem, self.closed_form = with_shape_rules(self.problem, rules)

    @cached_property
    def closed_form(self) -> Point:
        return closed_form(self.problem, self.problem.guess)

    def at_recordings(self, values: Array) -> Point:
        """The recorded trajectories, with the multipliers that suit these values."""
        with np.errstate(all="ignore"):
            return StationarityResidual(self.problem, self.problem.at_recordings(values)).point(values)

    @cached_property
    def neutral(self) -> Point:
        """The closed form for the dynamics, and equal shares for the cost."""
        return self.at_recordings(equal_shares(self.problem, self.closed_form.values, self.problem.guess))

    def best_solved_start(self, tolerance: float = TOLERANCE) -> Point:
        """The user's start if it can be solved, or else the better of the closed form and equal shares."""
        if self.start is not None:
            if (point := solve_start(self.problem, self.start, tolerance=tolerance)).solved:
                return point
            self.note("your start", "some trial has no minimum there")
        starts = (self.closed_form, self.neutral)
        points = [solve_start(self.problem, start, thorough=False, tolerance=tolerance) for start in starts]
        return min(points, key=lambda point: self.problem.loss_at(point) if point.solved else np.inf)

    def rough_loss(self) -> float:
        """About the least loss near these recordings."""
        start = self.best_solved_start(ROUGH)
        return refine(self.problem, start, precision=1.0, iterations=15).loss if start.solved else np.inf

    def note(
        self, name: str, outcome: str, loss: float = np.nan, iterations: int = 0, solver: str = "", seconds: float = 0.0
    ) -> None:
        now = time.perf_counter()
        self.steps.append(Step(name, outcome, float(loss), iterations, now - self.clock, solver, seconds))
        self.clock = now

    def note_descent(self, name: str, result: Descent[Point]) -> None:
        self.note(name, "converged" if result.converged else "stopped", result.loss, result.iterations)

    def note_solution(self, name: str, solution: Solution) -> None:
        outcome = solution.status if solution.status == "solved" else solution.message
        self.note(name, outcome, solution.cost, solution.iterations, solution.solver, solution.seconds)

    def solve(self, posed: "Posed", name: str) -> tuple[Point, Solution]:
        solution = posed.build().solve(self.solver)
        self.note_solution(name, solution)
        return posed.read(solution.iterate.x), solution


class Method(Protocol):
    def estimate(self, job: Job) -> Estimate: ...


def failure_of(solution: Solution) -> str | None:
    if solution.status == "solved":
        return None
    return (
        f"The solver stopped after {solution.iterations} iterations: {solution.message}. Leave out the method so that "
        "the default tries other starts, pass a better start=, or raise max_iter."
    )
