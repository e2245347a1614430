"""Finding a model's columns in a table, and reading them as numbers."""

import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ioc_models.errors import DataError, listed
from ioc_solvers import Array

EMPTY = ["", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "-", "--", "–", "—"]  # texts for an empty cell


def loosely(name: object) -> str:
    """A name without what people vary freely: letter case, and spaces or underscores."""
    return re.sub(r"[\s_]+", "", str(name)).casefold()


def find_columns(present: Iterable[Hashable], names: Sequence[str], source: str = "The table") -> dict[str, int]:
    """The position of each name that is there. An exact match wins over a loose one."""
    exact: dict[Hashable, list[int]] = {}
    for position, column in enumerate(present):
        exact.setdefault(column, []).append(position)
    loose: dict[str, list[Hashable]] = {}
    lacking = [name for name in names if name not in exact]
    for column in exact.keys() - set(names) if lacking else ():
        loose.setdefault(loosely(column), []).append(column)
    found: dict[str, int] = {}
    claimed: dict[int, str] = {}
    for name in names:
        candidates = [name] if name in exact else loose.get(loosely(name), [])
        positions = [position for column in candidates for position in exact[column]]
        if len(positions) > 1:
            shown = listed(sorted(map(repr, candidates)))
            raise DataError(f"{source} has {len(positions)} columns that could be {name!r}: {shown}. Keep one of them.")
        if positions:
            if claimed.setdefault(positions[0], name) != name:
                other = claimed[positions[0]]
                raise DataError(
                    f"{source} has a column {candidates[0]!r} that could be {name!r} or {other!r}. Rename it."
                )
            found[name] = positions[0]
    return found


def column_at(frame: pd.DataFrame, position: int) -> pd.Series[Any]:
    """A column that `find_columns` found, whose label is therefore unique. pandas finds a label faster."""
    return frame[frame.columns[position]]


def numbers(column: pd.Series[float]) -> Array:
    """Floats, with NaN for empty cells."""
    if column.dtype.kind in "Mm":
        raise DataError(
            f"The column {column.name!r} holds dates or time spans. Convert it to seconds, as ioc.read can."
        )
    if column.dtype.kind == "c":
        raise DataError(f"The column {column.name!r} holds complex numbers. Keep the real part.")
    parsed = column if column.dtype.kind in "fiub" else pd.to_numeric(column.astype(object), errors="coerce")
    values = np.asarray(parsed.values) if parsed.dtype == float else parsed.to_numpy(float, na_value=np.nan)
    wrong = np.isinf(values)
    if parsed is not column:
        blank = column.isna() | column.astype(str).str.strip().str.lower().isin(EMPTY)
        wrong |= np.isnan(values) & ~blank.to_numpy()
    if wrong.any():
        row = int(wrong.argmax())
        raise DataError(
            f"The column {column.name!r} holds {str(column.iloc[row])!r} in row {column.index[row]}, which is not a "
            "finite number. Correct it, or leave the cell empty to mark it as unobserved."
        )
    return values
