"""An NLP written out as a Pyomo model."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np
import pyomo.environ as pyo

from ioc_solvers.arrays import Array
from ioc_solvers.nlp import Block, Nlp, SolverError
from ioc_solvers.tape import Tape, UnsupportedOperationError


def _choose(condition: Any, then: Any, otherwise: Any) -> Any:
    if isinstance(condition, bool):
        return then if condition else otherwise
    return pyo.Expr_if(IF=condition, THEN=then, ELSE=otherwise)


def _sign(a: Any) -> Any:
    return _choose(a <= 0, _choose(a >= 0, 0.0, -1.0), 1.0)


def _atan2(y: Any, x: Any) -> Any:
    if isinstance(y, float) and isinstance(x, float):
        return math.atan2(y, x)
    # The half-angle form is smooth everywhere but on the cut, as atan2 is.
    return 2 * pyo.atan(y / (pyo.sqrt(x**2 + y**2) + x))


# Comparisons give 0 or 1, as in CasADi. Branches become Expr_if, which solvers that read NL files differentiate.
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "const": float,
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "pow")},
    **{name: getattr(pyo, name) for name in ("exp", "log", "sqrt", "sin", "cos", "tan", "asin", "acos", "atan")},
    **{name: getattr(pyo, name) for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
    "div": operator.truediv,
    "constpow": operator.pow,
    "fabs": abs,
    "sq": lambda a: a**2,
    "twice": lambda a: 2 * a,
    "inv": lambda a: 1 / a,
    "log1p": lambda a: pyo.log(1 + a),
    "expm1": lambda a: pyo.exp(a) - 1,
    "hypot": lambda a, b: pyo.sqrt(a**2 + b**2),
    "atan2": _atan2,
    "sign": _sign,
    "copysign": lambda a, b: _choose(b >= 0, abs(a), -abs(a)),
    "fmin": lambda a, b: (a + b - abs(a - b)) / 2,
    "fmax": lambda a, b: (a + b + abs(a - b)) / 2,
    "le": lambda a, b: _choose(a <= b, 1.0, 0.0),
    "lt": lambda a, b: _choose(b <= a, 0.0, 1.0),
    "eq": lambda a, b: _choose(a == b, 1.0, 0.0),
    "ne": lambda a, b: _choose(a == b, 0.0, 1.0),
    "not": lambda a: _choose(a == 0, 1.0, 0.0),
    "and": lambda a, b: _choose(a * b == 0, 0.0, 1.0),
    "or": lambda a, b: _choose(abs(a) + abs(b) == 0, 0.0, 1.0),
    "if_else_zero": lambda condition, a: _choose(condition == 0, 0.0, a),
}


@dataclass(frozen=True)
class PyomoModel:
    """`variables` and `rows` are in the NLP's order. A row that holds no variable is None."""

    model: Any
    variables: list[Any]
    rows: list[Any]

    def values(self) -> Array:
        return np.array([variable.value for variable in self.variables], dtype=float)


def _components(model: Any, blocks: Sequence[Block], kind: Any, whole: Block) -> list[tuple[Any, Any]]:
    """One indexed component for each block, and the component and key of each position."""
    places = []
    for block in blocks or [whole]:
        keys = list(itertools.product(*block.labels)) if len(block.labels) > 1 else list(block.labels[0])
        if keys:
            name = block.name
            while hasattr(model, name):
                name += "_"
            model.add_component(name, kind(keys))
            places += [(model.component(name), key) for key in keys]
    return places


def _finite(bound: float) -> float | None:
    return float(bound) if math.isfinite(bound) else None


def to_pyomo(nlp: Nlp, x: Array) -> PyomoModel:
    """A ConcreteModel with these initial values, and the NLP's scales in a `scaling_factor` suffix."""
    if nlp.external is not None:
        raise SolverError(
            "A nested problem solves other problems inside its cost, so it has no algebraic form for Pyomo. "
            "Use Ipopt() or Cyipopt() with it, or a single-level method such as OneLevel()."
        )
    assembly = nlp.assembly
    model = pyo.ConcreteModel()
    model.scaling_factor = pyo.Suffix(direction=pyo.Suffix.EXPORT)
    places = _components(model, nlp.variable_blocks, pyo.Var, Block("x", [range(assembly.size)]))
    variables = [component[key] for component, key in places]
    for variable, value, lower, upper, scale in zip(variables, x, nlp.lower, nlp.upper, nlp.scale):
        variable.bounds = (_finite(lower), _finite(upper))
        variable.set_value(float(value), skip_validation=True)
        model.scaling_factor[variable] = 1 / float(scale)

    # Without names, a value that is read twice would be written out twice, at every level of the graph.
    model.shared = pyo.Expression(pyo.NonNegativeIntegers)
    names = itertools.count()
    costs: list[Any] = []
    terms: list[list[Any]] = [[] for _ in range(assembly.row_count)]
    try:
        for pattern in assembly.patterns:
            kernel = pattern.kernel
            tape = Tape.record(
                ca.vertcat(kernel.variables, kernel.data), ca.vertcat(kernel.cost, kernel.rows)
            ).without_repeats()

            def keep(step: int, value: Any, uses: list[int] = tape.uses()) -> Any:  # noqa: B008
                if uses[step] < 2 or isinstance(value, int | float) or not value.is_expression_type():
                    return value
                return model.shared.add(next(names), value)

            for picked, data, targets in zip(pattern.variables.tolist(), pattern.data.tolist(), pattern.rows.tolist()):
                cost, *values = tape.replay([variables[k] for k in picked] + data, _ARITHMETIC, keep)
                costs.append(cost)
                for target, value in zip(targets, values):
                    terms[target].append(value)
    except UnsupportedOperationError as error:
        raise SolverError(f"Pyomo has no counterpart of {error}. Use Ipopt() or Cyipopt() for this model.") from None
    model.loss = pyo.Objective(expr=sum(costs))
    model.scaling_factor[model.loss] = 1 / nlp.cost_scale

    rows: list[Any] = []
    places = _components(model, nlp.row_blocks, pyo.Constraint, Block("row", [range(assembly.row_count)]))
    for (component, key), parts, lower, upper, scale in zip(places, terms, nlp.row_lower, nlp.row_upper, nlp.row_scale):
        body = sum(parts)
        constant = isinstance(body, int | float)
        if constant and not lower - 1e-9 * scale <= body <= upper + 1e-9 * scale:
            raise SolverError(f"The constraint {component.name}[{key}] holds no variable and is violated.")
        if constant or (lower, upper) == (-math.inf, math.inf):
            rows.append(None)
            continue
        component[key] = (body, float(lower)) if lower == upper else (_finite(lower), body, _finite(upper))
        model.scaling_factor[component[key]] = 1 / float(scale)
        rows.append(component[key])
    return PyomoModel(model, variables, rows)
