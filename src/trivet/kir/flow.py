"""What each statement of a kernel defines and uses."""

from __future__ import annotations

from typing import TypeAlias

from trivet.ir import dims
from trivet.ir.dims import Symbol
from trivet.kir import nodes
from trivet.kir.nodes import Expr, Statement, Variable

Name: TypeAlias = "Expr | Variable | Symbol"


def defined(statement: Statement) -> Name | None:
    """What it sets for the statements after it."""
    if isinstance(statement, nodes.Assign):
        return statement.variable
    if isinstance(statement, nodes.Bind):
        return statement.symbol
    return getattr(statement, "result", None)


def values_used(statement: Statement) -> tuple[Expr | Variable, ...]:
    """By the statement itself, and not by the blocks in it. Constants count too."""
    match statement:
        case nodes.Let() | nodes.System():
            return statement.operands
        case nodes.Read():
            return (statement.variable,)
        case nodes.Assign() | nodes.Bind() | nodes.Atomic():
            return (statement.value,)
        case nodes.Load():
            return tuple(x for x in (statement.index, statement.mask) if isinstance(x, Expr))
        case nodes.Store():
            parts = statement.index, statement.value, statement.mask
            return tuple(x for x in parts if isinstance(x, Expr))
        case nodes.Shuffle():
            return statement.left, statement.right
        case nodes.While():
            return (statement.running,)
        case nodes.If():
            return (statement.condition,)
        case nodes.Fail():
            return (statement.found,)
    return ()


def used(statement: Statement) -> tuple[Name, ...]:
    """Its values, and the symbols of its indices."""
    return *values_used(statement), *dims.in_order(dims.symbols(*nodes.indices(statement)))
