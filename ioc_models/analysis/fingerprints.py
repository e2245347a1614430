"""What identifies a job across runs of a script, so that a checkpoint resumes only the same work."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import casadi as ca
import pandas as pd

from ioc_models.declaration.model import Model
from ioc_models.declaration.text import to_text
from ioc_models.errors import ModelError
from ioc_models.result import Fit

_PACKAGES = ("ioc_models", "ioc_solvers", "numpy", "pandas", "scipy", "casadi", "builtins", "pathlib")


def _names_in(code: CodeType) -> list[str]:
    return [
        *code.co_names,
        *(name for part in code.co_consts if isinstance(part, CodeType) for name in _names_in(part)),
    ]


def _parts(thing: Any) -> Any:
    """What `joblib.hash` would miss, since pickle stores code by its name. None if it would miss nothing."""
    own = not str(getattr(thing, "__module__", "builtins")).startswith(_PACKAGES)
    match thing:
        case Model():
            return [to_text(thing.declaration())]
        case Fit():
            problem = thing.verified.problem
            experiments = [[to_text(e.direct.declaration), e.frame] for e in problem.experiments]
            return [
                experiments,
                thing.values,
                problem.noise,
                thing.diagnostics.loss,
                thing._method or thing.method_name,
            ]
        case pd.DataFrame() | pd.Series():
            return [str(thing.axes[1:]), str(thing.dtypes), pd.util.hash_pandas_object(thing).to_numpy().tobytes()]
        case ca.SX() | ca.MX() | ModuleType():
            return [getattr(thing, "__name__", None) or str(thing)]
        case Mapping():
            return [list(item) for item in thing.items()]
        case list() | tuple():
            return list(thing)
        case partial():
            return [thing.func, thing.args, thing.keywords]
        case MethodType():
            return [thing.__func__, thing.__self__]
        case CodeType():
            return [thing.co_code, thing.co_consts, thing.co_names]
        case FunctionType() if own:
            read = {name: thing.__globals__[name] for name in _names_in(thing.__code__) if name in thing.__globals__}
            cells = [cell.cell_contents for cell in thing.__closure__ or ()]
            return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, cells, read]
        case type() if own:
            members = {k: v for k, v in vars(thing).items() if k in ("__call__", "__init__") or not k.startswith("__")}
            return [
                thing.__qualname__,
                thing.__bases__,
                {k: v for k, v in members.items() if isinstance(v, FunctionType | int | float | str | tuple)},
            ]
    plain = isinstance(thing, type | FunctionType) or not hasattr(thing, "__dict__")
    return None if plain or not (own or type(thing).__module__.startswith("ioc_")) else [type(thing), vars(thing)]


def _hashed(thing: Any, within: tuple[int, ...]) -> str:
    import joblib

    if id(thing) in within:
        return "itself"
    if isinstance(thing, str | os.PathLike) and os.path.isfile(thing) and len(within) < 4:  # data, given as a path
        thing = Path(thing).read_bytes()
    parts = _parts(thing)
    return str(joblib.hash(thing if parts is None else "".join(_hashed(part, (*within, id(thing))) for part in parts)))


def fingerprint(*parts: object) -> str:
    try:
        return _hashed(parts, ())
    except Exception as error:  # whatever pickle raises
        raise ModelError(
            f"A checkpoint must tell whether the job has changed, and something in it cannot be hashed ({error}). "
            "Pass tables and plain functions, or leave out checkpoint=."
        ) from None
