"""How far the recorded trajectories are from stationary, with the best multipliers put in."""

from dataclasses import dataclass

import numpy as np

from ioc_models.problem.inverse import Batch, InnerState, InverseProblem, Point
from ioc_models.problem.quadratic import Quadratic
from ioc_solvers import Array, Iterates
from ioc_solvers.arrays import positive_or
from ioc_solvers.decompositions import combined, triangular
from ioc_solvers.kkt import KktSystem
from ioc_solvers.newton import system_at

# An inequality with this much slack, in spreads, is half way between active and inactive.
SLACK = 0.1
_TIE_MARGIN = 0.02  # of the gradient


def metric_of(problem: InverseProblem, batch: Batch) -> Array:
    """The metric of the scaled variables in which distances count as the noise says: a diagonal, or a matrix."""
    ratios = batch.noise / batch.spread * np.sqrt(problem.total_squares / problem.cells)
    units, metric = batch.direct.scales(batch.owner_scale * batch.by_owner(ratios, 1.0))
    ratio = batch.scale / units
    return np.asarray(ratio**2 if metric is None else metric * np.outer(ratio, ratio))


@dataclass(frozen=True, eq=False)
class Projected:
    """For the cost's gradient and then each unknown's effect on it: by trial, side and entry."""

    residuals: Array
    multipliers: Array
    slopes: Array  # of the rows along the residual; a negative one would gain from a multiplier


class Stationarity:
    """The residual is what no multipliers can cancel of the gradient, with multiplier times slack counted in."""

    def __init__(self, problem: InverseProblem, batch: Batch, state: InnerState) -> None:
        self.batch = batch
        self._parameters = state.parameters if batch.estimated else batch.parameters  # the second is held anyway
        family = batch.family
        self.x = family.inside(state.iterates.x, batch.scale)
        self.metric = metric_of(problem, batch)
        self.usable = np.ones((len(batch), family.row_count), bool)
        self.system: KktSystem | None = None
        self._margin: Array | float = 0.0
        if family.row_count:
            self.system = system_at(family, batch.scale, state.parameters, family.start(self.x))
            slack = np.minimum(self.system.derivatives.rows / self.system.row_scale, 0) * family.inequality
            self.softness = (slack / SLACK) ** 2
            self._factor()

    def keep_off_ties(self, values: Array) -> None:
        """From now on, active multipliers must exceed a margin. A linear cost would otherwise end up on a tie."""
        if self.system is not None and self.batch.family.is_linear:
            margin = _TIE_MARGIN * np.abs(self.gradients(values)[:, 0]).mean()
            active = self.batch.family.inequality & (self.softness < 1)
            self._margin = (
                self.batch.family.assembly.transposed_times(self.system.jacobian, margin * active) / self.batch.scale
            )

    def _factor(self) -> None:
        assert self.system is not None
        family = self.batch.family
        hessian = np.zeros_like(self.system.hessian)
        if self.metric.ndim == 1:
            hessian[:, family.hessian_diagonal] = self.metric
        else:
            hessian[:] = self.metric[family.assembly.hessian.rows, family.assembly.hessian.columns]
        self._solve = self.system.factor_scaled(hessian, self.usable, self.softness)

    def gradients(self, values: Array, *, linear: bool = False, x: Array | None = None) -> Array:
        """The scaled gradient of the cost, then its derivative by each of the model's unknowns."""
        batch, assembly = self.batch, self.batch.family.assembly
        x, parameters = self.x if x is None else x, batch.with_values(values, self._parameters)
        shared, none = batch.shared, np.zeros((len(batch), assembly.row_count))
        effects = assembly.by_parameters(x, parameters, none, batch.moving)[:, :shared, : assembly.size]
        if linear and batch.direct.roles.homogeneous:
            gradient = np.einsum("tk,tkn->tn", parameters[:, :shared] * batch.direct.roles.linear, effects)
        else:
            gradient = assembly.derivatives(x, parameters).gradient
        return np.asarray(np.concatenate([(gradient + self._margin)[:, None], effects], axis=1) * batch.scale)

    def project(self, gradients: Array) -> Projected:
        size = self.batch.family.size
        root = np.sqrt(self.metric) if self.metric.ndim == 1 else np.linalg.cholesky(self.metric)
        if self.system is None:
            whitened = gradients / root if root.ndim == 1 else gradients.reshape(-1, size) @ np.linalg.inv(root).T
            return Projected(whitened.reshape(gradients.shape), gradients[:, :, :0], gradients[:, 0, :0])
        padding = np.zeros((*gradients.shape[:2], self.batch.family.row_count))
        solution = self._solve(np.concatenate([gradients, padding], axis=2))
        direction, multipliers = solution[:, :, :size], -solution[:, :, size:]
        residuals = direction * root if root.ndim == 1 else direction @ root
        if self.batch.family.has_inequalities:
            residuals = np.concatenate([residuals, multipliers * np.sqrt(self.softness)[:, None]], axis=2)
        return Projected(
            residuals, multipliers, self.batch.family.assembly.times(self.system.jacobian, direction[:, 0])
        )

    def probe(self) -> Array:
        """A direction along the constraints, in scaled variables, that is otherwise arbitrary."""
        family = self.batch.family
        direction = np.tile(np.cos(np.arange(family.size) + 1.0), (len(self.batch), 1, 1))
        if self.system is None:
            return direction[:, 0]
        padding = np.zeros((len(self.batch), 1, family.row_count))
        return self._solve(np.concatenate([direction, padding], axis=2))[:, 0, : family.size]

    def correct_signs(self, projected: Projected) -> bool:
        """One active-set step towards non-negative multipliers. Returns whether anything changed."""
        multipliers = projected.multipliers[:, 0]
        rounding = 1e-9 * np.abs(multipliers).max(initial=0)
        wrong = np.where(self.usable, multipliers, projected.slopes) < -rounding
        wrong &= self.batch.family.inequality
        if wrong.any():
            self.usable = self.usable ^ wrong
            self._factor()
        return bool(wrong.any())

    def state_at(self, values: Array) -> InnerState:
        """The recorded trajectories with their least-squares multipliers."""
        batch, family = self.batch, self.batch.family
        iterates = family.start(self.x)
        parameters = batch.with_values(values, self._parameters)
        if self.system is not None:
            gradient = family.assembly.derivatives(self.x, parameters).gradient * batch.scale
            multipliers = self.project(gradient[:, None]).multipliers[:, 0] / self.system.row_scale
            active = ~family.inequality | ((multipliers > 0) & (self.softness < 0.1))
            iterates = Iterates(self.x, np.nan_to_num(multipliers) * active, active)
        return InnerState(parameters, iterates, np.zeros(len(batch), bool))

    def table(self, entries: Array) -> Array:
        """One row per entry: the value, then a column for each of the batch's positions."""
        rows = entries.transpose(0, 2, 1).reshape(-1, entries.shape[1])
        if len(self.batch.index) == 1:
            return rows
        trial = np.repeat(np.arange(len(self.batch)), entries.shape[2])
        return np.column_stack([rows[:, 0], self.batch.by_position(rows[:, 1:], trial)])


