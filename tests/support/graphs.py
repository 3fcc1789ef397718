"""Draws small random graphs over all the ops."""

import numpy as np

from support import data
from trivet import ops
from trivet.ir import dims, dtypes
from trivet.ir.graph import CONTRACTS
from trivet.ops.elementwise import Elementwise, fma
from trivet.ops.random import threefry

ELEMENTWISE = [op for op in CONTRACTS.values() if type(op) is Elementwise]
_BINARY = {
    *(ops.add, ops.subtract, ops.multiply, ops.divide, ops.remainder, ops.power),
    *(ops.modulo, ops.integer_power, threefry),
    *(ops.minimum, ops.maximum, ops.bit_and, ops.bit_or, ops.bit_xor),
    *(ops.shift_left, ops.shift_right, ops.equal, ops.not_equal, ops.less, ops.less_equal),
}
_SIZES = (*data.SMALL, 4, 8, 12, 16, 17, 33)
_MOST_ELEMENTS = 50_000


def arity(op):
    return 2 if op in _BINARY else 3 if op is fma else 1


def random_module(s, nodes):
    """Each step takes a value, usually the latest, and gives None if it does not suit it."""
    dtype = s.pick(data.DTYPES) if s.chance(0.4) else dtypes.f32
    s.axes = [s.size(_SIZES, symbolic=0.6) for _ in range(2)]
    s.values = [s.tensor(dtype, [_size(s) for _ in range(s.pick((1, 2, 2, 3, 3, 4)))])]
    while len(s.values) <= nodes:
        x = s.values[-1] if s.chance(0.8) else s.pick(s.values)
        y = s.pick(_STEPS)(s, x)
        if y is not None and y.rank <= 5 and _largest(y) <= max(_MOST_ELEMENTS, _largest(x)):
            s.values.append(y)
    read = {x for y in s.values if y.node for x in y.node.inputs}
    return s.module(*(y for y in s.values[1:] if y not in read or s.chance(0.1)))


def _largest(x):
    return dims.evaluate(x.type.count, dict.fromkeys(dims.symbols(*x.shape), max(_SIZES)))


def _size(s):
    return s.pick(s.axes) if s.chance(0.4) else s.pick(_SIZES)


def _axis(s, x):
    return int(s.rng.integers(x.rank))


def _operand(s, dtype, shape):
    """An earlier value, a constant or an input. It may be transposed or broadcast."""
    shape = tuple(shape)
    earlier = [x for x in s.values if x.shape == shape]
    if earlier and s.chance(0.5):
        return ops.convert(s.pick(earlier), dtype)
    axes = list(range(len(shape)))
    if s.chance(0.4):
        axes = [axis for axis in axes if s.chance(0.5)]
    if s.chance(0.3):
        axes = s.rng.permutation(axes).tolist()
    own = [shape[axis] for axis in axes]
    x = s.weights(dtype, own) if not dims.symbols(*own) and s.chance(0.5) else s.tensor(dtype, own)
    if len(axes) == len(shape):
        return ops.transpose(x, np.argsort(axes).tolist())
    return ops.broadcast(x, shape, axes)


def _plain(x):
    return ops.convert(x, x.dtype.computed) if x.dtype in dtypes.COMPACT else x


def _number(x):
    return ops.convert(x, dtypes.i32) if x.dtype is dtypes.boolean else _plain(x)


def _float(x):
    return x if x.dtype in dtypes.FLOAT else ops.convert(x, dtypes.f32)


def _elementwise(s, x):
    op = s.pick([op for op in ELEMENTWISE if x.dtype in op.accepts and op is not ops.flushed_exp])
    others = [_operand(s, x.dtype, x.shape) for _ in range(arity(op) - 1)]
    return op(*others, x) if s.chance(0.3) else op(x, *others)


def _arithmetic(s, x):
    x = _number(x)
    return s.pick((ops.add, ops.multiply, ops.maximum))(x, _operand(s, x.dtype, x.shape))


def _select(s, x):
    return ops.select(_operand(s, dtypes.boolean, x.shape), x, _operand(s, x.dtype, x.shape))


def _convert(s, x):
    return ops.convert(x, s.pick(data.DTYPES) if s.chance(0.6) else dtypes.f32)


def _count(s, x):
    """Adds each element's position along an axis, or the length of that axis."""
    if not x.rank:
        return None
    x, axis = _number(x), _axis(s, x)
    if s.chance(0.3):
        return x + ops.convert(s.dims(x.shape[axis]), x.dtype)
    return x + ops.convert(ops.broadcast(ops.iota(x.shape[axis]), x.shape, [axis]), x.dtype)


def _transpose(s, x):
    return ops.transpose(x, s.rng.permutation(x.rank).tolist())


