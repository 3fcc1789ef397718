"""Decides which values are stored in memory, and makes a group for each one that is.

Views are copied into every group that reads them. So is a little arithmetic where that saves
memory traffic, and a convolution's light prologue. Any other node runs once, in one group, and is
read there at one index.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from trivet import ops
from trivet.ir import dims
from trivet.ir.graph import Graph, Node, Role, Value
from trivet.ir.indices import Shape
from trivet.ops.views import Permutation
from trivet.passes.copies import Recipe, recipes
from trivet.passes.groups import LIGHT, fused, is_stack, make_fused, make_whole
from trivet.passes.operands import is_prologue, stored_for
from trivet.passes.rewriter import decompose

_DEEPEST = 40
"""The longest chain of nodes in a group, which bounds the recursion of lowering."""
_MOST_COPIES = 64
"""A view that would be copied more often than this is stored."""

_ALONE = (Role.CONTROL, Role.OPAQUE)


class _Use(NamedTuple):
    """A way in which a group reads a value. Equal uses read it at the same index."""

    root: Node
    path: tuple[tuple[Node, int], ...] = ()
    """Each node between the root and the value that changes the index, and the operand taken."""


class _Updates:
    """The nodes that work in place, if nothing reads their first operands after them."""

    def __init__(self, graph: Graph) -> None:
        self._place = {node: n for n, node in enumerate(graph.nodes)}
        updating = (node for node in graph.nodes if node.op in (ops.scatter, ops.update))
        self._of = {node.inputs[0]: self._place[node] for node in updating}

    def would_pass(self, node: Node, roots: Sequence[Node]) -> bool:
        """Whether these groups would read a part of a value after its update, and force a copy."""
        if node.op not in (ops.gather, ops.slice) or (x := node.inputs[0]) not in self._of:
            return False
        late = any(self._place[node] < self._of[x] < self._place[root] for root in roots)
        return late and not dims.at_most(x.type.count, node.output.type.count)


def fuse(graph: Graph) -> Graph:
    """A graph of fused and control nodes alone."""
    graph = decompose(graph, lambda node: node.op.role is Role.ELEMENTWISE)
    return _regroup(graph)


def unfused(graph: Graph) -> Graph:
    """Like `fuse`, with each node in a group of its own. It gives the same bits, more slowly."""
    return _regroup(decompose(graph), separate=True)


def _regroup(graph: Graph, separate: bool = False) -> Graph:
    members = {node: [node] for node in graph.nodes} if separate else _assign(graph)
    values = {value: Value(value.type) for value in graph.inputs}
    nodes = []
    for root in graph.nodes:
        if root not in members:
            continue
        if root.op.role is Role.CONTROL:
            nested = {
                name: _regroup(item, separate)
                for name, item in root.attributes.items()
                if isinstance(item, Graph)
            }
            node = Node(root.op, root.inputs, {**root.attributes, **nested}, root.origins)
        else:
            whole = root.op is ops.provided
            body, operands = make_whole(root) if whole else make_fused(members[root], root.output)
            node = Node(fused, operands, {"body": body}, ())
        node.inputs = tuple(values.get(value, value) for value in node.inputs)
        node.outputs = tuple(Value(value.type, node) for value in root.outputs)
        values.update(zip(root.outputs, node.outputs, strict=True))
        nodes.append(node)
    inputs = tuple(values[value] for value in graph.inputs)
    return Graph(inputs, tuple(nodes), tuple(values.get(value, value) for value in graph.outputs))


def _assign(graph: Graph) -> dict[Node, list[Node]]:
    """The nodes of each group in order, under the node whose result it stores."""
    stored = {*graph.outputs, *_needed_in_memory(graph)}
    cheap, updates = recipes(graph, stored), _Updates(graph)
    uses: dict[Value, dict[_Use, None]] = defaultdict(dict)
    depth: dict[Value, int] = defaultdict(int)
    members: dict[Node, list[Node]] = {}
    anchored: set[Node] = set()
    alike: dict[tuple[Node, Shape], Node] = {}
    for node in reversed(graph.nodes):
        if node.op.role in _ALONE:
            members[node] = [node]
            continue
        found, level = list(uses[node.output]), depth[node.output]
        joins = _joins(node, found, anchored, cheap.get(node.output))
        joins = joins and not updates.would_pass(node, [use.root for use in found])
        if node.output in stored or level >= _DEEPEST or not joins:
            found, level, members[node] = [_Use(node)], 0, []
        for root in dict.fromkeys(use.root for use in found):
            members[root].append(node)
            if node.op.role not in LIGHT:
                anchored.add(root)
        for position, operand in enumerate(node.inputs):
            uses[operand].update((_through(use, node, position, alike), None) for use in found)
            depth[operand] = max(depth[operand], level + 1)
    fixed = {*graph.outputs, *(x for n in graph.nodes if n.op.role in _ALONE for x in n.inputs)}
    for root in [root for root in members if root.op.role in LIGHT and root not in anchored]:
        (use, *others) = uses[root.output] or [_Use(root)]
        if not others and root.output not in fixed and is_prologue(members[root], use.path):
            members[use.root] += members.pop(root)
    return {root: nodes[::-1] for root, nodes in members.items()}


def _through(use: _Use, node: Node, position: int, alike: dict[tuple[Node, Shape], Node]) -> _Use:
    """How a group that reads a node's result reads one of its operands.

    The parts of a stack, such as a complex number's, are all read at one index.
    """
    if node.op.role is Role.ELEMENTWISE:
        return use
    if is_stack(node):
        position = 0
    elif node.op is ops.reshape and use.path and is_stack(stack := use.path[-1][0]):
        node = alike.setdefault((stack, node.inputs[0].shape), node)
    return _Use(use.root, (*use.path, (node, position)))


def _joins(node: Node, uses: Sequence[_Use], anchored: set[Node], recipe: Recipe | None) -> bool:
    """Whether a node can be computed inside the groups that read it."""
    if node.op.role is Role.VIEW:
        return len(uses) <= _MOST_COPIES and len(node.inputs) < ops.concat.WIDEST
    if len(uses) != 1 and not (uses and recipe and recipe.pays(len(uses))):
        return False
    if node.op.role is Role.ELEMENTWISE:
        return not any(_repeats(*step) for use in uses for step in use.path)
    path = [reader for reader, _ in uses[0].path]
    return uses[0].root not in anchored and _stores_by_rows(path)


def _repeats(reader: Node, position: int) -> bool:
    """Whether `reader` may read one element of an operand more than once."""
    if reader.op is ops.gather:
        return position == 0
    if reader.op is ops.pad:
        return position == 1
    if reader.op is ops.reduce_window:
        counts = zip(reader["window"], reader.output.shape, strict=True)
        return not all(1 in pair for pair in counts)
    return reader.op is ops.broadcast or reader.op.role in (Role.WINDOW, Role.CONTRACTION)


def _stores_by_rows(path: Sequence[Node]) -> bool:
    """Whether an anchor can store through these views, with its last axis still contiguous."""
    rest = path
    if path and (first := path[-1]).op is ops.transpose:
        if first["order"][-1] != first.output.rank - 1:
            return False
        rest = path[:-1]
    return all(view.op is ops.reshape for view in rest)


def _needed_in_memory(graph: Graph) -> set[Value]:
    """The values that are stored for the sake of the nodes that read them."""
    users = graph.users()
    needed: set[Value] = set()
    epilogue: set[Value] = set()
    for node in graph.nodes:
        role = node.op.role
        if role in _ALONE:
            needed.update(node.inputs)
            continue
        if role is Role.CONTRACTION:
            needed.update(stored_for(node))
        elif role is not Role.ELEMENTWISE and not isinstance(node.op, Permutation):
            needed.update(epilogue.intersection(node.inputs))  # these cost less on the tile
        if node.op is ops.cumulate and node["axis"] == node.output.rank - 1:
            # It takes one element at a time, and what is around it is better done in vectors.
            maker = node.inputs[0].node
            needed.add(node.output)
            needed.update(node.inputs if maker and maker.op.role is Role.ELEMENTWISE else ())
        if role is Role.REDUCTION and (rows := node.inputs[0].made_by(ops.reshape)):
            # Rows that run through several turned axes, as a group norm's do, would be gathered.
            turned = rows.inputs[0].made_by(ops.transpose)
            if turned and turned["order"][-1] != turned.output.rank - 1:
                needed.add(turned.output)
        if role is Role.CONTRACTION or (
            role is Role.ELEMENTWISE
            and any(x in epilogue and len(users[x]) == 1 for x in node.inputs)
        ):
            epilogue.add(node.output)
    return needed
