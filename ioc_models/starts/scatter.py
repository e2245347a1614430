"""Random starts."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from ioc_models.problem.values import scattered
from ioc_models.starts.rule import LOOSE, TIGHT, SearchState, Start


@dataclass(frozen=True)
class Scatter:
    """Random values around equal shares, near and far in turn. `spreads` are in the logarithm."""

    repeats: ClassVar[bool] = True
    spreads: tuple[float, ...] = (0.6, 1.5, 3.0)
    weights: float = 1.8

    def __call__(self, search: SearchState) -> Iterator[Start]:
        problem, random = search.problem, search.random
        for turn, spread in enumerate(self.spreads, search.round):
            centre = search.balanced(scattered(problem, search.first.equal_shares.values, random, (0.0, spread)))
            values = scattered(problem, centre[1].values, random, (self.weights, 0.0))
            yield Start(centre[0], centre[0].moved(centre[1], values), (TIGHT, LOOSE)[turn % 2])
