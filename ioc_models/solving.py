"""`solve`: the direct problem, for chosen values of the unknowns."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ioc_models.data.columns import find_columns
from ioc_models.data.conditions import Conditions, table_of
from ioc_models.data.matching import matched_cells, unrecorded_matches
from ioc_models.declaration.model import Model
from ioc_models.declaration.record import Declaration
from ioc_models.declaration.text import are_alike
from ioc_models.errors import DataError, FitError, ModelError, listed
from ioc_models.inner.minima import solve_cold
from ioc_models.inner.solves import strictly, warm_solve
from ioc_models.outer.meshes import resolved
from ioc_models.problem.binding import at_neutral, batches_of, experiment_of, whole_batch
from ioc_models.problem.events import require_order
from ioc_models.problem.experiment import Experiment
from ioc_models.problem.unknowns import Unknowns
from ioc_models.record import entry_point
from ioc_models.result import Fit
from ioc_models.results.closed_loop import closed_loop
from ioc_models.results.solved import Solved, with_chosen_times, written
from ioc_models.transcription.mesh import Mesh
from ioc_solvers import Array

_TOLERANCE = 1e-6  # of a mesh that refines itself, in each signal's size
_BEFORE_POLISH = 1e-5  # of a Newton step, which leaves an error of about its square


def _settings(declaration: Declaration, values: object) -> dict[str, Array]:
    if isinstance(values, Fit):
        return values.verified.problem.unknowns.settings
    relative = [term.column for term in declaration.additive if term.needs_data]
    if relative:
        raise ModelError(
            f"The basis of {listed(relative)} is laid over the range of some data. Pass their Fit as the values."
        )
    return {term.column: np.array([0.0, 1.0, -1.0, 1.0]) for term in declaration.additive}


def _mesh(declaration: Declaration, values: object) -> Mesh | None:
    """A fit of this model says whether its agent holds the controls."""
    experiments = values.verified.problem.experiments if isinstance(values, Fit) else ()
    return next((e.direct.mesh for e in experiments if are_alike(e.direct.declaration, declaration)), None)


def _solved(experiment: Experiment, unknowns: Unknowns, values: Array, centres: Mapping[str, Array]) -> Solved:
    direct, index, ones = experiment.direct, unknowns.indices[0], np.ones(len(experiment.direct.owners))
    if direct.declaration.horizon:
        plans = whole_batch(0, direct, experiment.recording, index, unknowns.settings, {}, {})
        return closed_loop(experiment, at_neutral(plans, ones, centres), values)
    if direct.declaration.rests:  # the rest is what the conditions state, and is not read off a recording
        recording = experiment.recording
        stated = matched_cells(direct, recording) | np.isin(recording.columns, ["onset", "end"])
        experiment = replace(
            experiment, recording=replace(recording, values=np.where(stated, recording.values, np.nan))
        )
    batches, states = [], []
    for batch in batches_of(0, experiment, index, unknowns.settings, {}, {}):
        batch = at_neutral(batch, ones, centres)
        require_order(batch, batch.with_values(values))
        state = solve_cold(batch, batch.with_values(values), tolerance=_BEFORE_POLISH)
        if state.solved.all():
            # Only now are the variables' sizes known, which the tolerance should be relative to.
            batch = replace(batch, owner_scale=batch.sizes_of_owners(state.iterates.x, state.parameters))
            polished = warm_solve(batch, state, iterations=8)
            batch, state = resolved(batch, polished if polished.solved.all() else state, _TOLERANCE)
        batches.append(batch)
        states.append(strictly(batch, state))
    return Solved(experiment, batches, states)


@entry_point()
def solve(
    model: Model, values: Fit | Mapping[str, float] | pd.Series[float] | None = None, conditions: Conditions = None
) -> pd.DataFrame:
    """Solve the direct problem for chosen values, and return the conditions with every model column filled in.

    `conditions` holds the givens and whatever is matched: a table like the data, or one row per trial.
    """
    declaration = model.declaration()
    experiment = experiment_of(declaration, table_of(conditions, model)[0], _mesh(declaration, values), fitted=False)
    if lacking := unrecorded_matches(experiment.direct, experiment.recording):
        columns = listed(list(experiment.frame), 12)
        raise DataError(f"The conditions lack {listed(lacking)}, which m.match needs. They have {columns}.")
    unknowns = Unknowns([experiment], _settings(declaration, values))
    named: dict[Any, float] = dict(
        (values.values if isinstance(values, Fit) else {} if values is None else values).items()
    )
    chosen = unknowns.from_mapping(named, None)
    solved = _solved(experiment, unknowns, chosen, unknowns.settings if isinstance(values, Fit) else {})
    solved.require_minima()
    found = find_columns(experiment.frame.columns, declaration.names)
    wanted = {*found, *declaration.visible_columns}
    names = [name for name in declaration.columns if name in wanted]
    table = solved.columns(names)
    if np.isnan(table).all(axis=1).any() and declaration.transcription is None:
        rows = experiment.recording.named(np.flatnonzero(np.isnan(table).all(axis=1)))
        raise FitError(
            f"The direct problem has no strict minimum in {rows}: its cost is flat. Add a cost or a constraint."
        )
    return with_chosen_times(experiment, written(experiment, names, table))
