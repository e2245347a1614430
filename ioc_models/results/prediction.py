"""A fitted model solved for new trials."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ioc_models.data.columns import find_columns
from ioc_models.data.conditions import Conditions, table_of
from ioc_models.data.matching import matched_cells, unrecorded_matches
from ioc_models.declaration.model import Model
from ioc_models.declaration.record import GIVENS, Declaration
from ioc_models.declaration.text import are_alike
from ioc_models.declaration.trajectory import model_of
from ioc_models.errors import DataError, ModelError, listed
from ioc_models.inner.minima import along_branch, keep_cheaper, solve_cold
from ioc_models.inner.sensitivity import response, sensitivity, tangent_at
from ioc_models.inner.solves import solve_batch, strictly, warm_solve
from ioc_models.outer.distance import estimate_own_values
from ioc_models.outer.limits import tightest_limits
from ioc_models.outer.meshes import resolved
from ioc_models.outer.noise import with_outliers
from ioc_models.problem.binding import at_neutral, batches_of, experiment_of, whole_batch
from ioc_models.problem.events import require_order
from ioc_models.problem.experiment import Experiment
from ioc_models.problem.inverse import Batch, InnerState, Point
from ioc_models.problem.pooling import values_for
from ioc_models.problem.sampling import Sampler
from ioc_models.problem.unknowns import Unknowns
from ioc_models.results.closed_loop import closed_loop
from ioc_models.results.neighbours import Neighbours
from ioc_models.results.solved import Solved
from ioc_models.starts.transfer import joined
from ioc_models.verification.verdict import Verified
from ioc_solvers import Array

_MESH_ERROR = 0.1  # that a prediction may have, as a share of the fit's own error
_OUTLIER_ROUNDS = 4
_BEYOND = 0.05  # spreads past the fitted trials, which noise and another mesh do not explain


def _approached(batch: Batch, source: InnerState, target: InnerState, thorough: bool) -> InnerState:
    """On the branch of a neighbour's solution. Where that ends, the cheaper of a descent and a cold solve."""
    if batch.direct.is_large_program:
        return solve_batch(batch, replace(source, parameters=target.parameters), thorough=thorough)
    state = along_branch(batch, source, target.parameters)
    lost = np.flatnonzero(~state.solved)
    if not lost.size:
        return state
    part, goal = batch.take(lost), target.parameters[lost]
    descended = solve_batch(part, replace(state.take(lost), parameters=goal), thorough=thorough)
    return state.with_trials(lost, keep_cheaper(part, descended, solve_cold(part, goal, refuse=thorough)))


def _require_evidence(experiment: Experiment, estimated: int) -> None:
    """Fewer cells than a trial has estimated values would leave some of those at an arbitrary guess."""
    recording = experiment.recording
    lacking = unrecorded_matches(experiment.direct, recording) if estimated else []
    if lacking and np.bincount(recording.trial, np.isfinite(recording.values).sum(axis=1)).max() < estimated:
        raise DataError(
            f"The data lack {listed(lacking)}, and hold too little to estimate that. They have "
            f"{listed(list(experiment.frame), 12)}. Add it, or pass as model= one that reads the conditions as givens."
        )


