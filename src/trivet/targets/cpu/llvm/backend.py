"""Has LLVM turn the text of modules into object files, several at a time."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any

from llvmlite import binding
from llvmlite.binding import ffi

from trivet.plan.providers import Isa
from trivet.runtime.compiling import compiling
from trivet.targets.llvm.modules import initialize, parsed

_BASE = {"x86_64": ("x86-64", []), "aarch64": ("generic", ["+reserve-x18"])}
_MOST_THREADS = 4
"""Python writes modules more slowly than this many threads compile them."""

_idle_machines: dict[Isa, list[Any]] = {}


class Backend:
    """Compiles modules in the background, while its caller writes more and holds `compiling`."""

    def __init__(self, isa: Isa, threads: int) -> None:
        self._isa = isa
        # Each often waits for the caller to let go of the GIL, so the caller does not count as one.
        self._wanted = min(threads, _MOST_THREADS) if threads > 1 else 0
        self._workers: list[threading.Thread] = []
        self._jobs: SimpleQueue[tuple[int, str] | None] = SimpleQueue()
        self._objects: list[bytes] = []
        self._errors: list[BaseException] = []
        self._closed = False
        initialize()

    def close(self) -> None:
        """Drops what has not been started, and waits for the rest."""
        self._closed = True
        self._drain()

    def submit(self, text: str, *, last: bool = False) -> None:
        self._objects.append(b"")
        self._jobs.put((len(self._objects) - 1, text))
        if not last and len(self._workers) < self._wanted:
            with suppress(RuntimeError):  # the system has no thread to spare
                worker = threading.Thread(target=self._work, name="trivet compiler")
                worker.start()
                self._workers.append(worker)

    def objects(self) -> list[bytes]:
        """An ELF object for each text, in order."""
        self._drain()
        if self._errors:
            raise self._errors[0]
        return self._objects

    def _drain(self) -> None:
        self._jobs.put(None)
        self._work()
        for worker in self._workers:
            worker.join()

    def _work(self) -> None:
        try:
            while (job := self._jobs.get()) is not None and not self._closed:
                self._objects[job[0]] = _compile(job[1], self._isa)
        except BaseException as error:
            self._errors.append(error)
            self._closed = True
        self._jobs.put(None)  # for the next thread


def compile_object(text: str, isa: Isa) -> bytes:
    """An ELF object. No pass runs on the IR: kernels arrive scheduled, and passes gain nothing."""
    with compiling():
        initialize()
        return _compile(text, isa)


def assembly(text: str, isa: Isa) -> str:
    with compiling():
        initialize()
        with parsed(text) as module, _machine(isa) as machine:
            return str(machine.emit_assembly(module))


def _compile(text: str, isa: Isa) -> bytes:
    # LLVM is safe in threads that share no context and no machine, but llvmlite locks every call.
    locked = ffi.lib.LLVMPY_TargetMachineEmitToMemory
    generate = getattr(locked, "_cfn", locked)
    with parsed(text) as module, _machine(isa) as machine, ffi.OutputString() as message:
        if not (buffer := generate(machine, module, 1, message)):
            raise RuntimeError(str(message))
    try:
        size = ffi.lib.LLVMPY_GetBufferSize(buffer)
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), size)
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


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
