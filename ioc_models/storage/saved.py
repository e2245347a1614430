"""A fit to and from a file of any version, and on its way to another process."""

import os
import pickle
import zipfile
import zlib
from functools import lru_cache
from pathlib import Path

from ioc_models import caps
from ioc_models.errors import DataError
from ioc_models.storage import version1, version2
from ioc_models.storage.archive import pack, unpack
from ioc_models.storage.version2 import Saved
from ioc_models.storage.writing import write_output

FORMAT, VERSION = "ioc-models fit", 2
_READERS = {1: version1.read, 2: version2.read}
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, LookupError, TypeError, AttributeError, RuntimeError)


def write_file(saved: Saved, path: str | os.PathLike[str], overwrite: bool) -> None:
    content = pack({"format": FORMAT, "version": VERSION, **version2.write(saved)})
    write_output(path, content, "saved fit", overwrite=overwrite)


def read_file(path: str | os.PathLike[str]) -> Saved:
    try:
        if Path(path).stat().st_size > 4 * caps.FILE_BYTES:
            raise ValueError("it is too large")
        content = unpack(Path(path).read_bytes())
        if content["format"] != FORMAT:
            raise ValueError("it has another format")
        if content["version"] <= VERSION:
            return _READERS[content["version"]](content)
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror or error}.") from None
    except (*_DAMAGE, MemoryError) as error:
        raise DataError(
            f"{path} is damaged, or is not a saved fit ({error}). Copy it again, or repeat the fit."
        ) from None
    raise DataError(f"{path} has format version {content['version']}, which is newer than this ioc-models. Upgrade it.")


def pickled(saved: Saved) -> bytes:
    """For a worker. CasADi's symbols cannot be pickled, but the tables can, whatever their labels are."""
    return pickle.dumps(version2.write(saved, lambda table: table))


@lru_cache(maxsize=2)  # a worker gets the same fit with every task
def unpickled(data: bytes) -> Saved:
    return version2.read(pickle.loads(data), lambda table: table)
