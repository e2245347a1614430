"""The unknowns of a whole fit: shared by name among experiments, and repeated for each group where asked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import casadi as ca
import numpy as np
import pandas as pd

from ioc_models import limits
from ioc_models.data.columns import find_columns
from ioc_models.data.recording import Recording, labels_of
from ioc_models.declaration.record import AdditiveTerm, Symbol, vector
from ioc_models.direct.problem import DirectProblem
from ioc_models.errors import DataError, ModelError, listed
from ioc_models.inverse.restrictions import Restrictions
from ioc_solvers import Array, Assembly, Kernel, Pattern
from ioc_solvers.compiled import Compiled


@dataclass(frozen=True, eq=False)
class Experiment:
    direct: DirectProblem
    frame: pd.DataFrame
    recording: Recording

    def groups(self, column: str) -> tuple[Array, list[object]]:
        """Each trial's code in a label column, and the labels."""
        found = find_columns(self.frame.columns, [column])
        if not found:
            raise DataError(
                f"The data have no column {column!r} to group by. They have {listed(list(self.frame), 12)}."
            )
        codes, labels = labels_of(self.frame, found[column])
        codes, recording = codes[self.recording.rows], self.recording
        first = codes[recording.starts[:-1]]
        mixed = np.unique(recording.trial[codes != first[recording.trial]])
        if mixed.size:
            raise DataError(
                f"The column {column!r} changes within {recording.named(mixed)}. Give each trial one label."
            )
        return first, labels.tolist()

    @cached_property
    def unknown_names(self) -> list[tuple[list[str], Array | None]]:
        """For each of the model's unknowns, its names and, if there are several, the one that each trial uses."""
        groups = {column: self.groups(column) for column in {s.per for s in self.direct.unknowns if s.per}}
        return [
            ([f"{s.name}[{label}]" for label in groups[s.per][1]], groups[s.per][0]) if s.per else ([s.name], None)
            for s in self.direct.unknowns
        ]

    def index(self, position: Mapping[str, int]) -> Array:
        """Where each trial finds its unknowns: one row per trial, or a single row if they all share them."""
        missing = [name for names, _ in self.unknown_names for name in names if name not in position]
        if missing:
            raise DataError(
                f"There is no value for the unknown {listed(missing)}. Known are {listed(list(position), 12)}."
            )
        grouped = any(codes is not None for _, codes in self.unknown_names)
        index = np.zeros((len(self.recording) if grouped else 1, len(self.unknown_names)), int)
        for k, (names, codes) in enumerate(self.unknown_names):
            index[:, k] = np.array([position[name] for name in names])[0 if codes is None else codes]
        return index


@dataclass(frozen=True)
class FreeForm:
    """An additive term, bound to the range of its data."""

    term: AdditiveTerm
    positions: Array
    settings: Array  # mean, spread, least, greatest
    functions: Compiled

    def basis(self, x: Array, order: int) -> Array:
        """The standardised functions, or their first or second derivatives: one column each."""
        return self.functions(np.reshape(x, (-1, 1)), np.broadcast_to(self.settings, (np.size(x), 4)))[order]


@dataclass(frozen=True)
class ScaleGroup:
    """Unknowns whose common factor changes no trajectory."""

    positions: Array
    simplex: bool  # they add up to 1
    conic: bool  # nothing else in the fit depends on that factor


def _free_form(direct: DirectProblem, term: AdditiveTerm, positions: Array, settings: Array) -> tuple[FreeForm, Array]:
    def build() -> tuple[Compiled, Compiled]:
        x = direct.declaration.columns[term.column]
        slopes = ca.densify(ca.jacobian(term.functions, x))
        derivatives = [term.functions, slopes, ca.densify(ca.jacobian(slopes, x))]
        return Compiled([x, term.settings], derivatives), Compiled([term.settings], [ca.densify(term.to_original)])

    functions, conversion = direct.once(("additive", term.column), build)
    return FreeForm(term, positions, settings, functions), conversion(settings[None])[0].reshape(len(positions), -1).T


def column_settings(experiments: Sequence[Experiment], column: str) -> Array:
    recordings = [e.recording for e in experiments if column in e.recording.columns]
    values = np.concatenate([np.zeros(0), *(r.values[:, r.columns.index(column)] for r in recordings)])
    values = values[~np.isnan(values)]
    if not values.size:
        raise DataError(f"A free-form cost of {column!r} needs that column in the data, to know its range. Add it.")
    spread, least, greatest = values.std(), values.min(), values.max()
    if spread <= 1e-12 * abs(greatest):
        spread = abs(greatest) or 1.0
        least, greatest = least - 1e-3 * spread, greatest + 1e-3 * spread
    return np.array([values.mean(), spread, least, greatest])


