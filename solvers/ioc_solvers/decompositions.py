"""Decompositions of small dense matrices. LAPACK is called directly, since NumPy's checks take longer than the work."""

import numpy as np
from scipy.linalg import lapack

from ioc_solvers.arrays import Array, positive_or

_MANY_ROWS = 50


def eigh(matrix: Array) -> tuple[Array, Array]:
    """Rising eigenvalues of a symmetric matrix, and their vectors as columns."""
    values, vectors, failure = lapack.dsyevd(matrix) if matrix.size else (np.zeros(0), matrix, 0)
    if failure:
        raise np.linalg.LinAlgError("The eigenvalues did not converge.")
    return values, vectors


def svd(matrix: Array, *, full: bool = False) -> tuple[Array, Array, Array]:
    if not matrix.size:
        return np.linalg.svd(matrix, full)
    left, singular, right, failure = lapack.dgesdd(matrix, full_matrices=full)
    if failure:
        raise np.linalg.LinAlgError("The singular values did not converge.")
    return left, singular, right


def triangular(table: Array) -> Array:
    """R of a QR factorisation, square. It keeps the digits that a Gram matrix would lose."""
    width = table.shape[1]
    triangle = np.zeros((width, width))
    if not np.isfinite(table.sum()):
        return triangle + np.nan
    if table.size:
        triangle[: len(table)] = lapack.dgeqrf(table, lwork=64 * width)[0][:width]
    return triangle * (np.arange(width) >= np.arange(width)[:, None])


def combined(factors: list[Array]) -> Array:
    """One square factor whose Gram matrix is the sum of theirs."""
    stacked = np.vstack(factors)
    return stacked if len(factors) == 1 and stacked.shape[0] == stacked.shape[1] else triangular(stacked)


def null_space(matrix: Array, tolerance: float = 1e-10) -> tuple[Array, Array]:
    """An orthonormal basis of the null space, and the pseudo-inverse."""
    if not matrix.size:
        return np.eye(matrix.shape[1]), np.zeros(matrix.shape[::-1])
    left, singular, right = svd(matrix, full=len(matrix) < matrix.shape[1])
    rank = int((singular > tolerance * singular[0]).sum())
    return right[rank:].T, (right[:rank].T / singular[:rank]) @ left[:, :rank].T


def unit_rows(matrix: Array) -> tuple[Array, Array]:
    """The rows at length one, and their lengths."""
    lengths = positive_or(np.sqrt(np.einsum("ij,ij->i", matrix, matrix)))
    return matrix / lengths[:, None], lengths


def row_inverse(matrix: Array) -> Array:
    """A pseudo-inverse whose rank does not depend on the lengths of the rows."""
    rows, lengths = unit_rows(matrix)
    return np.asarray(null_space(rows, 1e-11)[1] / lengths)


def free_directions(normals: Array) -> Array:
    """An orthonormal basis of what is perpendicular to rows of any length."""
    if not normals.size:
        return np.eye(normals.shape[1])
    if len(normals) > _MANY_ROWS and np.count_nonzero(normals, axis=0).max() < 2:
        # Rows that share no entry, as the sums of many subjects' weights, are taken one at a time.
        basis, kept = np.eye(normals.shape[1]), np.ones(normals.shape[1], bool)
        for row in normals[normals.any(axis=1)]:
            own = np.flatnonzero(row)
            basis[own[:, None], own[1:]], kept[own[0]] = free_directions(row[None, own]), False
        return basis[:, kept]
    _, singular, right = svd(unit_rows(normals)[0], full=len(normals) < normals.shape[1])
    return np.asarray(right[np.count_nonzero(singular > 1e-10 * singular[0]) :].T)
