"""LLVM for the dot products of packed integers: one instruction where the machine has it."""

from __future__ import annotations

from trivet.ir import dtypes
from trivet.kir.nodes import Type
from trivet.kir.semantics import DOTS
from trivet.plan.providers import Isa
from trivet.targets.llvm.dots import opened, spelled_out
from trivet.targets.llvm.writer import Writer, literal, type_name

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
    left, right = opened(w, type, rule.left, a), opened(w, type, rule.right, b)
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
        sums = spelled_out(w, op, type, left, right)
    return w.value(f"add {words} {total}, {sums}")
