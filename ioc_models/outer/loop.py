"""The one least-squares loop: Levenberg-Marquardt steps on the unknowns, within their restrictions."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Protocol

import numpy as np

from ioc_models.outer.coordinates import Coordinates, Gauge
from ioc_models.outer.steps import StepControl, Subproblem, TrustRegion
from ioc_models.problem.quadratic import Quadratic, Secant
from ioc_models.problem.restrictions import Restrictions
from ioc_models.problem.unknowns import ScaleGroup
from ioc_solvers import Array
from ioc_solvers.interrupts import TimeLimitError


class Stop(Enum):
    """Why a descent ended."""

    CONVERGED = "converged"
    KNOWN = "reached a known minimum"
    KINK = "at a kink of the loss"
    FLAT = "in a flat valley"
    EDGE = "at the edge of the values that have a solution"
    BEHIND = "fell behind the best fit"
    STUCK = "found no step that gains"
    ITERATIONS = "reached its iteration limit"
    TIME = "reached the time limit"
    UNDEFINED = "has no finite derivatives, or no room"


@dataclass(frozen=True)
class Tolerances:
    """A descent has converged when the undamped model promises less than `relative` times the loss, plus `absolute`.

    It crawls when `window` steps together gain less than `negligible` times the loss.
    """

    relative: float
    absolute: float
    iterations: int = 100
    negligible: float = 0.0
    window: int = 6
    at_kink: float = 0.0  # of the loss; a step that promised less and failed has met a kink, which no model sees
    rounding: float = 1e-13  # of the loss


@dataclass(frozen=True, eq=False)
class Step:
    """New `values`, which `factors` only normalise. `heading` is where the step's tangent leads.

    `boldness` falls from 1 with every rejection, for whatever the objective moves by itself.
    """

    values: Array
    factors: Array
    heading: Array
    boldness: float = 1.0


class Objective[Here](Protocol):
    def quadratic(self, here: Here) -> Quadratic:
        """The local model, which `move` may rely on until the next call."""

    def move(self, here: Here, step: Step) -> tuple[Here, float]:
        """The state at `step.values * step.factors` and its loss, infinite if there is none."""


@dataclass(frozen=True, eq=False)
class Descent[Here]:
    values: Array
    here: Here
    loss: float
    iterations: int
    stop: Stop
    model: Quadratic | None = field(default=None, repr=False)  # at the values, if it is at hand

    @property
    def settled(self) -> bool:
        """Whether nothing worth having is left to gain nearby."""
        return self.stop in (Stop.CONVERGED, Stop.KNOWN, Stop.KINK, Stop.FLAT, Stop.EDGE)


class _Loop[Here]:
    def __init__(
        self,
        objective: Objective[Here],
        restrictions: Restrictions,
        tolerances: Tolerances,
        groups: Sequence[ScaleGroup],
        linear: Array,
        control: StepControl,
    ) -> None:
        self.objective, self.tolerances, self.groups, self.control = objective, tolerances, groups, control
        self.gauge = Gauge(restrictions, groups)
        # A linear row would be curved in logarithms, and so may the user's relations.
        untied = ~self.gauge.restrictions.matrix.any(axis=0) & (not restrictions.declared_inequality.size)
        positive = (restrictions.lower >= 0) & (restrictions.lower < restrictions.upper) & untied
        self.region = TrustRegion(control, restrictions, positive, linear)
        self.secant, self.logs = Secant(len(linear)), positive
        self.held = np.zeros(len(linear), bool)
        self.history: list[tuple[float, float]] = []  # each step's loss and promise
        self.at_edge = 0  # how many steps in a row were cut short by that edge and gained next to nothing

    def _corrected(self, model: Quadratic, at: Coordinates) -> Quadratic:
        if (at.logs != self.logs).any():
            self.secant, self.logs = Secant(len(at.logs)), at.logs
        return self.secant.corrected(at.position, model.in_units(at.units)).in_units(1 / at.units)

    def advance(self, now: Descent[Here], model: Quadratic) -> Descent[Here]:
        """One accepted step, or the same point with a reason to stop. Going on is `Stop.ITERATIONS`."""
        values, loss, region, tolerances = now.values, model.loss, self.region, self.tolerances
        scale, dead = model.column_scales(self.groups)
        at = region.coordinates(values, scale, loss)
        model, restrictions = self._corrected(model, at), self.gauge.fixed(values, scale)
        restrictions = restrictions.holding(self.held, values) if self.held.any() else restrictions
        subproblem, blocked = Subproblem(model, values, restrictions, scale, dead), False
        last_promise, promised = self.history[-1][1] if self.history else 0.0, np.inf
        rejections = 0
        while rejections < self.control.rejections:
            lower, upper = region.box(at)
            straight = subproblem.solve(region.damping, lower, upper)
            if straight is None:
                return replace(now, stop=Stop.UNDEFINED)
            change, turns = straight - values, at.log_steps(straight)
            promised, length = (
                model.decrease(change) - model.gain * (1 - 0.5**rejections) ** 2,
                float(np.abs(turns).max(initial=0)),
            )
            boxed = np.abs(turns) > 0.999 * max(region.reach, self.control.first_reach)
            # An unknown that is far too small gains more with every step, however little that is at first.
            growing = (turns[boxed] > 0).any() and promised > 2 * last_promise
            if promised <= tolerances.relative * abs(loss) + tolerances.absolute and (rejections or not growing):
                if rejections or not region.widen():
                    return replace(
                        now, stop=Stop.EDGE if blocked else Stop.KINK if rejections else Stop.CONVERGED, model=model
                    )
                continue
            moved = at.from_tangent(straight)
            step = Step(moved, self.gauge.factors(moved), straight, 0.5**rejections)
            there, new_loss = self.objective.move(now.here, step)
            curvature = change @ model.gram @ change / max(np.sum((change * scale) ** 2), 1e-300)
            # A gain below the loss's rounding cannot be seen in it, so the model is trusted while its promises shrink.
            unseen = promised < tolerances.rounding * loss and new_loss < loss * (1 + 10 * tolerances.rounding)
            if unseen and self.history and promised > 0.25 * last_promise and not growing:
                return replace(now, stop=Stop.CONVERGED)
            if new_loss < loss or unseen:
                cut_short = ((straight == lower) | (straight == upper)) & ~(boxed & (turns > 0))
                region.accepted(curvature, length, 1.0 if unseen else (loss - new_loss) / promised, cut_short)
                slight = loss - new_loss < tolerances.negligible * loss
                # One that runs off for no gain would otherwise be followed to zero or infinity.
                self.held = (self.held | (boxed & (not growing))) & slight
                self.at_edge = self.at_edge + blocked if slight else 0
                self.history.append((new_loss, promised))
                return Descent(moved * step.factors, there, new_loss, now.iterations + 1, self._crawl())
            if promised < tolerances.at_kink * loss and np.isfinite(new_loss):
                return replace(now, stop=Stop.KINK, model=model)
            exists = bool(np.isfinite(new_loss))
            blocked |= not (region.rejected(curvature, length, rejections, exists) or exists)
            rejections += 1
        return replace(
            now,
            stop=Stop.STUCK
            if promised > max(1e-4, 50 * tolerances.negligible) * loss
            else Stop.EDGE
            if blocked
            else Stop.KINK,
        )

    def cannot_reach(self, loss: float) -> bool:
        """Whether the recent pace would not get there within the iterations that are left."""
        window, now = self.tolerances.window, self.history[-1][0]
        if len(self.history) <= window or now < 1.1 * loss:
            return False
        return (self.history[-1 - window][0] - now) * (self.tolerances.iterations - len(self.history)) < window * (
            now - loss
        )

    def _crawl(self) -> Stop:
        tolerances, (loss, promised) = self.tolerances, self.history[-1]
        if len(self.history) > tolerances.window:
            earlier, earlier_promise = self.history[-1 - tolerances.window]
            if earlier - loss < tolerances.negligible * loss and promised > 0.1 * earlier_promise:
                return Stop.FLAT
        return Stop.EDGE if self.at_edge == 2 else Stop.ITERATIONS


def _is_in_basin_of[Here](known: Descent[Here], values: Array, model: Quadratic) -> bool:
    """Whether the loss is nearly the known minimum's, and the local model accounts for the difference."""
    excess, gap = model.loss - known.loss, known.values - values
    return known.settled and 0 <= excess < 0.01 * known.loss and bool(gap @ model.gram @ gap < 2 * excess)


