"""A tape run by NumPy across many rows at once, several times faster per row than CasADi's interpreter."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ioc_solvers.arrays import Array
from ioc_solvers.tape import Tape

_CHUNK = 2048  # rows at a time, so that the working values stay in the cache


def _twice(a: Array, out: Array) -> None:
    np.add(a, a, out)


def _if_else_zero(condition: Array, a: Array, out: Array) -> None:
    out[:] = np.where(condition != 0, a, 0.0)


_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("add", "exp", "log", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: getattr(np, name) for name in ("fabs", "sign", "fmin", "fmax", "hypot", "log1p", "expm1")},
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "inv": np.reciprocal,
    "pow": np.power,
    "constpow": np.power,
    "sq": np.square,
    "twice": _twice,
    "if_else_zero": _if_else_zero,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "not": np.logical_not,
}


class Vectorised:
    """Check `supports` first."""

    @staticmethod
    def supports(tape: Tape) -> bool:
        return all(step[0] in _OPERATIONS or step[0] in ("input", "const") for step in tape.steps)

    def __init__(self, tape: Tape, inputs: int) -> None:
        """Registers are the inputs, then the outputs, then scratch space. A negative one is a constant."""
        self._inputs, self._registers = inputs, inputs + len(tape.outputs)
        self._constants: list[Array] = []
        self._program: list[tuple[Callable[..., Any], int, int | None, int]] = []
        first_scratch, remaining = self._registers, tape.uses()
        destination = {step: inputs + position for position, step in enumerate(tape.outputs)}
        places: list[int] = []
        spare: list[int] = []
        for step, (name, *operands) in enumerate(tape.steps):
            if name == "const":
                self._constants.insert(0, np.array(operands[0]))
            if name in ("input", "const"):
                places.append(operands[0] if name == "input" else -len(self._constants))
                continue
            for operand in operands:
                remaining[operand] -= 1
                if not remaining[operand] and places[operand] >= first_scratch:
                    spare.append(places[operand])
            if step not in destination and not spare:
                spare.append(self._registers)
                self._registers += 1
            places.append(destination[step] if step in destination else spare.pop())
            second = places[operands[1]] if len(operands) > 1 else None
            self._program.append((_OPERATIONS[name], places[operands[0]], second, places[-1]))
        copies = [(places[step], inputs + k) for k, step in enumerate(tape.outputs) if places[step] != inputs + k]
        self._program += [(np.positive, source, None, target) for source, target in copies]

    @np.errstate(all="ignore")
    def __call__(self, inputs: list[Array], results: list[Array]) -> None:
        count = len(inputs[0])
        length = -(-count // -(-count // _CHUNK))
        work = np.empty((self._registers, length))
        registers = [*work, *self._constants]
        for first in range(0, count, length):
            rows, row = slice(min(first, count - length), min(first + length, count)), 0
            for values in inputs:
                work[row : row + values.shape[1]] = values[rows].T
                row += values.shape[1]
            for operation, a, b, out in self._program:
                if b is None:
                    operation(registers[a], out=registers[out])
                else:
                    operation(registers[a], registers[b], out=registers[out])
            for values in results:
                values[rows] = work[row : row + values.shape[1]].T
                row += values.shape[1]
