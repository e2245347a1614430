"""Each file format, with ten signals. Each function writes its file, and returns the call to time."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.io import savemat

import ioc_models as ioc

NAMES = ["time", *(f"{marker}_{axis}" for marker in ("hip", "knee", "toe") for axis in "xyz")]


def _mot(table, path):
    head = f"walk\nnRows={len(table)}\nnColumns={table.shape[1]}\ninDegrees=no\nendheader\n"
    path.write_text(head + table.to_csv(sep="\t", index=False))


def _trc(table, path):
    head = [
        "PathFileType\t4\t(X/Y/Z)\twalk.trc",
        "DataRate\tCameraRate\tNumFrames\tNumMarkers\tUnits",
        f"100\t100\t{len(table)}\t3\tmm",
        "Frame#\tTime\thip\t\t\tknee\t\t\ttoe\t\t",
        "\t\t" + "\t".join(f"{axis}{k}" for k in (1, 2, 3) for axis in "XYZ"),
    ]
    path.write_text("\n".join(head) + "\n\n" + table.to_csv(sep="\t", header=False))


def _c3d(table, path):
    import ezc3d

    content = ezc3d.c3d()
    for key, value in (("RATE", [100]), ("LABELS", ["hip", "knee", "toe"]), ("UNITS", ["mm"])):
        content["parameters"]["POINT"][key]["value"] = value
    points = table[NAMES[1:]].to_numpy().reshape(-1, 3, 3).T
    content["data"]["points"] = np.concatenate([points, np.ones_like(points[:1])])
    content.write(str(path))


WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "semicolons.csv": lambda table, path: table.to_csv(path, index=False, sep=";", decimal=",", encoding="utf-16"),
    "xlsx": lambda table, path: table.to_excel(path, index=False),
    "mot": _mot,
    "trc": _trc,
    "c3d": _c3d,
    "mat": lambda table, path: savemat(path, {name: table[name].to_numpy() for name in table}),
}


def reading(folder, rows, suffix):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, len(NAMES))).round(5), columns=NAMES)
    WRITERS[suffix](table.assign(time=np.arange(rows) / 100), path := folder / f"walk.{suffix}")
    return lambda: ioc.read(path, NAMES)


READERS = {f"read {suffix} (rows)": (partial(reading, suffix=suffix), (3000, 30_000)) for suffix in WRITERS}
