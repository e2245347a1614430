"""The inverse problem: trials in batches, the unknowns that tie them, and a point in that space."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ioc_models.data.recording import Recording
from ioc_models.declaration.record import MATCHED
from ioc_models.problem.experiment import Experiment
from ioc_models.problem.losses import Loss
from ioc_models.problem.restrictions import Restrictions
from ioc_models.problem.sampling import Sampler
from ioc_models.problem.unknowns import Unknowns
from ioc_models.transcription.direct import DirectProblem
from ioc_solvers import Array, Family, Iterates
from ioc_solvers.arrays import whole_turns
from ioc_solvers.interior import Smoothing
from ioc_solvers.newton import Linearised, NewtonResult

if TYPE_CHECKING:
    from ioc_models.inner.sensitivity import Sensitivity
    from ioc_models.problem.geometry import Geometry


@dataclass(frozen=True, eq=False)
class Batch:
    """Trials of one experiment that are handled together. Long experiments are split to bound the memory."""

    experiment: int
    trials: Array  # their numbers within the experiment
    direct: DirectProblem
    recording: Recording
    parameters: Array  # with the unknowns still to be filled in
    index: Array  # of the unknowns: one row for all trials, or one for each
    estimated: int  # how many parameters after the unknowns are estimated per trial
    noise: Array  # by recorded column
    spread: Array  # by recorded column
    owner_scale: Array
    observed: Array  # the variables that follow the recording most closely
    smoothing: Smoothing | None = None  # of its direct problems, during a continuation

    def __len__(self) -> int:
        return len(self.trials)

    @cached_property
    def family(self) -> Family:
        return self.direct.family

    @cached_property
    def shared(self) -> int:
        """A trial's parameters are this many unknowns, then its `estimates`, and then what the fit does not change."""
        return int(self.index.shape[1])

    @cached_property
    def moving(self) -> int:
        return self.shared + self.estimated

    @cached_property
    def estimates(self) -> slice:
        return slice(self.shared, self.moving)

    @property
    def reproduced(self) -> int:
        """How many cells of a trial its matched values use up. What a plan remembers has no cell."""
        declaration = self.direct.declaration
        remembered = [
            s for s in declaration.of_kind("state") if self.recording.plans and s.name not in self.recording.columns
        ]
        return len(declaration.of_kind(*MATCHED)) - len(remembered)

    @cached_property
    def estimate_bounds(self) -> Array | None:
        """A hair inside those of what is estimated, such as a speed that starts at rest."""
        limited = self.family.has_inequalities or self.direct.stages
        bounds = self.direct.matched_bounds[:, : self.estimated] if limited else np.zeros(0)
        if not np.isfinite(bounds).any():
            return None
        return np.asarray(
            bounds + 1e-7 * np.abs(self.parameters[:, self.estimates]).max(axis=0, initial=1e-3) * [[1], [-1]]
        )

    def with_smoothing(self, smoothing: Smoothing) -> Batch:
        """A copy that keeps what this batch has worked out, none of which depends on the smoothing."""
        batch = copy.copy(self)
        object.__setattr__(batch, "smoothing", smoothing)
        return batch

    @cached_property
    def scale(self) -> Array:
        return self.direct.scales(self.owner_scale)[0]

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler(self.direct, self.recording, self.recording.columns, spread=self.spread)

    @cached_property
    def inverse_noise(self) -> Array:
        """By sample and column: one over the noise, and zero for an empty cell."""
        return np.where(np.isnan(self.recording.values), 0.0, 1 / self.noise)

    @cached_property
    def cells_by_column(self) -> Array:
        return np.asarray((self.inverse_noise > 0).sum(axis=0))

    @cached_property
    def cells_by_trial(self) -> Array:
        """At least one, to divide by."""
        return np.bincount(self.recording.trial, (self.inverse_noise > 0).sum(axis=1)).clip(1)

    @cached_property
    def cell_trial(self) -> Array:
        return self.recording.trial.repeat(len(self.noise))

    @cached_property
    def targets(self) -> Array:
        return np.where(np.isnan(self.recording.values), 0.0, self.recording.values)

    @cached_property
    def angles(self) -> Array:
        return np.array([name in self.direct.declaration.angles for name in self.recording.columns], bool)

    def by_owner(self, by_column: Array, unrecorded: float) -> Array:
        """A number for each signal or constant, from one for each recorded column."""
        numbers = dict(zip(self.recording.columns, by_column))
        return np.array([numbers.get(owner.name, unrecorded) for owner in self.direct.owners])

    @cached_property
    def unrecorded(self) -> Array:
        """For each signal or constant."""
        return np.array([owner.name not in self.recording.place for owner in self.direct.owners])

    def sizes_of_owners(self, x: Array, parameters: Array) -> Array:
        """How large each signal or constant turns out to be. One that stays at zero keeps its present scale."""
        owner_of = self.direct.owner_of
        squares = (self.direct.coefficients(x, parameters) ** 2).mean(axis=0)
        sizes = np.sqrt(np.bincount(owner_of, squares) / np.bincount(owner_of))
        return np.where(sizes > 1e-7 * self.owner_scale, sizes, self.owner_scale)

    def errors(self, predicted: Array) -> Array:
        """Predicted less recorded, in the data's units. It has no meaning in an empty cell."""
        errors = predicted - self.targets
        if self.direct.declaration.angles:
            errors[:, self.angles] -= whole_turns(errors[:, self.angles])
        return np.asarray(errors)

    def residuals(self, state: InnerState) -> Array:
        """In units of the noise. They are kept with the state, so they must not be written to."""
        known = state.known_for(self)
        if known.residuals is None:
            known.residuals = self.errors(self.sampler.at(state.iterates, state.parameters)) * self.inverse_noise
        return known.residuals

    def predictions(self, residuals: Array) -> Array:
        """Rounded, so that equal ones, as on a bound, are not put in the order of their residuals by the last digit."""
        return np.asarray(((self.targets + residuals * self.noise) / self.spread).round(9) * self.spread)

    def squares_by_trial(self, state: InnerState) -> Array:
        return np.bincount(self.recording.trial, (self.residuals(state) ** 2).sum(axis=1))

    def misfits(self, state: InnerState) -> Array:
        """Each trial's mean squared residual, infinite where it has no solution."""
        return np.where(state.solved, self.squares_by_trial(state) / self.cells_by_trial, np.inf)

    def with_values(self, values: Array, parameters: Array | None = None) -> Array:
        """The parameters with these unknowns. They are never written to, so they may be the same array."""
        base = self.parameters if parameters is None else parameters
        own = values[self.index]
        if base[0, : own.shape[1]].tolist() == own[0].tolist() and (base[:, : own.shape[1]] == own).all():
            return base
        filled = base.copy(order="K")
        filled[:, : own.shape[1]] = own
        return filled

    def with_allowed_estimates(self, parameters: Array) -> Array:
        if self.estimate_bounds is not None:
            parameters = parameters.copy()
            parameters[:, self.estimates] = parameters[:, self.estimates].clip(*self.estimate_bounds)
        return parameters

    def at_recording(self, values: Array) -> InnerState:
        return InnerState(
            self.with_allowed_estimates(self.with_values(values)),
            self.family.start(self.observed),
            np.zeros(len(self), bool),
        )

    @cached_property
    def positions(self) -> Array:
        """Those of the fit's unknowns that stand in these trials."""
        return np.asarray(self.index[0] if len(self.index) == 1 else np.unique(self.index))

    def by_position(self, columns: Array, trial: Array) -> Array:
        """From columns for the model's unknowns to one for each of `positions`. `trial` gives each row's trial."""
        if len(self.index) == 1:
            return columns
        result = np.zeros((len(columns), len(self.positions)))
        np.put_along_axis(result, np.searchsorted(self.positions, self.index)[trial], columns, axis=1)
        return result

    def widened(self, table: Array, size: int) -> Array:
        """From a column for each of `positions` to one for each of the fit's unknowns."""
        if self.positions.tolist() == list(range(size)):
            return table
        result = np.zeros((*table.shape[:-1], size))
        result[..., self.positions] = table
        return result

    def spread_out(self, columns: Array, trial: Array, size: int) -> Array:
        return self.widened(self.by_position(columns, trial), size)

    def evenly(self, count: int) -> Array:
        """Up to this many trials, from the first to the last."""
        return np.unique(np.linspace(0, len(self) - 1, count).astype(int))

    def take(self, trials: Array) -> Batch:
        return replace(
            self,
            trials=self.trials[trials],
            recording=self.recording.take(trials),
            parameters=self.parameters[trials],
            index=self.index[trials] if len(self.index) > 1 else self.index,
            observed=self.observed[trials],
            smoothing=self.smoothing and self.smoothing[trials],
        )


