"""Format version 2, which is written today. It holds all that a fit worked out, so that reading it solves nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ioc_models.declaration.text import from_text, tape_from_json, tape_to_json, to_text
from ioc_models.methods.additive import ANIO, NOP
from ioc_models.methods.bilevel import Bilevel
from ioc_models.methods.kkt_residual import KKTResidual
from ioc_models.methods.one_level import OneLevel
from ioc_models.methods.projection import Projection
from ioc_models.methods.search import Search
from ioc_models.methods.suboptimality import Suboptimality
from ioc_models.problem.binding import bind
from ioc_models.problem.geometry import geometry_of
from ioc_models.problem.inverse import Batch, InnerState, InverseProblem, Point
from ioc_models.problem.losses import Loss
from ioc_models.problem.population import Population
from ioc_models.problem.uniqueness import Uniqueness
from ioc_models.record import Step
from ioc_models.storage.tables import cell_from_plain, cell_to_plain, table_from_plain, table_to_plain
from ioc_models.transcription.mesh import Mesh
from ioc_models.verification.cheaper_minima import search_cheaper
from ioc_models.verification.diagnostics import Diagnostics, Optimality
from ioc_models.verification.identifiability import Identifiability
from ioc_models.verification.verdict import Verified
from ioc_solvers import Array, Iterates

_METHODS: dict[str, Any] = {
    kind.__name__: kind for kind in (Search, ANIO, NOP, KKTResidual, OneLevel, Bilevel, Projection, Suboptimality)
}
_POPULATION = ("names", "positions", "positive", "sets", "centre", "deviation", "covariance", "variance", "groups")
_STEP = (
    *("name", "outcome", "loss", "iterations", "seconds", "solver", "solver_seconds", "termination"),
    *("evaluations", "gradients", "hessians", "kkt_error", "trace"),
)
_RULES: dict[str, Any] = {type(rule).__name__: type(rule) for rule in Search().starts}


@dataclass(frozen=True, eq=False)
class Saved:
    """`method` is None where it held the user's code, of which only the name is saved."""

    verified: Verified
    method: object
    method_name: str


def _options(method: object) -> dict[str, Any] | None:
    """The arguments of methods and rules are public, so they keep their names."""
    if isinstance(method, Search):
        rules = [[type(rule).__name__, vars(rule)] for rule in method.starts if type(rule) in _RULES.values()]
        return vars(method) | {"starts": rules} if len(rules) == len(method.starts) else None
    return vars(method) if type(method) in _METHODS.values() else None


def _method(name: str, options: dict[str, Any] | None) -> object:
    if options and name == "Search":
        options = options | {
            "starts": [
                _RULES[rule](**{key: _tuples(value) for key, value in own.items()}) for rule, own in options["starts"]
            ]
        }
    return None if options is None else _METHODS[name](**options)


def _by_trial(batches: Sequence[Batch], arrays: Sequence[Array]) -> Array:
    """In the order of the trials. Those with fewer steps than the longest are padded with zeros."""
    table = np.zeros((sum(map(len, batches)), max(part.shape[1] for part in arrays)), arrays[0].dtype)
    for batch, part in zip(batches, arrays):
        table[batch.trials, : part.shape[1]] = part
    return table


def _solutions(batches: Sequence[Batch], states: Sequence[InnerState]) -> dict[str, Any]:
    arrays = {key: [getattr(state.iterates, key) for state in states] for key in ("x", "multipliers", "active")}
    tables = {key: _by_trial(batches, parts) for key, parts in arrays.items()}
    solved = _by_trial(batches, [state.solved[:, None] for state in states])[:, 0]
    return {"parameters": _by_trial(batches, [state.parameters for state in states]), "solved": solved, **tables}


def _outlying_cells(batch: Batch) -> Array:
    """A row for each: its trial, its sample in that trial, and its column."""
    recording, (samples, columns) = batch.recording, np.nonzero(batch.recording.outlying)
    trials = recording.trial[samples]
    return np.column_stack([batch.trials[trials], samples - recording.starts[trials], columns])


