"""Users' own losses, priors and restrictions, warm starts, and comparisons."""

import casadi as ca
import numpy as np
import pytest
from scipy import optimize

import ioc_models as ioc
from tests.models import SHARES, assert_recovers, shared_forces, squares

METHODS = [None, ioc.OneLevel(), ioc.Bilevel()]


def by_scipy(data, loss=np.square, penalty=lambda w: 0, constraints=(), noise=0.2):
    """The same fit from the closed form of `squares`."""

    def objective(w):
        predicted = data.to_numpy().sum(axis=1, keepdims=True) / w / (1 / w).sum()
        return loss((predicted - data.to_numpy()) / noise).sum() + penalty(w)

    constraints = constraints or [{"type": "eq", "fun": lambda w: w.sum() - 1}]
    result = optimize.minimize(
        lambda w: objective(w) / 100,
        [0.2, 0.3, 0.5],
        jac="3-point",
        method="SLSQP",
        bounds=[(0.01, 9)] * 3,
        constraints=constraints,
        tol=1e-14,
    )
    return dict(zip(SHARES, result.x))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("loss", "formula"),
    [
        (ioc.Huber(1.0), lambda r: np.where(abs(r) < 1, r**2, 2 * abs(r) - 1)),
        (lambda r: ca.log(1 + r**2), lambda r: np.log(1 + r**2)),
    ],
)
def test_robust_losses(method, loss, formula):
    data = shared_forces(40, noise=0.2)
    data.loc[:3, "c"] += 5
    fit = ioc.fit(squares(), data, method, noise=0.2, loss=loss)
    assert_recovers(fit, by_scipy(data, formula), 1e-5)
    assert abs(fit.estimates["c"] - 0.5) < 0.4 * abs(
        ioc.fit(squares(), data, ioc.OneLevel(), noise=0.2).estimates["c"] - 0.5
    )


@pytest.mark.parametrize("method", METHODS)
def test_prior_and_sparsity_penalty(method):
    m, data = squares(), shared_forces(noise=0.2)
    m.prior(m["a"], 0.3, 0.004)
    m.penalize(300 * ca.sqrt(m["b"] + 0.01))
    expected = by_scipy(data, penalty=lambda w: ((w[0] - 0.3) / 0.004) ** 2 + 300 * np.sqrt(w[1] + 0.01))
    assert_recovers(ioc.fit(m, data, method, noise=0.2), expected, 1e-5)


@pytest.mark.parametrize("method", [*METHODS, ioc.KKTResidual()])
def test_order_and_own_normalisation(method):
    m, data = squares(normalise=False), shared_forces(noise=0.2)
    m.subject_to([m["a"] >= m["b"], m["a"] ** 2 + m["b"] ** 2 + m["c"] ** 2 == 1])
    fit = ioc.fit(m, data, method, noise=0.2)
    assert fit.estimates["a"] == pytest.approx(fit.estimates["b"], rel=1e-6)
    assert np.linalg.norm(fit.estimates) == pytest.approx(1)
    if not isinstance(method, ioc.KKTResidual):
        constraints = [{"type": "eq", "fun": lambda w: [w @ w - 1, w[0] - w[1]]}]
        assert_recovers(fit, by_scipy(data, constraints=constraints), 1e-5)


@pytest.mark.parametrize("method", [*METHODS, ioc.KKTResidual()])
def test_weights_per_subject_beside_a_shared_exponent(method):
    m = ioc.Static()
    x = m.variable(["a", "b"], lower=0)
    m.subject_to(ca.sum1(x) == m.given("total"))
    m.minimize(m.weighted({"first": x[0] ** m.unknown("power", lower=1.1), "second": x[1] ** 2}, per="subject"))
    truth = {"power": 3, "first[ann]": 0.3, "second[ann]": 0.7, "first[bo]": 0.6, "second[bo]": 0.4}
    data = ioc.solve(m, truth, {"total": np.linspace(1, 5, 12), "subject": ["ann", "bo"] * 6})
    fit = ioc.fit(m, data, method)
    assert_recovers(fit, truth, 1e-5)
    with pytest.raises(ioc.DataError, match=r"first\[cy\]"):
        fit.predict(data.assign(subject="cy"))


