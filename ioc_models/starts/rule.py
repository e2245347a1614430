"""What a start rule is handed, and what it hands back."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ioc_models.inner.explanation import leaves_only_noise
from ioc_models.kkt_residual.stationarity import with_best_multipliers
from ioc_models.outer.continuation import Attempt, Continuation
from ioc_models.outer.noise import NoiseLearning
from ioc_models.problem.inverse import InverseProblem, Point
from ioc_models.problem.values import equal_shares
from ioc_models.starts.first import FirstStarts
from ioc_models.starts.given import Start
from ioc_models.starts.reconstruction import hidden_postures, reconstructed
from ioc_solvers import Array

# A tight tether makes hidden states chase the noise, and a loose one lets a trial leave its recording's basin.
TIGHT = Continuation(((300.0, 0.1), (30.0, 0.03), (3.0, 0.01), (0.3, 1e-3), (0.0, 1e-4)))
LOOSE = Continuation(((10.0, 0.01), (1.0, 1e-3), (0.0, 1e-4)))
BARRIER = Continuation(((0.0, 1e-2), (0.0, 1e-3), (0.0, 1e-5)))
# A stronger barrier would drive an obstacle off the trajectories.
TOUCHING = Continuation(((0.0, 1e-3), (0.0, 1e-5)))
PLAIN = Continuation()


@dataclass(frozen=True, eq=False)
class Proposal:
    """Values with trajectories, and the way down from them. Unless `independent`, it builds on the best fit so far."""

    problem: InverseProblem
    point: Point
    way: Continuation
    independent: bool = True


@dataclass(eq=False)
class SearchState:
    """The search so far. A rule of your own reads `names`, `guess`, `best`, `bounds`, `data` and `random`."""

    first: FirstStarts = field(repr=False)
    random: np.random.Generator
    incumbent: Attempt | None = field(default=None, repr=False)
    agreeing: int = 0  # how many independent starts have reached the incumbent
    round: int = 0
    _seen: dict[int, float] = field(default_factory=dict, repr=False)
    _tested: tuple[Attempt | None, bool] = field(default=(None, False), repr=False)

    @property
    def problem(self) -> InverseProblem:
        return self.first.problem

    @property
    def names(self) -> list[str]:
        return list(self.problem.unknowns.names)

    @property
    def guess(self) -> pd.Series[float]:
        """The closed form's values."""
        return self._named(self.first.closed_form.values)

    @property
    def best(self) -> pd.Series[float] | None:
        """The values of the best fit so far."""
        return self._named(self.incumbent.descent.values) if self.incumbent else None

    @property
    def bounds(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"lower": self.problem.restrictions.lower, "upper": self.problem.restrictions.upper}, self.names
        )

    @property
    def data(self) -> pd.DataFrame:
        """The table. With several experiments, the first one's."""
        return self.problem.experiments[0].frame.copy()

    def _named(self, values: Array) -> pd.Series[float]:
        return pd.Series(self.problem.unknowns.to_original @ values, self.names).astype(float)

    @property
    def least_loss(self) -> float:
        return self.incumbent.descent.loss if self.incumbent else np.inf

    @cached_property
    def has_branches(self) -> bool:
        return bool(hidden_postures(self.problem))

    @property
    def centre(self) -> Array:
        """Equal shares of the cost, with the dynamics of the best fit so far."""
        first = self.first.equal_shares.values
        return (
            np.where(self.problem.unknowns.in_equalities, self.incumbent.descent.values, first)
            if self.incumbent
            else first
        )

    def leaves_only_noise(self) -> bool:
        if self.incumbent and self._tested[0] is not self.incumbent:
            problem, point = self.incumbent.problem, self.incumbent.descent.here
            passes = leaves_only_noise(problem, point)
            if not passes and (learned := NoiseLearning().fit(problem, point, rough=True)):
                passes = leaves_only_noise(learned[0], learned[1].here)
            self._tested = self.incumbent, passes
        return self._tested[1]

    def new_best(self, rule: object) -> Attempt | None:
        """The incumbent, if it is clearly better than when this rule last asked."""
        if not self.least_loss < 0.99 * self._seen.get(id(rule), np.inf):
            return None
        self._seen[id(rule)] = self.least_loss
        return self.incumbent

    def _reconstructed_at(self, values: Array) -> InverseProblem:
        """What is hidden follows the dynamics, so it is filled in again for other values of those."""
        problem, unknowns = self.problem, self.problem.unknowns
        hidden = any(batch.unrecorded.any() for batch in problem.batches)
        moved = (np.abs(values - problem.guess) > 0.2 * np.abs(values))[
            unknowns.in_equalities | unknowns.in_outputs
        ].any()
        if not (hidden and moved):
            return problem
        return replace(
            reconstructed(replace(problem, guess=values), hidden_postures(problem), held=True), guess=problem.guess
        )

    def start_at(self, values: Array, way: Continuation, *, independent: bool = True) -> Proposal:
        problem = self._reconstructed_at(values)
        return Proposal(problem, with_best_multipliers(problem, values), way, independent)

    def balanced(self, values: Array) -> tuple[InverseProblem, Point]:
        """With equal shares of the cost on tethered trajectories, since noise inflates what is hidden."""
        problem = self._reconstructed_at(values)
        point = with_best_multipliers(problem, equal_shares(problem, values, values))
        for _ in range(2 * any(batch.unrecorded.any() for batch in problem.batches)):
            attempt = Continuation(TIGHT.stages[:1]).through_stages(problem, point, moving=False)
            problem, point = attempt.problem, attempt.descent.here
            point = problem.moved(point, equal_shares(problem, values, values, point))
        return problem, point


def has_kinks(problem: InverseProblem) -> bool:
    """Under noise, inequalities along a trajectory cut the loss into many basins."""
    return any(batch.family.has_inequalities and not batch.direct.static for batch in problem.batches)


type Rule = Callable[[SearchState], Iterable[Proposal | Start | Mapping[str, float] | pd.Series[float]]]