def _at_unit_length(gradients: Array) -> Array:
    """Each trial's gradient over its length, and the derivatives of that."""
    lengths = np.linalg.norm(gradients[:, 0], axis=1)
    resting = (lengths == 0) & lengths.any()
    gradients = gradients / np.where(resting, 1.0, positive_or(lengths, np.nan))[:, None, None]
    gradients[:, 1:] -= np.einsum("tkn,tn->tk", gradients[:, 1:], gradients[:, 0])[:, :, None] * gradients[:, :1]
    return np.asarray(gradients)


class StationarityResidual:
    """The squared residual over all batches, as an objective of the unknowns.

    With `relative`, each trial's gradient has length one, so that a cost cannot win by going flat in some of them.
    """

    def __init__(self, problem: InverseProblem, point: Point, *, relative: bool = False) -> None:
        self.parts = [Stationarity(problem, batch, state) for batch, state in zip(problem.batches, point.states)]
        self._relative = relative
        self._size = len(problem.unknowns)

    def factor(self, values: Array, *, signs: bool = False, relative: bool = False) -> tuple[Array, Array, bool]:
        """A triangular factor of [residual, Jacobian], its squared lengths before projection, and if a sign changed."""
        triangles, raw, changed = [], np.zeros(self._size + 1), False
        for part in self.parts:
            gradients = part.gradients(values, linear=True)
            gradients = _at_unit_length(gradients) if relative else gradients
            projected = part.project(gradients)
            for _ in range(10 if signs else 0):
                if not part.correct_signs(projected):
                    break
                projected, changed = part.project(gradients), True
            places, own = np.append(0, 1 + part.batch.positions), triangular(part.table(projected.residuals))
            raw[places] += (part.table(gradients) ** 2).sum(axis=0)
            triangles.append(np.zeros((len(own), self._size + 1)))
            triangles[-1][:, places] = own
        return combined(triangles), raw, changed

    def quadratic(self, here: Array) -> Quadratic:
        triangle, raw, _ = self.factor(here, signs=True, relative=self._relative)
        residual, jacobian, reference = triangle[:, 0], triangle[:, 1:], np.sqrt(raw[1:])
        residual = residual if np.isfinite(raw).all() else residual + np.nan
        return Quadratic(float(residual @ residual), jacobian.T @ jacobian, residual @ jacobian, reference)

    def point(self, values: Array) -> Point:
        return Point(values, [part.state_at(values) for part in self.parts])


def with_best_multipliers(problem: InverseProblem, values: Array) -> Point:
    """The recorded trajectories, with the multipliers that suit these values."""
    return StationarityResidual(problem, problem.at_recordings(values)).point(values)
