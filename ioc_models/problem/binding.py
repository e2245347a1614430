"""Binds models to their data: units, batches and first trajectories."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd

from ioc_models import caps
from ioc_models.data.denoising import sweeps
from ioc_models.data.inputs import inputs_at, require_dense
from ioc_models.data.matching import matched_values
from ioc_models.data.outliers import without_wild_values
from ioc_models.data.plans import plans_of
from ioc_models.data.recording import Recording, recording_of
from ioc_models.declaration.record import Declaration
from ioc_models.declaration.transcriptions import Discrete
from ioc_models.errors import DataError, ModelError, listed
from ioc_models.problem.events import with_events_placed
from ioc_models.problem.experiment import Experiment
from ioc_models.problem.free_forms import column_settings
from ioc_models.problem.inverse import Batch, InverseProblem
from ioc_models.problem.losses import Loss
from ioc_models.problem.unknowns import Unknowns
from ioc_models.transcription.direct import DirectProblem
from ioc_models.transcription.lowering import lowered_once
from ioc_models.transcription.mesh import Mesh
from ioc_solvers import Array
from ioc_solvers.arrays import positive_or

type Noise = float | Mapping[str, float] | pd.Series[float] | None

_BATCH_SIZE = 100_000  # variables, constraints and cells
_BATCH_UNKNOWNS = 64  # where they differ by group, since a batch's Jacobian is dense
_PIECES_PER_SWEEP = 4
_NO_NOISE = 1e-7  # beside the noisiest column, each for its spread


def _step_counts(declaration: Declaration, recording: Recording) -> Array:
    """Of each trial of a discrete agent that plans it as a whole. Every other trial counts as one."""
    if not isinstance(discrete := declaration.transcription, Discrete) or discrete.horizon:
        return np.ones(len(recording), int)
    counts = np.rint(recording.givens[:, -1] / discrete.step)
    if counts.max() > caps.STEPS:
        raise DataError(
            f"There are {counts.max():,.0f} steps in {recording.named(counts.argmax(0, keepdims=True))}, and the "
            f"limit is {caps.STEPS:,}. Check the step and the unit of time, or cut the trial."
        )
    return np.asarray(counts.astype(int))


def experiment_of(
    declaration: Declaration, frame: pd.DataFrame, mesh: Mesh | None = None, *, fitted: bool = True
) -> Experiment:
    """Unless it is to be `fitted`, its trials are to be solved."""
    lowered_once(declaration)  # a fault of the model comes before any of the data
    recording = whole = recording_of(frame, declaration)
    direct = DirectProblem.of(declaration, mesh, int(_step_counts(declaration, whole).max()))
    if mesh is None and direct.refines and direct.mesh and not direct.mesh.holds:
        direct = direct.with_pieces(min(int(_PIECES_PER_SWEEP * sweeps(whole)), int(np.diff(whole.starts).max()) // 2))
    require_dense(whole, [symbol.name for symbol in declaration.of_kind("input")])
    if declaration.horizon:
        recording = plans_of(whole, direct, every=not fitted)
    size = len(recording) * (direct.family.size + direct.family.row_count)
    if size > caps.PROBLEM_SIZE:
        raise DataError(
            f"These {len(recording):,} trials make {size:,} variables and constraints, and the limit is "
            f"{caps.PROBLEM_SIZE:,}. Use fewer steps, or fewer trials at a time."
        )
    return Experiment(direct, frame, recording, whole)


def column_spreads(experiments: Sequence[Experiment]) -> dict[str, float]:
    """Each column's standard deviation over all experiments, or a stand-in where it has none."""
    parts: dict[str, list[Array]] = {}
    for experiment in experiments:
        for name, values in zip(experiment.recording.columns, experiment.recording.values.T):
            parts.setdefault(name, []).append(values[~np.isnan(values)])
    spreads = np.zeros(len(parts))
    for k, values in enumerate(np.concatenate(columns) for columns in parts.values()):
        centred = values - values.sum() / len(values)
        size, spread = abs(values[0]), math.sqrt(centred @ centred / len(values))
        spreads[k] = spread if spread > 1e-7 * size else size
    # A column of rounding errors around zero must not be magnified into a signal.
    real = spreads[spreads > 1e-12 * spreads.max(initial=0)]
    usual = float(np.sort(real)[(len(real) - 1) // 2]) if real.size else 1.0
    return dict(zip(parts, np.where(spreads > 1e-7 * usual, spreads, usual).tolist()))


def noise_by_column(noise: Noise, spreads: Mapping[str, float], known: Sequence[str]) -> dict[str, float]:
    if noise is None:
        return dict(spreads)
    stated = dict(noise.items()) if isinstance(noise, Mapping | pd.Series) else dict.fromkeys(spreads, noise)
    among = set(known)
    for name, value in stated.items():
        if name not in among:
            raise DataError(f"noise names {name!r}, which is not a column of the model. It has {listed(known, 12)}.")
        if not isinstance(value, Real) or not 0 < value < math.inf:
            raise DataError(f"The noise of {name!r} must be a positive standard deviation, not {value!r}.")
    relative = {name: float(stated[name]) / spread for name, spread in spreads.items() if name in stated}
    least = _NO_NOISE * max(relative.values(), default=0.0)
    for name in (name for name, own in relative.items() if own < least):
        raise DataError(
            f"The noise of {name!r} is stated as {stated[name]:.3g}, which is next to zero, so that column alone would "
            "decide the fit. State the precision of its measurement, or leave out noise= so that it is learned."
        )
    # Columns left out are taken to be as noisy, for their spread, as the stated ones.
    ratio = float(np.median([*relative.values()])) if 0 < len(relative) < len(spreads) else 1.0
    return {name: float(stated.get(name, ratio * spread)) for name, spread in spreads.items()}


def batches_of(
    number: int,
    experiment: Experiment,
    index: Array,
    settings: Mapping[str, Array],
    spreads: Mapping[str, float],
    noise: Mapping[str, float],
) -> list[Batch]:
    """Batches whose `observed` is still the model's neutral guess, and whose unrecorded scales are still NaN."""
    direct, recording, batches = experiment.direct, experiment.recording, []
    counts = _step_counts(direct.declaration, recording)
    if (counts == counts[0]).all():
        return _split(whole_batch(number, direct, recording, index, settings, spreads, noise))
    for count in dict.fromkeys(counts.tolist()):
        trials, own = np.flatnonzero(counts == count), DirectProblem.of(direct.declaration, steps=count)
        rows = index[trials] if len(index) > 1 else index
        whole = whole_batch(number, own, recording.take(trials), rows, settings, spreads, noise)
        batches += _split(replace(whole, trials=trials))
    return batches


def _split(whole: Batch) -> list[Batch]:
    count, family = len(whole), whole.family
    pieces = min(
        count, math.ceil((count * (family.size + family.row_count) + whole.recording.values.size) / _BATCH_SIZE)
    )
    order = np.arange(count)
    if len(whole.index) > 1 and len(whole.positions) > max(_BATCH_UNKNOWNS, 2 * whole.shared):
        order = np.lexsort(whole.index.T)
        pieces = max(pieces, min(count, math.ceil(len(whole.positions) / max(_BATCH_UNKNOWNS, whole.shared))))
    batches = [whole] if pieces == 1 else [whole.take(part) for part in np.array_split(order, pieces)]
    # Long batches are evaluated one parameter at a time.
    return [replace(b, parameters=np.asfortranarray(b.parameters)) if len(b) > 500 else b for b in batches]


def with_inputs(direct: DirectProblem, recording: Recording, parameters: Array) -> Array:
    """The declared parameters, followed by the varying givens at the nodes."""
    declared = parameters[:, : len(direct.parameters)]
    if not recording.inputs.size:
        return declared
    return np.hstack([declared, inputs_at(recording, direct.phases_of_nodes(declared)).reshape(len(declared), -1)])


def whole_batch(
    number: int,
    direct: DirectProblem,
    recording: Recording,
    index: Array,
    settings: Mapping[str, Array],
    spreads: Mapping[str, float],
    noise: Mapping[str, float],
) -> Batch:
    count = len(recording)
    standardisation = np.concatenate([np.zeros(0), *(settings[term.column] for term in direct.declaration.additive)])
    parameters = np.hstack(
        [
            np.zeros((count, index.shape[1])),
            matched_values(direct, recording),
            recording.givens,
            np.broadcast_to(standardisation, (count, len(standardisation))),
        ]
    )
    parameters = with_inputs(direct, recording, parameters)
    estimated = len(direct.declaration.of_kind("estimated"))
    if direct.reduction and not estimated:
        contradicted = np.flatnonzero(direct.reduction.contradicted(parameters))
        if contradicted.size:
            raise DataError(
                f"The constraints contradict each other in {recording.named(contradicted)}, which is infeasible. "
                "Check its givens, or remove the constraint that repeats the others."
            )
    noises, spread = (np.array([table.get(name, 1.0) for name in recording.columns]) for table in (noise, spreads))
    recorded = {name: spreads.get(name, np.nan) for name in recording.columns}
    owner_scale = np.array([recorded.get(owner.name, np.nan) for owner in direct.owners])
    observed = np.broadcast_to(0.0, (count, direct.family.size))
    return Batch(
        number, np.arange(count), direct, recording, parameters, index, estimated, noises, spread, owner_scale, observed
    )


def at_neutral(batch: Batch, owner_scale: Array, settings: Mapping[str, Array]) -> Batch:
    """With the model's own guess in place of anything recorded.

    The variable of a free-form cost starts at its mean, since outside its data that cost may have other minima.
    """
    direct, scale = batch.direct, positive_or(owner_scale)
    neutral = [
        settings[owner.name][0] if owner.name in settings else value
        for owner, value in zip(direct.owners, direct.neutral_values)
    ]
    values = direct.guesses(np.array(neutral), batch.parameters)
    return replace(batch, owner_scale=scale, observed=direct.variables_from(values, batch.parameters, scale))


def bind(
    pairs: Sequence[tuple[Declaration, pd.DataFrame]],
    noise: Noise = None,
    loss: Loss | None = None,
    meshes: Sequence[Mesh | None] = (),
    *,
    screened: bool = False,
) -> InverseProblem:
    """Solves nothing. The batches are as `batches_of` leaves them, until their trajectories are reconstructed.

    If `screened`, wild values begin as outliers.
    """
    experiments = [experiment_of(*pair, mesh) for pair, mesh in zip(pairs, meshes or [None] * len(pairs))]
    if not any(experiment.direct.unknowns for experiment in experiments):
        raise ModelError(
            "The model has no unknowns, so there is nothing to fit. Declare them with m.unknown, m.weighted or "
            "m.additive, or use ioc.solve."
        )
    for experiment in experiments:
        recording = experiment.recording
        if not set(recording.columns) - {"duration", *experiment.direct.declaration.measured_givens}:
            raise DataError(
                "The data record none of the model's columns, "
                f"{listed(list(experiment.direct.declaration.columns), 12)}. "
                f"The table has {listed(list(experiment.frame.columns), 12)}. Rename them to match."
            )
    columns = {term.column for experiment in experiments for term in experiment.direct.declaration.additive}
    unknowns = Unknowns(experiments, {column: column_settings(experiments, column) for column in columns})
    tame = [replace(e, recording=without_wild_values(e.recording)) if screened else e for e in experiments]
    spreads = column_spreads(tame)
    if measured := {name: value for declaration, _ in pairs for name, value in declaration.measured_givens.items()}:
        by_name = dict(noise.items()) if isinstance(noise, Mapping | pd.Series) else dict.fromkeys(spreads, noise)
        noise = {str(name): value for name, value in by_name.items() if value is not None} | measured
    noises = noise_by_column(noise, spreads, [name for declaration, _ in pairs for name in declaration.columns])
    guess = unknowns.restrictions.nearest(unknowns.guess, 1 / positive_or(np.abs(unknowns.guess)))
    if guess is None:
        raise ModelError("No values satisfy all the bounds and relations among the unknowns. Loosen one of them.")
    batches = [
        batch
        for number, (experiment, index) in enumerate(zip(tame, unknowns.indices))
        for batch in batches_of(number, experiment, index, unknowns.settings, spreads, noises)
    ]
    stated = frozenset(
        () if noise is None else map(str, dict(noise.items())) if isinstance(noise, Mapping | pd.Series) else spreads
    )
    guess = with_events_placed(batches, unknowns, guess)
    return InverseProblem(experiments, unknowns, batches, unknowns.restrictions, guess, loss, stated_noise=stated)
