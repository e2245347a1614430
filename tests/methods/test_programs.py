"""Linear and convex programs, on decisions from SciPy or plain CasADi."""

import casadi as ca
import numpy as np
import pandas as pd
import pytest

import ioc_models as ioc
from studies import programs, traffic
from studies.problems import noisy

QUIET = {"print_time": False}, {"print_level": 0, "sb": "yes", "tol": 1e-11, "bound_relax_factor": 0}


@pytest.mark.parametrize("seed", range(4))
def test_a_random_linear_program(seed):
    score = programs.score(seed)
    assert score["within 15% of the truth's loss"]
    assert score["ranges hold the truth, exact"]
    assert score["wrong unflagged predictions"] == 0
    assert score["flagged predictions"] < 0.5


def test_a_range_is_the_one_that_the_choices_imply():
    m = ioc.Static()
    x = m.variable(["own", "bought"], lower=0)
    m.subject_to(ca.sum1(x) == 1)
    m.minimize(m.unknown("cost", lower=0) * x[0] + m.given("price") * x[1])
    fit = ioc.fit(m, pd.DataFrame({"price": [1.0, 2, 5, 9], "own": [0.0, 0, 1, 1]}))
    np.testing.assert_allclose(fit.intervals().loc["cost"], [2, 5])
    assert 3 < fit.values["cost"] < 4
    with pytest.warns(ioc.TrustWarning, match="NaN .* rows 1, 2"):
        np.testing.assert_allclose(fit.predict({"price": [1.5, 2.1, 4.9, 5.1]})["own"], [0, np.nan, np.nan, 1])
    assert fit.predict({"price": [2.1, 4.9]}, check=False)["own"].tolist() == [0, 1]


def test_prices_turn_ranges_into_estimates(tmp_path):
    days, truth = programs.market_days(np.random.default_rng(1)), pd.Series(programs.BIDS)
    assert (days[programs.PRICES].std(axis=1) > 1).any()
    ranges = ioc.fit(programs.market(), days.drop(columns=programs.PRICES)).intervals()
    assert truth.between(ranges["lower"], ranges["upper"]).all()
    assert (ranges["upper"] - ranges["lower"]).max() > 3
    ioc.fit(programs.market(), days).save(tmp_path / "fit.ioc")
    fit = ioc.load(tmp_path / "fit.ioc")
    np.testing.assert_allclose(fit.estimates, truth, rtol=1e-6)
    np.testing.assert_allclose(fit.predict(days)[programs.PRICES], days[programs.PRICES], atol=1e-4)


def test_a_price_sets_the_scale_of_a_smooth_cost():
    m = ioc.Static()
    x = m.variable(["a", "b"])
    m.subject_to(ca.sum1(x) == m.given("total"), "balance")
    m.output("price", m.multiplier("balance"))
    m.minimize(ca.dot(m.unknown(["wa", "wb"], lower=0), x**2))
    total = np.array([1.0, 2, 3])
    data = pd.DataFrame({"total": total, "a": 0.75 * total, "price": 3 * total})
    np.testing.assert_allclose(ioc.fit(m, data).estimates, [2, 6], rtol=1e-7)
    assert ioc.fit(m, data.drop(columns="price")).estimates.isna().all()
    with pytest.raises(ioc.ModelError, match="holds a multiplier"):
        m.subject_to(m.multiplier("balance") <= x[0])


@pytest.mark.parametrize("seed", range(3))
def test_suboptimality_avoids_the_tie(seed):
    program = programs.RandomProgram(seed)
    data = program.rows(40)
    fit = ioc.fit(program.model(), data, ioc.Suboptimality(margin=1e-5))
    np.testing.assert_allclose(fit.predict(data)[program.x], data[program.x], atol=1e-7)


def test_suboptimality_of_a_smooth_cost():
    weights, total = np.array([0.2, 0.3, 0.5]), np.array([[5.0], [9.0]])
    data = pd.DataFrame(total / weights / (1 / weights).sum(), columns=list("abc")).assign(total=total)
    fit = ioc.fit(ioc.library.finger_sharing(list("abc"), task="given"), data, ioc.Suboptimality())
    np.testing.assert_allclose(fit.estimates, weights, atol=2e-3)


