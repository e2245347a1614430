"""An NLP written out as a Pyomo model."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np
import pyomo.environ as pyo

from ioc_solvers.arrays import Array
from ioc_solvers.backends.pyomo_arithmetic import ARITHMETIC, nameable
from ioc_solvers.nlp import Block, Nlp, SolverError
from ioc_solvers.tape import Tape, UnsupportedOperationError

_SUFFIXES = ("slack", "dual", "rc")  # names that Pyomo's solvers take for their own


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
            while hasattr(model, name) or name in _SUFFIXES:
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

            def keep(step: int, value: Any, named: list[bool] = nameable(tape)) -> Any:  # noqa: B008
                if not named[step] or isinstance(value, int | float) or not value.is_expression_type():
                    return value
                return model.shared.add(next(names), value)

            for picked, data, targets in zip(pattern.variables.tolist(), pattern.data.tolist(), pattern.rows.tolist()):
                cost, *values = tape.replay([variables[k] for k in picked] + data, ARITHMETIC, keep)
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
