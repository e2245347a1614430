"""Pyomo expressions as CasADi SX."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import casadi as ca
from pyomo.core.base.units_container import _PyomoUnit
from pyomo.core.expr import numeric_expr, relational_expr
from pyomo.core.expr.numvalue import native_types, value
from pyomo.core.expr.visitor import StreamBasedExpressionVisitor

from ioc_models.errors import ModelError
from ioc_solvers.tape import SX_ARITHMETIC, UNARY

_FOLDED = {
    numeric_expr.SumExpression: "add",
    numeric_expr.ProductExpression: "mul",
    numeric_expr.DivisionExpression: "div",
    numeric_expr.PowExpression: "pow",
    numeric_expr.MaxExpression: "fmax",
    numeric_expr.MinExpression: "fmin",
    relational_expr.EqualityExpression: "eq",
}


def _at_most(strict: bool, left: ca.SX, right: ca.SX) -> Any:
    return SX_ARITHMETIC["lt" if strict else "le"](left, right)


class Translator:
    """`leaf` gives the symbol of a Var or a Param, or None for one that keeps its present value."""

    def __init__(self, leaf: Callable[[Any], ca.SX | None]) -> None:
        self._leaf = leaf
        self._done: dict[int, tuple[Any, ca.SX]] = {}  # holds each node, so that its id stays its own
        self._visitor = StreamBasedExpressionVisitor(
            initializeWalker=lambda node: self._enter(None, node, 0), beforeChild=self._enter, exitNode=self._exit
        )
        self._where = ""
        self.has_units = False

    def __call__(self, expression: Any, where: str) -> ca.SX:
        self._where = where
        result: ca.SX = self._visitor.walk_expression(expression)
        return result

    def _enter(self, _parent: Any, node: Any, _position: int) -> tuple[bool, ca.SX | None]:
        if type(node) in native_types:
            return False, ca.SX(float(node))
        if id(node) in self._done:
            return False, self._done[id(node)][1]
        if isinstance(node, numeric_expr.ExternalFunctionExpression):
            raise ModelError(
                f"{self._where} calls the external function {node.getname()}, "
                "which has no exact derivatives here. Write it as an expression."
            )
        if node.is_expression_type():
            return True, None
        unit = isinstance(node, _PyomoUnit)
        self.has_units |= unit or getattr(node, "get_units", lambda: None)() is not None
        symbol = None if unit else self._leaf(node)
        if symbol is None:
            number = value(node, exception=False)
            if number is None:
                raise ModelError(f"{node.name} has no value. Give it one, or list it under unknown= or given=.")
            symbol = ca.SX(float(number))
        self._done[id(node)] = (node, symbol)
        return False, symbol

    def _exit(self, node: Any, operands: list[ca.SX]) -> ca.SX:
        result: ca.SX = self._applied(node, operands)
        self._done[id(node)] = (node, result)
        return result

    def _applied(self, node: Any, operands: list[ca.SX]) -> Any:
        if node.is_named_expression_type():
            return operands[0]
        for kind, name in _FOLDED.items():
            if isinstance(node, kind):
                return reduce(SX_ARITHMETIC[name], operands) if operands else ca.SX(0)
        if isinstance(node, numeric_expr.NegationExpression):
            return -operands[0]
        if isinstance(node, numeric_expr.Expr_ifExpression):
            return ca.if_else(operands[0], operands[1], operands[2])
        if isinstance(node, relational_expr.InequalityExpression):
            return _at_most(node.strict, operands[0], operands[1])
        if isinstance(node, relational_expr.RangedExpression):
            return _at_most(node.strict[0], operands[0], operands[1]) * _at_most(
                node.strict[1], operands[1], operands[2]
            )
        name = node.getname()
        if name == "log10":
            return ca.log(operands[0]) / math.log(10)
        if isinstance(node, numeric_expr.UnaryFunctionExpression) and name in (*UNARY, "abs"):
            return SX_ARITHMETIC["fabs" if name == "abs" else name](operands[0])
        raise ModelError(
            f"{self._where} holds a {type(node).__name__}, which cannot be carried over. "
            "Write it with smooth functions."
        )
