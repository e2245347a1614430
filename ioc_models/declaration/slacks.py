"""Absolute values, maxima and minima as slack variables, wherever that leaves the problem as it is."""

import math
from dataclasses import replace

import casadi as ca

from ioc_models.declaration.record import DECIDED, Constraint, Declaration, Symbol, stack, vector
from ioc_models.declaration.transcriptions import Collocation, Discrete, Shooting
from ioc_models.errors import listed
from ioc_solvers.tape import Tape, with_calls

_CORNERS = {"fabs": 1, "fmax": 1, "fmin": -1}  # convex or concave
_EITHER = 0


def _tape_with_corners(declaration: Declaration, expressions: ca.SX) -> tuple[Tape, list[Symbol]] | None:
    symbols = declaration.symbols_in(expressions)
    function = ca.Function("corners", [vector(symbols)], [expressions])
    codes = set(map(function.instruction_id, range(function.n_instructions())))
    return (Tape.of(function), symbols) if codes & {ca.OP_FABS, ca.OP_FMAX, ca.OP_FMIN} else None


def _signs(tape: Tape, symbols: list[Symbol]) -> tuple[list[bool], list[int]]:
    """For each step, whether the agent decides it, and its sign where that is certain."""
    decided: list[bool] = []
    signs: list[int] = []
    for name, *operands in tape.steps:
        if name in ("input", "const"):
            symbol = symbols[operands[0]] if name == "input" else None
            lower, upper = (symbol.lower, symbol.upper) if symbol else (operands[0],) * 2
            decided.append(symbol is not None and symbol.kind in DECIDED)
            signs.append(1 if lower >= 0 else -1 if upper <= 0 else _EITHER)
            continue
        own = [signs[k] for k in operands]
        rules = {"mul": math.prod(own), "div": math.prod(own), "neg": -own[0], "twice": own[0], "inv": own[0]}
        rules |= dict.fromkeys(("sq", "fabs", "sqrt", "exp"), 1) | {"add": own[0] * (own[0] == own[-1])}
        rules["fmax"] = int(1 in own)
        decided.append(any(decided[k] for k in operands))
        signs.append(rules.get(name, _EITHER))
    return decided, signs


def _pressures(tape: Tape, decided: list[bool], signs: list[int], pressed: list[int]) -> list[set[int]]:
    """For each step: 1 if some output rises with it, −1 if one falls, and 0 if one may do either."""
    pressures: list[set[int]] = [set() for _ in tape.steps]
    for output, sign in zip(tape.outputs, pressed):
        pressures[output].add(sign)
    for step, (name, *operands) in reversed(list(enumerate(tape.steps))):
        if name not in ("input", "const"):
            factors = [signs[k] * (not decided[k]) for k in reversed(operands)]
            slopes = {"add": [1, 1], "fmax": [1, 1], "fmin": [1, 1], "sub": [1, -1], "neg": [-1], "twice": [1]}
            slopes |= {"mul": factors, "div": [factors[0], _EITHER]}
            for operand, slope in zip(operands, slopes.get(name, [_EITHER] * len(operands))):
                pressures[operand] |= {slope * pressure for pressure in pressures[step]}
    return pressures


class _Lifting:
    def __init__(self, declaration: Declaration) -> None:
        self._declaration = declaration
        self.symbols: list[Symbol] = []
        self.constraints: list[Constraint] = []

    def lifted(self, expressions: list[ca.SX], pressed: list[int]) -> list[ca.SX]:
        """The agent presses each expression down if its sign is 1, and so any slack in it onto its corner."""
        found = _tape_with_corners(self._declaration, stack(expressions)) if expressions else None
        if found is None:
            return expressions
        (tape, symbols), values = found, list[ca.SX]()
        (decided, signs), arithmetic = _signs(tape, symbols), with_calls(tape.functions)
        for (name, *operands), free, pressure in zip(tape.steps, decided, _pressures(tape, decided, signs, pressed)):
            if name in ("input", "const"):
                values.append(symbols[operands[0]].sx if name == "input" else ca.SX(operands[0]))
            elif free and name in _CORNERS and pressure == {_CORNERS[name]}:
                sides = [values[k] for k in operands] + [-values[operands[0]]] * (name == "fabs")
                values.append(self._slack(name, sides))
            else:
                values.append(arithmetic[name](*(values[k] for k in operands)))
        return [values[output] for output in tape.outputs]

    def _slack(self, name: str, sides: list[ca.SX]) -> ca.SX:
        label = f"slack {len(self._declaration.symbols) + len(self.symbols)} of {name}"
        static = self._declaration.transcription is None
        self.symbols.append(Symbol(label, "variable" if static else "control", slack := ca.SX.sym(label), order=1))
        self.constraints += [Constraint(label, _CORNERS[name] * (side - slack), inequality=True) for side in sides]
        return slack


