"""Which minimum a cold solve reaches, against IPOPT, and the condensed step against LU."""

import numpy as np
import pandas as pd
import pytest

import ioc_models as ioc
from ioc_models import fitting
from ioc_models.inner.minima import costs_of
from ioc_models.inner.solves import by_solver, warm_solve
from ioc_models.problem.binding import at_neutral
from ioc_models.problem.inverse import InnerState
from ioc_solvers.filter_search import filter_search
from ioc_solvers.newton import system_at
from studies.benchmark.races import BOUNDED
from studies.problems import BOUNDED_CARTPOLE, CARTPOLE, QUADROTOR


def at_rest(problem, count):
    problem = problem.with_trials(count) if len(problem.starts) > 1 else problem
    job = fitting.prepare([(problem.model(), problem.simulate())], None, start=problem.truth, noise=1)
    batch, parameters = job.problem.batches[0], job.start.states[0].parameters
    batch = at_neutral(batch, batch.owner_scale, {})
    return batch, InnerState(parameters, batch.family.start(batch.observed), np.zeros(len(batch), bool))


@pytest.mark.parametrize("problem", [CARTPOLE, QUADROTOR, BOUNDED_CARTPOLE], ids=lambda problem: problem.name)
def test_the_filter_search_reaches_the_minimum_of_ipopt(problem):
    batch, start = at_rest(problem, 4)
    found, near = filter_search(batch.family, start.parameters, start.iterates.x)
    ours = costs_of(batch, warm_solve(batch, InnerState(start.parameters, found, start.solved)))
    trials = np.arange(len(batch))[:, None]
    theirs = [costs_of(batch.take(k), by_solver(batch, start.take(k), scaled=False)[0])[0] for k in trials]
    assert near.all()
    np.testing.assert_allclose(ours, theirs, rtol=1e-8)


def test_a_trial_has_the_same_minimum_in_any_table():
    starts = pd.DataFrame(np.random.default_rng(0).uniform(-0.6, 0.6, (24, 4)), columns=CARTPOLE.states)
    together = ioc.solve(CARTPOLE.model(), CARTPOLE.truth, starts)
    for trial in (0, 7, 23):
        alone = ioc.solve(CARTPOLE.model(), CARTPOLE.truth, starts.iloc[[trial]])
        np.testing.assert_allclose(together.loc[together["trial"] == trial, "q"], alone["q"], atol=1e-7)


@pytest.mark.parametrize("problem", [CARTPOLE, BOUNDED], ids=["free", "bounded"])
def test_an_instance_that_is_not_finite_leaves_the_others_alone(problem):
    batch, start = at_rest(problem, 3)
    x = start.iterates.x.copy()
    x[1] = np.nan
    clean, (found, near) = (filter_search(batch.family, start.parameters, each) for each in (start.iterates.x, x))
    assert near.tolist() == [True, False, True]
    np.testing.assert_allclose(found.x[near], clean[0].x[near], atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_the_condensed_step_is_that_of_the_full_system(seed):
    batch, start = at_rest(BOUNDED_CARTPOLE, 1)
    random, active = np.random.default_rng(seed), start.iterates.active
    system = system_at(batch.family, batch.scale, start.parameters, start.iterates)
    condensed, shift = system.condensed(active), random.uniform(0.1, 1, 1)
    residual = random.normal(size=system.equation_factor.shape) / system.equation_factor
    assert condensed.factor(shift)
    by_lu = system.factor(active, shift)(residual[:, None])[:, 0] / system.solution_scale
    step = system.step_by(condensed, active, residual) / system.solution_scale
    np.testing.assert_allclose(step, by_lu, atol=1e-6 * np.abs(by_lu).max())
