"""The three conditions of Projected IOC (Colombel, Daney and Charpillet), and its choice among sets of costs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ioc_models import fitting
from ioc_models.data.frames import Data
from ioc_models.declaration.model import Model
from ioc_models.declaration.transcriptions import PolynomialPath
from ioc_models.inner.sensitivity import sensitivity
from ioc_models.inner.solves import linearised
from ioc_models.kkt_residual.identification_matrix import identification_factor, singular_weights, weight_positions
from ioc_models.kkt_residual.stationarity import with_best_multipliers
from ioc_models.methods.method import Job
from ioc_models.methods.projection import Projection
from ioc_models.problem.inverse import InverseProblem, Point
from ioc_models.record import entry_point
from ioc_solvers import Array
from ioc_solvers.arrays import positive_or
from ioc_solvers.decompositions import null_space


@dataclass(frozen=True)
class Ranks:
    """Whether the weights can be identified at all. J has `rows` once the multipliers are eliminated.

    `rank` is that of the costs' columns on trajectories in general, and `redundant` names the dependent ones.
    Of the active `constraints` that are not eliminated, `constraint_rank` are independent.
    """

    rows: int
    costs: int
    rank: int
    redundant: tuple[str, ...]
    constraints: int
    constraint_rank: int
    least_degree: int | None

    @property
    def ok(self) -> bool:
        """With one row fewer than costs the weights are still unique, but every trajectory passes."""
        return self.rank == self.costs <= self.rows


@dataclass(frozen=True)
class Singularity:
    """`ratio` is J's least singular value over its greatest, with unit columns. `distance` is to first order."""

    ratio: float
    distance: float


@dataclass(frozen=True)
class Feasibility:
    """The SVD weights, the negative ones, and the worst violation of a remaining constraint, in spreads."""

    weights: dict[str, float]
    negative: tuple[str, ...]
    violation: float

    @property
    def ok(self) -> bool:
        return not self.negative


@dataclass(frozen=True)
class ThreeConditions:
    identifiability: Ranks
    singularity: Singularity
    feasibility: Feasibility


def _ranks(problem: InverseProblem, point: Point) -> Ranks:
    positions, random = weight_positions(problem), np.random.default_rng(0)
    factors = []
    for _ in range(len(positions) + 2):
        xs = [
            s.iterates.x + 0.1 * b.scale * random.normal(size=b.observed.shape)
            for b, s in zip(problem.batches, point.states)
        ]
        states = [replace(state, iterates=replace(state.iterates, x=x)) for state, x in zip(point.states, xs)]
        factors.append(identification_factor(problem, Point(point.values, states)))
    stacked = np.nan_to_num(np.vstack(factors))
    lengths = np.linalg.norm(stacked, axis=0)
    null = null_space(stacked * (lengths > 1e-14 * lengths.max()) / positive_or(lengths), 1e-9)[0]
    redundant = tuple(problem.unknowns.names[k] for k in positions[np.linalg.norm(null, axis=1) > 1e-6])
    rows = constraints = constraint_rank = per_degree = 0
    for batch, state in zip(problem.batches, point.states):
        assembly, active = batch.family.assembly, state.iterates.active[0]
        jacobian = np.zeros((assembly.row_count, assembly.size))
        jacobian[assembly.jacobian.rows, assembly.jacobian.columns] = linearised(batch, state).system.jacobian[0]
        free = null_space(jacobian[active])[0].shape[1]
        rows, per_degree = (
            rows + len(batch) * free,
            per_degree + len(batch) * sum(o.kind == "path" for o in batch.direct.owners),
        )
        constraints += len(batch) * int(active.sum())
        constraint_rank += len(batch) * (assembly.size - free)
    path = problem.batches[0].direct.declaration.transcription
    degree = path.degree + math.ceil((len(positions) - rows) / per_degree) if isinstance(path, PolynomialPath) else None
    return Ranks(rows, len(positions), len(positions) - null.shape[1], redundant, constraints, constraint_rank, degree)


def _first_order_distance(problem: InverseProblem, point: Point, lengths: Array) -> float:
    """One Gauss-Newton step of the projection, from the recordings and their SVD weights."""
    positions, tables = weight_positions(problem), []
    for batch, state in zip(problem.batches, point.states):
        last = linearised(batch, state)
        part = sensitivity(problem, batch, replace(state, last=last))
        errors = last.system.residual(state.iterates.multipliers)
        step = last.step_for(errors[:, None])[:, 0, : batch.family.size]
        shift = batch.sampler.jacobian(state.iterates.x, state.parameters) @ step.ravel() * batch.inverse_noise.ravel()
        tables.append(
            np.column_stack(
                [part.residuals + shift, batch.widened(part.jacobian, len(point.values))[:, positions] / lengths]
            )
        )
    table = np.nan_to_num(np.vstack(tables))
    design = table[:, 1:] @ null_space((point.values[positions] * lengths)[None])[0]
    return float(
        np.linalg.norm(table[:, 0] - design @ np.linalg.lstsq(design, table[:, 0])[0]) / np.sqrt(problem.cells)
    )


def _at_singular_weights(job: Job) -> tuple[Point, Singularity]:
    problem = job.problem
    point = with_best_multipliers(job.problem, singular_weights(problem, job.first.closed_form.values, scaled=True)[0])
    factor = identification_factor(problem, point)
    lengths = positive_or(np.linalg.norm(factor, axis=0))
    singular = np.linalg.svd(np.nan_to_num(factor / lengths), compute_uv=False)
    return point, Singularity(float(singular[-1] / singular[0]), _first_order_distance(problem, point, lengths))


@entry_point()
def check_conditions(model: Model, data: Data, *, noise: Any = None) -> ThreeConditions:
    """Identifiability, singularity and feasibility at the recordings, without a fit."""
    job = fitting.prepare(fitting.experiments_of(model, data), None, noise=noise)
    problem, (point, singularity) = job.problem, _at_singular_weights(job)
    violation = 0.0
    for batch, state in zip(problem.batches, point.states):
        system = linearised(batch, state).system
        rows = system.derivatives.rows / system.row_scale
        violation = max(violation, float(batch.family.violation(rows).max(initial=0)))
    weights = {problem.unknowns.names[k]: float(point.values[k]) for k in weight_positions(problem)}
    negative = tuple(name for name, weight in weights.items() if weight < -1e-9)
    return ThreeConditions(_ranks(problem, point), singularity, Feasibility(weights, negative, violation))


@entry_point()
def rank_costs(models: Mapping[Any, Model], data: Data, *, noise: Any = None, screen: bool = False) -> pd.DataFrame:
    """Sets of costs, the nearest projection first. With `screen`, by the first-order distance, which needs no solver.

    Distances are root mean squares over the cells, in units of the noise.
    """
    rows: dict[Any, dict[str, Any]] = {}
    for name, model in models.items():
        job = fitting.prepare(fitting.experiments_of(model, data), None, noise=noise)
        rows[name] = {"first-order distance": _at_singular_weights(job)[1].distance}
        if not screen:
            fit = fitting.finish(job, Projection().estimate(job), Projection(), check=False)
            distance = math.sqrt(fit.diagnostics.loss / job.problem.cells)
            rows[name] |= {"distance": distance, "valid": fit.ok, "problem": " ".join(fit.diagnostics.problems)}
    return pd.DataFrame(rows.values(), list(rows)).sort_values(
        "first-order distance" if screen else "distance", kind="stable"
    )
