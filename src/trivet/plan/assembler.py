"""Writes a plan's steps as the table that the native step loop walks."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, reduce

import numpy as np

from trivet.ir import dims
from trivet.ir.dims import Dim, Operation, Symbol
from trivet.ir.graph import Guard, Module
from trivet.kir.nodes import THREADS
from trivet.plan import steps
from trivet.plan.arena import Arena
from trivet.plan.schedule import Schedule
from trivet.plan.steps import Home, Storage
from trivet.plan.weights import Keeper, in_memory, pack
from trivet.runtime.executable import (
    Condition,
    Executable,
    GuardSite,
    HostSite,
    Image,
    IndexSite,
    Port,
    Result,
    Segment,
)
from trivet.runtime.table import LARGEST_SIZE, SEGMENT_REGISTERS, Opcode, Register

_OPCODES = {
    "//": Opcode.DIVIDE,
    "%": Opcode.REMAINDER,
    "min": Opcode.MINIMUM,
    "max": Opcode.MAXIMUM,
}


def assemble(
    module: Module,
    schedule: Schedule,
    arena: Arena,
    kernels: Image,
    driver: Image,
    keeper: Keeper = in_memory,
) -> Executable:
    return _Assembler(module, schedule, arena, kernels).finish(driver, keeper)


def condition(module: Module, guard: Guard) -> Condition:
    """A guard in terms of the model's inputs."""
    axes = {
        size: (parameter.name, axis)
        for parameter in module.parameters
        for axis, size in enumerate(parameter.type.shape)
        if isinstance(size, Symbol)
    }
    left, right = (axes.get(side) if isinstance(side, Symbol) else None for side in _sides(guard))
    return Condition(
        ">=" if guard.is_floor else guard.relation, guard.subject, guard.origin, left, right
    )


def _sides(guard: Guard) -> tuple[Dim, Dim]:
    return guard.left, guard.right


