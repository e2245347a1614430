"""Approximate inverse optimal control: the unknowns that make the recordings most nearly stationary."""

from dataclasses import dataclass
from typing import Literal

import casadi as ca
import numpy as np

from ioc_models.errors import ModelError
from ioc_models.formulation.single_level import SingleLevel
from ioc_models.formulation.trial import Trial
from ioc_models.kkt_residual.closed_form import closed_form
from ioc_models.kkt_residual.identification_matrix import singular_weights
from ioc_models.kkt_residual.stationarity import SLACK, with_best_multipliers
from ioc_models.methods.method import Estimate, Job


def require_residual_applies(job: Job, name: str) -> None:
    if any(batch.recording.plans for batch in job.problem.batches):
        raise ModelError(f"{name} needs whole plans, and a closed loop shows one step of each. Use another method.")
    if job.problem.loss:
        raise ModelError(
            f"{name} does not measure distances to the data, so it has no use for loss=. Use another method."
        )


@dataclass(frozen=True)
class KKTResidual:
    """Closed form where the unknowns enter linearly. `normalisation` says how weights are kept from vanishing:

    - "balanced": each weight counts by the size of its cost's gradient, so that units do not matter.
    - "declared": the weights add up to 1, which favours the cost with the smallest gradient.
    - "svd": unit length with free signs, which is the iso-weighted projection.
    """

    normalisation: Literal["balanced", "declared", "svd"] = "balanced"

    def __post_init__(self) -> None:
        if self.normalisation not in ("balanced", "declared", "svd"):
            raise ModelError(f'normalisation must be "balanced", "declared" or "svd", not {self.normalisation!r}.')

    def formulate(self, trial: Trial) -> None:
        """The same residual as an NLP, under the declared normalisation."""
        x, multipliers = trial.observed, trial.multipliers()
        trial.minimize(
            ca.sumsqr(trial.stationarity(x, multipliers)) + ca.sumsqr(trial.complementarity(x, multipliers) / SLACK)
        )

    def single_level(self, job: Job) -> SingleLevel:
        require_residual_applies(job, "KKTResidual")
        problem, start = job.problem, job.first.closed_form
        # Stationarity says nothing of the unknowns that feasibility has settled.
        held = problem.restrictions.holding(~problem.unknowns.in_cost | problem.unknowns.in_equalities, start.values)
        return SingleLevel(self, problem, start, restrictions=held)

    def estimate(self, job: Job) -> Estimate:
        require_residual_applies(job, "KKTResidual")
        problem = job.problem
        if self.normalisation == "svd":
            point = with_best_multipliers(
                job.problem, singular_weights(problem, job.first.closed_form.values, scaled=False)[0]
            )
        elif self.normalisation == "balanced" and job.start is None and problem.restrictions.declared is None:
            point = job.first.closed_form
        else:
            values = problem.guess if job.start is None else job.start.values
            point = closed_form(problem, values, self.normalisation, penalised=True)
        job.record.note("KKT residual", "solved" if np.isfinite(point.values).all() else "not finite")
        return Estimate(problem, point, stationary=False, nearest=False)
