"""Unknowns that the model subtracts from something that varies. The data show the range in which they can act."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import casadi as ca
import numpy as np

from ioc_models.declaration.record import TIME_VARYING, scalars, stack, vector
from ioc_models.problem.inverse import Batch, InnerState, InverseProblem, Point
from ioc_models.starts.reconstruction import reconstructed
from ioc_models.transcription.direct import DirectProblem
from ioc_solvers import Array
from ioc_solvers.tape import SX_ARITHMETIC, Tape, UnsupportedOperationError

_VARYING = ("variable", *TIME_VARYING, "given")
_POLYNOMIAL = ("add", "sub", "neg", "twice", "mul", "sq")


def _graph(direct: DirectProblem) -> tuple[Tape, list[frozenset[int]], int]:
    """The model's expressions, the symbols that each step holds, and how many of the first outputs are inequalities."""
    declaration, symbols = direct.declaration, direct.declaration.symbols
    inequalities = [c.expression for c in declaration.constraints if c.inequality]
    others = [c.expression for c in declaration.constraints if not c.inequality]
    others += [s.definition for s in symbols if s.definition is not None]
    if direct.stages:  # an event is a place in time, as the middle of a smooth switch is
        time = declaration.of_kind("phase")[0].sx * direct.stages.times[-1]
        others += [ca.sign(time - event) for event in scalars(direct.stages.times)[1:-1]]
    try:
        tape = Tape.record(
            vector(symbols), stack([*inequalities, *others, declaration.cost, *declaration.outputs.values()])
        )
    except UnsupportedOperationError:
        tape = Tape([], [])
    held: list[frozenset[int]] = []
    for name, *operands in tape.steps:
        inner = [] if name in ("input", "const") else [held[k] for k in operands]
        held.append(frozenset(operands if name == "input" else ()).union(*inner))
    return tape, held, len(inequalities)


def _angles(direct: DirectProblem) -> list[tuple[list[int], ca.SX]]:
    """The arguments of sines and cosines that hold both unknowns and something that varies, with those unknowns."""
    symbols, (tape, held, _) = direct.declaration.symbols, _graph(direct)
    found = {}
    for step in {operands[0] for name, *operands in tape.steps if name in ("sin", "cos")}:
        inside = [symbols[k] for k in sorted(held[step])]
        own, kinds = [direct.unknowns.index(s) for s in inside if s.kind == "unknown"], {s.kind for s in inside}
        if own and kinds.intersection(_VARYING) and kinds.isdisjoint(("at", "integral")):
            found[step] = own
    return (
        [*zip(found.values(), Tape(tape.steps, list(found)).replay([s.sx for s in symbols], SX_ARITHMETIC))]
        if found
        else []
    )


def names_under_sines(direct: DirectProblem) -> set[str]:
    """Of the variables and givens that a sine or a cosine is taken of."""
    symbols, (tape, held, _) = direct.declaration.symbols, _graph(direct)
    inside = {k for name, *operands in tape.steps if name in ("sin", "cos", "tan") for k in held[operands[0]]}
    return {symbols[k].name for k in inside if symbols[k].kind in _VARYING}


def _widths(direct: DirectProblem) -> list[tuple[int, int]]:
    """Pairs of a location and an unknown that stands with it inside a function such as exp, as a bump's width does."""
    symbols, (tape, held, _) = direct.declaration.symbols, _graph(direct)
    local, pairs = {k for k, _ in _differences(direct, local=True)}, list[tuple[int, int]]()
    for name, *operands in tape.steps:
        if name in ("exp", "tanh", "atan", "erf", "log", "log1p"):
            inside = {direct.unknowns.index(symbols[k]) for k in held[operands[0]] if symbols[k].kind == "unknown"}
            pairs += itertools.product(sorted(inside & local), sorted(inside - local))
    return pairs


def widths(problem: InverseProblem) -> dict[int, int]:
    """For each width without a guess, a location that it belongs to. Both are positions among the fit's unknowns."""
    pairs = [
        (row[k], row[j])
        for b in problem.batches
        for j, k in b.direct.once("widths", partial(_widths, b.direct))
        for row in b.index.tolist()
    ]
    return {
        width: place
        for width, place in pairs
        if not problem.unknowns.guessed[width] and problem.restrictions.lower[width] == 0
    }


def _slopes(angle: ca.SX, unknowns: ca.SX) -> ca.SX:
    return ca.gradient(angle, unknowns)


