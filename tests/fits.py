"""Fits of every kind, for the tests of what is done with one."""

import pandas as pd

import ioc_models as ioc
from studies import force_sharing, muscles
from studies.arms import two_bar, two_bar_recording, with_noise
from studies.problems import noisy
from tests.models import approaches, point_mass, shared_forces, squares


def _muscles():
    model = ioc.library.muscle_sharing(muscles.MUSCLES, muscles.JOINTS)
    return ioc.fit(
        model, with_noise(ioc.solve(model, muscles.WEIGHTS, muscles.random_rows(12)), muscles.MUSCLES, 0.01, 0)
    )


def _labelled():
    data = shared_forces(12, 0.1).assign(
        subject=pd.Categorical(["é", "=b"] * 6),
        when=pd.date_range("2020-01-01", periods=12),
        count=pd.array([1, None] * 6, "Int64"),
        zoned=pd.date_range("2020-01-01", periods=12, tz="UTC"),
        mixed=[1, "a", None] * 4,
    )
    m = squares(per="subject")
    m.prior(m["a"], 0.2, 1.0)
    return ioc.fit(
        m,
        data.set_axis(pd.MultiIndex.from_product([["p", "q"], range(6)])),
        ioc.OneLevel(),
        noise=0.1,
        loss=ioc.Huber(),
    )


FITS = {
    "shooting": lambda: ioc.fit(point_mass(ioc.Shooting(15), estimate=True), approaches(5, noise=0.02)),
    "path": lambda: ioc.fit(two_bar(), two_bar_recording([60, -120], 21), ioc.Projection()),
    "additive": lambda: ioc.fit(
        force_sharing.model(ioc.Polynomial(3)),
        noisy(force_sharing.main_points(6), force_sharing.NAMES, 0.05, 0),
        ioc.NOP(estimate_sides=True),
    ),
    "bounds": _muscles,
    "labelled": _labelled,
}
