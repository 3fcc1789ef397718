"""Writes kernels as the LLVM functions that become PTX entries.

Each parameter is of 64 bits: the addresses of the kernel's buffers, then its scalars. A kernel that
can fail also takes the address of its batch's report, and its own number in the batch.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from trivet.ir import dims
from trivet.ir.dims import Dim
from trivet.kir import nodes
from trivet.kir.nodes import Access, Buffer, Expr, Kernel, Type
from trivet.kir.semantics import DOTS
from trivet.targets.llvm.arithmetic import arithmetic
from trivet.targets.llvm.dots import plain_dot
from trivet.targets.llvm.function import Function
from trivet.targets.llvm.writer import Writer, type_name

_WIDEST_ACCESS = 16
"""In bytes. Where LLVM knows this much alignment, it joins neighbouring loads and stores."""
_MOST_UNROLLED = 64
"""Elements of a lane's array that are worth unrolling its loops for, to keep it in registers."""


def entry_name(kernel: Kernel, position: int) -> str:
    """One that PTX takes and no other kernel of the module has, whatever the kernel is called."""
    name = re.sub(r"\W", "_", kernel.name, flags=re.ASCII)
    return f"{'' if name[:1].isalpha() else 'k'}{name}_{position}"


def can_fail(kernel: Kernel) -> bool:
    return any(isinstance(statement, nodes.Fail) for statement in nodes.walk(kernel.body))


def emit(kernels: Sequence[Kernel], narrow: Sequence[bool]) -> str:
    """A module's text. `narrow` says which kernels work out their indices in 32 bits."""
    shared: dict[str, str] = {}
    functions = [
        _Entry(Writer(shared, 32 if is_narrow else 64), kernel).text(entry_name(kernel, position))
        for position, (kernel, is_narrow) in enumerate(zip(kernels, narrow, strict=True))
    ]
    return "\n".join([*functions, *shared.values(), ""])


class _Counter:
    """A loop's counter alone. LLVM finds the other inductions."""

    def __init__(self, w: Writer, loop: nodes.Loop) -> None:
        self._w, self._loop, self._name, self._next = w, loop, w.name(), w.name()
        w.define(loop.counter, self._name)
        self.hint = ""
        if isinstance(loop.stop - loop.start, int) and _walks_a_small_array(loop):
            number = w.name("!")
            w.globals[number] = f'{number} = distinct !{{{number}, !{{!"llvm.loop.unroll.full"}}}}'
            self.hint = f", !llvm.loop {number}"

    def follow(self, pointer: str, buffer: Buffer, index: Dim) -> tuple[str, Dim]:
        return pointer, index

    def advance(self) -> str:
        w = self._w
        w.do(f"{self._next} = add nsw {w.index_type} {self._name}, 1")
        return w.value(f"icmp slt {w.index_type} {self._next}, {w.index(self._loop.stop)}")

    def head(self, outside: str, latch: str) -> list[str]:
        ways = f"[{self._w.index(self._loop.start)}, %{outside}], [{self._next}, %{latch}]"
        return [f"{self._name} = phi {self._w.index_type} {ways}"]


