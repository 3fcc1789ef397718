"""LLVM for the dot products of packed integers, in instructions that every machine has."""

from __future__ import annotations

from trivet.ir.dtypes import DType
from trivet.kir.nodes import Type
from trivet.kir.semantics import DOTS
from trivet.targets.llvm.writer import Writer, type_name

_Argument = tuple[str, str]


def plain_dot(w: Writer, op: str, type: Type, operands: list[str]) -> str:
    rule, (a, b, total) = DOTS[op], operands
    sums = spelled_out(w, op, type, opened(w, type, rule.left, a), opened(w, type, rule.right, b))
    return w.value(f"add {type_name(type)} {total}, {sums}")


def opened(w: Writer, type: Type, dtype: DType, words: str) -> _Argument:
    name = f"<{type.width * 4 // dtype.size} x i{dtype.bits}>"
    return name, w.value(f"bitcast {type_name(type)} {words} to {name}")


def spelled_out(w: Writer, op: str, type: Type, left: _Argument, right: _Argument) -> str:
    rule = DOTS[op]
    count = type.width * 4 // rule.left.size
    wide = f"<{count} x i32>"
    a, b = (
        w.value(f"{'sext' if dtype.is_signed else 'zext'} {name} {value} to {wide}")
        for dtype, (name, value) in ((rule.left, left), (rule.right, right))
    )
    sums, saturates = w.value(f"mul {wide} {a}, {b}"), rule.saturates
    while count > type.width:
        count //= 2
        picks = (", ".join(f"i32 {2 * n + odd}" for n in range(count)) for odd in (0, 1))
        a, b = (
            w.value(f"shufflevector {wide} {sums}, {wide} poison, <{count} x i32> <{chosen}>")
            for chosen in picks
        )
        wide = f"<{count} x i32>"
        sums = w.value(f"add {wide} {a}, {b}")
        for bound, edge in (("smax", -(2**15)), ("smin", 2**15 - 1)) if saturates else ():
            sums = w.call(wide, f"{bound}.v{count}i32", (wide, sums), (wide, f"splat (i32 {edge})"))
        saturates = False
    return w.value(f"bitcast {wide} {sums} to {type_name(type)}")
