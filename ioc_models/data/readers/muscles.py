"""The tables of OpenSim's muscle analysis, as the rows that the ready model of muscle sharing reads."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ioc_models.data.frames import FilePath
from ioc_models.data.readers.files import read
from ioc_models.errors import DataError


def _columns(path: FilePath, names: Mapping[str, str]) -> pd.DataFrame:
    """By time, and renamed. None of them is an angle, whatever the file says of degrees."""
    table = read(path, ["time", *names], scale=dict.fromkeys(names, 1.0))
    if "time" not in table:
        raise DataError(f"{path} has no column 'time'. Pass the file as OpenSim wrote it.")
    return table.set_index("time")[list(names)].rename(columns=names).sort_index()


def _only(folder: FilePath, table: str) -> Path:
    found = sorted(Path(folder).glob(f"*{table}.sto"))
    if len(found) != 1:
        raise DataError(
            f"{folder} must hold one file *{table}.sto, and has {len(found)}. "
            "Pass the results of one muscle analysis, run with its moments computed."
        )
    return found[0]


def read_muscles(
    folder: FilePath,
    muscles: Sequence[str],
    joints: Sequence[str],
    *,
    torques: FilePath | None = None,
    activations: FilePath | None = None,
    analysed_at: float = 1.0,
) -> pd.DataFrame:
    """Moment arms, gains and passive forces, with the torques of inverse dynamics and a file of activations.

    `analysed_at` is the activation that the analysis was run with. The rows are its times, within those of all files.
    """
    if not 0 < analysed_at <= 1:
        raise DataError(f"analysed_at is an activation above 0 and up to 1, not {analysed_at!r}.")
    files = {"gain": "ActiveFiberForceAlongTendon", "passive": "PassiveFiberForceAlongTendon"}
    files |= {f"{joint}_arm": f"MomentArm_{joint}" for joint in joints}
    tables = [_columns(_only(folder, file), {m: f"{m}_{part}" for m in muscles}) for part, file in files.items()]
    tables[0] /= analysed_at
    tables += [_columns(torques, {f"{joint}_moment": f"{joint}_torque" for joint in joints})] if torques else []
    tables += [_columns(activations, {muscle: muscle for muscle in muscles})] if activations else []
    times = tables[0].index.to_numpy()
    times = times[
        (times >= max(t.index[0] for t in tables) - 1e-9) & (times <= min(t.index[-1] for t in tables) + 1e-9)
    ]
    if not times.size:
        raise DataError(
            f"The analysis in {folder} has no time in common with the other files. Pass those of one trial."
        )
    return pd.DataFrame({"time": times} | {name: np.interp(times, t.index, t[name]) for t in tables for name in t})
