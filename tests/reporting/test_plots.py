"""Plots and the report."""

import os
import shutil
import subprocess

import casadi as ca
import matplotlib as mpl
import numpy as np

import ioc_models as ioc
from studies import force_sharing
from tests.conftest import require
from tests.fits import FITS
from tests.models import shared_forces

mpl.use("Agg")


def test_plots_draw_the_fit_on_given_axes():
    from matplotlib.figure import Figure

    fit, axes = FITS["shooting"](), Figure().subplots()
    assert fit.plot([axes]) == [axes]
    np.testing.assert_allclose(axes.lines[1].get_ydata(), fit.predict(fit.data).query("trial == 't0'")["x"], atol=1e-6)
    axes = Figure().subplots()
    assert ioc.plots.weights(fit, axes) is axes
    np.testing.assert_allclose(axes.collections[0].get_segments()[0][:, 0], fit.intervals().loc["w"])
    assert ioc.plots.profile(fit.profile("w"), Figure().subplots()).get_xlabel() == "w"
    assert len(ioc.plots.residuals(fit, [Figure().subplots()])[0].lines) == 6
    assert [a.get_xlabel() for a in ioc.plots.terms(FITS["additive"](), Figure().subplots(3))] == force_sharing.NAMES
    curve = ioc.plots.singularity(FITS["path"](), Figure().subplots()).collections[1].get_paths()[0].vertices
    assert np.linalg.norm(curve - [57.940207, -121.568587], axis=1).min() < 1


def test_report_keeps_names_as_text_in_a_browser(tmp_path):
    names = ["<script>document.title='run'</script>", "$a_{b$", '"><img src=x>']
    m = ioc.Static()
    x = m.variable(names)
    m.match(ca.sum1(x))
    m.minimize(m.weighted(dict(zip(names, ca.vertsplit(x**2)))))
    fit = ioc.fit(m, shared_forces(noise=0.1).set_axis(names, axis=1))
    fit.report(tmp_path / "report.html")
    assert "<script" not in fit._repr_html_()
    browser = shutil.which("chromium")
    require(browser, "chromium")
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync"
    )
    root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [
        browser,
        *flags.split(),
        *root,
        f"--user-data-dir={tmp_path / 'profile'}",
        "--dump-dom",
        (tmp_path / "report.html").as_uri(),
    ]
    page = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert "<title>Fit report" in page
    assert "&lt;script&gt;" in page and "<script" not in page
    assert page.count("<img") == page.count('src="data:image/png') == 3
