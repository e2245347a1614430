"""The trajectories that follow the recordings most closely, with what was not recorded filled in by the constraints."""

from dataclasses import replace
from typing import NamedTuple

import casadi as ca
import numpy as np

from ioc_models.data.matching import matched_values
from ioc_models.declaration.record import stack, vector
from ioc_models.inverse.magnitudes import with_plausible_dynamics
from ioc_models.inverse.problem import Batch, InverseProblem
from ioc_models.inverse.sampling import Sampler
from ioc_models.inverse.tracking import invert_outputs, track
from ioc_models.inverse.unknowns import Unknowns
from ioc_solvers import Array
from ioc_solvers.arrays import positive_or

_NUDGE, _FAR = 0.5, 1.0  # in radians


class Side(NamedTuple):
    """The sign with which hidden joints without a guess leave zero. With `forget`, those with a guess do too."""

    sign: int = 1
    forget: bool = False


USUAL_SIDE = Side()


def _hidden(batch: Batch) -> Array:
    """The owners that are seen only through outputs that are not linear in them."""
    direct, columns = batch.direct, batch.recording.columns
    outputs = [output for name, output in direct.declaration.outputs.items() if name in columns]
    if not outputs:
        return np.zeros(len(direct.owners), bool)
    curved = direct.once(("curved", columns), lambda: ca.which_depends(stack(outputs), vector(direct.owners), 2, False))
    return np.array([flag and owner.name not in columns for flag, owner in zip(curved, direct.owners)])


def _sided(batch: Batch, side: Side) -> Array:
    """The hidden owners that start at zero. An arm is straight there, and its elbow could bend either way."""
    reach = 2 * np.pi if side.forget else 0.0  # a greater guess is no angle
    return np.asarray(_hidden(batch) & (np.abs(batch.direct.neutral_values) <= reach))


def _strayed(batch: Batch, values: Array) -> bool:
    """Whether every recorded posture is so far from the guess that a joint may have changed sides on the way."""
    direct = batch.direct
    guessed = _sided(batch, Side(forget=True)) & (direct.neutral_values != 0)
    if not guessed.any():
        return False
    names = tuple(owner.name for owner, flag in zip(direct.owners, guessed) if flag)
    postures = Sampler(direct, batch.recording, names).values(batch.observed, batch.with_values(values))
    return bool(np.linalg.norm(postures - direct.neutral_values[guessed], axis=1).min() > _FAR)


def other_sides(problem: InverseProblem) -> list[Side]:
    """What else to try, for a problem that was reconstructed from the usual side."""
    sides = [Side(-1)] if any(_sided(batch, USUAL_SIDE).any() for batch in problem.batches) else []
    if any(_strayed(batch, problem.guess) for batch in problem.batches):
        sides += [Side(1, forget=True), Side(-1, forget=True)]
    return sides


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


@np.errstate(all="ignore")
def reconstruct(batch: Batch, values: Array, free: Array, unknowns: Unknowns, side: Side) -> tuple[Batch, Array]:
    """Fills in `observed` and the missing scales. The unknowns marked `free` may move, and are returned."""
    direct, neutral, hidden = batch.direct, batch.direct.neutral_values, _hidden(batch).any()
    if hidden:
        neutral = np.where(_sided(batch, side), side.sign * _NUDGE, neutral)
        parameters, starts = batch.parameters.copy(), matched_values(direct, batch.recording, neutral)
        parameters[:, batch.index.shape[1] : batch.moving] = starts[:, : batch.estimated]
        batch = replace(batch, parameters=parameters)
    parameters, (at_nodes, exact) = batch.with_values(values), _interpolated(batch, neutral)
    x = direct.variables_from(at_nodes, parameters, positive_or(batch.owner_scale))
    values = with_plausible_dynamics(batch, x, values, free & ~unknowns.guessed, unknowns.restrictions)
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
    x, values, parameters = track(batch, x, values, free, unknowns.restrictions)
    scale = np.where(unrecorded, sizes_of_owners(batch, x, parameters), batch.owner_scale)
    return replace(batch, observed=x, parameters=parameters, owner_scale=scale), values


def sizes_of_owners(batch: Batch, x: Array, parameters: Array) -> Array:
    """How large each signal or constant turns out to be. One that stays at zero keeps its present scale."""
    owner_of = batch.direct.owner_of
    squares = (batch.direct.coefficients(x, parameters) ** 2).mean(axis=0)
    sizes = np.sqrt(np.bincount(owner_of, squares) / np.bincount(owner_of))
    return np.where(sizes > 1e-7 * batch.owner_scale, sizes, batch.owner_scale)


def reconstructed(problem: InverseProblem, side: Side = USUAL_SIDE) -> InverseProblem:
    """A bound problem with its trajectories, and a guess that suits them. Each experiment's first batch moves it."""
    unknowns, restrictions, guess, batches = problem.unknowns, problem.restrictions, problem.guess, []
    free = (unknowns.in_equalities | unknowns.in_outputs) & (restrictions.lower < restrictions.upper)
    for whole in problem.batches:
        batch, guess = reconstruct(whole, guess, free & (whole.trials[0] == 0), unknowns, side)
        batches.append(batch)
    return replace(problem, batches=batches, guess=guess)
