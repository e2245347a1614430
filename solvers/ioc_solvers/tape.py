"""An SX expression graph as a flat list of instructions, to store or to replay in other arithmetic."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import casadi as ca

UNARY = (
    *("neg", "exp", "log", "sqrt", "sq", "twice", "inv", "log1p", "expm1", "erf", "erfinv"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("not", "floor", "ceil", "fabs", "sign"),
)
BINARY = (
    *("add", "sub", "mul", "div", "pow", "constpow", "fmod", "remainder", "atan2", "hypot"),
    *("lt", "le", "eq", "ne", "and", "or", "copysign", "if_else_zero", "fmin", "fmax"),
)
_CODES: dict[str, int] = {name: getattr(ca, f"OP_{name.upper()}") for name in UNARY + BINARY}
_NAMES = {code: name for name, code in _CODES.items()}


def _sx_operation(name: str) -> Callable[..., ca.SX]:
    build: Callable[..., ca.SX] = ca.SX.unary if name in UNARY else ca.SX.binary
    return lambda *operands: build(_CODES[name], *operands)


SX_ARITHMETIC: dict[str, Callable[..., Any]] = {"const": ca.SX, **{name: _sx_operation(name) for name in _CODES}}


def with_calls(functions: Sequence[ca.Function]) -> dict[str, Callable[..., Any]]:
    """The SX arithmetic of a tape that calls these functions. The entries of one call share it."""
    arithmetic, made = dict(SX_ARITHMETIC), dict[tuple[int, ...], list[ca.SX]]()

    def entry(number: int, position: int, *operands: ca.SX) -> ca.SX:
        function, key = functions[number], (number, *(operand.element_hash() for operand in operands))
        if key not in made:
            ends = list(accumulate(map(function.nnz_in, range(function.n_in())), initial=0))
            inputs = [ca.SX(function.sparsity_in(k), ca.vcat(operands[a:b])) for k, (a, b) in enumerate(pairwise(ends))]
            made[key] = [value for output in function.call(inputs) for value in ca.vertsplit(output.nz[:])]
        return made[key][position]

    for number, function in enumerate(functions):
        arithmetic |= {f"call {number} {k}": partial(entry, number, k) for k in range(function.nnz_out())}
    return arithmetic


class UnsupportedOperationError(ValueError):
    """The graph holds an operation that a tape, or the arithmetic that replays it, does not have."""


@dataclass(frozen=True)
class Tape:
    """Each step is `("input", position)`, `("const", value)` or an operation with the steps that it reads.

    Entry j of a call of the k-th of `functions` is the operation "call k j".
    """

    steps: Sequence[Sequence[Any]]
    outputs: Sequence[int]
    functions: Sequence[ca.Function] = ()

    @classmethod
    def record(cls, inputs: ca.SX, outputs: ca.SX) -> Tape:
        return cls.of(ca.Function("tape", [inputs], [ca.densify(outputs)]))

    @classmethod
    def of(cls, function: ca.Function) -> Tape:
        """The nonzeros of all inputs count as one vector, and so do those of all outputs."""
        first_in = list(accumulate((function.nnz_in(k) for k in range(function.n_in())), initial=0))
        first_out = list(accumulate((function.nnz_out(k) for k in range(function.n_out())), initial=0))
        steps: list[tuple[Any, ...]] = []
        holder: dict[int, int] = {}  # CasADi reuses its work slots; a tape gives each value its own step
        results = [0] * first_out[-1]
        called: dict[int, ca.Function] = {}
        nodes = None
        for k in range(function.n_instructions()):
            code, reads = function.instruction_id(k), function.instruction_input(k)
            writes = function.instruction_output(k)
            if code == ca.OP_OUTPUT:
                results[first_out[writes[0]] + writes[1]] = holder[reads[0]]
                continue
            if code == ca.OP_CALL:
                nodes = function.instructions_sx() if nodes is None else nodes
                other = nodes[k].which_function()
                called.setdefault(hash(other), other)
                operands = [holder[slot] for slot in reads]
                for entry, slot in enumerate(writes):
                    steps.append((f"call {list(called).index(hash(other))} {entry}", *operands))
                    holder[slot] = len(steps) - 1
                continue
            if code == ca.OP_INPUT:
                steps.append(("input", first_in[reads[0]] + reads[1]))
            elif code == ca.OP_CONST:
                steps.append(("const", function.instruction_constant(k)))
            elif code in _NAMES:
                steps.append((_NAMES[code], *(holder[slot] for slot in reads)))
            else:
                raise UnsupportedOperationError("an operation that is no arithmetic")
            holder[writes[0]] = len(steps) - 1
        return cls(steps, results, list(called.values()))

    def without_repeats(self) -> Tape:
        """With each distinct step once. Differentiation repeats many."""
        distinct: dict[tuple[Any, ...], int] = {}
        places: list[int] = []
        for step in self.steps:
            key = tuple(step) if step[0] in ("input", "const") else (step[0], *[places[k] for k in step[1:]])
            places.append(distinct.setdefault(key, len(distinct)))
        return Tape(list(distinct), [places[output] for output in self.outputs], self.functions)

    def uses(self) -> list[int]:
        """How often each step's value is read."""
        counts = [0] * len(self.steps)
        for name, *operands in self.steps:
            if name not in ("input", "const"):
                for operand in operands:
                    counts[operand] += 1
        for output in self.outputs:
            counts[output] += 1
        return counts

    def replay(
        self,
        inputs: Sequence[Any],
        arithmetic: Mapping[str, Callable[..., Any]],
        keep: Callable[[int, Any], Any] | None = None,
    ) -> list[Any]:
        """Evaluate the outputs. `keep(step, value)` may replace each computed value, for example by a name."""
        values: list[Any] = []
        for name, *operands in self.steps:
            if name == "input":
                values.append(inputs[operands[0]])
            elif name == "const":
                values.append(arithmetic[name](float(operands[0])))
            elif name in arithmetic:
                value = arithmetic[name](*[values[operand] for operand in operands])
                values.append(keep(len(values), value) if keep else value)
            else:
                raise UnsupportedOperationError("a call to a function" if name.startswith("call") else name)
        return [values[output] for output in self.outputs]
