"""Smoothed direct problems, against closed forms and finite differences."""

import numpy as np
import pandas as pd
import pytest

import ioc_models as ioc
from ioc_models import fitting
from ioc_models.inner.sensitivity import sensitivity
from ioc_models.inner.smoothing import smoothed
from ioc_models.inner.solves import warm_solve
from ioc_models.outer.continuation import exact_solution
from ioc_models.problem.inverse import Point
from studies.problems import BOUNDED_CARTPOLE, noisy
from studies.scoreboard.__main__ import exact_recordings
from studies.scoreboard.problem import problems

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def started(model, data, values):
    job = fitting.prepare([(model, data)], None, start=values, noise=1)
    return job.problem, job.problem.batches[0], job.start.states[0]


@pytest.mark.parametrize("centre", [-1.0, 0.0, 2.0])
def test_the_barrier_has_its_closed_form(centre):
    m = ioc.Static()
    x = m.variable("x", lower=0)
    m.minimize((x - m.unknown("centre")) ** 2)
    _, batch, state = started(m, pd.DataFrame({"x": [0.5, 1.5]}), {"centre": centre})
    smooth = smoothed(batch, state, 0.0, 0.01)
    barrier = 0.01 * smooth.smoothing.fixed_size
    found = warm_solve(smooth, state, 1e-10).iterates.x
    np.testing.assert_allclose(found, (centre + np.sqrt(centre**2 + 2 * barrier)) / 2, atol=1e-5)


def test_a_tether_takes_each_row_to_the_well_of_its_recording():
    m = ioc.Static()
    x = m.variable("x")
    m.minimize((x**2 - 1) ** 2 + m.unknown("tilt") * x)
    _, batch, state = started(m, pd.DataFrame({"x": [-0.9, 1.1]}), {"tilt": 0.3})
    smooth = smoothed(batch, state, 1e3, 0.0)
    swapped = state.take(np.array([1, 0]))
    np.testing.assert_allclose(warm_solve(smooth, swapped).iterates.x.ravel(), [-0.9, 1.1], atol=5e-3)


def _cartpole():
    return (
        BOUNDED_CARTPOLE.model(),
        noisy(BOUNDED_CARTPOLE.simulate(), BOUNDED_CARTPOLE.columns, 0.02, 0),
        BOUNDED_CARTPOLE.truth,
    )


def _known(name):
    truth, clean = exact_recordings("known", name, 0)
    return problems("known")[name].declare(), clean, truth


@pytest.mark.parametrize("case", [_cartpole, lambda: _known("bowl"), lambda: _known("dispatch")])
@pytest.mark.parametrize(("tether", "barrier"), [(0.0, 1e-3), (3.0, 1e-2)])
def test_sensitivities_agree_with_finite_differences(case, tether, barrier, monkeypatch):
    # How far rows give is scaled afresh in every solve, so it is no function of the unknowns to differentiate.
    monkeypatch.setattr("ioc_solvers.interior._GIVE", 0.0)
    monkeypatch.setattr("ioc_solvers.interior._RELAXATION", 0.0)
    model, data, values = case()
    problem, batch, start = started(model, data, values)
    smooth, values = smoothed(batch, start, tether, barrier), problem.unknowns.named(values)
    state = warm_solve(smooth, warm_solve(smooth, start, 1e-3, 200), 1e-9)
    assert state.solved.all()
    for k, column in enumerate(sensitivity(problem, smooth, state).jacobian.T):
        step = 1e-5 * values * (np.arange(len(values)) == k)
        ends = [
            warm_solve(smooth, problem.moved(Point(values, [state]), values + s * step).states[0], 1e-10)
            for s in (1, -1)
        ]
        expected = (smooth.residuals(ends[0]) - smooth.residuals(ends[1])).ravel() / (2 * step[k])
        np.testing.assert_allclose(column, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("seed", range(3))
def test_a_bang_bang_problem_ends_on_the_active_set_that_ipopt_found(seed):
    truth, clean = exact_recordings("known", "race_car", seed)
    problem = problems("known")["race_car"]
    _, batch, start = started(problem.declare(), problem.noisy(clean, np.random.default_rng(seed)), truth)
    state = exact_solution(batch, start)
    assert state.solved.all()
    speeds = batch.sampler.values(state.iterates.x, state.parameters)[:, batch.recording.columns.index("speed")]
    # The truth switches between the nodes of this fixed grid.
    np.testing.assert_allclose(speeds, clean["speed"], atol=0.02)
