"""IPOPT and the other NLP solvers that CasADi ships."""

import contextlib
import io
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import casadi as ca
import numpy as np

from ioc_solvers.arrays import Array
from ioc_solvers.backends.options import described, ipopt_options, loaded_ipopt, status_of
from ioc_solvers.backends.scaled import ScaledNlp
from ioc_solvers.nlp import Iterate, Nlp, Solution, SolverError, Status

_Output: TypeAlias = tuple[ca.Sparsity, Callable[..., Array | float]]


class _NumpyFunction(ca.Callback):
    """A CasADi function whose outputs are filled from NumPy, each by its own function and only if asked for."""

    def __init__(self, name: str, problem: ScaledNlp, inputs: Sequence[int], outputs: Sequence[_Output]) -> None:
        ca.Callback.__init__(self)
        self._problem, self._inputs, self._outputs = problem, inputs, outputs
        self.construct(name, {})

    def get_n_in(self) -> int:
        return len(self._inputs)

    def get_n_out(self) -> int:
        return len(self._outputs)

    def get_sparsity_in(self, position: int) -> ca.Sparsity:
        return ca.Sparsity.dense(self._inputs[position], 1)

    def get_sparsity_out(self, position: int) -> ca.Sparsity:
        return self._outputs[position][0]

    def has_eval_buffer(self) -> bool:
        return True

    def eval_buffer(self, arguments: Any, results: Any) -> int:
        def fill() -> None:
            values = [
                np.frombuffer(memory) if memory else np.zeros(size) for memory, size in zip(arguments, self._inputs)
            ]
            for memory, (_, evaluate) in zip(results, self._outputs):
                if memory:
                    np.frombuffer(memory)[:] = evaluate(*values)

        return 0 if self._problem.guarded(fill) else 1


class _Oracle(_NumpyFunction):
    """CasADi knows the problem's own function by these names."""

    def get_name_in(self, position: int) -> str:
        return "xp"[position]

    def get_name_out(self, position: int) -> str:
        return "fg"[position]


def _sparsity(height: int, width: int, rows: Array, columns: Array) -> ca.Sparsity:
    return ca.Sparsity(height, width, np.searchsorted(columns, np.arange(width + 1)).tolist(), rows.tolist())


def _hessian(problem: ScaledNlp, triangular: bool) -> _Output:
    assembly, size = problem.nlp.assembly, problem.nlp.assembly.size
    first, second = assembly.hessian.rows, assembly.hessian.columns
    source: Array | slice = slice(None)
    if not triangular:
        keys, place = np.unique(np.append(second * size + first, first * size + second), return_index=True)
        source, (second, first) = place % len(first), np.divmod(keys, size)
    return (
        _sparsity(size, size, first, second),
        lambda x, _, factor, multipliers: problem.hessian(x, multipliers, float(factor[0]))[source],
    )


def _functions(problem: ScaledNlp, plugin: str, steps: bool) -> dict[str, ca.Function]:
    """The functions that CasADi would otherwise derive, under the names that its solvers look for."""
    size, count = problem.nlp.assembly.size, problem.nlp.assembly.row_count
    cost = (ca.Sparsity.dense(1, 1), lambda x, _: problem.objective(x))
    rows = (ca.Sparsity.dense(count, 1), lambda x, _: problem.constraints(x))
    gradient = (ca.Sparsity.dense(size, 1), lambda x, _: problem.gradient(x))
    jacobian = (_sparsity(count, size, *problem.jacobianstructure()), lambda x, _: problem.jacobian(x))
    outputs: dict[str, list[_Output]] = {"nlp_f": [cost], "nlp_g": [rows]}
    outputs |= {"nlp_grad_f": [cost, gradient], "nlp_jac_g": [rows, jacobian]}
    if plugin != "ipopt":
        outputs |= {"nlp_fg": [cost, rows], "nlp_jac_fg": [cost, gradient, rows, jacobian]}
    hessian = _hessian(problem, plugin == "ipopt") if steps else (ca.Sparsity(size, size), lambda *_: 0.0)
    functions: dict[str, ca.Function] = {
        name: _NumpyFunction(name, problem, [size, 0], parts) for name, parts in outputs.items()
    }
    functions["nlp"] = _Oracle("nlp", problem, [size, 0], [cost, rows])
    return functions | {"nlp_hess_l": _NumpyFunction("nlp_hess_l", problem, [size, 0, 1, count], [hessian])}


