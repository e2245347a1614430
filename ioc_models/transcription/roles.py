"""Where each unknown stands in a model, which decides how it can be estimated."""

from dataclasses import dataclass

import casadi as ca
import numpy as np

from ioc_models.declaration.record import DECIDED, Declaration, stack, vector
from ioc_models.errors import ModelError, listed
from ioc_solvers import Array


@dataclass(frozen=True, eq=False)
class Roles:
    """One flag per unknown in each array."""

    in_cost: Array
    in_equalities: Array
    in_inequalities: Array
    in_outputs: Array
    linear: Array  # they stand in the cost alone, which is linear in all of them together
    homogeneous: bool  # the cost vanishes with the linear unknowns, so their common factor decides nothing


def _written_out(declaration: Declaration, expression: ca.SX) -> ca.SX:
    """Samples and integrals are linear, so their arguments can stand in for them in a question of structure."""
    while functionals := [s for s in declaration.symbols_in(expression) if s.kind in ("at", "integral")]:
        # Unequal factors keep a difference such as at_end(e) − at_start(e) from cancelling.
        arguments = stack(s.definition for s in functionals) * ca.DM(np.sqrt(np.arange(len(functionals)) + 2.5))
        if declaration.duration == "free":  # the agent then decides even the integral of a constant
            duration = declaration.columns["duration"]
            arguments *= stack(duration if s.kind == "integral" else ca.SX(1) for s in functionals)
        expression = ca.substitute(expression, vector(functionals), arguments)
    events = declaration.of_kind("stage")  # the agent may decide how long a stage lasts
    return ca.substitute(expression, vector(events), vector(events) * stack(event.definition for event in events))


def find_roles(declaration: Declaration, parameters: ca.SX) -> Roles:
    """`parameters` begins with the unknowns."""
    unknowns = declaration.of_kind("unknown")

    def held(expressions: list[ca.SX | None]) -> set[object]:
        found = declaration.symbols_in(stack(expressions)) if expressions else []
        inner = [symbol.definition for symbol in found if symbol.kind in ("at", "integral")]
        return {*found, *(held(inner) if inner else ())}

    def flags(expressions: list[ca.SX | None]) -> Array:
        present = held(expressions)
        return np.array([symbol in present for symbol in unknowns], bool)

    rates = [symbol.definition for symbol in declaration.of_kind("state", "stage")]
    in_cost, in_outputs = flags([declaration.cost]), flags(list(declaration.outputs.values()))
    in_equalities = flags(rates + [c.expression for c in declaration.constraints if not c.inequality])
    in_inequalities = flags([c.expression for c in declaration.constraints if c.inequality])
    used = in_cost | in_equalities | in_inequalities | in_outputs
    if not used.all():
        used |= flags([*declaration.penalties, *(c.expression for c in declaration.restrictions)])
    if not used.all():
        names = listed([symbol.name for symbol, flag in zip(unknowns, used) if not flag])
        raise ModelError(f"The unknown {names} stands nowhere in the model. Use it, or remove it.")

    linear = in_cost & ~in_equalities & ~in_inequalities & ~in_outputs
    if not linear.any():
        return Roles(in_cost, in_equalities, in_inequalities, in_outputs, linear, homogeneous=False)
    cost, candidates = _written_out(declaration, declaration.cost), np.flatnonzero(linear)
    symbols = parameters[candidates.tolist(), 0]
    if not ca.is_linear(cost, symbols):
        first, second = ca.jacobian_sparsity(ca.gradient(cost, symbols), symbols).get_triplet()
        products = candidates[np.array([first, second], int)]
        linear[products[0, products[0] == products[1]]] = False
        for one, other in products.T:
            if linear[one] and linear[other]:
                linear[max(one, other)] = False
        symbols = parameters[np.flatnonzero(linear).tolist(), 0]
    rest = ca.substitute(cost, symbols, ca.SX.zeros(symbols.numel())) if linear.any() else cost
    homogeneous = bool(linear.any()) and not any(s.kind in DECIDED for s in declaration.symbols_in(rest))
    return Roles(in_cost, in_equalities, in_inequalities, in_outputs, linear, homogeneous)
