"""Builds the nodes of one ONNX graph or function body. It goes on past a bad node."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from trivet.errors import ModelError, UnsupportedError
from trivet.frontends.onnx import registry, schemas
from trivet.frontends.onnx.context import context
from trivet.frontends.onnx.limits import Budget, Functions
from trivet.frontends.onnx.ordering import in_order
from trivet.frontends.onnx.problems import Problems, Reported, Unforeseen
from trivet.frontends.onnx.registry import Operator, Takes
from trivet.frontends.onnx.source import OnnxSource
from trivet.frontends.onnx.tensors import constant_of
from trivet.frontends.onnx.values import Item, Strings, carrier, describe
from trivet.ir.builder import current
from trivet.ir.graph import InvalidNode, Value

_UNFORESEEN = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
"""What an operator's function raises for damage that it does not check for, or through a bug."""


@dataclass(frozen=True)
class Library:
    """What all the scopes of a model share."""

    source: OnnxSource
    functions: Functions
    budget: Budget


@dataclass(frozen=True)
class Scope:
    library: Library
    opsets: Mapping[str, int]
    problems: Problems = field(default_factory=Problems)
    items: ChainMap[str, Item | None] = field(default_factory=ChainMap)
    """None stands for what a problem, already noted, kept from being built."""
    blanks: frozenset[str] = frozenset()
    """The inputs of the enclosing function that its caller left out."""
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    """The attributes of the enclosing function."""
    callers: tuple[MutableMapping[str, Item | None], ...] = ()
    """The names where that function is called, which the graphs among its attributes may use."""
    prefix: str = ""
    alias: str | None = None
    """The name that all its nodes go by, if they are the standard's and not the user's."""
    place: tuple[int, ...] = ()

    @contextmanager
    def defining(self, where: str, names: Sequence[str]) -> Iterator[None]:
        """Notes a problem in the block, and leaves `names` defined either way."""
        own, seen = self.items.maps[0], set()
        for name in filter(None, names):
            if name in own or name in seen:
                self.problems.fault(where, f"{name!r} is defined twice")
            seen.add(name)
        with self.problems.noting(where):
            yield
        for name in seen:
            own.setdefault(name, None)

    def define_weights(self, graph: GraphProto, except_for: Iterable[str] = ()) -> None:
        named: list[tuple[str, Any]] = [(tensor.name, tensor) for tensor in graph.initializer]
        named += [(sparse.values.name, sparse) for sparse in graph.sparse_initializer]
        skipped = set(except_for)
        for name, tensor in (pair for pair in named if pair[0] not in skipped):
            with self.defining(f"initializer {name!r}", [name]):
                self.items[name] = constant_of(tensor, self.library.source)

    def build(self, nodes: Sequence[NodeProto], outputs: Sequence[str]) -> list[Item | None]:
        self.library.budget.spend(len(nodes), len(self.place))
        for position, node in in_order(nodes):
            own = node.name if isinstance(node.name, str) else ""
            name = self.alias or self.prefix + (own or f"{node.op_type}#{position}")
            with self.defining(f"node {name!r}", node.output), current().at(name):
                self._node(node, name, (*self.place, position))
        for name in outputs:
            if name not in self.items or not isinstance(name, str):
                self.problems.fault(f"output {name!r}", "nothing computes it")
        return [self.items.get(name) for name in outputs]

    def _node(self, node: NodeProto, name: str, place: tuple[int, ...]) -> None:
        domain, kind = schemas.canonical(node.domain), str(node.op_type)
        function = self.library.functions.get((domain, kind, node.overload))
        opset = self._opset(domain, needed=function is None)
        operator, schema = registry.find(domain, kind, opset), schemas.find(domain, kind, opset)
        title = f"{domain}.{kind}" if domain else kind
        if function is not None and (domain or schema is None):
            operator = schema = None
        elif operator is None and not schemas.has_body(schema):
            raise UnsupportedError(f"operator {title}")
        elif schema is None and not domain and schemas.comes_later(kind):
            raise ModelError(f"{title} does not exist in opset {opset}")
        elif schemas.is_outdated(schema):
            raise UnsupportedError(f"{title} of opset {opset}, which onnx.version_converter raises")
        node, attributes = self._resolved(node)
        if schema is not None:
            schemas.check(schema, node, attributes, opset)
        names, wanted = schemas.present(node.input), schemas.present(node.output)
        if undefined := [x for x in names if x and x not in self.items]:
            raise ModelError(f"its input {undefined[0]!r} is never computed, or is in a cycle")
        inputs = [self.items.get(x) for x in names]
        if any(x and item is None for x, item in zip(names, inputs, strict=True)):
            return
        inner = replace(self, prefix=f"{name}/", place=place)
        if operator is not None:
            values = {key: inner._attribute(given) for key, given in attributes.items()}
            context().opset, context().place = opset, place
            results = _apply(operator, schema, title, inputs, values, len(wanted))
        elif schema is not None:
            body = schemas.body(schema, inner._with(node, attributes), inputs, opset)
            results = replace(inner, alias=name)._call(body, inputs, attributes)
        else:
            assert function is not None
            results = inner._call(function, inputs, attributes)
        for position, output in enumerate(wanted):
            if output and (position >= len(results) or results[position] is None):
                raise UnsupportedError(f"output {position} of {title}")
        self.items.update((y, item) for y, item in zip(wanted, results, strict=False) if y)

    def _opset(self, domain: str, needed: bool) -> int:
        if domain not in self.opsets and needed:
            raise ModelError(
                f"the model names no opset for the domain {domain or 'ai.onnx'!r}.\n"
                f"Fix: add it to the model's opset_import."
            )
        return self.opsets.get(domain, 1)

    def _resolved(self, node: NodeProto) -> tuple[NodeProto, dict[str, AttributeProto]]:
        """A node of a function's body, with what the caller gave and left out put in."""
        attributes = {}
        for attribute in node.attribute:
            if attribute.name in attributes:
                raise ModelError(f"it has the attribute {attribute.name!r} twice")
            if not attribute.ref_attr_name:
                attributes[attribute.name] = attribute
            elif attribute.ref_attr_name in self.arguments:
                attributes[attribute.name] = self.arguments[attribute.ref_attr_name]
        if self.blanks.intersection(node.input):
            inputs = ["" if x in self.blanks and x not in self.items else x for x in node.input]
            node = NodeProto(op_type=node.op_type, input=inputs, output=node.output)
        return node, attributes

    @staticmethod
    def _with(node: NodeProto, attributes: Mapping[str, AttributeProto]) -> NodeProto:
        copy = NodeProto(op_type=node.op_type, input=node.input, output=node.output)
        for name, attribute in attributes.items():
            copy.attribute.append(attribute)
            copy.attribute[-1].name = name
        return copy

    def _attribute(self, attribute: AttributeProto) -> Any:
        match attribute.type:
            case AttributeProto.TENSOR | AttributeProto.SPARSE_TENSOR:
                dense = attribute.type == AttributeProto.TENSOR
                tensor = attribute.t if dense else attribute.sparse_tensor
                item = constant_of(tensor, self.library.source)
                return item.array if isinstance(item, Value) else item
            case AttributeProto.STRING:
                return attribute.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [text.decode(errors="replace") for text in attribute.strings]
            case AttributeProto.GRAPH:
                passed = any(attribute is given for given in self.arguments.values())
                items = ChainMap(*self.items.maps, *self.callers) if passed else self.items
                prefix = f"{self.prefix}{attribute.name}/"
                return Subgraph(attribute.g, replace(self, items=items, prefix=prefix))
            case AttributeProto.UNDEFINED:
                raise ModelError(f"its attribute {attribute.name!r} has no type")
        return onnx.helper.get_attribute_value(attribute)

    def _call(
        self,
        function: FunctionProto,
        inputs: Sequence[Item | None],
        attributes: Mapping[str, AttributeProto],
    ) -> list[Item | None]:
        if len(inputs) > len(function.input):
            raise ModelError(f"it has {len(inputs)} inputs, but its function {len(function.input)}")
        given = {
            x: item for x, item in zip(function.input, inputs, strict=False) if item is not None
        }
        scope = replace(
            self,
            opsets={**self.opsets, **opsets_of(function)},
            problems=Problems(),
            items=ChainMap({**given}),
            callers=(*self.items.maps, *self.callers),
            blanks=frozenset(function.input) - given.keys(),
            arguments={default.name: default for default in function.attribute_proto}
            | {**attributes},
        )
        made = {y for node in function.node for y in node.output}
        wanted = [y for y in function.output if y in made or y in given or self.alias is None]
        results = dict(zip(wanted, scope.build(function.node, wanted), strict=True))
        if scope.problems:
            raise Reported(scope.problems)
        return [results.get(y) for y in function.output]


