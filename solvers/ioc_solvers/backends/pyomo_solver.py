"""Any solver that Pyomo can call, such as the `ipopt` executable."""

import re
import time
from typing import Any

import numpy as np

from ioc_solvers.backends.options import described, ipopt_options, status_of
from ioc_solvers.nlp import Iterate, Nlp, Solution, SolverError, Status


class PyomoSolver:
    """A solver by its name in Pyomo. Keyword arguments are its options."""

    def __init__(self, name: str = "ipopt", *, executable: str | None = None, **options: Any) -> None:
        self.name = name
        self.executable = executable
        self.options = options

    def __repr__(self) -> str:
        return described("PyomoSolver", self.options, self.name)

    def solve(self, nlp: Nlp, start: Iterate) -> Solution:
        import pyomo.environ as pyo
        from pyomo.common.errors import ApplicationError
        from pyomo.common.log import LoggingIntercept

        from ioc_solvers.backends.pyomo_model import to_pyomo

        began = time.perf_counter()
        written = to_pyomo(nlp, start.x)
        model, variables, rows = written.model, written.variables, written.rows
        for name in ("dual", "ipopt_zL_out", "ipopt_zU_out", "ipopt_zL_in", "ipopt_zU_in"):
            model.add_component(name, pyo.Suffix(direction=pyo.Suffix.IMPORT_EXPORT))
        # Pyomo's duals are derivatives of the optimal cost, which is the opposite sign.
        if start.multipliers is not None:
            model.dual.update((row, -float(value)) for row, value in zip(rows, start.multipliers) if row is not None)
        if start.bound_multipliers is not None:
            for variable, value in zip(variables, start.bound_multipliers.tolist()):
                model.ipopt_zL_in[variable], model.ipopt_zU_in[variable] = max(-value, 0.0), min(-value, 0.0)
        options = self.options
        if self.name == "ipopt":
            # The iteration count is read from the log.
            options = ipopt_options(nlp, start, {"nlp_scaling_method": "user-scaling", "print_level": 3, **options})
        with LoggingIntercept(module="pyomo"):
            solver = pyo.SolverFactory(self.name, **({"executable": self.executable} if self.executable else {}))
            if not solver.available(exception_flag=False):
                raise SolverError(
                    f"Pyomo cannot find the solver {self.name!r}. Put it on the PATH or pass executable=. "
                    "For IPOPT: `conda install -c conda-forge ipopt`."
                )
            try:
                results = solver.solve(model, options=options, load_solutions=False)
            except ApplicationError as error:
                reason = str(getattr(solver, "_log", error)).strip()
                raise SolverError(f"{self!r} stopped. Check its options. It said: {reason}") from None
            message = str(results.solver.message).replace("\\x3a", ":")
            optimal = pyo.check_optimal_termination(results)
            if len(results.solution):
                results.solver.status = pyo.SolverStatus.ok  # the last iterate of a failed solve is wanted too
                model.solutions.load_from(results)
        iterate = Iterate(
            np.clip(written.values(), nlp.lower, nlp.upper),
            np.array([0.0 if row is None else -model.dual.get(row, 0.0) for row in rows]),
            np.array([-model.ipopt_zL_out.get(v, 0.0) - model.ipopt_zU_out.get(v, 0.0) for v in variables]),
        )
        counted = re.search(r"Number of Iterations\.*: *(\d+)", getattr(solver, "_log", None) or "")
        status: Status = "solved" if optimal else status_of(message)
        return Solution(
            iterate,
            float(nlp.assembly.values(iterate.x[None], np.zeros((1, 0)))[0][0]),
            status,
            message,
            int(counted[1]) if counted else 0,
            time.perf_counter() - began,
            f"{message.split(':')[0] if self.name == 'ipopt' else self.name} executable through Pyomo",
        )
