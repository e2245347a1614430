"""Whether the fitted trajectories are the cheapest minima, as far as a search of some trials can tell."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ioc_models.inner.minima import cheapest, costs_of
from ioc_models.problem.inverse import InverseProblem, Point

_SEARCHED = {True: 200, False: 10}  # rows of a static table, and trials otherwise


@dataclass(frozen=True)
class CheaperMinima:
    """Of `searched` trials, those with a cheaper minimum elsewhere: label, fitted cost and the cheaper cost."""

    searched: int
    found: tuple[tuple[Any, float, float], ...]


def search_cheaper(problem: InverseProblem, point: Point) -> CheaperMinima:
    searched, found = 0, []
    for whole, all_states in zip(problem.batches, point.states):
        trials = whole.evenly(max(_SEARCHED[whole.direct.static] // len(problem.batches), 1))
        batch, state = whole.take(trials), all_states.take(trials)
        costs = (costs_of(batch, each).tolist() for each in (state, cheapest(batch, state, problem.unknowns.settings)))
        labelled = zip(batch.recording.labels.tolist(), *costs)
        found += [(label, own, other) for label, own, other in labelled if other < own < np.inf]
        searched += len(trials)
    return CheaperMinima(searched, tuple(found))
