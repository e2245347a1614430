"""The orders of magnitude of unknowns in the dynamics that have no guess, such as a heat capacity in J/K."""

import numpy as np

from ioc_models.inverse.problem import Batch
from ioc_models.inverse.restrictions import Restrictions
from ioc_solvers import Array

_FACTORS = 10.0 ** np.array([0, 1.5, -1.5, 3, -3, 4.5, -4.5, 6, -6, 8, -8])
_SWEEPS, _TRIALS = 4, 8
_MOST_UNKNOWNS = 50


def with_plausible_magnitudes(batch: Batch, x: Array, values: Array, free: Array, restrictions: Restrictions) -> Array:
    """The same values, unless one step under them misses the recorded states by more than their whole spread.

    The integrator is then far from accurate, and a descent would end where its error happens to vanish.
    """
    direct = batch.direct
    if not (direct.shooting and 0 < free.sum() <= _MOST_UNKNOWNS):
        return values
    scales = {id(owner.sx): scale for owner, scale in zip(direct.owners, batch.owner_scale.tolist())}
    units = np.array([np.nan if row.inequality else scales.get(id(row.expression), np.nan) for row in direct.rows])
    recorded, some = ~np.isnan(units), slice(None, None, len(batch) // _TRIALS + 1)

    def miss(trying: Array) -> float:
        rows = batch.family.assembly.values(x[some], batch.with_values(trying)[some])[1]
        return float(np.nan_to_num(np.sqrt(np.mean((rows / units)[:, recorded] ** 2)), nan=np.inf, posinf=np.inf))

    if not recorded.any() or miss(values) < 1:
        return values
    for _ in range(_SWEEPS):
        before = values
        for position in np.flatnonzero(free):
            options = values * np.where(np.arange(len(values)) == position, _FACTORS[:, None], 1)
            misses = np.array([miss(option) if restrictions.allows(option) else np.inf for option in options])
            # The least change that does nearly as well, since frozen dynamics show nothing of their unknowns.
            values = options[np.argmax(misses <= 1.5 * misses.min())]
        if (values == before).all():
            break
    return values
