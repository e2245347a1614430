"""The default fit, with no guess, on problems whose obvious start misleads it."""

import casadi as ca
import numpy as np
import pandas as pd
import pytest

import ioc_models as ioc
from studies.problems import noisy


def positive(m, *names):
    return [m.unknown(name, lower=0) for name in names]


def tank():
    m = ioc.Trajectory(ioc.Shooting(20), duration=600.0)
    heat, power = m.state("heat"), m.control("power", lower=0)
    capacity, leak, price, most = positive(m, "capacity", "leak", "price", "most")
    m.dynamics(heat, power / capacity - leak * (heat - 20))
    m.match(m.at_start(heat), estimate=True)
    m.subject_to(power <= most)
    m.minimize(m.integral((heat - 60) ** 2 + price * power**2))
    return m, {"capacity": 1e4, "leak": 8e-4, "price": 1e-4, "most": 2000}, {"heat": [17.0, 26, 38, 45]}


def cruise():
    m = ioc.Trajectory(ioc.Shooting(20), duration=30.0)
    speed, force = m.state("speed"), m.control("force")
    mass, drag, price, wanted, most = positive(m, "mass", "drag", "price", "wanted", "most")
    m.dynamics(speed, (force - drag * speed**2) / mass)
    m.match(m.at_start(speed), estimate=True)
    m.subject_to(force * speed <= most)
    m.minimize(m.integral((speed - wanted) ** 2 + price * force**2))
    return m, {"mass": 1400, "drag": 0.4, "price": 1e-5, "wanted": 30, "most": 5e4}, {"speed": [4.0, 10, 16, 24]}


def saving():
    m = ioc.Trajectory(ioc.Shooting(20), duration=20.0)
    wealth, spent = m.state("wealth"), m.control("spent", lower=0.01, guess=1)
    impatience, aversion, bequest, credit = positive(m, "impatience", "aversion", "bequest", "credit")
    m.dynamics(wealth, 0.03 * wealth + m.given("pay") * (1 + 0.05 * m.time) - spent)
    m.match(m.at_start(wealth), estimate=True)
    m.subject_to(wealth >= -credit)
    m.minimize(m.integral(ca.exp(-impatience * m.time) * spent**-aversion / aversion) - bequest * m.at_end(wealth))
    truth = {"impatience": 0.06, "aversion": 1, "bequest": 0.08, "credit": 1}
    return m, truth, {"wealth": [0.3, 0.9, 3.2, 2.3, 0.4], "pay": [1.05, 1.08, 0.83, 1.29, 0.79]}


def detour():
    m = ioc.Trajectory(ioc.BSplinePath(6), duration=2.0)
    q, (radius, haste), centre = m.path(["x", "y"]), positive(m, "radius", "haste"), m.unknown(["cx", "cy"])
    m.subject_to([m.at_start(q) == ca.vertcat(0, m.given("first")), m.at_end(q) == ca.vertcat(6, m.given("last"))])
    m.subject_to([m.at_start(m.der(q)) == 0, m.at_end(m.der(q)) == 0, ca.sumsqr(q - centre) >= radius**2])
    m.minimize(m.integral(haste * ca.sumsqr(m.der(q)) + ca.sumsqr(m.der(q, 2))))
    ends = pd.DataFrame({"trial": range(4), "first": [0.6, -0.9, 1.0, -0.2], "last": [-0.3, -0.5, 1.2, 0.2]})
    times = pd.DataFrame({"time": np.linspace(0, 2, 30)})
    return m, {"radius": 1, "haste": 5, "cx": 3, "cy": 0.3}, ends.merge(times, how="cross")


def balancing():
    m = ioc.Trajectory(ioc.Shooting(20), duration=2.0)
    x, u = m.state(["q", "v"]), m.control("u")
    spring, drag, gain = (m.unknown(name) for name in ("spring", "drag", "gain"))
    m.dynamics(x, ca.vertcat(x[1], gain * u - spring * x[0] - drag * x[1]))
    m.match(m.at_start(x), estimate=True)
    m.minimize(m.integral(m.unknown("w", lower=0) * x[0] ** 2 + u**2))
    return m, {"spring": -9, "drag": 0.5, "gain": -0.014, "w": 1e6}, {"q": [0.03, -0.05, 0.09], "v": [0.1, 0.2, -0.1]}


def motor():
    m = ioc.Trajectory(ioc.Shooting(25), duration=0.1)
    x, volts = m.state(["amps", "spin"]), m.control("volts")
    ohms, henries, flux, inertia, price = positive(m, "ohms", "henries", "flux", "inertia", "price")
    m.dynamics(x, ca.vertcat((volts - ohms * x[0] - flux * x[1]) / henries, flux * x[0] / inertia))
    m.match(m.at_start(x), estimate=True)
    m.minimize(m.integral((x[1] - 300) ** 2 + price * volts**2))
    truth = {"ohms": 1.2, "henries": 8e-3, "flux": 0.05, "inertia": 5e-5, "price": 60}
    return m, truth, {"amps": [-1.6, -1.0, 1.2, 0.3], "spin": [20.0, 90, 100, 30]}


