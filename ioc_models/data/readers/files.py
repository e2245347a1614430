"""Reading a laboratory's files into one table with the model's names and units."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ioc_models import caps
from ioc_models.data.columns import find_columns
from ioc_models.data.frames import Data, FilePath
from ioc_models.data.readers.binary import read_c3d, read_mat
from ioc_models.data.readers.cells import as_labels
from ioc_models.data.readers.joining import concatenated, expanded, joined_labels, labels_in, merged, paired
from ioc_models.data.readers.opensim import read_trc, require_complete
from ioc_models.data.readers.rows import parts_of
from ioc_models.data.readers.sheets import Sheet, decoded, read_text, read_workbook, transposed
from ioc_models.data.readers.tables import Request, in_common_units, require_mapped, table_of_sheet
from ioc_models.data.recording import sorted_by_time
from ioc_models.declaration.model import Model
from ioc_models.declaration.record import GIVENS
from ioc_models.errors import DataError, listed

_UNSUPPORTED = (
    ".h5",
    ".hdf5",
    ".npy",
    ".npz",
    ".parquet",
    ".pkl",
    ".json",
    ".xml",
    ".osim",
    ".bvh",
    ".zip",
    ".gz",
    ".pdf",
)


@dataclass(frozen=True)
class _Layout:
    sheet: str | None
    header: Sequence[str] | None
    encoding: str | None
    transpose: bool


def _sheets(path: Path, request: Request, layout: _Layout) -> list[Sheet]:
    names, suffix = [*request.numeric, *request.labels, *request.columns], path.suffix.lower()
    try:
        if path.stat().st_size > caps.FILE_BYTES:
            raise DataError(f"{path} is larger than the limit of {caps.FILE_BYTES // 2**20:,} MB. Split it.")
        if suffix in _UNSUPPORTED:
            raise DataError(f"{path}: the format {suffix} is not supported. Export it as CSV, or pass a DataFrame.")
        if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
            return [read_workbook(path, names, layout.sheet, layout.header, layout.transpose)]
        if suffix == ".mat":
            return [read_mat(path, layout.header, layout.sheet, layout.transpose)]
        if suffix == ".c3d":
            return read_c3d(path)
        text = decoded(path, layout.encoding)
    except UnicodeError as error:
        raise DataError(f"{path} is not {layout.encoding} text ({error}). Leave out encoding=.", "--encoding") from None
    except (OSError, LookupError) as error:
        raise DataError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None
    if suffix == ".trc":
        return [read_trc(path, text)]
    as_text = request.labels + [old for old, new in request.columns.items() if new in request.labels]
    as_text += names if request.decimal == "," else []
    return [read_text(path, transposed(text) if layout.transpose else text, names, as_text, layout.header)]


def _listed_names(names: str | Sequence[str]) -> list[str]:
    if not isinstance(names, Iterable):
        raise DataError(f"This option takes the names of columns, as in degrees=['elbow'], not {names!r}.")
    return [names] if isinstance(names, str) else list(names)


def _request(
    model: Model | Sequence[str],
    keys: list[str],
    angles: list[str],
    factors: dict[str, float],
    columns: Mapping[str, str],
    decimal: str | None,
) -> Request:
    if decimal not in (None, ".", ","):
        raise DataError(f'decimal must be "." or ",", not {decimal!r}.')
    labels, givens, rates = ["trial", *keys], set[str](), dict[str, str]()
    if isinstance(model, Model):
        declaration = model.declaration()
        names, givens, rates = (
            declaration.names,
            {s.name for s in declaration.of_kind(*GIVENS)},
            declaration.rate_columns,
        )
        labels, angles = labels + [s.per for s in declaration.symbols if s.per], [*angles, *declaration.angles]
    else:
        names = _listed_names(model)
    angular = dict.fromkeys(angles, True)
    for _ in range(caps.DERIVATIVE_ORDER):
        angular = {rates[name]: False for name in angular if name in rates} | angular
    numeric = [
        name
        for name in dict.fromkeys([*names, *factors, *angles])
        if name != "trial" and (name not in labels or name in factors or name in givens)
    ]
    return Request(
        numeric, [name for name in dict.fromkeys(labels) if name not in numeric], angular, columns, factors, decimal
    )


def _groups(paths: FilePath | Sequence[Any]) -> tuple[list[list[Path]], bool]:
    """The files by trial, and whether the caller grouped them so."""
    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    nested = any(isinstance(entry, list | tuple) for entry in given)
    groups = [
        [file for path in (entry if isinstance(entry, list | tuple) else [entry]) for file in expanded(path)]
        for entry in given
    ]
    files = [file.resolve() for group in groups for file in group]
    if len(set(files)) < len(files) or not (groups and all(groups)):
        raise DataError("Give at least one file, and none of them twice.")
    return groups if nested else [[file] for group in groups for file in group], nested


def _with_trials(frame: pd.DataFrame, keys: list[str], rate: float | None, source: str) -> pd.DataFrame:
    if lacking := [repr(key) for key in keys if key not in frame.columns]:
        raise DataError(
            f"{source} has no column {listed(lacking)} to identify trials. It has {listed(list(frame), 12)}.", "--trial"
        )
    if keys:
        frame = frame.assign(trial=frame[keys[0]] if len(keys) == 1 else joined_labels([frame[key] for key in keys]))
    if rate is not None:
        if "time" in frame or not (isinstance(rate, Real) and 0 < rate < np.inf):
            raise DataError(
                f"rate= takes the samples per second of a file without times. Check it, and {source}.", "--rate"
            )
        frame = frame.assign(
            time=(frame.groupby("trial").cumcount() if "trial" in frame else np.arange(len(frame))) / rate
        )
    return frame


def read(
    paths: Data,
    model: Model | Sequence[str],
    *,
    columns: Mapping[str, str] | None = None,
    trial: str | Sequence[str] = (),
    labels: str | None = None,
    degrees: str | Sequence[str] = (),
    radians: str | Sequence[str] = (),
    angles: str | Sequence[str] = (),
    scale: Mapping[str, float] | None = None,
    rate: float | None = None,
    sheet: str | None = None,
    header: Sequence[str] | None = None,
    transpose: bool = False,
    decimal: str | None = None,
    encoding: str | None = None,
    check: bool = False,
) -> pd.DataFrame:
    """Read text, Excel, OpenSim, .trc, .c3d or .mat files, for a model or a list of column names.

    `columns` maps the file's names to the model's, and the other options use the model's. `trial` names the columns
    that together identify a trial. `labels` takes more columns from each path, as in "{subject}/{condition}_*".
    `degrees` are converted to radians, `radians` are kept, `angles` follow the file's own statement, and `scale`
    multiplies. `rate` stands in for a time column, and `transpose` reads one row for each signal.
    With `check`, times and givens must be fit for use as they are, and a fault is named by the file's own row.
    """
    factors = dict.fromkeys(_listed_names(radians), 1.0) | dict.fromkeys(_listed_names(degrees), np.pi / 180)
    factors |= {name: factor * factors.get(name, 1.0) for name, factor in (scale or {}).items()}
    keys = _listed_names(trial)
    request = _request(model, keys, _listed_names(angles), factors, columns or {}, decimal)
    if isinstance(paths, pd.DataFrame):
        groups, nested = [[Path("The table")]], True
        sheets = {groups[0][0]: [Sheet([str(name) for name in paths.columns], paths.reset_index(drop=True))]}
    else:
        groups, nested = _groups(paths)
        sheets = {
            path: _sheets(path, request, _Layout(sheet, header, encoding, transpose))
            for group in groups
            for path in group
        }
    frames = _frames(sheets, request)
    givens = {s.name for s in model.declaration().of_kind("given")} if isinstance(model, Model) else set()
    signals, timed = set(request.numeric) - {"time", *givens}, "time" in request.numeric
    if timed and not nested:
        groups = paired(
            {
                path: frozenset(signals.intersection(str(name) for frame in own for name in frame))
                for path, own in frames.items()
            }
        )
    parts = []
    for group in groups:
        require_mapped([each for path in group for each in sheets[path]], request, str(group[0]))
        tables = [
            (frame.assign(**labels_in(path, labels)) if labels else frame, str(path))
            for path in group
            for frame in frames[path]
        ]
        parts.append(
            merged(
                [_with_trials(frame, keys, rate, source) for frame, source in tables],
                [source for _, source in tables],
                signals,
            )
        )
    table = parts[0] if len(parts) == 1 else concatenated([group[0] for group in groups], parts, timed or bool(rate))
    if check:
        _check_rows(
            table, [str(group[0]) for group, part in zip(groups, parts) for _ in range(len(part))], givens, timed
        )
    if labels:
        table = table.assign(**{name: as_labels(table[name], whole=True) for name in labels_in(groups[0][0], labels)})
    return table.reset_index(drop=True)


def _frames(sheets: Mapping[Path, list[Sheet]], request: Request) -> dict[Path, list[pd.DataFrame]]:
    """A table for each sheet of each file. A sheet that holds none of the names is kept only if there is no other."""
    parts = {
        path: [[table_of_sheet(part, request, str(path)) for part in parts_of(sheet)] for sheet in own]
        for path, own in sheets.items()
    }
    converted = iter(in_common_units([table for own in parts.values() for each in own for table in each], request))
    frames: dict[Path, list[pd.DataFrame]] = {}
    for path, own in parts.items():
        whole = [pd.concat([next(converted) for _ in each]) for each in own]
        require_complete(sheets[path][0].preamble, len(sheets[path][0].body.dropna(how="all")), str(path))
        frames[path] = [frame for frame in whole if set(request.numeric).intersection(frame) - {"time"}] or whole[:1]
    return frames


def _check_rows(table: pd.DataFrame, sources: list[str], givens: set[str], timed: bool) -> None:
    table = table.set_axis([f"{row} of {source}" for row, source in zip(table.index, sources)])
    if timed and "time" in table:
        sorted_by_time(table, find_columns(table.columns, ["trial", "time"]))
    for name in () if timed else givens.intersection(table.columns):
        if table[name].isna().any():
            raise DataError(
                f"The given {name!r} is empty in row {table[name].isna().idxmax()}. Fill it in, or drop that row."
            )
