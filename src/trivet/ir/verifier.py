"""Checks a graph between stages. A failure is a fault in the compiler, not in the model."""

from __future__ import annotations

from trivet.ir import dims
from trivet.ir.builder import Builder
from trivet.ir.dims import Symbol
from trivet.ir.graph import Graph, InvalidNode, Module, Node, TensorType, Value


class BrokenGraph(AssertionError):
    pass


def verify(module: Module, stage: str) -> None:
    """Every value and symbol is defined before its use, and every type is its contract's."""
    graph = module.graph
    try:
        _expect(len(graph.inputs) == len(module.parameters), "inputs and their names differ")
        _expect(len(graph.outputs) == len(module.output_names), "outputs and their names differ")
        for output, state in module.states.items():
            _expect(graph.outputs[output].type == graph.inputs[state].type, "a state changes type")
        with Builder():
            _verify_graph(graph, set(module.symbols))
    except BrokenGraph as broken:
        raise BrokenGraph(f"after {stage}: {broken}") from None


def _verify_graph(graph: Graph, symbols: set[Symbol]) -> None:
    defined: set[Value] = set()

    def define(values: tuple[Value, ...], where: object) -> None:
        for value in values:
            if value in defined:
                raise BrokenGraph(f"{where} defines {value} a second time")
            if not dims.symbols(*value.shape) <= symbols:
                raise BrokenGraph(f"{where} has an unbound size")
            defined.add(value)

    def use(values: tuple[Value, ...], where: object) -> None:
        for value in values:
            if value.literal is None and value not in defined:
                raise BrokenGraph(f"{where} uses undefined {value}")

    define(graph.inputs, "the graph")
    for node in graph.nodes:
        use(node.inputs, node)
        _verify_types(node)
        symbols.update(node.attributes.get("binds", ()))
        for nested in node.graphs:
            _verify_graph(nested, set(symbols))
        define(node.outputs, node)
    use(graph.outputs, "the graph's result")


def _verify_types(node: Node) -> None:
    try:
        inferred = node.op.infer(*(value.type for value in node.inputs), **node.attributes)
    except InvalidNode as invalid:
        raise BrokenGraph(f"{node}: {invalid}") from None
    expected = (inferred,) if isinstance(inferred, TensorType) else inferred
    found = tuple(value.type for value in node.outputs)
    if found != expected:
        raise BrokenGraph(f"{node} gives {found}, but its contract says {expected}")
    if any(value.node is not node for value in node.outputs):
        raise BrokenGraph(f"{node} has a stray result")


def _expect(condition: bool, problem: str) -> None:
    if not condition:
        raise BrokenGraph(problem)
