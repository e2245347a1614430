"""How a residual, in units of the noise, counts towards the loss."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import casadi as ca
import numpy as np

from ioc_models.declaration.expressions import as_column, refuse_nan
from ioc_models.errors import ModelError
from ioc_solvers import Array
from ioc_solvers.compiled import Compiled


@dataclass(frozen=True)
class Huber:
    """Squared up to `threshold` noise deviations and linear beyond, so that outliers count for less."""

    threshold: float = 1.345

    def __post_init__(self) -> None:
        if not 0 < self.threshold < math.inf:
            raise ModelError(f"Huber's threshold must be a positive number, not {self.threshold}.")

    def __call__(self, residual: ca.SX) -> ca.SX:
        clipped = ca.fmax(ca.fmin(residual, self.threshold), -self.threshold)
        return clipped * (2 * residual - clipped)


class Loss:
    """A function of one residual that replaces its square."""

    def __init__(self, function: Callable[[ca.SX], ca.SX]) -> None:
        remedy = "loss takes ioc.Huber(), or a function of one residual in CasADi operations such as ca.if_else"
        residual = ca.SX.sym("residual")
        if isinstance(function, type):
            raise ModelError(f"{remedy}. Add the brackets to {function.__name__}.")
        try:
            value = as_column(function(residual), "The loss")
        except Exception as error:  # the user's own code may raise anything
            raise ModelError(f"{remedy}. This one failed: {str(error).splitlines()[0]}") from error
        if value.numel() != 1 or [node.element_hash() for node in ca.symvar(value)] != [residual.element_hash()]:
            raise ModelError("The loss must be one number that depends on its residual and on no other symbol.")
        refuse_nan(value, [residual], "The loss")
        value = value - ca.substitute(value, residual, ca.SX(0))  # so that an empty cell costs nothing
        slope = ca.gradient(value, residual)
        self.residual, self.value = residual, value
        self._evaluate = Compiled([residual], [value, ca.densify(slope / residual / 2)])
        probes = self._evaluate(np.array([[-1e-3], [1e-3], [-3.0], [3.0]]))[0]
        if not (probes >= 0).all():
            raise ModelError("The loss must be least at a residual of zero, as r**2 and ioc.Huber() are.")

    def __call__(self, residual: ca.SX) -> ca.SX:
        return ca.substitute(self.value, self.residual, residual)

    def parts(self, residuals: Array) -> list[Array]:
        """The values, and the weights of the square that touches the loss there."""
        safe = np.where(np.abs(residuals) < 1e-9, 1e-9, residuals)
        return [np.maximum(part.ravel(), 0) for part in self._evaluate(safe.reshape(-1, 1))]

    def pull(self, residuals: Array) -> Array:
        """Half the slope, which for the square is the residual itself."""
        return np.asarray(residuals * self.parts(residuals)[1].reshape(residuals.shape))

    def mean_curvature(self, residuals: Array) -> float:
        """Half of it, over a window that shrinks with the sample, so that a kink counts too."""
        window = 1.5 * max(float(np.median(np.abs(residuals))), 1e-6) * len(residuals) ** -0.2
        return max(float(np.mean(self.pull(residuals + window) - self.pull(residuals - window))) / (2 * window), 1e-6)
