"""What static and trajectory models have in common."""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import reduce
from numbers import Real
from typing import Any, Literal, Self

import casadi as ca

from ioc_models import caps
from ioc_models.declaration.bases import Basis, Functions
from ioc_models.declaration.expressions import as_column, per_name, refuse_nan, sides
from ioc_models.declaration.printing import as_text
from ioc_models.declaration.record import (
    DECIDED,
    GIVENS,
    SETTINGS,
    SIGNALS,
    TIME_VARYING,
    AdditiveTerm,
    Constraint,
    Declaration,
    Kind,
    Leaves,
    Symbol,
    VaryingWeight,
    scalars,
    stack,
    vector,
)
from ioc_models.declaration.slacks import with_slacks
from ioc_models.declaration.text import from_text, to_text
from ioc_models.declaration.transcriptions import Transcription
from ioc_models.errors import ModelError, listed
from ioc_solvers.tape import SX_ARITHMETIC

type Names = str | Sequence[str]


class Model:
    """A direct problem in the making. Use `Static` or `Trajectory`."""

    _transcription: Transcription | None = None
    _has_priors = False
    _duration: float | Literal["free"] | None = None

    def __init__(self) -> None:
        self._symbols: dict[int, Symbol] = {}
        self._columns: dict[str, ca.SX] = {}
        self._unknowns: dict[str, ca.SX] = {}
        self._outputs: dict[str, ca.SX] = {}
        self._angles: list[str] = []
        self._cost: ca.SX | None = None
        self._constraints: list[Constraint] = []
        self._restrictions: list[Constraint] = []
        self._penalties: list[ca.SX] = []
        self._simplexes: list[tuple[str, ...]] = []
        self._additive: list[AdditiveTerm] = []
        self._varying_weights: list[VaryingWeight] = []
        self._relations = 0
        self._leaves = Leaves()
        self._declaration: Declaration | None = None

    def variable(
        self, names: Names, lower: Any = None, upper: Any = None, *, guess: Any = None, angle: bool = False
    ) -> ca.SX:
        """What the agent chooses, once per trial. An `angle` is compared with the data modulo 2π."""
        return self._declare(names, "variable", lower, upper, guess, angle=angle)

    def given(self, names: Names, *, angle: bool = False, varying: bool = False, noise: Any = None) -> ca.SX:
        """Known, and read from the data: once for each trial or, if `varying`, along it.

        With `noise`, it was measured with that standard deviation, and the fit estimates its true values.
        """
        if noise is None:
            return self._declare(names, self._varying_kind() if varying else "given", angle=angle)
        labels = self._new_names(names, self._columns)
        deviations = per_name(noise, len(labels), 0.0, f"The noise of {listed(labels)}")
        if not all(isinstance(each, float) and 0 < each < math.inf for each in deviations):
            raise ModelError(f"The noise of {listed(labels)} must be a positive standard deviation, not {noise!r}.")
        if self._transcription and (varying or getattr(self._transcription, "horizon", None)):
            raise ModelError("noise= needs a given that has one value in a trial. Smooth one that varies instead.")
        true = stack(self._add(label, "estimated", noise=each) for label, each in zip(labels, deviations))
        return self.output(labels, true, angle=angle)

    def _varying_kind(self) -> Kind:
        return "given"  # every row of a static model has its own

    def unknown(
        self,
        names: Names,
        lower: Any = None,
        upper: Any = None,
        guess: Any = None,
        *,
        per: str | None = None,
        pool: bool = False,
    ) -> ca.SX:
        """What the fit estimates: once, or once for each value of the label column `per`.

        With `pool`, those values are draws from one population, which is log-normal if they cannot be negative.
        """
        if pool and (per is None or any(s.pooled and s.per != per for s in self._symbols.values())):
            raise ModelError("pool=True needs per=, with the same label column for every pooled unknown.")
        return self._declare(names, "unknown", lower, upper, guess, per=per, pooled=bool(pool))

    def matrix(self, name: str, rows: int, columns: int | None = None, *, semidefinite: bool = False) -> ca.SX:
        """A matrix of unknowns named "name[i,j]". Without `columns` it is symmetric, and may be held `semidefinite`."""
        height = caps.whole_number("rows", rows, 1, caps.SEMIDEFINITE_ROWS if semidefinite else caps.UNKNOWNS)
        if semidefinite and columns is not None:
            raise ModelError("A semidefinite matrix is symmetric. Leave out columns.")
        width = height if columns is None else caps.whole_number("columns", columns, 1, caps.UNKNOWNS)
        caps.whole_number("The number of entries", height * width, 1, 2 * caps.UNKNOWNS)
        matrix = ca.SX(height, width)
        for i, j in itertools.product(range(height), range(width)):
            own = (0.0 if semidefinite else None, None, None) if i == j else (None, None, 0.0)
            matrix[i, j] = matrix[j, i] if columns is None and j < i else self.unknown(f"{name}[{i},{j}]", *own)
        # The sums of the principal minors of each size, by Faddeev and LeVerrier. No sum is negative exactly then.
        product = matrix
        for size in range(2, height + 1) if semidefinite else ():
            product = matrix @ (ca.trace(product) / (size - 1) * ca.SX.eye(height) - product)
            self._constrain(ca.trace(product) >= 0, f"semidefiniteness of {name}")
        return matrix

    def output(self, names: Names, expression: Any, *, angle: bool = False) -> ca.SX:
        """A column that records a function of the model's symbols, such as a hand position."""
        labels = self._new_names(names, self._columns)
        column = self._checked(expression, f"The output {listed(labels)}", prices=True)
        if column.numel() != len(labels):
            raise ModelError(f"The output {listed(labels)} has {len(labels)} names for {column.numel()} expressions.")
        entries = dict(zip(labels, scalars(column)))
        self._outputs |= entries
        self._columns |= entries
        self._angles += labels if angle else []
        return column

    def subject_to(self, relation: Any, name: str | None = None) -> None:
        """Add constraints with ==, <= or >=. One that holds unknowns alone restricts the fit, not the agent."""
        self._relations += 1
        self._constrain(relation, f"constraint {name or self._relations}")

    def match(self, expression: Any, *, estimate: bool | None = None) -> None:
        """Constrain an expression to its value in each trial's own data.

        With `estimate`, that value is only a first guess, and the fit estimates it for each trial. By default it does
        so where the data show those values to be noisy.
        """
        self._relations += 1
        label = f"match {self._relations}"
        column = self._checked(expression, "The matched expression")
        for position, entry in enumerate(scalars(column)):
            kinds = {symbol.kind for symbol in self._symbols_in(entry)}
            if kinds & {*TIME_VARYING, "integral"} or not kinds & {"variable", "at"}:
                raise ModelError(
                    f"m.match needs a number that the agent decides and the data show, not {str(entry)[:80]}. "
                    "For a function of time, match m.at_start(...), m.at_end(...) or m.at(...)."
                )
            kind: Kind = "matched" if estimate is None else "estimated" if estimate else "pinned"
            value = self._add(f"{label}[{position}]", kind, definition=entry)
            self._constraints.append(Constraint(label, SX_ARITHMETIC["sub"](entry, value), inequality=False))

    def weighted(
        self,
        costs: Mapping[str, Any],
        *,
        per: str | None = None,
        pool: bool = False,
        normalise: bool = True,
        least: float = 0.0,
        knots: int | None = None,
        switch: Names = (),
        smoothness: float = 0.0,
    ) -> ca.SX:
        """A sum of costs with unknown weights of at least `least`, which add up to 1 unless `normalise` is false.

        Integrals can have weights that vary along the movement, named "cost@0", "cost@1", …: linearly between `knots`
        even phases, or in a step at each event of `switch`. `smoothness` penalises their relative changes.
        """
        if not isinstance(costs, Mapping) or not costs:
            raise ModelError("m.weighted takes a dictionary from each weight's name to its cost.")
        terms = {name: self._scalar(cost, f"The cost {name!r}") for name, cost in costs.items()}
        if not all(isinstance(number, Real) and 0 <= number < math.inf for number in (least, smoothness)):
            raise ModelError(f"least and smoothness cannot be negative, and are {least!r} and {smoothness!r}.")
        varies = bool(switch) or (knots is not None and caps.whole_number("knots", knots, 1, caps.KNOTS) > 1)
        shapes = self._shapes(knots or 1, switch) if varies else ca.SX(1)
        names = [f"{name}@{k}" if varies else name for name in costs for k in range(shapes.numel())]
        weights = self.unknown(names, lower=least, per=per, pool=pool)
        self._simplexes += [tuple(names)] if normalise else []
        if not varies:
            return ca.dot(weights, stack(terms.values()))
        parts = []
        for (name, term), own in zip(terms.items(), ca.vertsplit(weights, shapes.numel())):
            parts.append(self._varied(name, ca.dot(own, shapes), term, knots or 1))
            if smoothness:
                self.prior(ca.diff(own) / (ca.sum1(own) / own.numel() + 1e-9), 0, smoothness**-0.5)
        return ca.sum1(stack(parts))

    def _shapes(self, knots: int, switch: Names) -> ca.SX:
        """The functions of time that a varying weight is a mix of."""
        raise ModelError("Weights can vary only along a Trajectory. For a static model, use per= with a label column.")

    def _varied(self, name: str, weight: ca.SX, cost: ca.SX, knots: int) -> ca.SX:
        """The cost, with this weight inside its integrals."""
        integrals = [symbol for symbol in self._symbols_in(cost) if symbol.kind == "integral"]
        factors = ca.gradient(cost, vector(integrals)) if integrals else ca.SX(0, 1)
        rest = ca.substitute(cost, vector(integrals), ca.SX.zeros(len(integrals)))
        if not integrals or any(
            symbol.kind in ("integral", "at") for symbol in self._symbols_in(stack([factors, rest]))
        ):
            raise ModelError(f"The cost {name!r} is no integral, so its weight cannot vary. Add it outside m.weighted.")
        integrand = ca.dot(factors, stack(symbol.definition for symbol in integrals))
        self._varying_weights.append(
            VaryingWeight(name, weight, integrand, tuple(k / (knots - 1) for k in range(1, knots - 1)))
        )
        return self._add(f"integral_{len(self._symbols)}", "integral", definition=weight * integrand)

    def additive(self, x: Any, basis: Basis | Sequence[Basis]) -> ca.SX:
        """An unknown function of each entry of x, summed. Give one basis, or one for each entry."""
        entries = scalars(self._checked(x, "The argument of m.additive"))
        bases = list(basis) if isinstance(basis, Sequence) else [basis] * len(entries)
        if len(bases) != len(entries) or any(isinstance(b, type) or not hasattr(b, "expand") for b in bases):
            raise ModelError(f"m.additive needs one basis, such as ioc.Polynomial(4), or a list of {len(entries)}.")
        costs = []
        for entry, each in zip(entries, bases):
            symbol = self._symbols.get(entry.element_hash())
            if symbol is None or symbol.kind not in ("variable", *SIGNALS):
                raise ModelError(f"m.additive takes declared variables, not {entry}. Declare a variable for it.")
            settings = ca.SX.sym(f"{symbol.name}:setting", len(SETTINGS))
            for k, part in enumerate(SETTINGS):
                self._enter(Symbol(f"{symbol.name}:{part}", "setting", settings[k]))
            expansion = each.expand(entry, settings)
            functions = expansion.functions
            if isinstance(each, Functions):
                functions = self._checked(functions, f"The basis of {symbol.name}")
            names = tuple(self._new_names([f"{symbol.name}:{label}" for label in expansion.labels], self._unknowns))
            self._unknowns |= {name: self._add(name, "unknown") for name in names}
            costs.append(expansion.combined([self._unknowns[name] for name in names], functions))
            self._additive.append(
                AdditiveTerm(
                    symbol.name,
                    names,
                    functions,
                    settings,
                    expansion.to_original,
                    expansion.linear,
                    expansion.needs_data,
                )
            )
        return reduce(SX_ARITHMETIC["add"], costs, ca.SX(0))

    def minimize(self, cost: Any) -> None:
        """Set the agent's cost."""
        if self._cost is not None:
            raise ModelError("The model already has a cost. Call m.minimize once, with the sum of the terms.")
        cost = self._scalar(cost, "The cost")
        varying = [symbol.name for symbol in self._symbols_in(cost) if symbol.kind in TIME_VARYING]
        if varying:
            raise ModelError(f"The cost varies in time through {listed(varying)}. Wrap it in m.integral or m.at_end.")
        self._cost = cost

    def penalize(self, penalty: Any) -> None:
        """Add a function of the unknowns to the loss of the fit."""
        penalty = self._scalar(penalty, "The penalty")
        if {symbol.kind for symbol in self._symbols_in(penalty)} != {"unknown"}:
            raise ModelError("A penalty holds unknowns and nothing else. The agent's costs go in m.minimize.")
        self._penalties.append(penalty)

    def prior(self, expression: Any, mean: Any, deviation: Any) -> None:
        """A normal prior on a function of the unknowns. It is weighed against the noise of the data."""
        spread = as_column(deviation, "The prior's deviation")
        if not spread.is_constant() or not float(ca.mmin(spread)) > 0:
            raise ModelError(f"A prior's deviation must be a positive number, not {deviation}.")
        self.penalize(ca.sumsqr((as_column(expression, "The prior") - as_column(mean, "The prior's mean")) / spread))
        self._has_priors = True

    def __getitem__(self, name: str) -> ca.SX:
        """The unknown of this name, such as a weight, or else the column."""
        if any(name in term.coefficients for term in self._additive):
            raise ModelError(f"{name!r} belongs to a free-form cost. To constrain it, write that term with m.unknown.")
        if name not in self._unknowns and name not in self._columns:
            raise ModelError(f"The model has no {name!r}. It has {listed([*self._unknowns, *self._columns], 20)}.")
        return self._unknowns[name] if name in self._unknowns else self._columns[name]

    def declaration(self) -> Declaration:
        """The model as it stands now. It is the same object until the model changes."""
        if self._cost is None:
            raise ModelError("The model has no cost. Call m.minimize(...).")
        self._declaration = self._declaration or with_slacks(self._with_cost(self._cost))
        return self._declaration

    def __str__(self) -> str:
        return as_text(self._with_cost(ca.SX(0) if self._cost is None else self._cost), has_cost=self._cost is not None)

    def _with_cost(self, cost: ca.SX) -> Declaration:
        return Declaration(
            self._transcription,
            self._duration,
            tuple(self._symbols.values()),
            dict(self._outputs),
            tuple(self._angles),
            cost,
            tuple(self._constraints),
            tuple(self._restrictions),
            tuple(self._penalties),
            tuple(self._simplexes),
            tuple(self._additive),
            self._has_priors,
            tuple(self._varying_weights),
            self._leaves,
        )

    @classmethod
    def _restored(cls, declaration: Declaration) -> Self:
        """A model that goes on from a finished declaration."""
        model = cls.__new__(cls)
        Model.__init__(model)
        model._transcription, model._duration, model._cost = (
            declaration.transcription,
            declaration.duration,
            declaration.cost,
        )
        model._symbols = {symbol.sx.element_hash(): symbol for symbol in declaration.symbols}
        model._columns = declaration.columns | {symbol.name: symbol.sx for symbol in declaration.of_kind(*GIVENS)}
        model._unknowns = {symbol.name: symbol.sx for symbol in declaration.of_kind("unknown")}
        model._outputs, model._angles = dict(declaration.outputs), list(declaration.angles)
        model._constraints, model._restrictions = list(declaration.constraints), list(declaration.restrictions)
        model._penalties, model._simplexes = list(declaration.penalties), list(declaration.simplexes)
        model._additive, model._relations = list(declaration.additive), len({c.label for c in declaration.constraints})
        model._varying_weights = list(declaration.varying_weights)
        model._declaration, model._has_priors = declaration, declaration.has_priors
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        # CasADi's symbols cannot be pickled, and other processes need the model.
        return _from_text, (type(self), to_text(self.declaration()))

    def _add(self, name: str, kind: Kind, **attributes: Any) -> ca.SX:
        return self._enter(Symbol(name, kind, ca.SX.sym(name), **attributes))

    def _enter(self, symbol: Symbol) -> ca.SX:
        self._symbols[symbol.sx.element_hash()] = symbol
        self._declaration = None
        return symbol.sx

    def _new_names(self, names: Names, taken: Mapping[str, Any]) -> list[str]:
        labels = [names] if isinstance(names, str) else list(names) if hasattr(names, "__len__") else []
        if not labels or not all(isinstance(label, str) and label.strip() for label in labels):
            raise ModelError(f"Give a name or a list of names, not {names!r}.")
        caps.whole_number("The number of names", len(labels) + len(taken), 1, caps.NAMES)
        reserved = ("trial", "time") if self._transcription and taken is self._columns else ()
        seen = set()
        for label in labels:
            if label in taken or label in seen or label in reserved:
                raise ModelError(f"The name {label!r} is already in use. Choose another.")
            seen.add(label)
        return [str(label) for label in labels]

    def _declare(
        self,
        names: Names,
        kind: Kind,
        lower: Any = None,
        upper: Any = None,
        guess: Any = None,
        *,
        angle: bool = False,
        **attributes: Any,
    ) -> ca.SX:
        table = self._unknowns if kind == "unknown" else self._columns
        labels = self._new_names(names, table)
        shown = listed(labels)
        lows = per_name(lower, len(labels), -math.inf, f"The lower bound of {shown}")
        highs = per_name(upper, len(labels), math.inf, f"The upper bound of {shown}")
        guesses = per_name(guess, len(labels), math.nan, f"The guess of {shown}")
        for label, low, high, guessed in zip(labels, lows, highs, guesses):
            follows = isinstance(guessed, ca.SX) and kind != "unknown"
            first, course = (math.nan, self._course(guessed, label)) if follows else (guessed, None)
            least = low if isinstance(low, float) else -math.inf
            most = high if isinstance(high, float) else math.inf
            if least > most or least == math.inf or most == -math.inf:
                raise ModelError(f"The bounds of {label} leave no room: lower is {least:g} and upper is {most:g}.")
            if not isinstance(first, float) or first < least or first > most or math.isinf(first):
                raise ModelError(f"The guess of {label} must be a number within its bounds, not {first}.")
            table[label] = self._add(label, kind, lower=least, upper=most, guess=first, course=course, **attributes)
            if isinstance(low, ca.SX):
                self._constrain(table[label] >= low, f"lower bound of {label}")
            if isinstance(high, ca.SX):
                self._constrain(table[label] <= high, f"upper bound of {label}")
        self._angles += labels if angle else []
        return stack(table[label] for label in labels)

    def _course(self, guess: ca.SX, label: str) -> ca.SX:
        symbols = self._symbols_in(self._checked(guess, f"The guess of {label}"))
        if others := [symbol.name for symbol in symbols if symbol.kind not in ("phase", "duration", "given")]:
            raise ModelError(
                f"The guess of {label} holds {listed(others)}. It may follow m.phase, a known duration, and givens "
                "that do not vary."
            )
        return guess

    def _constrain(self, relation: Any, label: str) -> None:
        where = f"The {label}"
        entries = list(sides(relation, where))
        differences = self._checked(stack(entry[0] for entry in entries) - stack(entry[1] for entry in entries), where)
        for expression, (_, _, inequality) in zip(scalars(differences), entries):
            kinds = {symbol.kind for symbol in self._symbols_in(expression)}
            if kinds != {"unknown"} and not kinds.intersection(DECIDED):
                raise ModelError(f"{where} holds nothing that the agent decides: {str(expression)[:80]}. Remove it.")
            among = self._restrictions if kinds == {"unknown"} else self._constraints
            among.append(Constraint(label, expression, inequality))

    def _symbols_in(self, expression: ca.SX) -> list[Symbol]:
        return [self._symbols[node] for node in self._leaves(expression)]

    def _checked(self, expression: Any, where: str, *, prices: bool = False) -> ca.SX:
        """Every expression enters the model through here."""
        self._declaration = None
        column = as_column(expression, where)
        nodes = self._leaves(column)
        if not all(node in self._symbols for node in nodes):
            foreign = [node.name() for node in ca.symvar(column) if node.element_hash() not in self._symbols]
            raise ModelError(
                f"{where} holds {listed(foreign)}, which this model did not declare. "
                "A symbol from another model, or from ca.SX.sym, has to be declared again on this one."
            )
        if not prices and any(self._symbols[node].kind == "multiplier" for node in nodes):
            raise ModelError(f"{where} holds a multiplier, which only m.output may.")
        if not column.is_symbolic():
            refuse_nan(column, [self._symbols[node].sx for node in nodes], where)
        return column

    def _scalar(self, expression: Any, where: str) -> ca.SX:
        column = self._checked(expression, where)
        if column.numel() != 1:
            raise ModelError(f"{where} has {column.numel()} entries. Make it one number, with ca.sum1 or ca.sumsqr.")
        return column


class Static(Model):
    """One optimisation per row of the data."""

    def multiplier(self, name: str) -> ca.SX:
        """The shadow prices of a named constraint, for `output`.

        For an equality, that is how fast the least cost rises with its right side. For an inequality it is how fast
        that falls as the limit is loosened, and so never negative.
        """
        rows = [k for k, constraint in enumerate(self._constraints) if constraint.label == f"constraint {name}"]
        if not rows:
            raise ModelError(f"The agent has no constraint {name!r}. Name one with m.subject_to(relation, name).")
        known = {symbol.order: symbol.sx for symbol in self._symbols.values() if symbol.kind == "multiplier"}
        symbols = [known[k] if k in known else self._add(f"multiplier {k}", "multiplier", order=k) for k in rows]
        return stack(symbol if self._constraints[k].inequality else -symbol for k, symbol in zip(rows, symbols))


def _from_text(kind: type[Model], text: str) -> Model:
    return kind._restored(from_text(text))
