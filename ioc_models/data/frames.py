"""What counts as data: a table, or the files that hold one."""

import os
from collections.abc import Sequence

import pandas as pd

from ioc_models.declaration.model import Model
from ioc_models.errors import DataError

type FilePath = str | os.PathLike[str]
type Data = pd.DataFrame | FilePath | Sequence[FilePath | Sequence[FilePath]]


def as_frame(data: Data, model: Model) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, str | os.PathLike) or (
        isinstance(data, Sequence) and all(isinstance(p, str | os.PathLike | list | tuple) for p in data)
    ):
        from ioc_models.data.readers.files import read

        return read(data, model, check=True)
    raise DataError(f"The data are a {type(data).__name__}. Pass a pandas DataFrame, a file's path or a list of paths.")
