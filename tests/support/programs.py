"""Compiles a module for any tier, in such a way that this machine can run it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from support.fences import POISON, run_fenced
from trivet import passes
from trivet.ir import dims
from trivet.kir.interpreter import interpret
from trivet.kir.nodes import THREADS
from trivet.passes.fusion import unfused
from trivet.plan import steps
from trivet.plan.plan import Layout, make_layout
from trivet.plan.providers import Isa
from trivet.targets import generic
from trivet.targets.cpu import isas
from trivet.targets.cpu.compiler import build_executable
from trivet.targets.cpu.tiers import TIERS

DOTTED = tuple(tier.name for tier in TIERS if len(tier.providers) == 2)
"""The tiers that only multiply bytes."""
TUNED = tuple(tier.name for tier in TIERS if tier is not generic.TIER and tier.name not in DOTTED)
MACHINES = (*TUNED, *(["sse2"] if isas.host().architecture == isas.X86 else []))
"""All that must give the generic tier's bits. SSE2 has no tier, but has its own arithmetic."""


def runnable(isa):
    """Kernel IR is portable, so a tier that this machine lacks runs in the machine's own code."""
    host = isas.host()
    return isa if isa.architecture == host.architecture and isa.features <= host.features else host


@dataclass
class Program:
    layout: Layout
    isa: Isa

    @property
    def launches(self):
        return [s for s in steps.walk(self.layout.schedule.steps) if isinstance(s, steps.Launch)]

    @property
    def providers(self):
        return {launch.choice.provider.name for launch in self.launches}

    @cached_property
    def executable(self):
        return build_executable(self.layout, runnable(self.isa))

    def run(self, inputs, threads=1, side="end"):
        return run_fenced(self.executable, inputs, threads, side)

    def interpret(self, call, threads=1):
        """Runs a plan without branches or loops in the interpreter, which checks every access."""
        schedule, sizes = self.layout.schedule, call.sizes | {THREADS: threads}
        memory = dict(zip(schedule.inputs, call.inputs, strict=True))

        def elements(storage, dtype):
            if storage not in memory:
                fresh = np.full(dims.evaluate(storage.size, sizes), POISON, np.uint8)
                memory[storage] = storage.contents() if storage.contents else fresh
            return np.ascontiguousarray(memory[storage]).reshape(-1).view(dtype.numpy)

        for launch in self.launches:
            kernel = launch.lowering.kernel
            pairs = zip(launch.buffers, kernel.buffers, strict=True)
            interpret(kernel, [elements(storage, b.dtype) for storage, b in pairs], sizes)
        return [
            elements(storage, y.dtype).reshape([dims.evaluate(n, sizes) for n in y.shape])
            for storage, y in zip(schedule.outputs, self.layout.module.graph.outputs, strict=True)
        ]


def plan(module, machine="generic", stages=("simplified", "fused")):
    """`machine` is "generic" or an instruction set's name."""
    tiers = (generic.TIER,) if machine == "generic" else TIERS
    isa = isas.host() if machine == "generic" else isas.ISAS[machine]
    return Program(make_layout(passes.run(module, *stages), tiers, isa, share=False), isa)


def plan_unfused(module):
    return plan(replace(module, graph=unfused(module.graph)), stages=())
