"""Operators on the matrices that lie along the last two axes."""

from __future__ import annotations

from trivet import ops
from trivet.frontends.onnx.operators.indexing import gather_elements, positions_along
from trivet.frontends.onnx.operators.sorting import position_of
from trivet.frontends.onnx.registry import operator
from trivet.frontends.onnx.tensors import dtype_of
from trivet.ir import dtypes
from trivet.ir.builder import current
from trivet.ir.graph import InvalidNode, Value


@operator("Trilu")
def triangle(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    diagonals, limit = _diagonals(x), 0 if k is None else ops.reshape(k, ())
    kept = ops.less_equal(limit, diagonals) if upper else ops.less_equal(diagonals, limit)
    return ops.select(kept, x, 0)


@operator("EyeLike")
def eye_like(x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    if x.rank != 2:
        raise InvalidNode(f"its input is {x.type}, but must have 2 axes")
    return ops.convert(ops.equal(_diagonals(x), k), x.dtype if dtype is None else dtype_of(dtype))


@operator("Det")
def determinant(x: Value) -> Value:
    """The product of the pivots of Gaussian elimination, each the largest left in its column."""
    _check_matrices(x)
    current().require(x.shape[-1], "==", x.shape[-2], "the number of columns")
    batch, size, wide = x.shape[:-2], current().resolve(x.shape[-1]), x.dtype.computed
    rows = positions_along((*batch, size, 1), len(batch))

    def eliminate(step: Value, matrix: Value, product: Value) -> list[Value]:
        here = ops.reshape(step, (1,))
        candidates = ops.absolute(ops.take(matrix, here, -1))
        best = position_of(ops.select(ops.less(rows, step), -1, candidates), ops.MAX, -2, keep=True)
        pivot_row = gather_elements(matrix, ops.broadcast_to(best, (*batch, 1, size)), axis=-2)
        pivot = ops.take(pivot_row, here, -1)
        # The rows up to this one are never read again, so half of the swap is enough.
        matrix = ops.select(ops.equal(rows, best), ops.take(matrix, here, -2), matrix)
        factors = ops.take(matrix, here, -1) / ops.select(ops.equal(pivot, 0), 1, pivot)
        product *= ops.select(ops.equal(best, step), pivot, -pivot)
        more = ops.less(step + 1, current().dims(size))
        return [more, step + 1, matrix - factors * pivot_row, product]

    if size == 0:
        return ops.full(batch, 1, x.dtype)
    start = ops.constant(0, dtypes.i64), ops.convert(x, wide), ops.full((*batch, 1, 1), 1, wide)
    _, _, product = ops.while_loop(ops.less(0, current().dims(size)), eliminate, *start)
    return ops.convert(ops.reshape(product, batch), x.dtype)


def _diagonals(x: Value) -> Value:
    """How far above the main diagonal each element lies."""
    _check_matrices(x)
    return positions_along(x.shape, x.rank - 1) - positions_along(x.shape, x.rank - 2)


def _check_matrices(x: Value) -> None:
    if x.rank < 2:
        raise InvalidNode(f"its input is {x.type}, but must have at least 2 axes")
