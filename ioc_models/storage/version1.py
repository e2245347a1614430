"""Format version 1, of release 0.1.0. Its parts are translated to those of version 2.

It lacks the reconstructed trajectories, the rules of a free-form cost and the test of the residuals, so those are
worked out again.
"""

import json
from dataclasses import replace
from typing import Any

import pandas as pd

from ioc_models.inner.explanation import leaves_only_noise
from ioc_models.kkt_residual.shape_rules import ShapeRules, with_shape_rules
from ioc_models.starts.reconstruction import reconstructed
from ioc_models.storage import version2
from ioc_models.verification.notes import notes_on_doubts


def _model(text: str) -> str:
    def translated(node: dict[str, Any]) -> Any:
        match node.pop("is", None):
            case "SX":
                return [node["first"], *node["shape"]]
            case "dict":
                return node["items"]
            case "Shooting" | "PolynomialPath" | "BSplinePath" as kind:
                return [kind, node]
        return node

    content = json.loads(text, object_hook=translated)
    symbols = [symbol | {"noise": 0.0, "pooled": False} for symbol in content["model"]["symbols"]]
    return json.dumps(content["model"] | {"tape": content["tape"], "symbols": symbols, "has_priors": False})


def _label(value: Any) -> Any:
    return tuple(map(_label, value)) if isinstance(value, list) else value


def _intervals(texts: list[str | None], dtype: Any) -> pd.Index[Any]:
    """They were saved as text, such as "(0.5, 1.0]"."""
    ends = [text[1:-1].split(", ") if isinstance(text, str) else [None, None] for text in texts]
    left, right = (pd.Index(side).astype(dtype.subtype) for side in zip(*ends))
    return pd.IntervalIndex.from_arrays(left, right, dtype.closed)


def _column(node: dict[str, Any]) -> pd.Index[Any]:
    if node["is"] == "levels":
        return pd.MultiIndex.from_arrays([_column(level) for level in node["levels"]])
    if node["is"] == "range":
        column: pd.Index[Any] = pd.RangeIndex.from_range(range(*node["range"]))
    elif node["is"] == "categories":
        column = pd.Index(pd.Categorical.from_codes(node["codes"], _column(node["categories"]), node["ordered"]))
    elif node["dtype"].startswith("interval"):
        column = _intervals(node["values"], pd.api.types.pandas_dtype(node["dtype"]))
    else:
        values = list(_label(node["values"])) if isinstance(node["values"], list) else node["values"]
        column = pd.Index(values, dtype=node["dtype"], tupleize_cols=False)
    return column.set_names([_label(node["name"])])


def _table(node: dict[str, Any]) -> pd.DataFrame:
    columns = [pd.Series(column, dtype=column.dtype) for column in map(_column, node["columns"])]
    return (
        pd.DataFrame(dict(enumerate(columns))).set_axis(_column(node["index"])).set_axis(_column(node["names"]), axis=1)
    )


def _cell(value: Any) -> Any:
    return ["tuple", *map(_cell, value)] if isinstance(value, list) else value


def _diagnostics(saved: dict[str, Any]) -> dict[str, Any]:
    def ordered(record: dict[str, Any], keys: str) -> list[Any]:
        return [record[key] for key in keys.split()]

    unique = saved["uniqueness"]
    return saved | {
        "confirmed": False,
        "explained": False,
        "optimality": [*map(_cell, ordered(saved["optimality"], "trials minima saddles flat unsolved"))],
        "identifiability": ordered(saved["identifiability"], "rank free undetermined trade_offs"),
        "uniqueness": unique and ordered(unique, "problems blocks identifiable open_slopes"),
        "steps": [ordered(s, "name outcome loss iterations seconds solver solver_seconds") for s in saved["steps"]],
    }


def read(content: dict[str, Any]) -> version2.Saved:
    content = content | {
        "experiments": [saved | {"model": _model(saved["model"])} for saved in content["experiments"]],
        "method": content["method"]
        | ({"name": "Search"} if content["method"] == {"name": "Default", "options": {}} else {}),
        "diagnostics": _diagnostics(content["diagnostics"]),
    }
    problem = reconstructed(replace(version2.bound(content, _table), stated_noise=frozenset()))
    if problem.unknowns.free_forms:
        problem = with_shape_rules(problem, ShapeRules(content["rules"]["normalisation"], content["rules"]["convex"]))[
            0
        ]
    saved = version2.fitted(problem, content)
    verified = saved.verified
    explained = leaves_only_noise(verified.problem, verified.point)
    notes = (
        *notes_on_doubts(verified.problem, verified.point, explained, explained, timed_out=False),
        *verified.diagnostics.notes,
    )
    diagnostics = replace(verified.diagnostics, confirmed=explained, explained=explained, notes=notes)
    return replace(saved, verified=replace(verified, diagnostics=diagnostics))