def descend[Here](
    objective: Objective[Here],
    values: Array,
    here: Here,
    restrictions: Restrictions,
    tolerances: Tolerances,
    *,
    groups: Sequence[ScaleGroup] = (),
    linear: Array | None = None,
    known: Descent[Here] | None = None,
    control: StepControl = StepControl(),
) -> Descent[Here]:
    """`linear` marks the weights. On arriving at a `known` minimum, that is returned."""
    loop = _Loop(
        objective, restrictions, tolerances, groups, np.zeros(len(values), bool) if linear is None else linear, control
    )
    now = Descent(values, here, np.inf, 0, Stop.ITERATIONS)
    try:
        while now.stop is Stop.ITERATIONS and now.iterations < tolerances.iterations:
            model = objective.quadratic(now.here)
            now = replace(now, loss=model.loss)
            if not np.isfinite(model.loss + model.gradient @ model.gram.diagonal()):
                return replace(now, stop=Stop.UNDEFINED)
            if known and _is_in_basin_of(known, now.values, model):
                return replace(known, iterations=now.iterations, stop=Stop.KNOWN)
            now = loop.advance(now, model)
            if known and now.stop is Stop.ITERATIONS and loop.cannot_reach(known.loss):
                return replace(now, stop=Stop.BEHIND)
    except TimeLimitError:
        if np.isinf(now.loss):
            raise
        return replace(now, stop=Stop.TIME)
    return now
