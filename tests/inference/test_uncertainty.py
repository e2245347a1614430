"""Intervals, profiles, the bootstrap and validation."""

import casadi as ca
import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ioc_models as ioc
from ioc_solvers import Kernel
from studies import force_sharing
from studies.problems import CAR, noisy
from tests.conftest import OUTSIDE, require
from tests.models import SHARES, approaches, point_mass, shared_forces, squares


def location():
    m = ioc.Static()
    m.minimize((m.variable("x") - m.unknown("centre")) ** 2)
    return m


@pytest.mark.parametrize("count", [3, 12, 1000])
def test_a_mean_gets_students_interval(count, recwarn):
    x = np.random.default_rng(0).normal(5, 2, count)
    fit, expected = ioc.fit(location(), pd.DataFrame({"x": x})), stats.ttest_1samp(x, 0).confidence_interval(0.9)
    np.testing.assert_allclose(fit.intervals(0.9).loc["centre"], expected, rtol=1e-6)
    np.testing.assert_allclose(
        fit.intervals(0.9, method="profile").loc["centre"], expected, atol=0.006 * np.ptp(expected)
    )
    assert any("too few" in str(w.message) for w in recwarn) == (count < 5)


def test_groups_get_the_interval_of_their_means():
    random = np.random.default_rng(0)
    data = pd.DataFrame(
        {"subject": np.repeat(range(8), 10), "x": np.repeat(random.normal(size=8), 10) + 0.1 * random.normal(size=80)}
    )
    expected = stats.ttest_1samp(data.groupby("subject")["x"].mean(), 0).confidence_interval()
    np.testing.assert_allclose(ioc.fit(location(), data).intervals(by="subject").loc["centre"], expected, rtol=1e-6)


def test_coverage_with_unequal_noise_that_is_not_stated():
    model, covered = squares(), []
    for seed in range(150):
        data = shared_forces(40, seed=seed) + np.random.default_rng(seed).normal(size=(40, 3)) * [0.02, 0.3, 0.1]
        lower, upper = ioc.fit(model, data).intervals().to_numpy().T
        covered.append((lower < list(SHARES.values())) & (list(SHARES.values()) < upper))
    assert 0.91 < np.mean(covered) < 0.99


def test_correlated_noise_widens_the_intervals():
    clean, random = approaches(20), np.random.default_rng(0)
    white = 0.05 * random.normal(size=len(clean))
    offsets = clean["trial"].map(dict(zip(clean["trial"].unique(), 0.05 * random.normal(size=20))))
    later = clean.groupby("trial").cumcount() > 0
    widths = [
        np.ptp(ioc.fit(point_mass(), clean.assign(x=clean["x"] + noise * later)).intervals().to_numpy())
        for noise in (white, offsets)
    ]
    assert widths[1] > 2.5 * widths[0]


def test_few_trials_pinned_to_a_noisy_first_sample_are_still_covered():
    model, clean, truth, hits = CAR.model(), CAR.simulate(), pd.Series(CAR.truth), []
    for seed in range(12):
        with pytest.warns(ioc.TrustWarning, match="estimate=True"):
            intervals = ioc.fit(model, noisy(clean, CAR.columns, 0.02, seed, exact_start=False)).intervals()
        hits.append(truth.between(intervals["lower"], intervals["upper"]))
    assert np.mean(hits) > 0.9


def test_an_estimate_at_its_bound():
    m = ioc.Static()
    m.minimize((m.variable("x") - m.unknown("centre", lower=0)) ** 2)
    fit = ioc.fit(m, pd.DataFrame({"x": np.random.default_rng(0).normal(-0.3, 1, 30)}))
    for method in ("sensitivity", "profile"):
        lower, upper = fit.intervals(method=method).loc["centre"]
        assert lower == 0 < upper < 0.5
    assert "at its bound" in str(fit)


def test_a_weak_unknown_is_marked():
    data = pd.DataFrame({"x": np.random.default_rng(0).normal(size=30)})
    assert "weak" in str(ioc.fit(location(), data))
    assert "weak" not in str(ioc.fit(location(), data + 10))


