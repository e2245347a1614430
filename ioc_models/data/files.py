"""Reading a laboratory's files into one table with the model's names and units."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ioc_models import caps
from ioc_models.data.cells import parse_numbers
from ioc_models.data.columns import find_columns
from ioc_models.data.frames import Data
from ioc_models.data.rows import data_rows
from ioc_models.data.sheets import Sheet, read_text, read_workbook, without_unit
from ioc_models.declaration.model import Model
from ioc_models.declaration.record import GIVENS
from ioc_models.errors import DataError, listed

_DEGREES = ("deg", "degree", "degrees", "°")


@dataclass(frozen=True)
class _Request:
    numeric: list[str]
    labels: list[str]
    angles: list[str]
    columns: Mapping[str, str] = field(default_factory=dict)
    factors: Mapping[str, float] = field(default_factory=dict)


def _named(sheet: Sheet, request: _Request, source: str) -> tuple[pd.DataFrame, dict[str, str]]:
    """The body under the model's names, and the units that the header states."""
    header = list(sheet.header)
    mapped = find_columns(header, list(request.columns), source)
    lacking = [repr(name) for name in request.columns if name not in mapped]
    if lacking:
        raise DataError(f"{source} has no column {listed(lacking)}, which columns= names. It has {listed(header, 12)}.")
    for name, position in mapped.items():
        header[position] = request.columns[name]
    names = request.numeric + request.labels
    found = find_columns(header, names, source)
    bare = ["" if k in found.values() else without_unit(heading)[0] for k, heading in enumerate(header)]
    found |= find_columns(bare, [name for name in names if name not in found], source)
    units = {name: without_unit(sheet.header[position])[1] for name, position in found.items()}
    for name, position in found.items():
        header[position] = name
    header = [heading or f"column {k + 1}" for k, heading in enumerate(header)]
    header = [f"{heading}.{k + 1}" if heading in header[:k] else heading for k, heading in enumerate(header)]
    body = sheet.body.set_axis(header, axis=1)
    unnamed = [name for name, heading in zip(header, sheet.header) if not heading and body[name].isna().all()]
    return body.drop(columns=unnamed), units


def _factor(
    name: str, values: "pd.Series[float]", unit: str, in_degrees: bool | None, request: _Request, source: str
) -> float:
    if name in request.factors:
        return request.factors[name]
    largest, angle = values.abs().max(), name in request.angles
    choose = f"Say which is right, with degrees=[{name!r}] or radians=[{name!r}] in ioc.read."
    if angle and in_degrees is not None and largest > 0 and in_degrees != (largest > 2 * np.pi + 0.1):
        row, flag = values.abs().idxmax(), "yes" if in_degrees else "no"
        raise DataError(
            f"{source} says inDegrees={flag}, but the angle {name!r} reaches {largest:g} (row {row}). {choose}"
        )
    if angle and (in_degrees or unit.lower() in _DEGREES):
        return np.pi / 180
    if (in_degrees and name != "time" and largest > 2 * np.pi + 0.1) or unit.lower().split("/")[0] in _DEGREES:
        raise DataError(
            f"{source} gives angles in degrees, and the column {name!r} may be one. "
            f"Pass degrees=[{name!r}] to ioc.read "
            f"to convert it to radians, or scale={{{name!r}: 1}} to keep it."
        )
    if name == "time" and unit.lower() in ("ms", "msec"):
        raise DataError(f"{source} gives 'time' in {unit}. Pass scale={{'time': 0.001}} to ioc.read, or 1 to keep it.")
    return 1.0


