"""The driver, on a toy problem whose loss has many minima."""

import io
import itertools
import multiprocessing
import os
import sys

import casadi as ca
import numpy as np
import pandas as pd
import pytest

import ioc_models as ioc
from ioc_models import record
from ioc_models.starts import descents
from tests.models import approaches, assert_recovers, point_mass


def wave():
    """The agent chooses x = sin(rate · s)."""
    m = ioc.Static()
    m.minimize((m.variable("x") - ca.sin(m.unknown("rate", lower=0) * m.given("s"))) ** 2)
    return m


def waves(noise=0.02, rows=80, extra=0.0):
    random = np.random.default_rng(0)
    s = random.uniform(0, 3, rows)
    return pd.DataFrame({"s": s, "x": np.sin(17 * s) + extra * s**2 + noise * random.normal(size=rows)})


def rates(*values):
    def listed_rates(search):
        yield from ({"rate": value} for value in values)

    return listed_rates


def tried(fit):
    return [name for name in fit.diagnostics.record["name"] if name != "verification"]


def test_a_rule_of_the_users_finds_what_the_closed_form_misses():
    assert not ioc.fit(wave(), waves(), ioc.Search([ioc.starts.ClosedForm()]), check=False).diagnostics.explained
    fit = ioc.fit(wave(), waves(), ioc.Search([ioc.starts.ClosedForm(), rates(5, 16.8)]))
    assert_recovers(fit, {"rate": 17}, 1e-3)
    assert tried(fit) == ["closed form", "listed rates", "listed rates"]
    assert fit.diagnostics.confirmed and fit.diagnostics.explained
    assert str(fit).splitlines()[0].endswith(": ok")


def test_an_exact_fit_ends_the_search():
    assert len(tried(ioc.fit(wave(), waves(0), ioc.Search([rates(3, 17.2, 5, 9)])))) == 2


def test_the_budget_ends_an_endless_rule_and_the_best_start_wins():
    def endless(search):
        return ({"rate": rate} for rate in itertools.chain([4, 17.1], itertools.count(20, 3)))

    fit = ioc.fit(wave(), waves(extra=0.05), ioc.Search([endless], budget=5))
    assert len(tried(fit)) == 5
    assert_recovers(fit, {"rate": 17}, 0.01)
    assert str(fit).splitlines()[0].endswith("ok, but unconfirmed and unexplained")


def test_a_rough_fit_is_confirmed_by_a_second_start_and_stays_unexplained():
    fit = ioc.fit(wave(), waves(extra=0.05), ioc.Search([rates(16.8, 17.2)]))
    assert (fit.diagnostics.confirmed, fit.diagnostics.explained) == (True, False)
    assert str(fit).splitlines()[0].endswith("ok, but unexplained")


def test_a_rule_sees_the_search_so_far():
    seen = []

    def watching(search):
        seen.append(
            (search.names, search.best, search.bounds.loc["rate", "lower"], len(search.data), search.guess.index[0])
        )
        return {"rate": 17}

    ioc.fit(wave(), waves(), ioc.Search([watching, watching]))
    assert seen[0] == (["rate"], None, 0, 80, "rate")
    assert seen[1][1]["rate"] == pytest.approx(17, rel=1e-3)


def test_the_seed_decides_the_random_starts():
    def losses(seed):
        search = ioc.Search([ioc.starts.Scatter()], budget=6, seed=seed)
        return ioc.fit(wave(), waves(), search, check=False).diagnostics.record["loss"].tolist()

    assert losses(1) == losses(1) != losses(2)


def test_many_rows_are_searched_on_a_sample_and_fitted_whole():
    fit = ioc.fit(wave(), waves(rows=5000), ioc.Search([rates(5, 16.8)]))
    assert tried(fit)[-1] == "all trials"
    assert_recovers(fit, ioc.fit(wave(), waves(rows=5000), ioc.Bilevel(), start={"rate": 17}).estimates.to_dict(), 1e-7)


