"""Checks how a graph's blocks and tensors hang together, whatever its operators are."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Iterator

from trivet.frontends.tosa import elements
from trivet.frontends.tosa.graph import SHAPE, Block, Operator, Tensor, TosaGraph
from trivet.frontends.tosa.levels import Level
from trivet.frontends.tosa.report import Problem
from trivet.frontends.tosa.rules.control import GRAPHS

MALFORMED, PAST_LEVEL = "malformed_graph", "level_exceeded"
CONSTANTS = ("CONST", "CONST_SHAPE")


def called(graph: TosaGraph, operator: Operator) -> list[Block]:
    names = (operator.attributes[attribute] for attribute in GRAPHS.get(operator.name, ()))
    return [graph.blocks[name] for name in names if name in graph.blocks]


def nesting(graph: TosaGraph) -> tuple[dict[Block, int], Block | None]:
    """How deep each block that can run lies, callers first, and any that is in a cycle of calls."""
    callees: dict[Block, list[Block]] = {}
    pending = [graph.main]
    while pending:
        if (block := pending.pop()) not in callees:
            callees[block] = [x for operator in block.operators for x in called(graph, operator)]
            pending += callees[block]
    callers = Counter(callee for own in callees.values() for callee in own)
    depths = dict.fromkeys(callees, 0)
    order = [] if callers[graph.main] else [graph.main]
    for block in order:
        for callee in callees[block]:
            depths[callee], callers[callee] = (
                max(depths[callee], depths[block] + 1),
                callers[callee] - 1,
            )
            order += [] if callers[callee] else [callee]
    looping = [block for block in callees if callers[block]]
    return {block: depths[block] for block in (*order, *looping)}, next(iter(looping), None)


def results(block: Block, operator: Operator) -> list[str]:
    """The names that it defines. A variable is written, and not defined."""
    return [x for x in operator.outputs if x in block.tensors and not block.tensors[x].variable]


def in_order(block: Block) -> list[Operator]:
    """The file's order, except that each waits for what it reads. Those in a cycle are left out.

    Operators that may use a variable keep their order among themselves.
    """
    operators = block.operators
    makers = {name: n for n, operator in enumerate(operators) for name in results(block, operator)}
    readers: list[list[int]] = [[] for _ in operators]
    waiting, last = [0] * len(operators), None
    for n, operator in enumerate(operators):
        earlier = {makers[name] for name in operator.inputs if name in makers}
        used = (block.tensors.get(name) for name in operator.inputs + operator.outputs)
        if operator.name in GRAPHS or any(x and x.variable for x in used):
            earlier, last = earlier if last is None else earlier | {last}, n
        waiting[n] = len(earlier)
        for maker in earlier:
            readers[maker].append(n)
    ready, order = [n for n, count in enumerate(waiting) if not count], []
    while ready:
        order.append(operators[n := heapq.heappop(ready)])
        for reader in readers[n]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    return order


def wiring_problems(block: Block) -> Iterator[Problem]:
    where, defined = f"block {block.name!r}", set[str]()

    def problem(operator: Operator | None, name: str, what: str) -> Problem:
        return Problem(
            MALFORMED, operator.name if operator else "", name, f"{operator or where} {what}"
        )

    for operator in (None, *block.operators):
        for name in (
            operator.inputs + operator.outputs if operator else block.inputs + block.outputs
        ):
            if name not in block.tensors:
                yield problem(operator, name, f"names {name!r}, which {where} does not declare")
        for name in results(block, operator) if operator else block.inputs:
            if name in defined:
                yield problem(operator, name, f"defines {name!r}, which is defined already")
            defined.add(name)
    for operator in (*block.operators, None):
        for name in operator.inputs if operator else block.outputs:
            if name in block.tensors and name not in defined and not block.tensors[name].variable:
                yield problem(operator, name, f"needs {name!r}, which nothing defines")
    ordered = set(in_order(block))
    if stuck := next((x for x in block.operators if x not in ordered), None):
        yield problem(stuck, stuck.label, "waits, through a cycle, for a result that never comes")


def tensor_fault(tensor: Tensor, level: Level, constant: bool) -> tuple[str, str] | None:
    """The kind of what is wrong with a declaration, and the rest of a sentence about it."""
    allows = f"and level {level.name} allows"
    if tensor.rank > level.rank:
        return PAST_LEVEL, f"has {tensor.rank} axes, {allows} {level.rank}"
    if tensor.type == SHAPE and tensor.rank != 1:
        return MALFORMED, "is a shape, and so must be a vector"
    if tensor.type != SHAPE and min(tensor.shape, default=1) < 1:
        return MALFORMED, "has a size below 1"
    count = math.prod(tensor.shape)
    size, most = elements.size_in_file(tensor.type, count), 2**level.log2_size - 1
    if count > most or size > 2 * most + 1:
        return PAST_LEVEL, f"has {count:,} elements in {size:,} bytes, {allows} {most:,} elements"
    if (constant or (tensor.variable and tensor.data)) and len(tensor.data) < size:
        return MALFORMED, f"has {len(tensor.data):,} bytes of data, but needs {size:,}"
    return None
