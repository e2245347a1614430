"""Solving the direct problems: by Newton's method from a good start, and by the NLP solver where that fails."""

from dataclasses import replace

import numpy as np

from ioc_models.data.matching import matched_values
from ioc_models.declaration.record import stack
from ioc_models.errors import DataError, listed
from ioc_models.problem.inverse import Batch, InnerState, InverseProblem, Point
from ioc_solvers import Array, Ipopt, Iterate
from ioc_solvers.interior import interior_point
from ioc_solvers.newton import TOLERANCE, Linearised, linearise, newton, system_at

_JOINT_SIZE = 40  # trials smaller than this share an NLP, since setting one up costs more than solving them
UNSOLVED = -2
# The same solver runs here whichever one the fit was given, so that a verdict does not depend on the back end.
_SOLVER = Ipopt(
    max_iter=300, tol=1e-8, mu_init=0.1, bound_push=1e-2, bound_frac=1e-2, bound_mult_init_method="constant"
)


def warm_solve(
    batch: Batch,
    state: InnerState,
    tolerance: float = TOLERANCE,
    iterations: int = 60,
    descend: bool = True,
    patience: float = np.inf,
) -> InnerState:
    """Newton's method alone, on the active set or else the batch's smoothing.

    Without `descend`, `solved` only means stationary.
    """
    if state.known_for(batch).last_step <= tolerance:
        return state
    problem = (batch.scale, state.parameters, state.iterates)
    if batch.smoothing:
        result = interior_point(
            batch.smoothing, *problem, tolerance=tolerance, iterations=iterations, patience=patience
        )
    else:
        result = newton(
            batch.family, *problem, tolerance=tolerance, iterations=iterations, descend=descend, patience=patience
        )
    found = InnerState(state.parameters, result.iterates, result.solved, result.last)
    if descend and found.solved.all():
        found.known_for(batch).last_step = result.last_step
    return found


def linearised(batch: Batch, state: InnerState) -> Linearised:
    return state.last or linearise(batch.family, batch.scale, state.parameters, state.iterates)


def by_solver(batch: Batch, state: InnerState, *, scaled: bool = True) -> tuple[InnerState, bool]:
    """These trials as one NLP, polished by Newton's method. Also whether the solver found it infeasible."""
    family, count = batch.family, len(state.parameters)
    scale = batch.scale if scaled else np.ones(family.size)
    x = family.inside(np.nan_to_num(state.iterates.x), scale)
    before = system_at(family, scale, state.parameters, family.start(x))
    row_scale, cost_scale = (
        (before.row_scale, float(before.cost_scale.mean())) if scaled else (np.ones_like(before.row_scale), 1.0)
    )
    solution = _SOLVER.solve(family.as_nlp(state.parameters, scale, row_scale, cost_scale), Iterate(x.ravel()))
    found = family.start(solution.iterate.x.reshape(count, -1))
    if solution.status != "solved" or solution.iterate.multipliers is None:
        return InnerState(state.parameters, found, np.zeros(count, bool)), solution.status == "infeasible"
    found = replace(found, multipliers=solution.iterate.multipliers.reshape(count, -1))
    after = system_at(family, scale, state.parameters, found)
    pressing = found.multipliers / after.multiplier_scale > -after.derivatives.rows / after.row_scale
    return warm_solve(
        batch, InnerState(state.parameters, replace(found, active=found.active | pressing), state.solved)
    ), False


