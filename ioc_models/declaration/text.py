"""A declaration as JSON text.

CasADi's own format can name shared libraries to load and C code to compile. Here expressions are plain lists of
arithmetic steps, so that reading one runs nothing.
"""

import json
from dataclasses import fields
from functools import lru_cache
from typing import Any

import casadi as ca

from ioc_models.declaration.record import AdditiveTerm, Constraint, Declaration, Symbol, stack, vector
from ioc_models.declaration.transcriptions import BSplinePath, PolynomialPath, Shooting
from ioc_models.errors import ModelError
from ioc_solvers.tape import SX_ARITHMETIC, Tape, UnsupportedOperationError

_RECORDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (Declaration, Symbol, Constraint, AdditiveTerm, Shooting, PolynomialPath, BSplinePath)
}


def tape_to_json(inputs: ca.SX, outputs: ca.SX) -> dict[str, Any]:
    try:
        return vars(Tape.record(inputs, outputs))
    except UnsupportedOperationError as error:
        raise ModelError(
            f"The model holds {error}, which cannot be saved or sent to another process. Write it in SX."
        ) from None


def tape_from_json(content: dict[str, Any], inputs: list[ca.SX]) -> list[ca.SX]:
    return Tape(content["steps"], content["outputs"]).replay(inputs, SX_ARITHMETIC)


def to_text(declaration: Declaration) -> str:
    expressions: list[ca.SX] = []
    count = 0

    def encode(value: Any) -> Any:
        nonlocal count
        if isinstance(value, ca.SX):
            expressions.append(ca.vec(ca.densify(value)))
            count += value.numel()
            return {"is": "SX", "first": count - value.numel(), "shape": value.shape}
        if type(value).__name__ in _RECORDS:
            return {
                "is": type(value).__name__,
                **{f.name: encode(getattr(value, f.name)) for f in fields(value) if f.init},
            }
        if isinstance(value, dict):
            return {"is": "dict", "items": encode(tuple(value.items()))}
        return [encode(item) for item in value] if isinstance(value, tuple) else value

    if "text" not in declaration.cache:
        content = encode(declaration)
        declaration.cache["text"] = json.dumps(
            {"model": content, "tape": tape_to_json(vector(declaration.symbols), stack(expressions))}
        )
    text: str = declaration.cache["text"]
    return text


def are_alike(one: Declaration, other: Declaration) -> bool:
    """Whether they declare the same, as a model does that is declared twice, or loaded."""
    try:
        return one is other or (one.names == other.names and to_text(one) == to_text(other))
    except ModelError:  # an external function has no text
        return False


@lru_cache(maxsize=8)  # a worker that is sent the same model again keeps its derivatives
def from_text(text: str) -> Declaration:
    content = json.loads(text)
    values = tape_from_json(content["tape"], [ca.SX.sym(str(symbol["name"])) for symbol in content["model"]["symbols"]])

    def decode(value: Any) -> Any:
        if not isinstance(value, dict):
            return tuple(decode(item) for item in value) if isinstance(value, list) else value
        kind = value.pop("is")
        if kind == "SX":
            rows, columns = value["shape"]
            entries = stack(values[value["first"] : value["first"] + rows * columns])
            return entries if columns == 1 else ca.reshape(entries, rows, columns)
        return (
            dict(decode(value["items"]))
            if kind == "dict"
            else _RECORDS[kind](**{k: decode(v) for k, v in value.items()})
        )

    declaration: Declaration = decode(content["model"])
    declaration.cache["text"] = text
    return declaration
