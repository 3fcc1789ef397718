"""Einsum, as diagonals, sums and matrix products.

Operands are multiplied in pairs. The equation alone decides which, so that no size changes a bit.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from trivet import ops
from trivet.frontends.onnx.operators.indexing import positions_along
from trivet.frontends.onnx.registry import operator
from trivet.ir import dims, dtypes
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import InvalidNode, Value
from trivet.ir.indices import Shape
from trivet.ops.contract import check_dtype

Label = str | int
"""A letter, or an axis under the ellipsis, counted from its end."""
_SUBSCRIPTS = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


@dataclass(frozen=True, eq=False)
class _Term:
    """A tensor with a distinct label for each axis."""

    value: Value
    labels: list[Label]

    def shape(self, labels: Sequence[Label]) -> Shape:
        return tuple(self.value.shape[self.labels.index(label)] for label in labels)

    def arranged(self, labels: Sequence[Label]) -> Value:
        return ops.transpose(self.value, [self.labels.index(label) for label in labels])

    def summed(self, but: Collection[Label]) -> _Term:
        gone = [axis for axis, label in enumerate(self.labels) if label not in but]
        return _Term(ops.reduce(self.value, ops.SUM, gone), [x for x in self.labels if x in but])


@operator("Einsum")
def einsum(*operands: Value, equation: str) -> Value:
    dtype = check_dtype(ops.dot, dtypes.NUMBER, *(x.type for x in operands))
    inputs, output = _parse(equation, [x.rank for x in operands])
    terms = [
        _diagonal(ops.convert(x, dtype.computed), labels)
        for x, labels in zip(operands, inputs, strict=True)
    ]
    sizes: dict[Label, Dim] = {}
    for term in terms:
        for label, size in zip(term.labels, term.value.shape, strict=True):
            (sizes[label],) = ops.common_shape((sizes.get(label, 1),), (size,))
    terms = [
        _Term(ops.broadcast_to(t.value, [sizes[x] for x in t.labels]), t.labels) for t in terms
    ]

    def needed(pair: Sequence[_Term]) -> set[Label]:
        """The labels that the product of a pair must keep."""
        later = {*output, *(x for term in terms if term not in pair for x in term.labels)}
        return later.intersection(x for term in pair for x in term.labels)

    while len(terms) > 1:
        left, right = min(itertools.combinations(terms, 2), key=lambda pair: len(needed(pair)))
        product = _multiply(left, right, needed((left, right)))
        terms = [product if term is left else term for term in terms if term is not right]
    return ops.convert(terms[0].summed(but=output).arranged(output), dtype)


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[list[Label]], list[Label]]:
    """The labels of each operand, and those of the result."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    if len(texts := left.split(",")) != len(ranks):
        raise InvalidNode(f"{equation!r} has {len(texts)} operands, but there are {len(ranks)}")
    inputs = []
    for text, rank in zip(texts, ranks, strict=True):
        inputs.append(_labels(text, rank - len(text.replace("...", ""))))
        if len(inputs[-1]) != rank:
            raise InvalidNode(f"{text!r} in its equation does not fit an operand with {rank} axes")
    used = [label for labels in inputs for label in labels]
    if not arrow:
        right = "..." + "".join(
            sorted(x for x in used if isinstance(x, str) and used.count(x) == 1)
        )
    output = _labels(right, len({x for x in used if isinstance(x, int)}))
    if len(set(output)) < len(output) or not set(output) <= set(used):
        raise InvalidNode(f"the result of {equation!r} repeats a label, or has one of its own")
    return inputs, output


def _labels(text: str, hidden: int) -> list[Label]:
    """`hidden` is the number of axes that an ellipsis stands for."""
    if (match := _SUBSCRIPTS.fullmatch(text)) is None:
        raise InvalidNode(f"{text!r} in its equation must be letters, with at most one '...'")
    before, ellipsis, after = match.groups()
    return [*before, *range(-hidden if ellipsis else 0, 0), *after]


def _diagonal(x: Value, labels: list[Label]) -> _Term:
    """The elements whose positions agree along axes with one label."""
    distinct = list(dict.fromkeys(labels))
    if distinct == labels:
        return _Term(x, labels)
    shape = tuple(x.shape[labels.index(label)] for label in distinct)
    for label, size in zip(labels, x.shape, strict=True):
        current().require(size, "==", shape[distinct.index(label)], f"an axis labelled {label!r}")
    positions = [positions_along(shape, distinct.index(label)) for label in labels]
    return _Term(ops.gather(x, positions, [None] * x.rank), distinct)


def _multiply(left: _Term, right: _Term, kept: set[Label]) -> _Term:
    """The product of two terms, summed over the labels that are not `kept`."""
    left, right = left.summed({*kept, *right.labels}), right.summed({*kept, *left.labels})
    depth = [label for label in left.labels if label not in kept]
    if left.value.array is not None:  # weights are packed only on the right
        left, right = right, left
    batch = [label for label in left.labels if label in kept and label in right.labels]
    rows = [label for label in left.labels if label not in right.labels]
    columns = [label for label in right.labels if label not in left.labels]
    labels, outer = [*batch, *rows, *columns], left.shape([*batch, *rows])
    shape = (*outer, *right.shape(columns))
    if not depth:
        a, b = (
            ops.broadcast(t.value, shape, [*map(labels.index, t.labels)]) for t in (left, right)
        )
        return _Term(a * b, labels)
    k, n = dims.product(left.shape(depth)), dims.product(right.shape(columns))
    a = ops.reshape(left.arranged([*batch, *rows, *depth]), (*outer, k))
    b = ops.reshape(right.arranged([*batch, *depth, *columns]), (*right.shape(batch), k, n))
    return _Term(ops.reshape(ops.dot(a, b), shape), labels)