def _solve(
    plugin: str, options: dict[str, Any], problem: ScaledNlp, start: Iterate, label: str, *, steps: bool = True
) -> Solution:
    began, nlp = time.perf_counter(), problem.nlp
    functions = _functions(problem, plugin, steps)
    quiet = {"print_time": False, "show_eval_warnings": False, "error_on_fail": False}
    underived = {"no_nlp_grad": True, "calc_lam_p": False, "calc_f": False, "calc_g": False, "calc_lam_x": False}
    printed = io.StringIO()  # IPOPT explains a bad option on CasADi's standard output
    try:
        with contextlib.redirect_stdout(printed):
            solver = ca.nlpsol(
                "solver", plugin, functions["nlp"], {**quiet, **underived, "cache": functions, **options}
            )
    except RuntimeError as error:
        reason = printed.getvalue().strip() or str(error).strip().splitlines()[-1]
        raise SolverError(f"{label} could not be set up: {reason}") from None
    x0, multipliers, bound_multipliers = problem.scale(start)
    arguments = {
        "x0": x0,
        "lam_g0": multipliers,
        "lam_x0": bound_multipliers,
        "lbx": problem.lower,
        "ubx": problem.upper,
    }
    arguments |= {"lbg": problem.row_lower, "ubg": problem.row_upper}
    results = {name: np.zeros(solver.nnz_out(name)) for name in ("x", "lam_g", "lam_x", "f")}
    # Buffers spare the conversion of long vectors, which costs more than a warm solve.
    buffer: Any  # its stubs ask for a size, which the binding takes from the memory
    buffer, run = solver.buffer()
    for name, values in arguments.items():
        buffer.set_arg(solver.index_in(name), values.data)
    for name, values in results.items():
        buffer.set_res(solver.index_out(name), values.data)
    with problem.solving():
        run()
    stats: dict[str, Any] = buffer.stats()
    message = str(stats.get("return_status", ""))
    status: Status = "solved" if stats["success"] else status_of(message)
    iterate = problem.unscale(*(results[name] for name in ("x", "lam_g", "lam_x")))
    iterations, seconds = max(int(stats.get("iter_count", 0)), 0), time.perf_counter() - began
    return Solution(iterate, float(results["f"][0]) * nlp.cost_scale, status, message, iterations, seconds, label)


class Ipopt:
    """The IPOPT inside CasADi. Keyword arguments are IPOPT options, such as `max_iter=100`."""

    def __init__(self, **options: Any) -> None:
        self.options = options

    def __repr__(self) -> str:
        return described("Ipopt", self.options)

    def solve(self, nlp: Nlp, start: Iterate) -> Solution:
        ca.has_nlpsol("ipopt")  # loads the library, so that its build can be named
        problem, options, label = ScaledNlp(nlp), ipopt_options(nlp, start, self.options), loaded_ipopt("CasADi")
        if not self.options and problem.is_optimal(start, options["tol"]):
            # Only a step needs second derivatives, which take longer to build than IPOPT takes to test this start.
            tested = _solve("ipopt", {"ipopt": options | {"max_iter": 0}}, problem, start, label, steps=False)
            if tested.status == "solved":
                return tested
        return _solve("ipopt", {"ipopt": options}, problem, start, label)


class CasadiSolver:
    """Another of CasADi's NLP solvers, such as "sqpmethod". Keyword arguments are that plug-in's options."""

    def __init__(self, name: str, **options: Any) -> None:
        if name == "ipopt":
            raise SolverError("CasADi's IPOPT is ioc.Ipopt(**options). Use that.")
        self.name = name
        self.options = options

    def __repr__(self) -> str:
        return described("CasadiSolver", self.options, self.name)

    def solve(self, nlp: Nlp, start: Iterate) -> Solution:
        options = {**_QUIET.get(self.name, {}), **self.options}
        return _solve(self.name, options, ScaledNlp(nlp), start, f"{self.name} in CasADi {ca.CasadiMeta.version()}")


_QUIET: dict[str, dict[str, Any]] = {
    "sqpmethod": {
        **dict.fromkeys(("print_header", "print_iteration", "print_status"), False),
        "tol_pr": 1e-9,
        "tol_du": 1e-9,
        "qpsol": "qrqp",
        "qpsol_options": dict.fromkeys(("print_header", "print_iter", "print_info", "error_on_fail"), False),
    }
}
