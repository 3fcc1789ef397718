"""A node that breaks its contract is refused with the reason."""

import pytest
from support.sketch import Sketch

from trivet import ops
from trivet.ir.dtypes import f32, i32
from trivet.ir.graph import InvalidNode


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda x: x + ops.convert(x, i32), "must have one type"),
        (lambda x: ops.bit_not(x), "not f32"),
        (lambda x: ops.reshape(x, (7,)), "the element count is 6"),
        (lambda x: ops.transpose(x, (0, 0)), "is not an order"),
        (lambda x: ops.narrow(x, 1, 2, 2), "the end of the slice is 4"),
        (lambda x: ops.pad(x, [0, -1], [0, 0]), "padding"),
        (lambda x: ops.concat([x, ops.reshape(x, (6,))], 1), "a part has 1 axes"),
        (lambda x: ops.concat([x, ops.reshape(x, (3, 2))], 1), "axis 0 of a part is 3"),
        (lambda x: ops.dot(x, x), "last axis is 3, but must be 2"),
        (lambda x: ops.reduce(x, ops.SUM, [2]), "no axis 2"),
        (lambda x: ops.reduce_window(x, ops.MAX, [3, 1], [1, 1], [1, 1]), "span of the window"),
        (lambda x: ops.take(x, ops.constant(2), 0), "index 2 is outside"),
        (lambda x: ops.update(x, x, [0, 1]), "the end of the updated block"),
    ],
)
def test_an_invalid_node_is_refused(build, reason):
    with Sketch() as s, pytest.raises(InvalidNode, match=reason):
        build(s.tensor(f32, (2, 3)))
