"""Checks a kernel before anything runs or emits it, since LLVM aborts on what it cannot take."""

from __future__ import annotations

from trivet.errors import ModelError
from trivet.ir import dims, dtypes
from trivet.ir.dims import Dim
from trivet.kir import nodes, semantics
from trivet.kir.limits import Limits
from trivet.kir.nodes import Access, Buffer, Expr, Kernel, Type
from trivet.kir.printer import format_statement

_INDEX, _CONDITION = Type(dtypes.i64), Type(dtypes.boolean)


class _Problem(Exception):
    pass


def validate(kernel: Kernel, limits: Limits | None = None, *, system: bool = False) -> None:
    """Raises `ModelError` for a type mismatch, a use out of scope or a forbidden access."""
    buffers = (*kernel.buffers, *kernel.shared, *kernel.locals)
    checker = _Checker({*kernel.scalars}, system)
    try:
        for size in (kernel.grid, *(buffer.length for buffer in buffers)):
            checker.index(size)
        for buffer in buffers:
            _expect(buffer.dtype in semantics.ANY, f"{buffer.name} cannot hold {buffer.dtype}")
        checker.block(kernel.body, kernel.workgroup, kernel.lane, *buffers)
    except _Problem as problem:
        where = f" at `{format_statement(checker.statement)[0]}`" if checker.statement else ""
        raise ModelError(f"kernel '{kernel.name}' is invalid{where}: {problem}") from None


class _Checker:
    def __init__(self, visible: set[object], system: bool) -> None:
        self._visible, self._system = visible, system
        self.statement: nodes.Statement | None = None

    def block(self, block: nodes.Block, *given: object) -> None:
        added = [*given]
        self._visible.update(given)
        for statement in block:
            self.statement = statement
            defined = self._check(statement)
            if defined is not None:
                _expect(defined not in self._visible, f"{defined} is defined twice")
                self._visible.add(defined)
                added.append(defined)
        self._visible.difference_update(added)

    def index(self, index: Dim) -> None:
        self._use(*dims.symbols(index))

    def _use(self, *things: object) -> None:
        for thing in things:
            if thing not in self._visible and getattr(thing, "literal", None) is None:
                raise _Problem(f"{getattr(thing, 'name', thing)} is not defined here")

    def _typed(self, value: Expr, expected: Type) -> None:
        self._use(value)
        if value.type != expected:
            raise _Problem(f"{value} is {value.type}, but must be {expected}")

    def _check(self, statement: nodes.Statement) -> object:
        """Checks one statement, and gives what it defines."""
        for index in nodes.indices(statement):
            self.index(index)
        match statement:
            case nodes.Let(result, op, operands):
                self._arithmetic(result, op, operands)
            case nodes.Shuffle(_, left, right, picks):
                self._use(left)
                self._typed(right, left.type)
                _expect(all(0 <= p < 2 * left.width for p in picks), "a pick is out of range")
            case nodes.Bind(symbol, value):
                self._typed(value, _INDEX)
                return symbol
            case nodes.Load(result, buffer, where, mask):
                self._access(buffer, where, result.width, mask)
                _expect(buffer.access is not Access.WRITE, f"{buffer.name} is write-only")
            case nodes.Store(buffer, where, value, mask):
                self._access(buffer, where, value.width, mask)
                self._typed(value, Type(buffer.dtype, value.width))
                _expect(buffer.access is not Access.READ, f"{buffer.name} is read-only")
            case nodes.Prefetch(buffer, _, _):
                self._use(buffer)
            case nodes.Assign(variable, value):
                self._typed(value, variable.type)
                return None if variable in self._visible else variable
            case nodes.Read(_, variable):
                self._use(variable)
            case nodes.Loop(counter, _, _, body):
                self.block(body, counter)
            case nodes.While(running, body):
                self._use(running)
                _expect(running.type == _CONDITION, "a loop's condition must be one bool")
                self.block(body)
            case nodes.If(condition, then, otherwise):
                self._typed(condition, _CONDITION)
                self.block(then)
                self.block(otherwise)
            case nodes.Fail(_, found):
                self._typed(found, _INDEX)
            case nodes.System(_, name, operands):
                self._use(*operands)
                _expect(self._system, f"only a target's runtime may use '{name}'")
        return getattr(statement, "result", None)

    def _arithmetic(self, result: Expr, op: str, operands: tuple[Expr, ...]) -> None:
        self._use(*operands)
        _expect(result.dtype in semantics.ANY, f"kernels do not compute in {result.dtype}")
        first = operands[0]
        if op in ("select", "any"):
            self._typed(first, Type(dtypes.boolean, first.width if op == "any" else result.width))
            for choice in operands[1:]:
                self._typed(choice, result.type)
        elif op == "bitcast":
            fits = first.dtype.bits * first.width == result.dtype.bits * result.width
            _expect(fits and dtypes.boolean not in (first.dtype, result.dtype), "sizes differ")
        elif op != "cast":
            rule = semantics.OPS[op]
            if len(operands) != rule.arity or first.dtype not in rule.accepts:
                raise _Problem(f"{op} takes {rule.arity} of {dtypes.names(rule.accepts)}")
            for operand in operands[1:]:
                self._typed(operand, first.type)

    def _access(self, buffer: Buffer, where: Dim | Expr, width: int, mask: Expr | None) -> None:
        self._use(buffer)
        if isinstance(where, Expr):
            self._typed(where, Type(dtypes.i64, width))
        if mask is not None:
            _expect(width > 1, "only a vector takes a mask: use `when` for a scalar")
            self._typed(mask, Type(dtypes.boolean, width))


def _expect(condition: bool, problem: str) -> None:
    if not condition:
        raise _Problem(problem)
