"""CasADi's interpolants as plain numbers."""

import re
from itertools import pairwise
from typing import Any

import casadi as ca
import numpy as np

_KINDS = {"LinearInterpolant": "linear", "BSplineInterpolant": "bspline"}


def _field(stream: bytes, name: str, kind: str) -> list[Any]:
    """A vector: its length, and then each entry behind a byte for its type."""
    found = re.search(name.encode() + rb"VJ(.{8})", stream, re.DOTALL)
    count = int.from_bytes(found[1], "little") if found else 0
    return list(
        np.frombuffer(stream, [("type", "u1"), ("value", kind)], count, found.end() if found else 0)["value"].tolist()
    )


def table_from_plain(content: dict[str, Any]) -> ca.Function:
    if content["kind"] not in _KINDS.values():
        raise ValueError("its lookup table is of an unknown kind")
    options = {"degree": content["degree"]} if content["degree"] else {}
    return ca.interpolant("table", content["kind"], content["grid"], content["values"], options)


def table_to_plain(function: ca.Function) -> dict[str, Any] | None:
    """None unless it is a table that these numbers rebuild. CasADi shows them only in its serialisation."""
    if function.class_name() not in _KINDS or function.n_in() != 1:
        return None
    letters = np.frombuffer(function.serialize({"debug": True}).encode(), np.uint8) - ord("a")
    stream = (letters[::2] + 16 * letters[1::2]).tobytes()
    knots, offsets = _field(stream, "Interpolant::grid", "<f8"), _field(stream, "Interpolant::offset", "<i8")
    content: dict[str, Any] = {
        "kind": _KINDS[function.class_name()],
        "grid": [knots[first:last] for first, last in pairwise(offsets)],
        "values": _field(stream, "Interpolant::values", "<f8"),
        "degree": _field(stream, "BSplineCommon::degree", "<i8"),
    }
    if not content["values"]:
        return None
    points = ca.DM(np.array([np.random.default_rng(0).uniform(axis[0], axis[-1], 50) for axis in content["grid"]]))
    error = ca.norm_inf(ca.vec(table_from_plain(content)(points) - function(points)))
    return content if float(error) <= 1e-9 * np.abs(content["values"]).max() else None
