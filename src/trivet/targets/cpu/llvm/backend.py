"""Has LLVM turn a module's text into an object file."""

from __future__ import annotations

import os
import threading
from functools import cache
from typing import Any

from llvmlite import binding

from trivet.plan.providers import Isa

# A child that was forked during a compile would inherit llvmlite's own lock, held.
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)

_BASE = {"x86_64": ("x86-64", []), "aarch64": ("generic", ["+reserve-x18"])}


@cache
def host_features() -> frozenset[str]:
    try:
        with _lock:
            return frozenset(name for name, has in binding.get_host_cpu_features().items() if has)
    except RuntimeError:
        return frozenset()


def compile_object(text: str, isa: Isa) -> bytes:
    """An ELF object. No pass runs on the IR: kernels arrive scheduled, and passes gain nothing."""
    with _lock:
        # The global context would keep every constant and type that it has ever seen.
        with binding.create_context() as context, binding.parse_assembly(text, context) as module:
            module.verify()
            return bytes(_machine(isa).emit_object(module))


def assembly(text: str, isa: Isa) -> str:
    with _lock:
        with binding.create_context() as context, binding.parse_assembly(text, context) as module:
            return str(_machine(isa).emit_assembly(module))


@cache
def _machine(isa: Isa) -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    cpu, extra = _BASE[isa.architecture]
    target = binding.Target.from_triple(f"{isa.architecture}-unknown-linux-gnu")
    features = ",".join([*(f"+{name}" for name in sorted(isa.features)), *extra])
    return target.create_target_machine(cpu, features, opt=2, reloc="pic", codemodel="small")
