"""Factorisation of many symmetric matrices that share a structure, as one block-diagonal matrix.

A narrow band goes to LAPACK, and anything else to SuperLU. A few hubs, such as a free duration that stands in every
step, do not widen the band: they are stretched along it, or kept as a border.
"""

from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any

import casadi as ca
import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import splu

from ioc_solvers.arrays import Array, Scatter, finite
from ioc_solvers.cholesky import Bordered

# A band this narrow is worth using whatever it holds; a wider one only if it is not mostly empty.
_ALWAYS_BANDED = 48
_LEAST_FILL = 0.05
_MOST_HUBS = 8
_REFINEMENTS = 6


def _lu(matrix: Any, threshold: float) -> Any:
    """None if it is singular."""
    try:
        if threshold:
            return splu(matrix, "COLAMD", threshold)
        return splu(matrix, "NATURAL", 0.0, options={"SymmetricMode": True})
    except RuntimeError:
        return None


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

    @cached_property
    def _hubs(self) -> Array:
        """The few places without which the band is narrow, or none."""
        low, high, hubs = self._low, self._high, list[int]()
        far = high - low > _ALWAYS_BANDED
        while far.any() and len(hubs) < _MOST_HUBS:
            hubs.append(int(np.bincount(np.append(low[far], high[far])).argmax()))
            far &= (low != hubs[-1]) & (high != hubs[-1])
        return np.array([] if far.any() or self.size < 2 * _ALWAYS_BANDED else hubs, int)

    @cached_property
    def _split(self) -> tuple[Array, Array, Array]:
        """Each entry's two places when the hubs come last, the lower first, and each place's new number."""
        is_hub = np.isin(np.arange(self.size), self._hubs)
        renumbered = np.argsort(np.argsort(is_hub, kind="stable"))
        first, second = renumbered[self._low], renumbered[self._high]
        return np.minimum(first, second), np.maximum(first, second), renumbered

    @cached_property
    def _stretched(self) -> tuple[SymmetricStructure, Array]:
        """Each hub gets a copy for every piece of the band, and rows that hold those equal (Grcar's stretching).

        A border would need the rest to be regular, which it is not where the bounds leave only the duration free.
        """
        (low, high, renumbered), hubs = self._split, len(self._hubs)
        inner = self.size - hubs
        length = max(int((high - low)[high < inner].max(initial=0)), 4)
        pieces = -(-inner // length)
        copies, glue = inner + np.arange(pieces * hubs), inner + pieces * hubs + np.arange((pieces - 1) * hubs)
        high = np.where((high >= inner) & (low < inner), high + low // length * hubs, high)
        middles = length * (np.arange(pieces).repeat(hubs) + 0.5)
        order = np.argsort(np.concatenate([np.arange(inner), middles, middles[hubs:] - length / 2]), kind="stable")
        rows, columns = np.concatenate([low, copies[:-hubs], copies[hubs:]]), np.concatenate([high, glue, glue])
        return SymmetricStructure(rows, columns, order), renumbered[self._place]

    def _factor_stretched(self, values: Array) -> Callable[[Array], Array]:
        structure, places = self._stretched
        signs = np.repeat([1.0, -1.0], (len(structure._low) - values.shape[1]) // 2)
        solve = structure._factor_plain(np.hstack([values, np.broadcast_to(signs, (len(values), len(signs)))]))

        def solve_stretched(sides: Array) -> Array:
            padded = np.zeros((*sides.shape[:2], structure.size))
            padded[:, :, places] = sides
            return solve(padded).take(places, axis=2)

        return solve_stretched

    @cached_property
    def _sparse_places(self) -> Array:
        """In the order of approximate minimum degree, which puts dense rows last and so keeps them from filling in."""
        ends = np.append(self._low, self._high).tolist(), np.append(self._high, self._low).tolist()
        return np.argsort(ca.Sparsity.triplet(self.size, self.size, *ends).amd())

    def _sparse(self, values: Array) -> Any:
        offsets = np.arange(len(values))[:, None] * self.size
        low, high = ((offsets + self._sparse_places[ends]).ravel() for ends in (self._low, self._high))
        halves = (values * np.where(self._low == self._high, 0.5, 1.0)).ravel()
        places = (np.append(low, high), np.append(high, low))
        return sparse.csc_array((np.append(halves, halves), places), shape=(len(values) * self.size,) * 2)

    def factor(self, values: Array) -> Callable[[Array], Array]:
        """LU of matrices with distinct entries. The result solves for right sides of shape (batch, sides, size)."""
        return self._factor_stretched(values) if self._hubs.size else self._factor_plain(values)

    def _factor_plain(self, values: Array) -> Callable[[Array], Array]:
        count, size, width = len(values), self.size, self.bandwidth
        if size == 1:
            return lambda sides: sides / values[:, None, :]
        solve = self._factor_band(values) if self.banded else self._factor_sparse(values)

        def solve_batch(sides: Array) -> Array:
            sides = finite(sides) if width else sides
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
        """Pivots from the diagonal keep the factors sparse. Where refinement cannot mend that, rows are exchanged."""
        matrix, places = (
            self._sparse(values),
            (np.arange(len(values))[:, None] * self.size + self._sparse_places).ravel(),
        )
        factors = {threshold: cache(partial(_lu, matrix, threshold)) for threshold in (0.0, 0.01)}

        def solve(sides: Array) -> Array:
            ordered = np.empty_like(sides)
            ordered[places] = sides
            while factors:
                threshold, lu = next((key, factor()) for key, factor in factors.items())
                x, left = np.zeros_like(ordered), ordered
                for _ in range(_REFINEMENTS if lu else 0):
                    x += lu.solve(left)
                    left = ordered - matrix @ x
                    if threshold or (np.abs(left) <= 1e-14 * (np.abs(x) + np.abs(ordered)).max(axis=0)).all():
                        return x[places]
                del factors[threshold]
            return np.full_like(sides, np.nan)

        return solve

    def has_inertia(self, values: Array, negative: int) -> Array:
        """Which matrices have `negative` negative eigenvalues and the rest positive. Entries may repeat."""
        if self.size == 1:
            return np.asarray((values[:, 0] if values.shape[1] == 1 else values @ np.ones(values.shape[1])) > 0)
        if self.has_band and not negative:
            return self.bordered(values.copy()).factor()
        if (factors := _lu(self._sparse(values), 0.0)) is None:
            if len(values) == 1:
                return np.zeros(1, bool)
            return np.concatenate([self.has_inertia(half, negative) for half in np.array_split(values, 2)])
        # Without row exchanges LU is LDLᵀ, and D has the matrix's inertia.
        pivots = factors.U.diagonal()[factors.perm_c].reshape(len(values), self.size)
        symmetric = (factors.perm_r == factors.perm_c).reshape(len(values), self.size).all(axis=1)
        return np.asarray(symmetric & ((pivots < 0).sum(axis=1) == negative))

    @property
    def has_band(self) -> bool:
        """Whether it is a narrow band, once any hubs are taken out."""
        return self.banded or bool(self._hubs.size)

    @cached_property
    def hubs_last(self) -> Array | None:
        """The place of each index in a `bordered` matrix. None if that is the index itself."""
        places = self._split[2][self._place]
        return None if (places == np.arange(self.size)).all() else places

    @cached_property
    def _into_bordered(self) -> tuple[Scatter, int]:
        """The sum of the entries into the band and then the hubs' rows, and the band's height."""
        (low, high, _), inner = self._split, self.size - len(self._hubs)
        height = int((high - low)[high < inner].max(initial=0)) + 1
        places = np.where(high < inner, low * height + high - low, inner * height + (high - inner) * self.size + low)
        return Scatter(places, inner * height + len(self._hubs) * self.size), height

    def bordered(self, values: Array) -> Bordered:
        """Entries may repeat."""
        (scatter, height), count, hubs = self._into_bordered, len(values), len(self._hubs)
        bands, border = np.hsplit(scatter(values), [(self.size - hubs) * height])
        return Bordered(np.ascontiguousarray(bands).reshape(count, -1, height), border.reshape(count, hubs, self.size))
