"""Unknowns that the data limit from one side only."""

import numpy as np
import pytest

import ioc_models as ioc
from studies.problems import PENDULUM, QUADROTOR, noisy

BODY = ["Jx", "Jy", "Jz", "arm"]


@pytest.mark.parametrize(("seed", "exact_start"), [(4, True), (204, False)])
def test_a_valley_is_followed_and_its_unknowns_are_undetermined(seed, exact_start):
    data = noisy(QUADROTOR.simulate(), QUADROTOR.columns, 0.02, seed, exact_start)
    fit = ioc.fit(QUADROTOR.model(), data, loss=lambda r: r**2)
    held = ioc.fit(QUADROTOR.model(known=["Jz", "arm"]), data, loss=lambda r: r**2)
    assert fit.diagnostics.loss < held.diagnostics.loss
    assert fit.estimates[BODY].isna().all()
    assert fit.values["arm"] / fit.values["Jx"] == pytest.approx(0.4, rel=0.02)
    np.testing.assert_allclose(fit.estimates[["mass", "w_p", "w_v"]], 1, rtol=0.03)


def test_a_named_method_reports_what_has_no_limit_as_undetermined():
    fit = ioc.fit(QUADROTOR.model(), noisy(QUADROTOR.simulate(), QUADROTOR.columns, 0.02, 200), ioc.OneLevel())
    assert fit.estimates.index[fit.estimates.isna()].tolist() == BODY


def test_what_has_no_limit_stays_undetermined_when_saved_and_resampled(tmp_path):
    many = QUADROTOR.with_trials(5)
    ioc.fit(many.model(), noisy(many.simulate(), many.columns, 0.02, 0)).save(tmp_path / "fit.ioc")
    loaded = ioc.load(tmp_path / "fit.ioc")
    assert "no upper limit" in str(loaded)
    assert loaded.estimates.isna().equals(ioc.bootstrap(loaded, 2).samples.isna().all())


@pytest.mark.parametrize("seed", range(3))
def test_an_unknown_near_zero_is_not_taken_for_an_unlimited_one(seed):
    truth = PENDULUM.truth | {"damping": 0.002}
    clean = ioc.solve(PENDULUM.model(), truth, {"q": [0, -1, -0.5, 0.5, 1], "dq": 0.0})
    fit = ioc.fit(PENDULUM.model(), noisy(clean, PENDULUM.columns, 0.02, seed))
    assert fit.estimates["damping"] < 0.05
    assert fit.estimates.notna().all()
