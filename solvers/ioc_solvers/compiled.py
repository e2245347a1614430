"""Evaluation of one SX function on many rows of NumPy data."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np

from ioc_solvers import interrupts
from ioc_solvers.arrays import Array
from ioc_solvers.tape import Tape, UnsupportedOperationError
from ioc_solvers.vectorised import Vectorised

_LONGEST_MAP = 320  # a longer one would take long to build
# From these many rows NumPy is worth recording a tape, for a function that is called often and for any other.
# The choice depends on the rows alone, since the two may differ in the last bit.
_VECTORISED_FROM = {True: 400, False: 4000}


class _Bound:
    """A function mapped over rows, with memory of its own. Copying to it is quicker than pointing it elsewhere."""

    def __init__(self, function: ca.Function, length: int, widths: list[int], sizes: list[int]) -> None:
        self._buffer: Any  # its stubs ask for a size, which the binding takes from the memory
        self._buffer, self.evaluate = (function.map(length) if length > 1 else function).buffer()
        self.arguments, self.results = ([np.empty((length, size)) for size in each] for each in (widths, sizes))
        for point, memories in ((self._buffer.set_arg, self.arguments), (self._buffer.set_res, self.results)):
            for position, memory in enumerate(memories):
                if memory.size:
                    point(position, memory.data)


class Compiled:
    """Row i of each result holds the nonzeros of that output at row i of the inputs."""

    def __init__(self, inputs: Sequence[ca.SX], outputs: Sequence[ca.SX], *, often: bool = False) -> None:
        self.function = ca.Function("kernel", list(inputs), list(outputs))
        self._vectorised_from = _VECTORISED_FROM[often]
        self._widths, self._sizes = [symbols.nnz() for symbols in inputs], [output.nnz() for output in outputs]
        self._idle: dict[int, list[_Bound]] = {}  # each is taken out while it is in use, which threads need

    def __call__(self, *inputs: Array) -> list[Array]:
        interrupts.check()
        count = len(inputs[0])
        if 0 < count <= _LONGEST_MAP:
            return self._interpret(inputs)
        results = [np.empty((count, size)) for size in self._sizes]
        if count >= self._vectorised_from and self._vectorised:
            self._vectorised(list(inputs), results)
            return results
        for first in range(0, count, _LONGEST_MAP):
            rows = slice(first, first + _LONGEST_MAP)
            for values, part in zip(results, self._interpret([values[rows] for values in inputs])):
                values[rows] = part
        return results

    def _interpret(self, inputs: Sequence[Array]) -> list[Array]:
        length = len(inputs[0])
        idle = self._idle.setdefault(length, [])
        try:
            bound = idle.pop()
        except IndexError:
            bound = _Bound(self.function, length, self._widths, self._sizes)
        for memory, values in zip(bound.arguments, inputs):
            memory[...] = values
        bound.evaluate()
        results = [memory.copy() for memory in bound.results]
        idle.append(bound)
        return results

    @cached_property
    def _vectorised(self) -> Vectorised | None:
        try:
            tape = Tape.of(self.function).without_repeats()
        except UnsupportedOperationError:
            return None
        return Vectorised(tape, self.function.nnz_in()) if Vectorised.supports(tape) else None


def dense(matrix: ca.SX) -> ca.SX:
    """Asking first is twenty times faster than a call that has nothing to do."""
    return matrix if matrix.is_dense() else ca.densify(matrix)


def entries(matrix: ca.SX) -> tuple[Array, Array]:
    """The row and column of each nonzero, in storage order."""
    rows, columns = matrix.sparsity().get_triplet()
    return np.array(rows, dtype=int), np.array(columns, dtype=int)
