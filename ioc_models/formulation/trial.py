"""The symbolic trial on which a formulation is written."""

from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np

from ioc_models.data.inputs import inputs_at
from ioc_models.declaration.expressions import as_column, sides
from ioc_models.declaration.record import stack
from ioc_models.errors import ModelError, listed
from ioc_models.formulation.batch_terms import BatchTerms
from ioc_models.kkt_residual.stationarity import metric_of
from ioc_solvers import Array, Kernel


def _mapped(function: ca.Function, x: ca.SX, index: Array, data: ca.SX, *more: ca.SX) -> list[ca.SX]:
    """A kernel's function at every repeat, one column each."""
    return function.map(len(index)).call([_picked(x, index), data, *more])


def _data(parameters: ca.SX, picks: Array | None, constants: Array) -> ca.SX:
    """As a pattern hands them to its kernel, with a column for each repeat."""
    own = ca.repmat(parameters, 1, len(constants)) if picks is None else _picked(parameters, picks)
    return ca.vertcat(own, ca.SX(ca.DM(constants.T)) if constants.size else ca.SX(0, len(constants)))


def _picked(values: ca.SX, index: Array) -> ca.SX:
    return ca.reshape(values[index.ravel().tolist(), 0], index.shape[1], len(index))


def _added(values: ca.SX, index: Array, size: int) -> ca.SX:
    structure = ca.Sparsity.triplet(size, index.size, index.ravel().tolist(), list(range(index.size)))
    return ca.densify(ca.mtimes(ca.DM.ones(structure), ca.vec(values)))


