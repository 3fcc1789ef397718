"""Turns a kernel of many lanes into an equal one of one lane, which is what a CPU runs.

The statements between two barriers are a phase, and become a loop over the lanes. A loop or a
condition around a barrier is the same in all lanes, so it stays outside and follows the first one.
What a lane carries from phase to phase is kept in an array that has a place for each lane.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from trivet.ir import dims, dtypes
from trivet.ir.dims import Dim, Symbol
from trivet.kir import flow, nodes
from trivet.kir.builder import KernelBuilder
from trivet.kir.flow import Name
from trivet.kir.nodes import Access, Block, Buffer, Expr, Kernel, Statement, Type, Variable

_PURE = (nodes.Let, nodes.Shuffle, nodes.Evaluate, nodes.Bind)
_ACCESSES = (nodes.Load, nodes.Store, nodes.Atomic, nodes.Prefetch)


def serialized(kernel: Kernel) -> Kernel:
    """The kernel must be valid. Its name, buffers, scalars, grid and checks stay as they are."""
    if kernel.lanes == 1 and not kernel.shared and not flow.has_barrier(kernel.body):
        return kernel
    return _Serializer(kernel).finish()


class _Serializer(KernelBuilder):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel.name, prefix="serial_")
        self._kernel = kernel
        self._own_lane: Dim = kernel.lane if kernel.lanes > 1 else 0
        self._scratch = {b: self.local(b.name, b.dtype, b.length) for b in kernel.shared}
        for buffer in kernel.locals:
            length = buffer.length * kernel.lanes
            self._scratch[buffer] = self.local(buffer.name, buffer.dtype, length)
        self._mentions = Counter(_mentioned(kernel.body))
        self._kept: dict[Name, Buffer] = {}
        """The arrays of what each lane has of its own, and is in scope."""

    def finish(self) -> Kernel:
        kernel = self._kernel
        (self._together if kernel.lanes > 1 else self._alone)(kernel.body)
        scratch, body = tuple(self._buffers), self.statements()
        return replace(kernel, lanes=1, lane=self._lane, shared=(), locals=scratch, body=body)

    # What the workgroup does as a whole

    def _together(self, block: Block) -> None:
        for meets, run in itertools.groupby(block, lambda x: flow.has_barrier((x,))):
            if not meets:
                self._phase(tuple(run))
                continue
            for statement in run:
                self._control(statement)

    def _control(self, statement: Statement) -> None:
        match statement:
            case nodes.If(condition, then, otherwise):
                chosen = self._of_first_lane(condition)
                self.append(nodes.If(chosen, self._nested(then), self._nested(otherwise)))
            case nodes.Loop(_, start, stop, body):
                for symbol in dims.in_order(dims.symbols(start, stop)):
                    if symbol in self._kept:  # all lanes agree on it, so from here on there is one
                        self.append(nodes.Bind(symbol, self._fetch(symbol, 0)))
                        del self._kept[symbol]
                self.append(replace(statement, body=self._nested(body)))
            case nodes.While(variable, body):
                running = self.variable(self._fetch(variable, 0))
                with self.repeat(running):
                    self._blocks[-1] += self._nested(body)
                    running.value = self._fetch(variable, 0)

    def _nested(self, block: Block) -> Block:
        outer = dict(self._kept)
        with self._block() as body:
            self._together(block)
        self._kept = outer
        return tuple(body)

    def _of_first_lane(self, value: Expr) -> Expr:
        return self._fetch(value, 0) if value in self._kept else value

    # Phases

    def _phase(self, block: Block) -> None:
        block = self._without_common(block)
        if all(isinstance(statement, nodes.Region) for statement in block):
            self._alone(block)
            return
        mentions = Counter(_mentioned(block))
        with self._block() as body:
            for name in mentions:
                if name in self._kept:
                    self._restore(name)
            self._alone(block)
            for name in _defined(block):
                if name not in self._kept and self._mentions[name] > mentions[name]:
                    dtype, width = _type(name)
                    self._kept[name] = self.local("kept", dtype, self._kernel.lanes * width)
            for name in _defined(nodes.walk(block)):
                if name in self._kept:
                    self._save(name)
        self.append(nodes.Loop(self._kernel.lane, 0, self._kernel.lanes, tuple(body)))

    def _without_common(self, block: Block) -> Block:
        """Does at once, and only once, the arithmetic that owes nothing to a lane or to memory."""
        rest, own = [], {self._kernel.lane, *self._kept}
        for statement in block:
            if isinstance(statement, _PURE) and own.isdisjoint(flow.used(statement)):
                self.append(statement)
                continue
            rest.append(statement)
            own.update(_defined([statement]))
        return tuple(rest)

    def _fetch(self, name: Name, lane: Dim) -> Expr:
        width = _type(name).width
        return self.load(self._kept[name], lane * width, width)

    def _restore(self, name: Name) -> None:
        if isinstance(name, Expr):
            self.append(nodes.Load(name, self._kept[name], self._own_lane * name.width, None))
        elif isinstance(name, Variable):
            self.append(nodes.Assign(name, self._fetch(name, self._own_lane)))
        else:
            self.append(nodes.Bind(name, self._fetch(name, self._own_lane)))

    def _save(self, name: Name) -> None:
        if isinstance(name, Variable):
            self.append(nodes.Read(value := self.fresh(name.type), name))
        else:
            value = name if isinstance(name, Expr) else self.index(name)
        self.store(self._kept[name], self._own_lane * value.width, value)

    # What one lane does

    def _alone(self, block: Block) -> None:
        for statement in block:
            if isinstance(statement, _ACCESSES) and statement.buffer in self._scratch:
                self._in_scratch(statement)
            elif inner := nodes.blocks(statement):
                self.append(flow.with_blocks(statement, [self._copy(x) for x in inner]))
            elif not isinstance(statement, nodes.Barrier):
                self.append(statement)

    def _copy(self, block: Block) -> Block:
        with self._block() as body:
            self._alone(block)
        return tuple(body)

    def _in_scratch(self, access: flow.Reference | nodes.Prefetch) -> None:
        old, new = access.buffer, self._scratch[access.buffer]
        start = self._own_lane * old.length if old.access is Access.LOCAL else 0
        if isinstance(access, nodes.Atomic):  # no other thread has this workgroup's scratch
            self.append(nodes.Load(access.result, new, access.index + start, None))
            value = access.value
            if access.op != "exchange":
                value = self.apply(access.op, access.result, value)
            self.store(new, access.index + start, value)
        elif not isinstance(access, nodes.Prefetch):
            if isinstance(where := access.index, Expr):
                where = self.apply("add", where, self.index(start))
            else:
                where += start
            self.append(replace(access, buffer=new, index=where))


def _mentioned(block: Block) -> Iterator[Name]:
    for statement in nodes.walk(block):
        yield from flow.used(statement)
        yield from _defined([statement])


def _defined(statements: Iterable[Statement]) -> list[Name]:
    return [name for name in dict.fromkeys(map(flow.defined, statements)) if name is not None]


def _type(name: Name) -> Type:
    return Type(dtypes.i64) if isinstance(name, Symbol) else name.type
