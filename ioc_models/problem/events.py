"""Events at times that the data or the unknowns give, which have to lie in order within each trial."""

from collections.abc import Sequence

import numpy as np

from ioc_models.declaration.record import stack
from ioc_models.errors import DataError
from ioc_models.problem.inverse import Batch
from ioc_models.problem.unknowns import Unknowns
from ioc_solvers import Array


def require_order(batch: Batch, parameters: Array) -> None:
    if not (stages := batch.direct.stages):
        return
    fixed = [0, *(event.order for event in stages.events if event not in stages.chosen), len(stages.knots) - 1]
    wrong = ~(np.diff(batch.direct.knots(None, parameters)[:, fixed]) > 0)
    if wrong.any():
        names, k = ["the start", *(repr(event.name) for event in stages.events), "the end"], wrong.any(axis=0).argmax()
        raise DataError(
            f"In {batch.recording.named(np.flatnonzero(wrong[:, k]))}, {names[fixed[k + 1]]} does not come after "
            f"{names[fixed[k]]}. An event's time counts from the start of its trial, and events are declared in the "
            "order in which they happen. Check those times, or the guess and the bounds of an unknown one."
        )


def with_events_placed(batches: Sequence[Batch], unknowns: Unknowns, guess: Array) -> Array:
    """An unknown time without a guess starts where its event is at the guessed phase of the shortest trial."""
    guess, restrictions = guess.copy(), unknowns.restrictions
    for batch in batches:
        stages, direct = batch.direct.stages, batch.direct
        for event in stages.events if stages else ():
            held = [s for s in direct.declaration.symbols_in(stack([event.definition])) if s.kind == "unknown"]
            if stages and (unguessed := [direct.unknowns.index(s) for s in held if np.isnan(s.guess)]):
                parameters, k = batch.with_values(guess), unguessed[0]
                knots, moved = (direct.knots(None, parameters + h * np.eye(1, parameters.shape[1], k)) for h in (0, 1))
                wanted = knots[:, 0] + stages.guesses[event.order] * (knots[:, -1] - knots[:, 0])
                roots = parameters[:, k] + (wanted - knots[:, event.order]) / (moved - knots)[:, event.order]
                positions = np.broadcast_to(batch.index[:, k], len(batch))
                guess[positions] = np.inf
                np.fmin.at(guess, positions, roots)
                guess = guess.clip(restrictions.lower, restrictions.upper)
        require_order(batch, batch.with_values(guess))
    return guess
