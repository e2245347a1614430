"""What a fit did, step by step, and how long it may go on."""

import multiprocessing
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ioc_solvers import Solution
from ioc_solvers.interrupts import TimeLimitError, interruptible, watching

PROGRESS_DELAY, _REFRESH = 2.0, 0.25  # seconds
TRACED = ("loss", "infeasibility", "stationarity", "seconds")


def traced_names(unknowns: Sequence[str]) -> list[str]:
    return [*TRACED, *(f"value {name}" for name in unknowns)]


@contextmanager
def entry_point() -> Iterator[None]:
    """For public calls. A trial step may overflow or be undefined, and every loop tests for that itself."""
    with interruptible(), np.errstate(all="ignore"):
        yield


def is_watched() -> bool:
    """Whether someone can see a progress display."""
    visible = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return visible and multiprocessing.parent_process() is None


@dataclass(frozen=True)
class Step:
    """One line of a fit's record. `seconds` includes `solver_seconds`.

    `trace` has a row for each iteration: the numbers in `TRACED`, and then the unknowns.
    """

    name: str
    outcome: str
    loss: float = np.nan
    iterations: int = 0
    seconds: float = 0.0
    solver: str = ""
    solver_seconds: float = 0.0
    termination: str = ""  # in the solver's own words
    evaluations: int = 0
    gradients: int = 0
    hessians: int = 0
    kkt_error: float = np.nan
    trace: Sequence[Sequence[float]] = field(default=(), repr=False, compare=False)


@dataclass
class Record:
    time_limit: float = np.inf
    steps: list[Step] = field(default_factory=list)
    began: float = field(default_factory=time.perf_counter)
    _display: Any = None
    _next_refresh: float = PROGRESS_DELAY

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.began

    def note(
        self, name: str, outcome: str, loss: float = np.nan, iterations: int = 0, solver: str = "", seconds: float = 0.0
    ) -> None:
        took = self.seconds - sum(step.seconds for step in self.steps)
        self.steps.append(Step(name, outcome, float(loss), iterations, took, solver, seconds))

    def note_solution(self, name: str, solution: Solution, trace: Sequence[Sequence[float]]) -> None:
        outcome = solution.status if solution.status in ("solved", "stopped") else solution.message
        self.note(name, outcome, solution.cost, solution.iterations, solution.solver, solution.seconds)
        counts: dict[str, Any] = dict(zip(("evaluations", "gradients", "hessians"), solution.evaluations))
        own: dict[str, Any] = {"termination": solution.message, "kkt_error": solution.kkt_error, "trace": trace}
        self.steps[-1] = replace(self.steps[-1], **own | counts)

    def _show(self) -> None:
        if self.seconds < self._next_refresh:
            return
        self._next_refresh = self.seconds + _REFRESH if is_watched() else np.inf
        if is_watched():
            from tqdm.auto import tqdm

            self._display = tqdm(bar_format="{desc}", leave=False) if self._display is None else self._display
            last = f", last {self.steps[-1].name} (loss {self.steps[-1].loss:.4g})" if self.steps else ""
            self._display.set_description_str(f"fit: {self.seconds:.0f} s, {len(self.steps)} steps{last}")

    def _tick(self) -> None:
        self._show()
        if self.seconds > self.time_limit:
            raise TimeLimitError

    @contextmanager
    def displayed(self) -> Iterator[None]:
        """Shows the progress of a fit that lasts."""
        try:
            with watching(self._show):
                yield
        finally:
            if self._display is not None:
                self._display.close()

    @contextmanager
    def limited(self) -> Iterator[None]:
        """Raises `TimeLimitError` from whatever runs at the time limit."""
        with watching(self._tick):
            yield
