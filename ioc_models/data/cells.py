"""The cells of a file as numbers, whichever decimal mark it was saved with."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from ioc_models.data.columns import EMPTY
from ioc_models.errors import DataError

_SPACED_THOUSANDS = re.compile(r"(?<=\d)[ \u00a0\u202f'’](?=\d{3}(?:\D|$))")


def _grouped(mark: str) -> str:
    return rf"[+-]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+"


def _cell(source: str, name: str, cells: "pd.Series[str]") -> str:
    return f"{source}, row {cells.index[0]}, column {name!r}, holds {cells.iloc[0]!r}"


def _decimal_mark(texts: Mapping[str, "pd.Series[str]"], source: str, separator: str) -> str:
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
        raise DataError(f"{doubt[',']}, where the comma may mark decimals or thousands. {remedy}")
    whole = any(cells.str.fullmatch(r"[+-]?\d{3}").any() for cells in texts.values())
    if "." in doubt and separator == ";" and whole:
        raise DataError(f"{doubt['.']}, where the point may mark decimals or thousands. {remedy}")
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
