"""The centre and the spread of a population, by the restricted marginal likelihood of the linearised fit.

This is the alternation of Lindstrom and Bates, "Nonlinear mixed effects models for repeated measures data".
"""

from dataclasses import replace

import numpy as np

from ioc_models.inner.sensitivity import summed
from ioc_models.outer.distance import refine
from ioc_models.outer.loop import Descent, Stop
from ioc_models.problem.inverse import InverseProblem, Point
from ioc_models.problem.pooling import wide_population, with_population
from ioc_models.problem.population import Population
from ioc_models.problem.residuals import serial_correlation
from ioc_models.problem.whiteness import NoiseTest
from ioc_solvers import Array
from ioc_solvers.decompositions import free_directions
from ioc_solvers.interrupts import TimeLimitError

_ROUNDS, _SETTLED = 12, 0.03  # of a deviation, or of the centre's standard error
_NARROWEST, _WIDEST = 1e-3, 10.0  # deviations, beside the first wide ones


class _Marginal:
    """Each group's part of the local model, in free coordinates and in units of the noise."""

    def __init__(self, problem: InverseProblem, point: Point, population: Population) -> None:
        restrictions, values, own = replace(problem.restrictions, population=None), point.values, population.positions
        model = summed(problem, point)[0].penalised(restrictions, values)
        self.population, self.variance = population, _variance(problem, point)
        units = np.where(population.positive, values[own], 1.0)
        moves = units[:, :, None] * population.slopes(values[own]) @ population.basis
        rest, sizes = np.setdiff1d(np.arange(len(values)), own), problem.unknowns.sizes(values)
        normals = restrictions.equalities(values, gauges=True)[:, rest] * sizes[rest]
        free = sizes[rest, None] * free_directions(normals[normals.any(axis=1)])
        gram, gradient, turned = model.gram / self.variance, model.gradient / self.variance, moves.transpose(0, 2, 1)
        self._gram = turned @ gram[own[:, :, None], own[:, None]] @ moves
        # The sides are the coupling to the unknowns that are not pooled, and last the gradient.
        self._sides = turned @ np.concatenate([gram[:, rest][own] @ free, gradient[own][:, :, None]], axis=2)
        self._rest = free.T @ np.column_stack([gram[np.ix_(rest, rest)] @ free, gradient[rest]])
        self._gaps = (population.centre - population.coordinates(values)) @ population.basis

    def at(self, deviation: Array) -> tuple[float, Array, Array]:
        """Twice the negative log-likelihood, the best step of the centre, and its covariance."""
        basis, gram, sides, gaps = self.population.basis, self._gram, self._sides, self._gaps
        spread, size = basis.T @ np.diag(deviation**2) @ basis, basis.shape[1]
        widening = np.eye(size) + gram @ spread
        left, passed = np.linalg.solve(widening, gram), np.linalg.solve(widening, sides)
        lost = np.einsum("gia,gib->ab", sides, spread @ passed)
        pull, coupling = np.einsum("gij,gj->gi", left, gaps), passed.sum(axis=0)
        hessian = np.block(
            [[left.sum(axis=0), coupling[:, :-1]], [coupling[:, :-1].T, self._rest[:, :-1] - lost[:-1, :-1]]]
        )
        along = np.einsum("gia,gi->a", passed, gaps)
        slope = np.append(pull.sum(axis=0) + coupling[:, -1], self._rest[:, -1] - lost[:-1, -1] + along[:-1])
        hessian += np.diag(1e-10 * hessian.diagonal() + 1e-10)
        covariance = np.linalg.inv(hessian)
        least = np.vdot(pull, gaps) + 2 * along[-1] - lost[-1, -1] - slope @ covariance @ slope
        criterion = least + np.linalg.slogdet(widening)[1].sum() + np.linalg.slogdet(hessian)[1]
        return float(criterion), -basis @ (covariance @ slope)[:size], basis @ covariance[:size, :size] @ basis.T

    def best(self, wide: Array) -> Population:
        from scipy.optimize import minimize

        def criterion(logs: Array) -> float:
            return self.at(wide * np.exp(logs))[0]

        population, bounds = self.population, [(np.log(_NARROWEST), np.log(_WIDEST))] * len(wide)
        # Near zero the likelihood is flat in the logarithm, so no search begins there.
        first = np.log(np.maximum(population.deviation / wide, 0.1))
        found = minimize(criterion, first, method="L-BFGS-B", jac="3-point", bounds=bounds)
        _, step, covariance = self.at(deviation := wide * np.exp(found.x))
        centre = population.centre + step.clip(-wide, wide)
        return replace(population, centre=centre, deviation=deviation, covariance=covariance, variance=self.variance)


def _variance(problem: InverseProblem, point: Point) -> float:
    """Residuals that are correlated in time hold less evidence than their number suggests."""
    loss = problem.loss_at(point) - problem.restrictions.penalty(point.values)
    floor, correlation = (
        NoiseTest.negligible**2 * problem.total_squares,
        np.clip(serial_correlation(problem, point), 0, 0.9),
    )
    return float(max(loss * (1 + correlation) / (1 - correlation), floor) / problem.degrees_of_freedom)


def with_shrinkage(
    problem: InverseProblem, point: Point, population: Population
) -> tuple[InverseProblem, Descent[Point]]:
    """Alternates between the groups' values and their population, from a solved point."""
    wide, steps = wide_population(problem, point.values).deviation, 0
    for number in range(_ROUNDS):
        problem = with_population(problem, replace(population, variance=_variance(problem, point)))
        result = refine(problem, point, precision=0.03)
        point, steps = result.here, steps + result.iterations
        if result.stop is Stop.TIME:
            raise TimeLimitError
        last, population = population, _Marginal(problem, point, population).best(wide)
        errors = np.sqrt(population.covariance.diagonal())
        moves = np.abs([population.centre - last.centre, population.deviation - last.deviation])
        if number and (moves <= _SETTLED * errors).all():
            break
    problem = with_population(problem, population)
    result = refine(problem, point)
    return problem, replace(result, iterations=steps + result.iterations)
