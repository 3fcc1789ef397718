"""Runs a loaded model on traced arrays, so that it can be differentiated and mapped."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from trivet.api.compiler import Frontend, import_for, import_usual
from trivet.api.programs import importing
from trivet.api.variant import Arrays
from trivet.errors import InputError
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.inlining import inline
from trivet.frontends.trace.operands import traced
from trivet.frontends.trace.places import invalid, located, untraceable
from trivet.ir.builder import current
from trivet.ir.graph import Misfit, Module, NeedsCall
from trivet.runtime import arguments
from trivet.runtime.executable import Signature, TensorSpec


@located
def run_traced(
    frontend: Frontend, signature: Signature, specs: Sequence[TensorSpec], feeds: Mapping[str, Any]
) -> list[TracedArray]:
    plain = all(spec.is_numeric for spec in (*specs, *signature.outputs))
    if signature.states or signature.variables or not plain:
        raise untraceable(
            "a model with state, strings or containers is called on traced arrays",
            "call it outside the traced function.",
        )
    known = {
        spec.name: arguments.as_array(spec, feeds[spec.name])
        for spec in specs
        if not isinstance(feeds[spec.name], TracedArray)
    }
    inputs = {spec.name: _input(spec, known.get(spec.name, feeds[spec.name])) for spec in specs}
    arguments.check_shapes(specs, {spec.name: _fitted(spec, inputs[spec.name]) for spec in specs})
    module = _module(frontend, inputs, known)
    if module.texts or any(node.op.name == "host" for node in module.graph.walk()):
        raise untraceable("a model with host steps is called on traced arrays", "call it outside.")
    return inline(module, [inputs[parameter.name] for parameter in module.parameters])


def _input(spec: TensorSpec, given: Any) -> TracedArray:
    if (x := traced(given)).dtype != spec.dtype and not x.weak:
        raise invalid(
            f"input {spec.name!r} has dtype {x.dtype}, but must be {spec.dtype}",
            f"convert it with .astype('{spec.dtype}').",
        )
    return traced(x, spec.dtype)


def _fitted(spec: TensorSpec, x: TracedArray) -> tuple[Any, ...]:
    """A free axis is taken to have the size that the model wants. Inlining makes that a guard."""
    wanted = dict(enumerate(spec.shape or ()))
    return tuple(n if isinstance(n, int) else wanted.get(i, n) for i, n in enumerate(x.sizes))


def _module(frontend: Frontend, inputs: Mapping[str, TracedArray], known: Arrays) -> Module:
    """Fixed axes are built in. The others stay free, and are as in this call if there is one."""
    sizes = current().sizes
    assert sizes is not None
    axes = {(name, i): n for name, x in inputs.items() for i, n in enumerate(x.sizes)}
    fixed = {axis: n for axis, n in axes.items() if isinstance(n, int)}
    shapes: dict[str, Any] = {
        name: tuple(n if isinstance(n, int) else sizes.actual(n) for n in x.sizes)
        for name, x in inputs.items()
    }
    with importing(frontend):
        try:
            if any(None in shape for shape in shapes.values()):
                return import_usual(frontend, fixed)
            return import_for(frontend, shapes, known, fixed)
        except NeedsCall as need:
            raise untraceable(str(need), "give that model inputs of fixed shapes.") from None
        except (InputError, Misfit) as error:
            what, _, fix = str(error).partition("\nFix: ")
            fix = fix.replace("not as a shape", "and not traced") or "change its inputs."
            raise invalid(what.rstrip("."), fix) from None
