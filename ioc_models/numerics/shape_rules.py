"""The rules that make a free-form cost well defined: its scale, its open linear terms and its convexity."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ioc_models.errors import ModelError
from ioc_models.inverse.geometry import Geometry, geometry_of
from ioc_models.inverse.problem import InverseProblem, Point
from ioc_models.inverse.unknowns import FreeForm
from ioc_models.numerics.closed_form import closed_form
from ioc_models.numerics.starts import allowed
from ioc_models.numerics.stationarity import StationarityResidual
from ioc_solvers import Array

_GRID = np.linspace(0, 1, 61)
_LEAST_CURVATURE = 0.05  # of the mean curvature, where convexity has to be imposed
_MARGIN = 0.1  # of the range, at each end
_NOISY = 0.4  # the relative residual from which both apply in full
_MOST_AVERAGED = 20_000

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


def _observations(problem: InverseProblem, form: FreeForm) -> tuple[Array, float]:
    """The recorded values of a term's column, and its noise."""
    column = form.term.column
    places = [(b, b.recording.columns.index(column)) for b in problem.batches if column in b.recording.columns]
    values = np.concatenate([batch.recording.values[:, k] for batch, k in places])
    values = values[~np.isnan(values)]
    if len(values) > _MOST_AVERAGED:  # a normalisation needs no more, and quantiles ignore the order of the rows
        values = np.sort(values)[np.linspace(0, len(values) - 1, _MOST_AVERAGED).astype(int)]
    return values, float(places[0][0].noise[places[0][1]])


def _with_gauge(problem: InverseProblem, geometry: Geometry) -> InverseProblem:
    """Equation 16 for the open linear terms, and the guess for a term whose variable is never traded off."""
    forms, size = problem.unknowns.free_forms, len(problem.unknowns)
    alone = [
        int(block[0])
        for block in geometry.blocks
        if len(block) == 1 and geometry.tasks[0].held[block[0], block[0]] > 0.5
    ]
    fixed = np.eye(size)[[position for k in alone for position in forms[k].positions]]
    rows, directions = fixed, fixed.T
    if all(form.term.linear for form in forms):
        slopes = geometry.open_slopes * geometry.spreads[:, None]
        slopes[alone] = 0
        basis, lengths, _ = np.linalg.svd(slopes, full_matrices=False)
        slopes = basis[:, lengths > 1e-6] / geometry.spreads[:, None]
        linear = [form.positions[0] for form in forms]
        original = problem.unknowns.to_original[linear]
        own = original[np.arange(len(forms)), linear]
        if np.abs(original / own[:, None]).max() > 1e5:
            # Far from the origin, the slope at zero is huge, and fixing it would cost the fit its digits.
            original = np.eye(size)[linear] * own[:, None]
        # Whitening keeps the rows apart when the variables' units are far from each other.
        slopes = np.linalg.qr(slopes)[0]
        rows = np.vstack([fixed, slopes.T @ original])
        directions = np.hstack([directions, np.eye(size)[:, linear] @ (slopes / own[:, None])])
    levels = np.append(fixed @ problem.guess, np.zeros(len(rows) - len(fixed)))
    restrictions = problem.restrictions.with_rows("gauge", rows, levels, levels)
    return replace(problem, restrictions=restrictions, gauge_directions=directions if len(rows) else None)


def _curvature_rows(problem: InverseProblem, units: Array, margin: float) -> Array:
    """By term and grid point, the row that gives f'' from the values. `margin` widens the range at both ends."""
    rows = np.zeros((len(units), len(_GRID), len(problem.unknowns)))
    for k, form in enumerate(problem.unknowns.free_forms):
        least, greatest = form.settings[2:]
        grid = least + (greatest - least) * (_GRID * (1 + 2 * margin) - margin)
        rows[k][:, form.positions] = np.nan_to_num(form.basis(grid, 2), posinf=0, neginf=0) * units[k]
    return rows


