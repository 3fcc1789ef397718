"""Has LLVM turn the text of modules into object files, several at a time."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from queue import SimpleQueue
from typing import Any

from llvmlite import binding
from llvmlite.binding import ffi

from trivet.plan.providers import Isa
from trivet.runtime.compiling import compiling

_BASE = {"x86_64": ("x86-64", []), "aarch64": ("generic", ["+reserve-x18"])}
_MOST_THREADS = 4
"""Python writes modules about as fast as three other threads compile them."""

_idle_machines: dict[Isa, list[Any]] = {}


def compile_object(text: str, isa: Isa) -> bytes:
    """An ELF object. No pass runs on the IR: kernels arrive scheduled, and passes gain nothing."""
    return compile_objects([text], isa)[0]


def compile_objects(texts: Iterable[str], isa: Isa, threads: int = 1) -> list[bytes]:
    """An object for each text. Other threads start on them while this one draws the rest."""
    jobs: SimpleQueue[tuple[int, str] | None] = SimpleQueue()
    objects: dict[int, bytes] = {}
    errors: list[BaseException] = []
    helpers: list[threading.Thread] = []

    def work() -> None:
        try:
            while (job := jobs.get()) is not None and not errors:
                objects[job[0]] = _compile(job[1], isa)
        except BaseException as error:
            errors.append(error)

    with compiling():
        _initialize()
        try:
            for number, text in enumerate(texts):
                jobs.put((number, text))
                if 0 < number < min(threads, _MOST_THREADS):
                    with suppress(RuntimeError):  # the system has no thread to spare
                        helper = threading.Thread(target=work, name="trivet compiler")
                        helper.start()
                        helpers.append(helper)
        except BaseException as error:
            errors.append(error)
        for _ in range(_MOST_THREADS):
            jobs.put(None)
        work()
        for helper in helpers:
            helper.join()
    if errors:
        raise errors[0]
    return [objects[number] for number in sorted(objects)]


def assembly(text: str, isa: Isa) -> str:
    with compiling():
        _initialize()
        with _parsed(text) as module, _machine(isa) as machine:
            return str(machine.emit_assembly(module))


def _compile(text: str, isa: Isa) -> bytes:
    # LLVM is safe in threads that share no context and no machine, but llvmlite locks every call.
    locked = ffi.lib.LLVMPY_TargetMachineEmitToMemory
    generate = getattr(locked, "_cfn", locked)
    with _parsed(text) as module, _machine(isa) as machine, ffi.OutputString() as message:
        if not (buffer := generate(machine, module, 1, message)):
            raise RuntimeError(str(message))
    try:
        size = ffi.lib.LLVMPY_GetBufferSize(buffer)
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), size)
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


@contextmanager
def _parsed(text: str) -> Iterator[Any]:
    # The global context would keep every constant and type that it has ever seen.
    with binding.create_context() as context, binding.parse_assembly(text, context) as module:
        module.verify()
        yield module


@contextmanager
def _machine(isa: Isa) -> Iterator[Any]:
    """Lends a target machine that no other thread is using."""
    idle = _idle_machines.setdefault(isa, [])
    try:
        machine = idle.pop()
    except IndexError:
        cpu, extra = _BASE[isa.architecture]
        target = binding.Target.from_triple(f"{isa.architecture}-unknown-linux-gnu")
        features = ",".join([*(f"+{name}" for name in sorted(isa.features)), *extra])
        machine = target.create_target_machine(cpu, features, opt=2, reloc="pic", codemodel="small")
    yield machine
    idle.append(machine)


@cache
def _initialize() -> None:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
