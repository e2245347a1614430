"""ANIO, NOP and the Uniqueness Theorem."""

import json

import casadi as ca
import numpy as np
import pandas as pd
import pytest

import ioc_models as ioc
from studies import force_sharing as example
from studies.force_sharing import EXTRA, MAIN, NAMES
from studies.problems import noisy
from tests.conftest import OUTSIDE

QUARTIC, RATES = ioc.Polynomial(4), ioc.Exponential([0.25, 0.5, 0.75])


@pytest.fixture(scope="module")
def points():
    return example.main_points()


@pytest.fixture(scope="module")
def reference():
    return json.loads((OUTSIDE / "papers" / "reference.json").read_text())["paper1"]


def mean_distance(fit, data, model=None):
    return np.linalg.norm(fit.predict(data, model, check=False)[NAMES] - data[NAMES], axis=1).mean()


@pytest.mark.outside_data
def test_reference_points(reference, points):
    expected = reference["data_and_scalars"]
    for found, key in ((points, "x_main"), (example.extra_points(), "x_extra"), (example.new_points()[NAMES], "x_new")):
        np.testing.assert_allclose(found, expected[key], atol=1e-8)
    m = ioc.Static()
    x = m.variable(NAMES)
    m.subject_to(ca.DM(MAIN) @ x == m.given(["b1", "b2"]))
    m.minimize(example.true_cost(x))
    np.testing.assert_allclose(
        ioc.solve(m, {}, pd.DataFrame(expected["b_main"], columns=["b1", "b2"]))[NAMES], expected["x_main"], atol=1e-8
    )


@pytest.mark.outside_data
@pytest.mark.parametrize("normalisation", ["sum", "curvature"])
@pytest.mark.parametrize("name", ["poly2", "poly3", "poly4", "exp4"])
def test_reference_fits(reference, points, name, normalisation):
    basis = RATES if name == "exp4" else ioc.Polynomial(int(name[-1]))
    fit = ioc.fit(example.model(basis), points, ioc.ANIO(normalisation, convex=False), noise=1)
    expected = reference["fits"][f"{name}_{normalisation[:4]}"]
    np.testing.assert_allclose(fit.values.to_numpy().reshape(3, -1), expected["stage1"], rtol=1e-6)
    assert mean_distance(fit, points) == pytest.approx(expected["mean_distance"], rel=1e-6)
    terms = example.with_linear_terms(fit, example.extra_points())
    assert ioc.criteria.difference(terms, example.TRUE, example.box_of(points)) == pytest.approx(
        expected["difference"], rel=1e-6
    )


@pytest.mark.outside_data
@pytest.mark.parametrize(("basis", "key"), [(QUARTIC, "poly4_sum_joint"), (RATES, "exp4_sum_joint")])
def test_reference_joint_fit(reference, points, basis, key):
    pairs = [(example.model(basis), points), (example.model(basis, EXTRA), example.extra_points())]
    fit = ioc.fit(pairs, method=ioc.ANIO("sum"), noise=1)
    np.testing.assert_allclose(fit.estimates.to_numpy().reshape(3, -1), reference["fits"][key]["coef"], rtol=1e-6)


@pytest.mark.parametrize(("degree", "loss"), [(4, 0.05466333), (2, 24.926849)])
def test_nop_reaches_the_published_optimum(points, degree, loss):
    for method in (
        ioc.NOP(),
        ioc.NOP("standardised sum", convex=False, random_starts=10),
        ioc.OneLevel(),
        ioc.Bilevel(),
    ):
        assert ioc.fit(
            example.model(ioc.Polynomial(degree)), points, method, noise=1
        ).diagnostics.loss == pytest.approx(loss, rel=1e-6)


def test_anio_calls_no_solver_and_handles_degree_seven(points, monkeypatch):
    monkeypatch.setattr(ca, "nlpsol", None)
    assert mean_distance(ioc.fit(example.model(ioc.Polynomial(7)), points, ioc.ANIO()), points) < 3e-4


@pytest.mark.parametrize(
    "basis",
    [
        ioc.BSpline(4), ioc.Exponential(3), [RATES, ioc.Polynomial(2), ioc.BSpline(5)],
        ioc.Functions({"exp": lambda x: ca.exp(x / 2), "square": lambda x: x**2, "ratio": lambda x: x**4 / (1 + x**2)}),
    ],
)  # fmt: skip
def test_other_bases_find_the_true_cost(points, basis):
    models = [example.model(basis), example.model(basis, EXTRA)]
    fit = ioc.fit(list(zip(models, [points, example.extra_points()])))
    assert ioc.criteria.difference(fit.terms, example.TRUE) < 0.01
    assert ioc.criteria.new_distance(fit, example.new_points(), example.model(basis, None), points) < 0.04
    np.testing.assert_allclose(ioc.solve(models[0], fit, points)[NAMES], fit.predict(points, models[0]), atol=1e-7)


