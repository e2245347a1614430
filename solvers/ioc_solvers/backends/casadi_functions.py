"""An NLP as CasADi functions: filled from NumPy for IPOPT, and as a graph for solvers that derive it themselves."""

from collections.abc import Callable, Sequence
from typing import Any

import casadi as ca
import numpy as np

from ioc_solvers.arrays import Array
from ioc_solvers.backends.scaled import ScaledNlp

type _Output = tuple[ca.Sparsity, Callable[..., Array | float]]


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


class Observer(_NumpyFunction):
    """CasADi calls it with the solver's outputs after every iteration, and stops unless it returns zero."""

    def __init__(self, problem: ScaledNlp, sign: float = 1.0) -> None:
        size, count = problem.nlp.assembly.size, problem.nlp.assembly.row_count

        def stops(x: Array, _: Array, __: Array, bound_multipliers: Array, multipliers: Array, ___: Array) -> float:
            return float(not problem.goes_on(x.copy(), sign * multipliers, sign * bound_multipliers))

        super().__init__("observer", problem, [size, 1, count, size, count, 0], [(ca.Sparsity.dense(1, 1), stops)])


class _External(_NumpyFunction):
    """The external cost, or its derivative of this order, in the form in which CasADi chains derivatives."""

    def __init__(self, problem: ScaledNlp, order: int = 0, name: str = "external") -> None:
        nlp, size, external = problem.nlp, problem.nlp.assembly.size, problem.nlp.external
        assert external is not None
        evaluate = (external.value, external.gradient, external.hessian)[order]
        shape = ((1, 1), (1, size), (size, size))[order]
        outputs: list[_Output] = [(ca.Sparsity.dense(*shape), lambda x, *_: np.ravel(evaluate(x.copy())))]
        self._order, self._size = order, nlp.assembly.size
        super().__init__(
            name,
            problem,
            [size, 1, size][: order + 1],
            outputs + [(ca.Sparsity(size, 1), lambda *_: 0.0)] * (order == 2),
        )

    def get_sparsity_in(self, position: int) -> ca.Sparsity:
        return ca.Sparsity.dense(1, self._size) if position == 2 else super().get_sparsity_in(position)

    def has_jacobian(self) -> bool:
        return self._order < 2

    def get_jacobian(self, name: str, *_: Any) -> ca.Function:
        self._derivative = _External(self._problem, self._order + 1, name)  # CasADi keeps no reference of its own
        return self._derivative


def as_graph(problem: ScaledNlp) -> tuple[dict[str, ca.MX], ca.Function | None]:
    """The scaled NLP, and the callback in it, which must outlive the solver."""
    nlp, assembly = problem.nlp, problem.nlp.assembly
    scaled = ca.MX.sym("x", assembly.size)
    x, external = scaled * ca.DM(nlp.scale), _External(problem) if nlp.external else None
    cost, rows = external(x) if external else ca.MX(0), ca.MX.zeros(assembly.row_count)
    for pattern in assembly.patterns:
        count, index = len(pattern.variables), pattern.rows.ravel().tolist()
        variables = ca.reshape(x[pattern.variables.ravel().tolist()], pattern.variables.shape[1], count)
        data = ca.DM(pattern.data.T) if pattern.data.size else ca.DM(0, count)
        costs, terms = pattern.kernel.values.function.map(count)(variables, data)
        adding = ca.Sparsity.triplet(assembly.row_count, len(index), index, list(range(len(index))))
        cost, rows = cost + ca.sum2(costs), rows + ca.mtimes(ca.DM.ones(adding), ca.vec(terms)) if index else rows
    return {"x": scaled, "f": cost / nlp.cost_scale, "g": rows / ca.DM(nlp.row_scale)}, external


def _sparsity(height: int, width: int, rows: Array, columns: Array) -> ca.Sparsity:
    return ca.Sparsity(height, width, np.searchsorted(columns, np.arange(width + 1)).tolist(), rows.tolist())


def for_ipopt(problem: ScaledNlp, *, steps: bool) -> dict[str, ca.Function]:
    """The functions that CasADi would otherwise derive, under the names that it looks for."""
    assembly = problem.nlp.assembly
    size, count = assembly.size, assembly.row_count
    cost = (ca.Sparsity.dense(1, 1), lambda x, _: problem.objective(x))
    rows = (ca.Sparsity.dense(count, 1), lambda x, _: problem.constraints(x))
    gradient = (ca.Sparsity.dense(size, 1), lambda x, _: problem.gradient(x))
    jacobian = (_sparsity(count, size, *problem.jacobianstructure()), lambda x, _: problem.jacobian(x))
    outputs: dict[str, list[_Output]] = {"nlp_f": [cost], "nlp_g": [rows]}
    outputs |= {"nlp_grad_f": [cost, gradient], "nlp_jac_g": [rows, jacobian]}
    hessian: _Output = (
        _sparsity(size, size, assembly.hessian.rows, assembly.hessian.columns) if steps else ca.Sparsity(size, size),
        lambda x, _, factor, multipliers: problem.hessian(x, multipliers, float(factor[0])) if steps else 0.0,
    )
    functions: dict[str, ca.Function] = {
        name: _NumpyFunction(name, problem, [size, 0], parts) for name, parts in outputs.items()
    }
    functions["nlp"] = _Oracle("nlp", problem, [size, 0], [cost, rows])
    return functions | {"nlp_hess_l": _NumpyFunction("nlp_hess_l", problem, [size, 0, 1, count], [hessian])}
