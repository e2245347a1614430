"""What OpenSim's headers say, and its marker files."""

import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ioc_models.data.readers.sheets import Sheet
from ioc_models.data.readers.units import to_common
from ioc_models.errors import DataError
from ioc_solvers import Array

# By OpenSim's own naming, these are no rotations, whatever the header says of those.
_NO_ANGLE = re.compile(r"(?i)_t[xyz](\b|_)|moment|force|torque|activation|length|_[pv][xyz]$")
_ANGLE = re.compile(r"(?i)angle|flex|tilt|list|rot|[ab]dd?uc|bend|speed|_u$")


def in_degrees(preamble: str, path: Path) -> bool | None:
    """As OpenSim's Storage reads it: a .mot file without a version is in degrees, unless it says otherwise."""
    if flag := re.search(r"(?im)^\s*inDegrees\s*=\s*(\w+)", preamble):
        return flag[1].lower() in ("yes", "y")
    if sentence := re.search(r"(?m)^\s*Angles are in (degrees|radians)", preamble):
        return sentence[1] == "degrees"
    old = "endheader" in preamble and not re.search(r"(?m)^\s*version\s*=\s*[1-9]", preamble)
    return True if old and path.suffix.lower() == ".mot" else None


def flagged_factor(values: pd.Series[float], degrees: bool, angles: Mapping[str, bool], source: str) -> float:
    """`angles` are the file's known angles (true) and their rates. The flag does not say which other columns are."""
    name, largest = str(values.name), values.abs().max()
    beyond_a_turn = largest > 2 * np.pi + 0.1
    if angles.get(name) and not degrees and beyond_a_turn:
        raise DataError(
            f"{source} says inDegrees=no, but the angle {name!r} reaches {largest:g} (row {values.abs().idxmax()}). "
            f"Say which is right, with degrees=[{name!r}] or radians=[{name!r}] in ioc.read.",
            f"--degrees {name} or --radians {name}",
        )
    if _NO_ANGLE.search(name) and not angles.get(name):
        return 1.0
    doubtful = name not in angles and (beyond_a_turn or angles or _ANGLE.search(name))
    if degrees and doubtful and largest > 0:
        raise DataError(
            f"{source} gives angles in degrees, and the column {name!r} may be one, or the rate of one. Pass "
            f"degrees=[{name!r}] to ioc.read to convert it to radians, or scale={{{name!r}: 1}} to keep it.",
            f"--degrees {name} or --scale {name}=1",
        )
    return np.pi / 180 if degrees and name in angles else 1.0


def require_complete(preamble: str, rows: int, source: str) -> None:
    declared = re.search(r"(?m)^\s*(?:nRows|nr|datarows)[\s=]+(\d+)", preamble)
    if declared and rows < int(declared[1]) - 1:  # some writers count the header
        raise DataError(
            f"{source} declares {declared[1]} rows and has {rows}, so it may be cut short. Copy it again, or correct "
            "that number in its header."
        )


def marker_sheet(markers: Sequence[str], time: Array, points: Array, unit: str, first_row: int = 1) -> Sheet:
    """`points` has the three coordinates of each marker in turn. They become metres."""
    factor = to_common("marker", {"the file": unit, "SI": "m"})["the file"]
    header = ["time", *(f"{marker}_{axis} (m)" for marker in markers for axis in "xyz")]
    return Sheet(header, pd.DataFrame(np.column_stack([time, points * factor]), first_row + np.arange(len(time))))


def read_trc(path: Path, text: str) -> Sheet:
    try:
        _, keys, values, names, _, body = text.split("\n", 5)
        facts = dict(zip(keys.split(), values.split()))
        markers = [name.strip() for name in names.split("\t")[2:] if name.strip()]
        width = 2 + 3 * len(markers)
        heading = "\t".join(map(str, range(width + 8)))
        table = pd.read_csv(io.StringIO(f"{heading}\n{body}"), sep="\t", dtype=float).dropna(how="all").to_numpy()
        require_complete(f"nRows={facts['NumFrames']}", len(table), str(path))
        return marker_sheet(markers, table[:, 1], table[:, 2:width], facts["Units"], 6 + body.startswith("\n"))
    except (KeyError, ValueError) as error:
        raise DataError(f"{path} cannot be read as a .trc file: {error}") from None
