"""A CasADi Opti as a static direct problem."""

import math
from collections.abc import Mapping
from typing import Any

import casadi as ca
import numpy as np

from ioc_models.declaration.model import Static
from ioc_models.declaration.record import scalars, stack
from ioc_models.errors import ModelError


def _names(name: str, expression: ca.MX) -> list[str]:
    """Of its entries, by column."""
    if expression.is_scalar():
        return [name]
    if expression.is_vector():
        return [f"{name}[{k}]" for k in range(expression.numel())]
    return [f"{name}[{i},{j}]" for j in range(expression.size2()) for i in range(expression.size1())]


def _values(opti: Any, symbol: ca.MX, *, initial: bool) -> list[float]:
    try:
        return list(np.ravel(opti.debug.value(ca.vec(symbol), opti.initial() if initial else [])).tolist())
    except RuntimeError:  # it was never set
        return [math.nan] * symbol.numel()


class _Import:
    """The Opti's expressions in SX, on placeholders for its variables and parameters."""

    def __init__(self, opti: Any, named: Mapping[str, Mapping[str, ca.MX]]) -> None:
        listed = [(role, name, e) for role, own in named.items() for name, e in own.items()]
        parts = [opti.f, opti.g, opti.lbg, opti.ubg, *(ca.vec(ca.densify(e)) for _, _, e in listed)]
        symbols = ca.symvar(ca.vertcat(*parts))
        try:
            symbols.sort(key=lambda symbol: opti.advanced.get_meta(symbol).count)
        except RuntimeError:
            raise ModelError("unknown=, given= and columns= may hold only symbols of this Opti.") from None
        self.values: dict[int, float] = {}  # by placeholder: a parameter's value, or a variable's guess
        self.variables: list[ca.SX] = []
        self.parameters: list[ca.SX] = []
        placeholders = [ca.SX.sym(symbol.name(), symbol.sparsity()) for symbol in symbols]
        for symbol, placeholder in zip(symbols, placeholders):
            meta, entries = opti.advanced.get_meta(symbol), scalars(ca.vec(placeholder))
            if meta.type == ca.OPTI_VAR and meta.domain != ca.OPTI_DOMAIN_REAL:
                raise ModelError(
                    f"{symbol.name()} is an integer variable, which has no optimality conditions. Relax it."
                )
            (self.variables if meta.type == ca.OPTI_VAR else self.parameters).extend(entries)
            numbers = _values(opti, symbol, initial=meta.type == ca.OPTI_VAR)
            self.values |= {entry.element_hash(): number for entry, number in zip(entries, numbers)}
        function = ca.Function("opti", symbols, [ca.densify(part) for part in parts])
        try:
            function = function.expand()
        except RuntimeError:  # an integrator or a root finder stays a call
            function = function.wrap()
        self.cost, self.rows, self.lower, self.upper, *rest = function.call(placeholders)
        self.named: dict[str, dict[str, ca.SX]] = {role: {} for role in named}
        for (role, name, expression), column in zip(listed, rest):
            self.named[role] |= zip(_names(name, expression), scalars(column))

    def relations(self) -> tuple[list[ca.SX], dict[int, list[float]]]:
        """The constraints, and apart from them the constant bounds of single variables."""
        bounds = {variable.element_hash(): [-math.inf, math.inf] for variable in self.variables}
        relations = []
        for row, low, high in zip(*map(scalars, (self.rows, self.lower, self.upper))) if self.rows.numel() else ():
            if ca.is_equal(low, high, 20):
                relations.append(row == high)
            elif row.element_hash() in bounds and low.is_constant() and high.is_constant():
                old = bounds[row.element_hash()]
                old[:] = max(old[0], float(low)), min(old[1], float(high))
            else:
                relations += [low <= row, row <= high]
        return relations, bounds


def from_opti(
    opti: ca.Opti,
    unknown: Mapping[str, Any] | None = None,
    given: Mapping[str, Any] | None = None,
    columns: Mapping[str, Any] | None = None,
) -> Static:
    """An Opti as a static problem, one solve per row. The Opti itself is left unchanged.

    `unknown` and `given` name its parameters, and `columns` its variables or any expressions of them. A vector `x`
    gives the names `x[0]`, `x[1]`, … Other parameters keep their values, and other variables are hidden.
    """
    named = {"unknown": unknown or {}, "given": given or {}, "columns": columns or {}}
    if not isinstance(opti, ca.Opti) or not all(
        isinstance(own, Mapping) and all(isinstance(e, ca.MX) for e in own.values()) for own in named.values()
    ):
        raise ModelError('from_opti takes a ca.Opti and mappings from names to its symbols, as in unknown={"w": w}.')
    source, model = _Import(opti.copy(), named), Static()
    free, declared = {entry.element_hash(): entry for entry in source.parameters}, dict[int, ca.SX]()
    for role in ("unknown", "given"):
        for name, entry in source.named[role].items():
            if free.pop(key := entry.element_hash(), None) is None:
                raise ModelError(
                    f"The {role} {name!r} must be a parameter of the Opti, or part of one, and named once."
                )
            guess = source.values[key] if math.isfinite(source.values[key]) else 0.0
            declared[key] = model.unknown(name, guess=guess or None) if role == "unknown" else model.given(name)
    for key, entry in free.items():
        if math.isnan(source.values[key]):
            raise ModelError(f"The parameter {entry} has no value. Set one, or list it in unknown= or given=.")
        declared[key] = ca.SX(source.values[key])
    (relations, bounds), outputs = source.relations(), source.named["columns"]
    names = {entry.element_hash(): name for name, entry in reversed(outputs.items())}
    for variable in source.variables:
        key = variable.element_hash()
        lower, upper = bounds[key]
        first = min(max(source.values[key], lower), upper) if source.values[key] else None
        declared[key] = model.variable(names.get(key, variable.name()), lower, upper, guess=first)
        outputs.pop(names.get(key, ""), None)
    placeholders = source.variables + source.parameters
    cost, rows, shown = ca.substitute(
        [source.cost, stack(relations), stack(outputs.values())],
        [stack(placeholders)],
        [stack(declared[entry.element_hash()] for entry in placeholders)],
    )
    if relations:
        model.subject_to(rows)
    if outputs:
        model.output(list(outputs), shown)
    model.minimize(cost)
    return model
