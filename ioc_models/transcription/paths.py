"""Paths as polynomials or splines. The coefficients are those of each path in turn, then the constants."""

from typing import Protocol

import casadi as ca
import numpy as np
from numpy.polynomial import legendre

from ioc_models.declaration.record import stack, vector
from ioc_models.declaration.transcriptions import BSplinePath, PolynomialPath
from ioc_models.errors import ModelError
from ioc_models.transcription.elimination import eliminate
from ioc_models.transcription.layout import Finite, repeated_rows, single
from ioc_models.transcription.lowering import Lowered
from ioc_solvers import Array, Kernel, Pattern


def _gauss(count: int, pieces: int) -> tuple[Array, Array]:
    nodes, weights = legendre.leggauss(count)
    return ((np.arange(pieces)[:, None] + (nodes + 1) / 2) / pieces).ravel(), np.tile(weights / 2 / pieces, pieces)


class _Basis(Protocol):
    size: int
    width: int  # how many functions are not zero at any one phase
    quadrature: tuple[Array, Array]

    def at(self, phases: Array, order: int) -> tuple[Array, Array]:
        """The first function that is not zero, and derivatives up to `order` of shape (phases, order + 1, width)."""


class Legendre:
    """Orthonormal on [0, 1], so that a distance between coefficients is the distance between the paths."""

    def __init__(self, path: PolynomialPath) -> None:
        self.size = self.width = path.degree + 1
        self.quadrature = _gauss(path.nodes or 0, 1)
        self._norms = np.sqrt(2 * np.arange(self.size) + 1.0)

    def at(self, phases: Array, order: int) -> tuple[Array, Array]:
        gaps = np.arange(self.size) - np.arange(self.size)[:, None]
        derivative = 2 * np.outer(self._norms, self._norms) * ((gaps > 0) & (gaps % 2 == 1))
        values = [legendre.legvander(2 * phases - 1, self.size - 1) * self._norms]
        for _ in range(order):
            values.append(values[-1] @ derivative)
        return np.zeros(len(phases), int), np.stack(values, axis=1)

    def to_powers(self) -> Array:
        """Row k holds function k's coefficients of 1, t, t², …"""
        series = [
            legendre.Legendre.basis(k, domain=[0, 1]).convert(kind=np.polynomial.Polynomial) for k in range(self.size)
        ]
        return np.array([np.pad(s.coef, (0, self.size - len(s.coef))) * norm for s, norm in zip(series, self._norms)])


class _Splines:
    def __init__(self, path: BSplinePath) -> None:
        from scipy.interpolate import BSpline

        self.size, self.width, self._pieces = path.pieces + path.degree, path.degree + 1, path.pieces
        self.quadrature = _gauss(path.degree + 1, path.pieces)
        knots = np.pad(np.linspace(0, 1, path.pieces + 1), path.degree, mode="edge")
        # Functions a width apart never overlap, so they can share a column.
        self._combs = BSpline(knots, np.eye(self.width)[np.arange(self.size) % self.width], path.degree)

    def at(self, phases: Array, order: int) -> tuple[Array, Array]:
        knots = self._combs.t[self.width - 1 :][: self._pieces]
        first = np.searchsorted(knots, phases, side="right") - 1
        columns = (first[:, None] + np.arange(self.width)) % self.width
        values = [np.take_along_axis(self._combs(phases, nu), columns, axis=1) for nu in range(order + 1)]
        return first, np.stack(values, axis=1)


