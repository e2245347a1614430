"""Finds the table in a text file or a workbook, by the names that its header row must hold."""

import csv
import io
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from ioc_models import caps
from ioc_models.data.columns import loosely
from ioc_models.errors import DataError, listed

_HEADER_ROWS = 1000
_SEPARATORS = ("\t", ";", ",", "|", " ")
_UNIT = re.compile(r"(.+?)\s*[(\[]([^\d()\[\]][^()\[\]]*)[)\]]")


@dataclass(frozen=True, eq=False)
class Sheet:
    """`body` has one column for each entry of `header`, and the file's row numbers as its index."""

    header: list[str]
    body: pd.DataFrame
    separator: str = ""
    in_degrees: bool | None = None


def without_unit(heading: str) -> tuple[str, str]:
    """ "x (m)" as "x" and "m"."""
    match = _UNIT.fullmatch(heading.strip())
    return (match[1], match[2].strip()) if match else (heading, "")


def _score(cells: Sequence[Any], wanted: Collection[str]) -> int:
    return len({key for cell in cells for key in (loosely(cell), loosely(without_unit(str(cell))[0])) if key in wanted})


def _no_header(path: Path, names: Sequence[str]) -> DataError:
    return DataError(
        f"{path} has no header row with any of the columns {listed(names, 12)}. Add one, or use ioc.read with "
        "columns= to map the file's names, header= for a file without any, or encoding= if it is not UTF-8."
    )


def _split(line: str, separator: str) -> list[str]:
    line = line.lstrip("#% ") if line.startswith(("#", "%")) else line
    if separator == " ":
        line = line.strip().replace("\t", " ")
    return [cell.strip() for cell in next(csv.reader([line[:130_000]], delimiter=separator, skipinitialspace=True), [])]


def read_text(
    path: Path, names: Sequence[str], labels: Sequence[str], header: Sequence[str] | None, encoding: str
) -> Sheet:
    text = path.read_text(encoding)
    lines = text.split("\n", _HEADER_ROWS)[:_HEADER_ROWS]
    wanted = {loosely(name) for name in names}
    if header is None:
        candidates = [
            (_score(_split(line, separator), wanted), -row, -rank)
            for row, line in enumerate(lines)
            if "\0" not in line and any(key in loosely(line) for key in wanted)
            for rank, separator in enumerate(_SEPARATORS)
        ]
        score, row, rank = max(candidates, default=(0, 0, 0))
        if not score:
            raise _no_header(path, names)
        skipped, separator = 1 - row, _SEPARATORS[-rank]
        header = _split(lines[-row], separator)
    else:
        skipped, opening = 0, next((line for line in lines if line.strip()), "")
        separator = next((s for s in _SEPARATORS if len(_split(opening, s)) == len(header)), ",")
    keys = {loosely(name) for name in labels}
    # With semicolons, a point may mark thousands, which only the whole file can tell.
    as_text = [
        k for k, name in enumerate(header) if loosely(name) in keys or (separator == ";" and _score([name], wanted))
    ]
    body_text = text.split("\n", skipped)[skipped:]
    try:
        body = pd.read_csv(
            io.StringIO("\n" + "".join(body_text)),
            sep=r"\s+" if separator == " " else separator,
            header=None,
            names=range(len(header) + 8),
            dtype=dict.fromkeys(as_text, str),
            skip_blank_lines=False,
            skipinitialspace=separator != "\t",
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
            nrows=caps.ROWS + 2,
        )
    except ValueError as error:
        raise DataError(f"{path} is not a table below row {skipped}, counting from which: {error}".strip()) from None
    body.index = body.index + skipped
    if "\n#" in text:
        first = body[0].astype(str)
        comments = first.str.startswith("#") & ~first.str.match(r"#[A-Z/0]+[!?]?$")
        # A label may begin with the same sign, and a row may have been switched off with it.
        numbers = body.loc[comments, 1 : len(header) - 1].apply(pd.to_numeric, errors="coerce").notna().sum(axis=1)
        rows = numbers.index[numbers > (len(header) - 1) / 2]
        if len(rows):
            raise DataError(
                f"{path}, row {rows[0]}, begins with {first[rows[0]]!r} like a comment, but holds data. "
                "Remove the # to keep it, or delete the row."
            )
        body = body[~comments]
    filled = body.notna().to_numpy()
    wrong = filled[:, len(header) :].any(axis=1) | ((separator == " ") & filled[:, 0] & ~filled[:, len(header) - 1])
    if wrong.any():
        raise DataError(
            f"{path}, row {body.index[wrong.argmax()]}, does not have the header's {len(header)} cells. "
            "Look for a missing cell, or for a decimal comma in a file that commas separate."
        )
    flag = re.search(r"(?im)^\s*inDegrees\s*=\s*(yes|no)", "\n".join(lines[:skipped]))
    return Sheet(list(header), body.iloc[:, : len(header)], separator, flag[1].lower() == "yes" if flag else None)


def read_workbook(path: Path, names: Sequence[str], sheet: str | None, header: Sequence[str] | None) -> Sheet:
    try:
        tables = pd.read_excel(path, sheet_name=None, header=None, dtype=object, keep_default_na=False, na_values=[""])
    except Exception as error:  # each of pandas's engines has its own errors
        raise DataError(f"{path} cannot be read as a workbook: {error}. Save it as .xlsx or .csv.") from None
    if sheet is not None and sheet not in tables:
        raise DataError(f"{path} has no sheet {sheet!r}. It has {listed(list(tables), 12)}.")
    wanted, found = {loosely(name) for name in names}, {}
    for title, table in tables.items():
        scores = [_score(row, wanted) for row in table.head(_HEADER_ROWS).fillna("").to_numpy().tolist()]
        if sheet in (None, title) and scores and (header or max(scores)):
            found[title] = (max(scores), -1 if header else scores.index(max(scores)))
    if not found:
        raise _no_header(path, names)
    best = [title for title, (score, _) in found.items() if score >= min(2, max(found.values())[0])]
    if len(best) > 1:
        raise DataError(
            f"{path} has the model's columns in the sheets {listed(best)}. Choose one with sheet= in ioc.read."
        )
    table, row = tables[best[0]], found[best[0]][1]
    cells = list(header or (str(cell).strip() for cell in table.iloc[row].fillna("")))
    if len(cells) != table.shape[1]:
        raise DataError(f"{path} has {table.shape[1]} columns, and header= names {len(cells)}.")
    return Sheet(cells, table.set_axis(table.index + 1).iloc[row + 1 :].infer_objects())
