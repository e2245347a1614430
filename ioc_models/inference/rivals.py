"""Another grid that explains the data as well as the fit's. The intervals cover its estimates too."""

from dataclasses import dataclass, replace

from ioc_models import caps
from ioc_models.declaration.transcriptions import BSplinePath, PolynomialPath
from ioc_models.inner.explanation import clear_margin
from ioc_models.outer.distance import refine
from ioc_models.problem.residuals import is_exact
from ioc_models.starts.transfer import on_grids
from ioc_models.transcription.direct import DirectProblem
from ioc_models.verification.verdict import Verified
from ioc_solvers import Array


@dataclass(frozen=True, eq=False)
class Rival:
    """`shift` leads from the fit's values to its own, in users' units."""

    name: str
    shift: Array


def _other(direct: DirectProblem, richer: bool) -> DirectProblem:
    declaration, path = direct.declaration, direct.declaration.transcription
    if richer and isinstance(path, PolynomialPath) and path.degree < caps.PATH_DEGREE:
        degree = min(path.degree + 6, caps.PATH_DEGREE)
        path = PolynomialPath(degree, max(path.nodes or 0, 3 * degree))
    elif richer and isinstance(path, BSplinePath) and path.pieces < caps.SPLINE_PIECES:
        path = replace(path, pieces=min(3 * path.pieces, caps.SPLINE_PIECES))
    else:
        was_replaced = direct.undecided_steps and direct.mesh and not direct.mesh.holds
        return DirectProblem.of(declaration) if was_replaced else direct
    return declaration.once("richer", lambda: DirectProblem(replace(declaration, transcription=path)))


def rival_of(verified: Verified, *, richer: bool) -> Rival | None:
    """The staircase that continuous time replaced or, with `richer`, a path with more freedom than the declared one."""
    problem, least = verified.problem, verified.diagnostics.loss
    directs = [_other(experiment.direct, richer) for experiment in problem.experiments]
    changed = [new for new, experiment in zip(directs, problem.experiments) if new is not experiment.direct]
    if not changed or (is_exact(problem, least) and not changed[0].undecided_steps):
        return None
    other, start = on_grids(problem, verified.point, directs)
    result = refine(other, start, precision=1e-2, iterations=20) if start.solved else None
    if result is None or not (
        is_exact(problem, result.loss) or result.loss <= least + clear_margin(problem, verified.point)
    ):
        return None
    shift = problem.unknowns.to_original @ (result.values - verified.point.values)
    return Rival(str(changed[0].declaration.transcription), shift)
