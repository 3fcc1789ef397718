"""Writes a kernel as text for people."""

from __future__ import annotations

from trivet.kir import nodes
from trivet.kir.nodes import Expr, Kernel


def format_kernel(kernel: Kernel) -> str:
    lines = [f"kernel {kernel.name}({', '.join(map(str, kernel.scalars))}):"]
    for buffer in (*kernel.buffers, *kernel.shared, *kernel.locals):
        lines.append(f"  {buffer.access.value} {buffer.name}: {buffer.dtype}[{buffer.length}]")
    lanes = f", {kernel.lane} in lanes({kernel.lanes})" if kernel.lanes > 1 else ""
    lines.append(f"  for {kernel.workgroup} in grid({kernel.grid}){lanes}:")
    return "\n".join(lines + [f"  {line}" for line in _indented(kernel.body)])


def format_statement(statement: nodes.Statement) -> list[str]:
    match statement:
        case nodes.Let(result, op, operands) | nodes.System(result, op, operands):
            return [f"{result}: {result.type} = {op}({', '.join(map(str, operands))})"]
        case nodes.Shuffle(result, left, right, picks):
            if left.width == 1 and not any(picks):
                return [f"{result}: {result.type} = broadcast({left})"]
            return [f"{result}: {result.type} = shuffle({left}, {right}, {list(picks)})"]
        case nodes.Evaluate(result, index):
            return [f"{result}: {result.type} = {index}"]
        case nodes.Bind(symbol, value):
            return [f"{symbol} = index({value})"]
        case nodes.Load(result, buffer, where, mask):
            return [f"{result}: {result.type} = {buffer.name}[{where}]{_masked(mask)}"]
        case nodes.Store(buffer, where, value, mask):
            return [f"{buffer.name}[{where}] = {value}{_masked(mask)}"]
        case nodes.Atomic(result, op, buffer, index, value):
            return [f"{result}: {result.type} = atomic_{op}({buffer.name}[{index}], {value})"]
        case nodes.Barrier():
            return ["barrier"]
        case nodes.Region(path):
            return [f"# in {'/'.join(path)!r}" if path else "# in no region"]
        case nodes.Prefetch(buffer, index, soon):
            return [f"prefetch {buffer.name}[{index}]{' soon' if soon else ''}"]
        case nodes.Assign(variable, value):
            return [f"{variable.name} := {value}"]
        case nodes.Read(result, variable):
            return [f"{result}: {result.type} = {variable.name}"]
        case nodes.Loop(counter, start, stop, body):
            return [f"for {counter} in range({start}, {stop}):", *_indented(body)]
        case nodes.While(running, body):
            return [f"while {running.name}:", *_indented(body)]
        case nodes.If(condition, then, otherwise):
            rest = ["else:", *_indented(otherwise)] if otherwise else []
            return [f"if {condition}:", *_indented(then), *rest]
        case nodes.Fail(check, found):
            return [f"fail check {check} with {found}"]


def _indented(block: nodes.Block) -> list[str]:
    return [f"  {line}" for statement in block for line in format_statement(statement)]


def _masked(mask: Expr | None) -> str:
    return "" if mask is None else f" where {mask}"
