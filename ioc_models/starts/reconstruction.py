"""The trajectories that follow the recordings most closely, with what was not recorded filled in by the constraints."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import casadi as ca
import numpy as np

from ioc_models.data.denoising import denoised
from ioc_models.data.matching import matched_values
from ioc_models.declaration.record import stack, vector
from ioc_models.problem.inverse import Batch, InverseProblem
from ioc_models.problem.sampling import Sampler
from ioc_models.problem.unknowns import Unknowns
from ioc_models.starts.rates import with_plausible_dynamics
from ioc_models.starts.tracking import invert_outputs, track
from ioc_solvers import Array
from ioc_solvers.arrays import positive_or

_WEIGHTS = 10.0, 1e6  # of the squared equalities, beside the squared misses of the recording
_FOLLOWS = 0.05**2  # the mean squared miss, in spreads
_RETRIES, _SAMPLE = 5, 8
_NUDGE = 0.5  # radians. An arm is straight at zero, where its elbow could bend either way.


def _hidden(batch: Batch, *, outputs_only: bool = True) -> Array:
    """The unrecorded owners that the recorded outputs, or also the dynamics, are not linear in."""
    direct, columns = batch.direct, batch.recording.columns
    functions = [output for name, output in direct.declaration.outputs.items() if name in columns]
    functions += (
        [] if outputs_only else [s.definition for s in direct.declaration.of_kind("state") if s.definition is not None]
    )
    if not (functions and batch.unrecorded.any()):
        return np.zeros(len(direct.owners), bool)

    def find() -> Array:
        held, curved = (
            np.array(ca.which_depends(stack(functions), vector(direct.owners), order, False)) for order in (1, 2)
        )
        # Outputs need no inverting where hidden owners that they are linear in can take them up.
        taken_up = outputs_only and (batch.unrecorded & held & ~curved).sum() >= len(functions)
        return np.asarray(batch.unrecorded & curved & (not taken_up))

    return direct.once(("hidden", columns, outputs_only), find)


def hidden_postures(problem: InverseProblem, *, outputs_only: bool = False) -> dict[str, float]:
    """The median of each hidden owner that has a sine or cosine taken of it, or that an output is curved in."""
    postures: dict[str, float] = {}
    for batch in problem.batches:
        flags = _hidden(batch) | (
            not outputs_only
            and _hidden(batch, outputs_only=False)
            & batch.direct.angular
            & [o.kind == "state" for o in batch.direct.owners]
        )
        if names := tuple(owner.name for owner, flag in zip(batch.direct.owners, flags) if flag):
            values = Sampler(batch.direct, batch.recording, names).values(
                batch.observed, batch.with_values(problem.guess)
            )
            postures = dict(zip(names, np.median(values, axis=0).tolist())) | postures
    return postures


def _interpolated(batch: Batch, neutral: Array, parameters: Array) -> tuple[Array, bool]:
    direct, recording = batch.direct, batch.recording
    values = direct.guesses(neutral, parameters)
    counts, seen = np.zeros(len(direct.owners)), batch.cells_by_column
    phases = direct.phases_of_nodes(parameters)
    for k, owner in enumerate(direct.owners):
        if owner.name in recording.place:
            column = recording.interpolate(owner.name, phases, extend=True)
            np.copyto(values[:, :, k], column, where=~np.isnan(column))
            counts[k] = seen[recording.place[owner.name]]
    return values, direct.layout.observed_exactly(recording.phase, counts, len(batch))


def _with_pinned_states(batch: Batch, x: Array, parameters: Array) -> Array:
    """A hidden state that a constraint fixes at some instants stays at those values, and moves evenly between them."""
    direct, jacobian = batch.direct, batch.family.assembly.jacobian
    alone = (np.bincount(jacobian.rows, minlength=batch.family.row_count) == 1) & ~batch.family.inequality
    entries = np.flatnonzero(alone[jacobian.rows] & batch.unrecorded[direct.owner_of[jacobian.columns]])
    if not entries.size:
        return x
    at, columns, x = batch.family.assembly.derivatives(x, parameters), jacobian.columns[entries], x.copy()
    pinned = x[:, columns] - np.nan_to_num(
        at.rows[:, jacobian.rows[entries]] / at.jacobian[:, entries], posinf=0, neginf=0
    )
    for owner in np.unique(direct.owner_of[columns]):
        places, own = np.flatnonzero(direct.owner_of == owner), np.flatnonzero(direct.owner_of[columns] == owner)
        if (
            pinned[:, own].any() and direct.owners[owner].course is None
        ):  # zero may be where the dynamics stall, and a guess is better
            x[:, places] = pinned[:, own] @ np.array([np.interp(places, columns[own], hat) for hat in np.eye(len(own))])
    return x


def _inferred_scales(batch: Batch, x: Array, parameters: Array) -> Array:
    """An unrecorded quantity is given the size at which it matters beside the known ones that it shares a row with."""
    direct, assembly, scale = batch.direct, batch.family.assembly, batch.owner_scale.copy()
    if direct.reduction or not np.isnan(scale).any():
        return positive_or(scale)
    sampled = abs(batch.sampler.jacobian(x, parameters)).tocoo()
    columns = len(batch.recording.columns)
    rows = np.append(assembly.jacobian.rows, assembly.row_count + sampled.row % columns)
    owners = direct.owner_of[np.append(assembly.jacobian.columns, sampled.col % assembly.size)]
    slopes = np.nan_to_num(np.append(np.abs(assembly.derivatives(x, parameters).jacobian).max(axis=0), sampled.data))
    scale[np.isnan(scale) & (direct.angular if direct.has_dynamics else False)] = _NUDGE
    while np.isnan(scale).any():
        sizes = np.append(np.zeros(assembly.row_count), batch.spread)
        np.fmax.at(sizes, rows, slopes * scale[owners])
        informative = np.isnan(scale[owners]) & (sizes[rows] > 0) & (slopes > 0)
        if not informative.any():
            break
        # The strongest effect decides, since a weak one may only be weak at this point.
        np.fmin.at(scale, owners[informative], sizes[rows[informative]] / slopes[informative])
    return positive_or(scale)


def reconstruct(
    batch: Batch, values: Array, free: Array, unknowns: Unknowns, posture: Mapping[str, float]
) -> tuple[Batch, Array]:
    """Fills in `observed` and the missing scales. The unknowns marked `free` may move, and are returned."""
    direct, neutral, hidden = batch.direct, batch.direct.neutral_values, _hidden(batch).any()
    recording = batch.recording
    if batch.unrecorded.any():
        smooth = recording if direct.static else denoised(recording)
        batch = replace(batch, recording=smooth, owner_scale=np.where(batch.unrecorded, np.nan, batch.owner_scale))
    if hidden or posture:
        neutral = np.where(_hidden(batch) & (neutral == 0), _NUDGE, neutral)
        neutral = np.array([posture.get(owner.name, value) for owner, value in zip(direct.owners, neutral)])
        parameters, starts = batch.parameters.copy(), matched_values(direct, batch.recording, neutral)
        parameters[:, batch.estimates] = starts[:, : batch.estimated]
        batch = replace(batch, parameters=parameters)
    parameters = batch.with_allowed_estimates(batch.with_values(values))
    at_nodes, exact = _interpolated(batch, neutral, parameters)
    x = direct.variables_from(at_nodes, parameters, positive_or(batch.owner_scale))
    x = _with_pinned_states(batch, x, parameters) if direct.has_dynamics else x
    x, values = with_plausible_dynamics(batch, x, values, free & ~unknowns.guessed, unknowns.restrictions)
    parameters = batch.with_values(values)
    if exact:
        return replace(batch, observed=x), values
    hidden_states = (batch.unrecorded & [owner.kind == "state" for owner in direct.owners]).any()
    loss, tracked, found = _tracked(batch, x, values, free, unknowns, _WEIGHTS[not (hidden_states and free.any()) :])
    movable = free & ~unknowns.guessed & (unknowns.restrictions.lower >= 0)
    if batch.unrecorded.any() and movable.any() and not loss < _FOLLOWS:
        # The dynamics cannot follow the recording from these values, whatever the cost is.
        some, least, better = batch.evenly(_SAMPLE), np.inf, values
        for other in filter(unknowns.restrictions.allows, _other_values(values, unknowns.guess, movable)):
            loose, _, reached = _tracked(batch.take(some), x[some], other, free, unknowns, _WEIGHTS[:1])
            least, better = (loose, reached) if loose < least else (least, better)
            if least < 0.1 * _FOLLOWS:
                break
        again = _tracked(batch, x, better, free, unknowns, _WEIGHTS)
        tracked, found = again[1:] if again[0] < loss else (tracked, found)
    return replace(tracked, recording=recording), found


def _other_values(values: Array, declared: Array, movable: Array) -> Iterator[Array]:
    """Smaller ones, since weak terms have no poles or instabilities in the way, and then random ones.

    Before those, all but one go back to their `declared` size: a term such as a slight damping misleads the balance.
    """
    singles = np.eye(len(values), dtype=bool)[movable][:_RETRIES]
    for kept in singles[(singles & (values != declared)).any(axis=1)]:
        yield np.where(movable & ~kept, declared, values)
    for chosen in [movable, *singles]:
        yield np.where(chosen, values / 20, values)
    for factors in np.exp(np.random.default_rng(0).normal(0, 1.5, (_RETRIES, len(values)))):
        yield np.where(movable, values * factors, values)


def _tracked(
    batch: Batch, x: Array, values: Array, free: Array, unknowns: Unknowns, weights: tuple[float, ...]
) -> tuple[float, Batch, Array]:
    """The loss per cell, the batch with its trajectories and scales, and the values.

    Under a first, low weight of the dynamics the trajectories stay on the data (Ramsay's generalised profiling).
    """
    direct, parameters, unscaled = batch.direct, batch.with_values(values), batch.owner_scale
    batch = replace(batch, owner_scale=_inferred_scales(batch, x, parameters))
    if not direct.reduction and not np.isfinite(batch.family.assembly.values(x, parameters)[0]).all():
        x = np.where(batch.unrecorded[direct.owner_of] & (x == 0), batch.scale, x)  # a logarithm, or a division
    x = batch.family.inside(x, batch.scale)
    if _hidden(batch).any():
        x, parameters = invert_outputs(batch, x, values)
        batch = replace(batch, parameters=parameters)
    for weight in weights:
        values, tracked = track(batch, x, values, free, unknowns.restrictions, weight)
        x, scale = tracked.x, np.where(batch.unrecorded, batch.sizes_of_owners(tracked.x, tracked.parameters), unscaled)
        # In a large program most hidden variables rest on a bound, which says nothing of their size.
        scale = np.maximum(scale, batch.owner_scale) if direct.needs_no_tether else scale
        batch = replace(batch, observed=x, parameters=tracked.parameters, owner_scale=scale)
    return tracked.loss / batch.cells_by_column.sum(), batch, values


def reconstructed(
    problem: InverseProblem, posture: Mapping[str, float] | None = None, *, held: bool = False
) -> InverseProblem:
    """A bound problem with its trajectories, and a guess that suits them.

    Each experiment's first batch moves that guess, unless it is `held`. Hidden owners start from their `posture`.
    """
    unknowns, restrictions, guess, batches = problem.unknowns, problem.restrictions, problem.guess, []
    free = (unknowns.in_equalities | unknowns.in_outputs) & (restrictions.lower < restrictions.upper) & (not held)
    for whole in problem.batches:
        batch, guess = reconstruct(whole, guess, free & (whole.trials[0] == 0), unknowns, posture or {})
        batches.append(batch)
    return replace(problem, batches=batches, guess=guess)
