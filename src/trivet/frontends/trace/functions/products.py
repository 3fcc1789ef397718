"""Matrix products, and the other products of two arrays."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.calculus import conjugate
from trivet.frontends.trace.contraction import bilinear, contract
from trivet.frontends.trace.dispatch import UFUNCS, implements
from trivet.frontends.trace.operands import as_axes, as_axis, as_int, listed, smaller, traced
from trivet.frontends.trace.places import invalid
from trivet.frontends.trace.views import moved
from trivet.ir import dims
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import Value

_ROW, _DEPTH, _COLUMN = range(3)


def _check_summed(a: TracedArray, first: int, b: TracedArray, second: int) -> None:
    """Only einsum broadcasts the axes that it sums."""
    left, right = a.sizes[first], b.sizes[second]
    if isinstance(left, int) and isinstance(right, int) and left != right:
        raise invalid(
            f"axis {first % a.ndim} of shape {a.sizes} does not match "
            f"axis {second % b.ndim} of shape {b.sizes} in a product"
        )
    current().require(left, "==", right, "an axis that a product sums")


def _stacked(
    a: TracedArray, left: Sequence[int], b: TracedArray, right: Sequence[int]
) -> TracedArray:
    """The labels are of the last axes. Those before them broadcast."""
    if a.ndim < len(left) or b.ndim < len(right):
        raise invalid(
            f"this product needs at least {len(left)} and {len(right)} axes, "
            f"but the shapes are {a.sizes} and {b.sizes}"
        )
    _check_summed(a, -1, b, -len(right))
    inputs = [(*range(len(core) - x.ndim, 0), *core) for x, core in ((a, left), (b, right))]
    return contract([a, b], inputs, sorted({*inputs[0], *inputs[1]} - {_DEPTH}))


def _cast(operands: Sequence[Any], loop: Sequence[np.dtype[Any]]) -> list[TracedArray]:
    """A real operand stays real."""
    pairs = zip(map(traced, operands), loop, strict=True)
    return [traced(x, t if x.is_complex else np.empty(0, t).real.dtype) for x, t in pairs]


@implements(np.linalg.matmul)
def matmul(x1: Any, x2: Any, /) -> TracedArray:
    a, b = traced(x1), traced(x2)
    return _stacked(a, (_ROW, _DEPTH)[a.ndim < 2 :], b, (_DEPTH, _COLUMN)[: 1 + (b.ndim > 1)])


@implements(np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: Any = -1) -> TracedArray:
    a, b = (moved(x, [as_axis(axis, x.ndim)], [x.ndim - 1]) for x in map(traced, (x1, x2)))
    return _stacked(conjugate(a), [_DEPTH], b, [_DEPTH])


def _matvec(a: TracedArray, b: TracedArray) -> TracedArray:
    return _stacked(a, [_ROW, _DEPTH], b, [_DEPTH])


def _vecmat(a: TracedArray, b: TracedArray) -> TracedArray:
    return _stacked(conjugate(a), [_DEPTH], b, [_DEPTH, _COLUMN])


def _vecdot(operands: Sequence[Any], loop: Sequence[np.dtype[Any]], axis: Any = -1) -> TracedArray:
    return vecdot(*_cast(operands, loop), axis=axis)


UFUNCS[np.matmul] = lambda operands, loop: matmul(*_cast(operands, loop))
UFUNCS[np.vecdot] = _vecdot
if hasattr(np, "matvec"):  # since NumPy 2.2
    UFUNCS[np.matvec] = lambda operands, loop: _matvec(*_cast(operands, loop))
    UFUNCS[np.vecmat] = lambda operands, loop: _vecmat(*_cast(operands, loop))


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> TracedArray:
    a, b = traced(a), traced(b)
    if len(pair := listed(axes)) != 2:
        pair = [range(-as_int(axes), 0), range(as_int(axes))]
    firsts, seconds = as_axes(pair[0], a.ndim), as_axes(pair[1], b.ndim)
    if len(firsts) != len(seconds):
        raise invalid(f"tensordot is given {len(firsts)} axes to pair with {len(seconds)}")
    right = list(range(a.ndim, a.ndim + b.ndim))
    for first, second in zip(firsts, seconds, strict=True):
        _check_summed(a, first, b, second)
        right[second] = first
    output = [label for label in (*range(a.ndim), *right) if label not in firsts]
    return contract([a, b], [range(a.ndim), right], output)


@implements(np.dot)
def dot(a: Any, b: Any) -> TracedArray:
    a, b = traced(a), traced(b)
    return tensordot(a, b, (-1, max(b.ndim - 2, 0)) if a.ndim and b.ndim else 0)


@implements(np.inner)
def inner(a: Any, b: Any, /) -> TracedArray:
    a, b = traced(a), traced(b)
    return tensordot(a, b, (-1, -1) if a.ndim and b.ndim else 0)


def _flat(a: Any) -> TracedArray:
    return traced(a).each(lambda part: ops.reshape(part, (part.type.count,)))


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> TracedArray:
    return vecdot(_flat(a), _flat(b))


@implements(np.outer, np.linalg.outer)
def outer(a: Any, b: Any) -> TracedArray:
    return tensordot(_flat(a), _flat(b), 0)


@implements(np.kron)
def kron(a: Any, b: Any) -> TracedArray:
    a, b = traced(a), traced(b)
    left, right = range(-2 * a.ndim, 0, 2), range(1 - 2 * b.ndim, 0, 2)
    product = contract([a, b], [left, right], sorted([*left, *right]))
    axes = range(-max(a.ndim, b.ndim), 0)
    shape = [dims.product(x.sizes[n] for x in (a, b) if x.ndim >= -n) for n in axes]
    return product.each(lambda part: ops.reshape(part, shape))


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> TracedArray:
    chain = list(map(traced, arrays))
    if len(chain) == 2:
        return dot(*chain)
    if len(chain) < 2 or any(x.ndim != 2 for x in chain[1:-1]):
        raise invalid("multi_dot needs two arrays or more, with matrices between the ends")
    if not {chain[0].ndim, chain[-1].ndim} <= {1, 2}:
        raise invalid("multi_dot needs a vector or a matrix at each end")
    for a, b in itertools.pairwise(chain):
        _check_summed(a, -1, b, 0)
    inputs = [(n, n + 1)[: x.ndim] if n else (0, 1)[-x.ndim :] for n, x in enumerate(chain)]
    return contract(chain, inputs, [*inputs[0][:-1], *inputs[-1][1:]])


@implements(np.cross, np.linalg.cross)
def cross(
    a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None
) -> Any:
    def components(x: TracedArray, axis: Any) -> list[Any]:
        axis = as_axis(axis, x.ndim)
        current().require(x.sizes[axis], "==", 3, "the axis of a cross product")
        return [x[(*[slice(None)] * axis, n)] for n in range(3)]

    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else [axis] * 3
    p, q = components(traced(a), axisa), components(traced(b), axisb)
    return np.stack([p[n - 2] * q[n - 1] - p[n - 1] * q[n - 2] for n in range(3)], axisc)


def _slid(a: TracedArray, v: TracedArray, mode: Any) -> TracedArray:
    """`result[n] = sum over k of a[n + k] * v[k]`, for the mode's positions. `v` is no longer."""
    taps = v.sizes[0]
    margins: dict[str, tuple[Dim, Dim]] = {
        "valid": (0, 0),
        "same": (dims.floor_div(taps, 2), dims.floor_div(taps - 1, 2)),
        "full": (taps - 1, taps - 1),
    }
    if not isinstance(mode, str) or mode not in margins:
        raise invalid(f"the mode is {mode!r}", "pass 'valid', 'same' or 'full'.")
    current().require(1, "<=", taps, "the length of the shorter array")
    before, after = margins[mode]

    def product(x: Value, w: Value) -> Value:
        padded = ops.pad(ops.reshape(x, (1, *x.shape, 1)), (0, before, 0), (0, after, 0))
        sums = ops.conv(padded, ops.reshape(w, (taps, 1, 1)), [1], [1])
        return ops.reshape(sums, sums.shape[1:2])

    return bilinear(product, a, v)


def _signals(a: Any, v: Any) -> tuple[TracedArray, TracedArray, bool]:
    """Both as vectors, and whether the second is the longer."""
    a, v = traced(a), traced(v)
    if a.ndim > 1 or v.ndim > 1:
        raise invalid(f"two vectors are needed, but the shapes are {a.sizes} and {v.sizes}")
    a, v = _flat(a), _flat(v)
    (length,), (taps,) = a.sizes, v.sizes
    shorter = smaller(taps, length)
    if shorter not in (taps, length):
        current().require(taps, "<=", length, "the length of the second array")
    return a, v, shorter == length != taps


def _backwards(x: TracedArray) -> TracedArray:
    return x.each(lambda part: ops.flip(part, [0]))


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> TracedArray:
    a, v, swapped = _signals(a, v)
    return _slid(v, _backwards(a), mode) if swapped else _slid(a, _backwards(v), mode)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> TracedArray:
    a, v, swapped = _signals(a, v)
    return _backwards(_slid(conjugate(v), a, mode)) if swapped else _slid(a, conjugate(v), mode)
