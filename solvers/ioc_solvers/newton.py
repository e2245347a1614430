"""An active-set Newton method that solves every instance of a family at once.

It is the fast path from a good start. What it does not solve is left to `filter_search` or to an NLP solver.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ioc_solvers.arrays import Array, largest
from ioc_solvers.condensed import CondensedSystem
from ioc_solvers.family import Family, Iterates
from ioc_solvers.kkt import KktSystem
from ioc_solvers.line_search import backtrack

TOLERANCE = 1e-9
_STALLED = 1e-6  # below this, a step that stops shrinking is rounding error
_SIGN_TOLERANCE = 1e-11
_INCONSISTENT = 1e9  # a scaled multiplier this large means that the linearised constraints contradict each other
_BLOCK_CHANGES = 8  # changing many rows at once can cycle; after this many tries, change one at a time
_MOST_CHANGES = 60


@dataclass(frozen=True, eq=False)
class Linearised:
    """The KKT system of all instances, and its factorisation for their active rows."""

    at: Iterates
    system: KktSystem
    step_for: Callable[[Array], Array]

    def step(self, residual: Array, condensed: CondensedSystem | None) -> Array:
        """For one residual of each instance, by the condensed system if that is exact enough."""
        step = self.system.step_by(condensed, self.at.active, residual) if condensed else None
        return self.step_for(residual[:, None])[:, 0] if step is None else step


@dataclass(frozen=True, eq=False)
class NewtonResult:
    """`definite` is about the last iterate and `convex` about all of them. `last` saves a new factorisation."""

    iterates: Iterates
    converged: Array
    definite: Array
    convex: Array
    last: Linearised | None
    last_step: float = np.inf  # the longest, in units of the scale, if all instances ended together

    @property
    def solved(self) -> Array:
        return np.asarray(self.converged & self.definite)


def system_at(family: Family, scale: Array, parameters: Array, iterates: Iterates) -> KktSystem:
    return KktSystem(
        family, scale, iterates.x, family.assembly.derivatives(iterates.x, parameters, iterates.multipliers)
    )


def linearise(family: Family, scale: Array, parameters: Array, iterates: Iterates) -> Linearised:
    system = system_at(family, scale, parameters, iterates)
    return Linearised(iterates, system, system.factor(iterates.active))


def _row_errors(system: KktSystem, active: Array, step: Array, multipliers: Array) -> Array:
    """How far each active row's multiplier turns negative, and how far the step violates each inactive one."""
    family, derivatives = system.family, system.derivatives
    reached = (derivatives.rows + family.assembly.times(derivatives.jacobian, step)) / system.row_scale
    return np.asarray(np.where(active, -multipliers / system.multiplier_scale, reached) * family.inequality)


def _step_lengths(
    system: KktSystem,
    parameters: Array,
    x: Array,
    step: Array,
    multipliers: Array,
    pending: Array,
    trusted: Array,
    longest: float,
) -> Array:
    family, at = system.family, system.derivatives

    def reached(instances: Array, length: Array) -> tuple[Array, Array]:
        there = family.inside(x[instances] + length[:, None] * step[instances], system.scale)
        cost, rows = family.assembly.values(there, parameters[instances])
        return cost, family.violation(rows)

    lengths = np.ones(len(x))
    lengths[pending] = np.minimum(longest / largest(step[pending] / system.scale), 1)
    here, rise = (at.cost, family.violation(at.rows)), np.einsum("ij,ij->i", at.gradient, step)
    return backtrack(system, multipliers, here, rise, reached, lengths, pending, trusted)


