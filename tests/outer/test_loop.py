"""The outer loop on toy objectives."""

import numpy as np
import pytest
from scipy.optimize import least_squares

from ioc_models.outer.loop import Stop, Tolerances, descend
from ioc_models.problem.quadratic import Quadratic
from ioc_models.problem.restrictions import Restrictions
from ioc_models.problem.unknowns import ScaleGroup
from ioc_solvers.interrupts import TimeLimitError

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
TIGHT = Tolerances(relative=1e-12, absolute=1e-24)


class Residuals:
    """Derivatives are by complex steps. Outside `exists` there is no loss."""

    def __init__(self, function, exists=lambda values: True):
        self.function, self.exists, self.tried = function, exists, []

    def quadratic(self, here):
        jacobian = np.array([np.imag(self.function(here + 1e-30j * axis)) / 1e-30 for axis in np.eye(len(here))]).T
        residuals = np.array(self.function(here))
        return Quadratic(residuals @ residuals, jacobian.T @ jacobian, residuals @ jacobian, np.zeros(len(here)))

    def move(self, here, step):
        self.tried.append(values := step.values * step.factors)
        return values, np.sum(np.square(self.function(values))) if self.exists(values) else np.inf


def bounds(count, lower=-np.inf, upper=np.inf):
    nothing = np.zeros(0)
    return Restrictions(
        *np.broadcast_arrays(lower, upper, np.zeros(count))[:2],
        np.zeros((0, count)),
        nothing,
        nothing,
        nothing.astype(str),
        None,
        nothing > 0,
    )


def run(objective, start, restrictions=None, tolerances=TIGHT, **options):
    start = np.array(start, float)
    return descend(objective, start, start, restrictions or bounds(len(start)), tolerances, **options)


def rosenbrock(p):
    return [10 * (p[1] - p[0] ** 2), 1 - p[0]]


def test_a_curved_valley():
    result = run(Residuals(rosenbrock), [-1.2, 1])
    assert result.stop is Stop.CONVERGED
    np.testing.assert_allclose(result.values, 1, rtol=1e-9)


@pytest.mark.parametrize("seed", range(8))
def test_bounded_fits_agree_with_scipy(seed):
    random = np.random.default_rng(seed)
    design, target = random.normal(size=(12, 4)), random.normal(size=12)

    def function(p):
        return design @ (p + 0.1 * p**3) - target

    result = run(Residuals(function), np.full(4, 0.3), bounds(4, 0.0, 0.4))
    expected = least_squares(function, np.full(4, 0.3), bounds=(0, 0.4), xtol=1e-14, ftol=1e-14, gtol=1e-14)
    np.testing.assert_allclose(result.values, expected.x, atol=1e-5)


@pytest.mark.parametrize("truth", [(1e-7, 3e5), (2e6, 1e-4), (5e3, 5e8)])
def test_positive_unknowns_cross_many_orders_of_magnitude(truth):
    objective = Residuals(lambda p: [np.log(p[0] / truth[0]), np.log(p[0] * p[1] / np.prod(truth))])
    result = run(objective, [1, 1], bounds(2, 0.0))
    np.testing.assert_allclose(result.values, truth, rtol=1e-8)
    assert result.iterations < 25


def test_a_bound_at_which_there_is_no_loss_is_never_reached():
    result = run(Residuals(lambda p: [1 / p[0] - 1e5], lambda p: p[0] > 0), [1], bounds(1, 0.0))
    assert result.values == pytest.approx(1e-5)


def test_a_free_common_factor_stays_on_its_simplex():
    simplex = bounds(3, 0.0).with_rows("simplex", np.ones((1, 3)), 1.0, 1.0)
    objective = Residuals(lambda p: [p[1] / p[0] - 20, p[2] / p[0] - 0.01])
    result = run(objective, [1 / 3] * 3, simplex, groups=[ScaleGroup(np.arange(3), simplex=True, conic=True)])
    np.testing.assert_allclose(result.values, np.array([1, 20, 0.01]) / 21.01, rtol=1e-8)
    np.testing.assert_allclose(np.sum(objective.tried, axis=1), 1)


def test_an_unknown_that_runs_off_for_nothing_is_held():
    objective = Residuals(lambda p: [1 + 1e-2 / p[0], p[1] - 2])
    result = run(objective, [1, 1], bounds(2, 0.0), Tolerances(1e-14, 0, negligible=1e-4))
    assert result.settled
    assert result.values[0] < 1e6
    assert result.values[1] == pytest.approx(2)


def test_it_names_why_it_stopped():
    assert run(Residuals(rosenbrock), [-1.2, 1], tolerances=Tolerances(0, 0, iterations=2)).stop is Stop.ITERATIONS
    assert run(Residuals(lambda p: [np.sqrt(p[0] - 2)]), [1]).stop is Stop.UNDEFINED
    assert run(Residuals(lambda p: [p[0] - 5], lambda p: False), [1], tolerances=Tolerances(0, 0)).stop in (
        Stop.STUCK,
        Stop.EDGE,
    )
    edge = run(
        Residuals(lambda p: [p[0] - 5], lambda p: p[0] < 2), [1], tolerances=Tolerances(1e-9, 0, negligible=1e-3)
    )
    assert (edge.stop, edge.values[0]) == (Stop.EDGE, pytest.approx(2, abs=0.01))
    kink = run(
        Residuals(lambda p: [1 + p[0] * np.sign(p[0].real)]), [0.7], tolerances=Tolerances(1e-9, 0, at_kink=1e-6)
    )
    assert (kink.stop, kink.values[0]) == (Stop.KINK, pytest.approx(0, abs=1e-4))


def test_it_joins_a_known_minimum_early():
    objective = Residuals(lambda p: [*rosenbrock(p), p[0] * p[1] - 3])
    known = run(objective, [-1.2, 1])
    again = run(objective, [2, 2], known=known)
    assert (again.stop, again.here is known.here) == (Stop.KNOWN, True)
    assert again.iterations < run(objective, [2, 2]).iterations


def test_at_the_time_limit_it_keeps_its_last_point():
    def exists(_):
        if len(objective.tried) > 4:
            raise TimeLimitError
        return True

    objective = Residuals(rosenbrock, exists)
    result = run(objective, [-1.2, 1])
    assert result.stop is Stop.TIME
    assert result.loss == pytest.approx(np.sum(np.square(rosenbrock(result.values))))
    assert result.loss < 24.2
