"""Units, clocks, labels, laboratory formats, several files of one trial, and outputs that lose nothing."""

import datetime
import importlib
import os

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import ioc_models as ioc
from ioc_models.cli import main
from tests.conftest import OUTSIDE, require
from tests.data.test_files import folder, read  # noqa: F401
from tests.models import shared_forces, squares
from tests.transcription.test_continuous_time import regulated, regulator


@pytest.mark.parametrize(
    ("heading", "factor"),
    [
        ("Time (milliseconds)", 1e-3),
        ("time [µs]", 1e-6),
        ("time (msecs)", 1e-3),
        ("TIME (Min)", 60),
        ("x (deg)", np.pi / 180),
        ("x (°/s²)", np.pi / 180),
        ("x (deg/ms)", np.pi / 0.18),
        ("x (rpm)", np.pi / 30),
        ("x (mm)", 1),
        ("x (deg C)", 1),
        ("x (m**9**9**9)", 1),
    ],
)
def test_units_in_a_header(tmp_path, heading, factor):
    assert read(tmp_path, f"{heading},other\n3,1\n", ["time", "x"]).iloc[0, 0] == pytest.approx(3 * factor)


def test_one_column_gets_one_unit(tmp_path):
    for name, unit, value in (("a", "m", 0.5), ("b", "mm", 500), ("c", "kg", 1)):
        (tmp_path / f"{name}.csv").write_text(f"x ({unit})\n{value}\n")
    assert ioc.read(str(tmp_path / "[ab].csv"), ["x"])["x"].tolist() == [0.5, 0.5]
    with pytest.raises(ioc.DataError, match=r"kg in .*c\.csv"):
        ioc.read(str(tmp_path / "*.csv"), ["x"])


def test_a_repeated_header_may_have_another_order_and_other_units(tmp_path):
    table = read(tmp_path, "x (m),y,who\n1,2,007\nwho,y,x (cm)\n010,4,300\n", ["x", "y"])
    assert table.values.tolist() == [[1, 2, "007"], [3, 4, "010"]]


def test_labels_keep_their_spelling_and_numbers_stay_numbers(tmp_path):
    table = read(tmp_path, "x,who,session,age,mass\n1,007,1.1,30,70.50\n2,010,1.10,41,80.25\n", ["x"])
    assert table.iloc[1].tolist() == [2, "010", "1.10", 41, 80.25]


@pytest.mark.parametrize(
    "times",
    [
        ["59:59.5", "00:00.0", "00:01.0"],
        ["9:59:59.500", "10:00:00", "10:00:01"],
        ["2024-03-05T23:59:59.5Z", "2024-03-06T00:00:00Z", "2024-03-06T01:00:01+01:00"],
        ["05/03/2024 10:00:00.5", "05/03/2024 10:00:01", "05/03/2024 10:00:02"],
        [datetime.datetime(2024, 3, 5, 23, 59, 59, 500_000) + datetime.timedelta(seconds=s) for s in (0, 0.5, 1.5)],
        [datetime.time(10, 0, 0, 500_000), datetime.time(10, 0, 1), datetime.time(10, 0, 2)],
        [datetime.timedelta(seconds=s) for s in (0.5, 1, 2)],
    ],
)
def test_clocks_become_seconds(tmp_path, times):
    from openpyxl import Workbook

    book = Workbook()
    for row in [("time", "x"), *zip(times, range(3))]:
        book.active.append(row)
    book.save(tmp_path / "data.xlsx")
    assert np.diff(ioc.read(tmp_path / "data.xlsx", ["time", "x"])["time"]) == pytest.approx([0.5, 1])


@pytest.mark.parametrize(
    ("name", "header"), [("a.mot", "nRows=3"), ("a.sto", "Angles are in degrees."), ("a.sto", "version=1\ninDegrees=y")]
)
def test_opensim_angles_and_their_rates(tmp_path, name, header):
    m = ioc.Trajectory()
    q, speed = m.state("tilt", angle=True), m.state("speed")
    m.dynamics([q, speed], [speed, m.control("tilt_moment")])
    m.minimize(m.integral(q**2))
    text = f"walk\n{header}\nendheader\ntime\ttilt\tspeed\ttilt_moment\n0\t1\t2\t30\n1\t5\t3\t40\n1\t5\t3\t40\n"
    table = read(tmp_path, text, m, name)
    assert table.to_numpy() == pytest.approx(np.array([[0, *np.radians([1, 2]), 30], [1, *np.radians([5, 3]), 40]]))
    with pytest.raises(ioc.DataError, match="'speed' may be one"):
        read(tmp_path, text, ["time", "tilt", "speed"], name, angles="tilt")
    with pytest.raises(ioc.DataError, match="declares 50 rows and has 3"):
        read(tmp_path, "nRows=50\n" + text, m, name)