@np.errstate(all="ignore")
def newton(
    family: Family,
    scale: Array,
    parameters: Array,
    start: Iterates,
    *,
    tolerance: float = TOLERANCE,
    iterations: int = 60,
    descend: bool = True,
    patience: float = np.inf,
    longest: float = np.inf,
    most_changes: int = _MOST_CHANGES,
) -> NewtonResult:
    """Iterate until no step exceeds `tolerance`, in units of `scale`. A line search starts at `longest`, or less.

    Without `descend` it goes to the nearest stationary point, whether or not that is a minimum.
    It gives up on an instance that shows negative curvature in more than `patience` iterations, or whose active set
    changes more than `most_changes` times before a step.
    """
    count, size = len(parameters), family.size
    x, active = family.inside(start.x, scale), start.active
    multipliers = start.multipliers * active
    previous, shift, changes = np.full(count, np.inf), np.zeros(count), np.zeros(count, int)
    converged, failed, concave = np.zeros(count, bool), np.zeros(count, bool), np.zeros(count, int)
    system, last, counts = None, None, changes
    remaining = iterations
    while remaining > 0:
        here = Iterates(x, multipliers, active)
        system = system or system_at(family, scale, parameters, here)
        condensed = None
        if descend:
            shift, condensed = system.convexified(active, shift)
            concave += shift > 0
            failed |= concave > patience
            if failed.all():
                return NewtonResult(here, ~failed, shift == 0, concave == 0, None)
        last = Linearised(here, system, system.factor(active, shift))
        solution = last.step(system.residual(multipliers), condensed)
        step, dual_step = solution[:, :size], solution[:, size:]
        dual_size = largest(dual_step / system.multiplier_scale)
        moving: Array = np.ones(count, bool)
        if family.has_inequalities:
            error, singly = _row_errors(system, active, step, multipliers + dual_step), changes >= _BLOCK_CHANGES
            wrong = (error > _SIGN_TOLERANCE) & ~failed[:, None]
            # Rows that are too many to change one at a time must get fewer.
            before, counts = counts, wrong.sum(axis=1)
            failed |= (counts > _MOST_CHANGES) & (singly | (changes > 1) & (counts > before))
            if singly.any():
                wrong &= ~singly[:, None] | (error == error.max(axis=1, keepdims=True))
            moving = np.asarray(~wrong.any(axis=1))
            changes = np.where(moving, 0, changes + 1)
            active = active ^ wrong
            failed |= changes > most_changes
        step_size = largest(step / scale)
        failed |= ~(system.finite & np.isfinite(step_size)) | (moving & (dual_size > _INCONSISTENT))
        moving &= ~failed
        # The Hessian is only right once the multipliers have settled too.
        progress = np.maximum(step_size, 1e-3 * np.minimum(dual_size, 1) * (previous == np.inf))
        # Beside a bound where the curvature is infinite, as that of x log x, the steps start tiny and then grow.
        steady = moving & ~family.leaves_a_bound(x, step) if family.bounded else moving
        worst = float(progress.max())
        if worst <= tolerance and steady.all():
            iterates = Iterates(family.inside(x + step, scale), (multipliers + dual_step) * active, active)
            return NewtonResult(iterates, steady, shift == 0, concave == 0, last, worst)
        stalled = (progress < _STALLED) & ((progress > 0.5 * previous) | converged)
        converged = steady & ((progress <= tolerance) | stalled)

        trusted = (shift == 0) & (step_size < np.minimum(0.5, 0.9 * previous)) | (not descend)
        searched = np.flatnonzero(moving & ~converged & ~(trusted & (step_size < 1e-2)))
        lengths, ahead = moving.astype(float), None
        if searched.size and trusted.all() and moving.all():
            # Such steps only have to reach finite values, which the next system shows anyway.
            reached = Iterates(family.inside(x + step, scale), (multipliers + dual_step) * active, active)
            ahead = system_at(family, scale, parameters, reached)
            ahead = ahead if ahead.finite.all() else None
        if searched.size and not ahead:
            lengths *= _step_lengths(system, parameters, x, step, multipliers + dual_step, searched, trusted, longest)
            failed |= moving & (lengths == 0)
        if not moving.all():
            step, dual_step = np.where(moving[:, None], step, 0), np.where(moving[:, None], dual_step, 0)
        multipliers = (multipliers + lengths[:, None] * dual_step) * active
        x = family.inside(x + lengths[:, None] * step, scale)
        previous = np.where(moving, step_size, previous)
        if moving.any():
            system, remaining = ahead, remaining - 1

        pending = np.flatnonzero(~converged & ~failed)
        if not pending.size:
            break
        if (count - len(pending)) * (size + family.row_count) > 2000 and 2 * len(pending) <= count:
            # Go on with the stragglers alone.
            iterates, definite, convex = Iterates(x, multipliers, active), shift == 0, concave == 0
            rest = newton(
                family,
                scale,
                parameters[pending],
                iterates[pending],
                tolerance=tolerance,
                iterations=remaining,
                descend=descend,
                patience=patience,
                longest=longest,
                most_changes=most_changes,
            )
            converged[pending], definite[pending] = rest.converged, rest.definite
            convex[pending] &= rest.convex
            return NewtonResult(iterates.with_instances(pending, rest.iterates), converged, definite, convex, None)
    return NewtonResult(Iterates(x, multipliers, active), converged, shift == 0, concave == 0, last)
