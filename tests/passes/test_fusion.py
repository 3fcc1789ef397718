"""What shares a kernel, and what does not."""

import numpy as np
import pytest
from support.oracles import assert_right
from support.programs import plan
from support.sketch import Sketch

from trivet import ops, passes
from trivet.ir.dtypes import f32


def groups(function):
    """The ops of each group, broadcasts aside."""
    with Sketch() as s:
        module = passes.run(s.module(function(s.tensor(f32, (6, 6)))), "fused")
    bodies = (node["body"].nodes for node in module.graph.nodes)
    return [" ".join(node.op.name for node in body if not node.op.expands) for body in bodies]


def heads_joined(x):
    heads = ops.reshape(x, (2, 3, 6))
    return ops.reshape(ops.transpose(ops.dot(heads, x) + 1, [1, 0, 2]), (3, 12))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: ops.maximum(ops.dot(x, x) + 1, 0) + x, ["dot add maximum add"]),
        (heads_joined, ["reshape dot add transpose reshape"]),
        (lambda x: ops.dot(x, ops.transpose(x, [1, 0])), ["transpose dot"]),
        (lambda x: ops.softmax(x + x) * x, ["add softmax multiply"]),
        (lambda x: ops.dot(ops.exp(x), x), ["exp", "dot"]),
        (lambda x: ops.softmax(ops.dot(x, x) + x), ["dot add", "softmax"]),
        (lambda x: ops.transpose(ops.dot(x, x), [1, 0]), ["dot", "transpose"]),
        (
            lambda x: ops.softmax(ops.reshape(ops.transpose(x, [1, 0]), (2, 18))),
            ["transpose", "reshape softmax"],
        ),
        (lambda x: -ops.broadcast(ops.exp(x), (9, 6, 6), [1, 2]), ["exp", "negate"]),
    ],
)
def test_prologues_and_epilogues_fuse_unless_work_would_be_repeated(function, expected):
    assert groups(function) == expected


def convolved(x, groups=1):
    padded = ops.pad(ops.reshape(x, (1, *x.shape)), [0, 1, 0], [0, 1, 0])
    w = ops.constant(np.ones((3, x.shape[-1] // groups, 6)), f32)
    return ops.conv(padded, w, [1], [1], groups)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (convolved, ["reshape pad conv"]),
        (lambda x: convolved(ops.concat([x, x], 1)), ["concat reshape pad conv"]),
        (lambda x: convolved(ops.maximum(x, 0)), ["maximum reshape pad conv"]),
        (lambda x: convolved(ops.maximum(x, 0), groups=6), ["maximum", "reshape pad conv"]),
        (lambda x: convolved(ops.exp(x)), ["exp", "reshape pad conv"]),
        (lambda x: convolved(ops.dot(x, x) + 1), ["dot add", "reshape pad conv"]),
        (lambda x: convolved(-x) + -x, ["negate", "reshape pad conv add"]),
        (lambda x: convolved(ops.transpose(x, [1, 0])), ["transpose reshape", "pad conv"]),
    ],
)
def test_a_convolution_takes_in_padding_joins_and_light_arithmetic(function, expected):
    assert groups(function) == expected


def test_equal_groups_share_a_kernel_wherever_their_broadcasts_were_first_made():
    with Sketch() as s:
        x = s.tensor(f32, (s.free(), 4))
        for _ in range(3):
            x = ops.dot(x, s.weights(f32, (4, 4))) * 0.5 + s.weights(f32, (4,))
        assert len(plan(s.module(x)).layout.kernels) == 1


@pytest.mark.parametrize(
    "link", [lambda x: x + 1, lambda x: ops.slice(x, [2], [3], [-1])], ids=["add", "reverse"]
)
def test_nothing_recurses_along_a_long_chain(link):
    with Sketch() as s:
        x = s.tensor(f32, (3,))
        for _ in range(5000):
            x = link(x)
        module = s.module(x)
    inputs = s.call().inputs
    assert_right(module, inputs, plan(module, stages=passes.STAGES).run(inputs))