def test_markers_have_three_coordinates_in_metres(tmp_path):
    text = (
        "PathFileType\t4\t(X/Y/Z)\tm.trc\nDataRate\tNumFrames\tNumMarkers\tUnits\n100\t2\t2\tmm\n"
        "Frame#\tTime\thand\t\t\thip\t\t\n\t\tX1\tY1\tZ1\tX2\tY2\tZ2\n\n1\t0\t\t\t\t1\t2\t3\t\n2\t0.01\t410\t51\t6\t1\t2\t3\t\n"
    )
    table = read(tmp_path, text, ["time", "hand_y", "hip_z"], "m.trc")[["time", "hand_y", "hip_z"]]
    np.testing.assert_allclose(table, [[0, np.nan, 0.003], [0.01, 0.051, 0.003]])
    with pytest.raises(ioc.DataError, match="hand_x, hand_y and hand_z"):
        read(tmp_path, text, ["time", "hand"], "m.trc")


def test_c3d_markers_and_channels_share_one_clock(tmp_path):
    require(importlib.util.find_spec("ezc3d"), "ezc3d")
    content = importlib.import_module("ezc3d").c3d()
    for group, rate, label, unit in (("POINT", 100, "hand", "mm"), ("ANALOG", 200, "force", "N")):
        for key, value in (("RATE", rate), ("LABELS", label), ("UNITS", unit)):
            content["parameters"][group][key]["value"] = [value]
    content["data"]["points"], content["data"]["analogs"] = np.arange(12.0).reshape(4, 1, 3), np.arange(6.0)[None, None]
    content.write(str(tmp_path / "m.c3d"))
    table = ioc.read(tmp_path / "m.c3d", ["time", "hand_y", "force"])
    np.testing.assert_allclose(table[["time", "hand_y", "force"]][2:4], [[0.01, 0.004, 2], [0.015, np.nan, 3]])


def test_matlab_variables_are_columns(tmp_path):
    savemat(tmp_path / "a.mat", {"trial": {"time": np.arange(4.0), "q": np.arange(8.0).reshape(2, 4), "who": "Ann"}})
    assert ioc.read(tmp_path / "a.mat", ["time", "q_2"]).iloc[1].tolist() == [1, 1, 5, "Ann"]
    savemat(tmp_path / "b.mat", {"data": np.arange(8.0).reshape(4, 2), "other": np.ones(7)})
    table = ioc.read(tmp_path / "b.mat", ["time", "b"], sheet="data", header=["a", "b"], rate=10)
    assert table[["time", "b"]].iloc[2].tolist() == [0.2, 5]


@pytest.mark.parametrize(("name", "words"), [("a.h5", "not supported"), ("a.dat", "format"), ("a.mat", "MATLAB")])
def test_an_unsupported_format_is_named(tmp_path, name, words):
    (tmp_path / name).write_bytes(bytes(range(256)) * 4)
    with pytest.raises(ioc.DataError, match=words):
        ioc.read(tmp_path / name, ["x"])


def test_rows_of_signals_with_labels_from_their_paths(tmp_path):
    for subject in ("007", "010"):
        (tmp_path / subject).mkdir()
        np.savetxt(tmp_path / subject / "fast_1.txt", [[1, 2, 3], [4, 5, 6]])
    options = {"header": ["a", "b"], "transpose": True, "rate": 100, "labels": "{subject}/{pace}_*"}
    table = ioc.read(str(tmp_path / "*" / "*.txt"), ["time", "a", "b"], **options)
    assert table[["time", "a", "b", "subject", "pace"]].iloc[4].tolist() == [0.01, 2, 5, "010", "fast"]
    assert table["trial"].nunique() == 2


