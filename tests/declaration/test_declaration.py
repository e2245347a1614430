"""What the language means, checked against closed forms, and what it refuses."""

import math
import pickle

import casadi as ca
import numpy as np
import pandas as pd
import pytest

import ioc_models as ioc
from tests.models import SHARES, approaches, assert_recovers, point_mass, shared_forces, squares

PATHS = [ioc.PolynomialPath(9), ioc.BSplinePath(6), ioc.Shooting(60)]


@pytest.mark.parametrize(("integrator", "tolerance"), [("rk4", 2e-4), ("euler", 3e-2)])
def test_shooting_against_the_closed_form(integrator, tolerance):
    data = approaches()
    solved = ioc.solve(point_mass(ioc.Shooting(200, integrator)), {"w": 4}, data)
    np.testing.assert_allclose(solved["x"], data["x"], atol=tolerance)


@pytest.mark.parametrize("transcription", PATHS)
def test_minimum_jerk(transcription):
    m = ioc.Trajectory(transcription, duration=2.0)
    q = m.path("q")
    m.subject_to(m.at_start(ca.vertcat(q, m.der(q), m.der(q, 2))) == 0)
    m.subject_to(m.at_end(ca.vertcat(q - m.given("goal"), m.der(q), m.der(q, 2))) == 0)
    m.minimize(m.integral(m.der(q, 3) ** 2))
    solved = ioc.solve(m, {}, {"goal": [1.0, -3.0]})
    s = solved["time"] / 2
    np.testing.assert_allclose(
        solved["q"],
        solved["goal"] * (10 * s**3 - 15 * s**4 + 6 * s**5),
        atol=5e-4 if transcription == PATHS[2] else 1e-9,
    )


@pytest.mark.parametrize("transcription", PATHS)
def test_via_point_and_path_inequality(transcription):
    m = ioc.Trajectory(transcription, duration=1.0)
    q = m.path("q", upper=1.02)
    m.subject_to([m.at_start(q) == 0, m.at(0.31, q) == 1, m.at_end(q) == 0])
    m.minimize(m.integral(m.der(q, 2) ** 2))
    solved = ioc.solve(m, {}, {"time": np.linspace(0, 1, 101)})["q"]
    assert solved[31] == pytest.approx(1, abs=1e-9)
    assert solved.max() == pytest.approx(1.02, abs=2e-3)  # the bound holds at the nodes


@pytest.mark.parametrize("transcription", PATHS)
def test_nonlinear_function_and_constraint_of_integrals(transcription):
    """The least √∫q′² under ∫q = 1 with both ends at zero is the parabola 6t(1 − t)."""
    m = ioc.Trajectory(transcription, duration=1.0)
    q = m.path("q", guess=1.0)
    m.subject_to([m.at_start(q) == 0, m.at_end(q) == m.at_start(q), m.integral(q) == 1])
    m.minimize(ca.sqrt(1 + m.integral(m.der(q) ** 2)))
    solved = ioc.solve(m)
    np.testing.assert_allclose(solved["q"], 6 * solved["time"] * (1 - solved["time"]), atol=1e-3)


def test_sample_inside_an_integral():
    m = ioc.Trajectory(ioc.PolynomialPath(10), duration=1.0)
    q = m.path("q")
    m.subject_to(m.at_start(q) == 0)
    m.minimize(m.integral((q - m.at_end(q) * m.phase - m.phase * (1 - m.phase)) ** 2) + (m.at_end(q) - 2) ** 2)
    solved = ioc.solve(m)
    np.testing.assert_allclose(solved["q"], 3 * solved["time"] - solved["time"] ** 2, atol=1e-8)


@pytest.mark.parametrize("transcription", [ioc.Shooting(10), ioc.PolynomialPath(3)])
def test_free_final_time(transcription):
    """w T + ∫ q′² to cover a distance d is least at T = d / √w."""
    m = ioc.Trajectory(transcription, duration="free")
    q = m.path("q")
    m.subject_to([m.at_start(q) == 0, m.at_end(q) == m.given("distance")])
    m.minimize(m.unknown("w", lower=0) * m.duration + m.integral(m.der(q) ** 2))
    data = ioc.solve(m, {"w": 4}, {"distance": [1.0, 3.0, 5.0]})
    np.testing.assert_allclose(data.groupby("trial")["time"].max(), [0.5, 1.5, 2.5], rtol=1e-8)
    assert_recovers(ioc.fit(m, data.drop(columns="duration")), {"w": 4})


def test_equal_bounds_and_repeated_constraints():
    m = ioc.Static()
    x = m.variable(["a", "b", "c"], lower=[0, 0, 2], upper=[None, None, 2])
    m.subject_to([ca.sum1(x) == m.given("total"), 2 * ca.sum1(x) == 2 * m["total"]])
    m.minimize(m.unknown("w", lower=0) * x[0] ** 2 + x[1] ** 2)
    data = ioc.solve(m, {"w": 3}, {"total": [6.0, 10.0]})
    np.testing.assert_allclose(data[["a", "b", "c"]], [[1, 3, 2], [2, 6, 2]], atol=1e-10)
    for method in (None, ioc.KKTResidual(), ioc.OneLevel(), ioc.Bilevel()):
        assert_recovers(ioc.fit(m, data, method, start={"w": 1}), {"w": 3})


def test_a_model_survives_pickling_and_can_grow():
    copy = pickle.loads(pickle.dumps(squares()))
    assert_recovers(ioc.fit(copy, shared_forces()), SHARES)
    copy.subject_to(copy["a"] >= 0.25)
    assert ioc.fit(copy, shared_forces()).estimates["a"] == pytest.approx(0.25)


