"""Chooses sizes for a model's free axes, from its guards and the shapes that the user gave."""

from __future__ import annotations

from collections.abc import Iterator

from trivet import TensorSpec
from trivet.ir import dims
from trivet.ir.dims import Symbol
from trivet.ir.graph import Module, Parameter
from trivet.runtime import arguments
from trivet.runtime.arguments import Shapes

_LENGTHS = ((128, 224), *((n, n) for n in (256, 64, 32, 16, 8, 4, 2, 1, 512, 1024)))
"""The length of a sequence and the side of an image, in the order that they are tried."""


def declared_inputs(module: Module) -> list[TensorSpec]:
    specs = []
    for parameter in module.parameters:
        axes = zip(parameter.type.shape, parameter.axis_names, strict=True)
        shape = tuple(size if isinstance(size, int) else str(name) for size, name in axes)
        specs.append(TensorSpec(parameter.name, parameter.type.dtype.numpy, shape))
    return specs


def complete(module: Module, given: Shapes) -> Shapes:
    """A shape for every input. If none tried suits the guards, the call will say what is wrong."""
    specs = declared_inputs(module)
    names = [spec.name for spec in specs]
    if unknown := [name for name in given if name not in names]:
        raise arguments.unknown_name("input", unknown[0], names, names)
    arguments.check_shapes([spec for spec in specs if spec.name in given], given)
    tried = [_sizes(module, given, *lengths) for lengths in _LENGTHS]
    sizes = min(tried, key=lambda sizes: _broken_guards(module, sizes))
    return {
        parameter.name: tuple(dims.evaluate(size, sizes) for size in parameter.type.shape)
        for parameter in module.parameters
    }


def _sizes(module: Module, given: Shapes, sequence: int, side: int) -> dict[Symbol, int]:
    axes = list(_free_axes(module))
    pinned = {symbol: given[p.name][axis] for p, axis, symbol in axes if p.name in given}
    equalities = [guard for guard in module.guards if guard.relation == "=="]
    for guard in equalities:
        left, right = guard.left, guard.right
        if isinstance(left, Symbol) and isinstance(right, Symbol) and left in pinned:
            pinned.setdefault(right, pinned[left])
    named = {p.axis_names[axis]: pinned[symbol] for p, axis, symbol in axes if symbol in pinned}
    sizes = {
        symbol: named.get(p.axis_names[axis], _usual(p, axis, sequence, side))
        for p, axis, symbol in axes
    } | pinned
    # A guard gives a symbol in terms of those that only later guards solve.
    for guard in reversed(equalities):
        if isinstance(guard.left, Symbol) and guard.left not in pinned:
            sizes[guard.left] = max(dims.evaluate(guard.right, sizes), 0)
    return sizes


def _free_axes(module: Module) -> Iterator[tuple[Parameter, int, Symbol]]:
    for parameter in module.parameters:
        for axis, size in enumerate(parameter.type.shape):
            if isinstance(size, Symbol):
                yield parameter, axis, size


def _usual(parameter: Parameter, axis: int, sequence: int, side: int) -> int:
    rank = parameter.type.rank
    if "batch" in str(parameter.axis_names[axis]).lower() or (axis == 0 and rank > 1):
        return 1
    if rank < 4:
        return sequence
    return side if axis >= rank - 2 or isinstance(parameter.type.shape[-1], int) else 3


def _broken_guards(module: Module, sizes: dict[Symbol, int]) -> int:
    try:
        return sum(not guard.holds(sizes) for guard in module.guards)
    except ZeroDivisionError:
        return len(module.guards)
