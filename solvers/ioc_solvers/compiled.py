"""Evaluation of one SX function on many rows of NumPy data, without copies."""

from collections.abc import Sequence

import casadi as ca
import numpy as np

from ioc_solvers import interrupts
from ioc_solvers.arrays import Array

# Building a map takes time in proportion to its length, so long inputs reuse one of this length.
_LONGEST_MAP = 512


class Compiled:
    """Row i of each result holds the nonzeros of that output at row i of the inputs."""

    def __init__(self, inputs: Sequence[ca.SX], outputs: Sequence[ca.SX]) -> None:
        self.function = ca.Function("kernel", list(inputs), list(outputs))
        self._sizes = [output.nnz() for output in outputs]
        self._maps = {1: self.function}

    def __call__(self, *inputs: Array) -> list[Array]:
        interrupts.check()
        count = len(inputs[0])
        arguments = [np.ascontiguousarray(values, dtype=float) for values in inputs]
        results = [np.empty((count, size)) for size in self._sizes]
        for first in range(0, count, _LONGEST_MAP):
            length = min(_LONGEST_MAP, count - first)
            if length not in self._maps:
                self._maps[length] = self.function.map(length)
            buffer, evaluate = self._maps[length].buffer()
            for position, values in enumerate(arguments):
                if values.size:
                    buffer.set_arg(position, values[first : first + length].data)
            for position, values in enumerate(results):
                if values.size:
                    buffer.set_res(position, values[first : first + length].data)
            evaluate()
        return results


def entries(matrix: ca.SX) -> tuple[Array, Array]:
    """The row and column of each nonzero, in storage order."""
    rows, columns = matrix.sparsity().get_triplet()
    return np.array(rows, dtype=int), np.array(columns, dtype=int)