@dataclass(eq=False)
class Known:
    """What was worked out at exactly one state of one batch, so that verification need not do it again."""

    batch: Batch | None = None
    residuals: Array | None = None
    last_step: float = np.inf  # of the direct solve, in units of the scale
    kkt_derivative: Array | None = None
    sensitivity: tuple[Loss | None, Sensitivity] | None = None


@dataclass(frozen=True, eq=False)
class InnerState:
    """A batch's direct problems at some parameters. `last` is their factorisation, if one is at hand."""

    parameters: Array
    iterates: Iterates
    solved: Array
    last: Linearised | None = None
    _known: list[Known] = field(default_factory=lambda: [Known()], init=False, repr=False)

    @staticmethod
    def of(parameters: Array, result: NewtonResult) -> InnerState:
        return InnerState(parameters, result.iterates, result.solved, result.last)

    def known_for(self, batch: Batch) -> Known:
        """No copy of the state inherits it."""
        if self._known[0].batch is not batch:
            self._known[0] = Known(batch)
        return self._known[0]

    def take(self, trials: Array) -> InnerState:
        return InnerState(self.parameters[trials], self.iterates[trials], self.solved[trials])

    def with_trials(self, trials: Array, others: InnerState) -> InnerState:
        parameters, solved = self.parameters.copy(), self.solved.copy()
        parameters[trials], solved[trials] = others.parameters, others.solved
        return InnerState(parameters, self.iterates.with_instances(trials, others.iterates), solved)


