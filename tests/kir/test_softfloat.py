"""The software replacements give the bits of the instructions that they replace."""

import itertools

import numpy as np
import pytest

from trivet.ir import dtypes
from trivet.kir import semantics, softfloat
from trivet.kir.builder import KernelBuilder
from trivet.kir.interpreter import apply
from trivet.kir.nodes import Type

COUNT = 20_000

each_float = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@pytest.fixture(autouse=True)
def quiet_overflow():
    with np.errstate(all="ignore"):
        yield


def assert_same_bits_as_op(op, *operands):
    expected = semantics.evaluate(op, list(operands), dtypes.from_numpy(operands[0].dtype))
    actual = apply(softfloat.REPLACEMENTS[op], *operands)
    same = (actual == expected) & (np.signbit(actual) == np.signbit(expected))
    wrong = ~(same | (np.isnan(actual) & np.isnan(expected)))
    assert actual.dtype == expected.dtype
    assert not wrong.any(), [float(x[wrong][0]).hex() for x in (*operands, actual, expected)]


def edges(dtype):
    info = np.finfo(dtype)
    positive = [0, info.smallest_subnormal, info.tiny - info.smallest_subnormal, info.tiny]
    positive += [info.eps, 0.5 - info.eps / 4, 0.5, 1 - info.eps / 2, 1, 1 + info.eps, 1.5, 2, 2.5]
    positive += [np.sqrt(info.tiny), np.sqrt(info.max), info.max / 2, info.max, np.inf, np.nan]
    return np.array(positive + [-x for x in positive], dtype)


def any_bits(rng, dtype):
    return np.frombuffer(rng.bytes(COUNT * np.dtype(dtype).itemsize), dtype)


def patterned(rng, dtype, exponents):
    """Significands of a few long runs of ones and zeros, which make ties and long carries."""
    fraction_bits = np.finfo(dtype).nmant
    runs = (1 << rng.integers(0, fraction_bits + 1, (4, COUNT))) - 1
    runs[2:] *= rng.integers(0, 2, COUNT)
    digits = np.bitwise_xor.reduce(runs) | 1 << fraction_bits
    signed = (digits * rng.choice([-1, 1], COUNT)).astype(dtype)
    return np.ldexp(signed, exponents - fraction_bits)


@each_float
@pytest.mark.parametrize("op", ["floor", "ceil", "trunc", "round"])
def test_rounding_to_whole_numbers(op, dtype):
    rng = np.random.default_rng(0)
    near_whole = patterned(rng, dtype, rng.integers(-3, np.finfo(dtype).nmant + 3, COUNT))
    assert_same_bits_as_op(op, np.concatenate([edges(dtype), any_bits(rng, dtype), near_whole]))


@each_float
def test_fma_of_every_triple_of_edges(dtype):
    assert_same_bits_as_op("fma", *np.array(list(itertools.product(edges(dtype), repeat=3))).T)


@each_float
def test_fma_of_any_bits(dtype):
    rng = np.random.default_rng(1)
    assert_same_bits_as_op("fma", *(any_bits(rng, dtype) for _ in range(3)))


@each_float
@pytest.mark.parametrize("region", ["underflow", "middle", "overflow"])
def test_fma_rounds_once_at_every_alignment(dtype, region):
    rng, info = np.random.default_rng(2), np.finfo(dtype)
    low, high = {
        "underflow": (info.minexp - info.nmant - 3, info.minexp + 3),
        "middle": (-3, 3),
        "overflow": (info.maxexp - 3, info.maxexp + 2),
    }[region]
    exponents = rng.integers(low, high, COUNT)
    share = exponents // 2 + rng.integers(-info.maxexp // 2, info.maxexp // 2, COUNT)
    gap = rng.integers(-3 * info.nmant, 3 * info.nmant, COUNT)
    operands = (patterned(rng, dtype, e) for e in (share, exponents - share, exponents + gap))
    assert_same_bits_as_op("fma", *operands)


@each_float
def test_fma_keeps_what_cancellation_leaves(dtype):
    rng, info = np.random.default_rng(3), np.finfo(dtype)
    a = patterned(rng, dtype, rng.integers(-2, 2, COUNT))
    for b in (
        any_bits(rng, dtype),
        patterned(rng, dtype, info.minexp + rng.integers(-9, 99, COUNT)),
    ):
        c = -(a * b) * (1 + info.eps * rng.integers(-2, 3, COUNT).astype(dtype))
        assert_same_bits_as_op("fma", a, b, c)


@pytest.mark.parametrize("dtype", [dtypes.f32, dtypes.f64], ids=str)
@pytest.mark.parametrize("op", softfloat.REPLACEMENTS)
def test_a_replacement_needs_no_replacement_itself(op, dtype):
    k, vector = KernelBuilder("replacement"), Type(dtype, 4)
    operands = [k.fresh(vector) for _ in range(semantics.OPS[op].arity)]
    assert softfloat.REPLACEMENTS[op](k, *operands).type == vector
    assert not {statement.op for statement in k.statements()} & softfloat.REPLACEMENTS.keys()
