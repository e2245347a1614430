"""Radau collocation. The coefficients are the first state, the signals at each point in turn, then the constants.

A held control stands once, before the first point of its stretch.
"""

from dataclasses import replace

import casadi as ca
import numpy as np

from ioc_models.declaration.record import Constraint, scalars, stack, vector
from ioc_models.transcription.layout import Finite, repeated_rows, single
from ioc_models.transcription.mesh import Mesh, Radau
from ioc_models.transcription.stages import Stages
from ioc_models.transcription.system import ON_GRID, System, earliness
from ioc_solvers import Array, Iterates, Kernel, Pattern


class Scheme:
    """The kernels of a system, which serve every mesh of one degree."""

    def __init__(self, system: System, degree: int, hold: bool) -> None:
        self.system, self.radau, lowered = system, Radau.of(degree), system.lowered
        self.held = system.controls if hold else []
        self.varying = system.algebraics if hold else system.controls + system.algebraics
        # A bound on a held control would be the same row at every point of its stretch.
        clock = lowered.declaration.of_kind("input", "phase")
        self.per_stretch = system.constraints_without(system.states + self.varying + clock) if hold else []
        self.per_point = [constraint for constraint in lowered.along if constraint not in self.per_stretch]
        self.at_start = system.constraints_without(self.held + self.varying)
        self.point = self._point(degree)
        effects = stack([system.rates, system.integrands])
        self.linear = [] if hold else [k for k, u in enumerate(system.controls) if ca.is_linear(effects, u.sx)]
        rows = stack(constraint.expression for constraint in self.per_stretch)
        self.stretch = Kernel(vector(self.held + lowered.constants), lowered.parameters, ca.SX(0), rows)
        self._ends: dict[tuple[bytes, bytes], tuple[Kernel, Array]] = {}

    def _point(self, degree: int) -> Kernel:
        """Its variables are the owners, then the piece's other states. Its constants end with their slopes."""
        system, lowered = self.system, self.system.lowered
        others, slopes = ca.SX.sym("other", len(system.states), degree), ca.SX.sym("slope", degree + 1)
        weight = ca.SX.sym("weight")
        defects = ca.horzcat(vector(system.states), others) @ slopes - lowered.duration * system.rates
        sums = weight * lowered.duration * system.integrands
        rows = stack([weight * defects, *(constraint.expression for constraint in self.per_point), sums[1:, 0]])
        data = stack([lowered.parameters, vector(lowered.inputs), lowered.phase, weight, slopes])
        return Kernel(stack([vector(system.owners), ca.vec(others)]), data, sums[0], rows)

    def interpolated(self, weights: ca.SX) -> tuple[ca.SX, ca.SX]:
        """A piece's coefficients, and the declared signals under weights for its states and then for its inputs."""
        system, degree = self.system, len(self.radau.weights)
        states, varying = ca.SX.sym("x", len(system.states), degree + 1), ca.SX.sym("u", len(self.varying), degree)
        held = ca.SX.sym("held", len(self.held))
        values = ca.densify(stack([states @ weights[: degree + 1], held, varying @ weights[degree + 1 :]]))
        order = [system.owners.index(symbol) for symbol in system.lowered.signals]
        return stack([ca.vec(states), held, ca.vec(varying)]), values[order]

    def weights(self, places: Array) -> Array:
        return np.hstack([self.radau.states.at(places), self.radau.inputs.at(places)])

    def ends(self, phases: Array, places: Array) -> tuple[Kernel, Array]:
        """What holds once, and which coefficients of the pieces at these phases stand in it. The first phase is 0."""
        if (key := (phases.tobytes(), places.round(9).tobytes())) not in self._ends:
            lowered = self.system.lowered
            windows, chosen = zip(*(self.interpolated(ca.SX(ca.DM(row))) for row in self.weights(places)))
            inputs = [ca.SX.sym("input", len(lowered.inputs)) for _ in phases]
            signals = [stack(pair) for pair in zip(chosen, inputs)]
            cost, rows = lowered.at_samples({p: s for p, s in zip(phases.tolist(), signals) if p in lowered.phases})
            first = stack(constraint.expression for constraint in self.at_start)
            declared = vector(lowered.signals + lowered.inputs)
            first = ca.substitute([first], [declared, lowered.phase], [signals[0], ca.SX(0)])[0]
            variables, rows = stack([*windows, vector(lowered.constants)]), stack([rows, first])
            used = np.flatnonzero(ca.which_depends(stack([cost, rows]), variables, 1, False))
            self._ends[key] = (
                Kernel(variables[used.tolist(), 0], stack([lowered.parameters, *inputs]), cost, rows),
                used,
            )
        return self._ends[key]


