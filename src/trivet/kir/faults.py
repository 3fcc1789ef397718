"""The error for a kernel that is wrong, and how its message names a statement."""

from __future__ import annotations

from typing import TypeAlias

from trivet.errors import ModelError
from trivet.kir import nodes
from trivet.kir.nodes import Block, Kernel, Statement
from trivet.kir.printer import format_statement

Path: TypeAlias = "tuple[str, ...]"
"""Of a region, outermost first."""


class KernelError(ModelError):
    def __init__(self, message: str, *statements: Statement) -> None:
        super().__init__(message)
        self.statements = statements
        """Those at fault. They stay behind if the error goes to another process."""

    def __reduce__(self) -> tuple[object, ...]:
        return *super().__reduce__()[:2], self.__dict__ | {"statements": ()}


def refusal(kernel: Kernel, problem: str, fix: str, *statements: Statement) -> KernelError:
    """For a kernel that must not run. The message cites the first of the statements."""
    where = f" at {cited(statements[0], kernel.body)}" if statements else ""
    message = f"kernel '{kernel.name}' is invalid{where}: {problem}.\nFix: {fix}."
    return KernelError(message, *statements)


def region_of(statement: Statement, body: Block) -> Path:
    path: Path = ()
    for other in nodes.walk(body):
        if other is statement:
            break
        if isinstance(other, nodes.Region):
            path = other.path
    return path


def cited(statement: Statement, body: Block) -> str:
    """How a message names one of a kernel's statements."""
    return cited_in(statement, region_of(statement, body))


def cited_in(statement: Statement, path: Path) -> str:
    text = format_statement(statement)[0].removesuffix(":")
    return f"`{text}` in region '{'/'.join(path)}'" if path else f"`{text}`"
