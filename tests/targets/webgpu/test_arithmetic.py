"""Each op of a kernel means on WebGPU what it does in the interpreter, whatever `fma` does."""

import numpy as np
import pytest
from kir.test_elementary import CASES, arguments
from support import data
from support.oracles import assert_close, assert_same_bits
from support.webgpu import launch

from trivet.ir import dtypes
from trivet.ir.dtypes import f32, f64
from trivet.kir import elementary, semantics
from trivet.kir.builder import KernelBuilder
from trivet.kir.nodes import Access

LANES = 8


def mapped(device, function, *operands):
    """The results of `function(k, *elements)`, for each place in the operands."""
    k, count = KernelBuilder("mapped", lanes=LANES), operands[0].size
    (group,) = k.grid(-(-count // LANES))
    place, operands = group * LANES + k.lane, [np.resize(x, count + LANES) for x in operands]
    dtype = dtypes.from_numpy(operands[0].dtype)
    values = function(
        k, *(k.load(k.buffer("x", dtype, x.size, Access.READ), place) for x in operands)
    )
    for y in values:
        k.store(k.buffer("y", y.dtype, count + LANES, Access.WRITE), place, y)
    blanks = [np.zeros(count + LANES, y.dtype.numpy) for y in values]
    return [y[:count] for y in launch(device, k.finish(), *operands, *blanks)[len(operands) :]]


@pytest.mark.parametrize("dtype", data.in_order(semantics.ANY), ids=str)
def test_ops_and_casts_follow_their_definitions_at_the_edges(device, dtype):
    types = data.in_order(semantics.ANY - (set() if device.dialect.doubles else {f64}))
    if dtype not in types or (dtype.is_float and "llvmpipe" not in device.name):
        pytest.skip("WGSL promises neither f64 nor the edges of floats")
    a, b = data.combinations(dtype, 2)
    c = np.roll(a, 7)
    taken = {op: rule for op, rule in semantics.OPS.items() if dtype in rule.accepts}
    found = mapped(
        device,
        lambda k, *xs: (
            [k.apply(op, *xs[: rule.arity]) for op, rule in taken.items()]
            + [xs[0].cast(x) for x in types]
        ),
        *(a, b, c),
    )
    cases = [(op, [a, b, c][: rule.arity], dtype) for op, rule in taken.items()]
    for y, case in zip(found, cases + [("cast", [a], x) for x in types], strict=True):
        expected = semantics.evaluate(*case)
        if case[0] == "fma" and dtype is f64:  # a subnormal product is rounded before it is added
            assert_close(y, expected, abs(np.spacing(np.nan_to_num(expected) / 2)) * 2)
        else:
            assert_same_bits(y, expected, f"{case[0]} to {case[2]}")


@pytest.mark.parametrize("lesser", [False, True], ids=["as it is", "without f64 or exact division"])
def test_elementary_functions_keep_their_bounds(device, pretend, lesser):
    device = pretend(doubles=False, fuses=False, divides=False) if lesser else device
    names = ["exp", "log", "tanh", "erf", "sin"] + ["expm1", "logistic", "atan"] * (not lesser)
    xs = [arguments(name, np.float32, 8000) for name in names]
    found = mapped(
        device,
        lambda k, *xs: [getattr(elementary, f)(k, x) for f, x in zip(names, xs, strict=True)],
        *xs,
    )
    for name, x, y in zip(names, xs, found, strict=True):
        with np.errstate(all="ignore"):
            expected, tiny = CASES[name].in_float64(x.astype(np.float64)), np.finfo(np.float32).tiny
            judged = (abs(x) >= tiny) & (abs(expected) >= tiny) & (abs(expected) < 1e38)
        ulps = np.spacing(abs(expected[judged]).astype(np.float32))
        assert_close(y[judged], expected[judged], CASES[name].ulps * ulps, name)


def test_the_driver_may_not_reassociate(device):
    x = np.float32([1, 3, 0.1])
    lost, kept = mapped(device, lambda k, x: [(x + 1e9) - 1e9, (x * 2) - (x * 2 + 1e9)], x)
    assert (lost.tolist(), kept.tolist()) == ([0] * 3, [-1e9] * 3)


def test_fma_gives_the_error_of_a_product(device):
    a, b = np.random.default_rng(1).uniform(1, 2, (2, 100)).astype(f32.numpy)
    (errors,) = mapped(device, lambda k, a, b: [k.fma(a, b, -(a * b))], a, b)
    np.testing.assert_array_equal(errors, a.astype(np.float64) * b - a * b)
