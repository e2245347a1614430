"""Descents in the logarithms of some unknowns. A trade-off between physical constants is a straight line there."""

from dataclasses import replace

import numpy as np

from ioc_models.inverse.problem import InverseProblem, Point
from ioc_models.numerics.descent import LEAST_DAMPING, Descent, Quadratic, Secant, Stepper
from ioc_models.numerics.refinement import Distance
from ioc_solvers import Array

_FIRST_REACH, _LONGEST_REACH = 1.0, 4.0  # of a step in any logarithm
_NEAR = 0.5
_ITERATIONS, _TRIES = 40, 8


def _in_units(model: Quadratic, units: Array) -> Quadratic:
    gram, gradient = model.gram * np.outer(units, units), model.gradient * units
    return replace(model, gram=gram, gradient=gradient, reference=model.reference * units)


class Walker:
    """Gauss-Newton in a box around the unknowns marked `logs`. `trail` has the values and loss after every step.

    Damping would not do. It restrains an unknown by its effect, and so lets the weakest fly off in the first step.
    """

    def __init__(self, problem: InverseProblem, logs: Array) -> None:
        self.problem, self.logs = problem, logs
        self.trail: list[tuple[Array, float]] = []

    def _stepper(self, model: Quadratic, values: Array) -> tuple[Stepper, Array, Array]:
        """Its step of a marked unknown is the value times the step of the logarithm. So are the bounds returned."""
        restrictions = self.problem.restrictions
        lower, upper = (
            np.where(self.logs, values * (1 + np.log(bound / values)), bound)
            for bound in (restrictions.lower, restrictions.upper)
        )
        widened = replace(restrictions, lower=lower, upper=upper)
        stepper = Stepper(model, values, widened, self.problem.unknowns.scale_groups, None)
        return stepper, values + 0.8 * (lower - values), values + 0.8 * (upper - values)

    def _joins(self, earlier: int, reach: float) -> bool:
        values, loss = self.trail[-1]
        return any(
            other <= loss and np.abs(np.log(seen / values)[self.logs]).max() < min(reach, _NEAR)
            for seen, other in self.trail[:earlier]
        )

    def walk(self, point: Point, enough: float, *, join: bool = True) -> Descent[Point]:
        """Until a step promises less than `enough`, or with `join` comes upon a lower point of an earlier walk."""
        problem, logs, earlier = self.problem, self.logs, len(self.trail) * join
        distance, secant, reach = Distance(problem), Secant(len(logs)), _FIRST_REACH
        for iteration in range(_ITERATIONS):
            values, model = point.values, distance.quadratic(point)
            stopped = Descent(values, point, model.loss, iteration, converged=False)
            self.trail.append((values, model.loss))
            if not (np.isfinite(model.gram).all() and (values[logs] > 0).all()) or self._joins(earlier, reach):
                break
            units = np.where(logs, values, 1.0)
            corrected = secant.corrected(np.where(logs, np.log(units), values), _in_units(model, units))
            model = _in_units(corrected, 1 / units)
            stepper, lower, upper = self._stepper(model, values)
            for rejections in range(_TRIES):
                room = np.where(logs, reach * values, np.inf)
                proposal = stepper.step(LEAST_DAMPING, np.fmax(lower, values - room), np.fmin(upper, values + room))
                if proposal is None:
                    return stopped
                straight, factors = proposal
                promised, turns = model.decrease(straight - values), np.where(logs, straight / units - 1, 0)
                if promised < enough:
                    return replace(stopped, converged=True)
                curved = problem.restrictions.nearest(np.where(logs, values * np.exp(turns), straight), stepper.scale)
                if curved is None:
                    return stopped
                there, loss = distance.move(point, curved, factors, 0.5**rejections, heading=straight)
                achieved, length = (model.loss - loss) / promised, float(np.abs(turns).max())
                if achieved > 0.6:
                    reach = min(max(reach, 2 * length), _LONGEST_REACH)
                elif achieved < 0.25:
                    reach = length / (1.5 if achieved > 0 else 3)
                if achieved > 0:
                    point = there
                    break
            else:
                break
        return stopped
