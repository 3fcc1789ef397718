"""Kinds of fault that runtimes are prone to, each with an answer worked out by hand."""

import numpy as np
import pytest
from onnx_models import parse
from toy_graphs import TARGETS, assert_outputs, call, ramp

import trivet

pytestmark = pytest.mark.parametrize("target", TARGETS)


def run(target, graph, *inputs):
    return call(trivet.load(parse(graph), target=target), *inputs)


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_a_transpose_before_a_product_is_read_for_its_order(target, order):
    graph = f"(float[3,3] x) => (float y) {{ t = Transpose<perm={order}>(x) y = MatMul(t, x) }}"
    assert_outputs(run(target, graph, ramp(3, 3)), ramp(3, 3).transpose(order) @ ramp(3, 3))


@pytest.mark.parametrize("shape", [[4], [3, 1], [2, 3, 4]])
def test_an_addend_may_be_larger_than_the_product(target, shape):
    graph = f"""(float[3,2] x, float{shape} c) => (float y) <float[2,1] w = {{1, 10}}> {{
        p = MatMul(x, w) y = Add(p, c) }}"""
    expected = np.float32([[21], [43], [65]]) + ramp(*shape)
    assert_outputs(run(target, graph, ramp(3, 2), ramp(*shape)), expected)


@pytest.mark.parametrize(
    ("code", "expected"),
    [(10, [0, 4100, -np.inf]), (16, [2**-30, 4096, -70144]), (6, [0, 4099, -70000])],
)
def test_a_cast_there_and_back_loses_what_it_should(target, code, expected):
    graph = f"(float[3] x) => (float y) {{ narrow = Cast<to={code}>(x) y = Cast<to=1>(narrow) }}"
    assert_outputs(run(target, graph, [2**-30, 4099, -70000]), np.float32(expected))


def test_explicit_padding_takes_part_in_a_maximum_and_a_pools_own_does_not(target):
    graph = """(float[1,1,3] x) => (float y, float z) <int64[6] p = {0,0,1,0,0,1}> {
        padded = Pad(x, p) y = MaxPool<kernel_shape=[2]>(padded)
        z = MaxPool<kernel_shape=[2], pads=[1,1]>(x) }"""
    found = run(target, graph, -ramp(1, 1, 3))
    assert_outputs(found, np.float32([[[0, -1, -2, 0]]]), np.float32([[[-1, -1, -2, -3]]]))


def test_an_average_counts_padding_but_not_the_overhang_of_ceil_mode(target):
    graph = """(float[1,1,5] x) => (float y) { y = AveragePool<kernel_shape=[4], strides=[2],
        pads=[1,1], ceil_mode=1, count_include_pad=1>(x) }"""
    assert_outputs(run(target, graph, ramp(1, 1, 5)), np.float32([[[1.5, 3.5, 3]]]))


def test_a_reduction_over_no_axes_keeps_its_elementwise_part(target):
    graph = """(float[2] x) => (float a, float b, float c) { a = ReduceL1<noop_with_empty_axes=1>(x)
        b = ReduceSumSquare<noop_with_empty_axes=1>(x)
        c = ReduceMean<noop_with_empty_axes=1>(x) }"""
    assert_outputs(run(target, graph, [-3, 2]), *np.float32([[3, 2], [9, 4], [-3, 2]]))


def test_data_is_never_compiled_in(target):
    proto = parse("(float[3] x, int64 i) => (float y) { y = Gather(x, i) }")
    model = trivet.load(proto, target=target)
    assert [call(model, ramp(3), i)[0] for i in (2, 0, -2)] == [3, 1, 2]


def test_integers_stay_exact(target):
    graph = "(int64[2] x) => (int64 y) <int64 d = {10}> { y = Div(x, d) }"
    found = run(target, graph, [2**63 - 1, -(10**18) - 19])
    assert_outputs(found, np.array([922337203685477580, -(10**17) - 1]))


def test_empty_tensors_flow_through(target):
    graph = """(float[n,2] x) => (float total, float product, float joined)
        <int64[1] a = {2}, int64[1] b = {1}> { none = Slice(x, a, b) t = Transpose(none)
        total = ReduceSum<keepdims=0>(none) product = MatMul(t, none)
        joined = Concat<axis=0>(none, x) }"""
    zeros = np.zeros((), np.float32), np.zeros((2, 2), np.float32)
    assert_outputs(run(target, graph, ramp(3, 2)), *zeros, ramp(3, 2))


def test_a_log_probability_near_zero_keeps_its_digits(target):
    graph = "(float[2,3] x) => (float y) { y = LogSoftmax(x) }"
    (found,) = run(target, graph, [[5, -15, -np.inf], [2, 2, 2]])
    expected = [[-np.exp(-20), -20, -np.inf], [-np.log(3)] * 3]
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_gemm_takes_rows_of_any_rank(target):
    for shape in ([3], [2, 3, 4]):
        graph = f"(float{shape} a, float[3,5] b) => (float y) {{ y = Gemm<transA=1>(a, b) }}"
        a, b = ramp(*shape), ramp(3, 5)
        assert_outputs(run(target, graph, a, b), (a.mT if a.ndim > 1 else a) @ b)