class Trial:
    """Stands for every trial at once: what is declared on it is repeated for each, with shared unknowns.

    A trajectory is a vector of the transcription's variables. Costs and constraints come scaled to about one.
    """

    def __init__(self, terms: BatchTerms) -> None:
        self._terms = terms
        self._batch = terms.batch
        self._variables: list[tuple[ca.SX, Array]] = []
        self._data: list[tuple[ca.SX, Array]] = []
        self._shared = 0
        self._costs: list[ca.SX] = []
        self._rows: list[tuple[ca.SX, bool]] = []
        self._result: Array | None = None  # where the first trajectory is among the program's variables

    @cached_property
    def _parameters(self) -> ca.SX:
        fixed = self._terms.state.parameters[:, self._batch.moving :]
        return ca.vertcat(
            self._declare(self._variables, "parameter", self._terms.moving), self._declare(self._data, "known", fixed)
        )

    @cached_property
    def observed(self) -> ca.SX:
        """The trajectory that follows this trial's recording most closely."""
        return self._declare(self._data, "observed", self._batch.family.inside(self._batch.observed, self._batch.scale))

    @property
    def scale(self) -> ca.DM:
        """The typical spread of each entry of a trajectory."""
        return ca.DM(self._batch.scale)

    def unknown(self, name: str) -> ca.SX:
        names = [symbol.name for symbol in self._batch.direct.unknowns]
        if name not in names:
            raise ModelError(f"The model has no unknown {name!r}. It has {listed(names, 12)}.")
        return self._parameters[names.index(name)]

    def trajectory(self) -> ca.SX:
        """New variables for a trajectory. The first one is the fit's."""
        index = self._terms.trajectory()
        self._result = index if self._result is None else self._result
        return self._declare(self._variables, "trajectory", index)

    def multipliers(self) -> ca.SX:
        """New variables, one for each constraint, and not negative for the inequalities."""
        return self._declare(self._variables, "multiplier", self._terms.multipliers())

    def variables(self, size: int = 1, lower: float = -np.inf, upper: float = np.inf, guess: float = 0.0) -> ca.SX:
        """New variables of your own, such as slacks."""
        return self._declare(
            self._variables, "extra", self._terms.variables("extra", range(size), guess, lower, upper, 1.0)
        )

    def shared(self, size: int = 1, lower: float = -np.inf, upper: float = np.inf, guess: float = 0.0) -> ca.SX:
        """New variables that all trials have in common, such as a bound on the worst of them."""
        program = self._terms.program
        if self._shared == len(program.shared):
            program.shared.append(program.variables("common", [range(size)], guess, lower, upper, 1.0))
        self._shared += 1
        return self._declare(
            self._variables, "common", np.tile(program.shared[self._shared - 1], (len(self._batch), 1))
        )

    def cost(self, x: ca.SX) -> ca.SX:
        """The agent's cost."""
        return self._unrolled(x, None)[0] / self._cost_scale

    def equalities(self, x: ca.SX) -> ca.SX:
        """Zero on a feasible trajectory."""
        return self._scaled_rows(x, ~self._batch.family.inequality)

    def inequalities(self, x: ca.SX) -> ca.SX:
        """Not positive on a feasible trajectory."""
        return self._scaled_rows(x, self._batch.family.inequality)

    def stationarity(self, x: ca.SX, multipliers: ca.SX) -> ca.SX:
        """The gradient of the Lagrangian, in the metric of the noise."""
        metric = metric_of(self._terms.problem, self._batch)
        whitening = (
            ca.diag(ca.DM(metric**-0.5)) if metric.ndim == 1 else ca.DM(np.linalg.inv(np.linalg.cholesky(metric)))
        )
        return ca.mtimes(whitening, self._unrolled(x, multipliers)[2] * self.scale) / self._cost_scale

    def complementarity(self, x: ca.SX, multipliers: ca.SX) -> ca.SX:
        """Multiplier times slack, for each inequality."""
        which = np.flatnonzero(self._batch.family.inequality).tolist()
        return -(multipliers * self._unrolled(x, None)[1])[which, 0] / self._cost_scale

    def sample(self, column: str, x: ca.SX, points: int = 51) -> ca.SX:
        """A column at evenly spaced times. A path's derivatives are named with primes, as in "q'"."""
        direct = self._batch.direct
        if column not in direct.declaration.columns:
            raise ModelError(
                f"The model has no column {column!r}. It has {listed(list(direct.declaration.columns), 12)}."
            )
        if direct.stages and direct.stages.events:
            raise ModelError("trial.sample does not work on a model with events. Use trial.minimize_misfit.")
        phases = np.linspace(0, 1, 1 if direct.static else points)
        index, constants = direct.layout.locate(phases)
        inputs = self._declare(
            self._data, "input", inputs_at(self._batch.recording, phases).reshape(len(self._batch), -1)
        )
        data = _data(self._parameters[: len(direct.parameters), 0], None, constants)
        data = ca.vertcat(data, ca.reshape(inputs, inputs.numel() // len(phases), len(phases)))
        kernel = direct.sampler(
            (column,), lambda: direct.declaration.columns[column], data.shape[0] - len(direct.parameters)
        )
        return _mapped(kernel.values.function, x, index, data)[1].T

    def require_optimal(self, x: ca.SX) -> None:
        """Impose the direct problem's KKT conditions on a trajectory."""
        self._terms.require_optimal(self._index_of(x))

    def minimize_misfit(self, x: ca.SX) -> None:
        """Add the fit's usual loss: the distance of a trajectory to the recording."""
        self._terms.minimize_misfit(self._index_of(x))

    def misfit(self, x: ca.SX) -> ca.SX:
        """This trial's part of the usual loss, for each of its cells."""
        return self._declare(self._variables, "misfit", self._terms.misfit(self._index_of(x)))

    def minimize(self, loss: Any) -> None:
        """Add to the loss."""
        term = as_column(loss, "A formulation's loss")
        if term.numel() != 1:
            raise ModelError(f"A formulation's loss has {term.numel()} entries. Sum them, with ca.sum1 or ca.sumsqr.")
        self._costs.append(term)

    def subject_to(self, relation: Any) -> None:
        if not (isinstance(relation, ca.SX) and relation.is_empty()):
            self._rows += [
                (left - right, one_sided) for left, right, one_sided in sides(relation, "A formulation's constraint")
            ]

    def _finish(self) -> Array | None:
        """Hands what was declared to the program, as one pattern. Returns the place of the fit's trajectory."""
        if not self._costs and not self._rows:
            return self._result
        terms, count = self._terms, len(self._batch)
        cost, rows = ca.sum1(stack([ca.SX(0), *self._costs])), stack(row for row, _ in self._rows)
        kernel = Kernel(stack(s for s, _ in self._variables), stack(s for s, _ in self._data), cost, rows)
        own = {node.element_hash() for node in ca.symvar(ca.vertcat(kernel.variables, kernel.data))}
        foreign = [node.name() for node in ca.symvar(ca.vertcat(cost, rows)) if node.element_hash() not in own]
        if foreign:
            raise ModelError(f"The formulation holds {listed(foreign)}. Use trial.sample and trial.unknown instead.")
        lower = np.array([-np.inf if one_sided else 0.0 for _, one_sided in self._rows])
        targets = terms.program.rows("formulation" + terms.suffix, [*terms.trials, range(len(lower))], lower, 0.0)
        variables, data = (
            np.hstack([np.zeros((count, 0), int), *(a for _, a in part)]) for part in (self._variables, self._data)
        )
        terms.program.add(kernel, variables, data, targets)
        return self._result

    @staticmethod
    def _declare(among: list[tuple[ca.SX, Array]], name: str, per_trial: Array) -> ca.SX:
        among.append((ca.SX.sym(name, per_trial.shape[1]), per_trial))
        return among[-1][0]

    def _index_of(self, x: ca.SX) -> Array:
        for symbol, index in self._variables:
            if symbol is x:
                return index
        raise ModelError("This needs a trajectory from trial.trajectory(), as it was returned.")

    @cached_property
    def _cost_scale(self) -> float:
        return float(np.median(self._terms.system.cost_scale))

    @cached_property
    def _row_scale(self) -> ca.SX:
        return self._declare(self._data, "row_scale", self._terms.system.row_scale)

    def _scaled_rows(self, x: ca.SX, which: Array) -> ca.SX:
        return (self._unrolled(x, None)[1] / self._row_scale)[np.flatnonzero(which).tolist(), 0]

    def _unrolled(self, x: ca.SX, multipliers: ca.SX | None) -> list[ca.SX]:
        """The cost, the rows and the stationarity of a whole trial."""
        assembly = self._batch.family.assembly
        totals = [ca.SX(0), ca.SX.zeros(assembly.row_count), ca.SX.zeros(assembly.size)]
        multipliers = totals[1] if multipliers is None else multipliers
        for pattern in assembly.patterns:
            kernel = pattern.kernel
            function = ca.Function(
                "conditions",
                [kernel.variables, kernel.data, kernel.multipliers],
                [kernel.cost, kernel.rows, kernel.stationarity],
            )
            data = _data(self._parameters, pattern.parameters, pattern.data)
            cost, rows, slopes = _mapped(function, x, pattern.variables, data, _picked(multipliers, pattern.rows))
            parts = [
                ca.sum2(cost),
                _added(rows, pattern.rows, assembly.row_count),
                _added(slopes, pattern.variables, assembly.size),
            ]
            totals = [total + part for total, part in zip(totals, parts)]
        return totals
