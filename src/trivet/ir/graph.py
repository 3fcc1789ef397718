"""Values, nodes and graphs, in static single assignment form."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

from trivet.errors import ModelError
from trivet.ir import dims
from trivet.ir.dims import Dim, Polynomial, Symbol
from trivet.ir.dtypes import COMPLEX, Array, DType
from trivet.ir.indices import Shape
from trivet.runtime.executable import Signature


class InvalidNode(ModelError):
    """A node breaks its contract. Whoever built it adds where it came from."""


class Misfit(ModelError):
    """A model whose only faults are invalid nodes, which `details` lists."""

    def __init__(self, message: str, details: str = "") -> None:
        super().__init__(message)
        self.details = details


class NoRule(Exception):
    """A contract has no such rule, or none for this node."""


class NeedsCall(Exception):
    """The graph's structure depends on the inputs, so it can be built only for a call."""

    signature: Signature | None = None
    digest = ""


@dataclass(frozen=True)
class TensorType:
    dtype: DType
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def count(self) -> Dim:
        return dims.product(self.shape)

    @property
    def nbytes(self) -> Dim:
        return self.count * self.dtype.size

    @property
    def is_static(self) -> bool:
        return all(isinstance(size, int) for size in self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


class Role(enum.Enum):
    """How an op reads its operands, which is all that fusion needs to know of it."""

    VIEW = enum.auto()
    """Each element is an operand's element, or is known from its index."""
    ELEMENTWISE = enum.auto()
    REDUCTION = enum.auto()
    """Works along one axis, and needs each operand element for one row alone."""
    WINDOW = enum.auto()
    """Reads each operand element a few times."""
    CONTRACTION = enum.auto()
    """Reads each operand element many times."""
    OPAQUE = enum.auto()
    """Is a kernel of its own, and fuses with nothing."""
    CONTROL = enum.auto()
    """Is carried out by the step loop, with no kernel."""


CONTRACTS: dict[str, Contract] = {}
Tangents: TypeAlias = "Sequence[Value | None]"
"""A change in each of some values. None is zero."""


class Contract:
    """All that is true of one op. `trivet.ops` adds how each kind is lowered."""

    role: ClassVar[Role]
    version = 1
    folds = False
    """Whether NumPy gives the bits that a kernel would, so that constants can be folded."""
    has_effect = False
    """Whether a node stays even when nothing uses its results."""
    expands = False
    """Whether `evaluate` gives a view that repeats its operand, and so costs no memory."""

    def __init__(self, name: str) -> None:
        assert name not in CONTRACTS, f"two contracts are named {name}"
        self.name = name
        CONTRACTS[name] = self

    def infer(self, *operands: Any, **attributes: Any) -> TensorType | tuple[TensorType, ...]:
        """The result types for these operand types. Raises `InvalidNode` if there are none."""
        raise NotImplementedError

    def evaluate(self, *operands: Any, **attributes: Any) -> Any:
        """The NumPy definition. Dims among the attributes arrive as ints."""
        raise NotImplementedError

    def evaluate_dims(self, *operands: Any, **attributes: Any) -> Array | None:
        """The result for object arrays of dims, where it is such an array too."""
        return None

    def tangent(self, node: Node, tangents: Tangents) -> Value | None:
        """The change in a float result for changes in the operands, of which some are not zero.

        Only ops that have `cotangents` may be applied to the changes.
        """
        raise NoRule

    def cotangents(self, node: Node, cotangent: Value, linear: Sequence[bool]) -> Tangents:
        """The transpose of a node that is linear in some operands. Those have no value to read."""
        raise NoRule

    def batched(self, node: Node, mapped: Sequence[bool], size: Dim) -> Value:
        """The node for `size` cases at once, along a new first axis, in the same order of sums.

        The `mapped` operands already have that axis. The attributes and the result do not.
        """
        raise NoRule

    def __repr__(self) -> str:
        return self.name


@dataclass(eq=False, repr=False, slots=True)
class Value:
    """A tensor: a graph's input, a node's result, or a constant that belongs to no graph.

    Arithmetic operators add nodes to the graph that is being built.
    """

    type: TensorType
    node: Node | None = None
    literal: Array | None = None
    """A constant's elements. An array of objects holds dims, and is known once sizes are."""

    __array_ufunc__ = None

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def array(self) -> Array | None:
        """The elements, if they are plain numbers that are known now."""
        return None if self.literal is None or self.literal.dtype == object else self.literal

    def made_by(self, op: Contract) -> Node | None:
        return self.node if self.node is not None and self.node.op is op else None

    def __add__(self, other: Value | float) -> Value:
        return _operator("add")(self, other)

    def __radd__(self, other: float) -> Value:
        return _operator("add")(other, self)

    def __sub__(self, other: Value | float) -> Value:
        return _operator("subtract")(self, other)

    def __rsub__(self, other: float) -> Value:
        return _operator("subtract")(other, self)

    def __mul__(self, other: Value | float) -> Value:
        return _operator("multiply")(self, other)

    def __rmul__(self, other: float) -> Value:
        return _operator("multiply")(other, self)

    def __truediv__(self, other: Value | float) -> Value:
        return _operator("divide")(self, other)

    def __rtruediv__(self, other: float) -> Value:
        return _operator("divide")(other, self)

    def __neg__(self) -> Value:
        return _operator("negate")(self)

    def __repr__(self) -> str:
        return f"<{self.type} from {self.node.op}>" if self.node else f"<{self.type}>"


@dataclass(eq=False, repr=False, slots=True)
class Node:
    op: Contract
    inputs: tuple[Value, ...]
    attributes: Mapping[str, Any]
    origins: tuple[str, ...]
    """The user's names for the nodes that this one came from."""
    outputs: tuple[Value, ...] = ()

    @property
    def output(self) -> Value:
        (only,) = self.outputs
        return only

    @property
    def origin(self) -> str:
        """The name to give it in a message."""
        return self.origins[0] if self.origins else self.op.name

    @property
    def graphs(self) -> list[Graph]:
        return [value for value in self.attributes.values() if isinstance(value, Graph)]

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes[attribute]

    def __repr__(self) -> str:
        return f"<{self.op} of {self.origins}>"


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in the order that they run. It uses no outside value but constants."""

    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Value, ...]

    def walk(self) -> Iterator[Node]:
        """Every node, those of nested graphs included."""
        for node in self.nodes:
            yield node
            for graph in node.graphs:
                yield from graph.walk()

    @property
    def bound(self) -> set[Symbol]:
        """The symbols that its own nodes give values to, and that have none outside it."""
        return {symbol for node in self.nodes for symbol in node.attributes.get("binds", ())}

    def users(self) -> dict[Value, list[Node]]:
        """The nodes that read each value, once for each time that they do."""
        found: dict[Value, list[Node]] = {}
        for node in self.nodes:
            for value in node.inputs:
                found.setdefault(value, []).append(node)
        return found


@dataclass(frozen=True)
class Guard:
    """A fact about sizes that compiled code relies on: `left == right` or `left <= right`."""

    left: Dim
    relation: str
    right: Dim
    subject: str = field(default="a size", compare=False)
    """What it measures, for messages: `left`, or `right` if this is a floor."""
    origin: str = field(default="", compare=False)
    invalid: Dim = field(default=1, compare=False)
    """Not 0 where a failure makes the call invalid. Otherwise the call needs other code."""

    @property
    def is_floor(self) -> bool:
        return self.relation == "<=" and isinstance(self.left, int) and self.left <= 1

    def holds(self, sizes: Mapping[Symbol, int]) -> bool:
        left, right = dims.evaluate(self.left, sizes), dims.evaluate(self.right, sizes)
        return left == right if self.relation == "==" else left <= right

    def __str__(self) -> str:
        return f"{self.left} {self.relation} {self.right}"


@dataclass(frozen=True)
class Parameter:
    """A model's input as declared: each axis is fixed, or has a symbol of its own."""

    name: str
    type: TensorType
    axis_names: tuple[str | None, ...]
    """What the model calls each free axis."""


@dataclass(frozen=True, eq=False)
class Module:
    """A whole model: its graph, the names around it, and the sizes that it holds for."""

    graph: Graph
    parameters: tuple[Parameter, ...]
    output_names: tuple[str, ...]
    guards: tuple[Guard, ...] = ()
    states: Mapping[int, int] = field(default_factory=dict)
    """Outputs that take the place of an input, in the caller's own buffer: output to input."""
    pinned: Mapping[str, Array] = field(default_factory=dict)
    """Inputs that decided the structure, and the elements that they must have."""
    texts: Mapping[str, int] = field(default_factory=dict)
    """The number that stands for each string in the graph, counting from 0."""
    declared: Signature | None = None
    """What the model says of itself, where it has more to say than the graph does."""
    digest: str = ""
    """A hash of its source, which covers what only other variants would show."""
    as_written: bool = False
    """Whether its format gives each op's accuracy, so that no rewrite may change rounding."""
    advisories: tuple[str, ...] = ()
    """Why its format does not say what its results are, if it does not."""
    complex_outputs: frozenset[int] = frozenset()
    """The graph has each with a last axis for its two parts, as it has a complex parameter."""

    @property
    def output_types(self) -> tuple[TensorType, ...]:
        """As callers see them."""
        return tuple(
            TensorType(COMPLEX[y.dtype], y.shape[:-1]) if i in self.complex_outputs else y.type
            for i, y in enumerate(self.graph.outputs)
        )

    @property
    def symbols(self) -> frozenset[Symbol]:
        """Those of the free axes, which are known before a run."""
        return dims.symbols(*(size for p in self.parameters for size in p.type.shape))


def map_dims(attribute: Any, change: Callable[[Dim], Dim]) -> Any:
    """An attribute, or a dict of them, with `change` applied to each symbolic dim."""
    if isinstance(attribute, Polynomial):
        return change(attribute)
    if isinstance(attribute, tuple):
        return tuple([n if type(n) is int else map_dims(n, change) for n in attribute])
    if isinstance(attribute, dict):
        return {name: map_dims(item, change) for name, item in attribute.items()}
    return attribute


def _operator(name: str) -> Callable[..., Value]:
    contract = CONTRACTS[name]
    assert callable(contract)
    return contract