def test_profile_of_a_flat_loss_ends_where_the_vertex_changes():
    m = ioc.Static()
    x = m.variable(["a", "b", "c"], lower=0, upper=1)
    m.subject_to(ca.sum1(x) == m.given("demand"))
    m.minimize(x[0] + m.unknown("price", lower=0) * x[1] + 3 * x[2])
    data = ioc.solve(m, {"price": 2}, {"demand": np.linspace(0.2, 2.7, 9)})
    profile = ioc.fit(m, data).profile("price")
    assert (profile.lower, profile.upper) == pytest.approx((1, 3), abs=0.01)


def test_shares_of_the_cost():
    inverse = 1 / pd.Series(SHARES)
    np.testing.assert_allclose(ioc.fit(squares(), shared_forces()).shares, inverse / inverse.sum())


@pytest.fixture(scope="module")
def fit():
    return ioc.fit(squares(), shared_forces(60, noise=0.2).assign(subject=np.arange(60) % 6))


def test_bootstrap_agrees_with_the_sensitivities_and_builds_nothing(fit, monkeypatch):
    monkeypatch.setattr(Kernel, "__init__", None)
    monkeypatch.setattr(ca, "jacobian", None)
    result = ioc.bootstrap(fit, 200)
    widths = [table["upper"] - table["lower"] for table in (result.intervals(), fit.intervals())]
    np.testing.assert_allclose(*widths, rtol=0.25)
    monkeypatch.undo()
    lower, upper = result.band(fit.data.head())
    predicted = fit.predict(fit.data.head())[list(SHARES)]
    assert ((lower[list(SHARES)] < predicted) & (predicted < upper[list(SHARES)])).all(axis=None)


def test_bootstrap_is_the_same_on_workers_and_on_dask(fit):
    expected = ioc.bootstrap(fit, 6, by="subject").samples
    pd.testing.assert_frame_equal(ioc.bootstrap(fit, 6, by="subject", n_jobs=2).samples, expected, rtol=1e-10)
    try:
        from distributed import Client, LocalCluster
    except ImportError:
        require(False, "distributed")
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, worker_dashboard_address=None
    )
    with cluster, Client(cluster), joblib.parallel_config(backend="dask"):
        pd.testing.assert_frame_equal(ioc.bootstrap(fit, 6, by="subject", n_jobs=-1).samples, expected, rtol=1e-10)
        assert ioc.cross_validate(fit, "subject", n_jobs=-1).summary["failed"]["fitted"] == 0
        assert ioc.multistart(fit.model, fit.data, starts=2, n_jobs=-1).best.ok


@pytest.mark.parametrize("method", [None, ioc.ANIO()])
def test_band_of_free_form_terms(method):
    data = noisy(force_sharing.main_points(), force_sharing.NAMES, 0.05, 0)
    fit = ioc.fit(force_sharing.model(ioc.Polynomial(3)), data, method)
    result = ioc.bootstrap(fit, 30)
    band, table = result.term_band(derivative=2), fit.terms.table()
    assert ((band["lower"] <= table["curvature"]) & (table["curvature"] <= band["upper"])).mean() > 0.95
    assert result.samples["x1:x"].isna().all()


@pytest.mark.outside_data
def test_finger_forces_by_cycle():
    fingers = ["index_N", "middle_N", "ring_N", "little_N"]
    data = pd.read_csv(OUTSIDE / "data" / "fingers" / "forces.csv")
    data = ioc.split_cycles(data.assign(total=data[fingers].sum(axis=1)), "total", time="time_s").assign(
        sample=data.index
    )
    fit = ioc.fit(ioc.library.finger_sharing(fingers), data)
    assert 15 <= data["cycle"].nunique() <= 25
    by_cycle, by_sample = (ioc.bootstrap(fit, 40, by=by).samples.std() for by in ("cycle", "sample"))
    assert (by_cycle > 3 * by_sample).all()
    np.testing.assert_allclose(np.ptp(fit.intervals().to_numpy(), axis=1) / 4.2, by_cycle, rtol=0.5)


