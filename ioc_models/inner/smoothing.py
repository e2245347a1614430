"""Direct problems with a tether to their recordings and a barrier on their inequalities.

The tether holds each trial in the basin of its recording, and lets the model's own optimality fill in what is hidden.
The barrier rounds off the kinks where the active set changes. Both are relative to the size of the cost.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from ioc_models.problem.inverse import Batch, InnerState
from ioc_solvers import Array, Assembly, Family
from ioc_solvers.arrays import positive_or
from ioc_solvers.interior import Smoothing, Tether, on_active_set

_OVERSHOOT = 1.1  # so that the limit has some slack


def _with_room_for(batch: Batch, keys: Array) -> Family:
    """The batch's family, with these entries in its Hessian. Each is column · size + row."""
    family, size = batch.direct.family, batch.direct.family.size
    assembly = family.assembly
    extra = np.setdiff1d(keys, assembly.hessian.columns * size + assembly.hessian.rows)
    if not extra.size:
        return family
    return batch.direct.once(
        ("tethered", batch.direct, extra.tobytes()),
        lambda: replace(family, assembly=Assembly(assembly.patterns, size, assembly.row_count, extra=extra)),
    )


def _tether(batch: Batch, state: InnerState, strength: float) -> tuple[Family, Tether]:
    """Half the mean squared residual in spreads, with the recorded columns linearised at this state."""
    x, size = state.iterates.x, batch.direct.family.size
    totals = np.bincount(batch.recording.trial, ((batch.inverse_noise * batch.spread) ** 2).sum(axis=1))
    roots = np.sqrt(strength / positive_or(totals))[batch.cell_trial]
    jacobian = sparse.diags_array(roots * batch.inverse_noise.ravel()) @ batch.sampler.jacobian(x, state.parameters)
    gram = sparse.triu(jacobian.T @ jacobian, format="coo")
    keys = gram.col.astype(int) % size * size + gram.row % size
    family = _with_room_for(batch, keys)
    entries = family.assembly.hessian
    hessian = np.zeros((len(batch), len(entries.rows)))
    hessian[gram.row // size, np.searchsorted(entries.columns * size + entries.rows, keys)] = gram.data
    return family, Tether(x, ((roots * batch.residuals(state).ravel()) @ jacobian).reshape(x.shape), hessian)


def _cost_sizes(batch: Batch, state: InnerState) -> tuple[float, Array]:
    """How much the cost changes over one spread of every variable: without its weights, and for each unit of them."""
    assembly, parameters = batch.direct.family.assembly, state.parameters
    x = batch.direct.family.inside(state.iterates.x, batch.scale)
    weights = batch.direct.roles.linear & np.array([symbol.lower >= 0 for symbol in batch.direct.unknowns], bool)
    terms = assembly.by_parameters(x, parameters, np.zeros_like(state.iterates.multipliers), batch.moving)
    terms = np.nan_to_num(terms[:, : batch.shared, : assembly.size]) * weights[:, None]
    rest = assembly.derivatives(x, parameters).gradient - np.einsum("tk,tkn->tn", parameters[:, : batch.shared], terms)
    fixed, sizes = float((np.abs(np.nan_to_num(rest)) @ batch.scale).mean()), (np.abs(terms) @ batch.scale).mean(axis=0)
    return fixed if (fixed + parameters[:, : batch.shared] @ sizes).min() > 0 else 1.0, sizes


def smoothed(batch: Batch, state: InnerState, tether: float, barrier: float) -> Batch:
    """`barrier` is for all inequalities together. The result is a batch whose direct solves are the smoothed ones."""
    family, pull = _tether(batch, state, tether) if tether else (batch.direct.family, None)
    each = barrier / max(int(family.inequality.sum()), 1)
    return batch.with_smoothing(Smoothing(family, pull, each, *_cost_sizes(batch, state)))


def unsmoothed(batch: Batch, state: InnerState) -> InnerState:
    """A smoothed batch's solutions as a start on the active set."""
    assert batch.smoothing and state.last
    iterates = on_active_set(batch.smoothing, state.parameters, state.last, state.iterates)
    parameters, assembly = state.parameters, batch.direct.family.assembly
    if batch.estimated and batch.family.has_inequalities:
        # An estimate that breaks a limit becomes the value that its match gave way to.
        slopes = assembly.by_parameters(iterates.x, parameters, iterates.multipliers, batch.moving)[
            :, batch.estimates, assembly.size :
        ]
        rows, parameters = assembly.values(iterates.x, parameters)[1] * ~batch.family.inequality, parameters.copy()
        parameters[:, batch.estimates] -= (
            np.nan_to_num(np.einsum("ter,tr->te", slopes, rows) / (slopes**2).sum(axis=2)) * _OVERSHOOT
        )
    return InnerState(batch.with_allowed_estimates(parameters), iterates, np.zeros(len(batch), bool))
