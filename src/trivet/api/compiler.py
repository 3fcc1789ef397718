"""The whole road: from a front end, through the passes and the plan, to something that runs."""

from __future__ import annotations

from collections.abc import Callable

from trivet import passes
from trivet.api.settings import Settings
from trivet.api.variant import Engine, Variant
from trivet.errors import InputError
from trivet.ir import dims
from trivet.ir.dims import Dim, Symbol
from trivet.ir.graph import Misfit, Module
from trivet.ir.printer import format_module
from trivet.ir.sizes import Sizes
from trivet.ir.verifier import verify
from trivet.kir.printer import format_kernel
from trivet.plan.fingerprint import fingerprint
from trivet.plan.plan import describe, describe_reference, make_layout
from trivet.plan.providers import Isa
from trivet.runtime.arguments import Shapes
from trivet.runtime.executable import TensorSpec
from trivet.runtime.native import default_float_mode
from trivet.runtime.report import Memory
from trivet.runtime.runner import Runner, check_memory
from trivet.targets import reference
from trivet.targets.cpu import isas
from trivet.targets.cpu.compiler import build_executable
from trivet.targets.cpu.llvm import backend, emitter
from trivet.targets.cpu.tiers import TIERS

Frontend = Callable[[Sizes], Module]
"""Builds a model's graph, as often as it is asked to."""

STAGES = ("imported", *passes.STAGES, "kernels", "llvm", "assembly")


@default_float_mode()
def compile_variant(
    frontend: Frontend, settings: Settings, shapes: Shapes | None = None
) -> Variant:
    """Compiles for the usual case, or for the kind of call that has these input shapes."""
    isa = isas.capped(settings.isa) if settings.target == "cpu" else None
    module = _imported(frontend, shapes)
    engine: Engine
    if isa is None:
        engine, plan = (
            reference.Interpreter(module, settings.memory_limit),
            describe_reference(module),
        )
        digest = fingerprint(module, "reference")
    else:
        module = passes.run(module, "recovered")
        digest = fingerprint(module)
        layout = make_layout(passes.run(module, "simplified", "fused"), TIERS, isa)
        check_memory(Memory(layout.weights, 0, 0, exact=False), settings.memory_limit)
        engine = Runner(build_executable(layout, isa), settings.threads, settings.memory_limit)
        plan = describe(layout, isa)
    states = frozenset(module.parameters[state].name for state in module.states.values())
    return Variant(engine, plan, *_signature(module), states, digest)


@default_float_mode()
def show_stage(frontend: Frontend, stage: str, isa: Isa) -> str:
    """The model's text at one of `STAGES`. The instruction set need not be this machine's."""
    module = passes.run(
        _imported(frontend), *STAGES[1 : STAGES.index(stage) + 1][: len(passes.STAGES)]
    )
    if stage == "imported" or stage in passes.STAGES:
        return format_module(module)
    kernels = make_layout(module, TIERS, isa).kernels
    if stage == "kernels":
        return "\n\n".join(map(format_kernel, kernels))
    text = emitter.emit(kernels, isa)
    return text if stage == "llvm" else backend.assembly(text, isa)


def _imported(frontend: Frontend, shapes: Shapes | None = None) -> Module:
    try:
        module = frontend(Sizes(shapes))
    except Misfit as error:  # the model was built before, so the shapes are at fault
        if shapes is None:
            raise
        given = ", ".join(f"{name!r} is {shape}" for name, shape in shapes.items())
        raise InputError(
            f"the model cannot take these shapes: {given}.{error.details}\n"
            f"Fix: change the inputs that these sizes follow from."
        ) from None
    verify(module, "import")
    if shapes is not None and not reference.admits(module, shapes):
        raise InputError(f"no code can be made for the shapes {dict(shapes)}.\nFix: change them.")
    return module


def _signature(module: Module) -> tuple[tuple[TensorSpec, ...], tuple[TensorSpec, ...]]:
    inputs: list[TensorSpec] = []
    names: dict[Symbol, Dim] = {}
    for parameter in module.parameters:
        axes = list(zip(parameter.type.shape, parameter.axis_names, strict=True))
        names.update((n, Symbol(name, 1)) for n, name in axes if name and isinstance(n, Symbol))
        shape = tuple(name or _shown(size) for size, name in axes)
        inputs.append(TensorSpec(parameter.name, parameter.type.dtype.numpy, shape))
    outputs = (
        TensorSpec(name, y.dtype.numpy, tuple(_shown(dims.substitute(n, names)) for n in y.shape))
        for name, y in zip(module.output_names, module.graph.outputs, strict=True)
    )
    return tuple(inputs), tuple(outputs)


def _shown(size: Dim) -> int | str:
    return size if isinstance(size, int) else str(size)
