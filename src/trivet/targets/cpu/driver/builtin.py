"""The step loop's entry as a Python builtin. `runtime.builtin` says how it is called."""

from __future__ import annotations

from trivet.kir.nodes import Expr, Kernel
from trivet.runtime.builtin import OBJECT_HEADERS, Binding, entry_name
from trivet.targets.cpu.driver.function import Function


def functions() -> list[Kernel]:
    return list(map(_entry, OBJECT_HEADERS))


def _entry(header: int) -> Kernel:
    """A `METH_FASTCALL` function, for a Python whose objects begin with `header` bytes."""
    f = Function(entry_name(header), 3)
    itself, arguments, count = f.parameters

    # An object's header ends with its type, and NumPy's ABI puts an array's data right after it.
    def type_of(item: Expr) -> Expr:
        return f.get(item + header, -1)

    def data_of(array: Expr) -> Expr:
        return f.get(array + header, 0)

    binding = data_of(itself)

    def python(function: Binding, *operands: Expr) -> Expr:
        return f.system("call", f.get(binding, function), *operands)

    def refuse_if(condition: Expr) -> None:
        with f.when(condition):
            python(Binding.BAD_ARGUMENT)
            f.system("return", 0)

    refuse_if(count.differs(f.get(binding, Binding.COUNT) + 1))
    with f.count(0, count) as i:
        refuse_if(type_of(f.get(arguments, i)).differs(type_of(itself)))
    registers = data_of(f.get(arguments, 0))
    with f.count(0, count - 1) as i:
        f.set(registers, f.get(binding, i + Binding.PORTS), data_of(f.get(arguments, i + 1)))
    thread = python(Binding.RELEASE_GIL)
    status = f.system("@run", f.get(binding, Binding.TABLE), registers)
    python(Binding.TAKE_GIL, thread)
    f.system("return", python(Binding.MAKE_INT, status))
    return f.finish()
