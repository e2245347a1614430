"""What the default learns about the noise, on recordings from closed forms and Pontryagin's equations."""

import re

import casadi as ca
import numpy as np
import pandas as pd
import pytest
from scipy.signal import butter, filtfilt

import ioc_models as ioc
from tests.transcription.test_continuous_time import SWING, regulated, regulator, swing, swung, trials
from tests.transcription.test_discrete import cart, controlled
from tests.transcription.test_events import noisy

STARTS = np.linspace(0.5, 2, 12)


def covers(fit, name="w", truth=4.0):
    return fit.intervals().lower[name] <= truth <= fit.intervals().upper[name]


def plain(estimate=None, goal=None):
    m = ioc.Trajectory()
    x, u = m.state("x"), m.control("u")
    m.dynamics(x, u)
    m.match(m.at_start(x), estimate=estimate)
    m.minimize(m.integral(m.unknown("w", lower=0) * (x - (goal(m) if goal else 0)) ** 2 + u**2))
    return m


def test_each_column_is_weighted_by_its_own_noise_in_any_units():
    data = noisy(noisy(regulated(), ["x"], 0.003, 0), ["u"], 0.2, 1)
    learned, stated = ioc.fit(regulator(), data), ioc.fit(regulator(), data, noise={"x": 0.003, "u": 0.2})
    assert learned.estimates["w"] == pytest.approx(stated.estimates["w"], rel=1e-3)
    assert "weighted by its own error" in str(learned)
    m = regulator()
    m.output("milli", 1000 * m["u"])
    other = ioc.fit(m, data.assign(milli=1000 * data.u).drop(columns="u"))
    assert other.estimates["w"] == pytest.approx(learned.estimates["w"], rel=1e-5)


def test_a_column_of_pure_noise_does_no_harm_and_gets_no_blame():
    m = regulator()
    m.output("idle", 0 * m["x"] + 1e-3 * m["u"] ** 2)
    clean = regulated().drop(columns="u").assign(idle=1e-3 * regulated().u ** 2)
    fit = ioc.fit(m, noisy(clean, ["x", "idle"], 0.01, 0))
    assert fit.diagnostics.explained
    assert not fit.diagnostics.notes


def test_a_stated_noise_of_next_to_zero_is_refused():
    with pytest.raises(ioc.DataError, match=r"noise of 'u'.*next to zero"):
        ioc.fit(regulator(), regulated(), noise={"x": 0.01, "u": 1e-16})


@pytest.mark.parametrize("value", [0.0, -9999.0])
@pytest.mark.parametrize("rows", [[3, 34, 64, 97], [0, 33, 34, 35, 36]], ids=str)
def test_outliers_are_listed_and_lose_their_weight(value, rows, tmp_path):
    data = noisy(regulated(), ["x", "u"], 0.01, 0)
    spoiled, expected = data.copy(), ioc.fit(regulator(), data.assign(x=data.x.mask(data.index.isin(rows))))
    spoiled.loc[rows, "x"] = value
    fit = ioc.fit(regulator(), spoiled)
    assert fit.outliers[["row", "column"]].values.tolist() == [[row, "x"] for row in rows]
    assert fit.estimates["w"] == pytest.approx(expected.estimates["w"], rel=3e-3)
    assert fit.diagnostics.explained
    assert f"x in trial 0, row {rows[0]}" in fit.diagnostics.notes[0]
    fit.save(tmp_path / "fit.ioc")
    loaded = ioc.load(tmp_path / "fit.ioc")
    pd.testing.assert_frame_equal(loaded.intervals(), fit.intervals())
    assert loaded.predict(spoiled).x.to_numpy() == pytest.approx(regulated().x, abs=0.02)


def test_a_stated_loss_and_a_named_method_keep_every_cell():
    data = noisy(regulated(), ["x", "u"], 0.01, 0)
    data.loc[3, "x"] = 0.0
    assert ioc.fit(regulator(), data, loss=ioc.Huber()).outliers.empty
    assert ioc.fit(regulator(), data, ioc.OneLevel()).outliers.empty


@pytest.mark.parametrize("seed", range(4))
def test_noise_that_grows_or_was_filtered_is_no_misfit(seed):
    clean, random = regulated(starts=STARTS), np.random.default_rng(seed)
    growing = clean.assign(x=clean.x + (0.002 + 0.05 * clean.x) * random.normal(size=len(clean)))
    smooth = filtfilt(*butter(2, 0.4), random.normal(0, 0.02, (2, len(clean))))
    for data in (growing.drop(columns="u"), clean.assign(x=clean.x + smooth[0], u=clean.u + smooth[1])):
        fit = ioc.fit(regulator(), data)
        assert fit.diagnostics.explained
        assert fit.outliers.empty


