"""Events, jumps and rest, against closed forms."""

import casadi as ca
import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import CubicSpline
from scipy.optimize import minimize_scalar

import ioc_models as ioc
from tests.transcription.test_continuous_time import trials


def noisy(data, columns, deviation, seed):
    noise = np.random.default_rng(seed).normal(0, deviation, (len(data), len(columns)))
    return data.assign(**dict((data[columns] + noise).items()))


def via_point():
    m = ioc.Trajectory()
    q = m.path(["x", "y"])
    m.event("via")
    m.subject_to([m.at_start(q) == 0, m.at_end(q) == ca.vertcat(1, 0), m.at("via", q) == m.given(["vx", "vy"])])
    m.subject_to([m.at_start(m.der(q)) == 0, m.at_end(m.der(q)) == 0])
    push = m.der(q, 2)
    m.minimize(m.integral(push[0] ** 2 + m.unknown("w", lower=0) * push[1] ** 2))
    return m


def through(w=0.4, points=((0.2, 0.3), (0.3, -0.2), (0.8, 0.25), (0.7, -0.1), (0.1, 0.1))):
    """Clamped cubic splines, at the passing time that costs least."""

    def spline(via, when):
        return CubicSpline([0, when, 1.5], [(0, 0), via, (1, 0)], bc_type="clamped")

    def cost(when, via):
        a, b = spline(via, when)([0, when], 2), spline(via, when)([when, 1.5], 2)
        return np.array([when, 1.5 - when]) @ (a * a + a * b + b * b) @ [1, w]

    def trial(via):
        when = minimize_scalar(cost, bounds=(0.05, 1.45), args=(via,), options={"xatol": 1e-10}).x
        x, y = spline(via, when)(time := np.linspace(0, 1.5, 41)).T
        return {"time": time, "x": x, "y": y, "vx": via[0], "vy": via[1], "via": when}

    return trials(map(trial, points))


@pytest.mark.parametrize("method", [None, ioc.OneLevel(), ioc.Bilevel()], ids=str)
def test_a_via_point_is_passed_at_the_time_that_the_agent_chooses(method):
    data = through()
    fit = ioc.fit(via_point(), data.drop(columns="via"), method)
    assert fit.estimates["w"] == pytest.approx(0.4, rel=1e-4)
    assert fit.predict(data).via.to_numpy() == pytest.approx(data.via, abs=1e-4)


def test_a_chosen_time_is_solved_saved_and_compared(tmp_path):
    data = through()
    assert ioc.solve(via_point(), {"w": 0.4}, data).y.to_numpy() == pytest.approx(data.y, abs=1e-6)
    fit = ioc.fit(via_point(), noisy(data, ["x", "y"], 0.003, 0))
    fit.save(tmp_path / "fit.ioc")
    pd.testing.assert_frame_equal(ioc.load(tmp_path / "fit.ioc").intervals(), fit.intervals())
    assert fit.estimates["w"] == pytest.approx(0.4, rel=0.02)
    assert "at(via, x)" in str(fit.model)


def ball():
    m = ioc.Trajectory()
    x, u = m.state(["height", "speed"]), m.control("thrust")
    m.dynamics(x, ca.vertcat(x[1], u - 9.81))
    m.event("bounce")
    m.subject_to(m.at("bounce", x[0]) == 0)
    m.jump("bounce", x[1], -m.unknown("restitution", 0, 1) * x[1])
    m.match(m.at_start(x), estimate=True)
    m.minimize(m.integral(u**2) + m.unknown("w", lower=0) * m.at_end(x[0] - 1) ** 2)
    return m