class _Entry(Function):
    """Its pointers are generic ones. LLVM traces each back to its address space."""

    atomic_order = 'syncscope("device") monotonic'

    def __init__(self, writer: Writer, kernel: Kernel) -> None:
        super().__init__(writer)
        self._kernel, self._fails = kernel, can_fail(kernel)
        self._starts: dict[Buffer, int] = {}

    def text(self, name: str) -> str:
        w, kernel = self._w, self._kernel
        parameters = []
        for buffer in kernel.buffers:
            # Such a buffer is read with ld.global.nc. `noalias` on the others would let LLVM move
            # their loads and stores across barriers.
            promises = "noalias readonly " if buffer.access is Access.READ else ""
            given = w.name()
            parameters.append(f"ptr addrspace(1) {promises}align {_WIDEST_ACCESS} {given}")
            self._values[buffer] = w.value(f"addrspacecast ptr addrspace(1) {given} to ptr")
        for scalar in kernel.scalars:
            parameters.append(f"i64 {(given := w.name())}")
            w.define(scalar, w.from_i64(given))
        if self._fails:
            parameters += ["ptr addrspace(1) %report", "i64 %launch"]
        for symbol, register in ((kernel.workgroup, "ctaid"), (kernel.lane, "tid")):
            number = w.call("i32", f"nvvm.read.ptx.sreg.{register}.x")
            w.define(symbol, w.from_i64(w.value(f"zext i32 {number} to i64")))
        for local in kernel.locals:
            self._values[local] = w.value(f"alloca [{_bytes(local)} x i8], align {_WIDEST_ACCESS}")
        self._lay_out_shared(f"@{name}_shared")
        self._block(kernel.body)
        head = f"ptx_kernel void @{name}({', '.join(parameters)})"
        attributes = f'convergent nounwind "no-builtins" "nvvm.maxntid"="{kernel.lanes}"'
        return w.definition(head, "void", f'{attributes} "no-jump-tables"="true"')

    def _lay_out_shared(self, name: str) -> None:
        """One array, with the best aligned sizes first, so that no padding counts to the limit."""
        w, offset = self._w, 0
        for buffer in sorted(self._kernel.shared, key=lambda x: -(_bytes(x) & -_bytes(x))):
            start = f"addrspacecast (ptr addrspace(3) {name} to ptr)"
            self._values[buffer] = w.value(f"getelementptr i8, ptr {start}, i32 {offset}")
            self._starts[buffer] = offset
            offset += _bytes(buffer)
        if self._kernel.shared:
            array = f"[{max(offset, 1)} x i8] undef, align {_WIDEST_ACCESS}"
            w.globals[name] = f"{name} = internal addrspace(3) global {array}"

    def _alignment(self, buffer: Buffer, where: Dim | Expr) -> int:
        size = buffer.dtype.size
        factors = [1] if isinstance(where, Expr) else [factor for _, factor in dims.terms(where)]
        return math.gcd(_WIDEST_ACCESS, self._starts.get(buffer, 0), *(n * size for n in factors))

    def _load(self, buffer: Buffer, where: Dim | Expr, width: int, mask: Expr | None) -> str:
        loaded = super()._load(buffer, where, width, mask)
        if self._fails and buffer.access in (Access.LOCAL, Access.SHARED):
            # LLVM would take unwritten scratch to be whatever passes the test of an index.
            return self._w.value(f"freeze {type_name(Type(buffer.dtype, width))} {loaded}")
        return loaded

    def _let(self, result: Type, op: str, operands: tuple[Expr, ...]) -> str:
        given = list(map(self._get, operands))
        if op in DOTS:
            return plain_dot(self._w, op, result, given)
        return arithmetic(self._w, op, operands[-1].type, result, given)

    def _count(self, loop: nodes.Loop) -> _Counter:
        return _Counter(self._w, loop)

    def _special(self, statement: nodes.Statement) -> None:
        match statement:
            case nodes.Barrier():
                self._w.call("void", "nvvm.barrier.cta.sync.aligned.all", ("i32", "0"))
            case nodes.Fail(check, found):
                self._fail(check, found)
            case _:
                assert isinstance(statement, nodes.Prefetch)

    def _fail(self, check: int, found: Expr) -> None:
        """The first lane to get here fills the report: the launch, 1 + the check, the culprit."""
        w, first, after = self._w, self._w.name("first"), self._w.name("after")
        cause = w.value(f"or i64 %launch, {check + 1 << 32}")
        swap = f"ptr addrspace(1) %report, i64 0, i64 {cause} {self.atomic_order} monotonic"
        won = w.value(f"extractvalue {{ i64, i1 }} {w.value(f'cmpxchg {swap}')}, 1")
        w.do(f"br i1 {won}, label %{first}, label %{after}")
        w.begin(first)
        culprit = w.value("getelementptr i64, ptr addrspace(1) %report, i32 1")
        w.do(f"store {type_name(found.type)} {self._get(found)}, ptr addrspace(1) {culprit}")
        w.do(f"br label %{after}")
        w.begin(after)
        if self._kernel.lanes == 1:  # what follows need not be safe
            w.do("ret void")
            w.begin(w.name("unreachable"))


def _bytes(buffer: Buffer) -> int:
    assert isinstance(buffer.length, int)
    return buffer.length * buffer.dtype.size


def _walks_a_small_array(loop: nodes.Loop) -> bool:
    return dims.at_most(loop.stop - loop.start, _MOST_UNROLLED) and any(
        isinstance(statement, nodes.Load | nodes.Store)
        and statement.buffer.access is Access.LOCAL
        and dims.at_most(statement.buffer.length, _MOST_UNROLLED)
        and loop.counter in dims.symbols(*nodes.indices(statement))
        for statement in nodes.walk(loop.body)
    )
