"""Element types, shared by graphs and kernels."""

from __future__ import annotations

import enum
from dataclasses import dataclass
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


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """An element type. Each exists once, so they compare by identity."""

    name: str
    kind: Kind
    numpy: np.dtype[Any]

    @property
    def size(self) -> int:
        return self.numpy.itemsize

    @property
    def bits(self) -> int:
        return 8 * self.size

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
        """Whether this is a float that is stored as it is, and computed on as f32."""
        return self.is_float and self.bits < 32

    @property
    def computed(self) -> DType:
        """The type in which kernels hold a value of this type."""
        return f32 if self.is_narrow else self

    @property
    def stored(self) -> DType:
        """The element type of a kernel's buffer of this type."""
        return unsigned(self.bits) if self.is_narrow else self

    @property
    def lowest(self) -> float:
        if self.is_float:
            return -np.inf
        return int(np.iinfo(self.numpy).min) if self.is_integer else False

    @property
    def highest(self) -> float:
        if self.is_float:
            return np.inf
        return int(np.iinfo(self.numpy).max) if self.is_integer else True

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return from_numpy, (self.numpy,)


boolean = DType("bool", Kind.BOOL, np.dtype(np.bool_))
i8, i16, i32, i64 = (DType(f"i{n}", Kind.SIGNED, np.dtype(f"int{n}")) for n in (8, 16, 32, 64))
u8, u16, u32, u64 = (DType(f"u{n}", Kind.UNSIGNED, np.dtype(f"uint{n}")) for n in (8, 16, 32, 64))
f16, f32, f64 = (DType(f"f{n}", Kind.FLOAT, np.dtype(f"float{n}")) for n in (16, 32, 64))
bf16 = DType("bf16", Kind.FLOAT, np.dtype(ml_dtypes.bfloat16))

BOOL = frozenset({boolean})
SIGNED = frozenset({i8, i16, i32, i64})
UNSIGNED = frozenset({u8, u16, u32, u64})
INTEGER = SIGNED | UNSIGNED
FLOAT = frozenset({f16, bf16, f32, f64})
NUMBER = INTEGER | FLOAT
ANY = NUMBER | BOOL

_BY_NUMPY = {dtype.numpy: dtype for dtype in ANY}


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
