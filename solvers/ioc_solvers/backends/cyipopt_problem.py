"""IPOPT through cyipopt."""

import time
from typing import Any

import numpy as np

from ioc_solvers.backends.options import described, ipopt_options, loaded_ipopt, status_of
from ioc_solvers.backends.scaled import ScaledNlp
from ioc_solvers.nlp import Iterate, Nlp, Solution, SolverError


class _CountingNlp(ScaledNlp):
    iterations = 0

    def intermediate(self, _mode: int, iteration: int, *_: float) -> bool:
        self.iterations = iteration
        return self.error is None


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
        began = time.perf_counter()
        scaled = _CountingNlp(nlp)
        problem = cyipopt.Problem(
            nlp.assembly.size,
            nlp.assembly.row_count,
            scaled,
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
        message = info["status_msg"].decode()
        return Solution(
            scaled.unscale(x, info["mult_g"], info["mult_x_U"] - info["mult_x_L"]),
            float(info["obj_val"]) * nlp.cost_scale,
            "solved" if info["status"] in (0, 1, 3, 6) else status_of(message),
            message,
            scaled.iterations,
            time.perf_counter() - began,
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
