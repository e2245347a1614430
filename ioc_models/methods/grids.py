"""Which agent a fit under RK4 stands for.

RK4 steps stand for three agents: one on that very grid, one that holds its controls under the exact dynamics, and one
in continuous time. The last is taken unless the data clearly favour a staircase.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ioc_models.inner.explanation import clear_margin, leaves_only_noise
from ioc_models.methods.method import Estimate, Job, Method
from ioc_models.methods.refinement import UNSETTLED, again, continued, meshes_of, on_finer_meshes, refinements
from ioc_models.methods.search import Search
from ioc_models.outer.distance import refine
from ioc_models.problem.inverse import InverseProblem
from ioc_models.problem.residuals import is_exact
from ioc_models.problem.values import allowed
from ioc_models.starts.differences import with_central_guesses
from ioc_models.starts.reconstruction import reconstructed
from ioc_models.starts.transfer import on_grids
from ioc_models.transcription.direct import DirectProblem
from ioc_models.transcription.shooting import ShootingLayout
from ioc_solvers.arrays import or_infinity
from ioc_solvers.interrupts import TimeLimitError

_BROKEN = 0.1  # an integration error, in spreads, beyond which RK4's fit is no start for any other
_ROUNDING, _AS_EXACT, _STALLED = 1e-20, 100.0, 0.2  # of the total squares, and ratios of losses


def _integration_error(estimate: Estimate) -> float:
    errors = [
        batch.direct.layout.integration_error(state.iterates.x, state.parameters, batch.owner_scale)
        for batch, state in zip(estimate.problem.batches, estimate.point.states)
        if batch.direct.undecided_steps and isinstance(batch.direct.layout, ShootingLayout)
    ]
    return or_infinity(np.max(errors, initial=0))


def has_grid(problem: InverseProblem) -> bool:
    return any(batch.direct.refines or batch.direct.undecided_steps for batch in problem.batches)


def usable_loss(estimate: Estimate) -> float:
    return estimate.loss if estimate.point.solved and not estimate.failure else np.inf


def _as_exact_as(held: Estimate, rival: Estimate) -> Estimate | None:
    """Both fit to a millionth. Finer meshes show whether the rival's error vanishes too, or settles above rounding."""
    last, target = np.inf, _AS_EXACT * max(held.loss, _ROUNDING * held.problem.total_squares)
    while target < rival.loss < _STALLED * last and (start := on_finer_meshes(rival.problem, rival.point)):
        if not start[1].solved:
            return None
        last, rival = rival.loss, replace(rival, problem=start[0], point=refine(*start, precision=1e-9).here)
    return rival if rival.loss <= target else None


def _rival(job: Job, held: Estimate, other: Callable[[DirectProblem], DirectProblem], *, search: bool) -> Estimate:
    """The best fit on other grids, or `held` if it is clearly better or there is none."""
    problem, start = on_grids(held.problem, held.point, [other(e.direct) for e in held.problem.experiments])
    bar = usable_loss(held) + clear_margin(held.problem, held.point)
    if search:
        problem = with_central_guesses(reconstructed(replace(problem, guess=allowed(problem, problem.unknowns.guess))))
        rival = again(job, Search(), problem, start if start.solved else None)
    else:
        rival = continued(job, Search(), held, problem, start) if start.solved else replace(held, failure="unsolved")
    job.record.note(other.__name__, meshes_of(problem), usable_loss(rival))
    for fine in refinements(job, Search(), rival) if np.isfinite(usable_loss(rival)) else ():
        gain, rival = abs(rival.loss - fine.loss), fine
        if fine.timed_out or fine.loss - bar > 2 * gain:  # no finer mesh will close that gap
            break
    if rival.timed_out:
        raise TimeLimitError
    if UNSETTLED in rival.notes:
        bar -= 2 * (bar - usable_loss(held))
    if is_exact(problem, max(usable_loss(rival), usable_loss(held))):
        return _as_exact_as(held, rival) or held
    return rival if usable_loss(rival) < bar else held


def on_best_grid(job: Job, method: Method, declared: Estimate) -> Estimate:
    problem, error = declared.problem, _integration_error(declared)
    # Without the controls, a staircase can pass exactly through the states of another agent in continuous time.
    shown = any(
        owner.kind == "control" and owner.name in b.recording.columns
        for b in problem.batches
        for owner in b.direct.owners
    )
    if not declared.nearest or (shown and is_exact(problem, usable_loss(declared))):
        return declared
    search = isinstance(method, Search) and (error > _BROKEN or usable_loss(declared) == np.inf)
    if not (search or np.isfinite(usable_loss(declared))):
        return declared
    # An error of this size in every cell could move an estimate by a standard error at most.
    matters = error**2 * problem.total_squares > declared.loss / problem.degrees_of_freedom
    matters &= not is_exact(problem, usable_loss(declared))
    held = declared
    if matters:
        search &= not leaves_only_noise(problem, declared.point)
        held = _rival(job, declared, DirectProblem.accurate, search=search and error > _BROKEN)
    best = _rival(job, held, DirectProblem.continuous, search=search and usable_loss(held) == np.inf)
    job.record.note("grid", meshes_of(best.problem), best.loss)
    return best if best is declared or isinstance(method, Search) else again(job, method, best.problem, best.point)
