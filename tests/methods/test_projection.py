"""Projected IOC on the two-bar arm."""

import json

import casadi as ca
import numpy as np
import pytest

import ioc_models as ioc
from studies.arms import BASES, JOINTS, TWO_BAR, leading, two_bar, two_bar_recording, with_noise
from tests.conftest import OUTSIDE
from tests.models import assert_recovers


@pytest.fixture(scope="module")
def reference():
    return json.loads((OUTSIDE / "papers" / "reference.json").read_text())["paper2"]


def coefficients(frame):
    return np.polynomial.polynomial.polyfit(frame["time"] / frame["time"].max(), frame[JOINTS], 6)[6]


def assert_at(fit, expected):
    np.testing.assert_allclose(leading(fit), expected["s"], atol=1e-5)
    np.testing.assert_allclose(fit.values / np.linalg.norm(fit.values), expected["weights"], atol=1e-6)


@pytest.mark.outside_data
@pytest.mark.parametrize("basis", BASES)
def test_reference_direct_solutions(reference, basis):
    model = two_bar(basis)
    for case in reference["bases"][basis]["doc"]:
        solved = ioc.solve(model, dict(zip(["shoulder", "elbow"], case["weights"])))
        np.testing.assert_allclose(coefficients(solved), case["s"], atol=1e-5)


def test_duration_matters():
    solved = ioc.solve(two_bar(duration=2.0), {"shoulder": 0.5, "elbow": 0.5})
    np.testing.assert_allclose(coefficients(solved), [70.918937, -149.004799], atol=1e-5)


@pytest.mark.outside_data
def test_reference_projections(reference):
    model = two_bar()
    for case in reference["torque"]["projections"]:
        data = two_bar_recording(case["observed"])
        assert_at(ioc.fit(model, data, ioc.Projection(), noise=1, check=False), case["orthogonal"])
        assert_at(ioc.fit(model, data, ioc.Bilevel(), noise=1), case["bilevel_global"])
        iso = ioc.fit(model, data, ioc.KKTResidual("svd"), noise=1, check=False)
        np.testing.assert_allclose(iso.values / np.linalg.norm(iso.values), case["svd"]["weights"], atol=1e-6)
        if case["observed"][0] in (60, 70):
            assert_at(iso, case["iso_weighted"])


@pytest.mark.parametrize(
    "method", [None, ioc.Projection(), ioc.Projection(form="determinant"), ioc.OneLevel(), ioc.Bilevel()]
)
def test_methods_agree_on_the_optimal_arc(method):
    fit = ioc.fit(two_bar(), two_bar_recording([70, -150]), method, noise=1)
    np.testing.assert_allclose(leading(fit), [66.810588, -151.171554], atol=1e-5)
    assert not fit.diagnostics.cheaper_minima.found


@pytest.mark.parametrize(("observed", "message"), [([80, -90], "negative weight: shoulder"), ([-13, 22], "saddle")])
def test_invalid_projections(observed, message):
    with pytest.raises(ioc.FitError, match=message):
        ioc.fit(two_bar(), two_bar_recording(observed), ioc.Projection(), noise=1)


@pytest.mark.parametrize("method", [ioc.Projection(), None, ioc.Bilevel(cheapest=False)])
def test_a_minimum_that_is_not_the_cheapest(method):
    data = two_bar_recording([-68, 150])
    fit = ioc.fit(two_bar(), data, method, noise=1)
    np.testing.assert_allclose(coefficients(fit.predict(data)), [-67.073023, 150.221992], atol=1e-4)
    assert len(fit.diagnostics.cheaper_minima.found) == 1
    assert "not the cheapest" in str(fit)


def four_costs(degree, repeat=False):
    m = ioc.Trajectory(ioc.PolynomialPath(degree), duration=1.0)
    q = m.path(JOINTS)
    dq, ddq = m.der(q), m.der(q, 2)
    m.subject_to([m.at_start(ca.vertcat(q, dq, ddq)) == 0, m.at_end(ca.vertcat(q - ca.DM([2, 0.7]), dq, ddq)) == 0])
    tau = TWO_BAR.torques(q, dq, ddq)
    last = 3 * tau[0] ** 2 if repeat else ddq[1] ** 2
    m.minimize(m.weighted(dict(zip("abcd", ca.vertsplit(m.integral(ca.vertcat(tau**2, ddq[0] ** 2, last)))))))
    return m


@pytest.mark.parametrize("degree", [7, 20])
def test_four_costs_at_higher_degree(degree):
    truth = {"a": 0.1, "b": 0.2, "c": 0.3, "d": 0.4}
    model = four_costs(degree)
    assert_recovers(ioc.fit(model, ioc.solve(model, truth), ioc.Projection(starts=2)), truth)


def test_the_three_conditions():
    exact, off = (
        ioc.check_conditions(two_bar(), two_bar_recording(s), noise=1) for s in ([57.940207, -121.568587], [85, -90])
    )
    assert exact.identifiability.ok and exact.feasibility.ok
    assert exact.singularity.ratio < 1e-6 < 1e-2 < off.singularity.ratio
    assert exact.feasibility.weights == pytest.approx({"shoulder": 0.5, "elbow": 0.5})
    assert off.feasibility.negative == ("shoulder",)
    low = ioc.check_conditions(four_costs(6), two_bar_recording([50, -100])).identifiability
    assert (low.ok, low.rows, low.least_degree) == (False, 2, 7)
    assert ioc.check_conditions(
        four_costs(8, repeat=True), two_bar_recording([50, -100])
    ).identifiability.redundant == ("a", "d")


@pytest.mark.parametrize("basis", BASES)
def test_choice_of_basis(basis):
    models = {name: two_bar(name) for name in BASES}
    data = with_noise(ioc.solve(models[basis], {"shoulder": 0.7, "elbow": 0.3}), JOINTS, 1e-3, 0)
    ranking = ioc.rank_costs(models, data, noise=1)
    assert ranking.index[0] == ioc.rank_costs(models, data, noise=1, screen=True).index[0] == basis
    assert ranking["first-order distance"].iloc[0] == pytest.approx(ranking["distance"].iloc[0], rel=0.01)


def test_weights_carry_over_between_transcriptions():
    truth = {"shoulder": 0.3, "elbow": 0.7}
    spline = two_bar(transcription=ioc.BSplinePath(8))
    data = ioc.solve(spline, truth)
    rough = ioc.fit(two_bar(transcription=ioc.PolynomialPath(12)), data)
    assert_recovers(ioc.fit(spline, data, ioc.OneLevel(), start=rough), truth)
