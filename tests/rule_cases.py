"""Small graphs that between them use each contract's derivative and batching rules."""

from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
from support.graphs import arity
from support.tracing import sample

from trivet import ops
from trivet.frontends.trace.array import TracedArray
from trivet.ir import dims, dtypes
from trivet.ir.graph import CONTRACTS
from trivet.ops.composites import log_total
from trivet.ops.formulas import Formula
from trivet.ops.pointwise import Elementwise
from trivet.ops.views import stretch

N = 7
"""An axis of this size may be made free."""
MONOIDS = (ops.SUM, ops.PRODUCT, ops.MAX, ops.MIN, ops.LOG_SUM)


@dataclass(frozen=True)
class Case:
    build: object
    shapes: tuple
    low: float = -1.5
    high: float = 1.5

    def __call__(self, *arrays):
        made = self.build(*(x.value for x in arrays))
        return [TracedArray(y) for y in (made if isinstance(made, tuple | list) else [made])]

    def inputs(self, *cases):
        return [
            sample((*cases, *shape), seed=n, low=self.low, high=self.high)
            for n, shape in enumerate(self.shapes)
        ]

    @property
    def free_axes(self):
        return {
            n: [axis for axis, size in enumerate(shape) if size == N]
            for n, shape in enumerate(self.shapes)
        }


CASES = {}


def case(name, build, *shapes, **limits):
    CASES[name] = Case(build, shapes, **limits)


def whole(x, limit):
    """A count below `limit` that comes from data, and that a small step leaves as it is."""
    digits = ops.absolute(ops.reduce(x, ops.SUM, range(x.rank))) * 7
    return ops.modulo(ops.convert(digits, dtypes.i64), limit)


def indices(elements):
    return ops.constant(np.array(elements, np.int64))


# Elementwise

_FORMULA_ATTRIBUTES = {"fixed_power": [{"exponent": e} for e in (-1.5, 0, 1, 3)]}
for name, op in CONTRACTS.items():
    limits = {"low": 1.2, "high": 3} if name == "acosh" else {"low": 0.1, "high": 0.9}
    if type(op) is Elementwise and dtypes.f64 in op.accepts and not op.returns:
        if op is not ops.stop_gradient:
            build = (lambda x: ops.flushed_exp(-x)) if op is ops.flushed_exp else op
            case(name, build, *[(N,)] * arity(op), **limits)
    elif isinstance(op, Formula):
        parts = [{"part": 0}, {"part": 1}] if name.startswith("complex") else [{}]
        for n, attributes in enumerate(_FORMULA_ATTRIBUTES.get(name, parts)):
            count = op._formula.__code__.co_argcount
            case(f"{name} {n}", partial(op, **attributes), *[(N,)] * count, **limits)
ALIKE = set(CASES) - {"multiply", "hypot 0"}
"""Sizes are nothing to these rules, and they share one batching rule."""
case(
    "both signs", lambda x, y: ops.absolute(x) * ops.modulo(x, y) * ops.remainder(y, x), (N,), (N,)
)
case("select", lambda x, y: ops.select(ops.less(x, y), x * y, y), (N, 2), (2,))
case("convert", lambda x: x * ops.convert(ops.convert(x * 3, dtypes.i32), dtypes.f64), (N,))

# Views

case("reshape", lambda x: ops.reshape(x, (2, x.shape[0] * 3)), (N, 3, 2))
case("transpose", lambda x: ops.transpose(x, (1, 2, 0)), (N, 3, 2))
case("broadcast", lambda x: ops.broadcast(x, (3, 4, x.shape[0], 2), (2, 0)), (N, 3))
for step, skip in product((1, 2, 3, -1, -2, -3), (0, 2)):

    def _sliced(x, step=step, skip=skip):
        start, count = (skip if step > 0 else x.shape[0] - 1 - skip), x.shape[0] - skip
        return ops.slice(x, (start, 3), (dims.ceil_div(count, abs(step)), 2), (step, -2))

    case(f"slice by {step} from {skip}", _sliced, (N, 4))
