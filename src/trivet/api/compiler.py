"""The whole road: from a front end, through the passes and the plan, to something that runs."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Mapping
from dataclasses import replace

from trivet import ops, passes
from trivet.api.providing import Provision
from trivet.api.settings import DEVICES, Settings
from trivet.api.variant import Arrays, Compiled, Engine
from trivet.errors import InputError, ModelError
from trivet.ir import dims
from trivet.ir.dims import Dim, Symbol
from trivet.ir.graph import Misfit, Module, NeedsCall
from trivet.ir.sizes import Axis, Sizes
from trivet.ir.verifier import verify
from trivet.passes import batching
from trivet.plan.fingerprint import fingerprint
from trivet.plan.plan import describe, describe_reference, make_layout
from trivet.plan.providers import Isa
from trivet.plan.weights import Keeper, in_memory
from trivet.runtime.arguments import Shapes
from trivet.runtime.executable import Interface, Signature, TensorSpec
from trivet.runtime.memory import Memory, check_memory
from trivet.runtime.native import default_float_mode
from trivet.runtime.report import Batching, Plan
from trivet.targets import devices, reference
from trivet.targets.cpu.compiler import build_executable, image_builder
from trivet.targets.cpu.tiers import TIERS
from trivet.targets.gpu import engine as gpu

Frontend = Callable[[Sizes], Module]
"""Builds a model's graph, as often as it is asked to."""
Fixed = Mapping[Axis, int] | None
"""Free axes that are to be built in, with their sizes."""

_DEFAULTS = Settings()


@default_float_mode()
def compile_usual(
    frontend: Frontend, isa: Isa | None, keeper: Keeper = in_memory, settings: Settings = _DEFAULTS
) -> Compiled:
    """Nothing is loaded, so any machine's instruction set will do. None is the reference target.

    A model that is sound as far as it can be built, but needs a call to go on, gets no code.
    """
    try:
        provision = _provision_for_any_call(import_usual(frontend), settings)
    except NeedsCall as need:
        assert need.signature is not None
        target = "cpu" if isa else _other_target(settings)
        plan = Plan(target, isa.name if isa else None, {}, (), (), "0", deferred=str(need))
        source = _digest(need.digest, plan, settings)
        return Compiled(Interface(need.signature, fingerprint(source, None, target), (), {}), plan)
    except Misfit as error:
        raise ModelError(str(error)) from None
    return _compile(provision, isa, keeper, settings)


def _provision_for_any_call(module: Module, settings: Settings) -> Provision:
    try:
        return Provision(module, settings, None)
    except NeedsCall as need:
        need.signature = signature_of(module)
        raise


def _digest(source: str, plan: Plan, settings: Settings) -> str:
    """No hash can cover what Python code computes, so such a model must not equal another."""
    return secrets.token_hex() if plan.outside_same_bits or settings.providers else source


def _other_target(settings: Settings) -> str:
    return settings.target if settings.target in DEVICES else "reference"


@default_float_mode()
def compile_for(
    frontend: Frontend,
    isa: Isa | None,
    shapes: Shapes,
    arrays: Arrays,
    keeper: Keeper = in_memory,
    settings: Settings = _DEFAULTS,
) -> Compiled:
    """Compiles for the kind of call that has these inputs."""
    provision = Provision(import_for(frontend, shapes, arrays), settings, shapes)
    return _compile(provision, isa, keeper, settings)


def import_for(frontend: Frontend, shapes: Shapes, arrays: Arrays, fixed: Fixed = None) -> Module:
    given = ", ".join(f"{name!r} is {shape}" for name, shape in shapes.items())
    try:
        module = _import(frontend, Sizes(shapes, arrays, fixed=fixed))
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


def import_usual(frontend: Frontend, fixed: Fixed = None) -> Module:
    sizes = Sizes(fixed=fixed)
    try:
        return _import(frontend, sizes)
    except Misfit:
        if not sizes.hoped:
            raise
    # No one call suits both a branch and what follows it.
    return _import(frontend, Sizes(hopeful=False, fixed=fixed))


def _import(frontend: Frontend, sizes: Sizes) -> Module:
    module = frontend(sizes)
    while (wiser := sizes.in_hindsight()) is not None:
        module = frontend(sizes := wiser)
    return module


def _compile(provision: Provision, isa: Isa | None, keeper: Keeper, settings: Settings) -> Compiled:
    verify(provision.module, "import")
    module = passes.run(provision.module, "expanded")
    executable = None
    interpreter: Engine | None = None
    if settings.target in DEVICES:
        device = devices.named(settings.target)
        module = passes.run(module, "recovered")
        layout = gpu.lay_out(passes.run(module, "simplified", "fused"), device.isa, provision.tiers)
        built = settings.instrument(layout) if settings.instrument else layout
        interpreter = gpu.Engine(built, device, settings.memory_limit)
        plan = describe(layout, device.isa, settings.target)
        verdict, packing = batching.analyse(module)
    elif isa is None:
        interpreter = reference.Interpreter(module, settings.memory_limit)
        plan = describe_reference(module)
        verdict, packing = batching.analyse(module)
        if packing is not None:
            verdict, packing = Batching("loop", "NumPy's rounding depends on the batch size"), None
    else:
        module = passes.run(module, "recovered")
        fused = passes.run(module, "simplified", "fused")
        with image_builder(isa, settings.threads) as image:
            layout = make_layout(fused, (*provision.tiers, *TIERS), isa, launched=image.add)
            check_memory(Memory(layout.weights, 0, 0, exact=False), settings.memory_limit)
            plan = describe(layout, isa)
            verdict, packing = batching.analyse(module)
            built = settings.instrument(layout) if settings.instrument else layout
            executable = build_executable(built, isa, keeper, image)
    signature = signature_of(module)
    plain = all(
        spec.is_numeric for spec in signature.inputs + signature.outputs + signature.defaults
    )
    hosted = any(node.op is ops.host for node in module.graph.walk())
    interface = Interface(
        signature,
        fingerprint(_digest(module.digest, plan, settings), module, plan.target),
        ranks=tuple((parameter.name, parameter.type.rank) for parameter in module.parameters),
        pinned=dict(module.pinned),
        texts=dict(module.texts) if hosted or not plain else None,
        packing=packing,
        advisories=module.advisories,
    )
    plan = replace(provision.noted(plan), batching=verdict)
    return Compiled(interface, plan, executable, interpreter)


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
        for name, y in zip(module.output_names, module.output_types, strict=True)
    )
    if module.declared is None:
        states = frozenset(module.parameters[state].name for state in module.states.values())
        return Signature(tuple(inputs), outputs, states=states)
    outputs = tuple(
        replace(declared, shape=built.shape) if declared.kind == "tensor" else declared
        for declared, built in zip(module.declared.outputs, outputs, strict=False)
    )
    return replace(module.declared, outputs=outputs)


def _shown(size: Dim) -> int | str:
    return size if isinstance(size, int) else str(size)
