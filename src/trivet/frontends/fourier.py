"""Discrete Fourier transforms of any length, in O(n log n), as graphs of our own ops.

A signal is `[..., parts, n]`: its real part and then, if it has one, its imaginary part. `sign` is
that of the exponent, so -1 goes forward. Nothing here divides by the length.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from trivet import ops
from trivet.ir import dims, dtypes
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import Value

_RADIX = 8
"""The length that suits each stage but the last."""
_COLUMNS = 16
"""The length that suits the last, and the fewest columns that keep a matrix product busy."""
_LARGEST_PRIME = 61
"""That may be the length of any stage."""
_SHORT, _SHORT_REAL, _SHORT_PRIME = 32, 256, 512
"""Up to these lengths, one matrix product beats the other ways."""
_TABULATED = 1 << 20
"""The most roots of unity in a table that is a constant of the model."""
_FREE_STAGES = 4
"""For a length that only the run knows. They share its doublings."""
_TERMS = 10
"""Of the series for the sine and the cosine, which is enough for f64 up to an eighth of a turn."""


def transform(x: Value, sign: int, bins: Dim) -> Value:
    """The first `bins` frequencies, as `[..., 2, bins]`."""
    parts, n = x.shape[-2:]
    if not isinstance(n, int):
        return _by_convolution(x, sign, bins)
    radices = _radices(n)
    if n <= (_SHORT_PRIME if len(radices) == 1 else _SHORT_REAL if parts == 1 else _SHORT):
        return _by_matrix(x, sign, n, bins)
    if len(radices) == 1:
        return _by_convolution(x, sign, bins)
    if parts == 1 and n % 2 == 0 and dims.at_most(bins, n // 2 + 1):
        return _first(_by_halves(x, sign, n), bins)
    return _first(_by_stages(x, sign, radices), bins)


def to_real(half: Value, n: Dim) -> Value:
    """The real signal whose frequencies up to the middle are these, by a positive exponent."""
    if half.shape[-2] == 1:
        half = ops.pad(half, [0] * half.rank, [*[0] * (half.rank - 2), 1, 0])
    *batch, _, bins = half.shape
    place = _range(bins)
    alone = ops.equal(ops.remainder(2 * place, current().dims(n)), 0)
    half = ops.select(ops.bit_and(alone, ops.constant([[False], [True]])), 0, half)
    if isinstance(n, int) and n <= _SHORT_REAL:
        rows = _conjugate(_table(bins, n, n, 1, half))
        rows *= ops.reshape(2 - ops.convert(alone, half.dtype), (bins, 1, 1))
        matrix = ops.reshape(ops.move_axis(rows, 1, 0), (2 * bins, n))
        return ops.dot(ops.reshape(half, (*batch, 1, 2 * bins)), matrix)
    if isinstance(n, int) and n % 2 == 0:
        pairs = transform(_first(_untangled(half, 1, n), n // 2), 1, n // 2)
        return ops.reshape(ops.move_axis(pairs, -2, -1), (*batch, 1, n))
    place = ops.iota(n)
    opposite = current().dims(n) - place
    whole = ops.take(half, ops.minimum(place, opposite), -1)
    signal = transform(ops.select(ops.less(opposite, place), _conjugate(whole), whole), 1, n)
    return ops.narrow(signal, signal.rank - 2, 0, 1)


def resized(x: Value, length: Dim) -> Value:
    """The last axis, cut or filled with zeros."""
    missing = dims.maximum(length - x.shape[-1], 0)
    padded = ops.pad(x, [0] * x.rank, [*[0] * (x.rank - 1), missing])
    return _first(padded, length)


def _radices(n: int) -> list[int]:
    """Factors for the stages. One that is large and has no small factor itself comes last."""
    primes = []
    for prime in range(2, _LARGEST_PRIME + 1):
        while n % prime == 0:
            primes.append(prime)
            n //= prime
    radices = [n]
    for prime in reversed(primes):
        limits = [_COLUMNS, *[_RADIX] * (len(radices) - 1)]
        room = [i for i, r in enumerate(radices) if r == 1 or r * prime <= limits[i]]
        if room:
            radices[room[0]] *= prime
        else:
            radices.append(prime)
    if len(radices) > 2 and radices[-1] * radices[-2] <= 2 * _RADIX:
        radices[-2:] = [radices[-1] * radices[-2]]
    return [*sorted(radices[1:], reverse=True), radices[0]]


def _by_matrix(x: Value, sign: int, n: int, bins: Dim) -> Value:
    *batch, parts, _ = x.shape
    roots = _table(n, bins, n, sign, x)
    rows = ops.concat([roots, _times_i(roots)], 0) if parts == 2 else roots
    product = ops.dot(ops.reshape(x, (*batch, parts * n)), ops.reshape(rows, (parts * n, 2 * bins)))
    return ops.reshape(product, (*batch, 2, bins))


def _by_stages(x: Value, sign: int, radices: Sequence[Dim]) -> Value:
    """Cooley and Tukey's way, in Stockham's order.

    Between stages a signal is `[frequencies so far, parts, samples left]`. Each of those
    frequencies has a matrix of its own, with its twiddles in it, so a stage is one product.
    """
    *batch, parts, n = x.shape
    done: Dim = 1
    for stage, radix in enumerate(radices[:-1]):
        rest = dims.product(radices[stage + 1 :])
        matrices = ops.move_axis(_blocks(radix, done, rest, sign, x), 0, 1)
        matrices = ops.reshape(ops.narrow(matrices, 3, 0, parts), (done, radix, 2, parts * radix))
        columns = ops.reshape(x, (*batch, done, parts * radix, rest))
        x = _from_the_left(matrices, columns, batch)
        x, done, parts = ops.move_axis(x, -3, -4), radix * done, 2
        x = ops.reshape(x, (*batch, done, 2, rest))
    last = radices[-1]
    turned = _times(x, _table(done, last, n, sign, x))
    if isinstance(last, int) and (last > _SHORT or dims.at_most(done, _COLUMNS - 1)):
        return ops.reshape(ops.move_axis(transform(turned, sign, last), -3, -1), (*batch, 2, n))
    matrix = ops.reshape(ops.move_axis(_blocks(last, 1, done, sign, x), 2, 0), (2 * last, 2 * last))
    columns = ops.move_axis(ops.reshape(turned, (*batch, done, 2 * last)), -1, -2)
    return ops.reshape(_from_the_left(matrix, columns, batch), (*batch, 2, n))


def _from_the_left(matrices: Value, columns: Value, batch: Sequence[Dim]) -> Value:
    return ops.dot(ops.broadcast_to(matrices, (*batch, *matrices.shape)), columns)


def _blocks(radix: Dim, done: Dim, rest: Dim, sign: int, like: Value) -> Value:
    """`[radix, done, 2, 2, radix]`: each root of a stage as a real matrix of 2 by 2."""
    roots = _table(radix * done, radix, radix * done * rest, sign, like, step=rest)
    rows = ops.concat([_conjugate(roots), ops.flip(roots, [1])], 1)
    return ops.reshape(rows, (radix, done, 2, 2, radix))


def _by_halves(x: Value, sign: int, n: int) -> Value:
    """A real signal's even and odd samples are the parts of a complex one of half the length."""
    pairs = ops.move_axis(ops.reshape(x, (*x.shape[:-2], n // 2, 2)), -1, -2)
    z = transform(pairs, sign, n // 2)
    return _untangled(ops.concat([z, _first(z, 1)], -1), sign, n) * 0.5


def _untangled(z: Value, sign: int, n: int) -> Value:
    """From a real signal's frequencies to those of its pairs of samples, or back, times two."""
    turn, one = _times_i(_roots(_range(n // 2 + 1), n, sign)) * sign, ops.constant([[1.0], [0.0]])
    near, far = (ops.convert(factor, z.dtype) for factor in (one + turn, _conjugate(one - turn)))
    return _times(z, near) + _conjugate(_times(ops.flip(z, [z.rank - 1]), far))


def _by_convolution(x: Value, sign: int, bins: Dim) -> Value:
    """Bluestein's way: a convolution with a chirp, at a power of two. It works in f64."""
    n = x.shape[-1]
    radices: Sequence[Dim]
    if isinstance(n, int):
        radices = _radices(1 << (2 * n - 1).bit_length())
    else:
        doublings = _doublings(2 * n)
        shares = ((doublings + stage) / _FREE_STAGES for stage in range(_FREE_STAGES))
        radices = [ops.bind(ops.shift_left(1, share), low=1) for share in shares]
    size = dims.product(radices)
    place = _range(size)
    distance = ops.minimum(place, current().dims(size) - place)
    chirp = _roots(distance * distance, 2 * n, sign)
    wide = ops.convert(x, dtypes.f64)
    signal = wide * _first(chirp, n) if x.shape[-2] == 1 else _times(wide, _first(chirp, n))
    kernel = _by_stages(_conjugate(chirp), -1, radices)
    product = _times(_by_stages(resized(signal, size), -1, radices), kernel)
    convolved = _conjugate(_by_stages(_conjugate(product), -1, radices))  # by the same tables
    scale = 1 / ops.convert(current().dims(size), dtypes.f64)
    return ops.convert(_times(_first(convolved, bins), _first(chirp, bins)) * scale, x.dtype)


def _doublings(n: Dim) -> Value:
    """How often 1 must double to reach `n`."""
    below = ops.less(ops.constant(1 << np.arange(62)), current().dims(n))
    return ops.reduce(ops.convert(below, dtypes.i64), ops.SUM, [0])


def _range(count: Dim) -> Value:
    if isinstance(count, int) and count <= _TABULATED:
        return ops.constant(np.arange(count))
    return ops.iota(count)


def _table(rows: Dim, columns: Dim, n: Dim, sign: int, like: Value, step: Dim = 1) -> Value:
    """`[rows, 2, columns]`: the root of unity whose power is `step * row * column`."""
    if isinstance(count := rows * columns, int) and count <= _TABULATED and isinstance(n, int):
        down, across, factor = (dims.evaluate(size, {}) for size in (rows, columns, step))
        powers = ops.constant(np.outer(np.arange(down) * factor, np.arange(across)))
        return ops.convert(_roots(powers, n, sign), like.dtype)

    def looked_up() -> Value:
        circle = current().remembered((_roots, n, sign), lambda: _roots(ops.iota(n), n, sign))
        powers = ops.reshape(ops.iota(rows) * current().dims(step), (rows, 1)) * ops.iota(columns)
        return ops.move_axis(ops.take(circle, ops.remainder(powers, current().dims(n)), 1), 0, 1)

    # The builder does not merge nodes that read symbolic sizes.
    table = current().remembered((_table, rows, columns, n, sign, step), looked_up)
    return ops.convert(table, like.dtype)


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


def _conjugate(z: Value) -> Value:
    return z * ops.constant([[1], [-1]], z.dtype)


def _times_i(z: Value) -> Value:
    starts, steps = [0] * (z.rank - 2), [1] * (z.rank - 2)
    swapped = ops.slice(z, [*starts, 1, 0], z.shape, [*steps, -1, 1])
    return swapped * ops.constant([[-1], [1]], z.dtype)


def _first(x: Value, count: Dim) -> Value:
    return ops.narrow(x, x.rank - 1, 0, count)