@pytest.mark.parametrize("method", [ioc.ANIO(), ioc.NOP(), None])
@pytest.mark.parametrize("seed", range(8))
def test_random_quartics_are_recovered_in_any_units(seed, method):
    random = np.random.default_rng(seed)
    size = int(random.integers(3, 13))
    matrix = random.normal(size=(random.integers(2, min(size, 6)), size))
    # Convex beyond x = 2.5, with coefficients whose sum is negative, or zero for seed 0.
    coefficients = np.column_stack([random.uniform(1, 2, size), np.full(size, -4.5), random.uniform(1, 1.3, size)])
    coefficients[0, 0] -= coefficients.sum() * (seed == 0)
    slope = -(coefficients * [2, 3, 4]) @ 5.0 ** np.arange(1, 4)
    sides = (5 + random.uniform(-0.6, 0.6, (200, size))) @ matrix.T
    units, names = 10 ** random.uniform(-3, 3, size), [f"x{k}" for k in range(size)]
    data = example.optimal_points(
        matrix, sides - matrix @ np.full(size, 5.0), names=names,
        cost=lambda x: sum(ca.dot(ca.DM(c), (x + 5) ** (k + 1)) for k, c in enumerate([slope, *coefficients.T])),
    )  # fmt: skip
    m = ioc.Static()
    x = m.variable(names)
    m.match(ca.DM(matrix / units) @ x)
    m.minimize(m.additive(x, QUARTIC))
    found = ioc.fit(m, (data + 5) * units, method).values.to_numpy().reshape(size, 4)[:, 1:] * units[
        :, None
    ] ** np.arange(2, 5)
    assert found[0, 2] > 0
    np.testing.assert_allclose(found / found[0, 2], coefficients / coefficients[0, 2], rtol=1e-5)


