"""The weights under which the fitted vertices of linear programs stay optimal, which form a polyhedron."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from ioc_models.inner.sensitivity import kkt_derivative, summed, tangent_at
from ioc_models.inner.solves import linearised, solve_all
from ioc_models.outer.decisions import REACH, allowed_weights, normalisations
from ioc_models.problem.inverse import Batch, InnerState, InverseProblem, Point
from ioc_models.problem.sampling import Sampler
from ioc_solvers import Array
from ioc_solvers.arrays import positive_or
from ioc_solvers.assembly import side_by_side
from ioc_solvers.programs import linear_program, solve_programs

_INSIDE = 1 - 1e-6  # of the way to a corner, where the fitted decisions tie with others
_MOST_CORNERS = 12  # weights whose ends are averaged for the centre
_FIRST_TRIALS = 25


def is_inverse_linear_program(problem: InverseProblem) -> bool:
    linear = all(batch.direct.is_linear_program and not batch.estimated for batch in problem.batches)
    return bool(linear and problem.unknowns.linear.any() and not problem.restrictions.population)


@dataclass(frozen=True, eq=False)
class _Stationarity:
    """effects · weights + normals · multipliers = sides, in every trial. The `signed` multipliers are not negative."""

    effects: Any
    normals: Any
    sides: Array
    signed: Array
    trial_of_row: Array
    trial_of_multiplier: Array

    def of_trials(self, chosen: Array) -> _Stationarity:
        rows, own = chosen[self.trial_of_row], chosen[self.trial_of_multiplier]
        parts = self.effects[rows], self.normals[rows][:, own], self.sides[rows], self.signed[own]
        return _Stationarity(*parts, self.trial_of_row[rows], self.trial_of_multiplier[own])

    @cached_property
    def _least_squares(self) -> Any:
        return splu((self.normals.T @ self.normals + 1e-13 * sparse.eye_array(len(self.signed))).tocsc())

    def faults(self, weights: Array) -> Array:
        """By trial, under the least-squares multipliers. At a degenerate vertex, others may do better."""
        left = self.sides - self.effects @ weights
        multipliers, faults = self._least_squares.solve(self.normals.T @ left), np.zeros(self.trial_of_row[-1] + 1)
        np.maximum.at(faults, self.trial_of_row, np.abs(left - self.normals @ multipliers))
        np.maximum.at(faults, self.trial_of_multiplier, -multipliers * self.signed)
        return faults


class Polyhedron:
    """Its points are the weights for which some multipliers of the active rows make every trial stationary.

    `fixed` rows of weights keep their value.
    """

    def __init__(self, problem: InverseProblem, point: Point, fixed: Array) -> None:
        self._problem, self._point, self._fixed = problem, point, fixed
        self._corners: dict[bytes, Array] = {}
        # Few trials bound a corner, and the simplex method is superlinear in their number.
        self._bounding = np.arange(sum(map(len, problem.batches))) < _FIRST_TRIALS

    @cached_property
    def _stationarity(self) -> _Stationarity:
        problem, values = self._problem, self._point.values
        effects, normals, sides, signed, sizes, counts = [], [], [], [], [], []
        for batch, state in zip(problem.batches, self._point.states):
            family, system, active = batch.family, linearised(batch, state).system, state.iterates.active.ravel()
            factor = system.equation_factor[:, : family.size]
            own = kkt_derivative(batch, state)[:, : batch.shared, : family.size] * factor[:, None]
            trial, unknown, entry = np.nonzero(own)
            places = trial * family.size + entry, np.broadcast_to(batch.index, own.shape[:2])[trial, unknown]
            effects.append(sparse.csr_array((own[trial, unknown, entry], places), shape=(factor.size, len(values))))
            normals.append(
                side_by_side(family.assembly.jacobian, system.jacobian, family.row_count, family.size)[active].T
            )
            sides.append(effects[-1] @ values - (system.derivatives.gradient * factor).ravel())
            signed.append(np.tile(family.inequality, len(batch))[active])
            sizes.append(np.full(len(batch), family.size))
            counts.append(state.iterates.active.sum(axis=1))
        trials = [np.arange(len(self._bounding)).repeat(np.concatenate(each)) for each in (sizes, counts)]
        matrices = sparse.vstack(effects, format="csr"), sparse.block_diag(normals, format="csr")
        return _Stationarity(*matrices, np.concatenate(sides), np.concatenate(signed), *trials)

    def _furthest(self, direction: Array, held: _Stationarity) -> Array:
        rows, limits, inequality, bounds = allowed_weights(self._problem, self._point.values, list(self._fixed))
        least = np.where(held.signed, 0.0, -np.inf)
        program = (
            np.append(-direction, np.zeros(len(least))),
            sparse.block_array([[held.effects, held.normals], [sparse.csr_array(rows), None]], format="csr"),
            np.append(held.sides, limits),
            np.append(np.zeros(len(held.sides), bool), inequality),
            np.vstack([bounds, np.column_stack([least, np.full(len(least), np.inf)])]),
        )
        # The presolve of HiGHS can take the wide bounds of free weights for none at all.
        found = linear_program(*program) or linear_program(*program, presolve=False)
        return np.full(len(direction), np.nan) if found is None else found[0][: len(direction)]

    def corner(self, direction: Array) -> Array:
        """The point that lies furthest in this direction. NaN if the solver finds none."""
        direction = direction / np.abs(direction).max()
        key = (direction.round(9) + 0.0).tobytes()
        while key not in self._corners:
            corner = self._furthest(direction, self._stationarity.of_trials(self._bounding))
            faults = np.zeros(1) if self._bounding.all() else self._stationarity.faults(corner) * ~self._bounding
            worst = np.argsort(-faults)[: max(self._bounding.sum() // 4, 1)]
            if faults[worst[0]] > 1e-9:
                self._bounding[worst[faults[worst] > 1e-9]] = True
            else:
                self._corners[key] = corner
        return self._corners[key]

    def ranges(self, positions: Array) -> Array:
        """The least and the greatest value of each of these unknowns."""
        values, room = self._point.values, REACH * self._problem.unknowns.sizes(self._point.values)[positions, None]
        ends = np.array([[self.corner(s * (np.arange(len(values)) == k))[k] for s in (-1.0, 1.0)] for k in positions])
        return np.where(np.abs(ends) > 1e-3 * room, np.copysign(np.inf, ends), ends).reshape(-1, 2)

    def changing(self, batch: Batch, state: InnerState, sampler: Sampler) -> Array:
        """Which of these solved trials have other columns somewhere in the polyhedron.

        A vertex is left where a multiplier turns negative, so each multiplier is followed to its least value.
        """
        values, size, family = self._point.values, len(self._point.values), batch.family
        rates = tangent_at(batch, state)[0][:, : batch.shared, family.size :]
        trial, row = np.nonzero(state.iterates.active & family.inequality & state.solved[:, None])
        slopes = batch.spread_out(rates[trial, :, row], trial, size) * self._problem.unknowns.linear
        multipliers, changed = state.iterates.multipliers[trial, row], np.zeros(len(batch), bool)
        lowest, highest = self.ranges(np.arange(size)).T
        down, up = np.fmax(lowest - values, -1e30), np.fmin(highest - values, 1e30)
        falls = slopes.clip(min=0) @ down + slopes.clip(max=0) @ up
        pending, shown = (
            np.flatnonzero(multipliers + _INSIDE * falls < 0),
            sampler.values(state.iterates.x, state.parameters),
        )
        while pending.size:
            step = _INSIDE * (self.corner(-slopes[pending[0]]) - values)
            changed[trial[pending[0]]] = np.isnan(step).any()
            negative = multipliers[pending] + slopes[pending] @ step < 0
            if (tried := np.unique(trial[pending[negative]])).size:
                x, parameters = state.iterates.x.copy(), batch.with_values(values + step, state.parameters)
                x[tried] = solve_programs(family, batch.scale, parameters[tried])[0].x
                moved = np.abs(sampler.values(x, state.parameters) - shown)
                changed |= (moved > 1e-6 * positive_or(np.abs(shown).max())).any(axis=1)
            pending = pending[1:][~changed[trial[pending[1:]]]]
        return changed


def centred(problem: InverseProblem, point: Point) -> Point:
    """In the middle of the weights that fit as well: the mean of the ends of their ranges."""
    values, weights = point.values, np.flatnonzero(problem.unknowns.linear)
    if len(weights) > _MOST_CORNERS or problem.restrictions.penalty(values):
        return point
    model = summed(problem, point)[0]
    shown = model.gram[~model.column_scales(problem.unknowns.scale_groups)[1]]  # by prices
    fixed = np.array([*normalisations(problem, values), *(shown / np.abs(shown).max(axis=1, keepdims=True))])
    polyhedron = Polyhedron(problem, point, fixed)
    corners = np.array([polyhedron.corner(sign * axis) for axis in np.eye(len(values))[weights] for sign in (-1, 1)])
    corners = corners[(np.abs(corners) < 1e-3 * REACH * problem.unknowns.sizes(values)).all(axis=1)]
    there = solve_all(problem, problem.moved(point, np.vstack([corners, values]).mean(axis=0)), thorough=False)
    same = (
        there.solved and problem.loss_at(there) <= problem.loss_at(point) * (1 + 1e-6) + 1e-14 * problem.total_squares
    )
    return there if same else point