def test_files_of_one_trial_are_joined_by_time(tmp_path):
    for k, rows in regulated().groupby("trial"):
        rows[["time", "x"]].assign(who="Ann").to_csv(tmp_path / f"walk{k}_ik.csv", index=False)
        rows[["time", "u"]][::3].to_csv(tmp_path / f"id_walk{k}.csv", index=False)
    fit = ioc.fit(regulator(), str(tmp_path / "*.csv"))
    assert fit.estimates["w"] == pytest.approx(4.0, rel=1e-4)
    assert (len(fit.data), fit.data["trial"].nunique(), set(fit.data["who"])) == (186, 6, {"Ann"})
    (tmp_path / "id_walk0.csv").rename(tmp_path / "other.csv")
    with pytest.raises(ioc.DataError, match="a list of files for each trial"):
        ioc.read(str(tmp_path / "*.csv"), regulator())
    assert len(ioc.read([[tmp_path / "walk0_ik.csv", tmp_path / "other.csv"]], regulator())) == 31


@pytest.mark.parametrize("later", [600, 0.01])
def test_trial_numbers_that_restart_are_noticed(later):
    data = regulated()
    both = pd.concat([data.assign(subject="Ann"), data.assign(subject="Bob", time=data.time + later)])
    with pytest.raises(ioc.DataError, match=r"trial=\['subject', 'trial'\]"):
        ioc.fit(regulator(), both)
    staged = data.assign(stage=np.where(data.time < 1, "rise", "fall")).sort_values(["stage", "trial"], kind="stable")
    assert ioc.fit(regulator(), staged).ok


def test_a_fault_is_named_by_the_files_own_row(tmp_path):
    (tmp_path / "a.csv").write_text("A title\n\ntime,x\n0,1\n1,2\n1,3\n")
    with pytest.raises(ioc.DataError, match=r"rows 5 of .*a\.csv and 6 of"):
        ioc.fit(regulator(), tmp_path / "a.csv")


def test_a_stale_first_sample_is_no_movement():
    time = np.arange(0, 3, 0.012)
    s = np.clip((time - 0.4) / 1.3, 0, 1)
    data = pd.DataFrame({"time": time, "y": np.where(time > 0, 10 * s**3 - 15 * s**4 + 6 * s**5, 0.6)})
    assert ioc.cut_movement(data, "y")["time"].iloc[[0, -1]].tolist() == pytest.approx([0.4, 1.7], abs=0.08)


@pytest.mark.outside_data
def test_every_measured_reach_is_cut():
    names = {"trialN": "trial", "globalTime": "time"} | {f"index{axis}raw": axis for axis in "XYZ"}
    table = ioc.read(OUTSIDE / "data/grasping/reaches.txt", ["time", *"XYZ"], columns=names, scale={"time": 1e-3})
    heights = ioc.cut_movement(table, list("XYZ")).groupby("trial")["Y"]
    assert len(heights) == 45
    assert (heights.first() < -320).all() and (heights.last() > -80).all()


def test_an_output_replaces_only_its_own_kind(folder, capsys):  # noqa: F811
    fit, before = ioc.fit(squares(), "data.csv"), (folder / "data.csv").read_bytes()
    shared_forces(noise=0.1).to_csv("other.csv", index=False)
    for write in (fit.save, fit.report):
        with pytest.raises(ioc.DataError, match="overwrite=True"):
            write("data.csv")
    outputs = ["--estimates", "e.csv", "--save", "f.ioc", "--report", "r.html"]
    for data in ("data.csv", "oth*.csv"):
        assert main(["fit", "model.py", data, *outputs]) == main(["predict", "f.ioc", data, "-o", "p.csv"]) == 0
    assert main(["fit", "model.py", "--estimates", "data.csv", "other.csv"]) == 1
    assert main(["predict", "f.ioc", "-o", "data.csv", "other.csv"]) == 1
    assert "--force" in capsys.readouterr().err
    assert (folder / "data.csv").read_bytes() == before
    assert main(["predict", "f.ioc", "-o", "data.csv", "other.csv", "--force"]) == 0


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_written_to(folder):  # noqa: F811
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    assert main(["fit", "model.py", "data.csv", "--estimates", "pipe"]) == 0
    assert os.read(reader, 13) == b"name,estimate"
    os.close(reader)
