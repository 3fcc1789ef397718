"""Writes a kernel of scalars as a WGSL compute shader.

Binding 0 describes the launch, binding 1 takes the first failure of a batch, and the kernel's
buffers follow. The kernel's own names appear only in comments.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from trivet.ir import dims
from trivet.ir.dims import Dim, Symbol
from trivet.ir.dtypes import i32, i64
from trivet.kir import nodes, semantics
from trivet.kir.invariants import with_invariants
from trivet.kir.nodes import Access, Block, Buffer, Expr, Kernel
from trivet.targets.webgpu.arithmetic import PAIR, convert, definitions, literal
from trivet.targets.webgpu.dialect import Dialect
from trivet.targets.webgpu.indices import Indices, Number
from trivet.targets.webgpu.ranges import Ranges, is_innermost, sources_of
from trivet.targets.webgpu.storage import Storage

STATUS = struct.Struct("<IIIiq")
"""Whether a launch failed, a zero, its number, the check, and what that found."""
CUT_SHORT = -1
"""The check that fails when the driver has ended a loop early."""

_FAIL = f"""fn fail(check: i32, found: {PAIR}) {{
  if atomicExchange(&status.failed, 1u) == 0u {{
    status.number = launch.number;
    status.check = check;
    status.found = found;
  }}
}}"""
# Mesa compiles a shader again with its uniforms as constants, so the hidden zero cannot be one.
_STATUS = (
    f"struct Status {{ failed: atomic<u32>, zero: u32, number: u32, check: i32, found: {PAIR} }}"
)
# Once the turns are used up, every loop ends after its first.
_SENTINEL = (
    "var turns = zero;",
    "while turns * turns < zero + 2u { turns++; }",
    f"if turns != 2u {{ fail({CUT_SHORT}, {PAIR}()); }}",
)


class Shader(NamedTuple):
    text: str
    bound: tuple[Buffer, ...]
    pooled: tuple[Buffer, ...]
    """These share the binding after those of the others."""
    parameters: tuple[Dim, ...]
    assumed: frozenset[Dim]
    """It serves each launch in which these fit 32 bits."""

    def describe(
        self, number: int, grid: int, scalars: Mapping[Symbol, int], starts: Sequence[int]
    ) -> bytes:
        """The contents of binding 0. `starts` are the bytes at which the pooled buffers do."""
        values = [dims.evaluate(x, scalars) % 2**64 for x in self.parameters]
        words = [start // 4 for start in starts]
        return struct.pack(f"<2I{len(values)}Q{len(words)}I", number, grid, *values, *words)


def emit(kernel: Kernel) -> str:
    """The text for any adapter, and for scalars that keep the indices within 32 bits."""
    return write(kernel, Dialect(), Ranges(sources_of(kernel), least_scalars(kernel))).text


def least_scalars(kernel: Kernel) -> dict[Symbol, int]:
    return {symbol: max(symbol.low or 0, 0) for symbol in kernel.scalars}


def write(kernel: Kernel, dialect: Dialect, ranges: Ranges, unrolling: int = 1) -> Shader:
    """The kernel must be valid, and within `LIMITS` or a device's."""
    return _Writer(kernel, dialect, ranges, unrolling).shader()


