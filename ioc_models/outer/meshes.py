"""Finer meshes for trajectories in continuous time, split where the solutions are roughest."""

import contextlib
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ioc_models import caps
from ioc_models.declaration.record import stack
from ioc_models.errors import TrustWarning
from ioc_models.inner.solves import solve_batch, warm_solve
from ioc_models.outer.continuation import exact_solution
from ioc_models.outer.distance import ROUGH
from ioc_models.problem.binding import with_inputs
from ioc_models.problem.inverse import Batch, InnerState
from ioc_models.problem.sampling import Sampler
from ioc_models.transcription.collocation import CollocationLayout
from ioc_models.transcription.direct import DirectProblem
from ioc_models.transcription.lowering import lowered_once
from ioc_solvers import Array

ROUNDS = 12
_SMOOTH = 0.01  # of the roughest piece's share of the error; a piece below it stays whole
_KINKED = 0.03  # in spreads; a piece as rough as this holds a kink or a jump, which halving resolves too slowly
_EXCESS = 1e-3  # of an inequality between nodes, as a share of the range of its value
_UNSETTLED = (
    "The trajectories still changed on the finest mesh that could be solved. A control that costs nothing can "
    "chatter or grow without end: give it a small cost, or state ioc.Collocation(pieces=...)."
)


def finer(batches: Sequence[Batch], states: Sequence[InnerState]) -> DirectProblem | None:
    """For the batches of one experiment. None if their grid was stated, or has reached its limit."""
    direct = batches[0].direct
    if not (direct.refines and isinstance(layout := direct.layout, CollocationLayout)):
        return None
    roughness = np.max([layout.roughness(s.iterates.x / b.scale) for b, s in zip(batches, states)], axis=0)
    shares = roughness * np.sqrt(layout.mesh.lengths)
    parts = np.where(shares >= _SMOOTH * shares.max(), np.where(roughness > _KINKED, 4, 2), 1)
    size = sum(map(len, batches)) * (direct.family.size + direct.family.row_count) * parts.mean()
    if parts.sum() > caps.PIECES or size > caps.PROBLEM_SIZE:
        return None
    return DirectProblem.of(direct.declaration, layout.mesh.split(parts))


def under(batch: Batch, state: InnerState, direct: DirectProblem) -> tuple[Batch, Array]:
    """The batch and the state's parameters under another grid. Its `observed` is left to the caller."""
    unfilled, count = with_inputs(direct, batch.recording, batch.parameters), len(direct.parameters)
    parameters = np.hstack([state.parameters[:, :count], unfilled[:, count:]])
    return replace(batch, direct=direct, parameters=unfilled), parameters


def regridded(batch: Batch, state: InnerState, direct: DirectProblem) -> tuple[Batch, InnerState]:
    """The batch on a finer mesh, solved from the same trajectories."""
    old, new = batch.direct.layout, direct.layout
    assert isinstance(old, CollocationLayout)
    assert isinstance(new, CollocationLayout)
    batch, parameters = under(batch, state, direct)
    batch = replace(batch, observed=old.onto(new, batch.observed))
    iterates = old.iterates_onto(new, state.iterates)
    iterates = replace(iterates, x=direct.family.inside(iterates.x, batch.scale))
    start = InnerState(parameters, iterates, np.zeros(len(batch), bool))
    return batch, solve_batch(batch, exact_solution(batch, start), thorough=False, tolerance=ROUGH)


def _samples(batch: Batch, state: InnerState) -> Array:
    """Of every signal and variable, in its own scale."""
    owners, columns = batch.direct.owners, batch.direct.declaration.columns
    named = [k for k, owner in enumerate(owners) if owner.name in columns]
    sampler = Sampler(batch.direct, batch.recording, tuple(owners[k].name for k in named))
    return np.asarray(sampler.values(state.iterates.x, state.parameters) / batch.owner_scale[named])


def _keeps_limits(batch: Batch, state: InnerState) -> bool:
    """Whether the inequalities hold at the samples too, which lie between the nodes."""
    if not (limits := lowered_once(batch.direct.declaration).limits):
        return True
    sampler = Sampler(batch.direct, batch.recording, ())
    rows = sampler.kernel_of("limits", partial(stack, limits)).values(
        *sampler.inputs(state.iterates.x, state.parameters)
    )[1]
    rows = rows[state.solved[sampler.trial]]
    return not (rows.max(axis=0) > _EXCESS * np.ptp(rows, axis=0) + 1e-9).any()


def resolved(batch: Batch, state: InnerState, tolerance: float, *, warn: bool = True) -> tuple[Batch, InnerState]:
    """On the first mesh whose samples a finer one changes by less than `tolerance`, as a root mean square.

    Where there is none, that is a warning or, without `warn`, no solution.
    """
    if not (batch.direct.refines and state.solved.any()):
        return batch, state
    last, samples = np.inf, _samples(batch, state)
    for _ in range(ROUNDS):
        solved = state.solved
        if (direct := finer([batch], [state.take(solved)])) is None:
            break
        other, fine = regridded(batch, state, direct)
        fine = warm_solve(other, fine)
        if not fine.solved[solved].all():
            break
        fine_samples = _samples(other, fine)
        change = (fine_samples - samples)[solved[batch.recording.trial]]
        if (size := np.sqrt(np.mean(change**2))) < tolerance and _keeps_limits(batch, state):
            return batch, state
        if size > max(last, 1.0):  # a control is turning into an impulse
            break
        batch, state, samples, last = other, fine, fine_samples, size
    if last < tolerance:
        return batch, state
    if not warn:
        return batch, replace(state, solved=np.zeros(len(batch), bool))
    warnings.warn(
        _UNSETTLED,
        TrustWarning,
        skip_file_prefixes=(str(Path(__file__).parents[1]), contextlib.__file__.removesuffix(".py")),
    )
    return batch, state