def test_cross_validation(fit):
    result = ioc.cross_validate(fit, "subject")
    data, held = fit.data, fit.data["subject"] == 2
    expected = ioc.fit(squares(), data[~held], noise=data[list(SHARES)].std(ddof=0)).predict(data[held])
    pd.testing.assert_frame_equal(result.predictions[0][held], expected, rtol=1e-6)
    summary = result.summary
    assert summary.loc["fitted", "error a"] == pytest.approx(
        np.sqrt(np.mean((result.predictions[0]["a"] - data["a"]) ** 2))
    )
    assert summary.loc["equal weights", "error a"] == pytest.approx(
        np.sqrt(np.mean((data[list(SHARES)].mean(axis=1) - data["a"]) ** 2))
    )
    assert summary.loc["only a", "failed"] == 60  # it leaves b and c free


def test_selection_of_a_degree():
    data = noisy(force_sharing.main_points(), force_sharing.NAMES, 0.01, 0)
    table = ioc.select(
        {degree: force_sharing.model(ioc.Polynomial(degree)) for degree in (2, 3, 4)}, data, method=ioc.ANIO()
    )
    assert table.index.tolist() == [4, 3, 2]


def test_pooled_against_per_subject():
    other = shared_forces(20, 0.1, 1, {"a": 0.3, "b": 0.3, "c": 0.4})
    data = pd.concat([shared_forces(20, 0.1).assign(subject="p"), other.assign(subject="q")], ignore_index=True)
    table = ioc.compare_pooling(ioc.fit(squares(), data), "subject")
    assert table.loc["per subject", "relative error"] < 0.3 * table.loc["pooled", "relative error"]


def test_plan_of_a_design():
    table = ioc.plan(location(), {"centre": 3}, pd.DataFrame(index=range(25)), noise=0.5, runs=100)
    assert table.loc["centre", "deviation"] == pytest.approx(0.1, rel=0.2)
    assert table.loc["centre", "coverage"] > 0.88


@pytest.mark.parametrize("loss", [ca.fabs, ioc.Huber(0.5)])
def test_coverage_under_a_robust_loss(loss):
    model, covered = location(), 0
    for seed in range(60):
        data = pd.DataFrame({"x": np.random.default_rng(seed).standard_t(3, 81)})
        lower, upper = ioc.fit(model, data, noise=1, loss=loss).intervals().loc["centre"]
        covered += lower < 0 < upper < lower + 1.2
    assert covered >= 53


def test_resampling_subjects_gives_no_interval_for_a_subjects_own_weights():
    data = shared_forces(36, 0.1).assign(subject=np.arange(36) % 6)
    with pytest.warns(ioc.TrustWarning, match="single subject"):
        resamples = ioc.bootstrap(ioc.fit(squares(per="subject"), data), 5, by="subject")
    assert resamples.samples.isna().all(axis=None)


def test_a_truth_is_compared_in_the_fits_normalisation():
    doubled = {name: 2 * weight for name, weight in SHARES.items()}
    assert ioc.compare(squares(), shared_forces(), [None], truth=doubled)["truth error"].max() < 1e-8
    table = ioc.plan(squares(), doubled, shared_forces(), noise=0.01, runs=5)
    np.testing.assert_allclose(table["truth"], list(SHARES.values()))
    assert table["bias"].abs().max() < 1e-3


def test_an_interval_of_a_share_ends_at_one():
    fit = ioc.fit(squares(), shared_forces(5, 2.5, weights={"a": 0.05, "b": 0.1, "c": 0.85}))
    assert fit.intervals(0.9999)["upper"].max() == 1


def test_pooling_with_trial_numbers_that_restart_for_each_subject():
    data = shared_forces(36, 0.1).assign(subject=np.arange(36) // 12, trial=np.arange(36) % 6)
    errors = ioc.compare_pooling(ioc.fit(squares(), data), "subject")["relative error"]
    assert errors["per subject"] == pytest.approx(errors["pooled"], rel=0.1)
