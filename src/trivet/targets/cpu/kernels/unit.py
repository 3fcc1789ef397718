"""What the tuned kernels need to know of a processor."""

from __future__ import annotations

from dataclasses import dataclass

from trivet.ir.dtypes import DType

CACHE_LINE = 64


@dataclass(frozen=True)
class VectorUnit:
    name: str
    size: int
    """The bytes in a register."""
    registers: int
    cache: int
    """The bytes of a core's own cache that a kernel may plan on."""
    dots: tuple[str, ...] = ()
    """The ops for packed integers that it is quick at, the quickest first."""

    def width(self, dtype: DType) -> int:
        """How many elements to take at once. Those under 4 bytes are often widened on the way."""
        return self.size // max(dtype.size, 4)
