"""`Trajectory()` against closed forms and Pontryagin's equations."""

import casadi as ca
import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_bvp
from scipy.linalg import expm

import ioc_models as ioc
from studies.pontryagin import AGENTS

SWING = {"damping": 0.3, "miss": 0.7, "haste": 0.2, "effort": 0.1}


def trials(tables):
    return pd.concat([pd.DataFrame(table).assign(trial=k) for k, table in enumerate(tables)], ignore_index=True)


def regulator(transcription=None):
    m = ioc.Trajectory(transcription)
    x, u = m.state("x"), m.control("u")
    m.dynamics(x, u)
    m.match(m.at_start(x), estimate=True)
    m.minimize(m.integral(m.unknown("w", lower=0) * x**2 + u**2))
    return m


def regulated(w=4.0, end=3.0, starts=(1, -1.5, 2, 0.7, -0.9, 1.3)):
    rate, time = np.sqrt(w), np.linspace(0, end, 31)
    x, u = np.array([np.cosh(rate * (end - time)), -rate * np.sinh(rate * (end - time))]) / np.cosh(rate * end)
    return trials({"time": time, "x": start * x, "u": start * u} for start in starts)


def swing():
    m = ioc.Trajectory(duration=3.0)
    x, torque = m.state(["angle", "speed"]), m.control("torque")
    m.dynamics(x, ca.vertcat(x[1], torque - 4 * ca.sin(x[0]) - m.unknown("damping", lower=0) * x[1]))
    m.match(m.at_start(x), estimate=True)
    costs = {"miss": (x[0] - ca.pi) ** 2, "haste": x[1] ** 2, "effort": torque**2}
    m.minimize(m.weighted({name: m.integral(cost) for name, cost in costs.items()}))
    return m


def swung(limit=np.inf, starts=(1.3, 1.7, 2.1, 2.5)):
    damping, miss, haste, effort = SWING.values()
    time = np.linspace(0, 3, 31)

    def torque(y):
        return np.clip(-y[3] / (2 * effort), -limit, limit)

    def rates(_, y):
        push = torque(y) - 4 * np.sin(y[0]) - damping * y[1]
        pull = 4 * np.cos(y[0]) * y[3] - 2 * miss * (y[0] - np.pi)
        return [y[1], push, pull, damping * y[3] - y[2] - 2 * haste * y[1]]

    def trial(start):
        guess = np.outer([start - np.pi, 0, 0, 0], np.exp(-2 * time)) + np.array([[np.pi], [0], [0], [0]])
        found = solve_bvp(rates, lambda a, b: [a[0] - start, a[1], *b[2:]], time, guess, tol=1e-7, max_nodes=10**5)
        assert found.success
        y = found.sol(time)
        return {"time": time, "angle": y[0], "speed": y[1], "torque": torque(y)}

    return trials(map(trial, starts))


@pytest.mark.parametrize("hidden", [[], ["torque"], ["speed", "torque"]], ids=str)
def test_exact_swings_give_their_unknowns(hidden):
    fit = ioc.fit(swing(), swung().drop(columns=hidden))
    assert fit.estimates.to_dict() == pytest.approx(SWING, rel=1e-4)
    assert fit.diagnostics.explained
    assert "pieces of degree" in fit.diagnostics.record.outcome.iloc[-2]


def test_an_active_limit_is_found_from_its_kinks():
    m = swing()
    m.subject_to(m.declaration().columns["torque"] <= m.unknown("limit", lower=0))
    data = swung(5.0)
    assert 0.02 < (data.torque == 5).mean() < 0.5
    assert ioc.fit(m, data).estimates.to_dict() == pytest.approx(SWING | {"limit": 5.0}, rel=1e-4)


@pytest.mark.parametrize("method", [None, ioc.OneLevel(), ioc.Bilevel(), ioc.KKTResidual()], ids=str)
def test_every_method_refines(method):
    assert ioc.fit(regulator(), regulated(), method).estimates["w"] == pytest.approx(4.0, rel=1e-4)


def test_intervals_cover_under_noise():
    m, clean, covered = regulator(), regulated(), 0
    for seed in range(40):
        noise = np.random.default_rng(seed).normal(0, 0.01, (len(clean), 2))
        data = clean.assign(x=clean.x + noise[:, 0], u=clean.u + noise[:, 1])
        lower, upper = ioc.fit(m, data).intervals().loc["w", ["lower", "upper"]]
        covered += lower <= 4.0 <= upper
    assert covered >= 34


