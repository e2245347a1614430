"""The function spaces of a free-form additive cost."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Protocol

import casadi as ca

from ioc_models import limits
from ioc_models.errors import ModelError
from ioc_solvers.tape import SX_ARITHMETIC


@dataclass(frozen=True)
class Expansion:
    """Standardised functions by label. `to_original` converts their coefficients; None keeps them.

    With `are_powers`, they are the powers of the first one, which Horner's rule sums in fewer steps.
    """

    functions: Mapping[str, ca.SX]
    to_original: ca.SX | None = None
    linear: bool = True
    needs_data: bool = False
    are_powers: bool = False

    def combined(self, coefficients: list[ca.SX], functions: ca.SX) -> ca.SX:
        if not self.are_powers:
            return ca.dot(ca.vcat(coefficients), functions)
        total, variable = ca.SX(0), functions[0]
        for coefficient in reversed(coefficients):
            total = SX_ARITHMETIC["mul"](SX_ARITHMETIC["add"](total, coefficient), variable)
        return total


class Basis(Protocol):
    def expand(self, x: ca.SX, mean: ca.SX, spread: ca.SX, least: ca.SX, greatest: ca.SX) -> Expansion: ...


@dataclass(frozen=True)
class Polynomial:
    """x, x², … up to `degree`."""

    degree: int

    def __post_init__(self) -> None:
        limits.whole_number("degree", self.degree, 2, limits.BASIS_SIZE)

    def expand(self, x: ca.SX, mean: ca.SX, spread: ca.SX, least: ca.SX, greatest: ca.SX) -> Expansion:
        times, divide = SX_ARITHMETIC["mul"], SX_ARITHMETIC["div"]
        factor = divide(ca.SX(1), spread)
        powers = accumulate([times(SX_ARITHMETIC["sub"](x, mean), factor)] * self.degree, times)
        # The binomial theorem, less the constant term.
        shifts = list(accumulate([SX_ARITHMETIC["neg"](mean)] * self.degree, times, initial=ca.SX(1)))
        to_original = ca.SX.zeros(self.degree, self.degree)
        for j, scale in enumerate(accumulate([factor] * self.degree, times), 1):
            for i in range(1, j + 1):
                to_original[i - 1, j - 1] = times(times(ca.SX(math.comb(j, i)), shifts[j - i]), scale)
        return Expansion(
            {"x" if k == 1 else f"x^{k}": power for k, power in enumerate(powers, 1)}, to_original, are_powers=True
        )


@dataclass(frozen=True)
class Exponential:
    """x and exp(rate · x) for each rate. A count instead takes rates of ½, 1, … per standard deviation of x."""

    rates: Sequence[float] | int = 3

    def __post_init__(self) -> None:
        count = self.rates if isinstance(self.rates, int) else len(self.rates)
        limits.whole_number("The number of rates", count, 1, limits.BASIS_SIZE)
        if not isinstance(self.rates, int) and not all(rate and math.isfinite(rate) for rate in self.rates):
            raise ModelError(f"The rates of Exponential must be finite and not zero, not {self.rates}.")

    def expand(self, x: ca.SX, mean: ca.SX, spread: ca.SX, least: ca.SX, greatest: ca.SX) -> Expansion:
        standard = (x - mean) / spread
        if isinstance(self.rates, int):
            functions = {f"exp({k / 2:g}z)": ca.exp(k / 2 * standard) for k in range(1, self.rates + 1)}
            return Expansion({"x": standard, **functions}, _only_linear_converted(spread, self.rates), needs_data=True)
        functions = {f"exp({rate:g}x)": ca.exp(float(rate) * (x - mean)) for rate in self.rates}
        factors = ca.vertcat(1 / spread, ca.exp(-ca.DM(list(self.rates)) * mean))
        return Expansion({"x": standard, **functions}, ca.diag(factors))


@dataclass(frozen=True)
class BSpline:
    """A cubic spline of equal pieces over the range of the data, continued as a parabola outside it.

    Its coefficients are the slope term and the curvature at each knot, in which f'' is a linear B-spline.
    """

    pieces: int = 4

    def __post_init__(self) -> None:
        limits.whole_number("pieces", self.pieces, 1, limits.BASIS_SIZE)

    def expand(self, x: ca.SX, mean: ca.SX, spread: ca.SX, least: ca.SX, greatest: ca.SX) -> Expansion:
        width = (greatest - least) / self.pieces
        position = (x - least) / width
        cubes = ca.fmax(position - ca.DM(range(self.pieces + 1)), 0) ** 3 / 6
        ramps = ca.vertcat(position**2 / 2, cubes[:-1] - cubes[1:], 0)  # twice integrated, as each hat must be
        hats = ca.vertsplit(ramps[:-1] - ramps[1:])
        functions = {"x": (x - mean) / spread} | {f"knot{k}": hat for k, hat in enumerate(hats)}
        return Expansion(functions, ca.diag(ca.vertcat(1 / spread, ca.repmat(width**-2, len(hats)))), needs_data=True)


@dataclass(frozen=True)
class Functions:
    """Your own functions of x, by name. A linear term comes with them unless `linear` is false."""

    functions: Mapping[str, Callable[[ca.SX], ca.SX]]
    linear: bool = True

    def __post_init__(self) -> None:
        limits.whole_number("The number of functions", len(self.functions), 1, limits.BASIS_SIZE)
        if self.linear and "x" in self.functions:
            raise ModelError("The linear term 'x' is added for you. Remove yours, or pass linear=False.")

    def expand(self, x: ca.SX, mean: ca.SX, spread: ca.SX, least: ca.SX, greatest: ca.SX) -> Expansion:
        functions = {label: function(x) for label, function in self.functions.items()}
        return Expansion({"x": x, **functions} if self.linear else functions, linear=self.linear)


def _only_linear_converted(spread: ca.SX, others: int) -> ca.SX:
    return ca.diag(ca.vertcat(1 / spread, ca.SX.ones(others)))
