"""Builds our module from an ONNX model."""

from __future__ import annotations

from dataclasses import replace

import onnx

import trivet.frontends.onnx.operators  # noqa: F401 (fills the registry)
from trivet.frontends.onnx import declarations, schemas
from trivet.frontends.onnx.context import Context
from trivet.frontends.onnx.limits import Budget
from trivet.frontends.onnx.scopes import Library, Scope, opsets_of
from trivet.frontends.onnx.source import OnnxSource
from trivet.frontends.onnx.values import ABSENT, carrier
from trivet.ir.builder import Builder
from trivet.ir.graph import Module, Parameter
from trivet.ir.sizes import Sizes
from trivet.runtime.executable import Signature, TensorSpec

_OVERRIDES_SINCE = 4
"""From this IR version, a call may replace an initializer that is also listed as an input."""


def import_model(source: OnnxSource, sizes: Sizes, seed: TensorSpec | None = None) -> Module:
    """Raises `NeedsCall` for a model that is sound so far, but cannot be built without a call.

    `seed` is one more input, by which its random operators draw.
    """
    model, shared = source.read(), Context()
    graph = model.graph
    functions = {(schemas.canonical(f.domain), f.name, f.overload): f for f in model.functions}
    budget = Budget(source.name, functions)
    budget.foresee(graph.node)
    scope = Scope(Library(source, functions, budget), opsets_of(model))
    hints = {declared.name: declarations.hinted(declared) for declared in graph.output}
    with Builder(sizes) as builder, shared.active():
        signature, parameters = _add_inputs(model, scope, sizes)
        if seed is not None:
            parameter, item = declarations.add_input(seed, sizes)
            shared.seed, parameters = carrier(item), (*parameters, parameter)
            signature = replace(signature, inputs=(*signature.inputs, seed))
        items = scope.build(graph.node, list(hints))
        scope.problems.report(source.name)
        if need := scope.problems.needs_call:
            need.signature = replace(signature, outputs=tuple(hints.values()))
            need.digest = source.digest(model)
            raise need
        results = [item for item in items if item is not None]
        built = builder.finish(list(map(carrier, results)))
    outputs = tuple(map(declarations.as_built, hints.values(), results))
    return Module(
        built,
        parameters,
        tuple(hints),
        sizes.guards,
        pinned=sizes.pinned,
        texts=shared.texts,
        declared=replace(signature, outputs=outputs),
        digest=source.digest(model),
    )


def _add_inputs(
    model: onnx.ModelProto, scope: Scope, sizes: Sizes
) -> tuple[Signature, tuple[Parameter, ...]]:
    graph, given = model.graph, sizes.shapes
    weights = {tensor.name for tensor in graph.initializer}
    weights |= {sparse.values.name for sparse in graph.sparse_initializer}
    inputs: list[TensorSpec] = []
    defaults: list[TensorSpec] = []
    parameters = []

    def add(spec: TensorSpec) -> None:
        parameter, scope.items[spec.name] = declarations.add_input(spec, sizes)
        parameters.append(parameter)

    for declared in (declared for declared in graph.input if declared.name not in weights):
        with scope.defining(f"input {declared.name!r}", [declared.name]):
            inputs.append(spec := declarations.spec_of(declared))
            if given is not None and spec.name not in given:
                scope.items[spec.name] = ABSENT
            else:
                add(spec)
    listed = {declared.name: declared for declared in graph.input if declared.name in weights}
    for name, declared in listed.items() if model.ir_version >= _OVERRIDES_SINCE else ():
        defaults.append(replace(declarations.hinted(declared), optional=True))
        if given is not None and name in given:
            with scope.defining(f"input {name!r}", [name]):
                add(defaults[-1])
    scope.define_weights(graph, except_for=weights.intersection(given or ()))
    return Signature(tuple(inputs), (), tuple(defaults)), tuple(parameters)
