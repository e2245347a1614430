"""Cholesky factors of many matrices that are a band, with a few dense rows as a border."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from ioc_solvers.arrays import Array, finite


@dataclass(frozen=True, eq=False)
class Bordered:
    """`bands` is by matrix, column and distance below the diagonal. `border` holds the last rows, up to the diagonal.

    `factor` leaves the band's factor L, and the border's rows under L⁻¹ beside its Schur complement's inverse.
    """

    bands: Array
    border: Array

    def __getitem__(self, matrices: Array) -> Bordered:
        return Bordered(self.bands[matrices], self.border[matrices])

    def __setitem__(self, matrices: Array, others: Bordered) -> None:
        self.bands[matrices], self.border[matrices] = others.bands, others.border

    def _by_triangle(self, sides: Array, trans: str = "N") -> Array:
        """Sides are by matrix, side and row."""
        columns = sides.transpose(1, 0, 2).reshape(sides.shape[1], -1).T
        solution = lapack.dtbtrs(self.bands.reshape(-1, self.bands.shape[2]).T, columns, uplo="L", trans=trans)[0]
        return np.asarray(solution.T.reshape(sides.shape[1], len(sides), -1).transpose(1, 0, 2))

    def factor(self, shift: Array | float = 0.0) -> Array:
        """In place, with `shift` times the identity added. Which matrices are positive definite."""
        (count, size, height), hubs = self.bands.shape, self.border.shape[1]
        self.bands[:, :, 0] += np.reshape(shift, (-1, 1))
        definite, first = np.ones(count, bool), 0
        while first < count and (
            stopped := lapack.dpbtrf(self.bands[first:].reshape(-1, height).T, lower=1, overwrite_ab=1)[1]
        ):
            first += (stopped - 1) // size + 1
            definite[first - 1] = False
        if not (hubs and definite.any()):
            return definite
        self.bands[~definite], self.border[~definite] = np.eye(1, height), 0.0
        halves = self.border[:, :, :size] = self._by_triangle(self.border[:, :, :size])
        corner = self.border[:, :, size:] + np.reshape(shift, (-1, 1, 1)) * np.eye(hubs)
        curvatures, axes = np.linalg.eigh(np.nan_to_num(corner - halves @ halves.mT), "L")
        self.border[:, :, size:] = axes / np.where(curvatures > 0, curvatures, 1)[:, None] @ axes.mT
        return np.asarray(definite & (curvatures[:, 0] > 0))

    def solve(self, sides: Array) -> Array:
        """One side for each matrix, with the border's entries last."""
        sides, size = finite(sides), self.bands.shape[1]
        if not self.border.shape[1]:
            solution = lapack.dpbtrs(self.bands.reshape(-1, self.bands.shape[2]).T, sides.reshape(-1, 1), lower=1)[0]
            return np.asarray(solution.reshape(sides.shape))
        halves, half = self.border[:, :, :size], self._by_triangle(sides[:, None, :size])
        last = (sides[:, None, size:] - half @ halves.mT) @ self.border[:, :, size:]
        return np.concatenate([self._by_triangle(half - last @ halves, "T"), last], axis=2)[:, 0]
