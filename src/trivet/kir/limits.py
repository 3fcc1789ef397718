"""What a target allows one kernel."""

from __future__ import annotations

from typing import NamedTuple

from trivet.ir import dims, dtypes
from trivet.ir.dims import Dim
from trivet.ir.dtypes import DType
from trivet.kir import flow, nodes, semantics
from trivet.kir.faults import refusal
from trivet.kir.nodes import Buffer, Expr, Kernel, Statement, Type


class Limits(NamedTuple):
    target: str
    lanes: int
    shared_bytes: int
    """Of a workgroup."""
    local_bytes: int | None = None
    """Of a lane. None if there is no limit, and their number may follow from the scalars."""
    buffers: int | None = None
    buffer_bytes: int | None = None
    dtypes: frozenset[DType] = semantics.ANY
    vectors: bool = True
    """Whether a value may have several elements."""
    workgroups: int = 2**31 - 1


def check_limits(kernel: Kernel, limits: Limits) -> None:
    """A size that follows from the scalars counts as the least that it can be."""
    target = limits.target

    def at_most(size: Dim, most: int | None, what: str, fix: str) -> None:
        if most is not None and (least := dims.bounds(size)[0]) > most:
            problem = f"it has {least:,} {what}, and {target} allows {most:,}"
            raise refusal(kernel, problem, f"{fix}, or use another target")

    def allowed(type: Type, subject: str | Expr, *statements: Statement) -> None:
        if type.dtype not in limits.dtypes:
            problem = f"{subject} is of {type.dtype}, which {target} lacks"
            fix = f"use one of {dtypes.names(limits.dtypes)}, or another target"
            raise refusal(kernel, problem, fix, *statements)
        if type.width > 1 and not limits.vectors:
            problem = f"{subject} is a vector, and {target} has only scalars"
            raise refusal(kernel, problem, "give each element a lane of its own", *statements)

    at_most(kernel.lanes, limits.lanes, "lanes in a workgroup", "use fewer, in more workgroups")
    at_most(kernel.grid, limits.workgroups, "workgroups", "give each more of the work")
    at_most(len(kernel.buffers), limits.buffers, "buffers", "join some of them into one")
    for buffer in kernel.buffers:
        at_most(_bytes(buffer), limits.buffer_bytes, f"bytes in {buffer.name}", "split the buffer")
    for buffers, most, kind in (
        (kernel.shared, limits.shared_bytes, "shared"),
        (kernel.locals, limits.local_bytes, "local"),
    ):
        what = f"bytes of {kind} memory ({', '.join(buffer.name for buffer in buffers)})"
        at_most(size := _bytes(*buffers), most, what, "work on a smaller tile at a time")
        if most is not None and not isinstance(size, int):
            problem = f"it has {size} {what}, and {target} needs a fixed number"
            raise refusal(kernel, problem, "work on a tile of a fixed length at a time")
    for buffer in (*kernel.buffers, *kernel.shared, *kernel.locals):
        allowed(Type(buffer.dtype), buffer.name)
    if limits.dtypes != semantics.ANY or not limits.vectors:
        for statement in nodes.walk(kernel.body):
            for value in (flow.defined(statement), *flow.values_used(statement)):
                if isinstance(value, Expr):
                    allowed(value.type, value, statement)


def _bytes(*buffers: Buffer) -> Dim:
    return dims.total(buffer.length * buffer.dtype.size for buffer in buffers)
