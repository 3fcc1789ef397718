"""docs/numerics.md, written again in NumPy. The generic providers must give exactly its bits."""

import numpy as np
import pytest
from support import data
from support.oracles import assert_same_bits
from support.programs import TUNED, plan
from support.sketch import Sketch

from trivet import ops, passes
from trivet.ir.dtypes import bf16, boolean, f16, f32, f64, i8, i32, i64, u8
from trivet.kir import elementary, interpreter
from trivet.kir.semantics import fused_multiply_add

NAN, INF, F32 = np.nan, np.inf, np.float32


@pytest.fixture(autouse=True)
def quiet_arithmetic():
    with np.errstate(all="ignore"):
        yield


def row_sum(x):
    totals = np.zeros((*x.shape[:-1], 16), x.dtype)
    for start in range(0, x.shape[-1], 4096):
        lanes, block = np.zeros_like(totals), x[..., start : start + 4096]
        for i in range(block.shape[-1]):
            lanes[..., i % 16] += block[..., i]
        totals += lanes
    for half in (8, 4, 2, 1):
        totals = totals[..., :half] + totals[..., half:]
    return totals


def mean(x):
    return row_sum(x) / F32(x.shape[-1])


def contract(a, b):
    total = np.zeros((*a.shape[:-1], b.shape[-1]), a.dtype)
    for start in range(0, len(b), 256):
        chain = np.zeros_like(total)
        for k in range(start, min(start + 256, len(b))):
            chain = fused_multiply_add(a[..., k, None], b[k], chain)
        total += chain
    return total


def flush(x):
    return np.where(abs(x) < np.finfo(x.dtype).tiny, 0, x)


def exponentials(x):
    return flush(interpreter.apply(elementary.exp, x - x.max(-1, keepdims=True)))


def compute(function, *arrays, machine="generic"):
    with Sketch() as s:
        module = s.module(function(*map(s.given, arrays)))
    return plan(passes.run(module, "recovered"), machine).run(s.call().inputs)[0]


def normal(*shape, dtype=f32):
    return data.ordinary(np.random.default_rng(shape), dtype, shape)


@pytest.mark.parametrize("dtype", [f32, f64, f16, bf16])
def test_a_sum_takes_lanes_and_blocks_and_rounds_once(dtype):
    with Sketch() as s:
        length = s.free()
        program = plan(s.module(ops.reduce(s.tensor(dtype, (3, length)), ops.SUM, [1])))
    for count in (1, 2, 15, 16, 17, 33, *data.SUM_EDGES):
        inputs = s.call(sizes={length: count}).inputs
        expected = row_sum(inputs[-1].astype(dtype.computed.numpy))[:, 0].astype(dtype.numpy)
        assert_same_bits(program.run(inputs), [expected])


@pytest.mark.parametrize("shape", [(5, 7, 13), (40, 3, 19)])
def test_a_mean_takes_its_last_axis_first_and_divides_each_sum(shape):
    x = normal(*shape)
    assert_same_bits(compute(lambda x: ops.mean(x, [0, 2]), x), mean(mean(x)[..., 0].T)[:, 0])


@pytest.mark.parametrize(("dtype", "depth"), [(f32, 255), (f32, 257), (f64, 521), (f16, 800)])
def test_a_product_takes_chains_of_256(dtype, depth):
    a, b = normal(3, depth, dtype=dtype), normal(depth, 4, dtype=dtype)
    expected = contract(*(x.astype(dtype.computed.numpy) for x in (a, b))).astype(dtype.numpy)
    found = compute(lambda a, b, bias: ops.dot(a, b) + bias, a, b, b[0])
    assert_same_bits(found, expected + b[0])


def test_a_convolution_takes_taps_then_channels_with_padding_in_its_place():
    x, w, margins = normal(1, 4, 5, 37), normal(3, 3, 37, 2), [0, 1, 1, 0]
    padded = np.pad(x, list(zip(margins, margins, strict=True)))
    patches = np.concatenate([padded[:, i : i + 4, j : j + 5] for i, j in np.ndindex(3, 3)], -1)
    found = compute(lambda x, w: ops.conv(ops.pad(x, margins, margins), w, [1, 1], [1, 1]), x, w)
    assert_same_bits(found, contract(patches, w.reshape(-1, 2)))


def test_a_window_adds_its_taps_in_row_major_order():
    x = normal(9, 9)
    found = compute(lambda x: ops.reduce_window(x, ops.SUM, [5, 5], [1, 1], [1, 1]), x)
    assert_same_bits(found, sum(x[i : i + 5, j : j + 5] for i, j in np.ndindex(5, 5)))


def test_softmax_flushes_before_and_after_it_divides():
    x = normal(4, 300)
    x[:, :100] -= np.linspace(75, 105, 100, dtype=F32)
    e = exponentials(x)
    assert_same_bits(compute(ops.softmax, x), flush(e * (1 / row_sum(e))))


def test_layer_norm_multiplies_by_a_reciprocal():
    x = normal(4, 77)
    d = x - mean(x)
    expected = d * (1 / np.sqrt(mean(d * d) + F32(1e-5)))
    assert_same_bits(compute(lambda x: ops.normalize(x, epsilon=1e-5), x), expected)


