"""Reads inputs that give sizes or structure, and not data.

Prefer `sizes` and `extents`: they make a symbol of a number that only the run can tell, so its next
value compiles nothing. `ints` and `number` specialize the model on the value.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from trivet import ops
from trivet.ir import dims, dtypes, indices
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import InvalidNode, Value
from trivet.ir.known import known, pinned
from trivet.ir.sizes import LARGEST
from trivet.ops.views import Reindex

Ints = Value | Sequence[int]
_LONGEST_LIST = 1 << 16


def ints(given: Ints, subject: str) -> list[int]:
    """The elements of an attribute, or of an input that decides the structure of the graph."""
    if not isinstance(given, Value):
        return list(given)
    return list(known(_checked(given, subject), subject).reshape(-1).tolist())


def number(given: Value | float, subject: str) -> Any:
    """Like `ints`, for one number of any type."""
    return known(ops.reshape(given, ()), subject).item() if isinstance(given, Value) else given


def sizes(given: Ints, subject: str) -> list[Dim]:
    """Integers that may be negative. Those found at run time saturate far above any real size."""
    return _dims(given, subject, natural=False)


def extents(given: Ints, subject: str) -> list[Dim]:
    """Integers that must not be negative."""
    found = _dims(given, subject, natural=True)
    for size in found:
        current().require(0, "<=", size, f"an element of its {subject}")
    return found


def extent(given: Value, subject: str) -> Dim:
    return extents(ops.reshape(given, ()), subject)[0]


def renamed(size: Dim) -> Dim:
    """A size that must not be negative, in a short form."""
    current().require(0, "<=", size, "a size")
    return current().shortened(size)


def distinct_axes(given: Ints, rank: int) -> list[int]:
    axes = [ops.check_axis(axis, rank) for axis in ints(given, "axes")]
    if len(set(axes)) < len(axes):
        raise InvalidNode(f"its axes {axes} name one axis twice")
    return axes


def smaller(usually: Dim, other: Dim) -> Dim:
    """The smaller of two sizes, behind a guard where they are known before the run."""
    holds = current().decide(usually, other, usually=True)
    return dims.minimum(usually, other) if holds is None else usually if holds else other


def larger(other: Dim, usually: Dim) -> Dim:
    holds = current().decide(other, usually, usually=True)
    return dims.maximum(usually, other) if holds is None else usually if holds else other


def _checked(given: Value, subject: str) -> Value:
    if given.dtype not in dtypes.INTEGER or given.rank > 1:
        raise InvalidNode(f"its {subject} is {given.type}, but must be a list of integers")
    return given


def _dims(given: Ints, subject: str, natural: bool) -> list[Dim]:
    if not isinstance(given, Value):
        return list(given)
    count = pinned(_checked(given, subject).type.count, f"a length of {subject}")
    if count > _LONGEST_LIST:
        raise InvalidNode(f"its {subject} has {count:,} elements")
    return [_element(given, position, natural) for position in range(count)]


def _element(value: Value, position: int, natural: bool) -> Dim:
    """Looks through views, so that a list which is partly known stays so."""
    while value.node is not None and value.type.is_static:
        node, index = value.node, indices.unflatten(position, value.shape)
        if isinstance(node.op, Reindex):
            source, index = node.inputs[0], node.op.source(node, index)
        elif node.op is ops.concat and value.rank == 1:
            parts, rest = iter(node.inputs), position
            while rest >= (length := dims.evaluate((source := next(parts)).shape[0], {})):
                rest -= length
            index = (rest,)
        else:
            break
        if not isinstance(inner := indices.flatten(index, source.shape), int):
            break
        value, position = source, inner
    if value.literal is not None:
        found: Dim = value.literal.reshape(-1)[position : position + 1].tolist()[0]
        return found

    def bind() -> Dim:
        element = ops.narrow(ops.reshape(value, (value.type.count,)), 0, position, 1)
        if natural:
            return ops.bind(element)
        if element.dtype is dtypes.u64:
            element = ops.minimum(element, LARGEST)
        return ops.bind(ops.clamp(ops.convert(element, dtypes.i64), -LARGEST, LARGEST), -LARGEST)

    return current().remembered((value, position), bind)
