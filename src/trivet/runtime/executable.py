"""What compiling ends in: plain data, with no addresses in it.

The records are named tuples, which take a fifth of the time of dataclasses to define.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from trivet.runtime.packing import Packing


@dataclass(frozen=True)
class TensorSpec:
    """An input or output of a model. A free axis is a string, which names it."""

    name: str
    dtype: np.dtype[Any]
    """`object` for strings."""
    shape: tuple[int | str, ...] | None
    """None where the model leaves even the rank open."""
    kind: str = "tensor"
    """Or a "sequence" of such tensors, a "map", "maps" in a list, or an output that is "absent"."""
    optional: bool = False
    """Whether a call may leave this input out."""

    @property
    def is_numeric(self) -> bool:
        return self.kind == "tensor" and self.dtype != object

    def __str__(self) -> str:
        axes = "..." if self.shape is None else ", ".join(map(str, self.shape))
        tensor = f"{'str' if self.dtype == object else self.dtype}[{axes}]"
        described = {"tensor": tensor, "sequence": f"a list of {tensor}", "map": "a dict"}
        described |= {"maps": "a list of dicts", "absent": "None"}
        return f"{self.name}: {described[self.kind]}{' or None' if self.optional else ''}"


class Variable(NamedTuple):
    """What a model keeps between runs. Code has it as a further input, and a further output."""

    spec: TensorSpec
    port: str
    """The name of that input."""
    initial: NDArray[Any] | None
    """None for zeros."""


@dataclass(frozen=True)
class Signature:
    """How a model is called."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    defaults: tuple[TensorSpec, ...] = ()
    """Weights that a call may replace, by passing them as inputs."""
    states: frozenset[str] = frozenset()
    """The inputs that a call updates in place."""
    variables: tuple[Variable, ...] = ()

    @property
    def variable_shapes(self) -> dict[str, tuple[int, ...]]:
        """By port. They follow the shapes of a call's own inputs."""
        return {x.port: tuple(map(int, x.spec.shape or ())) for x in self.variables}


class Interface(NamedTuple):
    """What callers need to know of a model, as it was compiled for one kind of call."""

    signature: Signature
    fingerprint: str
    ranks: tuple[tuple[str, int], ...]
    """The inputs that it takes, in order."""
    pinned: dict[str, NDArray[Any]]
    """The inputs that decided its structure, and the elements that they must have."""
    texts: dict[str, int] | None = None
    """The graph's own strings, if a call needs a table for strings and containers at all."""
    packing: Packing | None = None
    """How callers share one call, if they may."""
    advisories: tuple[str, ...] = ()
    """What each run warns of."""

    def takes(
        self, shapes: Mapping[str, tuple[int, ...]], arrays: Mapping[str, NDArray[Any]]
    ) -> bool:
        """Whether it is for such a call, as far as can be told without working out sizes."""
        ranks = tuple((name, len(shape)) for name, shape in shapes.items())
        return ranks == self.ranks and self.holds(arrays)

    def holds(self, arrays: Mapping[str, NDArray[Any]]) -> bool:
        for name, wanted in self.pinned.items():
            found = arrays.get(name)
            if found is None or found.shape != wanted.shape or found.tobytes() != wanted.tobytes():
                return False
        return True


class Image(NamedTuple):
    """Position-independent machine code that calls nothing, and where each function starts."""

    code: bytes
    entries: dict[str, int]


class Condition(NamedTuple):
    """A guard on sizes, in the words of the model."""

    relation: str
    """How the subject must compare: it is the left side for == and <=, and the right for >=."""
    subject: str
    origin: str
    left_axis: tuple[str, int] | None = None
    """The input and axis that the left side is, if it is just that."""
    right_axis: tuple[str, int] | None = None


class GuardSite(NamedTuple):
    """A guard of the table, and the registers that hold its terms."""

    condition: Condition
    left: int
    right: int
    invalid: int


class Source(NamedTuple):
    """What an index is computed from: an input's elements, or the length of one of its axes."""

    name: str
    axis: int | None = None


class IndexSite(NamedTuple):
    """A place where a kernel checks an index that comes from data."""

    origin: str
    source: Source | None
    extent: int
    """The register that holds the length of the axis."""


class Port(NamedTuple):
    """The registers that hold a tensor's address and the size of each axis."""

    address: int
    shape: tuple[int, ...]


class HostSite(NamedTuple):
    """A step that runs in Python, and where its operands and results are."""

    function: Callable[..., Sequence[NDArray[Any]]]
    options: dict[str, Any]
    origin: str
    operands: tuple[tuple[Port, np.dtype[Any]], ...]
    results: tuple[tuple[Port, np.dtype[Any]], ...]


class Result(NamedTuple):
    port: Port
    known: bool
    """Whether its shape is known before the run, so that the caller's array can be written."""
    state: int | None
    """The input whose buffer it is, if it is a state."""


class Segment(NamedTuple):
    """Scratch memory that the step loop allocates. Its capacity is in the register after it."""

    address: int
    size: int | None
    """The register that holds the bytes it will need, if that is known before the run."""


class Executable(NamedTuple):
    table: NDArray[np.int64]
    """The instructions, as `runtime.table` defines them."""
    sizing: int
    """Where the first part of the table ends, which works out sizes and checks guards."""
    registers: NDArray[np.int64]
    """Their first values."""
    inputs: tuple[Port, ...]
    results: tuple[Result, ...]
    output_dtypes: tuple[np.dtype[Any], ...]
    segments: tuple[Segment, ...]
    constants: dict[int, NDArray[Any]]
    """Weights as kernels want them, under the register that takes each one's address."""
    sites: tuple[GuardSite | IndexSite | HostSite, ...]
    kernels: Image
    driver: Image
    """The step loop and the workers of the thread pool."""
