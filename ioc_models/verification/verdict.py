"""Checks an estimate, whichever method made it."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ioc_models.declaration.slacks import corners_of
from ioc_models.errors import listed
from ioc_models.inner.explanation import leaves_only_noise
from ioc_models.inner.solves import UNSOLVED, kinds_of
from ioc_models.methods.settling import Settled
from ioc_models.outer.distance import refine
from ioc_models.problem.inverse import InverseProblem, Point
from ioc_models.problem.residuals import forward_errors
from ioc_models.problem.uniqueness import Uniqueness, check_theorem
from ioc_models.problem.whiteness import NoiseTest
from ioc_models.verification.cheaper_minima import search_cheaper
from ioc_models.verification.diagnostics import Diagnostics, Optimality
from ioc_models.verification.identifiability import Information, information_at
from ioc_models.verification.notes import notes_on, notes_on_doubts
from ioc_models.verification.unlimited import unlimited_unknowns
from ioc_solvers import Array

_NO_FIT = 1.5  # pure noise gives an error of about one spread
_NEGLIGIBLE = 1e-3  # a forward error below this fraction of the spread needs no second opinion
# How many times the best error is too much. A free-form basis is itself an approximation, so its errors vary more.
_MUCH_WORSE = {False: 1.5, True: 3.0}


@dataclass(frozen=True, eq=False)
class Verified:
    """`point` is the estimate. `shown` is what `predict` returns, which differs where matched values were estimated."""

    problem: InverseProblem
    point: Point
    shown: Point
    diagnostics: Diagnostics
    known_information: Information | None = None

    @cached_property
    def information(self) -> Information:
        """A loaded fit works it out on first use, since that can take direct solves."""
        return self.known_information or information_at(self.problem, self.point)


_NOT_A_MINIMUM = {
    -1: "The fitted trajectory is a saddle or a maximum of the cost, not a minimum, in {}. "
    "The default method and Bilevel() keep to minima. If one of them ended here, bound the unknowns or guess them.",
    0: "The cost is flat along some direction in {}, so its minimum is not unique. "
    "Add a cost or a constraint on what is left free, or bound its weight above zero.",
    UNSOLVED: "The direct problem has no minimum that could be found in {}. The cost may be unbounded below, or the "
    "constraints infeasible, at these values. Bound the unknowns, or give them a guess. A named method "
    "tries fewer starts than the default.",
}


def _optimality(problem: InverseProblem, point: Point) -> tuple[Optimality, list[str]]:
    labels: dict[int, list[Any]] = {kind: [] for kind in _NOT_A_MINIMUM}
    messages: dict[int, str] = {}
    for batch, state in zip(problem.batches, point.states):
        kinds = kinds_of(batch, state)
        for kind, message in _NOT_A_MINIMUM.items() if (kinds < 1).any() else ():
            trials = np.flatnonzero(kinds == kind)
            if trials.size:
                labels[kind] += batch.recording.labels[trials].tolist()
                experiment = f" of experiment {batch.experiment + 1}" if len(problem.experiments) > 1 else ""
                corners = corners_of(batch.direct.declaration) if kind == UNSOLVED else ""
                messages.setdefault(kind, message.format(batch.recording.named(trials) + experiment) + corners)
    count = sum(map(len, problem.batches))
    summary = Optimality(count, count - sum(map(len, labels.values())), *(tuple(labels[k]) for k in (-1, 0, UNSOLVED)))
    return summary, list(messages.values())


def _out_of_bounds(problem: InverseProblem, values: Array) -> list[str]:
    negative = np.flatnonzero(values < problem.restrictions.lower - 1e-9 * np.abs(values).max())
    shown = listed([f"{problem.unknowns.names[k]} = {values[k]:.4g}" for k in negative])
    message = (
        f"There is a negative weight: {shown}. No positive mix of these costs makes the recording optimal. "
        "Try other costs, or Bilevel()."
    )
    return [message] if negative.size else []


def _second_opinion(problem: InverseProblem, point: Point, information: Information, error: float) -> list[str]:
    """A method that does not look at the predictions is compared with one that does."""
    model = information.model
    promised = np.sum((model.gradient @ information.determined) ** 2)
    if error < _NEGLIGIBLE or (problem.geometry and promised < 0.5 * model.loss):
        return []
    loss = problem.loss_at(point)
    better = refine(problem, point, precision=1.0, iterations=30).loss
    if loss <= _MUCH_WORSE[bool(problem.unknowns.free_forms)] ** 2 * better:
        return []
    return [
        f"These values predict the data {np.sqrt(loss / max(better, 1e-18 * loss)):.3g} times worse than "
        "others nearby, "
        "however small the residual that the method minimised. Use the default method, or use this fit as a start."
    ]


def _uniqueness(problem: InverseProblem, point: Point, errors: dict[str, float]) -> Uniqueness | None:
    geometry = problem.geometry
    if geometry is None:
        return None
    freedom = sum(task.free.trace() for task in geometry.tasks) / len(geometry.tasks)
    squares = sum((errors.get(name, 0.0) / spread) ** 2 for name, spread in zip(geometry.names, geometry.spreads))
    # Errors of a failed fit say nothing of the noise.
    return check_theorem(geometry, float(np.sqrt(squares / max(freedom, 1))) if point.solved else 0.0)


def verify(answer: Settled) -> Verified:
    estimate, point, shown, problem = answer.estimate, answer.point, answer.shown, answer.estimate.problem
    optimality, not_minima = _optimality(problem, shown)
    errors, error = forward_errors(problem.batches, shown.states, problem)
    information = information_at(problem, point)
    uniqueness = _uniqueness(
        problem, shown, errors if shown is point else forward_errors(problem.batches, point.states, problem)[0]
    )
    problems = [*(uniqueness.problems if uniqueness else ()), *filter(None, [estimate.failure])]
    problems += _out_of_bounds(problem, point.values) + not_minima
    if not problems and not estimate.nearest:
        problems += _second_opinion(problem, point, information, error)
    if not problems and error > _NO_FIT and not estimate.held_to_cheapest:
        problems.append(
            f"The predictions miss by {error:.0%} of the data's spread, far worse than each column's mean would. "
            "Check the units and signs of the columns and givens, and look for a missing constraint or cost."
        )
    at_best = estimate.nearest and not problems and not estimate.timed_out
    unlimited = unlimited_unknowns(problem, point, information.model) if at_best else ()
    summary, unsound = information.summary, set(unlimited)
    if uniqueness and not uniqueness.ok:
        sound = {name for block in uniqueness.identifiable for name in block}
        unsound |= {n for f in problem.unknowns.free_forms if f.term.column not in sound for n in f.term.coefficients}
    if unsound:
        undetermined = unsound.union(summary.undetermined)
        summary = replace(summary, undetermined=tuple(n for n in problem.unknowns.names if n in undetermined))
    white = leaves_only_noise(problem, point)
    residuals = [batch.residuals(state) for batch, state in zip(problem.batches, point.states)]
    explained = white or (point.solved and estimate.agreed and NoiseTest().passes(problem, residuals, filtered=True))
    confirmed = (white or estimate.agreed) and not (estimate.timed_out or problems)
    doubts = [] if problems else notes_on_doubts(problem, point, confirmed, explained, estimate.timed_out)
    notes = (
        *doubts,
        *dict.fromkeys(estimate.notes),
        *notes_on(problem, shown, information.summary, unlimited, uniqueness, 0.0 if explained else error),
    )
    diagnostics = Diagnostics(
        tuple(problems),
        notes,
        confirmed,
        explained,
        problem.loss_at(point),
        error,
        errors,
        optimality,
        summary,
        uniqueness,
        (),
        partial(search_cheaper, problem, shown),
        problem.unknowns.names,
    )
    return Verified(problem, point, shown, diagnostics, information)
