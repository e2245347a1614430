"""CasADi's operations in Pyomo's expressions."""

import math
import operator
from collections.abc import Callable
from typing import Any

import pyomo.environ as pyo

from ioc_solvers.tape import BINARY, SX_ARITHMETIC, UNARY, Tape, UnsupportedOperationError

_TOTAL = ("add", "sub", "mul", "neg")  # Python's floats treat these as CasADi does
_BRANCHING = ("fmin", "fmax", "sign", "copysign", "atan2", "le", "lt", "eq", "ne", "not", "and", "or", "if_else_zero")
_PARTIAL = ("div", "inv", "pow", "constpow", "sqrt", "log", "log1p", "asin", "acos", "acosh", "atanh", "exp", "atan2")


def _choose(condition: Any, then: Any, otherwise: Any) -> Any:
    if isinstance(condition, bool):
        return then if condition else otherwise
    return pyo.Expr_if(IF=condition, THEN=then, ELSE=otherwise)


def _sign(a: Any) -> Any:
    return _choose(a <= 0, _choose(a >= 0, 0.0, -1.0), 1.0)


def _atan2(y: Any, x: Any) -> Any:
    """By the half angle from the nearer end of the x-axis, which is defined everywhere."""
    angle = 2 * pyo.atan(y / (pyo.sqrt(x**2 + y**2 + 1e-300) + _choose(x >= 0, x, -x)))
    return _choose(x >= 0, angle, _choose(y >= 0, math.pi, -math.pi) - angle)


def _divide(a: Any, b: Any) -> Any:
    return a * math.inf if isinstance(b, int | float) and b == 0 else a / b


# Comparisons give 0 or 1, as in CasADi. Branches become Expr_if, which solvers that read NL files differentiate.
_ON_VARIABLES: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "pow")},
    **{name: getattr(pyo, name) for name in ("exp", "log", "sqrt", "sin", "cos", "tan", "asin", "acos", "atan")},
    **{name: getattr(pyo, name) for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
    "div": _divide,
    "constpow": operator.pow,
    "fabs": abs,
    "sq": lambda a: a**2,
    "twice": lambda a: 2 * a,
    "inv": lambda a: 1 / a,
    "log1p": lambda a: pyo.log(1 + a),
    "expm1": lambda a: pyo.exp(a) - 1,
    "hypot": lambda a, b: pyo.sqrt(a**2 + b**2),
    "atan2": _atan2,
    "sign": _sign,
    "copysign": lambda a, b: _choose(b >= 0, abs(a), -abs(a)),
    "fmin": lambda a, b: _choose(a <= b, a, b),
    "fmax": lambda a, b: _choose(a >= b, a, b),
    "le": lambda a, b: _choose(a <= b, 1.0, 0.0),
    "lt": lambda a, b: _choose(b <= a, 0.0, 1.0),
    "eq": lambda a, b: _choose(a == b, 1.0, 0.0),
    "ne": lambda a, b: _choose(a == b, 0.0, 1.0),
    "not": lambda a: _choose(a == 0, 1.0, 0.0),
    "and": lambda a, b: _choose(a * b == 0, 0.0, 1.0),
    "or": lambda a, b: _choose(abs(a) + abs(b) == 0, 0.0, 1.0),
    "if_else_zero": lambda condition, a: _choose(condition == 0, 0.0, a),
}


def _operation(name: str) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        if name not in _TOTAL and all(isinstance(operand, int | float) for operand in operands):
            # Python raises where CasADi gives an infinity or a NaN, which a guard may never let through.
            return float(SX_ARITHMETIC[name](*map(SX_ARITHMETIC["const"], operands)))
        if name not in _ON_VARIABLES:
            raise UnsupportedOperationError(name)
        return _ON_VARIABLES[name](*operands)

    return apply


ARITHMETIC: dict[str, Callable[..., Any]] = {"const": float, **{name: _operation(name) for name in UNARY + BINARY}}


def nameable(tape: Tape) -> list[bool]:
    """The steps that are read twice, but for two kinds.

    A solver evaluates every named step, so none may be undefined behind a guard. And a named linear expression that
    stands in an Expr_if gets wrong derivatives on its way through an NL file.
    """
    unguarded, unnamed, risky = set(tape.outputs), set[int](), set[int]()
    for step, (name, *operands) in reversed(list(enumerate(tape.steps))):
        if step in unguarded and name not in ("input", "const"):
            unguarded.update(operands[:1] if name == "if_else_zero" else operands)
        if name in _BRANCHING or (step in unnamed and name in (*_TOTAL, "twice", "div")):
            unnamed.update(k for k in operands if tape.steps[k][0] in (*_TOTAL, "twice", "div"))
    for step, (name, *operands) in enumerate(tape.steps):
        guarded = step not in unguarded and name not in ("input", "const")
        if guarded and (name in _PARTIAL or risky.intersection(operands)):
            risky.add(step)
    return [count > 1 and step not in risky and step not in unnamed for step, count in enumerate(tape.uses())]
