"""The search: rules propose starts, each descends on a sample of the trials, and the best goes on to all of them."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ioc_models.errors import ModelError
from ioc_models.kkt_residual.stationarity import with_best_multipliers
from ioc_models.outer.continuation import Attempt
from ioc_models.outer.distance import ROUGH
from ioc_models.outer.loop import Stop
from ioc_models.problem.inverse import InverseProblem, Point
from ioc_models.problem.residuals import is_exact
from ioc_models.record import Record
from ioc_models.starts.descents import descended, descents
from ioc_models.starts.first import FirstStarts, sample_of
from ioc_models.starts.given import as_start, point_of, values_from
from ioc_models.starts.rule import BARRIER, LOOSE, PLAIN, Proposal, Rule, SearchState, has_kinks
from ioc_models.starts.seating import reseated, seated
from ioc_models.starts.transfer import on_grids, regridded_problem
from ioc_solvers import Array
from ioc_solvers.interrupts import TimeLimitError


@dataclass(frozen=True)
class Stopping:
    """When a search has its answer, short of a fit that is exact or leaves only noise.

    Where only weights are unknown, two starts that agree suffice. Elsewhere a plateau can catch many starts, so
    `agreeing` must, and the rules that repeat must also have had a round without gain.
    """

    same: float = 1e-3  # losses that differ by less than this fraction belong to the same fit
    agreeing: int = 3
    poor: float = 0.01  # of the total sum of squares
    rounds_if_poor: int = 3
    unsolved_rounds: int = 4
    samples: int = 8  # with fewer in a trial, residuals look like noise whatever the fit
    grid_after: int = 2  # starts without an answer, after which the grid is suspected
    grid_error: float = 0.15  # of the loss
    few_pieces: int = 15  # that are halved if no start had a solution


@dataclass(frozen=True, eq=False)
class Outcome:
    """Without a `best`, `unsolved` is the evidence."""

    problem: InverseProblem
    best: Attempt | None
    unsolved: Point
    agreed: bool = False
    timed_out: bool = False
    provisional: bool = False  # it ended early, since the error of its grid may hide that this is the answer


def name_of(rule: object) -> str:
    """ClosedForm is "closed form" in the record."""
    name: str = getattr(rule, "__name__", type(rule).__name__)
    return "".join(f" {c.lower()}" if c.isupper() else c for c in name).replace("_", " ").strip()


def _starts_of(rule: Rule, search: SearchState) -> Iterator[Proposal]:
    proposed = rule(search)
    for start in [proposed] if as_start(proposed) else proposed or ():
        if isinstance(start, Mapping | pd.Series):
            yield search.start_at(values_from(search.first, dict(start.items())), LOOSE)
        elif given := as_start(start):
            yield Proposal(search.problem, point_of(search.first, given), PLAIN)
        elif isinstance(start, Proposal):
            yield start
        else:
            raise ModelError(f"The start rule {name_of(rule)!r} gave {start!r}. Yield mappings from names to values.")


class CoarseMeshError(Exception):
    """No start has a solution, perhaps because the mesh lets the agent cheat between its nodes."""


class Driver:
    def __init__(
        self, rules: Sequence[Rule], budget: int, seed: int, record: Record, *, patient: bool = False, workers: int = 1
    ) -> None:
        """Unless `patient`, it ends early where the grid's own error is large."""
        self._rules, self._budget, self._seed, self._record = rules, budget, seed, record
        self._stopping, self._workers = Stopping(), workers
        self._patient, self._provisional = patient, False
        self._grid_tested: Attempt | None = None
        self._unsolved: Point | None = None

    def _attempt(self, search: SearchState, name: str, start: Proposal) -> None:
        self._weigh(search, name, start, descended(search, start))

    def _weigh(self, search: SearchState, name: str, start: Proposal, attempt: Attempt) -> None:
        best, same = search.incumbent and search.incumbent.descent, self._stopping.same
        result = attempt.descent
        if np.isinf(result.loss):
            self._unsolved = result.here if result.stop is Stop.TIME else self._unsolved or result.here
        elif not best or result.loss < best.loss * (1 - same):
            search.incumbent, search.agreeing = attempt, 1
            result = reseated(attempt.problem, result)
            search.incumbent = Attempt(attempt.problem, result)
        elif result.loss <= best.loss * (1 + same):
            search.agreeing += start.independent
            # On a tie the earlier start wins, since a far one may end whole turns away.
            if (not result.settled, result.loss * (1 + 1e-5)) < (not best.settled, best.loss):
                search.incumbent = attempt
        lost = np.isinf(result.loss) and result.stop is not Stop.TIME
        self._record.note(
            name, "some trial has no minimum there" if lost else result.stop.value, result.loss, result.iterations
        )
        if result.stop is Stop.TIME:
            raise TimeLimitError

    def _has_answer(self, search: SearchState) -> bool:
        if search.incumbent is None:
            return False
        problem, best = search.problem, search.incumbent.descent
        if is_exact(problem, best.loss) or (
            best.settled and search.agreeing > 1 and problem.unknowns.linear.all() and not search.has_branches
        ):
            return True
        dense = all(len(batch.recording.phase) >= self._stopping.samples * len(batch) for batch in problem.batches)
        dense |= bool(problem.unknowns.linear.all()) and all(batch.direct.needs_no_tether for batch in problem.batches)
        return best.settled and (dense or search.agreeing > 1 or search.round > 0) and search.leaves_only_noise()

    def _blames_grid(self, search: SearchState) -> bool:
        directs, best = [experiment.direct for experiment in search.problem.experiments], search.incumbent
        if best is None:
            if all(
                d.refines and len(d.mesh or ()) <= self._stopping.few_pieces and not d.undecided_steps for d in directs
            ):
                raise CoarseMeshError
            return False
        if self._patient or best is self._grid_tested or not any(d.refines or d.undecided_steps for d in directs):
            return False
        others, self._grid_tested = [d.continuous() if d.undecided_steps else d.halved() for d in directs], best
        other, there = on_grids(best.problem, best.descent.here, others)
        return there.solved and abs(other.loss_at(there) / best.descent.loss - 1) > self._stopping.grid_error

    def _search(self, search: SearchState, given: Point | None) -> None:
        """A `given` start does not count towards the budget."""
        if given:
            self._attempt(search, "your start", Proposal(search.problem, given, PLAIN))
            if self._has_answer(search):
                return
        tried = idle = 0
        for search.round in itertools.count():
            before, spent = None, tried
            for rule in self._rules:
                repeats = getattr(rule, "repeats", False)
                before = search.least_loss if before is None and repeats else before
                starts = _starts_of(rule, search) if search.round == 0 or repeats else ()
                with closing(descents(search, starts, self._workers)) as attempts:
                    for start, attempt in attempts:
                        self._weigh(search, name_of(rule), start, attempt)
                        tried += 1
                        if tried == self._budget or self._has_answer(search):
                            return
                        if tried >= self._stopping.grid_after and self._blames_grid(search):
                            self._provisional = True
                            return
            if search.incumbent is None and search.round == 0:
                # IPOPT gets past what stops Newton's method, and can tell that a trial is infeasible.
                self._attempt(search, "IPOPT", Proposal(search.problem, search.first.better_solved(ROUGH), PLAIN))
            if search.incumbent and search.incumbent.descent.settled and search.leaves_only_noise():
                return
            idle = idle + 1 if before is None or search.least_loss >= before * (1 - self._stopping.same) else 0
            poor = search.least_loss > self._stopping.poor * search.problem.total_squares
            enough = (
                idle >= (self._stopping.rounds_if_poor if poor else 1) and search.agreeing >= self._stopping.agreeing
            )
            hopeless = search.incumbent is None and search.round + 1 == self._stopping.unsolved_rounds
            if tried == spent or hopeless or enough:
                return

    def _on_all_trials(self, problem: InverseProblem, sample: Attempt, places: list[Array]) -> Attempt:
        batches = [replace(b, owner_scale=few.owner_scale) for b, few in zip(problem.batches, sample.problem.batches)]
        problem, found = replace(problem, batches=batches), sample.descent
        start = with_best_multipliers(problem, found.values)
        states = [whole.with_trials(some, part) for whole, some, part in zip(start.states, places, found.here.states)]
        kinked = has_kinks(problem) and not is_exact(sample.problem, found.loss)
        way = replace(BARRIER, stages=BARRIER.stages[1:]) if kinked else PLAIN
        result = way.descend(problem, seated(problem, Point(found.values, states))).descent
        result = reseated(problem, result) if np.isfinite(result.loss) else result
        self._record.note("all trials", result.stop.value, result.loss, result.iterations)
        return Attempt(problem, result)

    def _by_sample(self, search: SearchState, few: SearchState, places: list[Array], start: Point | None) -> bool:
        """Whether the sample's search stands for all trials, as it does if they fit as the sample does."""
        problem, sample = search.problem, few.problem
        self._search(few, start and problem.take(start, places)[1])
        self._unsolved = None
        whole = few.incumbent and self._on_all_trials(problem, few.incumbent, places)
        if not whole or np.isinf(whole.descent.loss):
            return False
        search.incumbent, search.agreeing = whole, 1
        if whole.descent.stop is Stop.TIME:
            raise TimeLimitError
        alike = whole.descent.loss / problem.degrees_of_freedom < 2 * few.least_loss / sample.degrees_of_freedom
        stands = whole.descent.settled and (search.leaves_only_noise() or (alike and not few.leaves_only_noise()))
        stands |= self._provisional
        search.agreeing = few.agreeing if stands else 1
        return stands

    def run(self, first: FirstStarts, start: Point | None) -> Outcome:
        sample, places = sample_of(first.problem)
        search = SearchState(first, np.random.default_rng(self._seed))
        few = search if sample is first.problem else SearchState(FirstStarts(sample), search.random)
        try:
            if few is search or not self._by_sample(search, few, places, start):
                self._search(search, start)
        except CoarseMeshError:
            problem, directs = first.problem, [experiment.direct.halved() for experiment in first.problem.experiments]
            self._record.note("finer mesh", " and ".join(str(direct.mesh) for direct in directs))
            problem, self._unsolved = regridded_problem(problem, problem.guess, directs), None
            return self.run(FirstStarts(problem), start and with_best_multipliers(problem, start.values))
        except TimeLimitError:
            latest = few.incumbent.descent.here if few.incumbent else self._unsolved or start or first.closed_form
            return Outcome(
                first.problem,
                search.incumbent,
                latest if few is search else with_best_multipliers(first.problem, latest.values),
                timed_out=True,
            )
        return Outcome(
            first.problem,
            search.incumbent,
            search.incumbent.descent.here if search.incumbent else self._unsolved or start or first.closed_form,
            agreed=search.agreeing > 1,
            provisional=self._provisional,
        )
