"""Refines the mesh of a fit in continuous time, until the estimates no longer depend on it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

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

_STANDARD_ERRORS, _RELATIVE = 0.1, 1e-5  # how far an estimate may still move, on noisy and on exact data
_SAME_LOSS = 0.1  # a loss that falls by more was largely the mesh's own error, and so were its standard errors
_FINE_STARTS = 3
UNSETTLED = (
    "The estimates still moved on the finest mesh that could be solved, so they may depend on it. A control that "
    "costs nothing can chatter: give it a small cost, or state ioc.Collocation(pieces=...)."
)


def on_finer_meshes(problem: InverseProblem, point: Point) -> tuple[InverseProblem, Point] | None:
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


def again(job: Job, method: Method, problem: InverseProblem, start: Point | None) -> Estimate:
    return method.estimate(
        replace(
            job, first=FirstStarts(problem), start=start, warm=bool(start), latest=None, patient=True, trusted=False
        )
    )


def continued(job: Job, method: Method, coarse: Estimate, problem: InverseProblem, start: Point) -> Estimate:
    """A search only descends. Any other method runs again."""
    if not isinstance(method, Search):
        return again(job, method, problem, start)
    result = refine(problem, start, precision=1e-3)
    point = release_unreached(problem, result.here, refit=True)
    failure = None if result.settled else coarse.failure
    return replace(coarse, problem=problem, point=point, failure=failure, timed_out=result.stop is Stop.TIME)


def _has_converged(coarse: Estimate, fine: Estimate) -> bool:
    """The move is measured by the information, so that it bounds that of every determined combination."""
    problem, loss = fine.problem, fine.loss
    before, move = coarse.loss, fine.point.values - coarse.point.values
    still = (np.abs(move) <= _RELATIVE * np.abs(fine.point.values)).all()
    if is_exact(problem, loss) or (still and loss <= NoiseTest.negligible**2 * problem.total_squares):
        return True
    moved = move @ summed(problem, fine.point)[0].gram @ move
    return bool(moved < _STANDARD_ERRORS**2 * loss / problem.degrees_of_freedom and loss > (1 - _SAME_LOSS) * before)


def refinements(job: Job, method: Method, estimate: Estimate) -> Iterator[Estimate]:
    if UNSETTLED in estimate.notes or not any(batch.direct.refines for batch in estimate.problem.batches):
        return
    for _ in range(ROUNDS):
        start = on_finer_meshes(estimate.problem, estimate.point)
        if start is None or not start[1].solved:
            break
        coarse, estimate = estimate, continued(job, method, estimate, *start)
        job.record.note("finer mesh", meshes_of(estimate.problem), estimate.loss)
        yield estimate
        if estimate.timed_out or estimate.failure or _has_converged(coarse, estimate):
            return
    yield replace(estimate, notes=(*estimate.notes, UNSETTLED), agreed=False)


def meshes_of(problem: InverseProblem) -> str:
    return " and ".join(str(e.direct.mesh or e.direct.declaration.transcription) for e in problem.experiments)


def was_misled(coarse: Estimate, fine: Estimate) -> bool:
    """A first grid that changed the loss may have ranked the starts wrongly too."""
    return fine is not coarse and fine.loss < (1 - _SAME_LOSS) * coarse.loss


def searched_again(job: Job, method: Search, fine: Estimate) -> Iterator[Estimate]:
    """Briefly, since each start costs far more on a fine grid."""
    searched = again(job, replace(method, budget=min(method.budget, _FINE_STARTS)), fine.problem, fine.point)
    if searched.point.solved and searched.loss < (1 - _SAME_LOSS) * fine.loss:
        yield searched
        yield from refinements(job, method, searched)
