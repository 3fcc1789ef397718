"""Each tuned provider gives the generic one's bits, at the edges of vectors, tiles and blocks."""

from functools import partial

import numpy as np
import pytest
from support import data
from support.data import BLOCK_EDGES, SMALL, SUM_EDGES, TILE_EDGES, VECTOR_EDGES
from support.graphs import sliding
from support.oracles import assert_machines_agree, assert_same_bits
from support.ordered import cumulate, scatter
from support.programs import MACHINES, TUNED, plan
from support.sketch import Sketch
from support.sweep import seeds

from trivet import ops
from trivet.ir import dims, dtypes
from trivet.ir.dtypes import bf16, f16, f32, f64
from trivet.ops.convolutions import integer_conv
from trivet.ops.winograd import transformed
from trivet.targets.cpu.tiers import TIERS

MEDIUM = (*SMALL, *VECTOR_EDGES, *TILE_EDGES)
LONG = (*MEDIUM, *BLOCK_EDGES, *BLOCK_EDGES)


def some_float(s):
    return s.pick((f32, f32, f32, f32, f64, f16, bf16))


def operand(s, dtype, shape, constant=0.0):
    """A constant, an input, or a view of one with its last axes swapped or its first repeated."""
    if not dims.symbols(*shape) and s.chance(constant):
        return s.weights(dtype, shape)
    if len(shape) > 2 and s.chance(0.2):
        return ops.broadcast_to(operand(s, dtype, shape[1:], constant), shape)
    if len(shape) > 1 and s.chance(0.3):
        return ops.move_axis(s.tensor(dtype, (*shape[:-2], shape[-1], shape[-2])), -1, -2)
    return s.tensor(dtype, shape)


