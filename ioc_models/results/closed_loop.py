"""A receding-horizon agent run without disturbances: each plan starts where the first step of the last one led."""

import numpy as np

from ioc_models.data.plans import started_states
from ioc_models.inner.minima import solve_cold
from ioc_models.inner.solves import solve_batch, strictly
from ioc_models.problem.experiment import Experiment
from ioc_models.problem.inverse import Batch, InnerState
from ioc_models.results.solved import Solved
from ioc_models.transcription.shooting import ShootingLayout
from ioc_solvers import Array


def closed_loop(experiment: Experiment, plans: Batch, values: Array, *, thorough: bool = True) -> Solved:
    """`plans` holds every plan of the experiment, at the model's neutral guess. A trial ends at a plan that fails."""
    direct, states = plans.direct, started_states(plans.direct.declaration)
    assert isinstance(direct.layout, ShootingLayout)
    following = direct.layout.steps[0, -len(states) :][[direct.owners.index(state) for state in states]]
    parameters, origins = plans.with_values(values).copy(), slice(plans.shared, plans.shared + len(states))
    goes_on = np.append(np.diff(experiment.sources) == 0, False)
    now = np.flatnonzero(np.roll(~goes_on, 1))
    batch = plans.take(now)
    batches, solutions = [], []
    state = solve_cold(batch, parameters[now], refuse=thorough)
    while True:
        batches.append(batch)
        solutions.append(state := strictly(batch, state))
        going = np.flatnonzero(goes_on[now] & state.solved)
        if not going.size:
            return Solved(experiment, batches, solutions)
        now, last = now[going] + 1, state.iterates[going]
        parameters[now, origins], batch = last.x[:, following], plans.take(now)
        state = solve_batch(batch, InnerState(parameters[now], last, np.zeros(len(now), bool)), thorough=thorough)
