"""Providers, which turn a group into a kernel, and tiers, which choose among them."""

from __future__ import annotations

import hashlib
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

from trivet.ir import dims, dtypes
from trivet.ir.dims import Dim, Symbol
from trivet.ir.dtypes import Array, DType
from trivet.ir.graph import Contract, Graph, Node
from trivet.kir.nodes import LOCAL_ALIGNMENT, Kernel
from trivet.passes.groups import Group
from trivet.plan.isa import Isa as Isa

GENERIC = "generic"
"""The architecture of the tier that belongs to every machine."""


@dataclass(frozen=True)
class Query:
    """A group to make a kernel for, and the machine that will run it."""

    group: Group
    isa: Isa


@dataclass(frozen=True)
class IndexCheck:
    """A check that a kernel can fail: the node of its group, by position, and the axis's length."""

    node: int
    extent: Dim


@dataclass(frozen=True)
class Packing:
    """How a constant is laid out for a kernel, once, when the model is compiled."""

    size: int
    """In bytes."""
    arrange: Callable[[Array], Array]


@dataclass(frozen=True)
class Lowering:
    """A kernel whose buffers are its group's inputs and then its output.

    With `in_place`, the output's buffer starts as the anchor's first operand. That is then not
    passed, unless the anchor has it as another operand too.
    """

    kernel: Kernel
    checks: tuple[IndexCheck, ...] = ()
    packings: Mapping[int, Packing] = field(default_factory=dict)
    """For constant inputs that are not wanted row-major, by position."""
    in_place: bool = False
    arguments: Mapping[Symbol, Symbol] = field(default_factory=dict)
    """The group's symbol for each of the kernel's, where it was built for another group."""

    def size(self, size: Dim) -> Dim:
        """One of the kernel's sizes, in the group's symbols."""
        return dims.substitute(size, self.arguments)


def _takes_all(query: Query) -> None:
    return None


@dataclass(frozen=True)
class Provider:
    name: str
    contracts: Mapping[Contract | None, int]
    """The anchors that it takes, with the version of each that it implements. None is no anchor."""
    build: Callable[[Query], Lowering | Graph]
    """Gives a kernel, or a graph of simpler ops to plan in the group's place."""
    objection: Callable[[Query], str | None] = _takes_all
    """Any reason against a group that the data here cannot express."""
    features: frozenset[str] = frozenset()
    dtypes: frozenset[DType] = dtypes.ANY
    weights: str = "row-major"
    scratch: str = "none"
    alignment: int = LOCAL_ALIGNMENT
    """Of its scratch and weights. Inputs and outputs need only their elements' alignment."""

    def takes(self, anchor: Node | None) -> bool:
        return (anchor.op if anchor else None) in self.contracts

    def why_not(self, query: Query) -> str | None:
        """The reason that it cannot lower a group whose anchor it takes, or None if it can."""
        anchor = query.group.anchor
        if missing := self.features - query.isa.features:
            return f"needs {', '.join(sorted(missing))}, which {query.isa.name} lacks"
        if anchor and self.contracts[anchor.op] != anchor.op.version:
            return f"implements version {self.contracts[anchor.op]} of {anchor.op}"
        dtype = (anchor.output if anchor else query.group.output).dtype
        if dtype not in self.dtypes:
            return f"takes {', '.join(dtypes.names(self.dtypes))}, not {dtype}"
        return self.objection(query)

    @cached_property
    def contract_names(self) -> list[str]:
        return [f"{op} v{n}" if op else "elementwise and views" for op, n in self.contracts.items()]

    @cached_property
    def fingerprint(self) -> str:
        """SHA-256 of its source, its name and its contracts, each after its length."""
        function = getattr(self.build, "func", self.build)
        digest = hashlib.sha256()
        for text in (_source(function.__module__), self.name, *self.contract_names):
            part = text.encode()
            digest.update(len(part).to_bytes(8, "little") + part)
        return digest.hexdigest()


@dataclass(frozen=True)
class Tier:
    """One architecture's preference among the suitable providers."""

    architecture: str
    precedence: int
    name: str
    features: frozenset[str]
    providers: tuple[Provider, ...]
    """Most preferred first."""

    def belongs_to(self, isa: Isa) -> bool:
        return self.architecture in (GENERIC, isa.architecture)

    def applies(self, isa: Isa) -> bool:
        return self.belongs_to(isa) and self.features <= isa.features

    def preferred(self, query: Query, suitable: Sequence[Provider]) -> Provider | None:
        return next((p for p in self.providers if any(p is other for other in suitable)), None)


@cache
def _source(module: str) -> str:
    """The text of a module, and of the modules of its layer that it builds on."""
    layer = ".".join(module.split(".")[:2])
    found, pending = {module}, [module]
    while pending:
        for item in vars(sys.modules[pending.pop()]).values():
            owner = inspect.getmodule(item) if callable(item) or inspect.ismodule(item) else None
            if owner and owner.__name__.startswith(f"{layer}.") and owner.__name__ not in found:
                found.add(owner.__name__)
                pending.append(owner.__name__)
    return "".join(inspect.getsource(sys.modules[name]) for name in sorted(found))
