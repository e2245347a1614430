"""Several files as one table: which of them hold the same trials, and what their names say."""

import glob
import itertools
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ioc_models.data.frames import FilePath
from ioc_models.errors import DataError, listed


def expanded(path: FilePath) -> list[Path]:
    """Windows' shell leaves a pattern as it is."""
    matches = [] if Path(path).exists() else sorted(glob.glob(os.fspath(path), recursive=True))
    return [Path(each) for each in matches or [os.fspath(path)]]


def labels_in(path: Path, pattern: str) -> dict[str, str]:
    """A pattern such as "{subject}/*_{condition}.csv" stands for the end of the path."""
    parts = re.split(r"\{([^{}]+)\}", pattern.replace("\\", "/"))
    expression = "([^/]+?)".join(re.escape(part).replace(r"\*", "[^/]*") for part in parts[::2])
    found = re.search(rf"(?:^|/){expression}(?:\.\w+)?$", path.absolute().as_posix())
    if not found:
        raise DataError(f"{path} does not match labels={pattern!r}. Correct one of them.", "--labels")
    return dict(zip(parts[1::2], found.groups()))


def joined_labels(parts: Sequence[pd.Series[Any]]) -> pd.Series[str]:
    first, *rest = (part.astype(str).str.replace("/", "\\/", regex=False) for part in parts)
    return first.str.cat(pd.concat(rest, axis=1), sep="/")


def _distinguishing(paths: list[Path]) -> list[str]:
    """What is left of each path without the beginning and the end that all have."""
    texts = [str(path) for path in paths]
    for _ in range(2):  # each pass trims the front, and reverses
        shared = sum(1 for _ in itertools.takewhile(lambda letters: len(set(letters)) == 1, zip(*texts)))
        texts = [text[shared:][::-1] for text in texts]
    return texts


def paired(signals: Mapping[Path, frozenset[str]]) -> list[list[Path]]:
    """Files that have no signal in common hold the same trials, if their names pair them off."""
    kinds: dict[frozenset[str], list[Path]] = {}
    for path, own in signals.items():
        kinds.setdefault(own, []).append(path)
    if len(kinds) < 2 or sum(map(len, kinds)) > len(frozenset().union(*kinds)):
        return [[path] for path in signals]
    keyed = [dict(zip(_distinguishing(paths), paths)) for paths in kinds.values()]
    if any(each.keys() != keyed[0].keys() for each in keyed):
        first, second = (paths[0] for paths in list(kinds.values())[:2])
        raise DataError(
            f"{first} and {second} hold different signals, but the files' names do not tell which belong to one trial. "
            "Pass a list of files for each trial, as in [[angles1, moments1], [angles2, moments2]]."
        )
    return [[each[key] for each in keyed] for key in keyed[0]]


def merged(frames: Sequence[pd.DataFrame], sources: Sequence[str], signals: Collection[str]) -> pd.DataFrame:
    """Tables of the same trials, side by side in time. A cell is empty where its table has no sample."""
    if len(frames) == 1:
        return frames[0]
    keys = ["trial"] * all("trial" in frame for frame in frames)
    if not all("time" in frame for frame in frames):
        raise DataError(
            f"{listed(sources)} can only be joined by time. Give each a column 'time', or pass rate=.", "--rate"
        )
    if max(frame["time"].min() for frame in frames) > min(frame["time"].max() for frame in frames):
        raise DataError(
            f"{listed(sources)} should hold one trial, but their times do not overlap. Put them on one clock."
        )
    taken: set[str] = set()
    parts = []
    for frame, source in zip(frames, sources):
        if twice := taken.intersection(signals, frame.columns):
            raise DataError(
                f"{source} has {listed(sorted(map(str, twice)))}, as another file of its trial does. Keep one."
            )
        part = frame.drop(columns=frame.columns.intersection(list(taken))).assign(time=frame["time"].round(9))
        # A repeated time is kept, to be named when the trial is read.
        repeats = part.groupby([*keys, "time"]).cumcount()
        parts.append(part.set_index([*keys, "time"]).set_index(pd.Index(repeats), append=True))
        taken |= set(frame.columns) - {"time", *keys}
    table = pd.concat(parts, axis=1).sort_index(level="time", sort_remaining=False).droplevel(-1).reset_index()
    table = table.sort_values(keys, kind="stable", ignore_index=True) if keys else table
    trials = table[keys[0]] if keys else np.zeros(len(table))
    for name in (name for name in table.columns if name not in signals and name != "time"):
        if table[name].groupby(trials).nunique().max() == 1:  # a label or a given
            table[name] = table[name].groupby(trials).transform("first")
    return table


def concatenated(files: Sequence[Path], frames: Sequence[pd.DataFrame], timed: bool) -> pd.DataFrame:
    stems = [path.stem for path in files]
    stems = stems if len(set(stems)) == len(stems) else [str(path) for path in files]
    labels = [label for frame in frames if "trial" in frame for label in frame["trial"].astype(str).unique()]
    distinct = all("trial" in frame for frame in frames) and len(set(labels)) == len(labels)
    for stem, frame in zip(stems, frames):
        if "trial" in frame and not distinct:
            frame["trial"] = joined_labels([pd.Series(stem, frame.index), frame["trial"]])
        elif timed and not distinct:
            frame["trial"] = stem
        if "file" not in frame:
            frame["file"] = stem
    return pd.concat(frames)