@pytest.mark.parametrize("method", [None, ioc.Bilevel(), ioc.OneLevel()])
def test_at_the_time_limit_the_fit_so_far_is_returned_unconfirmed(method):
    fit = ioc.fit(point_mass(), approaches(noise=0.002), method, start={"w": 3.0}, time_limit=1e-9)
    assert fit.ok and not fit.diagnostics.confirmed
    assert fit.diagnostics.optimality.minima == 6
    assert "unconfirmed" in str(fit).splitlines()[0]
    assert "time_limit" in fit.diagnostics.notes[0]


def test_the_time_limit_keeps_the_best_start(monkeypatch):
    def then_late(search):
        yield {"rate": 17.1}
        monkeypatch.setattr(record.Record, "seconds", 1e3)
        yield {"rate": 5}

    fit = ioc.fit(wave(), waves(extra=0.05), ioc.Search([then_late]), time_limit=500)
    assert_recovers(fit, {"rate": 17}, 0.01)
    assert not fit.diagnostics.confirmed


def test_a_long_fit_shows_its_progress_in_a_terminal(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(record.Record, "seconds", 1.9)
    ioc.fit(point_mass(), approaches())
    assert not terminal.getvalue()
    monkeypatch.setattr(record.Record, "seconds", 2.1)
    ioc.fit(point_mass(), approaches())
    assert "fit: 2 s" in terminal.getvalue()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ioc.Search(starts=[]), "list of rules"),
        (lambda: ioc.Search(starts=[ioc.starts.Scatter]), "list of rules"),
        (lambda: ioc.Search(budget=0), "budget"),
        (lambda: ioc.fit(wave(), waves(), time_limit=-1), "time_limit"),
        (lambda: ioc.fit(wave(), waves(), ioc.Search([lambda search: [17]])), "mappings"),
        (lambda: ioc.fit(wave(), waves(), ioc.Search([lambda search: {"rat": 17}])), "'rat'"),
    ],
)
def test_a_slip_gets_its_remedy(call, message):
    with pytest.raises(ioc.ModelError, match=message):
        call()


def test_a_search_is_saved_with_its_rules(tmp_path):
    search = ioc.Search([ioc.starts.Scatter(spreads=(0.1, 0.2))], budget=3, seed=4)
    ioc.fit(point_mass(), approaches(noise=0.01), search).save(tmp_path / "fit.ioc")
    assert ioc.load(tmp_path / "fit.ioc")._method == search


@pytest.mark.parametrize("n_jobs", [2, 3])
def test_starts_in_parallel_give_the_same_search(n_jobs):
    search = ioc.Search([rates(2, 5, 9, 16.8, 30, 40)])
    alone, together = (ioc.fit(wave(), waves(), search, n_jobs=n) for n in (None, n_jobs))
    assert_recovers(together, alone.estimates.to_dict(), 1e-8)
    np.testing.assert_allclose(*(fit.diagnostics.record["loss"] for fit in (alone, together)), rtol=1e-6)
    assert not any(child.name.startswith("Fork") for child in multiprocessing.active_children())


def test_a_start_whose_process_dies_is_not_lost(monkeypatch):
    monkeypatch.setattr(descents, "_send", lambda *_: os._exit(1))
    assert_recovers(ioc.fit(wave(), waves(), ioc.Search([rates(5, 16.8)]), n_jobs=2), {"rate": 17}, 1e-3)


@pytest.mark.parametrize(("n_jobs", "method"), [(0, None), (1.5, None), (10**6, None), (2, ioc.OneLevel())])
def test_unusable_n_jobs_are_refused(n_jobs, method):
    with pytest.raises(ioc.ModelError, match="n_jobs"):
        ioc.fit(wave(), waves(), method, n_jobs=n_jobs)


def test_a_problem_without_a_minimum_on_any_mesh_is_refused():
    m = ioc.Trajectory(duration=1.0)
    x, u = m.state("x"), m.control("u")
    m.dynamics(x, u)
    m.match(m.at_start(x))
    m.minimize(m.integral(m.unknown("w", 0, 1) * x**2 - u**2))
    time = np.linspace(0, 1, 21)
    with pytest.raises(ioc.FitError, match="minimum"):
        ioc.fit(m, pd.DataFrame({"time": time, "x": np.exp(-time)}), ioc.Search(budget=3))


def test_a_rule_may_return_a_table():
    data = waves()
    assert tried(ioc.fit(wave(), data, ioc.Search([lambda search: data]), check=False))[0] == "<lambda>"
