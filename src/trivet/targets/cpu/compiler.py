"""From a fused graph to an executable for a CPU."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache

from trivet.kir.nodes import Kernel, walk
from trivet.kir.validator import validate
from trivet.plan.assembler import assemble
from trivet.plan.plan import Layout
from trivet.plan.providers import Isa
from trivet.plan.weights import Keeper, in_memory
from trivet.runtime.compiling import compiling
from trivet.runtime.executable import Executable, Image
from trivet.targets.cpu import driver
from trivet.targets.cpu.llvm.backend import Backend, compile_object
from trivet.targets.cpu.llvm.emitter import emit
from trivet.targets.cpu.llvm.linker import link

_MODULE_STATEMENTS = 1500
"""A module ends once it has this many. LLVM then takes about 0.1 s over it."""


class ImageBuilder:
    """Takes kernels as they are made. The number of threads changes no byte of the image."""

    def __init__(self, backend: Backend, isa: Isa) -> None:
        self._backend, self._isa = backend, isa
        self._added: set[Kernel] = set()
        self._module: list[Kernel] = []
        self._statements = 0

    def add(self, kernel: Kernel) -> None:
        if kernel in self._added:
            return
        self._added.add(kernel)
        self._module.append(kernel)
        self._statements += sum(1 for _ in walk(kernel.body))
        if self._statements >= _MODULE_STATEMENTS:
            self._backend.submit(emit(self._module, self._isa))
            self._module, self._statements = [], 0

    def finish(self, kernels: Iterable[Kernel]) -> Image:
        """An image of all that was added, and of these."""
        for kernel in kernels:
            self.add(kernel)
        if self._module:
            self._backend.submit(emit(self._module, self._isa), last=True)
        return link(*self._backend.objects())


@contextmanager
def image_builder(isa: Isa, threads: int = 1) -> Iterator[ImageBuilder]:
    """No thread outlives the block, however it ends."""
    with compiling(), closing(Backend(isa, threads)) as backend:
        yield ImageBuilder(backend, isa)


def build_executable(
    layout: Layout, isa: Isa, keeper: Keeper = in_memory, begun: ImageBuilder | None = None
) -> Executable:
    loop = driver_image(isa)
    kernels = begun.finish(layout.kernels) if begun else build_image(layout.kernels, isa)
    return assemble(layout.module, layout.schedule, layout.arena, kernels, loop, keeper)


def build_image(kernels: Sequence[Kernel], isa: Isa, *, plain: bool = False) -> Image:
    return link(compile_object(emit(kernels, isa, plain=plain), isa))


@cache
def driver_image(isa: Isa) -> Image:
    functions = driver.functions()
    for function in functions:
        validate(function, system=True)
    return build_image(functions, isa, plain=True)