def test_a_plain_match_is_estimated_only_where_it_is_noisy():
    clean = regulated(starts=STARTS)
    data = noisy(clean, ["x", "u"], 0.03, 0)
    fit = ioc.fit(plain(), data)
    assert fit.estimates["w"] == pytest.approx(ioc.fit(plain(True), data).estimates["w"], rel=5e-3)
    assert fit.predict(data).x[0] != pytest.approx(data.x[0])
    exact = data.assign(x=data.x.where(data.time > 0, clean.x))
    for m, table in ((plain(), exact), (plain(False), data)):
        assert ioc.fit(m, table).predict(table).x[0] == pytest.approx(table.x[0])


def test_noisy_states_do_not_bias_a_closed_loop():
    fits = [
        ioc.fit(cart(4, keep=0.9, estimate=None), noisy(controlled(0.1, 30), ["p", "v"], 0.07, k)) for k in range(2)
    ]
    assert np.mean([fit.estimates["jolt"] for fit in fits]) == pytest.approx(0.5, rel=0.3)


def test_the_error_of_a_given_is_pointed_out_or_carried():
    random = np.random.default_rng(0)
    goals = random.uniform(-1, 1, 40)
    data = regulated(starts=-goals).drop(columns="u")
    data = noisy(data.assign(x=data.x + goals[data.trial]), ["x"], 0.02, 0)
    data["goal"] = (goals + random.normal(0, 0.15, 40))[data.trial]
    assert "value of the given 'goal'" in str(ioc.fit(plain(True, lambda m: m.given("goal")), data).diagnostics.notes)
    m = plain(True, lambda m: m.given("goal", noise=0.15))
    fit = ioc.fit(m, data)
    assert fit.diagnostics.explained
    assert fit.estimates["w"] == pytest.approx(4.0, rel=0.06)
    assert fit.predict(data).goal.to_numpy() == pytest.approx(goals[data.trial], abs=0.02)
    assert ioc.solve(m, fit, {"goal": 1.0, "x": 0.0, "duration": 3.0}).x.iloc[-1] == pytest.approx(1.0, abs=0.01)


def subjects(seed, count=10, deviation=0.2, noise=0.05):
    random = np.random.default_rng(seed)
    weights = 4 * np.exp(random.normal(0, deviation, count))
    tables = [regulated(w, starts=random.uniform(0.5, 2, 3)).drop(columns="u") for w in weights]
    data = pd.concat([t.assign(subject=k, trial=t.trial + 3 * k) for k, t in enumerate(tables)], ignore_index=True)
    return weights, noisy(data.assign(day=data.trial % 3), ["x"], noise, seed)


def test_intervals_follow_a_label_only_if_trials_differ_by_it():
    fit = ioc.fit(regulator(), subjects(0, noise=0.01)[1])
    pd.testing.assert_frame_equal(fit.intervals(), fit.intervals(by="subject"))
    assert "differ by subject" in str(fit)
    alike = [str(ioc.fit(regulator(), subjects(seed, deviation=0)[1])) for seed in range(6)]
    assert sum("30 independent trials" in text for text in alike) >= 5


def test_a_relation_cuts_an_interval_as_a_bound_does():
    m, data = regulator(), noisy(regulated(), ["x", "u"], 0.1, 0)
    free = ioc.fit(m, data)
    cap = (free.estimates["w"] + free.intervals().upper["w"]) / 2
    m.subject_to(m["w"] ** 2 <= cap**2)
    assert ioc.fit(m, data).intervals().loc["w"].tolist() == pytest.approx([free.intervals().lower["w"], cap], rel=1e-4)


def test_shares_and_their_intervals_match_the_scatter_of_refits():
    clean, m = swung(starts=np.linspace(1.3, 2.5, 8)), swing()
    fits = [ioc.fit(m, noisy(clean, ["angle", "speed", "torque"], 0.03, seed)) for seed in range(25)]
    widths = np.mean([fit.share_intervals(0.68).eval("upper - lower") / 2 for fit in fits], axis=0)
    assert widths == pytest.approx(np.std([fit.shares for fit in fits], axis=0), rel=0.45)
    covariance = fits[0].covariance()
    assert covariance.loc[["miss", "haste", "effort"]].sum().to_numpy() == pytest.approx(0, abs=1e-12)
    assert np.sqrt(np.diag(covariance)) == pytest.approx(fits[0].intervals(0.65).eval("upper - lower") / 2, rel=0.1)


def test_a_cost_with_a_negative_term_has_no_shares():
    m = ioc.Static()
    x = m.variable("x")
    m.minimize(m.weighted({"gain": -m.given("price") * x, "effort": x**2}))
    assert ioc.fit(m, pd.DataFrame({"price": [1.0, 2, 3], "x": [2.0, 4, 6]})).shares.empty


