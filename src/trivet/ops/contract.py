"""The kinds of contract, and what their lowerings may ask of the kernel around them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from trivet import ops
from trivet.ir import dtypes
from trivet.ir.builder import current, emit
from trivet.ir.dims import Dim
from trivet.ir.dtypes import DType
from trivet.ir.graph import Contract, InvalidNode, Node, TensorType, Value
from trivet.ir.indices import Index, Shape
from trivet.kir.builder import KernelBuilder
from trivet.kir.nodes import Expr


class Site(Protocol):
    """A place in a kernel at which elements are computed, `width` of them at a time.

    An index may stand for `width` positions at once, so one lowering serves scalar and vector
    code. A result is a scalar where all positions agree.
    """

    k: KernelBuilder
    width: int

    def read(self, value: Value, index: Index) -> Expr:
        """An element of any value of the group, in its dtype's `computed` type."""

    def number(self, index: Dim) -> Expr:
        """An index as an i64 value."""

    def position(self, node: Node, found: Expr, extent: Dim) -> Dim:
        """Data as an index into `extent` elements, negative from the end. Others fail the run."""

    def where(
        self,
        margins: Sequence[Dim],
        dtype: DType,
        then: Callable[[], Expr],
        otherwise: Callable[[], Expr],
    ) -> Expr:
        """`then()` where no margin is negative. Neither side reads where it is not chosen."""


class Lowered(Contract):
    """An op that can compute any one element of its result."""

    def lower(self, site: Site, node: Node, index: Index) -> Expr:
        raise NotImplementedError


class Composite(Contract):
    """An op that is defined by its decomposition. A provider may take it whole.

    Unless it has a rule of its own, its derivative is its decomposition's.
    """

    def batched(self, node: Node, mapped: Sequence[bool], size: Dim) -> Value:
        """Each works on its last axes, and takes any before those."""
        return emit(self, *ops.views.all_mapped(node.inputs, mapped, size), **node.attributes)

    def decompose(self, *operands: Any, **attributes: Any) -> Value:
        raise NotImplementedError


def check_dtype(op: Contract, accepts: frozenset[DType], *operands: TensorType) -> DType:
    """The one dtype of `operands`."""
    first = operands[0].dtype
    if any(operand.dtype is not first for operand in operands):
        found = " and ".join(dict.fromkeys(operand.dtype.name for operand in operands))
        raise InvalidNode(f"the operands of {op} are {found}, but must have one type")
    if first not in accepts:
        raise InvalidNode(f"{op} takes {', '.join(dtypes.names(accepts))}, not {first}")
    return first


def check_shape(found: Shape, expected: Shape, subject: str) -> None:
    if len(found) != len(expected):
        raise InvalidNode(f"{subject} has {len(found)} axes, but must have {len(expected)}")
    for axis, (size, wanted) in enumerate(zip(found, expected, strict=True)):
        if size != wanted:
            current().require(size, "==", wanted, f"axis {axis} of {subject}")


def check_axis(axis: int, rank: int) -> int:
    """An axis counted from the front."""
    if not -rank <= axis < rank:
        raise InvalidNode(f"there is no axis {axis} in a tensor with {rank} axes")
    return axis % rank


def replaced(items: tuple[Dim, ...], axis: int, *new: Dim) -> tuple[Dim, ...]:
    """A shape or an index with one axis replaced by any number of others."""
    return (*items[:axis], *new, *items[axis + 1 :])
