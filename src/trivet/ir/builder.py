"""Builds graphs. Ops add their nodes to the builder whose `with` block is open."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, Token
from dataclasses import replace
from typing import Any, Self, TypeVar, cast

from trivet.errors import ResourceError, UnsupportedError
from trivet.ir import constants, dims
from trivet.ir.dims import Dim, Symbol
from trivet.ir.dtypes import Array
from trivet.ir.graph import (
    Contract,
    Graph,
    Guard,
    InvalidNode,
    NeedsCall,
    Node,
    Role,
    TensorType,
    Value,
    map_dims,
)
from trivet.ir.sizes import LARGEST, MOST_PINNED, Sizes
from trivet.runtime.arguments import breach

_current: ContextVar[Builder] = ContextVar("builder")
_SHARED_BYTES = 256
"""Equal constants up to this size become one value, so that nodes on them can merge."""
_MOST_ELEMENTS = 2**58
MOST_AXES = 32
_T = TypeVar("_T")


class Require(Contract):
    """Checks a guard where it stands, for sizes found at run time or code that may not run."""

    role = Role.CONTROL
    has_effect = True

    def infer(self, *, left: Dim, relation: str, right: Dim, subject: str) -> tuple[()]:
        return ()


class Define(Contract):
    """Gives a symbol the value of a formula in sizes that are found at run time."""

    role = Role.CONTROL

    def infer(self, *, binds: tuple[Symbol], size: Dim) -> tuple[()]:
        return ()


require = Require("require")
define = Define("define")


def current() -> Builder:
    return _current.get()


def innermost() -> Builder | None:
    return _current.get(None)


def emit(op: Contract, *inputs: Value, **attributes: Any) -> Value:
    (result,) = current().add(op, inputs, attributes)
    return result


class Builder:
    """Infers types, folds constants and merges equal nodes as they are added.

    With `sizes`, what contracts ask of symbolic sizes is recorded as guards. Without, the builder
    is remaking a graph whose guards are already known.
    """

    def __init__(self, sizes: Sizes | None = None, parent: Builder | None = None) -> None:
        self.sizes, self._parent = sizes, parent
        self.origins: tuple[str, ...] = parent.origins if parent else ()
        self.captured: dict[Value, Value] = {}
        """The enclosing graph's values that were used here, and the inputs that stand for them."""
        self._tokens: list[Token[Builder]] = []
        self._inputs: list[Value] = []
        self._nodes: list[Node] = []
        self._own: set[Value] = set()
        self._seen: dict[Hashable, Node] = {}
        self._constants: dict[Hashable, Value] = {}
        self._remembered: dict[Hashable, object] = {}
        self._allowance: constants.Allowance = (
            parent._allowance if parent else constants.Allowance()
        )

    def __enter__(self) -> Self:
        self._tokens.append(_current.set(self))
        return self

    def __exit__(self, *exception: object) -> None:
        _current.reset(self._tokens.pop())

    def nested(self) -> Builder:
        """A builder for a graph inside this one, which may use this one's values."""
        return Builder(self.sizes, self)

    def is_within(self, outer: Builder) -> bool:
        return self is outer or (self._parent is not None and self._parent.is_within(outer))

    @contextmanager
    def at(self, *origins: str) -> Iterator[None]:
        """Credits the nodes made in the block to these source nodes."""
        before, self.origins = self.origins, origins
        try:
            yield
        finally:
            self.origins = before

    def input(self, type: TensorType) -> Value:
        self._inputs.append(self._new_value(type))
        return self._inputs[-1]

    def dims(self, elements: Dim | Sequence[Dim]) -> Value:
        """An i64 constant whose elements are dims."""
        return self._constant(constants.of_dims(elements))

    def add(
        self,
        op: Contract,
        inputs: Sequence[Value],
        attributes: Mapping[str, Any],
        result: TensorType | None = None,
    ) -> tuple[Value, ...]:
        """A node's results. Whoever remakes a node already knows the type of its `result`."""
        inputs = tuple(map(self._local, inputs))
        attributes = self._current(attributes)
        key = (op, inputs, tuple(sorted(attributes.items())))
        if key in self._seen:
            return self._seen[key].outputs
        inferred = result or self._infer(op, inputs, attributes)
        attributes = self._current(attributes)
        if isinstance(inferred, TensorType):
            folded = constants.fold(op, inputs, attributes, inferred, self._allowance)
            if folded is not None:
                return (self._constant(folded),)
            inferred = (inferred,)
        node = self._seen[key] = Node(op, inputs, attributes, self.origins)
        node.outputs = tuple([self._new_value(type, node) for type in inferred])
        self._nodes.append(node)
        if self.sizes is not None and attributes:
            self.sizes.track(node)
        return node.outputs

    def _infer(
        self, op: Contract, inputs: Sequence[Value], attributes: Mapping[str, Any]
    ) -> TensorType | tuple[TensorType, ...]:
        inferred = op.infer(*[value.type for value in inputs], **attributes)
        if not isinstance(inferred, TensorType):
            return inferred
        inferred = self._resolved(inferred)
        if math.prod([n or 1 for n in inferred.shape if isinstance(n, int)]) > _MOST_ELEMENTS:
            raise InvalidNode(f"its result is {inferred}, which no array can be")
        if inferred.rank > MOST_AXES:
            raise ResourceError(
                f"a tensor has {inferred.rank} axes, and trivet's limit is {MOST_AXES}.\n"
                f"Fix: merge some axes."
            )
        return inferred

    def finish(self, outputs: Sequence[Value]) -> Graph:
        """The graph that computes `outputs`, without the nodes that they do not need."""
        outputs = tuple(map(self._local, outputs))
        needed, kept = set(outputs), []
        for node in reversed(self._nodes):
            binds = node.attributes.get("binds")  # its sizes may be used where its results are not
            if node.op.has_effect or binds or not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                kept.append(node)
        return Graph((*self._inputs, *self.captured.values()), tuple(reversed(kept)), outputs)

    # Facts about sizes

    def resolve(self, size: Dim) -> Dim:
        """A size in terms of the symbols that are still in use."""
        return size if self.sizes is None else self.sizes.resolve(size)

    def require(self, left: Dim, relation: str, right: Dim, subject: str, invalid: Dim = 1) -> None:
        """Makes `left == right` or `left <= right` a condition of a valid call."""
        left, right = self.resolve(left), self.resolve(right)
        if left == right or (relation == "<=" and dims.at_most(left, right)):
            return
        guard = Guard(left, relation, right, subject, ", ".join(self.origins[:1]), invalid)
        if isinstance(left, int) and isinstance(right, int):
            raise InvalidNode(breach(subject, ">=" if guard.is_floor else relation, left, right))
        if self.sizes is None:
            return
        if self._parent is None and self.sizes.known_before_run(left, right):
            self.sizes.record(guard)
        elif self.sizes.known_before_run(left, right) and self._expects(guard):
            self.sizes.record(replace(guard, invalid=0))  # this graph may not run at all
        else:
            self._rule_out(invalid)
            facts = {"left": left, "relation": relation, "right": right, "subject": subject}
            self.add(require, (), facts)

    def decide(self, left: Dim, right: Dim, *, usually: bool) -> bool | None:
        """Whether `left <= right`, behind a guard. None if only the data can tell."""
        left, right = self.resolve(left), self.resolve(right)
        if dims.at_most(left, right) or dims.at_most(right + 1, left):
            return dims.at_most(left, right)
        if self.sizes is None or not self.sizes.known_before_run(left, right):
            return None
        margin = self.sizes.actual(right - left)
        holds = usually if margin is None else margin >= 0
        low, high = (left, right) if holds else (right + 1, left)
        self.sizes.record(Guard(low, "<=", high, origin=", ".join(self.origins[:1]), invalid=0))
        return holds

    def is_one(self, size: Dim) -> bool:
        """Whether a size is 1. A symbolic one is taken not to be, unless the call says so."""
        size = self.resolve(size)
        if size != 1 and self.sizes is not None and self.sizes.actual(size) == 1:
            self.sizes.record(Guard(size, "==", 1, invalid=0))
            return True
        return size == 1

    def shortened(self, size: Dim, deepest: int = 2) -> Dim:
        """A size, or a symbol for it if it is found at run time by a formula that nests deeply."""
        sizes = self.sizes
        if sizes is None or sizes.known_before_run(size) or dims.depth(size) <= deepest:
            return size

        def make() -> Symbol:
            self.require(0, "<=", size, "a size")
            self.require(size, "<=", LARGEST, "a size")
            low, high = dims.bounds(size)
            symbol = sizes.found_at_run_time(int(max(low, 0)), int(min(high, LARGEST)))
            self.add(define, (), {"binds": (symbol,), "size": size})
            sizes.definitions[symbol] = size
            return symbol

        return self.remembered(size, make)

    def need_call(self, subject: str, size: Dim) -> None:
        """Insists that `size` has a value in the call that this graph is being built for."""
        assert self.sizes is not None
        if not self.sizes.known_before_run(size):
            raise UnsupportedError(f"{subject} that depends on a size found in the data")
        if self.sizes.shapes is None and not isinstance(size, int):
            raise NeedsCall(f"{subject} depends on the size of a free axis")

    def pin(self, size: Dim, subject: str) -> int:
        """A size as a plain number, behind a guard."""
        if isinstance(size := self.resolve(size), int):
            return size
        self.need_call(subject, size)
        assert self.sizes is not None
        actual = self.sizes.actual(size) or 0
        self.sizes.record(Guard(size, "==", actual, invalid=0))
        return actual

    def pin_input(self, value: Value, subject: str) -> Array:
        assert self.sizes is not None
        if value not in self.sizes.input_names:
            raise UnsupportedError(f"{subject} that changes in a loop")
        if not dims.bounds(value.type.count)[0] <= MOST_PINNED:
            name = self.sizes.input_names[value]
            raise UnsupportedError(f"{subject} that depends on the data in input {name!r}")
        return self.sizes.pin(self.sizes.input_names[value], subject)

    def sources(self, value: Value) -> tuple[Value, ...]:
        """The enclosing graph's value that an input of a nested graph stands for, if any."""
        outer = tuple(outer for outer, inner in self.captured.items() if inner is value)
        return outer or (self._parent.sources(value) if self._parent else ())

    def remembered(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """What `make` gave for this key, here or in an enclosing graph. Otherwise it is called."""
        builder: Builder | None = self
        while builder is not None and key not in builder._remembered:
            builder = builder._parent
        if builder is None:
            builder, self._remembered[key] = self, make()
        return cast(_T, builder._remembered[key])

    def _expects(self, guard: Guard) -> bool:
        assert self.sizes is not None
        margin = self.sizes.actual(guard.right - guard.left)
        if margin is None:
            self.sizes.hoped = self.sizes.hopeful
            return self.sizes.hopeful
        return margin == 0 or (guard.relation == "<=" and margin > 0)

    def _rule_out(self, invalid: Dim) -> None:
        """Sends elsewhere the calls that could fail a check in the run, and yet be valid."""
        assert self.sizes is not None
        invalid = self.resolve(invalid)
        open_ = not isinstance(invalid, int) and self.sizes.known_before_run(invalid)
        if open_ and self.sizes.actual(invalid) != 0:
            self.sizes.record(Guard(1, "<=", dims.maximum(invalid, -invalid), invalid=0))

    # Values

    def _current(self, attributes: Mapping[str, Any]) -> Mapping[str, Any]:
        if self.sizes is None or not self.sizes.has_removed_symbols:
            return attributes
        return cast(Mapping[str, Any], map_dims(attributes, self.resolve))

    def _resolved(self, type: TensorType) -> TensorType:
        if self.sizes is None or not self.sizes.has_removed_symbols:
            return type
        return TensorType(type.dtype, tuple(map(self.resolve, type.shape)))

    def _new_value(self, type: TensorType, node: Node | None = None) -> Value:
        value = Value(self._resolved(type), node)
        self._own.add(value)
        if self.sizes is not None:
            self.sizes.track(value)
        return value

    def _constant(self, value: Value) -> Value:
        assert value.literal is not None
        if value.array is None:
            value = constants.map_literal(value, self.resolve)
        array = value.literal
        assert array is not None
        if value.array is not None and array.nbytes > _SHARED_BYTES:
            return value
        elements = tuple(array.flat) if value.array is None else array.tobytes()
        shared = self._constants.setdefault((value.dtype, array.shape, elements), value)
        if shared is value and value.array is None and self.sizes is not None:
            self.sizes.track(value)
        return shared

    def _local(self, value: Value) -> Value:
        if value.literal is not None:
            return self._constant(value)
        if value in self._own:
            return value
        assert self._parent is not None, f"{value} belongs to another graph"
        outer = self._parent._local(value)
        if outer not in self.captured:
            self.captured[outer] = self._new_value(outer.type)
        return self.captured[outer]
