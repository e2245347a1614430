"""An earlier fit of the same models as the start of one on more trials."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ioc_models.declaration.record import Declaration
from ioc_models.declaration.text import are_alike
from ioc_models.kkt_residual.stationarity import Stationarity
from ioc_models.problem.inverse import Batch, InnerState, InverseProblem, Point
from ioc_models.problem.values import allowed
from ioc_models.starts.reconstruction import hidden_postures, reconstruct
from ioc_models.starts.transfer import joined
from ioc_models.transcription.mesh import Mesh
from ioc_solvers import Array


def meshes_from(old: InverseProblem, declarations: Sequence[Declaration]) -> list[Mesh | None]:
    """None at all unless the models are the same."""
    directs = [experiment.direct for experiment in old.experiments]
    same = len(directs) == len(declarations) and all(are_alike(d.declaration, e) for d, e in zip(directs, declarations))
    return [direct.mesh for direct in directs] if same and not old.unknowns.free_forms else []


def _unchanged(old: Batch, new: Batch) -> tuple[Array, Array]:
    """The trials that both have, by their places in each. If one of them was changed, none counts."""
    unique = old.recording.labels.is_unique
    places = old.recording.labels.get_indexer(new.recording.labels) if unique else np.full(len(new), -1)
    known = np.flatnonzero(places >= 0)
    before, now = (r.restored() for r in (old.recording.take(places[known]), new.recording.take(known)))
    same = all(np.array_equal(getattr(before, a), getattr(now, a), equal_nan=True) for a in ("values", "givens"))
    return (places[known], known) if same else (known[:0], known[:0])


def updated(bound: InverseProblem, old: InverseProblem, fitted: Point) -> tuple[InverseProblem, Point]:
    """With the noise and the solutions of the earlier fit. Only new trials are reconstructed."""
    named = dict(zip(old.unknowns.names, fitted.values))
    values, postures = allowed(bound, bound.unknowns.from_mapping(named, bound.guess)), hidden_postures(old)
    problem = replace(bound if bound.stated_noise else bound.with_noise(bound.noise | old.noise), guess=values)
    batches, states = [], []
    for batch in problem.batches:
        like = next(each for each in old.batches if each.experiment == batch.experiment)
        batch = replace(batch, estimated=like.estimated, owner_scale=like.owner_scale)
        state, new = batch.at_recording(values), np.arange(len(batch))
        if pair := joined(old, fitted, batch.experiment, batch.direct):
            places, known = _unchanged(pair[0], batch)
            state, new = state.with_trials(known, pair[1].take(places)), np.delete(new, known)
        if new.size:
            part = reconstruct(batch.take(new), values, np.zeros(len(values), bool), problem.unknowns, postures)[0]
            state = state.with_trials(new, Stationarity(problem, part, part.at_recording(values)).state_at(values))
        batches.append(replace(batch, observed=state.iterates.x, parameters=state.parameters))
        states.append(
            InnerState(batch.with_values(values, state.parameters), state.iterates, np.zeros(len(batch), bool))
        )
    return replace(problem, batches=batches), Point(values, states)
