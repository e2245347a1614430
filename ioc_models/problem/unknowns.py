"""The unknowns of a whole fit: shared by name among experiments, and repeated for each group where asked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import casadi as ca
import numpy as np

from ioc_models import caps
from ioc_models.declaration.record import Symbol, vector
from ioc_models.declaration.text import tape_to_json
from ioc_models.errors import ModelError, listed
from ioc_models.problem.experiment import Experiment
from ioc_models.problem.free_forms import FreeForms
from ioc_models.problem.restrictions import Restrictions
from ioc_models.transcription.direct import DirectProblem
from ioc_solvers import Array, Assembly, Kernel, Pattern
from ioc_solvers.arrays import connected


@dataclass(frozen=True, eq=False)
class ScaleGroup:
    """Unknowns whose common factor changes no trajectory."""

    positions: Array
    simplex: bool  # they add up to 1
    conic: bool  # nothing else in the fit depends on that factor


class Unknowns:
    """Values are held with standardised coefficients for free-form terms. Users see `to_original` times them."""

    def __init__(self, experiments: Sequence[Experiment], settings: Mapping[str, Array]) -> None:
        owners: dict[str, list[tuple[DirectProblem, int]]] = {}
        for experiment in experiments:
            for k, (names, _) in enumerate(experiment.unknown_names):
                for name in names:
                    owners.setdefault(name, []).append((experiment.direct, k))
        if len(owners) > caps.UNKNOWNS:
            raise ModelError(
                f"The fit has {len(owners):,} unknowns, and the limit is {caps.UNKNOWNS:,}. "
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

        self.indices = [experiment.index(self.position) for experiment in experiments]
        flags = np.zeros((5, len(self.names)), bool)
        for experiment, index in zip(experiments, self.indices):
            roles = experiment.direct.roles
            own = np.array([roles.in_cost, roles.in_equalities, roles.in_inequalities, roles.in_outputs, ~roles.linear])
            flags[:, index] |= own[:, None]
        self.in_cost, self.in_equalities, in_inequalities, self.in_outputs, nonlinear = flags
        self.linear = ~nonlinear
        self.limits = in_inequalities & ~self.in_equalities & ~self.in_cost
        self.free_forms = FreeForms(experiments, self.position, settings)
        self.to_original = self.free_forms.to_original
        self.restrictions = self._restrictions(experiments, lower, upper)
        self.guessed = np.array([not np.isnan(symbol.guess) for symbol in self.symbols], bool)
        self.guess = self._guess()
        self._least_sizes = np.where(self.guess == 0, 1.0, np.abs(self.guess))
        self.scale_groups = self._scale_groups(experiments)

    def __len__(self) -> int:
        return len(self.names)

    def sizes(self, values: Array) -> Array:
        """The magnitude of each unknown, or of its guess where that is greater. A free-form term counts as a whole."""
        sizes = np.maximum(np.abs(values), self._least_sizes)
        for form in self.free_forms:
            sizes[form.positions] = max(sizes[form.positions].tolist())
        return np.asarray(sizes)

    def _simplexes(self, experiments: Sequence[Experiment]) -> list[frozenset[int]]:
        """The sets of weights that add up to 1. Where that only picks a scale, sets that share a weight become one."""
        sets: dict[frozenset[int], bool] = {}
        for experiment, index in zip(experiments, self.indices):
            direct, declared = experiment.direct, experiment.direct.declaration.simplexes
            column = {symbol.name: k for k, symbol in enumerate(direct.unknowns)}
            only_scale = direct.roles.homogeneous and len(declared) == 1
            for names in declared:
                for row in _distinct(index[:, [column[name] for name in names]]).tolist():
                    sets[frozenset(row)] = only_scale and sets.get(frozenset(row), True)
        scales = [members for members, only_scale in sets.items() if only_scale]
        return [members for members, _ in _merged(scales)] + [s for s, only_scale in sets.items() if not only_scale]

    def _restrictions(self, experiments: Sequence[Experiment], lower: Array, upper: Array) -> Restrictions:
        simplexes = self._simplexes(experiments)
        patterns: list[Pattern] = []
        seen: set[tuple[str, bytes]] = set()
        inequality: list[bool] = []
        for experiment, index in zip(experiments, self.indices):
            direct, declaration = experiment.direct, experiment.direct.declaration
            column = {symbol.name: k for k, symbol in enumerate(direct.unknowns)}
            terms = [(p, ca.SX(0, 1), False) for p in declaration.penalties]
            terms += [(ca.SX(0), c.expression, c.inequality) for c in declaration.restrictions]
            earlier = set(seen)
            for number, (penalty, row, one_sided) in enumerate(terms):
                symbols = declaration.symbols_in(ca.vertcat(penalty, row))
                picks = _distinct(index[:, [column[symbol.name] for symbol in symbols]])
                key = (
                    direct.once(("term", number), partial(_identity, symbols, penalty, row, one_sided)),
                    picks.tobytes(),
                )
                if key not in earlier:  # experiments that share a prior count it once
                    seen.add(key)
                    kernel = direct.once(("outer", number), partial(Kernel, vector(symbols), ca.SX(0, 1), penalty, row))
                    rows = len(inequality) + np.arange(len(picks) * row.numel()).reshape(len(picks), row.numel())
                    patterns.append(Pattern(kernel, picks, np.zeros((len(picks), 0)), rows))
                    inequality += [one_sided] * rows.size
        matrix = np.zeros((len(simplexes), len(self)))
        for row_of_matrix, positions in zip(matrix, simplexes):
            row_of_matrix[list(positions)] = 1.0
        declared = Assembly(patterns, len(self), len(inequality)) if patterns else None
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
            guess[form.positions] = self.free_forms.parabola(form)
        return np.asarray(
            np.clip(np.where(self.guessed, [symbol.guess for symbol in self.symbols], guess), lower, upper)
        )

    def _scale_groups(self, experiments: Sequence[Experiment]) -> list[ScaleGroup]:
        # Unknowns that stand in one trial's cost scale together, and trials that share an unknown are tied.
        sets, unscaled = [], []
        for experiment, index in zip(experiments, self.indices):
            roles = experiment.direct.roles
            for row in _distinct(index[:, roles.linear]) if roles.linear.any() else ():
                sets.append(frozenset(row.tolist()))
                unscaled.append(roles.homogeneous and bool(self.linear[row].all()) and not experiment.has_prices)
        restrictions, groups = self.restrictions, []
        declared = restrictions.declared.patterns if restrictions.declared else ()
        related = {int(k) for pattern in declared for k in pattern.variables.ravel()}
        for members, parts in _merged(sets):
            positions = np.array(sorted(members), int)
            rows = restrictions.matrix[restrictions.matrix[:, positions].any(axis=1)]
            simplex = len(rows) == 1 and rows.sum() == len(positions)
            if all(unscaled[k] for k in parts) and (simplex or not len(rows)):
                bounds = np.append(restrictions.lower[positions], restrictions.upper[positions])
                conic = bool((np.isinf(bounds) | (bounds == 0)).all()) and not members & related
                groups.append(ScaleGroup(positions, simplex, conic))
        return groups

    def named(self, values: Mapping[str, float]) -> Array:
        """In order, and NaN where there is none. A group without a value of its own takes that of the bare name."""
        return np.array([float(values.get(n, values.get(s.name, np.nan))) for n, s in zip(self.names, self.symbols)])

    def from_mapping(self, values: Mapping[str, float], defaults: Array | None) -> Array:
        """Standardised values from names. Without `defaults`, every unknown must be named."""
        chosen = self.named(values)
        lacking = ~np.isfinite(chosen)
        if defaults is None and lacking.any():
            names = listed([name for name, flag in zip(self.names, lacking) if flag])
            raise ModelError(f"There is no finite value for the unknown {names}. From a fit, use fit.values.")
        if defaults is not None:
            chosen = np.where(lacking, self.to_original @ defaults, chosen)
        return np.asarray(np.linalg.solve(self.to_original, chosen)) if self.free_forms else chosen


def _identity(symbols: list[Symbol], penalty: ca.SX, row: ca.SX, one_sided: bool) -> str:
    """The same text for the same term in another model. Printing would round its numbers."""
    return str((tape_to_json(vector(symbols), ca.vertcat(penalty, row)), row.numel(), one_sided))


def _distinct(rows: Array) -> Array:
    return rows if len(rows) == 1 else np.unique(rows, axis=0)


def _merged(sets: Sequence[frozenset[int]]) -> list[tuple[frozenset[int], list[int]]]:
    """The unions of sets that overlap, each with the numbers of its sets."""
    if len(sets) < 2:
        return [(members, [0]) for members in sets]
    holds = np.zeros((len(sets), 1 + max(map(max, sets))), np.float32)
    for row, members in zip(holds, sets):
        row[list(members)] = 1
    unions = [frozenset(group.tolist()) for group in connected(holds.T @ holds > 0)]
    merged = [(union, np.flatnonzero(holds[:, list(union)].any(axis=1)).tolist()) for union in unions]
    return [(union, parts) for union, parts in merged if parts]
