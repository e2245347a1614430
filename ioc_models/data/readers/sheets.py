"""Finds the table in a text file or a workbook, by the names that its header row must hold."""

import csv
import io
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

import pandas as pd

from ioc_models import caps
from ioc_models.data.columns import loosely
from ioc_models.errors import DataError, listed

_HEADER_ROWS = _FEW_ROWS = 1000
_SEPARATORS = ("\t", ";", ",", "|", " ")
_UNIT = re.compile(r"(.+?)\s*[(\[]([^\d()\[\]][^()\[\]]*)[)\]]")


@dataclass(frozen=True, eq=False)
class Sheet:
    """`body` has one column for each entry of `header`, and the file's row numbers as its index."""

    header: list[str]
    body: pd.DataFrame
    separator: str = ""
    preamble: str = ""  # the text above the header


def without_unit(heading: str) -> tuple[str, str]:
    """ "x (m)" as "x" and "m"."""
    match = _UNIT.fullmatch(heading.strip())
    return (match[1], match[2].strip()) if match else (heading, "")


def _score(cells: Sequence[Any], wanted: Collection[str]) -> int:
    return len({key for cell in cells for key in (loosely(cell), loosely(without_unit(str(cell))[0])) if key in wanted})


def _no_header(path: Path, names: Sequence[str]) -> DataError:
    return DataError(
        f"{path} has no header row with any of the columns {listed(names, 12)}. Add one, or use ioc.read with "
        "columns= to map the file's names, or header= for a file without any.",
        "--column FILE_NAME=MODEL_NAME or --header",
    )


def _split(line: str, separator: str) -> list[str]:
    line = line.lstrip("#% ") if line.startswith(("#", "%")) else line
    if separator == " ":
        line = line.strip().replace("\t", " ")
    return [cell.strip() for cell in next(csv.reader([line[:130_000]], delimiter=separator, skipinitialspace=True), [])]


def decoded(path: Path, encoding: str | None) -> str:
    from charset_normalizer import from_path

    # Among all encodings, a few accents in a table of numbers would pass for Chinese. Valid UTF-8 is no accident.
    if encoding:
        text = path.read_text(encoding)
    else:
        matches = from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1)
        text = str(min(matches, key=lambda match: match.encoding != "utf_8", default="\0"))
    if "\0" in text[:10_000]:
        raise DataError(
            f"{path} is in a format that cannot be read. Export it as CSV, Excel, .mot, .sto, .trc, .c3d or .mat, or "
            "if it is text, pass its encoding= to ioc.read.",
            "--encoding",
        )
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def transposed(text: str) -> str:
    """From one row for each signal to one column for each, with tabs between the cells."""
    lines = [line for line in text.split("\n") if line.strip() and not line.startswith(("#", "%"))]
    separator = next((s for s in _SEPARATORS if lines and s in lines[0].strip()), ",")
    rows = (line.split() if separator == " " else next(csv.reader([line], delimiter=separator)) for line in lines)
    return "\n".join(map("\t".join, zip_longest(*rows, fillvalue="")))


def _parsed(text: str, separator: str, width: int, as_text: list[int]) -> pd.DataFrame:
    """Numbered from 1, with spare columns for the cells that should not be there."""
    body = pd.read_csv(
        io.StringIO(separator.join(map(str, range(width + 8))) + "\n\n" + text),
        sep=r"\s+" if separator == " " else separator,
        dtype=dict.fromkeys(map(str, as_text), str),
        skip_blank_lines=False,
        skipinitialspace=separator != "\t",
        keep_default_na=False,
        na_values=[""],
        low_memory=False,
        nrows=caps.ROWS + 2,
    )
    return body.set_axis(range(width + 8), axis=1)


def read_text(
    path: Path, text: str, names: Sequence[str], labels: Sequence[str], header: Sequence[str] | None
) -> Sheet:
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
        body = _parsed("".join(body_text), separator, len(header), as_text)
        # Other columns that repeat their values may be labels, such as 007, which reading them as numbers has changed.
        others = [k for k, name in enumerate(header) if not _score([name], wanted) and body[k].dtype.kind == "f"]
        if others := [k for k in others if len(body) < _FEW_ROWS or 2 * body[k].nunique() <= len(body)]:
            body = _parsed("".join(body_text), separator, len(header), as_text + others)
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
            f"{path}, row {body.index[int(wrong.argmax())]}, does not have the header's {len(header)} cells. "
            "Look for a missing cell, or for a decimal comma in a file that commas separate."
        )
    return Sheet(list(header), body.iloc[:, : len(header)], separator, "\n".join(lines[:skipped]))


def read_workbook(
    path: Path, names: Sequence[str], sheet: str | None, header: Sequence[str] | None, transpose: bool
) -> Sheet:
    try:
        tables = pd.read_excel(path, sheet_name=None, header=None, dtype=object, keep_default_na=False, na_values=[""])
    except Exception as error:  # each of pandas's engines has its own errors
        raise DataError(f"{path} cannot be read as a workbook: {error}. Save it as .xlsx or .csv.") from None
    tables = {title: table.T if transpose else table for title, table in tables.items()}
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
            f"{path} has the model's columns in the sheets {listed(best)}. Choose one with sheet= in ioc.read.",
            "--sheet",
        )
    table, row = tables[best[0]], found[best[0]][1]
    cells = list(header or (str(cell).strip() for cell in table.iloc[row].fillna("")))
    if len(cells) != table.shape[1]:
        raise DataError(f"{path} has {table.shape[1]} columns, and header= names {len(cells)}.")
    return Sheet(cells, table.set_axis(table.index + 1).iloc[row + 1 :].infer_objects())
