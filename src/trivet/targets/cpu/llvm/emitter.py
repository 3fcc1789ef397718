"""Writes kernels as LLVM functions, already in SSA form, so that no LLVM pass has to run.

A kernel becomes `i64 name(ptr arguments, i64 workgroup, ptr scratch, ptr found)`. The arguments
are its buffers' addresses, its scalars and its invariants. It gives 0, or 1 plus the number of a
check that failed, with the culprit in `found`.
"""

from __future__ import annotations

from collections.abc import Sequence

from trivet.ir.dims import Operation, Symbol
from trivet.kir import nodes, softfloat
from trivet.kir.builder import KernelBuilder
from trivet.kir.nodes import Buffer, Expr, Kernel, Type
from trivet.kir.semantics import DOTS
from trivet.plan.providers import Isa
from trivet.targets.cpu.llvm.dots import dot
from trivet.targets.cpu.llvm.inductions import Inductions
from trivet.targets.cpu.llvm.system import system
from trivet.targets.llvm.arithmetic import arithmetic
from trivet.targets.llvm.function import Function
from trivet.targets.llvm.writer import Writer, suffix, type_name

_TUNING = {"avx512f": "skylake-avx512", "avx2": "skylake"}


def emit(kernels: Sequence[Kernel], isa: Isa, *, plain: bool = False) -> str:
    """A module's text. `plain` functions take their scalars directly, and nothing else."""
    shared: dict[str, str] = {}
    functions = [_Function(Writer(shared), isa).text(kernel, plain) for kernel in kernels]
    tuning = next((cpu for has, cpu in _TUNING.items() if has in isa.features), "generic")
    attributes = (
        f'attributes #0 = {{ nounwind "no-builtins" "no-jump-tables"="true" "tune-cpu"="{tuning}" '
        f'"prefer-vector-width"="512" "min-legal-vector-width"="512" }}'
    )
    return "\n".join([*functions, *shared.values(), attributes, ""])


class _Function(Function):
    def __init__(self, writer: Writer, isa: Isa) -> None:
        super().__init__(writer)
        self._isa = isa
        self._soft = softfloat.REPLACEMENTS if isa.features.isdisjoint({"fma", "neon"}) else {}

    def text(self, kernel: Kernel, plain: bool) -> str:
        w = self._w
        if plain:
            for scalar in kernel.scalars:
                w.define(scalar, w.name())
            parameters = ", ".join(f"i64 {w.index(scalar)}" for scalar in kernel.scalars)
        else:
            parameters = "ptr %arguments, i64 %workgroup, ptr %scratch, ptr %found"
            self._unpack(kernel)
        self._block(kernel.body)
        return w.definition(f"hidden i64 @{kernel.name}({parameters})", "i64 0")

    def _unpack(self, kernel: Kernel) -> None:
        w = self._w
        w.define(kernel.workgroup, "%workgroup")
        arguments: list[Buffer | Symbol | Operation] = [*kernel.buffers, *kernel.scalars]
        arguments += kernel.invariants
        for position, item in enumerate(arguments):
            slot = w.value(f"getelementptr i64, ptr %arguments, i64 {position}")
            if isinstance(item, Buffer):
                self._values[item] = w.value(f"load ptr, ptr {slot}")
            else:
                w.define(item, w.value(f"load i64, ptr {slot}"))
        for local, offset in zip(kernel.locals, kernel.local_layout()[0], strict=True):
            self._values[local] = w.value(f"getelementptr i8, ptr %scratch, i64 {w.index(offset)}")

    def _let(self, result: Type, op: str, operands: tuple[Expr, ...]) -> str:
        if op in self._soft:
            return self._in_software(op, operands)
        given = list(map(self._get, operands))
        if op in DOTS:
            return dot(self._w, self._isa, op, result, given)
        return arithmetic(self._w, op, operands[-1].type, result, given)

    def _count(self, loop: nodes.Loop) -> Inductions:
        return Inductions(self._w, loop)

    def _special(self, statement: nodes.Statement) -> None:
        w = self._w
        match statement:
            case nodes.Prefetch(buffer, index, soon):
                hints = [("i32", number) for number in ("0", "3" if soon else "2", "1")]
                w.call("void", "prefetch.p0", ("ptr", self._address(buffer, index)), *hints)
            case nodes.Fail(check, found):
                w.do(f"store i64 {self._get(found)}, ptr %found")
                system(w, self._isa, "return", [str(check + 1)])
            case nodes.System(result, name, operands):
                self._values[result] = system(w, self._isa, name, list(map(self._get, operands)))

    def _in_software(self, op: str, operands: Sequence[Expr]) -> str:
        """Calls a function, one for each op and type, that does what the machine cannot."""
        type, w = operands[0].type, self._w
        name, spelled = f"@soft_{op}_{suffix(type)}", type_name(type)
        if name not in w.globals:
            k, function = KernelBuilder(op), _Function(Writer(w.globals), self._isa)
            parameters = {k.fresh(type): f"%x{n}" for n in range(len(operands))}
            result = self._soft[op](k, *parameters)
            function._values.update(parameters.items())
            function._block(k.statements())
            listed = ", ".join(f"{spelled} {x}" for x in parameters.values())
            head = f"internal {spelled} {name}({listed})"
            w.globals[name] = function._w.definition(head, f"{spelled} {function._get(result)}")
        given = ", ".join(f"{spelled} {self._get(x)}" for x in operands)
        return w.value(f"call {spelled} {name}({given})")
