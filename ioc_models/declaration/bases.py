"""The function spaces of a free-form additive cost."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from typing import Any, Protocol

import casadi as ca
import numpy as np

from ioc_models import caps
from ioc_models.declaration.record import stack
from ioc_models.errors import ModelError
from ioc_solvers.tape import SX_ARITHMETIC


@dataclass(frozen=True, eq=False)
class Expansion:
    """Standardised functions, and their labels. `to_original` converts their coefficients to those that users see.

    With `are_powers`, they are the powers of the first one, which Horner's rule sums in fewer steps.
    """

    labels: Sequence[str]
    functions: Any
    to_original: ca.SX
    linear: bool = True
    needs_data: bool = False
    are_powers: bool = False

    def combined(self, coefficients: list[ca.SX], functions: ca.SX) -> ca.SX:
        if not self.are_powers:
            return ca.dot(stack(coefficients), functions)
        total, variable = ca.SX(0), functions[0]
        for coefficient in reversed(coefficients):
            total = SX_ARITHMETIC["mul"](SX_ARITHMETIC["add"](total, coefficient), variable)
        return total


class Basis(Protocol):
    def expand(self, x: ca.SX, settings: ca.SX) -> Expansion:
        """`settings` are the mean, the spread, the least and the greatest value of x."""


@cache
def _powers(degree: int) -> ca.Function:
    x, settings = ca.SX.sym("x"), ca.SX.sym("setting", 4)
    mean, factor, degrees = settings[0], 1 / settings[1], np.arange(1, degree + 1)
    powers = stack(accumulate([(x - mean) * factor] * degree, operator.mul))
    # The binomial theorem, less the constant term.
    binomials = ca.DM([[math.comb(j, i) for j in degrees] for i in degrees])
    shifts = (-mean) ** ca.DM(np.maximum(degrees - degrees[:, None], 0))
    return ca.Function(
        "powers", [x, settings], [powers, binomials * shifts * factor ** ca.DM(np.tile(degrees, (degree, 1)))]
    )


@dataclass(frozen=True)
class Polynomial:
    """x, x², … up to `degree`."""

    degree: int

    def __post_init__(self) -> None:
        caps.whole_number("degree", self.degree, 2, caps.BASIS_SIZE)

    def expand(self, x: ca.SX, settings: ca.SX) -> Expansion:
        labels = ["x", *(f"x^{k}" for k in range(2, self.degree + 1))]
        powers, to_original = _powers(self.degree).call([x, settings])
        return Expansion(labels, powers, to_original, are_powers=True)


@dataclass(frozen=True)
class Exponential:
    """x and exp(rate · x) for each rate. A count instead takes rates of ½, 1, … per standard deviation of x."""

    rates: Sequence[float] | int = 3

    def __post_init__(self) -> None:
        count = self.rates if isinstance(self.rates, int) else len(self.rates)
        caps.whole_number("The number of rates", count, 1, caps.BASIS_SIZE)
        if not isinstance(self.rates, int) and not all(rate and math.isfinite(rate) for rate in self.rates):
            raise ModelError(f"The rates of Exponential must be finite and not zero, not {self.rates}.")

    def expand(self, x: ca.SX, settings: ca.SX) -> Expansion:
        mean, spread = settings[0], settings[1]
        standard = (x - mean) / spread
        if isinstance(self.rates, int):
            rates = np.arange(1, self.rates + 1) / 2
            labels, functions = [f"exp({rate:g}z)" for rate in rates], ca.exp(ca.DM(rates) * standard)
            factors = ca.SX.ones(self.rates)
        else:
            labels, column = [f"exp({rate:g}x)" for rate in self.rates], ca.DM(list(self.rates))
            functions, factors = ca.exp(column * (x - mean)), ca.exp(-column * mean)
        to_original = ca.diag(stack([1 / spread, factors]))
        return Expansion(
            ["x", *labels], stack([standard, functions]), to_original, needs_data=isinstance(self.rates, int)
        )


@dataclass(frozen=True)
class BSpline:
    """A cubic spline of equal pieces over the range of the data, continued as a parabola outside it.

    Its coefficients are the slope term and the curvature at each knot, in which f'' is a linear B-spline.
    """

    pieces: int = 4

    def __post_init__(self) -> None:
        caps.whole_number("pieces", self.pieces, 1, caps.BASIS_SIZE)

    def expand(self, x: ca.SX, settings: ca.SX) -> Expansion:
        mean, spread, least, greatest = ca.vertsplit(settings)
        width = (greatest - least) / self.pieces
        position = (x - least) / width
        cubes = ca.fmax(position - ca.DM(range(self.pieces + 1)), 0) ** 3 / 6
        ramps = ca.vertcat(position**2 / 2, cubes[:-1] - cubes[1:], 0)  # twice integrated, as each hat must be
        labels = ["x", *(f"knot{k}" for k in range(self.pieces + 1))]
        to_original = ca.diag(ca.vertcat(1 / spread, ca.repmat(width**-2, self.pieces + 1)))
        return Expansion(labels, stack([(x - mean) / spread, ramps[:-1] - ramps[1:]]), to_original, needs_data=True)


@dataclass(frozen=True)
class Functions:
    """Your own functions of x, by name. A linear term comes with them unless `linear` is false."""

    functions: Mapping[str, Callable[[ca.SX], ca.SX]]
    linear: bool = True

    def __post_init__(self) -> None:
        caps.whole_number("The number of functions", len(self.functions), 1, caps.BASIS_SIZE)
        if self.linear and "x" in self.functions:
            raise ModelError("The linear term 'x' is added for you. Remove yours, or pass linear=False.")

    def expand(self, x: ca.SX, settings: ca.SX) -> Expansion:
        functions = ({"x": x} if self.linear else {}) | {label: f(x) for label, f in self.functions.items()}
        return Expansion(list(functions), list(functions.values()), ca.SX.eye(len(functions)), linear=self.linear)
