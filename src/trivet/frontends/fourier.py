"""Discrete Fourier transforms of any length, in O(n log n), as graphs of our own ops.

A signal is `[..., parts, n]`: its real part and then, if it has one, its imaginary part. `sign` is
that of the exponent, so -1 goes forward. Nothing here divides by the length.
"""

from __future__ import annotations

import math

import numpy as np

from trivet import ops
from trivet.ir import dims, dtypes
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import Value

_RADIX = 64
"""The longest transform that is one stage of a longer one."""
_DIRECT = 512
"""Up to this length, one matrix product beats the stages for a real signal."""
_TABULATED = 1 << 20
"""The longest transform whose roots of unity are constants of the model."""
_TERMS = 10
"""Of the series for the sine and the cosine, which is enough for f64 up to an eighth of a turn."""


def transform(x: Value, sign: int, bins: Dim) -> Value:
    """The first `bins` frequencies, as `[..., 2, bins]`."""
    parts, n = x.shape[-2:]
    if isinstance(n, int) and n > _TABULATED and n.bit_count() == 1:
        wide = ops.pad(
            ops.convert(x, dtypes.f64), [0] * x.rank, [*[0] * (x.rank - 2), 2 - parts, 0]
        )
        return ops.convert(_first(_by_butterflies(wide, sign), bins), x.dtype)
    if not isinstance(n, int) or n > _TABULATED:
        return _by_convolution(x, sign, bins)
    assert isinstance(bins, int)
    radix = max(d for d in range(1, min(math.isqrt(n), _RADIX) + 1) if n % d == 0)
    if n <= _RADIX or (n <= _DIRECT and 1 in (parts, radix)):
        return _by_matrix(x, sign, n, bins)
    if radix == 1:
        return _by_convolution(x, sign, bins)
    return _first(_by_stages(x, sign, radix, n // radix), bins)


def resized(x: Value, length: Dim) -> Value:
    """The last axis, cut or filled with zeros."""
    missing = dims.maximum(length - x.shape[-1], 0)
    padded = ops.pad(x, [0] * x.rank, [*[0] * (x.rank - 1), missing])
    return _first(padded, length)


def _by_matrix(x: Value, sign: int, n: int, bins: int) -> Value:
    *batch, parts, _ = x.shape
    roots = _table(n, bins, n, sign, x)
    rows = ops.concat([roots, _times_i(roots)], 0) if parts == 2 else roots
    product = ops.dot(ops.reshape(x, (*batch, parts * n)), ops.reshape(rows, (parts * n, 2 * bins)))
    return ops.reshape(product, (*batch, 2, bins))


def _by_stages(x: Value, sign: int, radix: int, rest: int) -> Value:
    """One step of Cooley and Tukey: down the columns of a `radix` by `rest` grid, then along."""
    *batch, parts, n = x.shape
    columns = ops.move_axis(ops.reshape(x, (*batch, parts, radix, rest)), -1, -3)
    turned = _times(_by_matrix(columns, sign, radix, radix), _table(rest, radix, n, sign, x))
    rows = transform(ops.move_axis(ops.move_axis(turned, -1, -3), -2, -1), sign, rest)
    return ops.reshape(ops.move_axis(rows, -3, -1), (*batch, 2, n))


def _by_convolution(x: Value, sign: int, bins: Dim) -> Value:
    """Bluestein's way: a convolution with a chirp, at a power of two. It works in f64."""
    n = x.shape[-1]
    if isinstance(n, int):
        size: Dim = 1 << (2 * n - 1).bit_length()
    else:
        size = ops.bind(ops.shift_left(1, _doublings(2 * n)), low=2)
    tabulated = isinstance(size, int) and size <= _TABULATED

    def spectrum(z: Value, sign: int) -> Value:
        return transform(z, sign, size) if tabulated else _by_butterflies(z, sign)

    place = ops.constant(np.arange(dims.evaluate(size, {}))) if tabulated else ops.iota(size)
    distance = ops.minimum(place, current().dims(size) - place)
    chirp = _roots(distance * distance, 2 * n, sign)
    wide = ops.convert(x, dtypes.f64)
    signal = wide * _first(chirp, n) if x.shape[-2] == 1 else _times(wide, _first(chirp, n))
    kernel = spectrum(chirp * ops.constant([[1.0], [-1.0]]), -1)
    convolved = spectrum(_times(spectrum(resized(signal, size), -1), kernel), 1)
    scale = 1 / ops.convert(current().dims(size), dtypes.f64)
    return ops.convert(_times(_first(convolved, bins), _first(chirp, bins)) * scale, x.dtype)


def _by_butterflies(x: Value, sign: int) -> Value:
    """Stockham's radix 2, as a loop, for a power of two that need not be known."""
    n = x.shape[-1]
    size, roots = current().dims(n), _roots(ops.iota(n), n, sign)

    def stage(span: Value, z: Value) -> list[Value]:
        place, half = ops.iota(n), ops.shift_right(size, 1)
        even = ops.bit_and(ops.shift_right(place, 1), -span) + ops.bit_and(place, span - 1)
        twiddles = ops.take(roots, ops.bit_and(place * (half / span), size - 1), -1)
        joined = ops.take(z, even, -1) + _times(ops.take(z, even + half, -1), twiddles)
        return [ops.less(span, half), span * 2, joined]

    return ops.while_loop(ops.constant(True), stage, ops.constant(1, dtypes.i64), x)[1]


def _doublings(n: Dim) -> Value:
    """How often 1 must double to reach `n`."""
    below = ops.less(ops.constant(1 << np.arange(62)), current().dims(n))
    return ops.reduce(ops.convert(below, dtypes.i64), ops.SUM, [0])


def _table(rows: int, columns: int, n: Dim, sign: int, like: Value) -> Value:
    """`[rows, 2, columns]`: the root of unity whose power is the row times the column."""
    powers = ops.constant(np.outer(np.arange(rows), np.arange(columns)))
    return ops.convert(_roots(powers, n, sign), like.dtype)


def _roots(powers: Value, n: Dim, sign: int) -> Value:
    """`exp(sign * 2 pi i * powers / n)` in f64, for powers that are not negative.

    Whole quarter turns come off in integers, so 0 and 1 are exact. The rest is a series in sums and
    products, which unlike `ops.sin` fold to a constant, with the same bits on every machine.
    """
    order = current().dims(n)
    quarters = 4 * ops.remainder(
        ops.reshape(powers, (*powers.shape[:-1], 1, powers.shape[-1])), order
    )
    whole = (2 * quarters + order) / (2 * order)
    angle = ops.convert(quarters - whole * order, dtypes.f64) / ops.convert(order, dtypes.f64)
    angle *= math.pi / 2
    cosine, sine = _series(angle * angle, 0), _series(angle * angle, 1) * angle
    odd = ops.equal(ops.bit_and(whole, 1), 1)
    flip = ops.convert(1 - ops.bit_and(whole, 2), dtypes.f64)
    real, imaginary = ops.select(odd, -sine, cosine), ops.select(odd, cosine, sine)
    return ops.concat([real * flip, imaginary * flip * sign], -2)


def _series(square: Value, first: int) -> Value:
    total = ops.constant(0.0)
    for term in reversed(range(_TERMS)):
        total = total * square + (-1) ** term / math.factorial(2 * term + first)
    return total


def _times(a: Value, b: Value) -> Value:
    real, imaginary = (ops.narrow(b, b.rank - 2, part, 1) for part in (0, 1))
    return a * real + _times_i(a) * imaginary


def _times_i(z: Value) -> Value:
    starts, steps = [0] * (z.rank - 2), [1] * (z.rank - 2)
    swapped = ops.slice(z, [*starts, 1, 0], z.shape, [*steps, -1, 1])
    return swapped * ops.constant([[-1], [1]], z.dtype)


def _first(x: Value, count: Dim) -> Value:
    return ops.narrow(x, x.rank - 1, 0, count)
