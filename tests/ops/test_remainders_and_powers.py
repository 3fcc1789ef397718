"""Remainders and whole powers are exact, however far apart their operands are."""

import numpy as np
import pytest
from support.oracles import assert_same_bits
from support.programs import MACHINES, plan
from support.sketch import Sketch

from trivet import ops

each_machine = pytest.mark.parametrize("machine", ["generic", *MACHINES])


def computed(op, x, y, machine):
    with Sketch() as s:
        module = s.module(op(s.given(x), s.given(y)))
    return plan(module, machine).run([x, y])[0]


@each_machine
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_remainders_equal_numpys(dtype, machine):
    rng, info, count = np.random.default_rng(0), np.finfo(dtype), 20_003
    x, y = np.frombuffer(rng.bytes(2 * count * info.dtype.itemsize), dtype).reshape(2, -1).copy()
    y[:500] = rng.integers(1, 1000, 500) * info.smallest_subnormal
    y[500:1000] = 0.1
    x[500:1000] = np.nextafter(y[500:1000] * rng.integers(1, 9999, 500).astype(dtype), 0)
    with np.errstate(all="ignore"):
        assert_same_bits(computed(ops.remainder, x, y, machine), np.fmod(x, y))
        assert_same_bits(computed(ops.modulo, x, y, machine), np.mod(x, y))


@each_machine
def test_integer_powers_wrap(machine):
    rng = np.random.default_rng(0)
    x, y = rng.integers(-99, 99, 500), rng.integers(0, 2**63, 500) >> rng.integers(0, 63, 500)
    expected = [pow(a, b, 2**64) for a, b in zip(x.tolist(), y.tolist(), strict=True)]
    assert computed(ops.integer_power, x, y, machine).view(np.uint64).tolist() == expected


def test_negative_powers_are_truncated():
    x, y = np.array([1, -1, -1, 2, -2, 0]), np.array([-5, -5, -4, -1, -3, -1])
    assert computed(ops.integer_power, x, y, "generic").tolist() == [1, -1, 1, 0, 0, 0]
