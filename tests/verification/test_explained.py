"""Whether a fit is said to leave only noise."""

import casadi as ca
import numpy as np
import pandas as pd
import pytest

import ioc_models as ioc
from tests.models import approaches, point_mass, shared_forces, squares
from tests.transcription.test_continuous_time import swing, swung


def explained(model, data, **options):
    return ioc.fit(model, data, ioc.Search(budget=1), **options).diagnostics.explained


def test_white_noise_is_nearly_always_explained():
    models = point_mass(estimate=True), squares()
    verdicts = [explained(models[0], approaches(noise=0.02, seed=seed), noise=0.02) for seed in range(25)]
    verdicts += [explained(models[1], shared_forces(60, 0.1, seed)) for seed in range(25)]
    assert sum(verdicts) >= 48


@pytest.mark.parametrize("frequency", [6, 20])
def test_a_smooth_misfit_of_about_the_noises_size_is_found(frequency):
    model, verdicts = point_mass(estimate=True), []
    for seed in range(10):
        data = approaches(noise=0.02, seed=seed)
        verdicts.append(explained(model, data.assign(x=data["x"] + 0.045 * np.sin(frequency * data["time"]))))
    assert sum(verdicts) <= 1


def test_more_than_the_stated_noise_is_unexplained():
    fit = ioc.fit(squares(), shared_forces(60, 0.2), noise=0.1)
    assert "unexplained" in str(fit).splitlines()[0]
    assert not ioc.compare(squares(), shared_forces(60, 0.2), noise=0.1)["explained"][0]


def test_a_static_misfit_shows_among_rows_with_similar_conditions():
    m = ioc.Static()
    m.minimize((m.variable("x") - m.unknown("gain") * ca.sum1(m.given(["s", "t"]))) ** 2)
    s, t, noise = np.random.default_rng(0).normal(size=(3, 80))
    assert explained(m, pd.DataFrame({"s": s, "t": t, "x": s + t + 0.1 * noise}))
    assert not explained(m, pd.DataFrame({"s": s, "t": t, "x": s + 1.3 * t + 0.1 * noise}))


@pytest.mark.parametrize("limited", [lambda v: ca.sumsqr(v), lambda v: v[0] * v[1]])
def test_an_active_limit_whose_gradient_vanishes_at_rest_is_determined(limited):
    m = ioc.Trajectory(ioc.Shooting(25), duration=4.0)
    x, u = m.state(["x", "y", "vx", "vy"]), m.control(["ax", "ay"])
    m.dynamics(x, ca.vertcat(x[2:], u))
    m.match(m.at_start(x))
    m.subject_to(limited(x[2:]) <= m.unknown("top", lower=0))
    m.minimize(m.integral(m.unknown("w", lower=0) * ca.sumsqr(x[:2]) + ca.sumsqr(u)))
    starts = {"x": [-3, -4, -2.5, -5, -0.3], "y": [-2, -3, -3, -1.5, -0.2], "vx": 0.0, "vy": 0.0}
    np.testing.assert_allclose(ioc.fit(m, ioc.solve(m, {"top": 1.2, "w": 2}, starts)).estimates, [1.2, 2])


def test_noise_that_is_not_in_proportion_to_the_spreads_is_still_noise():
    m, columns, explained = swing(), ["angle", "speed", "torque"], 0
    clean = swung(starts=np.linspace(0.9, 2.5, 8))
    for seed in range(20):
        noise = np.random.default_rng(seed).normal(0, 0.03, (len(clean), 3))
        explained += ioc.fit(m, clean.assign(**(clean[columns] + noise))).diagnostics.explained
    assert explained >= 18


@pytest.mark.parametrize("seed", range(4))
def test_noise_on_a_bound_is_noise(seed):
    random, m = np.random.default_rng(seed), ioc.Static()
    m.minimize((m.variable("x", 3, 50) - m.unknown("gain") * m.given("s")) ** 2)
    s = random.uniform(-20, 50, 300)
    data = pd.DataFrame({"s": s, "x": np.clip(2 * s, 3, 50) + random.normal(0, 1, 300)})
    assert ioc.fit(m, data).diagnostics.explained


def test_a_prediction_towards_a_limit_that_was_never_reached_is_flagged():
    m, s = ioc.Static(), np.linspace(1, 5, 30)
    m.minimize((m.variable("x", upper=m.unknown("cap", lower=0)) - m.unknown("gain") * m.given("s")) ** 2)
    fit = ioc.fit(m, pd.DataFrame({"s": s, "x": 2 * s}))
    assert "outside" not in fit.predict({"s": s}).attrs
    with pytest.warns(ioc.TrustWarning, match="row 1, where"):
        assert fit.predict({"s": [4.0, 5.5]}).attrs["outside"] == [1]


def test_shares_that_the_data_leave_open_are_not_given():
    m = ioc.Static()
    x = m.variable("x")
    m.minimize(m.weighted({"a": x**2, "again": x**2, "miss": (x - m.given("s")) ** 2}))
    shares = ioc.fit(m, pd.DataFrame({"s": [1.0, 2, 3], "x": [0.5, 1, 1.5]})).shares
    assert shares.isna().tolist() == [True, True, False] and shares["miss"] == pytest.approx(0.5)


@pytest.mark.parametrize("seed", range(4))
def test_noise_on_the_vertices_of_a_linear_program_is_noise(seed):
    random, m = np.random.default_rng(seed), ioc.Static()
    m.minimize((m.unknown("cost", lower=0) - m.given("price")) * m.variable("x", 0, 50))
    price = random.uniform(1, 5, 600)
    data = pd.DataFrame({"price": price, "x": 50 * (price > 4) + random.normal(0, 1, 600)})
    assert ioc.fit(m, data).diagnostics.explained
