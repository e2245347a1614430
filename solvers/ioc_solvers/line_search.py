"""Backtracking on the l1 merit function, for every instance of a family at once."""

from collections.abc import Callable

import numpy as np

from ioc_solvers.arrays import Array, largest
from ioc_solvers.kkt import KktSystem

_SHORTENINGS, _FACTOR, _ARMIJO = 25, 0.4, 1e-4


def backtrack(
    system: KktSystem,
    multipliers: Array,
    here: tuple[Array, Array],
    rise: Array,
    reached: Callable[[Array, Array], tuple[Array, Array]],
    lengths: Array,
    pending: Array,
    trusted: Array,
) -> Array:
    """Shortens the `pending` steps, to zero where none will do. A trusted step only has to reach finite values.

    `here` and `reached(instances, lengths)` are costs and each row's violation. `rise` is the cost's slope.
    """
    magnitudes = np.abs(multipliers) / system.multiplier_scale
    penalties = (1.1 * magnitudes + 0.05 * largest(magnitudes)[:, None] + 1e-8) * system.multiplier_scale
    paid = np.einsum("ij,ij->i", here[1], penalties)
    # Negative curvature across the constraints can make the cost rise faster than the multipliers pay for.
    factors = np.where((rise > 0.95 * paid) & (paid > 0), 1.5 * rise / paid, 1.0)
    penalties, paid = penalties * factors[:, None], paid * factors
    merit, slope, lengths = here[0] + paid, np.minimum(rise - paid, 0), lengths.copy()
    for _ in range(_SHORTENINGS):
        if not pending.size:
            return lengths
        cost, violation = reached(pending, lengths[pending])
        gain = merit[pending] - cost - np.einsum("ij,ij->i", violation, penalties[pending])
        enough = gain >= -_ARMIJO * lengths[pending] * slope[pending] - 1e-14 * np.abs(cost)
        pending = pending[~(np.isfinite(gain) & (enough | trusted[pending]))]
        lengths[pending] *= _FACTOR
    lengths[pending] = 0.0
    return lengths
