"""Pyomo models in and out. Pyomo is imported on first use."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ioc_models import fitting
from ioc_models.data.frames import Data
from ioc_models.declaration.model import Model, Static
from ioc_models.errors import ModelError
from ioc_models.formulation.single_level import SingleLevel
from ioc_models.methods.additive import NOP
from ioc_models.methods.method import Estimate, Job
from ioc_models.methods.one_level import OneLevel
from ioc_models.methods.projection import Projection, normalised
from ioc_models.problem.binding import Noise
from ioc_models.record import entry_point
from ioc_models.result import Fit


def from_pyomo(model: Any, unknown: Iterable[Any] = (), given: Iterable[Any] = ()) -> Static:
    """A Pyomo model as a static problem, one solve per row. The model itself is left unchanged.

    `unknown` and `given` list mutable Params or fixed Vars. Columns carry Pyomo's names, such as `power[1]`.
    """
    from ioc_models.interop.pyomo_import import import_model

    return import_model(model, unknown, given)


class PyomoExport:
    """`model` is the inverse problem as a ConcreteModel. Change it, solve it with any solver, then call `read`."""

    def __init__(self, job: Job, method: object) -> None:
        from ioc_solvers.backends.pyomo_model import to_pyomo

        self._job, self._method, self._estimator = job, method, fitting.as_method(method)
        if not hasattr(self._estimator, "single_level"):
            raise ModelError(
                f"{method!r} cannot be exported: only a single-level formulation is one algebraic model, and a nested "
                "bilevel problem is not. Export any other method, or your own formulation."
            )
        self._single_level: SingleLevel = self._estimator.single_level(job)
        built = self._single_level.build()
        *_, (_, self._nlp) = built.stages(self._single_level.complementarity)
        self._written = to_pyomo(self._nlp, built.start.x)
        self.model = self._written.model

    @entry_point()
    def read(self, *, check: bool = True) -> Fit:
        """The model's present values as a verified fit."""
        x, nlp, method = self._written.values(), self._nlp, self._estimator
        rows = nlp.assembly.values(x[None], np.zeros((1, 0)))[1][0]
        kept = np.array([row is not None and row.active for row in self._written.rows], bool)
        violation = (np.maximum(nlp.row_lower - rows, rows - nlp.row_upper) / nlp.row_scale)[kept].max(initial=0)
        failure = (
            None
            if violation <= 1e-5
            else f"The Pyomo model's values violate its constraints by {violation:.2g}. Solve it first."
        )
        problem, point = self._single_level.problem, self._single_level.read(x)
        if isinstance(method, Projection):
            problem, point = self._job.problem, normalised(self._job.problem, point)
        nearest = isinstance(method, OneLevel | NOP | Projection)
        note = "Constraints added in Pyomo do not count in what is called determined, nor in the intervals."
        job = replace(self._job, record=replace(self._job.record, steps=list(self._job.record.steps)))
        job.record.note("solved in Pyomo", "read")
        return fitting.finish(job, Estimate(problem, point, nearest, nearest, failure, (note,)), self._method, check)


@entry_point()
def to_pyomo(
    model: Model | fitting.Experiments,
    data: Data | None = None,
    method: object = None,
    *,
    start: fitting.AnyStart = None,
    noise: Noise = None,
    loss: fitting.LossFunction = None,
) -> PyomoExport:
    """Write out the NLP of a single-level method, by default `OneLevel()`, with its start as initial values."""
    method = method or OneLevel()
    return PyomoExport(fitting.prepare(fitting.experiments_of(model, data), method, start, noise, loss=loss), method)
