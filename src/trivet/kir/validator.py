"""Checks a kernel before anything runs or emits it, since LLVM aborts on what it cannot take."""

from __future__ import annotations

from trivet.ir import dims, dtypes
from trivet.ir.dims import Dim
from trivet.kir import flow, nodes, semantics
from trivet.kir.faults import cited, refusal
from trivet.kir.limits import Limits, check_limits
from trivet.kir.nodes import Access, Buffer, Expr, Kernel, Statement, Type
from trivet.kir.uniformity import Divergence

_INDEX, _CONDITION = Type(dtypes.i64), Type(dtypes.boolean)
_SUPPORTED = f"use one of {dtypes.names(semantics.ANY)}"
_UPDATE = "declare it with the access 'update', or use another buffer"


class _Problem(Exception):
    """Its arguments are what is wrong, and the fix."""


def validate(kernel: Kernel, limits: Limits | None = None, *, system: bool = False) -> None:
    """Raises `KernelError` for a type mismatch, a use out of scope, a forbidden access, a barrier
    that only some lanes may reach, or a size past the limits.
    """
    checker = _Checker({*kernel.scalars}, system)
    try:
        checker.kernel(kernel)
    except _Problem as problem:
        at_fault = [checker.statement] if checker.statement else []
        raise refusal(kernel, *problem.args, *at_fault) from None
    if kernel.lanes > 1 and flow.has_barrier(kernel.body):
        _check_barriers(kernel)
    if limits is not None:
        check_limits(kernel, limits)


def _check_barriers(kernel: Kernel) -> None:
    """The outermost loop or condition on which the lanes may disagree is the one to blame."""
    divergence = Divergence(kernel)
    for control in nodes.walk(kernel.body):
        if nodes.blocks(control) and (origin := divergence.origin(control)):
            for barrier in nodes.walk((control,)):
                if isinstance(barrier, nodes.Barrier):
                    cause, fix = _blame(origin, control, kernel)
                    problem = (
                        f"the barrier is under divergent control, since only some lanes may reach "
                        f"it: {cited(control, kernel.body)} depends on {cause}"
                    )
                    raise refusal(kernel, problem, fix, barrier, control, origin)


def _blame(origin: Statement, control: Statement, kernel: Kernel) -> tuple[str, str]:
    """Why lanes may disagree, and the fix."""
    fix = "move the barrier out of the condition"
    if not isinstance(control, nodes.If):
        fix = "give all lanes the same turns, and put the work of each under a condition"
    source = cited(origin, kernel.body)
    if isinstance(origin, nodes.Atomic):
        return f"the result of {source}", fix
    if kernel.lane in dims.symbols(*nodes.indices(origin)):
        return "the lane's number" + ("" if origin is control else f", through {source}"), fix
    cause = f"{source}, a load from memory that the kernel can change"
    return cause, f"{fix}, or load from a read-only buffer"