def test_weights_that_vary_along_the_movement():
    m = ioc.Trajectory(ioc.Shooting(20), duration=2.0)
    q = m.path("q")
    m.match(m.at_start(q))
    costs = {"early": (1 - m.phase) * q**2, "late": m.time / 2 * q**2, "effort": m.der(q) ** 2}
    m.minimize(m.weighted({name: m.integral(cost) for name, cost in costs.items()}))
    truth = {"early": 0.1, "late": 0.6, "effort": 0.3}
    assert_recovers(ioc.fit(m, ioc.solve(m, truth, {"q": [1.0, -2.0]})), truth)


class Suboptimality:
    def formulate(self, trial):
        best = trial.trajectory()
        trial.require_optimal(best)
        trial.minimize(trial.cost(trial.observed) - trial.cost(best))


def test_own_formulation_gets_back_ends_and_verification(any_solver):
    fit = ioc.fit(
        squares(), shared_forces(), Suboptimality(), start={"a": 0.3, "b": 0.3, "c": 0.4}, solver=any_solver()
    )
    assert_recovers(fit, SHARES, 1e-5)


def test_own_formulation_with_inequalities_and_extra_variables():
    class LeastAbsoluteResidual:
        def formulate(self, trial):
            x, multipliers, bound = trial.trajectory(), trial.multipliers(), trial.variables(3, lower=0)
            residual = trial.stationarity(x, multipliers)
            trial.subject_to(
                [x == trial.observed, residual <= bound, -residual <= bound, trial.inequalities(x) <= 1e-6]
            )
            trial.minimize(ca.sum1(bound) + ca.sum1(trial.complementarity(x, multipliers)))

    m = ioc.Static()
    x = m.variable(list(SHARES), upper=[6, None, None])
    m.match(ca.sum1(x))
    m.minimize(m.weighted(dict(zip(SHARES, ca.vertsplit(x**2)))))
    data = ioc.solve(m, SHARES, shared_forces(10))
    assert 0 < (data["a"] > 6 - 1e-9).sum() < 10
    assert_recovers(ioc.fit(m, data, LeastAbsoluteResidual(), start={"a": 0.3, "b": 0.3, "c": 0.4}), SHARES, 1e-5)


def test_a_senseless_formulation_is_rejected():
    class Senseless:
        def formulate(self, trial):
            trial.minimize((trial.unknown("a") - 0.6) ** 2)

    with pytest.raises(ioc.FitError, match="times worse"):
        ioc.fit(squares(), shared_forces(noise=0.05), Senseless())


def test_a_subclass_is_fitted_by_its_own_formulation():
    class Unweighted(ioc.OneLevel):
        def formulate(self, trial):
            Suboptimality().formulate(trial)

    data = shared_forces(noise=0.4)
    methods = (Unweighted(), Suboptimality(), ioc.OneLevel())
    own, plain, inherited = (ioc.fit(squares(), data, method).values for method in methods)
    np.testing.assert_allclose(own, plain, rtol=1e-8)
    assert not np.allclose(own, inherited, rtol=1e-6)


def test_experiments_keep_relations_of_the_same_form():
    first, second = squares(), squares()
    first.subject_to(first["a"] >= 0.25)
    second.subject_to(second["b"] >= 0.35)
    fit = ioc.fit([(first, shared_forces()), (second, shared_forces(seed=1))])
    np.testing.assert_allclose(fit.values, [0.25, 0.35, 0.4], atol=1e-6)


def test_a_relation_that_does_not_bind_leaves_the_kkt_residual_alone():
    free, related, data = squares(), squares(), shared_forces(noise=0.3)
    related.subject_to(related["c"] >= related["a"])
    expected, found = (ioc.fit(m, data, ioc.KKTResidual()).values for m in (free, related))
    np.testing.assert_allclose(found, expected, rtol=1e-8)


@pytest.mark.parametrize("seed", range(3))
def test_an_absolute_loss_determines_prices_despite_outliers_and_bounds(seed):
    m = ioc.Static()
    power = m.variable(["p0", "p1", "p2"], lower=0, upper=[300, 120, 100])
    prices = ca.vertcat(20, m.unknown(["a1", "a2"], lower=0))
    m.subject_to(ca.sum1(power) == m.given("demand"))
    m.minimize(ca.dot(prices, power) + ca.dot(ca.DM([0.05, 0.12, 0.15]), power**2))
    random, truth = np.random.default_rng(seed), {"a1": 15, "a2": 40}
    data = ioc.solve(m, truth, {"demand": random.uniform(100, 500, 80)})
    data[["p0", "p1", "p2"]] += random.normal(0, 2, (80, 3))
    data.loc[:5, ["p1", "p2"]] += 120
    assert_recovers(ioc.fit(m, data, noise=2, loss=ca.fabs), truth, 0.03)
