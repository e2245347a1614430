"""Comparisons and warm starts."""

import pandas as pd
import pytest

import ioc_models as ioc
from studies.problems import BOUNDED_CARTPOLE, CARTPOLE, noisy
from tests.models import SHARES, assert_recovers, shared_forces, squares


@pytest.mark.parametrize("problem", [CARTPOLE, BOUNDED_CARTPOLE], ids=lambda p: p.name)
def test_primal_dual_start_halves_the_iterations(problem, in_process_solver):
    model, data = problem.model(), noisy(problem.simulate(), problem.columns, 0.02, 0)
    changed = noisy(data, problem.columns, 0.002, 1)
    first = ioc.fit(model, data)
    cold, warm = (
        ioc.fit(model, changed, ioc.OneLevel(), start=start, solver=in_process_solver()) for start in (None, first)
    )
    assert_recovers(warm, cold.estimates.to_dict(), 1e-4)
    assert 2 * warm.diagnostics.steps[0].iterations <= cold.diagnostics.steps[0].iterations


def noisy_forces(seed):
    return shared_forces(noise=0.1, seed=seed)


def test_compare_has_a_row_for_everything():
    table = ioc.compare(
        squares(),
        {"noisy": noisy_forces, "empty": pd.DataFrame()},
        [None, ioc.OneLevel(), ioc.KKTResidual()],
        solvers={"full": ioc.Ipopt(), "cut": ioc.Ipopt(max_iter=0)},
        starts=[None, "random", ioc.ANIO()],
        seeds=[0, 1],
        truth=SHARES,
    )
    assert len(table) == 72
    assert (table.query("data == 'empty'")["verdict"] == "error").all()
    assert (table.query("data == 'noisy' and method == 'OneLevel' and solver == 'cut'")["verdict"] == "rejected").all()
    good = table.query("data == 'noisy' and solver == 'full'")
    assert (good["verdict"] == "ok").all()
    assert good["truth error"].between(1e-5, 0.02).all()
    assert good.query("method == 'OneLevel'")["back end"].str.contains("IPOPT").all()


def test_multistart_is_the_same_for_any_number_of_workers():
    one, two = (ioc.multistart(squares(), noisy_forces(0), starts=4, n_jobs=jobs) for jobs in (1, 2))
    pd.testing.assert_frame_equal(one.runs.filter(regex="value|iter"), two.runs.filter(regex="value|iter"), rtol=1e-9)
    assert_recovers(two.best, ioc.fit(squares(), noisy_forces(0)).estimates.to_dict(), 1e-5)


@pytest.mark.parametrize("named", [True, False])
def test_an_interrupted_comparison_resumes(tmp_path, monkeypatch, named):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    calls = []

    def data(seed):
        calls.append(seed)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return noisy_forces(seed)

    with pytest.raises(KeyboardInterrupt, match="3 of 5 runs are kept"):
        ioc.compare(squares(), data, seeds=range(5), checkpoint=tmp_path / "runs" if named else None)
    (path,) = tmp_path.iterdir()
    path.write_text(path.read_text() + '[3, {"verd')
    resumed = ioc.compare(squares(), data, seeds=range(5), checkpoint=path)
    assert calls == [0, 1, 2, 3, 3, 4]
    pd.testing.assert_series_equal(resumed["loss"], ioc.compare(squares(), noisy_forces, seeds=range(5))["loss"])
    with pytest.raises(ioc.DataError, match="not a checkpoint of this job"):
        ioc.compare(squares(), data, seeds=range(6), checkpoint=path)
