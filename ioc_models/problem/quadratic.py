"""The local model of a least-squares loss."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ioc_models.problem.restrictions import Restrictions
from ioc_models.problem.unknowns import ScaleGroup
from ioc_solvers import Array
from ioc_solvers.arrays import positive_or
from ioc_solvers.decompositions import eigh


@dataclass(frozen=True, eq=False)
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

    def in_units(self, units: Array) -> Quadratic:
        """The same model of steps that are counted in these units."""
        gram, gradient = self.gram * np.outer(units, units), self.gradient * units
        return Quadratic(self.loss, gram, gradient, self.reference * units, self.gain)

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

    def safeguarded(self, curvature: Array) -> Array:
        """Extra curvature held within a factor of `gram`, so that their sum stays definite and keeps its null space."""
        scale = positive_or(np.sqrt(self.gram.diagonal()))[:, None]
        curvatures, directions = eigh(self.gram / (scale * scale.T))
        kept = curvatures > 1e-10
        roots, directions = np.sqrt(curvatures[kept]), directions[:, kept]
        whitening = directions / roots / scale
        ratios, axes = eigh(whitening.T @ curvature @ whitening)
        axes = (directions * roots * scale) @ axes
        return np.asarray((axes * ratios.clip(-0.9, 100)) @ axes.T)

    def penalised(self, restrictions: Restrictions, values: Array) -> Quadratic:
        if restrictions.population:
            gradient, hessian = restrictions.population.penalty_model(values)
            loss = self.loss + restrictions.population.penalty(values)
            pooled = replace(self, loss=loss, gram=self.gram + hessian, gradient=self.gradient + gradient)
            return pooled.penalised(replace(restrictions, population=None), values)
        if restrictions.declared is None:
            return self
        gradient, hessian = restrictions.penalty_model(values)
        scale = positive_or(np.sqrt(np.abs(np.diag(hessian))))
        curvatures, directions = eigh(hessian / np.outer(scale, scale))
        convex = (directions * np.maximum(curvatures, 0)) @ directions.T * np.outer(scale, scale)
        loss = self.loss + restrictions.penalty(values)
        return replace(self, loss=loss, gram=self.gram + convex, gradient=self.gradient + gradient)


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
        return replace(model, gram=model.gram + model.safeguarded(self._missing))