case("empty slice", lambda x: ops.concat([ops.narrow(x, 0, 3, 0), x], 0), (N,))
for step in (1, 2, -2):

    def _found(x, step=step):
        part = ops.slice(x, (0 if step > 0 else 5,), (ops.bind(whole(x, 3), 0, 2),), (step,))
        return ops.reduce(part * part, ops.SUM, [0])

    case(f"slice of a size from data by {step}", _found, (N,))
for length in (1, 3):

    def _stretched(x, y, length=length):
        part = ops.narrow(x, 0, 0, ops.bind(ops.maximum(whole(x, 1), length), 0, 3))
        return stretch(part, y.shape) * y

    case(f"stretch from {length}", _stretched, (N, 2), (3, 2))
case("pad", lambda x, fill: ops.pad(x, (2, 0), (1, 3), fill), (N, 2), ())
case("pad with a constant", lambda x: ops.pad(x, (2, 0), (1, 3), 4), (N, 2))
case("pad a constant", lambda fill: ops.pad(ops.constant([1.0, 2.0]), (2,), (1,), fill), ())
case("concat", lambda x, y: ops.concat([x, ops.constant([[1.0, 2.0]]), y, x], 0), (N, 2), (3, 2))

# Reductions and windows

_PLACES = [[3], [0], [-4], [3], [3]]
for by in MONOIDS:
    for axis in (0, 1):
        case(f"reduce {by} {axis}", partial(ops.reduce, by=by, axes=[axis]), (N, 3))
        case(f"cumulate {by} {axis}", partial(ops.cumulate, by=by, axis=axis), (N, 3))
    for n, sliding in enumerate([((2, 2), (1, 1), (1, 1)), ((3, 1), (3, 2), (2, 1))]):
        case(f"window {by} {n}", lambda x, by=by, s=sliding: ops.reduce_window(x, by, *s), (N, 4))
for by in (None, *MONOIDS):
    case(
        f"scatter {by}",
        lambda x, u, by=by: ops.scatter(x, u, [indices(_PLACES)], [None, 1], by),
        (N, 3),
        (5, 2),
    )


def _with_zeros(x):
    """The same changes, about a point at which all but the last element are 0."""
    centre = sample((4,), seed=0, low=-1.5, high=1.5) * [1, 1, 1, 0]
    return x - ops.constant(centre)


case("product of zeros", lambda x: ops.reduce(_with_zeros(x), ops.PRODUCT, [0]), (4,))
case("products of zeros", lambda x: ops.cumulate(_with_zeros(x), ops.PRODUCT, 0), (4,))
case(
    "scattered product of zeros",
    lambda x, y: ops.scatter(y, _with_zeros(x), [indices([1, 0, 1, 0])], [None], ops.PRODUCT),
    (4,),
    (2,),
)
case(
    "log total of ties",
    lambda x: (
        log_total((y := _with_zeros(x) * ops.constant([1.0, 1, 1, 0])) - _top(y), 0) + _top(y)
    ),
    (4,),
)


def _top(x):
    return ops.reduce(x, ops.MAX, [0])


# Contractions

for left, right in [((N, 3), (3, 2)), ((N,), (N, 1)), ((2, N, 4, 3), (2, 3, N)), ((2, 0), (0, 3))]:
    case(f"dot {left} {right}", ops.dot, left, right)
for n, (x, w, *sliding) in enumerate(
    [
        ((2, N, 2), (3, 2, 3), (1,), (1,), 1),
        ((N, 8, 4), (2, 2, 6), (3,), (2,), 2),
        ((1, N, 6, 3), (2, 3, 1, 6), (2, 1), (1, 2), 3),
        ((2, N, 4, 2), (1, 1, 2, 3), (2, 2), (1, 1), 1),
        ((1, 9, N, 2), (3, 4, 2, 3), (2, 3), (1, 1), 1),
    ]
):
    case(f"conv {n}", lambda x, w, sliding=sliding: ops.conv(x, w, *sliding), x, w)

# Positions from data

