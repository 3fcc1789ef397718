"""Non-maximum suppression: a loop over images and classes, around one over accepted boxes."""

from __future__ import annotations

from collections.abc import Sequence

from trivet import ops
from trivet.frontends.onnx.operators.shapes import non_zero
from trivet.frontends.onnx.registry import operator
from trivet.ir import dtypes
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import InvalidNode, Value
from trivet.ops.contract import check_shape

_NO_BOX = -1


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
    images, classes, count = scores.shape
    check_shape(boxes.shape, (images, count, 4), "the boxes")
    most, iou_threshold, score_threshold = map(_scalar, (most, iou_threshold, score_threshold))
    if most is None or 0 in scores.shape:
        return ops.full((0, 3), 0, dtypes.i64)
    size, zero = current().dims, ops.constant(0, dtypes.i64)
    room = ops.bind(ops.clamp(most, 0, size(count)), high=count)
    edges, rows = _edges(boxes, center_point_box), size(images * classes)

    def one_class(row: Value, table: Value) -> list[Value]:
        image, kind = row / size(classes), ops.remainder(row, size(classes))
        ranked = _ranked(ops.take(ops.take(scores, image, 0), kind, 0), score_threshold)
        own = [ops.take(edge, image, 0) for edge in edges]
        accepted = _accepted(own, ranked, room, iou_threshold or 0)
        table = ops.update(table, ops.reshape(accepted, (1, room)), (ops.bind(row), 0))
        return [ops.less(row + 1, rows), row + 1, table]

    empty = ops.full((images * classes, room), _NO_BOX, dtypes.i64)
    _, table = ops.while_loop(ops.less(0, rows), one_class, zero, empty)
    table = ops.reshape(table, (images, classes, room))
    found = non_zero(ops.not_equal(table, _NO_BOX))
    image, kind, slot = (ops.narrow(found, 0, axis, 1) for axis in range(3))
    box = ops.gather(table, [image, kind, slot], [None] * 3)
    return ops.transpose(ops.concat([image, kind, box], 0), (1, 0))


def _scalar(given: Value | None) -> Value | None:
    return None if given is None or given.type.count == 0 else ops.reshape(given, ())


def _edges(boxes: Value, centred: int) -> list[Value]:
    """The low edge of each box along both axes, and then the high one."""
    a, b, c, d = (ops.take(boxes, ops.constant(i, dtypes.i64), 2) for i in range(4))
    if centred:
        return [a - c / 2, b - d / 2, a + c / 2, b + d / 2]
    return [ops.minimum(a, c), ops.minimum(b, d), ops.maximum(a, c), ops.maximum(b, d)]


def _ranked(scores: Value, threshold: Value | None) -> Value:
    """The boxes whose scores are above the threshold, best first."""
    if threshold is None:
        return ops.argsort(scores, 0, descending=True)
    passed = ops.true_positions(ops.less(threshold, scores))
    return ops.take(passed, _ranked(ops.take(scores, passed, 0), None), 0)


def _accepted(edges: Sequence[Value], ranked: Value, room: Dim, threshold: Value | float) -> Value:
    """Each turn accepts the best box that is left, and drops those that overlap it."""
    edges = [ops.take(edge, ranked, 0) for edge in edges]
    ranks, end = ops.iota(ranked.shape[0]), current().dims(ranked.shape[0])

    def goes_on(slot: Value, best: Value) -> Value:
        return ops.bit_and(ops.less(slot, current().dims(room)), ops.less(best, end))

    def accept(slot: Value, best: Value, left: Value, accepted: Value) -> list[Value]:
        accepted = ops.scatter(accepted, ops.take(ranked, best, 0), [slot], [None])
        overlaps = _overlap([ops.take(edge, best, 0) for edge in edges], edges, threshold)
        left = ops.bit_and(left, ops.bit_and(ops.less(best, ranks), ops.bit_not(overlaps)))
        best = ops.reduce(ops.select(left, ranks, end), ops.MIN, [0])
        return [goes_on(slot + 1, best), slot + 1, best, left, accepted]

    zero = ops.constant(0, dtypes.i64)
    start = ops.full(ranked.shape, True, dtypes.boolean), ops.full((room,), _NO_BOX, dtypes.i64)
    return ops.while_loop(goes_on(zero, zero), accept, zero, zero, *start)[-1]


def _overlap(a: Sequence[Value], b: Sequence[Value], threshold: Value | float) -> Value:
    """Whether the intersection of two boxes over their union is above the threshold."""
    height, width = (
        ops.maximum(ops.minimum(a[i + 2], b[i + 2]) - ops.maximum(a[i], b[i]), 0) for i in range(2)
    )
    first, second = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    shared = height * width
    return ops.less(threshold, shared / (first + second - shared))