class _Assembler:
    def __init__(self, module: Module, schedule: Schedule, arena: Arena, kernels: Image) -> None:
        self._module, self._schedule, self._arena, self._kernels = module, schedule, arena, kernels
        self._first = [0] * Register.FIRST_FREE
        self._sizing: list[int] = []
        self._body: list[int] = []
        self._jumps: list[int] = []
        self._sites: list[GuardSite | IndexSite | HostSite] = []
        self._early: dict[Dim, int] = {0: Register.ZERO, THREADS: Register.THREADS}
        """Registers that are set before any step, since they follow from the inputs' shapes."""
        self._found: dict[Symbol, int] = {}
        self._late: ChainMap[Dim, int] = ChainMap()
        self._addresses: dict[Storage, int] = {}

    def finish(self, driver: Image, keeper: Keeper) -> Executable:
        module, schedule, arena = self._module, self._schedule, self._arena
        inputs = [
            self._input(parameter.type.shape, storage)
            for parameter, storage in zip(module.parameters, schedule.inputs, strict=True)
        ]
        for guard in module.guards:
            self._check(guard, self._sizing)
        segments = self._place_scratch()
        self._steps(schedule.steps)
        results = [
            Result(
                Port(self._address(storage), tuple(map(self._size, output.shape))),
                known=storage not in arena.places,
                state=module.states.get(position),
            )
            for position, (output, storage) in enumerate(
                zip(module.output_types, schedule.outputs, strict=True)
            )
        ]
        for position in self._jumps:
            self._body[position] += len(self._sizing)
        return Executable(
            table=np.array([*self._sizing, *self._body, Opcode.RETURN, 0, 0, 0], np.int64),
            sizing=len(self._sizing),
            registers=np.array(self._first, np.int64),
            inputs=tuple(inputs),
            results=tuple(results),
            output_dtypes=tuple(output.dtype.numpy for output in module.output_types),
            segments=tuple(segments),
            constants=pack(
                {r: s for s, r in self._addresses.items() if s.home is Home.CONSTANT}, keeper
            ),
            sites=tuple(self._sites),
            kernels=self._kernels,
            driver=driver,
        )

    # Registers

    def _new(self, value: int = 0) -> int:
        self._first.append(value)
        return len(self._first) - 1

    def _address(self, storage: Storage) -> int:
        if storage not in self._addresses:
            self._addresses[storage] = self._new()
        return self._addresses[storage]

    def _input(self, shape: Sequence[Dim], storage: Storage) -> Port:
        """Gives each axis a register. A fixed one is checked too, as code may be specialized."""
        registers = tuple(self._new() for _ in shape)
        for size, register in zip(shape, registers, strict=True):
            if isinstance(size, Symbol):
                self._early[size] = register
            low, high = (1, None) if isinstance(size, Symbol) else (size, size)
            site = self._site(GuardSite(Condition("<=", "", ""), 0, 0, Register.ZERO))
            self._sizing += [Opcode.REQUIRE, site, self._size(low), register]
            if high is not None:
                self._sizing += [Opcode.REQUIRE, site, register, self._size(high)]
        return Port(self._address(storage), registers)

    def _place_scratch(self) -> list[Segment]:
        for level, sizes in self._arena.levels.items():
            highest = partial(self._compute, self._sizing, Opcode.MAXIMUM)
            self._early[level] = reduce(highest, [self._size(size) for size in sizes])
        segments = []
        for size in self._arena.segments:
            address, *_ = (self._new() for _ in range(SEGMENT_REGISTERS))
            segments.append(Segment(address, None if size is None else self._size(size)))
        arena = segments[0]
        assert arena.size is not None
        self._body += [Opcode.RESERVE, arena.address, arena.size]
        starts: dict[Dim, int] = {0: arena.address}
        swaps = (step for step in steps.walk(self._schedule.steps) if isinstance(step, steps.Swap))
        swapped = {storage for swap in swaps for storage in steps.touched(swap)}
        for storage, place in self._arena.places.items():
            if (offset := place.offset) is None:
                self._addresses[storage] = segments[place.segment].address
                continue
            shared = {} if storage in swapped else starts
            if offset not in shared:
                start = self._size(offset)
                shared[offset] = self._compute(self._body, Opcode.ADD, arena.address, start)
            self._addresses[storage] = shared[offset]
        return segments

    def _size(self, size: Dim) -> int:
        """A register that holds `size` from here on, in this block."""
        if isinstance(size, Symbol) and size not in self._early:
            return self._found.get(size) or self._found.setdefault(size, self._new())
        early = all(symbol in self._early for symbol in dims.symbols(size))
        cache, code = (self._early, self._sizing) if early else (self._late, self._body)
        if size not in cache:
            cache[size] = self._evaluate(size, code)
        return cache[size]

    def _evaluate(self, size: Dim, code: list[int]) -> int:
        if isinstance(size, int):
            return self._new(max(-LARGEST_SIZE, min(size, LARGEST_SIZE)))
        if isinstance(size, Operation):
            left, right = self._size(size.left), self._size(size.right)
            return self._compute(code, _OPCODES[size.name], left, right)
        if len(size.terms) > 1:
            opcode = Opcode.ADD
            parts = [c * dims.product(monomial) for monomial, c in size.terms]
        else:
            ((monomial, c),) = size.terms
            opcode, parts = Opcode.MULTIPLY, [*monomial] if c == 1 else [dims.product(monomial), c]
        registers = [self._size(part) for part in parts]
        return reduce(lambda a, b: self._compute(code, opcode, a, b), registers)

    def _compute(self, code: list[int], opcode: Opcode, a: int, b: int) -> int:
        code += [opcode, result := self._new(), a, b]
        return result

    # Steps

    def _site(self, site: GuardSite | IndexSite | HostSite) -> int:
        self._sites.append(site)
        return len(self._sites) - 1

    def _check(self, guard: Guard, code: list[int]) -> None:
        left, right, invalid = map(self._size, (*_sides(guard), guard.invalid))
        site = self._site(GuardSite(condition(self._module, guard), left, right, invalid))
        code += [Opcode.REQUIRE, site, left, right]
        if guard.relation == "==":
            code += [Opcode.REQUIRE, site, right, left]

    def _steps(self, sequence: Sequence[steps.Step]) -> None:
        body = self._body
        for step in sequence:
            match step:
                case steps.Launch():
                    self._launch(step)
                case steps.Reserve(storage, size) if self._arena.places[storage].offset is None:
                    body += [Opcode.RESERVE, self._address(storage), self._size(size)]
                case steps.HostCall():
                    self._host(step)
                case steps.Check(guard):
                    self._check(guard, body)
                case steps.ReadSize(symbol, storage):
                    body += [Opcode.READ_SIZE, self._size(symbol), self._address(storage)]
                case steps.SetSizes(values):
                    self._set_sizes(values)
                case steps.Swap(first, second):
                    a, b = self._address(first), self._address(second)
                    in_arena = self._arena.places[first].offset is not None
                    for offset in range(1 if in_arena else SEGMENT_REGISTERS):
                        body += [Opcode.SWAP, a + offset, b + offset]
                case steps.Tally(ledger, entry, operations, traffic):
                    body += [Opcode.TALLY, *map(self._size, (ledger, entry, operations, traffic))]
                case steps.Branch(flag, then, otherwise):
                    with self._skipped_by(self._jump(Opcode.JUMP_UNLESS, self._address(flag))):
                        self._steps(then)
                        past = self._jump(Opcode.JUMP)
                    with self._skipped_by(past):
                        self._steps(otherwise)
                case steps.Repeat(flag, inner):
                    start = len(body)
                    with self._skipped_by(self._jump(Opcode.JUMP_UNLESS, self._address(flag))):
                        self._steps(inner)
                        body[self._jump(Opcode.JUMP)] = start

    def _launch(self, step: steps.Launch) -> None:
        kernel = step.lowering.kernel
        sizes = kernel.grid, *kernel.scalars, *kernel.invariants
        grid, *scalars = (self._size(step.lowering.size(size)) for size in sizes)
        arguments = [*map(self._address, step.buffers), *scalars]
        scratch = Register.ZERO if step.scratch is None else self._address(step.scratch)
        stride = self._size(step.scratch_stride)
        sites = [IndexSite(c.origin, c.source, self._size(c.extent)) for c in step.checks]
        header = [len(self._sites), self._kernels.entries[kernel.name], grid, scratch, stride]
        self._sites += sites
        self._body += [Opcode.LAUNCH, *header, len(arguments), *arguments]

    def _host(self, step: steps.HostCall) -> None:
        node = step.node
        operands, results = (
            tuple(
                (Port(self._address(storage), tuple(map(self._size, x.shape))), x.dtype.numpy)
                for x, storage in zip(values, storages, strict=True)
            )
            for values, storages in ((node.inputs, step.operands), (node.outputs, step.results))
        )
        site = HostSite(node["function"], dict(node["options"]), node.origin, operands, results)
        self._body += [Opcode.HOST, self._site(site)]

    def _set_sizes(self, values: Mapping[Symbol, Dim]) -> None:
        zero = Register.ZERO
        copies = [
            self._compute(self._body, Opcode.ADD, self._size(x), zero) for x in values.values()
        ]
        for symbol, copy in zip(values, copies, strict=True):
            self._body += [Opcode.ADD, self._size(symbol), copy, zero]

    def _jump(self, *instruction: int) -> int:
        """Adds a jump, and gives the position of its target, which is still to be filled in."""
        self._body += [*instruction, 0]
        self._jumps.append(len(self._body) - 1)
        return self._jumps[-1]

    @contextmanager
    def _skipped_by(self, jump: int) -> Iterator[None]:
        """A block that `jump` leads past, so that the sizes it works out are lost after it."""
        self._late = self._late.new_child()
        yield
        self._late = self._late.parents
        self._body[jump] = len(self._body)