def with_slacks(declaration: Declaration) -> Declaration:
    """In a static model's cost and inequalities, and in the integrals of the cost of a model with controls."""
    lifting, constraints, cost, symbols = (
        _Lifting(declaration),
        declaration.constraints,
        declaration.cost,
        declaration.symbols,
    )
    if declaration.transcription is None:
        limits = [constraint for constraint in constraints if constraint.inequality]
        cost, *rows = lifting.lifted([cost, *(limit.expression for limit in limits)], [1] * (1 + len(limits)))
        changed = {limit: replace(limit, expression=row) for limit, row in zip(limits, rows)}
        constraints = tuple(changed.get(constraint, constraint) for constraint in constraints)
    elif isinstance(declaration.transcription, Collocation | Shooting | Discrete):
        integrals = declaration.of_kind("integral")
        integrands = [stack([integral.definition]) for integral in integrals]
        if integrals and _tape_with_corners(declaration, stack(integrands)):
            lifted = lifting.lifted(integrands, _pressed(declaration, integrals))
            redefined = {symbol: replace(symbol, definition=e) for symbol, e in zip(integrals, lifted)}
            symbols = tuple(redefined.get(symbol, symbol) for symbol in symbols)
    if not lifting.symbols:
        return declaration
    return replace(
        declaration, cost=cost, symbols=(*symbols, *lifting.symbols), constraints=(*constraints, *lifting.constraints)
    )


def _pressed(declaration: Declaration, integrals: list[Symbol]) -> list[int]:
    """How the cost depends on each integral that stands nowhere else."""
    others = [*(s.definition for s in declaration.symbols), *(c.expression for c in declaration.constraints)]
    elsewhere = set(declaration.symbols_in(stack([*others, *declaration.outputs.values()])))
    symbols = list(declaration.symbols)
    tape = Tape.record(vector(symbols), declaration.cost)
    found: dict[Symbol, set[int]] = {}
    for step, pressure in zip(tape.steps, _pressures(tape, *_signs(tape, symbols), [1])):
        if step[0] == "input":
            found.setdefault(symbols[step[1]], set()).update(pressure)
    return [min(found[s]) if len(found.get(s, ())) == 1 and s not in elsewhere else _EITHER for s in integrals]


def corners_of(declaration: Declaration) -> str:
    """A sentence on the corners that are left, for a message that no minimum was found."""
    parts = [
        declaration.cost,
        *(s.definition for s in declaration.symbols),
        *(c.expression for c in declaration.constraints),
    ]
    if (found := _tape_with_corners(declaration, stack(parts))) is None:
        return ""
    (tape, symbols), corners = found, list[str]()
    decided = _signs(tape, symbols)[0]

    def note(step: int, value: ca.SX) -> ca.SX:
        if tape.steps[step][0] in _CORNERS and decided[step] and len(corners) < 4:
            corners.append(str(value)[:80])
        return value

    tape.replay([symbol.sx for symbol in symbols], with_calls(tape.functions), note)
    return (
        f" It may lie on the corner of {listed(corners, 3)}. A corner becomes a slack variable only where it is convex "
        "and has a factor of known sign, as an unknown with lower=0 has. Else smooth it, as ca.sqrt(e**2 + 1e-6)."
    ) * bool(corners)
