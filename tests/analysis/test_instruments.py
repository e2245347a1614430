"""What solver comparisons, warm-start studies and custom variants rest on."""

import pickle
import sys
import threading
from functools import partial

import casadi as ca
import joblib
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import least_squares

import ioc_models as ioc
from studies import force_sharing
from studies.problems import PENDULUM, noisy
from tests.conftest import back_end

TRUTH = {"a": 0.2, "b": 0.3, "c": 0.5}
RAW = {"presolve": False, "polish": False}


def sharing():
    m = ioc.Static()
    x = m.variable(list("abc"), lower=0, upper=4)
    m.subject_to(ca.sum1(x) == m.given("total"))
    m.minimize(m.weighted({name: x[k] ** 2 + 0.1 * x[k] ** 4 for k, name in enumerate("abc")}))
    return m


def shares(seed=0, level=0.02):
    return noisy(ioc.solve(sharing(), TRUTH, {"total": np.linspace(2, 11, 10)}), list("abc"), level, seed)


def reaching(**guess):
    m = ioc.Trajectory(duration=2.0)
    x, v, u = m.state("x", **guess), m.state("v"), m.control("u")
    m.dynamics([x, v], [v, u])
    m.match(m.at_start([x, v]))
    m.minimize(m.integral(m.unknown("w", lower=0) * (x - m.unknown("goal")) ** 2 + u**2))
    return m


def reaches(count=6, seed=0):
    starts = {"x": np.random.default_rng(seed).normal(size=count), "v": 0.0}
    return noisy(ioc.solve(reaching(), {"w": 4, "goal": 1}, starts), list("xvu"), 0.02, seed)


@pytest.mark.parametrize("method", [ioc.OneLevel(**RAW), ioc.Bilevel(**RAW)])
def test_without_presolve_and_polish_the_solver_alone_moves_the_start(method):
    start = {"a": 0.3, "b": 0.3, "c": 0.4}
    fit = ioc.fit(sharing(), shares(), method, start=start, solver=ioc.Ipopt(max_iter=3), check=False)
    trace, record = fit.diagnostics.trace.filter(like="value "), fit.diagnostics.record
    np.testing.assert_allclose(trace.iloc[0], list(start.values()), atol=1e-3)
    np.testing.assert_allclose(trace.iloc[-1], fit.values, atol=1e-12)
    assert (len(record), record["iterations"].sum(), len(trace), fit.ok) == (2, 3, 4, False)


def test_nop_from_anio_takes_steps_of_its_own():
    model = force_sharing.model(ioc.Polynomial(3))
    data = noisy(force_sharing.main_points(), force_sharing.NAMES, 0.02, 0)
    runs = ioc.compare(model, data, [ioc.NOP(**RAW), ioc.NOP()], starts=[ioc.ANIO()])
    assert runs["iterations"][0] > 2 > runs["iterations"][1]
    assert runs["loss"][0] == pytest.approx(runs["loss"][1], rel=1e-5)
    assert runs["KKT error"].max() < 1e-6
    assert runs["termination"][0] == "Solve_Succeeded"


@pytest.mark.parametrize("treatment", ["relaxation", "smoothing"])
def test_each_stage_of_complementarity_is_a_row(treatment):
    method = ioc.OneLevel(complementarity=treatment, schedule=[1e-2, 1e-5, 1e-9], **RAW)
    fit = ioc.fit(sharing(), shares(level=0), method, start={"a": 0.3, "b": 0.3, "c": 0.4})
    assert fit.diagnostics.record["name"][:3].tolist() == [f"one-level, {treatment} {t}" for t in (0.01, 1e-5, 1e-9)]
    np.testing.assert_allclose(fit.estimates, list(TRUTH.values()), atol=1e-5)


