"""Builds our module from a validated TOSA graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from trivet import ops
from trivet.errors import InputError
from trivet.frontends.tosa import elements
from trivet.frontends.tosa.blocks import Blocks
from trivet.frontends.tosa.graph import Tensor
from trivet.frontends.tosa.report import listed
from trivet.frontends.tosa.rules import RULES
from trivet.frontends.tosa.validation import Validator
from trivet.ir.builder import Builder
from trivet.ir.dtypes import Array
from trivet.ir.graph import Module, NeedsCall, Parameter, TensorType, Value
from trivet.ir.sizes import Sizes
from trivet.runtime.executable import Signature, TensorSpec, Variable

_Builds = Callable[[Validator, Mapping[str, Array], Mapping[str, Value]], Blocks]


def import_graph(validator: Validator, sizes: Sizes, digest: str) -> Module:
    """Raises `NeedsCall` for a graph with run-time constants, until there is a call."""
    return module_of(validator, sizes, digest, signature_of(validator), Blocks)


def module_of(
    validator: Validator, sizes: Sizes, digest: str, signature: Signature, builds: _Builds
) -> Module:
    """`builds` makes the outputs that `signature` has."""
    main = validator.graph.main
    try:
        pinned = {name: sizes.pin(name, "a constant", most=None) for name in _judged(validator)}
    except NeedsCall as need:
        need.signature, need.digest = signature, digest
        raise
    report = validator.report(pinned, only=pinned)
    if report.problems:
        raise InputError(
            f"the run-time constants of this call are not valid:{listed(report.problems)}\n"
            f"Fix: change them. trivet.tosa.validate checks them without running anything."
        )
    ports = {x.name: x for x in signature.inputs} | {x.port: x.spec for x in signature.variables}
    tensors = [*(main.tensors[name] for name in main.inputs), *validator.variables.values()]
    types = [TensorType(elements.DTYPES[tensor.type], tensor.shape) for tensor in tensors]
    with Builder(sizes) as builder:
        given = dict(zip(ports, map(builder.input, types), strict=True))
        blocks = builds(
            validator, pinned, {x.spec.name: given[x.port] for x in signature.variables}
        )
        inputs = [ops.constant(pinned[x]) if x in pinned else given[x] for x in main.inputs]
        names = (spec.name for spec in signature.outputs)
        results = dict(zip(names, blocks.outputs(inputs), strict=True))
        results |= {x.port: blocks.cells[x.spec.name] for x in signature.variables}
        graph = builder.finish(list(results.values()))
    return Module(
        graph,
        tuple(Parameter(name, x.type, (None,) * x.rank) for name, x in given.items()),
        tuple(results),
        pinned=pinned,
        declared=signature,
        digest=digest,
        as_written=True,
        advisories=tuple(map(str, report.advisories)),
    )


def _judged(validator: Validator) -> list[str]:
    """The run-time constants that could be invalid. The others, such as a table, are just data."""
    judged = set()
    for operator, use in validator.uses.items():
        read = {name for condition in RULES[operator.name].conditions for name in condition.needs}
        arrivals = validator.arrivals(operator).items()
        judged |= {name for x, name in arrivals if x in read or use.type(x) == "bool"}
    return [name for name in validator.runtime_constants if name in judged]


def signature_of(validator: Validator) -> Signature:
    main, variables = validator.graph.main, []
    taken = {*main.inputs, *main.outputs}

    def spec(name: str, tensor: Tensor) -> TensorSpec:
        return TensorSpec(name, elements.DTYPES[tensor.type].numpy, tensor.shape)

    for name, tensor in validator.variables.items():
        port = f"variable {name}"
        while port in taken:
            port += "'"
        taken.add(port)
        variables.append(Variable(spec(name, tensor), port, _initial(tensor)))
    inputs, outputs = (
        tuple(spec(name, main.tensors[name]) for name in dict.fromkeys(names))
        for names in (main.inputs, main.outputs)
    )
    return Signature(inputs, outputs, variables=tuple(variables))


def _initial(tensor: Tensor) -> Array | None:
    return elements.stored(tensor.type, tensor.shape, tensor.data).copy() if tensor.data else None
