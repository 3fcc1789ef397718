"""Builds a kernel from Python code that reads like the loop nest it makes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from trivet.ir import dims, dtypes
from trivet.ir.dims import Dim, Symbol
from trivet.ir.dtypes import DType
from trivet.kir import nodes
from trivet.kir.nodes import Access, Buffer, Expr, Kernel, Operand, Statement, Type
from trivet.kir.semantics import OPS


class Cell:
    """A variable of the kernel: `value` reads and assigns it."""

    def __init__(self, builder: KernelBuilder, variable: nodes.Variable) -> None:
        self._builder, self.variable = builder, variable

    @property
    def value(self) -> Expr:
        result = self._builder.fresh(self.variable.type)
        self._builder.append(nodes.Read(result, self.variable))
        return result

    @value.setter
    def value(self, value: Operand) -> None:
        typed = self._builder.typed(value, self.variable.type)
        self._builder.append(nodes.Assign(self.variable, typed))


class KernelBuilder:
    """Collects statements, and ends with `finish`. It checks nothing: the validator does."""

    def __init__(self, name: str, prefix: str = "", lanes: int = 1) -> None:
        self.name, self.lanes = name, lanes
        self._lane = Symbol("lane_id", 0, lanes - 1)
        self._region: tuple[str, ...] = ()
        self._prefix = prefix
        self._numbers = itertools.count()
        self._buffers: list[Buffer] = []
        self._blocks: list[list[Statement]] = [[]]
        self._grid: Dim = 1
        self._workgroup = Symbol("workgroup", 0, 0)

    # Declarations

    def buffer(self, name: str, dtype: DType, length: Dim, access: Access) -> Buffer:
        self._buffers.append(Buffer(name, dtype, length, access))
        return self._buffers[-1]

    def retype(self, buffer: Buffer, dtype: DType, length: Dim) -> Buffer:
        """Declares another buffer in the place of one that nothing has used yet."""
        position = self._buffers.index(buffer)
        self._buffers[position] = Buffer(buffer.name, dtype, length, buffer.access)
        return self._buffers[position]

    def local(self, name: str, dtype: DType, length: Dim) -> Buffer:
        return self.buffer(self._unique(name), dtype, length, Access.LOCAL)

    def shared(self, name: str, dtype: DType, length: int) -> Buffer:
        return self.buffer(self._unique(name), dtype, length, Access.SHARED)

    @property
    def lane(self) -> Dim:
        """This lane's number in its workgroup."""
        return self._lane if self.lanes > 1 else 0

    def grid(self, *extents: Dim) -> tuple[Dim, ...]:
        """Sets the grid, and gives this workgroup's place in it. The last axis varies fastest."""
        self._grid = dims.product(extents)
        self._workgroup = Symbol("workgroup", 0, self._grid - 1)
        place: list[Dim] = []
        rest: Dim = self._workgroup
        for extent in reversed(extents[1:]):
            place.append(self.named(dims.modulo(rest, extent), "part", below=extent))
            rest = dims.floor_div(rest, extent)
        return self.named(rest, "part", below=extents[0]), *reversed(place)

    def finish(self) -> Kernel:
        body = self.statements()
        used: set[Symbol] = set(dims.symbols(self._grid, *(b.length for b in self._buffers)))
        defined = {self._workgroup, self._lane}
        for statement in nodes.walk(body):
            if found := nodes.indices(statement):
                used |= dims.symbols(*found)
            if isinstance(statement, nodes.Loop):
                defined.add(statement.counter)
            elif isinstance(statement, nodes.Bind):
                defined.add(statement.symbol)
        return Kernel(
            self.name,
            buffers=tuple(
                b for b in self._buffers if b.access not in (Access.LOCAL, Access.SHARED)
            ),
            locals=tuple(b for b in self._buffers if b.access is Access.LOCAL),
            scalars=tuple(dims.in_order(used - defined)),
            grid=self._grid,
            workgroup=self._workgroup,
            body=body,
            lanes=self.lanes,
            lane=self._lane,
            shared=tuple(b for b in self._buffers if b.access is Access.SHARED),
        )

    def statements(self) -> nodes.Block:
        (outermost,) = self._blocks
        return tuple(outermost)

    # Values

    def constant(self, value: float | Sequence[float], dtype: DType, width: int = 1) -> Expr:
        """A number repeated `width` times, or a vector of the given elements."""
        with np.errstate(over="ignore"):
            literal = np.array(value, dtype.numpy)
        return Expr(self, Type(dtype, literal.size if literal.ndim else width), "", literal[()])

    def typed(self, value: Operand, type: Type) -> Expr:
        """Gives a Python number this type, and a scalar this width."""
        if not isinstance(value, Expr):
            return self.constant(value, type.dtype, type.width)
        return value if value.type == type else self.broadcast(value, type.width)

    def apply(self, op: str, *operands: Operand) -> Expr:
        """One of the ops of `semantics.OPS`."""
        type = _common_type(operands)
        result = Type(dtypes.boolean, type.width) if OPS[op].compares else type
        return self._let(result, op, *[self.typed(x, type) for x in operands])

    def fma(self, a: Operand, b: Operand, c: Operand) -> Expr:
        return self.apply("fma", a, b, c)

    def select(self, condition: Expr, then: Operand, otherwise: Operand) -> Expr:
        type = _common_type((then, otherwise))
        type = Type(type.dtype, max(type.width, condition.width))
        choices = self.typed(then, type), self.typed(otherwise, type)
        return self._let(type, "select", self.broadcast(condition, type.width), *choices)

    def any(self, mask: Expr) -> Expr:
        return mask if mask.width == 1 else self._let(Type(dtypes.boolean), "any", mask)

    def cast(self, value: Expr, dtype: DType) -> Expr:
        return value if value.dtype is dtype else self._let(Type(dtype, value.width), "cast", value)

    def bitcast(self, value: Expr, dtype: DType) -> Expr:
        if value.dtype is dtype:
            return value
        return self._let(Type(dtype, value.width), "bitcast", value)

    def widen_half(self, bits: Expr) -> Expr:
        """The f32 for the u16 bits of an f16. It is for machines that have the instruction."""
        return self._let(Type(dtypes.f32, bits.width), "widen_half", bits)

    def regroup(self, value: Expr, dtype: DType) -> Expr:
        """The same bytes as elements of another size, the lowest byte first."""
        if value.dtype is dtype:
            return value
        width = value.width * value.dtype.size // dtype.size
        return self._let(Type(dtype, width), "bitcast", value)

    def broadcast(self, value: Expr, width: int) -> Expr:
        """Repeats a scalar. A vector is left as it is."""
        if value.width != 1 or width == 1:
            return value
        if value.literal is not None:
            return self.constant(value.literal, value.dtype, width)
        return self.shuffle(value, value, [0] * width)

    def shuffle(self, left: Expr, right: Expr, picks: Sequence[int]) -> Expr:
        result = self.fresh(Type(left.dtype, len(picks)))
        self.append(nodes.Shuffle(result, left, right, tuple(picks)))
        return result

    def elements(self, vector: Expr, start: int, count: int = 1) -> Expr:
        """A run of a vector's elements: a scalar, if it is one long."""
        return self.shuffle(vector, vector, range(start, start + count))

    def variable(self, initial: Expr) -> Cell:
        cell = Cell(self, nodes.Variable(self._unique("v"), initial.type))
        cell.value = initial
        return cell

    # Indices

    def index(self, index: Dim) -> Expr:
        if isinstance(index, int):
            return self.constant(index, dtypes.i64)
        result = self.fresh(Type(dtypes.i64))
        self.append(nodes.Evaluate(result, index))
        return result

    def bind(self, value: Expr, name: str, low: int | None = 0, high: Dim | None = None) -> Symbol:
        """A symbol for an i64 scalar. The caller vouches for its bounds."""
        symbol = Symbol(self._unique(name), low, high)
        self.append(nodes.Bind(symbol, value))
        return symbol

    def named(self, index: Dim, name: str, below: Dim | None = None) -> Dim:
        """A symbol for an index in `range(below)`, so that what is built on it stays simple."""
        if below == 1:
            return 0
        if isinstance(index, int):
            return index
        return self.bind(self.index(index), name, 0, None if below is None else below - 1)

    # Memory

    def load(
        self, buffer: Buffer, index: Dim | Expr, width: int = 1, mask: Expr | None = None
    ) -> Expr:
        result = self.fresh(Type(buffer.dtype, index.width if isinstance(index, Expr) else width))
        self.append(nodes.Load(result, buffer, index, mask))
        return result

    def store(
        self, buffer: Buffer, index: Dim | Expr, value: Expr, mask: Expr | None = None
    ) -> None:
        self.append(nodes.Store(buffer, index, value, mask))

    def atomic(self, op: str, buffer: Buffer, index: Dim, value: Operand) -> Expr:
        result = self.fresh(Type(buffer.dtype))
        self.append(nodes.Atomic(result, op, buffer, index, self.typed(value, result.type)))
        return result

    def prefetch(self, buffer: Buffer, index: Dim, *, soon: bool) -> None:
        self.append(nodes.Prefetch(buffer, index, soon))

    # Control

    @contextmanager
    def loop(self, start: Dim, stop: Dim, name: str = "i") -> Iterator[Dim]:
        """Repeats the block for each index in `range(start, stop)`."""
        if stop - start == 1:
            yield start
            return
        counter = Symbol(self._unique(name), int(max(dims.bounds(start)[0], 0)), stop - 1)
        with self._block() as body:
            yield counter
        if not dims.at_most(stop, start):
            self.append(nodes.Loop(counter, start, stop, tuple(body)))

    @contextmanager
    def repeat(self, running: Cell) -> Iterator[None]:
        """Repeats the block while `running` is true."""
        with self._block() as body:
            yield
        self.append(nodes.While(running.variable, tuple(body)))

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        with self._block() as body:
            yield
        self.append(nodes.If(condition, tuple(body), ()))

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """The other branch of the `when` that has just ended."""
        last = self._blocks[-1].pop()
        assert isinstance(last, nodes.If), "`otherwise` must follow `when`"
        with self._block() as body:
            yield
        self.append(nodes.If(last.condition, last.then, tuple(body)))

    def barrier(self) -> None:
        self.append(nodes.Barrier())

    @contextmanager
    def region(self, name: str) -> Iterator[None]:
        """Names the block's statements. It is no scope: what they define can be used after it."""
        outer = self._region
        self._region = (*outer, name)
        self.append(nodes.Region(self._region))
        yield
        self._region = outer
        self.append(nodes.Region(outer))

    def fail(self, check: int, found: Expr) -> None:
        self.append(nodes.Fail(check, found))

    # Statements

    def fresh(self, type: Type) -> Expr:
        return Expr(self, type, self._unique("t"))

    def append(self, statement: Statement) -> None:
        self._blocks[-1].append(statement)

    @property
    def scope(self) -> object:
        """The open block. What is made in it can be used as long as `is_open` says so."""
        return self._blocks[-1]

    def is_open(self, scope: object) -> bool:
        return any(block is scope for block in self._blocks)

    @contextmanager
    def _block(self) -> Iterator[list[Statement]]:
        self._blocks.append([])
        yield self._blocks[-1]
        self._blocks.pop()

    def _let(self, type: Type, op: str, *operands: Expr) -> Expr:
        result = self.fresh(type)
        self.append(nodes.Let(result, op, operands))
        return result

    def _unique(self, name: str) -> str:
        return f"{self._prefix}{name}_{next(self._numbers)}"


def _common_type(operands: Sequence[Operand]) -> Type:
    first, *others = [x.type for x in operands if isinstance(x, Expr)]
    for other in others:
        if other.width > first.width:
            first = Type(first.dtype, other.width)
    return first
