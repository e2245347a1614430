"""C3D and MATLAB files."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ioc_models.data.readers.opensim import marker_sheet
from ioc_models.data.readers.sheets import Sheet
from ioc_models.errors import DataError, listed
from ioc_solvers import Array


def read_c3d(path: Path) -> list[Sheet]:
    """The markers, and the analog channels at their own rate."""
    try:
        import ezc3d
    except ImportError:
        raise DataError("C3D files need ezc3d. Install this package with its extra: pip install '.[c3d]'.") from None
    try:
        content = ezc3d.c3d(str(path))
    except (OSError, ValueError, RuntimeError) as error:
        raise DataError(f"{path} cannot be read as a C3D file: {error}") from None

    def times(kind: str, count: int) -> Array:
        points = content["header"]["points"]
        return np.asarray(
            points["first_frame"] / points["frame_rate"] + np.arange(count) / content["header"][kind]["frame_rate"]
        )

    parameters, points, analogs = content["parameters"], content["data"]["points"][:3], content["data"]["analogs"][0]
    sheets = []
    if points.size:
        labels, units = (parameters["POINT"][key]["value"] for key in ("LABELS", "UNITS"))
        table = points.T[:, : len(labels)].reshape(points.shape[2], -1)
        sheets.append(
            marker_sheet(labels[: points.shape[1]], times("points", len(table)), table, [*units, ""][0] or "mm")
        )
    if analogs.size:
        labels, units = (parameters["ANALOG"][key]["value"] for key in ("LABELS", "UNITS"))
        header = [f"{label} ({unit})" if unit else label for label, unit in zip(labels, [*units, *[""] * len(labels)])]
        body = pd.DataFrame(np.column_stack([times("analogs", analogs.shape[1]), analogs.T]))
        sheets.append(Sheet(["time", *header], body.set_axis(body.index + 1)))
    return sheets


def _arrays(content: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Array]]:
    """A field of a struct is named after both, unless the struct is all that there is."""
    fields = {name: value for name, value in content.items() if not name.startswith("__")}
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _arrays(value, f"{prefix}{name}_" if len(fields) > 1 else prefix)
        elif isinstance(value, list):
            yield prefix + name, np.zeros((0, 0, 0))
        else:
            yield prefix + name, np.asarray(value)


def read_mat(path: Path, header: Sequence[str] | None, variable: str | None, transpose: bool) -> Sheet:
    """Each vector is a column, and a matrix `q` gives `q_1`, `q_2`, … Single values are repeated in every row."""
    from scipy.io import loadmat

    try:
        content = loadmat(str(path), simplify_cells=True, variable_names=[variable] if variable else None)
    except Exception as error:  # SciPy's reader raises many kinds
        raise DataError(
            f"{path} cannot be read as a MATLAB file ({error}). Save it again with the option -v7."
        ) from None
    columns: dict[str, Any] = {}
    for name, values in _arrays(content):
        if values.ndim > 2:
            raise DataError(
                f"{path} holds {name!r}, which is no table. Choose another variable with sheet=.", "--sheet"
            )
        if values.ndim == 2:
            rows = values if transpose or len(values) < values.shape[1] != len(header or ()) else values.T
            columns |= {f"{name}_{k + 1}": row for k, row in enumerate(rows)}
        else:
            columns[name] = values if values.ndim else values.item()
    lengths = {name: len(values) for name, values in columns.items() if np.ndim(values)}
    if len(set(lengths.values())) != 1 or (header and len(header) != len(columns)):
        raise DataError(
            f"{path} has the columns {listed([f'{name} ({count} long)' for name, count in lengths.items()], 12)}, "
            "which make no table, or not the one of header=. Choose one variable with sheet=.",
            "--sheet",
        )
    body = pd.DataFrame(columns)
    return Sheet(list(header or columns), body.set_axis(body.index + 1))
