"""The terms of a free-form cost, bound to the range of their data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import casadi as ca
import numpy as np
from scipy.linalg import lapack

from ioc_models.declaration.record import AdditiveTerm, stack
from ioc_models.errors import DataError, ModelError
from ioc_models.problem.experiment import Experiment
from ioc_solvers import Array
from ioc_solvers.compiled import Compiled, dense

GRID = np.linspace(0, 1, 61)  # across a term's range
_MOST_AVERAGED = 20_000


def recorded_values(experiments: Sequence[Experiment], column: str) -> Array:
    recordings = [e.recording for e in experiments if column in e.recording.columns]
    values = np.concatenate([np.zeros(0), *(r.values[:, r.columns.index(column)] for r in recordings)])
    return np.asarray(values[~np.isnan(values)])


def column_settings(experiments: Sequence[Experiment], column: str) -> Array:
    values = recorded_values(experiments, column)
    if not values.size:
        raise DataError(f"A free-form cost of {column!r} needs that column in the data, to know its range. Add it.")
    mean, least, greatest = values.sum() / len(values), values.min(), values.max()
    spread = np.sqrt((values - mean) @ (values - mean) / len(values))
    if spread <= 1e-12 * abs(greatest):
        spread = abs(greatest) or 1.0
        least, greatest = least - 1e-3 * spread, greatest + 1e-3 * spread
    return np.array([mean, spread, least, greatest])


def _thinned(values: Array) -> Array:
    """A normalisation needs no more than these, and quantiles ignore the order of the rows."""
    if len(values) <= _MOST_AVERAGED:
        return values
    return np.sort(values).take(np.linspace(0, len(values) - 1, _MOST_AVERAGED).astype(int))


@dataclass(frozen=True, eq=False)
class FreeForm:
    """`positions` places a term's coefficients among the unknowns, and `functions` among those of all terms."""

    term: AdditiveTerm
    positions: Array
    functions: slice
    settings: Array  # mean, spread, least, greatest


class _Bases:
    """The functions of all terms in one piece, since each call into CasADi costs more than the work that it does."""

    def __init__(self, terms: Sequence[AdditiveTerm], variables: Sequence[ca.SX]) -> None:
        x, settings = stack(variables), stack(term.settings for term in terms)
        values, ones = stack(term.functions for term in terms), ca.SX.ones(len(terms))
        slopes = dense(ca.jtimes(values, x, ones))
        self._inputs, self._derivatives = [x, settings], [values, slopes, dense(ca.jtimes(slopes, x, ones))]
        self._compiled: dict[int, Compiled] = {}
        self.to_original = Compiled([settings], [dense(term.to_original) for term in terms])

    def derivative(self, order: int) -> Compiled:
        if order not in self._compiled:
            self._compiled[order] = Compiled(self._inputs, [self._derivatives[order]])
        return self._compiled[order]


class FreeForms(list[FreeForm]):
    """All terms of a fit. Experiments share the term of a column."""

    def __init__(
        self, experiments: Sequence[Experiment], position: Mapping[str, int], settings: Mapping[str, Array]
    ) -> None:
        forms: dict[str, FreeForm] = {}
        variables, count = [], 0
        for declaration in (experiment.direct.declaration for experiment in experiments):
            for term in declaration.additive:
                if term.column not in forms:
                    positions = np.array([position[name] for name in term.coefficients])
                    functions = slice(count, count := count + len(positions))
                    forms[term.column] = FreeForm(term, positions, functions, settings[term.column])
                    variables.append(declaration.columns[term.column])
                elif forms[term.column].term.coefficients != term.coefficients:
                    raise ModelError(f"The free-form cost of {term.column!r} has two different bases. Use one.")
        super().__init__(forms.values())
        self._experiments, self.to_original = experiments, np.eye(len(position))
        if forms:
            terms = tuple(form.term for form in self)
            self._bases = experiments[0].direct.once(terms, lambda: _Bases(terms, variables))
            self._settings = np.array([form.settings for form in self])
            for form, block in zip(self, self._bases.to_original(self._settings.reshape(1, -1))):
                self.to_original[form.positions[:, None], form.positions] = block.reshape(len(form.positions), -1).T

    def bases(self, x: Array, order: int) -> Array:
        """The standardised functions or their derivatives, one column each. `x` has a column for each term."""
        return self._bases.derivative(order)(x, self._settings.reshape(1, -1).repeat(len(x), axis=0))[0]

    def basis(self, form: FreeForm, x: Array, order: int) -> Array:
        """The same for one term."""
        return self.bases(x.reshape(-1, 1).repeat(len(self), axis=1), order)[:, form.functions]

    def curvatures(self, x: Array) -> Array:
        """Second derivatives, and zero where a function has none."""
        values = self.bases(x, 2)
        return np.where(np.isfinite(values), values, 0.0)

    def grid(self, margin: float = 0.0) -> Array:
        """Points across each term's range, which `margin` widens at both ends."""
        least, greatest = self._settings[:, 2:].T
        return np.asarray(least + (greatest - least) * (GRID * (1 + 2 * margin) - margin)[:, None])

    @cached_property
    def surveyed(self) -> tuple[Array, Array]:
        """Each function's curvature on the grid, and its mean over the recorded values."""
        columns = [_thinned(recorded_values(self._experiments, form.term.column)) for form in self]
        table = np.zeros((len(GRID) + max(map(len, columns)), len(self)))
        table[: len(GRID)] = self.grid()
        for k, values in enumerate(columns):
            table[len(GRID) : len(GRID) + len(values), k] = values
        curvatures = self.curvatures(table)
        counts = np.array([len(values) for form, values in zip(self, columns) for _ in form.positions])
        recorded = curvatures[len(GRID) :] * (np.arange(len(table) - len(GRID))[:, None] < counts)
        return curvatures[: len(GRID)], np.ones(len(recorded)) @ recorded / np.maximum(counts, 1)

    def parabola(self, form: FreeForm) -> Array:
        """The coefficients that make a term most like a parabola."""
        curvatures = self.surveyed[0][:, form.functions] * form.settings[1] ** 2
        return np.asarray(lapack.dgelss(curvatures, np.ones((len(GRID), 1)), cond=1e-9)[1][: len(form.positions), 0])
