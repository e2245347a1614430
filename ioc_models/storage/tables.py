"""A table as plain data and arrays, with every column's type."""

import datetime
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

from ioc_models.errors import DataError


def _stamp(text: str, zone: str | None) -> pd.Timestamp:
    return pd.Timestamp(text).tz_convert(zone) if zone else pd.Timestamp(text)


def _cells(values: Any) -> list[Any]:
    return [cell_to_plain(value) for value in values]


def _read(cells: list[Any]) -> list[Any]:
    return [cell_from_plain(cell) for cell in cells]


# By name: the type, its parts, and the value from those. A subclass stands before its base.
_CELLS: dict[str, tuple[type, Callable[[Any], list[Any]], Callable[..., Any]]] = {
    "NA": (type(pd.NA), lambda _: [], lambda: pd.NA),
    "NaT": (type(pd.NaT), lambda _: [], lambda: pd.NaT),
    "timestamp": (pd.Timestamp, lambda v: [v.isoformat(), v.tz and str(v.tz)], _stamp),
    "datetime": (datetime.datetime, lambda v: [v.isoformat()], datetime.datetime.fromisoformat),
    "date": (datetime.date, lambda v: [v.isoformat()], datetime.date.fromisoformat),
    "time": (datetime.time, lambda v: [v.isoformat()], datetime.time.fromisoformat),
    "duration": (datetime.timedelta, lambda v: [str(pd.Timedelta(v))], pd.Timedelta),
    "period": (pd.Period, lambda v: [v.ordinal, v.freqstr], lambda k, freq: pd.Period(ordinal=k, freq=freq)),
    "interval": (
        pd.Interval,
        lambda v: _cells([v.left, v.right, v.closed]),
        lambda *parts: pd.Interval(*_read([*parts])),
    ),
    "decimal": (Decimal, lambda v: [str(v)], Decimal),
    "complex": (complex, lambda v: [v.real, v.imag], complex),
    "bytes": (bytes, lambda v: [v.hex()], bytes.fromhex),
    "path": (Path, lambda v: [str(v)], Path),
    "uuid": (UUID, lambda v: [str(v)], UUID),
    "tuple": (tuple, _cells, lambda *parts: tuple(_read([*parts]))),
    "list": (list, _cells, lambda *parts: _read([*parts])),
}


def cell_to_plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = pd.Index([value])[0] if value.dtype.kind in "mM" else value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    for name, (kind, parts, _) in _CELLS.items():
        if isinstance(value, kind):
            return [name, *parts(value)]
    raise TypeError(f"it holds a {type(value).__name__}")


def cell_from_plain(cell: Any) -> Any:
    return _CELLS[cell[0]][2](*cell[1:]) if isinstance(cell, list) else cell


def _column_to_plain(column: pd.Series[Any] | pd.Index[Any]) -> dict[str, Any]:
    dtype, values = column.dtype, column.array
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return {"values": column.to_numpy()}
    if isinstance(values, pd.Categorical):
        return {"codes": values.codes, "categories": _column_to_plain(values.categories), "ordered": values.ordered}
    if isinstance(dtype, pd.DatetimeTZDtype):
        return {"utc": pd.DatetimeIndex(column).tz_convert(None).to_numpy(), "zone": str(dtype.tz)}
    if isinstance(dtype, pd.SparseDtype):
        return {"dense": _column_to_plain(pd.Series(np.asarray(column))), "fill": cell_to_plain(dtype.fill_value)}
    return {"cells": _cells(column.tolist()), "dtype": str(dtype)}


def _column_from_plain(content: dict[str, Any]) -> pd.Series[Any]:
    if "values" in content:
        return pd.Series(content["values"])
    if "codes" in content:
        categories = _as_index(_column_from_plain(content["categories"]))
        return pd.Series(pd.Categorical.from_codes(content["codes"], categories, content["ordered"]))
    if "dense" in content:
        dense = _column_from_plain(content["dense"]).to_numpy()
        return pd.Series(pd.arrays.SparseArray(dense, fill_value=cell_from_plain(content["fill"])))
    if "utc" in content:
        return pd.Series(pd.DatetimeIndex(content["utc"], tz="UTC").tz_convert(content["zone"]))
    return pd.Series(_read(content["cells"]), dtype=content["dtype"])


def _as_index(column: pd.Series[Any]) -> pd.Index[Any]:
    return pd.Index(column, dtype=column.dtype, tupleize_cols=False)


def _checked(column: pd.Series[Any] | pd.Index[Any], where: str) -> dict[str, Any]:
    """A column is read back before it is saved, so that whatever saves also loads."""
    try:
        content = _column_to_plain(column)
        _column_from_plain(content)
    except (TypeError, ValueError, KeyError, NotImplementedError) as error:
        raise DataError(
            f"{where} cannot be saved: {error}. Turn it into text with .astype(str), or drop it, and fit again."
        ) from None
    return content


def _axis_to_plain(axis: pd.Index[Any], where: str) -> dict[str, Any]:
    names = _checked(pd.Series(axis.names, dtype=object), where)["cells"]
    if isinstance(axis, pd.RangeIndex):
        return {"range": [axis.start, axis.stop, axis.step], "names": names}
    levels = [_checked(axis.get_level_values(k), where) for k in range(axis.nlevels)]
    return {"levels": levels, "names": names, "multiple": isinstance(axis, pd.MultiIndex)}


def _axis_from_plain(content: dict[str, Any]) -> pd.Index[Any]:
    names = _read(content["names"])
    if "range" in content:
        return pd.RangeIndex.from_range(range(*content["range"]), name=names[0])
    levels = [_as_index(_column_from_plain(level)) for level in content["levels"]]
    return (pd.MultiIndex.from_arrays(levels) if content["multiple"] else levels[0]).set_names(names)


def table_to_plain(table: pd.DataFrame) -> dict[str, Any]:
    return {
        "index": _axis_to_plain(table.index, "The table's index"),
        "header": _axis_to_plain(table.columns, "The table's header"),
        "columns": [_checked(column, f"The column {name!r}") for name, column in table.items()],
    }


def table_from_plain(content: dict[str, Any]) -> pd.DataFrame:
    table = pd.DataFrame(dict(enumerate(map(_column_from_plain, content["columns"]))))
    return table.set_axis(_axis_from_plain(content["index"])).set_axis(_axis_from_plain(content["header"]), axis=1)
