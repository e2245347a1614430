"""A car behind a recorded leader, against Pontryagin's equations."""

import casadi as ca
import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_bvp

import ioc_models as ioc

TRUTH = {"w": 0.4, "wanted": 12.0}


def follower(*arguments, **options):
    m = ioc.Trajectory(*arguments, **options)
    x, push, lead = m.state(["gap", "speed"]), m.control("push"), m.given("lead", varying=True)
    m.dynamics(x, ca.vertcat(lead - x[1], push))
    m.match(m.at_start(x))
    m.output("closing", x[1] - lead)
    m.minimize(m.integral(m.unknown("w", lower=0) * (x[0] - m.unknown("wanted", lower=0)) ** 2 + push**2))
    return m


def followed(seed=0, count=3):
    random = np.random.default_rng(seed)

    def trial(number):
        gap, frequency, end = random.uniform([8, 0.4, 8], [20, 1.0, 12])
        time = np.linspace(0, end, 201)

        def lead(t):
            return 10 + 3 * np.sin(frequency * t + number)

        def rates(t, y):
            return [lead(t) - y[1], -y[3] / 2, -2 * TRUTH["w"] * (y[0] - TRUTH["wanted"]), y[2]]

        y = solve_bvp(rates, lambda a, b: [a[0] - gap, a[1] - 9, *b[2:]], time, np.zeros((4, 201)), tol=1e-8).sol(time)
        return pd.DataFrame({"trial": number, "time": time, "gap": y[0], "speed": y[1], "lead": lead(time)})

    return pd.concat(map(trial, range(count)), ignore_index=True)


@pytest.mark.parametrize("method", [None, ioc.OneLevel(), ioc.Bilevel(), ioc.KKTResidual()], ids=str)
def test_the_follower_is_recovered(method):
    assert ioc.fit(follower(), followed(), method).estimates.to_dict() == pytest.approx(TRUTH, rel=1e-4)


def test_a_saved_fit_predicts_behind_other_leaders(tmp_path):
    ioc.fit(follower(), followed()).save(tmp_path / "fit.ioc")
    other = followed(seed=1, count=4)
    found = ioc.load(tmp_path / "fit.ioc").predict(other.assign(gap=other.gap.where(other.time == 0), closing=0.0))
    assert found.gap.to_numpy() == pytest.approx(other.gap, abs=1e-3)
    assert found.closing.to_numpy() == pytest.approx(other.speed - other.lead, abs=1e-3)


def test_an_input_binds_at_instants_and_along_the_trial():
    m = ioc.Trajectory(ioc.Collocation(10, hold=True))
    x, u, floor = m.state("x"), m.control("u", -9, 9), m.given("floor", varying=True)
    m.dynamics(x, u)
    m.subject_to([m.at_start(x - floor) == 0.5, m.at_end(x - floor) == 0.5, x >= floor])
    m.minimize(m.integral(u**2))
    time = np.linspace(0, 1, 11)
    assert ioc.solve(m, None, {"time": time, "floor": 1 + 2 * time}).x.to_numpy() == pytest.approx(1.5 + 2 * time)


def test_a_short_gap_is_bridged_and_a_long_one_is_named():
    data = followed()
    short = data.assign(lead=data.lead.mask(data.index % 7 == 3))
    assert ioc.fit(follower(), short).estimates.to_dict() == pytest.approx(TRUTH, rel=1e-3)
    with pytest.raises(ioc.DataError, match=r"'lead' has a gap in trial 1, from \d+% to"):
        ioc.fit(follower(), data.assign(lead=data.lead.mask((data.trial == 1) & data.time.between(2, 4))))


def test_what_cannot_take_a_varying_given_says_so():
    with pytest.raises(ioc.ModelError, match="duration cannot be free"):
        follower(duration="free")
    with pytest.raises(ioc.ModelError, match="varying given does not work under PolynomialPath"):
        ioc.Trajectory(ioc.PolynomialPath(5)).given("lead", varying=True)


class ByHand:
    """The one-level problem, spelled out, with a limit on a column that reads the input."""

    def formulate(self, trial):
        x, multipliers = trial.trajectory(), trial.multipliers()
        trial.subject_to([trial.stationarity(x, multipliers) == 0, trial.equalities(x) == 0])
        trial.subject_to(trial.sample("closing", x) <= 8)
        trial.minimize_misfit(x)


def test_a_formulation_of_ones_own_sees_the_input():
    fit = ioc.fit(follower(ioc.Collocation(12)), followed(count=2), ByHand())
    assert fit.estimates.to_dict() == pytest.approx(TRUTH, rel=1e-3)


def test_a_formulation_samples_between_the_steps_of_a_model_with_an_input():
    class Sampled:
        def formulate(self, trial):
            x = trial.trajectory()
            trial.require_optimal(x)
            trial.minimize(ca.sumsqr(trial.sample("closing", x) - trial.sample("closing", trial.observed)))

    model = follower(ioc.Shooting(20, "euler"))
    data = ioc.solve(model, TRUTH, followed(count=2))
    assert ioc.fit(model, data, Sampled()).estimates.to_dict() == pytest.approx(TRUTH, rel=0.02)