class _Checker:
    def __init__(self, visible: set[object], system: bool) -> None:
        self._visible, self._system = visible, system
        self.statement: Statement | None = None

    def kernel(self, kernel: Kernel) -> None:
        if kernel.lanes < 1:
            raise _Problem(f"it has {kernel.lanes} lanes", "give it at least 1")
        self._index(kernel.grid)
        buffers = (*kernel.buffers, *kernel.shared, *kernel.locals)
        for buffer in buffers:
            self._index(buffer.length)
            if buffer.dtype not in semantics.ANY:
                raise _Problem(f"{buffer.name} cannot hold {buffer.dtype}", _SUPPORTED)
            if isinstance(buffer.length, int):
                if buffer.length < 0:
                    raise _Problem(f"{buffer.name} has {buffer.length} elements", "give it some")
            elif buffer.access is Access.SHARED:
                raise _Problem(
                    f"{buffer.name} is shared, and its length varies", "give it a number"
                )
        self._block(kernel.body, kernel.workgroup, kernel.lane, *buffers)

    def _block(self, block: nodes.Block, *given: object) -> None:
        added = [*given]
        self._visible.update(given)
        for statement in block:
            self.statement = statement
            defined = self._check(statement)
            if defined is not None:
                if defined in self._visible:
                    raise _Problem(f"{defined} is defined twice", "use a variable")
                self._visible.add(defined)
                added.append(defined)
        self._visible.difference_update(added)

    def _index(self, index: Dim) -> None:
        self._use(*dims.symbols(index))

    def _use(self, *things: object) -> None:
        for thing in things:
            if thing not in self._visible and getattr(thing, "literal", None) is None:
                raise _Problem(
                    f"{getattr(thing, 'name', thing)} is not defined here",
                    "to take a value out of a block, assign it to a variable that is made before",
                )

    def _typed(self, value: Expr, expected: Type) -> None:
        self._use(value)
        if value.type != expected:
            fix = f"cast it to {expected.dtype}"
            if value.width != expected.width:
                fix = f"give it a width of {expected.width}"
            raise _Problem(f"{value} is {value.type}, but must be {expected}", fix)

    def _check(self, statement: Statement) -> object:
        """Checks one statement, and gives what it defines."""
        for index in nodes.indices(statement):
            self._index(index)
        match statement:
            case nodes.Let(result, op, operands):
                self._arithmetic(result, op, operands)
            case nodes.Shuffle(_, left, right, picks):
                self._use(left)
                self._typed(right, left.type)
                if not all(0 <= pick < 2 * left.width for pick in picks):
                    raise _Problem("a pick is out of range", f"keep each below {2 * left.width}")
            case nodes.Bind(symbol, value):
                self._typed(value, _INDEX)
                return symbol
            case nodes.Load(result, buffer, where, mask):
                self._access(buffer, where, result.width, mask)
                if buffer.access is Access.WRITE:
                    raise _Problem(f"{buffer.name} is write-only", _UPDATE)
            case nodes.Store(buffer, where, value, mask):
                self._access(buffer, where, value.width, mask)
                self._typed(value, Type(buffer.dtype, value.width))
                if buffer.access is Access.READ:
                    raise _Problem(f"{buffer.name} is read-only", _UPDATE)
            case nodes.Prefetch(buffer, _, _):
                self._use(buffer)
            case nodes.Assign(variable, value):
                self._typed(value, variable.type)
                return None if variable in self._visible else variable
            case nodes.Read(_, variable):
                self._use(variable)
            case nodes.Loop(counter, _, _, body):
                self._block(body, counter)
            case nodes.While(running, body):
                self._use(running)
                if running.type != _CONDITION:
                    raise _Problem("a loop's condition must be one bool", "use a comparison")
                self._block(body)
            case nodes.If(condition, then, otherwise):
                self._typed(condition, _CONDITION)
                self._block(then)
                self._block(otherwise)
            case nodes.Fail(_, found):
                self._typed(found, _INDEX)
            case nodes.Atomic(_, op, buffer, _, value):
                self._atomic(op, buffer, value)
            case nodes.System(_, name, operands):
                self._use(*operands)
                if not self._system:
                    raise _Problem(f"only a target's runtime may use '{name}'", "leave it out")
        return getattr(statement, "result", None)

    def _arithmetic(self, result: Expr, op: str, operands: tuple[Expr, ...]) -> None:
        self._use(*operands)
        first = operands[0]
        if result.dtype not in semantics.ANY:
            raise _Problem(f"kernels do not compute in {result.dtype}", _SUPPORTED)
        if op in ("select", "any"):
            self._typed(first, Type(dtypes.boolean, first.width if op == "any" else result.width))
            for choice in operands[1:]:
                self._typed(choice, result.type)
        elif op == "widen_half":
            self._typed(first, Type(dtypes.u16, result.width))
        elif op == "bitcast":
            fits = first.dtype.bits * first.width == result.dtype.bits * result.width
            if not fits or dtypes.boolean in (first.dtype, result.dtype):
                raise _Problem("sizes differ", "use a number of the same size, or a cast")
        elif op != "cast":
            rule = semantics.OPS[op]
            if len(operands) != rule.arity or first.dtype not in rule.accepts:
                problem = f"{op} takes {rule.arity} of {dtypes.names(rule.accepts)}"
                raise _Problem(problem, "give it so many, cast to one of those")
            for operand in operands[1:]:
                self._typed(operand, first.type)

    def _access(self, buffer: Buffer, where: Dim | Expr, width: int, mask: Expr | None) -> None:
        self._use(buffer)
        if isinstance(where, Expr):
            self._typed(where, Type(dtypes.i64, width))
        if mask is not None:
            if width == 1:
                raise _Problem("only a vector takes a mask", "use `when` for a scalar")
            self._typed(mask, Type(dtypes.boolean, width))

    def _atomic(self, op: str, buffer: Buffer, value: Expr) -> None:
        self._use(buffer)
        if op not in nodes.ATOMICS:
            raise _Problem(f"there is no atomic '{op}'", f"use one of {', '.join(nodes.ATOMICS)}")
        if buffer.access is Access.LOCAL:
            raise _Problem(f"{buffer.name} is one lane's own", "load and store it, or share it")
        if buffer.access in (Access.READ, Access.WRITE):
            raise _Problem(f"{buffer.name} is {buffer.access.value}-only", _UPDATE)
        if buffer.dtype not in (dtypes.i32, dtypes.u32):
            problem = f"an atomic takes i32 or u32, and {buffer.name} holds {buffer.dtype}"
            raise _Problem(problem, "use one of those, or add in a fixed order in shared memory")
        self._typed(value, Type(buffer.dtype))
