"""Tables that are read off the fitted trajectories."""

import numpy as np
import pandas as pd

from ioc_models.errors import ModelError
from ioc_models.transcription.paths import Legendre, PathLayout
from ioc_models.verification.verdict import Verified


def shares_of(verified: Verified) -> "pd.Series[float]":
    problem, point = verified.problem, verified.shown
    weights = problem.unknowns.linear.copy()
    for form in problem.unknowns.free_forms:
        weights[form.positions] = False
    parts, totals = np.zeros((2, len(weights)))
    for batch, state in zip(problem.batches, point.states):
        cost = batch.family.assembly.values(state.iterates.x, state.parameters)[0]
        for k in np.flatnonzero(weights[batch.index[0]]):
            without = state.parameters.copy()
            without[:, k] = 0
            owner = np.broadcast_to(batch.index[:, k], len(batch))
            parts += np.bincount(owner, cost - batch.family.assembly.values(state.iterates.x, without)[0], len(parts))
            totals += np.bincount(owner, cost, len(parts))
    shares = pd.Series(parts, problem.unknowns.names, name="share") / totals
    return shares.rename("share")[weights]


def coefficients_of(verified: Verified) -> pd.DataFrame:
    parts = []
    for batch, state in zip(verified.problem.batches, verified.shown.states):
        layout = batch.direct.layout
        if not (isinstance(layout, PathLayout) and isinstance(layout.basis, Legendre)):
            raise ModelError("Only a model under ioc.PolynomialPath has coefficients.")
        paths, size = [owner.name for owner in batch.direct.owners if owner.kind == "path"], layout.basis.size
        table = batch.direct.coefficients(state.iterates.x, state.parameters)[:, : len(paths) * size].reshape(-1, size)
        index = pd.MultiIndex.from_product([batch.recording.labels, paths], names=["trial", "path"])
        parts.append(pd.DataFrame(table @ layout.basis.to_powers(), index))
    return pd.concat(parts)