def _with_outliers(batch: Batch, cells: Array) -> Batch:
    places = pd.Index(batch.trials).get_indexer(pd.Index(cells[:, 0]))
    flags, own = np.zeros(batch.recording.values.shape, bool), places >= 0
    flags[batch.recording.starts[places[own]] + cells[own, 1], cells[own, 2]] = True
    return replace(batch, recording=batch.recording.without(flags))


def _experiment(verified: Verified, number: int, table: Any) -> dict[str, Any]:
    own = [k for k, batch in enumerate(verified.problem.batches) if batch.experiment == number]
    batches = [verified.problem.batches[k] for k in own]
    fitted, shown = (_solutions(batches, [point.states[k] for k in own]) for point in (verified.point, verified.shown))
    return {
        "model": to_text(batches[0].direct.declaration),
        "mesh": (mesh := batches[0].direct.mesh) and [mesh.breaks, mesh.degree, mesh.holds],
        "data": table(verified.problem.experiments[number].frame),
        "estimated": batches[0].estimated,
        "noise": list(zip(batches[0].recording.columns, batches[0].noise.tolist())),
        "spread": batches[0].spread,
        "outliers": np.vstack([_outlying_cells(batch) for batch in batches]),
        "reconstruction": {
            "x": _by_trial(batches, [batch.observed for batch in batches]),
            "parameters": _by_trial(batches, [batch.parameters for batch in batches]),
        },
        "scales": _by_trial(batches, [batch.owner_scale[None] for batch in batches]),
        "fitted": fitted,
        "shown": None if verified.shown is verified.point else shown,
    }


def _diagnostics(diagnostics: Diagnostics) -> dict[str, Any]:
    minima, known, unique = diagnostics.optimality, diagnostics.identifiability, diagnostics.uniqueness
    return {
        "problems": diagnostics.problems,
        "notes": diagnostics.notes,
        "confirmed": diagnostics.confirmed,
        "explained": diagnostics.explained,
        "loss": diagnostics.loss,
        "relative_error": diagnostics.relative_error,
        "errors": list(diagnostics.errors.items()),
        "optimality": [
            minima.trials,
            minima.minima,
            *map(cell_to_plain, (minima.saddles, minima.flat, minima.unsolved)),
        ],
        "identifiability": [known.rank, known.free, known.undetermined, known.trade_offs],
        "uniqueness": unique and [unique.problems, unique.blocks, unique.identifiable, unique.open_slopes],
        "steps": [[getattr(step, name) for name in _STEP] for step in diagnostics.steps],
    }


def write(saved: Saved, table: Any = table_to_plain) -> dict[str, Any]:
    verified, method = saved.verified, saved.method
    problem, rows = verified.problem, verified.problem.restrictions
    return {
        "method": {"name": saved.method_name, "options": _options(method)},
        "loss": problem.loss and tape_to_json(problem.loss.residual, problem.loss.value),
        "names": problem.unknowns.names,
        "values": verified.point.values,
        "guess": problem.guess,
        "rows": {"matrix": rows.matrix, "lower": rows.row_lower, "upper": rows.row_upper, "kinds": rows.kinds},
        "bounds": np.array([rows.lower, rows.upper]),
        "population": rows.population and {key: getattr(rows.population, key) for key in _POPULATION},
        "stated_noise": sorted(problem.stated_noise),
        "gauge_directions": problem.gauge_directions,
        "linear_geometry": problem.geometry is not None,
        "experiments": [_experiment(verified, number, table) for number in range(len(problem.experiments))],
        "diagnostics": _diagnostics(verified.diagnostics),
    }


