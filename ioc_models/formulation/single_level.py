"""Turns a formulation into an NLP, and the NLP's solution back into a point."""

from dataclasses import replace

import numpy as np

from ioc_models.formulation.batch_terms import BatchTerms
from ioc_models.formulation.program import Complementarity, Program, RelaxedNlp
from ioc_models.formulation.protocol import Formulation
from ioc_models.formulation.trial import Trial
from ioc_models.inner.sensitivity import kkt_derivative
from ioc_models.kkt_residual.stationarity import Stationarity
from ioc_models.problem.inverse import InnerState, InverseProblem, Point
from ioc_models.problem.restrictions import Restrictions
from ioc_solvers import Array
from ioc_solvers.arrays import largest, positive_or
from ioc_solvers.newton import system_at


class SingleLevel:
    """A formulation on a problem, from a start. With `warm`, the start is solved and its duals are passed on.

    With `weight_scale`, the caller fixes the common factor of the weights. `restrictions` replace the problem's.
    """

    def __init__(
        self,
        formulation: Formulation,
        problem: InverseProblem,
        start: Point,
        *,
        warm: bool = False,
        weight_scale: Array | None = None,
        restrictions: Restrictions | None = None,
        complementarity: Complementarity | None = None,
    ) -> None:
        self.problem, self._start, self._warm = problem, start, warm
        self.complementarity = complementarity or Complementarity()
        systems = [
            s.last.system if s.last else system_at(b.family, b.scale, s.parameters, s.iterates)
            for b, s in zip(problem.batches, start.states)
        ]
        effects = np.zeros(len(start.values))
        for batch, state, system in zip(problem.batches, start.states, systems):
            derivative = kkt_derivative(batch, state)[:, : batch.shared] * system.equation_factor[:, None]
            scaled = np.abs(derivative).max(axis=2)
            effects = np.fmax(effects, largest(batch.spread_out(scaled, np.arange(len(batch)), len(effects)).T))
        # A linear unknown near zero is scaled by the change that would show in the optimality conditions.
        size = problem.unknowns.sizes(start.values)
        restrictions = restrictions or problem.restrictions
        showing = np.where(problem.unknowns.linear & (effects * size > 1e-13), 0.1 / effects, 0.1 * size)
        scale = positive_or(
            np.maximum(np.abs(start.values), np.minimum(showing, restrictions.upper - restrictions.lower))
        )
        if weight_scale is not None:
            scale[problem.unknowns.scale_groups[0].positions] = weight_scale
        self.program = Program(problem.unknowns.names, start.values, scale, restrictions)
        if weight_scale is None:
            self.program.fix_free_scales(problem, start.values, scale)
        self._parts = []
        for number, (batch, state, system) in enumerate(zip(problem.batches, start.states, systems)):
            suffix = f"_{number}" if len(problem.batches) > 1 else ""
            terms = BatchTerms(self.program, problem, batch, state, system, warm, suffix)
            trial = Trial(terms)
            formulation.formulate(trial)
            self._parts.append((terms, trial._finish(), terms.moving))

    def build(self) -> RelaxedNlp:
        # The gradient in the unknowns sums over all cells, and its rounding error grows with their number.
        cells = self.problem.cells
        unit = self.problem.total_squares / cells if any(terms.has_misfit for terms, _, _ in self._parts) else 1.0
        return self.program.build(unit * max(1.0, (cells / 1000) ** 0.5), warm=self._warm)

    def read(self, x: Array) -> Point:
        start = self.program.start
        if self._warm and (np.abs(x - start) <= 1e-15 * np.abs(start)).all():
            return self._start  # the solver accepted it, and its factorisations are still good
        values, states = x[self.program.unknowns], []
        for terms, trajectory, moving in self._parts:
            batch, parameters = terms.batch, terms.state.parameters.copy()
            parameters[:, : batch.moving] = x[moving]
            iterates = terms.state.iterates if trajectory is None else replace(terms.state.iterates, x=x[trajectory])
            state = InnerState(parameters, iterates, np.zeros(len(batch), bool))
            states.append(Stationarity(self.problem, batch, state).state_at(values))
        return Point(values, states)
