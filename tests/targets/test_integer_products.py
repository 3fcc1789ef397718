"""Integer contractions are exact on every machine, where a sum in f32 would not be."""

import numpy as np
import pytest
from support.graphs import sliding
from support.oracles import assert_programs_give
from support.programs import DOTTED, MACHINES, TUNED, plan
from support.sketch import Sketch
from support.sweep import seeds

from trivet import ops, passes
from trivet.ir.dtypes import f32, i8, u8
from trivet.ops.contractions import integer_dot
from trivet.ops.convolutions import integer_conv
from trivet.targets import reference
from trivet.targets.cpu.isas import ISAS
from trivet.targets.cpu.llvm.backend import assembly
from trivet.targets.cpu.llvm.emitter import emit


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


WEIGHTS = {  # the least and the greatest, which decide the instruction and the zero points
    "small": (-64, 64),
    "just_too_large": (-65, 65),
    "full": (-128, 127),
    "unsigned": (0, 255),
    "too_wide_for_bytes": (-255, 255),
}


def extremes(rng, low, high, shape):
    """Mostly the two ends, in runs, so that any instruction that saturates would."""
    ends = np.resize(np.repeat(rng.choice([low, high], 64), 4), shape)
    return np.where(rng.random(shape) < 0.2, rng.integers(low, high + 1, shape), ends)


def assert_exact_on_bytes(s, module, machines, narrowed=True):
    programs = {machine: plan(module, machine) for machine in machines}
    graph = passes.run(module, "simplified").graph
    products = [node for node in graph.nodes if node.op in (integer_dot, integer_conv)]
    assert all(node.inputs[0].dtype.is_integer == narrowed for node in products)
    for _ in range(2):
        call = s.call()
        assert_programs_give(programs, call, reference.evaluate(module, call.inputs))
    return programs


def steps(s, dtype, shape, zero):
    x = s.tensor(dtype, shape, lambda rng, at, _: extremes(rng, dtype.lowest, dtype.highest, at))
    zero = s.tensor(dtype, ()) if zero is None else ops.constant(zero, dtype)
    return ops.convert(x, f32) - ops.convert(zero, f32)


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize(("dtype", "zero"), [(u8, None), (i8, -3)], ids=["u8", "i8"])
def test_bytes_are_multiplied_exactly_by_every_instruction(weights, dtype, zero):
    with Sketch() as s:
        w = ops.constant(extremes(s.rng, *WEIGHTS[weights], (35, 1101)).T, f32)
        module = s.module(integer_dot(steps(s, dtype, (s.free((1, 13)), 1101), zero), w))
    narrowed = weights != "too_wide_for_bytes"
    programs = assert_exact_on_bytes(s, module, (*MACHINES, *DOTTED), narrowed)
    assert all((f"{name}.tiles" in programs[name].providers) == narrowed for name in DOTTED)


@pytest.mark.parametrize("seed", seeds(8))
def test_convolutions_of_bytes_pad_with_their_zero_point(seed):
    with Sketch(seed) as s:
        dtype, groups = s.pick((u8, i8)), s.pick((1, 1, 2))
        inner, outer = s.pick((1, 3, 6, 16, 70)), s.pick((9, 33))
        shape = s.found((0, 1, 2)), s.pick((2, 9)), s.free((5, 70)), groups * inner
        padded, taps, *window = sliding(s, steps(s, dtype, shape, s.pick((None, 0, 7))), (1, 2))
        span = WEIGHTS[s.pick(("small", "full", "unsigned"))]
        w = ops.constant(extremes(s.rng, *span, (*taps, inner, groups * outer)), f32)
        module = s.module(integer_conv(padded, w, *window, groups))
    assert_exact_on_bytes(s, module, (*TUNED, *DOTTED))


@pytest.mark.parametrize(
    ("isa", "weights", "instruction"),
    [
        ("avx512vnni", "full", "vpdpbusd"),
        ("avxvnni", "full", "{vex}\tvpdpbusd"),
        ("neondot", "full", "sdot"),
        ("avx512", "small", "vpmaddubsw"),
        ("avx2", "small", "vpmaddubsw"),
        ("avx2", "just_too_large", "vpmaddwd"),
    ],
)
def test_each_instruction_set_uses_its_own_dot_product(isa, weights, instruction):
    with Sketch() as s:
        w = ops.constant(extremes(s.rng, *WEIGHTS[weights], (64, 32)), f32)
        module = s.module(integer_dot(steps(s, u8, (4, 64), 0), w))
    text = assembly(emit(plan(module, isa).layout.kernels, ISAS[isa]), ISAS[isa])
    assert instruction in text and ("vpmaddubsw" in text) == (weights == "small")
