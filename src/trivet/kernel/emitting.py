"""A kernel's code for a target, and whether that would take it. Neither needs the device."""

from __future__ import annotations

import importlib
import reprlib

from trivet.errors import InputError
from trivet.kernel.built import Kernel, body_of
from trivet.kernel.running import device_name
from trivet.kir import nodes
from trivet.kir.lanes import serialized
from trivet.kir.limits import Limits
from trivet.targets import devices


def validate(kernel: Kernel, target: str = "cpu") -> None:
    """Raises `ModelError` if the kernel is past the limits that all such devices meet."""
    body_of(kernel).validate(_limits(device_name(target)))


def emit(kernel: Kernel, language: str) -> str:
    """The text in "llvm", "ptx" or "wgsl", with the tests of indices that `run` would make."""
    body = body_of(kernel)
    if not isinstance(language, str) or language not in _LANGUAGES:
        raise InputError(
            f"there is no language called {reprlib.repr(language)}.\n"
            f"Fix: use one of {', '.join(_LANGUAGES)}."
        )
    target, write = _LANGUAGES[language]
    validate(kernel, target)
    return write(body.checked.kernel)


def _limits(target: str) -> Limits:
    if target in ("cuda", "webgpu"):
        limits: Limits = importlib.import_module(f"trivet.targets.{target}").LIMITS
        return limits
    return devices.named(target).limits


def _llvm(kernel: nodes.Kernel) -> str:
    from trivet.targets.cpu.llvm import emitter

    return emitter.emit([serialized(kernel)], devices.named("cpu").isa)


def _ptx(kernel: nodes.Kernel) -> str:
    from trivet.targets.cuda import ptx

    return ptx.emit([kernel])


def _wgsl(kernel: nodes.Kernel) -> str:
    from trivet.targets.webgpu import wgsl

    return wgsl.emit(kernel)


_LANGUAGES = {"llvm": ("cpu", _llvm), "ptx": ("cuda", _ptx), "wgsl": ("webgpu", _wgsl)}
