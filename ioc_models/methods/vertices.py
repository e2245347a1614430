"""The default method for linear programs, whose loss is a staircase in the weights."""

import numpy as np

from ioc_models.inner.solves import solve_all
from ioc_models.methods.method import Estimate, Job
from ioc_models.methods.suboptimality import cutting_planes, solved_towards
from ioc_models.outer.decisions import Decisions, normalisations, recorded
from ioc_models.outer.distance import refine
from ioc_models.outer.polyhedra import centred
from ioc_models.problem.inverse import InverseProblem, Point
from ioc_models.problem.values import allowed
from ioc_solvers import Array
from ioc_solvers.decompositions import free_directions

_MARGINS = (1e-2, 1e-4, 1e-6)
_ROUNDS, _LINES, _STEPS = 30, 60, 48


def _best_on_line(problem: InverseProblem, known: Decisions, values: Array, direction: Array) -> Array:
    """The middle of the lowest step of the loss, as far as the known decisions show it."""
    matrix, lower, upper = problem.restrictions.rows_at(values)
    rates = np.append(matrix @ direction * (lower < upper), direction)
    rooms = np.hstack([[lower, upper], [problem.restrictions.lower - values, problem.restrictions.upper - values]])
    ends = np.sort(rooms[:, rates != 0] / rates[rates != 0], axis=0)
    least, most = max(ends[0].max(initial=-10), -10), min(ends[1].min(initial=10), 10)
    costs, slopes = known.base + known.slopes @ values, known.slopes @ direction
    edges = [np.array([least, most])]
    for chosen in (costs.argmin(axis=1)[:, None], known.loss.argmin(axis=1)[:, None]):
        own, own_slopes = (np.take_along_axis(part, chosen, axis=1) for part in (costs, slopes))
        ties = (costs - own) / (own_slopes - slopes)
        edges.append(ties[(least < ties) & (ties < most)])
    sorted_edges = np.unique(np.concatenate(edges).round(9))
    steps = (sorted_edges[1:] + sorted_edges[:-1]) / 2
    if len(steps) > _STEPS:  # the nearest ones, and ever fewer of those further away
        steps = steps[np.argsort(np.abs(steps))[np.unique(np.geomspace(1, len(steps), _STEPS).astype(int)) - 1]]
    steps = np.append(steps[np.argsort(np.abs(steps))], 0.0)
    return np.asarray(values + steps[known.losses_along(values, direction, steps).argmin()] * direction)


def _walk(problem: InverseProblem, known: Decisions, values: Array, random: np.random.Generator) -> Array:
    """Along single weights, and at random."""
    sizes = np.where(values == 0, problem.unknowns.sizes(values), np.abs(values) + 0.1 * np.abs(values).mean())
    held = problem.restrictions.holding(~problem.unknowns.linear, values)
    basis = free_directions(np.vstack([held.equalities(values), *normalisations(problem, values)]) * sizes)
    for line in range(_LINES if basis.size else 0):
        mix: Array = basis[random.integers(len(basis))] if line % 2 else random.normal(size=basis.shape[1:])
        direction = basis @ mix / (np.linalg.norm(mix) or 1.0) * sizes * (held.lower < held.upper)
        values = _best_on_line(problem, known, values, direction).clip(held.lower, held.upper)
    return values


def _best_vertices(job: Job, start: Point, random: np.random.Generator) -> tuple[Point, bool]:
    """Also whether every trial is at the nearest vertex that is known."""
    problem, first = job.problem, Decisions.at(job.problem, start)
    best, least = start, float(first.loss.sum())
    known = first.including(Decisions.at(problem, recorded(problem, start.values)))

    def is_best(point: Point) -> bool:
        nonlocal best, least
        if better := (loss := float(Decisions.at(problem, point).loss.sum())) <= least * (1 + 1e-9):
            best, least, job.latest = point, loss, point
        return better

    def is_done() -> bool:
        return bool(least <= known.loss.min(axis=1).sum() * (1 + 1e-9) + 1e-14 * problem.total_squares)

    for margin in _MARGINS:
        rounds = 0
        for point, grown in cutting_planes(problem, best, known, margin):
            known, rounds = grown, rounds + 1
            is_best(point)
        job.record.note("suboptimality", f"margin {margin:g}", least, rounds)
        if is_done():
            break
    # The walk also leaves the ties that the margins could not.
    for rounds in range(1, _ROUNDS + 1):  # noqa: B007
        before, loss = known, least
        point, known = solved_towards(problem, best, _walk(problem, known, best.values, random), known)
        if (is_best(point) and is_done()) or (known is before and least >= loss):
            break
    job.record.note("steps of the loss", "converged", least, rounds)
    return best, is_done()


def first_vertices(job: Job) -> Point:
    """Any weights will do as a start. Unknowns in the constraints need the closed form."""
    problem = job.problem
    if job.start is None and problem.unknowns.linear.all():
        point = solve_all(problem, problem.at_recordings(allowed(problem, problem.guess)), thorough=False)
        if point.solved:
            return point
    return job.best_solved_start()


def on_vertices(job: Job, start: Point, seed: int) -> Estimate:
    """Prices, and unknowns in the constraints, move the predictions smoothly. They take turns with the weights."""
    problem, random = job.problem, np.random.default_rng(seed)
    smooth = not problem.unknowns.linear.all() or any(experiment.has_prices for experiment in problem.experiments)
    point, nearest = _best_vertices(job, start, random)
    for _ in range(3 if smooth else 0):
        result = refine(problem, point)
        job.note_descent("Gauss-Newton", result)
        point = result.here
        other, nearest = (point, True) if nearest else _best_vertices(job, point, random)
        if problem.loss_at(other) >= result.loss:
            break
        point = other
    return Estimate(problem, centred(problem, point), stationary=False, nearest=True, agreed=nearest)
