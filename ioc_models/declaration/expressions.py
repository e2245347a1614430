"""Turning what users type into checked CasADi expressions."""

import math
from collections.abc import Iterator
from typing import Any

import casadi as ca
import numpy as np

from ioc_models.declaration.record import stack
from ioc_models.errors import ModelError


def as_column(expression: Any, where: str) -> ca.SX:
    if isinstance(expression, list | tuple):
        return stack(as_column(part, where) for part in expression)
    if not isinstance(expression, ca.SX):
        try:
            expression = ca.SX(expression)
        except NotImplementedError, RuntimeError, TypeError:
            kind = type(expression).__name__
            raise ModelError(f"{where} is a {kind}. Build it from this model's symbols, with CasADi SX.") from None
    column: ca.SX = expression if expression.is_column() else ca.vec(expression)
    return column if column.is_dense() else ca.densify(column)


def refuse_nan(expression: ca.SX, symbols: list[ca.SX], where: str) -> None:
    function = ca.Function("check", [stack(symbols)], [expression])
    if function.call([ca.DM(0.7)])[0].is_regular():
        return
    steps = range(function.n_instructions())
    if any(function.instruction_id(k) == ca.OP_CONST and math.isnan(function.instruction_constant(k)) for k in steps):
        raise ModelError(
            f"{where} holds a NaN constant. math.sin(x) and float(x) turn a symbol into NaN without a word: "
            "use ca.sin(x) and the like, and check the numbers that went in."
        )


def sides(relation: Any, where: str) -> Iterator[tuple[ca.SX, ca.SX, bool]]:
    """The left side, the right side and whether it is an inequality, for each entry of a relation."""
    if isinstance(relation, bool | np.bool_):
        raise ModelError(f"{where} is the plain value {relation}. Compare expressions of this model's symbols.")
    for entry in ca.vertsplit(as_column(relation, where)):
        operation = entry.op()
        if operation == ca.OP_AND:
            yield from sides([entry.dep(0), entry.dep(1)], where)
        elif operation in (ca.OP_EQ, ca.OP_LE):
            left, right = entry.dep(0), entry.dep(1)
            unbounded = any(
                side.is_constant() and float(side) == limit for side, limit in ((left, -math.inf), (right, math.inf))
            )
            if not (unbounded and operation == ca.OP_LE):
                yield left, right, operation == ca.OP_LE
        elif entry.is_zero():
            raise ModelError(f"{where} can never hold. Check its two sides.")
        elif not entry.is_one():
            raise ModelError(f"{where} is not a relation with ==, <= or >=. A strict < or > has no minimiser.")


def per_name(value: Any, count: int, default: float, where: str) -> list[Any]:
    """One number or expression for each of `count` names."""
    if value is None:
        return [default] * count
    if isinstance(value, int | float):
        entries: list[Any] = [float(value)]
    elif isinstance(value, list | tuple) and all(part is None or isinstance(part, int | float) for part in value):
        entries = [default if part is None else float(part) for part in value]
    else:
        parts = [default if part is None else part for part in value] if isinstance(value, list | tuple) else value
        entries = [float(e) if e.is_constant() else e for e in ca.vertsplit(as_column(parts, where))]
    if len(entries) not in (1, count):
        raise ModelError(f"{where} has {len(entries)} entries for {count} names. Give one, or one for each.")
    if not math.isnan(default) and any(isinstance(entry, float) and math.isnan(entry) for entry in entries):
        raise ModelError(f"{where} is NaN. Give a number, or None for no bound.")
    return entries * (count // len(entries))
