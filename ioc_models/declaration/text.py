"""A declaration as JSON text, for saved fits and for other processes.

CasADi's own format can name shared libraries to load and C code to compile. Here expressions are plain lists of
arithmetic steps, so that reading one runs nothing. Every key is part of the saved format.
"""

import json
from functools import lru_cache
from typing import Any

import casadi as ca

from ioc_models.declaration.lookup_tables import table_from_plain, table_to_plain
from ioc_models.declaration.record import AdditiveTerm, Constraint, Declaration, Symbol, VaryingWeight, stack, vector
from ioc_models.declaration.transcriptions import TRANSCRIPTIONS
from ioc_models.errors import ModelError, listed
from ioc_solvers.tape import Tape, with_calls


def tape_to_json(inputs: ca.SX, outputs: ca.SX) -> dict[str, Any]:
    tape = Tape.record(inputs, outputs)
    tables = [table_to_plain(function) for function in tape.functions]
    if others := [function.name() for function, table in zip(tape.functions, tables) if table is None]:
        raise ModelError(
            f"The model calls the function {listed(others)}, which cannot be saved or sent to another process. "
            "Write it in SX, or as a ca.interpolant."
        )
    return {"steps": tape.steps, "outputs": tape.outputs, "tables": tables}


def tape_from_json(content: dict[str, Any], inputs: list[ca.SX]) -> list[ca.SX]:
    arithmetic = with_calls([table_from_plain(table) for table in content.get("tables", ())])
    return Tape(content["steps"], content["outputs"]).replay(inputs, arithmetic)


def _written(declaration: Declaration) -> str:
    expressions: list[ca.SX] = []
    count = 0

    def place(matrix: ca.SX) -> list[int]:
        """Where an expression begins among the tape's outputs, and its shape."""
        nonlocal count
        expressions.append(ca.vec(ca.densify(matrix)))
        count += matrix.numel()
        return [count - matrix.numel(), *matrix.shape]

    def symbol(s: Symbol) -> dict[str, Any]:
        definition = None if s.definition is None else place(s.definition)
        numbers = {"lower": s.lower, "upper": s.upper, "guess": s.guess, "order": s.order, "phase": s.phase}
        numbers |= {"noise": s.noise, "pooled": s.pooled}
        course = None if s.course is None else place(s.course)
        return {"name": s.name, "kind": s.kind, "definition": definition, "per": s.per, "course": course, **numbers}

    def constraint(c: Constraint) -> dict[str, Any]:
        return {"label": c.label, "expression": place(c.expression), "inequality": c.inequality}

    def term(t: AdditiveTerm) -> dict[str, Any]:
        parts = {"functions": place(t.functions), "settings": place(t.settings), "to_original": place(t.to_original)}
        return {
            "column": t.column,
            "coefficients": t.coefficients,
            "linear": t.linear,
            "needs_data": t.needs_data,
        } | parts

    transcription = declaration.transcription
    content = {
        # A transcription's arguments are public, so they keep their names.
        "transcription": transcription and [type(transcription).__name__, vars(transcription)],
        "duration": declaration.duration,
        "symbols": [symbol(s) for s in declaration.symbols],
        "outputs": [[name, place(output)] for name, output in declaration.outputs.items()],
        "angles": declaration.angles,
        "cost": place(declaration.cost),
        "constraints": [constraint(c) for c in declaration.constraints],
        "restrictions": [constraint(c) for c in declaration.restrictions],
        "penalties": [place(penalty) for penalty in declaration.penalties],
        "simplexes": declaration.simplexes,
        "additive": [term(t) for t in declaration.additive],
        "has_priors": declaration.has_priors,
        "varying_weights": [
            [w.name, place(w.weight), place(w.integrand), w.knots] for w in declaration.varying_weights
        ],
    }
    return json.dumps(content | {"tape": tape_to_json(vector(declaration.symbols), stack(expressions))})


def to_text(declaration: Declaration) -> str:
    return declaration.once("text", lambda: _written(declaration))


def are_alike(one: Declaration, other: Declaration) -> bool:
    """Whether they declare the same, as a model does that is declared twice, or loaded."""
    try:
        return one is other or (one.names == other.names and to_text(one) == to_text(other))
    except ModelError:  # an external function has no text
        return False


@lru_cache(maxsize=8)  # a worker that is sent the same model again keeps its derivatives
def from_text(text: str) -> Declaration:
    content = json.loads(text)
    inputs = [ca.SX.sym(str(s["name"])) for s in content["symbols"]]
    values = tape_from_json(content["tape"], inputs)

    def expression(place: list[int]) -> ca.SX:
        first, rows, columns = place
        entries = stack(values[first : first + rows * columns])
        return entries if columns == 1 else ca.reshape(entries, rows, columns)

    def symbol(s: dict[str, Any], sx: ca.SX) -> Symbol:
        definition = s["definition"] and expression(s["definition"])
        course = expression(s["course"]) if s.get("course") else None
        rest = {key: s[key] for key in ("per", "order", "phase", "noise", "pooled")}
        return Symbol(s["name"], s["kind"], sx, s["lower"], s["upper"], s["guess"], definition, **rest, course=course)

    def constraint(c: dict[str, Any]) -> Constraint:
        return Constraint(c["label"], expression(c["expression"]), c["inequality"])

    def term(t: dict[str, Any]) -> AdditiveTerm:
        functions, settings, to_original = (expression(t[key]) for key in ("functions", "settings", "to_original"))
        return AdditiveTerm(
            t["column"], tuple(t["coefficients"]), functions, settings, to_original, t["linear"], t["needs_data"]
        )

    kind, arguments = content["transcription"] or (None, {})
    declaration = Declaration(
        kind and TRANSCRIPTIONS[kind](**arguments),
        content["duration"],
        tuple(map(symbol, content["symbols"], inputs)),
        {name: expression(place) for name, place in content["outputs"]},
        tuple(content["angles"]),
        expression(content["cost"]),
        tuple(map(constraint, content["constraints"])),
        tuple(map(constraint, content["restrictions"])),
        tuple(map(expression, content["penalties"])),
        tuple(map(tuple, content["simplexes"])),
        tuple(map(term, content["additive"])),
        content["has_priors"],
        tuple(
            VaryingWeight(name, expression(weight), expression(integrand), tuple(knots))
            for name, weight, integrand, knots in content.get("varying_weights", ())
        ),
    )
    declaration.once("text", lambda: text)
    return declaration
