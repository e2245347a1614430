"""The fitted functions of a free-form cost."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ioc_models.data.columns import find_columns, numbers
from ioc_models.errors import ModelError
from ioc_models.problem.free_forms import FreeForms
from ioc_models.verification.verdict import Verified
from ioc_solvers import Array


@dataclass(frozen=True, eq=False)
class Term:
    """One variable's cost, up to a constant, in that variable's own units. It holds inside `box`."""

    box: tuple[float, float]
    _basis: Callable[[Array, int], Array] = field(repr=False)
    _coefficients: Array = field(repr=False)

    def __call__(self, x: ArrayLike, derivative: int = 0) -> Array:
        if derivative not in (0, 1, 2):
            raise ModelError(f"derivative must be 0, 1 or 2, not {derivative!r}.")
        points = np.asarray(x, float)
        return np.asarray(self._basis(points, derivative) @ self._coefficients).reshape(points.shape)


class Terms(Mapping[str, Term]):
    """The terms by variable."""

    def __init__(self, forms: FreeForms, values: Array, boxes: Mapping[str, tuple[float, float]]) -> None:
        self._terms = {
            f.term.column: Term(boxes[f.term.column], partial(forms.basis, f), values[f.positions]) for f in forms
        }

    def __getitem__(self, name: str) -> Term:
        return self._terms[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._terms)

    def __len__(self) -> int:
        return len(self._terms)

    @property
    def box(self) -> pd.DataFrame:
        """The range of the data, recorded and fitted. Outside it they say nothing about the cost."""
        return pd.DataFrame([term.box for term in self.values()], index=list(self), columns=["lower", "upper"])

    def table(self, points: int = 50) -> pd.DataFrame:
        """Each term with its slope and curvature, across its box."""
        grids = {name: np.linspace(*term.box, points) for name, term in self.items()}
        parts = [
            pd.DataFrame(
                {
                    "variable": name,
                    "x": x,
                    "cost": self[name](x),
                    "slope": self[name](x, 1),
                    "curvature": self[name](x, 2),
                }
            )
            for name, x in grids.items()
        ]
        return pd.concat(parts, ignore_index=True)

    def outside(self, frame: pd.DataFrame) -> pd.Series[bool]:
        """Which rows lie outside the box."""
        flags = np.zeros(len(frame), bool)
        for name, position in find_columns(frame.columns, list(self)).items():
            values, (lower, upper) = numbers(frame.iloc[:, position]), self[name].box
            flags |= np.abs(values - (lower + upper) / 2) > (0.5 + 1e-6) * (upper - lower)
        return pd.Series(flags, frame.index, name="outside").astype(bool)


def terms_of(verified: Verified) -> Terms:
    problem = verified.problem
    if not problem.unknowns.free_forms:
        raise ModelError("This fit has no free-form cost. Terms come from m.additive.")
    boxes = {
        form.term.column: (float(form.settings[2]), float(form.settings[3])) for form in problem.unknowns.free_forms
    }
    for batch, state in zip(problem.batches, verified.shown.states):
        fitted = batch.sampler.values(state.iterates.x, state.parameters)[state.solved[batch.recording.trial]]
        for name, values in zip(batch.recording.columns, fitted.T):
            if name in boxes:
                boxes[name] = (float(values.min(initial=boxes[name][0])), float(values.max(initial=boxes[name][1])))
    return Terms(problem.unknowns.free_forms, verified.point.values, boxes)