def bounced(e=0.8, w=30.0, end=1.2, heights=(1.0, 1.3, 1.6, 1.9, 2.2)):
    """The thrust is linear on either side of the bounce, so each time of impact leaves a least-squares problem."""

    def flight(start, thrust, t):
        push, slope = thrust[0] - 9.81, thrust[1]
        return start[0] + start[1] * t + push * t**2 / 2 + slope * t**3 / 6, start[1] + push * t + slope * t**2 / 2

    def plan(when, height):
        def parts(z):
            before = [z[0], 0.0]
            before[1] = -6 * flight((height, 0), before, when)[0] / when**3
            rebound, ends = (0, -e * flight((height, 0), before, when)[1]), []
            for (a, b), t in ((before, when), (z[1:], end - when)):
                ends += [np.sqrt(t) * (a + b * t / 2), b * np.sqrt(t**3 / 12)]
            return np.array([*ends, np.sqrt(w) * (flight(rebound, z[1:], end - when)[0] - 1)]), before, rebound

        offset = parts(np.zeros(3))[0]
        z = np.linalg.lstsq(np.transpose([parts(axis)[0] - offset for axis in np.eye(3)]), -offset, rcond=None)[0]
        misses, before, rebound = parts(z)
        return misses @ misses, before, rebound, z[1:]

    def trial(height):
        when = minimize_scalar(lambda t: plan(t, height)[0], bounds=(0.2, 1.0), options={"xatol": 1e-10}).x
        (_, before, rebound, after), time = plan(when, height), np.linspace(0, end, 49)
        x = np.where(time <= when, flight((height, 0), before, time), flight(rebound, after, time - when))
        return {"time": time, "height": x[0], "speed": x[1]}

    return trials(map(trial, heights))


@pytest.mark.parametrize("hidden", [[], ["speed"]], ids=str)
def test_a_bouncing_ball_gives_its_restitution(hidden):
    fit = ioc.fit(ball(), bounced().drop(columns=hidden))
    assert fit.estimates.to_dict() == pytest.approx({"restitution": 0.8, "w": 30.0}, rel=1e-4)


def switching(when, transcription=None):
    m = ioc.Trajectory(transcription)
    x, u = m.state("x"), m.control("u")
    m.event("cue", at=when(m))
    m.dynamics(x, u)
    m.match(m.at_start(x), estimate=True)
    m.minimize(m.integral(m.unknown("w", lower=0) * m.after("cue") * x**2 + u**2))
    return m


def switched(cues, end=0.9, w=25.0):
    """Until the cue only the effort counts, so the control is constant."""
    rate, time = np.sqrt(w), np.linspace(0, end, 37)

    def trial(start, cue):
        gain = rate * np.tanh(rate * (end - cue))
        there = start / (1 + gain * cue)
        after = there * np.cosh(rate * (end - time)) / np.cosh(rate * (end - cue))
        return {"time": time, "x": np.where(time < cue, start - gain * there * time, after), "cue": cue}

    return trials(map(trial, (1, -1.5, 2, 0.7, -0.9), cues))


@pytest.mark.parametrize("transcription", [None, ioc.Shooting(20)], ids=str)
def test_a_cost_changes_at_a_recorded_instant(transcription):
    fit = ioc.fit(switching(lambda m: m.given("cue"), transcription), switched([0.1, 0.2, 0.33, 0.5, 0.61]))
    assert fit.estimates["w"] == pytest.approx(25.0, rel=1e-4)


@pytest.mark.parametrize("cue", [0.12, 0.41, 0.66])
def test_an_unknown_instant_is_found_without_a_guess(cue):
    fit = ioc.fit(switching(lambda m: m.unknown("delay", lower=0)), switched([cue] * 5))
    assert fit.estimates.to_dict() == pytest.approx({"delay": cue, "w": 25.0}, rel=1e-4)


def test_a_limit_holds_only_during_its_stage():
    m = ioc.Trajectory(duration=2.0)
    x, u = m.state("x"), m.control("u")
    m.event("zone", at=1.0)
    m.dynamics(x, u)
    m.subject_to([m.at_start(x) == 0, m.at_end(x) == 2])
    m.subject_to(u <= 0.5, during=m.after("zone"))
    m.minimize(m.integral(u**2))
    found = ioc.solve(m)
    assert found.u.to_numpy() == pytest.approx(np.where(found.time <= 1, 1.5, 0.5))


def reaching(rest, duration=None):
    m = ioc.Trajectory(duration=duration, rest=rest)
    x, u = m.state("x"), m.control("u")
    m.dynamics(x, u)
    m.match(m.at_start(x), estimate=True)
    m.subject_to(m.at_end(x) == 0)
    m.minimize(m.integral(m.unknown("w", lower=0) * x**2 + u**2))
    return m


def reached(onsets, ends):
    time = np.linspace(0, 2, 81)

    def trial(start, onset, end):
        left, moves = end - time.clip(onset, end), (onset <= time) & (time <= end)
        x, u = start * np.array([np.sinh(2 * left), -2 * np.cosh(2 * left) * moves]) / np.sinh(2 * (end - onset))
        return {"time": time, "x": x, "u": u, "onset": onset, "end": end}

    return trials(map(trial, (1, -1.5, 2, 0.7, -0.9), onsets, ends))


