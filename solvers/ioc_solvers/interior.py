"""A primal-dual interior-point method that solves the smoothed problem of every instance of a family at once.

    minimise  cost + size · (tether − barrier · Σ log slack)   subject to  equalities = 0,  inequalities + slack = 0

The equalities give way a little, so that an instance that is just infeasible still has a solution.
Slacks are eliminated, so each step is one KKT system with the family's own band.
"""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from ioc_solvers.arrays import Array, largest
from ioc_solvers.assembly import Assembly, Derivatives
from ioc_solvers.family import Family, Iterates
from ioc_solvers.kkt import KktSystem
from ioc_solvers.line_search import backtrack
from ioc_solvers.newton import Linearised, NewtonResult

_TO_BOUNDARY = 0.995
_CENTRED = 0.3  # the relative change of a slack or multiplier in the last step, whose matrix gives the sensitivities
_RELAXATION = 1e-3  # of the scaled barrier; it makes an interior where an equality holds a row at zero
_GIVE = 1e-4  # of the barrier: an equality's violation in spreads, for each unit of its scaled multiplier
_TRUSTED = 0.03  # a shorter Newton step, in units of the scale, needs no line search


@dataclass(frozen=True, eq=False)
class Tether:
    """A quadratic around `centre` for each instance. `hessian` holds the nonzeros of the family's upper Hessian."""

    centre: Array
    gradient: Array
    hessian: Array

    def __getitem__(self, instances: Array) -> Tether:
        return Tether(self.centre[instances], self.gradient[instances], self.hessian[instances])

    def at(self, assembly: Assembly, x: Array) -> tuple[Array, Array]:
        """The value and the gradient."""
        pull = assembly.hessian_times(self.hessian, x - self.centre)
        return np.einsum("ij,ij->i", self.gradient + pull / 2, x - self.centre), self.gradient + pull


@dataclass(frozen=True, eq=False)
class Smoothing:
    """The cost's size is `fixed_size` plus `sizes` times the first parameters, so its common factor changes nothing.

    `family` has room for the tether in its Hessian.
    """

    family: Family
    tether: Tether | None
    barrier: float
    fixed_size: float
    sizes: Array

    def __getitem__(self, instances: Array) -> Smoothing:
        return replace(self, tether=self.tether and self.tether[instances])

    def cost_size(self, parameters: Array) -> Array:
        return np.asarray(self.fixed_size + parameters[:, : len(self.sizes)] @ self.sizes)

    def by_parameters(self, at: Iterates) -> Array:
        """What the cost's size adds to the derivative of the KKT conditions: (batch, parameters, size + rows)."""
        pull = self.tether.at(self.family.assembly, at.x)[1] if self.tether else np.zeros_like(at.x)
        slack = np.where(self.family.inequality, self.barrier / at.multipliers, 0.0)
        both = np.concatenate([pull, slack], axis=1)
        return np.asarray(np.einsum("p,bk->bpk", self.sizes, both))


class _Point(NamedTuple):
    x: Array
    slack: Array
    multipliers: Array


class _Problem:
    """The smoothed problems at fixed parameters."""

    def __init__(self, smoothing: Smoothing, scale: Array, parameters: Array) -> None:
        self.family, self.tether, self.scale, self.parameters = smoothing.family, smoothing.tether, scale, parameters
        self.size = smoothing.cost_size(parameters)[:, None]
        self.barrier, self.which = smoothing.barrier * self.size, np.flatnonzero(self.family.inequality)
        # In units of the variables' scales, and of a gradient that they all share equally.
        self.scaled_barrier = smoothing.barrier * self.family.size
        self._give = (
            _GIVE * smoothing.barrier * len(self.which) * self.family.size / self.size * ~self.family.inequality
        )
        self.give = self._give
        self.relaxation: Array = np.zeros((len(parameters), 0))

    def system(self, x: Array, multipliers: Array, moved: Array | None = None) -> KktSystem:
        """`moved` flags the only instances whose derivatives have changed since the last call."""
        if moved is None:
            at = self._evaluated = self.family.assembly.derivatives(x, self.parameters, multipliers)
        else:
            at = self._evaluated
            new = self.family.assembly.derivatives(x[moved], self.parameters[moved], multipliers[moved])
            for part in fields(at):
                getattr(at, part.name)[moved] = getattr(new, part.name)
        if self.tether:
            value, gradient = self.tether.at(self.family.assembly, x)
            hessian = at.hessian + self.size * self.tether.hessian
            at = Derivatives(
                at.cost + self.size[:, 0] * value, at.rows, at.gradient + self.size * gradient, at.jacobian, hessian
            )
        return KktSystem(self.family, self.scale, x, at)

    def inside(self, x: Array) -> Array:
        margin, lower, upper = 0.1 * self.scaled_barrier * self.scale, self.family.lower, self.family.upper
        x = np.where(x <= lower, lower + margin, np.where(x >= upper, upper - margin, x)) if self.family.bounded else x
        return self.family.inside(x, self.scale)

    def centred(self, system: KktSystem, multipliers: Array) -> tuple[Array, Array]:
        """Slacks and multipliers whose product is the barrier and whose scaled difference is the start's."""
        unit = system.row_scale[:, self.which]
        self.relaxation, self.give = _RELAXATION * self.scaled_barrier * unit, self._give * system.row_scale**2
        slack = (self.relaxation - system.derivatives.rows[:, self.which]) / unit
        gap = slack - multipliers[:, self.which] * unit * self.family.size / self.size
        greater = (np.abs(gap) + np.sqrt(gap**2 + 4 * self.scaled_barrier)) / 2
        slack = unit * np.where(gap > 0, greater, self.scaled_barrier / greater)
        return slack, self.barrier / slack

    def merit_terms(
        self, cost: Array, rows: Array, slack: Array, multipliers: Array, instances: Array | slice
    ) -> tuple[Array, Array]:
        given = self.give[instances] * multipliers
        rows = rows - given
        rows[:, self.which] += slack - self.relaxation[instances]
        return cost - self.barrier[instances, 0] * np.log(slack).sum(axis=1) + (given * multipliers).sum(
            axis=1
        ) / 2, np.abs(rows)

    def shortened(self, system: KktSystem, here: _Point, step: _Point, lengths: Array, pending: Array) -> Array:
        assembly, at = self.family.assembly, system.derivatives

        def reached(instances: Array, length: Array) -> tuple[Array, Array]:
            x, slack, multipliers = (a[instances] + length[:, None] * b[instances] for a, b in zip(here, step))
            there = self.family.inside(x, self.scale)
            cost, rows = assembly.values(there, self.parameters[instances])
            if self.tether:
                cost = cost + self.size[instances, 0] * self.tether[instances].at(assembly, there)[0]
            return self.merit_terms(cost, rows, slack, multipliers, instances)

        rise = np.einsum("ij,ij->i", at.gradient, step.x) - (self.barrier * step.slack / here.slack).sum(axis=1)
        rise += (self.give * here.multipliers * step.multipliers).sum(axis=1)
        terms = self.merit_terms(at.cost, at.rows, here.slack, here.multipliers, slice(None))
        return backtrack(
            system,
            here.multipliers + step.multipliers,
            terms,
            rise,
            reached,
            lengths,
            pending,
            np.zeros(len(rise), bool),
        )