def test_solutions_and_predictions_follow_the_closed_form(tmp_path):
    longer = regulated(end=20.0)
    conditions = longer.assign(x=longer.x.where(longer.time == 0)).drop(columns="u")
    assert ioc.solve(regulator(), {"w": 4.0}, conditions).u.to_numpy() == pytest.approx(longer.u, abs=1e-4)
    fit = ioc.fit(regulator(), regulated())
    fit.save(tmp_path / "fit.ioc")
    loaded = ioc.load(tmp_path / "fit.ioc")
    assert loaded.predict(conditions).u.to_numpy() == pytest.approx(longer.u, abs=1e-3)
    pd.testing.assert_frame_equal(loaded.intervals(), fit.intervals())


def test_a_path_through_a_via_point_is_the_natural_spline():
    from scipy.interpolate import CubicSpline

    m = ioc.Trajectory(duration=1.0)
    q = m.path("q")
    m.subject_to([m.at_start(q) == 0, m.at(0.37, q) == 1, m.at_end(q) == 0.5])
    m.minimize(m.integral(m.der(q, 2) ** 2))
    found = ioc.solve(m)
    assert found.q.to_numpy() == pytest.approx(CubicSpline([0, 0.37, 1], [0, 1, 0.5], bc_type="natural")(found.time))


def test_a_bang_bang_move_gives_its_limit():
    m = ioc.Trajectory(duration="free")
    x, most = m.state(["p", "v"]), m.unknown("most", lower=0)
    m.dynamics(x, ca.vertcat(x[1], m.control("u", -1, most)))
    m.subject_to([m.at_start(x) == 0, m.at_end(x) == ca.vertcat(m.given("goal"), 0)])
    m.minimize(m.duration)

    def trial(goal):
        top = np.sqrt(2 * goal / (1 / 1.7 + 1))
        switch, end = top / 1.7, top / 1.7 + top
        time = np.linspace(0, end, 41)
        p = np.where(time < switch, 1.7 * time**2 / 2, goal - (end - time) ** 2 / 2)
        return {"time": time, "p": p, "v": np.minimum(1.7 * time, end - time), "goal": goal}

    assert ioc.fit(m, trials(map(trial, (1, 2, 3)))).estimates["most"] == pytest.approx(1.7, rel=1e-4)


def test_held_controls_drive_a_stiff_lag_accurately():
    steps, step, lag = 10, 0.2, 400.0
    system = np.array([[0, 1, 0], [0, -lag, lag], [0, 0, 0]])
    both = expm(np.block([[-system.T, np.diag([3.0, 0, 1])], [0 * system, system]]) * step / 64)
    move, cost = both[3:, 3:], both[3:, 3:].T @ both[:3, 3:]
    for _ in range(6):
        move, cost = move @ move, cost + move.T @ cost @ move
    value, gains = np.zeros((2, 2)), []
    for _ in range(steps):
        total = cost + move[:2].T @ value @ move[:2]
        gains.insert(0, -total[2, :2] / total[2, 2])
        value = total[:2, :2] + np.outer(total[:2, 2], gains[0])

    def trial(start):
        states = [np.array([start, 0.0])]
        for gain in gains:
            states.append(move[:2] @ [*states[-1], gain @ states[-1]])
        return {"time": step * np.arange(steps + 1), "p": np.array(states)[:, 0]}

    m = ioc.Trajectory(ioc.Collocation(steps, hold=True))
    x, u = m.state(["p", "v"]), m.control("u", -9, 9)
    m.dynamics(x, ca.vertcat(x[1], lag * (u - x[1])))
    m.match(m.at_start(x[0]))
    m.subject_to(m.at_start(x[1]) == 0)
    m.minimize(m.integral(m.unknown("w", lower=0) * x[0] ** 2 + u**2))
    assert ioc.fit(m, trials(map(trial, (1.0, -2.0)))).estimates["w"] == pytest.approx(3.0, rel=1e-4)


def algebraic_regulator(equation):
    m = ioc.Trajectory()
    x, u, z = m.state("x"), m.control("u"), m.algebraic("z")
    m.dynamics(x, z)
    m.subject_to(equation(x, u, z) == 0)
    m.match(m.at_start(x))
    m.minimize(m.integral(m.unknown("w", lower=0) * x**2 + u**2))
    return m


