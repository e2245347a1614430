"""Array types and the batched sums that assembly is made of."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]

# Once glibc has freed a block this large, it reuses smaller ones and no longer faults in fresh pages for each. That
# saves a fifth of the time on large batches. The block is never touched, so it costs no memory.
np.empty(31 << 20, np.uint8)


class Scatter:
    """Adds column k of a batch of values to column `index[k]` of a batch of sums."""

    def __init__(self, index: Array, size: int) -> None:
        self.index = self._of_batch = index
        self.size = size
        self._identity = index.size == size and bool((index == np.arange(size)).all())
        self._overlaps = not self._identity and bool(index.size) and int(np.bincount(index).max()) > 1

    def __call__(self, values: Array) -> Array:
        count = len(values)
        if self._identity:
            return values
        if not self._overlaps:
            sums = np.zeros((count, self.size))
            sums[:, self.index] = values
            return sums
        if len(index := self._of_batch) < values.size:
            index = self._of_batch = (np.arange(count)[:, None] * self.size + self.index).ravel()
        return np.bincount(index[: values.size], values.ravel(), count * self.size).reshape(count, self.size)


def join(blocks: list[Array], count: int) -> Array:
    """Place blocks side by side, each flattened to `count` rows."""
    if len(blocks) == 1:
        return blocks[0].reshape(count, -1)
    return np.concatenate([block.reshape(count, -1) for block in blocks], axis=1) if blocks else np.zeros((count, 0))


def flat_index(blocks: list[Array]) -> Array:
    """One integer vector from index arrays of any shape."""
    return blocks[0].ravel() if len(blocks) == 1 else np.concatenate([np.zeros(0, int), *blocks], axis=None)


def largest(values: Array) -> Array:
    """The largest magnitude in each row; zero where there are no columns."""
    if values.shape[1] < 2:
        return np.abs(values[:, 0]) if values.shape[1] else np.zeros(len(values))
    magnitudes = np.abs(values)
    if values.shape[1] < 8:
        # NumPy reduces short rows one at a time, which is far slower than reducing across them.
        return np.asarray(np.ascontiguousarray(magnitudes.T).max(axis=0))
    return np.asarray(magnitudes.max(axis=1))


def finite(sides: Array) -> Array:
    """One NaN would spread through a band to its neighbours in the batch."""
    return sides if np.isfinite(sides.sum()) else np.nan_to_num(sides, posinf=0, neginf=0)


def or_infinity(loss: Any) -> float:
    """A loss that is NaN is worse than any other."""
    return np.inf if np.isnan(loss) else float(loss)


def positive_or(values: Array, fallback: Array | float = 1.0) -> Array:
    """Replace the entries that cannot serve as a scale."""
    return np.where((values > 1e-150) & (values < 1e150), values, fallback)


def whole_turns(angles: Array) -> Array:
    """The nearest multiples of 2π."""
    return np.asarray(2 * np.pi * np.round(angles / (2 * np.pi)))


def connected(links: Array) -> list[Array]:
    """The sets of indices that a symmetric boolean matrix ties together."""
    labels = np.arange(len(links))
    while True:
        lowest = np.minimum(labels, np.where(links, labels, len(links)).min(axis=1, initial=len(links)))
        if (lowest == labels).all():
            return [np.flatnonzero(labels == label) for label in sorted(set(labels.tolist()))]
        labels = lowest[lowest]
