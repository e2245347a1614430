"""The cells of a file as numbers, whichever decimal mark it was saved with."""

import datetime
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ioc_models.data.columns import EMPTY
from ioc_models.errors import DataError

_SPACED_THOUSANDS = re.compile(r"(?<=\d)[ \u00a0\u202f'’](?=\d{3}(?:\D|$))")


def _grouped(mark: str) -> str:
    return rf"[+-]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+"


def _cell(source: str, name: str, cells: pd.Series[str]) -> str:
    return f"{source}, row {cells.index[0]}, column {name!r}, holds {cells.iloc[0]!r}"


def _decimal_mark(texts: Mapping[str, pd.Series[str]], source: str, separator: str) -> str:
    """The mark that some cell shows to be the decimal one. A cell such as 1,234 shows nothing."""
    proof: dict[str, str] = {}
    doubt: dict[str, str] = {}
    for name, cells in texts.items():
        for mark, other in (".,", ",."):
            marked = cells[cells.str.contains(mark, regex=False)]
            grouped = marked.str.fullmatch(_grouped(mark))
            decimal = marked[
                ~grouped & marked.str.fullmatch(rf"[+-]?(?:\d*|{_grouped(other)})[{mark}]\d*(?:[eE][+-]?\d+)?")
            ]
            if len(decimal):
                proof.setdefault(mark, _cell(source, name, decimal))
            if grouped.any():
                doubt.setdefault(mark, _cell(source, name, marked[grouped]))
    remedy = 'Pass decimal="." or decimal="," to ioc.read.'
    if len(proof) == 2:
        raise DataError(f"{proof['.']}, but {proof[',']}. Use one decimal mark throughout the file.")
    if proof:
        return next(iter(proof))
    if "," in doubt and (separator != ";" or "." in doubt):
        raise DataError(f"{doubt[',']}, where the comma may mark decimals or thousands. {remedy}", "--decimal")
    whole = any(cells.str.fullmatch(r"[+-]?\d{3}").any() for cells in texts.values())
    if "." in doubt and separator == ";" and whole:
        raise DataError(f"{doubt['.']}, where the point may mark decimals or thousands. {remedy}", "--decimal")
    return "," if "," in doubt else "."


def parse_numbers(table: pd.DataFrame, source: str, separator: str, decimal: str | None) -> pd.DataFrame:
    """The table's index must be the file's row numbers."""
    texts, numbers = {}, {}
    for name in map(str, table.columns):
        column = table[name]
        if column.dtype.kind in "fiub":
            numbers[name] = column.astype(float)
            continue
        # A spreadsheet mixes real numbers with text, and only the text has a decimal mark.
        real = (
            column.map(lambda cell: isinstance(cell, int | float)).astype(bool)
            if column.dtype == object
            else column.isna()
        )
        numbers[name] = column.where(real).astype(object).astype(float)
        cells = column[~real].astype(str).str.strip().str.replace("−", "-")
        cells = cells.str.replace(_SPACED_THOUSANDS, "", regex=True)
        texts[name] = cells[~cells.str.lower().isin(EMPTY)]
    mark = decimal or _decimal_mark(texts, source, separator)
    other = "," if mark == "." else "."
    for name, cells in texts.items():
        plain = cells.where(
            ~cells.str.fullmatch(rf"{_grouped(other)}(?:[{mark}]\d*)?"), cells.str.replace(other, "", regex=False)
        )
        valid = plain.str.fullmatch(rf"[+-]?(?:\d+[{mark}]?\d*|[{mark}]\d+)(?:[eE][+-]?\d+)?")
        if not valid.all():
            raise DataError(
                f"{_cell(source, name, cells[~valid])}, which is not a finite number. Correct it, or leave it empty."
            )
        numbers[name].loc[cells.index] = plain.str.replace(mark, ".", regex=False).astype(object).astype(float)
    for name, column in numbers.items():
        if np.isinf(column).any():
            shown = _cell(source, name, column[np.isinf(column)].astype(str))
            raise DataError(f"{shown}, which is not a finite number. Correct it, or leave it empty.")
    return pd.DataFrame(numbers, index=table.index)


def clock_seconds(column: pd.Series[Any], unit: str, source: str) -> pd.Series[float] | None:
    """Times of day, stamps or durations, as text or as a spreadsheet's cells. None if they are plain numbers."""
    cells = column.dropna()
    if column.dtype.kind in "fiub" or not len(cells):
        return None
    if all(isinstance(cell, datetime.timedelta) for cell in cells):
        return pd.to_timedelta(cells).dt.total_seconds().reindex(column.index)
    texts = cells.astype(str).str.strip().str.replace(r"(?<=:\d\d),", ".", regex=True)
    if not texts.str.contains(":").any():
        return None
    parts = texts.str.extract(r"^(?:(.*?)[ T])??(?:(\d+):)?(\d+):(\d+(?:\.\d*)?)$")
    if parts[3].notna().all() and parts[0].nunique(dropna=False) == 1:
        hours, minutes, seconds = (parts[k].astype(float) for k in (1, 2, 3))
        period = 86400.0 if hours.notna().any() else 3600.0
        time = (3600 * hours.fillna(0) + 60 * minutes + seconds) * (60 if hours.isna().all() and unit[:1] == "h" else 1)
        return (time + period * (time.diff() < -0.9 * period).cumsum()).reindex(
            column.index
        )  # the clock has gone round
    stamps = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True)
    if stamps.isna().any():
        raise DataError(
            f"{_cell(source, 'time', texts[stamps.isna()])}. Give times in seconds, as mm:ss or as 2024-03-05 10:00:00."
        )
    return (stamps - stamps.min().floor("D")).dt.total_seconds().reindex(column.index)


def as_labels(column: pd.Series[Any], *, whole: bool) -> pd.Series[Any]:
    """Numbers where that loses nothing, so that a file and a DataFrame label alike. With `whole`, only integers."""
    if column.dtype.kind == "f":  # only empty rows may have made it so
        return column.astype(np.int64) if (column % 1 == 0).all() and column.abs().max() < 2**53 else column
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype):
        return column
    texts = pd.Series(column.dropna().unique()).astype(str)
    if column.notna().all() and texts.str.fullmatch(r"0|-?[1-9]\d{0,17}").all():
        return column.astype(np.int64)
    numbers = pd.to_numeric(texts.str.replace(r"^([+-]?\d+),(?!\d{3}$)", r"\1.", regex=True), errors="coerce")
    # 007, a barcode, and 1.10 beside 1.2 are names.
    padded = texts.str.fullmatch(r"\d+\.\d+0").any() and texts.str.partition(".")[2].str.len().nunique() > 1
    if whole or padded or numbers.isna().any() or not numbers.is_unique or texts.str.fullmatch(r"0\d+|\d{16,}").any():
        return column
    return column.astype(object).map(dict(zip(column.dropna().unique(), numbers))).astype(float)