class Unknowns:
    """Values are held with standardised coefficients for free-form terms. Users see `to_original` times them."""

    def __init__(self, experiments: Sequence[Experiment], settings: Mapping[str, Array]) -> None:
        owners: dict[str, list[tuple[DirectProblem, int]]] = {}
        for experiment in experiments:
            for k, (names, _) in enumerate(experiment.unknown_names):
                for name in names:
                    owners.setdefault(name, []).append((experiment.direct, k))
        if len(owners) > limits.UNKNOWNS:
            raise ModelError(
                f"The fit has {len(owners):,} unknowns, and the limit is {limits.UNKNOWNS:,}. "
                "For a value in each trial, use m.match(..., estimate=True), which has no such limit."
            )
        self.names = list(owners)
        self.position = {name: k for k, name in enumerate(self.names)}
        self.settings = dict(settings)
        symbols = [[direct.unknowns[k] for direct, k in places] for places in owners.values()]
        self.symbols: list[Symbol] = [same[0] for same in symbols]
        lower = np.array([max(s.lower for s in same) for same in symbols])
        upper = np.array([min(s.upper for s in same) for same in symbols])
        if (lower > upper).any():
            raise ModelError(
                f"The experiments' bounds on {self.names[(lower > upper).argmax()]} contradict each other."
            )

        def role(name: str, every: bool = False) -> Array:
            combine = all if every else any
            return np.array([combine(getattr(d.roles, name)[k] for d, k in places) for places in owners.values()], bool)

        self.in_cost, self.in_equalities, self.linear = (
            role("in_cost"),
            role("in_equalities"),
            role("linear", every=True),
        )
        self.in_outputs = role("in_outputs")
        self.limits = role("in_inequalities") & ~self.in_equalities & ~self.in_cost
        self.indices = [experiment.index(self.position) for experiment in experiments]
        self.to_original = np.eye(len(self.names))
        self.free_forms = self._bind_free_forms(experiments)
        self.restrictions = self._restrictions(experiments, lower, upper)
        self.guessed = np.array([not np.isnan(symbol.guess) for symbol in self.symbols], bool)
        self.guess = self._guess()
        self.scale_groups = self._scale_groups(experiments)

    def __len__(self) -> int:
        return len(self.names)

    def sizes(self, values: Array) -> Array:
        """The magnitude of each unknown, or of its guess where that is greater. A free-form term counts as a whole."""
        sizes = np.maximum(np.abs(values), np.where(self.guess == 0, 1.0, np.abs(self.guess)))
        for form in self.free_forms:
            sizes[form.positions] = sizes[form.positions].max()
        return np.asarray(sizes)

    def _bind_free_forms(self, experiments: Sequence[Experiment]) -> list[FreeForm]:
        forms: dict[str, FreeForm] = {}
        for experiment in experiments:
            for term in experiment.direct.declaration.additive:
                if term.column not in forms:
                    positions = np.array([self.position[name] for name in term.coefficients])
                    forms[term.column], block = _free_form(
                        experiment.direct, term, positions, self.settings[term.column]
                    )
                    self.to_original[np.ix_(positions, positions)] = block
                elif forms[term.column].term.coefficients != term.coefficients:
                    raise ModelError(f"The free-form cost of {term.column!r} has two different bases. Use one.")
        return list(forms.values())

    def _simplexes(self, experiments: Sequence[Experiment]) -> list[frozenset[int]]:
        """The sets of weights that add up to 1. Where that only picks a scale, sets that share a weight become one."""
        only_scale: dict[frozenset[int], bool] = {}
        for experiment, index in zip(experiments, self.indices):
            direct, declared = experiment.direct, experiment.direct.declaration.simplexes
            column = {symbol.name: k for k, symbol in enumerate(direct.unknowns)}
            free = direct.roles.homogeneous and len(declared) == 1
            for names in declared:
                for row in _distinct(index[:, [column[name] for name in names]]):
                    members = frozenset(row.tolist())
                    for other in [s for s, also in only_scale.items() if free and also and s & members]:
                        del only_scale[other]
                        members |= other
                    only_scale[members] = free and only_scale.get(members, True)
        return list(only_scale)

    def _restrictions(self, experiments: Sequence[Experiment], lower: Array, upper: Array) -> Restrictions:
        simplexes = self._simplexes(experiments)
        patterns: dict[tuple[str, bytes], Pattern] = {}
        inequality: list[bool] = []
        for experiment, index in zip(experiments, self.indices):
            direct, declaration = experiment.direct, experiment.direct.declaration
            column = {symbol.name: k for k, symbol in enumerate(direct.unknowns)}
            terms = [(p, ca.SX(0, 1), False) for p in declaration.penalties]
            terms += [(ca.SX(0), c.expression, c.inequality) for c in declaration.restrictions]
            seen = set(patterns)
            for number, (penalty, row, one_sided) in enumerate(terms):
                symbols = declaration.symbols_in(ca.vertcat(penalty, row))
                picks = _distinct(index[:, [column[symbol.name] for symbol in symbols]])
                key = (f"{number} {penalty} {row}", picks.tobytes())
                if key not in seen:  # experiments that share a prior count it once
                    kernel = direct.once(("outer", number), partial(Kernel, vector(symbols), ca.SX(0, 1), penalty, row))
                    rows = len(inequality) + np.arange(len(picks) * row.numel()).reshape(len(picks), row.numel())
                    patterns[key] = Pattern(kernel, picks, np.zeros((len(picks), 0)), rows)
                    inequality += [one_sided] * rows.size
        matrix = np.zeros((len(simplexes), len(self)))
        for row_of_matrix, positions in zip(matrix, simplexes):
            row_of_matrix[list(positions)] = 1.0
        declared = Assembly(list(patterns.values()), len(self), len(inequality)) if patterns else None
        ones, kinds = np.ones(len(matrix)), np.full(len(matrix), "simplex")
        return Restrictions(lower, upper, matrix, ones, ones, kinds, declared, np.array(inequality, bool))

    def _guess(self) -> Array:
        lower, upper = self.restrictions.lower, self.restrictions.upper
        with np.errstate(invalid="ignore"):
            inside = np.where(
                np.isinf(upper),
                2 * lower,
                np.where(np.isinf(lower), upper - np.maximum(abs(upper), 1), (lower + upper) / 2),
            )
        guess = np.where((lower < 1) & (upper > 1), 1.0, inside)
        for row in self.restrictions.matrix:
            guess[row > 0] = 1 / row.sum()
        for form in self.free_forms:
            # A parabola, as far as the basis can make one.
            curvatures = form.basis(np.linspace(form.settings[2], form.settings[3], 9), 2) * form.settings[1] ** 2
            guess[form.positions] = np.linalg.lstsq(
                np.nan_to_num(curvatures, posinf=0, neginf=0), np.ones(9), rcond=1e-9
            )[0]
        return np.clip(np.where(self.guessed, [symbol.guess for symbol in self.symbols], guess), lower, upper)

    def _scale_groups(self, experiments: Sequence[Experiment]) -> list[ScaleGroup]:
        # Unknowns that stand in one trial's cost scale together, and trials that share an unknown are tied.
        sets: list[tuple[set[int], bool]] = []
        for experiment, index in zip(experiments, self.indices):
            for row in _distinct(index[:, experiment.direct.roles.linear]):
                members, free = set(row.tolist()), experiment.direct.roles.homogeneous and bool(self.linear[row].all())
                for other in [entry for entry in sets if entry[0] & members]:
                    sets.remove(other)
                    members, free = members | other[0], free and other[1]
                sets.append((members, free))
        restrictions, groups = self.restrictions, []
        declared = restrictions.declared.patterns if restrictions.declared else ()
        related = {int(k) for pattern in declared for k in pattern.variables.ravel()}
        for members, free in sets:
            positions = np.array(sorted(members), int)
            rows = restrictions.matrix[restrictions.matrix[:, positions].any(axis=1)]
            simplex = len(rows) == 1 and rows.sum() == len(positions)
            if free and (simplex or not len(rows)):
                bounds = np.append(restrictions.lower[positions], restrictions.upper[positions])
                conic = bool((np.isinf(bounds) | (bounds == 0)).all()) and not members & related
                groups.append(ScaleGroup(positions, simplex, conic))
        return groups

    def from_mapping(self, values: Mapping[str, float], defaults: Array | None) -> Array:
        """Standardised values from names. Without `defaults`, every unknown must be named."""
        chosen = np.array([float(values.get(n, values.get(s.name, np.nan))) for n, s in zip(self.names, self.symbols)])
        lacking = ~np.isfinite(chosen)
        if defaults is None and lacking.any():
            names = listed([name for name, flag in zip(self.names, lacking) if flag])
            raise ModelError(f"There is no finite value for the unknown {names}. From a fit, use fit.values.")
        if defaults is not None:
            chosen = np.where(lacking, self.to_original @ defaults, chosen)
        return np.asarray(np.linalg.solve(self.to_original, chosen)) if self.free_forms else chosen


def _distinct(rows: Array) -> Array:
    return rows if len(rows) == 1 else np.unique(rows, axis=0)
