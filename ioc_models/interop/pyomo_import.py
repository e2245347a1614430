"""An existing Pyomo model as a static direct problem."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

import casadi as ca
import pyomo.environ as pyo
from pyomo.core.base.units_container import UnitsError
from pyomo.core.expr.visitor import identify_variables
from pyomo.dae import ContinuousSet, DerivativeVar, Integral
from pyomo.util.check_units import assert_units_consistent

from ioc_models.declaration.model import Static
from ioc_models.declaration.record import stack
from ioc_models.errors import ModelError, listed
from ioc_models.interop.pyomo_expressions import Translator
from ioc_solvers.tape import SX_ARITHMETIC

_CARRIED = (
    pyo.Block,
    pyo.Var,
    pyo.Param,
    pyo.Set,
    pyo.RangeSet,
    pyo.SetOf,
    pyo.Expression,
    pyo.Objective,
    pyo.Constraint,
    pyo.Suffix,
    pyo.BuildAction,
    pyo.BuildCheck,
    pyo.ExternalFunction,
    ContinuousSet,
    DerivativeVar,
    Integral,
)


def _refuse_what_cannot_be_carried(model: Any) -> None:
    if not hasattr(model, "is_constructed") or not model.is_constructed():
        raise ModelError(
            "from_pyomo takes a ConcreteModel of pyomo.environ, and not of pyomo.kernel. "
            "For an AbstractModel, pass its create_instance()."
        )
    for component in model.component_objects(active=True, descend_into=True):
        if component.ctype is ContinuousSet and "scheme" not in component.get_discretization_info():
            raise ModelError(
                f"The ContinuousSet {component.name} is not discretised. "
                "Apply TransformationFactory('dae.collocation') "
                "or 'dae.finite_difference' first."
            )
        if component.ctype not in _CARRIED and component.ctype.__name__ != "Port":
            raise ModelError(
                f"{component.name} is a {component.ctype.__name__}, which a smooth problem cannot carry. "
                "Rewrite it with smooth constraints, or deactivate it."
            )


def _entries(components: Any, role: str, model: Any) -> list[Any]:
    entries = []
    for component in [components] if hasattr(components, "is_indexed") else components:
        if not hasattr(component, "parent_component") or component.model() is not model.model():
            raise ModelError(
                f"{role}= holds {component!r}, which is not a component of this model. "
                "List the mutable Params themselves, not their names."
            )
        owner = component.parent_component()
        if owner.ctype not in (pyo.Param, pyo.Var) or not getattr(owner, "mutable", True):
            raise ModelError(
                f"The {role} {component.name} must be a Param with mutable=True, "
                "or its value is already lost in the expressions."
            )
        entries += [component[index] for index in component.index_set()] if component.is_indexed() else [component]
    free = [entry.name for entry in entries if entry.is_variable_type() and not entry.fixed]
    if free:
        raise ModelError(
            f"The {role} {listed(free)} is a Var that the model decides. Fix it, or make it a mutable Param."
        )
    return entries


def _without_loose_derivatives(constraints: list[Any], objective: Any) -> list[Any]:
    """A scheme leaves the derivative at one end undefined. Its equation would only leave a control free."""
    uses = [list(identify_variables(item.expr, include_fixed=False)) for item in [*constraints, objective]]
    counts = Counter(id(variable) for variables in uses for variable in variables)

    def loose(variable: Any) -> bool:
        return (
            isinstance(variable.parent_component(), DerivativeVar)
            and counts[id(variable)] == 1
            and variable.bounds == (None, None)
        )

    return [c for c, variables in zip(constraints, uses) if not (c.equality and any(map(loose, variables)))]


def _guess(entry: Any, lower: float | None, upper: float | None) -> float | None:
    number = pyo.value(entry, exception=False)
    return (
        None
        if number is None
        else min(max(float(number), -math.inf if lower is None else lower), math.inf if upper is None else upper)
    )


def _relation(name: str, left: ca.SX, right: ca.SX) -> ca.SX:
    """Between constants it holds up to rounding, as it does for Pyomo's solvers."""
    if left.is_constant() and right.is_constant() and math.isclose(float(left), float(right), abs_tol=1e-12):
        return ca.SX(1)
    relation: ca.SX = SX_ARITHMETIC[name](left, right)
    return relation


