"""Narrow floats widen exactly, and every kind of number narrows with one rounding."""

import bisect
from functools import partial

import numpy as np
import pytest

from trivet.ir import dtypes
from trivet.kir.builder import KernelBuilder
from trivet.kir.interpreter import apply
from trivet.kir.narrow import narrow, rounded, widen
from trivet.kir.nodes import Type

each_format = pytest.mark.parametrize("dtype", [dtypes.f16, dtypes.bf16, dtypes.f8e5m2], ids=str)


@pytest.fixture(autouse=True)
def quiet_casts():
    with np.errstate(all="ignore"):
        yield


def all_bits(dtype):
    return np.arange(2**dtype.bits).astype(dtype.stored.numpy)


def ladder(dtype):
    """The format's values from +0 to infinity, and the points half way between them."""
    values = all_bits(dtype).view(dtype.numpy).astype(np.float64)
    values = values[: np.argmax(np.isinf(values)) + 1]
    steps = np.diff(values[:-1])
    return values, values[:-1] + np.append(steps, steps[-1]) / 2


def nearest(numbers, dtype):
    """Rounds by search, since Python compares integers with floats exactly."""
    values, ties = (array.tolist() for array in ladder(dtype))
    result = []
    for number in numbers.tolist():
        below, above = bisect.bisect_left(ties, abs(number)), bisect.bisect(ties, abs(number))
        result.append(values[above if below % 2 else below])
    return np.copysign(result, numbers.astype(np.float64)).astype(np.float32)


def assert_rounds_once(numbers, dtype):
    expected = nearest(numbers, dtype)
    actual = apply(partial(rounded, dtype=dtype), numbers)
    np.testing.assert_array_equal(actual.view(np.uint32), expected.view(np.uint32))
    stored = expected.astype(dtype.numpy).view(dtype.stored.numpy)
    np.testing.assert_array_equal(apply(partial(narrow, dtype=dtype), numbers), stored, strict=True)


@each_format
def test_every_value_widens_exactly_and_narrows_back(dtype):
    bits = all_bits(dtype)
    expected = bits.view(dtype.numpy).astype(np.float32)
    wide = apply(partial(widen, dtype=dtype), bits)
    np.testing.assert_array_equal(wide, expected, strict=True)
    np.testing.assert_array_equal(apply(partial(narrow, dtype=dtype), wide), bits)


@each_format
@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_floats_round_once_around_every_tie(dtype, source):
    ties = ladder(dtype)[1].astype(source)
    around = np.concatenate([np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf)])
    assert_rounds_once(np.concatenate([around, -around]), dtype)


@each_format
@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_floats_of_any_size_round_once(dtype, source):
    info = np.finfo(source)
    numbers = np.frombuffer(np.random.default_rng(0).bytes(80_000), source)
    edges = np.array([0, info.smallest_subnormal, info.tiny, info.max, np.inf], source)
    assert_rounds_once(np.concatenate([numbers[~np.isnan(numbers)], edges, -edges]), dtype)


@each_format
@pytest.mark.parametrize("source", sorted(dtypes.INTEGER, key=str), ids=str)
def test_integers_round_once_around_every_tie(dtype, source):
    ties = [int(tie) for tie in ladder(dtype)[1] if 1 <= tie <= 2**64]
    around = [sign * (tie + step) for tie in ties for step in (-1, 0, 1) for sign in (-1, 1)]
    inside = [number for number in around if source.lowest <= number <= source.highest]
    assert_rounds_once(np.array([source.lowest, source.highest, *inside], source.numpy), dtype)


@each_format
def test_bools_become_zero_and_one(dtype):
    assert_rounds_once(np.array([False, True]), dtype)


@each_format
@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_nan_stays_nan_whatever_its_payload(dtype, source):
    fraction_bits, unsigned = np.finfo(source).nmant, f"u{np.dtype(source).itemsize}"
    payloads = np.array([1 << i for i in range(fraction_bits)] + [2**fraction_bits - 1], unsigned)
    nans = (np.array([[np.inf], [-np.inf]], source).view(unsigned) | payloads).view(source)
    assert np.isnan(apply(partial(rounded, dtype=dtype), nans)).all()
    assert np.isnan(apply(partial(narrow, dtype=dtype), nans).view(dtype.numpy)).all()


def test_bf16_widens_with_one_shift():
    k = KernelBuilder("widen")
    widen(k, k.fresh(Type(dtypes.u16, 8)), dtypes.bf16)
    assert [statement.op for statement in k.statements()] == ["cast", "shl", "bitcast"]
