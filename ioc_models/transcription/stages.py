"""Events and rest. Every stage gets an equal part of the grid, and time runs through it at its own pace.

Moving an event then changes no piece's number or nodes, so that the problem stays smooth in its time.
"""

import math
from functools import cached_property
from itertools import pairwise

import casadi as ca
import numpy as np

from ioc_models.declaration.record import Constraint, Declaration, stack, vector
from ioc_models.errors import ModelError
from ioc_solvers import Array

_AT_EVENT = 1e-9  # of the grid; a point this close to an event belongs to the stage that it ends


class Stages:
    """`knots` are the places on the grid of the start, the events and the end. Their `times` count from the onset."""

    def __init__(self, declaration: Declaration, duration: ca.SX) -> None:
        self._declaration, self._duration, self.events = declaration, duration, declaration.of_kind("stage")
        self._place = declaration.of_kind("phase")[0].sx
        self.knots = np.linspace(0, 1, len(self.events) + 2)
        self.times = stack([ca.SX(0), *(event.definition for event in self.events), duration])
        self._lengths = ca.diff(self.times)
        self.jumps = [symbol for symbol in declaration.of_kind("variable") if symbol.definition is not None]
        self.chosen = [event for event in self.events if declaration.holds(stack([event.definition]), "variable")]
        if declaration.of_kind("input") and (declaration.rests or declaration.holds(self.times, "variable", "unknown")):
            raise ModelError(
                "A varying given does not work with rest=, or with an event whose time is unknown or chosen. "
                "Write it as a function of m.time or of a state."
            )
        if any(0 < symbol.phase < 1 for symbol in declaration.of_kind("at")) and self.events:
            raise ModelError(
                "Beside events, m.at takes their names and not a phase. "
                "Make that instant an event too: m.event(name, at=0.5 * m.duration)."
            )

    @property
    def guesses(self) -> Array:
        """The phases of the knots where nothing is known. Events without a guess are spread evenly."""
        phases = np.array([0.0, *(event.phase for event in self.events), 1.0])
        return np.asarray(np.interp(self.knots, self.knots[~np.isnan(phases)], phases[~np.isnan(phases)]))

    @cached_property
    def _passed(self) -> ca.SX:
        """For each knot, whether the place on the grid is past it."""
        return stack([ca.SX(1), *(self._place > knot + _AT_EVENT for knot in self.knots[1:-1]), ca.SX(0)])

    @property
    def pace(self) -> ca.SX:
        """Time per unit of the grid. Unknowns that put the events out of order have no solution."""
        pace = -ca.dot(ca.diff(self._passed), self._lengths) * (len(self.events) + 1)
        return pace if self.chosen else ca.if_else(pace > 0, pace, math.nan)

    @property
    def order(self) -> list[Constraint]:
        """What keeps the events that the agent chooses between their neighbours."""
        pairs = enumerate(pairwise(self.events), 1)
        return [
            Constraint(f"order of {one.name} and {other.name}", -self._lengths[k], inequality=True)
            for k, (one, other) in pairs
            if one in self.chosen or other in self.chosen
        ]

    def on_grid(self, expression: ca.SX, passed: ca.SX | None = None) -> ca.SX:
        """As a function of the place on the grid, for which the phase then stands, and of states less their jumps.

        `passed` overrules which events lie before that place.
        """
        passed = self._passed if passed is None else stack([ca.SX(1), passed, ca.SX(0)])
        for jump in self.jumps:
            state = stack([jump.definition])
            expression = ca.substitute(expression, state, state + self.events[jump.order - 1].sx * jump.sx)
        shares = (self._place - ca.DM(self.knots[:-1])) * (len(self.events) + 1)
        time = -ca.dot(ca.diff(passed), self.times[:-1] + shares * self._lengths)
        symbols = stack([self._place, vector(self.events)])
        return ca.substitute(expression, symbols, stack([time / self._duration, passed[1:-1, 0]]))

    def recorded_times(self) -> ca.SX:
        """Those of the knots, as phases of the recording."""
        declaration = self._declaration
        if not declaration.rests:
            return self.times / self._duration
        return (declaration.outputs.get("onset", 0) + self.times) / declaration.of_kind("duration")[0].sx

    def placed(self, phase: ca.SX, passed: ca.SX) -> ca.SX:
        """The place on the grid of a phase of the recording, which counts as past the knots that `passed` flags."""
        times = self.recorded_times()
        shares = (phase - times[:-1]) / ca.diff(times)
        return ca.sum1(passed[1:] - ca.diff(passed) * shares) / (len(self.events) + 1)
