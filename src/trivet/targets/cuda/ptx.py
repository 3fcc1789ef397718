"""From kernels to PTX, which the driver compiles for whichever GPU it has.

No fast-math flag is set, so each float instruction carries its rounding, and that also forbids the
driver to fuse a product with a sum.
"""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import binding

from trivet.kir.nodes import Kernel
from trivet.kir.validator import validate
from trivet.runtime.compiling import compiling
from trivet.targets.cuda import LIMITS, emitter
from trivet.targets.cuda.widths import Widths
from trivet.targets.llvm.modules import initialize, parsed

OLDEST = (5, 0)
"""The compute capability that the PTX asks for. It is the oldest that CUDA 12 drives."""

_TRIPLE = "nvptx64-nvidia-cuda"


def emit(kernels: Sequence[Kernel]) -> str:
    """A module with an entry for each kernel. Where sizes are free, it is for usual ones."""
    for kernel in kernels:  # LLVM aborts the process on what it cannot take
        validate(kernel, LIMITS)
    return translate(kernels, [Widths(kernel).ever_narrow() for kernel in kernels])


def translate(kernels: Sequence[Kernel], narrow: Sequence[bool]) -> str:
    """Of valid kernels. `narrow` says which work out their indices in 32 bits."""
    with compiling():
        initialize()
        target = binding.Target.from_triple(_TRIPLE)
        with target.create_target_machine("sm_{}{}".format(*OLDEST), opt=2) as machine:
            head = f'target triple = "{_TRIPLE}"\ntarget datalayout = "{machine.target_data}"\n'
            with (
                parsed(head + emitter.emit(kernels, narrow)) as module,
                binding.create_pipeline_tuning_options(speed_level=2) as tuning,
            ):
                tuning.loop_vectorization = tuning.slp_vectorization = False
                with binding.create_pass_builder(machine, tuning) as builder:
                    with builder.getModulePassManager() as passes:
                        passes.run(module, builder)
                return str(machine.emit_assembly(module))
