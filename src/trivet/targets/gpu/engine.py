"""Runs a plan on a device. The weights and the arena stay there, and a call is one batch.

Only a size, a branch or a host step that needs the data makes it wait in the middle.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence

import numpy as np

from trivet.errors import ResourceError
from trivet.ir import dims
from trivet.ir.dtypes import Array
from trivet.ir.graph import Module
from trivet.kir.validator import validate
from trivet.plan import steps
from trivet.plan.isa import Isa
from trivet.plan.plan import Layout, make_layout
from trivet.plan.providers import Tier
from trivet.runtime.arguments import Shapes
from trivet.runtime.memory import Memory, check_limit, check_memory, out_of_memory
from trivet.runtime.runner import NO_CONTEXT, Call, Context
from trivet.targets import reference
from trivet.targets.gpu.device import ALIGNMENT, Device
from trivet.targets.gpu.homes import Homes, sizes_of
from trivet.targets.gpu.tiers import TIERS
from trivet.targets.gpu.walk import Recording, Walk

_MOST_RECORDINGS = 32
_WAITING = (steps.ReadSize, steps.Branch, steps.Repeat, steps.HostCall)


def lay_out(module: Module, isa: Isa, more: Sequence[Tier] = ()) -> Layout:
    return make_layout(module, (*more, *TIERS), isa, alignment=ALIGNMENT)


class Engine:
    """Calls take turns, as they share one arena."""

    constants = ()

    def __init__(self, layout: Layout, device: Device, memory_limit: int | None) -> None:
        self._layout, self._module, self._limit = layout, layout.module, memory_limit
        self._check = check_limit if device.discrete else check_memory
        self._check(Memory(layout.weights, 0, 0, exact=False), memory_limit)
        for kernel in layout.kernels:
            validate(kernel, device.limits)
        self._code = device.load(layout.kernels)
        self._recordings: dict[tuple[tuple[int, ...], ...], Recording] = {}
        self._homes = Homes(layout, device, memory_limit, vacate=self._recordings.clear)
        self._weights, self._target = layout.weights, device.limits.target
        self._waits = any(isinstance(x, _WAITING) for x in steps.walk(layout.schedule.steps))
        self._lock, self._process = threading.Lock(), os.getpid()

    def prepare(self, shapes: Shapes) -> Call | None:
        module, layout = self._module, self._layout
        if not reference.admits(module, shapes):
            return None
        sizes = sizes_of(layout, shapes)
        made = [y for n, y in enumerate(module.output_types) if n not in module.states]
        known = [y for y in made if dims.symbols(*y.shape) <= module.symbols]
        outputs = dims.evaluate(dims.total(y.nbytes for y in known), sizes)
        # The device has copies of the inputs and the outputs.
        held = [layout.arena.size, *(x.size for x in layout.schedule.inputs), outputs]
        exact = len(known) == len(made) and len(layout.arena.segments) == 1
        memory = Memory(self._weights, dims.evaluate(dims.total(held), sizes), outputs, exact)
        return Call(shapes, {}, (), memory)

    def memory(self, call: Call) -> Memory:
        return call.memory

    def measure(self, call: Call, inputs: Sequence[Array]) -> Memory:
        outputs = sum(y.nbytes for y in self.run(call, inputs))
        return Memory(self._weights, self._homes.held, outputs, exact=False, at_most=True)

    def run(
        self, call: Call, inputs: Sequence[Array], context: Context = NO_CONTEXT
    ) -> list[Array]:
        if os.getpid() != self._process and self._target != "interpreter":
            raise ResourceError(
                f"a model on {self._target} cannot be used in a forked process.\n"
                f"Fix: start workers with spawn."
            )
        key = tuple(call.shapes.values())
        with self._lock:
            if (recording := self._recordings.get(key)) is None:
                self._check(call.memory, self._limit)
                walk = Walk(self._layout, self._homes, self._code, call.shapes, inputs, context)
                recording = walk.to_end(once=self._waits)
                if not self._waits:
                    self._keep(key, recording)
            return self._finish(recording, inputs, context)

    def _keep(self, key: tuple[tuple[int, ...], ...], recording: Recording) -> None:
        if len(self._recordings) == _MOST_RECORDINGS:
            del self._recordings[next(iter(self._recordings))]
        self._recordings[key] = recording

    def _finish(self, last: Recording, inputs: Sequence[Array], context: Context) -> list[Array]:
        module = self._module
        try:
            outputs = [np.empty(shape, dtype) for shape, dtype in last.results]
        except (MemoryError, ValueError):
            raise out_of_memory(self._homes.held) from None
        last.run(inputs, outputs, context)
        for output, state in module.states.items():
            inputs[state][...], outputs[output] = outputs[output], inputs[state]
        return outputs