def epilogue(s, y):
    """Some of: a bias, an activation, a residual, and a new layout."""
    if y.rank and s.chance(0.6):
        y = y + operand(s, y.dtype, y.shape[-1:], constant=0.8)
    if y.dtype.is_float and s.chance(0.4):
        y = s.pick((ops.gelu, lambda x: ops.maximum(x, 0)))(y)
    if y.rank > 2 and s.chance(0.3):
        y = ops.move_axis(y, 0, -2)
    if y.rank > 1 and s.chance(0.3):
        y = ops.reshape(y, (*y.shape[:-2], y.shape[-2] * y.shape[-1]))
    elif y.rank and y.shape[-1] % 2 == 0 and s.chance(0.4):
        y = ops.reshape(y, (*y.shape[:-1], 2, y.shape[-1] // 2))
    return y + operand(s, y.dtype, y.shape) if s.chance(0.4) else y


def dot(s):
    dtype = some_float(s)
    batch = [s.size((2, 3))] if s.chance(0.3) else []
    rows = [s.size((1, 2, 3)), s.size(MEDIUM)] if s.chance(0.3) else [s.size(LONG, symbolic=0.6)]
    depth, columns = s.size(LONG, symbolic=0.25), s.size((*MEDIUM[1:], 129, 257), symbolic=0.25)
    left = operand(s, dtype, (*batch, *rows, depth), constant=0.1)
    return epilogue(s, ops.dot(left, operand(s, dtype, (*batch, depth, columns), constant=0.6)))


def few_rows(s):
    """A short tile reads a right operand that is not constant where it lies."""
    dtype, batch = some_float(s), [s.size((2, 3))] if s.chance(0.3) else []
    depth, columns = s.size(LONG), s.size((*MEDIUM[1:], 129, 257))
    left = s.tensor(dtype, (*batch, s.size((1, 1, 2, 4, 7)), depth))
    return epilogue(s, ops.dot(left, s.tensor(dtype, (*batch, depth, columns))))


def conv(s):
    dtype, groups = some_float(s), s.pick((1, 1, 2, 3))
    inner = s.pick((1, 3, 8, 17, 29, 64, 86))
    outer = s.pick((5, 16, 17, 33, 64, 65) if groups == 1 or inner > 8 else (9, 16, 17, 65))
    image = [s.size((1, 2, 5, 7, 13)) for _ in range(s.pick((1, 2, 2)))]
    x = operand(s, dtype, (s.size((1, 2)), *image, groups * inner))
    padded, taps, strides, dilations = sliding(s, x, range(1, x.rank - 1))
    w = operand(s, dtype, (*taps, inner, groups * outer), constant=0.8)
    return epilogue(s, ops.conv(padded, w, strides, dilations, groups))


def staged_conv(s):
    """Windows that span several boxes, through joins, prologues and taps that lie far apart."""
    channels = s.pick((1, 2, 3, 4, 5, 24))
    extents = s.pick([[(300, 700)], [(5, 23), (9, 70, 131)], [(3, 7), (2, 9), (4, 11)]])
    shape = [s.size((1, 3)), *map(s.size, extents)]
    if s.chance(0.4):
        x = ops.move_axis(s.tensor(f32, (shape[0], channels, *shape[1:])), 1, -1)
    else:
        x = s.tensor(f32, (*shape, channels))
    x = ops.maximum(x * 0.5, x) if s.chance(0.5) else x
    x = ops.concat([x, s.tensor(f32, (*shape, s.pick((1, 19))))], -1) if s.chance(0.3) else x
    taps, strides = ([s.pick(options) for _ in extents] for options in ((1, 2, 3), (1, 1, 2, 4)))
    dilations = [s.pick((1, 1, 2, 40 if len(extents) < 3 else 1)) for _ in extents]
    margins = [0, *((n - 1) * gap // 2 + 1 for n, gap in zip(taps, dilations, strict=True)), 0]
    w = s.weights(f32, (*taps, x.shape[-1], s.pick((9, 16, 70))))
    return epilogue(s, ops.conv(ops.pad(x, margins, margins, 0.5), w, strides, dilations))


def winograd(s):
    step, channels = s.pick((2, 4)), s.pick((3, 16, 17, 40, 257))
    size = [s.size((1, 4, 7, 30) if channels < 257 else (1, 5), symbolic=0.3) for _ in range(2)]
    x = s.tensor(f32, (s.size((1, 2, 3)), *size, channels))
    x = ops.pad(x, [0, 1, 1, 0], [0, *(1 + -length % step for length in size), 0])
    w = data.ordinary(s.rng, f32, (3, 3, channels, s.pick((5, 16, 33, 130))))
    return epilogue(s, ops.winograd(x, ops.constant(transformed(w, step)), size))


def image(s, dtype, channels, make=operand):
    """A padded image that spans several strips or bands, with a window to slide over it."""
    sizes = s.pick([(3,), (2, 3), (2, 3), (3, 2), (1, 1, 2)])
    extents = [s.size(((1, 2, 4), (2, 5, 9), (7, 17, 33, 70))[n - 1]) for n in sizes]
    x = make(s, dtype, (s.size((1, 2)), *extents, channels))
    return sliding(s, x, range(1, x.rank - 1), (1, 2, 3, 3, 5, 7) if x.rank < 5 else (2, 3))


def depthwise(s, inner=1, outer=1):
    dtype = some_float(s) if inner == outer == 1 else f32
    groups = s.pick((2, 3, *VECTOR_EDGES[1:], 150))
    padded, taps, strides, dilations = image(s, dtype, groups * inner)
    w = operand(s, dtype, (*taps, inner, groups * outer), constant=0.8)
    return epilogue(s, ops.conv(padded, w, strides, dilations, groups))


def paired_channels(s):
    return depthwise(s, *s.pick([(1, 2), (2, 1), (2, 2)]))


def small_groups(s):
    return depthwise(s, s.pick((1, 3, 4, 4, 5)), s.pick((3, 4, 4, 8)))


def long_depthwise(s):
    """Its taps fill more than a block of the depth."""
    taps, groups = s.pick([(257,), (17, 31)]), s.pick((3, 17))
    x = s.tensor(f32, (1, *(n + s.size((1, 9)) for n in taps), groups))
    ones = [1] * len(taps)
    return ops.conv(x, operand(s, f32, (*taps, 1, groups), constant=0.5), ones, ones, groups)


def few_outputs(s, outputs=1):
    above = [s.size((1, 3)) for _ in range(s.pick((0, 1, 1, 2)))]
    channels = s.pick((16, 17, 40, 86))
    x = operand(s, f32, (s.size((1, 2)), *above, s.size((41, 64, 129, 260)), channels))
    padded, taps, strides, dilations = sliding(s, x, range(1, x.rank - 1))
    w = operand(s, f32, (*taps, channels, outputs), constant=0.8)
    return epilogue(s, ops.conv(padded, w, (*strides[:-1], 1), dilations))


def several_outputs(s):
    return few_outputs(s, s.pick((2, 3, 4)))


def integer_depthwise(s):
    def less_zero_point(s, dtype, shape):
        return ops.convert(s.tensor(dtypes.u8, shape), f32) - 128

    padded, taps, strides, dilations = image(s, f32, groups := s.pick((5, 33)), less_zero_point)
    w = ops.convert(s.weights(dtypes.i8, (*taps, 1, groups)), f32)
    return epilogue(s, integer_conv(padded, w, strides, dilations, groups))


def integer_dot(s, dtype=None):
    dtype, depth = dtype or s.pick(data.in_order(dtypes.INTEGER - {dtypes.i32})), s.size(LONG)
    right = operand(s, dtype, (depth, s.size(MEDIUM)), constant=0.5)
    return epilogue(s, ops.dot(operand(s, dtype, (s.size(SMALL), depth)), right))


def i32_dot(s):
    return integer_dot(s, dtypes.i32)


def attention(s):
    dtype, heads = some_float(s), [s.size((1, 2, 3)) for _ in range(s.pick((0, 1, 2)))]
    queries, keys = s.size(MEDIUM, symbolic=0.6), s.size(LONG, symbolic=0.6)
    depth, columns = (s.size((1, 3, 16, 17, 32, 64, 65, 257), symbolic=0.15) for _ in range(2))
    shapes = [(queries, depth), (keys, depth), (keys, columns)]
    operands = [operand(s, dtype, (*heads, *shape), constant=0.1) for shape in shapes]

    def mask(rng, shape, sizes):
        whole_rows = rng.random((*shape[:-1], 1)) < 0.2
        return np.where(whole_rows | (rng.random(shape) < 0.3), -np.inf, rng.random(shape))

    if s.chance(0.7):
        bias = s.tensor(dtype, s.pick([(queries, keys), (keys,)]), mask)
        operands.append(
            ops.broadcast(bias, (*heads, queries, keys), range(len(heads) + 2)[-bias.rank :])
        )
    return epilogue(s, ops.attention(*operands, scale=0.125, forgives=s.chance(0.5)))


def row(s, dtype, make):
    length = s.size((*VECTOR_EDGES[1:], *TILE_EDGES, *SUM_EDGES), symbolic=0.5)
    x = make(s, dtype, (*(s.size(SMALL) for _ in range(s.pick((0, 1, 2)))), length))
    return x + operand(s, dtype, x.shape) if s.chance(0.5) else x


def row_composite(s):
    x = row(s, some_float(s), operand)
    return epilogue(s, ops.softmax(x) if s.chance(0.5) else ops.normalize(x, epsilon=1e-5))


def row_reduction(s):
    x = row(s, s.pick(data.in_order(dtypes.NUMBER)) if s.chance(0.6) else f32, Sketch.tensor)
    return epilogue(s, ops.reduce(x, s.pick((ops.SUM, ops.SUM, ops.MAX, ops.MIN)), [-1]))


def short_rows(s):
    """There are several batches of them, and a last one that is not full."""
    x = s.tensor(some_float(s), (s.size((3, 7)), s.size((5, 37)), s.size((8, 16, 40, 200))))
    most = partial(ops.reduce, by=ops.MAX, axes=[-1])
    return epilogue(s, s.pick((ops.softmax, partial(ops.normalize, epsilon=1e-5), most))(x))


def column_reduction(s):
    dtype = s.pick(data.DTYPES) if s.chance(0.5) else f32
    x = s.tensor(dtype, (s.size((*SMALL, *VECTOR_EDGES, *SUM_EDGES)), s.size(MEDIUM[1:])))
    by = s.pick([by for by in (ops.SUM, ops.MAX, ops.MIN) if dtype.computed in by.accepts()])
    return ops.reduce(x, by, [0])


def long_columns(s):
    dtype = s.pick(data.in_order(dtypes.NUMBER)) if s.chance(0.3) else f32
    length, columns = s.pick([((17, 33, 65), (4, 17, 100, 300)), (SUM_EDGES, (5, 17, 33))])
    shape = s.size((1, 3)), s.size(length), s.size((1, 2)), s.size(columns)
    x = s.tensor(dtype, shape) + s.tensor(dtype, shape[s.pick((0, 3)) :])
    return epilogue(s, ops.reduce(x, s.pick((ops.SUM, ops.SUM, ops.MAX, ops.MIN)), [1]))


def narrow_columns(s):
    dtype = s.pick(data.in_order(dtypes.NUMBER)) if s.chance(0.3) else f32
    shape = s.size((1, 3)), s.size((33, 48, 100, 4096, 4133)), s.pick((2, 3))
    x = s.tensor(dtype, shape) + s.tensor(dtype, shape[s.pick((0, 2)) :])
    return epilogue(s, ops.reduce(x, s.pick((ops.SUM, ops.SUM, ops.MAX, ops.MIN)), [1]))


def pool(s):
    x = s.tensor(some_float(s), (s.size(SMALL), s.size(MEDIUM), s.size(VECTOR_EDGES)))
    padded, *window = sliding(s, x, range(3))
    return epilogue(s, ops.reduce_window(padded, s.pick((ops.SUM, ops.MAX)), *window))


def overlapping_pool(s):
    dtype, by = s.pick((f32, f32, f64, f16, dtypes.u8)), s.pick((ops.SUM, ops.MAX, ops.MIN))
    shape = s.size((1, 2)), s.size((1, 5, 19)), s.size((5, 17, 40)), s.size((4, 17, 130))
    margins, (stride, dilation) = (0, 3, 3, 0), s.pick([(1, 1), (2, 1), (1, 2)])
    padded = ops.pad(operand(s, dtype, shape), margins, margins, s.tensor(dtype, ()))
    window = (1, s.pick((1, 2, 4)), 3, 1), (1, s.pick((1, 3)), stride, 1), (1, 1, dilation, 1)
    return epilogue(s, ops.reduce_window(padded, by, *window))


def transposed(s):
    dtype, sizes = s.pick(data.DTYPES) if s.chance(0.5) else f32, (5, 16, 17, 33, 65, 130)
    x = s.tensor(dtype, (s.free((1, 2)), s.size(sizes), s.size((1, 3)), s.size(sizes)))
    x = ops.pad(x, (0, 1, 0, 0), (0, 0, 0, 2)) if s.chance(0.3) else x
    return ops.transpose(x, s.pick([(0, 3, 1, 2), (3, 2, 0, 1)]))


def interleaved(s):
    dtype = s.pick(data.DTYPES) if s.chance(0.5) else f32
    shape = s.free((1, 3)), s.size((5, 16, 17, 49, 5000)), 1
    return ops.concat([s.tensor(dtype, shape) for _ in range(s.pick((2, 3, 4)))], -1)


def strided_rows(s):
    """The last element that is read is the last of its buffer."""
    dtype, step = s.pick(data.DTYPES) if s.chance(0.5) else f32, s.pick((2, 3, 4))
    length = s.pick((8, 16, 33, 64))
    x = s.tensor(dtype, (2, (length - 1) * step + 1))
    return ops.slice(x, (0, 0), (2, length), (1, step))


def joined_rows(s):
    """Parts and margins end within vectors."""
    dtype, rows = s.pick((f32, f32, f16, dtypes.i8)), s.size((1, 7))
    parts = [s.tensor(dtype, (rows, s.pick((5, 12, 16, 24, 37)))) for _ in range(s.pick((1, 3)))]
    return -ops.pad(ops.concat(parts, -1), (0, s.pick((0, 1))), (1, s.pick((0, 3))))


def many_workgroups(s):
    shape = [s.size(SMALL), s.size((16383, 16384, 16385, 40_000))][:: s.pick((1, -1))]
    return epilogue(s, -operand(s, s.pick((f32, f64, dtypes.i8)), shape))


def update(s):
    dtype, shape = s.pick(data.DTYPES), [s.size(MEDIUM) for _ in range(s.pick((1, 2, 3)))]
    starts, rest = ([s.pick((0, 1, 5)) for _ in shape] for _ in range(2))
    whole = s.tensor(dtype, list(map(dims.total, zip(starts, shape, rest, strict=True))))
    return ops.update(whole, s.tensor(dtype, shape), starts)


FAMILIES = {  # how many cases to draw, and the provider that each tier must give them, if one
    dot: (16, "tiles"),
    few_rows: (4, "tiles"),
    staged_conv: (8, "tiles"),
    winograd: (5, "patches"),
    conv: (12, "tiles"),
    depthwise: (6, "stencils"),
    paired_channels: (2, "stencils"),
    small_groups: (3, None),
    long_depthwise: (2, "stencils"),
    few_outputs: (3, "pixels"),
    several_outputs: (3, None),
    integer_depthwise: (1, "stencils"),
    overlapping_pool: (4, "stencils"),
    integer_dot: (4, "loops"),
    i32_dot: (4, "tiles"),
    attention: (8, "attention"),
    row_composite: (10, None),
    row_reduction: (10, "rows"),
    short_rows: (3, "rows"),
    column_reduction: (5, None),
    long_columns: (5, "columns"),
    narrow_columns: (4, "narrow_columns"),
    pool: (4, None),
    transposed: (5, "transposes"),
    interleaved: (4, "transposes"),
    strided_rows: (3, "loops"),
    joined_rows: (3, "loops"),
    many_workgroups: (6, None),
    update: (8, "update"),
    scatter: (4, "scatter"),
    cumulate: (4, "cumulate"),
}


def sketch(family, seed):
    with Sketch([seed, *family.__name__.encode()]) as s:
        return s, s.module(family(s))


@pytest.mark.parametrize(
    ("family", "seed"), [(f, seed) for f, (count, _) in FAMILIES.items() for seed in seeds(count)]
)
def test_tuned_providers_give_the_generic_bits(family, seed):
    s, module = sketch(family, seed)
    used = assert_machines_agree(s, module, machines=TUNED if seed % 3 else MACHINES)
    kind, values = FAMILIES[family][1], module.graph.inputs + module.graph.outputs
    if kind and all(0 not in value.shape for value in values):
        assert {f"{tier}.{kind}" for tier in TUNED} <= used


def test_every_tuned_provider_has_a_family():
    tuned = {p.name for tier in TIERS if tier.name in TUNED for p in tier.providers}
    kinds = {kind for _, kind in FAMILIES.values() if kind}
    kinds |= {"blocks", "paged", "projections"}  # in test_stored_matrices.py
    assert tuned == {f"{tier}.{kind}" for tier in TUNED for kind in kinds}


@pytest.mark.parametrize("machine", TUNED)
def test_one_kernel_serves_every_remainder_of_its_tile(machine):
    with Sketch() as s:
        rows, columns = s.free(), s.free()
        module = s.module(ops.dot(s.tensor(f32, (rows, 3)), s.tensor(f32, (3, columns))))
    tuned, baseline = plan(module, machine), plan(module)
    for count in range(1, 70):
        inputs = s.call(sizes={rows: count, columns: 70 - count}).inputs
        assert tuned.run(inputs)[0].tobytes() == baseline.run(inputs)[0].tobytes()


@pytest.mark.parametrize("machine", TUNED)
@pytest.mark.parametrize("most", [8, 16])
def test_a_bounded_size_may_just_fill_a_vector_of_interleaved_rows(machine, most):
    with Sketch() as s:
        shape = s.free(), (rows := s.free()), 1
        cropped = shape[0], dims.minimum(rows, most), 1
        parts = [ops.slice(s.tensor(f32, shape), (0, 0, 0), cropped, (1, 1, 1)) for _ in range(2)]
        program = plan(s.module(ops.concat(parts, -1)), machine)
    assert program.providers == {f"{machine}.transposes"}
    for count in (most - 1, most, most + 1):
        inputs = s.call(sizes={rows: count}).inputs
        assert_same_bits(program.run(inputs)[0], np.concatenate(inputs[-2:], -1)[:, :most])


@pytest.mark.parametrize("machine", TUNED)
def test_attention_for_one_strip_of_queries_has_no_room_for_a_whole_head(machine):
    with Sketch() as s:
        count = s.free((300,))
        module = s.module(ops.attention(*(s.tensor(f32, (n, 8)) for n in (1, count, count))))
    program, call = plan(module, machine), s.call()
    (launch,) = program.launches
    held = sum(dims.evaluate(x.length, {count: 100_000}) for x in launch.lowering.kernel.locals)
    assert held < 100_000 * 25  # the scores take 24 for each key
    assert_same_bits(program.interpret(call), plan(module).run(call.inputs))
