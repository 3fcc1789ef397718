"""Checks how a graph's blocks and tensors hang together, whatever its operators are."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Iterator

from trivet.frontends.tosa import elements
from trivet.frontends.tosa.graph import SHAPE, Block, Operator, Tensor, TosaGraph, brief
from trivet.frontends.tosa.levels import Level
from trivet.frontends.tosa.report import BAD_ENCODING, MALFORMED, PAST_LEVEL, Problem
from trivet.frontends.tosa.rules.control import GRAPHS

CONSTANTS = ("CONST", "CONST_SHAPE")
Fault = tuple[str, str]
"""The kind of what is wrong with a tensor, and the rest of a sentence about it."""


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
            depths[callee] = max(depths[callee], depths[block] + 1)
            callers[callee] -= 1
            if not callers[callee]:
                order.append(callee)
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
            if last is not None:
                earlier.add(last)
            last = n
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


class Origins:
    """Where a block's values come from."""

    def __init__(self, block: Block) -> None:
        self.inputs = frozenset(block.inputs)
        makers = (x for x in block.operators if x.name in CONSTANTS)
        self.constants = frozenset(name for x in makers for name in x.outputs)
        self._copies: dict[Tensor, Tensor] = {}
        for operator in in_order(block):
            if operator.name != "IDENTITY":
                continue
            match [block.tensors.get(name) for name in operator.inputs + operator.outputs]:
                case [Tensor() as x, Tensor() as y] if (x.type, x.shape) == (y.type, y.shape):
                    self._copies[y] = y if y.variable else self.of(x)

    def of(self, tensor: Tensor) -> Tensor:
        """What it is a copy of, through any IDENTITY, or else itself."""
        return self._copies.get(tensor, tensor)


def wiring_problems(block: Block) -> Iterator[Problem]:
    where, defined = f"block {brief(block.name)}", set[str]()

    def problem(operator: Operator | None, verb: str, name: str, why: str) -> Problem:
        what = f"{'it' if operator else where} {verb} {brief(name)}, which {why}"
        return Problem.of(MALFORMED, operator, name, what)

    for operator in (None, *block.operators):
        ends = operator or block
        for name in ends.inputs + ends.outputs:
            if name not in block.tensors:
                yield problem(operator, "names", name, "is not declared")
        for name in results(block, operator) if operator else block.inputs:
            if name in defined:
                yield problem(operator, "defines", name, "is defined already")
            defined.add(name)
    for operator in (*block.operators, None):
        for name in operator.inputs if operator else block.outputs:
            if name in block.tensors and name not in defined and not block.tensors[name].variable:
                yield problem(operator, "needs", name, "nothing defines")
    ordered = set(in_order(block))
    if stuck := next((x for x in block.operators if x not in ordered), None):
        what = "it waits, through a cycle, for a result that never comes"
        yield Problem.of(MALFORMED, stuck, stuck.label, what)


def tensor_fault(tensor: Tensor, level: Level, constant: bool) -> Fault | None:
    allows = f"and level {level.name} allows"
    if tensor.rank > level.rank:
        return PAST_LEVEL, f"has {tensor.rank} axes, {allows} {level.rank}"
    if tensor.type == SHAPE and (tensor.rank != 1 or tensor.shape[0] < 0 or tensor.variable):
        return MALFORMED, "is a shape, and so must be a vector and no variable"
    if tensor.type != SHAPE and min(tensor.shape, default=1) < 1:
        return MALFORMED, f"has shape {list(tensor.shape)}, but each size must be at least 1"
    count, most = math.prod(tensor.shape), 2**level.log2_size - 1
    # The level counts an element of less than a byte as a whole one.
    if (size := count * elements.size_in_file(tensor.type, 1)) > most:
        return PAST_LEVEL, f"takes {size:,} bytes, {allows} {most:,}"
    if constant or (tensor.variable and tensor.data):
        try:
            elements.check_stored(tensor, level.log2_size)
        except elements.BadEncoding as error:
            return BAD_ENCODING, str(error)
    return None
