"""Follows the rows of a batch through a graph, to prove that they cannot affect each other.

Each value is one of three kinds:

- Shared: neither its shape nor its elements depend on the batch.
- In rows: one axis holds the rows, and each row's elements are what they would be alone.
- Counted: it comes from an iota over the batch, and so may serve only to pick a row's own elements.

A node that cannot be shown to give one of these raises `Coupled`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from trivet import ops
from trivet.ir import dims, indices
from trivet.ir.builder import Builder, require
from trivet.ir.dims import Dim, Symbol
from trivet.ir.graph import Graph, Node, Role, Value, map_dims
from trivet.ir.indices import Shape
from trivet.passes.batching.reads import Read, is_listed, keeps_formulas, reads

_MIXES = "mixes the rows of a batch"
_UNKNOWN = "is not known to keep rows apart"
_USES_SIZE = "depends on the number of rows"
_USES_POSITION = "depends on where a row stands in the batch"


@dataclass(frozen=True)
class Rows:
    """Position `i` along `axis` belongs to row `i // inner % batch`."""

    axis: int
    inner: Dim | None
    """None where the value only repeats along the axis, so that any will do."""


class Coupled(Exception):
    def __init__(self, node: Node | None, what: str) -> None:
        super().__init__(f"node {node.origin!r} {what}" if node else f"an output {what}")


class Tracer:
    def __init__(self, batch: Symbol) -> None:
        self._batch = batch
        self._rows: dict[Value, Rows | None] = {}
        self._counted: set[Value] = set()

    def graph(
        self, graph: Graph, inputs: Sequence[Rows | None], owner: Node | None = None
    ) -> list[Rows | None]:
        """Where the rows are in a graph's outputs. None stands for a shared value."""
        self._rows.update(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            results = self._node(node)
            self._rows.update(zip(node.outputs, results, strict=True))
        return [self._of(y, y.node or owner) for y in graph.outputs]

    def per_row(self, size: Dim) -> Dim | None:
        """What each row adds to a size that is a multiple of the batch."""
        each = dims.slope(size, self._batch)
        return each if each is not None and each * self._batch == size else None

    def _depends(self, sizes: Iterable[Dim]) -> bool:
        return any(not isinstance(size, int) and self._batch in size.symbols for size in sizes)

    def _holds_size(self, value: Value) -> bool:
        literal = value.literal
        return literal is not None and value.array is None and self._depends(literal.flat)

    def _of(self, value: Value, reader: Node | None) -> Rows | None:
        if value in self._counted:
            raise Coupled(reader, _USES_POSITION)
        if self._holds_size(value):
            raise Coupled(reader, _USES_SIZE)
        return self._rows.get(value)

    def _is_shared(self, node: Node) -> bool:
        sizes = [size for y in node.outputs for size in y.shape]

        def note(size: Dim) -> Dim:
            sizes.append(size)
            return size

        if any(self._rows.get(x) or x in self._counted or self._holds_size(x) for x in node.inputs):
            return False
        map_dims(node.attributes, note)
        return not self._depends(sizes)

    def _node(self, node: Node) -> Sequence[Rows | None]:
        op = node.op
        if op is ops.cond or op is ops.while_loop:
            results = self._cond(node) if op is ops.cond else self._while(node)
            for y, rows in zip(node.outputs, results, strict=True):
                if self._axis(node, y.shape) != (rows.axis if rows else None):
                    raise Coupled(node, _MIXES)
            return results
        if not node.graphs and self._is_shared(node):
            return [None] * len(node.outputs)
        if op is require:
            self._require(node)
            return []
        if op is ops.bind:
            self._of(node.inputs[0], node)
            raise Coupled(node, "finds a size in the data of the rows")
        if op is ops.iota or (keeps_formulas(node) and not self._counted.isdisjoint(node.inputs)):
            self._counted.add(node.output)
            return [None]
        if not node.inputs:
            raise Coupled(node, _USES_SIZE)
        if len(node.outputs) != 1:
            raise Coupled(node, _UNKNOWN)
        if op is ops.reshape:
            return [self._reshape(node)]
        if isinstance(op, ops.Composite) and op.role is not Role.ELEMENTWISE and not is_listed(op):
            return self._composite(node, op)
        if op is ops.scatter:
            return [self._scatter(node)]
        return [self._by_reads(node, node.output.shape)]

    def _axis(self, node: Node, shape: Shape) -> int | None:
        """The one axis that grows with the batch, which it must do in proportion."""
        axes = [axis for axis, size in enumerate(shape) if self._depends([size])]
        if len(axes) > 1 or (axes and self.per_row(shape[axes[0]]) is None):
            raise Coupled(node, _MIXES)
        return axes[0] if axes else None

    def _by_reads(self, node: Node, shape: Shape) -> Rows:
        """The rows of the space of `shape` that a node works through."""
        if (axis := self._axis(node, shape)) is None:
            batched = [self._of(x, node) for x in node.inputs]
            raise Coupled(node, _MIXES if any(batched) else _USES_SIZE)
        axes = zip(indices.coordinates(shape), shape, strict=True)
        index = tuple(0 if size == 1 else i for i, size in axes)
        if (found := reads(node, index, self._counted)) is None:
            raise Coupled(node, _UNKNOWN)
        inners = {self._inner(node, read, index[axis], shape[axis]) for read in found} - {None}
        if len(inners) > 1:
            raise Coupled(node, _MIXES)
        return Rows(axis, inners.pop() if inners else None)

    def _inner(self, node: Node, read: Read, along: Dim, size: Dim) -> Dim | None:
        """How the rows must lie `along` the result's axis, for a read to stay in its own row."""
        operand, at = read
        rows, rest, inner = self._of(operand, node), list(at), None
        if rows is not None:
            position, extent = at[rows.axis], operand.shape[rows.axis]
            each = self.per_row(extent)
            if position == along and extent == size:
                rest[rows.axis], inner = 0, rows.inner
            elif size == self._batch and each is not None and rows.inner in (each, None):
                rest[rows.axis], inner = position - along * each, 1
                if not dims.within(rest[rows.axis], each):
                    raise Coupled(node, _MIXES)
            else:
                raise Coupled(node, _MIXES)
        if not dims.symbols(*rest).isdisjoint(dims.symbols(along)):
            raise Coupled(node, _USES_POSITION)
        if self._depends(rest):
            raise Coupled(node, _USES_SIZE)
        return inner

    def _scatter(self, node: Node) -> Rows:
        """Each update must land in its own row."""
        x, updates = node.inputs[:2]
        source, target = self._by_reads(node, updates.shape), self._of(x, node)
        if target is None:
            raise Coupled(node, _MIXES)
        extent = x.shape[target.axis]
        alike = extent == updates.shape[source.axis]
        return Rows(target.axis, source.inner if alike else self.per_row(extent))

    def _reshape(self, node: Node) -> Rows:
        """In row-major order the rows take turns. A reshape keeps their number and their length.

        The element counts are equal, so either of the two will do. A guard may hide the other.
        """
        (x,), shape = node.inputs, node.output.shape
        rows, axis = self._of(x, node), self._axis(node, shape)
        if rows is None or axis is None:
            raise Coupled(node, _MIXES)
        old_lead, had, old_step = self._around(x.shape, rows.axis)
        lead, has, step = self._around(shape, axis)
        same_axis = had == has and (old_lead == lead or old_step == step)
        if 0 in shape or (rows.inner is None and same_axis):
            return Rows(axis, None)
        for old in (had, 1) if rows.inner is None else (rows.inner,):
            by_length = _quotient(old * old_step, step)
            by_number = _quotient(has, _quotient(_quotient(old_lead * had, old), lead))
            for inner in (by_length, by_number):
                if _quotient(has, inner) is not None:
                    return Rows(axis, inner)
        raise Coupled(node, _MIXES)

    def _around(self, shape: Shape, axis: int) -> tuple[Dim, Dim, Dim]:
        """The product of the sizes before an axis, a row's share of it, and the product after."""
        each = self.per_row(shape[axis])
        assert each is not None
        return dims.product(shape[:axis]), each, dims.product(shape[axis + 1 :])

    def _composite(self, node: Node, op: ops.Composite) -> list[Rows | None]:
        with Builder() as builder, builder.at(*node.origins):
            operands = [builder.input(x.type) for x in node.inputs]
            graph = builder.finish([op.decompose(*operands, **node.attributes)])
        return self.graph(graph, [self._of(x, node) for x in node.inputs], node)

    def _require(self, node: Node) -> None:
        """A check that a pack passes must be one that each of its callers would pass alone."""
        margin = node["right"] - node["left"]
        slope = dims.slope(margin, self._batch)
        only_caps = node["relation"] == "<=" and slope is not None and dims.at_most(slope, 0)
        if not only_caps and self.per_row(margin) is None:
            raise Coupled(node, _USES_SIZE)

    def _cond(self, node: Node) -> list[Rows | None]:
        _, *operands = (self._of(x, node) for x in node.inputs)
        split = len(node["then"].inputs)
        first = self.graph(node["then"], operands[:split], node)
        return _joined(node, first, self.graph(node["otherwise"], operands[split:], node))

    def _while(self, node: Node) -> list[Rows | None]:
        _, *operands = (self._of(x, node) for x in node.inputs)
        state, constants = operands[: len(node.outputs)], operands[len(node.outputs) :]
        for first, y, rows in zip(node.inputs[1:], node.outputs, state, strict=False):
            if rows is not None and first.shape[rows.axis] != y.shape[rows.axis]:
                raise Coupled(node, _MIXES)
        while True:  # each round that does not end settles an `inner` that was open
            _, *after = self.graph(node["body"], [*state, *constants], node)
            if (joined := _joined(node, state, after)) == state:
                return state
            state = joined


def _joined(
    node: Node, first: Sequence[Rows | None], second: Sequence[Rows | None]
) -> list[Rows | None]:
    """Where the rows are in values that may come from either side."""

    def join(a: Rows | None, b: Rows | None) -> Rows | None:
        if a and b and a.axis == b.axis and None in (a.inner, b.inner):
            return b if a.inner is None else a
        if a != b:
            raise Coupled(node, _MIXES)
        return a

    return list(map(join, first, second))


def _quotient(a: Dim | None, b: Dim | None) -> Dim | None:
    """`a / b`, where that is exact."""
    if a is None or b is None or b == 0:
        return None
    quotient = dims.floor_div(a, b)
    return quotient if quotient * b == a else None
