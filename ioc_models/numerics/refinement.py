"""Gauss-Newton on the distance to the data, with every trial kept at a minimum of its direct problem."""

from dataclasses import replace

import numpy as np

from ioc_models.inverse.problem import Batch, InverseProblem, Point, State
from ioc_models.numerics.descent import Descent, Quadratic, descend
from ioc_models.numerics.forward import follow
from ioc_models.numerics.sensitivity import Tangent, missing_curvature, summed
from ioc_solvers import Array
from ioc_solvers.newton import TOLERANCE

# Residuals this small, relative to the data's spread, are the rounding of the direct solves.
_EXACT = 1e-9
# The tolerance of a direct solve on the way. Newton's last step is taken, so the error left is about its square.
ROUGH = 2e-3


def rescaled(batch: Batch, state: State, factors: Array) -> State:
    """The same trajectories under a cost whose linear unknowns are all multiplied by a factor."""
    per_unknown = factors[batch.index]
    if (per_unknown == 1).all():
        return state
    parameters = state.parameters.copy()
    parameters[:, : batch.index.shape[1]] *= per_unknown
    multipliers = state.iterates.multipliers * per_unknown[:, batch.direct.roles.linear][:, :1]
    return State(parameters, replace(state.iterates, multipliers=multipliers), state.solved)


class Distance:
    """The loss as a function of the unknowns alone. With `inexact`, a long step is solved only roughly."""

    def __init__(self, problem: InverseProblem, *, inexact: bool = True, curvature: Array | None = None) -> None:
        self.problem = problem
        self._inexact, self._curvature = inexact, curvature
        self._tangents: list[Tangent] = []

    def quadratic(self, here: Point) -> Quadratic:
        problem = self.problem
        model, self._tangents = summed(problem, here)
        if self._curvature is not None:
            model = replace(model, gram=model.gram + self._curvature)
        return model.penalised(problem.restrictions, here.values)

    def move(self, here: Point, values: Array, factors: Array, boldness: float) -> tuple[Point, float]:
        states = []
        for batch, state, tangent in zip(self.problem.batches, here.states, self._tangents):
            start, distance = tangent.predicted(batch, state, values, boldness)
            if distance > 2:  # far beyond where the tangent holds, the old trajectories are the better start
                start = replace(start, iterates=replace(start.iterates, x=state.iterates.x))
            tolerance = min(max(0.1 * distance, TOLERANCE), ROUGH) if self._inexact else TOLERANCE
            states.append(follow(batch, rescaled(batch, start, factors), tolerance, iterations=15))
            if not states[-1].solved.all():
                return here, np.inf
        there = Point(values * factors, states)
        loss = self.problem.loss_at(there)
        return there, loss if np.isfinite(loss) else np.inf


def refine(
    problem: InverseProblem,
    point: Point,
    *,
    precision: float = 1e-5,
    iterations: int = 100,
    known: Descent[Point] | None = None,
    curvature: Array | None = None,
) -> Descent[Point]:
    """From a solved point to within about `precision` standard errors of the nearest best fit."""
    return descend(
        Distance(problem, curvature=curvature),
        point.values,
        point,
        problem.restrictions,
        groups=problem.unknowns.scale_groups,
        relative=precision**2 / problem.degrees_of_freedom,
        absolute=min(_EXACT, 1e-2 * precision) ** 2 * problem.signal / problem.cells,
        iterations=iterations,
        known=known,
        negligible=0.02 / problem.degrees_of_freedom,
    )


def refine_fully(problem: InverseProblem, point: Point) -> Descent[Point]:
    """To an NLP solver's tolerance. Where the exact Hessian is cheap, the last steps are Newton's, and far fewer."""
    plain = problem.unknowns.linear.all() and not problem.loss
    if not plain or any(batch.estimated or len(batch.index) > 1 for batch in problem.batches):
        return refine(problem, point, precision=1e-9)
    near = refine(problem, point, precision=(1e-5 * problem.degrees_of_freedom) ** 0.5)
    missing = missing_curvature(problem, near.here)
    curvature = near.model.tamed(missing) if near.model and np.isfinite(missing).all() else None
    result = refine(problem, near.here, precision=1e-9, curvature=curvature)
    return replace(result, iterations=near.iterations + result.iterations)


def estimate_own_values(problem: InverseProblem, point: Point) -> Descent[Point]:
    """Refines the per-trial estimates alone."""
    held = replace(problem.restrictions.holding(np.ones(len(point.values), bool), point.values), declared=None)
    return refine(
        replace(problem, restrictions=replace(held, declared_inequality=np.zeros(0, bool))), point, precision=1e-6
    )
