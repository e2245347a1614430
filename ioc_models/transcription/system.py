"""A trajectory as a system of differential equations, which shooting and collocation both discretise."""

from functools import cached_property

import casadi as ca
import numpy as np

from ioc_models.declaration.record import Constraint, Symbol, scalars, stack, vector
from ioc_models.transcription.lowering import Lowered
from ioc_solvers import Array, Kernel

ON_GRID = 1e-7  # in steps
CLOCK_ERROR = 0.05  # in sampling intervals; times at 120 Hz that are rounded to milliseconds are off by 0.04


class System:
    """A path is a chain of integrators, whose highest derivative is the control."""

    def __init__(self, lowered: Lowered) -> None:
        self.lowered, signals = lowered, lowered.signals
        paths = {symbol.name: symbol.sx for symbol in signals if symbol.kind == "path"}
        rates = {s: paths.get(f"{s.name}'") if s.kind == "path" else lowered.rates.get(s) for s in signals}
        self.states = [symbol for symbol in signals if rates[symbol] is not None]
        self.algebraics = [symbol for symbol in signals if symbol.kind == "algebraic"]
        self.controls = [symbol for symbol in signals if rates[symbol] is None and symbol.kind != "algebraic"]
        self.rates = stack(rates[symbol] for symbol in self.states)
        self.owners = [*self.states, *self.controls, *self.algebraics, *lowered.constants]

    @property
    def dynamics(self) -> list[Constraint]:
        """The labels of the rows that tie the states to their rates."""
        return [Constraint(f"dynamics of {state.name}", state.sx, inequality=False) for state in self.states]

    @property
    def integrands(self) -> ca.SX:
        return stack([self.lowered.running, *(symbol.definition for symbol in self.lowered.integrals)])

    def constraints_without(self, symbols: list[Symbol]) -> list[Constraint]:
        """Those that hold at every instant, and in which none of these stands."""
        absent, declaration = set(symbols), self.lowered.declaration
        return [c for c in self.lowered.along if absent.isdisjoint(declaration.symbols_in(c.expression))]

    def parameters_at(self, nodes: Array) -> Array | None:
        """For each row of nodes: the declared parameters, and the inputs at those nodes, which follow them."""
        declared, inputs = self.lowered.parameters.numel(), len(self.lowered.inputs)
        own = (declared + inputs * nodes[:, :, None] + np.arange(inputs)).reshape(len(nodes), nodes.shape[1] * inputs)
        return np.hstack([np.tile(np.arange(declared), (len(nodes), 1)), own]) if inputs else None

    @cached_property
    def midpoint_rule(self) -> Kernel:
        """What the rates halfway leave of a step's change, per unit of phase.

        Its variables are the owners and the next states. Its data end with the inputs and the phase halfway, and the
        step's length.
        """
        lowered, state = self.lowered, vector(self.states)
        following, length = ca.SX.sym("next", len(self.states)), ca.SX.sym("length")
        rates = ca.substitute(self.rates, state, (state + following) / 2)
        data = stack([lowered.parameters, vector(lowered.inputs), lowered.phase, length])
        rows = (following - state) / length - lowered.duration * rates
        return Kernel(stack([vector(self.owners), following]), data, ca.SX(0), rows)

    @cached_property
    def rates_hold(self) -> tuple[Array, Array]:
        """For each state, which owners stand in its rate, and which unknowns."""
        declaration = self.lowered.declaration
        held = [set(declaration.symbols_in(rate)) for rate in scalars(self.rates)]
        owners, unknowns = (
            np.array([[symbol in each for symbol in symbols] for each in held], bool).reshape(len(held), len(symbols))
            for symbols in (self.owners, declaration.of_kind("unknown"))
        )
        return owners, unknowns


def earliness(positions: Array) -> float:
    """How far before a step a sample already sees its control. Only a clock that runs with the steps gets slack."""
    gaps = np.diff(positions)
    if not (gaps > 0).any():
        return ON_GRID
    interval = min(float(np.median(gaps[gaps > 0])), 1.0)
    near = np.abs(positions - np.round(positions)) < CLOCK_ERROR * interval
    return CLOCK_ERROR * interval if near.mean() > 0.75 * interval else ON_GRID
