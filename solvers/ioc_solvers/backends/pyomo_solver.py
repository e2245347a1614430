"""Any solver that Pyomo can call, such as the `ipopt` executable."""

import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from ioc_solvers.backends.options import described, ipopt_options, plain, status_of
from ioc_solvers.backends.scaled import ScaledNlp
from ioc_solvers.nlp import Iterate, Iteration, Nlp, Solution, SolverError, Status

_ITERATION = re.compile(r"(?m)^ *\d+r? *(-?\d\.\d+e[-+]\d+) (\d\.\d+e[-+]\d+) (\d\.\d+e[-+]\d+)")


def _count(log: str, what: str) -> int:
    found = re.search(rf"Number of {what}[ .]*[:=] *(\d+)", log)
    return int(found[1]) if found else 0


class PyomoSolver:
    """A solver by its name in Pyomo. Keyword arguments are its options."""

    def __init__(self, name: str = "ipopt", *, executable: str | None = None, **options: Any) -> None:
        self.name = name
        self.executable = executable
        self.options = options

    def __repr__(self) -> str:
        return described("PyomoSolver", self.options, self.name)

    def _run(self, model: Any, options: dict[str, Any]) -> tuple[Any, str]:
        """Pyomo's results, which are loaded into the model, and IPOPT's log."""
        import pyomo.environ as pyo

        solver = pyo.SolverFactory(self.name, **({"executable": self.executable} if self.executable else {}))
        if not solver.available(exception_flag=False):
            raise SolverError(
                f"Pyomo cannot find the solver {self.name!r}. Put it on the PATH or pass executable=. "
                "For IPOPT: `conda install -c conda-forge ipopt`."
            )
        with tempfile.TemporaryDirectory() as folder:
            log = Path(options.get("output_file", Path(folder, "log")))
            logging = {"output_file": str(log), "file_print_level": 5} if "ipopt" in self.name else {}
            try:
                results = solver.solve(model, options=logging | options, load_solutions=False)
            except Exception as error:  # each of Pyomo's interfaces has its own kinds
                reason = str(getattr(solver, "_log", error)).strip()
                raise SolverError(f"{self!r} stopped. Check its options. It said: {reason}") from None
            text = log.read_text(errors="replace") if log.exists() else ""
        if logging and "Number of Iterations" not in text and not len(results.solution):
            raise SolverError(f"{self!r} did not start. Check its options. {text[-300:]}")
        if len(results.solution):
            results.solver.status = pyo.SolverStatus.ok  # the last iterate of a failed solve is wanted too
            model.solutions.load_from(results)
        return results, text

    def solve(self, nlp: Nlp, start: Iterate) -> Solution:
        import pyomo.environ as pyo
        from pyomo.common.log import LoggingIntercept

        from ioc_solvers.backends.pyomo_model import to_pyomo

        problem, written = ScaledNlp(nlp), to_pyomo(nlp, start.x)
        model, variables, rows = written.model, written.variables, written.rows
        for name in ("dual", "ipopt_zL_out", "ipopt_zU_out", "ipopt_zL_in", "ipopt_zU_in"):
            model.add_component(name, pyo.Suffix(direction=pyo.Suffix.IMPORT_EXPORT))
        # Pyomo's duals are derivatives of the optimal cost, which is the opposite sign.
        if start.multipliers is not None:
            model.dual.update((row, -float(value)) for row, value in zip(rows, start.multipliers) if row is not None)
        if start.bound_multipliers is not None:
            for variable, value in zip(variables, start.bound_multipliers.tolist()):
                model.ipopt_zL_in[variable], model.ipopt_zU_in[variable] = max(-value, 0.0), min(-value, 0.0)
        options, is_ipopt = plain(self.options), "ipopt" in self.name
        if is_ipopt:
            options = ipopt_options(nlp, start, {"nlp_scaling_method": "user-scaling", **options})
        with LoggingIntercept(module="pyomo"):
            results, log = self._run(model, options)
        for line in _ITERATION.findall(log) if nlp.observer else ():
            assert nlp.observer
            cost, infeasibility, stationarity = map(float, line)
            nlp.observer(Iteration(cost, infeasibility, stationarity, np.nan, np.full(len(variables), np.nan)))
        iterate = Iterate(
            np.clip(written.values(), nlp.lower, nlp.upper),
            np.array([0.0 if row is None else -model.dual.get(row, 0.0) for row in rows]),
            np.array([-model.ipopt_zL_out.get(v, 0.0) - model.ipopt_zU_out.get(v, 0.0) for v in variables]),
        )
        ending, said = str(results.solver.termination_condition), re.search(r"EXIT: *(.*)", log)
        message = said[1] if said else ending

        def status(error: float) -> Status:
            if said:
                return status_of(message, error)
            kinds: dict[str, Status] = {"infeasible": "infeasible", "maxIterations": "limit", "maxTimeLimit": "limit"}
            return (
                "solved" if ending in ("optimal", "locallyOptimal", "globallyOptimal") else kinds.get(ending, "failed")
            )

        version = re.search(r"This is Ipopt version ([\d.]+)", log)
        return problem.solution(
            problem.scale(iterate),
            status,
            message,
            _count(log, "Iterations"),
            (
                _count(log, "objective function evaluations"),
                _count(log, "objective gradient evaluations"),
                _count(log, "Lagrangian Hessian evaluations"),
            ),
            f"{self.name}{' ' + version[1] if version else ''} through Pyomo",
        )