@dataclass(frozen=True)
class Subgraph:
    """A graph attribute. Calling it builds its nodes, in the graph that is open."""

    proto: GraphProto
    scope: Scope

    def __call__(self, *inputs: Item) -> list[Item]:
        graph, scope = self.proto, self.scope
        scope = replace(scope, problems=Problems(), items=scope.items.new_child())
        names = [declared.name for declared in graph.input]
        scope.define_weights(graph, except_for=names[: len(inputs)])
        if len(inputs) > len(names) or any(
            x not in scope.items.maps[0] for x in names[len(inputs) :]
        ):
            raise ModelError(f"its graph has {len(names)} inputs, but must have {len(inputs)}")
        scope.items.update(zip(names, inputs, strict=False))
        results = scope.build(graph.node, [declared.name for declared in graph.output])
        if scope.problems or None in results:
            raise Reported(scope.problems)
        return [item for item in results if item is not None]


def opsets_of(owner: onnx.ModelProto | FunctionProto) -> dict[str, int]:
    return {schemas.canonical(entry.domain): entry.version for entry in owner.opset_import}


def _apply(
    operator: Operator,
    schema: Any,
    title: str,
    inputs: Sequence[Item | None],
    attributes: dict[str, Any],
    outputs: int,
) -> list[Item | None]:
    parameters = operator.signature.parameters
    if not operator.takes_any_attribute and (unknown := attributes.keys() - parameters.keys()):
        raise UnsupportedError(f"attribute {min(unknown, key=str)!r} of {title}")
    if "outputs" in parameters:
        attributes["outputs"] = outputs
    texts: list[bool] | None = []
    others = [item for item in inputs if not isinstance(item, Value | None)]
    if others and operator.takes is Takes.NUMBERS:
        texts = schemas.moved_strings(schema, inputs, outputs)
        if texts is None or not all(isinstance(item, Strings) for item in others):
            raise InvalidNode(f"{title} cannot take {describe(others[0])} here")
        inputs = [item and carrier(item) for item in inputs]
    try:
        made = operator.function(*inputs, **attributes)
    except UnsupportedError as error:
        raise UnsupportedError(f"{title} with {error}") from None
    except _UNFORESEEN as error:
        if (mismatch := operator.mismatch(inputs, attributes)) is not None:
            raise InvalidNode(f"{title} cannot take these inputs: {mismatch}") from error
        found = ", ".join("nothing" if item is None else describe(item) for item in inputs)
        raise Unforeseen(f"{title} of ({found})", error) from error
    results: list[Item | None] = [*made] if isinstance(made, Sequence) else [made]
    for position, (item, is_text) in enumerate(zip(results, texts or (), strict=False)):
        if is_text and isinstance(item, Value):
            results[position] = Strings(item)
    return results