def prudence():
    m = ioc.Static()
    x, (aversion, discount) = m.variable(["now", "later"]), positive(m, "aversion", "discount")
    m.subject_to(x[0] + x[1] / m.given("growth") == m.given("income"))
    m.minimize(ca.exp(-aversion * x[0]) + discount * ca.exp(-aversion * x[1]))
    rows = np.random.default_rng(0).uniform([0.8, 1e4], [2, 3e4], (40, 2))
    return m, {"aversion": 2e-4, "discount": 0.85}, pd.DataFrame(rows, columns=["growth", "income"])


def limited_slide():
    m = ioc.Trajectory(ioc.Shooting(25), duration=5.0)
    x, u = m.state(["q", "v"]), m.control("u")
    w_q, w_v, v_max, u_max = positive(m, "w_q", "w_v", "v_max", "u_max")
    m.dynamics(x, ca.vertcat(x[1], u))
    m.match(m.at_start(x), estimate=True)
    m.subject_to([x[1] <= v_max, u <= u_max, u >= -u_max])
    m.minimize(m.integral(w_q * x[0] ** 2 + w_v * x[1] ** 2 + u**2))
    return m, {"w_q": 3, "w_v": 0.5, "v_max": 1.5, "u_max": 2}, {"q": [-4.5, -3.1, -2.2, -2.1], "v": 0.0}


def recorded(problem, columns, seed=0):
    """The model, its truth, noisy data, and the loss of the true trajectories."""
    model, truth, conditions = problem()
    clean = ioc.solve(model, truth, conditions)
    clean = clean.drop(columns=[name for name in model.declaration().columns if name not in columns], errors="ignore")
    data = noisy(clean, columns, 0.02, seed, exact_start=False)
    return model, truth, data, (((data[columns] - clean[columns]) / data[columns].std(ddof=0)) ** 2).to_numpy().sum()


@pytest.mark.parametrize(
    ("problem", "columns", "close"),
    [
        (tank, ["heat", "power"], ["capacity", "leak", "price", "most"]),
        (tank, ["heat"], []),
        (cruise, ["speed", "force"], ["mass", "wanted", "most"]),
        (saving, ["wealth", "spent"], ["credit"]),
        (balancing, ["q", "v", "u"], ["spring", "gain"]),
        (motor, ["amps", "spin", "volts"], ["ohms", "henries", "inertia"]),
        (prudence, ["now", "later"], ["aversion", "discount"]),
        (detour, ["x", "y"], ["radius", "cx"]),
    ],
)
def test_the_fit_is_as_good_as_the_truth(problem, columns, close):
    model, truth, data, true_loss = recorded(problem, columns)
    fit = ioc.fit(model, data)
    assert fit.diagnostics.loss < 1.05 * true_loss
    np.testing.assert_allclose(fit.estimates[close], pd.Series(truth)[close], rtol=0.15)


@pytest.mark.parametrize("seed", range(2))
def test_a_start_is_used_though_the_reconstructed_first_speed_breaks_its_limit(seed):
    model, truth, data, true_loss = recorded(limited_slide, ["q"], seed)
    assert ioc.fit(model, data, ioc.Bilevel(), start=truth).diagnostics.loss < true_loss


@pytest.mark.parametrize("seed", range(6))
def test_fitted_columns_are_predicted_though_a_hidden_state_has_no_scale(seed):
    model, _, data, true_loss = recorded(motor, ["spin", "volts"], seed)
    fit, columns = ioc.fit(model, data), ["spin", "volts"]
    assert np.isnan(fit.estimates["ohms"])
    assert (((fit.predict(data)[columns] - data[columns]) / data[columns].std()) ** 2).to_numpy().sum() < true_loss
    assert fit.predict(data, unobserved=True)["amps"].isna().all()


def test_an_estimated_start_may_rest_on_its_bound():
    def rolling():
        m = ioc.Trajectory(ioc.Shooting(25), duration=3.0)
        x, u = m.state(["q", "v"], lower=[None, 0]), m.control("u")
        m.dynamics(x, ca.vertcat(x[1], u - m.unknown("drag", lower=0) * x[1]))
        m.match(m.at_start(x), estimate=True)
        m.minimize(m.integral(m.unknown("w", lower=0) * x[0] ** 2 + u**2))
        return m, {"drag": 0.5, "w": 3}, {"q": [-4.0, -3, -2, -1, -2.5], "v": 0.0}

    for seed in range(4):
        model, truth, data, true_loss = recorded(rolling, ["q", "v", "u"], seed)
        fit = ioc.fit(model, data)
        assert fit.diagnostics.loss < true_loss
        np.testing.assert_allclose(fit.estimates, list(truth.values()), rtol=0.1)