def _without_dynamics():
    m = ioc.Trajectory(ioc.Shooting(5), duration=1.0)
    m.minimize(m.integral(m.unknown("w") * m.state("lonely") ** 2))
    ioc.fit(m, pd.DataFrame({"time": [0, 1], "lonely": [0, 1]}))


def _static(build):
    def declare():
        m = ioc.Static()
        build(m, m.variable("x"))
        ioc.fit(m, pd.DataFrame({"x": [1.0, 2.0]}))

    return declare


def _timed(build):
    def declare():
        m = ioc.Trajectory(ioc.PolynomialPath(1), duration=1.0)
        build(m, m.path("q"))
        ioc.solve(m)

    return declare


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (_without_dynamics, "lonely has no dynamics"),
        (_static(lambda m, x: m.minimize(x * ioc.Static().variable("alien"))), "alien.*another model"),
        (_static(lambda m, x: m.minimize(x * math.sin(x))), "NaN.*math.sin"),
        (_static(lambda m, x: m.minimize(x**2)), "no unknowns"),
        (_static(lambda m, x: None), "no cost"),
        (_static(lambda m, x: (m.unknown("idle"), m.minimize(x**2))), "idle stands nowhere"),
        (_static(lambda m, x: m.variable("x")), "'x' is already in use"),
        (_static(lambda m, x: m.subject_to(x < 1)), "strict"),
        (_static(lambda m, x: m.subject_to(x)), "not a relation"),
        (_static(lambda m, x: m.minimize(ca.vertcat(x, x))), "2 entries"),
        (_static(lambda m, x: m.minimize(ca.MX.sym("y"))), "MX"),
        (_static(lambda m, x: m.variable("y", lower=2, upper=1)), "bounds of y"),
        (_static(lambda m, x: (m.minimize(x**2), m.minimize(x**2))), "already has a cost"),
        (_static(lambda m, x: m.additive(2 * x, ioc.Polynomial(3))), "declared variables"),
        (_timed(lambda m, q: m.minimize(q**2)), "varies in time"),
        (_timed(lambda m, q: m.match(q)), "at_start"),
        (_timed(lambda m, q: m.state("x")), "needs ioc.Trajectory"),
        (
            _timed(lambda m, q: (m.subject_to([m.at_start(q) == 0, m.at_end(q) == 1]), m.minimize(m.integral(q)))),
            "Raise the degree",
        ),
        (lambda: ioc.Shooting(10**9), "steps"),
        (lambda: ioc.PolynomialPath(10_000), "degree"),
        (lambda: ioc.Polynomial(10_000), "degree"),
        (lambda: ioc.Shooting(10, "rk45"), "rk45"),
    ],
)
def test_model_errors(declare, message):
    with pytest.raises(ioc.ModelError, match=message):
        declare()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda d: d.drop(columns="target"), "given 'target'"),
        (lambda d: d.assign(target=d["target"].mask(d["trial"] == "t2")), "'target' is empty in trial 't2'"),
        (lambda d: d.assign(target=d["time"]), "varies within trial"),
        (lambda d: d.assign(x=d["x"].astype(object).mask(d.index == 7, "oops")), "'x' holds 'oops' in row 7"),
        (lambda d: d.assign(x=d["x"].mask(d.index == 7, np.inf)), "'x' holds 'inf' in row 7"),
        (lambda d: pd.concat([d, d.tail(1)]), "Trial 't5' has the time .* twice"),
        (lambda d: d.iloc[:0], "empty"),
        (lambda d: d.drop(columns="time"), "column 'time'"),
        (lambda d: d.rename(columns={"x": "position"}), "none of the model's columns"),
        (lambda d: d.assign(x=d["x"].mask(d.index == 0)), "'x' at the start.*trial 't0'.*estimate=True"),
        (lambda d: d.assign(trial=d["trial"].mask(d.index == 3)), "'trial' is empty in row 3"),
        (lambda d: d.to_numpy(), "DataFrame"),
    ],
)
def test_data_errors(spoil, message):
    with pytest.raises(ioc.DataError, match=message):
        ioc.fit(point_mass(), spoil(approaches()))


@pytest.mark.parametrize("call", [ioc.fit, lambda m, data: ioc.solve(m, {"w": 1}, data)])
def test_infeasible_trial_is_named(call):
    m = ioc.Static()
    x = m.variable(["a", "b"], lower=0, upper=1)
    m.subject_to(ca.sum1(x) == m.given("total"))
    m.minimize(m.unknown("w", lower=0) * x[0] ** 2 + x[1] ** 2)
    data = pd.DataFrame({"a": 0.3, "b": 0.5, "total": [0.8, 0.8, 5.0, 0.8]}, index=list("wxyz"))
    with pytest.raises(ioc.DataError, match="row 'y', which is infeasible"):
        call(m, data)


def test_under_a_free_duration_a_constant_running_cost_sets_the_scale():
    """Moving by d at the cost of the integral of 1 + w u² is best done at the speed 1 / √w."""
    m = ioc.Trajectory(ioc.Shooting(10), duration="free")
    x, u = m.state("x"), m.control("u")
    m.dynamics(x, u)
    m.subject_to([m.at_start(x) == 0, m.at_end(x) == m.given("d")])
    m.minimize(m.integral(1 + m.unknown("w", lower=0) * u**2))
    phases = np.linspace(0, 1, 11)
    trials = [pd.DataFrame({"trial": d, "time": 2 * d * phases, "x": d * phases, "u": 0.5, "d": d}) for d in (1, 2, 3)]
    assert ioc.fit(m, pd.concat(trials)).estimates["w"] == pytest.approx(4.0, rel=1e-6)
