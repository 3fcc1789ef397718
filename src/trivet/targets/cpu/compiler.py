"""From a fused graph to an executable for a CPU."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from trivet.ir.dtypes import Array
from trivet.kir.nodes import Kernel
from trivet.kir.validator import validate
from trivet.plan.assembler import assemble
from trivet.plan.plan import Layout
from trivet.plan.providers import Isa
from trivet.runtime.executable import Executable, Image
from trivet.targets.cpu import driver
from trivet.targets.cpu.llvm.backend import compile_object
from trivet.targets.cpu.llvm.emitter import emit
from trivet.targets.cpu.llvm.linker import link


def build_executable(layout: Layout, isa: Isa, shared: Sequence[Array] = ()) -> Executable:
    kernels = build_image(layout.kernels, isa)
    return assemble(
        layout.module, layout.schedule, layout.arena, kernels, driver_image(isa), shared
    )


def build_image(kernels: Sequence[Kernel], isa: Isa, *, plain: bool = False) -> Image:
    return link(compile_object(emit(kernels, isa, plain=plain), isa))


@cache
def driver_image(isa: Isa) -> Image:
    functions = driver.functions()
    for function in functions:
        validate(function, system=True)
    return build_image(functions, isa, plain=True)
