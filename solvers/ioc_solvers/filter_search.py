"""IPOPT's way from a poor start to a minimum, for every instance of a family at once.

The method and its constants are those of Wächter and Biegler, "On the implementation of an interior-point filter
line-search algorithm for large-scale nonlinear programming". It has no restoration phase, and it stops once the
minimum and its active rows are plain. An instance that it loses is left to IPOPT itself.
"""

from dataclasses import dataclass, fields

import numpy as np

from ioc_solvers.arrays import Array, largest
from ioc_solvers.family import Family, Iterates
from ioc_solvers.interior import longest_step
from ioc_solvers.kkt import KktSystem

_FIRST_BARRIER, _PUSH, _ITERATIONS, _HALVINGS = 0.1, 1e-2, 300, 20
_LAST_BARRIER = 1e-5
_NEAR = 1e-3  # a step, in the sizes of the variables, from which on Newton's method is safe


@dataclass(eq=False)
class _Running:
    """The instances that are still on their way. A filter's entries are pairs of violation and cost."""

    instances: Array
    parameters: Array
    x: Array
    slack: Array
    multipliers: Array
    barrier: Array
    shift: Array  # the last one that was not zero
    usual_violation: Array
    filter: Array

    def keep(self, kept: Array) -> None:
        for part in fields(self):
            setattr(self, part.name, getattr(self, part.name)[kept])


def _begun(family: Family, parameters: Array, x: Array) -> _Running:
    lower, upper, which = family.lower, family.upper, family.inequality
    pushes = [np.nan_to_num(_PUSH * np.minimum(np.maximum(abs(b), 1), upper - lower), posinf=0) for b in (lower, upper)]
    x, count = np.clip(x, lower + pushes[0], upper - pushes[1]), len(x)
    multipliers = np.tile(which.astype(float), (count, 1))
    system = KktSystem(family, np.ones(family.size), x, family.assembly.derivatives(x, parameters, multipliers))
    rows = system.derivatives.rows
    slack = np.maximum(-rows[:, which], _PUSH)
    estimate = system.least_squares_multipliers(multipliers)
    multipliers += np.where(largest(estimate)[:, None] < 1e3, estimate, 0)
    usual = np.maximum(_violation(family, rows, slack), 1)
    entries = np.stack([1e4 * usual, np.full(count, -np.inf)], axis=1)[:, None]
    barrier = np.full(count, _FIRST_BARRIER * family.has_inequalities)
    return _Running(np.arange(count), parameters, x, slack, multipliers, barrier, np.zeros(count), usual, entries)


def _violation(family: Family, rows: Array, slack: Array) -> Array:
    if family.has_inequalities:
        rows = rows.copy()
        rows[:, family.inequality] += slack
    return np.asarray(np.abs(rows).sum(axis=1))


def _lower_barrier(family: Family, now: _Running, residual: Array) -> None:
    """Where the barrier problem is solved well enough. Its filter then starts anew."""
    rows = residual[:, family.size :].copy()
    rows[:, family.inequality] += now.slack
    size = np.maximum(np.abs(now.multipliers).mean(axis=1) / 100, 1)
    error = np.maximum(largest(residual[:, : family.size]) / size, largest(rows))
    products = now.slack * now.multipliers[:, family.inequality]
    while True:
        solved = np.maximum(error, largest(products - now.barrier[:, None]) / size) <= 10 * now.barrier
        if not (solved := solved & (now.barrier > _LAST_BARRIER)).any():
            return
        now.barrier = np.where(solved, np.minimum(0.2 * now.barrier, now.barrier**1.5), now.barrier)
        now.filter[solved, 1:] = np.inf


def _newton_step(system: KktSystem, now: _Running, residual: Array) -> tuple[Array, Array]:
    """With the Hessian shifted until the step descends. Also which instances needed no shift."""
    family, every = system.family, np.ones(now.multipliers.shape, bool)
    softness = None
    if family.has_inequalities:
        duals, softness = now.multipliers[:, family.inequality], np.zeros(every.shape)
        softness[:, family.inequality] = now.slack / duals
        softness *= system.multiplier_scale / system.row_scale
        softness[~system.finite] = 1.0
        residual[:, family.size + np.flatnonzero(family.inequality)] += now.barrier[:, None] / duals
    condensed, shift = system.condensed(every, softness), np.zeros(len(every))
    pending = np.flatnonzero(~condensed.is_definite(np.arange(len(every)), 0.0))
    shift[pending] = np.where(now.shift > 0, now.shift / 3, 1e-4)[pending]
    while pending.size:
        scaled = shift[pending] / system.cost_scale[pending]
        pending = pending[~condensed.is_definite(pending, scaled) & (scaled < 1e4)]
        shift[pending] *= np.where(now.shift[pending] > 0, 8, 100)
    now.shift = np.where(shift > 0, shift, now.shift)
    if condensed.factor(shift / system.cost_scale):
        step = system.step_by(condensed, every, residual, refined=False)
    else:
        step = system.factor(every, shift / system.cost_scale, 0.0 if softness is None else softness)(
            residual[:, None]
        )[:, 0]
    return np.asarray(step), shift == 0


