"""The immutable record of a declaration."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import casadi as ca

from ioc_models.declaration.transcriptions import Discrete, Transcription

Kind = Literal[
    "variable",
    "state",
    "control",
    "algebraic",
    "path",
    "input",  # a given that varies
    "phase",
    "stage",  # zero until an event, and one after it
    "at",
    "integral",
    "unknown",
    "estimated",
    "matched",  # estimated if the data show it to be noisy
    "pinned",
    "given",
    "duration",  # of the recording or the plan, and for a plan then the time at which it is made
    "setting",
    "multiplier",  # of the constraint whose number is its order
]
_FEW = 5
SETTINGS = ("mean", "spread", "least", "greatest")  # of the column of a free-form term
SIGNALS = ("state", "control", "algebraic", "path")
NEXT = "next {}"  # the column of a state one step into a plan
MATCHED = ("estimated", "matched", "pinned")
GIVENS = ("given", "input")
TIME_VARYING = (*SIGNALS, "input", "phase", "stage")
DECIDED = ("variable", *SIGNALS, "at", "integral")


@dataclass(frozen=True, eq=False)
class Symbol:
    """One scalar.

    `definition` is a state's rate or its next value, an event's time, or what is sampled, integrated or matched.
    For the phase it is the movement's duration, where the recording also holds rest.
    """

    name: str
    kind: Kind
    sx: ca.SX
    lower: float = -math.inf
    upper: float = math.inf
    guess: float = math.nan
    definition: ca.SX | None = None
    per: str | None = None  # the label column by which an unknown differs
    order: int = 0  # of a path's derivative, or the number of an event. Any other symbol with one is a hidden helper
    phase: float = 0.0  # at which an "at" symbol samples, or an event is first placed
    noise: float = 0.0  # of a given that was measured, and is therefore estimated
    pooled: bool = False  # its values by `per` are draws from one population
    course: ca.SX | None = None  # a guess that depends on the time or the givens

    @property
    def path_name(self) -> str:
        return self.name[: len(self.name) - self.order]


@dataclass(frozen=True, eq=False)
class Constraint:
    """expression = 0, or expression ≤ 0."""

    label: str
    expression: ca.SX
    inequality: bool


@dataclass(frozen=True, eq=False)
class AdditiveTerm:
    """An unknown function of one column: its coefficients times `functions`.

    The functions are standardised by four settings: the column's mean, spread, least and greatest value.
    `to_original` maps their coefficients to those that users see.
    """

    column: str
    coefficients: tuple[str, ...]
    functions: ca.SX
    settings: ca.SX
    to_original: ca.SX
    linear: bool  # the first function is linear
    needs_data: bool  # the functions that users see depend on the settings too


@dataclass(frozen=True, eq=False)
class VaryingWeight:
    """The cost holds the integral of `weight` times `integrand`. The weight has corners at the phases `knots`."""

    name: str
    weight: ca.SX
    integrand: ca.SX
    knots: tuple[float, ...]


class Leaves:
    """Finds the symbols in expressions, by their nodes' numbers. Each step asks about the same few, so it remembers."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[ca.SX, list[int]]] = {}  # holding the expression keeps its number its own

    def __call__(self, expression: ca.SX) -> list[int]:
        if expression.nnz() != 1 or not expression.is_scalar():
            return [] if expression.is_constant() else [node.element_hash() for node in ca.symvar(expression)]
        key = expression.element_hash()
        if expression.is_symbolic():
            return [key]
        if key not in self._known:
            self._known[key] = expression[0], [node.element_hash() for node in ca.symvar(expression)]
        return self._known[key][1]


