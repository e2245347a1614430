"""IPOPT through cyipopt."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from ioc_solvers.arrays import Array
from ioc_solvers.backends.options import described, ipopt_options, loaded_ipopt, status_of
from ioc_solvers.backends.scaled import ScaledNlp
from ioc_solvers.nlp import Iterate, Nlp, Solution, SolverError


class _CountingNlp(ScaledNlp):
    iterations = 0
    problem: Any = None

    def intermediate(self, restoring: int, iteration: int, *_: float) -> bool:
        self.iterations = iteration
        now = self.problem.get_current_iterate() if self.nlp.observer and not restoring else None
        return self.goes_on(*_primal_dual(now)) if now else self.error is None


class _Counted:
    """What cyipopt calls, with a count of each method."""

    def __init__(self, scaled: ScaledNlp) -> None:
        self._scaled, self.counts = scaled, Counter[str]()

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = getattr(self._scaled, name)

        def counted(*arguments: Any) -> Any:
            self.counts[name] += 1
            return method(*arguments)

        return counted


def _primal_dual(info: dict[str, Array]) -> tuple[Array, Array, Array]:
    return info["x"], info["mult_g"], info["mult_x_U"] - info["mult_x_L"]


class Cyipopt:
    """IPOPT through cyipopt. Keyword arguments are IPOPT options."""

    def __init__(self, **options: Any) -> None:
        self.options = options

    def __repr__(self) -> str:
        return described("Cyipopt", self.options)

    def solve(self, nlp: Nlp, start: Iterate) -> Solution:
        try:
            import cyipopt
        except ImportError as error:
            raise SolverError(
                "cyipopt is not installed. On Linux, run `python -m ioc_solvers.install_cyipopt`; "
                "anywhere, `conda install -c conda-forge cyipopt`."
            ) from error
        scaled = _CountingNlp(nlp)
        counted = _Counted(scaled)
        problem = scaled.problem = cyipopt.Problem(
            nlp.assembly.size,
            nlp.assembly.row_count,
            counted,
            scaled.lower,
            scaled.upper,
            scaled.row_lower,
            scaled.row_upper,
        )
        for name, value in ipopt_options(nlp, start, self.options).items():
            _set_option(problem, name, value)
        x, multipliers, bounds = scaled.scale(start)
        with scaled.solving():
            x, info = problem.solve(x, list(multipliers), list(np.maximum(-bounds, 0)), list(np.maximum(bounds, 0)))
        message, counts = info["status_msg"].decode(), counted.counts
        return scaled.solution(
            _primal_dual(info),
            lambda error: "solved" if info["status"] in (0, 1, 6) else status_of(message, error),
            message,
            scaled.iterations,
            (counts["objective"], counts["gradient"], counts["hessian"]),
            loaded_ipopt(f"cyipopt {cyipopt.__version__}"),
        )


def _set_option(problem: Any, name: str, value: Any) -> None:
    # cyipopt picks the option's type from the value's, so a whole number may have to go in as a float.
    for typed in (value, float(value)) if isinstance(value, int) else (value,):
        try:
            problem.add_option(name, typed)
        except TypeError:
            continue
        return
    raise SolverError(f"IPOPT has no option {name!r} that takes the value {value!r}. Check the spelling.")