class _Writer:
    def __init__(self, kernel: Kernel, dialect: Dialect, ranges: Ranges, unrolling: int) -> None:
        self._kernel, self._dialect, self._unrolling = kernel, dialect, unrolling
        self._lines: list[str] = []
        self._numbers = itertools.count()
        self._indices = Indices(ranges, self._let)
        self._storage = Storage(kernel, dialect.bindings, self._let)
        self._values: dict[Expr, str] = {}
        self._short: dict[Expr, str] = {}
        """Each i64 that is known to fit an i32, as one."""
        self._variables: dict[nodes.Variable, str] = {}
        self._chained = _chained(kernel.body)
        self._barriers = _barriers(kernel)
        self._padded = kernel.lanes % dialect.padding != 0

    def shader(self) -> Shader:
        kernel, storage, known = self._kernel, self._storage, self._indices.known
        parameters = (*kernel.scalars, *with_invariants(kernel).invariants)
        known.update({x: Number.of(f"launch.size{n}", i64) for n, x in enumerate(parameters)})
        known[kernel.workgroup] = Number.of("i32(workgroup)", i32)
        known[kernel.lane] = Number.of("i32(lane)", i32)
        self._add("let workgroup = place.y * extent.x + place.x;")
        self._add("if workgroup >= launch.grid { return; }", "zero = status.zero;")
        if self._padded:
            self._add(f"let padding = lane >= {kernel.lanes}u + zero;")
        self._add(*storage.locals())
        self._block(kernel.body)
        if self._dialect.iterations is not None:
            self._add(*_SENTINEL)
        fields = ["number: u32", "grid: u32"]
        fields += [f"size{n}: {PAIR}" for n in range(len(parameters))]
        fields += [f"start{n}: u32" for n in range(len(storage.pooled))]
        code = "\n".join(line.partition("//")[0] for line in self._lines)
        lines = [
            f"// kernel {kernel.name!a}",
            *(f"// size{n} is {str(x)!a}" for n, x in enumerate(parameters)),
            f"struct Launch {{ {', '.join(fields)} }}",
            _STATUS,
            "@group(0) @binding(0) var<uniform> launch: Launch;",
            "@group(0) @binding(1) var<storage, read_write> status: Status;",
            *storage.declarations(first=2),
            "var<private> zero: u32;",
            f"\n@compute @workgroup_size({kernel.lanes})",
            "fn main(",
            "  @builtin(workgroup_id) place: vec3<u32>,",
            "  @builtin(num_workgroups) extent: vec3<u32>,",
            "  @builtin(local_invocation_index) lane: u32,",
            ") {",
            *self._lines,
            "}\n",
            *([_FAIL] if "fail(" in code else []),
            *definitions(code, self._dialect),
        ]
        assumed = frozenset(self._indices.assumed)
        return Shader("\n".join(lines) + "\n", storage.bound, storage.pooled, parameters, assumed)

    def _add(self, *lines: str) -> None:
        self._lines += ["  " * len(self._indices.known.maps) + line for line in lines]

    def _let(self, value: str, keyword: str = "let") -> str:
        name = f"{'t' if keyword == 'let' else 'v'}{next(self._numbers)}"
        self._add(f"{keyword} {name} = {value};")
        return name

    @contextmanager
    def _braces(self, opening: str) -> Iterator[None]:
        self._add(f"{opening} {{".lstrip())
        variables, self._indices.known = dict(self._variables), self._indices.known.new_child()
        yield
        self._variables, self._indices.known = variables, self._indices.known.parents
        self._add("}")

    @contextmanager
    def _repeating(self, opening: str) -> Iterator[None]:
        """Padding lanes load zeros, and so could go on turning when the real ones are done."""
        with self._braces(opening):
            if self._padded:
                self._add("if padding { break; }")
            yield

    def _value(self, x: Expr) -> str:
        return self._values[x] if x.literal is None else literal(x.literal.item(), x.dtype)

    def _as_short(self, x: Expr) -> str | None:
        if x.dtype is i64 and x.literal is not None and i32.lowest <= x.literal <= i32.highest:
            return literal(x.literal.item(), i32)
        return self._short.get(x)

    def _index(self, index: Dim | Expr) -> str:
        if isinstance(index, Expr):
            return self._as_short(index) or self._let(f"cast_i64_i32({self._value(index)})")
        return self._indices.value(index, i32)

    def _block(self, block: Block) -> None:
        for statement in block:
            self._statement(statement)

    def _statement(self, statement: nodes.Statement) -> None:
        values, storage = self._values, self._storage
        match statement:
            case nodes.Let(result, op, operands):
                values[result] = self._let(self._apply(result, op, operands))
            case nodes.Shuffle(result, left, right, (pick,)):
                values[result] = self._value((left, right)[pick])
            case nodes.Evaluate(result, index):
                dtype = self._indices.type_for(index)
                number = Number.of(self._let(self._indices.value(index, dtype)), dtype)
                values[result] = number.whole
                if dtype is i32:
                    self._short[result] = number.low
            case nodes.Bind(symbol, value):
                low = self._index(value)
                low = low if value.literal is None else self._let(low)
                self._indices.known[symbol] = Number(low, self._value(value))
            case nodes.Load(result, buffer, where, None):
                values[result] = self._let(storage.load(buffer, self._index(where)))
            case nodes.Store(buffer, where, value, None):
                self._add(*storage.store(buffer, self._index(where), self._value(value)))
            case nodes.Atomic(result, op, buffer, index, value):
                joined = storage.atomic(op, buffer, self._index(index), self._value(value))
                values[result] = self._let(joined)
            case nodes.Barrier():
                self._add(*self._barriers)
            case nodes.Region(path):
                self._add(f"// in {'/'.join(path)!a}" if path else "// in no region")
            case nodes.Assign(variable, value) if variable in self._variables:
                self._add(f"{self._variables[variable]} = {self._value(value)};")
            case nodes.Assign(variable, value):
                self._variables[variable] = self._let(self._value(value), "var")
            case nodes.Read(result, variable):
                values[result] = self._let(self._variables[variable])
            case nodes.Loop():
                self._loop(statement)
            case nodes.While(running, body):
                with self._repeating(f"while {self._variables[running]}"):
                    self._block(body)
            case nodes.If(condition, then, otherwise):
                with self._braces(f"if {self._value(condition)}"):
                    self._block(then)
                if otherwise:
                    with self._braces("else"):
                        self._block(otherwise)
            case nodes.Fail(check, found):
                self._add(f"fail({check}, {self._value(found)});")
            case _:
                assert isinstance(statement, nodes.Prefetch), "the validator lets no vector by"

    def _apply(self, result: Expr, op: str, operands: Sequence[Expr]) -> str:
        texts, dtype = [self._value(x) for x in operands], operands[0].dtype
        if op == "select":
            return f"select({texts[2]}, {texts[1]}, {texts[0]})"
        if op == "any":
            return texts[0]
        if op == "cast" or (op != "bitcast" and semantics.OPS[op].compares):
            short = [text for x in operands if (text := self._as_short(x))]
            texts, dtype = (short, i32) if len(short) == len(texts) else (texts, dtype)
        if op in ("cast", "bitcast"):
            return convert(op, texts[0], dtype, result.dtype)
        return f"{op if result in self._chained else f'{op}_{dtype}'}({', '.join(texts)})"

    def _loop(self, loop: nodes.Loop) -> None:
        dtype = self._indices.type_for(loop.start, loop.stop)
        stop = self._let(self._indices.value(loop.stop, dtype))
        counter = self._let(self._indices.value(loop.start, dtype), "var")
        done, step = f"{counter} >= {stop}", f"{counter}++;"
        if dtype is i64:
            done = f"le_i64({stop}, {counter})"
            step = f"{counter} = add_i64({counter}, {literal(1, i64)});"
        with self._repeating("loop"):
            for _ in range(self._unrolling if is_innermost(loop) else 1):
                self._add(f"if {done} {{ break; }}")
                with self._braces(""):
                    self._indices.known[loop.counter] = Number.of(self._let(counter), dtype)
                    self._block(loop.body)
                self._add(step)


def _chained(body: Block) -> set[Expr]:
    """The multiply-adds that only add to a running total, so that two roundings do no harm."""
    origins: dict[Expr, nodes.Variable] = {}
    sums: dict[Expr, nodes.Variable] = {}
    found = set()
    for statement in nodes.walk(body):
        match statement:
            case nodes.Read(result, variable):
                origins[result] = variable
            case nodes.Let(result, "fma", (_, _, addend)) if addend in origins:
                sums[result] = origins[addend]
            case nodes.Assign(variable, value) if sums.get(value) is variable:
                found.add(value)
    return found


def _barriers(kernel: Kernel) -> tuple[str, ...]:
    """Ordering storage costs more, and matters only if what can change is touched before one."""
    parts = [list(nodes.walk((statement,))) for statement in kernel.body]
    while parts and nodes.Barrier() not in parts[-1]:
        parts.pop()
    accesses = (nodes.Load, nodes.Store, nodes.Atomic)
    touched = {x.buffer.access for part in parts for x in part if isinstance(x, accesses)}
    if touched & {Access.WRITE, Access.UPDATE}:
        return "storageBarrier();", "workgroupBarrier();"
    return ("workgroupBarrier();",)
