"""Evaluation of one SX function on many rows of NumPy data, without copies."""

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
_VECTORISED_FROM = {True: 800, False: 4000}


class Compiled:
    """Row i of each result holds the nonzeros of that output at row i of the inputs."""

    def __init__(self, inputs: Sequence[ca.SX], outputs: Sequence[ca.SX], *, often: bool = False) -> None:
        self.function = ca.Function("kernel", list(inputs), list(outputs))
        self._vectorised_from = _VECTORISED_FROM[often]
        self._sizes = [output.nnz() for output in outputs]
        self._idle: dict[int, list[Any]] = {}  # a buffer is taken out while it is in use, which threads need

    def __call__(self, *inputs: Array) -> list[Array]:
        interrupts.check()
        count = len(inputs[0])
        results = [np.empty((count, size)) for size in self._sizes]
        if count >= self._vectorised_from and self._vectorised:
            self._vectorised(list(inputs), results)
            return results
        arguments = [np.ascontiguousarray(values, dtype=float) for values in inputs]
        if 0 < count <= _LONGEST_MAP:
            self._interpret(arguments, results)
            return results
        for first in range(0, count, _LONGEST_MAP):
            rows = slice(first, first + _LONGEST_MAP)
            self._interpret([values[rows] for values in arguments], [values[rows] for values in results])
        return results

    def _interpret(self, arguments: list[Array], results: list[Array]) -> None:
        length = len(arguments[0])
        idle = self._idle.setdefault(length, [])
        try:
            buffer, evaluate = idle.pop()
        except IndexError:
            buffer, evaluate = (self.function.map(length) if length > 1 else self.function).buffer()
        for position, values in enumerate(arguments):
            if values.size:
                buffer.set_arg(position, values.data)
        for position, values in enumerate(results):
            if values.size:
                buffer.set_res(position, values.data)
        evaluate()
        idle.append((buffer, evaluate))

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