class Predictor:
    """The direct problems of one table, for any values of a fit's unknowns."""

    def __init__(
        self,
        verified: Verified,
        declaration: Declaration,
        frame: pd.DataFrame,
        number: int | None,
        *,
        blind: bool = False,
    ) -> None:
        """`number` is the fit's experiment with this declaration, if there is one.

        If `blind`, what a trial estimates is read off its matched instants alone.
        """
        problem = self._problem = verified.problem
        mesh = None if number is None else problem.experiments[number].direct.mesh
        self.verified, self.experiment = verified, experiment_of(declaration, frame, mesh, fitted=False)
        self._blind, self._robust = blind, any(batch.recording.outliers is not None for batch in problem.batches)
        if problem.restrictions.population:  # there may be groups that the fit has not seen
            unknowns = Unknowns([self.experiment], problem.unknowns.settings)
            self._problem = replace(problem, unknowns=unknowns, restrictions=unknowns.restrictions)
        index = self.experiment.index(self._problem.unknowns.position)
        self._spreads = problem.spreads
        settings, direct, recording = problem.unknowns.settings, self.experiment.direct, self.experiment.recording
        if declaration.horizon:
            batches = [whole_batch(0, direct, recording, index, settings, self._spreads, problem.noise)]
        else:
            batches = batches_of(0, self.experiment, index, settings, self._spreads, problem.noise)
        if number is not None and not (direct.static or declaration.horizon):
            estimated = next(batch.estimated for batch in problem.batches if batch.experiment == number)
            batches = [replace(batch, estimated=estimated) for batch in batches]
        directs = () if number is None or declaration.horizon else {batch.direct for batch in batches}
        fitted = {each: joined(problem, verified.shown, number or 0, each) for each in directs}
        self._neighbours = {each: Neighbours(*pair) for each, pair in fitted.items() if pair}
        scales = {owner.name: scale for b in problem.batches for owner, scale in zip(b.direct.owners, b.owner_scale)}
        owner_scale = np.array([scales.get(owner.name, 1.0) for owner in self.experiment.direct.owners])
        self._batches = [at_neutral(batch, owner_scale, problem.unknowns.settings) for batch in batches]
        _require_evidence(self.experiment, batches[0].estimated)

    def _with_own_values(self, batch: Batch, point: Point) -> InnerState:
        """The outliers of a recording must not drag its start along, so they are found as in the fit."""
        if self._blind:
            batch = replace(batch, recording=batch.recording.without(~matched_cells(batch.direct, batch.recording)))
        problem = replace(self._problem, batches=[batch])
        for _ in range(_OUTLIER_ROUNDS):
            point = estimate_own_values(problem, point).here
            if self._blind or not self._robust or (other := with_outliers(problem, point)) is problem:
                break
            problem, point = other, Point(point.values, [replace(point.states[0])])
        return point.states[0]

    def solve(self, values: Array, *, thorough: bool = True) -> Solved:
        if self._problem is not self.verified.problem:
            values = values_for(self._problem.unknowns, self.verified.problem, values)
        if self.experiment.recording.plans:
            return closed_loop(self.experiment, self._batches[0], values, thorough=thorough)
        batches, states = [], []
        tolerance = max(
            _MESH_ERROR * np.sqrt(self.verified.diagnostics.loss / self.verified.problem.total_squares), 1e-5
        )
        for batch in self._batches:
            require_order(batch, batch.with_values(values))
            if (neighbours := self._neighbours.get(batch.direct)) and not batch.direct.is_linear_program:
                state = _approached(batch, *neighbours.start(batch, values), thorough)
            else:
                state = solve_cold(batch, batch.with_values(values), refuse=thorough)
            if batch.estimated and state.solved.all():
                state = warm_solve(batch, self._with_own_values(batch, Point(values, [state])))
            batch, state = resolved(batch, state, tolerance, warn=thorough)
            batches.append(batch)
            states.append(strictly(batch, state))
        return Solved(self.experiment, batches, states)

    def undetermined(self, solved: Solved, names: Sequence[str]) -> dict[str, str]:
        """The columns that change with unknowns that the data left open, each with the trials where they do."""
        directions, problem = self.verified.information.open, self._problem
        places = pd.Index(self.verified.problem.unknowns.names).get_indexer(pd.Index(problem.unknowns.names))
        directions = directions[places] * (places >= 0)[:, None]
        found: dict[str, str] = {}
        for batch, state in zip(solved.batches, solved.states) if directions.size else ():
            sampler = Sampler(batch.direct, batch.recording, tuple(names))
            values = sampler.at(state.iterates, state.parameters)
            jacobian = response(batch, state, sampler, tangent_at(batch, state)[0])
            trial = np.repeat(sampler.trial, len(names))
            direct, through_own = np.split(jacobian, [batch.shared], axis=1)
            if batch.estimated and (own := sensitivity(problem, batch, state).tangent.own) is not None:
                # A trial's estimates follow, as an unrecorded current does when its unit is left open.
                direct = direct - np.einsum("ri,rij->rj", through_own, own[trial, :, :-1])
            effects = batch.spread_out(direct, trial, len(directions)) @ directions
            spreads = np.array([self._spreads.get(name, np.abs(v).max() or 1.0) for name, v in zip(names, values.T)])
            # A step of this length along a determined direction would move the fitted trials by their whole spread.
            moved = np.abs(effects).max(axis=1).reshape(values.shape) * np.sqrt(problem.total_squares) / spreads > 1e-4
            for name, flags in zip(names, moved.T & state.solved[sampler.trial]):
                if flags.any():
                    found.setdefault(name, batch.recording.named(np.unique(sampler.trial[flags])))
        return found

    def beyond_reach(self, solved: Solved) -> Array:
        """By row: whether its trial passes a limit of which the data show only that it lies beyond theirs."""
        problem, flags = self.verified.problem, np.zeros(len(solved.experiment.frame), bool)
        unreached = problem.unknowns.limits & np.isin(
            problem.unknowns.names, self.verified.diagnostics.identifiability.undetermined
        )
        if not unreached.any() or self._problem is not problem or self.experiment.recording.plans:
            return flags
        tight = tightest_limits(problem, self.verified.point, _BEYOND, np.flatnonzero(unreached))
        for batch, state in zip(solved.batches, solved.states):
            assembly = batch.family.assembly
            at = assembly.derivatives(state.iterates.x, batch.with_values(tight, state.parameters))
            passed = (at.rows > 1e-6 * assembly.row_norms(at.jacobian, batch.scale)) & batch.family.inequality
            flags[batch.recording.rows] = (passed.any(axis=1) & state.solved)[batch.recording.trial]
        return flags