def test_gelu_halves_first():
    x = np.concatenate([normal(200), data.edges(f32)])
    gate = interpreter.apply(elementary.erf, x * F32(1 / np.sqrt(2))) + 1
    assert_same_bits(compute(ops.gelu, x), (x * F32(0.5)) * gate)


@pytest.mark.parametrize("forgives", [False, True])
def test_attention_divides_last_and_a_masked_row_is_nan_unless_forgiven(forgives):
    q, k, v, bias = normal(4, 9), normal(300, 9), normal(300, 5), normal(4, 300)
    bias[2] = -INF
    e = exponentials(contract(q, k.T) * F32(0.3) + bias)
    expected = contract(e, v) * (1 / row_sum(e))
    expected[2] = 0 if forgives else NAN
    found = compute(lambda *xs: ops.attention(*xs, scale=0.3, forgives=forgives), q, k, v, bias)
    assert_same_bits(found, expected)


@pytest.mark.parametrize("machine", ["generic", *TUNED])
def test_trailing_zeros_and_masked_keys_change_no_bit(machine):
    with Sketch() as s:
        n = s.free()
        x, k, bias = s.tensor(f32, (n,)), s.tensor(f32, (n, 4)), s.tensor(f32, (n,))
        mixed = ops.attention(s.weights(f32, (3, 4)), k, k, ops.broadcast(bias, (3, n), [1]))
        module = s.module(ops.reduce(x, ops.SUM, [0]), ops.dot(x, k), mixed)
    program = plan(module, machine)
    for count, more in [(1, 1), (13, 4), (250, 300), (4090, 17)]:
        long = _, x, _, bias = s.call(sizes={n: count + more}).inputs
        x[count:], bias[count:] = 0, -INF
        assert_same_bits(program.run(long), program.run([part[:count] for part in long]))


@pytest.mark.parametrize("machine", ["generic", *TUNED])
def test_a_total_is_never_negative_zero(machine):
    x = np.full((16, 16), -1e-30, F32)
    total = compute(lambda x: ops.reduce(x * 0, ops.SUM, [1]), x, machine=machine)
    product = compute(lambda x: ops.dot(x, -x), x, machine=machine)
    assert total.tobytes() + product.tobytes() == bytes(4 * 17 * 16)


@pytest.mark.parametrize("batch", [1, 3000, None])
@pytest.mark.parametrize("dtype", [f32, bf16], ids=str)
def test_subnormal_weights_are_zeroed_at_any_batch_size(dtype, batch):
    w = ops.constant([[[1e-39, 0], [-1e-45, 2.0**-126]]], dtype)
    with Sketch() as s:
        x = s.tensor(dtype, (batch or s.free(), 1, 2), lambda _, shape, __: np.ones(shape))
        module = passes.run(s.module(ops.matmul(x, w)), "recovered")
    assert plan(module).run(s.call().inputs)[0][0].tolist() == [[0, 2.0**-126]]


def test_subnormal_activations_are_kept():
    x = np.array([[1e-40]], F32)
    assert_same_bits(compute(lambda x: ops.dot(x, ops.constant([[1]], f32)), x), x)


@pytest.mark.parametrize(
    ("op", "dtype", "a", "b", "expected"),
    [
        (ops.add, i8, [127, -128], [1, -1], [-128, 127]),
        (ops.divide, i32, [-(2**31), -7, 7, 5], [-1, 2, -2, 0], [-(2**31), -3, -3, 0]),
        (ops.remainder, i32, [-(2**31), -7, 7, 5], [-1, 2, -2, 0], [0, -1, 1, 0]),
        (ops.shift_left, i8, [1, 1, 1], [7, 8, -1], [-128, 0, 0]),
        (ops.shift_right, i8, [-5, -5, 5, 5], [8, -1, 8, -1], [-1, -1, 0, 0]),
        (ops.shift_right, u8, [200, 200], [7, 8], [1, 0]),
        (ops.minimum, f32, [NAN, 1, 0.0, -0.0], [1, NAN, -0.0, 0.0], [NAN, NAN, -0.0, -0.0]),
        (ops.maximum, f32, [NAN, 1, 0.0, -0.0], [1, NAN, -0.0, 0.0], [NAN, NAN, 0.0, 0.0]),
        (lambda a, b: a + b + b, f16, [2048], [1], [2048]),
    ],
)
def test_edges_of_arithmetic(op, dtype, a, b, expected):
    a, b, expected = (np.array(x, dtype.numpy) for x in (a, b, expected))
    assert_same_bits(compute(op, a, b), expected)


@pytest.mark.parametrize(
    ("source", "target", "x", "expected"),
    [
        (f32, i8, [-1.9, 1.9, 300, -INF, NAN], [-1, 1, 127, -128, 0]),
        (f64, u8, [-1.9, 255.9, 1e300], [0, 255, 255]),
        (i32, i8, [128, -129], [-128, 127]),
        (i32, f16, [2049, 2051, 65520], [2048, 2052, INF]),
        (f64, bf16, [1 + 2.0**-8 + 2.0**-40], [1 + 2.0**-7]),
        (i64, bf16, [2**62 + 2**54 + 1], [2.0**62 + 2.0**55]),
        (f32, boolean, [NAN, -0.0, 1e-45], [True, False, True]),
    ],
)
def test_edges_of_conversion(source, target, x, expected):
    found = compute(lambda x: ops.convert(x, target), np.array(x, source.numpy))
    assert_same_bits(found, np.array(expected, target.numpy))
