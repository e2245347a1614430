"""Sorts a declaration into what holds at every instant and what holds once per trial."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import casadi as ca
import numpy as np

from ioc_models.declaration.record import MATCHED, SIGNALS, TIME_VARYING, Constraint, Declaration, Symbol, stack, vector
from ioc_models.declaration.transcriptions import Discrete
from ioc_models.errors import ModelError, listed
from ioc_models.transcription.roles import Roles, find_roles
from ioc_models.transcription.stages import Stages
from ioc_solvers import Array

PARAMETERS = ("unknown", *MATCHED, "given", "duration", "setting")


@dataclass(frozen=True, eq=False)
class Lowered:
    """The cost is the integral of `running` plus `terminal`.

    `constants` are chosen once per trial. They are the declared variables, and helper variables for the samples and
    integrals that cannot be written in place. `integrals` are the helpers that have to be summed along the trial.
    """

    declaration: Declaration
    parameters: ca.SX
    signals: list[Symbol]
    constants: list[Symbol]
    integrals: list[Symbol]
    samples: list[Symbol]
    phase: ca.SX
    duration: ca.SX
    running: ca.SX
    terminal: ca.SX
    along: list[Constraint]
    once: list[Constraint]
    roles: Roles
    rates: Mapping[Symbol, ca.SX] = field(default_factory=dict)  # of the declared states
    limits: Sequence[ca.SX] = ()  # the inequalities among `along`, as they were declared
    stages: Stages | None = None  # with them, the phase is the place on the grid, and the duration is its pace

    @property
    def inputs(self) -> list[Symbol]:
        """The givens that vary."""
        return self.declaration.of_kind("input")

    @property
    def suspects(self) -> int:
        """How many leading parameters may be unknowns that stand in an equality."""
        return int(np.flatnonzero(self.roles.in_equalities).max(initial=-1)) + 1

    @property
    def phases(self) -> list[float]:
        """Where the mesh has to break."""
        return sorted({*(symbol.phase for symbol in self.samples), *(self.stages.knots[1:-1] if self.stages else ())})

    @property
    def corners(self) -> list[float]:
        """Those phases, and the knots of varying weights, where a mesh that refines itself does well to break."""
        knots = [knot for weight in self.declaration.varying_weights for knot in weight.knots if not self.stages]
        return sorted(
            {*self.phases, *(knot for knot in knots if all(abs(knot - other) > 0.01 for other in self.phases))}
        )

    def at_samples(self, signals: Mapping[float, ca.SX]) -> tuple[ca.SX, ca.SX]:
        """The terminal cost and the rows of `once`, given the signals and then the inputs at each of `phases`."""
        rows = stack(constraint.expression for constraint in self.once)
        if not self.samples:
            return self.terminal, rows
        sampled, values = [], []
        inputs = vector(self.signals + self.inputs)
        for phase, at_phase in signals.items():
            here = [symbol for symbol in self.samples if symbol.phase == phase]
            definitions = stack(symbol.definition for symbol in here)
            sampled += here
            values += ca.substitute([definitions], [inputs, self.phase], [at_phase, ca.SX(phase)])
        cost, rows = ca.substitute([self.terminal, rows], [vector(sampled)], [stack(values)])
        return cost, rows


def _bounds(symbols: list[Symbol]) -> list[Constraint]:
    rows = []
    for symbol in symbols:
        if symbol.lower == symbol.upper:
            rows.append(Constraint(f"bounds of {symbol.name}", symbol.sx - symbol.lower, inequality=False))
            continue
        if symbol.lower > -math.inf:
            rows.append(Constraint(f"lower bound of {symbol.name}", symbol.lower - symbol.sx, inequality=True))
        if symbol.upper < math.inf:
            rows.append(Constraint(f"upper bound of {symbol.name}", symbol.sx - symbol.upper, inequality=True))
    return rows


def open_bounds(symbols: list[Symbol]) -> tuple[Array, Array]:
    """The constant bounds that have an interior."""
    lower, upper = np.array([(s.lower, s.upper) for s in symbols]).reshape(-1, 2).T
    return np.where(lower < upper, lower, -np.inf), np.where(lower < upper, upper, np.inf)


def _require_index_one(declaration: Declaration, along: list[Constraint]) -> None:
    """Otherwise an algebraic variable would pass as one more control."""
    if algebraics := declaration.of_kind("algebraic"):
        equations = stack(constraint.expression for constraint in along if not constraint.inequality)
        if ca.sprank(ca.jacobian(equations, vector(algebraics))) < len(algebraics):
            raise ModelError(
                f"The equations do not determine the algebraic {listed([symbol.name for symbol in algebraics])}. Give "
                "each an equation that it stands in, with m.subject_to(g == 0). A constraint on the states alone "
                "makes a DAE of higher index: replace it by m.der(g), as often as it takes, and impose g at the start."
            )


def lowered_once(declaration: Declaration) -> Lowered:
    return declaration.once("lowered", lambda: _lower(declaration))


def _lower(declaration: Declaration) -> Lowered:
    signals, variables = declaration.of_kind(*SIGNALS), declaration.of_kind("variable")
    parameters = vector(declaration.of_kind(*PARAMETERS))
    constraints = [*declaration.constraints, *_bounds(signals + variables)]
    if declaration.transcription is None:
        if not variables:
            raise ModelError("The model has no variables. Declare what the agent chooses with m.variable.")
        zero, nothing = ca.SX(0), ca.SX(0, 1)
        return Lowered(
            declaration,
            parameters,
            [],
            variables,
            [],
            [],
            nothing,
            nothing,
            zero,
            declaration.cost,
            [],
            constraints,
            find_roles(declaration, parameters),
        )
    if not signals:
        raise ModelError("The trajectory has nothing that varies in time. Declare m.state and m.control, or m.path.")
    step = declaration.transcription.step if isinstance(declaration.transcription, Discrete) else 0.0
    lacking = [symbol.name for symbol in signals if symbol.kind == "state" and symbol.definition is None]
    if lacking:
        call = "m.update(state, following)" if step else "m.dynamics(state, rate)"
        raise ModelError(f"The state {listed(lacking)} has no dynamics. Call {call}.")

    varies = [any(s.kind in TIME_VARYING for s in declaration.symbols_in(c.expression)) for c in constraints]
    along = [constraint for constraint, flag in zip(constraints, varies) if flag]
    once = [constraint for constraint, flag in zip(constraints, varies) if not flag]
    _require_index_one(declaration, along)
    functionals = declaration.of_kind("at", "integral")
    inner = [symbol.definition for symbol in signals + functionals]
    nested = set(declaration.symbols_in(stack([*inner, *(c.expression for c in along), *declaration.outputs.values()])))
    constrained = set(declaration.symbols_in(stack(constraint.expression for constraint in once)))

    # An integral joins the running cost if the cost is linear in it. Any other becomes a variable with an equation.
    integrals, summed = [], []
    running = ca.SX(0)
    for symbol in declaration.of_kind("integral"):
        factor = ca.gradient(declaration.cost, symbol.sx)
        if symbol in nested | constrained or any(s in functionals for s in declaration.symbols_in(factor)):
            integrals.append(symbol)
        else:
            summed.append(symbol)
            running += factor * stack([symbol.definition])
    terminal = ca.substitute(declaration.cost, vector(summed), ca.SX.zeros(len(summed))) if summed else declaration.cost

    samples, helpers = [], []
    for symbol in declaration.of_kind("at"):
        if symbol in nested:
            copy = replace(symbol, sx=ca.SX.sym(symbol.name))
            once.append(Constraint(f"value at phase {symbol.phase:g}", symbol.sx - copy.sx, inequality=False))
            helpers.append(symbol)
            samples.append(copy)
        else:
            samples.append(symbol)
    once += [Constraint("integral", -symbol.sx, inequality=False) for symbol in integrals]
    clock = declaration.of_kind("phase")[0]
    duration = next(s.sx for s in declaration.of_kind("duration", "variable") if s.name == "duration")
    rates = {s: (s.definition - s.sx) / step if step else s.definition for s in signals if s.definition is not None}
    lowered = Lowered(
        declaration,
        parameters,
        signals,
        variables + helpers + integrals,
        integrals,
        samples,
        clock.sx,
        duration if clock.definition is None else clock.definition,
        running,
        terminal,
        along,
        once,
        find_roles(declaration, parameters),
        rates,
        [constraint.expression for constraint in along if constraint.inequality],
    )
    return _in_stages(lowered) if declaration.has_stages else lowered


def _in_stages(lowered: Lowered) -> Lowered:
    stages = Stages(lowered.declaration, lowered.duration)

    def on_grid(symbol: Symbol) -> Symbol:
        phase = float(stages.knots[symbol.order]) if symbol.order else symbol.phase
        return replace(symbol, definition=stages.on_grid(stack([symbol.definition])), phase=phase)

    return replace(
        lowered,
        integrals=[*map(on_grid, lowered.integrals)],
        samples=[*map(on_grid, lowered.samples)],
        duration=stages.pace,
        running=stages.on_grid(lowered.running),
        along=[replace(c, expression=stages.on_grid(c.expression)) for c in lowered.along],
        once=stages.order + lowered.once,
        rates={state: stages.on_grid(rate) for state, rate in lowered.rates.items()},
        stages=stages,
    )
