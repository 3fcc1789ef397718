"""Which elements of its operands a node reads for one element of its result.

An op belongs here only if each element of its result follows from those reads alone, in an order
that depends on neither the element's position nor the size of an axis that it does not run along.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from functools import cache

from trivet import ops
from trivet.ir import dims, dtypes
from trivet.ir.dims import Dim, Symbol
from trivet.ir.graph import Contract, Node, Role, Value
from trivet.ir.indices import Index, Shape
from trivet.ops.contract import replaced
from trivet.ops.views import Reindex
from trivet.ops.windows import under_window
from trivet.passes.patterns import uniform

Read = tuple[Value, Index]

ANY = Symbol("any", None)
"""A coordinate that runs along its axis, or that comes from data."""
_ARITHMETIC = (ops.convert, ops.add, ops.multiply)
_POSITIONS = (dtypes.i32, dtypes.i64)
_DEEPEST_FORMULA = 32


def reads(node: Node, index: Index, counted: Container[Value]) -> list[Read] | None:
    """None for an op that is not understood.

    Positions that are `counted` from an iota are given as formulas, in place of being read. For a
    scatter, `index` is that of an update, and its destination counts as read.
    """
    op, first = node.op, node.inputs[0]
    if op.role is Role.ELEMENTWISE and all(x.rank == len(index) for x in node.inputs):
        return [(x, index) for x in node.inputs]
    if isinstance(op, Reindex):
        return [(first, op.source(node, index))]
    if isinstance(op, ops.Contraction) and len(node.inputs) == 2:
        product = op.product(node)
        (b, m, n), k = product.place(index), _all_of(product.depth)
        return [(first, product.left(b, m, k)), (node.inputs[1], product.right(b, k, n))]
    if op is ops.gather:
        return _picked(node, node.inputs[1:], index, counted)
    if op is ops.scatter:
        return [(node.inputs[1], index), *_picked(node, node.inputs[2:], index, counted)]
    if op not in _SOURCES:
        return None
    return list(zip(node.inputs, _SOURCES[op](node, index), strict=True))


def _all_of(shape: Shape) -> Index:
    return tuple(0 if size == 1 else ANY for size in shape)


def _shifted(index: Index, starts: Index) -> Index:
    return tuple(i - start for i, start in zip(index, starts, strict=True))


def _along_axis(node: Node, index: Index) -> list[Index]:
    return [replaced(index, node["axis"], ANY)] * len(node.inputs)


_SOURCES: dict[Contract, Callable[[Node, Index], list[Index]]] = {
    ops.pad: lambda node, index: [_shifted(index, node["before"]), ()],
    ops.update: lambda node, index: [index, _shifted(index, node["starts"])],
    ops.concat: _along_axis,
    ops.cumulate: _along_axis,
    ops.argsort: _along_axis,
    ops.reduce: lambda node, index: [(*index[: node["axis"]], ANY, *index[node["axis"] :])],
    ops.reduce_window: lambda node, index: [
        under_window(index, _all_of(node["window"]), node["strides"], node["dilations"])
    ],
    ops.winograd: lambda node, index: [(index[0], ANY, ANY, ANY), (ANY,) * node.inputs[1].rank],
}


def is_listed(op: Contract) -> bool:
    """A composite that is listed need not be decomposed, which can take long."""
    return op in _SOURCES


def _picked(
    node: Node, positions: Sequence[Value], index: Index, counted: Container[Value]
) -> list[Read]:
    """The element that a gather or a scatter picks, and then the data that say which."""
    coordinates, data = [], []
    for given in positions:
        at = tuple(0 if size == 1 else i for i, size in zip(index, given.shape, strict=True))
        found = formula(given, at) if given in counted else None
        coordinates.append(ANY if found is None else found)
        if found is None:
            data.append(_beneath_views((given, at), counted))
    picked = iter(coordinates)
    source = tuple(next(picked) if axis is None else index[axis] for axis in node["axes"])
    return [(node.inputs[0], source), *data]


def _beneath_views(read: Read, counted: Container[Value]) -> Read:
    """Finds the column of data in a list of indices whose other columns are counted."""
    while read[0] in counted and (node := read[0].node) and (inner := _viewed(node, read[1])):
        read = inner
    return read


def keeps_formulas(node: Node) -> bool:
    """Whether `formula` may see through a node. None of these can fail a run."""
    simple = isinstance(node.op, Reindex) or node.op is ops.concat or node.op in _ARITHMETIC
    return simple and node.output.dtype in _POSITIONS


def formula(positions: Value, index: Index) -> Dim | None:
    """An element as arithmetic on its own index, if it is made of iotas and constants alone."""

    @cache
    def element(value: Value, at: Index, depth: int) -> Dim | None:
        node = value.node
        if value.dtype not in _POSITIONS or depth > _DEEPEST_FORMULA:
            return None
        if node is None:
            return _literal_element(value, at)
        if node.op is ops.iota:
            return at[0]
        if inner := _viewed(node, at):
            return element(*inner, depth + 1)
        if node.op not in _ARITHMETIC:
            return None
        found = [n for x in node.inputs if (n := element(x, at, depth + 1)) is not None]
        if len(found) < len(node.inputs):
            return None
        if value.dtype is dtypes.i32:  # where anything but a bare coordinate might wrap
            return found[0] if node.op is ops.convert and found[0] in index else None
        return dims.product(found) if node.op is ops.multiply else dims.total(found)

    return element(positions, index, 0)


def _literal_element(value: Value, at: Index) -> Dim | None:
    if value.literal is None:
        return None
    if value.literal.size == 1:
        only: Dim = value.literal.item()
        return only
    if value.array is None:
        return None
    if (number := uniform(value)) is not None:
        return int(number.item())
    is_iota = value.rank == 1 and value.array.tolist() == list(range(value.array.size))
    return at[0] if is_iota else None


def _viewed(node: Node, at: Index) -> Read | None:
    """The one element of an operand that a view has at an index, if the index tells."""
    if isinstance(node.op, Reindex):
        return node.inputs[0], node.op.source(node, at)
    if node.op is not ops.concat:
        return None
    axis = node["axis"]
    position = at[axis]
    for part in node.inputs:
        if dims.within(position, part.shape[axis]):
            return part, replaced(at, axis, position)
        position -= part.shape[axis]
    return None
