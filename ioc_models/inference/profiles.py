"""The least loss as a function of one unknown, with the others fitted again at each value."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import chdtri

from ioc_models.inference.uncertainty import Uncertainty
from ioc_models.inner.solves import solve_all
from ioc_models.outer.distance import refine
from ioc_models.problem.inverse import Point
from ioc_models.verification.verdict import Verified

_MOST_STEPS = 30


@dataclass(frozen=True, eq=False)
class Profile:
    """The values from `lower` to `upper` reach a loss below `threshold`. `table` has the points that were tried."""

    name: str
    estimate: float
    lower: float
    upper: float
    threshold: float
    table: pd.DataFrame


def _best_at(verified: Verified, position: int, value: float, start: Point) -> tuple[Point, float]:
    problem, values = verified.problem, start.values.copy()
    row = problem.unknowns.to_original[position]
    if any(position in form.positions for form in problem.unknowns.free_forms):
        restrictions = problem.restrictions.with_rows("normalisation", row[None], value, value)
    else:
        values[position] = value
        restrictions = problem.restrictions.holding(row != 0, values)
    allowed = restrictions.nearest(values, verified.information.model.column_scales(problem.unknowns.scale_groups)[0])
    point = start if allowed is None else solve_all(problem, problem.moved(start, allowed), thorough=False)
    if allowed is None or not point.solved:
        return start, np.inf
    result = refine(replace(problem, restrictions=restrictions), point, precision=1e-2, iterations=40)
    return result.here, result.loss


def profile_of(verified: Verified, uncertainty: Uncertainty, position: int, level: float) -> Profile:
    problem, least = verified.problem, verified.diagnostics.loss
    name, estimate = (
        problem.unknowns.names[position],
        float(problem.unknowns.to_original[position] @ verified.point.values),
    )
    # The rise that a quadratic loss would show at the ends of the robust interval, so correlation counts here too.
    reach = float(uncertainty.half_width(level)[position])
    rise = reach**2 / uncertainty.unit_variance[position]
    if name in verified.diagnostics.identifiability.undetermined or not 0 < rise < np.inf:
        reach, rise = 0.1 * (abs(estimate) or 1.0), chdtri(1, 1 - level) * least / problem.degrees_of_freedom
    rise = max(rise, 1e-16 * problem.total_squares)
    tried, ends = {estimate: least}, []
    for sign, bound in ((-1, problem.restrictions.lower[position]), (1, problem.restrictions.upper[position])):
        # Heights are square roots of the rise, in which a quadratic loss is a straight line.
        inside, outside, point, room = (0.0, 0.0), None, verified.point, abs(bound - estimate)
        for _ in range(_MOST_STEPS):
            if outside is None:
                distance = min(inside[0] + max(0.4 * reach, inside[0] * (0.5 if inside[1] > 0.1 else 2)), room)
            else:
                fraction = (1 - inside[1]) / (outside[1] - inside[1]) if np.isfinite(outside[1]) else 0.5
                distance = inside[0] + float(np.clip(fraction, 0.05, 0.95)) * (outside[0] - inside[0])
            if distance <= inside[0]:
                break
            value = bound if distance == room else estimate + sign * distance
            reached, tried[value] = _best_at(verified, position, value, point)
            height = float(np.sqrt(max(tried[value] - least, 0) / rise))
            if height <= 1.005:
                inside, point = (distance, height), reached
            else:
                outside = (distance, height)
            if abs(height - 1) <= 0.005 or (outside and outside[0] - inside[0] < 1e-3 * outside[0]):
                break
        ends.append(float(estimate + sign * inside[0] if outside or inside[1] >= 0.995 else bound))
    table = pd.DataFrame(sorted(item for item in tried.items() if np.isfinite(item[1])), columns=["value", "loss"])
    return Profile(name, estimate, ends[0], ends[1], least + rise, table)
