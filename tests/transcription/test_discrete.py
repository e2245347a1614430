"""Agents that act in steps, against the Riccati recursion."""

import casadi as ca
import numpy as np
import pandas as pd
import pytest

import ioc_models as ioc
from tests.transcription.test_continuous_time import trials

STEP, TRUTH = 0.25, {"w": 3.0, "jolt": 0.5, "keep": 0.9}


def cart(horizon=None, keep=None, estimate=False):
    m = ioc.Trajectory(ioc.Discrete(STEP, horizon))
    x, u = m.state(["p", "v"]), m.control("u")
    w, jolt = m.unknown("w", lower=0), m.unknown("jolt", lower=0)
    m.update(x, ca.vertcat(x[0] + STEP * x[1], (keep or m.unknown("keep", 0, 2)) * x[1] + STEP * u))
    m.match(m.at_start(x), estimate=estimate)
    m.minimize(m.total(w * x[0] ** 2 + u**2 + jolt * m.change(u) ** 2) + m.at_end(x[1] ** 2))
    return m


def gains(steps):
    """On the position, the speed and the previous control."""
    w, jolt, keep = TRUTH.values()
    move = np.array([[1, STEP, 0, 0], [0, keep, 0, STEP], [0, 0, 0, 1]])
    cost, value, found = np.diag([w, 0, 0, 1]) + jolt * np.outer(*[[0, 0, -1, 1]] * 2), np.diag([0, 1.0, 0]), []
    for _ in range(steps):
        total = cost + move.T @ value @ move
        found.insert(0, -total[3, :3] / total[3, 3])
        value = total[:3, :3] + np.outer(total[:3, 3], found[0])
    return move, found


def run(move, feedback, start, pushes=0.0):
    rows = [np.array([*start, 0.0])]
    for gain, push in zip(feedback, pushes + np.zeros(len(feedback))):
        rows.append(move @ [*rows[-1], gain @ rows[-1]] + [0, push, 0])
    p, v, previous = np.array(rows).T
    return {"time": STEP * np.arange(len(rows)), "p": p, "v": v, "u": np.append(previous[1:], np.nan)}


def planned(lengths=(12, 7, 12, 9, 15)):
    return trials(run(*gains(steps), (1 + k, (-1) ** k)) for k, steps in enumerate(lengths))


def controlled(disturbance=0.0, count=6, seed=0):
    random, (move, feedback) = np.random.default_rng(seed), gains(4)
    return trials(
        run(move, feedback[:1] * (20 + k), random.uniform(-2, 2, 2), random.normal(0, disturbance, 20 + k))
        for k in range(count)
    )


@pytest.mark.parametrize("method", [None, ioc.OneLevel(), ioc.Bilevel()], ids=str)
def test_plans_of_unequal_lengths_give_their_unknowns(method):
    assert ioc.fit(cart(), planned(), method).estimates.to_dict() == pytest.approx(TRUTH, rel=1e-5)


def test_a_control_logged_after_the_last_step_and_a_rounded_clock_change_nothing():
    data = planned().fillna(0.0)
    data["time"] += 0.003 * np.sin(np.arange(len(data)))
    assert ioc.fit(cart(), data).estimates.to_dict() == pytest.approx(TRUTH, rel=1e-5)


def test_other_lengths_are_solved_and_predicted_after_saving(tmp_path):
    fit, new = ioc.fit(cart(), planned()), planned((9, 20))
    fit.save(tmp_path / "fit.ioc")
    loaded = ioc.load(tmp_path / "fit.ioc")
    assert loaded.predict(new).p.to_numpy() == pytest.approx(new.p, abs=1e-5)
    pd.testing.assert_frame_equal(loaded.intervals(), fit.intervals())
    solved = ioc.solve(cart(), TRUTH, {"p": [1, 2], "v": [1, -1], "duration": [9 * STEP, 20 * STEP]})
    assert solved.v.to_numpy() == pytest.approx(new.v)
    assert "previous u" not in solved
    assert ioc.cross_validate(fit).summary.loc["fitted", "relative error"] < 1e-5


