"""Walks an ONNX graph and builds ours. It goes on past a bad node, to report every problem."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import onnx
from onnx import AttributeProto, NodeProto

import trivet.frontends.onnx.operators  # noqa: F401 (fills the registry)
from trivet import ops
from trivet.errors import ModelError, UnsupportedError
from trivet.frontends.onnx import registry
from trivet.frontends.onnx.source import OnnxSource
from trivet.frontends.onnx.tensors import array_of, dtype_of
from trivet.ir.builder import Builder
from trivet.ir.dims import Dim
from trivet.ir.graph import Misfit, Module, Parameter, TensorType, Value
from trivet.ir.sizes import LARGEST, Sizes

_MOST_LISTED = 40


def import_model(source: OnnxSource, sizes: Sizes) -> Module:
    model = source.read()
    with Builder(sizes) as builder:
        return _Importer(source, model, builder, sizes).module()


class _Importer:
    def __init__(
        self, source: OnnxSource, model: onnx.ModelProto, builder: Builder, sizes: Sizes
    ) -> None:
        self._source, self._graph, self._builder, self._sizes = source, model.graph, builder, sizes
        self._opsets = {_domain(entry.domain): entry.version for entry in model.opset_import}
        self._values: dict[str, Value | None] = {}
        """None stands for a value that a problem, already noted, kept from being built."""
        self._faults: dict[str, list[str]] = {}
        self._gaps: dict[str, list[str]] = {}

    def module(self) -> Module:
        graph, parameters = self._graph, []
        for tensor in graph.initializer:
            with self._defining(f"initializer {tensor.name!r}", [tensor.name]):
                self._values[tensor.name] = ops.constant(array_of(tensor, self._source))
        for sparse in graph.sparse_initializer:
            with self._defining(f"initializer {sparse.values.name!r}", [sparse.values.name]):
                raise UnsupportedError("sparse tensors")
        weights = set(self._values)
        for declared in (declared for declared in graph.input if declared.name not in weights):
            with self._defining(f"input {declared.name!r}", [declared.name]):
                parameters.append(self._parameter(declared))
                self._values[declared.name] = self._builder.input(parameters[-1].type)
        for position, node in _in_order(graph.node):
            name = node.name if isinstance(node.name, str) else ""
            name = name or f"{node.op_type}#{position}"
            with self._defining(f"node {name!r}", node.output), self._builder.at(name):
                self._node(node)
        names = tuple(dict.fromkeys(output.name for output in graph.output))
        for name in names:
            if name not in self._values or not isinstance(name, str):
                self._faults.setdefault("nothing computes it", []).append(f"output {name!r}")
        self._raise_problems()
        outputs = [value for name in names if (value := self._values[name]) is not None]
        return Module(self._builder.finish(outputs), tuple(parameters), names, self._sizes.guards)

    @contextmanager
    def _defining(self, where: str, names: Sequence[str]) -> Iterator[None]:
        """Notes a problem in the block, and leaves `names` defined either way."""
        for name in filter(None, names):
            if name in self._values:
                self._faults.setdefault(f"{name!r} is defined twice", []).append(where)
        try:
            yield
        except ModelError as error:
            self._faults.setdefault(str(error), []).append(where)
        except UnsupportedError as error:
            self._gaps.setdefault(str(error), []).append(where)
        for name in filter(None, names):
            self._values.setdefault(name, None)

    def _raise_problems(self) -> None:
        name = self._source.name
        faults = [f"{_places(where)}: {what}" for what, where in self._faults.items()]
        gaps = [f"{what} ({_places(where)})" for what, where in self._gaps.items()]
        if faults:
            also = f"\nIt also uses what trivet cannot run:{_bullets(gaps)}" if gaps else ""
            advised = any("\nFix: " in fault for fault in faults)
            fix = "" if advised else "\nFix: export the model again, or correct what is listed."
            message = f"{name} is not valid:{_bullets(faults)}{also}{fix}"
            raise ModelError(message) if advised else Misfit(message, _bullets(faults))
        if gaps:
            raise UnsupportedError(
                f"{name} uses what trivet cannot run:{_bullets(gaps)}\n"
                f"Fix: export the model without these, or add them as CONTRIBUTING.md describes."
            )

    def _parameter(self, declared: onnx.ValueInfoProto) -> Parameter:
        kind, tensor = declared.type.WhichOneof("value"), declared.type.tensor_type
        if kind is None or not isinstance(declared.name, str):
            raise ModelError("it has no type" if kind is None else "its name is not UTF-8")
        if kind != "tensor_type":
            raise UnsupportedError(f"{kind.removesuffix('_type')} inputs")
        dtype = dtype_of(tensor.elem_type)
        if not tensor.HasField("shape"):
            raise UnsupportedError("inputs that do not declare their rank")
        shape: list[Dim] = []
        labels: list[str | None] = []
        for axis, dim in enumerate(tensor.shape.dim):
            if dim.dim_value > LARGEST:
                raise ModelError(f"its axis {axis} is {dim.dim_value}, which no array can be")
            fixed = dim.HasField("dim_value") and dim.dim_value >= 0
            label = str(dim.dim_param).strip()
            shape.append(dim.dim_value if fixed else self._sizes.free_axis(declared.name, axis))
            unnamed = label in ("", "?", "-1", "None")
            labels.append(None if fixed else f"{declared.name}_{axis}" if unnamed else label)
        return Parameter(declared.name, TensorType(dtype, tuple(shape)), tuple(labels))

    def _node(self, node: NodeProto) -> None:
        domain, kind = _domain(node.domain), str(node.op_type)
        title = f"{domain}.{kind}" if domain else kind
        if domain not in self._opsets:
            raise ModelError(
                f"the model names no opset for the domain {domain or 'ai.onnx'!r}.\n"
                f"Fix: add it to the model's opset_import."
            )
        opset = self._opsets[domain]
        if not domain and opset < registry.OLDEST_OPSET:
            raise UnsupportedError(f"opset {opset}, which onnx.version_converter can raise")
        operator, schema = registry.find(domain, kind, opset), registry.schema(domain, kind, opset)
        if operator is None:
            raise UnsupportedError(f"operator {title}")
        _check_against(schema, node, title, opset)
        if undefined := [name for name in node.input if name and name not in self._values]:
            raise ModelError(f"its input {undefined[0]!r} is never computed, or is in a cycle")
        attributes = {attribute.name: self._attribute(attribute) for attribute in node.attribute}
        if unknown := attributes.keys() - operator.parameters:
            raise UnsupportedError(f"attribute {min(unknown)!r} of {title}")
        if any(self._values[name] is None for name in node.input if name):
            return
        wanted = _without_trailing_blanks(node.output)
        if "outputs" in operator.parameters:
            attributes["outputs"] = len(wanted)
        inputs = [self._values.get(name) for name in _without_trailing_blanks(node.input)]
        try:
            made = operator.function(*inputs, **attributes)
        except UnsupportedError as error:
            raise UnsupportedError(f"{title} with {error}") from None
        results = [made] if isinstance(made, Value) else made
        if len(results) < len(wanted):
            raise UnsupportedError(f"output {len(results)} of {title}")
        self._values.update((name, y) for name, y in zip(wanted, results, strict=False) if name)

    def _attribute(self, attribute: AttributeProto) -> Any:
        if attribute.type == AttributeProto.TENSOR:
            return array_of(attribute.t, self._source)
        if attribute.type == AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        if attribute.ref_attr_name:
            raise ModelError(f"its attribute {attribute.name!r} belongs inside a function")
        return onnx.helper.get_attribute_value(attribute)


def _check_against(schema: Any, node: NodeProto, title: str, opset: int) -> None:
    if schema is None:
        raise ModelError(f"{title} does not exist in opset {opset}")
    counts = [("inputs", node.input, schema.min_input, schema.max_input)]
    counts.append(("outputs", node.output, schema.min_output, schema.max_output))
    for kind, names, least, most in counts:
        if not least <= len(_without_trailing_blanks(names)) <= most:
            expected = least if least == most else f"{least} to {most}"
            raise ModelError(f"it has {len(names)} {kind}, but {title} has {expected}")
    formals = schema.inputs
    for position, name in enumerate(_without_trailing_blanks(node.input)):
        formal = formals[min(position, len(formals) - 1)]
        if not name and formal.option != onnx.defs.OpSchema.FormalParameterOption.Optional:
            raise ModelError(f"it leaves out {formal.name!r}, which {title} needs")
    given, rules = {attribute.name: attribute for attribute in node.attribute}, schema.attributes
    for name, attribute in given.items():
        if name not in rules:
            raise ModelError(f"{title} has no attribute {name!r} in opset {opset}")
        if attribute.type != int(rules[name].type):
            raise ModelError(f"its attribute {name!r} must be of type {rules[name].type.name}")
    if missing := [name for name, rule in rules.items() if rule.required and name not in given]:
        raise ModelError(f"it lacks the attribute {missing[0]!r}, which {title} needs")


def _in_order(nodes: Sequence[NodeProto]) -> Iterator[tuple[int, NodeProto]]:
    """The nodes in the file's order, except that each waits for its inputs. Cycles come last."""
    producers = {name: i for i, node in enumerate(nodes) for name in node.output if name}
    readers: dict[int, list[int]] = {}
    waiting: Counter[int] = Counter()
    for position, node in enumerate(nodes):
        for producer in {producers[name] for name in node.input if name in producers}:
            readers.setdefault(producer, []).append(position)
            waiting[position] += 1
    ready = [position for position in range(len(nodes)) if not waiting[position]]
    while ready:
        position = heapq.heappop(ready)
        yield position, nodes[position]
        for reader in readers.get(position, ()):
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    yield from ((position, nodes[position]) for position in sorted(+waiting))


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else str(name)


def _without_trailing_blanks(names: Sequence[str]) -> list[str]:
    return list(names[: max((i + 1 for i, name in enumerate(names) if name), default=0)])


def _places(where: Sequence[str]) -> str:
    return where[0] + (f" and {len(where) - 1} more" if len(where) > 1 else "")


def _bullets(lines: Sequence[str]) -> str:
    more = [f"and {len(lines) - _MOST_LISTED} more"] if len(lines) > _MOST_LISTED else []
    return "".join(f"\n  - {line}" for line in (*lines[:_MOST_LISTED], *more))
