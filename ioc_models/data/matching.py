"""The values that matched expressions have in the data."""

from dataclasses import dataclass

import casadi as ca
import numpy as np

from ioc_models.data.recording import Recording
from ioc_models.data.rest import edge_of_rest
from ioc_models.declaration.record import MATCHED, SIGNALS, Declaration, Symbol, stack, vector
from ioc_models.errors import DataError, ModelError
from ioc_models.transcription.direct import DirectProblem
from ioc_solvers import Array
from ioc_solvers.compiled import Compiled


@dataclass(frozen=True, eq=False)
class _Matcher:
    """`cells` lists the columns and phases that are read, and `needed` tells those that no estimate can replace."""

    cells: list[tuple[str, float]]
    needed: list[bool]
    evaluate: Compiled


def _matcher(declaration: Declaration, recorded: tuple[str, ...]) -> _Matcher:
    cells: dict[tuple[str, float], ca.SX] = {}
    outputs = {name: expression for name, expression in declaration.outputs.items() if name in recorded}

    # A static variable has one cell, so it can stand for that cell itself.
    variables = {s.name: s.sx for s in declaration.of_kind("variable") if declaration.transcription is None}

    def cell(name: str, phase: float) -> ca.SX:
        if (name, phase) not in cells:
            cells[name, phase] = variables[name] if name in variables else ca.SX.sym(name)
        return cells[name, phase]

    def of_symbol(symbol: Symbol, phase: float) -> ca.SX:
        if symbol.kind == "stage" or (symbol.kind == "at" and symbol.order):
            raise ModelError("m.match does not work at an event. Constrain that value to a given or an unknown.")
        if symbol.kind == "at" and symbol.definition is not None:
            return from_data(symbol.definition, symbol.phase)
        if symbol.kind in ("unknown", "integral", "input"):
            raise ModelError(
                f"A matched expression holds {symbol.name}, so the data alone do not give its value. "
                "Record it as a column with m.output, or constrain it to a given."
            )
        if symbol.kind in ("variable", *SIGNALS) or symbol.noise:
            return cell(symbol.name, phase)
        return ca.SX(phase) if symbol.kind == "phase" else symbol.sx

    def from_data(expression: ca.SX, phase: float) -> ca.SX:
        symbols = declaration.symbols_in(expression)
        if not (expression.is_symbolic() and symbols[0].name in recorded):
            for name, output in outputs.items():
                if ca.is_equal(expression, output, 8):
                    return cell(name, phase)
        values = [of_symbol(symbol, phase) for symbol in symbols]
        if all(value is symbol.sx for value, symbol in zip(values, symbols)):
            return expression
        return values[0] if expression.is_symbolic() else ca.substitute(expression, vector(symbols), stack(values))

    def values_of(kind: str) -> list[ca.SX]:
        symbols = declaration.of_kind(kind)
        return [ca.SX(0) if s.definition is None else from_data(s.definition, 0.0) for s in symbols]

    matched = values_of("matched") + values_of("pinned")
    needed = len(cells)
    estimated = values_of("estimated")
    inputs = [stack(cells.values()), vector(declaration.of_kind("given", "duration"))]
    return _Matcher(
        list(cells), [k < needed for k in range(len(cells))], Compiled(inputs, [stack(estimated + matched)])
    )


def _matcher_for(direct: DirectProblem, recording: Recording) -> _Matcher:
    return direct.once(("matcher", recording.columns), lambda: _matcher(direct.declaration, recording.columns))


def _when(direct: DirectProblem, phase: float) -> str:
    return "" if direct.static else {0.0: " at the start", 1.0: " at the end"}.get(phase, f" at phase {phase:g}")


def matched_cells(direct: DirectProblem, recording: Recording) -> Array:
    """By sample and column, what the task of a trial shows: its matched instants, and the givens that were measured."""
    declaration, shown = direct.declaration, np.zeros(recording.values.shape, bool)
    timed = [direct.static or name not in direct.constant_columns for name in recording.columns]
    for phase in {phase for _, phase in _matcher_for(direct, recording).cells}:
        distances = np.abs(recording.phase - phase)
        shown[distances == np.minimum.reduceat(distances, recording.starts[:-1])[recording.trial]] = timed
    return np.asarray(shown | np.isin(recording.columns, list(declaration.measured_givens)))


def unrecorded_matches(direct: DirectProblem, recording: Recording) -> list[str]:
    """What the matched expressions read and the table has no column for, each as words for a message."""
    matches = direct.declaration.of_kind(*MATCHED) and not recording.plans
    cells = _matcher_for(direct, recording).cells if matches else []
    return [repr(name) + _when(direct, phase) for name, phase in cells if name not in recording.columns]


def matched_values(direct: DirectProblem, recording: Recording, neutral: Array | None = None) -> Array:
    """Per trial: first guesses of the estimated values, then the matched ones.

    For a first guess, an owner that was not recorded takes its value in `neutral`, or else the model's guess.
    """
    declaration = direct.declaration
    if not declaration.of_kind(*MATCHED):
        return np.zeros((len(recording), 0))
    if recording.plans:
        return recording.plans.origins
    matcher, whole = _matcher_for(direct, recording), recording.restored()
    cells = np.full((len(recording), len(matcher.cells)), np.nan)
    for k, ((name, phase), needed) in enumerate(zip(matcher.cells, matcher.needed)):
        if name in recording.columns:
            cells[:, k] = (whole if needed else recording).interpolate(name, np.array([phase]), extend=not needed)[:, 0]
        lacking = np.flatnonzero(np.isnan(cells[:, k]))
        if needed and lacking.size:
            raise DataError(
                f"m.match needs {name!r}{_when(direct, phase)}, and it is not recorded in {recording.named(lacking)}. "
                f"Fill it in, drop that {recording.unit}, "
                "constrain it to a given or a number instead, or let the fit estimate it: m.match(..., estimate=True)."
            )
        if lacking.size:
            guesses = zip(direct.owners, direct.neutral_values if neutral is None else neutral)
            cells[lacking, k] = next((guess for owner, guess in guesses if owner.name == name), np.nan)
    values = matcher.evaluate(cells, recording.givens)[0]
    estimated = len(declaration.of_kind("estimated"))
    values[:, :estimated][~np.isfinite(values[:, :estimated])] = 0.0
    for k, symbol in enumerate(declaration.of_kind("estimated")):
        if symbol.noise:
            values[:, k] = whole.values[whole.starts[:-1], whole.columns.index(symbol.name)]
        elif symbol.definition is None:
            values[:, k] = edge_of_rest(recording, symbol.name)
    undefined = np.flatnonzero(~np.isfinite(values).all(axis=1))
    if undefined.size:
        raise DataError(
            f"A matched expression is not finite on the data of {recording.named(undefined)}. Check those values."
        )
    return values
