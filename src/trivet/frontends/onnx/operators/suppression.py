"""Non-maximum suppression, for all images and classes at once."""

from __future__ import annotations

from collections.abc import Sequence

from trivet import ops
from trivet.frontends.onnx.operators.indexing import gather_elements, positions_along
from trivet.frontends.onnx.operators.shapes import non_zero
from trivet.frontends.onnx.registry import operator
from trivet.ir import dtypes
from trivet.ir.builder import current
from trivet.ir.graph import InvalidNode, Value
from trivet.ops.contract import check_shape


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    if scores.rank != 3:
        raise InvalidNode(f"its scores are {scores.type}, but must have 3 axes")
    check_shape(boxes.shape, (scores.shape[0], scores.shape[2], 4), "the boxes")
    most, iou_threshold, score_threshold = map(_scalar, (most, iou_threshold, score_threshold))
    if most is None:
        return ops.full((0, 3), 0, dtypes.i64)
    order, candidates = _ranked(scores, score_threshold)
    edges = [ops.gather(edge, [order], [0, None]) for edge in _edges(boxes, center_point_box)]
    found = non_zero(_survivors(edges, candidates, most, iou_threshold or 0))
    image, kind, rank = (ops.narrow(found, 0, axis, 1) for axis in range(3))
    box = ops.gather(order, [image, kind, rank], [None] * 3)
    return ops.transpose(ops.concat([image, kind, box], 0), (1, 0))


def _scalar(given: Value | None) -> Value | None:
    return None if given is None or given.type.count == 0 else ops.reshape(given, ())


def _ranked(scores: Value, threshold: Value | None) -> tuple[Value, Value]:
    """Each class's boxes by score, as far as any class has candidates, and which of them are."""
    if threshold is None:
        return ops.argsort(scores, 2, descending=True), ops.full(scores.shape, True, dtypes.boolean)
    passes = ops.less(threshold, scores)
    counts = ops.reduce(ops.convert(passes, dtypes.i64), ops.SUM, [2], keep=True)
    longest = ops.bind(ops.maximum(ops.reduce(counts, ops.MAX, range(3)), 0), high=scores.shape[2])
    order = ops.argsort(ops.select(passes, scores, scores.dtype.lowest), 2, True, longest)
    return order, ops.less(positions_along(order.shape, 2), counts)


def _edges(boxes: Value, centred: int) -> list[Value]:
    """The low edge of each box along both axes, and then the high one."""
    a, b, c, d = (ops.take(boxes, ops.constant(i, dtypes.i64), 2) for i in range(4))
    if centred:
        return [a - c / 2, b - d / 2, a + c / 2, b + d / 2]
    return [ops.minimum(a, c), ops.minimum(b, d), ops.maximum(a, c), ops.maximum(b, d)]


def _survivors(
    edges: Sequence[Value], candidates: Value, most: Value, threshold: Value | float
) -> Value:
    """Each turn accepts the next box of every class, and drops the later ones that overlap it."""
    ranks = ops.convert(positions_along(candidates.shape, 2), dtypes.i32)
    end = ops.convert(current().dims(candidates.shape[2]), dtypes.i32)

    def first(marked: Value) -> Value:
        return ops.reduce(ops.select(marked, ranks, end), ops.MIN, [2], keep=True)

    def goes_on(turn: Value, head: Value) -> Value:
        some = ops.reduce(ops.less(head, end), ops.MAX, range(3))
        return ops.bit_and(some, ops.less(turn, most))

    def accept(turn: Value, head: Value, alive: Value) -> list[Value]:
        accepted = [gather_elements(edge, ops.minimum(head, end - 1), axis=2) for edge in edges]
        later = ops.less(head, ranks)
        dropped = ops.bit_and(later, _overlap(accepted, edges, threshold))
        alive = ops.bit_and(alive, ops.bit_not(dropped))
        head = first(ops.bit_and(alive, later))
        return [goes_on(turn + 1, head), turn + 1, head, alive]

    zero, head = ops.constant(0, dtypes.i64), first(candidates)
    _, head, alive = ops.while_loop(goes_on(zero, head), accept, zero, head, candidates)
    return ops.bit_and(alive, ops.less(ranks, head))


def _overlap(a: Sequence[Value], b: Sequence[Value], threshold: Value | float) -> Value:
    """Whether the intersection of two boxes over their union is above the threshold."""
    height, width = (
        ops.maximum(ops.minimum(a[i + 2], b[i + 2]) - ops.maximum(a[i], b[i]), 0) for i in range(2)
    )
    first, second = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    shared = height * width
    return ops.less(threshold, shared / (first + second - shared))
