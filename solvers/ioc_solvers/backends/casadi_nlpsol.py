"""IPOPT and the other NLP solvers that CasADi ships."""

from typing import Any

import casadi as ca
import numpy as np

from ioc_solvers.backends.casadi_functions import Observer, as_graph, for_ipopt
from ioc_solvers.backends.options import described, ipopt_options, loaded_ipopt, plain, stalled, status_of
from ioc_solvers.backends.scaled import ScaledNlp
from ioc_solvers.nlp import Iterate, Nlp, Solution, SolverError, Status

_QUIET = {"print_time": False, "show_eval_warnings": False, "error_on_fail": False, "calc_lam_p": False}
_UNDERIVED = {"no_nlp_grad": True, "calc_f": False, "calc_g": False, "calc_lam_x": False}
_QP = {
    "qpsol": "qrqp",
    "qpsol_options": dict.fromkeys(("print_header", "print_iter", "print_info", "error_on_fail"), False),
    "print_header": False,
    "print_iteration": False,
}
# Quiet, and about as precise as our IPOPT.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "sqpmethod": {**_QP, "print_status": False, "tol_pr": 1e-9, "tol_du": 1e-9},
    "qrsqp": {**_QP, "tol_pr": 1e-9, "tol_du": 1e-9},
    "feasiblesqpmethod": {**_QP, "print_status": False},
    "fatrop": {"fatrop": {"print_level": 0, "tol": 1e-8, "mu_init": 1e-3}},
    "uno": {"uno": {"logger": "SILENT", "preset": "filtersqp"}},
    "bonmin": {
        "bonmin": {
            "print_level": 0,
            "sb": "yes",
            "bb_log_level": 0,
            "nlp_log_level": 0,
            "nlp_log_at_root": 0,
            "tol": 1e-9,
            "bound_relax_factor": 0.0,
        }
    },
}


def _evaluations(stats: dict[str, Any]) -> tuple[int, int, int]:
    """Each solver has its own names for the functions of one order, and calls them about equally often."""
    counts = [0, 0, 0]
    for name, count in stats.items():
        if name.startswith("n_call_nlp"):
            order = 2 if "hess" in name else int("jac" in name or "grad" in name or "gf" in name)
            counts[order] = max(counts[order], count)
    return counts[0], counts[1], counts[2]


def _solve(plugin: str, nlp: Any, options: dict[str, Any], problem: ScaledNlp, start: Iterate, label: str) -> Solution:
    try:
        solver = ca.nlpsol("solver", plugin, nlp, _QUIET | options)
    except RuntimeError as error:
        raise SolverError(f"{label} could not be set up: {str(error).strip().splitlines()[-1]}") from None
    arguments = dict(zip(("x0", "lam_g0", "lam_x0"), problem.scale(start)))
    arguments |= {"lbx": problem.lower, "ubx": problem.upper, "lbg": problem.row_lower, "ubg": problem.row_upper}
    results = {name: np.zeros(solver.nnz_out(name)) for name in ("x", "lam_g", "lam_x", "f")}
    # Buffers spare the conversion of long vectors, which costs more than a warm solve.
    buffer: Any  # its stubs ask for a size, which the binding takes from the memory
    buffer, run = solver.buffer()
    for name, values in arguments.items():
        buffer.set_arg(solver.index_in(name), values.data)
    for name, values in results.items():
        buffer.set_res(solver.index_out(name), values.data)
    with problem.solving():
        try:
            run()
        except RuntimeError as error:
            raise SolverError(f"{label} stopped. Check its options. It said: {error}") from None
    stats: dict[str, Any] = buffer.stats()
    message = str(stats.get("return_status", stats["unified_return_status"]))

    def status(error: float) -> Status:
        if stats["success"]:
            return "solved"
        if plugin == "ipopt":
            return status_of(message, error)
        limited = stats["unified_return_status"] == "SOLVER_RET_LIMITED"
        return "limit" if limited else "infeasible" if "infeasib" in message.lower() else stalled(error)

    result, iterations = (results["x"], results["lam_g"], results["lam_x"]), max(int(stats.get("iter_count", 0)), 0)
    evaluations = _evaluations(stats)
    # A solver that ends before its first step leaves the count uninitialised.
    return problem.solution(result, status, message, iterations * (sum(evaluations) > 2), evaluations, label)


class Ipopt:
    """The IPOPT inside CasADi. Keyword arguments are IPOPT options, such as `max_iter=100`."""

    def __init__(self, **options: Any) -> None:
        self.options = options

    def __repr__(self) -> str:
        return described("Ipopt", self.options)

    def solve(self, nlp: Nlp, start: Iterate) -> Solution:
        ca.has_nlpsol("ipopt")  # loads the library, so that its build can be named
        problem, options = ScaledNlp(nlp), ipopt_options(nlp, start, self.options)

        def run(*, steps: bool) -> Solution:
            functions = for_ipopt(problem, steps=steps)
            chosen: dict[str, Any] = _UNDERIVED | {
                "cache": functions,
                "ipopt": options if steps else options | {"max_iter": 0},
            }
            chosen |= {"iteration_callback": Observer(problem)} if steps and nlp.observer else {}
            try:
                return _solve("ipopt", functions["nlp"], chosen, problem, start, loaded_ipopt("CasADi"))
            except SolverError as error:
                raise SolverError(f"{error} It was called as {self!r}.") from None

        # Only a step needs second derivatives, which take longer to build than IPOPT takes to test this start.
        optimal = not self.options and problem.is_optimal(start, options["tol"])
        return tested if optimal and (tested := run(steps=False)).status == "solved" else run(steps=True)


class CasadiSolver:
    """Another of CasADi's NLP solvers, such as "fatrop". Keyword arguments are that plug-in's options."""

    def __init__(self, name: str, **options: Any) -> None:
        if name == "ipopt":
            raise SolverError("CasADi's IPOPT is ioc.Ipopt(**options). Use that.")
        self.name = name
        self.options = options

    def __repr__(self) -> str:
        return described("CasadiSolver", self.options, self.name)

    def solve(self, nlp: Nlp, start: Iterate) -> Solution:
        problem, defaults = ScaledNlp(nlp), _DEFAULTS.get(self.name, {})
        # The options of our QP solver would mean nothing to another.
        options: dict[str, Any] = (
            defaults | ({"qpsol_options": {}} if "qpsol" in self.options else {}) | plain(self.options)
        )
        if self.name in options:
            options[self.name] = defaults.get(self.name, {}) | plain(options[self.name])
        graph, _callback = as_graph(problem)
        # On the way, Uno shows its multipliers with its own sign.
        options = {"iteration_callback": Observer(problem, -1.0 if self.name == "uno" else 1.0)} | options
        return _solve(self.name, graph, options, problem, start, f"{self.name} in CasADi {ca.CasadiMeta.version()}")
