"""Saved fits."""

import io
import json
import os
import pickle
import subprocess
import sys
import zipfile
from decimal import Decimal
from pathlib import Path

import casadi as ca
import numpy as np
import pandas as pd
import pytest

import ioc_models as ioc
from ioc_solvers import Kernel
from ioc_solvers.factor import SymmetricStructure
from tests.fits import FITS
from tests.models import approaches, assert_recovers, shared_forces, squares
from tests.storage import version2_fits

SAVED = Path(__file__).parents[1] / "saved"


@pytest.mark.filterwarnings("ignore::ioc_models.TrustWarning")
@pytest.mark.parametrize("name", FITS)
def test_a_loaded_fit_is_the_same_fit(name, tmp_path):
    fit = FITS[name]()
    fit.save(tmp_path / "fit.ioc")
    loaded = ioc.load(tmp_path / "fit.ioc")
    pd.testing.assert_frame_equal(loaded.data, fit.data)
    pd.testing.assert_series_equal(loaded.estimates, fit.estimates, check_exact=True)
    pd.testing.assert_frame_equal(loaded.predict(fit.data), fit.predict(fit.data), rtol=1e-12)
    pd.testing.assert_frame_equal(loaded.intervals(), fit.intervals())
    assert str(loaded) == str(fit)
    assert ioc.fit(loaded.model, loaded.data, ioc.OneLevel(), start=loaded).ok


@pytest.mark.filterwarnings("ignore::ioc_models.TrustWarning")
@pytest.mark.parametrize("name", [*FITS, "binned", "spline"])
def test_format_version_1_still_opens(name, tmp_path):
    expected = json.loads((SAVED / "version-1.json").read_text())[name]
    loaded = ioc.load(SAVED / f"version-1-{name}.ioc")
    assert loaded.ok
    assert loaded.values.to_dict() == pytest.approx(expected["values"], rel=1e-12)
    np.testing.assert_allclose(
        loaded.predict(loaded.data)[expected["column"]], expected["predicted"], rtol=1e-7, atol=1e-9
    )
    loaded.save(tmp_path / "again.ioc")
    again = ioc.load(tmp_path / "again.ioc")
    pd.testing.assert_frame_equal(again.data, loaded.data)
    pd.testing.assert_frame_equal(again.intervals(), loaded.intervals())


@pytest.mark.filterwarnings("ignore::ioc_models.TrustWarning")
@pytest.mark.parametrize("name", version2_fits.FITS)
def test_format_version_2_still_opens(name):
    expected = json.loads((SAVED / "version-2.json").read_text())[name]
    for key, found in version2_fits.facts(ioc.load(SAVED / f"version-2-{name}.ioc")).items():
        np.testing.assert_allclose(found, expected[key], rtol=1e-4, atol=1e-6, err_msg=key)


def test_version_1_keeps_binned_labels():
    data = ioc.load(SAVED / "version-1-binned.ioc").data
    pd.testing.assert_series_equal(data["size"], pd.cut(data["a"], 3), check_names=False)


@pytest.mark.parametrize("name", FITS)
def test_loading_solves_nothing(name, tmp_path, monkeypatch):
    FITS[name]().save(tmp_path / "fit.ioc")
    for owner, solver in ((SymmetricStructure, "factor"), (ca, "nlpsol"), (ca, "conic"), (Kernel, "by_data")):
        monkeypatch.setattr(owner, solver, None)
    assert ioc.load(tmp_path / "fit.ioc").ok


def label_columns(random, count):
    numbers = random.integers(0, 4, count)
    stamps = pd.Timestamp("2020-03-28") + pd.to_timedelta(numbers * 17, "h")
    columns = [
        *(pd.Series(numbers).astype(kind) for kind in ("int8", "uint64", "float32", "complex128", "bool", "category")),
        *(pd.Series(numbers).astype(kind) for kind in ("Int64", "Float32", "string", str, "Sparse[int]")),
        *(pd.cut(numbers, 3), pd.qcut(random.random(count), 2), pd.cut(stamps, 2), np.asarray(pd.cut(numbers, 2))),
        *(stamps, stamps.tz_localize("UTC").tz_convert("Europe/Paris"), stamps.tz_localize("+02:00")),
        *(stamps.to_period("D"), stamps - stamps[0], stamps.date, stamps.time, pd.interval_range(0, count)),
        *([kind(str(k)) for k in numbers] for kind in (Decimal, Path, str.encode, tuple)),
        [[1, "a", None, 2.5, stamps[0], pd.NA][k] for k in random.integers(0, 6, count)],
    ]
    columns = [pd.Series(column) for column in columns]
    return columns + [column.reindex(np.where(random.random(count) < 0.3, -1, range(count))) for column in columns]


