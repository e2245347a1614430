"""Refines the mesh of a fit in continuous time, until the estimates no longer depend on it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ioc_models.inner.explanation import leaves_only_noise
from ioc_models.inner.sensitivity import summed
from ioc_models.methods.method import Estimate, Job, Method
from ioc_models.methods.search import Search
from ioc_models.outer.distance import refine
from ioc_models.outer.limits import release_unreached
from ioc_models.outer.loop import Stop
from ioc_models.outer.meshes import ROUNDS, finer, regridded
from ioc_models.problem.inverse import InverseProblem, Point
from ioc_models.problem.residuals import is_exact
from ioc_models.problem.whiteness import NoiseTest
from ioc_models.starts.first import FirstStarts
from ioc_solvers.interrupts import TimeLimitError

_STANDARD_ERRORS, _RELATIVE = 0.1, 1e-5  # how far an estimate may still move, on noisy and on exact data
_SAME_LOSS = 0.1  # a loss that falls by more was largely the mesh's own error, and so were its standard errors
_UNSETTLED = (
    "The estimates still moved on the finest mesh that could be solved, so they may depend on it. A control that "
    "costs nothing can chatter: give it a small cost, or state ioc.Collocation(pieces=...)."
)


def _on_finer_meshes(problem: InverseProblem, point: Point) -> tuple[InverseProblem, Point] | None:
    experiments, batches, states = list(problem.experiments), list(problem.batches), list(point.states)
    for number, experiment in enumerate(experiments):
        own = [k for k, batch in enumerate(batches) if batch.experiment == number]
        if own and (direct := finer([batches[k] for k in own], [states[k] for k in own])):
            experiments[number] = replace(experiment, direct=direct)
            for k in own:
                batches[k], states[k] = regridded(batches[k], states[k], direct)
    if experiments == list(problem.experiments):
        return None
    return replace(problem, experiments=experiments, batches=batches), Point(point.values, states)


def _again(job: Job, method: Method, problem: InverseProblem, start: Point) -> Estimate:
    return method.estimate(replace(job, first=FirstStarts(problem), start=start, warm=True, latest=None))


def _continued(job: Job, method: Method, coarse: Estimate, problem: InverseProblem, start: Point) -> Estimate:
    """A search only descends. Any other method runs again."""
    if not isinstance(method, Search):
        return _again(job, method, problem, start)
    result = refine(problem, start, precision=1e-3)
    point = release_unreached(problem, result.here, refit=True)
    failure = None if result.settled else coarse.failure
    return replace(coarse, problem=problem, point=point, failure=failure, timed_out=result.stop is Stop.TIME)


def _has_converged(coarse: Estimate, fine: Estimate) -> bool:
    """The move is measured by the information, so that it bounds that of every determined combination."""
    problem, loss = fine.problem, fine.problem.loss_at(fine.point)
    before, move = coarse.problem.loss_at(coarse.point), fine.point.values - coarse.point.values
    still = (np.abs(move) <= _RELATIVE * np.abs(fine.point.values)).all()
    if is_exact(problem, loss) or (still and loss <= NoiseTest.negligible**2 * problem.total_squares):
        return True
    moved = move @ summed(problem, fine.point)[0].gram @ move
    return bool(moved < _STANDARD_ERRORS**2 * loss / problem.degrees_of_freedom and loss > (1 - _SAME_LOSS) * before)


def _refinements(job: Job, method: Method, estimate: Estimate) -> Iterator[Estimate]:
    for _ in range(ROUNDS):
        start = _on_finer_meshes(estimate.problem, estimate.point)
        if start is None or not start[1].solved:
            break
        coarse, estimate = estimate, _continued(job, method, estimate, *start)
        meshes = " and ".join(str(e.direct.mesh) for e in estimate.problem.experiments if e.direct.refines)
        job.record.note("finer mesh", meshes, estimate.problem.loss_at(estimate.point))
        yield estimate
        if estimate.timed_out or estimate.failure or _has_converged(coarse, estimate):
            return
    yield replace(estimate, notes=(*estimate.notes, _UNSETTLED), agreed=False)


def _stages(job: Job, method: Method, first: Estimate) -> Iterator[Estimate]:
    fine = first
    for fine in _refinements(job, method, first):
        yield fine
    misled = fine.problem.loss_at(fine.point) < (1 - _SAME_LOSS) * first.problem.loss_at(first.point)
    if misled and isinstance(method, Search) and not (fine.timed_out or leaves_only_noise(fine.problem, fine.point)):
        # The first mesh changed the loss, so it may have ranked the starts wrongly too.
        searched = _again(job, method, fine.problem, fine.point)
        if searched.point.solved:
            yield searched
            yield from () if searched.timed_out else _refinements(job, method, searched)


def converged(job: Job, method: Method) -> Estimate:
    """The method's estimate, on meshes that are fine enough."""
    latest = first = method.estimate(job)
    if first.timed_out or not any(batch.direct.refines for batch in job.problem.batches):
        return first
    try:
        for estimate in _stages(job, method, first):
            latest = estimate
    except TimeLimitError:
        return replace(latest, timed_out=True)
    return latest