@pytest.mark.parametrize("method", [ioc.OneLevel(**RAW), ioc.Bilevel(**RAW)])
@pytest.mark.parametrize("solver", [ioc.Ipopt(), ioc.Cyipopt(), ioc.CasadiSolver("sqpmethod")], ids=repr)
def test_a_callback_stops_the_fit(method, solver, tmp_path):
    back_end(type(solver).__name__)
    start = {"a": 0.3, "b": 0.3, "c": 0.4}
    fit = ioc.fit(sharing(), shares(), method, solver=solver, start=start, callback=lambda now: now["iteration"] >= 1)
    assert (len(fit.diagnostics.trace), fit.diagnostics.confirmed) == (2, False)
    fit.save(tmp_path / "fit.ioc")
    pd.testing.assert_frame_equal(ioc.load(tmp_path / "fit.ioc").diagnostics.trace, fit.diagnostics.trace)


@pytest.mark.parametrize("name", ["fatrop", "uno", "bonmin"])
@pytest.mark.parametrize("method", [ioc.OneLevel(**RAW), ioc.Bilevel(**RAW)])
def test_other_solvers_reach_the_same_fit(name, method):
    fit = ioc.fit(sharing(), shares(), method, solver=ioc.CasadiSolver(name))
    np.testing.assert_allclose(fit.estimates, ioc.fit(sharing(), shares(), ioc.Bilevel()).estimates, atol=1e-4)


@pytest.mark.parametrize("case", ["static", "continuous", "prior"])
def test_scipy_on_the_objective_reaches_the_default(case):
    model, data = (sharing(), shares()) if case == "static" else (reaching(), reaches())
    if case == "prior":
        model.prior(model["w"], 3, 0.05)
    problem, start = ioc.objective(model, data), np.full(3 if case == "static" else 2, 0.7)
    steps = 1e-5 * np.eye(len(start))
    differences = [(problem.residuals(start + step) - problem.residuals(start - step)) / 2e-5 for step in steps]
    np.testing.assert_allclose(problem.jacobian(start).T, differences, atol=1e-5, rtol=1e-5)
    found = least_squares(problem.residuals, start, problem.jacobian, problem.bounds, xtol=1e-12, ftol=1e-12).x
    expected = ioc.fit(model, data).estimates[problem.names]
    np.testing.assert_allclose(found / (found.sum() if case == "static" else 1), expected, rtol=1e-4)


class WorstTrial:
    def formulate(self, trial):
        x, worst = trial.trajectory(), trial.shared()
        trial.require_optimal(x)
        trial.subject_to(trial.misfit(x) <= worst)
        trial.minimize(worst)


def test_a_worst_trial_loss_is_the_midrange():
    m = ioc.Static()
    m.minimize((m.variable("x") - m.unknown("centre")) ** 2)
    fit = ioc.fit(m, pd.DataFrame({"x": [1.0, 2, 2.5, 7]}), WorstTrial(), check=False)
    assert fit.values["centre"] == pytest.approx(4, abs=1e-5)


def test_a_table_a_rule_and_multipliers_as_the_start():
    model, data = PENDULUM.model(), noisy(PENDULUM.simulate(), PENDULUM.columns, 0.1, 0)
    best = ioc.fit(model, data, ioc.OneLevel())
    start = ioc.Start(best.values, best.predict(data).sample(frac=1, random_state=0), best.multipliers)

    def rule(search):
        yield start

    fit = partial(ioc.fit, model, data, ioc.OneLevel(**RAW))
    first = [fit(start=each).diagnostics.trace["infeasibility"][0] for each in (best.values, start, rule)]
    assert first[1] == first[2] < 1e-6 < first[0]
    assert ioc.fit(model, data, ioc.Search([rule])).diagnostics.record["name"][0] == "rule"
    with pytest.raises(ioc.DataError, match="needs time and some of"):
        fit(start=data[["trial"]])


@pytest.mark.parametrize("side", [-1, 1])
def test_a_guess_that_varies_in_time_picks_the_way_round(side):
    m = ioc.Trajectory(duration=1.0)
    x, u = m.state("x", guess=m.given("side") * ca.sin(ca.pi * m.phase)), m.control("u")
    m.dynamics(x, u)
    m.subject_to([m.at_start(x) == 0, m.at_end(x) == 0])
    m.minimize(m.integral(u**2 + 30 * (x**2 - 1) ** 2))
    assert side * ioc.solve(pickle.loads(pickle.dumps(m)), {}, {"side": side})["x"].median() > 0.5


