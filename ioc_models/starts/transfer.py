"""Carries a solved point over to other data, another grid or another model, as a start."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ioc_models.data.inputs import inputs_at
from ioc_models.data.recording import Recording
from ioc_models.declaration.transcriptions import Discrete
from ioc_models.inner.solves import solve_batch
from ioc_models.kkt_residual.stationarity import Stationarity
from ioc_models.outer.continuation import exact_solution
from ioc_models.outer.distance import ROUGH
from ioc_models.outer.meshes import under
from ioc_models.problem.inverse import Batch, InnerState, InverseProblem, Point
from ioc_models.problem.sampling import Sampler
from ioc_models.transcription.direct import DirectProblem
from ioc_solvers import Array, Iterates


def joined(
    problem: InverseProblem, point: Point, experiment: int, like: DirectProblem
) -> tuple[Batch, InnerState] | None:
    """An experiment's trials as one batch. Where a discrete agent's differ in length, those as long as `like`."""
    pairs = [(b, s) for b, s in zip(problem.batches, point.states) if b.experiment == experiment]
    if pairs and isinstance(pairs[0][0].direct.declaration.transcription, Discrete):
        pairs = [(b, s) for b, s in pairs if np.array_equal(b.direct.layout.nodes, like.layout.nodes)]
    if len(pairs) < 2:
        return pairs[0] if pairs else None
    batches, states = [b for b, _ in pairs], [s for _, s in pairs]
    trials = np.concatenate([b.trials for b in batches])
    batch = replace(
        batches[0],
        trials=trials,
        recording=problem.experiments[experiment].recording.take(trials),
        parameters=np.vstack([b.parameters for b in batches]),
        observed=np.vstack([b.observed for b in batches]),
        index=problem.unknowns.indices[experiment][trials if len(problem.unknowns.indices[experiment]) > 1 else [0]],
    )
    iterates = Iterates(
        *(np.vstack([getattr(s.iterates, part) for s in states]) for part in ("x", "multipliers", "active"))
    )
    return batch, InnerState(
        np.vstack([s.parameters for s in states]), iterates, np.concatenate([s.solved for s in states])
    )


def at_phases(recording: Recording, phases: Array) -> Recording:
    """The same trials with samples at these phases, and nothing recorded."""
    count = len(recording) * len(phases)
    starts = np.arange(len(recording) + 1) * len(phases)
    return replace(
        recording,
        starts=starts,
        rows=np.arange(count),
        phase=np.tile(phases, len(recording)),
        columns=(),
        outliers=None,
        values=np.zeros((count, 0)),
        inputs=inputs_at(recording, phases).reshape(count, recording.inputs.shape[1]),
    )


def values_at_nodes(old: Batch, state: InnerState, new: Batch) -> Array:
    """The old trajectories, by trial, node and owner of the new transcription."""
    direct, nodes = new.direct, new.direct.layout.nodes
    shared = [k for k, owner in enumerate(direct.owners) if owner.name in old.direct.declaration.columns]
    sampler = Sampler(
        old.direct, at_phases(old.recording, nodes), tuple(direct.owners[k].name for k in shared), on_grid=True
    )
    values = np.tile(direct.neutral_values, (len(new), len(nodes), 1))
    values[:, :, shared] = sampler.values(state.iterates.x, state.parameters).reshape(len(new), len(nodes), -1)
    return values


def resampled(old: Batch, state: InnerState, new: Batch) -> Array:
    """The new transcription's variables that follow the old trajectories, trial for trial."""
    return new.direct.variables_from(values_at_nodes(old, state, new), new.parameters, new.owner_scale)


def carried(problem: InverseProblem, values: Array, old_problem: InverseProblem, old_point: Point) -> Point:
    """Trials that the old fit also had start from its trajectories, and the others from their recordings."""
    states = []
    for batch in problem.batches:
        state = batch.at_recording(values)
        if fitted := joined(old_problem, old_point, batch.experiment, batch.direct):
            old, old_state = fitted
            same_kind = old.direct.static == batch.direct.static and old.recording.labels.is_unique
            places = old.recording.labels.get_indexer(batch.recording.labels) if same_kind else np.full(len(batch), -1)
            known = np.flatnonzero(places >= 0)
            if known.size and all(
                o.name in old.direct.declaration.columns for o in batch.direct.owners if o.name in batch.recording.place
            ):
                source, part = old_state.take(places[known]), batch.take(known)
                x = (
                    source.iterates.x
                    if old.direct is batch.direct
                    else resampled(old.take(places[known]), source, part)
                )
                candidate = replace(state.take(known), iterates=batch.family.start(x))
                # A label can be reused for another movement, which its own recording starts better.
                squares = (part.residuals(candidate) * part.noise / part.spread) ** 2
                near = np.bincount(part.recording.trial, squares.mean(axis=1)) < 0.25 * np.diff(part.recording.starts)
                state = state.with_trials(known[near], candidate.take(near))
        states.append(Stationarity(problem, batch, state).state_at(values))
    return Point(values, states)


def regridded_problem(problem: InverseProblem, values: Array, directs: Sequence[DirectProblem]) -> InverseProblem:
    """With each experiment under another transcription."""
    batches = list(problem.batches)
    for k, old in enumerate(problem.batches):
        if (direct := directs[old.experiment]) is not problem.experiments[old.experiment].direct:
            recorded = InnerState(old.with_values(values), old.family.start(old.observed), np.zeros(len(old), bool))
            batch = under(old, recorded, direct)[0]
            batches[k] = replace(batch, observed=resampled(old, recorded, batch))
    experiments = [replace(experiment, direct=direct) for experiment, direct in zip(problem.experiments, directs)]
    return replace(problem, experiments=experiments, batches=batches)


def on_grids(problem: InverseProblem, point: Point, directs: Sequence[DirectProblem]) -> tuple[InverseProblem, Point]:
    """The same problem under other transcriptions, solved from the same trajectories."""
    other, states = regridded_problem(problem, point.values, directs), list(point.states)
    for k, (old, batch, state) in enumerate(zip(problem.batches, other.batches, point.states)):
        if batch is not old:
            parameters = under(old, state, batch.direct)[1]
            start = InnerState(parameters, batch.family.start(resampled(old, state, batch)), state.solved)
            start = Stationarity(problem, batch, start).state_at(point.values)
            states[k] = solve_batch(batch, exact_solution(batch, start), thorough=False, tolerance=ROUGH)
    return other, Point(point.values, states)
