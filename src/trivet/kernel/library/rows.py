"""Kernels in which a workgroup takes one row: reduce, scan, softmax, layer norm and attention."""

from __future__ import annotations

import operator
import reprlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from trivet.kernel import math
from trivet.kernel.builder import Builder
from trivet.kernel.built import Kernel
from trivet.kernel.library import sizes
from trivet.kernel.misuse import misuse
from trivet.kernel.values import Value

_JOINS: dict[str, Callable[[Value, Value], Value]] = {
    "add": operator.add,
    "multiply": operator.mul,
    "maximum": math.maximum,
    "minimum": math.minimum,
}


def reduce(length: int, by: str = "add", rows: int = 1, dtype: DTypeLike = "float32") -> Kernel:
    """`out[r]` joins row `r` of `x`, by "add", "multiply", "maximum" or "minimum"."""
    rows, length = sizes.checked(rows=rows, length=length)
    k = Builder("reduce", lanes=sizes.lanes_for(length), groups=rows)
    x = k.buffer("x", "read", sizes.number(dtype), sizes.elements(rows=rows, length=length))
    out = k.buffer("out", "write", x.dtype, rows)
    result = _joined(k, by, x.dtype, length, lambda i: x[k.group * length + i])
    with k.when(k.lane == 0):
        out[k.group] = result
    return k.build()


def scan(length: int, by: str = "add", rows: int = 1, dtype: DTypeLike = "float32") -> Kernel:
    """`out[r, i]` joins `x[r, i]` with all before it in its row, as `reduce` does."""
    rows, length = sizes.checked(rows=rows, length=length)
    k = Builder("scan", lanes=sizes.lanes_for(length), groups=rows)
    x = k.buffer("x", "read", sizes.number(dtype), sizes.elements(rows=rows, length=length))
    out = k.buffer("out", "write", x.dtype, x.length)
    identity, join = _identity(by, x.dtype), _JOINS[by]
    running, before = k.shared("running", x.dtype, k.lanes), k.variable(identity, x.dtype)
    with k.loop(0, length, k.lanes) as first:
        own, i = k.variable(identity, x.dtype), first + k.lane
        with k.region("load"), k.when(i < length):
            own.set(x[k.group * length + i])
        with k.region("doubling"):
            running[k.lane] = own
            for distance in _powers_below(k.lanes):
                k.barrier()
                with k.when(k.lane >= distance):
                    own.set(join(running[k.lane - distance], own))
                k.barrier()
                running[k.lane] = own
        with k.region("carry"):
            with k.when(i < length):
                out[k.group * length + i] = join(before, own)
            k.barrier()
            before.set(join(before, running[k.lanes - 1]))
            k.barrier()
    return k.build()


def softmax(rows: int, columns: int, dtype: DTypeLike = "float32") -> Kernel:
    """`out` is the softmax of each row of `x`."""
    rows, columns = sizes.checked(rows=rows, columns=columns)
    k = Builder("softmax", lanes=sizes.lanes_for(columns), groups=rows)
    x = k.buffer("x", "read", sizes.floating(dtype), sizes.elements(rows=rows, columns=columns))
    out, row = k.buffer("out", "write", x.dtype, x.length), k.group * columns
    with k.region("maximum"):
        top = _joined(k, "maximum", x.dtype, columns, lambda i: x[row + i])
    with k.region("sum"):
        total = _joined(k, "add", x.dtype, columns, lambda i: math.exp(x[row + i] - top))
    with k.region("divide"), k.loop(k.lane, columns, k.lanes) as i:
        out[row + i] = math.exp(x[row + i] - top) / total
    return k.build()


