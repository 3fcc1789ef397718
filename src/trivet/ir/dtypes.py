"""Element types, shared by graphs and kernels."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]


class Kind(enum.Enum):
    BOOL = enum.auto()
    SIGNED = enum.auto()
    UNSIGNED = enum.auto()
    FLOAT = enum.auto()
    COMPLEX = enum.auto()


class Specials(enum.Enum):
    """Which of a float's bit patterns are not finite numbers."""

    IEEE = enum.auto()
    """Those with the highest exponent: two infinities, and NaNs."""
    ALL_ONES = enum.auto()
    """NaN has every bit of the exponent and the fraction set. There is no infinity."""
    NEGATIVE_ZERO = enum.auto()
    """NaN takes the place of -0. There is no infinity."""
    NONE = enum.auto()


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """An element type. Each exists once, so they compare by identity."""

    name: str
    kind: Kind
    numpy: np.dtype[Any]
    specials: Specials = Specials.NONE
    unused_bits: int = 0
    """An element takes at least a byte in memory. A smaller one lies in its low bits."""

    @property
    def size(self) -> int:
        return self.numpy.itemsize

    @property
    def bits(self) -> int:
        return 8 * self.size - self.unused_bits

    @property
    def is_float(self) -> bool:
        return self.kind is Kind.FLOAT

    @property
    def is_signed(self) -> bool:
        return self.kind is Kind.SIGNED

    @property
    def is_integer(self) -> bool:
        return self.kind in (Kind.SIGNED, Kind.UNSIGNED)

    @property
    def is_narrow(self) -> bool:
        """Whether this type is stored as it is, and computed on as a wider one."""
        return self.bits < (32 if self.is_float else 8)

    @property
    def computed(self) -> DType:
        """The type in which kernels hold a value of this type."""
        if not self.is_narrow:
            return self
        return f32 if self.is_float else i8 if self.is_signed else u8

    @property
    def stored(self) -> DType:
        """The element type of a kernel's buffer of this type."""
        return unsigned(8 * self.size) if self.is_narrow else self

    @property
    def lowest(self) -> float:
        return -np.inf if self.specials is Specials.IEEE else self.finite_range[0]

    @property
    def highest(self) -> float:
        return np.inf if self.specials is Specials.IEEE else self.finite_range[1]

    @cached_property
    def finite_range(self) -> tuple[float, float]:
        if self.is_float:
            info = ml_dtypes.finfo(self.numpy)  # type: ignore[no-untyped-call, unused-ignore]
            return float(info.min), float(info.max)
        if self.is_signed:
            return -(1 << (self.bits - 1)), (1 << (self.bits - 1)) - 1
        return (0, (1 << self.bits) - 1) if self.is_integer else (False, True)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return from_numpy, (self.numpy,)


boolean = DType("bool", Kind.BOOL, np.dtype(np.bool_))
i8, i16, i32, i64 = (DType(f"i{n}", Kind.SIGNED, np.dtype(f"int{n}")) for n in (8, 16, 32, 64))
u8, u16, u32, u64 = (DType(f"u{n}", Kind.UNSIGNED, np.dtype(f"uint{n}")) for n in (8, 16, 32, 64))
f16, f32, f64 = (
    DType(f"f{n}", Kind.FLOAT, np.dtype(f"float{n}"), Specials.IEEE) for n in (16, 32, 64)
)
bf16 = DType("bf16", Kind.FLOAT, np.dtype(ml_dtypes.bfloat16), Specials.IEEE)


def _compact(name: str, kind: Kind, scalar: Any, bits: int, specials: Specials) -> DType:
    return DType(name, kind, np.dtype(scalar), specials, unused_bits=8 - bits)


i4 = _compact("i4", Kind.SIGNED, ml_dtypes.int4, 4, Specials.NONE)
i2 = _compact("i2", Kind.SIGNED, ml_dtypes.int2, 2, Specials.NONE)
u4 = _compact("u4", Kind.UNSIGNED, ml_dtypes.uint4, 4, Specials.NONE)
u2 = _compact("u2", Kind.UNSIGNED, ml_dtypes.uint2, 2, Specials.NONE)
f8e4m3fn = _compact("f8e4m3fn", Kind.FLOAT, ml_dtypes.float8_e4m3fn, 8, Specials.ALL_ONES)
f8e5m2 = _compact("f8e5m2", Kind.FLOAT, ml_dtypes.float8_e5m2, 8, Specials.IEEE)
f8e4m3fnuz = _compact(
    "f8e4m3fnuz", Kind.FLOAT, ml_dtypes.float8_e4m3fnuz, 8, Specials.NEGATIVE_ZERO
)
f8e5m2fnuz = _compact(
    "f8e5m2fnuz", Kind.FLOAT, ml_dtypes.float8_e5m2fnuz, 8, Specials.NEGATIVE_ZERO
)
f6e2m3 = _compact("f6e2m3", Kind.FLOAT, ml_dtypes.float6_e2m3fn, 6, Specials.NONE)
f6e3m2 = _compact("f6e3m2", Kind.FLOAT, ml_dtypes.float6_e3m2fn, 6, Specials.NONE)
f4e2m1 = _compact("f4e2m1", Kind.FLOAT, ml_dtypes.float4_e2m1fn, 4, Specials.NONE)
f8e8m0 = _compact("f8e8m0", Kind.FLOAT, ml_dtypes.float8_e8m0fnu, 8, Specials.ALL_ONES)
"""A power of two, which is all exponent: it has no sign and no zero."""

c64, c128 = (DType(f"c{n}", Kind.COMPLEX, np.dtype(f"complex{n}")) for n in (64, 128))
COMPLEX = {f32: c64, f64: c128}
"""By the type of a part. Only a module's edges have these: a graph holds the parts as floats."""

BOOL = frozenset({boolean})
SIGNED = frozenset({i8, i16, i32, i64})
UNSIGNED = frozenset({u8, u16, u32, u64})
INTEGER = SIGNED | UNSIGNED
FLOAT = frozenset({f16, bf16, f32, f64})
NUMBER = INTEGER | FLOAT
FLOAT8 = frozenset({f8e4m3fn, f8e4m3fnuz, f8e5m2, f8e5m2fnuz})
COMPACT = FLOAT8 | {f8e8m0, f6e2m3, f6e3m2, f4e2m1, i4, i2, u4, u2}
"""Types that can be moved, compared and converted, but have no arithmetic."""
ANY = NUMBER | BOOL | COMPACT

_BY_NUMPY = {dtype.numpy: dtype for dtype in (*ANY, c64, c128)}


def from_numpy(dtype: DTypeLike) -> DType:
    """The type that NumPy calls `dtype`. Raises `KeyError` if we have none."""
    return _BY_NUMPY[np.dtype(dtype)]


def signed(bits: int) -> DType:
    return from_numpy(f"int{bits}")


def unsigned(bits: int) -> DType:
    return from_numpy(f"uint{bits}")


def names(dtypes: frozenset[DType]) -> list[str]:
    """The names of a set of types, in a fixed order."""
    return [d.name for d in sorted(dtypes, key=lambda d: (d.kind.value, d.bits, d.name))]
