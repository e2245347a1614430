"""Files as laboratories save them, cutting recordings, and the command line."""

import casadi as ca
import numpy as np
import pandas as pd
import pytest

import ioc_models as ioc
from ioc_models.cli import main
from tests.conftest import OUTSIDE
from tests.models import SHARES, approaches, assert_recovers, point_mass, shared_forces, squares

CLEAN = "trial,time,x,target\n1,0,-1.5,1000.25\n1,0.5,,1000.25\n1,1,0.125,1000.25\n2,0,2,3\n2,2,2.5,3\n"
TABLE = pd.DataFrame(
    {
        "trial": [1, 1, 1, 2, 2],
        "time": [0, 0.5, 1, 0, 2],
        "x": [-1.5, np.nan, 0.125, 2, 2.5],
        "target": [1000.25] * 3 + [3] * 2,
    }
)
FORMS = {
    "clean": CLEAN,
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1000", "1.000"),
    "quoted thousands": CLEAN.replace("1000.25", '"1,000.25"'),
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "titles": 'Session 3, "x" axis, time of day\ntrial,7\n\n' + CLEAN + "\nExported by the logger\n",
    "empty rows": CLEAN.replace("\n2,0", "\n,,,\n\n2,0") + ",,,\n",
    "names": CLEAN.replace("trial,time,x,target", " Trial , TIME (s),X [m], Target"),
    "units row": CLEAN.replace("target\n", "target\n,s,m,m\n"),
    "repeated header": CLEAN.replace("\n2,0", "\ntrial,time,x,target\n2,0"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": "# " + CLEAN.replace(",,", ",NaN,").replace(",", "   "),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "minus and NA": CLEAN.replace("-", "−").replace(",,", ",NA,"),
}


def read(tmp_path, text, model=None, name="data.csv", **options):
    (tmp_path / name).write_bytes(text.encode())
    return ioc.read(tmp_path / name, model or point_mass(), **options)


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_forms(tmp_path, form):
    pd.testing.assert_frame_equal(read(tmp_path, FORMS[form]), TABLE)


def test_workbook(tmp_path):
    with pd.ExcelWriter(tmp_path / "data.xlsx") as book:
        pd.DataFrame({"notes": ["nothing"]}).to_excel(book, sheet_name="About")
        TABLE.astype(object).replace(0.125, "0,125").to_excel(
            book, sheet_name="Data", startrow=3, startcol=1, index=False
        )
    pd.testing.assert_frame_equal(ioc.read(tmp_path / "data.xlsx", point_mass()), TABLE)
    with pd.ExcelWriter(tmp_path / "data.xlsx", mode="a") as book:
        TABLE.to_excel(book, sheet_name="More", index=False)
    with pytest.raises(ioc.DataError, match="sheets Data, More"):
        ioc.read(tmp_path / "data.xlsx", point_mass())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("0.125", "oops"), "data.csv, row 4, column 'x', holds 'oops'"),
        (CLEAN.replace("0.125", "inf"), "row 4, column 'x'"),
        (CLEAN.replace("0.125", "0,125"), "row 4, does not have the header's 4 cells"),
        (CLEAN.replace(",", ";").replace("0.125", "0,125"), "one decimal mark"),
        ("time\tx\n0\t1,250\n1\t3\n", "row 2, column 'x'.*decimals or thousands"),
        (CLEAN.replace("target", "target,X,x "), "2 columns that could be 'x'"),
        (CLEAN.replace("\n2,2", "\n#2,2"), "row 6, begins with '#2' like a comment"),
        (CLEAN + "Total,,3,\n", "row 7, column 'trial', says 'Total'"),
        (CLEAN.replace("\n2,2", "\n,2"), "row 6, column 'trial', is empty"),
        (CLEAN.replace("time", "time (frames)"), "scale="),
        ("1,2,3\n4,5,6\n", "no header row"),
        ("time,x\n", "empty"),
        ("", "no header row"),
    ],
)
def test_ambiguity_is_named(tmp_path, text, message):
    with pytest.raises(ioc.DataError, match=message):
        read(tmp_path, text)


def test_mapping_trials_and_units(tmp_path):
    text = "Who,Run,t,Angle\nNA,01,0,90\nNA,1,500,180\n"
    table = read(
        tmp_path, text, columns={"t": "time", "Angle": "x"}, trial=["Who", "Run"], degrees="x", scale={"time": 0.001}
    )
    assert table["trial"].tolist() == ["NA/01", "NA/1"]
    np.testing.assert_allclose(table[["time", "x"]], [[0, np.pi / 2], [0.5, np.pi]])
    assert read(tmp_path, "0 1.5\n1 2.5\n", header=["time", "x"])["x"].tolist() == [1.5, 2.5]


@pytest.mark.parametrize("labelled", [True, False])
def test_each_file_has_its_own_trials(tmp_path, labelled):
    for name, rows in approaches(3).groupby("trial"):
        (rows.assign(trial=1) if labelled else rows.drop(columns="trial")).to_csv(tmp_path / f"{name}.csv", index=False)
    fit = ioc.fit(point_mass(), sorted(tmp_path.iterdir()))
    assert fit.diagnostics.optimality.trials == 3
    assert_recovers(fit, ioc.fit(point_mass(), approaches(3)).estimates.to_dict())


