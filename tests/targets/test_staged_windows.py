"""The windows that convolutions stage in scratch, inside which no guard page can look."""

import pytest
from support.oracles import assert_same_bits
from support.programs import TUNED, plan
from support.sketch import Sketch

from trivet import ops, passes
from trivet.ir import dims
from trivet.ir.dtypes import f32, i8
from trivet.kir.nodes import THREADS
from trivet.ops.convolutions import integer_conv


def convolved(s, x, outputs, dilation, conv=ops.conv):
    margins = [0, dilation, dilation, 0]
    w = ops.constant(s.rng.integers(-9, 9, (3, 3, x.shape[-1], outputs)), f32)
    return s.module(conv(ops.pad(x, margins, margins), w, [1, 1], [dilation] * 2))


@pytest.mark.parametrize("dilation", [2, 6, 12, 16, 36])
def test_a_window_does_not_grow_with_the_dilation(dilation):
    with Sketch() as s:
        module = convolved(s, s.tensor(f32, (1, 33, 33, 1024)), 64, dilation)
    (launch,) = plan(module, "avx512").launches
    (window,) = (x for x in launch.lowering.kernel.locals if x.name.startswith("window"))
    assert dims.evaluate(window.length, {THREADS: 1}) * f32.size < 2 << 20


@pytest.mark.parametrize(
    ("machine", "dtype", "channels", "dilation"),
    [(TUNED[0], f32, 3, 7), (TUNED[1], f32, 17, 1), ("avx512vnni", i8, 5, 7), ("avx2", i8, 3, 1)],
    ids=["taps apart", "patches", "words apart", "words in runs"],
)
def test_the_interpreter_finds_no_fault_in_a_window(machine, dtype, channels, dilation):
    with Sketch() as s:
        x = ops.convert(s.tensor(dtype, (1, s.free([3]), 5, channels)), f32)
        module = convolved(s, x, 16, dilation, ops.conv if dtype is f32 else integer_conv)
    call, expected = s.call(), plan(module, stages=passes.STAGES)
    found = plan(module, machine, passes.STAGES).interpret(call, threads=3)
    assert_same_bits(found, expected.run(call.inputs))