@pytest.mark.parametrize("method", [ioc.ANIO(), None])
def test_units_change_no_prediction(points, method):
    data, units = noisy(points, NAMES, 0.2, 0), np.array([1e-3, 1, 1e3])
    expected = ioc.fit(example.model(QUARTIC), data, method).predict(data)
    found = ioc.fit(example.model(QUARTIC, MAIN / units), (data + 20) * units, method).predict((data + 20) * units)
    np.testing.assert_allclose(found / units - 20, expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_heavy_noise_stays_convex_where_the_papers_form_fails(points, seed):
    data = noisy(points, NAMES, 0.4, seed)
    for method in (ioc.ANIO(), None):
        fit = ioc.fit(example.model(QUARTIC), data, method)
        assert (
            min(term(np.linspace(data[name].min(), data[name].max(), 400), 2).min() for name, term in fit.terms.items())
            > 0
        )
        assert ioc.criteria.clean_distance(fit, points) < 0.25
        np.testing.assert_allclose(fit.predict(data) @ MAIN.T, data @ MAIN.T, atol=1e-9)
    with pytest.raises(ioc.FitError):
        ioc.fit(example.model(QUARTIC), data, ioc.ANIO("standardised sum", convex=False))


def test_estimating_the_sides_removes_the_bias():
    clean = example.optimal_points(MAIN, example.grid(70), lambda x: ca.dot(ca.DM([1, 2, 4]), x**2))
    data, model = noisy(clean, NAMES, 0.3, 0), example.model(ioc.Polynomial(2))
    pinned, default, freed = (
        ioc.fit(model, data, method) for method in (ioc.NOP(), None, ioc.NOP(estimate_sides=True))
    )
    assert ioc.criteria.clean_distance(default, clean) < 0.5 * ioc.criteria.clean_distance(pinned, clean)
    np.testing.assert_allclose(freed.values, default.values, atol=1e-5)


def test_open_linear_terms_refuse_new_constraints(points):
    fit = ioc.fit(example.model(QUARTIC), points, ioc.ANIO())
    assert fit.estimates.index[fit.estimates.isna()].tolist() == ["x1:x", "x2:x", "x3:x"]
    assert "linear terms are open in 2" in str(fit)
    with pytest.raises(ioc.FitError, match="did not determine"):
        fit.predict(example.extra_points(), example.model(QUARTIC, EXTRA))
    np.testing.assert_allclose(ioc.solve(fit.model, fit.values, points), fit.predict(points), atol=1e-8)


def test_a_matrix_that_differs_per_row():
    random = np.random.default_rng(0)
    m = ioc.Static()
    x = m.variable(NAMES)
    m.subject_to(ca.dot(m.given(["c1", "c2", "c3"]), x) == m.given("b"))
    m.minimize(m.additive(x, ioc.Polynomial(2)))
    truth = {"x1:x": 1, "x1:x^2": 0.5, "x2:x": -2, "x2:x^2": 1, "x3:x": 0.3, "x3:x^2": 2}
    data = ioc.solve(m, truth, pd.DataFrame(random.uniform(0.5, 2, (40, 4)), columns=["c1", "c2", "c3", "b"]))
    for method in (ioc.ANIO(), ioc.NOP()):
        estimates = ioc.fit(m, data, method).estimates
        np.testing.assert_allclose(estimates / estimates["x1:x"], list(truth.values()), rtol=1e-6)


def test_terms_and_their_box(points):
    fit = ioc.fit(example.model(QUARTIC), points)
    term, x = fit.terms["x1"], np.linspace(1, 7, 9)
    np.testing.assert_allclose((term(x + 1e-5) - term(x - 1e-5)) / 2e-5, term(x, 1), rtol=1e-6, atol=1e-8)
    np.testing.assert_allclose(term(x, 2), np.polynomial.Polynomial([0, *fit.values[:4]]).deriv(2)(x))
    np.testing.assert_allclose(fit.terms.box, example.box_of(points), atol=0.06)
    assert fit.terms.table(5).shape == (15, 5)
    with pytest.warns(ioc.TrustWarning, match="outside"):
        predicted = fit.predict(pd.DataFrame([[4, 5, 4], [8, 11, 9]], ["near", "far"], NAMES))
    assert fit.terms.outside(predicted).to_dict() == {"near": False, "far": True}
    assert predicted.attrs["outside"] == ["far"]


def test_difference_does_not_forgive_a_negative_scale(points):
    negated = {name: lambda x, f=f: 7 - 3 * f(x) for name, f in example.TRUE.items()}
    scaled = {name: lambda x, f=f: 7 + 3 * f(x) for name, f in example.TRUE.items()}
    assert ioc.criteria.difference(negated, example.TRUE, example.box_of(points)) == pytest.approx(1)
    assert ioc.criteria.difference(scaled, example.TRUE, example.box_of(points)) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("method", [ioc.ANIO(), ioc.NOP(), None])
@pytest.mark.parametrize(
    ("matrix", "sides", "noise", "message"),
    [
        (MAIN[:1], np.linspace(10, 20, 40)[:, None], 0, "only one constraint"),
        (np.array([[1.0, 1, 1], [1, 0, 1]]), example.grid() + np.array([4, 10]), 0, "splittable"),
        (MAIN, example.grid()[::12], 0, "only 1 direction"),
        (MAIN, np.linspace([10, -5], [20, 5], 150), 0.03, "only 1 direction"),
    ],
)
def test_violated_conditions(matrix, sides, noise, message, method):
    data = noisy(example.optimal_points(matrix, sides), NAMES, noise, 0)
    with pytest.raises(ioc.FitError, match=message) as caught:
        ioc.fit(example.model(QUARTIC, matrix), data, method)
    assert caught.value.fit.estimates.isna().all()


def test_identifiable_blocks_of_splittable_constraints(points):
    m = ioc.Static()
    x = m.variable([*NAMES, "y1", "y2"])
    m.match(ca.vertcat(ca.DM(MAIN) @ x[:3], x[3] + x[4]))
    m.minimize(m.additive(x, QUARTIC))
    load = np.random.default_rng(0).uniform(1, 5, len(points))
    with pytest.raises(ioc.FitError, match="splittable") as caught:
        ioc.fit(m, points.assign(y1=load, y2=2 * load), ioc.ANIO(), noise=1)
    fit = caught.value.fit
    assert fit.diagnostics.uniqueness.identifiable == (tuple(NAMES),)
    alone = ioc.fit(example.model(QUARTIC), points, ioc.ANIO(), noise=1).estimates
    pd.testing.assert_series_equal(fit.estimates.dropna(), alone.dropna(), rtol=1e-6)


def test_planned_design():
    m = ioc.Static()
    x = m.variable(NAMES)
    m.subject_to(ca.DM(MAIN) @ x == m.given(["b1", "b2"]))
    m.minimize(m.additive(x, QUARTIC))
    design = pd.DataFrame(example.grid(), columns=["b1", "b2"])
    assert ioc.check_uniqueness(m, design, noise=0.3).ok
    assert "only 1 direction" in ioc.check_uniqueness(m, design.assign(b2=design["b2"] / 50), noise=0.3).problems[0]


@pytest.mark.outside_data
def test_measured_finger_forces():
    path, fingers = OUTSIDE / "data" / "fingers" / "forces.csv", ["index_N", "middle_N", "ring_N", "little_N"]
    with pytest.raises(ioc.FitError, match="only one constraint"):
        ioc.fit(ioc.library.finger_sharing(fingers, basis=QUARTIC), path)
    fit = ioc.fit(ioc.library.finger_sharing(fingers), path, noise=1)
    forces = pd.read_csv(path)[fingers]
    total = forces.sum(axis=1)
    inverse = 1 / (total @ forces)  # each force is regressed on the total
    np.testing.assert_allclose(fit.estimates, inverse / inverse.sum(), rtol=1e-5)
