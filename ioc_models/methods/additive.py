"""The two methods of Terekhov and Zatsiorsky, for additive costs under linear constraints."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ioc_models import caps
from ioc_models.errors import ModelError
from ioc_models.formulation.program import RELAXATIONS
from ioc_models.formulation.single_level import SingleLevel
from ioc_models.kkt_residual.shape_rules import Scaling, ShapeRules
from ioc_models.kkt_residual.stationarity import with_best_multipliers
from ioc_models.methods.kkt_residual import KKTResidual, require_residual_applies
from ioc_models.methods.method import Estimate, Job
from ioc_models.methods.one_level import OneLevel, presolved
from ioc_models.problem.geometry import linear_constraints
from ioc_models.problem.inverse import InverseProblem
from ioc_solvers.arrays import or_infinity


def _require_linear_statics(problem: InverseProblem, name: str, instead: str) -> None:
    if not all(linear_constraints(experiment.direct) for experiment in problem.experiments):
        raise ModelError(
            f"{name} is for static problems whose equalities are linear and hold no unknown. Use {instead}."
        )


@dataclass(frozen=True)
class ANIO:
    """The closed form: the KKT residual of an additive cost.

    `normalisation="sum"` is the paper's equation 15, and "standardised sum" the same on z-scored data.
    With `convex=False` the plain closed form is returned even where it is not convex.
    """

    normalisation: Scaling = "curvature"
    convex: bool = True

    def __post_init__(self) -> None:
        ShapeRules(self.normalisation)

    @property
    def rules(self) -> ShapeRules:
        return ShapeRules(self.normalisation, self.convex)

    def _check(self, job: Job) -> None:
        require_residual_applies(job, "ANIO")
        _require_linear_statics(job.problem, "ANIO", "KKTResidual()")

    def single_level(self, job: Job) -> SingleLevel:
        self._check(job)
        return KKTResidual().single_level(job)

    def estimate(self, job: Job) -> Estimate:
        self._check(job)
        estimate = KKTResidual().estimate(job)
        job.record.steps[-1] = replace(job.record.steps[-1], name="ANIO")
        return estimate


@dataclass(frozen=True)
class NOP:
    """The one-level problem of an additive cost, started from ANIO. The first two options are ANIO's.

    `estimate_sides` also estimates the matched right-hand sides. `random_starts=10` starts as the paper does.
    The last four options are those of `OneLevel`.
    """

    normalisation: Scaling = "curvature"
    convex: bool = True
    estimate_sides: bool = False
    random_starts: int = 0
    seed: int = 0
    presolve: bool = True
    polish: bool = True
    complementarity: Literal["relaxation", "smoothing"] = "relaxation"
    schedule: Sequence[float] = RELAXATIONS

    @property
    def _one_level(self) -> OneLevel:
        return OneLevel(True, self.presolve, self.polish, self.complementarity, self.schedule)

    def __post_init__(self) -> None:
        object.__setattr__(self, "schedule", self._one_level.schedule)
        caps.whole_number("random_starts", self.random_starts, 0, 1000)
        ShapeRules(self.normalisation)

    @property
    def rules(self) -> ShapeRules:
        return ShapeRules(self.normalisation, self.convex)

    def _problem(self, job: Job) -> InverseProblem:
        _require_linear_statics(job.problem, "NOP", "OneLevel()")
        return job.problem.with_estimated_sides() if self.estimate_sides else job.problem

    def single_level(self, job: Job) -> SingleLevel:
        return self._one_level.posed(self._problem(job), job.start or job.first.closed_form)

    def estimate(self, job: Job) -> Estimate:
        problem, one_level = self._problem(job), self._one_level
        if self.random_starts:
            random = np.random.default_rng(self.seed)
            starts = (
                with_best_multipliers(job.problem, random.uniform(-1, 1, len(problem.unknowns)))
                for _ in range(self.random_starts)
            )
            estimates = [one_level.solve(job, start, problem, "NOP from a random start") for start in starts]
            return min(estimates, key=lambda e: (e.failure is not None, or_infinity(problem.loss_at(e.point))))
        if not self.presolve:
            return one_level.solve(job, one_level.given_start(job, problem), problem, "NOP")
        start, restrictions = presolved(job, problem, job.start or job.first.closed_form), problem.restrictions
        if start.solved:
            # Convexity rows with room to spare would only slow the solver, unless its answer turns out to need them.
            needed = (restrictions.kinds != "convexity") | (
                restrictions.matrix @ start.values < 1.2 * restrictions.row_lower
            )
            estimate = one_level.solve(job, start, replace(problem, restrictions=restrictions.keeping(needed)), "NOP")
            if restrictions.violation(estimate.point.values) < 1e-8:
                return replace(estimate, problem=problem)
        return one_level.solve(job, start, problem, "NOP")
