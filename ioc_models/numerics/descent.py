"""Levenberg-Marquardt steps on the unknowns, within their restrictions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

import numpy as np

from ioc_models.inverse.restrictions import Restrictions
from ioc_models.inverse.unknowns import ScaleGroup
from ioc_solvers import Array
from ioc_solvers.arrays import positive_or
from ioc_solvers.decompositions import eigh

Here = TypeVar("Here")

LEAST_DAMPING = 1e-13
_NULL = 3e-15


@dataclass(frozen=True, eq=False, repr=False)
class Quadratic:
    """loss(values + step) ≈ loss − gain + 2 gradient · step + step · gram · step.

    `gain` is what per-trial estimates win on their own. `reference` is the length that a column of the Jacobian
    would have if its unknown had an ordinary effect, and tells a column of rounding errors from a small one.
    """

    loss: float
    gram: Array
    gradient: Array
    reference: Array
    gain: float = 0.0

    def decrease(self, step: Array) -> float:
        return float(self.gain - 2 * self.gradient @ step - step @ self.gram @ step)

    def column_scales(self, groups: Sequence[ScaleGroup]) -> tuple[Array, Array]:
        """The length of each column, or a stand-in, and which columns are nothing but rounding."""
        lengths = np.sqrt(np.maximum(self.gram.diagonal(), 0))
        dead = lengths <= 1e-9 * self.reference
        if lengths.min(initial=np.inf) > 1e-12 * lengths.max(initial=0) and not dead.any():
            return lengths, dead
        stand_in = positive_or(self.reference)
        for group in groups:
            longest = lengths[group.positions].max()
            dead[group.positions] |= lengths[group.positions] <= 1e-12 * longest
            if not dead[group.positions].all():
                stand_in[group.positions] = longest
        return np.where(dead, stand_in, lengths), dead

    def tamed(self, curvature: Array) -> Array:
        """Extra curvature held within a factor of `gram`, so that their sum stays definite and keeps its null space."""
        scale = positive_or(np.sqrt(self.gram.diagonal()))[:, None]
        curvatures, directions = eigh(self.gram / (scale * scale.T))
        kept = curvatures > 1e-10
        roots, directions = np.sqrt(curvatures[kept]), directions[:, kept]
        whitening = directions / roots / scale
        ratios, axes = eigh(whitening.T @ curvature @ whitening)
        axes = (directions * roots * scale) @ axes
        return np.asarray((axes * ratios.clip(-0.9, 100)) @ axes.T)

    def penalised(self, restrictions: Restrictions, values: Array) -> "Quadratic":
        if restrictions.declared is None:
            return self
        gradient, hessian = restrictions.penalty_model(values)
        scale = positive_or(np.sqrt(np.abs(np.diag(hessian))))
        curvatures, directions = eigh(hessian / np.outer(scale, scale))
        convex = (directions * np.maximum(curvatures, 0)) @ directions.T * np.outer(scale, scale)
        loss = self.loss + restrictions.penalty(values)
        return replace(self, loss=loss, gram=self.gram + convex, gradient=self.gradient + gradient)


class Objective(Protocol[Here]):
    def quadratic(self, here: Here) -> Quadratic:
        """The local model, which `move` may rely on until the next call."""

    def move(self, here: Here, values: Array, factors: Array, boldness: float) -> tuple[Here, float]:
        """The state at `values * factors` and its loss, infinite if there is none. `factors` only normalise."""


@dataclass(frozen=True, eq=False, repr=False)
class Descent(Generic[Here]):
    values: Array
    here: Here
    loss: float
    iterations: int
    converged: bool
    model: Quadratic | None = None  # at the values, if it is at hand


class Secant:
    """Learns the curvature that Gauss-Newton leaves out, which matters where residuals are large.

    The update is that of Dennis, Gay and Welsch. The corrected model is used while it predicts the loss better.
    """

    def __init__(self, size: int) -> None:
        self._missing = np.zeros((size, size))
        self._last: tuple[Array, Quadratic] | None = None
        self._in_use = False

    def corrected(self, values: Array, model: Quadratic) -> Quadratic:
        last, self._last = self._last, (values, model)
        if last is None or model.loss < 0.5 * last[1].loss:
            return model
        weights = 1 / (model.gram.diagonal() + 1e-300)
        if not self._in_use and model.gradient**2 @ weights < 1e-3 * (last[1].gradient ** 2 @ weights):
            return model  # Gauss-Newton is doing well enough
        step, change = values - last[0], model.gradient - last[1].gradient
        unexplained, known = change - (model.gram + last[1].gram) @ step / 2, self._missing @ step
        error = last[1].loss - model.loss - last[1].decrease(step)
        # Once in use it need only predict better, since any model predicts a short step well.
        needed = self._in_use or abs(error) > 0.03 * (last[1].loss - model.loss)
        self._in_use = bool(needed and abs(error + step @ known) <= abs(error))
        if change @ step > 0:
            shrink = min(1.0, abs(step @ unexplained) / (abs(step @ known) + 1e-300))
            gap, along = unexplained - shrink * known, change / (change @ step)
            update = np.outer(gap - (gap @ step) / 2 * along, along)
            self._missing = shrink * self._missing + update + update.T
        if not self._in_use or not np.isfinite(self._missing).all():
            return model
        return replace(model, gram=model.gram + model.tamed(self._missing))


class Stepper:
    """The constrained minimisers of a local model, for any damping."""

    def __init__(
        self,
        model: Quadratic,
        values: Array,
        restrictions: Restrictions,
        groups: Sequence[ScaleGroup],
        last: "Stepper | None",
    ) -> None:
        self._values = values
        self._free: Array
        self.scale: Array
        self._restrictions: Restrictions
        self.scale, dead = model.column_scales(groups)
        # A free common factor is fixed by holding the member that matters most, and restored after the step.
        self._groups = [g for g in groups if g.conic and not restrictions.pinned[g.positions].any()]
        if self._groups:
            held = np.zeros(len(values), bool)
            for group in self._groups:
                held[group.positions[np.abs(values * self.scale)[group.positions].argmax()]] = True
            sums = restrictions.matrix[:, held].any(axis=1) & (restrictions.kinds == "simplex")
            restrictions = restrictions.keeping(~sums).holding(held, values)
        self._restrictions = restrictions
        if last and last._restrictions is restrictions and np.abs(self.scale / last.scale - 1).max() < 0.3:
            self.scale, self._free = last.scale, last._free
        else:
            self._free = restrictions.free_directions(self.scale)
        live = ~dead / self.scale
        reduced = self._free * live[:, None]
        curvatures, directions = eigh(reduced.T @ model.gram @ reduced)
        self._curvatures, self._directions = np.maximum(curvatures, 0), self._free @ directions
        if restrictions.declared is None:
            self._slopes = (model.gradient * live) @ self._directions * (curvatures > _NULL * len(values))
        else:
            self._slopes = (model.gradient / self.scale) @ self._directions

    def _constrained(self, damping: float, lower: Array, upper: Array) -> Array | None:
        restrictions, roots = self._restrictions, np.sqrt(self._curvatures + damping)
        design = np.vstack([roots[:, None] * self._directions.T, np.eye(len(self.scale)) - self._free @ self._free.T])
        target = np.append(-self._slopes / roots, np.zeros(len(self.scale)))
        room = np.maximum(lower, restrictions.lower), np.minimum(upper, restrictions.upper)
        moved = restrictions.step(self._values, self.scale, design, target, room)
        return (
            moved
            if moved is None or not restrictions.declared_inequality.size
            else restrictions.nearest(moved, self.scale)
        )

    def step(self, damping: float, lower: Array, upper: Array) -> tuple[Array, Array] | None:
        """New values, and the factors that bring them back to the simplex."""
        restrictions = self._restrictions
        moved = self._values - self._directions @ (self._slopes / (self._curvatures + damping)) / self.scale
        clear = ((moved > lower) & (moved < upper) | (moved == self._values)).all()
        if not clear or restrictions.declared_inequality.size or restrictions.violation(moved) > 1e-12:
            constrained = self._constrained(damping, lower, upper)
            if constrained is None:
                return None
            moved = constrained
        factors = np.ones(len(moved))
        for group in self._groups:
            if group.simplex:
                factors[group.positions] = 1 / np.abs(moved[group.positions]).sum()
        return moved, factors


@np.errstate(all="ignore")
def descend(
    objective: Objective[Here],
    values: Array,
    here: Here,
    restrictions: Restrictions,
    *,
    groups: Sequence[ScaleGroup] = (),
    relative: float,
    absolute: float,
    iterations: int = 100,
    known: Descent[Here] | None = None,
    negligible: float = 0.0,
) -> Descent[Here]:
    """Stops when the undamped model promises less than `relative` times the loss, plus `absolute`.

    It also stops on arriving at a `known` minimum, and returns that, and when it crawls for less than `negligible`
    times the loss: along a valley, or along the edge of the values at which the objective exists.
    """
    damping, secant, last_promise = LEAST_DAMPING, Secant(len(values)), np.inf
    stepper: Stepper | None = None
    at_edge = 0  # how many steps were cut short by that edge and gained next to nothing
    history: list[tuple[float, float]] = []
    pushes = np.zeros(len(values))  # how many steps in a row were cut short on the way to a bound
    bounds = np.array([restrictions.lower, restrictions.upper])
    bounded = np.isfinite(bounds).any()
    for iteration in range(iterations):
        model = objective.quadratic(here)
        loss = model.loss
        if not np.isfinite(loss + model.gradient @ model.gram.diagonal()):
            return Descent(values, here, loss, iteration, converged=False)
        if known and known.converged and 0 <= loss - known.loss < 0.01 * known.loss:
            gap = known.values - values
            if gap @ model.gram @ gap < 2 * (loss - known.loss):
                return replace(known, iterations=iteration)
        model = secant.corrected(values, model)
        enough = relative * abs(loss) + absolute
        stepper = Stepper(model, values, restrictions, groups, stepper)
        blocked = False
        for rejections in range(14):
            # A bound is often where the model stops making sense, so it is approached before it is tried.
            lower, upper = np.where(pushes >= 2, bounds, values + 0.8 * (bounds - values)) if bounded else bounds
            proposal = stepper.step(damping, lower, upper)
            if proposal is None:
                return Descent(values, here, loss, iteration, converged=False)
            moved, factors = proposal
            promised = model.decrease(moved - values)
            if promised <= enough:
                if rejections or damping <= LEAST_DAMPING:
                    return Descent(values, here, loss, iteration, converged=True, model=model)
                damping = LEAST_DAMPING
                continue
            there, new_loss = objective.move(here, moved, factors, 0.5**rejections)
            # A gain below the loss's rounding cannot be seen in it, so the model is trusted while its promises shrink.
            unseen = promised < 1e-13 * loss and new_loss < loss * (1 + 1e-12)
            if unseen and promised > 0.25 * last_promise:
                return Descent(values, here, loss, iteration, converged=True)
            if new_loss < loss or unseen:
                break
            if np.isinf(new_loss) and (pushes >= 2).any():
                pushes[:] = -2
            else:
                blocked |= np.isinf(new_loss)
            # The damping that halves this step, if it were along one direction.
            step = (moved - values) * stepper.scale
            curvature = (moved - values) @ model.gram @ (moved - values) / max(step @ step, 1e-300)
            damping = max(4 * damping, damping + 2 ** (rejections + (0 if np.isfinite(new_loss) else 1)) * curvature)
        else:
            return Descent(values, here, loss, iteration, converged=promised <= 1e-4 * loss)
        if bounded:
            pushes = np.where((moved == lower) | (moved == upper), pushes + 1, np.minimum(pushes, 0))
        achieved, last_promise = 1.0 if unseen else (loss - new_loss) / promised, promised
        if achieved < 0.25:
            step = (moved - values) * stepper.scale
            damping = max(2 * damping, (moved - values) @ model.gram @ (moved - values) / max(step @ step, 1e-300))
        elif achieved > 0.6:
            damping = max(damping / (30 if achieved > 0.9 else 4), LEAST_DAMPING)
        at_edge = at_edge + blocked if loss - new_loss < negligible * loss else 0
        values, here, loss = moved * factors, there, new_loss
        history.append((loss, promised))
        crawling = len(history) > 6 and history[-7][0] - loss < negligible * loss and promised > 0.1 * history[-7][1]
        if crawling or at_edge == 2:
            return Descent(values, here, loss, iteration + 1, converged=True)
    return Descent(values, here, loss, iterations, converged=False)
