"""Types of a byte or less: every value is converted, moved and compared as NumPy does it."""

import numpy as np
import pytest
from support import data
from support.oracles import NodeByNode, assert_same_bits
from support.programs import MACHINES, plan
from support.sketch import Sketch

from trivet import ops
from trivet.ir import dtypes
from trivet.ir.dtypes import f32, f64, i64, u8

COMPACT = data.in_order(dtypes.COMPACT)
NAN, INF = np.nan, np.inf

each_type = pytest.mark.parametrize("dtype", COMPACT, ids=str)


def assert_every_machine_follows_numpy(s, module):
    call = s.call()
    expected = NodeByNode(module).run(call)
    for machine in MACHINES:
        assert_same_bits(plan(module, machine).run(call.inputs), expected, machine)
    return expected


def around_every_tie(dtype, source):
    values = data.every_value(dtype).astype(np.float64)
    values = np.unique(values[np.isfinite(values)])
    ladder = np.array([2 * values[0] - values[1], *values, 2 * values[-1] - values[-2]])
    points = np.concatenate([ladder, (ladder[1:] + ladder[:-1]) / 2]).astype(source.numpy)
    sides = [np.nextafter(points, end) for end in np.array([-INF, INF], source.numpy)]
    return np.concatenate([points, *sides, data.edges(source)])


@each_type
def test_every_value_widens_and_every_tie_rounds(dtype):
    with Sketch() as s:
        sources = [around_every_tie(dtype, f32), around_every_tie(dtype, f64), np.arange(-600, 600)]
        narrowed = [ops.convert(s.given(source), dtype) for source in sources]
        module = s.module(ops.convert(s.given(data.every_value(dtype)), f64), *narrowed)
    wide = assert_every_machine_follows_numpy(s, module)[0]
    assert_same_bits(wide, data.every_value(dtype).astype(np.float64))


@each_type
def test_every_pair_is_compared_chosen_and_moved(dtype):
    with Sketch() as s:
        x = s.given(data.every_value(dtype))
        (count,) = x.shape
        column = ops.reshape(x, (count, 1))
        smaller = ops.select(ops.less(column, x), column, x)
        picked = ops.take(x, s.given(np.arange(-count, count)), 0)
        module = s.module(
            smaller, ops.concat([picked, ops.pad(x, [1], [2], ops.constant(1, dtype))], 0)
        )
    assert_every_machine_follows_numpy(s, module)


@pytest.mark.parametrize(
    ("dtype", "given", "expected"),
    [
        (dtypes.f8e4m3fn, [464, 465, -INF, -0.0, 2.0**-10], [448, NAN, NAN, -0.0, 0]),
        (dtypes.f8e4m3fnuz, [247, 248, INF, -0.0, -1e-9], [240, NAN, NAN, 0, 0]),
        (dtypes.f8e5m2, [61439, 61440, -INF, 1.125 + 2.0**-40], [57344, INF, -INF, 1.25]),
        (dtypes.f8e8m0, [3, 2.9, 0, -1, 1e-300, 1.5 * 2.0**127], [4, 2, NAN, NAN, 2.0**-127, NAN]),
        (dtypes.f4e2m1, [5, 100, -INF, NAN, 0.25, 0.75], [4, 6, -6, 0, 0, 1]),
        (dtypes.i4, [7.9, 8, -9, -1.5, NAN], [7, -8, 7, -1, 0]),
        (dtypes.u2, [3, 4, -1], [3, 0, 3]),
    ],
    ids=lambda x: x.name if isinstance(x, dtypes.DType) else "",
)
def test_each_format_has_its_own_edges(dtype, given, expected):
    with Sketch() as s:
        module = s.module(ops.convert(ops.convert(s.given(np.array(given)), dtype), f64))
    assert_same_bits(plan(module).run(s.call().inputs), [np.array(expected, np.float64)])


@pytest.mark.parametrize("machine", ["generic", *MACHINES])
def test_bits_survive_a_float_even_as_a_nan(machine):
    formats = [dtypes.f16, dtypes.bf16, dtypes.f8e8m0, dtypes.f4e2m1, *data.in_order(dtypes.FLOAT8)]
    with Sketch() as s:
        results = []
        for dtype in formats:
            integer = dtypes.u4 if dtype.bits == 4 else dtype.stored
            floats = ops.bitcast(s.given(data.every_value(integer)), dtype)
            results += [floats, ops.bitcast(floats, integer)]
        module = s.module(*results)
    inputs = s.call().inputs
    outputs = plan(module, machine).run(inputs)
    assert [y.tobytes() for y in outputs] == [x.tobytes() for x in inputs for _ in range(2)]


@pytest.mark.parametrize("machine", MACHINES)
def test_no_length_reaches_past_a_buffer(machine):
    with Sketch() as s:
        n = s.free()
        sources = [s.tensor(dtype, (n,)) for dtype in (f32, i64, u8)]
        narrowed = [ops.convert(sources[i % 3], dtype) for i, dtype in enumerate(COMPACT)]
        module = s.module(*narrowed, *(ops.convert(s.tensor(d, (n,)), f32) for d in COMPACT))
    program, baseline = plan(module, machine), plan(module)
    for length in range(1, 41):
        inputs = s.call(sizes={n: length}).inputs
        assert_same_bits(program.run(inputs), baseline.run(inputs), f"length {length}")
