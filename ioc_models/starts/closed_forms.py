"""The first starts of a search."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from ioc_models.inner.solves import warm_solve
from ioc_models.outer.distance import ROUGH
from ioc_models.problem.inverse import Point
from ioc_models.problem.residuals import is_exact
from ioc_models.starts.rule import LOOSE, PLAIN, TIGHT, Proposal, SearchState, has_kinks


@dataclass(frozen=True)
class ClosedForm:
    """The values that make the recordings most nearly stationary.

    Plain steps follow if every trial has a minimum within a few `iterations` of its recording, and the loss no kinks.
    """

    iterations: int = 15

    def __call__(self, search: SearchState) -> Iterator[Proposal]:
        problem, start = search.problem, search.first.closed_form
        iterations = 1 if has_kinks(problem) else self.iterations
        near = Point(start.values, [warm_solve(b, s, ROUGH, iterations) for b, s in zip(problem.batches, start.states)])
        plain = near.solved and (not has_kinks(problem) or is_exact(problem, 1e-4 * problem.loss_at(near)))
        yield Proposal(problem, near, PLAIN) if plain else Proposal(problem, start, LOOSE)


@dataclass(frozen=True)
class EqualShares:
    """Weights under which every term costs the same, on a tether to the recordings."""

    def __call__(self, search: SearchState) -> Iterator[Proposal]:
        yield Proposal(*search.balanced(search.first.equal_shares.values), LOOSE)


@dataclass(frozen=True)
class Retethered:
    """The best values so far, with every trial back on its recording and tightly tethered to it."""

    repeats: ClassVar[bool] = True

    def __call__(self, search: SearchState) -> Iterator[Proposal]:
        if best := search.new_best(self):
            yield search.start_at(best.descent.values, TIGHT, independent=False)