@dataclass(frozen=True, eq=False)
class Declaration:
    """`constraints` bind the agent. `restrictions` and `penalties` bind the fit, and hold unknowns alone."""

    transcription: Transcription | None
    duration: float | Literal["free"] | None
    symbols: tuple[Symbol, ...]
    outputs: Mapping[str, ca.SX]
    angles: tuple[str, ...]
    cost: ca.SX
    constraints: tuple[Constraint, ...]
    restrictions: tuple[Constraint, ...]
    penalties: tuple[ca.SX, ...]
    simplexes: tuple[tuple[str, ...], ...]  # weights that add up to 1
    additive: tuple[AdditiveTerm, ...]
    has_priors: bool = False  # among the penalties, so that the loss must count in true noise variances
    varying_weights: tuple[VaryingWeight, ...] = ()
    leaves: Leaves = field(default_factory=Leaves, repr=False)
    _derived: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def once[Derived](self, key: Hashable, build: Callable[[], Derived]) -> Derived:
        """Keep something symbolic that depends on the declaration alone, so that a refit takes no derivatives."""
        if key not in self._derived:
            self._derived[key] = build()
        derived: Derived = self._derived[key]
        return derived

    def of_kind(self, *kinds: str) -> list[Symbol]:
        """Ordered by kind, then as declared."""
        return [symbol for kind in kinds for symbol in self._by_kind.get(kind, ())]

    @cached_property
    def _by_kind(self) -> dict[str, list[Symbol]]:
        groups: dict[str, list[Symbol]] = {}
        for symbol in self.symbols:
            groups.setdefault(symbol.kind, []).append(symbol)
        return groups

    @cached_property
    def _by_node(self) -> dict[int, Symbol]:
        return {symbol.sx.element_hash(): symbol for symbol in self.symbols}

    def symbols_in(self, expression: ca.SX) -> list[Symbol]:
        """Those of this declaration. A transcription's own helpers are left out."""
        return [self._by_node[node] for node in self.leaves(expression) if node in self._by_node]

    @property
    def horizon(self) -> int:
        """How many steps a receding-horizon agent plans ahead, and otherwise zero."""
        return (self.transcription.horizon or 0) if isinstance(self.transcription, Discrete) else 0

    @property
    def rests(self) -> bool:
        return any(symbol.definition is not None for symbol in self.of_kind("phase"))

    @property
    def has_stages(self) -> bool:
        """Whether events or rest divide a trial."""
        return self.rests or bool(self.of_kind("stage"))

    @property
    def measured_givens(self) -> dict[str, float]:
        """With their noise. Each is a column too, with one cell in a trial."""
        return {symbol.name: symbol.noise for symbol in self.of_kind("estimated") if symbol.noise}

    @property
    def rate_columns(self) -> dict[str, str]:
        """For each column whose time derivative is another, that one."""
        states = [] if isinstance(self.transcription, Discrete) else self.of_kind("state")
        rates = {s.name: s.definition.name() for s in states if s.definition is not None and s.definition.is_symbolic()}
        return rates | {symbol.name: f"{symbol.name}'" for symbol in self.of_kind("path")}

    @cached_property
    def price_columns(self) -> list[str]:
        """The outputs that hold multipliers."""
        return (
            [name for name, e in self.outputs.items() if self.holds(e, "multiplier")]
            if self.of_kind("multiplier")
            else []
        )

    def holds(self, expression: ca.SX, *kinds: str) -> bool:
        return any(symbol.kind in kinds for symbol in self.symbols_in(expression))

    def constant_bounds(self, symbol: Symbol) -> tuple[float, float]:
        """Its own, and those among the constraints."""
        lower, upper = symbol.lower, symbol.upper
        for constraint in self.constraints:
            row = constraint.expression
            if constraint.inequality and self.symbols_in(row) == [symbol] and ca.is_linear(row, symbol.sx):
                at_zero, at_one = (float(ca.substitute(row, symbol.sx, ca.SX(x))) for x in (0, 1))
                edge = at_zero / (at_zero - at_one)
                lower, upper = (lower, min(upper, edge)) if at_one > at_zero else (max(lower, edge), upper)
        return lower, upper

    @cached_property
    def columns(self) -> dict[str, ca.SX]:
        """Everything that a recording may hold."""
        return {symbol.name: symbol.sx for symbol in self.of_kind(*SIGNALS, "variable")} | dict(self.outputs)

    @cached_property
    def visible_columns(self) -> list[str]:
        """All but the derivatives of paths, and helpers."""
        hidden = {symbol.name for symbol in self.of_kind(*SIGNALS, "variable") if symbol.order}
        hidden |= {NEXT.format(symbol.name) for symbol in self.of_kind("state") if self.horizon}
        return [name for name in self.columns if name not in hidden]

    @cached_property
    def names(self) -> list[str]:
        """Every column that the model reads."""
        timing = [] if self.transcription is None else ["trial", "time"]
        groups = [symbol.per for symbol in self.symbols if symbol.per]
        return list(dict.fromkeys([*timing, *self.columns, *(s.name for s in self.of_kind(*GIVENS)), *groups]))


def stack(expressions: Iterable[ca.SX | None]) -> ca.SX:
    """A column, also when there is nothing to put in it."""
    parts = [expression for expression in expressions if expression is not None]
    if len(parts) > _FEW:
        return ca.vcat(parts)
    if len(parts) == 1:
        return parts[0]
    # Filling a column is quicker than CasADi's choice among the overloads of a concatenation.
    sizes = [part.size1() for part in parts]
    column, first = ca.SX(sum(sizes), 1), 0
    for part, size in zip(parts, sizes):
        if size:
            column.set(part, False, first if size == 1 else slice(first, first + size))
            first += size
    return column


def scalars(column: ca.SX) -> list[ca.SX]:
    """The entries of a dense column."""
    size = column.size1()
    return ca.vertsplit(column) if size > _FEW else [column[k] for k in range(size)]


def vector(symbols: Iterable[Symbol]) -> ca.SX:
    return stack(symbol.sx for symbol in symbols)