class PathLayout:
    def __init__(self, lowered: Lowered, path: PolynomialPath | BSplinePath) -> None:
        self._lowered = lowered
        self.basis: _Basis = Legendre(path) if isinstance(path, PolynomialPath) else _Splines(path)
        self._paths = paths = [symbol for symbol in lowered.signals if not symbol.order]
        self._order = max(symbol.order for symbol in lowered.signals)
        if self._order > path.degree:
            raise ModelError(
                f"The model takes derivative {self._order} of a path of degree {path.degree}. Raise the degree."
            )
        self.nodes, weights = self.basis.quadrature
        owners = paths + lowered.constants
        owner_of = np.append(np.repeat(np.arange(len(paths)), self.basis.size), np.arange(len(paths), len(owners)))
        self._constants = vector(lowered.constants)
        self._constant_index = np.arange(len(paths) * self.basis.size, len(owner_of))

        table = ca.SX.sym("coefficient", self.basis.size, len(paths))
        everything = stack([ca.vec(table), self._constants])
        cost, rows = lowered.at_samples({phase: self._signals_at(table, phase) for phase in lowered.phases})
        once, reduction = lowered.once, None
        if isinstance(path, PolynomialPath) and not lowered.constants:
            reduction = eliminate(everything, rows, once, lowered.parameters, lowered.suspects, orthonormal=True)
        self._window = ca.SX.sym("coefficient", self.basis.width, len(paths))
        self._local = stack([ca.vec(self._window), self._constants])
        if reduction:
            cost, rows, once = reduction.applied(everything, cost, rows, once)
            everything = reduction.variables
            self._window, self._local = ca.reshape(reduction.coefficients, table.shape), reduction.variables
        self._reduced = reduction is not None

        weight = ca.SX.sym("weight")
        sums = weight * lowered.duration * stack([lowered.running, *(s.definition for s in lowered.integrals)])
        at_node = self._at_any_phase(stack([sums[0], *(c.expression for c in lowered.along), sums[1:, 0]]))
        node = Kernel(self._local, stack([at_node[1], weight]), at_node[0][0], at_node[0][1:, 0])
        variables, constants = self.locate(self.nodes)
        first_once = len(self.nodes) * len(lowered.along)
        shared = first_once + len(once) + np.arange(-len(lowered.integrals), 0)
        targets = repeated_rows(len(self.nodes), len(lowered.along), shared)
        patterns = [Pattern(node, variables, np.column_stack([constants, weights]), targets)]
        if once or not cost.is_constant():
            patterns.append(
                single(Kernel(everything, lowered.parameters, cost, rows), np.arange(everything.numel()), first_once)
            )
        self.finite = Finite(patterns, lowered.along * len(self.nodes) + once, owners, owner_of, False, reduction)

    def _signals(self, table: ca.SX, functions: ca.SX | ca.DM) -> ca.SX:
        """`functions` holds a column for each derivative by the phase."""
        per_time = ca.diag(self._lowered.duration ** ca.DM(-np.arange(self._order + 1)))
        values = ca.densify(ca.vec(ca.mtimes(ca.mtimes(table.T, functions), per_time)))
        place = {symbol.name: k for k, symbol in enumerate(self._paths)}
        return values[[s.order * len(place) + place[s.path_name] for s in self._lowered.signals]]

    def _design(self, phases: Array, order: int) -> Array:
        first, values = self.basis.at(phases, order)
        design = np.zeros((len(phases), order + 1, self.basis.size))
        np.put_along_axis(design, (first[:, None] + np.arange(self.basis.width))[:, None, :], values, axis=2)
        return design

    def _signals_at(self, table: ca.SX, phase: float) -> ca.SX:
        return self._signals(table, ca.sparsify(ca.DM(self._design(np.array([phase]), self._order)[0].T)))

    def _at_any_phase(self, expressions: ca.SX) -> tuple[ca.SX, ca.SX]:
        lowered = self._lowered
        functions = ca.SX.sym("basis", self.basis.width, self._order + 1)
        values = ca.substitute(expressions, vector(lowered.signals), self._signals(self._window, functions))
        return values, stack([lowered.parameters, lowered.phase, ca.vec(functions)])

    def coefficients(self, values: Array) -> Array:
        paths = len(self._paths)
        tables = values[:, :, :paths].transpose(0, 2, 1) @ np.linalg.pinv(self._design(self.nodes, 0)[:, 0]).T
        return np.hstack([tables.reshape(len(values), -1), values[:, 0, paths:]])

    def locate(self, phases: Array) -> tuple[Array, Array]:
        first, values = self.basis.at(phases, self._order)
        constants = np.column_stack([phases, values.reshape(len(phases), -1)])
        if self._reduced:
            return np.broadcast_to(np.arange(self._local.numel()), (len(phases), self._local.numel())), constants
        window = (np.arange(len(self._paths))[:, None] * self.basis.size + np.arange(self.basis.width)).ravel()
        return np.hstack([first[:, None] + window, np.tile(self._constant_index, (len(phases), 1))]), constants

    def picks(self, owners: Array, variables: Array, constants: Array) -> Array | None:
        return None

    def sampler(self, expressions: ca.SX, constants: int) -> Kernel:
        values, data = self._at_any_phase(expressions)
        return Kernel(self._local, data, ca.SX(0), values)

    def observed_exactly(self, phases: Array, counts: Array, trials: int) -> bool:
        return False