@dataclass(frozen=True, eq=False)
class Point:
    values: Array
    states: Sequence[InnerState]

    @property
    def solved(self) -> bool:
        return all(state.solved.all() for state in self.states)


@dataclass(frozen=True, eq=False)
class InverseProblem:
    """`guess` is the unknowns' guess, improved by what the reconstruction of the trajectories showed.

    Each gauge row has a column of `gauge_directions`, along which the values can move to satisfy it.
    """

    experiments: Sequence[Experiment]
    unknowns: Unknowns
    batches: Sequence[Batch]
    restrictions: Restrictions
    guess: Array
    loss: Loss | None = None
    gauge_directions: Array | None = None
    geometry: Geometry | None = None  # of a free-form cost under linear constraints
    stated_noise: frozenset[str] = frozenset()  # the columns whose noise the user gave

    @property
    def has_inequalities(self) -> bool:
        return any(batch.family.has_inequalities for batch in self.batches)

    @property
    def noise(self) -> dict[str, float]:
        return {name: value for b in self.batches for name, value in zip(b.recording.columns, b.noise.tolist())}

    @property
    def spreads(self) -> dict[str, float]:
        return {name: value for b in self.batches for name, value in zip(b.recording.columns, b.spread.tolist())}

    @property
    def error_units(self) -> dict[str, float]:
        """What a relative error weighs its columns by. A learned noise would make those of two fits incomparable."""
        return self.noise if self.stated_noise >= self.noise.keys() else self.spreads

    @cached_property
    def cells(self) -> int:
        return sum(int(batch.cells_by_column.sum()) for batch in self.batches)

    @cached_property
    def total_squares(self) -> float:
        """The loss of predictions that are off by one spread in every cell."""
        return float(sum(batch.cells_by_column @ (batch.spread / batch.noise) ** 2 for batch in self.batches))

    @cached_property
    def degrees_of_freedom(self) -> int:
        """Cells, less those that each trial reproduces by construction and less the unknowns."""
        per_trial = sum(len(batch) * batch.reproduced for batch in self.batches)
        return max(self.cells - per_trial - len(self.unknowns), 1)

    def total(self, residuals: Array) -> float:
        return float(self.loss.parts(residuals)[0].sum() if self.loss else np.vdot(residuals, residuals))

    def loss_at(self, point: Point) -> float:
        misfit = sum(self.total(batch.residuals(state)) for batch, state in zip(self.batches, point.states))
        return misfit + self.restrictions.penalty(point.values)

    def with_estimated_sides(self, *, pinned: bool = False) -> InverseProblem:
        """Every matched value becomes an estimate of its trial. Those that are pinned do so only if asked."""
        kinds = MATCHED if pinned else MATCHED[:-1]
        batches = [replace(b, estimated=len(b.direct.declaration.of_kind(*kinds))) for b in self.batches]
        return replace(self, batches=batches)

    def with_noise(self, noise: Mapping[str, float]) -> InverseProblem:
        batches = [replace(b, noise=np.array([noise[name] for name in b.recording.columns])) for b in self.batches]
        return replace(self, batches=batches)

    def rescaled(self, point: Point) -> InverseProblem:
        """With the sizes that the unrecorded signals have at this point, where those are far from their scales."""
        batches = []
        for batch, state in zip(self.batches, point.states):
            sizes = np.where(
                batch.unrecorded, batch.sizes_of_owners(state.iterates.x, state.parameters), batch.owner_scale
            )
            batches.append(
                replace(batch, owner_scale=sizes) if np.abs(np.log(sizes / batch.owner_scale)).max() > 1 else batch
            )
        return replace(self, batches=batches)

    def at_recordings(self, values: Array) -> Point:
        return Point(values, [batch.at_recording(values) for batch in self.batches])

    def moved(self, point: Point, values: Array) -> Point:
        """The same trajectories under other values, which they no longer solve."""
        states = [
            InnerState(batch.with_values(values, state.parameters), state.iterates, np.zeros(len(batch), bool))
            for batch, state in zip(self.batches, point.states)
        ]
        return Point(values, states)

    def take(self, point: Point, trials: Sequence[Array]) -> tuple[InverseProblem, Point]:
        """Some trials of each batch, in any order and with repeats."""
        chosen = [(b.take(t), s.take(t)) for b, s, t in zip(self.batches, point.states, trials) if len(t)]
        return replace(self, batches=[b for b, _ in chosen]), Point(point.values, [s for _, s in chosen])
