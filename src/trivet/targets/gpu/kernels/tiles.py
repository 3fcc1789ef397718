"""Matrix products and convolutions, on tiles that a square of lanes shares.

At each step the lanes copy a strip of each operand into shared memory, and then each multiplies its
own few rows by its own few columns. The next strips are on their way meanwhile. Each result is one
lane's chain of multiply-adds, so the order is that of every other provider.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable

from trivet import ops
from trivet.ir import dims, indices
from trivet.ir.dims import Dim
from trivet.ir.dtypes import DType
from trivet.ir.graph import Value
from trivet.ir.indices import Index
from trivet.kir.nodes import Expr
from trivet.kir.summation import CONTRACTION_BLOCK
from trivet.ops.contractions import Product, multiply_add
from trivet.ops.views import locate
from trivet.plan.providers import Lowering, Query
from trivet.targets.generic.site import GroupKernel

_SIDE = 16
"""Of the square of lanes. A strip is as deep."""
_SHARES = ((4, 4), (4, 2), (2, 4), (2, 2), (4, 1), (1, 4), (2, 1), (1, 2), (1, 1))
"""The rows and columns of one lane, best first."""
_WORKGROUPS = 128
"""About as many as a large GPU has cores."""
_FREE_ROWS = 128
"""What a free axis is taken to be at least."""
_FEWEST_COLUMNS = 4


def objection(query: Query) -> str | None:
    product = _product(query)
    if dims.at_most(product.columns, _FEWEST_COLUMNS - 1) and dims.product(product.batch) != 1:
        return "each matrix has so few columns that lanes are better spent across the matrices"
    return None


def _product(query: Query) -> Product:
    anchor = query.group.anchor
    assert anchor is not None and isinstance(anchor.op, ops.Contraction)
    return anchor.op.product(anchor)


def _share(batch: Dim, rows: Dim, columns: Dim) -> tuple[int, int]:
    """The largest that is mostly used, and leaves work for every core."""
    many = int(dims.bounds(batch)[0])
    sizes = [
        n if isinstance(n, int) else max(int(n.bounds[0]), _FREE_ROWS) for n in (rows, columns)
    ]
    for share in _SHARES:
        down, across = (-(-size // (n * _SIDE)) for size, n in zip(sizes, share, strict=True))
        filled = all(n * _SIDE < 2 * size or n == 1 for size, n in zip(sizes, share, strict=True))
        if filled and many * down * across >= _WORKGROUPS:
            return share
    return _SHARES[-1]


class _Strip:
    """`count` lines for each lane along one side, by `_SIDE` steps of the depth.

    A line is a row of the left operand, or a column of the right.
    """

    def __init__(
        self,
        kernel: GroupKernel,
        operand: Value,
        dtype: DType,
        index: Callable[[Dim, Dim], Index],
        lines: tuple[Dim, int, Dim],
        depth: Dim,
        square: Index,
    ) -> None:
        """`index` takes a line and a step. `lines` are the first, the count, and all there are."""
        self._kernel, self._operand, self._index, self._depth = kernel, operand, index, depth
        k, (first, count, total) = kernel.k, lines
        self._pitch = count * _SIDE + 1  # so that a step's neighbours lie in other banks
        self._shared = k.shared("strip", dtype, _SIDE * self._pitch)
        # Neighbouring lanes copy what lies side by side in memory.
        (line,) = indices.coordinates((total,), "line")
        along = dims.slope(locate(operand, index(line, 0))[1], line) == 1
        self._step, self._line = square if along else square[::-1]
        wanted = (first + self._line + n * _SIDE for n in range(count))
        self._lines = [k.named(dims.minimum(n, total - 1), "line", below=total) for n in wanted]
        self._coming = [k.variable(k.constant(0, dtype)) for _ in range(count)]

    def fetch(self, start: Dim) -> None:
        """Past the depth there are zeros, which change no chain."""
        k, step = self._kernel.k, start + self._step
        for cell in self._coming:
            cell.value = 0
        with self._kernel.provided(self._depth - 1 - step):
            site, step = self._kernel.site(), k.named(step, "step", below=self._depth)
            for cell, line in zip(self._coming, self._lines, strict=True):
                element = site.read(self._operand, self._index(line, step))
                cell.value = element.cast(self._shared.dtype)

    def publish(self) -> None:
        for n, cell in enumerate(self._coming):
            place = self._step * self._pitch + self._line + n * _SIDE
            self._kernel.k.store(self._shared, place, cell.value)

    def factors(self, step: int, line: Dim) -> list[Expr]:
        places = (step * self._pitch + line + n * _SIDE for n in range(len(self._coming)))
        return [self._kernel.k.load(self._shared, place) for place in places]


def build(query: Query) -> Lowering:
    anchor, kernel = query.group.anchor, GroupKernel(query.group, lanes=_SIDE * _SIDE)
    assert anchor is not None and isinstance(anchor.op, ops.Contraction)
    k, product, dtype = kernel.k, _product(query), anchor.op.factor_type(anchor)
    batches, rows, depth = map(dims.product, (product.batch, product.rows, product.depth))
    columns = product.columns
    high, wide = _share(batches, rows, columns)
    number, down, across = k.grid(
        batches, dims.ceil_div(rows, high * _SIDE), dims.ceil_div(columns, wide * _SIDE)
    )
    batch = indices.unflatten(number, product.batch)
    top, first = down * high * _SIDE, across * wide * _SIDE
    y, x = (k.named(n, "place", _SIDE) for n in indices.unflatten(k.lane, (_SIDE, _SIDE)))

    def in_left(row: Dim, step: Dim) -> Index:
        place = indices.unflatten(row, product.rows), indices.unflatten(step, product.depth)
        return product.left(batch, *place)

    def in_right(column: Dim, step: Dim) -> Index:
        return product.right(batch, indices.unflatten(step, product.depth), column)

    left = _Strip(kernel, anchor.inputs[0], dtype, in_left, (top, high, rows), depth, (y, x))
    right = _Strip(kernel, anchor.inputs[1], dtype, in_right, (first, wide, columns), depth, (y, x))
    totals = [k.variable(k.constant(0, anchor.output.dtype)) for _ in range(high * wide)]
    chains = [k.variable(k.constant(0, dtype)) for _ in totals]

    def end_block() -> None:
        for total, chain in zip(totals, chains, strict=True):
            total.value += chain.value.cast(anchor.output.dtype)
            chain.value = 0

    left.fetch(0)
    right.fetch(0)
    with k.loop(0, dims.ceil_div(depth, _SIDE), "turn") as turn:
        left.publish()
        right.publish()
        k.barrier()
        done = (turn + 1) * _SIDE
        if not dims.at_most(depth, _SIDE):
            left.fetch(done)
            right.fetch(done)
        for step in range(_SIDE):
            pairs = itertools.product(left.factors(step, y), right.factors(step, x))
            for chain, (a, b) in zip(chains, pairs, strict=True):
                chain.value = multiply_add(a, b, chain.value)
        k.barrier()
        if not dims.at_most(depth, CONTRACTION_BLOCK):
            with kernel.provided(-(done % CONTRACTION_BLOCK)):
                end_block()
    end_block()
    # From memory, one copy of the epilogue serves them all.
    results = k.local("results", anchor.output.dtype, len(totals))
    for n, total in enumerate(totals):
        k.store(results, n, total.value)
    with k.loop(0, high, "down") as i, k.loop(0, wide, "across") as j:
        row, column = top + y + i * _SIDE, first + x + j * _SIDE
        with kernel.provided(rows - 1 - row), kernel.provided(columns - 1 - column):
            place = indices.unflatten(k.named(row, "row", below=rows), product.rows)
            index = product.result(batch, place, k.named(column, "column", below=columns))
            kernel.site().finish(index, k.load(results, i * wide + j))
    return kernel.finish()
