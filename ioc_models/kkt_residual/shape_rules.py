"""The rules that make a free-form cost well defined: its scale, its open linear terms and its convexity."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ioc_models.errors import ModelError
from ioc_models.kkt_residual.closed_form import closed_form
from ioc_models.kkt_residual.stationarity import StationarityResidual
from ioc_models.problem.free_forms import GRID
from ioc_models.problem.geometry import Geometry, geometry_of
from ioc_models.problem.inverse import InverseProblem, Point
from ioc_models.problem.values import allowed
from ioc_solvers import Array
from ioc_solvers.decompositions import svd

_LEAST_CURVATURE = 0.05  # of the mean curvature, where convexity has to be imposed
_MARGIN = 0.1  # of the range, at each end
_NOISY = 0.4  # the relative residual from which both apply in full

Scaling = Literal["curvature", "sum", "standardised sum"]


@dataclass(frozen=True)
class ShapeRules:
    normalisation: Scaling = "curvature"
    convex: bool = True

    def __post_init__(self) -> None:
        if self.normalisation not in ("curvature", "sum", "standardised sum"):
            raise ModelError(
                f'normalisation must be "curvature", "sum" or "standardised sum", not {self.normalisation!r}.'
            )


def _with_gauge(problem: InverseProblem, geometry: Geometry) -> InverseProblem:
    """Equation 16 for the open linear terms, and the guess for a term whose variable is never traded off."""
    forms, size = problem.unknowns.free_forms, len(problem.unknowns)
    alone = [
        int(block[0])
        for block in geometry.blocks
        if len(block) == 1 and geometry.tasks[0].held[block[0], block[0]] > 0.5
    ]
    identity = np.eye(size)
    fixed = identity[[position for k in alone for position in forms[k].positions]]
    rows, directions = fixed, fixed.T
    if all(form.term.linear for form in forms):
        slopes = geometry.open_slopes * geometry.spreads[:, None]
        slopes[alone] = 0
        basis, lengths, _ = svd(slopes)
        slopes = basis[:, lengths > 1e-6] / geometry.spreads[:, None]
        linear = [form.positions[0] for form in forms]
        original = problem.unknowns.to_original[linear]
        own = original[np.arange(len(forms)), linear]
        if np.abs(original / own[:, None]).max() > 1e5:
            # Far from the origin, the slope at zero is huge, and fixing it would cost the fit its digits.
            original = identity[linear] * own[:, None]
        # Whitening keeps the rows apart when the variables' units are far from each other.
        slopes = np.linalg.qr(slopes)[0]
        rows = np.vstack([fixed, slopes.T @ original])
        directions = np.hstack([directions, identity[:, linear] @ (slopes / own[:, None])])
    levels = np.append(fixed @ problem.guess, np.zeros(len(rows) - len(fixed)))
    restrictions = problem.restrictions.with_rows("gauge", rows, levels, levels)
    return replace(problem, restrictions=restrictions, gauge_directions=directions if len(rows) else None)


def _as_rows(problem: InverseProblem, curvatures: Array, units: Array) -> Array:
    """By term and point, the row that gives f'' from the values."""
    rows = np.zeros((len(units), len(curvatures), len(problem.unknowns)))
    for k, form in enumerate(problem.unknowns.free_forms):
        rows[k][:, form.positions] = curvatures[:, form.functions] * units[k]
    return rows


def with_shape_rules(problem: InverseProblem, rules: ShapeRules) -> tuple[InverseProblem, Point]:
    """The problem with these rules among its restrictions, and its closed-form solution."""
    unknowns, forms = problem.unknowns, problem.unknowns.free_forms
    noise = problem.noise
    noises = np.array([noise[form.term.column] for form in forms])
    units = noises**2 / (
        noises @ noises / len(noises)
    )  # curvature counts per squared noise, which no change of units alters
    coefficients = {int(position) for form in forms for position in form.positions}
    free_scale = any(coefficients <= set(group.positions.tolist()) for group in unknowns.scale_groups)
    blocks = [np.arange(len(forms))]
    geometry = geometry_of(problem.batches, {form.term.column: form.settings[1] for form in forms})
    if geometry and free_scale and len(coefficients) == unknowns.in_cost.sum():
        problem = replace(_with_gauge(problem, geometry), geometry=geometry)
        blocks = [
            block for block in geometry.blocks if len(block) > 1 or geometry.tasks[0].held[block[0], block[0]] <= 0.5
        ]

    on_grid, mean = forms.surveyed
    means = _as_rows(problem, mean[None], units)[:, 0]
    if free_scale:
        if rules.normalisation == "curvature":
            rows = np.array([means[block].sum(axis=0) / len(block) for block in blocks])
        else:
            table = unknowns.to_original if rules.normalisation == "sum" else np.eye(len(unknowns))
            sums = np.array([table[form.positions[int(form.term.linear) :]].sum(axis=0) for form in forms])
            rows = np.array([sums[block].sum(axis=0) for block in blocks])
        problem = replace(problem, restrictions=problem.restrictions.with_rows("normalisation", rows, 1.0, 1.0))
    problem = replace(problem, guess=allowed(problem, problem.guess))
    point = closed_form(problem, problem.guess)
    if not rules.convex:
        return problem, point

    grids = _as_rows(problem, on_grid, units)
    lowest = (grids @ point.values).min(axis=1)
    least = _LEAST_CURVATURE
    if lowest.min() <= 0:
        misfit = _relative_residual(problem, point)
        if misfit <= 1e-7 and problem.degrees_of_freedom > 1:
            return problem, point  # the data prove this cost, and the verification asks only that they are minima
        # Noise puts some predictions just outside the data's range, so the safety margins grow with it.
        caution = min(misfit / _NOISY, 1.0)
        grids, least = (
            _as_rows(problem, forms.curvatures(forms.grid(_MARGIN * caution)), units),
            least * max(caution, 0.1),
        )
        lowest = (grids @ point.values).min(axis=1)
    usual = abs((means @ point.values).sum()) / len(means)
    floors = np.minimum(least * usual, np.where(lowest > 0, lowest / 2, np.inf))
    ruled = np.concatenate(blocks)
    rows, floors = grids[ruled].reshape(-1, len(unknowns)), np.repeat(floors[ruled], len(GRID))
    # Where the curvature is the same at neighbouring points, as a parabola's is, one row is enough.
    distinct = rows.any(axis=1) & np.concatenate([[True], (rows[1:] != rows[:-1]).any(axis=1)])
    problem = replace(
        problem, restrictions=problem.restrictions.with_rows("convexity", rows[distinct], floors[distinct], np.inf)
    )
    if lowest[ruled].min() <= 0:
        point = closed_form(problem, point.values)
    convex = problem.restrictions.violation(problem.guess) <= 1e-11
    return problem if convex else replace(problem, guess=allowed(problem, problem.guess)), point


def _relative_residual(problem: InverseProblem, point: Point) -> float:
    """The KKT residual beside the non-linear terms that make it up."""
    triangle = StationarityResidual(problem, point).factor(point.values, signs=True)[0]
    curved = np.concatenate([form.positions[int(form.term.linear) :] for form in problem.unknowns.free_forms])
    terms = np.linalg.norm(triangle[:, 1 + curved] * point.values[curved])
    return float(np.linalg.norm(triangle[:, 0]) / terms)