def bound(content: dict[str, Any], table: Any = table_from_plain) -> InverseProblem:
    """The models bound to their data."""
    experiments, tape = content["experiments"], content["loss"]
    loss = tape and Loss(lambda residual: tape_from_json(tape, [residual])[0])
    noise = {name: value for saved in experiments for name, value in saved["noise"]}
    pairs = [(from_text(saved["model"]), table(saved["data"])) for saved in experiments]
    problem = bind(pairs, noise, loss, [Mesh(*_tuples(s["mesh"])) if s.get("mesh") else None for s in experiments])
    if problem.unknowns.names != content["names"] or content["values"].shape != (len(content["names"]),):
        raise ValueError("its values do not belong to its model")
    return problem


def _point(problem: InverseProblem, content: dict[str, Any], key: str) -> Point:
    states = []
    for batch in problem.batches:
        saved = content["experiments"][batch.experiment]
        arrays = saved[key] or saved["fitted"]
        size, rows = batch.family.size, batch.family.row_count
        iterates = Iterates(arrays["x"][:, :size], arrays["multipliers"][:, :rows], arrays["active"][:, :rows])
        state = InnerState(arrays["parameters"][:, : batch.parameters.shape[1]], iterates, arrays["solved"]).take(
            batch.trials
        )
        if (
            state.iterates.x.shape != (len(batch), batch.family.size)
            or state.parameters.shape != batch.parameters.shape
        ):
            raise ValueError("its trajectories do not belong to its model")
        states.append(state)
    return Point(content["values"], states)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list | tuple) else value


def fitted(problem: InverseProblem, content: dict[str, Any]) -> Saved:
    """The saved solution of a problem, and the evidence on it."""
    experiments, evidence = content["experiments"], content["diagnostics"]
    batches = [replace(batch, estimated=experiments[batch.experiment]["estimated"]) for batch in problem.batches]
    problem = replace(problem, batches=batches)
    point = _point(problem, content, "fitted")
    shown = _point(problem, content, "shown") if any(saved["shown"] for saved in experiments) else point
    diagnostics = Diagnostics(
        tuple(evidence["problems"]),
        tuple(evidence["notes"]),
        evidence["confirmed"],
        evidence["explained"],
        evidence["loss"],
        evidence["relative_error"],
        dict(evidence["errors"]),
        Optimality(*map(cell_from_plain, evidence["optimality"])),
        Identifiability(*_tuples(evidence["identifiability"])),
        evidence["uniqueness"] and Uniqueness(*_tuples(evidence["uniqueness"])),
        tuple(Step(**dict(zip(_STEP, step))) for step in evidence["steps"]),
        partial(search_cheaper, problem, shown),
        problem.unknowns.names,
    )
    name = content["method"]["name"]
    method = _method(name, content["method"]["options"])
    return Saved(Verified(problem, point, shown, diagnostics), method, name)


def read(content: dict[str, Any], table: Any = table_from_plain) -> Saved:
    problem, batches, rows = bound(content, table), [], content["rows"]
    for batch in problem.batches:
        saved = content["experiments"][batch.experiment]
        widths = {"x": batch.family.size, "parameters": batch.parameters.shape[1]}
        observed, parameters = (saved["reconstruction"][key][batch.trials, :width] for key, width in widths.items())
        scales = {"owner_scale": saved["scales"][batch.trials[0]], "spread": saved["spread"]}
        batches.append(
            _with_outliers(replace(batch, observed=observed, parameters=parameters, **scales), saved["outliers"])
        )
    restrictions = replace(
        problem.restrictions,
        matrix=rows["matrix"],
        row_lower=rows["lower"],
        row_upper=rows["upper"],
        kinds=rows["kinds"],
        lower=content["bounds"][0],
        upper=content["bounds"][1],
        population=content["population"] and Population(*(_tuples(content["population"][key]) for key in _POPULATION)),
    )
    spreads = {form.term.column: form.settings[1] for form in problem.unknowns.free_forms}
    problem = replace(
        problem,
        batches=batches,
        restrictions=restrictions,
        guess=content["guess"],
        stated_noise=frozenset(content["stated_noise"]),
        gauge_directions=content["gauge_directions"],
        geometry=geometry_of(batches, spreads) if content["linear_geometry"] else None,
    )
    return fitted(problem, content)