def test_flows_by_origin_need_not_be_unique():
    """Two origins share two parallel roads, whose times are equal at the equilibrium."""
    links = pd.DataFrame({"from": [0, 1, 2, 2], "to": [2, 2, 3, 3], "capacity": [9, 9, 2, 3], "time": [1, 1, 1, 1.5]})
    trips = np.zeros((4, 4))
    trips[:2, 3] = 3, 4
    model = traffic.equilibrium(links, trips)
    flows = ioc.solve(model, {"factor": 0.15, "power": 4}).iloc[0]
    times = links["time"][2:] * (1 + 0.15 * (flows[["flow 2", "flow 3"]].to_numpy() / links["capacity"][2:]) ** 4)
    assert times[2] == pytest.approx(times[3], rel=1e-8)
    assert flows[["from 0 on 2", "from 0 on 0"]].isna().tolist() == [True, False]
    with pytest.raises(ioc.FitError, match="flat"):
        ioc.fit(model, pd.DataFrame({"flow 2": [flows["flow 2"]], "from 0 on 2": 1.0}))


@pytest.mark.parametrize("norm", [1, np.inf])
def test_norms_become_slack_variables(norm):
    random, rows = np.random.default_rng(0), []
    matrix = random.normal(size=(5, 2))
    for _ in range(6):
        opti, target = ca.Opti(), random.normal(size=5)
        x, slack = opti.variable(2), opti.variable(5 if norm == 1 else 1)
        opti.subject_to([matrix @ x - target <= slack, target - matrix @ x <= slack])
        opti.minimize(ca.sum1(slack) + 2 * ca.sumsqr(x - 1))
        opti.solver("ipopt", *QUIET)
        rows.append([*opti.solve().value(x), *target])
    m, names = ioc.Static(), [f"t{k}" for k in range(5)]
    x = m.variable(["x", "y"])
    miss = (ca.norm_1 if norm == 1 else ca.norm_inf)(matrix @ x - m.given(names))
    m.minimize(miss + m.unknown("w", lower=0) * ca.sumsqr(x - 1))
    assert ioc.fit(m, pd.DataFrame(rows, columns=["x", "y", *names])).estimates["w"] == pytest.approx(2, rel=1e-6)


def test_a_concave_limit_and_a_corner_that_must_stay():
    m = ioc.Static()
    x = m.variable(["x", "y"])
    m.subject_to(ca.fmin(x[0], 2 * x[1]) >= 1)
    m.minimize(ca.sumsqr(x))
    np.testing.assert_allclose(ioc.solve(m).iloc[0], [1, 0.5])
    m = ioc.Static()
    x = m.variable("x")
    m.minimize(m.unknown("w") * ca.fabs(x - 1) + x**2)
    with pytest.raises(ioc.FitError, match=r"corner of fabs\(\(x-1\)\)"):
        ioc.solve(m, {"w": 5})


def test_fuel_as_an_absolute_value():
    m = ioc.Trajectory(ioc.Discrete(1.0), duration=4.0)
    x, u = m.state("x"), m.control("u")
    m.update(x, 0.5 * x + u)
    m.match(m.at_start(x))
    m.minimize(m.unknown("fuel", lower=0) * m.total(ca.fabs(u)) + (m.at_end(x) - 2) ** 2)
    # Only the last push pays, and it stops half the price of fuel short.
    data = pd.DataFrame({"time": range(5), "x": [0, 0, 0, 0, 1.7], "u": [0, 0, 0, 1.7, np.nan]})
    assert ioc.fit(m, data).estimates["fuel"] == pytest.approx(0.6, rel=1e-6)


@pytest.mark.parametrize("smallest", [0.5, 0.0])
def test_a_semidefinite_matrix(smallest):
    random = np.random.default_rng(0)
    axes, returns = np.linalg.qr(random.normal(size=(3, 3)))[0], random.normal(size=(40, 3))
    truth, held = axes @ np.diag([2, 1, smallest]) @ axes.T, list("xyz")
    data = pd.DataFrame(np.hstack([returns @ np.linalg.inv(truth + np.eye(3)), returns]), columns=[*held, *"abc"])
    m = ioc.Static()
    x = m.variable(held)
    m.minimize(ca.bilin(m.matrix("S", 3, semidefinite=True) + ca.DM.eye(3), x, x) / 2 - ca.dot(m.given(list("abc")), x))
    for seed in range(4):
        estimates = ioc.fit(m, noisy(data, held, 0.02, seed)).estimates
        found = np.array([[estimates[f"S[{min(i, j)},{max(i, j)}]"] for j in range(3)] for i in range(3)])
        np.testing.assert_allclose(found, truth, atol=0.08)
        assert np.linalg.eigvalsh(found)[0] > -1e-6


