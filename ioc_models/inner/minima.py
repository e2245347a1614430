"""Which of a direct problem's minima: the one that is reached without data, and the search for cheaper ones."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ioc_models.inner.solves import by_solver, solve_batch, warm_solve
from ioc_models.problem.binding import at_neutral
from ioc_models.problem.inverse import Batch, InnerState
from ioc_models.problem.sampling import Sampler
from ioc_solvers import Array, Iterates
from ioc_solvers.filter_search import filter_search
from ioc_solvers.newton import TOLERANCE, newton

_SHORT_STEP = 0.2
_SEARCH_STARTS = 8
_CORRECTIONS, _NEAR_PREDICTION, _LEAST_SHARE = 15, 0.25, 0.005


def costs_of(batch: Batch, state: InnerState) -> Array:
    return np.where(state.solved, batch.family.assembly.values(state.iterates.x, state.parameters)[0], np.inf)


def keep_cheaper(batch: Batch, state: InnerState, other: InnerState) -> InnerState:
    """For each trial, the minimum of the two that costs clearly less."""
    own, others = costs_of(batch, state), costs_of(batch, other)
    cheaper = np.flatnonzero(np.where(state.solved, others < own - 1e-7 * np.abs(own), other.solved))
    apart = np.abs((other.iterates.x - state.iterates.x)[cheaper] / batch.scale).max(axis=1) > 1e-4
    cheaper = cheaper[apart | ~state.solved[cheaper]]
    return state.with_trials(cheaper, other.take(cheaper)) if cheaper.size else state


def along_branch(batch: Batch, source: InnerState, goal: Array) -> InnerState:
    """Follows each minimum while its parameters move to `goal`. Where its branch ends, it is left unsolved.

    A step counts only if it ends near Newton's prediction. A leap could land on any minimum, whole turns away.
    """
    state, reached, steps = (
        replace(source, solved=np.zeros(len(batch), bool)),
        np.zeros(len(batch)),
        np.ones(len(batch)),
    )
    pending = np.arange(len(batch))
    while pending.size:
        part = batch if len(pending) == len(batch) else batch.take(pending)
        share = np.minimum(reached + steps, 1)[pending, None]
        parameters = goal[pending] + (1 - share) * (source.parameters - goal)[pending]
        predicted = warm_solve(part, replace(state.take(pending), parameters=parameters), iterations=1)
        corrected = warm_solve(part, predicted, iterations=_CORRECTIONS)
        moves = [
            (b.iterates.x - a.iterates.x) / batch.scale
            for a, b in ((state.take(pending), predicted), (predicted, corrected))
        ]
        prediction, correction = (np.sqrt((move**2).mean(axis=1)) for move in moves)
        good = corrected.solved & (correction < np.maximum(_NEAR_PREDICTION, 0.01 * prediction))
        if good.all() and len(pending) == len(batch) and (share == 1).all():
            return corrected
        state = state.with_trials(pending[good], replace(corrected, solved=share[:, 0] == 1).take(good))
        reached[pending[good]] = share[good, 0]
        steps[pending] *= np.where(good, 1.5, 0.3)
        pending = np.flatnonzero((reached < 1) & (steps > _LEAST_SHARE))
    return state


def solve_cold(batch: Batch, parameters: Array, *, refuse: bool = True, tolerance: float = TOLERANCE) -> InnerState:
    """The minimum that the model reaches from its neutral guess, which `batch.observed` must hold.

    Where the problem looks convex, that is Newton's. Otherwise it is IPOPT's if there are dynamics, and
    elsewhere the cheapest of several starts. With `refuse`, the trials left over get every effort, and infeasible ones
    an error.
    """
    family = batch.family
    start = InnerState(parameters, family.start(batch.observed), np.zeros(len(batch), bool))
    if batch.direct.is_linear_program or batch.direct.is_large_program:
        return solve_batch(batch, start) if refuse else warm_solve(batch, start)
    if batch.direct.has_dynamics:
        state = _with_dynamics(batch, start, tolerance)
    else:
        result = newton(family, batch.scale, parameters, start.iterates)
        state = InnerState.of(parameters, result)
        if not batch.direct.static:
            state = keep_cheaper(batch, state, _from_rest(batch, state))
        if not (batch.direct.static and result.convex.all()):
            state = _search(batch, state, np.where(state.solved[:, None], state.iterates.x, batch.observed))
    pending = np.flatnonzero(~state.solved & refuse)
    return state.with_trials(pending, solve_batch(batch.take(pending), start.take(pending))) if pending.size else state


def _with_dynamics(batch: Batch, start: InnerState, tolerance: float) -> InnerState:
    """Newton's method is enough until it meets negative curvature or a limit. Then IPOPT's method starts afresh."""
    result = newton(
        batch.family, batch.scale, start.parameters, start.iterates, tolerance=tolerance, patience=0, most_changes=0
    )
    state = InnerState.of(start.parameters, result)
    if (pending := np.flatnonzero(~state.solved)).size:
        found, near = filter_search(batch.family, start.parameters[pending], start.iterates.x[pending])
        if (pending := pending[near]).size:
            part, parameters = batch.take(pending), start.parameters[pending]
            part = replace(part, owner_scale=part.sizes_of_owners(found.x[near], parameters))
            state = state.with_trials(
                pending, warm_solve(part, InnerState(parameters, found[near], np.zeros(len(pending), bool)), tolerance)
            )
    for trial in np.flatnonzero(~state.solved)[:, None]:
        by_ipopt = by_solver(batch, start.take(trial), scaled=False)[0]
        state = state.with_trials(trial, by_ipopt) if by_ipopt.solved.all() else state
    return state


def _from_rest(batch: Batch, state: InnerState) -> InnerState:
    """From paths that stay where these begin, in short steps. Long ones can send a joint round by full turns."""
    direct = batch.direct
    names = tuple(owner.name for owner in direct.owners if owner.name in direct.declaration.columns)
    sampled = Sampler(direct, batch.recording, names).values(state.iterates.x, state.parameters)
    values = np.tile(direct.neutral_values, (len(batch), len(direct.layout.nodes), 1))
    values[:, :, [owner.name in names for owner in direct.owners]] = sampled[batch.recording.starts[:-1], None]
    start = batch.family.start(direct.variables_from(values, state.parameters, batch.owner_scale))
    result = newton(batch.family, batch.scale, state.parameters, start, longest=_SHORT_STEP)
    return InnerState.of(state.parameters, result)


def _search(batch: Batch, state: InnerState, found: Array) -> InnerState:
    """Starts around the neutral guess, as far from it as the minimum that was found."""
    random = np.random.default_rng(0)
    away = found - batch.observed
    reach = np.maximum(np.sqrt(np.mean((away / batch.scale) ** 2, axis=1, keepdims=True)), 0.5) * batch.scale
    for k in range(_SEARCH_STARTS):
        x = batch.observed + (reach * random.normal(size=batch.family.size) * (1 + k / 4) if k else -away)
        start = Iterates(x, np.zeros_like(state.iterates.multipliers), state.iterates.active)
        state = keep_cheaper(batch, state, warm_solve(batch, replace(state, iterates=start), iterations=40))
    return state


def cheapest(batch: Batch, state: InnerState, settings: Mapping[str, Array]) -> InnerState:
    """The same state, unless a cold solve finds a cheaper minimum for some trial."""
    cold = solve_cold(at_neutral(batch, batch.owner_scale, settings), state.parameters, refuse=False)
    return keep_cheaper(batch, state, cold)