def test_an_algebraic_variable_follows_its_equation():
    data = regulated()
    fit = ioc.fit(algebraic_regulator(lambda x, u, z: z + z**3 - u - u**3), data)
    assert fit.estimates["w"] == pytest.approx(4.0, rel=1e-4)
    assert fit.predict(data.assign(z=0.0)).z.to_numpy() == pytest.approx(data.u, abs=1e-3)


def test_a_higher_index_is_refused_by_name():
    with pytest.raises(ioc.ModelError, match=r"algebraic z.*higher index"):
        ioc.fit(algebraic_regulator(lambda x, u, z: x - u), regulated())


def test_a_segment_is_optimal_between_its_own_ends():
    m = regulator()
    m.match(m.at_end(m.declaration().columns["x"]), estimate=True)
    assert ioc.fit(m, regulated().query("0.45 < time < 1.25")).estimates["w"] == pytest.approx(4.0, rel=1e-4)


def test_a_cost_without_a_minimum_in_continuous_time_is_pointed_out():
    m = ioc.Trajectory(duration=1.0)
    x = m.state("x")
    m.dynamics(x, m.control("u"))
    m.subject_to(m.at_start(x) == 1)
    m.minimize(m.integral(x**2))
    with pytest.warns(ioc.TrustWarning, match="still changed on the finest mesh"):
        ioc.solve(m)


@pytest.mark.parametrize("name", ["Van der Pol", "stiff actuator", "bounded cart"])
def test_rk4_steps_give_way_to_continuous_time(name):
    agent = AGENTS[name]
    fit = ioc.fit(agent.model(ioc.Shooting()), agent.recordings())
    assert fit.estimates.to_dict() == pytest.approx(agent.truth, rel=1e-4)
    assert "held" not in fit.diagnostics.record.set_index("name").outcome["grid"]


def test_a_staircase_that_the_data_show_is_kept():
    m = regulator(ioc.Shooting(10))
    data = ioc.solve(m, {"w": 4.0}, {"x": [1.0, -2.0, 0.5, 1.5, -1.0], "duration": 3.0})
    data[["x", "u"]] += np.random.default_rng(0).normal(0, 0.01, (len(data), 2))
    fit = ioc.fit(m, data)
    assert fit.estimates["w"] == pytest.approx(4.0, rel=0.02)
    assert fit.diagnostics.explained


def test_a_stated_hold_is_not_replaced():
    fit = ioc.fit(regulator(ioc.Shooting(30, hold=True)), regulated())
    assert abs(fit.estimates["w"] - 4) > 0.2


def test_the_intervals_cover_both_grids_where_the_data_cannot_choose():
    data = regulated().drop(columns="u").iloc[np.arange(186) % 31 % 3 == 0]
    data = data.assign(x=data.x + np.random.default_rng(0).normal(0, 0.002, len(data)))
    held = ioc.fit(regulator(ioc.Shooting(10, hold=True)), data).estimates["w"]
    fit = ioc.fit(regulator(ioc.Shooting(10)), data)
    lower, upper = fit.intervals().loc["w"]
    assert lower < min(held, 4.0) < max(held, 4.0) < upper
    assert "also cover Shooting" in str(fit)


def test_a_cost_that_is_a_total_derivative_is_undetermined():
    m = ioc.Trajectory(ioc.Shooting(20))
    x, u = m.state("x"), m.control("u")
    m.dynamics(x, u)
    m.match([m.at_start(x), m.at_end(x)])
    m.minimize(m.integral(m.unknown("w", lower=0) * x**2 + m.unknown("null", -1, 1, 0.1) * ca.cos(3 * x) * u + u**2))
    estimates = ioc.fit(m, regulated()).estimates
    assert estimates["w"] == pytest.approx(4.0, rel=1e-4)
    assert np.isnan(estimates["null"])


def test_limits_hold_between_the_nodes_of_a_prediction():
    agent = AGENTS["bounded cart"]
    data = agent.recordings()
    data[["x0", "x1"]] += np.random.default_rng(0).normal(0, 0.05, (len(data), 2))
    assert ioc.fit(agent.model(), data).predict(agent.recordings(301)).u0.abs().max() < 1.002


def test_a_staircase_that_passes_exactly_through_the_states_does_not_win():
    fit = ioc.fit(regulator(ioc.Shooting(30)), regulated().drop(columns="u"))
    assert fit.estimates["w"] == pytest.approx(4.0, rel=1e-4)
    assert fit.intervals().lower["w"] < 3.987
