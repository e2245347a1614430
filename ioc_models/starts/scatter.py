"""Random starts."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ioc_models.outer.limits import tightest_limits
from ioc_models.problem.values import scattered
from ioc_models.starts.rule import BARRIER, LOOSE, TIGHT, Proposal, SearchState


@dataclass(frozen=True)
class Scatter:
    """Random values, near and far, around the first guesses and the best fit in turn. Spreads are logarithmic."""

    repeats: ClassVar[bool] = True
    spreads: tuple[float, ...] = (0.6, 1.5, 3.0)
    weights: float = 1.8

    def __call__(self, search: SearchState) -> Iterator[Proposal]:
        problem, random, unknowns = search.problem, search.random, search.problem.unknowns
        middle = search.first.equal_shares.values
        if search.incumbent and search.round % 2:
            middle = np.where(unknowns.limits, middle, search.incumbent.descent.values)
        for turn, spread in enumerate(self.spreads, search.round):
            drawn = scattered(problem, middle, random, (0.0, spread))
            balanced, centre = search.balanced(tightest_limits(problem, problem.at_recordings(drawn)))
            values = scattered(problem, centre.values, random, (self.weights, 0.0))
            yield Proposal(balanced, balanced.moved(centre, values), (TIGHT, BARRIER, LOOSE)[turn % 3])
