"""Writes kernels as LLVM functions, already in SSA form, so that no LLVM pass has to run.

A kernel becomes `i64 name(ptr arguments, i64 workgroup, ptr scratch, ptr found)`. The arguments
are its buffers' addresses, its scalars and its invariants. It gives 0, or 1 plus the number of a
check that failed, with the culprit in `found`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from trivet.ir import dims, dtypes
from trivet.ir.dims import Dim, Operation, Symbol
from trivet.kir import nodes, softfloat
from trivet.kir.builder import KernelBuilder
from trivet.kir.nodes import Buffer, Expr, Kernel, Type, Variable
from trivet.kir.semantics import DOTS
from trivet.plan.providers import Isa
from trivet.targets.cpu.llvm.arithmetic import arithmetic
from trivet.targets.cpu.llvm.dots import dot
from trivet.targets.cpu.llvm.inductions import Inductions
from trivet.targets.cpu.llvm.system import system
from trivet.targets.cpu.llvm.writer import Writer, literal, suffix, type_name

_TUNING = {"avx512f": "skylake-avx512", "avx2": "skylake"}
_HOT = ', !prof !{!"branch_weights", i32 1000, i32 1}'
"""Says that a loop turns often, so that the register allocator spills outside it."""
_Way = tuple[dict[Variable, str], str]
"""One of the two ways into a block: the variables' values on it, and the label that it leaves."""


def emit(kernels: Sequence[Kernel], isa: Isa, *, plain: bool = False) -> str:
    """A module's text. `plain` functions take their scalars directly, and nothing else."""
    shared: dict[str, str] = {}
    functions = [_Function(Writer(shared), isa).text(kernel, plain) for kernel in kernels]
    tuning = next((cpu for has, cpu in _TUNING.items() if has in isa.features), "generic")
    attributes = (
        f'attributes #0 = {{ nounwind "no-builtins" "no-jump-tables"="true" "tune-cpu"="{tuning}" '
        f'"prefer-vector-width"="512" "min-legal-vector-width"="512" }}'
    )
    return "\n".join([*functions, *shared.values(), attributes, ""])