def layer_norm(
    rows: int, columns: int, epsilon: float = 1e-5, dtype: DTypeLike = "float32"
) -> Kernel:
    """Each row of `x` with a mean of 0 and a variance of 1, times `scale`, plus `bias`."""
    rows, columns = sizes.checked(rows=rows, columns=columns)
    k = Builder("layer_norm", lanes=sizes.lanes_for(columns), groups=rows)
    x = k.buffer("x", "read", sizes.floating(dtype), sizes.elements(rows=rows, columns=columns))
    scale, bias = (k.buffer(name, "read", x.dtype, columns) for name in ("scale", "bias"))
    out, row = k.buffer("out", "write", x.dtype, x.length), k.group * columns
    with k.region("mean"):
        mean = _joined(k, "add", x.dtype, columns, lambda i: x[row + i]) / columns
    with k.region("variance"):
        squares = _joined(k, "add", x.dtype, columns, lambda i: (x[row + i] - mean) ** 2)
        deviation = math.sqrt(squares / columns + epsilon)
    with k.region("scale"), k.loop(k.lane, columns, k.lanes) as i:
        out[row + i] = (x[row + i] - mean) / deviation * scale[i] + bias[i]
    return k.build()


def attention(
    queries: int, keys: int, depth: int, heads: int = 1, dtype: DTypeLike = "float32"
) -> Kernel:
    """For each head, `out = softmax(q @ k.T / sqrt(depth)) @ v`. The heads are the first axis."""
    heads, queries, keys, depth = sizes.checked(
        heads=heads, queries=queries, keys=keys, depth=depth
    )
    asked = sizes.elements(heads=heads, queries=queries, depth=depth)
    held, dtype = sizes.elements(heads=heads, keys=keys, depth=depth), sizes.floating(dtype)
    k = Builder("attention", lanes=sizes.lanes_for(max(keys, depth)), groups=heads * queries)
    q = k.buffer("q", "read", dtype, asked)
    key, value = k.buffer("k", "read", dtype, held), k.buffer("v", "read", dtype, held)
    out, weights = k.buffer("out", "write", dtype, asked), k.shared("weights", dtype, k.lanes)
    row, head = k.group * depth, k.group // queries * keys * depth

    def score(j: Value) -> Value:
        total = k.variable(0, dtype)
        with k.region("scores"), k.loop(depth) as d:
            total += q[row + d] * key[head + j * depth + d]
        return total * depth**-0.5  # type: ignore[no-any-return]

    with k.region("maximum"):
        top = _joined(k, "maximum", dtype, keys, score)
    with k.loop(0, depth, k.lanes) as part:
        column, mixed, total = part + k.lane, k.variable(0, dtype), k.variable(0, dtype)
        with k.loop(0, keys, k.lanes) as first:
            with k.region("weights"):
                with k.when(first + k.lane < keys):
                    weights[k.lane] = math.exp(score(first + k.lane) - top)
                k.barrier()
            with k.region("values"):
                with k.when(column < depth), k.loop(math.minimum(keys - first, k.lanes)) as j:
                    total += weights[j]
                    mixed += weights[j] * value[head + (first + j) * depth + column]
                k.barrier()
        with k.region("store"), k.when(column < depth):
            out[row + column] = mixed / total
    return k.build()


def _joined(
    k: Builder, by: str, dtype: np.dtype[Any], length: int, element: Callable[[Value], Value]
) -> Value:
    """Gives every lane the join of `length` elements: each takes some, and they meet in a tree."""
    own, join = k.variable(_identity(by, dtype), dtype), _JOINS[by]
    with k.region("lanes"), k.loop(k.lane, length, k.lanes) as i:
        own.set(join(own, element(i)))
    with k.region("tree"):
        partial = k.shared("partial", dtype, k.lanes)
        partial[k.lane] = own
        k.barrier()
        for half in reversed(_powers_below(k.lanes)):
            with k.when(k.lane < half):
                partial[k.lane] = join(partial[k.lane], partial[k.lane + half])
            k.barrier()
        return partial[0]


def _powers_below(lanes: int) -> list[int]:
    return [1 << n for n in range(lanes.bit_length() - 1)]


def _identity(by: str, dtype: np.dtype[Any]) -> float:
    if not isinstance(by, str) or by not in _JOINS:
        raise misuse(f"by is {reprlib.repr(by)}", f"use one of {', '.join(_JOINS)}")
    low, high = (
        (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    return {"add": 0, "multiply": 1, "maximum": low, "minimum": high}[by]
