"""What the data leave open of the weights of a linear program."""

from functools import cached_property

import numpy as np

from ioc_models.outer.polyhedra import Polyhedron
from ioc_models.problem.sampling import Sampler
from ioc_models.results.solved import Solved
from ioc_models.verification.identifiability import with_near_rows_held
from ioc_models.verification.verdict import Verified
from ioc_solvers import Array


class Ranges:
    def __init__(self, verified: Verified) -> None:
        self._problem, self._point, information = verified.problem, verified.point, verified.information
        shown = information.determined.T @ information.model.gram  # by prices
        self._fixed = shown / np.abs(shown).max(axis=1, keepdims=True)

    @cached_property
    def _best(self) -> Polyhedron:
        return Polyhedron(self._problem, self._point, self._fixed)

    @cached_property
    def _plausible(self) -> Polyhedron:
        """Noise cannot tell a vertex from one that lies within it."""
        near = with_near_rows_held(self._problem, self._point)
        return self._best if near is None else Polyhedron(self._problem, near, self._fixed)

    def of(self, positions: Array) -> Array:
        return self._plausible.ranges(positions)

    def changing_rows(self, solved: Solved, names: list[str]) -> Array:
        """Those whose prediction is not the same for all weights that fit equally well."""
        flags = np.zeros(len(solved.experiment.frame), bool)
        for batch, state in zip(solved.batches, solved.states):
            if batch.direct.is_linear_program:
                sampler = Sampler(batch.direct, batch.recording, tuple(names))
                flags[batch.recording.rows] = self._best.changing(batch, state, sampler)
        return flags
