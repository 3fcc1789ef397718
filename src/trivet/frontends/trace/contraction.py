"""Sums of products of arrays with labelled axes, as one matrix product for each pair of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from opt_einsum import paths

from trivet import ops
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.operands import cast, part_type, spread_to
from trivet.ir import dims
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import Value
from trivet.ops.contract import replaced

Labels = tuple[int, ...]
_GUESS = 32
"""What a free axis counts as in choosing an order, so that its size does not change the bits."""


class _Term(NamedTuple):
    array: TracedArray
    labels: Labels


def contract(
    arrays: Sequence[TracedArray], inputs: Sequence[Sequence[int]], output: Sequence[int]
) -> TracedArray:
    """Multiplies along the axes that share a label, and sums along those that the output lacks.

    Axes with one label broadcast together, unless they are of one array.
    """
    dtype = np.result_type(*(x.dtype for x in arrays))
    sizes: dict[int, Dim] = {}
    terms = []
    for x, labels in zip(arrays, inputs, strict=True):
        terms.append(term := _diagonal(_Term(_widened(x, dtype), tuple(labels))))
        for label, size in zip(term.labels, term.array.sizes, strict=True):
            (sizes[label],) = ops.common_shape((sizes.get(label, 1),), (size,))
    terms = [_Term(spread_to(x, [sizes[n] for n in labels]), labels) for x, labels in terms]
    result = _Network(sizes, tuple(output), logical=dtype == np.bool_).reduced(terms)
    return cast(result, dtype)


def bilinear(product: Callable[..., Value], a: TracedArray, b: TracedArray) -> TracedArray:
    """A product of real values, for any two arrays. A real one is not given an imaginary part."""
    dtype = np.result_type(a.dtype, b.dtype)
    lefts, rights = (_widened(x, dtype).parts for x in (a, b))
    return cast(_joined([[product(x, y) for y in rights] for x in lefts]), dtype)


def _widened(x: TracedArray, dtype: Any) -> TracedArray:
    """In the type that sums are taken in. Bools count their true products in f32."""
    part = part_type(np.float32 if dtype == np.bool_ else dtype).computed
    return x.each(lambda y: ops.convert(y, part))


def _joined(grid: Sequence[Sequence[Value]]) -> TracedArray:
    """From the product of each part of one array with each part of another."""
    parts = [part for row in grid for part in row]
    return TracedArray(*(parts if len(parts) < 4 else (parts[0] - parts[3], parts[1] + parts[2])))


def _diagonal(term: _Term) -> _Term:
    """With each label once."""
    x, labels = term
    first = next((n for n, label in enumerate(labels) if labels.count(label) > 1), None)
    if first is None:
        return term
    second, size = labels.index(labels[first], first + 1), x.sizes[first]
    order = [n for n in range(x.ndim) if n != second]

    def of_part(part: Value) -> Value:
        moved = ops.move_axis(part, second, first + 1)
        shape = [part.shape[n] for n in order]
        square = ops.reshape(moved, replaced(tuple(shape), first, size * part.shape[second]))
        if not isinstance(size, int):
            return ops.take(square, ops.iota(size) * current().dims(size + 1), first)
        steps = [size + 1 if n == first else 1 for n in range(len(shape))]
        return ops.slice(square, [0] * len(shape), shape, steps)

    current().require(x.sizes[second], "==", size, "an axis with a repeated label")
    return _diagonal(_Term(x.each(of_part), tuple(labels[n] for n in order)))


@dataclass(frozen=True)
class _Network:
    sizes: dict[int, Dim]
    output: Labels
    logical: bool
    """Whether only zero and not zero are told apart, so that counts must be kept finite."""

    def reduced(self, terms: list[_Term]) -> TracedArray:
        terms = [
            self._summed(x, self._needed([*terms[:n], *terms[n + 1 :]]))
            for n, x in enumerate(terms)
        ]
        for step in self._path(terms):
            chosen = [terms[n] for n in sorted(step)]
            terms = [term for n, term in enumerate(terms) if n not in step]
            while len(chosen) > 1:
                a, b, *others = chosen + terms
                chosen[:2] = [self._pair(a, b, self._needed(others), last=not others)]
            terms += chosen
        return TracedArray(*self._arranged(terms[0], self.output))

    def _path(self, terms: Sequence[_Term]) -> Sequence[Sequence[int]]:
        if len(terms) <= 2:
            return [range(len(terms))]
        weights = {label: max(self._weight([label]), 1) for label in self.sizes}
        inputs = [frozenset(term.labels) for term in terms]
        return list(paths.auto(inputs, frozenset(self.output), weights))

    def _needed(self, others: Iterable[_Term]) -> set[int]:
        return set(self.output).union(*(term.labels for term in others))

    def _shape(self, labels: Iterable[int]) -> list[Dim]:
        return [self.sizes[label] for label in labels]

    def _weight(self, labels: Iterable[int]) -> int:
        return math.prod(n if isinstance(n, int) else _GUESS for n in self._shape(labels))

    def _arranged(self, term: _Term, labels: Labels) -> list[Value]:
        order = [term.labels.index(label) for label in labels]
        return [ops.transpose(part, order) for part in term.array.parts]

    def _summed(self, term: _Term, kept: Collection[int]) -> _Term:
        x, labels = term
        if axes := [n for n, label in enumerate(labels) if label not in kept]:
            x = x.each(lambda part: ops.reduce(part, ops.SUM, axes))
        return _Term(x, tuple(label for label in labels if label in kept))

    def _pair(self, a: _Term, b: _Term, kept: Collection[int], last: bool) -> _Term:
        """All that decides the rounding here follows from the labels, and nothing from sizes."""
        wider = max(a.labels, b.labels, key=len)
        shared = [label for label in wider if label in a.labels and label in b.labels]
        batch = tuple(label for label in shared if label in kept)
        depth = tuple(label for label in shared if label not in kept)
        own = {x.labels: tuple(n for n in x.labels if n not in shared) for x in (a, b)}
        if not depth or not any(own.values()):
            labels = tuple(dict.fromkeys((*wider, *a.labels, *b.labels)))
            labels = self.output if last and not depth else labels
            lefts, rights = (self._spread(term, labels) for term in (a, b))
            products = _joined([[x * y for y in rights] for x in lefts])
            result = self._summed(_Term(products, labels), kept)
        else:

            def copied(pair: tuple[_Term, _Term]) -> int:
                (_, left), (_, right) = pair
                moves = [(left, batch + own[left] + depth), (right, batch + depth + own[right])]
                moves += [(self.output, batch + own[left] + own[right])] if last else []
                return sum(self._weight(old) for old, new in moves if old != new)

            a, b = min((a, b), (b, a), key=copied)
            result = self._dot(a, b, batch, own[a.labels], depth, own[b.labels])
        if self.logical:
            return _Term(TracedArray(ops.minimum(result.array.value, 1)), result.labels)
        return result

    def _spread(self, term: _Term, labels: Labels) -> list[Value]:
        axes = [labels.index(label) for label in term.labels]
        return [ops.broadcast(part, self._shape(labels), axes) for part in term.array.parts]

    def _dot(
        self, a: _Term, b: _Term, batch: Labels, rows: Labels, depth: Labels, columns: Labels
    ) -> _Term:
        """Imaginary parts are further rows and further columns of the one real product.

        That takes as many multiplications as a block matrix of either operand would. But it
        rounds the same whichever is on the left, and neither operand grows.
        """
        front, down = self._shape(batch), self._shape(rows) or [1]
        length, width = (dims.product(self._shape(labels)) for labels in (depth, columns))
        lefts = self._arranged(a, batch + rows + depth)
        rights = self._arranged(b, batch + depth + columns)
        product = ops.dot(
            ops.concat([ops.reshape(x, (*front, *down, length)) for x in lefts], len(front)),
            ops.concat([ops.reshape(y, (*front, length, width)) for y in rights], -1),
        )
        labels = batch + rows + columns

        def block(i: int, j: int) -> Value:
            band = ops.narrow(product, len(front), i * down[0], down[0])
            return ops.reshape(
                ops.narrow(band, band.rank - 1, j * width, width), self._shape(labels)
            )

        grid = [[block(i, j) for j in range(len(rights))] for i in range(len(lefts))]
        return _Term(_joined(grid), labels)