def refusal(undetermined: Mapping[str, str], unknowns: Sequence[str]) -> str:
    return (
        f"The prediction of {listed(list(undetermined))} in {next(iter(undetermined.values()))} depends on what the "
        f"data did not determine: {listed(unknowns)}. Fit together with an experiment under such conditions, or pass "
        "check=False to see the prediction for one arbitrary choice."
    )


def predictor_for(verified: Verified, data: Conditions, model: Model | None) -> tuple[Predictor, bool]:
    """The predictor of the experiment that these data belong to, and whether their times were made up."""
    experiments = verified.problem.experiments
    frame, on_grid = table_of(data, model or model_of(experiments[0].direct.declaration), keep_times=True)
    if model is None:
        fitting = [e for e in experiments if len(experiments) > 1 and e.frame.equals(frame)] or [
            e
            for e in experiments
            if all(find_columns(frame.columns, [s.name]) for s in e.direct.declaration.of_kind(*GIVENS))
        ]
        if not all(are_alike(e.direct.declaration, fitting[0].direct.declaration) for e in fitting):
            raise ModelError(
                "This fit has several experiments. Say which one these data belong to: predict(data, model)."
            )
        fitting = fitting or list(experiments)
    else:
        fitting = [e for e in experiments if e.direct.declaration is model.declaration()] or [
            e for e in experiments if are_alike(e.direct.declaration, model.declaration())
        ]
        if not fitting:
            return Predictor(verified, model.declaration(), frame, None), on_grid
    return Predictor(verified, fitting[0].direct.declaration, frame, experiments.index(fitting[0])), on_grid


def predicted_columns(
    verified: Verified, experiment: Experiment, unobserved: bool = False
) -> tuple[set[str], list[str]]:
    """The columns that the fit recorded, and those that a prediction for this experiment fills in."""
    declaration, recorded = experiment.direct.declaration, set(verified.problem.spreads)
    shown = recorded & set(declaration.visible_columns) if declaration.horizon else recorded
    wanted = {*shown, *find_columns(experiment.frame.columns, declaration.names)}
    wanted |= set(declaration.visible_columns if unobserved else ())
    return recorded, [name for name in declaration.columns if name in wanted] or declaration.visible_columns
