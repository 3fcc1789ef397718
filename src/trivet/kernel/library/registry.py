"""The library's kernels at fixed sizes, with inputs, and with outputs that NumPy works out."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from trivet.ir.dtypes import Array
from trivet.kernel.built import Kernel
from trivet.kernel.library import plain, products, rows

_BOUND = 1e-5


@dataclass(frozen=True, eq=False)
class Entry:
    id: str
    category: str
    builder: Callable[[], Kernel]
    inputs: Mapping[str, Array]
    expected: Mapping[str, Array]
    """Flat. Floats were worked out in float64."""
    bound: float
    """The most that `|found - expected| / max(|expected|, 1)` may be. It is 0 for integers."""

    def mismatch(self, outputs: Mapping[str, Array]) -> str | None:
        """The first way in which a run's outputs are not those expected, if there is one."""
        if outputs.keys() != self.expected.keys():
            return f"the outputs are {sorted(outputs)}, not {sorted(self.expected)}"
        for name, expected in self.expected.items():
            found = outputs[name]
            if (found.dtype, found.shape) != (expected.dtype, expected.shape):
                kinds = (f"{x.dtype}{list(x.shape)}" for x in (found, expected))
                return "{} is {}, not {}".format(name, *kinds)
            right = found == expected
            if expected.dtype.kind == "f":
                error = abs(found.astype(np.float64) - expected)
                right |= error <= self.bound * np.maximum(abs(expected), 1)
            if not right.all():
                at = right.argmin()
                return f"{name}[{at}] is {found[at]}, not {expected[at]}"
        return None


def entries() -> list[Entry]:
    """The registry. Each call gives new arrays with the same elements."""
    return [*_linear_layers(), *_matrix_products(), *_normalizations(), *_attention(), *_joins()]


def _entry(
    builder: partial[Kernel],
    case: str,
    category: str,
    oracle: Callable[..., Array],
    **inputs: Array,
) -> Entry:
    dtype = next(iter(inputs.values())).dtype
    exact = dtype.kind != "f"
    out = oracle(**{name: x if exact else x.astype(np.float64) for name, x in inputs.items()})
    id = ".".join(filter(None, (builder.func.__name__, case, dtype.name)))
    expected = {"out": np.asarray(out).astype(dtype).reshape(-1)}
    return Entry(
        id, category, partial(builder, dtype=dtype), inputs, expected, 0 if exact else _BOUND
    )


def _fixed(seed: int, dtype: str, *shape: int) -> Array:
    """Integers of all 32 bits, so that sums wrap, or floats within ±2. No NumPy changes them."""
    count = np.arange(math.prod(shape), dtype=np.uint64) + np.uint64(1000 * seed)
    bits = (count * count * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)).reshape(shape)
    return np.asarray(bits / 2**30 - 2 if dtype == "float32" else bits).astype(dtype)


def _linear_layers() -> Iterator[Entry]:
    def layer(x: Array, w: Array, b: Array) -> Array:
        return np.asarray(x @ w + b)

    count = partial(np.arange, dtype=np.uint32)
    small = {"x": count(4), "w": count(16).reshape(4, 4), "b": np.zeros(4, np.uint32)}
    for tiled in (products.linear_tiled, plain.linear_tiled_reference):
        yield _entry(partial(tiled, 4, 4, 2), "small", "linear", layer, **small)
    for dtype in ("uint32", "float32"):
        given = {
            "x": _fixed(1, dtype, 19),
            "w": _fixed(2, dtype, 19, 11),
            "b": _fixed(3, dtype, 11),
        }
        yield _entry(partial(products.linear, 19, 11), "", "linear", layer, **given)
        for tiled in (products.linear_tiled, plain.linear_tiled_reference):
            yield _entry(partial(tiled, 19, 11, 8), "ragged", "linear", layer, **given)


def _matrix_products() -> Iterator[Entry]:
    for dtype in ("int32", "float32"):
        a, b = _fixed(4, dtype, 9, 13), _fixed(5, dtype, 13, 6)
        builder = partial(products.matmul, 9, 13, 6, 4)
        yield _entry(builder, "", "matmul", lambda a, b: a @ b, a=a, b=b)


def _softmax(x: Array) -> Array:
    weights = np.exp(x - x.max(-1, keepdims=True))
    return np.asarray(weights / weights.sum(-1, keepdims=True))


def _normalizations() -> Iterator[Entry]:
    def normed(x: Array, scale: Array, bias: Array) -> Array:
        deviation = np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return np.asarray((x - x.mean(-1, keepdims=True)) / deviation * scale + bias)

    x = _fixed(6, "float32", 3, 21)
    offsets = np.array([[0], [100], [-100]], np.float32)  # whose exponentials f32 cannot hold
    yield _entry(partial(rows.softmax, 3, 21), "", "normalization", _softmax, x=2 * x + offsets)
    scale, bias = _fixed(7, "float32", 2, 21)
    builder = partial(rows.layer_norm, 3, 21)
    yield _entry(builder, "", "normalization", normed, x=x + 3, scale=scale, bias=bias)


def _attention() -> Iterator[Entry]:
    def attended(q: Array, k: Array, v: Array) -> Array:
        return np.asarray(_softmax(q @ k.mT / math.sqrt(q.shape[-1])) @ v)

    q, (k, v) = _fixed(8, "float32", 2, 3, 5), _fixed(9, "float32", 2, 2, 7, 5)
    yield _entry(partial(rows.attention, 3, 7, 5, 2), "", "attention", attended, q=q, k=k, v=v)


def _joins() -> Iterator[Entry]:
    for by, join, dtype in (
        ("add", np.add, "uint32"),
        ("add", np.add, "float32"),
        ("maximum", np.maximum, "int32"),
    ):
        x = _fixed(10, dtype, 2, 300)
        for function, oracle in ((rows.reduce, join.reduce), (rows.scan, join.accumulate)):
            along_rows = partial(oracle, axis=1)
            builder = partial(function, 300, by, 2)
            yield _entry(builder, by, function.__name__, lambda x, f=along_rows: f(x), x=x)
