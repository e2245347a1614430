"""A closed-loop recording as the plans of a receding-horizon agent, one from each sample.

Every plan starts from its recorded state, so that a disturbance does not carry over to the next.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from ioc_models import caps
from ioc_models.data.inputs import inputs_at_samples
from ioc_models.data.recording import Plans, Recording
from ioc_models.declaration.record import MATCHED, NEXT, Declaration, Symbol, stack
from ioc_models.declaration.transcriptions import Discrete
from ioc_models.errors import DataError, ModelError, listed
from ioc_models.transcription.direct import DirectProblem
from ioc_solvers import Array


def started_states(declaration: Declaration) -> list[Symbol]:
    """The states in the order of the matched values, each of which must be one state's start."""
    found = []
    for symbol in declaration.of_kind(*MATCHED):
        for kind in ("at", "state"):
            inner = stack([symbol.definition])
            symbol = declaration.symbols_in(inner)[0] if inner.is_symbolic() else symbol
            found += [symbol] if symbol.kind == kind == "state" else []
            if symbol.kind != kind or symbol.phase:
                break
    states = declaration.of_kind("state")
    if not len(found) == len(states) == len(declaration.of_kind(*MATCHED)) or set(found) != set(states):
        raise ModelError(
            "An agent with a horizon plans from the state that it finds. Call m.match(m.at_start(x)) once for every "
            "state, and match nothing else."
        )
    return found


class _Steps:
    """A recording with a row for every step of every trial, also where it has no sample."""

    def __init__(self, whole: Recording, step: float) -> None:
        self._whole, self.lasts = whole, np.rint(whole.givens[:, -1] / step).astype(int)
        if self.lasts.sum() > caps.ROWS:
            raise DataError(f"These trials last over {caps.ROWS:,} steps of {step:g}. Check the unit of time.")
        self.firsts = np.append(0, np.cumsum(self.lasts + 1))[:-1]
        self.trial = np.arange(len(whole)).repeat(self.lasts + 1)
        self.number = np.arange(len(self.trial)) - self.firsts[self.trial]
        self._places = self.firsts[whole.trial] + np.rint(whole.phase * self.lasts[whole.trial]).astype(int)

    def spread(self, by_sample: Array, empty: float = np.nan) -> Array:
        table = np.full((len(self.trial), *by_sample.shape[1:]), empty)
        table[self._places] = by_sample
        return table

    def origins(self, states: list[Symbol]) -> Array:
        """A state that only remembers a recorded column need not be recorded itself."""
        whole, columns = self._whole, []
        known = dict(zip(whole.columns, self.spread(whole.values).T))
        for state in states:
            following = stack([state.definition])
            if state.name in known:
                columns.append(known[state.name])
            elif following.is_symbolic():
                earlier = np.roll(known.get(following.name(), np.full(len(self.trial), np.nan)), 1)
                columns.append(np.where(self.number > 0, earlier, np.nan))
            else:
                raise DataError(
                    f"An agent with a horizon plans from its whole state, and the data have no {state.name!r}. "
                    "Add that column, from an observer or a derivative if it was not measured."
                )
        return np.column_stack([np.zeros((len(self.trial), 0)), *columns])

    def givens(self, names: list[str], varying: int) -> tuple[Array, Array]:
        """Those that vary, which the agent foresees, and the others, which it takes to stay as they are."""
        whole = self._whole
        inputs = inputs_at_samples(replace(whole, inputs=whole.inputs[:, :varying]))
        inputs = pd.DataFrame(self.spread(inputs)).interpolate(limit_direction="both").to_numpy()
        constant = pd.DataFrame(self.spread(whole.inputs[:, varying:]), columns=names)
        constant = constant.groupby(self.trial).ffill().groupby(self.trial).bfill()
        for name, empty in constant.isna().items():
            if empty.any():
                raise DataError(
                    f"The given {name!r} is empty in {whole.named(np.unique(self.trial[empty]))}. Fill it in."
                )
        return inputs, constant.to_numpy(float)


def plans_of(whole: Recording, direct: DirectProblem, *, every: bool) -> Recording:
    """The plans whose start and preview were recorded or, with `every`, all that a closed loop goes through."""
    declaration, discrete, horizon = direct.declaration, direct.declaration.transcription, direct.declaration.horizon
    assert isinstance(discrete, Discrete)
    steps, states, varying = (
        _Steps(whole, discrete.step),
        started_states(declaration),
        len(declaration.of_kind("input")),
    )
    values, origins, left = steps.spread(whole.values), steps.origins(states), steps.lasts[steps.trial] - steps.number
    # Recorded controls say all about the cost. The next state adds the disturbance, and is used only where it must be.
    controls = {symbol.name for symbol in declaration.of_kind("control")}
    follows = not every and (direct.roles.in_equalities.any() or not controls <= set(whole.columns))
    decided = [declaration.holds(declaration.columns[name], "control") for name in whole.columns]
    columns, shown = list(whole.columns), values[:, decided]
    if follows:
        names = [state.name for state in states if state.name in columns]
        following = np.where(
            left[:, None] > 0, np.roll(values, -1, 0)[:, [columns.index(name) for name in names]], np.nan
        )
        values, shown = np.hstack([values, following]), np.hstack([shown, following])
        columns += map(NEXT.format, names)
    if every:
        chosen = np.arange(len(origins))
        origins = np.where(
            np.isnan(origins) & [state.order > 0 for state in states], [s.guess for s in states], origins
        )
    else:
        chosen = np.flatnonzero(
            ~np.isnan(origins).any(axis=1) & (left >= horizon * bool(varying)) & ~np.isnan(shown).all(axis=1)
        )
    lacking = (
        np.isnan(origins[steps.firsts]).any(axis=1) if every else ~np.isin(np.arange(len(whole)), steps.trial[chosen])
    )
    if lacking.any():
        raise DataError(
            f"No plan can be made in {whole.named(np.flatnonzero(lacking))}. It needs the whole state, "
            f"{listed([state.name for state in states], 12)}, and every varying given for {horizon} steps more."
        )
    ahead = np.arange(horizon + 1 if varying else 1)
    later = chosen[:, None] + np.minimum(ahead, left[chosen, None])
    inputs, givens = steps.givens([symbol.name for symbol in declaration.of_kind("given")], varying)
    labels = zip(whole.labels[steps.trial[chosen]].tolist(), steps.number[chosen].tolist())
    return Recording(
        "plan",
        pd.Index(list(labels), tupleize_cols=False),
        np.arange(len(chosen) + 1) * len(ahead),
        np.where(ahead == 0, steps.spread(whole.rows, -1)[chosen, None], -1).ravel(),
        np.tile(ahead / horizon, len(chosen)),
        tuple(columns),
        np.where((ahead == 0)[:, None], values[later], np.nan).reshape(later.size, -1),
        np.column_stack(
            [givens[chosen], np.full(len(chosen), horizon * discrete.step), steps.number[chosen] * discrete.step]
        ),
        inputs[later.ravel()],
        Plans(steps.trial[chosen], origins[chosen]),
    )
