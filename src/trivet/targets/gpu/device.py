"""What runs kernels on memory of its own: a GPU, or a stand-in for one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from trivet.ir.dims import Symbol
from trivet.ir.dtypes import Array
from trivet.kir.limits import Limits
from trivet.kir.nodes import Kernel
from trivet.plan.isa import Isa

ARCHITECTURE = "gpu"
LARGE_WORKGROUPS = "large_workgroups"
"""The feature of having 512 lanes and 48 KiB in a workgroup, where others have 256 and 16."""
ALIGNMENT = 256
"""Of each span that is given to a kernel. A device may touch its bytes up to a multiple of this."""


def isa_of(target: str) -> Isa:
    """What a plan for such a device may count on. It is known without one."""
    return Isa(target, ARCHITECTURE, frozenset(() if target == "webgpu" else {LARGE_WORKGROUPS}))


class Span(NamedTuple):
    memory: Any
    """What `Device.allocate` gave."""
    offset: int
    size: int


class Launch(NamedTuple):
    kernel: Kernel
    grid: int
    """At least 1."""
    buffers: tuple[Span, ...]
    scalars: Mapping[Symbol, int]
    """The value of each of the kernel's. Its invariants follow from them."""


class Failure(NamedTuple):
    """A `Fail` statement that was reached, in the earliest launch of a batch that reached one."""

    launch: int
    check: int
    found: int


class Batch(Protocol):
    def __call__(self, uploads: Sequence[Array], downloads: Sequence[Array]) -> Failure | None:
        """Copies in, launches in order, copies out and waits. The arrays are contiguous bytes."""


class Code(Protocol):
    """Loaded kernels. They are freed with it and its batches."""

    def record(
        self,
        uploads: Sequence[Span],
        launches: Sequence[Launch],
        downloads: Sequence[Span],
        once: bool,
    ) -> Batch:
        """Unless it is for running `once`, it is worth preparing well. Any span may be empty.

        One thread at a time runs a batch, but several may run batches of other `Code`.
        """


class Device(Protocol):
    """Each method raises `ResourceError` if the device has too little memory, or is lost."""

    isa: Isa
    limits: Limits
    discrete: bool
    """Whether its memory is its own, so that the host's sets no limit to it."""

    def allocate(self, size: int) -> Any:
        """So many bytes, a multiple of `ALIGNMENT`, which are freed when nothing refers to them."""

    def write(self, span: Span, data: Array) -> None:
        """Copies contiguous bytes in, before any later batch runs."""

    def load(self, kernels: Sequence[Kernel]) -> Code:
        """They are valid, and within the limits."""
