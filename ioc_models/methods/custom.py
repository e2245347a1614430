"""The method that solves a user's own formulation."""

from dataclasses import dataclass

from ioc_models.formulation.protocol import Formulation
from ioc_models.formulation.single_level import SingleLevel
from ioc_models.methods.method import Estimate, Job, failure_of


@dataclass(frozen=True)
class Custom:
    formulation: Formulation

    def single_level(self, job: Job) -> SingleLevel:
        return SingleLevel(self.formulation, job.problem, job.start or job.first.closed_form)

    def estimate(self, job: Job) -> Estimate:
        point, solution = job.solve(self.single_level(job), type(self.formulation).__name__)
        return Estimate(job.problem, point, stationary=False, nearest=False, failure=failure_of(solution))
