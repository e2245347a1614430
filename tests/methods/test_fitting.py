"""The default fit, the general methods, and the verdict."""

import os
import signal
import sys
import threading

import casadi as ca
import numpy as np
import pandas as pd
import pytest

import ioc_models as ioc
from studies import muscles
from studies.arms import with_noise
from studies.problems import BOUNDED_CARTPOLE, CARTPOLE, OWN, PENDULUM, PUBLISHED, QUADROTOR, noisy
from tests.conftest import OUTSIDE
from tests.models import SHARES, approaches, assert_recovers, point_mass, shared_forces, squares

METHODS = [None, ioc.KKTResidual(), ioc.OneLevel(), ioc.Bilevel()]


def stored(problem):
    return pd.read_csv(OUTSIDE / "data" / "control" / f"{problem.name}.csv")


@pytest.fixture(scope="module")
def cartpole():
    return CARTPOLE.simulate()


@pytest.mark.outside_data
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("problem", [PENDULUM, CARTPOLE, BOUNDED_CARTPOLE], ids=lambda p: p.name)
def test_stored_demonstrations(problem, method):
    assert_recovers(ioc.fit(problem.model(), stored(problem), method), problem.truth, 1e-5)


@pytest.mark.outside_data
@pytest.mark.parametrize("method", METHODS)
def test_quadrotor_has_seven_combinations(method):
    fit = ioc.fit(QUADROTOR.model(), stored(QUADROTOR), method)
    assert fit.estimates.index[fit.estimates.isna()].tolist() == ["Jx", "Jy", "Jz", "arm"]
    assert fit.diagnostics.identifiability.trade_offs == (("Jx", "Jy", "arm"), ("Jz",))
    assert_recovers(fit, {name: QUADROTOR.truth[name] for name in fit.estimates.dropna().index})
    np.testing.assert_allclose(fit.values["arm"] / fit.values[["Jx", "Jy"]], 0.4, rtol=1e-6)
    assert "Jx, Jy, arm trade off" in str(fit)


@pytest.mark.outside_data
@pytest.mark.parametrize("problem", PUBLISHED, ids=lambda p: p.name)
def test_solve_reproduces_the_demonstrations(problem):
    data = stored(problem)
    assert (
        ioc.solve(problem.model(), problem.truth, data)[problem.columns] - data[problem.columns]
    ).abs().max().max() < 1e-5