@pytest.mark.parametrize("seed", range(3))
def test_every_type_of_column_loads_as_it_was_saved(seed, tmp_path):
    random = np.random.default_rng(seed)
    columns = [column.reset_index(drop=True) for column in label_columns(random, 12)]
    data = pd.concat([shared_forces(12, 0.1), *(c.rename(f"label {k}") for k, c in enumerate(columns))], axis=1)
    data = data.set_index([f"label {k}" for k in random.choice(range(11, 21), seed + 1, replace=False)])
    ioc.fit(squares(), data).save(tmp_path / "fit.ioc")
    pd.testing.assert_frame_equal(ioc.load(tmp_path / "fit.ioc").data, data)


def test_a_label_that_cannot_be_stored_is_refused_when_saving(tmp_path):
    fit = ioc.fit(squares(), shared_forces().assign(device=object()))
    with pytest.raises(ioc.DataError, match=r"'device' cannot be saved.*astype"):
        fit.save(tmp_path / "fit.ioc")
    assert not list(tmp_path.iterdir())
    assert pickle.loads(pickle.dumps(fit)).ok


def test_another_process_predicts_identically(tmp_path):
    fit, new = FITS["shooting"](), approaches(3, seed=9)
    fit.save(tmp_path / "fit.ioc")
    new.to_pickle(tmp_path / "new.pickle")
    script = (
        "import pandas, ioc_models; "
        "ioc_models.load('fit.ioc').predict(pandas.read_pickle('new.pickle')).to_pickle('out.pickle')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    pd.testing.assert_frame_equal(pd.read_pickle(tmp_path / "out.pickle"), fit.predict(new), check_exact=True)


def rewritten(path, change):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, change(name, content))


def _pickled_array(name, content):
    buffer = io.BytesIO()
    np.save(buffer, np.array([print], dtype=object))
    return buffer.getvalue() if name.endswith(".npy") else content


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:900]), "damaged"),
        (lambda path: path.write_text("a,b\n1,2\n"), "not a saved fit"),
        (lambda path: path.unlink(), "cannot be read"),
        (
            lambda path: rewritten(path, lambda _, content: content.replace(b'"version": 2', b'"version": 99')),
            "version 99, which is newer",
        ),
        (lambda path: rewritten(path, lambda _, content: content.replace(b'\\"mul\\"', b'\\"call\\"')), "damaged"),
        (lambda path: rewritten(path, _pickled_array), "damaged"),
    ],
)
def test_bad_files(tmp_path, spoil, message):
    ioc.fit(squares(), shared_forces()).save(tmp_path / "fit.ioc")
    spoil(tmp_path / "fit.ioc")
    with pytest.raises(ioc.DataError, match=message):
        ioc.load(tmp_path / "fit.ioc")


def test_loading_never_calls_casadis_deserialiser(monkeypatch):
    for name in ("StringDeserializer", "FileDeserializer", "external", "Importer"):
        monkeypatch.setattr(ca, name, None)
    monkeypatch.setattr(ca.Function, "deserialize", None)
    assert_recovers(ioc.load(SAVED / "version-1-shooting.ioc"), {"w": 4}, 0.1)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "fit.ioc").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        ioc.fit(squares(), shared_forces()).save(tmp_path / "fit.ioc", overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_loaded_fit_knows_its_model_when_it_is_declared_again(tmp_path):
    """The recording lies in the dearer of two wells, which a cold solve would leave."""

    def wells():
        m = ioc.Static()
        x = m.variable("x", guess=-1)
        m.minimize((x**2 - 1) ** 2 + m.unknown("tilt") * x)
        return m

    data = pd.DataFrame({"x": [0.94, 0.95, 0.96]})
    ioc.fit(wells(), data).save(tmp_path / "fit.ioc")
    np.testing.assert_allclose(ioc.load(tmp_path / "fit.ioc").predict(data, wells())["x"], 0.95, atol=1e-5)