def test_a_large_bounded_program_matches_its_projection():
    """The minimum is a shifted target, cut off at zero."""
    random, size = np.random.default_rng(0), 400
    a, b, names = *random.normal(size=(2, size)), [f"x{k}" for k in range(size)]
    m = ioc.Static()
    x = m.variable(names, lower=0)
    m.subject_to(ca.sum1(x) == m.given("total"))
    m.minimize(m.weighted({"a": ca.sumsqr(x - a), "b": ca.sumsqr(x - b)}))
    best = np.maximum(0.3 * a + 0.7 * b + [[-0.5], [0.4]], 0)
    data = pd.DataFrame(best, columns=names).assign(total=best.sum(axis=1))
    np.testing.assert_allclose(ioc.fit(m, data).estimates, [0.3, 0.7], atol=1e-8)


def test_an_opti_comes_in_unchanged():
    opti = ca.Opti()
    x, hidden, weights, demand, fixed = (
        make(size) for make, size in zip([opti.variable] * 2 + [opti.parameter] * 3, (3, 1, 2, 1, 1))
    )
    opti.minimize(x[0] ** 2 + ca.dot(weights, x[1:] ** 2) + fixed * x[0] * ca.log(x[0]) + (hidden - x[0]) ** 2)
    opti.subject_to([ca.sum1(x) == demand, opti.bounded(0.01, x, 4), x[1] <= 0.3 + 0.45 * demand])
    opti.set_value(fixed, 0.3)
    opti.set_initial(x, 1)
    opti.solver("ipopt", *QUIET)
    before = str(opti)
    model = ioc.from_opti(
        opti, unknown={"w": weights}, given={"demand": demand}, columns={"x": x, "sum": x[0] + hidden}
    )
    assert str(opti) == before
    opti.set_value(weights, [0.7, 2.5])
    rows = []
    for amount in (1.0, 2, 5, 9.5):
        opti.set_value(demand, amount)
        rows.append([*opti.solve().value(ca.vertcat(x, x[0] + hidden)), amount])
    fit = ioc.fit(model, pd.DataFrame(rows, columns=["x[0]", "x[1]", "x[2]", "sum", "demand"]))
    assert fit.estimates.to_dict() == pytest.approx({"w[0]": 0.7, "w[1]": 2.5}, rel=1e-6)
    with pytest.raises(ioc.ModelError, match="must be a parameter"):
        ioc.from_opti(opti, unknown={"w": x})
    opti.set_domain(hidden, "integer")
    with pytest.raises(ioc.ModelError, match="integer variable"):
        ioc.from_opti(opti)


def test_a_linear_program_solves_as_scipy_does():
    program = programs.RandomProgram(7)
    rows = program.rows(5)
    solved = ioc.solve(program.model(), program.truth, rows.drop(columns=program.x))
    np.testing.assert_allclose(solved[program.x], rows[program.x], atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_ranges_from_the_bounding_trials_are_those_of_all(seed, monkeypatch):
    program = programs.RandomProgram(seed)
    data = program.rows(90)
    lazy = ioc.fit(program.model(), data).intervals()
    monkeypatch.setattr("ioc_models.outer.polyhedra._FIRST_TRIALS", 90)
    np.testing.assert_allclose(lazy, ioc.fit(program.model(), data).intervals(), atol=1e-6)


def test_a_range_that_the_solver_cannot_find_is_not_reported_as_narrow(monkeypatch):
    program = programs.RandomProgram(0)
    fit = ioc.fit(program.model(), program.rows(20))
    monkeypatch.setattr("ioc_models.outer.polyhedra.linear_program", lambda *_, **__: None)
    assert fit.intervals().isna().all(axis=None)
    with pytest.warns(ioc.TrustWarning):
        assert fit.predict(program.rows(30)).attrs["ambiguous"]
