"""Each rewrite fires where it should, and not where its precondition fails."""

import math

import pytest
from support.oracles import assert_right
from support.sketch import Sketch

from trivet import ops, passes
from trivet.ir.dtypes import f32
from trivet.ops import broadcast, exp, reshape, transpose
from trivet.targets import reference


def rewritten(stage, function, shape):
    """The ops that a stage leaves, once it is seen to keep the result."""
    with Sketch() as s:
        module = s.module(function(s.tensor(f32, [size or s.free() for size in shape])))
    after, inputs = passes.run(module, stage), s.call().inputs
    assert_right(module, inputs, reference.evaluate(after, inputs))
    return " ".join(node.op.name for node in after.graph.nodes)


def turned(x):
    return transpose(x, [1, 2, 0])


def spread(x):
    return broadcast(x, (5, *x.shape), range(1, x.rank + 1))


def attended(x, bias):
    return ops.attention(x, x, x, ops.full((2, 3, 3), bias, f32))


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x: reshape(reshape(x, (6, 4)), (24,)), "reshape"),
        (lambda x: turned(turned(x)), "transpose"),
        (lambda x: turned(turned(turned(x))), ""),
        (lambda x: spread(spread(x)), "broadcast"),
        (lambda x: transpose(spread(x), [3, 0, 2, 1]), "broadcast"),
        (lambda x: broadcast(x, (1, 2, 3, 4), [1, 2, 3]), "reshape"),
        (lambda x: broadcast(x, (1, 4, 3, 2), [3, 2, 1]), "broadcast"),
        (lambda x: exp(spread(x)), "exp broadcast"),
        (lambda x: exp(reshape(x, (24,))), "exp reshape"),
        (lambda x: reshape(x, (24,)) + ops.constant(range(24), f32), "reshape add"),
        (lambda x: attended(x, 0), "attention"),
        (lambda x: turned(x) + exp(turned(x)), "exp add transpose"),
        (lambda x: ops.concat([turned(x), turned(x)], 0), "concat transpose"),
        (lambda x: ops.pad(turned(x), [1, 0, 0], [0, 2, 0]), "pad transpose"),
        (lambda x: ops.narrow(turned(x), 1, 1, 2), "slice transpose"),
        (lambda x: ops.cumulate(turned(x), ops.SUM, 2), "cumulate transpose"),
        (lambda x: ops.reduce(turned(x), ops.SUM, [0]), "reduce transpose"),
        (lambda x: ops.reduce(turned(x), ops.SUM, [2]), "reduce"),
        (lambda x: transpose(reshape(turned(x), (12, 2)), [1, 0]), "reshape"),
        (lambda x: transpose(reshape(turned(x), (8, 3)), [1, 0]), "transpose reshape transpose"),
        (lambda x: exp(reshape(turned(x), (12, 2))), "exp reshape transpose"),
        (lambda x: reshape(turned(x), (3, 1, 2, 2, 2, 1)), "reshape transpose"),
        (lambda x: reshape(transpose(x, [2, 1, 0]), (4, 6)), "transpose reshape transpose"),
        (lambda x: reshape(transpose(x, [1, 0, 2]), (3, 8)), "transpose reshape"),
        (lambda x: ops.softmax(transpose(x, [1, 0, 2])), "softmax transpose"),
        (lambda x: turned(x) + reshape(x, (3, 4, 2)), "transpose reshape add"),
    ],
)
def test_views_merge_and_move_toward_the_outputs(function, left):
    assert rewritten("simplified", function, (2, 3, 4)) == left


def test_a_convolutional_network_stays_channels_last():
    def layer(x):
        w = ops.constant([[[[0.1, 0.2], [0.3, -0.4]]] * 3] * 3, f32)
        padded = ops.pad(x, [0, 0, 1, 1], [0, 0, 1, 1])
        y = ops.move_axis(ops.conv(ops.move_axis(padded, 1, -1), w, [1, 1], [1, 1]), -1, 1)
        return ops.maximum(y + ops.constant([[[1]], [[2]]], f32), 0)

    def network(x):
        x = layer(x)
        return ops.mean(layer(layer(x) + x), [2, 3])

    left = rewritten("simplified", network, (None, 2, 5, 5)).split()
    assert left.count("conv") == 3
    assert "transpose" not in left[left.index("conv") :]


@pytest.mark.parametrize("composite", [ops.softmax, lambda x: ops.normalize(x, epsilon=1e-5)])
def test_a_composite_along_columns_moves_no_element(composite):
    def along_axis_1(x):
        return ops.move_axis(composite(ops.move_axis(x, 1, -1)), -1, 1)

    assert "transpose" not in rewritten("simplified", along_axis_1, (None, 5, 3, 4))


def test_a_channel_shuffle_keeps_the_channels_last():
    def shuffled(x):
        batch, height, width, _ = x.shape
        halves = reshape(ops.move_axis(x, -1, 1), (batch, 2, 3, height, width))
        mixed = reshape(ops.move_axis(halves, 1, 2), (batch, 6, height, width))
        return ops.move_axis(mixed, 1, -1)

    assert rewritten("simplified", shuffled, (None, 4, None, 6)) == "reshape transpose reshape"


def layer_norm(x, axis=-1):
    centred = x - ops.mean(x, [axis], keep=True)
    return centred / ops.sqrt(ops.mean(ops.power(centred, 2), [axis], keep=True) + 1e-5)


def gelu(x, root=2):
    return x * (ops.erf(x / math.sqrt(root)) + 1) * 0.5


def attention(x, forgiven_as=None):
    scores = ops.matmul(x, ops.move_axis(x, -1, -2)) / 8
    weights = ops.softmax(scores + ops.constant([0, -1, 2, 0], f32))
    if forgiven_as is not None:
        weights = ops.select(ops.is_nan(weights), forgiven_as, weights)
    return ops.matmul(weights, x)


@pytest.mark.parametrize("batch", [1, 4, None])
@pytest.mark.parametrize(
    ("function", "composite", "recovered"),
    [
        (layer_norm, "normalize", True),
        (lambda x: layer_norm(x, axis=1), "normalize", False),
        (gelu, "gelu", True),
        (lambda x: gelu(x, root=2.001), "gelu", False),
        (attention, "attention", True),
        (lambda x: attention(x, forgiven_as=0), "attention", True),
        (lambda x: attention(x, forgiven_as=1), "attention", False),
        (lambda x: ops.power(x, 3), "multiply", True),
        (lambda x: ops.power(x, 4), "multiply", False),
    ],
)
def test_spelled_out_composites_are_recovered(function, composite, recovered, batch):
    assert rewritten("recovered", function, (batch, 4, 4)).endswith(composite) == recovered
