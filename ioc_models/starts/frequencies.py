"""Unknown frequencies, as of a periodic reference. The loss has a minimum for every cycle that one is off by."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ioc_models.problem.inverse import Batch, InnerState
from ioc_models.problem.values import allowed, equal_shares
from ioc_models.starts.differences import phase_rates
from ioc_models.starts.rule import LOOSE, Proposal, SearchState
from ioc_models.starts.screening import best_of, promise
from ioc_solvers import Array


@dataclass(frozen=True)
class Frequencies:
    """Takes the peaks of the periodogram of what the best fit leaves, each with the phase that promises most."""

    repeats: ClassVar[bool] = True
    peaks: int = 2
    phases: int = 6
    most: int = 400  # cycles in the data

    def _peaks(self, batch: Batch, state: InnerState, rate: Array) -> Array:
        """`rate` is what the frequency multiplies, such as the time."""
        cycles = min(len(np.unique(rate)) // 2, self.most)
        grid = 2 * np.pi / np.ptp(rate) * np.arange(0.5, max(cycles, 1), 0.2)
        residuals = (
            batch.residuals(state)
            if state.solved.all()
            else (batch.targets - batch.targets.mean(axis=0)) * batch.inverse_noise
        )
        power = np.array([np.sum(np.abs(np.exp(1j * frequency * rate) @ residuals) ** 2) for frequency in grid])
        summits = np.flatnonzero((power >= np.append(0, power[:-1])) & (power >= np.append(power[1:], 0)))
        return np.asarray(grid[summits[np.argsort(-power[summits])[: self.peaks]]])

    def __call__(self, search: SearchState) -> Iterator[Proposal]:
        problem, centre = search.problem, search.centre
        if problem.unknowns.linear.all() or not (search.new_best(self) or search.round == 0):
            return
        batch, point = (
            problem.batches[0],
            search.incumbent.descent.here if search.incumbent else problem.at_recordings(centre),
        )
        for positions, rates in phase_rates(batch, batch.at_recording(centre)):
            varying = np.ptp(rates, axis=0) > 1e-9 * np.abs(rates).max(axis=0)
            gains = problem.unknowns.in_equalities & ~np.isin(np.arange(len(centre)), positions)
            gains &= problem.unknowns.in_equalities[positions].any()
            phases = [0.0] if varying.all() else np.linspace(-np.pi, np.pi, self.phases, endpoint=False)
            for k in np.flatnonzero(varying):
                for frequency in self._peaks(batch, point.states[0], rates[:, k]):
                    found = []
                    for phase in phases:
                        values = centre.copy()
                        values[positions[:, k]], values[positions[:, ~varying]] = frequency, phase / rates[0, ~varying]
                        values = allowed(problem, values)
                        found.append(promise(problem, equal_shares(problem, values, values), gains))
                    yield search.start_at(best_of(found)[0][1], LOOSE)
