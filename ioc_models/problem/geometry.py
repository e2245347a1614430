"""The linear constraints C x = b of static experiments, as the Uniqueness Theorem sees them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import casadi as ca
import numpy as np

from ioc_models.declaration.record import stack, vector
from ioc_models.problem.inverse import Batch
from ioc_models.transcription.direct import DirectProblem
from ioc_models.transcription.lowering import PARAMETERS
from ioc_solvers import Array
from ioc_solvers.arrays import connected
from ioc_solvers.compiled import Compiled
from ioc_solvers.decompositions import eigh, row_inverse

_MOST_MATRICES = 500


Constraints = Callable[[Array], list[Array]]


def _matrix_and_side(direct: DirectProblem) -> Constraints | None:
    declaration, reduction = direct.declaration, direct.reduction
    if not direct.static or direct.roles.in_equalities.any():
        return None
    if reduction and direct.family.inequality.all():
        return lambda parameters: [reduction.matrix.reshape(1, -1), *reduction.sides(parameters)]
    x = vector(declaration.of_kind("variable"))
    rows = stack(constraint.expression for constraint in declaration.constraints if not constraint.inequality)
    matrix = ca.densify(ca.jacobian(rows, x))
    if matrix.numel() and ca.depends_on(matrix, x):
        return None
    return Compiled([vector(declaration.of_kind(*PARAMETERS))], [matrix.T, ca.densify(-ca.substitute(rows, x, 0 * x))])


def linear_constraints(direct: DirectProblem) -> Constraints | None:
    """parameters -> C by rows, once or for each trial, and b. None unless static, with known linear equalities."""
    return direct.once("geometry", lambda: _matrix_and_side(direct))


@dataclass(frozen=True, eq=False)
class Task:
    """The rows that share a constraint matrix, in units of each variable's spread.

    `free` projects on the directions that the constraints leave open. `points` are the least solutions of C x = b.
    """

    free: Array
    held: Array
    points: Array


@dataclass(frozen=True, eq=False)
class Geometry:
    names: list[str]
    spreads: Array
    tasks: list[Task]

    @cached_property
    def _free(self) -> Array:
        return np.asarray(sum(task.free for task in self.tasks))

    @cached_property
    def blocks(self) -> list[Array]:
        """Sets of variables that trade off against each other. More than one means splittable."""
        return connected(np.abs([task.free for task in self.tasks]).sum(axis=0) > 1e-9)

    @cached_property
    def open_slopes(self) -> Array:
        """Columns q for which adding q · x to the cost changes no solution of any task (equations 6 and 7)."""
        lengths, directions = eigh(self._free)
        return np.asarray(directions[:, lengths < 1e-13 * len(self.tasks)] / self.spreads[:, None])


def geometry_of(batches: Sequence[Batch], spreads: Mapping[str, float]) -> Geometry | None:
    """None unless every constraint is linear and `spreads` names exactly the variables."""
    names = list(spreads)
    if {o.name for b in batches for o in b.direct.owners} != set(names):
        return None
    scale = np.array(list(spreads.values()))
    groups: dict[tuple[int, float], tuple[Array, Array, list[Array]]] = {}
    for batch in batches:
        evaluate = linear_constraints(batch.direct)
        if evaluate is None:
            return None
        flat, sides = evaluate(batch.parameters)
        places = np.array([names.index(owner.name) for owner in batch.direct.owners])
        keys = flat @ np.cos(np.arange(flat.shape[1]) + 1.0)
        first = np.unique(keys, return_index=True)[1] if len(keys) > 1 else [0]
        for k in first[:: 1 + len(first) * len(batches) // _MOST_MATRICES]:
            matrix, own = (
                flat[k].reshape(-1, len(places)) * scale[places],
                sides[keys == keys[k]] if len(keys) > 1 else sides,
            )
            groups.setdefault((id(batch.direct), keys[k]), (matrix, places, []))[2].append(own)
    tasks = []
    for matrix, places, parts in groups.values():
        inverse = row_inverse(matrix)
        embedding = np.eye(len(names))[places]
        held = embedding.T @ inverse @ matrix @ embedding
        tasks.append(Task(embedding.T @ embedding - held, held, np.vstack(parts) @ (inverse.T @ embedding)))
    return Geometry(names, scale, tasks)