case("take", lambda x: ops.take(x, indices([[1, -1], [1, 1]]), 1), (N, 3, 2))
case("sort", lambda x: ops.gather(x, [ops.argsort(x, 0, True, 3)], [None, 1]), (N, 2))
case(
    "gather", lambda x: ops.gather(x, [indices([0, 2, 0]), indices([1, 1, 1])], [None] * 2), (N, 2)
)
case("rows read twice", lambda x: ops.take(x, whole(x, 3), 0) * ops.take(x, whole(x, 2), 0), (N, 2))
case("scatter by data", lambda x, u: ops.scatter(x, u, [ops.argsort(u, 0)], [None]), (N,), (3,))
case("update", lambda x, block: ops.update(x, block, (x.shape[0] - 3, 1)), (N, 4), (2, 2))
case("update by data", lambda x, u: ops.update(x, u, (ops.bind(whole(x, 3)),)), (N,), (2,))
case(
    "mask",
    lambda x: ops.reduce(ops.exp(ops.take(x, ops.true_positions(ops.less(0, x)), 0)), ops.SUM, [0]),
    (N,),
)

# Composites

case("gelu", ops.gelu, (N,))
case("softmax", ops.softmax, (2, N))
case("normalize", partial(ops.normalize, epsilon=1e-3), (2, N))
case("attention", partial(ops.attention, scale=0.4), (2, 3, 2), (2, N, 2), (2, N, 3), (2, 3, N))
_MASK = np.array([[0, -np.inf, 0], [-np.inf] * 3, [-np.inf, 0, -np.inf]])
case(
    "forgiving attention",
    lambda q, k, v: ops.attention(q, k, v, ops.constant(_MASK), forgives=True),
    (3, N),
    (3, N),
    (3, 2),
)

# Control


def _branches(x, y):
    flag = ops.less(0, whole(x, 2))
    return ops.cond(flag, lambda: [ops.sin(x) * y, x, whole(y, 3)], lambda: [y, x * x, whole(x, 5)])


def _ragged_branches(x, chooser):
    flag = ops.less(whole(chooser, 3), 1)
    (y,) = ops.cond(flag, lambda: [ops.narrow(x * x, 0, 1, 2)], lambda: [ops.sin(x)])
    return ops.reduce(ops.exp(y), ops.SUM, [0])


def _looped(x, w):
    def turn(count, a, b):
        return [ops.less(1, count), count - 1, ops.sin(a * w) + b, ops.cos(a)]

    return ops.while_loop(ops.less(0, count := whole(x, 4)), turn, count, x, x * 0)[1:]


def _growing(x, w):
    def turn(count, seen, shrinking):
        last = ops.narrow(seen, 0, seen.shape[0] - 2, 2)
        longer = ops.concat([seen, ops.sin(last * w + _top(shrinking))], 0)
        shorter = ops.narrow(ops.cos(shrinking), 0, 1, shrinking.shape[0] - 1)
        return [ops.less(1, count), count - 1, longer, shorter]

    last = ops.while_loop(ops.less(0, count := whole(w, 3) + 1), turn, count, w, x)
    return [ops.reduce(y * y, ops.SUM, [0]) for y in last[1:]]


def _scanned(xs, w, reverse=False):
    def turn(state, row):
        h, late, count = state
        after = ops.tanh(ops.dot(h, w) + row[0] * ops.convert(count, h.dtype))
        return [after, h, count + 1], [after * late, count]

    zeros = ops.full(xs.shape[1:], 0, xs.dtype)
    last, made = ops.scan(turn, [zeros, zeros, indices(1)], [xs], xs.shape[0], reverse)
    return [*last, *made]


def _nested(xs, w):
    def turn(state, row):
        return [_looped(state[0], row[0])[0]], [_branches(row[0], state[0])[0]]

    last, made = ops.scan(turn, [w], [xs], xs.shape[0])
    return [*last, *made]


def _found_length(xs, w):
    return _scanned(ops.narrow(xs, 0, 0, ops.bind(whole(xs, 4), 0, 3)), w)[0]


case("cond", _branches, (N,), (N,))
case("cond of two sizes", _ragged_branches, (N,), (2,))
case("while", _looped, (N,), (N,))
case("while that changes sizes", _growing, (N,), (2,))
case("scan", _scanned, (N, 2), (2, 2))
case("scan backwards", partial(_scanned, reverse=True), (N, 2), (2, 2))
case("scan of no turns", _scanned, (0, 2), (2, 2))
case("scan of a length from data", _found_length, (N, 2), (2, 2))
case("loops and branches in a scan", _nested, (N, 2), (2,))
