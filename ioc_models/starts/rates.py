"""Unknowns of the dynamics that have no guess, such as a heat capacity in J/K, from the recorded rates of change.

The midpoint rule gives those rates. The model's own integrator would not do: where it is about to turn unstable, its
error can mimic any recording.
"""

import numpy as np

from ioc_models.outer.loop import Step, Tolerances, descend
from ioc_models.outer.steps import StepControl
from ioc_models.problem.inverse import Batch
from ioc_models.problem.quadratic import Quadratic
from ioc_models.problem.restrictions import Restrictions
from ioc_models.transcription.collocation import CollocationLayout
from ioc_models.transcription.shooting import ShootingLayout
from ioc_solvers import Array
from ioc_solvers.arrays import or_infinity, positive_or

_Layout = ShootingLayout | CollocationLayout

_TRIALS, _MOST_UNKNOWNS = 8, 50
_TIME_CONSTANT = 0.2  # of the duration, where nothing else is known
_OUT_OF_SCALE = np.log(10.0)
_PROBE = 0.1  # in the logarithm


def _inputs(batch: Batch, layout: _Layout, x: Array, values: Array) -> tuple[Array, Array]:
    variables, lengths = layout.steps, np.diff(layout.nodes)
    constants = np.tile(np.column_stack([layout.nodes[:-1] + lengths / 2, lengths]), (len(batch), 1))
    declared, inputs = np.split(batch.with_values(values), [len(batch.direct.parameters)], axis=1)
    inputs = inputs.reshape(len(batch), len(layout.nodes), batch.recording.inputs.shape[1])
    halfway = ((inputs[:, 1:] + inputs[:, :-1]) / 2).reshape(len(constants), inputs.shape[2])
    data = np.hstack([declared.repeat(len(lengths), axis=0), halfway, constants])
    return x[:, variables].reshape(-1, variables.shape[1]), data


def with_kinematics(batch: Batch, layout: _Layout, x: Array, values: Array) -> tuple[Array, Array]:
    """Fills in each hidden signal that is the one open term of a known rate, as a speed is. Also what is known."""
    direct, kernel, variables = batch.direct, layout.system.midpoint_rule, layout.steps
    known = ~np.isnan(batch.owner_scale)
    (rows, columns), x, (owners, unknowns) = kernel.jacobian_entries, x.copy(), layout.system.rates_hold
    while (solvable := known[: len(owners)] & ((owners & ~known).sum(axis=1) == 1) & ~unknowns.any(axis=1)).any():
        row = int(solvable.argmax())
        owner = int((owners[row] & ~known).argmax())
        _, misses, _, slopes = kernel.first(*_inputs(batch, layout, x, values))
        slope = slopes[:, (rows == row) & (direct.owner_of[variables[0, columns]] == owner)].sum(axis=1)
        halfway = np.nan_to_num(-misses[:, row] / slope, posinf=0, neginf=0).reshape(len(x), -1)
        places = direct.owner_of == owner
        if places.sum() > halfway.shape[1]:  # a state, which stands at the ends of the steps
            padded = np.pad(halfway, ((0, 0), (1, 1)), mode="edge")
            halfway = (padded[:, 1:] + padded[:, :-1]) / 2
        else:  # a held control or a constant spans several steps
            _, first, counts = np.unique(variables[:, owner], return_index=True, return_counts=True)
            halfway = np.add.reduceat(halfway, first, axis=1) / counts
        x[:, places] += halfway
        known[owner] = True
    return x, known


