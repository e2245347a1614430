"""Gauss-Newton on the distance to the data, with every trial kept at a minimum of its direct problem."""

from dataclasses import replace

import numpy as np

from ioc_models.inner.sensitivity import Tangent, has_cheap_curvature, missing_curvature, sensitivity, summed
from ioc_models.inner.solves import warm_solve
from ioc_models.outer.loop import Descent, Step, Tolerances, descend
from ioc_models.outer.steps import StepControl
from ioc_models.problem.inverse import Batch, InnerState, InverseProblem, Point
from ioc_models.problem.quadratic import Quadratic
from ioc_solvers import Array
from ioc_solvers.newton import TOLERANCE

# Residuals this small, relative to the data's spread, are the rounding of the direct solves.
_EXACT = 1e-9
# The tolerance of a direct solve on the way. Newton's last step is taken, so the error left is about its square.
ROUGH = 2e-3
_NEGLIGIBLE = 0.02  # a gain, in noise variances


def rescaled(batch: Batch, state: InnerState, factors: Array) -> InnerState:
    """The same trajectories under a cost whose linear unknowns are all multiplied by a factor."""
    per_unknown = factors[batch.index]
    if (per_unknown == 1).all():
        return state
    parameters = state.parameters.copy()
    parameters[:, : batch.shared] *= per_unknown
    multipliers = state.iterates.multipliers * per_unknown[:, batch.direct.roles.linear][:, :1]
    return InnerState(parameters, replace(state.iterates, multipliers=multipliers), state.solved)


class Distance:
    """The loss as a function of the unknowns alone. Only a long step's solves stop at a tolerance of `loosest`.

    With `newton`, the exact Hessian is taken once near the minimum, where that is cheap, for the last digits.
    """

    def __init__(self, problem: InverseProblem, *, loosest: float = ROUGH, newton: bool = False) -> None:
        self.problem = problem
        self._loosest = loosest
        self._newton = newton and has_cheap_curvature(problem)
        self._last_loss, self._curvature = np.inf, np.zeros(0)
        self._tangents: list[Tangent] = []

    def quadratic(self, here: Point) -> Quadratic:
        problem = self.problem
        model, self._tangents = summed(problem, here)
        if self._newton and self._last_loss < 1.001 * model.loss:
            missing, self._newton = missing_curvature(problem, here), False
            self._curvature = model.safeguarded(missing) if np.isfinite(missing + model.gram).all() else self._curvature
        self._last_loss = model.loss
        if self._curvature.size:
            model = replace(model, gram=model.gram + self._curvature)
        return model.penalised(problem.restrictions, here.values)

    def move(self, here: Point, step: Step) -> tuple[Point, float]:
        states, values, factors = [], step.values, step.factors
        for batch, state, tangent in zip(self.problem.batches, here.states, self._tangents):
            start, distance = tangent.predicted(batch, state, step.heading, step.boldness)
            start = replace(start, parameters=batch.with_values(values, start.parameters))
            if distance > 2:  # far beyond where the tangent holds, the old trajectories are the better start
                start = replace(start, iterates=replace(start.iterates, x=state.iterates.x))
            tolerance = min(max(0.1 * distance, TOLERANCE), self._loosest)
            # Lasting negative curvature means that the minimum is gone, and a shorter step is the cheaper remedy.
            states.append(warm_solve(batch, rescaled(batch, start, factors), tolerance, iterations=15, patience=3))
            if not states[-1].solved.all():
                return here, np.inf
        there = Point(values * factors, states)
        loss = self.problem.loss_at(there)
        return there, loss if np.isfinite(loss) else np.inf

    def descend(
        self,
        point: Point,
        tolerances: Tolerances,
        known: Descent[Point] | None = None,
        control: StepControl = StepControl(),
    ) -> Descent[Point]:
        unknowns, restrictions = self.problem.unknowns, self.problem.restrictions
        return descend(
            self,
            point.values,
            point,
            restrictions,
            tolerances,
            groups=unknowns.scale_groups,
            linear=unknowns.linear,
            known=known,
            control=control,
        )


def refine(
    problem: InverseProblem,
    point: Point,
    *,
    precision: float = 1e-5,
    iterations: int = 100,
    known: Descent[Point] | None = None,
) -> Descent[Point]:
    """From a solved point to within about `precision` standard errors of the nearest best fit."""
    tolerances = Tolerances(
        relative=precision**2 / problem.degrees_of_freedom,
        absolute=min(_EXACT, 1e-2 * precision) ** 2 * problem.total_squares / problem.cells,
        iterations=iterations,
        negligible=_NEGLIGIBLE / problem.degrees_of_freedom,
        at_kink=_NEGLIGIBLE / problem.degrees_of_freedom * problem.has_inequalities,
    )
    return Distance(problem, newton=precision < 1e-8).descend(point, tolerances, known)


def estimate_own_values(problem: InverseProblem, point: Point, precision: float = 1e-6) -> Descent[Point]:
    """Refines the per-trial estimates alone."""
    held = problem.restrictions.holding(np.ones(len(point.values), bool), point.values).undeclared()
    return refine(replace(problem, restrictions=held), point, precision=precision)


def with_own_estimates(problem: InverseProblem, point: Point, steps: int = 3) -> Point:
    """A few rough steps of the per-trial estimates. Each trial keeps or halves its own, whatever the others do."""
    states = list(point.states)
    for k, batch in enumerate(problem.batches):
        boldness = np.ones((len(batch), 1))
        for _ in range(steps if batch.estimated else 0):
            state = states[k] if states[k].last else warm_solve(batch, states[k], ROUGH, 1)
            start = sensitivity(problem, batch, state).tangent.predicted(batch, state, point.values, boldness)[0]
            other = warm_solve(batch, start, 10 * ROUGH, iterations=15, patience=3)
            better = batch.misfits(other) < batch.misfits(states[k])
            states[k] = other if better.all() else states[k].with_trials(np.flatnonzero(better), other.take(better))
            boldness[~better] /= 3
        states[k] = states[k] if states[k].last else warm_solve(batch, states[k], 10 * ROUGH, 3)
    return Point(point.values, states)
