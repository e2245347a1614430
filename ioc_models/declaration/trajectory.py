"""The part of the language that speaks of time."""

import math
from dataclasses import replace
from numbers import Real
from typing import Any, Literal

import casadi as ca

from ioc_models import caps
from ioc_models.declaration.model import Model, Names, Static
from ioc_models.declaration.record import TIME_VARYING, Declaration, Kind, Symbol, scalars, stack, vector
from ioc_models.declaration.transcriptions import Collocation, Shooting, Transcription
from ioc_models.errors import ModelError


class Trajectory(Model):
    """One optimisation per trial.

    Without a transcription, the agent acts in continuous time, on a mesh that refines itself.
    A trial lasts `duration`, or without it as long as its recording. With "free", the agent chooses the duration.
    """

    def __init__(
        self, transcription: Transcription | None = None, duration: float | Literal["free"] | None = None
    ) -> None:
        super().__init__()
        transcription = Collocation() if transcription is None else transcription
        if not isinstance(transcription, Transcription):
            raise ModelError(
                "Trajectory takes ioc.Collocation(...), ioc.Shooting(...), ioc.PolynomialPath(...) or "
                f"ioc.BSplinePath(...), not {transcription!r}."
            )
        if duration not in (None, "free") and not (isinstance(duration, Real) and 0 < float(duration) < math.inf):
            raise ModelError(f'duration must be a positive number, "free" or None, not {duration!r}.')
        self._transcription = transcription
        self._duration = duration if duration is None or duration == "free" else float(duration)
        self._add("phase", "phase")
        if duration == "free":
            self.variable("duration", lower=0)
        else:
            self._add("duration", "duration")

    @property
    def phase(self) -> ca.SX:
        """Runs from 0 to 1 over the trial."""
        return next(iter(self._symbols.values())).sx

    @property
    def duration(self) -> ca.SX:
        return next(symbol.sx for symbol in self._symbols.values() if symbol.name == "duration")

    @property
    def time(self) -> ca.SX:
        """The time since the start of the trial."""
        return self.phase * self.duration

    def state(
        self, names: Names, lower: Any = None, upper: Any = None, *, guess: Any = None, angle: bool = False
    ) -> ca.SX:
        """A state of the system of ODEs."""
        return self._declare(names, self._needs_dynamics("state"), lower, upper, guess, angle=angle)

    def control(
        self, names: Names, lower: Any = None, upper: Any = None, *, guess: Any = None, angle: bool = False
    ) -> ca.SX:
        """An input of the system of ODEs."""
        return self._declare(names, self._needs_dynamics("control"), lower, upper, guess, angle=angle)

    def algebraic(
        self, names: Names, lower: Any = None, upper: Any = None, *, guess: Any = None, angle: bool = False
    ) -> ca.SX:
        """A variable of a DAE of index 1. `subject_to` gives its equation."""
        self._require_collocation("m.algebraic")
        return self._declare(names, "algebraic", lower, upper, guess, angle=angle)

    def path(
        self, names: Names, lower: Any = None, upper: Any = None, *, guess: Any = None, angle: bool = False
    ) -> ca.SX:
        """A smooth signal that the agent chooses. `der` gives its derivatives."""
        return self._declare(names, "path", lower, upper, guess, angle=angle)

    def dynamics(self, states: Any, rate: Any) -> None:
        """Set the time derivative of states."""
        entries = scalars(self._checked(states, "The first argument of m.dynamics"))
        rates = scalars(self._checked(rate, "The dynamics"))
        if len(entries) != len(rates):
            raise ModelError(f"m.dynamics has {len(entries)} states and {len(rates)} rates. Give one rate for each.")
        for entry, definition in zip(entries, rates):
            symbol = self._symbols.get(entry.element_hash())
            if symbol is None or symbol.kind != "state":
                raise ModelError(f"m.dynamics takes states from m.state, and {entry} is not one.")
            if symbol.definition is not None:
                raise ModelError(f"The state {symbol.name} already has dynamics. Set them once.")
            self._symbols[entry.element_hash()] = replace(symbol, definition=definition)

    def der(self, expression: Any, order: int = 1) -> ca.SX:
        """The time derivative of a path, or of any function of paths, states and time."""
        column = self._checked(expression, "The argument of m.der")
        for _ in range(caps.whole_number("order", order, 0, caps.DERIVATIVE_ORDER)):
            varying = [symbol for symbol in self._symbols_in(column) if symbol.kind in TIME_VARYING]
            rates = stack(self._rate(symbol) for symbol in varying)
            column = ca.densify(ca.jtimes(column, vector(varying), rates)) if varying else 0 * column
        return column

    def at(self, phase: float, expression: Any) -> ca.SX:
        """The value at a fraction of the duration, as for a via-point."""
        if not isinstance(phase, Real) or not 0 <= float(phase) <= 1:
            raise ModelError(f"m.at takes a fraction of the duration from 0 to 1, not {phase!r}.")
        return self._functional("at", expression, float(phase))

    def at_start(self, expression: Any) -> ca.SX:
        return self.at(0.0, expression)

    def at_end(self, expression: Any) -> ca.SX:
        return self.at(1.0, expression)

    def integral(self, expression: Any) -> ca.SX:
        """The integral over the trial's duration, by the transcription's own rule."""
        return self._functional("integral", expression, 0.0)

    def _functional(self, kind: Kind, expression: Any, phase: float) -> ca.SX:
        entries = scalars(self._checked(expression, f"The argument of m.{kind}"))
        names = (f"{kind}_{len(self._symbols)}" for _ in entries)
        return stack(self._add(name, kind, definition=entry, phase=phase) for name, entry in zip(names, entries))

    def _rate(self, symbol: Symbol) -> ca.SX:
        if symbol.kind == "phase":
            return 1 / self.duration
        if symbol.kind == "path":
            name = f"{symbol.name}'"
            if name not in self._columns:
                self._columns[name] = self._add(name, "path", order=symbol.order + 1)
            return self._columns[name]
        if symbol.kind == "input":
            raise ModelError(f"The varying given {symbol.name} has no derivative. Record its rate as another one.")
        if symbol.definition is None:
            remedy = "Declare it with m.path, or as a state" if symbol.kind != "state" else "Call m.dynamics first"
            raise ModelError(f"The {symbol.kind} {symbol.name} has no derivative. {remedy}.")
        return symbol.definition

    def _require_collocation(self, what: str) -> None:
        match self._transcription:
            case Collocation() | Shooting(integrator="rk4"):
                return
        raise ModelError(f"{what} does not work under {self._transcription}. Use ioc.Trajectory().")

    def _varying_kind(self) -> Kind:
        self._require_collocation("A varying given")
        if self._duration == "free":
            raise ModelError(
                "A varying given is known only for as long as it was recorded, so the duration cannot be free. "
                "Write it as a function of m.time or of a state."
            )
        return "input"

    def _needs_dynamics(self, kind: Kind) -> Kind:
        if not isinstance(self._transcription, Shooting | Collocation):
            raise ModelError(
                f"m.{kind} needs ioc.Trajectory() or ioc.Shooting. "
                f"Under {type(self._transcription).__name__}, use m.path."
            )
        return kind


def model_of(declaration: Declaration) -> Model:
    return (Static if declaration.transcription is None else Trajectory)._restored(declaration)
