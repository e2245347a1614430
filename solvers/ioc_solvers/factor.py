"""Factorisation of many symmetric matrices that share a structure, as one block-diagonal matrix.

A narrow band goes to LAPACK, and anything else to SuperLU.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import splu

from ioc_solvers.arrays import Array, Scatter

# A band this narrow is worth using whatever it holds; a wider one only if it is not mostly empty.
_ALWAYS_BANDED = 48
_LEAST_FILL = 0.05


class SymmetricStructure:
    """Each entry stands for itself and its mirror image. `order` lists the indices so that the band is narrow."""

    def __init__(self, rows: Array, columns: Array, order: Array) -> None:
        self.size = len(order)
        self._order = order
        self._place = np.empty_like(order)
        self._place[order] = np.arange(self.size)
        first, second = self._place[rows], self._place[columns]
        self._low, self._high = np.minimum(first, second), np.maximum(first, second)
        self.bandwidth = int((self._high - self._low).max(initial=0))
        self.banded = self.bandwidth <= _ALWAYS_BANDED or len(rows) > _LEAST_FILL * self.bandwidth * self.size
        self._lower_band: Scatter | None = None

    def _sparse(self, values: Array) -> Any:
        offsets = np.arange(len(values))[:, None] * self.size
        low, high = (offsets + self._low).ravel(), (offsets + self._high).ravel()
        halves = (values * np.where(self._low == self._high, 0.5, 1.0)).ravel()
        places = (np.append(low, high), np.append(high, low))
        return sparse.csc_array((np.append(halves, halves), places), shape=(len(values) * self.size,) * 2)

    def factor(self, values: Array) -> Callable[[Array], Array]:
        """LU of matrices with distinct entries. The result solves for right sides of shape (batch, sides, size)."""
        count, size, width = len(values), self.size, self.bandwidth
        if size == 1:
            return lambda sides: sides / values[:, None, :]
        solve = self._factor_band(values) if self.banded else self._factor_sparse(values)

        def solve_batch(sides: Array) -> Array:
            # One NaN would spread through the band to its neighbours in the batch.
            sides = sides if width == 0 or np.isfinite(sides.sum()) else np.nan_to_num(sides, posinf=0, neginf=0)
            stacked = sides.transpose(1, 0, 2).take(self._order, axis=2).reshape(sides.shape[1], count * size)
            solution = solve(stacked.T).T if stacked.size else stacked
            return solution.reshape(sides.shape[1], count, size).take(self._place, axis=2).transpose(1, 0, 2)

        return solve_batch

    @cached_property
    def _band_places(self) -> tuple[Array, Array]:
        height, middle, offset = 3 * self.bandwidth + 1, 2 * self.bandwidth, self._high - self._low
        return self._low * height + middle + offset, self._high * height + middle - offset

    def _factor_band(self, values: Array) -> Callable[[Array], Array]:
        width = self.bandwidth
        height = 3 * width + 1
        band = np.zeros((len(values), self.size * height))
        band[:, self._band_places[0]] = band[:, self._band_places[1]] = values
        factors, pivots, singular = lapack.dgbtrf(band.reshape(-1, height).T, width, width, overwrite_ab=1)
        if singular:
            diagonal = factors[2 * width]
            diagonal[diagonal == 0] = 1e-14
        return lambda sides: lapack.dgbtrs(factors, width, width, sides, pivots, overwrite_b=1)[0]

    def _factor_sparse(self, values: Array) -> Callable[[Array], Array]:
        try:
            return splu(self._sparse(values), permc_spec="COLAMD", diag_pivot_thresh=0.01).solve
        except RuntimeError:
            return lambda sides: np.full_like(sides, np.nan)

    def has_inertia(self, values: Array, negative: int) -> Array:
        """Which matrices have `negative` negative eigenvalues and the rest positive. Entries may repeat."""
        if self.size == 1:
            return np.asarray((values[:, 0] if values.shape[1] == 1 else values @ np.ones(values.shape[1])) > 0)
        if self.banded and not negative:
            return self._has_cholesky(values)
        try:
            factors = splu(self._sparse(values), "COLAMD", diag_pivot_thresh=0.0, options={"SymmetricMode": True})
        except RuntimeError:
            if len(values) == 1:
                return np.zeros(1, bool)
            return np.concatenate([self.has_inertia(half, negative) for half in np.array_split(values, 2)])
        # Without row exchanges LU is LDLᵀ, and D has the matrix's inertia.
        pivots = factors.U.diagonal()[factors.perm_c].reshape(len(values), self.size)
        symmetric = (factors.perm_r == factors.perm_c).reshape(len(values), self.size).all(axis=1)
        return np.asarray(symmetric & ((pivots < 0).sum(axis=1) == negative))

    def _has_cholesky(self, values: Array) -> Array:
        height = self.bandwidth + 1
        if self._lower_band is None:
            self._lower_band = Scatter(self._low * height + self._high - self._low, self.size * height)
        band = np.array(self._lower_band(values)).reshape(-1, height)
        definite = np.ones(len(values), bool)
        first = 0
        while first < len(values):
            stopped = lapack.dpbtrf(band[first * self.size :].T, lower=1, overwrite_ab=1)[1]
            if not stopped:
                break
            first += (stopped - 1) // self.size + 1
            definite[first - 1] = False
        return definite
