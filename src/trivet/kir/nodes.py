"""The statements that a kernel is made of.

A kernel runs once for each lane of each workgroup of its grid, in any order and on any thread. The
lanes of a workgroup meet only at barriers. The body is structured code over expressions that are
assigned once, variables, and indices. An index is a `Dim` over the kernel's scalars, the numbers of
its workgroup and its lane, loop counters and bound values.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from trivet.ir import dims
from trivet.ir.dims import Dim, Operation, Symbol
from trivet.ir.dtypes import DType

if TYPE_CHECKING:
    from trivet.kir.builder import KernelBuilder

Operand: TypeAlias = "Expr | float"

THREADS = Symbol("threads", 1)
"""A scalar that any kernel may take: how many threads share its grid. It never changes a bit."""

LOCAL_ALIGNMENT = 64


class Type(NamedTuple):
    """A scalar, or a vector of `width` elements."""

    dtype: DType
    width: int = 1

    def __str__(self) -> str:
        return self.dtype.name if self.width == 1 else f"{self.dtype}x{self.width}"


class Expr:
    """A value. Operators on it add statements to the kernel that is being built.

    A Python number takes the type of the other operand, and a scalar beside a vector is repeated.
    `==` is identity, as for any object: compare values with `equals` and `differs`.
    """

    __slots__ = ("builder", "literal", "name", "type")

    def __init__(self, builder: KernelBuilder, type: Type, name: str, literal: Any = None) -> None:
        self.builder, self.type, self.name = builder, type, name
        self.literal = literal
        """For a constant: a NumPy scalar that fills it, or an array of its elements."""

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def width(self) -> int:
        return self.type.width

    def __add__(self, other: Operand) -> Expr:
        return self.builder.apply("add", self, other)

    def __radd__(self, other: Operand) -> Expr:
        return self.builder.apply("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        return self.builder.apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return self.builder.apply("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return self.builder.apply("mul", self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return self.builder.apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return self.builder.apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return self.builder.apply("div", other, self)

    def __neg__(self) -> Expr:
        return self.builder.apply("neg", self)

    def __abs__(self) -> Expr:
        return self.builder.apply("abs", self)

    def __and__(self, other: Operand) -> Expr:
        return self.builder.apply("and", self, other)

    def __or__(self, other: Operand) -> Expr:
        return self.builder.apply("or", self, other)

    def __xor__(self, other: Operand) -> Expr:
        return self.builder.apply("xor", self, other)

    def __invert__(self) -> Expr:
        return self.builder.apply("not", self)

    def __lshift__(self, other: Operand) -> Expr:
        return self.builder.apply("shl", self, other)

    def __rshift__(self, other: Operand) -> Expr:
        return self.builder.apply("shr", self, other)

    def __lt__(self, other: Operand) -> Expr:
        return self.builder.apply("lt", self, other)

    def __le__(self, other: Operand) -> Expr:
        return self.builder.apply("le", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return self.builder.apply("lt", other, self)

    def __ge__(self, other: Operand) -> Expr:
        return self.builder.apply("le", other, self)

    def equals(self, other: Operand) -> Expr:
        return self.builder.apply("eq", self, other)

    def differs(self, other: Operand) -> Expr:
        """True also where either side is NaN."""
        return self.builder.apply("ne", self, other)

    def cast(self, dtype: DType) -> Expr:
        return self.builder.cast(self, dtype)

    def bitcast(self, dtype: DType) -> Expr:
        return self.builder.bitcast(self, dtype)

    def __bool__(self) -> bool:
        raise TypeError("a kernel's values are not known while it is built: use `when` or `select`")

    def __repr__(self) -> str:
        return self.name if self.literal is None else f"{self.type}({self.literal})"


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    type: Type


class Access(enum.Enum):
    READ = "read"
    WRITE = "write"
    UPDATE = "update"
    LOCAL = "local"
    """A lane's own scratch. It holds nothing when the lane starts."""
    SHARED = "shared"
    """A workgroup's scratch, of a fixed length. It holds nothing when the workgroup starts."""


@dataclass(frozen=True, eq=False)
class Buffer:
    name: str
    dtype: DType
    length: Dim
    access: Access


@dataclass(frozen=True)
class Let:
    """`result = op(operands)`, for an op of `semantics.OPS`."""

    result: Expr
    op: str
    operands: tuple[Expr, ...]


@dataclass(frozen=True)
class Shuffle:
    """Picks elements by position from two values of one type laid end to end."""

    result: Expr
    left: Expr
    right: Expr
    picks: tuple[int, ...]


@dataclass(frozen=True)
class Evaluate:
    """Makes an index an i64 value."""

    result: Expr
    index: Dim