def import_model(model: Any, unknown: Iterable[Any], given: Iterable[Any]) -> Static:
    _refuse_what_cannot_be_carried(model)
    objectives = list(model.component_data_objects(pyo.Objective, active=True))
    if len(objectives) != 1:
        raise ModelError(f"The model has {len(objectives)} active objectives. Leave exactly one active.")
    constraints = list(model.component_data_objects(pyo.Constraint, active=True))
    if next(model.component_objects(ContinuousSet), None) is not None:
        constraints = _without_loose_derivatives(constraints, objectives[0])
    unknowns, givens = _entries(unknown, "unknown", model), _entries(given, "given", model)
    roles = {id(entry): "unknown" for entry in unknowns} | {id(entry): "given" for entry in givens}
    if len(roles) < len(unknowns) + len(givens):
        raise ModelError("A Param is listed twice. Each is either unknown or given.")

    # Placeholders first, so that only what the model uses is declared, and in the model's own order.
    met: dict[int, tuple[Any, ca.SX]] = {}

    def leaf(node: Any) -> ca.SX | None:
        if id(node) not in roles and (not node.is_variable_type() or node.fixed):
            return None
        if id(node) not in roles and not node.is_continuous():
            raise ModelError(
                f"{node.name} is an integer or binary variable, which has no optimality conditions. Fix it, "
                "or relax it."
            )
        return met.setdefault(id(node), (node, ca.SX.sym("leaf")))[1]

    translate = Translator(leaf)
    cost = translate(objectives[0].expr, f"The objective {objectives[0].name}") * int(objectives[0].sense)
    relations: dict[str, list[ca.SX]] = {}
    for constraint in constraints:
        where = f"The constraint {constraint.parent_component().local_name}"
        low, body, high = (
            None if part is None else translate(part, where) for part in constraint.to_bounded_expression()
        )
        pairs = [("eq", body, high)] if constraint.equality else [("le", low, body), ("le", body, high)]
        rows = [_relation(name, a, b) for name, a, b in pairs if a is not None and b is not None]
        relations.setdefault(constraint.parent_component().name, []).extend(rows)
    order = {id(variable): k for k, variable in enumerate(model.component_data_objects(pyo.Var))}
    variables = sorted(
        (node for key, (node, _) in met.items() if key not in roles), key=lambda v: order.get(id(v), len(order))
    )
    if not variables:
        raise ModelError("The model has no free variable in its objective or constraints.")
    bounds: list[list[float | None]] = [[], []]
    for variable in variables:
        for side, (bound, numbers) in enumerate(zip((variable.lower, variable.upper), bounds)):
            limit = None if bound is None else translate(bound, f"A bound of {variable.name}")
            constant = limit is None or limit.is_constant()
            numbers.append((variable.bounds if constant else variable.domain.bounds())[side])
            if limit is not None and not constant:
                own = met[id(variable)][1]
                relations.setdefault(f"on the bounds of {variable.parent_component().name}", []).append(
                    own <= limit if side else limit <= own
                )
    if translate.has_units:
        try:
            for item in [*constraints, *objectives]:
                assert_units_consistent(item.expr)
        except UnitsError as error:
            raise ModelError(
                f"In {item.name}, the units are inconsistent, and no factor is applied for you. "
                f"Use units.convert. {error}"
            ) from None

    result = Static()
    guesses = [_guess(*each) for each in zip(variables, *bounds)]
    declared = [result.variable([variable.name for variable in variables], *bounds, guess=guesses)]
    givens = [entry for entry in givens if id(entry) in met]
    declared += [result.given([entry.name for entry in givens])] if givens else []
    for entry in unknowns:
        lower, upper = entry.bounds if entry.is_variable_type() else entry.parent_component().domain.bounds()
        declared.append(result.unknown(entry.name, lower, upper, _guess(entry, lower, upper) or None))
    placeholders = stack(
        met[id(node)][1] if id(node) in met else ca.SX.sym("unused") for node in variables + givens + unknowns
    )
    cost, *rows = ca.substitute(
        [cost, *(ca.vertcat(ca.SX(0, 1), stack(part)) for part in relations.values())],
        [placeholders],
        [stack(declared)],
    )
    for name, relation in zip(relations, rows):
        result.subject_to(relation, name)
    result.minimize(cost)
    return result