class CollocationLayout:
    def __init__(self, scheme: Scheme, mesh: Mesh) -> None:
        self.mesh, self.system, self.scheme = mesh, scheme.system, scheme
        lowered, radau = self.system.lowered, scheme.radau
        self.nodes = np.append(0.0, mesh.starts[:, None] + mesh.lengths[:, None] * radau.inputs.places)
        self._weights = np.outer(mesh.lengths, radau.weights).ravel()
        self._index, begins, owner_of = self._numbered()
        self._states = self._index[:, : len(self.system.states)]
        self._constants = self._index[0, len(lowered.signals) :]
        self._piece_nodes = mesh.degree * np.arange(len(mesh))[:, None] + np.arange(mesh.degree + 1)

        point_rows = self.system.dynamics + scheme.per_point
        rows: list[Constraint] = point_rows * len(self._weights)
        patterns = [self._points(len(point_rows), len(rows) + len(lowered.once))]
        if lowered.once or scheme.at_start or not lowered.terminal.is_constant():
            phases = np.union1d(0.0, [symbol.phase for symbol in lowered.samples])
            pieces, places = mesh.place(phases, ON_GRID)
            kernel, used = scheme.ends(phases, places)
            pattern = single(kernel, np.append(self._windows(pieces), self._constants)[used], len(rows))
            nodes = np.abs(self.nodes - phases[:, None]).argmin(axis=1)
            patterns.append(replace(pattern, parameters=self.system.parameters_at(nodes[None])))
        rows += lowered.once + scheme.at_start
        if scheme.per_stretch:
            held = self._index[begins, self._states.shape[1] :][:, : len(scheme.held)]
            variables = np.hstack([held, np.tile(self._constants, (len(held), 1))])
            targets = len(rows) + np.arange(len(held) * len(scheme.per_stretch)).reshape(len(held), -1)
            nothing = np.zeros((len(held), 0), int)
            patterns.append(Pattern(scheme.stretch, variables, nothing, targets, self.system.parameters_at(nothing)))
            rows += scheme.per_stretch * len(held)
        self.finite = Finite(patterns, rows, self.system.owners, owner_of, bounded=True)

    def _numbered(self) -> tuple[Array, Array, Array]:
        """The coefficient of each owner at each node, the nodes at which a stretch begins, and every owner."""
        states, held, signals = len(self.system.states), len(self.scheme.held), len(self.system.lowered.signals)
        begins = 1 + self.mesh.degree * np.flatnonzero(np.diff(self.mesh.stretches, prepend=-1))
        new = np.zeros((len(self.nodes), len(self.system.owners)), bool)
        new[:, :states] = new[begins, states : states + held] = new[1:, states + held : signals] = True
        new[-1, signals:] = True
        # The costate may vanish at the last point, where nothing would then decide a control that acts linearly.
        new[-1, states + np.array(self.scheme.linear, int)] = False
        index = np.maximum.accumulate(np.where(new, new.cumsum().reshape(new.shape) - 1, 0))
        index[0, states:], index[:, signals:] = index[1, states:], index[-1, signals:]
        return index, begins, np.nonzero(new)[1]

    def _points(self, each: int, after_once: int) -> Pattern:
        mesh, radau, degree = self.mesh, self.scheme.radau, self.mesh.degree
        order = np.array([np.roll(np.arange(degree + 1), -point) for point in range(1, degree + 1)])
        slopes = np.take_along_axis(radau.states.at(radau.inputs.places, 1), order, 1) / mesh.lengths[:, None, None]
        others = self._states[self._piece_nodes[:, order[:, 1:]]]
        count = len(self._weights)
        variables = np.hstack([self._index[1:], others.reshape(count, -1)])
        data = np.column_stack([self.nodes[1:], self._weights, slopes.reshape(count, -1)])
        shared = after_once + np.arange(-len(self.system.lowered.integrals), 0)
        parameters = self.system.parameters_at(np.arange(1, count + 1)[:, None])
        return Pattern(self.scheme.point, variables, data, repeated_rows(count, each, shared), parameters)

    def _windows(self, pieces: Array) -> Array:
        """The coefficients of each of these pieces, in the order of `Scheme.interpolated`."""
        states, held = self._states.shape[1], len(self.scheme.held)
        index = self._index[self._piece_nodes[pieces]]
        inputs = index[:, 1:, states : len(self.system.lowered.signals)]
        parts = index[:, :, :states], inputs[:, 0, :held], inputs[:, :, held:]
        return np.hstack([part.reshape(len(pieces), -1) for part in parts])

    @property
    def steps(self) -> Array:
        """Between each two nodes, the variables of the system's midpoint rule."""
        return np.hstack([self._states[:-1], self._index[1:, self._states.shape[1] :], self._states[1:]])

    def coefficients(self, values: Array) -> Array:
        first = np.full(len(self.finite.owner_of), len(self.nodes))
        np.minimum.at(first, self._index[1:], np.arange(1, len(self.nodes))[:, None])
        first[self._states[0]] = 0
        return np.asarray(values[:, first, self.finite.owner_of])

    def locate(self, phases: Array) -> tuple[Array, Array]:
        pieces, places = self.mesh.place(phases, earliness(phases * self.mesh.holds))
        return self._variables_of(pieces), np.column_stack([phases, self.scheme.weights(places)])

    def _variables_of(self, pieces: Array) -> Array:
        return np.hstack([self._windows(pieces), np.tile(self._constants, (len(pieces), 1))])

    def picks(self, owners: Array, variables: Array, constants: Array) -> Array | None:
        return None

    def sampler(self, expressions: ca.SX, constants: int) -> Kernel:
        lowered, weights = self.system.lowered, ca.SX.sym("weight", 2 * self.mesh.degree + 1)
        window, signals = self.scheme.interpolated(weights)
        values = ca.substitute(expressions, vector(lowered.signals), signals)
        data = stack([lowered.parameters, lowered.phase, weights, vector(lowered.inputs)])
        return Kernel(stack([window, vector(lowered.constants)]), data, ca.SX(0), values)

    def locate_in_stages(self, phases: Array, times: Array, passed: Array, moves: Array) -> tuple[Array, Array]:
        """As `locate`, for phases of a recording. `times` are the knots', of which each counts as past `passed`."""
        mesh, count = self.mesh, times.shape[1] - 1
        stage = (passed - 1).clip(0, count - 1)
        begin, end = np.take_along_axis(times, stage[:, None] + [0, 1], axis=1).T
        shares = np.where(passed == stage + 1, np.nan_to_num((phases - begin) / (end - begin)), passed > 0)
        pieces = np.searchsorted(mesh.starts, (stage + shares.clip(1e-7, 1 - 1e-7)) / count) - 1
        flags = passed[:, None] > np.arange(count + 1)
        return self._variables_of(pieces), np.column_stack(
            [phases, mesh.starts[pieces], mesh.lengths[pieces], moves, flags]
        )

    def sampler_in_stages(self, expressions: ca.SX, stages: Stages) -> Kernel:
        """At rest the states stay as they are, and the controls are zero."""
        lowered, radau = self.system.lowered, self.scheme.radau
        (phase, start, length, moves), passed = scalars(ca.SX.sym("at", 4)), ca.SX.sym("passed", len(stages.knots))
        place = stages.placed(phase, passed)
        weights = stack(basis.symbolic((place - start) / length) for basis in (radau.states, radau.inputs))
        window, signals = self.scheme.interpolated(weights)
        signals *= stack(moves if s in self.system.controls else ca.SX(1) for s in lowered.signals)
        expressions = stages.on_grid(expressions, passed[1:-1, 0])
        values = ca.substitute([expressions], [vector(lowered.signals), lowered.phase], [signals, place])[0]
        data = stack([lowered.parameters, phase, start, length, moves, passed, vector(lowered.inputs)])
        return Kernel(stack([window, vector(lowered.constants)]), data, ca.SX(0), values)

    def observed_exactly(self, phases: Array, counts: Array, trials: int) -> bool:
        return False

    def _by_piece(self, x: Array) -> tuple[Array, Array]:
        """The states and the other owners, each of shape (trials, pieces, places, owners)."""
        values = x[:, self._index[self._piece_nodes]]
        return values[..., : self._states.shape[1]], values[:, :, 1:, self._states.shape[1] :]

    def roughness(self, x: Array) -> Array:
        """By piece, the greatest coefficient of the highest Legendre polynomial in any signal, which `x` has scaled."""
        radau = self.scheme.radau
        bases = zip((radau.states, radau.inputs), self._by_piece(x))
        states, inputs = (np.abs(basis.series[-1] @ part).max(axis=(0, 2), initial=0) for basis, part in bases)
        return np.asarray(np.maximum(states, inputs))

    def onto(self, finer: CollocationLayout, x: Array) -> Array:
        """The same trajectories on a mesh that splits these pieces."""
        (pieces, places), radau = self.mesh.place(finer.nodes, -ON_GRID), self.scheme.radau
        bases = zip((radau.states, radau.inputs), self._by_piece(x))
        parts = [np.einsum("np,tnpo->tno", basis.at(places), part[:, pieces]) for basis, part in bases]
        return finer.coefficients(np.concatenate(parts, axis=2))

    def iterates_onto(self, finer: CollocationLayout, iterates: Iterates) -> Iterates:
        """Each new point takes the active rows and the multipliers of the nearest old one."""
        old, states = self.nodes[1:], self._states.shape[1]
        nearest, each = np.searchsorted((old[1:] + old[:-1]) / 2, finer.nodes[1:]), self.finite.patterns[0].rows
        count = states + len(self.scheme.per_point)
        source = np.append(each[nearest, :count], np.arange(count * len(old), len(self.finite.rows)))
        # A constraint's multiplier is a density times the point's weight, which the dynamics' rows already carry.
        ratios = np.where(np.arange(count) < states, 1.0, (finer._weights / self._weights[nearest])[:, None])
        multipliers = iterates.multipliers[:, source]
        multipliers[:, : ratios.size] *= ratios.ravel()
        return Iterates(self.onto(finer, iterates.x), multipliers, iterates.active[:, source])
