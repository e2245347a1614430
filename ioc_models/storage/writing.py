"""Writing a result so that nothing else is lost: not a recording, and not the old result if the writing fails."""

import os
import re
import uuid
from pathlib import Path
from typing import Literal

from ioc_models.errors import DataError

Output = Literal["saved fit", "report", "table of estimates", "prediction"]
# A prediction looks like a recording, so it is marked in a way that no reader sees: only its last heading is in quotes.
_MARKS = {
    "saved fit": rb"(?s)PK\x03\x04.{26}(\d+\.npy|fit\.json)",
    "report": rb"<!doctype html>.{0,500}<title>Fit report: ",
    "table of estimates": rb"name,estimate,lower,upper\n",
    "prediction": rb'[^"\n][^\n]*,"[^",\n]+"\n',
}


def require_replaceable(path: str | os.PathLike[str], kind: Output) -> None:
    if Path(path).is_file() and Path(path).stat().st_size:
        with Path(path).open("rb") as file:
            if not re.match(_MARKS[kind], file.read(2**22)):
                raise DataError(
                    f"{path} exists and is no earlier {kind}, so it is not overwritten. Choose another name, or force "
                    "it with overwrite=True.",
                    "--force",
                )


def write_output(path: str | os.PathLike[str], content: bytes, kind: Output, *, overwrite: bool) -> None:
    if Path(path).exists() and not Path(path).is_file():  # a pipe or a device
        Path(path).write_bytes(content)
        return
    if not overwrite:
        require_replaceable(path, kind)
    target = Path(path).resolve()
    temporary = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                temporary.chmod(target.stat().st_mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        temporary.unlink(missing_ok=True)