class _Misses:
    """What the rates halfway leave of each step's change, times a weight for each state."""

    def __init__(self, batch: Batch, layout: _Layout, x: Array, weights: Array) -> None:
        self._batch, self._layout, self._x, self._weights = batch, layout, x, weights
        self._kernel = layout.system.midpoint_rule

    def _misses(self, values: Array) -> Array:
        misses = self._kernel.values(*_inputs(self._batch, self._layout, self._x, values))[1]
        return np.where(self._weights > 0, misses * self._weights, 0.0).ravel()

    def quadratic(self, here: Array) -> Quadratic:
        batch, misses = self._batch, self._misses(here)
        function = self._kernel.by_data(batch.shared, stationarity=False)
        entries = function.evaluate(*_inputs(batch, self._layout, self._x, here))[0]
        slopes = np.zeros((len(entries), len(self._weights), batch.shared))
        slopes[:, function.rows, function.columns] = np.nan_to_num(entries) * self._weights[function.rows]
        trial = np.arange(len(batch)).repeat(len(misses) // len(batch))
        jacobian = batch.spread_out(slopes.reshape(len(misses), -1), trial, len(here))
        return Quadratic(float(misses @ misses), jacobian.T @ jacobian, misses @ jacobian, np.zeros(len(here)))

    def move(self, here: Array, step: Step) -> tuple[Array, float]:
        return step.values, or_infinity(np.sum(self._misses(step.values) ** 2))


def _balanced(batch: Batch, layout: _Layout, x: Array, sizes: Array, values: Array, free: Array) -> Array:
    """Magnitudes at which every term of a rate, over one spread, changes its state by a spread in a time constant.

    `sizes` has NaN for the hidden signals, whose magnitudes are found too. For products and ratios of unknowns, this
    is linear least squares in the logarithms.
    """
    kernel, variables = layout.system.midpoint_rule, layout.steps
    owner_of, hidden, (rows, columns) = batch.direct.owner_of, np.isnan(sizes), kernel.jacobian_entries
    terms, holds = np.zeros((len(rows), len(layout.system.rates_hold[0]), len(sizes))), layout.system.rates_hold[0]
    terms[np.arange(len(rows)), rows, owner_of[variables[0, columns]]] = _TIME_CONSTANT
    scatter = np.random.default_rng(0).uniform(0.2, 1, x.shape) * hidden[owner_of]

    def imbalance(logs: Array) -> Array:
        trying, scale = values.copy(), sizes.copy()
        trying[free], scale[hidden] = values[free] * np.exp(logs[: free.sum()]), np.exp(logs[free.sum() :])
        there = batch.family.inside(x + scatter * scale[owner_of], scale[owner_of])
        slopes = np.tensordot(kernel.first(*_inputs(batch, layout, there, trying))[3], terms, 1)
        return np.asarray(np.log(np.sqrt((slopes**2).mean(axis=0)) * scale / scale[: len(holds), None])[holds])

    # A hidden signal's size is cheaper to change than an unknown, so it takes what the terms leave open.
    logs, ease = np.zeros(free.sum() + hidden.sum()), np.append(np.ones(free.sum()), np.full(hidden.sum(), 30.0))
    for _ in range(3):
        here = imbalance(logs)
        table = np.column_stack(
            [*((imbalance(logs + _PROBE * axis) - here) / _PROBE for axis in np.eye(len(logs))), here]
        )
        table = table[np.isfinite(table).all(axis=1)]
        design = np.vstack([table[:, :-1], 0.05 * np.diag(1 / ease)])
        logs -= (step := np.linalg.lstsq(design, np.append(table[:, -1], 0.05 * logs / ease))[0].clip(-25, 25))
        if np.abs(logs[: free.sum()]).max() < _OUT_OF_SCALE or np.abs(step).max() < 0.5:
            break
    balanced = values.copy()
    balanced[free] *= np.exp(logs[: free.sum()] * (np.abs(logs[: free.sum()]).max() > _OUT_OF_SCALE))
    return balanced


def with_plausible_dynamics(
    batch: Batch, x: Array, values: Array, free: Array, restrictions: Restrictions
) -> tuple[Array, Array]:
    """The trajectories with their kinematics, and values whose rates suit the recorded steps."""
    layout = batch.direct.layout
    euler = isinstance(layout, ShootingLayout) and layout.euler
    if not isinstance(layout, _Layout) or (euler and not batch.unrecorded.any()):
        return x, values
    x, known = with_kinematics(batch, layout, x, values)
    owner_of, (owners, unknowns), some = batch.direct.owner_of, layout.system.rates_hold, batch.evenly(_TRIALS)

    def standing_in(states: Array | slice) -> Array:
        return np.asarray(free & np.isin(np.arange(len(values)), batch.index[:, unknowns[states].any(axis=0)]))

    if not 0 < standing_in(slice(None)).sum() <= _MOST_UNKNOWNS:
        return x, values
    filled = positive_or(np.sqrt(np.bincount(owner_of, (x**2).mean(axis=0)) / np.bincount(owner_of)))
    spans = np.array([owner.upper - owner.lower for owner in batch.direct.owners]) / 2
    pinned = np.bincount(owner_of, (x != batch.direct.neutral_values[owner_of]).any(axis=0)) > 0
    rough = np.where(batch.direct.angular, 1.0, np.where(pinned, filled, positive_or(spans, np.nan)))
    sizes = np.where(known, np.where(batch.unrecorded, filled, batch.owner_scale), rough)
    sample = batch.take(some)
    balanced = _balanced(sample, layout, x[some], sizes, values, standing_in(slice(None)))
    balanced = np.where((restrictions.lower < balanced) & (balanced < restrictions.upper), balanced, values)
    values = balanced if restrictions.allows(balanced) else values
    complete = known[: len(owners)] & ~(owners & ~known).any(axis=1)
    if (regressed := standing_in(complete)).any():
        objective = _Misses(sample, layout, x[some], np.where(complete, 1 / sizes[: len(owners)], 0.0))
        # These rates are too rough to rule a term out, so no unknown goes all the way to its bound.
        held, control = restrictions.holding(~regressed, values).undeclared(), StepControl(approaches=np.inf)
        values = descend(
            objective, values, values, held, Tolerances(1e-4, 0.0, 40, negligible=1e-3), control=control
        ).values
    return x, values