def _accepted_lengths(system: KktSystem, now: _Running, step: Array, slack_step: Array, pending: Array) -> Array:
    """Halves each step until it lowers the violation or the cost, and no entry of the filter beats it. Else zero."""
    family, at = system.family, system.derivatives
    violation = _violation(family, at.rows, now.slack)
    cost = at.cost - now.barrier * np.log(now.slack).sum(axis=1)
    slope = np.einsum("ij,ij->i", at.gradient, step) - now.barrier * (slack_step / now.slack).sum(axis=1)
    entry = np.stack([(1 - 1e-5) * violation, cost - 1e-8 * violation], axis=1)
    lengths, by_cost = longest_step(now.slack, slack_step), np.zeros(len(step), bool)
    for _ in range(_HALVINGS):
        if not pending.size:
            break
        length = lengths[pending]
        slack = now.slack[pending] + length[:, None] * slack_step[pending]
        x = family.inside(now.x[pending] + length[:, None] * step[pending], system.scale)
        costs, rows = family.assembly.values(x, now.parameters[pending])
        there = np.stack([_violation(family, rows, slack), costs - now.barrier[pending] * np.log(slack).sum(axis=1)], 1)
        promising = length * np.maximum(-slope[pending], 0) ** 2.3 > violation[pending] ** 1.1
        by_cost[pending] = promising & (there[:, 1] <= (cost + 1e-8 * lengths * slope + 1e-14 * abs(cost))[pending])
        feasible = violation[pending] <= 1e-4 * now.usual_violation[pending]
        gains = np.where(promising & feasible, by_cost[pending], (there <= entry[pending]).any(axis=1))
        unbeaten = ((there[:, :1] < now.filter[pending, :, 0]) | (there[:, 1:] < now.filter[pending, :, 1])).all(axis=1)
        pending = pending[~(gains & unbeaten & np.isfinite(there.sum(axis=1)))]
        lengths[pending] /= 2
    lengths[pending] = 0.0
    now.filter = np.concatenate([now.filter, np.where(by_cost[:, None], np.inf, entry)[:, None]], axis=1)
    return lengths


@np.errstate(all="ignore")
def filter_search(family: Family, parameters: Array, x: Array) -> tuple[Iterates, Array]:
    """The points reached, in the declared units, and which of them are next to a minimum."""
    found, near = family.start(x.copy()), np.zeros(len(x), bool)
    now, which, ones = _begun(family, parameters, x), family.inequality, np.ones(family.size)
    for _ in range(_ITERATIONS):
        system = KktSystem(family, ones, now.x, family.assembly.derivatives(now.x, now.parameters, now.multipliers))
        residual = system.residual(now.multipliers)
        if family.has_inequalities:
            _lower_barrier(family, now, residual)
        solution, convex = _newton_step(system, now, residual)
        step, dual_step, duals = solution[:, : family.size], solution[:, family.size :], now.multipliers[:, which]
        slack_step = (now.barrier[:, None] - now.slack * (duals + dual_step[:, which])) / duals
        finite = system.finite & np.isfinite(solution.sum(axis=1))
        sizes = np.maximum(np.abs(now.x), largest(now.x).clip(1e-100, 1)[:, None])
        short = finite & convex & (largest(step / sizes) <= _NEAR)
        arrived = short & (now.barrier <= _LAST_BARRIER)
        lengths = _accepted_lengths(system, now, step, slack_step, np.flatnonzero(finite & ~arrived))
        now.x = family.inside(now.x + lengths[:, None] * step, ones)
        now.slack = now.slack + lengths[:, None] * slack_step
        now.multipliers = now.multipliers + lengths[:, None] * dual_step
        duals = duals + longest_step(duals, dual_step[:, which])[:, None] * dual_step[:, which]
        now.multipliers[:, which] = duals
        if arrived.any():
            done = now.instances[arrived]
            found.x[done], found.multipliers[done], near[done] = now.x[arrived], now.multipliers[arrived], True
            found.active[np.ix_(done, which)] = (duals > now.slack)[arrived]
        if not (going := finite & (lengths > 0) & ~arrived).all():
            now.keep(going)
        if not going.any():
            break
    return found, near
