"""Runs a method, and then whatever its answer still needs: the noise, a finer grid, a further search, a solver."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from ioc_models.inner.explanation import leaves_only_noise
from ioc_models.inner.solves import solve_all
from ioc_models.methods.grids import has_grid, on_best_grid, usable_loss
from ioc_models.methods.method import Estimate, Job, Method
from ioc_models.methods.one_level import OneLevel
from ioc_models.methods.refinement import UNSETTLED, again, refinements, searched_again, was_misled
from ioc_models.methods.search import Search, shrunk
from ioc_models.outer.limits import release_unreached
from ioc_models.outer.noise import NoiseLearning
from ioc_models.starts.driver import Stopping
from ioc_models.starts.seating import reseated
from ioc_solvers.interrupts import TimeLimitError

_UNREFINED = "With polish=False, this is the answer on the first grid, which was not refined or compared with another."


def _with_noise_learned(job: Job, estimate: Estimate, *, only_if_explained: bool = False) -> Estimate:
    if (
        estimate.failure
        or not estimate.nearest
        or not (learned := NoiseLearning().fit(estimate.problem, estimate.point))
    ):
        return estimate
    problem, result = learned
    if any(batch.direct.declaration.rests for batch in problem.batches):
        result = reseated(problem, result)  # a noisy start that was pinned may have favoured another onset
    if not result.settled or (only_if_explained and not leaves_only_noise(problem, result.here)):
        return estimate
    job.record.note("noise learned", result.stop.value, result.loss, result.iterations)
    return replace(estimate, problem=problem, point=release_unreached(problem, result.here, refit=True))


def _stages(job: Job, method: Method, first: Estimate) -> Iterator[Estimate]:
    searched = first
    if isinstance(method, Search):  # what a first grid leaves may be its own error, and no noise
        yield (first := _with_noise_learned(job, first, only_if_explained=has_grid(job.problem)))
    latest = first
    for latest in refinements(job, method, first):
        yield latest
    if any(batch.direct.undecided_steps for batch in job.problem.batches):
        yield (latest := on_best_grid(job, method, latest))
    if not isinstance(method, Search):
        return
    misled = was_misled(first, latest) and UNSETTLED not in latest.notes  # a search would meet the same trouble
    if has_grid(job.problem) and (learned := _with_noise_learned(job, latest)) is not latest:
        for latest in chain([learned], refinements(job, method, learned)):
            yield latest
    if misled and not leaves_only_noise(latest.problem, latest.point):
        repeated = searched_again(job, method, latest)
        for latest in repeated:
            yield latest
    if searched.provisional and not leaves_only_noise(latest.problem, latest.point):
        further = again(job, method, searched.problem, None)
        if usable_loss(further) < (1 - Stopping.same) * searched.loss and not further.timed_out:
            yield from _stages(job, method, further)
            return
        latest = replace(latest, agreed=further.agreed, timed_out=further.timed_out, failure=further.failure)
        yield latest
    population = latest.problem.restrictions.population
    if (
        population
        and latest is not searched
        and not job.problem.restrictions.population
        and np.isfinite(usable_loss(latest))
    ):
        yield (latest := shrunk(job, latest, population))
    if job.chosen_solver and np.isfinite(usable_loss(latest)):
        solved = OneLevel().solve(job, solve_all(latest.problem, latest.point), latest.problem)
        yield replace(solved, agreed=latest.agreed, notes=latest.notes)


def finished(job: Job, method: Method) -> Estimate:
    latest = first = method.estimate(job)
    if not getattr(method, "polish", True):
        return replace(first, notes=(*first.notes, _UNREFINED)) if has_grid(job.problem) else first
    if job.has_final_grid:  # and the noise is known too, unless the new trials show otherwise
        return first if leaves_only_noise(first.problem, first.point) else _with_noise_learned(job, first)
    try:
        for latest in () if first.timed_out else _stages(job, method, first):
            if latest.timed_out:
                break
    except TimeLimitError:
        return replace(latest, timed_out=True)
    return latest