def _reshape(s, x):
    factors = []
    for size in x.shape:
        part = s.pick([n for n in (1, 2, 3, 4) if size % n == 0])
        factors += [size // part, part] if s.chance(0.5) else [size]
    if s.chance(0.3):
        factors = [factors[n] for n in s.rng.permutation(len(factors))]
    shape = []
    for factor in factors:
        shape.append(shape.pop() * factor if shape and s.chance(0.4) else factor)
    return ops.reshape(x, shape or [1])


def _broadcast(s, x):
    at = int(s.rng.integers(x.rank + 1))
    shape = (*x.shape[:at], _size(s), *x.shape[at:])
    return ops.broadcast(x, shape, [axis + (axis >= at) for axis in range(x.rank)])


def _slice(s, x):
    starts, shape, steps = [], [], []
    for size in x.shape:
        step, skipped = s.pick((1, 1, 1, 2, 3, -1, -2)), s.pick((0, 0, 1, 2))
        skipped = skipped if dims.at_most(skipped + s.chance(0.9), size) else 0
        starts.append(skipped if step > 0 else size - 1 - skipped)
        shape.append(dims.ceil_div(size - skipped, abs(step)))
        steps.append(step)
    return ops.slice(x, starts, shape, steps)


def _pad(s, x):
    before, after = ([s.pick((0, 0, 0, 1, 2, 5)) for _ in x.shape] for _ in range(2))
    return ops.pad(x, before, after, _operand(s, x.dtype, ()))


def _concat(s, x):
    if not x.rank:
        return None
    axis, parts = _axis(s, x), [x]
    for _ in range(s.pick((1, 1, 2))):
        shape = (*x.shape[:axis], s.pick((x.shape[axis], _size(s))), *x.shape[axis + 1 :])
        parts.insert(s.pick((0, len(parts))), _operand(s, x.dtype, shape))
    return ops.concat(parts, axis)


def _gather(s, x):
    if not x.rank or not dims.at_most(1, extent := x.shape[axis := _axis(s, x)]):
        return None

    def positions(rng, shape, sizes):
        count = min(dims.evaluate(extent, sizes), 127)
        return rng.integers(-count, count, shape)

    dtype = s.pick(data.in_order(dtypes.SIGNED))
    if s.chance(0.5):
        shape = [_size(s) for _ in range(s.pick((0, 1, 1, 2)))]
        return ops.take(x, s.tensor(dtype, shape, positions), axis)
    chosen = s.tensor(dtype, (*x.shape[:axis], _size(s), *x.shape[axis + 1 :]), positions)
    return ops.gather(x, [chosen], [None if n == axis else n for n in range(x.rank)])


def _update(s, x):
    starts = [s.pick((0, size // 2, size // 3)) for size in x.shape]
    shape = [s.pick((n - at, n // 2)) for at, n in zip(starts, x.shape, strict=True)]
    return ops.update(x, _operand(s, x.dtype, shape), starts)


def _monoid(s, x, options):
    return s.pick([by for by in options if x.dtype.computed in by.accepts()])


def _reduce(s, x):
    if not x.rank:
        return None
    x = _plain(x)
    axes = {s.pick((x.rank - 1, _axis(s, x))) for _ in range(s.pick((1, 1, 2)))}
    if x.dtype is not dtypes.boolean and s.chance(0.2):
        return ops.mean(x, list(axes), keep=s.chance(0.5))
    by = _monoid(s, x, (ops.SUM, ops.SUM, ops.MAX, ops.MIN, ops.PRODUCT))
    return ops.reduce(x, by, list(axes), keep=s.chance(0.5))


def sliding(s, x, axes, counts=(1, 2, 3, 3)):
    """Taps, strides and dilations along `axes`, and `x` padded so that the window fits."""
    taps, strides, dilations = (
        [s.pick(options) for _ in axes] for options in (counts, (1, 1, 2, 3), (1, 1, 1, 2))
    )
    before, after = [0] * x.rank, [0] * x.rank
    for axis, count, dilation in zip(axes, taps, dilations, strict=True):
        lacking = max((count - 1) * dilation + 1 - int(dims.bounds(x.shape[axis])[0]), 0)
        before[axis] = s.pick((0, count // 2))
        after[axis] = max(lacking - before[axis], s.pick((0, count // 2)))
    return ops.pad(x, before, after), taps, strides, dilations


def _window(s, x):
    if not 1 <= x.rank <= 3:
        return None
    padded, *window = sliding(s, _plain(x), range(x.rank))
    return ops.reduce_window(padded, _monoid(s, x, (ops.SUM, ops.MAX, ops.MIN)), *window)


def _dot(s, x):
    if not x.rank:
        return None
    x, batch = _number(x), x.shape[: _axis(s, x)] if s.chance(0.4) else ()
    if x.rank >= 2 and s.chance(0.25):
        return ops.dot(_operand(s, x.dtype, (*x.shape[:-2], _size(s), x.shape[-2])), x)
    return ops.dot(x, _operand(s, x.dtype, (*batch, x.shape[-1], _size(s))))


def _conv(s, x):
    if x.rank not in (3, 4) or dims.symbols(channels := x.shape[-1]) or not channels:
        return None
    groups = s.pick([1, *(n for n in (1, 2, 3, channels) if channels % n == 0)])
    padded, taps, strides, dilations = sliding(s, _number(x), range(1, x.rank - 1))
    shape = (*taps, channels // groups, groups * s.pick((1, 2, 5)))
    return ops.conv(padded, _operand(s, padded.dtype, shape), strides, dilations, groups)


def _composite(s, x):
    options = (ops.gelu, ops.softmax, lambda y: ops.normalize(y, epsilon=1e-5))
    return s.pick(options if x.rank else options[:1])(_float(x))


def _attention(s, x):
    if x.rank < 2:
        return None
    q, heads, count = _float(x), x.shape[:-2], _size(s)
    shapes = [(*heads, count, x.shape[-1]), (*heads, count, _size(s))]
    shapes += [(*x.shape[:-1], count)] if s.chance(0.5) else []
    others = [_operand(s, q.dtype, shape) for shape in shapes]
    return ops.attention(q, *others, scale=0.3, forgives=s.chance(0.5))


_STEPS = (
    *(_elementwise, _elementwise, _arithmetic, _arithmetic, _select, _convert, _count),
    *(_transpose, _transpose, _reshape, _reshape, _broadcast, _slice, _pad, _concat),
    *(_gather, _update, _reduce, _reduce, _window, _dot, _conv, _composite, _attention),
)
