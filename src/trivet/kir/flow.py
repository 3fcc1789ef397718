"""What each statement of a kernel defines, uses and contains."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from trivet.ir import dims
from trivet.ir.dims import Symbol
from trivet.kir import nodes
from trivet.kir.nodes import Block, Expr, Statement, Variable

Name: TypeAlias = "Expr | Variable | Symbol"
Reference: TypeAlias = nodes.Load | nodes.Store | nodes.Atomic
"""A statement that touches memory."""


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


def has_barrier(block: Block) -> bool:
    return any(isinstance(statement, nodes.Barrier) for statement in nodes.walk(block))


def with_blocks(statement: Statement, blocks: Sequence[Block]) -> Statement:
    """A loop or a condition, with these in the place of its own."""
    if isinstance(statement, nodes.If):
        return replace(statement, then=blocks[0], otherwise=blocks[1])
    assert isinstance(statement, nodes.LOOPS)
    return replace(statement, body=blocks[0])