def test_opensim_degrees_flag(tmp_path):
    text = "name\nversion=1\ninDegrees={}\nendheader\ntime\tq\n  0.0\t  {}\n"
    assert read(tmp_path, text.format("yes", 90), ["time", "q"], "m.mot", angles="q")["q"][0] == np.pi / 2
    assert read(tmp_path, text.format("no", 1.5), ["time", "q"], "m.sto", angles="q")["q"][0] == 1.5
    assert read(tmp_path, text.format("yes", 2.7), ["time", "q"], "m.mot", angles="q")["q"][0] == np.radians(2.7)
    for flag, value, angles in (("no", 90, "q"), ("yes", 90, ())):
        with pytest.raises(ioc.DataError, match="degrees="):
            read(tmp_path, text.format(flag, value), ["time", "q"], "m.mot", angles=angles)


@pytest.mark.outside_data
def test_elbow_file_contradicts_its_flag():
    path = OUTSIDE / "data" / "elbow" / "r_elbowflexors.mot"
    with pytest.raises(ioc.DataError, match="inDegrees=no, but the angle 'r_elbow_flex' reaches 130"):
        ioc.read(path, ["BRA"], angles="r_elbow_flex")
    assert ioc.read(path, ["BRA"], degrees="r_elbow_flex")["r_elbow_flex"].max() == pytest.approx(np.radians(130))


@pytest.mark.parametrize("seed", range(5))
def test_cut_leaves_out_rest_and_a_faster_return(seed):
    time = np.arange(700) / 100
    out, back = np.clip((time - 1) / 2, 0, 1), np.clip((time - 4) / 1.5, 0, 1)
    q = sum(sign * (10 * s**3 - 15 * s**4 + 6 * s**5) for sign, s in ((1, out), (-1, back)))
    data = pd.DataFrame({"time": time, "q": q + 0.003 * np.random.default_rng(seed).normal(size=700)})
    assert ioc.cut_movement(data, "q")["time"].iloc[[0, -1]].tolist() == pytest.approx([1, 3], abs=0.15)
    assert ioc.cut_movement(data, "q", which="fastest")["time"].iloc[[0, -1]].tolist() == pytest.approx(
        [4, 5.5], abs=0.15
    )
    with pytest.raises(ioc.DataError, match="no movement"):
        ioc.cut_movement(data.head(90), "q")


def test_cycles_run_from_trough_to_trough():
    time = np.arange(1000) / 100
    data = pd.DataFrame({"time": time, "f": np.cos(np.pi * time) + 0.01 * np.random.default_rng(0).normal(size=1000)})
    cycles = ioc.split_cycles(data, "f").groupby("cycle")
    np.testing.assert_allclose(cycles["time"].min(), [0, 1, 3, 5, 7, 9], atol=0.06)
    assert cycles["cycle_complete"].all().tolist() == [False, True, True, True, True, False]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text("import ioc_models as ioc\nm = ioc.library.finger_sharing(['a', 'b', 'c'])\n")
    shared_forces().assign(note="=1+1").to_csv("data.csv", index=False)
    return tmp_path


def test_command_line_gives_intervals_by_group(folder):
    data = shared_forces(noise=0.1).assign(subject=np.arange(30) % 6)
    data.to_csv("data.csv", index=False)
    assert main(["fit", "model.py", "data.csv", "--estimates", "e.csv", "--by", "subject"]) == 0
    np.testing.assert_allclose(
        pd.read_csv("e.csv")[["lower", "upper"]], ioc.fit(squares(), data).intervals(by="subject")
    )


def test_command_line(folder, capsys):
    outputs = ["--estimates", "e.csv", "--save", "f.ioc", "--report", "r.html"]
    assert main(["fit", "model.py", "data.csv", "--noise", "0.1", *outputs]) == 0
    assert "30 rows: ok" in capsys.readouterr().out
    np.testing.assert_allclose(pd.read_csv("e.csv")["estimate"], list(SHARES.values()))
    assert main(["predict", "f.ioc", "data.csv", "-o", "p.csv"]) == 0
    pd.testing.assert_frame_equal(pd.read_csv("p.csv"), shared_forces().assign(note="'=1+1"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit model.py data.csv --estimates ./data.csv", "overwritten"),
        ("fit model.py data.csv --by subject", "Add --estimates"),
        ("fit model.py data.csv --save link.csv", "overwritten"),
        ("fit model.py data.csv --save x --report x", "overwritten"),
        ("fit model.py data.csv --save nowhere/x", "does not exist"),
        ("fit model.py nothing.csv", "cannot be read"),
        ("fit nothing.py data.csv", "nothing.py"),
        ("fit data.csv data.csv", "data.csv"),
        ("fit model.py data.csv --noise big", "needs a number"),
        ("predict model.py data.csv", "not a saved fit"),
    ],
)
def test_command_line_errors(folder, capsys, arguments, message):
    before = (folder / "data.csv").read_bytes()
    (folder / "link.csv").hardlink_to(folder / "data.csv")
    assert main(arguments.split()) == 1
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1
    assert (folder / "data.csv").read_bytes() == before


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8"])
def test_excels_encodings_are_read(tmp_path, encoding):
    (tmp_path / "data.csv").write_text("who,x\nJürg,1\nJosé,2\n", encoding)
    assert ioc.read(tmp_path / "data.csv", ["x"])["who"].tolist() == ["Jürg", "José"]


def test_an_option_for_columns_takes_names(tmp_path):
    with pytest.raises(ioc.DataError, match="names of columns"):
        read(tmp_path, CLEAN, degrees=True)


def test_a_given_angle_in_degrees_is_refused():
    m = ioc.Static()
    m.minimize((m.variable("x") - m.unknown("gain") * ca.sin(m.given("slope", angle=True))) ** 2)
    with pytest.raises(ioc.DataError, match=r"'slope'.*degrees"):
        ioc.fit(m, pd.DataFrame({"slope": [10.0, 30], "x": [0.17, 0.5]}))