@pytest.mark.parametrize("hidden", [[], ["u"]], ids=str)
@pytest.mark.parametrize(("rest", "duration"), [("before", None), ("both", None), ("both", 1.2)], ids=str)
def test_onset_and_end_are_estimated_for_each_trial(rest, duration, hidden):
    onsets = np.array([0.21, 0.0, 0.33, 0.14, 0.46])
    data = reached(onsets, onsets + duration if duration else [2.0] * 5 if rest == "before" else 1.31 + onsets[::-1])
    seen = data.drop(columns=["onset", "end", *hidden])
    fit = ioc.fit(reaching(rest, duration), seen)
    assert fit.estimates["w"] == pytest.approx(4.0, rel=1e-4)
    assert fit.predict(seen, unobserved=True).onset.to_numpy() == pytest.approx(data.onset, abs=1e-4)


def test_intervals_cover_despite_reaction_times():
    m, data = reaching("before"), reached([0.21, 0.1, 0.33, 0.14, 0.46], [2.0] * 5)[["trial", "time", "x"]]
    tables = [ioc.fit(m, noisy(data, ["x"], 0.01, seed)).intervals() for seed in range(15)]
    assert sum(table.lower.w <= 4 <= table.upper.w for table in tables) >= 12


def declared(change):
    m = switching(lambda m: m.given("cue"))
    change(m)
    return ioc.fit(m, switched([0.3] * 5))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ioc.fit(switching(lambda m: m.given("cue")), switched([0.3, 1.3])), "trial 1, the end does not come"),
        (lambda: declared(lambda m: m.subject_to(m.at(0.5, m["x"]) <= 9)), "event too"),
        (lambda: declared(lambda m: m.match(m.at("cue", m["x"]))), "not work at an event"),
        (lambda: declared(lambda m: m.after("go")), "no event 'go'"),
        (lambda: declared(lambda m: m.event("hit", at=m["x"])), "leave out at="),
        (lambda: declared(lambda m: m.subject_to(m["u"] == 0, during=m.after("cue"))), "only inequalities"),
        (lambda: ioc.Trajectory(ioc.PolynomialPath(5)).event("via"), "m.event does not work under PolynomialPath"),
        (lambda: ioc.Trajectory(duration="free", rest="before"), "cut_movement"),
    ],
)
def test_refusals_name_the_remedy(call, words):
    with pytest.raises((ioc.ModelError, ioc.DataError), match=words):
        call()


def curl(**options):
    """A heavy load makes it pay to swing back first, which a much earlier onset can mimic."""
    m = ioc.Trajectory(**options)
    q, load = m.path("q"), m.given("load")
    torque = (0.07 + 0.09 * load) * m.der(q, 2) + (2.5 + 3 * load) * ca.sin(q)
    m.match(ca.vertcat(m.at_start(q), m.at_end(q)))
    m.subject_to([at(m.der(q, order)) == 0 for at in (m.at_start, m.at_end) for order in (1, 2)])
    costs = {"torque": torque**2, "speed": 10 * m.der(q) ** 2, "jerk": m.der(q, 3) ** 2 / 100}
    m.minimize(m.weighted({name: m.integral(cost) for name, cost in costs.items()}))
    return m


@pytest.mark.parametrize("seed", range(2, 6))
def test_a_backswing_does_not_move_the_onset(seed):
    random, tasks, parts = np.random.default_rng(seed), [], []
    for trial, load in enumerate([0, 1, 2.5] * 3):
        time = np.arange(random.integers(90, 140)) / 100
        q = np.linspace(random.uniform(0.1, 0.4), random.uniform(1.8, 2.2), len(time))
        tasks.append(pd.DataFrame({"trial": trial, "time": time, "q": q, "load": load}))
    for trial, own in ioc.solve(curl(), {"torque": 0.5, "speed": 0.3, "jerk": 0.2}, pd.concat(tasks)).groupby("trial"):
        q = np.pad(own["q"], (50, 60), "edge") + random.normal(0, 0.005, len(own) + 110)
        parts.append(
            pd.DataFrame({"trial": trial, "time": np.arange(len(q)) / 100, "q": q, "load": own["load"].iloc[0]})
        )
    fit = ioc.fit(curl(rest="both"), data := pd.concat(parts, ignore_index=True))
    np.testing.assert_allclose(fit.predict(data, unobserved=True)["onset"], 0.5, atol=0.08)  # a wrong one is 0.17 off
