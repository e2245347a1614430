"""Tells a table's recordings from the other rows that people put in it."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from ioc_models.data.columns import loosely
from ioc_models.data.readers.sheets import Sheet, without_unit
from ioc_models.errors import DataError

_SUMMARY = re.compile(r"(?i)\s*(grand )?(totals?|sum|mean|average|median|sd|std)\s*:?\s*")


def parts_of(sheet: Sheet) -> list[Sheet]:
    """Exports that were pasted together each have their own header, perhaps in another order or in other units."""
    body, known = sheet.body, {loosely(without_unit(heading)[0]) for heading in sheet.header}
    named = body.iloc[:, [k for k, heading in enumerate(sheet.header) if heading]]
    if not named.size or any(dtype.kind != "O" for dtype in named.dtypes):
        return [sheet]
    rows = np.arange(len(body))
    for k in range(named.shape[1]):
        cells = named.iloc[rows, k]
        rows = rows[cells.isin([c for c in cells.dropna().unique() if loosely(without_unit(str(c))[0]) in known])]
    parts, header, first = [], sheet.header, 0
    kept = ~np.isin(np.arange(len(body)), rows)
    for row in rows:
        if (other := [str(cell).strip() for cell in body.iloc[row].fillna("")]) != header:
            parts.append(replace(sheet, header=header, body=body.iloc[first:row][kept[first:row]]))
            header, first = other, int(row)
    return [*parts, replace(sheet, header=header, body=body.iloc[first:][kept[first:]])]


def data_rows(body: pd.DataFrame, numeric: list[str], units: dict[str, str], source: str) -> pd.DataFrame:
    """Without empty rows, a row of units, and notes below the table."""
    texts = [name for name in body.columns if body[name].dtype.kind == "O"]
    body = body.assign(
        **{str(n): body[n].map(lambda c: (c.strip() or np.nan) if isinstance(c, str) else c) for n in texts}
    )
    body = body.dropna(how="all")
    if len(body) > 1:
        first = body[numeric].iloc[0].dropna()
        if (len(first) > 1 or list(first.index) == ["time"]) and all(
            isinstance(cell, str) and not re.match(r"(?i)[-+−]?([\d.,]|inf)|na", cell) for cell in first
        ):
            units |= {str(name): cell.strip("()[]") for name, cell in first.items()}
            body = body.iloc[1:]
    while (
        len(body) > 1
        and body.shape[1] > 1
        and body.iloc[-1, 1:].isna().all()
        and re.search(r"[^\W\d_]{3}|^\D+$", str(body.iloc[-1, 0]))
    ):
        body = body.iloc[:-1]
    for row, cells in body.tail(3).iterrows():
        for name, cell in cells.items():
            if isinstance(cell, str) and _SUMMARY.fullmatch(cell) and (body[name] == cell).sum() == 1:
                raise DataError(
                    f"{source}, row {row}, column {name!r}, says {cell!r}: a summary, not a recording. Delete that row."
                )
    return body
