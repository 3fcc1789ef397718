"""The whole road: from a front end, through the passes and the plan, to something that runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from trivet import ops, passes
from trivet.api.settings import Settings
from trivet.api.variant import Arrays, Engine, Variant
from trivet.errors import InputError, ModelError
from trivet.ir import dims
from trivet.ir.dims import Dim, Symbol
from trivet.ir.dtypes import Array
from trivet.ir.graph import Misfit, Module, NeedsCall
from trivet.ir.printer import format_module
from trivet.ir.sizes import Sizes
from trivet.ir.verifier import verify
from trivet.kir.printer import format_kernel
from trivet.passes import batching
from trivet.plan.fingerprint import fingerprint
from trivet.plan.plan import describe, describe_reference, make_layout
from trivet.plan.providers import Isa
from trivet.runtime.arguments import Shapes
from trivet.runtime.executable import Signature, TensorSpec
from trivet.runtime.native import default_float_mode
from trivet.runtime.report import Batching, Memory, Plan
from trivet.runtime.runner import Runner, check_memory
from trivet.targets import reference
from trivet.targets.cpu import isas
from trivet.targets.cpu.compiler import build_executable
from trivet.targets.cpu.llvm import backend, emitter
from trivet.targets.cpu.tiers import TIERS

Frontend = Callable[[Sizes], Module]
"""Builds a model's graph, as often as it is asked to."""

STAGES = ("imported", *passes.STAGES, "kernels", "llvm", "assembly")


@dataclass(frozen=True)
class Deferred:
    """A model that is sound as far as it could be built, and is compiled when it is called."""

    signature: Signature
    fingerprint: str
    plan: Plan


@default_float_mode()
def compile_usual(frontend: Frontend, settings: Settings) -> Variant | Deferred:
    isa = _isa(settings)
    try:
        module = import_usual(frontend)
    except NeedsCall as need:
        assert need.signature is not None
        plan = Plan(settings.target, isa.name if isa else None, {}, (), (), "0", deferred=str(need))
        return Deferred(need.signature, fingerprint(need.digest, None, settings.target), plan)
    except Misfit as error:
        raise ModelError(str(error)) from None
    return _compile(module, settings, ())


@default_float_mode()
def compile_for(
    frontend: Frontend, settings: Settings, shapes: Shapes, arrays: Arrays, shared: Sequence[Array]
) -> Variant:
    """Compiles for the kind of call that has these inputs. It reuses `shared` packed weights."""
    return _compile(import_for(frontend, shapes, arrays), settings, shared)


def import_for(frontend: Frontend, shapes: Shapes, arrays: Arrays) -> Module:
    given = ", ".join(f"{name!r} is {shape}" for name, shape in shapes.items())
    try:
        module = _import(frontend, Sizes(shapes, arrays))
    except Misfit as error:  # nothing was wrong before there was a call
        raise InputError(
            f"the model cannot take these inputs, of which {given}.{error.details}\n"
            f"Fix: change the inputs that this follows from."
        ) from None
    except NeedsCall as need:
        raise InputError(f"{need}.\nFix: pass that input as an array, not as a shape.") from None
    if not reference.admits(module, shapes):
        raise InputError(f"no code can be made for inputs of which {given}.\nFix: change them.")
    return module


def import_usual(frontend: Frontend) -> Module:
    sizes = Sizes()
    try:
        return _import(frontend, sizes)
    except Misfit:
        if not sizes.hoped:
            raise
    # No one call suits both a branch and what follows it.
    return _import(frontend, Sizes(hopeful=False))


def _import(frontend: Frontend, sizes: Sizes) -> Module:
    module = frontend(sizes)
    while (wiser := sizes.in_hindsight()) is not None:
        module = frontend(sizes := wiser)
    return module


def _isa(settings: Settings) -> Isa | None:
    return isas.capped(settings.isa) if settings.target == "cpu" else None


def _compile(module: Module, settings: Settings, shared: Sequence[Array]) -> Variant:
    verify(module, "import")
    engine: Engine
    if (isa := _isa(settings)) is None:
        engine = reference.Interpreter(module, settings.memory_limit)
        plan = describe_reference(module)
        verdict, packing = batching.analyse(module)
        if packing is not None:
            verdict, packing = Batching("loop", "NumPy's rounding depends on the batch size"), None
    else:
        module = passes.run(module, "recovered")
        layout = make_layout(passes.run(module, "simplified", "fused"), TIERS, isa)
        check_memory(Memory(layout.weights, 0, 0, exact=False), settings.memory_limit)
        built = settings.instrument(layout) if settings.instrument else layout
        executable = build_executable(built, isa, shared)
        engine = Runner(executable, settings.threads, settings.memory_limit)
        plan = describe(layout, isa)
        verdict, packing = batching.analyse(module)
    signature = signature_of(module)
    plain = all(
        spec.is_numeric for spec in signature.inputs + signature.outputs + signature.defaults
    )
    hosted = any(node.op is ops.host for node in module.graph.walk())
    return Variant(
        engine,
        replace(plan, batching=verdict),
        signature,
        fingerprint(module.digest, module, settings.target),
        ranks=tuple((parameter.name, parameter.type.rank) for parameter in module.parameters),
        pinned=module.pinned,
        texts=module.texts if hosted or not plain else None,
        packing=packing,
    )


@default_float_mode()
def show_stage(frontend: Frontend, stage: str, isa: Isa) -> str:
    """The model's text at one of `STAGES`. The instruction set need not be this machine's."""
    try:
        module = import_usual(frontend)
    except NeedsCall as need:
        raise InputError(
            f"this model has no graph until it is called: {need}.\nFix: ask for its plan instead."
        ) from None
    module = passes.run(module, *STAGES[1 : STAGES.index(stage) + 1][: len(passes.STAGES)])
    if stage == "imported" or stage in passes.STAGES:
        return format_module(module)
    kernels = make_layout(module, TIERS, isa).kernels
    if stage == "kernels":
        return "\n\n".join(map(format_kernel, kernels))
    text = emitter.emit(kernels, isa)
    return text if stage == "llvm" else backend.assembly(text, isa)


def signature_of(module: Module) -> Signature:
    """What the module declares, with the shapes of its outputs as the graph has them."""
    inputs: list[TensorSpec] = []
    names: dict[Symbol, Dim] = {}
    for parameter in module.parameters:
        axes = list(zip(parameter.type.shape, parameter.axis_names, strict=True))
        names.update((n, Symbol(name, 1)) for n, name in axes if name and isinstance(n, Symbol))
        shape = tuple(name or _shown(size) for size, name in axes)
        inputs.append(TensorSpec(parameter.name, parameter.type.dtype.numpy, shape))
    outputs = tuple(
        TensorSpec(name, y.dtype.numpy, tuple(_shown(dims.substitute(n, names)) for n in y.shape))
        for name, y in zip(module.output_names, module.graph.outputs, strict=True)
    )
    if module.declared is None:
        states = frozenset(module.parameters[state].name for state in module.states.values())
        return Signature(tuple(inputs), outputs, states=states)
    outputs = tuple(
        replace(declared, shape=built.shape) if declared.kind == "tensor" else declared
        for declared, built in zip(module.declared.outputs, outputs, strict=True)
    )
    return replace(module.declared, outputs=outputs)


def _shown(size: Dim) -> int | str:
    return size if isinstance(size, int) else str(size)