def phase_rates(batch: Batch, state: InnerState) -> Iterator[tuple[Array, Array]]:
    """For each sine of an unknown: the positions of its unknowns, and by sample how its argument changes with them."""
    direct, sampler = batch.direct, batch.sampler
    for number, (own, angle) in enumerate(direct.once("angles", partial(_angles, direct))):
        unknowns = vector(direct.unknowns[k] for k in own)
        kernel = sampler.kernel_of(("phase rates", number), partial(_slopes, angle, unknowns))
        yield batch.index[:, own], kernel.values(*sampler.inputs(state.iterates.x, state.parameters))[1]


def _differences(direct: DirectProblem, local: bool) -> list[tuple[int, ca.SX]]:
    """Each unknown with a difference between it and something that varies.

    The model is not linear in that difference, and for a `local` one no mere parabola either.
    """
    symbols, (tape, held, bounds) = direct.declaration.symbols, _graph(direct)
    bounding, curved = set(tape.outputs[:bounds]), set[int]()
    for step, (name, *operands) in reversed(list(enumerate(tape.steps))):
        if name not in ("input", "const"):
            bounding.update(operands if step in bounding else ())
            bends = name not in _POLYNOMIAL or (name == "sq" and (step in bounding or not local))
            curved.update(operands if step in curved else operands[name == "div" :] if bends else ())
    varying = {k for k, s in enumerate(symbols) if s.kind in _VARYING}
    sampled = {k for k, s in enumerate(symbols) if s.kind in ("at", "integral")}
    unknown = {k: direct.unknowns.index(s) for k, s in enumerate(symbols) if s.kind == "unknown"}
    found = []
    for step in sorted(curved):
        name, *operands = tape.steps[step]
        for one, other in (operands, operands[::-1]) if name in ("add", "sub") else ():
            alone = len(held[one]) == 1 and held[one] <= unknown.keys() and not held[one] & held[other]
            if alone and held[other] & varying and not held[other] & sampled:
                found.append((unknown[min(held[one])], step))
    steps = (
        Tape(tape.steps, [step for _, step in found]).replay([s.sx for s in symbols], SX_ARITHMETIC) if found else []
    )
    return [(k, difference) for (k, _), difference in zip(found, steps)]


def _roots(direct: DirectProblem, differences: list[tuple[int, ca.SX]]) -> ca.SX:
    pairs = ((direct.unknowns[k].sx, difference) for k, difference in differences)
    return stack(unknown - difference / ca.gradient(difference, unknown) for unknown, difference in pairs)


def roots_at(problem: InverseProblem, point: Point, *, local: bool = True) -> Array:
    """By sample and unknown, the value that makes a location's difference zero there, or NaN if it is none."""
    tables = []
    for batch, state in zip(problem.batches, point.states):
        direct, sampler = batch.direct, batch.sampler
        tables.append(np.full((len(sampler.trial), len(point.values)), np.nan))
        if found := direct.once(("differences", local), partial(_differences, direct, local)):
            kernel = sampler.kernel_of(("roots", local), partial(_roots, direct, found))
            positions = np.broadcast_to(batch.index, (len(batch), batch.shared))[:, [k for k, _ in found]][
                sampler.trial
            ]
            np.put_along_axis(
                tables[-1], positions, kernel.values(*sampler.inputs(state.iterates.x, state.parameters))[1], 1
            )
    table = np.vstack(tables)
    return np.where(np.isfinite(table), table, np.nan).clip(problem.restrictions.lower, problem.restrictions.upper)


def with_central_guesses(problem: InverseProblem) -> InverseProblem:
    """A set point or a place in the cost that has no guess starts amid the data, if the cost is defined there.

    One that also stands in the dynamics or an output keeps any value that the reconstruction found for it.
    """
    unknowns = problem.unknowns
    free = unknowns.in_cost & ~(unknowns.linear | unknowns.guessed) & np.isclose(problem.guess, unknowns.guess, 0.01)
    if not free.any():
        return problem
    roots, guess = roots_at(problem, problem.at_recordings(problem.guess), local=False), problem.guess
    for position in np.flatnonzero(free & np.isfinite(roots).any(axis=0)):
        central = np.where(np.arange(len(guess)) == position, np.nanmedian(roots[:, position]), guess)
        costs = [
            b.family.assembly.derivatives(b.observed, b.with_values(central)).gradient.sum() for b in problem.batches
        ]
        inside = problem.restrictions.lower[position] < central[position] < problem.restrictions.upper[position]
        guess = central if inside and np.isfinite(costs).all() and problem.restrictions.allows(central) else guess
    hidden = any(batch.unrecorded.any() for batch in problem.batches)
    follows = hidden and (guess != problem.guess)[unknowns.in_equalities | unknowns.in_outputs].any()
    problem = replace(problem, guess=guess)
    return reconstructed(problem) if follows else problem
