"""A graph prints as something that a person can read."""

from support.sketch import Sketch

from trivet import ops
from trivet.ir.dtypes import f32
from trivet.ir.printer import format_module


def test_a_module_shows_types_attributes_guards_and_origins():
    with Sketch() as s, s.at("layer"):
        x = ops.narrow(s.tensor(f32, (s.free(), 3)), 0, 0, 2)
        module = s.module(ops.dot(x, s.weights(f32, (3, 4))), ops.constant([1, 2], f32))
    assert format_module(module).splitlines() == [
        "input 'x0': bool[s0]",
        "input 'x1': f32[s0, 3]",
        "guard 2 <= s0",
        "graph(%0: bool[s0], %1: f32[s0, 3]):",
        "  %2: f32[2, 3] = slice(%1, starts=(0, 0), shape=(2, 3), steps=(1, 1))  # 'layer'",
        "  %3: f32[2, 4] = dot(%2, const f32[3, 4])  # 'layer'",
        "  return %3, f32[2]([1.0, 2.0])",
        "output 'y0'",
        "output 'y1'",
    ]
