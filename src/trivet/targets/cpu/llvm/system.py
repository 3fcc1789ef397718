"""LLVM for the machine operations of the step loop. Operands and results are all i64."""

from __future__ import annotations

from trivet.plan.providers import Isa
from trivet.targets.llvm.writer import Writer

_ON_MEMORY = {
    "load": "load i64, ptr {0}",
    "load_atomic": "load atomic i64, ptr {0} seq_cst, align 8",
    "fetch_add": "atomicrmw add ptr {0}, i64 {1} seq_cst",
    "exchange": "atomicrmw xchg ptr {0}, i64 {1} seq_cst",
}


def system(w: Writer, isa: Isa, name: str, operands: list[str]) -> str:
    """The result of an operation, which is 0 for one that has none."""
    x86 = isa.architecture == "x86_64"
    if name in _ON_MEMORY:
        return w.value(_ON_MEMORY[name].format(_pointer(w, operands[0]), *operands[1:]))
    if name.startswith("@") or name in ("call", "call_variadic"):
        callee = name if name.startswith("@") else _pointer(w, operands.pop(0))
        type = "i64 (i64, ...)" if name == "call_variadic" else "i64"
        return w.value(f"call {type} {callee}({', '.join(f'i64 {x}' for x in operands)})")
    if name.startswith("&"):  # the address of data in the same object file
        w.globals[name] = f"@{name[1:]} = external hidden global i8"
        return w.value(f"ptrtoint ptr @{name[1:]} to i64")
    match name:
        case "compare_exchange":
            place, old, new = _pointer(w, operands[0]), *operands[1:]
            pair = w.value(f"cmpxchg ptr {place}, i64 {old}, i64 {new} seq_cst seq_cst")
            return w.value(f"extractvalue {{ i64, i1 }} {pair}, 0")
        case "load_byte":
            return w.value(f"zext i8 {w.value(f'load i8, ptr {_pointer(w, operands[0])}')} to i64")
        case "stack":
            return w.value(f"ptrtoint ptr {w.value(f'alloca i64, i64 {operands[0]}')} to i64")
        case "float_mode" if x86:
            w.call("void", "x86.sse.stmxcsr", ("ptr", slot := w.value("alloca i32")))
            return w.value(f"zext i32 {w.value(f'load i32, ptr {slot}')} to i64")
        case "float_mode":
            return w.call("i64", "aarch64.get.fpcr")
        case "default_float_mode":
            return str(0x1F80) if x86 else "0"
        case "set_float_mode" if x86:
            w.do(f"store i64 {operands[0]}, ptr {(slot := w.value('alloca i64'))}")
            w.call("void", "x86.sse.ldmxcsr", ("ptr", slot))
        case "set_float_mode":
            w.call("void", "aarch64.set.fpcr", ("i64", operands[0]))
        case "pause" if x86:
            w.call("void", "x86.sse2.pause")
        case "pause":
            w.call("void", "aarch64.isb", ("i32", "15"))
        case "store":
            w.do(f"store i64 {operands[1]}, ptr {_pointer(w, operands[0])}")
        case "store_release":
            w.do(f"store atomic i64 {operands[1]}, ptr {_pointer(w, operands[0])} release, align 8")
        case "return":
            w.do(f"ret i64 {operands[0]}")
            w.begin(w.name("unreachable"))
        case _:
            raise AssertionError(f"there is no machine operation called {name}")
    return "0"


def _pointer(w: Writer, address: str) -> str:
    return w.value(f"inttoptr i64 {address} to ptr")
