"""A declaration as text that reads like the problem on paper."""

import math
from collections.abc import Callable
from functools import partial

import casadi as ca

from ioc_models.declaration.record import MATCHED, NEXT, Constraint, Declaration, Symbol, stack, vector
from ioc_models.declaration.transcriptions import Discrete
from ioc_models.errors import listed
from ioc_solvers.tape import BINARY, UNARY, Tape, UnsupportedOperationError

_LONGEST, _MOST_LINES = 160, 40  # characters of a subexpression, and lines of one kind
_SUM, _PRODUCT, _POWER, _ATOM = range(4)
_INFIX = {"add": (" + ", _SUM), "sub": (" - ", _SUM), "mul": ("*", _PRODUCT), "div": ("/", _PRODUCT)}
_INFIX |= {"pow": ("^", _POWER), "constpow": ("^", _POWER)}

Text = tuple[str, int]  # with how tightly it binds


def _number(value: float) -> Text:
    return f"{value:.6g}", _ATOM if value >= 0 else _SUM


def _wrapped(text: Text, least: int) -> str:
    return text[0] if text[1] >= least else f"({text[0]})"


def _applied(name: str, *operands: Text) -> Text:
    # A long sum keeps its terms, but what is deep inside a robot's dynamics is left out.
    parts = [
        part if len(part[0]) <= _LONGEST * (6 if name in ("add", "sub") else 1) else ("...", _ATOM) for part in operands
    ]
    if name in _INFIX:
        sign, level = _INFIX[name]
        left, right = level + (level == _POWER), level + (name not in ("add", "mul"))
        return _wrapped(parts[0], left) + sign + _wrapped(parts[1], right), level
    rewritten = {
        "sq": ("pow", parts[0], _number(2)),
        "twice": ("mul", _number(2), parts[0]),
        "inv": ("div", _number(1), parts[0]),
    }
    if name in rewritten:
        return _applied(*rewritten[name])
    return (
        ("-" + _wrapped(parts[0], _PRODUCT), _SUM)
        if name == "neg"
        else (f"{name}({', '.join(text for text, _ in parts)})", _ATOM)
    )


_ARITHMETIC: dict[str, Callable[..., Text]] = {
    "const": _number,
    **{name: partial(_applied, name) for name in UNARY + BINARY},
}


def _written(declaration: Declaration, expression: ca.SX) -> str:
    symbols = declaration.symbols_in(expression)
    try:
        tape = Tape.record(vector(symbols), expression)
    except UnsupportedOperationError:
        return f"a function of {listed([_named(declaration, symbol) for symbol in symbols], 12)}"
    return str(tape.replay([(_named(declaration, symbol), _ATOM) for symbol in symbols], _ARITHMETIC)[0][0])


def _named(declaration: Declaration, symbol: Symbol) -> str:
    if symbol.kind == "stage":
        return f"after({symbol.name})"
    if symbol.kind in MATCHED and symbol.definition is not None:
        return "its estimated value" if symbol.kind == "estimated" else "its recorded value"
    if symbol.kind not in ("at", "integral"):
        return symbol.name
    inner = _written(declaration, stack([symbol.definition]))
    if symbol.kind == "integral":
        return f"integral({inner})"
    if symbol.order:
        return f"at({declaration.of_kind('stage')[symbol.order - 1].name}, {inner})"
    return {0.0: f"at_start({inner})", 1.0: f"at_end({inner})"}.get(symbol.phase, f"at({symbol.phase:g}, {inner})")


def _relation(declaration: Declaration, constraint: Constraint) -> str:
    expression, sign = constraint.expression, "<=" if constraint.inequality else "=="
    sides = (expression.dep(0), expression.dep(1)) if expression.op() == ca.OP_SUB else (expression, ca.SX(0))
    return f" {sign} ".join(_written(declaration, side) for side in sides)


def _with_bounds(symbol: Symbol) -> str:
    name = symbol.name + (f" per {symbol.per}" if symbol.per else "") + " (pooled)" * symbol.pooled
    if symbol.lower > -math.inf and symbol.upper < math.inf:
        return f"{symbol.lower:g} <= {name} <= {symbol.upper:g}"
    return name + (
        f" >= {symbol.lower:g}"
        if symbol.lower > -math.inf
        else f" <= {symbol.upper:g}"
        if symbol.upper < math.inf
        else ""
    )


def _cost(declaration: Declaration) -> str:
    """A free-form term is written as f(x), not in its standardised basis."""
    if not declaration.additive:
        return _written(declaration, declaration.cost)
    names = {name for term in declaration.additive for name in term.coefficients}
    coefficients = vector(symbol for symbol in declaration.of_kind("unknown") if symbol.name in names)
    terms = listed([f"f({term.column})" for term in declaration.additive], _MOST_LINES)
    rest = ca.substitute(declaration.cost, coefficients, ca.SX.zeros(coefficients.numel()))
    return f"a sum of the unknown functions {terms}" + (
        "" if rest.is_zero() else f", and {_written(declaration, rest)}"
    )


def as_text(declaration: Declaration, *, has_cost: bool = True) -> str:
    d = declaration
    lengths: dict[object, str] = {None: "as long as its recording", "free": "as long as the agent chooses"}
    length = lengths.get(d.duration, f"of duration {d.duration}") + ", apart from rest" * d.rests
    title = (
        "Static problem, one for each row" if d.transcription is None else f"Trajectory {length}, by {d.transcription}"
    )
    kinds = {
        kind: [s for s in d.of_kind(kind) if not s.order]
        for kind in ("variable", "state", "control", "algebraic", "path", "given", "input", "unknown")
    }
    lines = {
        f"{kind}s": [listed([*map(_with_bounds, symbols)], _MOST_LINES)] * bool(symbols)
        for kind, symbols in kinds.items()
    }

    def each(items: list[object], write: Callable[..., str]) -> list[str]:
        return [
            *map(write, items[:_MOST_LINES]),
            *[f"and {len(items) - _MOST_LINES} more"] * (len(items) > _MOST_LINES),
        ]

    governed = [s for s in d.of_kind("state") if s.definition is not None]
    governs = NEXT if isinstance(d.transcription, Discrete) else "{}'"
    lines |= {
        "minimise": [_cost(d) if has_cost else "(no cost yet)"],
        "dynamics": each([*governed], lambda s: f"{governs.format(s.name)} = {_written(d, s.definition)}"),
        "events": each([*d.of_kind("stage")], lambda s: f"{s.name} at {_written(d, s.definition)}"),
        "subject to": each([*d.constraints], partial(_relation, d)),
        "outputs": each(
            [name for name in d.outputs if name in d.visible_columns],
            lambda name: f"{name} = {_written(d, d.outputs[name])}",
        ),
        "restricted": each([*d.simplexes], lambda names: f"{listed(names, 12)} add up to 1")
        + each([*d.restrictions], partial(_relation, d)),
        "penalties": each([*d.penalties], partial(_written, d)),
    }
    return "\n".join(
        [title, *(f"  {label * (not k):12}{text}" for label, texts in lines.items() for k, text in enumerate(texts))]
    )
