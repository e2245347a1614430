"""Tells a table's recordings from the other rows that people put in it."""

import re

import numpy as np
import pandas as pd

from ioc_models.data.columns import loosely
from ioc_models.data.sheets import Sheet
from ioc_models.errors import DataError

_SUMMARY = re.compile(r"(?i)\s*(grand )?(totals?|sum|mean|average|median|sd|std)\s*:?\s*")


def data_rows(body: pd.DataFrame, sheet: Sheet, numeric: list[str], units: dict[str, str], source: str) -> pd.DataFrame:
    """Without empty rows, repeated headers, a row of units, and notes below the table."""
    texts = [name for name in body.columns if body[name].dtype.kind == "O"]
    body = body.assign(
        **{str(n): body[n].map(lambda c: (c.strip() or np.nan) if isinstance(c, str) else c) for n in texts}
    )
    body = body.dropna(how="all")
    if numeric and set(numeric) <= set(texts) and len(body):
        headings = {loosely(heading) for heading in sheet.header}
        repeated = body[numeric].map(lambda cell: isinstance(cell, str) and loosely(cell) in headings).all(axis=1)
        body = body[~repeated]
    if len(body) > 1:
        first = body[numeric].iloc[0].dropna()
        if len(first) > 1 and all(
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
