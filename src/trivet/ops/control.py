"""Ops that the step loop carries out itself: sizes that come from data, branches and loops.

A node defines the symbols in its `binds` attribute, for the nodes that follow it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from trivet.ir import dims, dtypes
from trivet.ir.builder import Builder, current
from trivet.ir.dims import Dim, Symbol
from trivet.ir.graph import Contract, Graph, Guard, InvalidNode, Role, TensorType, Value
from trivet.ir.indices import Shape
from trivet.ir.sizes import LARGEST
from trivet.ops.contract import check_dtype, check_shape
from trivet.ops.conversions import convert
from trivet.ops.views import reshape

_FLAG = TensorType(dtypes.boolean, ())


class Bind(Contract):
    """Reads an integer as a size. One outside the bounds fails the run."""

    role = Role.CONTROL
    has_effect = True

    def __call__(self, x: Value, low: int = 0, high: Dim = LARGEST) -> Dim:
        check_dtype(self, dtypes.INTEGER, x.type)
        x = convert(reshape(x, ()), dtypes.i64)
        size: Dim
        if x.literal is not None:
            size = x.literal.item()
        else:
            size = _new_symbol(low, high, x)
            current().add(self, (x,), {"binds": (size,)})
        current().require(low, "<=", size, "a size")
        current().require(size, "<=", high, "a size")
        return size

    def infer(self, x: TensorType, *, binds: tuple[Symbol]) -> tuple[()]:
        check_dtype(self, frozenset({dtypes.i64}), x)
        check_shape(x.shape, (), "a size")
        return ()

    def guards(self, symbol: Symbol, origin: str) -> tuple[Guard, Guard]:
        """What must be checked once the symbol has its value."""
        low, high = map(int, symbol.bounds)
        return (
            Guard(low, "<=", symbol, "a size", origin),
            Guard(symbol, "<=", high, "a size", origin),
        )


class Cond(Contract):
    """Runs one of two graphs. The operands are a flag, then each graph's inputs in turn.

    Where the two give an axis different sizes, `shapes` has a bound symbol for it.
    """

    role = Role.CONTROL

    def __call__(
        self,
        flag: Value,
        then: Callable[[], Sequence[Value]],
        otherwise: Callable[[], Sequence[Value]],
    ) -> tuple[Value, ...]:
        flag = reshape(flag, ())
        _check_flag(flag.type)
        if flag.array is not None:  # the other branch need not even be valid for these shapes
            return tuple(then() if flag.array else otherwise())
        operands, graphs = [flag], []
        for branch in (then, otherwise):
            with current().nested() as inner:
                graphs.append(inner.finish(branch()))
            operands += inner.captured
        _check_alike(graphs[0].outputs, graphs[1].outputs, "the two branches")
        binds: list[Symbol] = []
        shapes = tuple(
            _loosened(a.shape, [x != y for x, y in zip(a.shape, b.shape, strict=True)], binds)
            for a, b in zip(graphs[0].outputs, graphs[1].outputs, strict=True)
        )
        attributes = {"then": graphs[0], "otherwise": graphs[1], "shapes": shapes}
        return current().add(self, operands, attributes | {"binds": tuple(binds)})

    def infer(
        self,
        flag: TensorType,
        *inputs: TensorType,
        then: Graph,
        shapes: tuple[Shape, ...],
        **_: Any,
    ) -> tuple[TensorType, ...]:
        _check_flag(flag)
        return tuple(TensorType(y.dtype, s) for y, s in zip(then.outputs, shapes, strict=True))


class While(Contract):
    """Runs `body` while a flag is true. The operands are the flag, the state, then constants.

    `body` takes the state and the constants, and gives the next flag and state. An axis of the
    state whose size changes has a bound symbol, which ends with the final size.
    """

    role = Role.CONTROL

    def __call__(
        self, flag: Value, body: Callable[..., Sequence[Value]], *state: Value
    ) -> tuple[Value, ...]:
        """Beyond the given state, `body` may give the next value of each that it `carries`."""
        changes = [[False] * value.rank for value in state]
        while True:  # each round that does not end finds another axis that changes
            outer = current()
            with outer.nested() as inner:
                loop = _Loop(outer, inner)
                token = _loop.set(loop)
                try:
                    again, *after = body(*map(loop.carry, state, changes))
                finally:
                    _loop.reset(token)
                graph = inner.finish([reshape(again, ()), *after])
            _check_alike(loop.before, after, "the state before and after the loop's body")
            found = [
                [known or x != y for known, x, y in zip(change, a.shape, b.shape, strict=True)]
                for change, a, b in zip(changes, loop.before, after, strict=False)
            ]
            if found == changes:
                operands = (reshape(flag, ()), *loop.first, *inner.captured)
                return outer.add(self, operands, {"body": graph, "binds": tuple(loop.binds)})
            changes = found

    def symbols_outside(self) -> Callable[[Symbol], bool]:
        """Tells whether a symbol has its value before the loop whose body is being built."""
        sizes, first = current().sizes, _loop.get().first_symbol
        assert sizes is not None
        return lambda symbol: sizes.found.get(symbol, -1) < first

    def carries(self, first: Callable[[], Value], grows: bool = False) -> Value:
        """Adds a state to the loop whose body is being built. `first` is called outside of it.

        Its shape must stay the same, except for its first axis if it `grows`.
        """
        loop = _loop.get()
        with loop.outer:
            value = first()
        return loop.carry(value, [grows and axis == 0 for axis in range(value.rank)])

    def infer(
        self, flag: TensorType, *inputs: TensorType, body: Graph, binds: tuple[Symbol, ...]
    ) -> tuple[TensorType, ...]:
        _check_flag(flag)
        _check_flag(body.outputs[0].type)
        return tuple(value.type for value in body.inputs[: len(body.outputs) - 1])


class _Loop:
    """The state of a loop whose body is being built."""

    def __init__(self, outer: Builder, inner: Builder) -> None:
        self.outer, self._inner = outer, inner
        self.first: list[Value] = []
        self.before: list[Value] = []
        self.binds: list[Symbol] = []
        self.first_symbol = len(outer.sizes.found) if outer.sizes else 0

    def carry(self, first: Value, changes: Sequence[bool]) -> Value:
        shape = _loosened(first.shape, changes, self.binds)
        self.first.append(first)
        self.before.append(self._inner.input(TensorType(first.dtype, shape)))
        return self.before[-1]


_loop: ContextVar[_Loop] = ContextVar("loop")
bind = Bind("bind")
cond = Cond("cond")
while_loop = While("while")


def bound_sizes(
    binds: Sequence[Symbol], declared: Sequence[Value], found: Sequence[Sequence[Dim]]
) -> dict[Symbol, Dim]:
    """What a node's symbols are, when the values that mention them have the shapes `found`."""
    return {
        size: actual
        for value, shape in zip(declared, found, strict=True)
        for size, actual in zip(value.shape, shape, strict=True)
        if isinstance(size, Symbol) and size in binds
    }


def _new_symbol(low: int = 0, high: Dim = LARGEST, value: Value | None = None) -> Symbol:
    sizes = current().sizes
    assert sizes is not None, "symbols are made while a model is imported"
    symbol = sizes.found_at_run_time(low, int(min(dims.bounds(high)[1], LARGEST)))
    if value is not None:
        sizes.definitions[symbol] = value
    return symbol


def _loosened(shape: Shape, changes: Sequence[bool], binds: list[Symbol]) -> Shape:
    fresh = {axis: _new_symbol() for axis, change in enumerate(changes) if change}
    binds += fresh.values()
    return tuple(fresh.get(axis, size) for axis, size in enumerate(shape))


def _check_flag(flag: TensorType) -> None:
    if flag != _FLAG:
        raise InvalidNode(f"the condition is {flag}, but must be one bool")


def _check_alike(first: Sequence[Value], second: Sequence[Value], subject: str) -> None:
    if [(x.dtype, x.rank) for x in first] != [(x.dtype, x.rank) for x in second]:
        found = " and ".join(f"({', '.join(str(x.type) for x in xs)})" for xs in (first, second))
        raise InvalidNode(f"{subject} must agree in types and ranks, but are {found}")