@pytest.mark.parametrize("method", [None, ioc.OneLevel(), ioc.Bilevel()], ids=str)
@pytest.mark.parametrize("disturbance", [0.0, 0.3])
def test_a_closed_loop_gives_its_cost_whatever_disturbs_it(method, disturbance):
    fit = ioc.fit(cart(4, keep=0.9), controlled(disturbance), method)
    assert fit.estimates.to_dict() == pytest.approx({"w": 3.0, "jolt": 0.5}, rel=1e-5)


def test_intervals_cover_unknown_dynamics_under_disturbances():
    m = cart(4)
    tables = [ioc.fit(m, controlled(0.1, seed=seed)).intervals() for seed in range(6)]
    assert np.mean([pd.Series(TRUTH).between(table.lower, table.upper) for table in tables]) > 0.8


def test_the_loop_is_closed_in_solutions_and_predictions(tmp_path):
    data = controlled()
    solved = ioc.solve(cart(4), TRUTH, data.assign(p=data.p.where(data.time == 0)))
    assert solved.p.to_numpy() == pytest.approx(data.p)
    fit = ioc.fit(cart(4), data.drop(index=[5, 6, 40]))
    fit.save(tmp_path / "fit.ioc")
    fit.report(tmp_path / "fit.html")
    assert ioc.load(tmp_path / "fit.ioc").predict(data).v.to_numpy() == pytest.approx(data.v, abs=1e-5)
    assert "from 6 independent trials" in str(fit)
    assert ioc.cross_validate(fit).predictions[0].p.to_numpy() == pytest.approx(fit.data.p, abs=1e-5)


def tracker(foresees):
    m = ioc.Trajectory(ioc.Discrete(1.0, horizon=2))
    x, u, goal = m.state("x"), m.control("u"), m.given("goal", varying=foresees)
    m.update(x, x + u)
    m.match(m.at_start(x))
    m.minimize(m.total(u**2) + m.unknown("w", lower=0) * m.at_end((x - goal) ** 2))
    return m


@pytest.mark.parametrize("foresees", [True, False])
@pytest.mark.parametrize("hidden", [[], ["u"]], ids=str)
def test_a_plan_reads_the_reference_now_or_ahead(foresees, hidden):
    goal, x = np.sin(np.arange(32) / 2), [1.0]
    for ahead in goal[2 * foresees :][:30]:
        x.append(x[-1] + 1.5 / (1 + 2 * 1.5) * (ahead - x[-1]))
    data = pd.DataFrame({"time": np.arange(30), "x": x[:-1], "u": np.diff(x), "goal": goal[:30]})
    fit = ioc.fit(tracker(foresees), data.drop(columns=hidden))
    assert fit.estimates["w"] == pytest.approx(1.5, rel=1e-6)
    assert fit.predict(data).x.to_numpy()[:28] == pytest.approx(x[:28], abs=1e-6)


def test_a_horizon_that_is_too_long_is_unexplained():
    data = controlled(0.3)
    data["u"] += np.random.default_rng(0).normal(0, 0.003, len(data))
    assert ioc.fit(cart(4, keep=0.9), data).diagnostics.explained
    assert not ioc.fit(cart(12, keep=0.9), data).diagnostics.explained


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ioc.fit(cart(4), controlled().drop(columns="v")), ioc.DataError, "whole state.*'v'"),
        (lambda: ioc.fit(cart(4), controlled().eval("time = 1.3 * time")), ioc.DataError, "1.3 steps of 0.25"),
        (lambda: ioc.fit(cart(), planned().eval("time = 1e4 * time")), ioc.DataError, "unit of time"),
        (lambda: ioc.fit(cart(4), controlled(), ioc.KKTResidual()), ioc.ModelError, "whole plans"),
        (lambda: ioc.Trajectory(ioc.Discrete(0.3), duration=1.0), ioc.ModelError, "whole number of steps"),
        (lambda: ioc.Trajectory(ioc.Discrete(0.3)).dynamics(1, 1), ioc.ModelError, "Use m.update"),
        (lambda: ioc.Trajectory().total(1), ioc.ModelError, "needs ioc.Discrete"),
        (lambda: ioc.Discrete(0), ioc.ModelError, "positive"),
    ],
)
def test_refusals_name_the_remedy(call, error, words):
    with pytest.raises(error, match=words):
        call()
