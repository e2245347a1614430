"""Solving the direct problems: by Newton's method from a good start, and by the NLP solver where that fails."""

from dataclasses import replace

import numpy as np

from ioc_models.data.matching import matched_values
from ioc_models.declaration.record import stack
from ioc_models.errors import DataError, listed
from ioc_models.problem.inverse import Batch, InnerState, InverseProblem, Point
from ioc_models.problem.sampling import Sampler
from ioc_solvers import Array, Ipopt, Iterate, Iterates
from ioc_solvers.arrays import largest
from ioc_solvers.interior import interior_point
from ioc_solvers.newton import TOLERANCE, Linearised, linearise, newton, system_at
from ioc_solvers.programs import solve_programs

_JOINT_SIZE = 40  # trials smaller than this share an NLP, since setting one up costs more than solving them
_FEW_CHANGES = 4
_LOOSE = 1e-5  # of a flat move of one scale
UNSOLVED = -2
# The same solver runs here whichever one the fit was given, so that a verdict does not depend on the back end.
_SOLVER = Ipopt(
    max_iter=300, tol=1e-8, mu_init=0.1, bound_push=1e-2, bound_frac=1e-2, bound_mult_init_method="constant"
)
# Among thousands of inequalities some are nearly degenerate, and only a small barrier tells which are active.
_PRECISE_SOLVER = Ipopt(**_SOLVER.options | {"tol": 1e-12, "acceptable_tol": 1e-9})


def warm_solve(
    batch: Batch,
    state: InnerState,
    tolerance: float = TOLERANCE,
    iterations: int = 60,
    descend: bool = True,
    patience: float = np.inf,
) -> InnerState:
    """Newton's method, on the active set or else the batch's smoothing. A linear or a large program has its own solver.

    Without `descend`, `solved` only means stationary.
    """
    if state.known_for(batch).last_step <= tolerance:
        return state
    problem = (batch.scale, state.parameters, state.iterates)
    if batch.smoothing:
        result = interior_point(
            batch.smoothing, *problem, tolerance=tolerance, iterations=iterations, patience=patience
        )
    elif descend and batch.direct.is_linear_program:
        return InnerState(state.parameters, *solve_programs(batch.family, batch.scale, state.parameters))
    elif descend and batch.direct.is_large_program:
        return _solve_large(batch, state, tolerance)
    else:
        result = newton(
            batch.family, *problem, tolerance=tolerance, iterations=iterations, descend=descend, patience=patience
        )
    found = InnerState.of(state.parameters, result)
    if descend and found.solved.all():
        found.known_for(batch).last_step = result.last_step
    return found


def _briefly(batch: Batch, parameters: Array, start: Iterates, tolerance: float = TOLERANCE) -> InnerState:
    result = newton(
        batch.family,
        batch.scale,
        parameters,
        start,
        tolerance=tolerance,
        iterations=12,
        patience=1,
        most_changes=_FEW_CHANGES,
    )
    return InnerState.of(parameters, result)


def _solve_large(batch: Batch, state: InnerState, tolerance: float) -> InnerState:
    """An interior-point solver finds the active set wherever a few changes of the start's do not."""
    if state.iterates.multipliers.any():
        found = _briefly(batch, state.parameters, state.iterates, tolerance)
    else:
        found = replace(state, solved=np.zeros(len(batch), bool))
    lost = np.flatnonzero(~found.solved)
    if lost.size and batch.family.is_quadratic:
        iterates, solved = solve_programs(batch.family, batch.scale, state.parameters[lost])
        if solved.any():
            found = found.with_trials(lost[solved], _briefly(batch, state.parameters[lost[solved]], iterates[solved]))
    for trial in np.flatnonzero(~found.solved)[:, None]:
        found = found.with_trials(trial, by_solver(batch, state.take(trial))[0])
        if not found.solved[trial].all():
            break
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
    large = batch.direct.is_large_program and not batch.direct.is_linear_program
    solver = _PRECISE_SOLVER if large else _SOLVER
    solution = solver.solve(family.as_nlp(state.parameters, scale, row_scale, cost_scale), Iterate(x.ravel()))
    found = family.start(solution.iterate.x.reshape(count, -1))
    if solution.status != "solved" or solution.iterate.multipliers is None:
        return InnerState(state.parameters, found, np.zeros(count, bool)), solution.status == "infeasible"
    found = replace(found, multipliers=solution.iterate.multipliers.reshape(count, -1))
    after = system_at(family, scale, state.parameters, found)
    pressing = found.multipliers / after.multiplier_scale > -after.derivatives.rows / after.row_scale
    found = replace(found, active=found.active | pressing)
    if large:
        polished = _briefly(batch, state.parameters, found)
        if polished.solved.all():
            return polished, False
        # Those rows can make the active set cycle, at a point that is optimal already.
        found = replace(found, multipliers=found.multipliers * found.active)
        return InnerState(state.parameters, found, after.convexified(found.active, np.zeros(count))[0] == 0), False
    return warm_solve(batch, InnerState(state.parameters, found, state.solved)), False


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


def _firm_rows(batch: Batch, state: InnerState) -> Array:
    """A row that holds with a zero multiplier does not stop a move off it."""
    iterates, unit = state.iterates, linearised(batch, state).system.multiplier_scale
    return np.asarray(iterates.active & (~batch.family.inequality | (iterates.multipliers > 1e-12 * unit)))


def loose_cells(batch: Batch, state: InnerState, sampler: Sampler) -> Array:
    """By sample and column: whether other minima of the same cost have other values there."""
    family, x = batch.family, state.iterates.x
    if not (family.unbent.size and sampler.columns):
        return np.zeros((len(sampler.trial), len(sampler.columns)), bool)
    system, anywhere = (
        linearised(batch, state).system,
        batch.scale * np.random.default_rng(0).uniform(1, 2, family.size),
    )
    moves = system.flat_direction(_firm_rows(batch, state))
    if batch.direct.is_linear_program and (doubtful := np.flatnonzero(largest(moves / batch.scale) > _LOOSE)).size:
        # At a degenerate vertex, rows without a multiplier may still block every move. A slight tilt tells.
        tilt = 1e-8 * system.cost_scale[doubtful, None] * anywhere / batch.scale**2
        ends = [solve_programs(family, batch.scale, state.parameters[doubtful], s * tilt)[0].x for s in (1, -1)]
        moves[doubtful] = ends[0] - ends[1]
    directions = np.stack([np.nan_to_num(moves), np.broadcast_to(anywhere, x.shape)], axis=1)
    flat, usual = np.abs(sampler.along(x, state.parameters, directions)).T
    return np.asarray(flat > _LOOSE * usual).reshape(len(sampler.trial), -1)


def kinds_of(batch: Batch, state: InnerState) -> Array:
    """1 for a minimum that is strict in what is recorded, 0 if flat, −1 for a saddle, and `UNSOLVED`."""
    state = replace(state, last=linearised(batch, state))
    kinds = linearised(batch, state).system.curvature(_firm_rows(batch, state))
    if batch.family.unbent.size:
        kinds[loose_cells(batch, state, batch.sampler).any(axis=1) & (kinds == 1)] = 0
    return np.where(state.solved, kinds, UNSOLVED)


def strictly(batch: Batch, state: InnerState) -> InnerState:
    """Solved only where the minimum is proved strict. Newton's own test can pass a flat one by rounding."""
    state = replace(state, last=linearised(batch, state))
    return replace(state, solved=kinds_of(batch, state) == 1)
