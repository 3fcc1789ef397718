"""A model's text at each stage of the road, for a machine that need not be this one."""

from __future__ import annotations

from trivet import passes
from trivet.api.compiler import Frontend, import_usual
from trivet.api.settings import DEVICES
from trivet.errors import InputError
from trivet.ir.graph import NeedsCall
from trivet.ir.printer import format_module
from trivet.kir.printer import format_kernel
from trivet.plan.plan import make_layout
from trivet.plan.providers import Isa
from trivet.runtime.native import default_float_mode
from trivet.targets.cpu.llvm import backend, emitter
from trivet.targets.cpu.tiers import TIERS
from trivet.targets.gpu import engine
from trivet.targets.gpu.device import isa_of

STAGES = ("imported", *passes.STAGES, "kernels", "llvm", "assembly")


@default_float_mode()
def show_stage(frontend: Frontend, stage: str, isa: Isa, target: str = "cpu") -> str:
    """A GPU's assembly is its PTX or its WGSL."""
    try:
        module = import_usual(frontend)
    except NeedsCall as need:
        raise InputError(
            f"this model has no graph until it is called: {need}.\nFix: ask for its plan instead."
        ) from None
    module = passes.run(module, *STAGES[1 : STAGES.index(stage) + 1][: len(passes.STAGES)])
    if stage == "imported" or stage in passes.STAGES:
        return format_module(module)
    if target in DEVICES:
        kernels = engine.lay_out(module, isa_of(target)).kernels
    else:
        kernels = make_layout(module, TIERS, isa).kernels
    if stage == "kernels":
        return "\n\n".join(map(format_kernel, kernels))
    if target == "cpu":
        text = emitter.emit(kernels, isa)
        return text if stage == "llvm" else backend.assembly(text, isa)
    if (target, stage) == ("cuda", "assembly"):
        from trivet.targets.cuda import ptx

        return ptx.emit(kernels)
    if (target, stage) == ("webgpu", "assembly"):
        from trivet.targets.webgpu import wgsl

        return "\n".join(map(wgsl.emit, kernels))
    raise InputError(
        f"the target {target!r} has no stage {stage!r} to show.\n"
        f"Fix: ask for kernels, or for the assembly of cuda or webgpu."
    )
