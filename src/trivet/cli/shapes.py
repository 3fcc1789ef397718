"""Chooses sizes for a model's free axes, from its guards and the shapes that the user gave."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from trivet import InputError, TensorSpec
from trivet.api.compiler import Frontend, signature_of
from trivet.ir import dims
from trivet.ir.dims import Symbol
from trivet.ir.graph import Module, NeedsCall
from trivet.ir.sizes import Sizes
from trivet.ir.verifier import verify
from trivet.runtime import arguments
from trivet.runtime.arguments import Shapes
from trivet.runtime.executable import Signature

_LENGTHS = ((128, 224), *((n, n) for n in (256, 64, 32, 16, 8, 4, 2, 1, 512, 1024)))
"""The length of a sequence and the side of an image, in the order that they are tried."""


@dataclass(frozen=True)
class Outline:
    """What is known of a model before it is called."""

    signature: Signature
    module: Module | None = None
    deferred: str | None = None
    """Why there is no module, if there is none."""


def outline(frontend: Frontend) -> Outline:
    try:
        module = frontend(Sizes())
    except NeedsCall as need:
        assert need.signature is not None
        return Outline(need.signature, deferred=str(need))
    return Outline(signature_of(module), module)


def verified(frontend: Frontend) -> Outline:
    model = outline(frontend)
    if model.module is not None:
        verify(model.module, "import")
    return model


def complete(model: Outline, given: Shapes) -> Shapes:
    """A shape for every input, which for a sequence is that of its tensors.

    If none tried suits the guards, the call will say what is wrong.
    """
    specs = model.signature.inputs
    names = [spec.name for spec in specs]
    if unknown := [name for name in given if name not in names]:
        raise arguments.unknown_name("input", unknown[0], names, names)
    arguments.check_shapes(specs, given)
    named = {
        label: size
        for spec in specs
        for label, size in zip(spec.shape or (), given.get(spec.name, ()), strict=False)
        if isinstance(label, str)
    }
    shapes = {
        spec.name: given[spec.name] if spec.name in given else _as_declared(spec, named)
        for spec in specs
        if spec.name in given or spec.shape is not None or not spec.optional
    }
    if (module := model.module) is not None:
        tensors = {spec.name: spec for spec in specs if spec.kind == "tensor"}
        tried = [_sizes(module, tensors, given, *lengths) for lengths in _LENGTHS]
        sizes = min(tried, key=lambda sizes: _broken_guards(module, sizes))
        for parameter in (p for p in module.parameters if p.name in tensors):
            shapes[parameter.name] = tuple(dims.evaluate(n, sizes) for n in parameter.type.shape)
    return shapes


def _as_declared(spec: TensorSpec, named: dict[str, int]) -> tuple[int, ...]:
    """Axes that share a name get one size, which is added to `named`."""
    if spec.shape is None:
        raise InputError(
            f"the model does not say how many axes input {spec.name!r} has.\n"
            f"Fix: give its shape, as in --shape {spec.name}=1,128, or pass an array with -i."
        )
    return tuple(
        n if isinstance(n, int) else named.setdefault(n, _usual(spec, axis, *_LENGTHS[0]))
        for axis, n in enumerate(spec.shape)
    )


def _sizes(
    module: Module, specs: dict[str, TensorSpec], given: Shapes, sequence: int, side: int
) -> dict[Symbol, int]:
    axes = [(specs[name], axis, symbol) for name, axis, symbol in _free_axes(module)]
    pinned = {symbol: given[x.name][axis] for x, axis, symbol in axes if x.name in given}
    equalities = [guard for guard in module.guards if guard.relation == "=="]
    for guard in equalities:
        left, right = guard.left, guard.right
        if isinstance(left, Symbol) and isinstance(right, Symbol) and left in pinned:
            pinned.setdefault(right, pinned[left])
    labels = {symbol: (x.shape or ())[axis] for x, axis, symbol in axes}
    named = {labels[symbol]: size for symbol, size in pinned.items()}
    sizes = {
        symbol: named.setdefault(labels[symbol], _usual(x, axis, sequence, side))
        for x, axis, symbol in axes
    } | pinned
    # A guard gives a symbol in terms of those that only later guards solve.
    for guard in reversed(equalities):
        if isinstance(guard.left, Symbol) and guard.left not in pinned:
            sizes[guard.left] = max(dims.evaluate(guard.right, sizes), 0)
    return sizes


def _free_axes(module: Module) -> Iterator[tuple[str, int, Symbol]]:
    for parameter in module.parameters:
        for axis, size in enumerate(parameter.type.shape):
            if isinstance(size, Symbol):
                yield parameter.name, axis, size


def _usual(spec: TensorSpec, axis: int, sequence: int, side: int) -> int:
    shape = spec.shape or ()
    rank = len(shape)
    if "batch" in str(shape[axis]).lower() or (axis == 0 and rank > 1):
        return 1
    if rank == 1 and spec.name.lower().endswith(("axes", "lens", "length", "lengths")):
        return 1
    if rank < 4:
        return sequence
    return side if axis >= rank - 2 or isinstance(shape[-1], int) else 3


def _broken_guards(module: Module, sizes: dict[Symbol, int]) -> int:
    try:
        return sum(not guard.holds(sizes) for guard in module.guards)
    except ZeroDivisionError:
        return len(module.guards)