def test_a_trusted_start_skips_the_search_and_agrees_with_it():
    model, data = reaching(), reaches(20)
    earlier = ioc.fit(model, data[data["trial"] < 19])
    updated, cold = ioc.fit(model, data, start=earlier, trust=True), ioc.fit(model, data)
    assert updated.diagnostics.record["name"].tolist() == ["your start", "verification"]
    assert ((updated.estimates - cold.estimates).abs() < 0.1 * np.sqrt(np.diag(cold.covariance()))).all()


@pytest.mark.parametrize("kind", ["linear", "bspline"])
def test_a_lookup_table_is_saved_and_travels(kind, tmp_path):
    rows, columns = np.linspace(-1, 5, 13), np.linspace(0, 9, 6)
    table = ca.interpolant("table", kind, [rows, columns], np.add.outer(columns, rows**3).ravel())
    m = ioc.Static()
    x, g = m.variable("x"), m.given("g")
    m.minimize((x - table(ca.vertcat(g, 2 * g))) ** 2 + m.unknown("w", lower=0) * x**2)
    data = ioc.solve(m, {"w": 0.5}, {"g": [1.1, 2.2, 3.3]})
    ioc.fit(m, data).save(tmp_path / "fit.ioc")
    pd.testing.assert_frame_equal(ioc.load(tmp_path / "fit.ioc").predict(data), data)
    assert ioc.compare(pickle.loads(pickle.dumps(m)), data)["value w"][0] == pytest.approx(0.5)


class Scaled:
    def __init__(self, factor):
        self.factor = factor

    def formulate(self, trial):
        x = trial.trajectory()
        trial.require_optimal(x)
        trial.minimize(self.factor * trial.misfit(x))


def test_a_checkpoint_notices_what_has_changed(tmp_path):
    def run(level=0.02, factor=1.0, lock=None):
        data = partial(lambda seed, _: shares(seed, level), _=lock)
        return ioc.compare(sharing(), data, [Scaled(factor)], checkpoint=tmp_path / "runs.jsonl")

    pd.testing.assert_frame_equal(run(), run())
    for change in ({"level": 0.03}, {"factor": 2.0}):
        with pytest.raises(ioc.DataError, match="not a checkpoint of this job"):
            run(**change)
    with pytest.raises(ioc.ModelError, match="cannot be hashed"):
        run(lock=threading.Lock())
    first, second = (
        ioc.fit(sharing(), shares().assign(day=days)) for days in ([0, 1, 2, 3, 4] * 2, sorted([0, 1, 2, 3, 4] * 2))
    )
    ioc.bootstrap(first, 3, by="day", checkpoint=tmp_path / "draws.jsonl")
    with pytest.raises(ioc.DataError, match="not a checkpoint of this job"):
        ioc.bootstrap(second, 3, by="day", checkpoint=tmp_path / "draws.jsonl")


def test_threads_leave_the_standard_output_alone():
    before = sys.stdout
    with joblib.parallel_config(backend="threading"):
        assert ioc.multistart(sharing(), shares(), starts=6, n_jobs=3).best.ok
    assert sys.stdout is before


def test_profiles_count_what_is_solved():
    runs = pd.DataFrame(
        {"method": ["a", "b"] * 2, "seed": [0, 0, 1, 1], "seconds": [1.0, 2, 6, 2], "loss": [1.0, 1, 1, 5]}
    ).assign(**{"solver": "", "start": "", "verdict": "ok", "relative error": 0.1, "curve": [(1.0, 0.1)] * 4})
    a, b = ioc.plots.performance_profile(runs).lines
    assert (a.get_xdata()[1:3].tolist(), a.get_ydata()[-1], b.get_xdata()[1], b.get_ydata()[-1]) == ([1, 1], 1, 2, 0.5)
    assert ioc.plots.data_profile(runs, measure="seconds").lines[0].get_xdata()[1:3].tolist() == [1, 6]
    assert len(ioc.plots.convergence(runs).lines) == 4
