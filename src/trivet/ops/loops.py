"""A loop whose length is known when it starts, so that it can be run backwards."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from trivet.ir import dims
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import Contract, Graph, InvalidNode, Node, Role, TensorType, Value
from trivet.ops.contract import check_shape
from trivet.ops.views import cut

_T = TypeVar("_T")
Turn = Callable[[Sequence[Value], Sequence[Value]], tuple[Sequence[Value], Sequence[Value]]]
"""From the carry and one row of each sequence, to the next carry and one row of each result."""


class Scan(Contract):
    """The operands are `carried` states, `scanned` sequences, and then what `body` only reads.

    The results are the last states, and then the rest of the body's, stacked along a first axis.
    With `reverse` it starts at the last row. Expansion makes it a `while`.
    """

    role = Role.CONTROL

    def __call__(
        self,
        turn: Turn,
        carry: Sequence[Value],
        sequences: Sequence[Value],
        length: Dim,
        reverse: bool = False,
    ) -> tuple[Sequence[Value], Sequence[Value]]:
        for sequence in sequences:
            check_shape(sequence.shape[:1], (length,), "a scanned array")
        with current().nested() as inner:
            states = [inner.input(x.type) for x in carry]
            rows = [inner.input(TensorType(x.dtype, x.shape[1:])) for x in sequences]
            after, made = turn(states, rows)
            body = inner.finish([*map(fitted, after, states), *made])
        if any(dims.symbols(*y.shape) & body.bound for y in made):
            raise InvalidNode("a result's size comes from data, and may differ from row to row")
        counts = {"carried": len(carry), "scanned": len(sequences)}
        attributes = {"body": body, "length": length, "reverse": reverse, **counts}
        results = current().add(self, (*carry, *sequences, *inner.captured), attributes)
        return results[: len(carry)], results[len(carry) :]

    def infer(
        self, *operands: TensorType, body: Graph, length: Dim, carried: int, **_: Any
    ) -> tuple[TensorType, ...]:
        stacked = (TensorType(y.dtype, (length, *y.shape)) for y in body.outputs[carried:])
        return (*operands[:carried], *stacked)

    def split(self, node: Node, items: Sequence[_T]) -> tuple[list[_T], list[_T], list[_T]]:
        """Something for each operand, as those for the carry, the sequences and the rest."""
        first, second = node["carried"], node["carried"] + node["scanned"]
        return list(items[:first]), list(items[first:second]), list(items[second:])


scan = Scan("scan")


def fitted(after: Value, before: Value) -> Value:
    """A loop's next state with the very shape of its last, which only the run may confirm."""
    if after.dtype is not before.dtype:
        raise InvalidNode(f"a turn changes the loop's state from {before.type} to {after.type}")
    check_shape(after.shape, before.shape, "the loop's next state")
    return cut(after, before.shape)
