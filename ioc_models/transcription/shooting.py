"""Multiple shooting. The coefficients are (state, control) for each step, the last state, then the constants."""

from dataclasses import replace
from functools import cached_property

import casadi as ca
import numpy as np

from ioc_models.declaration.record import Constraint, stack, vector
from ioc_models.transcription.layout import Finite, repeated_rows, single
from ioc_models.transcription.lowering import Lowered
from ioc_models.transcription.system import ON_GRID, System, earliness
from ioc_solvers import Array, Kernel, Pattern
from ioc_solvers.arrays import positive_or


class ShootingLayout:
    def __init__(self, lowered: Lowered, steps: int, *, euler: bool) -> None:
        self._lowered, self._steps, self.euler = lowered, steps, euler
        self.system = system = System(lowered)
        states, controls = system.states, system.controls
        self._state, self._control, self._constants = vector(states), vector(controls), vector(lowered.constants)
        self._sizes = len(states), len(controls), len(lowered.constants)
        self.nodes = np.linspace(0, 1, steps + 1)
        width = len(states) + len(controls)
        owners = system.owners
        owner_of = np.concatenate(
            [np.tile(np.arange(width), steps), np.arange(len(states)), np.arange(width, len(owners))]
        )
        self._constant_index = np.arange(len(owner_of) - len(lowered.constants), len(owner_of))

        reached, sums = self._advance(1 / steps, system.integrands)
        following = ca.SX.sym("next", len(states))
        stage_rows = system.dynamics + lowered.along
        rows = stack([following - reached, *(c.expression for c in lowered.along), sums[1:, 0]])
        data = stack([lowered.parameters, vector(lowered.inputs), lowered.phase])
        stage = Kernel(stack([self._local(), following]), data, sums[0], rows)
        index = self._index(np.arange(steps + 1))
        first_once = steps * len(stage_rows)
        shared = first_once + len(lowered.once) + np.arange(-len(lowered.integrals), 0)
        variables = np.hstack([index[:-1], index[1:, : len(states)]])
        targets, parameters = (
            repeated_rows(steps, len(stage_rows), shared),
            system.parameters_at(np.arange(steps)[:, None]),
        )
        patterns = [Pattern(stage, variables, self.nodes[:-1, None], targets, parameters)]

        # The last node has no control of its own, so only constraints on the states reach it.
        last = system.constraints_without(controls)
        if lowered.once or last or not lowered.terminal.is_constant():
            patterns.append(self._ends(last, first_once))
        self.finite = Finite(patterns, stage_rows * steps + lowered.once + last, owners, owner_of, bounded=True)

    def _local(self) -> ca.SX:
        return stack([self._state, self._control, self._constants])

    def _index(self, nodes: Array) -> Array:
        """The state, the control and the constants at each node. The last control holds to the end."""
        states, controls, _ = self._sizes
        width = states + controls
        state = nodes[:, None] * width + np.arange(states)
        control = np.minimum(nodes, self._steps - 1)[:, None] * width + np.arange(states, width)
        return np.hstack([state, control, np.broadcast_to(self._constant_index, (len(nodes), self._sizes[2]))])

    def _advance(self, fraction: ca.SX | float, integrands: ca.SX) -> tuple[ca.SX, ca.SX]:
        """One step over a fraction of the duration: the state that it reaches, and the integrals over it."""
        lowered, states = self._lowered, self._sizes[0]
        length = lowered.duration * fraction
        slopes = total = ca.vertcat(self.system.rates, integrands)
        if not self.euler:
            slope = slopes
            for part, weight in ((0.5, 2.0), (0.5, 2.0), (1.0, 1.0)):
                moved = [self._state + (part * length) * slope[:states, 0], lowered.phase + part * fraction]
                slope = ca.substitute([slopes], [self._state, lowered.phase], moved)[0]
                total = total + weight * slope
            length = length / 6
        change = length * total
        return self._state + change[:states, 0], change[states:, 0]

    @cached_property
    def _doubling(self) -> Kernel:
        """By how much two half steps differ from one, in the states and the integrals. Then those integrals."""
        lowered, stage, half = self._lowered, self.finite.patterns[0].kernel, 0.5 / self._steps
        (whole, sums), (halfway, first) = (self._advance(part, self.system.integrands) for part in (2 * half, half))
        reached, second = ca.substitute([halfway, first], [self._state, lowered.phase], [halfway, lowered.phase + half])
        return Kernel(stage.variables, stage.data, ca.SX(0), stack([reached - whole, first + second - sums, sums]))

    def integration_error(self, x: Array, parameters: Array, owner_scale: Array) -> float:
        """What the steps' errors add up to over a trial, relative to each state's scale and each integral's size."""
        rows = self._doubling.values(*self.finite.patterns[0].inputs(x, parameters))[1]
        totals, states = np.abs(rows).sum(axis=0) / len(x), self._sizes[0]
        errors, sums = np.split(totals, [(len(totals) + states) // 2])
        return float((errors / np.append(owner_scale[:states], positive_or(sums))).max())

    @property
    def steps(self) -> Array:
        """For each step, the variables of the system's midpoint rule."""
        return self.finite.patterns[0].variables

    def _split(self, phases: Array, early: float = ON_GRID) -> tuple[Array, Array]:
        nodes = np.floor(phases * self._steps + early).astype(int)
        beyond = phases * self._steps - nodes
        return nodes, np.where(np.abs(beyond) > ON_GRID, beyond / self._steps, 0.0)

    def _ends(self, last: list[Constraint], first_row: int) -> Pattern:
        lowered = self._lowered
        width = self._sizes[0] + self._sizes[1]
        phases = sorted({*lowered.phases, 1.0})
        nodes, beyond = self._split(np.array(phases))
        locals_ = [ca.SX.sym("node", width) for _ in phases]
        inputs = [ca.SX.sym("input", len(lowered.inputs)) for _ in phases]
        signals, declared = {}, vector(lowered.signals + lowered.inputs)
        ordered = stack([self._state, self._control, vector(lowered.inputs), lowered.phase])
        for phase, node, fraction, local, given in zip(phases, nodes, beyond, locals_, inputs):
            values = declared
            if fraction:
                values = ca.substitute(declared, self._state, self._advance(float(fraction), ca.SX(0, 1))[0])
            signals[phase] = ca.substitute(values, ordered, stack([local, given, ca.SX(self.nodes[node])]))
        cost, rows = lowered.at_samples({phase: signals[phase] for phase in lowered.phases})
        if last:
            final = stack(constraint.expression for constraint in last)
            rows = stack([rows, *ca.substitute([final], [declared, lowered.phase], [signals[1.0], ca.SX(1)])])
        kernel = Kernel(stack([*locals_, self._constants]), stack([lowered.parameters, *inputs]), cost, rows)
        pattern = single(kernel, np.append(self._index(nodes)[:, :width], self._constant_index), first_row)
        return replace(pattern, parameters=self.system.parameters_at(nodes[None]))

    def coefficients(self, values: Array) -> Array:
        states, controls, _ = self._sizes
        steps = values[:, :-1, : states + controls].reshape(len(values), -1)
        return np.hstack([steps, values[:, -1, :states], values[:, 0, states + controls :]])

    def locate(self, phases: Array) -> tuple[Array, Array]:
        nodes, beyond = self._split(phases, earliness(phases * self._steps))
        return self._index(nodes), np.column_stack([self.nodes[nodes], *([beyond] if beyond.any() else [])])

    def picks(self, owners: Array, variables: Array, constants: Array) -> Array | None:
        return variables[:, owners] if constants.shape[1] == 1 + len(self._lowered.inputs) else None

    def sampler(self, expressions: ca.SX, constants: int) -> Kernel:
        lowered = self._lowered
        data = [lowered.parameters, lowered.phase]
        if constants == 2 + len(lowered.inputs):  # between nodes, the integrator itself takes a shorter step
            beyond = ca.SX.sym("beyond")
            moved = [self._advance(beyond, ca.SX(0, 1))[0], lowered.phase + beyond]
            expressions = ca.substitute([expressions], [self._state, lowered.phase], moved)[0]
            data.append(beyond)
        return Kernel(self._local(), stack([*data, vector(lowered.inputs)]), ca.SX(0), expressions)

    def observed_exactly(self, phases: Array, counts: Array, trials: int) -> bool:
        needed = np.repeat([self._steps + 1, self._steps, 1], self._sizes) * trials
        return bool((counts >= needed).all() and not self._split(phases)[1].any())
