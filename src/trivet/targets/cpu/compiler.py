"""From a fused graph to an executable for a CPU."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache

from trivet.kir.nodes import Kernel, walk
from trivet.kir.validator import validate
from trivet.plan.assembler import assemble
from trivet.plan.plan import Layout
from trivet.plan.providers import Isa
from trivet.plan.weights import Keeper, in_memory
from trivet.runtime.executable import Executable, Image
from trivet.targets.cpu import driver
from trivet.targets.cpu.llvm.backend import compile_objects
from trivet.targets.cpu.llvm.emitter import emit
from trivet.targets.cpu.llvm.linker import link

_MODULE_STATEMENTS = 1500
"""A module ends once it has this many. LLVM then takes about 0.1 s over it."""


def build_executable(
    layout: Layout, isa: Isa, keeper: Keeper = in_memory, *, threads: int = 1
) -> Executable:
    kernels = build_image(layout.kernels, isa, threads=threads)
    return assemble(
        layout.module, layout.schedule, layout.arena, kernels, driver_image(isa), keeper
    )


def build_image(
    kernels: Sequence[Kernel], isa: Isa, *, plain: bool = False, threads: int = 1
) -> Image:
    """The number of threads that compile it changes no byte of the image."""
    modules = [kernels] if plain else _in_modules(kernels)  # plain functions may call one another
    return link(*compile_objects((emit(part, isa, plain=plain) for part in modules), isa, threads))


def _in_modules(kernels: Sequence[Kernel]) -> Iterator[list[Kernel]]:
    module, size = [], 0
    for kernel in kernels:
        module.append(kernel)
        size += sum(1 for _ in walk(kernel.body))
        if size >= _MODULE_STATEMENTS or kernel is kernels[-1]:
            yield module
            module, size = [], 0


@cache
def driver_image(isa: Isa) -> Image:
    functions = driver.functions()
    for function in functions:
        validate(function, system=True)
    return build_image(functions, isa, plain=True)
