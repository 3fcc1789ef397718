"""Rewrites that a contraction's weights decide."""

import numpy as np
import pytest
from support import data
from support.oracles import assert_same_bits
from support.programs import TUNED, plan
from support.sketch import Sketch

from trivet import ops, passes
from trivet.ir.dtypes import f32, f64, i32
from trivet.ir.graph import TensorType
from trivet.passes import batching
from trivet.targets import reference


def convolution(channels=16, outputs=16, taps=3, stride=1, groups=1, dtype=f32, size=None, top=0):
    with Sketch() as s:
        image = size or (s.free((1, 6, 13)), s.free((1, 7, 12)))
        x = s.tensor(dtype, (s.free((1, 2)), *image, channels * groups))
        w = data.ordinary(s.rng, dtype, (taps, taps, channels, outputs * groups))
        w.flat[0] = top
        margins = [0, taps // 2, taps // 2, 0]
        y = ops.conv(ops.pad(x, margins, margins), ops.constant(w), [stride] * 2, [1, 1], groups)
        return s, s.module(y)


def patch(module):
    """The side of the patches of Winograd's convolution, if that is what the graph now has."""
    (node,) = (n for n in passes.run(module, "recovered").graph.nodes if n.op is not ops.pad)
    return node.inputs[1].shape[0] - 2 if node.op is ops.winograd else None


@pytest.mark.parametrize(
    ("options", "side"),
    [
        ({}, 4),
        ({"size": (2, 2)}, 4),
        ({"channels": 129, "outputs": 128}, 2),
        ({"channels": 513, "outputs": 512}, None),
        ({"channels": 15}, None),
        ({"outputs": 15}, None),
        ({"taps": 5}, None),
        ({"stride": 2}, None),
        ({"groups": 2}, None),
        ({"dtype": f64}, None),
        ({"top": np.inf}, None),
        ({"top": np.nan}, None),
        ({"top": -1e38}, None),
    ],
    ids=str,
)
def test_winograd_is_chosen_by_attributes_and_weights_alone(options, side):
    assert patch(convolution(**options)[1]) == side


@pytest.mark.parametrize(("channels", "bound"), [(64, 4e-6), (160, 1e-6)])
def test_winograd_stays_near_the_exact_convolution(channels, bound):
    s, module = convolution(channels, channels)
    program = plan(module, TUNED[0], passes.STAGES)
    for _ in range(4):
        inputs = s.call().inputs
        (exact,), (found,) = reference.evaluate(module, inputs, wide=True), program.run(inputs)
        assert abs(found - exact).max() <= bound * abs(exact).max()


def test_winograd_keeps_rows_apart():
    with Sketch() as s:
        x = s.input(TensorType(f32, (s.sizes.free_axis("x", 0), 6, 6, 16)))
        module = s.module(ops.conv(x, s.weights(f32, (3, 3, 16, 16)), [1, 1], [1, 1]))
    assert patch(module) == 4
    assert batching.analyse(passes.run(module, "recovered"))[0].form == "packed"


def test_a_subnormal_bias_is_zeroed_only_after_a_contraction():
    with Sketch() as s:
        x = s.given(np.zeros((2, 2), np.float32))
        bias = ops.constant([1e-40, 2.0**-126], f32)
        sums = ops.transpose(ops.dot(x, s.weights(f32, (2, 2))), [1, 0])
        module = s.module(sums + bias, x + bias)
    after, alone = plan(module, stages=passes.STAGES).run(s.call().inputs)
    assert after[0].tolist() == [0, 2.0**-126] and alone[0].tolist() == bias.array.tolist()


def test_weights_that_a_batch_shares_are_packed():
    with Sketch() as s:
        module = s.module(ops.matmul(s.tensor(f32, (s.free(), 2, 5)), s.weights(f32, (1, 5, 3))))
    program, inputs = plan(module, TUNED[0]), s.call().inputs
    assert [list(launch.lowering.packings) for launch in program.launches] == [[1]]
    assert_same_bits(program.run(inputs), plan(module, stages=["fused"]).run(inputs))


def one_hot(numbers, table, by_select=False):
    with Sketch() as s:
        drawn = [-(2**31), -1, 0, 1, 2, 3, 4, 2**31 - 1]
        labels = s.tensor(i32, (s.free(), 8, 1), lambda _, shape, __: np.resize(drawn, shape))
        flags = ops.equal(labels, ops.constant(numbers, i32))
        hot = ops.select(flags, ops.constant(1, f32), 0) if by_select else ops.convert(flags, f32)
        return s, s.module(ops.dot(hot, ops.constant(table, f32)))


@pytest.mark.parametrize(
    ("numbers", "corner", "by_select", "picks"),
    [
        ([0, 1, 2], -0.0, False, True),
        ([1, 2, 3], 5, True, True),
        ([0, 1, 1], 5, False, False),
        ([0, 1, 2], np.inf, False, False),
    ],
)
def test_a_one_hot_product_becomes_a_gather_with_the_same_bits(numbers, corner, by_select, picks):
    s, module = one_hot(numbers, [[corner, -2], [3, -4], [0.5, 6]], by_select)
    after, inputs = passes.run(module, "simplified"), s.call().inputs
    assert any(node.op is ops.gather for node in after.graph.nodes) == picks
    assert_same_bits(plan(after).run(inputs), plan(module, stages=["fused"]).run(inputs))
