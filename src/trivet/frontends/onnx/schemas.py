"""The standard's definitions of operators: holding a node to one, and getting its body."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from onnx import AttributeProto, FunctionProto, NodeProto, TensorProto, TypeProto, defs, helper
from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError

from trivet.errors import ModelError, UnsupportedError
from trivet.frontends.onnx.tensors import code_of
from trivet.frontends.onnx.values import Item, Strings, TensorList
from trivet.ir.graph import Value

OLDEST_OPSET = 7
_REFUSALS = (
    ValueError,
    RuntimeError,
    IndexError,
    defs.SchemaError,
    InferenceError,
    ValidationError,
)
_OPTIONAL = defs.OpSchema.FormalParameterOption.Optional
_ADOPTED = {"LayerNormalization", "MeanVarianceNormalization", "ThresholdedRelu"}
"""ONNX Runtime had these in the default domain before the standard did, and still writes them."""


def canonical(domain: str) -> str:
    return "" if domain == "ai.onnx" else str(domain)


@lru_cache(1024)
def find(domain: str, name: str, opset: int) -> Any:
    """An operator's schema, or None if the standard has none."""
    try:
        return defs.get_schema(name, max(min(opset, 2**31 - 1), 0), domain)
    except defs.SchemaError:
        return None


def comes_later(name: str) -> bool:
    """For an operator that an opset lacks: whether it belongs to a later one alone."""
    return bool(defs.has(name)) and name not in _ADOPTED


def is_outdated(schema: Any) -> bool:
    """Whether this version of an operator had been replaced by the oldest opset that we take."""
    if schema is None or schema.domain or schema.since_version >= OLDEST_OPSET:
        return False
    return bool(find("", schema.name, OLDEST_OPSET).since_version != schema.since_version)


def present(names: Sequence[str]) -> list[str]:
    """The names of inputs or outputs, without those left blank at the end."""
    kept = list(names)
    while kept and not kept[-1]:
        kept.pop()
    return kept


@lru_cache(1024)
def _parts(schema: Any) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """Its formal inputs and its attributes, which onnx would convert anew at each reading."""
    return schema.inputs, schema.attributes


def check(schema: Any, node: NodeProto, given: Mapping[str, AttributeProto], opset: int) -> None:
    title, (formals, rules) = schema.name, _parts(schema)
    counts = [("inputs", list(node.input), schema.min_input, schema.max_input)]
    counts.append(("outputs", list(node.output), schema.min_output, max(schema.max_output, 0)))
    for kind, names, least, most in counts:
        if len(names) < least or len(present(names)) > most:
            expected = least if least == most else f"{least} to {most}"
            raise ModelError(f"it has {len(names)} {kind}, but {title} has {expected}")
    for position, name in enumerate(node.input[: max(len(present(node.input)), schema.min_input)]):
        if not name and (formal := _formal(formals, position)).option != _OPTIONAL:
            raise ModelError(f"it leaves out {formal.name!r}, which {title} needs")
    for name, attribute in given.items():
        if name not in rules and not schema.domain and opset > defs.onnx_opset_version():
            raise UnsupportedError(f"attribute {name!r} of {title} in opset {opset}")
        if name not in rules:
            raise ModelError(f"{title} has no attribute {name!r} in opset {opset}")
        if attribute.type != int(rules[name].type):
            raise ModelError(f"its attribute {name!r} must be of type {rules[name].type.name}")
    if missing := [name for name, rule in rules.items() if rule.required and name not in given]:
        raise ModelError(f"it lacks the attribute {missing[0]!r}, which {title} needs")


def moved_strings(schema: Any, inputs: Sequence[Item | None], outputs: int) -> list[bool] | None:
    """Which outputs are strings, if the operator can take these inputs' strings as numbers."""
    if schema is None:
        return None
    allowed = {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints}
    kinds: dict[str, set[bool]] = {}
    for position, item in enumerate(inputs):
        if item is not None:
            kind = _formal(schema.inputs, position).type_str
            kinds.setdefault(kind, set()).add(isinstance(item, Strings))
    for kind, found in kinds.items():
        if True in found and (False in found or "tensor(string)" not in allowed.get(kind, ())):
            return None
    return [True in kinds.get(_formal(schema.outputs, n).type_str, ()) for n in range(outputs)]


def has_body(schema: Any) -> bool:
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def body(schema: Any, node: NodeProto, inputs: Sequence[Item | None], opset: int) -> FunctionProto:
    """The function that the standard gives for a node. It may depend on the inputs' types."""

    def fitting(versions: Sequence[int]) -> int:
        return max((version for version in versions if version <= opset), default=min(versions))

    if schema.has_context_dependent_function:
        version = fitting(schema.context_dependent_function_opset_versions)
        types = [_type(item).SerializeToString() for item in inputs]
        types += [b""] * (len(node.input) - len(types))
        try:
            data = schema.get_context_dependent_function_with_opset_version(
                version, node.SerializeToString(), types
            )
        except _REFUSALS as error:
            raise ModelError(f"{schema.name} cannot take these inputs: {error}") from None
    else:
        data = schema.get_function_with_opset_version(fitting(schema.function_opset_versions))
    function = FunctionProto.FromString(data)
    if not function.node:
        raise ModelError(f"{schema.name} is not defined for these inputs and attributes")
    for rule in schema.attributes.values():
        if rule.default_value.name:
            function.attribute_proto.append(rule.default_value)
    return function


def _formal(formals: Sequence[Any], position: int) -> Any:
    return formals[min(position, len(formals) - 1)]


def _type(item: Item | None) -> TypeProto:
    if isinstance(item, TensorList):
        code = TensorProto.STRING if item.strings else code_of(item.dtype)
        return helper.make_sequence_type_proto(helper.make_tensor_type_proto(code, None))
    if not isinstance(item, Value | Strings):
        return TypeProto()
    value = item if isinstance(item, Value) else item.numbers
    code = code_of(value.dtype) if item is value else TensorProto.STRING
    return helper.make_tensor_type_proto(
        code, [n if isinstance(n, int) else None for n in value.shape]
    )
