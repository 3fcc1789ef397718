"""Runs one kernel on arrays of the host, on any target."""

from __future__ import annotations

import reprlib
import threading
from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from trivet.errors import ResourceError
from trivet.ir.dtypes import Array
from trivet.kernel.arguments import arrays_for, results_of
from trivet.kernel.built import Body, Kernel, body_of
from trivet.kir import interpreter
from trivet.kir.interpreter import Counts
from trivet.kir.nodes import Access
from trivet.targets import devices
from trivet.targets.gpu.device import ALIGNMENT, Code, Device, Launch, Span

TARGETS = ("interpreter", "cpu", "webgpu", "cuda")

_LOADED: WeakKeyDictionary[Body, dict[str, tuple[Code, threading.Lock]]] = WeakKeyDictionary()


def run(kernel: Kernel, arrays: Mapping[str, Any], target: str = "cpu") -> dict[str, Array]:
    """Gives each buffer that the kernel writes or updates, as a new flat array.

    Args:
        kernel: It is compiled at its first run on each target.
        arrays: One for each buffer that is read or updated, by name and in any shape.
        target: `"cpu"`, `"webgpu"`, `"cuda"`, or `"interpreter"`, also called `"reference"`.

    Raises:
        InputError: An array has the wrong name, dtype or number of elements.
        ModelError: The kernel is past the target's limits, or leaves a buffer. The interpreter
            also finds data races, and elements that are read or given back and never written.
        ResourceError: The device is missing, or has too little memory.
    """
    body, target = body_of(kernel), device_name(target)
    flat = arrays_for(kernel, arrays)
    device = devices.named(target)
    body.validate(device.limits)
    with body.blamed():
        if target == "interpreter":
            interpreter.interpret(body.ir, flat, {})
        else:
            _launch(body, kernel.groups, device, flat)
    return results_of(kernel, flat)


def profile(kernel: Kernel, arrays: Mapping[str, Any]) -> dict[str, Counts]:
    """Runs it in the interpreter, and counts the work of each region, apart from those in it.

    A key is the names of nested regions joined by "/", or "" for what is in none.
    """
    body = body_of(kernel)
    flat = arrays_for(kernel, arrays)
    body.validate(devices.named("interpreter").limits)
    with body.blamed():
        counts = interpreter.profile(body.ir, flat, {})
    return {"/".join(path): found for path, found in counts.items()}


def device_name(target: object) -> str:
    name = "interpreter" if target == "reference" else target
    if not isinstance(name, str) or name not in TARGETS:
        raise ResourceError(
            f"there is no target called {reprlib.repr(target)}.\n"
            f"Fix: use one of {', '.join(TARGETS)}."
        )
    return name


def _launch(body: Body, groups: int, device: Device, arrays: Sequence[Array]) -> None:
    """What the kernel only writes is copied in too, so that no target leaves stale bytes in it."""
    checked, loaded = body.checked, _LOADED.setdefault(body, {})
    if (machine := device.isa.name) not in loaded:
        loaded[machine] = device.load([checked.kernel]), threading.Lock()
    code, turn = loaded[machine]
    data = [array.view("uint8") for array in arrays]
    spans = tuple(
        Span(device.allocate(-(-x.size // ALIGNMENT) * ALIGNMENT), 0, x.size) for x in data
    )
    changed = [n for n, buffer in enumerate(body.ir.buffers) if buffer.access is not Access.READ]
    launch = Launch(checked.kernel, groups, spans, {})
    with turn:
        batch = code.record(spans, [launch], [spans[n] for n in changed], once=True)
        failure = batch(data, [data[n] for n in changed])
    if failure is not None:
        raise checked.error(failure.check, failure.found)