def _as_labels(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Whole numbers where that loses nothing, so that a file and a DataFrame label alike."""
    text = column.astype(str).str.removesuffix(".0")
    return text.astype(np.int64) if column.notna().all() and text.str.fullmatch(r"0|-?[1-9]\d{0,17}").all() else column


def _opened(
    path: Path, request: _Request, sheet: str | None, header: Sequence[str] | None, decimal: str | None, encoding: str
) -> Sheet:
    names = [*request.numeric, *request.labels, *request.columns]
    try:
        if path.stat().st_size > caps.FILE_BYTES:
            raise DataError(f"{path} is larger than the limit of {caps.FILE_BYTES // 2**20:,} MB. Split it.")
        if path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods"):
            return read_workbook(path, names, sheet, header)
        as_text = request.labels + [old for old, new in request.columns.items() if new in request.labels]
        return read_text(path, names, as_text + (names if decimal == "," else []), header, encoding)
    except UnicodeError as error:
        raise DataError(
            f"{path} is not {encoding} text ({error}). Save it as UTF-8, or pass its encoding to ioc.read, "
            'such as encoding="cp1252" for a Western European Excel, or "utf-16".'
        ) from None
    except (OSError, LookupError) as error:
        raise DataError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def _converted(found: Sheet, source: str, request: _Request, decimal: str | None) -> pd.DataFrame:
    body, units = _named(found, request, source)
    numeric = [name for name in request.numeric if name in body.columns]
    body = data_rows(body, found, numeric, units, source)
    if not len(body):
        raise DataError(f"{source} has a header but no rows: the table is empty.")
    unknown = [repr(name) for name in request.factors if name not in numeric]
    if unknown:
        raise DataError(
            f"{source} has no column {listed(unknown)} to convert. It has {listed(list(body.columns), 12)}."
        )
    numbers = parse_numbers(body[numeric], source, found.separator, decimal)
    columns = {
        name: numbers[name] * _factor(name, numbers[name], units[name], found.in_degrees, request, source)
        for name in numeric
    }
    for name in (name for name in request.labels if name in body.columns):
        if body[name].isna().any():
            raise DataError(f"{source}, row {body[name].isna().idxmax()}, column {name!r}, is empty. Label every row.")
        columns[name] = _as_labels(body[name])
    for name in body.columns.difference(list(columns)):
        if body[name].dtype.kind == "f" and (body[name] % 1 == 0).all() and body[name].abs().max() < 2**53:
            columns[name] = body[name].astype(np.int64)  # only the empty rows had made them floats
    return body.assign(**columns)


def _listed_names(names: str | Sequence[str]) -> list[str]:
    if not isinstance(names, Iterable):
        raise DataError(f"This option takes the names of columns, as in degrees=['elbow'], not {names!r}.")
    return [names] if isinstance(names, str) else list(names)


def read(
    paths: Data,
    model: Model | Sequence[str],
    *,
    columns: Mapping[str, str] | None = None,
    trial: str | Sequence[str] = (),
    degrees: str | Sequence[str] = (),
    radians: str | Sequence[str] = (),
    angles: str | Sequence[str] = (),
    scale: Mapping[str, float] | None = None,
    sheet: str | None = None,
    header: Sequence[str] | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> pd.DataFrame:
    """Read CSV, TSV, text columns, Excel, or OpenSim .mot and .sto files, for a model or a list of column names.

    `columns` maps the file's names to the model's, and the other options use the model's. `trial` names the columns
    that together identify a trial. `degrees` are converted to radians, `radians` are kept, `angles` follow the file's
    own statement, and `scale` multiplies. With several files, each holds trials of its own.
    """
    given = [] if isinstance(paths, pd.DataFrame) else [paths] if isinstance(paths, str | os.PathLike) else paths
    files = [Path(path) for path in given]
    if len({path.resolve() for path in files}) < len(files) or not (files or isinstance(paths, pd.DataFrame)):
        raise DataError("Give at least one file, and none of them twice.")
    if decimal not in (None, ".", ","):
        raise DataError(f'decimal must be "." or ",", not {decimal!r}.')
    keys, declared_angles = _listed_names(trial), _listed_names(angles)
    if isinstance(model, Model):
        declaration = model.declaration()
        names, timed = declaration.names, declaration.transcription is not None
        keys_and_groups = [*keys, *(symbol.per for symbol in declaration.symbols if symbol.per)]
        declared_angles += declaration.angles
    else:
        names, timed, keys_and_groups = _listed_names(model), "time" in model, keys
    factors = dict.fromkeys(_listed_names(radians), 1.0) | dict.fromkeys(_listed_names(degrees), np.pi / 180)
    factors |= {name: factor * factors.get(name, 1.0) for name, factor in (scale or {}).items()}
    labels = list(dict.fromkeys(["trial", *keys_and_groups]))
    numeric = [
        name
        for name in dict.fromkeys([*names, *factors, *declared_angles])
        if name not in labels[:1] and (name not in labels or name in factors or _is_given(model, name))
    ]
    request = _Request(
        numeric, [name for name in labels if name not in numeric], declared_angles, columns or {}, factors
    )
    sheets = {str(path): _opened(path, request, sheet, header, decimal, encoding) for path in files}
    if isinstance(paths, pd.DataFrame):
        sheets["The table"] = Sheet([str(name) for name in paths.columns], paths.reset_index(drop=True))
    frames = [_converted(found, source, request, decimal) for source, found in sheets.items()]
    for source, frame in zip(sheets, frames):
        lacking = [repr(key) for key in keys if key not in frame.columns]
        if lacking:
            raise DataError(
                f"{source} has no column {listed(lacking)} to identify trials. It has {listed(list(frame), 12)}."
            )
        if keys:
            frame["trial"] = frame[keys[0]] if len(keys) == 1 else _joined([frame[key] for key in keys])
    return frames[0].reset_index(drop=True) if len(frames) == 1 else _concatenated(files, frames, timed)


def _is_given(model: Model | Sequence[str], name: str) -> bool:
    return isinstance(model, Model) and any(symbol.name == name for symbol in model.declaration().of_kind(*GIVENS))


def _joined(parts: "Sequence[pd.Series[Any]]") -> "pd.Series[str]":
    first, *rest = (part.astype(str).str.replace("/", "\\/", regex=False) for part in parts)
    return first.str.cat(pd.concat(rest, axis=1), sep="/")


def _concatenated(files: list[Path], frames: list[pd.DataFrame], timed: bool) -> pd.DataFrame:
    stems = [path.stem for path in files]
    stems = stems if len(set(stems)) == len(stems) else [str(path) for path in files]
    labels = [label for frame in frames if "trial" in frame for label in frame["trial"].astype(str).unique()]
    distinct = all("trial" in frame for frame in frames) and len(set(labels)) == len(labels)
    for stem, frame in zip(stems, frames):
        if "trial" in frame and not distinct:
            frame["trial"] = _joined([pd.Series(stem, frame.index), frame["trial"]])
        elif timed and not distinct:
            frame["trial"] = stem
        if "file" not in frame:
            frame["file"] = stem
    return pd.concat(frames, ignore_index=True)