def longest_step(values: Array, step: Array) -> Array:
    return np.asarray(1 / np.maximum((-step / values).max(axis=1, initial=0) / _TO_BOUNDARY, 1))


@np.errstate(all="ignore")
def interior_point(
    smoothing: Smoothing,
    scale: Array,
    parameters: Array,
    start: Iterates,
    *,
    tolerance: float,
    iterations: int = 60,
    patience: float = np.inf,
) -> NewtonResult:
    """Iterate until no step exceeds `tolerance`, in units of `scale`. All rows of the result are marked active.

    It gives up on an instance that shows negative curvature in more than `patience` iterations.
    """
    problem, family, count = _Problem(smoothing, scale, parameters), smoothing.family, len(parameters)
    which, size = problem.which, family.size
    x, multipliers, every = problem.inside(start.x), start.multipliers * start.active, np.ones_like(start.active)
    multipliers[:, which] = multipliers[:, which].clip(min=0)
    system = problem.system(x, multipliers)
    slack, multipliers[:, which] = problem.centred(system, start.multipliers * start.active)
    shift, concave, failed = np.zeros(count), np.zeros(count, int), np.zeros(count, bool)
    converged, last, moved = failed, None, None
    for iteration in range(iterations):
        system = problem.system(x, multipliers, moved) if iteration else system
        duals = multipliers[:, which]
        ratio = slack / duals
        softness = problem.give.copy()
        softness[:, which] = ratio
        softness *= system.multiplier_scale / system.row_scale
        failed = failed | ~(system.finite & np.isfinite(softness.sum(axis=1)))
        softness[failed] = 1.0
        shift, condensed = system.convexified(every, shift, softness)
        concave += shift > 0
        last = Linearised(Iterates(x, multipliers, every), system, system.factor(every, shift, softness))
        residual = system.residual(multipliers)
        residual[:, size:] -= problem.give * multipliers
        residual[:, size + which] += problem.barrier / duals - problem.relaxation
        solution = last.step(residual, condensed)
        failed |= (concave > patience) | ~np.isfinite(solution.sum(axis=1))
        solution[failed] = 0.0
        step, dual_step = solution[:, :size], solution[:, size:]
        slack_step = problem.barrier / duals - slack - ratio * dual_step[:, which]
        step_size = largest(step / scale)
        centred = np.maximum(largest(slack_step / slack), largest(dual_step[:, which] / duals)) < _CENTRED
        before, converged = converged, centred & (step_size <= tolerance) & ~failed
        # While a few stragglers go on, the others wait, once they have taken the step that converged.
        moved = ~((converged & before) | failed)
        if 0 < 2 * moved.sum() <= count:
            solution[~moved], slack_step[~moved] = 0.0, 0.0
        else:
            moved = None
        lengths = longest_step(slack, slack_step) * ~failed
        searched = np.flatnonzero(((step_size * lengths > _TRUSTED) | (shift > 0)) & ~converged & ~failed)
        if searched.size:
            lengths = problem.shortened(
                system, _Point(x, slack, multipliers), _Point(step, slack_step, dual_step), lengths, searched
            )
            failed |= lengths == 0
        x, slack = family.inside(x + lengths[:, None] * step, scale), slack + lengths[:, None] * slack_step
        multipliers = multipliers + lengths[:, None] * dual_step
        duals = duals + longest_step(duals, dual_step[:, which])[:, None] * dual_step[:, which]
        multipliers[:, which] = duals.clip(1e-6 * problem.barrier / slack, 1e6 * problem.barrier / slack)
        if (converged | failed).all():
            break
    return NewtonResult(Iterates(x, multipliers, every), converged, shift == 0, concave == 0, last)


def on_active_set(smoothing: Smoothing, parameters: Array, result: Linearised, at: Iterates) -> Iterates:
    """A row is taken as active where its multiplier exceeds its slack, both in their usual units."""
    family = smoothing.family
    scaled = at.multipliers * result.system.row_scale * family.size / smoothing.cost_size(parameters)[:, None]
    return replace(at, active=~family.inequality | (scaled**2 > smoothing.barrier * family.size))