class _Function:
    def __init__(self, writer: Writer, isa: Isa) -> None:
        self._w, self._isa = writer, isa
        self._soft = softfloat.REPLACEMENTS if isa.features.isdisjoint({"fma", "neon"}) else {}
        self._values: dict[Expr | Buffer, str] = {}
        self._variables: dict[Variable, str] = {}
        self._inductions: Inductions | None = None

    def text(self, kernel: Kernel, plain: bool) -> str:
        w = self._w
        if plain:
            for scalar in kernel.scalars:
                w.define(scalar, w.name())
            parameters = ", ".join(f"i64 {w.index(scalar)}" for scalar in kernel.scalars)
        else:
            parameters = "ptr %arguments, i64 %workgroup, ptr %scratch, ptr %found"
            self._unpack(kernel)
        self._block(kernel.body)
        return w.definition(f"hidden i64 @{kernel.name}({parameters})", "i64 0")

    def _unpack(self, kernel: Kernel) -> None:
        w = self._w
        w.define(kernel.workgroup, "%workgroup")
        arguments: list[Buffer | Symbol | Operation] = [*kernel.buffers, *kernel.scalars]
        arguments += kernel.invariants
        for position, item in enumerate(arguments):
            slot = w.value(f"getelementptr i64, ptr %arguments, i64 {position}")
            if isinstance(item, Buffer):
                self._values[item] = w.value(f"load ptr, ptr {slot}")
            else:
                w.define(item, w.value(f"load i64, ptr {slot}"))
        for local, offset in zip(kernel.locals, kernel.local_layout()[0], strict=True):
            self._values[local] = w.value(f"getelementptr i8, ptr %scratch, i64 {w.index(offset)}")

    def _get(self, value: Expr) -> str:
        if value.literal is not None and value not in self._values:
            self._values[value] = literal(value.type, value.literal)
        return self._values[value]

    def _block(self, block: nodes.Block) -> None:
        for statement in block:
            self._statement(statement)

    def _statement(self, statement: nodes.Statement) -> None:
        w, values = self._w, self._values
        match statement:
            case nodes.Assign(variable, value):
                self._variables[variable] = self._get(value)
            case nodes.Read(result, variable):
                values[result] = self._variables[variable]
            case nodes.Let(result, op, operands) if op in self._soft:
                values[result] = self._in_software(op, operands)
            case nodes.Let(result, op, operands) if op in DOTS:
                values[result] = dot(w, self._isa, op, result.type, list(map(self._get, operands)))
            case nodes.Let(result, op, operands):
                given = list(map(self._get, operands))
                values[result] = arithmetic(w, op, operands[-1].type, result.type, given)
            case nodes.Shuffle(result, left, right, picks):
                values[result] = self._shuffle(left, right, picks)
            case nodes.Evaluate(result, index):
                values[result] = w.index(index)
            case nodes.Bind(symbol, value):
                w.define(symbol, self._get(value))
            case nodes.Load(result, buffer, where, mask):
                values[result] = self._load(buffer, where, result.width, mask)
            case nodes.Store(buffer, where, value, mask):
                self._store(buffer, where, value, mask)
            case nodes.Prefetch(buffer, index, soon):
                hints = [("i32", number) for number in ("0", "3" if soon else "2", "1")]
                w.call("void", "prefetch.p0", ("ptr", self._address(buffer, index)), *hints)
            case nodes.Loop() | nodes.While():
                self._repeat(statement)
            case nodes.If():
                self._branch(statement)
            case nodes.Fail(check, found):
                w.do(f"store i64 {self._get(found)}, ptr %found")
                system(w, self._isa, "return", [str(check + 1)])
            case nodes.System(result, name, operands):
                values[result] = system(w, self._isa, name, list(map(self._get, operands)))

    def _in_software(self, op: str, operands: Sequence[Expr]) -> str:
        """Calls a function, one for each op and type, that does what the machine cannot."""
        type, w = operands[0].type, self._w
        name, spelled = f"@soft_{op}_{suffix(type)}", type_name(type)
        if name not in w.globals:
            k, function = KernelBuilder(op), _Function(Writer(w.globals), self._isa)
            parameters = {k.fresh(type): f"%x{n}" for n in range(len(operands))}
            result = self._soft[op](k, *parameters)
            function._values.update(parameters.items())
            function._block(k.statements())
            listed = ", ".join(f"{spelled} {x}" for x in parameters.values())
            head = f"internal {spelled} {name}({listed})"
            w.globals[name] = function._w.definition(head, f"{spelled} {function._get(result)}")
        given = ", ".join(f"{spelled} {self._get(x)}" for x in operands)
        return w.value(f"call {spelled} {name}({given})")

    def _shuffle(self, left: Expr, right: Expr, picks: tuple[int, ...]) -> str:
        w, width, sides = self._w, left.width, [self._get(left), self._get(right)]
        if len(picks) == 1:
            side, position = divmod(picks[0], width)
            vector = f"{type_name(left.type)} {sides[side]}"
            return (
                sides[side] if width == 1 else w.value(f"extractelement {vector}, i32 {position}")
            )
        order = Type(dtypes.i32, len(picks))
        vector = type_name(left.type if width > 1 else Type(left.dtype, order.width))
        if width == 1:  # LLVM is slow over vectors of one element, so these are of the full width
            insert = f"insertelement {vector} poison, {type_name(left.type)}"
            sides = [w.shared(f"{insert} {x}, i32 0") for x in sides]
            picks = tuple(pick * order.width for pick in picks)
        chosen = f"{type_name(order)} {literal(order, picks) if any(picks) else 'zeroinitializer'}"
        return w.value(f"shufflevector {vector} {sides[0]}, {vector} {sides[1]}, {chosen}")

    # Memory

    def _address(self, buffer: Buffer, where: Dim | Expr) -> str:
        w, address = self._w, self._values[buffer]
        advance = f"getelementptr {type_name(_in_memory(buffer, 1))}, ptr"
        if isinstance(where, Expr):
            return w.value(f"{advance} {address}, {type_name(where.type)} {self._get(where)}")
        if self._inductions:
            address, where = self._inductions.follow(address, buffer, where)
        displacement = dims.constant_term(where)
        for part in (where - displacement, displacement):
            if part != 0:
                address = w.shared(f"{advance} {address}, i64 {w.index(part)}")
        return address

    def _masked(
        self, buffer: Buffer, where: Dim | Expr, width: int, mask: Expr | None
    ) -> tuple[str, tuple[str, str], tuple[str, str]]:
        """The end of a masked intrinsic's name, its address argument and its mask argument."""
        flags, scattered = Type(dtypes.boolean, width), isinstance(where, Expr)
        pointer = f"{f'<{width} x ptr>' if scattered else 'ptr'} align {buffer.dtype.size}"
        ending = f"{suffix(_in_memory(buffer, width))}.{f'v{width}' if scattered else ''}p0"
        chosen = literal(flags, True) if mask is None else self._get(mask)
        return ending, (pointer, self._address(buffer, where)), (type_name(flags), chosen)

    def _load(self, buffer: Buffer, where: Dim | Expr, width: int, mask: Expr | None) -> str:
        w, held = self._w, _in_memory(buffer, width)
        name = type_name(held)
        if width == 1 or (mask is None and not isinstance(where, Expr)):
            address = self._address(buffer, where)
            loaded = w.value(f"load {name}, ptr {address}, align {buffer.dtype.size}")
        else:
            ending, *arguments = self._masked(buffer, where, width, mask)
            kind = "gather" if isinstance(where, Expr) else "load"
            loaded = w.call(name, f"masked.{kind}.{ending}", *arguments, (name, "zeroinitializer"))
        if held.dtype is buffer.dtype:
            return loaded
        return arithmetic(w, "cast", held, Type(buffer.dtype, width), [loaded])

    def _store(self, buffer: Buffer, where: Dim | Expr, value: Expr, mask: Expr | None) -> None:
        w, held, stored = self._w, _in_memory(buffer, value.width), self._get(value)
        name = type_name(held)
        if held.dtype is not buffer.dtype:
            stored = arithmetic(w, "cast", value.type, held, [stored])
        if value.width == 1 or (mask is None and not isinstance(where, Expr)):
            address = self._address(buffer, where)
            w.do(f"store {name} {stored}, ptr {address}, align {buffer.dtype.size}")
        else:
            ending, *arguments = self._masked(buffer, where, value.width, mask)
            kind = "scatter" if isinstance(where, Expr) else "store"
            w.call("void", f"masked.{kind}.{ending}", (name, stored), *arguments)

    # Control

    def _repeat(self, loop: nodes.Loop | nodes.While) -> None:
        w, outside, before = self._w, self._w.label, dict(self._variables)
        head, end, entered = w.name("loop"), w.name("end"), self._entered(loop)
        assigned = (s.variable for s in nodes.walk(loop.body) if isinstance(s, nodes.Assign))
        carried = {variable: w.name() for variable in assigned if variable in before}
        self._variables.update(carried)
        with w.scope(head, repeats=True) as lines:
            if isinstance(loop, nodes.Loop):
                self._inductions = inductions = Inductions(w, loop)
                self._block(loop.body)
                again, opening = inductions.advance(), inductions.head(outside, w.label)
            else:
                self._block(loop.body)
                again, opening = self._variables[loop.running], []
            hot = _HOT if self._inductions and self._inductions.innermost else ""
            w.do(f"br i1 {again}, label %{head}, label %{end}{hot}")
        self._inductions = None
        ways = [(before, outside), (self._variables, w.label)]
        w.do(f"br i1 {entered}, label %{head}, label %{end}" if entered else f"br label %{head}")
        w.begin(head)
        for line in [f"{name} = {_phi(v, ways)}" for v, name in carried.items()] + opening:
            w.do(line)
        w.lines.extend(lines)
        self._join(end, before, ways if entered else ways[1:])

    def _entered(self, loop: nodes.Loop | nodes.While) -> str | None:
        """The condition for a first turn, unless there always is one."""
        if isinstance(loop, nodes.While):
            return self._variables[loop.running]
        if isinstance(turns := loop.stop - loop.start, int) and turns > 0:
            return None
        start, stop = self._w.index(loop.start), self._w.index(loop.stop)
        return self._w.value(f"icmp slt i64 {start}, {stop}")

    def _branch(self, branch: nodes.If) -> None:
        w, before, end = self._w, self._variables, self._w.name("end")
        labels, ways, texts = (w.name("then"), w.name("else")), [], []
        for label, block in zip(labels, (branch.then, branch.otherwise), strict=True):
            self._variables = dict(before)
            with w.scope(label, repeats=False) as lines:
                self._block(block)
            ways.append((self._variables, w.label))
            texts += [f"{label}:", *lines, f"  br label %{end}"]
        w.do(f"br i1 {self._get(branch.condition)}, label %{labels[0]}, label %{labels[1]}")
        w.lines.extend(texts)
        self._join(end, before, ways)

    def _join(self, label: str, variables: Iterable[Variable], ways: list[_Way]) -> None:
        self._w.begin(label)
        first, last = ways[0][0], ways[-1][0]
        self._variables = {
            v: first[v] if first[v] == last[v] else self._w.value(_phi(v, ways)) for v in variables
        }


def _phi(variable: Variable, ways: list[_Way]) -> str:
    sources = ", ".join([f"[{values[variable]}, %{label}]" for values, label in ways])
    return f"phi {type_name(variable.type)} {sources}"


def _in_memory(buffer: Buffer, width: int) -> Type:
    return Type(dtypes.u8 if buffer.dtype is dtypes.boolean else buffer.dtype, width)
