"""Integer contractions are exact on every machine, where a sum in f32 would not be."""

import numpy as np
import pytest
from support.programs import MACHINES, plan
from support.sketch import Sketch

from trivet import ops
from trivet.ir.dtypes import f32
from trivet.ops.contractions import integer_conv, integer_dot
from trivet.targets import reference


def large(*shape):
    return np.random.default_rng(shape).integers(250, 256, shape)


def assert_gives(wanted, contract, left, right, constant):
    with Sketch() as s:
        x = s.tensor(f32, left.shape)
        w = ops.constant(right, f32) if constant else s.tensor(f32, right.shape)
        module = s.module(contract(x, w))
    inputs = [operand.astype(np.float32) for operand in (left, right)[: 2 - constant]]
    for (found,) in (
        reference.evaluate(module, inputs),
        *(plan(module, machine).run(inputs) for machine in MACHINES),
    ):
        np.testing.assert_array_equal(found, wanted.astype(np.int32), strict=True)


@pytest.mark.parametrize(
    ("depth", "columns", "constant"), [(0, 3, True), (256, 17, False), (777, 65, True)]
)
def test_matrix_products_are_exact(depth, columns, constant):
    left, right = large(7, depth), large(depth, columns) * (-1) ** np.arange(columns)
    assert_gives(left @ right, integer_dot, left, right, constant)


def test_sums_wrap():
    left, right = large(1, 40_000), large(40_000, 2)
    assert (left @ right).min() > 2**31
    assert_gives(left @ right, integer_dot, left, right, constant=True)


@pytest.mark.parametrize("groups", [1, 18])
def test_convolutions_are_exact(groups):
    x, w = large(1, 303, 18), -large(301, 18 // groups, 18)
    wanted = ops.conv.evaluate(x, w, strides=[1], dilations=[1], groups=groups)
    assert_gives(wanted, lambda x, w: integer_conv(x, w, [1], [1], groups), x, w, constant=True)