@pytest.mark.parametrize("problem", OWN, ids=lambda p: p.name)
def test_methods_agree_under_noise(problem):
    data, model = noisy(problem.simulate(), problem.columns, 0.03, 1), problem.model()
    fit = ioc.fit(model, data)
    assert_recovers(fit, problem.truth, 0.1)
    for method in METHODS[2:]:
        assert_recovers(ioc.fit(model, data, method), fit.estimates.to_dict(), 1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_cartpole_from_positions_alone(cartpole, seed):
    data = noisy(cartpole, ["x", "q"], 0.01, seed)
    data.loc[data["time"] > 0, ["dx", "dq"]] = np.nan  # it is known to start at rest
    fit = ioc.fit(CARTPOLE.model(known=["cart", "pole", "length"]), data.drop(columns="u"))
    intervals = fit.intervals(0.999)
    assert intervals.apply(lambda row: row["lower"] < CARTPOLE.truth[row.name] < row["upper"], axis=1).all()
    assert fit.diagnostics.forward_error["q"] == pytest.approx(0.01 * cartpole["q"].std(), rel=0.2)


def test_ragged_trials_off_the_grid_with_gaps():
    data = approaches().sample(frac=1, random_state=0)
    data.loc[data.groupby("trial")["time"].rank() % 4 == 2, "x"] = np.nan
    before = data.copy()
    fit = ioc.fit(point_mass(ioc.Shooting(100)), data)
    assert_recovers(fit, {"w": 4}, 1e-3)
    predicted = fit.predict(data)
    pd.testing.assert_frame_equal(data, before)
    pd.testing.assert_frame_equal(predicted.mask(data.isna()), data, atol=1e-3)
    assert predicted["x"].notna().all()
    assert list(fit.predict(data, unobserved=True)) == [*data, "u"]


def test_prediction_reads_only_the_conditions():
    fit, new = ioc.fit(point_mass(), approaches()), approaches(seed=5)
    blank = new.assign(x=new["x"].where(new.groupby("trial").cumcount() == 0))
    pd.testing.assert_frame_equal(fit.predict(blank), fit.predict(new))
    np.testing.assert_allclose(fit.predict(blank)["x"], new["x"], atol=5e-3)


@pytest.mark.parametrize("method", [None, ioc.OneLevel(), ioc.Bilevel()])
def test_estimated_start_undoes_a_bad_first_sample(method):
    data = approaches()
    data.loc[data.groupby("trial").head(1).index, "x"] += 0.5
    pinned, freed = (ioc.fit(point_mass(estimate=flag), data, method, loss=lambda r: r**2) for flag in (False, True))
    assert abs(freed.estimates["w"] - 4) < 0.5 * abs(pinned.estimates["w"] - 4)
    error = np.sqrt(np.mean((freed.predict(data)["x"] - data["x"]) ** 2))
    assert error == pytest.approx(freed.diagnostics.forward_error["x"], rel=1e-6)


def test_estimated_start_of_an_unrecorded_state():
    data = OWN[0].simulate().drop(columns=["v", "u"])
    assert_recovers(
        ioc.fit(OWN[0].model(known=["friction", "stiffness"], estimate_start=True), data), {"w_p": 2, "w_v": 0.3}, 1e-5
    )


@pytest.mark.parametrize("method", [None, ioc.OneLevel()])
def test_recorded_output_and_wrapping_angle(method):
    m = ioc.Trajectory(ioc.Shooting(20, hold=True), duration=2.0)
    angle, rate = m.state("angle", angle=True), m.control("rate")
    m.dynamics(angle, rate)
    m.output(["hx", "hy"], m.unknown("radius", lower=0) * ca.vertcat(ca.cos(angle), ca.sin(angle)))
    m.subject_to(m.at_start(angle) == m.given("first"))
    m.minimize(m.integral(m.unknown("w", lower=0) * (angle - 5) ** 2 + rate**2))
    truth = {"radius": 0.7, "w": 3}
    data = ioc.solve(m, truth, {"first": [0.0, 1.0, 2.5]})
    assert_recovers(ioc.fit(m, data.drop(columns=["angle", "rate"]), method), truth)
    assert_recovers(
        ioc.fit(m, data.drop(columns="rate").assign(angle=np.angle(np.exp(1j * data["angle"]))), method), truth
    )


@pytest.mark.parametrize("factor", [1e-4, 1e4])
def test_units_and_cost_factors_change_no_prediction(factor):
    def model(unit, cost):
        m = ioc.Trajectory(ioc.Shooting(20), duration=2.0)
        x, u = m.state(["p", "v"]), m.control("u")
        m.dynamics(x, ca.vertcat(x[1] * unit, u - ca.sin(x[0] / unit)))
        m.match(m.at_start(x))
        m.minimize(
            m.weighted({"p": m.integral((x[0] / unit) ** 2), "v": cost * m.integral(x[1] ** 2), "u": m.integral(u**2)})
        )
        return m

    clean = ioc.solve(model(1, 1), {"p": 0.6, "v": 0.1, "u": 0.3}, {"p": [1.0, -2.0, 0.5], "v": [0.0, 1.0, -1.0]})
    data = noisy(clean, ["p", "v", "u"], 0.05, 0)
    expected = ioc.fit(model(1, 1), data).predict(data)
    pd.testing.assert_frame_equal(ioc.fit(model(1, factor), data).predict(data), expected, atol=1e-5)
    converted = data.assign(p=data["p"] * factor)
    found = ioc.fit(model(factor, 1), converted).predict(converted)
    pd.testing.assert_frame_equal(found.assign(p=found["p"] / factor), expected, atol=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_free_scale_is_undetermined(method):
    fit = ioc.fit(squares(normalise=False), shared_forces(), method)
    assert fit.estimates.isna().all()
    np.testing.assert_allclose(fit.values / fit.values.sum(), list(SHARES.values()), rtol=1e-6)
    assert "a, b, c trade off" in str(fit)


@pytest.mark.parametrize("method", METHODS)
def test_nonlinear_unknowns_in_cost_and_constraint(method):
    m = ioc.Static()
    x = m.variable(["a", "b"], lower=0)
    m.subject_to(x[0] + m.unknown("gain", lower=0) * x[1] == m.given("load"))
    power = m.unknown("power", lower=1.1, guess=2)
    m.minimize(m.weighted({"first": x[0] ** power, "second": x[1] ** 2}))
    truth = {"gain": 1.7, "power": 3.2, "first": 0.4, "second": 0.6}
    assert_recovers(ioc.fit(m, ioc.solve(m, truth, {"load": np.linspace(1, 9, 20)}), method), truth, 1e-5)


@pytest.mark.parametrize("first", METHODS)
@pytest.mark.parametrize("second", METHODS)
def test_any_fit_starts_any_other(first, second):
    data = approaches(3)
    start = ioc.fit(point_mass(ioc.Shooting(10)), data, first, check=False)
    assert_recovers(ioc.fit(point_mass(ioc.Shooting(25)), data, second, start=start, check=False), {"w": 4}, 0.05)


@pytest.mark.parametrize("seed", range(4))
def test_a_poor_start_costs_no_correctness(cartpole, seed):
    data = noisy(cartpole, CARTPOLE.columns, 0.02, seed)
    start = dict(zip(CARTPOLE.truth, 10 ** np.random.default_rng(seed).uniform(-1, 1, 7)))
    best = ioc.fit(CARTPOLE.model(), data, ioc.OneLevel(), start=CARTPOLE.truth)
    assert ioc.fit(CARTPOLE.model(), data, start=start).diagnostics.loss == pytest.approx(
        best.diagnostics.loss, rel=1e-6
    )


def test_weighted_sums_that_overlap_share_one_scale():
    def pair(*names):
        m = ioc.Static()
        x = m.variable(list(names))
        m.match(ca.sum1(x))
        m.minimize(m.weighted(dict(zip(names, ca.vertsplit(x**2)))))
        return m

    data, models = shared_forces(), [pair("a", "b"), pair("b", "c")]
    for method in METHODS:
        fit = ioc.fit([(models[0], data[["a", "b"]]), (models[1], data[["b", "c"]])], method=method)
        assert_recovers(fit, SHARES)
        pd.testing.assert_frame_equal(fit.predict(data, models[1]), data)


def test_experiments_share_unknowns_by_name():
    def pair(first, second):
        m = ioc.Static()
        x = m.variable([first, second])
        m.match(ca.sum1(x))
        weights = [1 if name == "a" else m.unknown(f"w_{name}", lower=0) for name in (first, second)]
        m.minimize(weights[0] * x[0] ** 2 + weights[1] * x[1] ** 2)
        return m

    data, models = shared_forces(), [pair("a", "b"), pair("b", "c")]
    fit = ioc.fit([(models[0], data[["a", "b"]]), (models[1], data[["b", "c"]])])
    assert_recovers(fit, {"w_b": 1.5, "w_c": 2.5})
    pd.testing.assert_frame_equal(fit.predict(data, models[1]), data)
    with pytest.raises(ioc.ModelError, match="several experiments"):
        fit.predict(data.head())


def test_kkt_residual_is_not_trusted_on_its_residual():
    data = noisy(BOUNDED_CARTPOLE.simulate(), BOUNDED_CARTPOLE.columns, 0.02, 0)
    with pytest.raises(ioc.FitError, match="times worse") as caught:
        ioc.fit(BOUNDED_CARTPOLE.model(), data, ioc.KKTResidual())
    assert not caught.value.fit.ok
    assert ioc.fit(BOUNDED_CARTPOLE.model(), data, start=caught.value.fit).ok


def test_a_maximum_is_rejected_by_trial():
    m = ioc.Static()
    x = m.variable("x")
    m.minimize(m.given("sign") * (x - m.unknown("centre")) ** 2)
    data = pd.DataFrame({"x": 2.0, "sign": [1, 1, -1]}, index=["p", "q", "r"])
    for method in METHODS:
        with pytest.raises(ioc.FitError, match=r"row 'r'") as caught:
            ioc.fit(m, data, method)
        assert caught.value.fit.diagnostics.optimality.saddles == ("r",)
        assert "NOT ok" in str(caught.value.fit)


def test_solver_failure_keeps_the_last_iterate(cartpole):
    with pytest.raises(ioc.FitError, match="Maximum_Iterations") as caught:
        ioc.fit(CARTPOLE.model(), cartpole, ioc.OneLevel(), start={"w_q": 1}, solver=ioc.Ipopt(max_iter=1))
    assert np.isfinite(caught.value.fit.values).all()


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize("method", [None, ioc.OneLevel(), ioc.Bilevel()])
def test_ctrl_c_stops_a_fit(cartpole, method, interruptible):
    model = CARTPOLE.model()
    for delay in (0.02, 0.05, 0.11):
        timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            for _ in range(100):
                ioc.fit(model, cartpole, method)
    assert ioc.fit(model, cartpole, method).ok


@pytest.mark.parametrize("method", METHODS)
def test_muscles_at_their_bounds(method):
    model = ioc.library.muscle_sharing(muscles.MUSCLES, muscles.JOINTS)
    data = ioc.solve(model, muscles.WEIGHTS, muscles.random_rows(60))
    assert 0.4 < (data[muscles.MUSCLES] < 1e-9).to_numpy().mean() < 0.6
    assert_recovers(ioc.fit(model, data, method), muscles.WEIGHTS)


def test_muscle_error_shrinks_with_rows_and_methods_agree():
    model, errors = ioc.library.muscle_sharing(muscles.MUSCLES, muscles.JOINTS), []
    for count in (2000, 50):
        clean = ioc.solve(model, muscles.WEIGHTS, muscles.random_rows(count)).filter(regex="^(?!.*_force)")
        data, noise = with_noise(clean, muscles.MUSCLES, 0.02, 0), 0.02 * clean[muscles.MUSCLES].std()
        fit = ioc.fit(model, data, noise=noise)
        errors.append((fit.estimates - pd.Series(muscles.WEIGHTS)).abs().max())
    assert errors[0] < errors[1] / 2
    for method in METHODS[2:]:
        # Where a muscle comes to rest the loss has a kink, and methods may settle on either side of one.
        assert ioc.fit(model, data, method, noise=noise).diagnostics.loss == pytest.approx(
            fit.diagnostics.loss, rel=1e-4
        )


@pytest.mark.parametrize(
    ("method", "noise", "seed"),
    [(method, 0, 0) for method in METHODS]
    + [(method, 0.05, seed) for method in (None, *METHODS[2:]) for seed in range(3)],
)
def test_only_a_limit_that_is_reached_is_determined(method, noise, seed):
    m = ioc.Static()
    x = m.variable(["a", "b"], upper=m.unknown(["cap_a", "cap_b"], lower=0))
    m.subject_to(ca.sum1(x) == m.given("total"))
    m.minimize(m.unknown("w", lower=0) * x[0] ** 2 + x[1] ** 2)
    data = ioc.solve(m, {"cap_a": 4, "cap_b": 50, "w": 0.5}, {"total": np.linspace(1, 10, 60)})
    fit = ioc.fit(m, with_noise(data, ["a", "b"], noise, seed), method)
    assert_recovers(fit, {"cap_a": 4, "w": 0.5}, max(3 * noise, 1e-6))
    assert np.isnan(fit.estimates["cap_b"])
    with pytest.raises(ioc.FitError):
        fit.predict(pd.DataFrame({"total": [40.0]}))


@pytest.mark.parametrize("method", [None, ioc.OneLevel(), ioc.Bilevel()])
def test_linear_cost_at_a_vertex_is_flat(method):
    m = ioc.Static()
    x = m.variable(["a", "b", "c"], lower=0, upper=1)
    m.subject_to(ca.sum1(x) == m.given("demand"))
    m.minimize(m.weighted(dict(zip("abc", ca.vertsplit(x)))))
    data = ioc.solve(m, {"a": 0.5, "b": 0.2, "c": 0.3}, {"demand": [0.4, 0.7, 1.3, 1.8, 2.2, 2.6]})
    fit = ioc.fit(m, data, method)
    assert fit.estimates.isna().all()
    assert "flat" in str(fit)
    assert fit.values["b"] < fit.values["c"] < fit.values["a"]
    pd.testing.assert_frame_equal(fit.predict(data), data, atol=1e-8)


@pytest.mark.parametrize("method", [None, ioc.OneLevel(), ioc.Bilevel()])
@pytest.mark.parametrize(("noise", "seed"), [(0, 0), (0.02, 0), (0.02, 1), (0.02, 2)])
def test_a_price_known_from_one_side_is_undetermined(method, noise, seed):
    m = ioc.Static()
    x = m.variable(["a", "b", "idle"], lower=0)
    m.subject_to(ca.sum1(x) == m.given("demand"))
    m.minimize(ca.dot(m.unknown(["price_b", "price_idle"], lower=0), x[1:]) + ca.sumsqr(x))
    data = ioc.solve(m, {"price_b": 1, "price_idle": 20}, {"demand": np.linspace(1, 8, 30)})
    fit = ioc.fit(m, with_noise(data, ["a", "b", "idle"], noise, seed), method, noise=0.02)
    assert_recovers(fit, {"price_b": 1}, 0.05)
    assert np.isnan(fit.estimates["price_idle"])


def test_large_experiments_are_split_without_a_trace():
    data = shared_forces(60_000, noise=0.2)
    fit = ioc.fit(squares(), data)
    assert len(fit.verified.problem.batches) > 1
    assert_recovers(fit, SHARES, 5e-3)
    np.testing.assert_allclose(fit.predict(data).sum(axis=1), data.sum(axis=1))


def test_nothing_is_printed(capfd):
    ioc.fit(point_mass(), approaches(2), ioc.OneLevel())
    assert capfd.readouterr() == ("", "")


def test_wrong_units_are_not_a_fit():
    model = ioc.library.finger_sharing(list(SHARES), task="given")
    data = shared_forces()
    with pytest.raises(ioc.FitError, match="Check the units"):
        ioc.fit(model, data.assign(total=100 * data.sum(axis=1)))
    m = ioc.Static()
    m.minimize((m.variable("q", angle=True) - m.unknown("rest")) ** 2)
    degrees = pd.DataFrame({"q": [80.0, 100.0]})
    with pytest.raises(ioc.DataError, match="looks like degrees"):
        ioc.fit(m, degrees)
    assert_recovers(ioc.fit(m, ioc.read(degrees, m, degrees="q")), {"rest": np.pi / 2})


def test_prediction_from_one_row_per_trial():
    fit = ioc.fit(point_mass(), approaches())
    assert "Not recorded   u" in str(fit)
    conditions = {"x": [-2.0, -1.0], "target": 1.0, "duration": [1.0, 1.5]}
    pd.testing.assert_frame_equal(fit.predict(conditions, unobserved=True), ioc.solve(fit.model, fit, conditions))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("noise", "seed"), [(0, 0), (0.02, 0), (0.02, 1), (0.05, 2)])
def test_a_merit_order_is_recovered(method, noise, seed):
    m = ioc.Static()
    x = m.variable(list("abcd"), lower=0, upper=[200, 300, 150, 250])
    m.subject_to(ca.sum1(x) == m.given("demand"))
    m.minimize(20 * x[0] + ca.dot(m.unknown(["pb", "pc", "pd"]), x[1:]))
    clean = ioc.solve(m, {"pb": 32, "pc": 15, "pd": 25}, {"demand": np.random.default_rng(seed).uniform(20, 880, 40)})
    fit = ioc.fit(m, noisy(clean, list("abcd"), noise, seed), method)
    assert fit.estimates.isna().all()
    pd.testing.assert_frame_equal(fit.predict(clean), clean, atol=1e-6)


def test_entropy_with_shares_rounded_to_zero():
    m = ioc.Static()
    x = m.variable(list("abc"), lower=0)
    m.subject_to(ca.sum1(x) == 1)
    m.minimize(m.unknown("heat", lower=0) * ca.dot(x, ca.log(x)) - ca.dot(m.given(list("uvw")), x))
    gains = np.random.default_rng(0).normal(0, 1.5, (30, 3))
    shares = np.exp(gains / 0.7) / np.exp(gains / 0.7).sum(axis=1, keepdims=True)
    assert (shares.round(2) == 0).any()
    data = pd.DataFrame(np.hstack([shares.round(2), gains]), columns=list("abcuvw"))
    assert_recovers(ioc.fit(m, data), {"heat": 0.7}, 0.01)


def test_unrecorded_variable_under_a_logarithm():
    m = ioc.Static()
    x = m.variable(list(SHARES))
    m.subject_to(ca.sum1(x) <= m.given("budget"))
    m.minimize(m.weighted(dict(zip(SHARES, ca.vertsplit(-ca.log(x))))))
    budget = np.linspace(5, 20, 10)
    assert_recovers(ioc.fit(m, pd.DataFrame({"a": 0.2 * budget, "b": 0.3 * budget, "budget": budget})), SHARES)


@pytest.mark.parametrize("method", METHODS)
def test_weight_and_target_together(method):
    m = ioc.Static()
    x = m.variable(["a", "b"])
    m.subject_to(ca.sum1(x) == m.given("total"))
    m.minimize(m.unknown("w", lower=0) * (x[0] - m.unknown("target")) ** 2 + x[1] ** 2)
    total = np.linspace(1, 9, 12)
    data = pd.DataFrame({"a": (total - 6) / 4, "b": (3 * total + 6) / 4, "total": total})
    assert_recovers(ioc.fit(m, data, method), {"w": 3, "target": -2})


@pytest.mark.parametrize("seed", [33, 41])
def test_neighbouring_basins_under_active_bounds(seed):
    problem = BOUNDED_CARTPOLE
    clean = problem.simulate()
    data, noise = noisy(clean, problem.columns, 0.02, seed), 0.02 * clean[list(problem.columns)].std()
    best = ioc.fit(problem.model(), data, ioc.Bilevel(), start=problem.truth, noise=noise)
    assert ioc.fit(problem.model(), data, noise=noise).diagnostics.loss <= 1.001 * best.diagnostics.loss


def test_price_of_a_variable_that_is_never_used_is_undetermined():
    m = ioc.Static()
    x = m.variable(["a", "b", "c"], lower=0)
    m.subject_to(ca.sum1(x) == m.given("total"))
    m.minimize(m.unknown("w", lower=0) * x[0] ** 2 + x[1] ** 2 + m.unknown("price", lower=0) * x[2])
    total, noise = np.linspace(1, 5, 15), 0.02 * np.random.default_rng(0).normal(size=(2, 15))
    data = pd.DataFrame({"a": total / 3 + noise[0], "b": 2 * total / 3 + noise[1], "c": 0.0, "total": total})
    estimates = ioc.fit(m, data).estimates
    assert estimates["w"] == pytest.approx(2, rel=0.03)
    assert np.isnan(estimates["price"])