def solve_batch(batch: Batch, state: InnerState, *, thorough: bool = True, tolerance: float = TOLERANCE) -> InnerState:
    """Descend to a local minimum in every trial. Unless `thorough`, stop at the first trial that has none."""
    result = warm_solve(batch, state, tolerance)
    if result.solved.all():
        return result
    pending = np.flatnonzero(~result.solved)
    joint = batch.family.size + batch.family.row_count <= _JOINT_SIZE
    groups = [pending] if joint else list(pending[:, None])
    failures = 0
    while groups and failures < (20 if thorough else 1):
        trials = groups.pop()
        start = state.take(trials)
        # A small push takes a start off a saddle, where the gradient would not.
        push = 1e-3 * batch.scale * np.cos(np.arange(1, batch.family.size + 1) ** 2)
        found, infeasible = by_solver(
            batch, replace(start, iterates=replace(start.iterates, x=start.iterates.x + push))
        )
        if not found.solved.any() and len(trials) > 1:
            groups += np.array_split(trials, 2)
            continue
        if infeasible and not (batch.direct.roles.in_equalities | batch.direct.roles.in_inequalities).any():
            _refuse_if_infeasible(batch, start, trials)
        failures += not found.solved.all()
        result = result.with_trials(trials[found.solved], found.take(found.solved))
    return result


def _refuse_if_infeasible(batch: Batch, state: InnerState, trials: Array) -> None:
    # A local solver can get stuck on its way to a feasible point, so a second start has to agree.
    found, infeasible = by_solver(
        batch, replace(state, iterates=batch.family.start(batch.observed[trials])), scaled=False
    )
    if infeasible:
        system = system_at(batch.family, batch.scale, found.parameters, found.iterates)
        rows = system.derivatives.rows[0] / system.row_scale[0]
        worst = batch.direct.rows[int(batch.family.violation(rows).argmax())]
        declaration = batch.direct.declaration
        held = [s.definition if s.kind == "at" else s.sx for s in declaration.symbols_in(worst.expression)]
        names = listed(
            [symbol.name for symbol in declaration.symbols_in(stack(held)) if symbol.name in declaration.names]
        )
        raise DataError(
            f"Nothing satisfies all constraints in {batch.recording.named(trials)}, which is infeasible. "
            f"The worst violated is the {worst.label}, on {names}. Check its conditions against it."
        )


def solve_all(problem: InverseProblem, point: Point, *, thorough: bool = True, tolerance: float = TOLERANCE) -> Point:
    states = list(point.states)
    for k, batch in enumerate(problem.batches):
        states[k] = solve_batch(batch, states[k], thorough=thorough, tolerance=tolerance)
        if not (thorough or states[k].solved.all()):
            break
    return Point(point.values, states)


def solve_start(problem: InverseProblem, point: Point, *, thorough: bool = True, tolerance: float = TOLERANCE) -> Point:
    """A trial's reconstructed estimates may break a limit, as a noisy start speed does. Its first guesses follow."""
    found = solve_all(problem, point, thorough=thorough, tolerance=tolerance)
    states = list(found.states)
    for k, (batch, state) in enumerate(zip(problem.batches, found.states)):
        if batch.estimated and batch.family.has_inequalities and not state.solved.all():
            lost, parameters = np.flatnonzero(~state.solved), state.parameters.copy()
            guesses = matched_values(batch.direct, batch.recording)[lost, : batch.estimated]
            parameters[lost, batch.estimates] = guesses
            again = state.with_trials(lost, replace(point.states[k], parameters=parameters).take(lost))
            states[k] = solve_batch(batch, again, thorough=False, tolerance=tolerance)
            if not states[k].solved.all():
                return found
    return Point(point.values, states)


def kinds_of(batch: Batch, state: InnerState) -> Array:
    """1 for a strict minimum, 0 if flat, −1 for a saddle, and `UNSOLVED`."""
    system, iterates = linearised(batch, state).system, state.iterates
    # A row that holds with a zero multiplier does not stop a move off it.
    firm = iterates.active & (~batch.family.inequality | (iterates.multipliers > 1e-12 * system.multiplier_scale))
    return np.where(state.solved, system.curvature(firm), UNSOLVED)


def strictly(batch: Batch, state: InnerState) -> InnerState:
    """Solved only where the minimum is proved strict. Newton's own test can pass a flat one by rounding."""
    state = replace(state, last=linearised(batch, state))
    return replace(state, solved=kinds_of(batch, state) == 1)
