"""The two large pieces of a one-level problem, as patterns: optimality of each trial, and its distance to the data."""

from dataclasses import dataclass
from functools import cached_property, partial

import casadi as ca
import numpy as np

from ioc_models.declaration.record import stack
from ioc_models.errors import ModelError
from ioc_models.formulation.program import Labels, Program, scaled_variable
from ioc_models.inner.sensitivity import adjoint
from ioc_models.problem.inverse import Batch, InnerState, InverseProblem
from ioc_models.transcription.direct import numbered
from ioc_solvers import Array, Kernel
from ioc_solvers.kkt import KktSystem
from ioc_solvers.tape import SX_ARITHMETIC


def _with_moving_parameters(kernel: Kernel, moving: int, extra: ca.SX, data: ca.SX, cost: ca.SX, rows: ca.SX) -> Kernel:
    variables = stack([kernel.variables, extra, kernel.data[:moving, 0]])
    return Kernel(variables, stack([kernel.data[moving:, 0], data]), cost, rows)


def _conditions_kernel(kernel: Kernel, moving: int) -> Kernel:
    return _with_moving_parameters(kernel, moving, kernel.multipliers, ca.SX(0, 1), ca.SX(0), kernel.conditions)


@dataclass
class BatchTerms:
    """Adds one batch's variables and rows to a program. With `warm`, the state is solved and its duals count."""

    program: Program
    problem: InverseProblem
    batch: Batch
    state: InnerState
    system: KktSystem
    warm: bool
    suffix: str
    has_misfit: bool = False

    @cached_property
    def trials(self) -> Labels:
        labels = self.batch.recording.labels
        return [range(len(labels)) if self.batch.direct.static else numbered([str(label) for label in labels])]

    @cached_property
    def entries(self) -> list[str]:
        direct = self.batch.direct
        return numbered(
            ["free"] * direct.family.size if direct.reduction else [direct.owners[k].name for k in direct.owner_of]
        )

    @cached_property
    def moving(self) -> Array:
        """Where each trial's unknowns and estimated values are among the program's variables."""
        batch = self.batch
        shared = batch.index.repeat(len(batch) // len(batch.index), axis=0)
        if not batch.estimated:
            return shared
        own = self.state.parameters[:, batch.estimates]
        scale = np.maximum(own.std(axis=0), 0.1 * np.abs(own).max(axis=0)) + ~own.any(axis=0)
        estimated = self.variables("estimated", range(batch.estimated), own, -np.inf, np.inf, scale)
        return np.hstack([shared, estimated])

    def variables(self, name: str, labels: list[str] | range, *numbers: Array | float) -> Array:
        return self.program.variables(name + self.suffix, [*self.trials, labels], *numbers)

    def trajectory(self) -> Array:
        family = self.batch.family
        # Held on its active set, a trajectory has no interior between its rows and the bounds that repeat them.
        bounds = (-np.inf, np.inf) if self.warm else (family.lower, family.upper)
        return self.variables("trajectory", self.entries, self.state.iterates.x, *bounds, self.batch.scale)

    def multipliers(self, *, held: bool = False) -> Array:
        iterates, inequality = self.state.iterates, self.batch.family.inequality
        lower, upper = np.where(inequality, 0.0, -np.inf), np.where(iterates.active | (not held), np.inf, 0.0)
        return self.variables(
            "multiplier", self.batch.direct.row_names, iterates.multipliers, lower, upper, self.system.multiplier_scale
        )

    def require_optimal(self, x: Array) -> None:
        batch, program, family = self.batch, self.program, self.batch.family
        multipliers = self.multipliers(held=self.warm)
        duals = (
            2 * adjoint(self.problem, batch, self.state)
            if self.warm
            else np.full((len(batch), family.size + family.row_count), np.nan)
        )
        stationarity = program.rows(
            "stationarity" + self.suffix, [*self.trials, self.entries], 0.0, 0.0, multipliers=duals[:, : family.size]
        )
        feasibility = program.rows(
            "feasibility" + self.suffix,
            [*self.trials, self.batch.direct.row_names],
            0.0,
            0.0,
            multipliers=duals[:, family.size :],
        )
        for pattern in family.assembly.patterns:
            kernel = batch.direct.once(
                ("conditions", id(pattern.kernel), batch.moving),
                partial(_conditions_kernel, pattern.kernel, batch.moving),
            )
            moving = np.repeat(self.moving[:, None], len(pattern.variables), axis=1)
            variables = np.concatenate([x[:, pattern.variables], multipliers[:, pattern.rows], moving], axis=2)
            rows = np.concatenate([stationarity[:, pattern.variables], feasibility[:, pattern.rows]], axis=2)
            data = pattern.inputs(self.state.iterates.x, self.state.parameters)[1][:, batch.moving :]
            program.add(kernel, variables.reshape(len(data), -1), data, rows.reshape(len(data), -1))
        if family.has_inequalities:
            self._complementarity(multipliers, feasibility)

    def _complementarity(self, multipliers: Array, feasibility: Array) -> None:
        which, system = np.flatnonzero(self.batch.family.inequality), self.system
        labels, scale = [self.batch.direct.row_names[k] for k in which], system.row_scale[:, which]
        slack = np.maximum(-system.derivatives.rows[:, which], 1e-13 * scale)
        held = self.state.iterates.active[:, which] & self.warm
        slacks = self.variables(
            "slack", labels, slack, np.where(held, slack, 0.0), np.where(held, slack, np.inf), scale
        )
        pair, factor = ca.SX.sym("pair", 2), ca.SX.sym("factor")
        self.program.add(
            scaled_variable(), slacks.reshape(-1, 1), np.ones((slacks.size, 1)), feasibility[:, which].reshape(-1, 1)
        )
        if not self.warm:
            rows = self.program.rows("complementarity" + self.suffix, [*self.trials, labels], -np.inf, 0.0, scale=1.0)
            pairs = np.column_stack([slacks.ravel(), multipliers[:, which].ravel()])
            factors = 1 / (scale * system.multiplier_scale[:, which]).reshape(-1, 1)
            self.program.add(
                Kernel(pair, factor, ca.SX(0), factor * pair[0] * pair[1]), pairs, factors, rows.reshape(-1, 1)
            )
            self.program.relaxed.append(rows)

    def minimize_misfit(self, x: Array) -> None:
        self.has_misfit = True
        self.program.add(*self._misfit_pattern(x))

    def misfit(self, x: Array) -> Array:
        """A variable for each trial, which a row holds at its mean loss."""
        batch, (kernel, variables, data) = self.batch, self._misfit_pattern(x)
        cells = batch.cells_by_trial[:, None]
        start = batch.squares_by_trial(self.state)[:, None] / cells
        means = self.variables("misfit", range(1), start, -np.inf, np.inf, max(float(start.mean()), 1e-6))
        rows = self.program.rows("mean_loss" + self.suffix, [*self.trials, range(1)], 0.0, 0.0)
        self.program.add(kernel.cost_as_row, variables, data, rows[batch.sampler.trial])
        self.program.add(scaled_variable(), means, -cells, rows)
        return means

    def _misfit_pattern(self, x: Array) -> tuple[Kernel, Array, Array]:
        batch, sampler, loss = self.batch, self.batch.sampler, self.problem.loss
        if batch.direct.priced:
            raise ModelError("A model with m.multiplier needs the default method with its own solver, or Bilevel().")
        moving = batch.moving if sampler.depends_on(batch.moving) else 0

        def build() -> Kernel:
            count = len(batch.noise)
            data = ca.SX.sym("target_and_weight", 2 * count)
            errors = SX_ARITHMETIC["sub"](sampler.kernel.rows, data[:count])
            if batch.angles.any():
                errors = stack(
                    ca.atan2(ca.sin(e), ca.cos(e)) if a else e for e, a in zip(ca.vertsplit(errors), batch.angles)
                )
            residuals = SX_ARITHMETIC["mul"](data[count:], errors)
            cost = ca.sum1(stack(loss(r) for r in ca.vertsplit(residuals))) if loss else ca.sumsqr(residuals)
            return _with_moving_parameters(sampler.kernel, moving, ca.SX(0, 1), data, cost, ca.SX(0, 1))

        kernel = batch.direct.once(("misfit", id(sampler.kernel), moving, str(loss and loss.value)), build)
        places, constants = sampler.located(self.state.iterates.x, self.state.parameters)
        variables = np.hstack([x.take(places), self.moving[sampler.trial, :moving]])
        fixed = self.state.parameters[sampler.trial, moving : len(batch.direct.parameters)]
        data = [fixed, constants, batch.targets, batch.inverse_noise]
        return kernel, variables, np.hstack(data)
