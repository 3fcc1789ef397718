"""Writes a kernel's statements as the body of an LLVM function, already in SSA form."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Protocol

from trivet.ir import dims, dtypes
from trivet.ir.dims import Dim
from trivet.kir import nodes
from trivet.kir.nodes import Buffer, Expr, Type, Variable
from trivet.targets.llvm.arithmetic import arithmetic
from trivet.targets.llvm.writer import Writer, literal, suffix, type_name

_ATOMICS = {  # those that LLVM calls otherwise, for signed and for unsigned integers
    "min": ("min", "umin"),
    "max": ("max", "umax"),
    "exchange": ("xchg", "xchg"),
}
_Way = tuple[dict[Variable, str], str]
"""One of the two ways into a block: the variables' values on it, and the label that it leaves."""


class Turns(Protocol):
    """What advances in a counted loop. It is made in the loop's scope, and defines the counter."""

    hint: str
    """Metadata for the branch that repeats the loop."""

    def follow(self, pointer: str, buffer: Buffer, index: Dim) -> tuple[str, Dim]:
        """The same element, perhaps from a pointer that advances with the loop."""

    def advance(self) -> str:
        """Ends a turn, and gives the condition for another."""

    def head(self, outside: str, latch: str) -> list[str]:
        """What follows the other phis of the loop's first block."""


