"""Declares a kernel's buffers, and reads and writes their elements.

WGSL has nothing smaller than a word, so small elements are packed, and stored by atomics that leave
their neighbours alone. Buffers that a shader has no bindings left for are copied into one pool.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from trivet.errors import UnsupportedError
from trivet.ir import dtypes
from trivet.ir.dtypes import DType
from trivet.kir import nodes
from trivet.kir.nodes import Access, Buffer, Kernel
from trivet.targets.webgpu.arithmetic import PAIR, convert, type_of

_RESERVED = 1
"""The binding of the status."""


class _Array(NamedTuple):
    name: str
    element: str
    atomic: bool
    start: str = ""
    """Added to the number of a word."""

    def at(self, index: str) -> str:
        return f"{self.name}[{self.start}{index}]"

    def read(self, index: str) -> str:
        return f"atomicLoad(&{self.at(index)})" if self.atomic else self.at(index)

    def write(self, index: str, value: str) -> str:
        place = self.at(index)
        return f"atomicStore(&{place}, {value});" if self.atomic else f"{place} = {value};"

    @property
    def type(self) -> str:
        return f"atomic<{self.element}>" if self.atomic else self.element


class Storage:
    def __init__(self, kernel: Kernel, bindings: int, let: Callable[[str], str]) -> None:
        self._kernel, self._let = kernel, let
        self._joined = {x.buffer for x in nodes.walk(kernel.body) if isinstance(x, nodes.Atomic)}
        room = bindings - _RESERVED
        # Those that need no copy back are the first to go.
        ranked = sorted(kernel.buffers, key=lambda x: (x not in self._joined, _is_read(x)))
        self.pooled = tuple(ranked[room - 1 :]) if len(ranked) > room else ()
        self.bound = tuple(x for x in kernel.buffers if x not in self.pooled)
        self._pool = _Array("pool", "u32", atomic=not all(map(_is_read, self.pooled)))
        own = (*self.bound, *kernel.shared, *kernel.locals)
        self._arrays = {buffer: self._array(f"b{n}", buffer) for n, buffer in enumerate(own)}
        for n, buffer in enumerate(self.pooled):
            self._arrays[buffer] = self._pool._replace(start=f"launch.start{n} + ")

    def _array(self, name: str, buffer: Buffer) -> _Array:
        if _is_packed(buffer):
            return _Array(name, "u32", atomic=not _is_read(buffer))
        return _Array(name, type_of(buffer.dtype), atomic=buffer in self._joined)

    def declarations(self, first: int) -> list[str]:
        """All are writable, as one allocation cannot be bound both ways in a launch."""
        arrays = [(self._arrays[x], ascii(x.name)) for x in self.bound]
        arrays += [(self._pool, ascii([x.name for x in self.pooled]))] if self.pooled else []
        lines = [
            f"@group(0) @binding({n}) var<storage, read_write> {x.name}: array<{x.type}>; // {name}"
            for n, (x, name) in enumerate(arrays, first)
        ]
        return lines + [f"var<workgroup> {self._sized(x)}" for x in self._kernel.shared]

    def locals(self) -> list[str]:
        return [f"var {self._sized(buffer)}" for buffer in self._kernel.locals]

    def _sized(self, buffer: Buffer) -> str:
        array, length = self._arrays[buffer], buffer.length
        assert isinstance(length, int)
        words = -(-length * buffer.dtype.size // 4) if _is_packed(buffer) else length
        return f"{array.name}: array<{array.type}, {max(words, 1)}>; // {buffer.name!a}"

    def load(self, buffer: Buffer, index: str) -> str:
        array, dtype = self._arrays[buffer], buffer.dtype
        if _is_packed(buffer):
            word, shift = self._packing(dtype, index)
            bits = f"({array.read(word)} >> {shift}) & {_mask(dtype)}"
            return convert("cast", bits, dtypes.u32, dtype)
        if array.element == type_of(dtype):
            return array.read(f"u32({index})")
        if dtype.size == 4:
            return convert("bitcast", array.read(f"u32({index})"), dtypes.u32, dtype)
        low = self._let(f"u32({index}) * 2u")
        pair = f"{PAIR}({array.read(low)}, {array.read(f'{low} + 1u')})"
        return convert("bitcast", pair, dtypes.u64, dtype)

    def store(self, buffer: Buffer, index: str, value: str) -> list[str]:
        array, dtype = self._arrays[buffer], buffer.dtype
        if _is_packed(buffer):
            word, shift = self._packing(dtype, index)
            bits = f"({_word(value, dtype)} & {_mask(dtype)})"
            return [
                f"atomicAnd(&{array.at(word)}, ~({_mask(dtype)} << {shift}));",
                f"atomicOr(&{array.at(word)}, {bits} << {shift});",
            ]
        if array.element == type_of(dtype):
            return [array.write(f"u32({index})", value)]
        if dtype.size == 4:
            return [array.write(f"u32({index})", convert("bitcast", value, dtype, dtypes.u32))]
        low = self._let(f"u32({index}) * 2u")
        pair = self._let(convert("bitcast", value, dtype, dtypes.u64))
        return [array.write(low, f"{pair}.x"), array.write(f"{low} + 1u", f"{pair}.y")]

    def atomic(self, op: str, buffer: Buffer, index: str, value: str) -> str:
        array = self._arrays[buffer]
        if array.element != type_of(buffer.dtype) and op in ("min", "max"):
            raise UnsupportedError(
                f"kernel '{self._kernel.name}' has atomics on more buffers than this adapter "
                f"binds.\nFix: join some of those buffers into one."
            )
        joined = f"atomic{op.title()}(&{array.at(f'u32({index})')}, {array.element}({value}))"
        return f"{type_of(buffer.dtype)}({joined})"

    def _packing(self, dtype: DType, index: str) -> tuple[str, str]:
        """An element's word, and its first bit there."""
        byte = self._let(f"u32({self._let(index)}) * {dtype.size}u")
        return f"{byte} / 4u", self._let(f"{byte} % 4u * 8u")


def _is_read(buffer: Buffer) -> bool:
    return buffer.access is Access.READ


def _is_packed(buffer: Buffer) -> bool:
    return buffer.dtype.size < 4 and buffer.access is not Access.LOCAL


def _word(value: str, dtype: DType) -> str:
    return convert("cast", value, dtype, dtypes.u32)


def _mask(dtype: DType) -> str:
    return f"{(1 << 8 * dtype.size) - 1:#x}u"
