"""`np.fft`, as three extensions along the last axis, whose lowerings are graphs of our own ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends import fourier
from trivet.frontends.trace.array import TracedArray, of_size
from trivet.frontends.trace.calculus import conjugate
from trivet.frontends.trace.dispatch import implements
from trivet.frontends.trace.extension import Extension
from trivet.frontends.trace.operands import as_axis, as_size, listed, traced
from trivet.frontends.trace.places import invalid
from trivet.ir import dtypes
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import Value

_POWERS = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}
"""Of the length, that a forward transform is divided by. An inverse takes the rest."""


def _signal(x: TracedArray) -> Value:
    return ops.concat([ops.reshape(y, (*y.shape[:-1], 1, y.shape[-1])) for y in x.parts], -2)


def _array(z: Value) -> TracedArray:
    parts = (ops.narrow(z, z.rank - 2, part, 1) for part in range(1 + (z.shape[-2] == 2)))
    return TracedArray(*(ops.reshape(y, (*z.shape[:-2], z.shape[-1])) for y in parts))


def _counts(n: Dim, like: TracedArray) -> Any:
    """How many of all `n` frequencies each of a real signal's stands for."""
    alone = ops.equal(ops.remainder(2 * ops.iota(n // 2 + 1), current().dims(n)), 0)
    return TracedArray(2 - ops.convert(alone, like.part_type))


def _of_length(n: Dim) -> TracedArray:
    """An operand that is there for its size, since that may be free and an option may not."""
    return TracedArray(ops.full((n,), 0, dtypes.boolean))


def _rfft_transposed(operands: Sequence[Any], cotangent: TracedArray, _: Any) -> Any:
    n = operands[0].sizes[-1]
    return _irfft(_scaled(conjugate(cotangent), 1 / _counts(n, cotangent)), _of_length(n))


def _irfft_transposed(_: Any, cotangent: TracedArray, __: Any) -> Any:
    return _scaled(conjugate(_rfft(cotangent)), _counts(cotangent.sizes[-1], cotangent)), None


_fft: Extension = Extension(
    "fft",
    lowering=lambda x, sign: _array(fourier.transform(_signal(x), sign, x.sizes[-1])),
    derivative=lambda _, __, tangents, sign: _fft(*tangents, sign=sign),
    transpose=lambda _, cotangent, __, sign: _fft(cotangent, sign=sign),
    batches=True,
)
_rfft: Extension = Extension(
    "rfft",
    lowering=lambda x: _array(fourier.transform(_signal(x), -1, x.sizes[-1] // 2 + 1)),
    derivative=lambda _, __, tangents: _rfft(*tangents),
    transpose=_rfft_transposed,
    batches=True,
)
_irfft: Extension = Extension(
    "irfft",
    lowering=lambda x, length: _array(fourier.to_real(_signal(x), length.sizes[-1])),
    derivative=lambda operands, _, tangents: _irfft(tangents[0], operands[1]),
    transpose=_irfft_transposed,
    batches=True,
)


def _scaled(x: TracedArray, factor: TracedArray) -> TracedArray:
    return x.each(lambda part: part * factor.value)


def _resized(x: TracedArray, n: Dim) -> TracedArray:
    return x.each(lambda part: fourier.resized(part, n))


def _of_real(x: TracedArray, n: Dim) -> Any:
    if x.is_complex:
        raise invalid(f"{x!r} is given to a transform of real signals", "take its .real.")
    return _rfft(_resized(x, n))


def _to_real(x: TracedArray, n: Dim) -> Any:
    whole = traced(x, np.promote_types(x.dtype, np.complex64))
    return _irfft(_resized(whole, n // 2 + 1), _of_length(n))


Transform = Callable[[TracedArray, Dim], TracedArray]
_TRANSFORMS: dict[str, Transform] = {
    "fft": lambda x, n: _fft(_resized(x, n), sign=-1),
    "ifft": lambda x, n: _fft(_resized(x, n), sign=1),
    "rfft": _of_real,
    "irfft": _to_real,
    "hfft": lambda x, n: _to_real(conjugate(x), n),
    "ihfft": lambda x, n: conjugate(_of_real(x, n)),
}


def _along(name: str, a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> TracedArray:
    if norm not in list(_POWERS):
        raise invalid(f"norm is {norm!r}", "pass 'backward', 'ortho' or 'forward'.")
    given = traced(a)
    dtype = np.promote_types(np.result_type(given.dtype, 1.0), np.float32)
    axis, real = as_axis(axis, given.ndim), name in ("irfft", "hfft")
    x = traced(given, dtype).each(lambda part: ops.move_axis(part, axis, -1))
    length = (2 * x.sizes[-1] - 2 if real else x.sizes[-1]) if n is None else as_size(n)
    current().require(1, "<=", length, "the length of a transform")
    y = _TRANSFORMS[name](x, length)
    if power := 1 - _POWERS[norm] if name.startswith("i") else _POWERS[norm]:
        count = ops.convert(current().dims(length), dtypes.f64)
        factor = 1 / (count if power == 1 else ops.sqrt(count))
        y = _scaled(y, TracedArray(ops.convert(factor, y.part_type)))
    y = y.each(lambda part: ops.move_axis(part, -1, axis))
    return traced(y, given.dtype) if real and given.dtype == np.float16 else y


def _along_each(name: str, a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
    """The last axis is the one that is real at one end, if any is."""
    x = traced(a)
    axes = listed(range(-(x.ndim if s is None else len(s)), 0) if axes is None else axes)
    lengths = [None] * len(axes) if s is None else listed(s)
    if len(lengths) != len(axes) or (not axes and "r" in name):
        raise invalid(f"a transform has the axes {axes} and the lengths {lengths}")
    steps = [
        (name if n == len(axes) - 1 else name.replace("r", ""), axis, length)
        for n, (axis, length) in enumerate(zip(axes, lengths, strict=True))
    ]
    for kind, axis, length in steps if name == "irfft" else reversed(steps):
        whole = not isinstance(length, TracedArray) and length == -1
        x = _along(kind, x, x.shape[as_axis(axis, x.ndim)] if whole else length, axis, norm)
    return x


def _along_two(name: str, a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Any:
    return _along_each(name, a, s, axes, norm)


for _name in _TRANSFORMS:
    for _suffix, _form in (("", _along), ("2", _along_two), ("n", _along_each)):
        if hasattr(np.fft, _name + _suffix):
            implements(getattr(np.fft, _name + _suffix))(partial(_form, _name))


def _shifted(sign: int, x: Any, axes: Any = None) -> Any:
    x = traced(x)
    axes = [as_axis(axis, x.ndim) for axis in listed(range(x.ndim) if axes is None else axes)]
    return np.roll(x, [of_size(sign * (x.sizes[axis] // 2)) for axis in axes], axes) if axes else x


implements(np.fft.fftshift)(partial(_shifted, 1))
implements(np.fft.ifftshift)(partial(_shifted, -1))


@implements(np.fft.fftfreq)
def fftfreq(n: Any, d: Any = 1.0, device: Any = None) -> Any:
    size = as_size(n)
    places = ops.iota(size)
    behind = ops.less(current().dims((size - 1) // 2), places)
    signed = ops.select(behind, places - current().dims(size), places)
    return TracedArray(signed) * (1.0 / (n * d))


@implements(np.fft.rfftfreq)
def rfftfreq(n: Any, d: Any = 1.0, device: Any = None) -> Any:
    return TracedArray(ops.iota(as_size(n) // 2 + 1)) * (1.0 / (n * d))
