import casadi as ca
import numpy as np
import pandas as pd
import pytest

import ioc_models as ioc
from ioc_models import fitting
from ioc_models.inner.sensitivity import missing_curvature, sensitivity, summed
from ioc_models.inner.solves import solve_all
from studies import arms, muscles
from studies.problems import BOUNDED_CARTPOLE, CAR
from tests.models import SHARES, approaches, point_mass, shared_forces, squares


def at_values(model, data, values):
    job = fitting.prepare([(model, data)], None, start=values, noise=1)
    return job.problem, solve_all(job.problem, job.start)


def jacobian(problem, point):
    return sensitivity(problem, problem.batches[0], point.states[0]).jacobian


def test_zero_multiplier():
    m = ioc.Static()
    x, y = m.variable("x", lower=-5), m.variable("y")
    m.subject_to(y == x)
    m.minimize((x - m.unknown("p")) ** 2)
    np.testing.assert_allclose(jacobian(*at_values(m, pd.DataFrame({"x": [0.0], "y": 0.0}), {"p": 0})).ravel(), [1, 1])


def test_inactive_bounds():
    m = ioc.Static()
    x = m.variable(["x1", "x2"], lower=0)
    m.subject_to(ca.sum1(x) == 1)
    m.minimize(m.unknown("w") * x[0] ** 2 + x[1] ** 2)
    found = jacobian(*at_values(m, pd.DataFrame({"x1": [0.5], "x2": 0.5}), {"w": 1}))
    np.testing.assert_allclose(found.ravel(), [-0.25, 0.25])


def _muscles():
    model = ioc.library.muscle_sharing(muscles.MUSCLES, muscles.JOINTS, exponent="free")
    return model, muscles.random_rows(10), muscles.WEIGHTS | {"exponent": 2.5}


@pytest.mark.parametrize(
    "case",
    [
        lambda: (CAR.model(), CAR.simulate(), CAR.truth),
        lambda: (BOUNDED_CARTPOLE.model(), BOUNDED_CARTPOLE.simulate(), BOUNDED_CARTPOLE.truth),
        lambda: (point_mass(), approaches(2), {"w": 4}),
        lambda: (arms.two_bar(transcription=ioc.BSplinePath(4)), None, {"shoulder": 0.4, "elbow": 0.6}),
        _muscles,
    ],
)
def test_against_finite_differences(case):
    model, conditions, values = case()
    problem, point = at_values(model, ioc.solve(model, values, conditions), values)
    for k, column in enumerate(jacobian(problem, point).T):
        step = 1e-6 * np.eye(len(point.values))[k]
        ahead, behind = (
            solve_all(problem, problem.moved(point, point.values + sign * step)).states[0] for sign in (1, -1)
        )
        difference = (problem.batches[0].residuals(ahead) - problem.batches[0].residuals(behind)).ravel() / 2e-6
        np.testing.assert_allclose(column, difference, atol=1e-5 * np.abs(column).max())


def test_missing_curvature_completes_the_hessian():
    problem, point = at_values(squares(normalise=False), shared_forces(12, 0.5), SHARES)

    def gradient(values):
        return summed(problem, solve_all(problem, problem.moved(point, values)))[0].gradient

    expected = [(gradient(point.values + step) - gradient(point.values - step)) / 2e-6 for step in 1e-6 * np.eye(3)]
    missing = np.array(expected) - summed(problem, point)[0].gram
    np.testing.assert_allclose(missing_curvature(problem, point), missing, atol=1e-3 * np.abs(missing).max())
