"""Makes a kernel safe to run whatever its author wrote: an access out of bounds becomes a `Fail`.

An access goes untested only if intervals show it to be inside. They are worked out afresh from what
the statements compute, in the 64 bits of the machine: a symbol's own bounds are not taken on trust,
and the conditions around an access excuse nothing.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from trivet.ir import dims, dtypes
from trivet.ir.dims import Dim, Operation, Symbol
from trivet.kir import flow, nodes
from trivet.kir.builder import Cell, KernelBuilder
from trivet.kir.faults import KernelError, Path, cited_in
from trivet.kir.nodes import Block, Expr, Kernel, Statement
from trivet.kir.uniformity import Divergence

_Interval = tuple[float, float]
_ANY: _Interval = dtypes.i64.lowest, dtypes.i64.highest


class Check(NamedTuple):
    statement: flow.Reference
    """The very one of the kernel that was given."""
    region: Path


class Checked(NamedTuple):
    kernel: Kernel
    checks: tuple[Check, ...]
    """By the number that a `Fail` has. What that has found is the index."""

    def error(self, check: int, found: int) -> KernelError:
        statement, region = self.checks[check]
        buffer = statement.buffer
        return KernelError(
            f"kernel '{self.kernel.name}' has an out-of-bounds access at "
            f"{cited_in(statement, region)}: {buffer.name}[{found}] is out of bounds, as its "
            f"length is {buffer.length}.\n"
            f"Fix: correct the index, or put the access under a condition that tests it.",
            statement,
        )


def checked(kernel: Kernel) -> Checked:
    """The kernel must be valid, and have no `Fail` of its own. The result is valid too."""
    guard = _Guard(kernel)
    return Checked(guard.finish(), tuple(guard.checks))


class _Intervals:
    def __init__(self, kernel: Kernel) -> None:
        self._values: dict[Expr, _Interval] = {}
        self._symbols: dict[Symbol, _Interval] = {x: x.bounds for x in kernel.scalars}
        """Only those that keep to their own bounds, on which the emitters rely."""
        self._define(kernel.lane, (0, kernel.lanes - 1))
        self._define(kernel.workgroup, (0, self.of(kernel.grid)[1] - 1))

    def note(self, statement: Statement) -> None:
        match statement:
            case nodes.Evaluate(result, index):
                self._values[result] = self.of(index)
            case nodes.Let(result, "cast", (source,)) if source.dtype.bits < 64:
                if source.dtype.is_integer and result.dtype is dtypes.i64:
                    self._values[result] = source.dtype.lowest, source.dtype.highest
            case nodes.Bind(symbol, value):
                self._define(symbol, self._values.get(value, _ANY))
            case nodes.Loop(counter, start, stop):
                self._define(counter, (self.of(start)[0], self.of(stop)[1] - 1))

    def of(self, index: Dim) -> _Interval:
        if not dims.symbols(index) <= self._symbols.keys():
            return _ANY
        if isinstance(index, Symbol):
            low, high = self._symbols[index]
        elif isinstance(index, Operation):
            low, high = dims.operation_bounds(index.name, self.of(index.left), self.of(index.right))
        else:
            low, high = dims.sum_bounds(dims.terms(index), self.of)
        return (low, high) if _ANY[0] <= low and high <= _ANY[1] else _ANY

    def _define(self, symbol: Symbol, interval: _Interval) -> None:
        (low, high), (least, most) = interval, symbol.bounds
        if least <= low <= high <= most:
            self._symbols[symbol] = interval
        else:
            self._symbols.pop(symbol, None)


class _Guard(KernelBuilder):
    """A lane of a GPU goes on after it fails: its load gives 0, and its store is left out.

    A search that has run off its buffer would then never end, so a failure also ends `While` loops.
    One on which all lanes agree must stay so, and heeds only the failures that they all have.
    """

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel.name, prefix="check_")
        self._kernel, self._intervals = kernel, _Intervals(kernel)
        self._divergence = Divergence(kernel)
        self.checks: list[Check] = []
        repeats = any(isinstance(x, nodes.While) for x in nodes.walk(kernel.body))
        fine = self.constant(True, dtypes.boolean)
        self._fine = [self.variable(fine) for _ in range(2 if repeats else 0)]
        """Whether this lane has had no failure, and whether it has had none that all lanes had."""

    def finish(self) -> Kernel:
        self._blocks[-1] += self._guarded(self._kernel.body)
        return replace(self._kernel, body=self.statements()) if self.checks else self._kernel

    def _guarded(self, block: Block) -> Block:
        with self._block() as body:
            for statement in block:
                self._statement(statement)
        return tuple(body)

    def _statement(self, statement: Statement) -> None:
        assert not isinstance(statement, nodes.Fail), "its number would be taken for an access's"
        self._intervals.note(statement)
        if isinstance(statement, nodes.Region):
            self._region = statement.path
        if isinstance(statement, flow.Reference) and not self._is_inside(statement):
            self._access(statement)
        elif isinstance(statement, nodes.While):
            with self._block() as body:
                body += self._guarded(statement.body)
                running = Cell(self, statement.running)
                running.value &= self._fine[self._is_uniform(statement)].value
            self.append(replace(statement, body=tuple(body)))
        elif inner := nodes.blocks(statement):
            self.append(flow.with_blocks(statement, [self._guarded(x) for x in inner]))
        else:
            self.append(statement)

    def _is_uniform(self, statement: Statement) -> bool:
        return self._divergence.origin(statement) is None

    def _is_inside(self, access: flow.Reference) -> bool:
        if isinstance(access.index, Expr):
            return False
        low, high = self._intervals.of(access.index)
        return low >= 0 and high + _moved(access).width <= dims.bounds(access.buffer.length)[0]

    def _access(self, access: flow.Reference) -> None:
        moved = _moved(access)
        if isinstance(access, nodes.Store):
            inner: list[Statement] = [access]
        else:
            given = self.variable(self.constant(0, *moved.type)).variable
            loaded = self.fresh(moved.type)
            inner = [replace(access, result=loaded), nodes.Assign(given, loaded)]
        places, outside = self._places(access)
        wrong = self.any(outside)
        with self._block() as failing:
            culprit = self.elements(places, moved.width - 1) if moved.width > 1 else places
            for position in reversed(range(moved.width - 1)):
                place = self.elements(places, position)
                culprit = self.select(self.elements(outside, position), place, culprit)
            self.fail(len(self.checks), culprit)
            for fine in self._fine[: 1 + self._is_uniform(access)]:
                fine.value = False
        self.append(nodes.If(wrong, tuple(failing), tuple(inner)))
        if not isinstance(access, nodes.Store):
            self.append(nodes.Read(moved, given))
        self.checks.append(Check(access, self._region))

    def _places(self, access: flow.Reference) -> tuple[Expr, Expr]:
        """The index of each element, and which of them are wanted and outside."""
        places, width = access.index, _moved(access).width
        if not isinstance(places, Expr):
            places = self.index(_wrapped(places))
            places = places + self.constant(range(width), dtypes.i64) if width > 1 else places
        length = self.index(access.buffer.length)
        outside = self.apply("lt", places, 0) | (length <= places)
        mask = None if isinstance(access, nodes.Atomic) else access.mask
        return places, outside if mask is None else outside & mask


def _moved(access: flow.Reference) -> Expr:
    return access.value if isinstance(access, nodes.Store) else access.result


def _wrapped(index: Dim) -> Dim:
    return (index + 2**63) % 2**64 - 2**63 if isinstance(index, int) else index