class Function(ABC):
    """A target adds the function's head, the addresses of its buffers, and what is abstract."""

    atomic_order = "monotonic"

    def __init__(self, writer: Writer) -> None:
        self._w = writer
        self._values: dict[Expr | Buffer, str] = {}
        self._variables: dict[Variable, str] = {}
        self._turns: Turns | None = None

    @abstractmethod
    def _let(self, result: Type, op: str, operands: tuple[Expr, ...]) -> str: ...

    @abstractmethod
    def _count(self, loop: nodes.Loop) -> Turns: ...

    @abstractmethod
    def _special(self, statement: nodes.Statement) -> None:
        """Writes a `Barrier`, a `Prefetch`, a `Fail` or a `System`."""

    def _get(self, value: Expr) -> str:
        if value.literal is not None and value not in self._values:
            self._values[value] = literal(value.type, value.literal)
        return self._values[value]

    def _block(self, block: nodes.Block) -> None:
        for statement in block:
            self._statement(statement)

    def _statement(self, statement: nodes.Statement) -> None:
        w, values = self._w, self._values
        match statement:
            case nodes.Assign(variable, value):
                self._variables[variable] = self._get(value)
            case nodes.Read(result, variable):
                values[result] = self._variables[variable]
            case nodes.Let(result, op, operands):
                values[result] = self._let(result.type, op, operands)
            case nodes.Shuffle(result, left, right, picks):
                values[result] = self._shuffle(left, right, picks)
            case nodes.Evaluate(result, index):
                values[result] = w.to_i64(w.index(index))
            case nodes.Bind(symbol, value):
                w.define(symbol, w.from_i64(self._get(value)))
            case nodes.Load(result, buffer, where, mask):
                values[result] = self._load(buffer, where, result.width, mask)
            case nodes.Store(buffer, where, value, mask):
                self._store(buffer, where, value, mask)
            case nodes.Loop() | nodes.While():
                self._repeat(statement)
            case nodes.If():
                self._branch(statement)
            case nodes.Atomic(result, op, buffer, index, value):
                values[result] = self._atomic(op, buffer, index, value)
            case nodes.Region():
                pass
            case _:
                self._special(statement)

    def _shuffle(self, left: Expr, right: Expr, picks: tuple[int, ...]) -> str:
        w, width, sides = self._w, left.width, [self._get(left), self._get(right)]
        if len(picks) == 1:
            side, position = divmod(picks[0], width)
            vector = f"{type_name(left.type)} {sides[side]}"
            return (
                sides[side] if width == 1 else w.value(f"extractelement {vector}, i32 {position}")
            )
        order = Type(dtypes.i32, len(picks))
        vector = type_name(left.type if width > 1 else Type(left.dtype, order.width))
        if width == 1:  # LLVM is slow over vectors of one element, so these are of the full width
            insert = f"insertelement {vector} poison, {type_name(left.type)}"
            sides = [w.shared(f"{insert} {x}, i32 0") for x in sides]
            picks = tuple(pick * order.width for pick in picks)
        chosen = f"{type_name(order)} {literal(order, picks) if any(picks) else 'zeroinitializer'}"
        return w.value(f"shufflevector {vector} {sides[0]}, {vector} {sides[1]}, {chosen}")

    # Memory

    def _address(self, buffer: Buffer, where: Dim | Expr) -> str:
        w, address = self._w, self._values[buffer]
        advance = f"getelementptr {type_name(_in_memory(buffer, 1))}, ptr"
        if isinstance(where, Expr):
            return w.value(f"{advance} {address}, {type_name(where.type)} {self._get(where)}")
        if self._turns:
            address, where = self._turns.follow(address, buffer, where)
        displacement = dims.constant_term(where)
        for part in (where - displacement, displacement):
            if part != 0:
                address = w.shared(f"{advance} {address}, {w.index_type} {w.index(part)}")
        return address

    def _alignment(self, buffer: Buffer, where: Dim | Expr) -> int:
        return buffer.dtype.size

    def _masked(
        self, buffer: Buffer, where: Dim | Expr, width: int, mask: Expr | None
    ) -> tuple[str, tuple[str, str], tuple[str, str]]:
        """The end of a masked intrinsic's name, its address argument and its mask argument."""
        flags, scattered = Type(dtypes.boolean, width), isinstance(where, Expr)
        pointer = f"{f'<{width} x ptr>' if scattered else 'ptr'} align {buffer.dtype.size}"
        ending = f"{suffix(_in_memory(buffer, width))}.{f'v{width}' if scattered else ''}p0"
        chosen = literal(flags, True) if mask is None else self._get(mask)
        return ending, (pointer, self._address(buffer, where)), (type_name(flags), chosen)

    def _load(self, buffer: Buffer, where: Dim | Expr, width: int, mask: Expr | None) -> str:
        w, held = self._w, _in_memory(buffer, width)
        name = type_name(held)
        if width == 1 or (mask is None and not isinstance(where, Expr)):
            address = self._address(buffer, where)
            loaded = w.value(f"load {name}, ptr {address}, align {self._alignment(buffer, where)}")
        else:
            ending, *arguments = self._masked(buffer, where, width, mask)
            kind = "gather" if isinstance(where, Expr) else "load"
            loaded = w.call(name, f"masked.{kind}.{ending}", *arguments, (name, "zeroinitializer"))
        if held.dtype is buffer.dtype:
            return loaded
        return arithmetic(w, "cast", held, Type(buffer.dtype, width), [loaded])

    def _store(self, buffer: Buffer, where: Dim | Expr, value: Expr, mask: Expr | None) -> None:
        w, held, stored = self._w, _in_memory(buffer, value.width), self._get(value)
        name = type_name(held)
        if held.dtype is not buffer.dtype:
            stored = arithmetic(w, "cast", value.type, held, [stored])
        if value.width == 1 or (mask is None and not isinstance(where, Expr)):
            address = self._address(buffer, where)
            w.do(f"store {name} {stored}, ptr {address}, align {self._alignment(buffer, where)}")
        else:
            ending, *arguments = self._masked(buffer, where, value.width, mask)
            kind = "scatter" if isinstance(where, Expr) else "store"
            w.call("void", f"masked.{kind}.{ending}", (name, stored), *arguments)

    def _atomic(self, op: str, buffer: Buffer, index: Dim, value: Expr) -> str:
        how = _ATOMICS.get(op, (op, op))[not buffer.dtype.is_signed]
        operands = f"ptr {self._address(buffer, index)}, {type_name(value.type)} {self._get(value)}"
        return self._w.value(f"atomicrmw {how} {operands} {self.atomic_order}")

    # Control

    def _repeat(self, loop: nodes.Loop | nodes.While) -> None:
        w, outside, before = self._w, self._w.label, dict(self._variables)
        head, end, entered = w.name("loop"), w.name("end"), self._entered(loop)
        assigned = (s.variable for s in nodes.walk(loop.body) if isinstance(s, nodes.Assign))
        carried = {variable: w.name() for variable in assigned if variable in before}
        self._variables.update(carried)
        with w.scope(head, repeats=True) as lines:
            if isinstance(loop, nodes.Loop):
                self._turns = turns = self._count(loop)
                self._block(loop.body)
                again, opening = turns.advance(), turns.head(outside, w.label)
            else:
                self._block(loop.body)
                again, opening = self._variables[loop.running], []
            hint = self._turns.hint if self._turns else ""
            w.do(f"br i1 {again}, label %{head}, label %{end}{hint}")
        self._turns = None
        ways = [(before, outside), (self._variables, w.label)]
        w.do(f"br i1 {entered}, label %{head}, label %{end}" if entered else f"br label %{head}")
        w.begin(head)
        for line in [f"{name} = {_phi(v, ways)}" for v, name in carried.items()] + opening:
            w.do(line)
        w.lines.extend(lines)
        self._join(end, before, ways if entered else ways[1:])

    def _entered(self, loop: nodes.Loop | nodes.While) -> str | None:
        """The condition for a first turn, unless there always is one."""
        if isinstance(loop, nodes.While):
            return self._variables[loop.running]
        if isinstance(turns := loop.stop - loop.start, int) and turns > 0:
            return None
        start, stop = self._w.index(loop.start), self._w.index(loop.stop)
        return self._w.value(f"icmp slt {self._w.index_type} {start}, {stop}")

    def _branch(self, branch: nodes.If) -> None:
        w, before, end = self._w, self._variables, self._w.name("end")
        labels, ways, texts = (w.name("then"), w.name("else")), [], []
        for label, block in zip(labels, (branch.then, branch.otherwise), strict=True):
            self._variables = dict(before)
            with w.scope(label, repeats=False) as lines:
                self._block(block)
            ways.append((self._variables, w.label))
            texts += [f"{label}:", *lines, f"  br label %{end}"]
        w.do(f"br i1 {self._get(branch.condition)}, label %{labels[0]}, label %{labels[1]}")
        w.lines.extend(texts)
        self._join(end, before, ways)

    def _join(self, label: str, variables: Iterable[Variable], ways: list[_Way]) -> None:
        self._w.begin(label)
        first, last = ways[0][0], ways[-1][0]
        self._variables = {
            v: first[v] if first[v] == last[v] else self._w.value(_phi(v, ways)) for v in variables
        }


def _phi(variable: Variable, ways: list[_Way]) -> str:
    sources = ", ".join([f"[{values[variable]}, %{label}]" for values, label in ways])
    return f"phi {type_name(variable.type)} {sources}"


def _in_memory(buffer: Buffer, width: int) -> Type:
    return Type(dtypes.u8 if buffer.dtype is dtypes.boolean else buffer.dtype, width)
