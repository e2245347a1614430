"""Nested data with arrays as a zip of JSON and .npy files. Nothing in it is pickled."""

import io
import json
import zipfile
from typing import Any

import numpy as np

from ioc_models import caps

_INDEX = "fit.json"


def pack(content: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:

        def write(name: str, data: bytes) -> None:
            # Without a date, equal fits are equal files.
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, 1)

        def encode(value: Any) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            if not isinstance(value, np.ndarray):
                raise TypeError(f"A {type(value).__name__} cannot be stored.")
            name, data = f"{len(archive.filelist)}.npy", io.BytesIO()
            np.save(data, value, allow_pickle=False)
            write(name, data.getvalue())
            return {"is": "array", "file": name}

        write(_INDEX, json.dumps(content, default=encode).encode())
    return buffer.getvalue()


def unpack(data: bytes) -> Any:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(entry.file_size for entry in archive.filelist) > 4 * caps.FILE_BYTES:
            raise ValueError("it would unpack to more than the limit")

        def decode(value: dict[str, Any]) -> Any:
            if value.get("is") == "array":
                return np.load(io.BytesIO(archive.read(value["file"])), allow_pickle=False)
            return value

        return json.loads(archive.read(_INDEX), object_hook=decode)
