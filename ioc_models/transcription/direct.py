"""The direct problem: the one form that everything downstream works on."""

from collections.abc import Callable, Hashable
from functools import cached_property

import casadi as ca
import numpy as np

from ioc_models import caps
from ioc_models.declaration.record import TIME_VARYING, Declaration, Derived, stack, vector
from ioc_models.declaration.transcriptions import BSplinePath, Collocation, PolynomialPath, Shooting
from ioc_models.transcription.collocation import CollocationLayout, Scheme
from ioc_models.transcription.layout import Layout
from ioc_models.transcription.lowering import PARAMETERS, Lowered, lower, open_bounds
from ioc_models.transcription.mesh import Mesh
from ioc_models.transcription.paths import PathLayout
from ioc_models.transcription.shooting import ShootingLayout
from ioc_models.transcription.static import StaticLayout
from ioc_models.transcription.system import System
from ioc_solvers import Array, Assembly, Family, Kernel
from ioc_solvers.compiled import Compiled

_MOST_FIRST_PIECES = 64
_HELD_DEGREE = 3  # of order five, one above RK4


def _first_mesh(lowered: Lowered) -> Mesh | None:
    match lowered.declaration.transcription:
        case Collocation(int(pieces), degree, hold):
            return Mesh.even(pieces, degree, lowered.phases, hold=hold)
        case Collocation(None, degree):
            return Mesh.first(degree, lowered.phases)
        case Shooting(steps, "rk4", hold) if hold or lowered.declaration.of_kind("algebraic", "input"):
            return Mesh.even(steps, _HELD_DEGREE, lowered.phases, hold=True)
    return None


def _layout(lowered: Lowered, mesh: Mesh | None) -> Layout:
    transcription = lowered.declaration.transcription
    if mesh:
        rule = mesh.degree, bool(mesh.holds)
        return CollocationLayout(lowered.declaration.once(rule, lambda: Scheme(System(lowered), *rule)), mesh)
    if isinstance(transcription, Shooting):
        return ShootingLayout(lowered, transcription)
    if isinstance(transcription, PolynomialPath | BSplinePath):
        return PathLayout(lowered, transcription)
    return StaticLayout(lowered)


class DirectProblem:
    """One trial's NLP. Its parameters are the unknowns, then the matched values, the givens and the settings.

    Givens that vary come last, with a value at each of the layout's nodes.
    """

    def __init__(self, declaration: Declaration, mesh: Mesh | None = None) -> None:
        """A `mesh` replaces the grid that collocation or RK4 begins with."""
        lowered = self._lowered = declaration.once("lowered", lambda: lower(declaration))
        self.declaration, self.roles, self.mesh = declaration, lowered.roles, mesh or _first_mesh(lowered)
        self.layout = _layout(lowered, self.mesh)
        finite = self.layout.finite
        self.owners, self.owner_of, self.reduction, self.rows = (
            finite.owners,
            finite.owner_of,
            finite.reduction,
            finite.rows,
        )
        size = self.reduction.basis.shape[1] if self.reduction else len(self.owner_of)
        bounds = open_bounds(self.owners)
        low, high = (b[self.owner_of] for b in bounds) if finite.bounded else np.full((2, size), [[-np.inf], [np.inf]])
        inequality = np.array([row.inequality for row in self.rows], bool)
        assembly = Assembly(finite.patterns, size, len(self.rows), dense=self.reduction is not None)
        self.family = Family(assembly, inequality, low, high)
        self.parameters = declaration.of_kind(*PARAMETERS)
        self.unknowns = declaration.of_kind("unknown")

    @staticmethod
    def of(declaration: Declaration, mesh: Mesh | None = None) -> "DirectProblem":
        """Only the first mesh's is kept, since every fit ends on meshes of its own."""
        if mesh:
            return DirectProblem(declaration, mesh)
        return declaration.once("direct problem", lambda: DirectProblem(declaration))

    @property
    def static(self) -> bool:
        return self.declaration.transcription is None

    @property
    def has_dynamics(self) -> bool:
        """Whether its variables are states and controls along a grid."""
        return isinstance(self.declaration.transcription, Shooting | Collocation)

    @property
    def refines(self) -> bool:
        transcription = self.declaration.transcription
        stated = isinstance(transcription, Collocation) and transcription.pieces and not transcription.hold
        return self.mesh is not None and not stated

    def once(self, key: Hashable, build: Callable[[], Derived]) -> Derived:
        """Keeps what the meshes of one degree have in common."""
        return self.declaration.once((key, self.mesh and (self.mesh.degree, bool(self.mesh.holds))), build)

    @property
    def undecided_steps(self) -> int:
        """The steps of a declaration that leaves open whether the agent holds its controls, and otherwise zero."""
        match self.declaration.transcription:
            case Shooting(steps, "rk4", False):
                return steps
        return 0

    def continuous(self) -> "DirectProblem":
        """The same agent with controls that vary within its undecided steps, on about as many nodes."""
        degree = Collocation().degree
        mesh = Mesh.first(degree, self._lowered.phases, min(self.undecided_steps // degree, _MOST_FIRST_PIECES))
        return (
            self.declaration.once(mesh, lambda: DirectProblem(self.declaration, mesh)) if self.undecided_steps else self
        )

    def accurate(self) -> "DirectProblem":
        """The same staircase under an implicit rule that can be refined, in place of RK4."""
        if self.mesh or not self.undecided_steps:
            return self
        mesh = Mesh.even(self.undecided_steps, _HELD_DEGREE, self._lowered.phases, hold=True)
        return self.declaration.once(mesh, lambda: DirectProblem(self.declaration, mesh))

    def halved(self) -> "DirectProblem":
        """With every piece in two, unless the grid is part of the model."""
        mesh = (accurate := self.accurate()).mesh
        if not (mesh and accurate.refines and 2 * len(mesh) <= caps.PIECES):
            return self
        return DirectProblem(self.declaration, mesh.split(np.full(len(mesh), 2)))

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
        rates = stack(symbol.definition for symbol in self.declaration.of_kind("state"))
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
        for symbol in declaration.of_kind("estimated", "matched"):
            while (
                symbol.kind in ("estimated", "matched", "at")
                and symbol.definition is not None
                and symbol.definition.is_symbolic()
            ):
                symbol = declaration.symbols_in(symbol.definition)[0]
            bounds.append(declaration.constant_bounds(symbol))
        return np.array(bounds).reshape(-1, 2).T

    def owner_positions(self, columns: tuple[str, ...]) -> Array | None:
        """None if some column is not an owner."""
        places = {owner.name: k for k, owner in enumerate(self.owners) if owner.name not in self.declaration.outputs}
        return np.array([places[name] for name in columns], int) if places.keys() >= set(columns) else None

    def sampler(self, columns: tuple[str, ...], constants: int) -> Kernel:
        expressions = self.declaration.columns
        return self.once(
            ("sampler", columns, constants),
            lambda: self.layout.sampler(stack(expressions[name] for name in columns), constants),
        )

    @cached_property
    def neutral_values(self) -> Array:
        """A value for each owner where nothing is known: its guess, or the nearest to zero that is well inside."""
        values = []
        for symbol in self.owners:
            margin = min(0.1 * (symbol.upper - symbol.lower), 1.0)
            inside = (
                0.0 if symbol.lower < 0 < symbol.upper else np.clip(0, symbol.lower + margin, symbol.upper - margin)
            )
            values.append(inside if np.isnan(symbol.guess) else symbol.guess)
        return np.array(values)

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
