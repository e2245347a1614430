"""Nested data with arrays and tables as a zip of JSON and .npy files. Nothing in it is pickled."""

import io
import json
import zipfile
from typing import Any

import numpy as np
import pandas as pd

from ioc_models import limits

_INDEX = "fit.json"


def pack(content: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:

        def write(name: str, data: bytes) -> None:
            archive.writestr(
                zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, 1
            )  # without a date, so equal fits are equal files

        def encode(value: Any) -> Any:
            if isinstance(value, np.ndarray):
                name, data = f"{len(archive.filelist)}.npy", io.BytesIO()
                np.save(data, value, allow_pickle=False)
                write(name, data.getvalue())
                return {"is": "array", "file": name}
            if isinstance(value, pd.DataFrame):
                columns = [value.iloc[:, k] for k in range(value.shape[1])]
                return {"is": "table", "index": value.index, "names": value.columns, "columns": columns}
            if isinstance(value, pd.MultiIndex):
                return {"is": "levels", "levels": [value.get_level_values(k) for k in range(value.nlevels)]}
            if isinstance(value, pd.RangeIndex):
                return {"is": "range", "range": [value.start, value.stop, value.step], "name": value.name}
            if isinstance(value, pd.Series | pd.Index):
                if isinstance(value.dtype, pd.CategoricalDtype):
                    labels = pd.Categorical(value)
                    return {
                        "is": "categories",
                        "codes": labels.codes,
                        "categories": labels.categories,
                        "ordered": labels.ordered,
                        "name": value.name,
                    }
                plain = isinstance(value.dtype, np.dtype) and value.dtype.kind != "O"
                return {
                    "is": "column",
                    "values": value.to_numpy() if plain else value.tolist(),
                    "dtype": str(value.dtype),
                    "name": value.name,
                }
            if isinstance(value, np.generic):
                return value.item()
            return None if value is pd.NA or value is pd.NaT else str(value)

        write(_INDEX, json.dumps(content, default=encode).encode())
    return buffer.getvalue()


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def unpack(data: bytes, *, plain: bool = False) -> Any:
    """With `plain`, only the JSON, which any version of the format can read."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(entry.file_size for entry in archive.filelist) > 4 * limits.FILE_BYTES:
            raise ValueError("it would unpack to more than the limit")

        def decode(value: dict[str, Any]) -> Any:
            match value.get("is"):
                case "array":
                    return np.load(io.BytesIO(archive.read(value["file"])), allow_pickle=False)
                case "table":
                    table = pd.DataFrame(
                        {k: pd.Series(column, dtype=column.dtype) for k, column in enumerate(value["columns"])},
                        index=range(len(value["index"])),
                    )
                    return table.set_axis(value["index"]).set_axis(value["names"], axis=1)
                case "levels":
                    return pd.MultiIndex.from_arrays(value["levels"])
                case "range":
                    return pd.RangeIndex.from_range(range(*value["range"]), name=value["name"])
                case "categories":
                    return pd.Index(
                        pd.Categorical.from_codes(value["codes"], value["categories"], value["ordered"]),
                        name=_hashable(value["name"]),
                    )
                case "column":
                    values = (
                        [_hashable(v) for v in value["values"]]
                        if isinstance(value["values"], list)
                        else value["values"]
                    )
                    return pd.Index(values, dtype=value["dtype"], name=_hashable(value["name"]), tupleize_cols=False)
            return value

        return json.loads(archive.read(_INDEX), object_hook=None if plain else decode)