def with_shape_rules(problem: InverseProblem, rules: ShapeRules) -> tuple[InverseProblem, Point]:
    """The problem with these rules among its restrictions, and its closed-form solution."""
    unknowns, forms = problem.unknowns, problem.unknowns.free_forms
    observed = [_observations(problem, form) for form in forms]
    noises = np.array([noise for _, noise in observed])
    units = noises**2 / np.mean(noises**2)  # curvature counts per squared noise, which no change of units alters
    coefficients = {int(position) for form in forms for position in form.positions}
    free_scale = any(coefficients <= set(group.positions.tolist()) for group in unknowns.scale_groups)
    blocks = [np.arange(len(forms))]
    geometry = geometry_of(problem.batches, {form.term.column: form.settings[1] for form in forms})
    if geometry and free_scale and len(coefficients) == unknowns.in_cost.sum():
        problem = replace(_with_gauge(problem, geometry), geometry=geometry)
        blocks = [
            block for block in geometry.blocks if len(block) > 1 or geometry.tasks[0].held[block[0], block[0]] <= 0.5
        ]

    means = np.zeros((len(forms), len(unknowns)))
    sums = np.zeros_like(means)
    for k, (form, (values, _)) in enumerate(zip(forms, observed)):
        means[k, form.positions] = np.nan_to_num(form.basis(values, 2), posinf=0, neginf=0).mean(axis=0) * units[k]
        table = unknowns.to_original if rules.normalisation == "sum" else np.eye(len(unknowns))
        sums[k] = table[form.positions[int(form.term.linear) :]].sum(axis=0)
    if free_scale:
        rows = np.array(
            [means[b].mean(axis=0) if rules.normalisation == "curvature" else sums[b].sum(axis=0) for b in blocks]
        )
        problem = replace(problem, restrictions=problem.restrictions.with_rows("normalisation", rows, 1.0, 1.0))
    problem = replace(problem, guess=allowed(problem, problem.guess))
    point = closed_form(problem, problem.guess)
    if not rules.convex:
        return problem, point

    grids = _curvature_rows(problem, units, 0.0)
    lowest = (grids @ point.values).min(axis=1)
    least = _LEAST_CURVATURE
    if lowest.min() <= 0:
        misfit = _relative_residual(problem, point)
        if misfit <= 1e-7 and problem.degrees_of_freedom > 1:
            return problem, point  # the data prove this cost, and the verification asks only that they are minima
        # Noise puts some predictions just outside the data's range, so the safety margins grow with it.
        caution = min(misfit / _NOISY, 1.0)
        grids, least = _curvature_rows(problem, units, _MARGIN * caution), least * max(caution, 0.1)
        lowest = (grids @ point.values).min(axis=1)
    usual = abs(means.mean(axis=0) @ point.values)
    floors = np.minimum(least * usual, np.where(lowest > 0, lowest / 2, np.inf))
    ruled = np.concatenate(blocks)
    rows, floors = grids[ruled].reshape(-1, len(unknowns)), np.repeat(floors[ruled], len(_GRID))
    # Where the curvature is the same at neighbouring points, as a parabola's is, one row is enough.
    distinct = rows.any(axis=1) & np.append(True, np.diff(rows, axis=0).any(axis=1))
    problem = replace(
        problem, restrictions=problem.restrictions.with_rows("convexity", rows[distinct], floors[distinct], np.inf)
    )
    if lowest[ruled].min() <= 0:
        point = closed_form(problem, point.values)
    return replace(problem, guess=allowed(problem, problem.guess)), point


def _relative_residual(problem: InverseProblem, point: Point) -> float:
    """The KKT residual beside the non-linear terms that make it up."""
    triangle = StationarityResidual(problem, point).factor(point.values, signs=True)[0]
    curved = np.concatenate([form.positions[int(form.term.linear) :] for form in problem.unknowns.free_forms])
    terms = np.linalg.norm(triangle[:, 1 + curved] * point.values[curved])
    return float(np.linalg.norm(triangle[:, 0]) / terms)
