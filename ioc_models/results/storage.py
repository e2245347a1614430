"""Saving and loading a fit. The format is described in docs/reading-a-fit.md."""

import os
import zipfile
import zlib
from dataclasses import asdict, fields, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import casadi as ca
import numpy as np

from ioc_models import limits
from ioc_models.declaration.text import from_text, tape_from_json, tape_to_json, to_text
from ioc_models.errors import DataError
from ioc_models.inverse.binding import bind
from ioc_models.inverse.losses import Loss
from ioc_models.inverse.problem import InverseProblem, Point, State
from ioc_models.inverse.uniqueness import Uniqueness
from ioc_models.methods.additive import ANIO, NOP
from ioc_models.methods.bilevel import Bilevel
from ioc_models.methods.default import Default
from ioc_models.methods.kkt_residual import KKTResidual
from ioc_models.methods.method import Job, Step
from ioc_models.methods.one_level import OneLevel
from ioc_models.methods.projection import Projection
from ioc_models.numerics.shape_rules import ShapeRules
from ioc_models.numerics.transfer import joined
from ioc_models.results.archive import pack, unpack
from ioc_models.results.fit import Fit
from ioc_models.results.writing import write_atomically
from ioc_models.verification.cheaper_minima import search_cheaper
from ioc_models.verification.diagnostics import Diagnostics, Optimality
from ioc_models.verification.identifiability import Identifiability, information_at
from ioc_models.verification.verdict import Verified
from ioc_solvers import Iterates

FORMAT, VERSION = "ioc-models fit", 1
_METHODS: dict[str, Any] = {
    kind.__name__: kind for kind in (Default, ANIO, NOP, KKTResidual, OneLevel, Bilevel, Projection)
}


def _state(state: State) -> dict[str, Any]:
    return {"parameters": state.parameters, "solved": state.solved, **vars(state.iterates)}


def to_bytes(fit: Fit) -> bytes:
    verified, method = fit._verified, fit._method
    problem, diagnostics = verified.problem, verified.diagnostics
    experiments = []
    for number, experiment in enumerate(problem.experiments):
        batch, state = joined(problem, verified.point, number)
        shown = None if verified.shown is verified.point else _state(joined(problem, verified.shown, number)[1])
        experiments.append(
            {
                "model": to_text(experiment.direct.declaration),
                "data": experiment.frame,
                "estimated": batch.estimated,
                "noise": list(zip(batch.recording.columns, batch.noise)),
                "fitted": _state(state),
                "shown": shown,
            }
        )
    evidence = asdict(replace(diagnostics, search=int))  # type: ignore[arg-type]
    return pack(
        {
            "format": FORMAT,
            "version": VERSION,
            "method": {"name": fit.method_name, "options": vars(method) if type(method) in _METHODS.values() else None},
            "rules": vars(fit._rules),
            "loss": problem.loss and tape_to_json(problem.loss.residual, problem.loss.value),
            "names": problem.unknowns.names,
            "values": verified.point.values,
            "experiments": experiments,
            "diagnostics": evidence | {"search": None, "errors": list(diagnostics.errors.items())},
        }
    )


def _point(problem: InverseProblem, content: dict[str, Any], key: str) -> Point:
    states = []
    for batch in problem.batches:
        saved = content["experiments"][batch.experiment]
        arrays = saved[key] or saved["fitted"]
        state = State(
            arrays["parameters"], Iterates(*(arrays[f.name] for f in fields(Iterates))), arrays["solved"]
        ).take(batch.trials)
        if state.iterates.x.shape != batch.observed.shape or state.parameters.shape != batch.parameters.shape:
            raise ValueError("its trajectories do not belong to its model")
        states.append(state)
    return Point(content["values"], states)


def _tuples(record: dict[str, Any]) -> dict[str, Any]:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return {key: frozen(value) for key, value in record.items()}


@np.errstate(all="ignore")
def _restored(content: dict[str, Any]) -> Fit:
    experiments, tape = content["experiments"], content["loss"]

    def loss(residual: ca.SX) -> ca.SX:
        return tape_from_json(tape, [residual])[0]

    noise = {name: value for saved in experiments for name, value in saved["noise"]}
    job = Job(
        bind([(from_text(saved["model"]), saved["data"]) for saved in experiments], noise, Loss(loss) if tape else None)
    )
    job.apply(ShapeRules(**content["rules"]))
    if job.problem.unknowns.names != content["names"] or content["values"].shape != (len(content["names"]),):
        raise ValueError("its values do not belong to its model")
    problem = replace(
        job.problem, batches=[replace(b, estimated=experiments[b.experiment]["estimated"]) for b in job.problem.batches]
    )
    point = _point(problem, content, "fitted")
    shown = _point(problem, content, "shown") if any(saved["shown"] for saved in experiments) else point
    saved = _tuples(content["diagnostics"])
    saved |= {
        "errors": dict(saved["errors"]),
        "optimality": Optimality(**_tuples(saved["optimality"])),
        "identifiability": Identifiability(**_tuples(saved["identifiability"])),
        "uniqueness": saved["uniqueness"] and Uniqueness(**_tuples(saved["uniqueness"])),
        "steps": tuple(Step(**step) for step in saved["steps"]),
        "search": partial(search_cheaper, problem, shown),
    }
    name, options = content["method"]["name"], content["method"]["options"]
    verified = Verified(problem, point, shown, information_at(problem, point), Diagnostics(**saved))
    return Fit(verified, None if options is None else _METHODS[name](**options), name, job.rules)


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    write_atomically(path, to_bytes(fit))


def load(path: str | os.PathLike[str]) -> Fit:
    """Open a fit that `Fit.save` wrote. No code from the file is run."""
    try:
        if Path(path).stat().st_size > 4 * limits.FILE_BYTES:
            raise ValueError("it is too large")
        data = Path(path).read_bytes()
        head = unpack(data, plain=True)
        if head["format"] != FORMAT:
            raise ValueError("it has another format")
        if head["version"] <= VERSION:
            return _restored(unpack(data))
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror or error}.") from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RuntimeError,
        MemoryError,
    ) as error:
        raise DataError(
            f"{path} is damaged, or is not a saved fit ({error}). Copy it again, or repeat the fit."
        ) from None
    raise DataError(f"{path} has format version {head['version']}, which is newer than this ioc-models. Upgrade it.")


@lru_cache(maxsize=2)  # a worker gets the same fit with every task
def _from_bytes(data: bytes) -> Fit:
    return _restored(unpack(data))


def unpickled(data: bytes, method: object) -> Fit:
    shared = _from_bytes(data)
    return Fit(shared._verified, method, shared.method_name, shared._rules)