def test_a_misfit_is_located():
    data = noisy(regulated(starts=STARTS), ["x", "u"], 0.01, 0)
    data["u"] += 0.1 * np.sin(np.pi * (data.time - 2)).where(data.time > 2, 0)
    (note,) = [note for note in ioc.fit(regulator(), data).diagnostics.notes if note.startswith("Unexplained")]
    assert "in u, across the trials, and mostly from " in note
    assert re.search("from [678]0% to (90|100)%", note)
    assert "no true ones" in note


def test_degrees_and_milliseconds_are_named():
    data = noisy(swung(), ["angle", "speed", "torque"], 0.03, 0)
    with pytest.raises(ioc.FitError, match="angle, speed in degrees"):
        ioc.fit(swing(), data.assign(angle=np.degrees(data.angle), speed=np.degrees(data.speed)))
    with pytest.raises(ioc.FitError, match="milliseconds"):
        ioc.fit(regulator(), regulated().eval("time = 1000 * time"))
    assert ioc.fit(swing(), data).estimates.to_dict() == pytest.approx(SWING, rel=0.2)


def test_a_held_out_trial_shows_only_its_start():
    data = regulated(starts=STARTS).drop(columns="u")
    data["x"] *= 1 + 0.5 * np.sin(3 * data.time)
    result = ioc.cross_validate(ioc.fit(regulator(), data), folds=3)
    first = data.time == 0
    assert result.predictions[0].x[first].to_numpy() == pytest.approx(data.x[first], abs=1e-5)
    assert result.summary["error x"].idxmin() == "mean of the nearest conditions"


def test_the_mean_of_a_condition_is_that_of_its_other_trials():
    data = trials({"time": [0, 1, 2], "x": [1, k % 2 + k, 0], "side": k % 2} for k in range(4))
    result = ioc.cross_validate(ioc.fit(plain(False), data), condition="side")
    assert result.summary["error x"]["mean of the same condition"] == pytest.approx(np.sqrt(4 / 3))


def by_subject(pool=True, weighted=False):
    m = ioc.Trajectory()
    x, u = m.state("x"), m.control("u")
    m.dynamics(x, u)
    m.match(m.at_start(x), estimate=True)
    if weighted:
        m.minimize(m.weighted({"w": m.integral(x**2), "effort": m.integral(u**2)}, per="subject", pool=pool))
    else:
        m.minimize(m.integral(m.unknown("w", lower=0, per="subject", pool=pool) * x**2 + ca.sumsqr(u)))
    return m


def test_precise_subjects_give_students_interval_of_their_logarithms():
    from scipy import stats

    weights, data = subjects(0, noise=1e-4)
    row, logs = ioc.fit(by_subject(), data).population().loc["w"], np.log(weights)
    assert row.deviation == pytest.approx(logs.std(ddof=1), rel=5e-3)
    expected = np.exp([logs.mean(), *stats.ttest_1samp(logs, 0).confidence_interval()])
    assert row[["centre", "lower", "upper"]].to_numpy() == pytest.approx(expected, rel=1e-3)
    ratios = ioc.fit(by_subject(weighted=True), data).population()
    assert ratios.loc["w", ["centre", "lower", "upper"]].to_numpy() == pytest.approx(
        expected / (1 + expected), rel=1e-3
    )


def test_pooled_estimates_beat_separate_and_common_ones():
    squares = np.zeros(3)
    for seed in range(6):
        weights, data = subjects(seed, noise=0.12)
        models = by_subject(), by_subject(pool=False), regulator()
        squares += [np.sum(np.log(ioc.fit(m, data).estimates.to_numpy() / weights) ** 2) for m in models]
    assert squares.argmin() == 0


def test_a_new_subject_is_predicted_from_none_or_a_few_trials(tmp_path):
    ioc.fit(by_subject(), subjects(0)[1]).save(tmp_path / "fit.ioc")
    fit, new = ioc.load(tmp_path / "fit.ioc"), regulated(7.0, starts=[1.0]).drop(columns="u").assign(subject="new")
    centre = fit.population().centre["w"]
    blind = fit.predict(new.assign(x=new.x.where(new.time == 0)))
    assert blind.x.to_numpy() == pytest.approx(regulated(centre, starts=[1.0]).x, abs=2e-3)
    assert centre * 1.05 < ioc.fit(by_subject(), new, population=fit).estimates["w[new]"] < 6.7
    assert not ioc.cross_validate(fit, by="subject", folds=2).summary["failed"].any()
    fit.report(tmp_path / "fit.html")
    assert "Population" in str(fit)


def test_pooling_says_what_it_needs():
    with pytest.raises(ioc.ModelError, match="needs per="):
        ioc.Static().unknown("w", pool=True)
    with pytest.raises(ioc.ModelError, match="default method"):
        ioc.fit(by_subject(), subjects(0)[1], ioc.OneLevel())
    with pytest.raises(ioc.DataError, match="at least 3 groups"):
        ioc.fit(by_subject(), subjects(0, count=2)[1])
