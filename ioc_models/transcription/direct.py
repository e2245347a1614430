"""The direct problem: the one form that everything downstream works on."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property

import casadi as ca
import numpy as np

from ioc_models import caps
from ioc_models.declaration.record import MATCHED, SIGNALS, TIME_VARYING, Declaration, stack, vector
from ioc_models.declaration.transcriptions import BSplinePath, Collocation, Discrete, PolynomialPath, Shooting
from ioc_models.transcription.collocation import CollocationLayout, Scheme
from ioc_models.transcription.layout import Layout
from ioc_models.transcription.lowering import PARAMETERS, Lowered, lowered_once, open_bounds
from ioc_models.transcription.mesh import Mesh
from ioc_models.transcription.paths import PathLayout
from ioc_models.transcription.shooting import ShootingLayout
from ioc_models.transcription.static import StaticLayout
from ioc_models.transcription.system import System
from ioc_solvers import Array, Assembly, Family, Kernel
from ioc_solvers.compiled import Compiled

_MOST_FIRST_PIECES = 64
_FEW_INEQUALITIES = 200
_HELD_DEGREE = 3  # of order five, one above RK4


def numbered(names: list[str]) -> list[str]:
    """Names that repeat get a running number."""
    totals, seen = Counter(names), Counter[str]()
    labels = []
    for name in names:
        labels.append(f"{name}@{seen[name]}" if totals[name] > 1 else name)
        seen[name] += 1
    return labels


def _continuous_mesh(lowered: Lowered, steps: int) -> Mesh:
    """With about as many nodes as there are steps."""
    degree = Collocation().degree
    return Mesh.first(degree, lowered.corners, min(steps // degree, _MOST_FIRST_PIECES))


def _first_mesh(lowered: Lowered) -> Mesh | None:
    match lowered.declaration.transcription:
        case Collocation(int(pieces), degree, hold):
            return Mesh.even(pieces, degree, lowered.phases, hold=hold)
        case Collocation(None, degree):
            return Mesh.first(degree, lowered.corners)
        case Shooting(steps) if lowered.stages:
            return _continuous_mesh(lowered, steps)
        case Shooting(steps, "rk4", hold) if hold or lowered.declaration.of_kind("algebraic", "input"):
            return Mesh.even(steps, _HELD_DEGREE, lowered.phases, hold=True)
    return None


def _layout(lowered: Lowered, mesh: Mesh | None, steps: int) -> Layout:
    transcription = lowered.declaration.transcription
    if mesh:
        rule = mesh.degree, bool(mesh.holds)
        return CollocationLayout(lowered.declaration.once(rule, lambda: Scheme(System(lowered), *rule)), mesh)
    if isinstance(transcription, Shooting):
        return ShootingLayout(lowered, transcription.steps, euler=transcription.integrator == "euler")
    if isinstance(transcription, Discrete):
        return ShootingLayout(lowered, transcription.horizon or steps, euler=True)
    if isinstance(transcription, PolynomialPath | BSplinePath):
        return PathLayout(lowered, transcription)
    return StaticLayout(lowered)


class DirectProblem:
    """One trial's NLP. Its parameters are the unknowns, then the matched values, the givens and the settings.

    Givens that vary come last, with a value at each of the layout's nodes.
    """

    def __init__(self, declaration: Declaration, mesh: Mesh | None = None, steps: int = 1) -> None:
        """A `mesh` replaces the grid that collocation or RK4 begins with. `steps` are those of a discrete trial."""
        lowered = self._lowered = lowered_once(declaration)
        self.declaration, self.roles, self.mesh = declaration, lowered.roles, mesh or _first_mesh(lowered)
        self.layout, self.stages, self._steps = _layout(lowered, self.mesh, steps), lowered.stages, steps
        finite = self.layout.finite
        self.owners, self.owner_of, self.reduction, self.rows = (
            finite.owners,
            finite.owner_of,
            finite.reduction,
            finite.rows,
        )
        size = self.reduction.basis.shape[1] if self.reduction else len(self.owner_of)
        # The coefficients of a state that jumps leave its jumps out, so that only its rows can bound it.
        jumping = self._jumping = (
            declaration.symbols_in(stack(jump.definition for jump in self.stages.jumps)) if self.stages else []
        )
        bounds = open_bounds([replace(s, lower=-np.inf, upper=np.inf) if s in jumping else s for s in self.owners])
        low, high = (b[self.owner_of] for b in bounds) if finite.bounded else np.full((2, size), [[-np.inf], [np.inf]])
        inequality = np.array([row.inequality for row in self.rows], bool)
        assembly = Assembly(finite.patterns, size, len(self.rows), dense=self.reduction is not None)
        self.family = Family(assembly, inequality, low, high, may_be_flat=self.static)
        self.parameters = declaration.of_kind(*PARAMETERS)
        self.priced = [symbol.order for symbol in declaration.of_kind("multiplier")]  # the rows that columns show
        self.unknowns = declaration.of_kind("unknown")

    @staticmethod
    def of(declaration: Declaration, mesh: Mesh | None = None, steps: int = 1) -> DirectProblem:
        """Only the first mesh's is kept, since every fit ends on meshes of its own."""
        if mesh:
            return DirectProblem(declaration, mesh)
        return declaration.once(("direct problem", steps), lambda: DirectProblem(declaration, steps=steps))

    @property
    def static(self) -> bool:
        return self.declaration.transcription is None

    @property
    def is_linear_program(self) -> bool:
        return self.static and self.family.has_inequalities and self.family.is_linear

    @property
    def is_large_program(self) -> bool:
        """With too many inequalities for Newton's method to guess which are active."""
        return self.static and int(self.family.inequality.sum()) > _FEW_INEQUALITIES

    @property
    def needs_no_tether(self) -> bool:
        """A large program with linear constraints is nearly always convex, and a smoothing costs as much as a fit."""
        return self.static and self.family.size > _FEW_INEQUALITIES and self.family.has_linear_rows

    @property
    def has_dynamics(self) -> bool:
        """Whether its variables are states and controls along a grid."""
        return isinstance(self.declaration.transcription, Shooting | Collocation | Discrete)

    @property
    def refines(self) -> bool:
        transcription = self.declaration.transcription
        stated = isinstance(transcription, Collocation) and transcription.pieces and not transcription.hold
        return self.mesh is not None and not stated

    def once[Derived](self, key: Hashable, build: Callable[[], Derived]) -> Derived:
        """Keeps what the meshes of one degree have in common."""
        return self.declaration.once((key, self._steps, self.mesh and (self.mesh.degree, bool(self.mesh.holds))), build)

    @property
    def undecided_steps(self) -> int:
        """The steps of a declaration that leaves open whether the agent holds its controls, and otherwise zero."""
        match self.declaration.transcription:
            case Shooting(steps, "rk4", False) if not self.stages:
                return steps
        return 0

    def continuous(self) -> DirectProblem:
        """The same agent with controls that vary within its undecided steps, on about as many nodes."""
        mesh = _continuous_mesh(self._lowered, self.undecided_steps)
        return (
            self.declaration.once(mesh, lambda: DirectProblem(self.declaration, mesh)) if self.undecided_steps else self
        )

    def with_pieces(self, pieces: int) -> DirectProblem:
        """On a first mesh with at least this many."""
        if not self.mesh or pieces <= len(self.mesh):
            return self
        mesh = Mesh.first(self.mesh.degree, self._lowered.corners, min(pieces, caps.PIECES // 4))
        return self.declaration.once(mesh, lambda: DirectProblem(self.declaration, mesh))

    def accurate(self) -> DirectProblem:
        """The same staircase under an implicit rule that can be refined, in place of RK4."""
        if self.mesh or not self.undecided_steps:
            return self
        mesh = Mesh.even(self.undecided_steps, _HELD_DEGREE, self._lowered.phases, hold=True)
        return self.declaration.once(mesh, lambda: DirectProblem(self.declaration, mesh))

    def halved(self) -> DirectProblem:
        """With every piece in two, unless the grid is part of the model."""
        mesh = (accurate := self.accurate()).mesh
        if not (mesh and accurate.refines and 2 * len(mesh) <= caps.PIECES):
            return self
        return DirectProblem(self.declaration, mesh.split(np.full(len(mesh), 2)))

    @cached_property
    def row_names(self) -> list[str]:
        return numbered([row.label for row in self.rows])

    @cached_property
    def constant_columns(self) -> frozenset[str]:
        """Those that a trajectory has one value of, such as its duration."""
        declaration = self.declaration
        return frozenset(
            name
            for name, expression in ({} if self.static else declaration.columns).items()
            if not any(symbol.kind in TIME_VARYING for symbol in declaration.symbols_in(expression))
        )

    @cached_property
    def angular(self) -> Array:
        """Which owners the dynamics repeat in, with a period of 2π."""
        if not self._lowered.rates:
            return np.zeros(len(self.owners), bool)
        rates = stack(self._lowered.rates.values())
        symbols = self.declaration.symbols
        points = np.tile(0.5 + np.random.default_rng(0).random(len(symbols)), (len(self.owners) + 1, 1))
        points[1:] += 2 * np.pi * np.array([[owner is symbol for symbol in symbols] for owner in self.owners])
        values = Compiled([vector(symbols)], [rates])(points)[0]
        repeating = np.isclose(values[1:], values[0], rtol=1e-9, atol=0, equal_nan=True).all(axis=1)
        return np.asarray(repeating & ca.which_depends(rates, vector(self.owners), 1, False))

    @cached_property
    def matched_bounds(self) -> Array:
        """For each estimated and matched value, the constant bounds of the signal or variable that it stands for."""
        declaration, bounds = self.declaration, []
        for symbol in declaration.of_kind(*MATCHED):
            while symbol.kind in (*MATCHED, "at") and symbol.definition is not None and symbol.definition.is_symbolic():
                symbol = declaration.symbols_in(symbol.definition)[0]
            bounds.append(declaration.constant_bounds(symbol))
        return np.array(bounds).reshape(-1, 2).T

    def owner_positions(self, columns: tuple[str, ...]) -> Array | None:
        """None if some column is not an owner."""
        places = {owner.name: k for k, owner in enumerate(self.owners) if owner.name not in self.declaration.outputs}
        return np.array([places[name] for name in columns], int) if places.keys() >= set(columns) else None

    def sampler(self, name: Hashable, expressions: Callable[[], ca.SX], constants: int) -> Kernel:
        """At places on the grid. Under events those are not the phases, and a state is without its jumps."""
        return self.once(("sampler", name, constants), lambda: self.layout.sampler(expressions(), constants))

    def jumps_in(self, columns: tuple[str, ...]) -> bool:
        """Whether some of these columns may jump at an event, or at the edge of a rest."""
        if not self.stages:
            return False
        held = self.declaration.symbols_in(stack(self.declaration.columns[name] for name in columns))
        continuous = set(System(self._lowered).states) - set(self._jumping)
        return any(symbol.kind in (*SIGNALS, "stage") and symbol not in continuous for symbol in held)

    @cached_property
    def _knots(self) -> Compiled:
        assert self.stages
        times = ca.densify(self.stages.recorded_times())
        return Compiled([vector(self._lowered.constants), self._lowered.parameters], [times])

    def knots(self, x: Array | None, parameters: Array) -> Array:
        """For each trial, the recording's phases at its onset, its events and its end. Without `x`, at the guesses."""
        count = len(self._lowered.constants)
        constants = np.tile(self.neutral_values, (len(parameters), 1)) if x is None else x
        return self._knots(constants[:, constants.shape[1] - count :], parameters[:, : len(self.parameters)])[0]

    def phases_of_nodes(self, parameters: Array) -> Array:
        """In the recording: one row for all trials or, under events, for each."""
        if not self.stages:
            return self.layout.nodes
        hats = [np.interp(self.layout.nodes, self.stages.knots, hat) for hat in np.eye(len(self.stages.knots))]
        return np.asarray(self.knots(None, parameters) @ hats)

    @cached_property
    def neutral_values(self) -> Array:
        """A value for each owner where nothing is known: its guess, or the nearest to zero that is well inside."""
        values, stages = [], self.stages
        phases = {f"phase of {e.name}": stages.guesses[e.order] for e in stages.events} if stages else {}
        for symbol in self.owners:
            margin = min(0.1 * (symbol.upper - symbol.lower), 1.0)
            inside = (
                0.0 if symbol.lower < 0 < symbol.upper else np.clip(0, symbol.lower + margin, symbol.upper - margin)
            )
            values.append(phases.get(symbol.name, inside) if np.isnan(symbol.guess) else symbol.guess)
        return np.array(values)

    def guesses(self, neutral: Array, parameters: Array) -> Array:
        """By trial, node and owner: these values, except where a guess follows the time or the givens."""
        nodes, varying = self.layout.nodes, [k for k, owner in enumerate(self.owners) if owner.course is not None]
        values = np.tile(neutral, (len(parameters), len(nodes), 1))
        if varying:
            clock = vector(self.declaration.of_kind("phase")) if not self.static else ca.SX.sym("phase")
            courses = Compiled([clock, self._lowered.parameters], [stack(self.owners[k].course for k in varying)])
            known = parameters[:, : len(self.parameters)].repeat(len(nodes), axis=0)
            found = courses(np.tile(nodes, len(parameters))[:, None], known)[0]
            values[:, :, varying] = found.reshape(len(parameters), len(nodes), -1)
        return values

    def variables_from(self, values: Array, parameters: Array, owner_scale: Array) -> Array:
        """The variables that best follow the owners' values at the layout's nodes."""
        coefficients = self.layout.coefficients(values)
        if not self.reduction:
            return coefficients
        return self.reduction.reduce(coefficients, parameters, owner_scale[self.owner_of])

    def coefficients(self, x: Array, parameters: Array) -> Array:
        return self.reduction.expand(x, parameters) if self.reduction else x

    def scales(self, owner_scale: Array) -> tuple[Array, Array | None]:
        """The variables' scales and, if they are not orthogonal in the owners' units, their scaled metric."""
        scale = owner_scale[self.owner_of]
        if not self.reduction:
            return scale, None
        basis = self.reduction.basis / scale[:, None]
        lengths = np.linalg.norm(basis, axis=0)
        return 1 / lengths, (basis / lengths).T @ (basis / lengths)
