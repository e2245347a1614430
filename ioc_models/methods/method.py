"""What a method is handed, and what it hands back."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

import pandas as pd

from ioc_models.formulation.single_level import SingleLevel
from ioc_models.inner.solves import solve_start
from ioc_models.outer.loop import Descent, Stop
from ioc_models.problem.inverse import InverseProblem, Point
from ioc_models.record import Record, traced_names
from ioc_models.starts.first import FirstStarts
from ioc_solvers import Ipopt, Iterate, Nlp, Solution, Solver
from ioc_solvers.interrupts import TimeLimitError
from ioc_solvers.newton import TOLERANCE
from ioc_solvers.nlp import Iteration

type Callback = Callable[[pd.Series[float]], object]


@dataclass(frozen=True, eq=False)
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
    agreed: bool = False  # an independent start reached it too
    timed_out: bool = False
    provisional: bool = False  # the search is to go on, unless a better grid leaves only noise
    held_to_cheapest: bool = False  # trials were moved off their recordings' minima, so a large error is the finding

    @property
    def loss(self) -> float:
        return self.problem.loss_at(self.point)


@dataclass
class Job:
    """One fit in progress. `start` is the user's, and `warm` says that it came with trajectories.

    `latest` is the answer if the time runs out.
    """

    first: FirstStarts
    chosen_solver: Solver | None = None
    record: Record = field(default_factory=Record)
    start: Point | None = None
    warm: bool = False
    latest: Point | None = None
    patient: bool = False  # a search does not end provisionally
    workers: int = 1  # descents of a search that may run at once
    trusted: bool = False  # the start only descends
    has_final_grid: bool = False  # that of an earlier fit
    callback: Callback | None = None

    @property
    def problem(self) -> InverseProblem:
        return self.first.problem

    @property
    def solver(self) -> Solver:
        return self.chosen_solver or Ipopt()

    def best_solved_start(self, tolerance: float = TOLERANCE) -> Point:
        """The user's start if it can be solved, or else the better of the closed form and equal shares."""
        if self.start is not None:
            if (point := solve_start(self.problem, self.start, tolerance=tolerance)).solved:
                return point
            self.record.note("your start", "some trial has no minimum there")
        return self.first.better_solved(tolerance)

    def note_descent(self, name: str, result: Descent[Point]) -> None:
        self.record.note(name, result.stop.value, result.loss, result.iterations)
        self.latest = result.here
        if result.stop is Stop.TIME:
            raise TimeLimitError

    def run(self, nlp: Nlp, start: Iterate, name: str) -> Solution:
        """One call of the solver, as a row of the record."""
        unknowns, trace = self.problem.unknowns, list[list[float]]()

        def observe(now: Iteration) -> bool:
            values = unknowns.to_original @ now.x[: len(unknowns)]
            trace.append([now.cost, now.infeasibility, now.stationarity, now.seconds, *values.tolist()])
            if self.callback is None:
                return False
            return bool(
                self.callback(pd.Series([len(trace) - 1, *trace[-1]], ["iteration", *traced_names(unknowns.names)]))
            )

        solution = self.solver.solve(replace(nlp, observer=observe), start)
        self.record.note_solution(name, solution, trace)
        return solution

    def solve(self, single_level: SingleLevel, name: str) -> tuple[Point, Solution]:
        """The last stage that succeeded."""
        built, solutions = single_level.build(), list[Solution]()
        for stage, nlp in built.stages(single_level.complementarity):
            solutions.append(self.run(nlp, solutions[-1].iterate if solutions else built.start, name + stage))
            if solutions[-1].status == "stopped":
                self.latest = single_level.read(solutions[-1].iterate.x)
                raise TimeLimitError
            if solutions[-1].status != "solved":
                break
        solution = next((s for s in reversed(solutions) if s.status == "solved"), solutions[-1])
        point = single_level.read(solution.iterate.x)
        self.latest = point if solution.status == "solved" else self.latest
        return point, solution


class Method(Protocol):
    def estimate(self, job: Job) -> Estimate: ...


def failure_of(solution: Solution) -> str | None:
    if solution.status == "solved":
        return None
    return (
        f"The solver stopped after {solution.iterations} iterations: {solution.message}. Leave out the method so that "
        "the default tries other starts, pass a better start=, or raise max_iter."
    )