@dataclass(frozen=True)
class Bind:
    """Makes an i64 value a symbol that indices can use."""

    symbol: Symbol
    value: Expr


@dataclass(frozen=True)
class Load:
    """Reads consecutive elements from an index, or scattered ones from a vector of i64.

    Where `mask` is false, memory is not touched and the element is 0.
    """

    result: Expr
    buffer: Buffer
    index: Dim | Expr
    mask: Expr | None


@dataclass(frozen=True)
class Store:
    buffer: Buffer
    index: Dim | Expr
    value: Expr
    mask: Expr | None


ATOMICS = ("add", "min", "max", "and", "or", "xor", "exchange")


@dataclass(frozen=True)
class Atomic:
    """Joins a 32-bit integer to an element in one step, by one of `ATOMICS`. Gives the old one."""

    result: Expr
    op: str
    buffer: Buffer
    index: Dim
    value: Expr


@dataclass(frozen=True)
class Barrier:
    """Waits for every lane of the workgroup. Each then sees all that the others have stored."""


@dataclass(frozen=True)
class Region:
    """Names the part of the kernel that the following statements are, outermost first."""

    path: tuple[str, ...]


@dataclass(frozen=True)
class Prefetch:
    """A hint that an element will be wanted: `soon`, or after other work. Any index is allowed."""

    buffer: Buffer
    index: Dim
    soon: bool


@dataclass(frozen=True)
class Assign:
    """Sets a variable. The first assignment declares it, for the rest of its block."""

    variable: Variable
    value: Expr


@dataclass(frozen=True)
class Read:
    result: Expr
    variable: Variable


@dataclass(frozen=True)
class Loop:
    """Runs `body` for each `counter` in `range(start, stop)`."""

    counter: Symbol
    start: Dim
    stop: Dim
    body: Block


@dataclass(frozen=True)
class While:
    """Runs `body` while a boolean variable is true."""

    running: Variable
    body: Block


@dataclass(frozen=True)
class If:
    condition: Expr
    then: Block
    otherwise: Block


@dataclass(frozen=True)
class Fail:
    """Ends the run, because the i64 `found` broke the check that has this number.

    A GPU only notes it and goes on, so in a kernel of several lanes what follows must be safe.
    """

    check: int
    found: Expr


@dataclass(frozen=True)
class System:
    """A machine operation outside the kernel model. Only a target's own runtime may use one."""

    result: Expr
    name: str
    operands: tuple[Expr, ...]


Statement: TypeAlias = (
    "Let | Shuffle | Evaluate | Bind | Load | Store | Prefetch | Assign | Read"
    " | Atomic | Barrier | Region | Loop | While | If | Fail | System"
)
Block: TypeAlias = "tuple[Statement, ...]"


@dataclass(frozen=True, eq=False)
class Kernel:
    name: str
    buffers: tuple[Buffer, ...]
    """What the caller passes, in order."""
    locals: tuple[Buffer, ...]
    scalars: tuple[Symbol, ...]
    grid: Dim
    workgroup: Symbol
    body: Block
    invariants: tuple[Operation, ...] = ()
    """Formulas in the scalars that the caller works out, and passes after them."""
    lanes: int = 1
    lane: Symbol = Symbol("lane_id", 0, 0)  # noqa: RUF009
    shared: tuple[Buffer, ...] = ()

    def local_layout(self) -> tuple[list[Dim], Dim]:
        """The byte offset of each local buffer in a lane's scratch, and its total size."""
        offsets: list[Dim] = []
        size: Dim = 0
        for buffer in self.locals:
            offsets.append(dims.round_up(size, LOCAL_ALIGNMENT))
            size = offsets[-1] + buffer.length * buffer.dtype.size
        return offsets, size


LOOPS = (Loop, While)
_NESTING = (Loop, While, If)
_INDEXING = (Evaluate, Load, Store, Prefetch, Atomic)


def blocks(statement: Statement) -> tuple[Block, ...]:
    if not isinstance(statement, _NESTING):
        return ()
    return (statement.then, statement.otherwise) if isinstance(statement, If) else (statement.body,)


def walk(block: Block) -> Iterator[Statement]:
    """Every statement of a block, nested ones included."""
    pending = [*reversed(block)]
    while pending:
        yield (statement := pending.pop())
        if type(statement) in _NESTING:
            for inner in reversed(blocks(statement)):
                pending += reversed(inner)


def indices(statement: Statement) -> tuple[Dim, ...]:
    """The indices that a statement itself evaluates."""
    if isinstance(statement, _INDEXING):
        return () if isinstance(statement.index, Expr) else (statement.index,)
    return (statement.start, statement.stop) if isinstance(statement, Loop) else ()
