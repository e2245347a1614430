"""The conditions of the Uniqueness Theorem of Terekhov and Zatsiorsky, checked directly."""

from dataclasses import dataclass

import numpy as np

from ioc_models.errors import listed
from ioc_models.problem.geometry import Geometry
from ioc_solvers import Array

# Noise alone spreads the right-hand sides by about one noise deviation in every direction.
_ABOVE_NOISE = 1.3


@dataclass(frozen=True)
class Uniqueness:
    """`blocks` are the sets of variables that trade off, and `identifiable` those for which the theorem holds.

    `open_slopes` counts the directions of linear terms that these constraints cannot show.
    """

    problems: tuple[str, ...]
    blocks: tuple[tuple[str, ...], ...]
    identifiable: tuple[tuple[str, ...], ...]
    open_slopes: int

    @property
    def ok(self) -> bool:
        return not self.problems


def _variation(points: Array) -> Array:
    """Standard deviations along the principal axes, largest first."""
    centred = points - points.mean(axis=0)
    return np.asarray(np.sqrt(np.maximum(np.linalg.eigvalsh(centred.T @ centred)[::-1], 0) / len(points)))


def _violation(geometry: Geometry, block: Array, noise: float) -> str | None:
    floor = max(_ABOVE_NOISE * noise, 1e-6)
    ranks = [round(task.held[block, block].sum()) for task in geometry.tasks]
    spreads = [
        _variation(task.points[:, block]) if len(task.points) > rank >= 2 else None
        for task, rank in zip(geometry.tasks, ranks)
    ]
    if any(spread is not None and spread[rank - 1] > floor for spread, rank in zip(spreads, ranks)):
        return None
    # A matrix that changes from row to row spreads the solutions over a surface too.
    kinds = {np.round(task.held[np.ix_(block, block)], 6).tobytes() for task in geometry.tasks}
    if (
        len(kinds) > len(block) > 1
        and _variation(np.vstack([task.points[:, block] for task in geometry.tasks]))[1] > floor
    ):
        return None
    names = listed([geometry.names[k] for k in block])
    if max(ranks) < 2:
        return (
            f"There is {'only one constraint' if max(ranks) else 'no constraint'} on {names}, and a free-form cost is "
            "unique only with at least two constraints. Prescribe a second quantity, such as a moment, and vary it "
            "independently, or fit a cost of fixed form, such as weighted squares with m.weighted."
        )
    k = max((k for k, rank in enumerate(ranks) if rank >= 2), key=lambda k: len(geometry.tasks[k].points))
    varied = int((_variation(geometry.tasks[k].points[:, block]) > floor).sum())
    return (
        f"The right-hand sides of the {ranks[k]} constraints on {names} vary independently, by more than the noise, "
        f"in only {varied} direction{'s' * (varied != 1)}. Vary each one while the others are held, over a wider range."
    )


def check_theorem(geometry: Geometry, noise: float) -> Uniqueness:
    """`noise` is in units of the variables' spreads."""
    blocks = [tuple(geometry.names[k] for k in block) for block in geometry.blocks]
    violations = [_violation(geometry, block, noise) for block in geometry.blocks]
    problems = [text for text, block in zip(violations, blocks) if text and (len(block) > 1 or len(blocks) == 1)]
    if len(blocks) > 1:
        parts = listed(["{" + listed(block) + "}" for block in blocks])
        problems.insert(
            0,
            f"The constraints are splittable: they never trade the groups {parts} against each other, so the cost of "
            "one group cannot be weighed against another's. Add an experiment whose constraints tie them together.",
        )
    identifiable = tuple(block for block, text in zip(blocks, violations) if text is None)
    return Uniqueness(tuple(problems), tuple(blocks), identifiable, geometry.open_slopes.shape[1])
