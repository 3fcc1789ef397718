"""LLVM for the dot products of packed integers: one instruction where the machine has it."""

from __future__ import annotations

from trivet.ir import dtypes
from trivet.ir.dtypes import DType
from trivet.kir.nodes import Type
from trivet.kir.semantics import DOTS
from trivet.plan.providers import Isa
from trivet.targets.cpu.llvm.writer import Writer, literal, type_name

_Argument = tuple[str, str]
_X86_PAIRS = {  # by the words in a vector: the feature, and the intrinsics for bytes and for halves
    8: ("avx2", "x86.avx2.pmadd.ub.sw", "x86.avx2.pmadd.wd"),
    16: ("avx512bw", "x86.avx512.pmaddubs.w.512", "x86.avx512.pmaddw.d.512"),
}
_FUSED = {
    ("dot_u8", 8, "avxvnni"): "x86.avx512.vpdpbusd.256",
    ("dot_u8", 8, "avx512vnni"): "x86.avx512.vpdpbusd.256",
    ("dot_u8", 16, "avx512vnni"): "x86.avx512.vpdpbusd.512",
    ("dot_i8", 4, "dotprod"): "aarch64.neon.sdot.v4i32.v16i8",
}


def dot(w: Writer, isa: Isa, op: str, type: Type, operands: list[str]) -> str:
    rule, words, (a, b, total) = DOTS[op], type_name(type), operands
    left, right = _opened(w, type, rule.left, a), _opened(w, type, rule.right, b)
    for feature in isa.features:
        if intrinsic := _FUSED.get((op, type.width, feature)):
            return w.call(words, intrinsic, (words, total), left, right)
    feature, of_bytes, of_halves = _X86_PAIRS.get(type.width, ("", "", ""))
    if feature in isa.features and op == "dot_i16":
        sums = w.call(words, of_halves, left, right)
    elif feature in isa.features and op == "dot_u8_saturating":
        halves = Type(dtypes.i16, 2 * type.width)
        pairs = type_name(halves), w.call(type_name(halves), of_bytes, left, right)
        sums = w.call(words, of_halves, pairs, (type_name(halves), literal(halves, 1)))
    else:
        sums = _spelled_out(w, op, type, left, right)
    return w.value(f"add {words} {total}, {sums}")


def _opened(w: Writer, type: Type, dtype: DType, words: str) -> _Argument:
    name = f"<{type.width * 4 // dtype.size} x i{dtype.bits}>"
    return name, w.value(f"bitcast {type_name(type)} {words} to {name}")


def _spelled_out(w: Writer, op: str, type: Type, left: _Argument, right: _Argument) -> str:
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
