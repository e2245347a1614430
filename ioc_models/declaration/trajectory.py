"""The part of the language that speaks of time."""

import math
from collections.abc import Iterator
from dataclasses import replace
from numbers import Real
from typing import Any, Literal

import casadi as ca

from ioc_models import caps
from ioc_models.declaration.expressions import as_column, per_name, sides
from ioc_models.declaration.model import Model, Names, Static
from ioc_models.declaration.record import NEXT, TIME_VARYING, Declaration, Kind, Symbol, scalars, stack, vector
from ioc_models.declaration.transcriptions import Collocation, Discrete, Shooting, Transcription
from ioc_models.errors import ModelError


class Trajectory(Model):
    """One optimisation per trial.

    Without a transcription, the agent acts in continuous time, on a mesh that refines itself.
    A trial lasts `duration`, or without it as long as its recording. With "free", the agent chooses the duration.
    With `rest`, the movement may begin after its recording does, or end before, at instants estimated for each trial.
    """

    def __init__(
        self,
        transcription: Transcription | None = None,
        duration: float | Literal["free"] | None = None,
        *,
        rest: Literal["before", "after", "both"] | None = None,
    ) -> None:
        super().__init__()
        transcription = Collocation() if transcription is None else transcription
        if not isinstance(transcription, Transcription):
            raise ModelError(
                "Trajectory takes ioc.Collocation(...), ioc.Shooting(...), ioc.Discrete(...), ioc.PolynomialPath(...) "
                f"or ioc.BSplinePath(...), not {transcription!r}."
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
        if isinstance(transcription, Discrete):
            steps = self._duration / transcription.step if isinstance(self._duration, float) else 1.0
            if duration == "free" or not math.isclose(steps, round(steps), rel_tol=1e-6):
                raise ModelError(f"Under {transcription}, the duration is a whole number of steps, not {duration!r}.")
            if transcription.horizon:
                self._add("elapsed", "duration")
        if rest is not None:
            self._allow_rest(rest)

    def _allow_rest(self, rest: str) -> None:
        if rest not in ("before", "after", "both"):
            raise ModelError(f'rest must be "before", "after", "both" or None, not {rest!r}.')
        self._require_continuous("rest=")
        if self._duration == "free":
            raise ModelError("rest= does not work with a free duration. Cut the recordings with ioc.cut_movement.")
        length, shares = self.duration, {"onset": ca.SX(0), "end": ca.SX(1)}
        for name in ["onset"] * (rest != "after") + ["end"] * (rest != "before" and not self._duration):
            shares[name] = self._add(name, "estimated", lower=0.0, upper=1.0)
            self.output(name, length * shares[name])
        moving = ca.SX(self._duration) if self._duration else length * (shares["end"] - shares["onset"])
        self._enter(replace(self._clock, definition=moving))

    @property
    def _clock(self) -> Symbol:
        return next(iter(self._symbols.values()))

    @property
    def _replans(self) -> bool:
        return isinstance(self._transcription, Discrete) and self._transcription.horizon is not None

    def _of_kind(self, kind: Kind) -> list[Symbol]:
        return [symbol for symbol in self._symbols.values() if symbol.kind == kind]

    @property
    def phase(self) -> ca.SX:
        """Runs from 0 to 1 over the trial."""
        return self._clock.sx

    @property
    def duration(self) -> ca.SX:
        declared = next(symbol.sx for symbol in self._symbols.values() if symbol.name == "duration")
        return declared if self._clock.definition is None else self._clock.definition

    @property
    def time(self) -> ca.SX:
        """The time since the start of the trial."""
        return sum((symbol.sx for symbol in self._of_kind("duration")[1:]), self.phase * self.duration)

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
        self._require_steps(False, "m.path", "m.state and m.control")
        return self._declare(names, "path", lower, upper, guess, angle=angle)

    def dynamics(self, states: Any, rate: Any) -> None:
        """Set the time derivative of states."""
        self._require_steps(False, "m.dynamics", "m.update")
        self._govern("m.dynamics", states, rate, "rates")

    def update(self, states: Any, following: Any) -> None:
        """Under `Discrete`, set the states of the next step."""
        self._require_steps(True, "m.update", "m.dynamics")
        self._govern("m.update", states, following, "values")
        if self._replans:  # a disturbance gives these another error than the states' own
            self.output([NEXT.format(state.name()) for state in scalars(as_column(states, "The states"))], following)

    def _govern(self, call: str, states: Any, definitions: Any, what: str) -> None:
        for symbol, definition in self._paired(call, states, definitions, what):
            if symbol.definition is not None:
                raise ModelError(f"The state {symbol.name} already has dynamics. Set them once.")
            self._enter(replace(symbol, definition=definition))

    def _paired(self, call: str, states: Any, expressions: Any, what: str) -> Iterator[tuple[Symbol, ca.SX]]:
        entries = scalars(self._checked(states, f"The states of {call}"))
        others = scalars(self._checked(expressions, "The dynamics"))
        if len(entries) != len(others):
            raise ModelError(f"{call} has {len(entries)} states and {len(others)} {what}. Give one for each.")
        for entry, other in zip(entries, others):
            symbol = self._symbols.get(entry.element_hash())
            if symbol is None or symbol.kind != "state":
                raise ModelError(f"{call} takes states from m.state, and {entry} is not one.")
            yield symbol, other

    def total(self, expression: Any) -> ca.SX:
        """Under `Discrete`, the sum over the steps. The final state is left out."""
        return self.integral(expression) / self._require_steps(True, "m.total", "m.integral")

    def change(self, controls: Any, start: Any = 0.0) -> ca.SX:
        """Under `Discrete`, controls less their values a step earlier. Before the first step, those are `start`."""
        self._require_steps(True, "m.change", "m.der on a path")
        entries = scalars(self._checked(controls, "The argument of m.change"))
        return stack(
            entry - self._previous(entry, first)
            for entry, first in zip(entries, per_name(start, len(entries), 0.0, "start"))
        )

    def _previous(self, control: ca.SX, start: Any) -> ca.SX:
        symbol = self._symbols.get(control.element_hash())
        if symbol is None or symbol.kind != "control" or (self._replans and not isinstance(start, float)):
            raise ModelError("m.change takes controls from m.control and, with a horizon, numbers as their start.")
        if (name := f"previous {symbol.name}") not in self._columns:
            guess = start if isinstance(start, float) else math.nan
            previous = self._columns[name] = self._add(name, "state", definition=control, guess=guess, order=1)
            if self._replans:  # each plan starts from the control that was applied
                self.match(self.at_start(previous), estimate=False)
            else:
                self._constrain(self.at_start(previous) == start, f"start of {name}")
        return self._columns[name]

    def event(self, name: str, at: Any = None, *, guess: float | None = None) -> ca.SX:
        """An instant that divides a trial. Declare events in the order in which they happen. Returns its time.

        `at` is that time, from givens, unknowns and the duration. Without it the agent chooses, and `name` is a column.
        `guess` is the phase near which an unknown or chosen event is first placed.
        """
        self._require_continuous("m.event")
        earlier = {symbol.name: symbol.sx for symbol in self._of_kind("stage")}
        self._new_names(name, earlier)
        if guess is not None and not (isinstance(guess, Real) and 0 < guess < 1):
            raise ModelError(f"The guess of the event {name!r} is a phase between 0 and 1, not {guess!r}.")
        if at is None:
            share = self._add(f"phase of {name}", "variable", lower=0.0, upper=1.0, order=1)
            at = self.output(name, share * self.duration)
        time = self._scalar(at, f"The time of {name!r}")
        if {symbol.kind for symbol in self._symbols_in(time)} & {*TIME_VARYING, "at", "integral"}:
            raise ModelError(
                f"The time of {name!r} may hold only givens, unknowns and the duration. For an event that a state sets "
                f"off, leave out at=, and add m.subject_to(m.at({name!r}, height) == 0)."
            )
        self._add(name, "stage", definition=time, order=len(earlier) + 1, phase=guess or math.nan)
        return time

    def _event(self, name: str) -> Symbol:
        events = {symbol.name: symbol for symbol in self._of_kind("stage")}
        if not isinstance(name, str) or name not in events:
            raise ModelError(f"The model has no event {name!r}. Declare it with m.event, and pass its name.")
        return events[name]

    def after(self, event: str) -> ca.SX:
        """Zero up to an event and one from then on, as a factor on a cost or a term of the dynamics."""
        return self._event(event).sx

    def before(self, event: str) -> ca.SX:
        return 1 - self.after(event)

    def jump(self, event: str, states: Any, following: Any) -> None:
        """At an event, states jump to a function of the values just before it."""
        number = self._event(event).order
        for state, value in self._paired("m.jump", states, following, "values"):
            name = self._new_names(f"jump of {state.name} at {event}", self._columns)[0]
            size = self._columns[name] = self._add(name, "variable", definition=state.sx, order=number)
            self._constrain(size == self.at(event, value - state.sx), name)

    def subject_to(self, relation: Any, name: str | None = None, *, during: Any = None) -> None:
        """Add constraints with ==, <= or >=. With `during`, such as m.after(event), inequalities hold only then."""
        if during is not None:
            stage, parts = self._scalar(during, "during"), list(sides(relation, "The constraint"))
            if {symbol.kind for symbol in self._symbols_in(stage)} != {"stage"} or not all(part[2] for part in parts):
                raise ModelError(
                    "during= takes m.before(...), m.after(...) or their product, and only inequalities. "
                    "To hold a state still, multiply its rate by one of those."
                )
            relation = [ca.if_else(stage, left - right, -1) <= 0 for left, right, _ in parts]
        super().subject_to(relation, name)

    def der(self, expression: Any, order: int = 1) -> ca.SX:
        """The time derivative of a path, or of any function of paths, states and time."""
        self._require_steps(False, "m.der", "m.change")
        column = self._checked(expression, "The argument of m.der")
        for _ in range(caps.whole_number("order", order, 0, caps.DERIVATIVE_ORDER)):
            varying = [symbol for symbol in self._symbols_in(column) if symbol.kind in TIME_VARYING]
            rates = stack(self._rate(symbol) for symbol in varying)
            column = ca.densify(ca.jtimes(column, vector(varying), rates)) if varying else 0 * column
        return column

    def at(self, phase: float | str, expression: Any) -> ca.SX:
        """The value at a fraction of the duration, as for a via-point, or just before the event of this name."""
        if isinstance(phase, str):
            return self._functional("at", expression, order=self._event(phase).order)
        if not isinstance(phase, Real) or not 0 <= float(phase) <= 1:
            raise ModelError(f"m.at takes a fraction of the duration from 0 to 1, or an event's name, not {phase!r}.")
        return self._functional("at", expression, phase=float(phase))

    def at_start(self, expression: Any) -> ca.SX:
        return self.at(0.0, expression)

    def at_end(self, expression: Any) -> ca.SX:
        return self.at(1.0, expression)

    def integral(self, expression: Any) -> ca.SX:
        """The integral over the trial's duration, by the transcription's own rule."""
        return self._functional("integral", expression)

    def _shapes(self, knots: int, switch: Names) -> ca.SX:
        if switch and knots > 1:
            raise ModelError("Weights vary between knots, or switch at events. Give one of knots= and switch=.")
        if not switch:
            return ca.fmax(0, 1 - ca.fabs((knots - 1) * self.phase - ca.DM(range(knots))))
        events = sorted(
            map(self._event, [switch] if isinstance(switch, str) else switch), key=lambda event: event.order
        )
        return -ca.diff(stack([ca.SX(1), vector(events), ca.SX(0)]))

    def _functional(self, kind: Kind, expression: Any, **when: float) -> ca.SX:
        entries = scalars(self._checked(expression, f"The argument of m.{kind}"))
        names = (f"{kind}_{len(self._symbols)}" for _ in entries)
        return stack(self._add(name, kind, definition=entry, **when) for name, entry in zip(names, entries))

    def _rate(self, symbol: Symbol) -> ca.SX:
        if symbol.kind == "phase":
            return 1 / self.duration
        if symbol.kind == "stage":
            return ca.SX(0)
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

    def _require(self, what: str, works: bool) -> None:
        if not works:
            raise ModelError(f"{what} does not work under {self._transcription}. Use ioc.Trajectory().")

    def _require_collocation(self, what: str) -> None:
        kind = self._transcription
        self._require(what, isinstance(kind, Collocation) or (isinstance(kind, Shooting) and kind.integrator == "rk4"))

    def _require_continuous(self, what: str) -> None:
        self._require_collocation(what)
        self._require(what, not getattr(self._transcription, "hold", False))

    def _require_steps(self, discrete: bool, what: str, instead: str) -> float:
        """The length of a step, if the agent has any."""
        step = self._transcription.step if isinstance(self._transcription, Discrete) else 0.0
        if bool(step) != discrete:
            raise ModelError(f"{what} {'needs' if discrete else 'does not work under'} ioc.Discrete. Use {instead}.")
        return step

    def _varying_kind(self) -> Kind:
        self._require("A varying given", isinstance(self._transcription, Shooting | Collocation | Discrete))
        if self._duration == "free":
            raise ModelError(
                "A varying given is known only for as long as it was recorded, so the duration cannot be free. "
                "Write it as a function of m.time or of a state."
            )
        return "input"

    def _needs_dynamics(self, kind: Kind) -> Kind:
        if not isinstance(self._transcription, Shooting | Collocation | Discrete):
            raise ModelError(
                f"m.{kind} needs ioc.Trajectory() or ioc.Shooting. "
                f"Under {type(self._transcription).__name__}, use m.path."
            )
        return kind


def model_of(declaration: Declaration) -> Model:
    return (Static if declaration.transcription is None else Trajectory)._restored(declaration)
