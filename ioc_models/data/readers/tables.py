"""A sheet as a table with the model's names, and numbers in the model's units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ioc_models.data.columns import find_columns
from ioc_models.data.readers.cells import as_labels, clock_seconds, parse_numbers
from ioc_models.data.readers.opensim import flagged_factor, in_degrees
from ioc_models.data.readers.rows import data_rows
from ioc_models.data.readers.sheets import Sheet, without_unit
from ioc_models.data.readers.units import is_angular, to_common, to_seconds, to_standard
from ioc_models.errors import DataError, listed


@dataclass(frozen=True)
class Request:
    """`angles` are true for an angle, and false for a rate of one."""

    numeric: list[str]
    labels: list[str]
    angles: Mapping[str, bool]
    columns: Mapping[str, str]
    factors: Mapping[str, float]
    decimal: str | None


@dataclass(frozen=True, eq=False)
class Table:
    """Its index holds the file's own row numbers, and `units` those of its numeric columns."""

    source: str
    frame: pd.DataFrame
    units: dict[str, str]
    in_degrees: bool | None


def _located(header: Sequence[str], names: Sequence[str], source: str) -> dict[str, int]:
    """A heading may have a unit after its name."""
    found = find_columns(header, names, source)
    bare = ["" if k in found.values() else without_unit(heading)[0] for k, heading in enumerate(header)]
    return found | find_columns(bare, [name for name in names if name not in found], source)


def require_mapped(sheets: Sequence[Sheet], request: Request, source: str) -> None:
    found = {name for sheet in sheets for name in _located(sheet.header, list(request.columns), source)}
    if lacking := [repr(name) for name in request.columns if name not in found]:
        message = (
            f"{source} has no column {listed(lacking)}, which columns= names. It has {listed(sheets[0].header, 12)}."
        )
        raise DataError(message, "--column")


def _named(sheet: Sheet, request: Request, source: str) -> tuple[pd.DataFrame, dict[str, str]]:
    """The body under the model's names, and the units that the header states."""
    header = list(sheet.header)
    for name, position in _located(header, list(request.columns), source).items():
        header[position] = request.columns[name]
    names = request.numeric + request.labels
    found = _located(header, names, source)
    for name in (name for name in names if name not in found and {f"{name}_x (m)", f"{name}_z (m)"} <= set(header)):
        raise DataError(f"In {source}, {name!r} is a marker. Read its coordinates {name}_x, {name}_y and {name}_z.")
    units = {name: without_unit(sheet.header[position])[1] for name, position in found.items()}
    for name, position in found.items():
        header[position] = name
    header = [heading or f"column {k + 1}" for k, heading in enumerate(header)]
    header = [f"{heading}.{k + 1}" if heading in header[:k] else heading for k, heading in enumerate(header)]
    body = sheet.body.set_axis(header, axis=1)
    unnamed = [name for name, heading in zip(header, sheet.header) if not heading and body[name].isna().all()]
    return body.drop(columns=unnamed), units


def table_of_sheet(sheet: Sheet, request: Request, source: str) -> Table:
    body, units = _named(sheet, request, source)
    numeric = [name for name in request.numeric if name in body.columns]
    body = data_rows(body, numeric, units, source)
    if not len(body):
        raise DataError(f"{source} has a header but no rows: the table is empty.")
    if "time" in numeric and (seconds := clock_seconds(body["time"], units["time"], source)) is not None:
        body, units["time"] = body.assign(time=seconds), "s"
    columns = {
        str(name): column
        for name, column in parse_numbers(body[numeric], source, sheet.separator, request.decimal).items()
    }
    for name in body.columns.difference(numeric):
        if name in request.labels and body[name].isna().any():
            raise DataError(f"{source}, row {body[name].isna().idxmax()}, column {name!r}, is empty. Label every row.")
        columns[name] = as_labels(body[name], whole=name in request.labels)
    frame = body.assign(**columns)
    if "endheader" in sheet.preamble and "time" in numeric and len(frame) > 1 and not frame["time"].diff().iloc[-1]:
        frame = frame.iloc[:-1]  # OpenSim's tools write their last step twice
    return Table(source, frame, {name: units[name] for name in numeric}, in_degrees(sheet.preamble, Path(source)))


def _factor(table: Table, name: str, request: Request) -> float:
    unit, time_unit = table.units[name], "" if "time" in request.factors else table.units.get("time", "")
    if name in request.factors:
        return request.factors[name]
    if name == "time":
        return to_seconds(unit, table.source)
    if table.in_degrees is None or unit:
        return to_standard(unit, time_unit)
    angles = {angle: plain for angle, plain in request.angles.items() if angle in table.units}
    return flagged_factor(table.frame[name], table.in_degrees, angles, table.source)


def in_common_units(tables: Sequence[Table], request: Request) -> list[pd.DataFrame]:
    if lacking := [repr(name) for name in request.factors if not any(name in table.units for table in tables)]:
        first = tables[0]
        raise DataError(
            f"{first.source} has no column {listed(lacking)} to convert. It has {listed(list(first.frame), 12)}."
        )
    factors = [{name: _factor(table, name, request) for name in table.units} for table in tables]
    for name in request.numeric:
        stated = {
            f"{table.source}, row {table.frame.index[0]}": (table.units[name], own)
            for table, own in zip(tables, factors)
            if table.units.get(name)
        }
        if name not in request.factors and (name == "time" or any(is_angular(unit) for unit, _ in stated.values())):
            continue
        common = to_common(name, {source: unit for source, (unit, _) in stated.items()})
        if name in request.factors and len(set(common.values())) > 1:
            raise DataError(
                f"The unit of {name!r} differs between files, so no one factor suits it. Read it without one."
            )
        for source, (_, own) in stated.items() if len(set(common.values())) > 1 else ():
            own[name] = common[source]
    return [
        table.frame.assign(**{name: table.frame[name] * factor for name, factor in own.items()})
        for table, own in zip(tables, factors)
    ]
