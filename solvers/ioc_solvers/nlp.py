"""A nonlinear program, its solution, and what a back end must provide."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from ioc_solvers.arrays import Array
from ioc_solvers.assembly import Assembly, Derivatives

Status = Literal["solved", "infeasible", "limit", "stopped", "failed"]


class SolverError(RuntimeError):
    """A back end is missing, or cannot take this problem or these options."""


class ExternalCost(Protocol):
    """A cost term that is computed outside CasADi, from all the variables."""

    def value(self, x: Array) -> float:
        """NaN makes the solver shorten its step."""

    def gradient(self, x: Array) -> Array: ...

    def hessian(self, x: Array) -> Array: ...


@dataclass(frozen=True, eq=False)
class Iteration:
    """`cost` and `x` are in the original units, and the two errors in scaled ones. What is not known is NaN."""

    cost: float
    infeasibility: float
    stationarity: float
    seconds: float
    x: Array


@dataclass(frozen=True)
class Block:
    """A name for consecutive variables or rows: one label along each axis."""

    name: str
    labels: Sequence[Sequence[str | int]]


@dataclass(frozen=True, eq=False)
class Nlp:
    """Minimise the assembly's cost within bounds on the variables and on the rows.

    The scales are typical magnitudes. A back end divides by them and reports in the original units.
    An external cost needs an assembly with a dense Hessian.
    `observer` is shown every iteration, where the back end allows it, and stops the solver by returning true.
    """

    assembly: Assembly
    lower: Array
    upper: Array
    row_lower: Array
    row_upper: Array
    scale: Array
    row_scale: Array
    cost_scale: float = 1.0
    external: ExternalCost | None = None
    variable_blocks: Sequence[Block] = ()
    row_blocks: Sequence[Block] = ()
    observer: Callable[[Iteration], bool] | None = None


@dataclass(frozen=True, eq=False)
class Iterate:
    """With these signs, ∇cost + Jᵀ multipliers + bound_multipliers = 0. Multipliers make a start a warm one."""

    x: Array
    multipliers: Array | None = None
    bound_multipliers: Array | None = None
    derivatives: Derivatives | None = None  # the first ones at x, if they are at hand


@dataclass(frozen=True, eq=False)
class Solution:
    iterate: Iterate
    cost: float
    status: Status
    message: str
    iterations: int
    seconds: float
    solver: str
    evaluations: tuple[int, int, int] = (0, 0, 0)  # of the functions, their first and their second derivatives
    kkt_error: float = float("nan")  # in scaled units, measured alike for every back end


class Solver(Protocol):
    def solve(self, nlp: Nlp, start: Iterate) -> Solution: ...
