"""The trajectories that follow the recordings most closely, with what was not recorded filled in by the constraints."""

from collections.abc import Mapping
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
        flags = _hidden(batch) | (not outputs_only and _hidden(batch, outputs_only=False) & batch.direct.angular)
        if names := tuple(owner.name for owner, flag in zip(batch.direct.owners, flags) if flag):
            values = Sampler(batch.direct, batch.recording, names).values(
                batch.observed, batch.with_values(problem.guess)
            )
            postures = dict(zip(names, np.median(values, axis=0).tolist())) | postures
    return postures


def _interpolated(batch: Batch, neutral: Array) -> tuple[Array, bool]:
    direct, recording = batch.direct, batch.recording
    values = np.empty((len(batch), len(direct.layout.nodes), len(direct.owners)))
    values[:] = neutral
    counts, seen = np.zeros(len(direct.owners)), batch.cells_by_column
    for k, owner in enumerate(direct.owners):
        if owner.name in recording.columns:
            column = recording.interpolate(owner.name, direct.layout.nodes, extend=True)
            np.copyto(values[:, :, k], column, where=~np.isnan(column))
            counts[k] = seen[recording.columns.index(owner.name)]
    return values, direct.layout.observed_exactly(recording.phase, counts, len(batch))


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
    parameters, (at_nodes, exact) = batch.with_values(values), _interpolated(batch, neutral)
    x = direct.variables_from(at_nodes, parameters, positive_or(batch.owner_scale))
    x, values = with_plausible_dynamics(batch, x, values, free & ~unknowns.guessed, unknowns.restrictions)
    parameters = batch.with_values(values)
    if exact:
        return replace(batch, observed=x), values
    unrecorded = np.isnan(batch.owner_scale)
    batch = replace(batch, owner_scale=_inferred_scales(batch, x, parameters))
    if not direct.reduction and not np.isfinite(batch.family.assembly.values(x, parameters)[0]).all():
        x = np.where(unrecorded[direct.owner_of] & (x == 0), batch.scale, x)  # a logarithm, or a division
    x = batch.family.inside(x, batch.scale)
    if hidden:
        x, parameters = invert_outputs(batch, x, values)
        batch = replace(batch, parameters=parameters)
    values, tracked = track(batch, x, values, free, unknowns.restrictions)
    x, parameters = tracked.x, tracked.parameters
    scale = np.where(unrecorded, batch.sizes_of_owners(x, parameters), batch.owner_scale)
    return replace(batch, recording=recording, observed=x, parameters=parameters, owner_scale=scale), values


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
