"""A single-level NLP under construction: the unknowns, their restrictions, and whatever a formulation adds."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from numbers import Real
from typing import Any, Literal

import casadi as ca
import numpy as np

from ioc_models.errors import ModelError
from ioc_models.problem.inverse import InverseProblem
from ioc_models.problem.restrictions import Restrictions
from ioc_solvers import Array, Assembly, Block, Iterate, Kernel, Nlp, Pattern
from ioc_solvers.arrays import positive_or

RELAXATIONS = (1e-3, 1e-5, 1e-7, 1e-9)

Labels = Sequence[Sequence[str | int]]


@cache
def scaled_variable() -> Kernel:
    """One row: a variable times a datum."""
    x, factor = ca.SX.sym("x"), ca.SX.sym("factor")
    return Kernel(x, factor, ca.SX(0), factor * x)


class _Stack:
    """Consecutive named blocks, each with a few numbers per entry."""

    def __init__(self, width: int) -> None:
        self.blocks: list[Block] = []
        self._parts = [np.zeros((width, 0))]
        self.size = 0

    def add(self, name: str, labels: Labels, *numbers: Array | float) -> Array:
        shape = tuple(len(axis) for axis in labels)
        index = np.arange(self.size, self.size + math.prod(shape)).reshape(shape)
        self.blocks.append(Block(name, labels))
        part = np.empty((len(numbers), *shape))
        for k, values in enumerate(numbers):
            part[k] = values
        self._parts.append(part.reshape(len(numbers), -1))
        self.size += index.size
        return index

    def table(self) -> Array:
        self._parts = [np.concatenate(self._parts, axis=1)] if len(self._parts) > 1 else self._parts
        return self._parts[0]


@dataclass(frozen=True)
class Complementarity:
    """Multiplier times slack, in scaled units, for each number of the `schedule` in turn.

    Scholtes's "relaxation" holds that product below the number, and "smoothing" holds it equal, on the central path.
    """

    treatment: Literal["relaxation", "smoothing"] = "relaxation"
    schedule: Sequence[float] = RELAXATIONS

    def __post_init__(self) -> None:
        if self.treatment not in ("relaxation", "smoothing"):
            raise ModelError(f'complementarity must be "relaxation" or "smoothing", not {self.treatment!r}.')
        numbers = list(self.schedule) if isinstance(self.schedule, Iterable) else []
        if not numbers or not all(isinstance(number, Real) and 0 <= float(number) < np.inf for number in numbers):
            raise ModelError(f"schedule takes numbers that fall towards zero, not {self.schedule!r}.")


@dataclass(frozen=True, eq=False)
class RelaxedNlp:
    """`relaxed` lists the complementarity rows, whose bounds are tightened from solve to solve."""

    nlp: Nlp
    start: Iterate
    relaxed: Array

    def stages(self, complementarity: Complementarity) -> Iterator[tuple[str, Nlp]]:
        """Each with what sets it apart."""
        if not self.relaxed.size:
            yield "", self.nlp
        for bound in complementarity.schedule if self.relaxed.size else ():
            lower, upper = self.nlp.row_lower.copy(), self.nlp.row_upper.copy()
            lower[self.relaxed] = bound if complementarity.treatment == "smoothing" else -np.inf
            upper[self.relaxed] = bound
            yield f", {complementarity.treatment} {bound:g}", replace(self.nlp, row_lower=lower, row_upper=upper)


class Program:
    """The unknowns are the first variables."""

    def __init__(self, names: Sequence[str], values: Array, scale: Array, restrictions: Restrictions) -> None:
        self._variables, self._rows = _Stack(4), _Stack(4)
        self._patterns: list[Pattern] = []
        self.relaxed: list[Array] = []
        self.shared: list[Array] = []  # the variables that a formulation's trials have in common
        self.unknowns = self.variables("unknown", [names], values, restrictions.lower, restrictions.upper, scale)
        self.linear_rows("restriction", restrictions.matrix, restrictions.row_lower, restrictions.row_upper)
        if restrictions.declared:
            lower = np.where(restrictions.declared_inequality, -np.inf, 0.0)
            rows = self.rows("relation", [range(len(lower))], lower, 0.0)
            self._patterns += [replace(pattern, rows=rows[pattern.rows]) for pattern in restrictions.declared.patterns]

    @property
    def start(self) -> Array:
        return np.asarray(self._variables.table()[0])

    def variables(
        self,
        name: str,
        labels: Labels,
        start: Array | float,
        lower: Array | float,
        upper: Array | float,
        scale: Array | float,
    ) -> Array:
        return self._variables.add(name, labels, start, lower, upper, scale)

    def rows(
        self,
        name: str,
        labels: Labels,
        lower: Array | float,
        upper: Array | float,
        *,
        scale: Array | float = np.nan,
        multipliers: Array | float = np.nan,
    ) -> Array:
        """Without a scale, a row is scaled by its gradient at the start."""
        return self._rows.add(name, labels, lower, upper, scale, multipliers)

    def add(self, kernel: Kernel, variables: Array, data: Array, rows: Array | None = None) -> None:
        if len(variables):
            self._patterns.append(
                Pattern(kernel, variables, data, np.zeros((len(variables), 0), int) if rows is None else rows)
            )

    def linear_rows(self, name: str, matrix: Array, lower: Array | float, upper: Array | float) -> None:
        """Rows in the unknowns. Each nonzero is one repeat of a product."""
        rows = self.rows(name, [range(len(matrix))], lower, upper)
        which, unknown = np.nonzero(matrix)
        self.add(scaled_variable(), unknown[:, None], matrix[which, unknown][:, None], rows[which][:, None])

    def fix_free_scales(self, problem: InverseProblem, values: Array, scale: Array) -> None:
        """A common factor that nothing decides would drift, or collapse to zero."""
        for group in problem.unknowns.scale_groups:
            if group.conic and not problem.restrictions.equalities(values)[:, group.positions].any():
                row = np.zeros(len(values))
                members = group.positions
                row[members] = np.where(problem.restrictions.lower >= 0, 1 / scale, values / scale**2)[members]
                self.linear_rows("scale", row[None], row @ values, row @ values)

    def build(self, cost_scale: float, *, warm: bool = False, dense: bool = False) -> RelaxedNlp:
        x, lower, upper, scale = self._variables.table()
        row_lower, row_upper, row_scale, multipliers = self._rows.table()
        assembly = Assembly(self._patterns, self._variables.size, self._rows.size, dense=dense)
        at = assembly.derivatives(x[None], np.zeros((1, 0)))
        # The gradient of a row that hardly depends on the variables is rounding, and would make its slack enormous.
        slack = np.minimum(at.rows[0] - row_lower, row_upper - at.rows[0])
        automatic = positive_or(np.fmax(assembly.row_norms(at.jacobian, scale)[0], 1e-2 * slack))
        row_scale = np.where(np.isnan(row_scale), automatic, row_scale)
        blocks: dict[str, Any] = {"variable_blocks": self._variables.blocks, "row_blocks": self._rows.blocks}
        nlp = Nlp(assembly, lower, upper, row_lower, row_upper, scale, row_scale, cost_scale, None, **blocks)
        start = self._primal_dual(nlp, x, at.rows[0], at.gradient[0], at.jacobian, multipliers) if warm else Iterate(x)
        return RelaxedNlp(
            nlp,
            replace(start, derivatives=at),
            np.concatenate([np.zeros(0, int), *(rows.ravel() for rows in self.relaxed)]),
        )

    def _primal_dual(self, nlp: Nlp, x: Array, rows: Array, gradient: Array, jacobian: Array, known: Array) -> Iterate:
        """Completes the trials' multipliers with those of the restrictions and bounds that are active."""
        assembly, count, multipliers = nlp.assembly, len(self.unknowns), np.where(np.isnan(known), 0.0, known)
        remainder = gradient + assembly.transposed_times(jacobian, multipliers[None])[0]
        at_lower, at_upper = x - nlp.lower <= 1e-10 * nlp.scale, nlp.upper - x <= 1e-10 * nlp.scale
        tight = np.minimum(rows - nlp.row_lower, nlp.row_upper - rows) <= 1e-9 * nlp.row_scale
        tight &= np.isnan(known)
        active, entries = np.flatnonzero(tight), tight[assembly.jacobian.rows] & (assembly.jacobian.columns < count)
        normals = np.zeros((count, len(active)))
        normals[assembly.jacobian.columns[entries], np.searchsorted(active, assembly.jacobian.rows[entries])] = (
            jacobian[0, entries]
        )
        free = nlp.scale[:count] * ~(at_lower | at_upper)[:count]
        scaled = normals * free[:, None] / nlp.row_scale[active]
        multipliers[active] = np.linalg.lstsq(scaled, -remainder[:count] * free, rcond=1e-10)[0] / nlp.row_scale[active]
        remainder[:count] += normals @ multipliers[active]
        return Iterate(x, multipliers, np.minimum(-remainder, 0) * at_lower + np.maximum(-remainder, 0) * at_upper)
