"""The search for the best fit: which starts to try, and when the result is convincing."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ioc_models.inverse.magnitudes import by_magnitudes
from ioc_models.inverse.problem import Batch, InverseProblem, Point, State
from ioc_models.methods.method import Estimate, Job
from ioc_models.numerics.closed_form import closed_form
from ioc_models.numerics.descent import Descent
from ioc_models.numerics.forward import follow, solve_start
from ioc_models.numerics.refinement import ROUGH, refine
from ioc_models.numerics.residuals import is_exact, serial_correlation
from ioc_models.numerics.starts import equal_shares, scattered
from ioc_models.numerics.unknown_limits import tightest_limits
from ioc_models.numerics.valleys import Valley, find_valley, may_have_valleys
from ioc_solvers import Array, Ipopt

if TYPE_CHECKING:
    from ioc_models.numerics.placement import Obstacles

_RANDOM_STARTS = 12
_HOPS = 8  # starts near the best fit, in a row, that must fail to improve it
# Residuals with less correlation from sample to sample are noise, which no other start can lower.
_WHITE = 0.2, 0.4  # for many cells and for few
_HOPELESS = 0.1  # a loss above this share of the signal, from both first starts, suggests a guess that is far off
_SAME = 1e-3  # losses that differ by less than this fraction belong to the same fit


def _nearer(batch: Batch, state: State, recorded: State) -> State:
    """For each trial, its minimum or the one reached from its recording, whichever is clearly nearer the data."""
    other = follow(batch, replace(recorded, parameters=state.parameters), 1e-4, iterations=25)
    own, others = batch.squares_by_trial(state), batch.squares_by_trial(other)
    better = np.flatnonzero(other.solved & (others < 0.95 * own))
    return state.with_trials(better, other.take(better)) if better.size else state


def by_one_level(job: Job, start: Point, problem: InverseProblem | None = None) -> Estimate:
    from ioc_models.methods.one_level import solve_one_level  # most fits never need it, so it loads late

    return solve_one_level(job, start, problem)


class Search:
    def __init__(self, job: Job) -> None:
        self.job, self.problem = job, job.problem
        self.static = all(batch.direct.static for batch in job.problem.batches)
        self.best: Descent[Point] | None = None
        self.agreeing = 0  # how many starts have led to the best fit
        self.close_start = False
        self.unsolved: Point | None = None
        self.solved_start: Point | None = None  # the first one
        self.valley: Valley | None = None

    def attempt(self, name: str, start: Point) -> None:
        problem = self.problem
        point = start if start.solved else solve_start(problem, start, thorough=False, tolerance=ROUGH)
        if not point.solved:
            self.unsolved = self.unsolved or point
            self.job.note(name, "some trial has no minimum there")
            return
        self.solved_start, before = self.solved_start or point, problem.loss_at(point)
        self.job.note(name, "solved", before)
        result = self._reseated(self._descend(point))
        self.job.note_descent("Gauss-Newton", result)
        best = self.best
        if best is None or result.loss < best.loss * (1 - _SAME):
            self.best, self.agreeing, self.close_start = result, 1, name == "closed form" and before < 2 * result.loss
        elif result.loss <= best.loss * (1 + _SAME):
            self.agreeing += 1
            # On a tie the earlier start wins, since a far one may end whole turns away.
            if (not result.converged, result.loss * (1 + 1e-5)) < (not best.converged, best.loss):
                self.best = result

    def _descend(self, point: Point) -> Descent[Point]:
        """Once within the noise, it looks whether it is in a valley, where plain steps would wander."""
        problem, known = self.problem, self.best
        if not may_have_valleys(problem, point):
            return refine(problem, point, known=known)
        rough = refine(problem, point, precision=2.0, known=known)
        if known and rough.here is known.here:
            return rough
        if known and rough.loss < 0.5 * known.loss:
            self.valley = None  # beside a poor fit, every unknown looks loose
        if self.valley is None and (known is None or rough.loss < known.loss):
            self.valley = find_valley(problem, lambda: self.solved_start or point, rough.here)
        if self.valley:
            rest = self.valley.descend(rough.here, rough.loss / problem.degrees_of_freedom)
        else:
            rest = refine(problem, rough.here, known=known) if rough.converged else replace(rough, iterations=0)
        return replace(rest, iterations=rough.iterations + rest.iterations)

    def _reseated(self, result: Descent[Point]) -> Descent[Point]:
        """A trial that left its recording's minimum on the way gets another chance at the final values."""
        for _ in range(0 if self.static else 3):
            if self._explains(result) or (self.best and result.here is self.best.here):
                break
            fresh = self.job.at_recordings(result.values).states
            states = [_nearer(*each) for each in zip(self.problem.batches, result.here.states, fresh)]
            if all(new is old for new, old in zip(states, result.here.states)):
                break
            again = self._descend(Point(result.values, states))
            result = replace(again, iterations=result.iterations + again.iterations)
        return result

    def _explains(self, result: Descent[Point]) -> bool:
        problem = self.problem
        if is_exact(problem, result.loss):
            return True
        # Sparse samples are uncorrelated whatever the fit, and so is a miss that is larger than any likely noise.
        dense = all(len(batch.recording.phase) >= 8 * len(batch) for batch in problem.batches)
        plausible = result.converged and dense and result.loss < 0.1 * problem.signal
        limit = np.clip(2 / problem.cells**0.5, *_WHITE)
        return bool(plausible and serial_correlation(problem, result.here) < limit)

    def convincing(self, tried: int) -> bool:
        problem, best = self.problem, self.best
        if best is None:
            return False
        if is_exact(problem, best.loss):
            return True
        if tried == 1 and self.job.start is not None:
            return False
        if self._explains(best):
            return True
        # Both first starts take the same unknowns for the constraints, so they confirm nothing about those.
        shared = not self.static and bool(problem.unknowns.in_equalities.any())
        # The closed form is another estimator. If it was already close, the two confirm each other.
        simple = self.static and problem.unknowns.linear.all() and not problem.has_inequalities
        small = best.loss < 0.01 * problem.signal and not problem.unknowns.limits.any()
        if (simple or small) and self.close_start and best.converged:
            return best.iterations > 0 or tried > 1
        # The worse the fit, the more starts have to agree that it is the best.
        return best.converged and self.agreeing >= 2 + self.poor and tried >= 2 + 3 * (self.poor or shared)

    @property
    def poor(self) -> bool:
        return self.best is None or self.best.loss > 0.02 * self.problem.signal

    def starts(self) -> Iterator[tuple[str, Point]]:
        job = self.job
        yield "closed form", job.closed_form
        if job.start is not None:
            yield "your start", job.start
        if obstacles := self._obstacles(job.neutral.values):
            for values in obstacles.placed(job.neutral.values, self._loss_of_place):
                yield "placed obstacle", job.at_recordings(values)
        yield "equal shares", job.neutral
        unknowns = self.problem.unknowns
        unsized = unknowns.in_cost & ~unknowns.in_equalities & ~unknowns.linear & ~unknowns.guessed
        if unsized.any() and (self.best is None or self.best.loss > _HOPELESS * self.problem.signal):
            values = by_magnitudes(self._loss_with_equal_shares, job.neutral.values, unsized, self.problem.restrictions)
            yield "other magnitudes", closed_form(self.problem, values)
            yield "other magnitudes", job.at_recordings(equal_shares(self.problem, values, values))
        # Two descents that meet have met no plateau, and one NLP can cost as much as dozens of them.
        if not (self.agreeing >= 2 and self.best and self.best.iterations and (self.static or not self.poor)):
            yield "one-level", self._one_level(job.neutral)
        near, far = (scattered(self.problem, job.neutral.values, k, (1.8, s)) for k, s in enumerate((0.6, 1.5)))
        for values in itertools.islice(itertools.chain.from_iterable(zip(near, far)), _RANDOM_STARTS):
            if obstacles and self.best:
                values = np.where(self.problem.unknowns.limits, self.best.values, values)
            yield "random start", job.at_recordings(values)

    @cached_property
    def _sample(self) -> Job:
        """The job on a few trials, which is enough to rank dozens of starts."""
        batches = self.problem.batches
        count = max((200 if self.static else 16) // len(batches), 1)
        return Job(replace(self.problem, batches=[b.take(b.evenly(count)) if len(b) > count else b for b in batches]))

    def _screen(self, values: Array, iterations: int) -> tuple[float, bool]:
        """The sample's loss after a few steps from its recordings, and whether those ended at minima."""
        problem, start = self._sample.problem, self._sample.at_recordings(values)
        point = Point(values, [follow(b, s, 2e-2, iterations) for b, s in zip(problem.batches, start.states)])
        return float(np.nan_to_num(problem.loss_at(point), nan=np.inf)), point.solved

    def _loss_with_equal_shares(self, values: Array) -> float:
        loss, solved = self._screen(equal_shares(self._sample.problem, values, values), 20)
        return loss if solved else np.inf

    def _loss_of_place(self, values: Array) -> float:
        """The KKT residual would be cheaper, but noise in the recordings drowns an obstacle's part in it."""
        loss, solved = self._screen(values, 10)
        return loss if solved else 3 * loss  # it may only be slow to leave the recording

    def _obstacles(self, values: Array) -> "Obstacles | None":
        if not self.problem.unknowns.limits.any():
            return None
        from ioc_models.numerics.placement import Obstacles

        found = Obstacles(self.problem, values)
        return found if found.reach.any() else None

    @contextmanager
    def _briefly(self, iterations: int) -> Iterator[Job]:
        """The job with a solver that gives up early, since its result only starts another descent."""
        limited = replace(self.job, chosen_solver=self.job.chosen_solver or Ipopt(max_iter=iterations, tol=1e-6))
        yield limited
        self.job.clock = limited.clock

    def _one_level(self, start: Point) -> Point:
        # Trajectories that need not be optimal on the way can pass where the nested loss has a ridge or a plateau.
        with self._briefly(80) as job:
            return by_one_level(job, start).point

    def finish_by_bilevel(self) -> None:
        if self.best is None or self.best.converged:
            return
        if any(batch.estimated for batch in self.problem.batches):
            # Each of its steps would hold a descent on the trials' own estimates, as slow as the one that stopped.
            self.attempt("where it stopped", self.best.here)
            return
        from ioc_models.methods.bilevel import solve_nested

        with self._briefly(30) as job:
            point = solve_nested(job, self.best.here).point
        self.attempt("after bilevel", point)

    def explore_valley(self) -> None:
        """Where the data hardly hold an unknown, noise makes basins that lie orders of magnitude apart."""
        valley, lowest = self.valley, self.best
        if not (valley and lowest):
            return
        variance = lowest.loss / self.problem.degrees_of_freedom
        for start in valley.starts():
            end = valley.descend(start, variance)
            self.job.note("start along a valley", "solved", end.loss, end.iterations)
            lowest = end if end.loss < lowest.loss - 0.1 * variance else lowest
        self.best = valley.settle(lowest.here, variance)
        self.job.note_descent("Gauss-Newton", self.best)

    def hop(self) -> None:
        """Active inequalities cut a trajectory's loss into neighbouring basins, whose residuals all look like noise."""
        if self.static or self.best is None or is_exact(self.problem, self.best.loss):
            return
        problem, idle, obstacles = self.problem, 0, self._obstacles(self.best.values)
        for seed in range(3 * _HOPS):
            best = self.best
            if idle == _HOPS or is_exact(problem, best.loss):
                return
            if not any(
                (s.iterates.active & b.family.inequality).any() for b, s in zip(problem.batches, best.here.states)
            ):
                return
            if obstacles:
                values = obstacles.shaken(best.here, 0.2)
            else:
                values = next(scattered(problem, best.values, seed, spreads=(0.8, 0.02)))
            self.attempt("start nearby", problem.moved(best.here, values))
            idle = 0 if self.best.loss < best.loss * (1 - _SAME) else idle + 1

    def tighten_limits(self) -> None:
        """A limit that the fit has let go of exerts no pull, so it is put back on the trajectories once."""
        if self.best and self.problem.unknowns.limits.any() and not is_exact(self.problem, self.best.loss):
            point = self.best.here
            for position in np.flatnonzero(self.problem.unknowns.limits):
                edge = tightest_limits(self.problem, point, 0.0, np.array([position]))
                if not np.isclose(edge[position], point.values[position], rtol=1e-6, atol=0):
                    values = tightest_limits(self.problem, point, -0.05, np.array([position]))
                    self.attempt(f"tighter {self.problem.unknowns.names[position]}", self.problem.moved(point, values))
                    point = self.best.here
