"""What a transcription provides."""

from dataclasses import dataclass
from typing import Protocol

import casadi as ca
import numpy as np

from ioc_models.declaration.record import Constraint, Symbol
from ioc_models.transcription.elimination import Reduction
from ioc_solvers import Array, Kernel, Pattern


@dataclass(frozen=True, eq=False)
class Finite:
    """A trial's problem, finite in size.

    The transcription's coefficients each belong to one of `owners`: a signal or a constant.
    The problem's variables are these coefficients, or fewer where `reduction` has eliminated constraints.
    """

    patterns: list[Pattern]
    rows: list[Constraint]
    owners: list[Symbol]
    owner_of: Array
    bounded: bool  # the coefficients are values of their owners, so that constant bounds apply to them
    reduction: Reduction | None = None


class Layout(Protocol):
    finite: Finite
    nodes: Array  # the phases at which `coefficients` wants the owners' values

    def coefficients(self, values: Array) -> Array:
        """From values of shape (trials, nodes, owners)."""

    def locate(self, phases: Array) -> tuple[Array, Array]:
        """The variables and the constants that `sampler` needs for each of these phases."""

    def picks(self, owners: Array, variables: Array, constants: Array) -> Array | None:
        """Which coefficients are these owners' values at the located phases, or None if they have to be computed."""

    def sampler(self, expressions: ca.SX, constants: int) -> Kernel:
        """A kernel whose rows are these functions of time, for the number of constants that `locate` gave."""

    def observed_exactly(self, phases: Array, counts: Array, trials: int) -> bool:
        """Whether samples at these phases, `counts` of them for each owner, hold every coefficient itself."""


def single(kernel: Kernel, variables: Array, first_row: int) -> Pattern:
    """A pattern that occurs once."""
    return Pattern(kernel, variables[None], np.zeros((1, 0)), first_row + np.arange(kernel.rows.numel())[None])


def repeated_rows(repeats: int, each: int, shared: Array) -> Array:
    """`each` new rows for every repeat, followed by rows that all repeats add to."""
    return np.hstack([np.arange(repeats * each).reshape(repeats, each), np.tile(shared, (repeats, 1))])
