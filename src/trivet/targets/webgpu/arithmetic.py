"""The ops of `kir.semantics` as WGSL functions, of which a shader holds those that it calls.

WGSL lets a compiler reassociate floats, and assume that none is NaN, infinite or -0. So each result
passes through `keep`, which adds to its bits a zero that the compiler cannot see, and NaN is found
by its bits. Small integers are held in 32 bits. Those of 64 are pairs of words, low first, as
DirectX has no others.
"""

from __future__ import annotations

import re
from string import Template
from typing import Any

import numpy as np

from trivet.ir import dtypes
from trivet.ir.dtypes import DType
from trivet.kir import semantics
from trivet.kir.elementary.floats import layout_of
from trivet.targets.webgpu.dialect import Dialect

PAIR = "vec2<u32>"

# Each body takes a, b and c of the type $T. `op_$D` is another op on the same dtype.
_ANY = {
    "min": "return select(a, b, lt_$D(b, a));",
    "max": "return select(a, b, lt_$D(a, b));",
    "eq": "return a == b;",
    "ne": "return !eq_$D(a, b);",
    "lt": "return a < b;",
    "le": "return !lt_$D(b, a);",
    "and": "return a & b;",
    "or": "return a | b;",
}
_BOOL = _ANY | {"xor": "return a != b;", "not": "return !a;", "lt": "return !a & b;"}
_WORD = _ANY | {
    "add": "return $wrap(a + b);",
    "sub": "return $wrap(a - b);",
    "mul": "return $wrap(a * b);",
    "neg": "return sub_$D($T(), a);",
    "abs": "return select(a, neg_$D(a), lt_$D(a, $T()));",
    "div": "return select(a / max(b, 1u), 0u, b == 0u);",
    "rem": "return select(sub_$D(a, mul_$D(div_$D(a, b), b)), $T(), eq_$D(b, $T()));",
    "xor": "return a ^ b;",
    "not": "return $wrap(~a);",
    "shl": "return select($T(), $wrap(a << (u32(b) & 31u)), u32(b) < ${bits}u);",
    "shr": "return select(0u, a >> (b & 31u), b < ${bits}u);",
    "clz": "return $T(countLeadingZeros((u32(a) << ${spare}u) | ((1u << ${spare}u) - 1u)));",
    "wrap": "return (a << ${spare}u) >> ${spare}u;",
}
_SIGNED_WORD = _WORD | {
    "div": """let size = i32(div_u32(u32(abs_i32(a)), u32(abs_i32(b))));
        return $wrap(select(size, -size, (a ^ b) < 0));""",
    "shr": "return a >> min(u32(b), 31u);",
}
_PAIR = _WORD | {
    "add": "return vec2(a.x + b.x, a.y + b.y + u32(a.x + b.x < a.x));",
    "sub": "return vec2(a.x - b.x, a.y - b.y - u32(a.x < b.x));",
    "mul": """let low = vec2(a.x, b.x) & vec2(0xffffu);
        let high = vec2(a.x, b.x) >> vec2(16u);
        let first = high.x * low.y + ((low.x * low.y) >> 16u);
        let second = low.x * high.y + (first & 0xffffu);
        let carry = high.x * high.y + (first >> 16u) + (second >> 16u);
        return vec2(a.x * b.x, carry + a.x * b.y + a.y * b.x);""",
    "div": """if (a.y | b.y) == 0u || eq_u64(b, $T()) { return vec2(div_u32(a.x, b.x | b.y), 0u); }
        var rest = a;
        var quotient = $T();
        for (var n = i32(clz_u64(b).x) - i32(clz_u64(a).x); n >= 0; n--) {
          let step = shl_u64(b, vec2(u32(n), 0u));
          let fits = le_u64(step, rest);
          rest = select(rest, sub_u64(rest, step), fits);
          quotient = add_u64(quotient, quotient) | vec2(u32(fits), 0u);
        }
        return quotient;""",
    "eq": "return all(a == b);",
    "lt": "return select($high(a.y) < $high(b.y), a.x < b.x, a.y == b.y);",
    "shl": """let n = b.x & 31u;
        let near = vec2(a.x << n, (a.y << n) | ((a.x >> 1u) >> (31u - n)));
        let far = select(near, vec2(0u, near.x), b.x > 31u);
        return select(far, $T(), (b.x > 63u) | (b.y > 0u));""",
    "shr": """let n = b.x & 31u;
        let near = vec2((a.x >> n) | ((a.y << 1u) << (31u - n)), a.y >> n);
        let far = select(near, vec2(near.y, 0u), b.x > 31u);
        return select(far, $T(), (b.x > 63u) | (b.y > 0u));""",
    "clz": "return vec2(select(clz_u32(a.y), 32u + clz_u32(a.x), a.y == 0u), 0u);",
}
_SIGNED_PAIR = _PAIR | {
    "div": """let size = div_u64(abs_i64(a), abs_i64(b));
        return select(size, neg_i64(size), i32(a.y ^ b.y) < 0);""",
    "shr": "let sign = vec2(u32(i32(a.y) >> 31u));\nreturn shr_u64(a ^ sign, b) ^ sign;",
}
_FLOAT = _ANY | {
    "keep": "return bitcast<$T>(bitcast<$U>(a) + $U(zero));",
    "nan": "return (bitcast<$U>(a) & ~$sign) > $infinity;",
    "finite": "return (bitcast<$U>(a) & ~$sign) < $infinity;",
    "add": "return keep_$D(a + b);",
    "sub": "return keep_$D(a - keep_$D(b));",
    "mul": "return keep_$D(a * b);",
    "div": "return keep_$D(a / keep_$D(b));",
    "fma": "return keep_$D(fma(a, b, c));",
    "neg": "return bitcast<$T>(bitcast<$U>(a) ^ $sign);",
    "abs": "return bitcast<$T>(bitcast<$U>(a) & ~$sign);",
    **{op: f"return keep_$D({op}(a));" for op in ("sqrt", "floor", "ceil", "trunc", "round")},
    "eq": "return (a == b) & !(nan_$D(a) | nan_$D(b));",
    "lt": "return (a < b) & !(nan_$D(a) | nan_$D(b));",
    "le": "return (a <= b) & !(nan_$D(a) | nan_$D(b));",
    "rank": "let bits = bitcast<$U>(a);\nreturn select(bits | $sign, ~bits, bits >= $sign);",
    "min": "return select(a, b, nan_$D(b) | (!nan_$D(a) & (rank_$D(b) < rank_$D(a))));",
    "max": "return select(a, b, nan_$D(b) | (!nan_$D(a) & (rank_$D(a) < rank_$D(b))));",
    "head": "return bitcast<$T>((bitcast<$U>(a) + $half) & ~($half + $half - 1));",
    "mended": "return select(a, b, finite_$D(b) & (b != a));",
}
# Near overflow the halves or their products would be infinite, so it is done at a smaller scale.
_SCALED_FMA = """let size = max_$D(abs_$D(a), abs_$D(b));
    let product = abs_$D(mul_$D(a, b));
    let huge = (product != 0.0) & !finite_$D(mul_$D(max_$D(size, product), 4.0));
    let scale = select($T(1.0), $T(0.25), huge);
    let first = abs_$D(a) == size;
    let larger = mul_$D(select(b, a, first), scale);
    let total = split_$D(larger, select(a, b, first), mul_$D(c, scale));
    let restored = mul_$D(total, select($T(1.0), $T(4.0), huge));
    return select(restored, c, finite_$D(size) & !finite_$D(c));"""
# The product's rounding error, from halves that multiply exactly (Dekker), and the sum's (Knuth).
_SPLIT_FMA = """let product = mul_$D(a, b);
    let high = vec2(head_$D(a), head_$D(b));
    let low = vec2(a, b) - high;
    let first = add_$D(add_$D(high.x * high.y, -product), high.x * low.y);
    let error = add_$D(add_$D(first, low.x * high.y), low.x * low.y);
    let total = add_$D(product, c);
    let part = add_$D(total, -product);
    let lost = add_$D(add_$D(product, -add_$D(total, -part)), add_$D(c, -part));
    return mended_$D(total, add_$D(total, add_$D(lost, error)));"""
_WIDENED_FMA = "return keep_f32(f32(f64(a) * f64(b) + f64(c)));"
# One of Newton's steps, so that a result which can be exact is.
_REFINED = {
    "div": """let near = keep_$D(a / keep_$D(b));
        return mended_$D(near, add_$D(near, fma_$D(-near, b, a) / b));""",
    "sqrt": """let near = keep_$D(sqrt(a));
        return mended_$D(near, add_$D(near, fma_$D(-near, near, a) / (near + near)));""",
}
_SIGNATURES = {
    **{op: (rule.arity, "bool" if rule.compares else "$T") for op, rule in semantics.OPS.items()},
    **dict.fromkeys(("wrap", "keep", "head"), (1, "$T")),
    **dict.fromkeys(("nan", "finite"), (1, "bool")),
    "rank": (1, "$U"),
    "mended": (2, "$T"),
    "split": (3, "$T"),
}
_DTYPES = {dtype.name: dtype for dtype in semantics.ANY}
_CALL = re.compile(rf"\b\w+_(?:{'|'.join(_DTYPES)})(?=\()")


def type_of(dtype: DType) -> str:
    """What holds a value."""
    if not dtype.is_integer:
        return dtype.name
    return PAIR if dtype.bits == 64 else "i32" if dtype.lowest < 0 else "u32"


def literal(number: Any, dtype: DType) -> str:
    if dtype.is_float:
        if np.finfo(dtype.numpy).tiny <= abs(number) < np.inf:
            return f"keep_{dtype}({float(number)!r}{'f' if dtype.bits == 32 else 'lf'})"
        bits = int(np.array(number, dtype.numpy).view(f"u{dtype.size}"))
        return f"bitcast<{dtype}>({_bits(bits, dtype)} ^ u{dtype.bits}(zero))"
    if not dtype.is_integer:
        return "true" if number else "false"
    if dtype.bits == 64:
        return f"vec2({int(number) % 2**32}u, {(int(number) >> 32) % 2**32}u)"
    return f"i32({number})" if number < 0 else f"{number}{type_of(dtype)[0]}"


def convert(op: str, value: str, source: DType, target: DType) -> str:
    """A `cast` or a `bitcast`."""
    return value if source is target else f"{op}_{source}_{target}({value})"


def definitions(text: str, dialect: Dialect) -> list[str]:
    """The functions that some text calls, and those that they do."""
    names, found = list(dict.fromkeys(_CALL.findall(text))), []
    for name in names:
        found.append(_define(name, dialect))
        names += [x for x in dict.fromkeys(_CALL.findall(found[-1])) if x not in names]
    return found


def _define(name: str, dialect: Dialect) -> str:
    op, _, last = name.rpartition("_")
    dtype, (kind, _, first) = _DTYPES[last], op.partition("_")
    if kind in ("cast", "bitcast"):
        body = (_cast if kind == "cast" else _bitcast)(_DTYPES[first], dtype)
        head = f"(a: {type_of(_DTYPES[first])}) -> $T"
    else:
        arity, result = _SIGNATURES[op]
        body = _dot(semantics.DOTS[op]) if op in semantics.DOTS else _bodies(dtype, dialect)[op]
        head = f"({', '.join(f'{x}: $T' for x in 'abc'[:arity])}) -> {result}"
    lines = [line.strip() for line in body.splitlines()]
    text = "\n  ".join([f"fn {name}{head} {{", *lines]) + "\n}"
    return Template(text).substitute(_fields(dtype))


def _bodies(dtype: DType, dialect: Dialect) -> dict[str, str]:
    if dtype.is_float:
        widens = dialect.doubles and dtype is dtypes.f32
        fma = {} if dialect.fuses else {"fma": _WIDENED_FMA if widens else _SCALED_FMA}
        return _FLOAT | {"split": _SPLIT_FMA} | fma | ({} if dialect.divides else _REFINED)
    if not dtype.is_integer:
        return _BOOL
    if dtype.bits == 64:
        return _SIGNED_PAIR if dtype.lowest < 0 else _PAIR
    return _SIGNED_WORD if dtype.lowest < 0 else _WORD


def _fields(dtype: DType) -> dict[str, object]:
    fields: dict[str, object] = {"T": type_of(dtype), "D": dtype, "U": f"u{dtype.bits}"}
    if dtype.is_float:
        layout = layout_of(dtype)
        masks = {
            "sign": layout.sign_mask,
            "infinity": layout.exponent_mask,
            "half": 1 << layout.fraction_bits // 2,
        }
        return fields | {name: _bits(mask, dtype) for name, mask in masks.items()}
    wrap = f"wrap_{dtype}" if dtype.bits < 32 else ""
    high = "i32" if dtype is dtypes.i64 else ""
    return fields | {"bits": dtype.bits, "spare": 32 - dtype.bits, "wrap": wrap, "high": high}


def _bits(bits: int, dtype: DType) -> str:
    """Of a float. An adapter that has f64 has a u64 for them."""
    return f"{bits:#x}{'u' if dtype.bits == 32 else 'lu'}"


def _cast(source: DType, target: DType) -> str:
    if target is dtypes.boolean:
        return f"return ne_{source}(a, {literal(0, source)});"
    if source.is_float and target.is_integer:
        return _saturated(source, target)
    if type_of(source) == PAIR and target.is_float:
        return _rounded(source, target)
    if target.is_float:
        return f"return keep_$D($T({'u32(a)' if source is dtypes.boolean else 'a'}));"
    if type_of(source) == PAIR:
        return "return a;" if target.bits == 64 else "return $wrap($T(a.x));"
    if target.bits == 64:
        return f"return vec2(u32(a), {'u32(a >> 31u)' if type_of(source) == 'i32' else '0u'});"
    return "return $wrap($T(a));"


def _saturated(source: DType, target: DType) -> str:
    low, high = (literal(end, target) for end in (target.lowest, target.highest))
    inside = "let inside = $T(a);"
    if target.bits == 64:
        inside = f"""let high = keep_{source}(floor(abs(a) * 0x1p-32));
            let size = vec2(u32(abs(a) - high * 0x1p32), u32(high));
            let inside = select(size, neg_$D(size), a < 0.0);"""
    return f"""{inside}
        let below = select(inside, {low}, a <= {float(target.lowest)!r});
        return select(select(below, {high}, a >= {target.highest + 1}.0), $T(), nan_{source}(a));"""


def _rounded(source: DType, target: DType) -> str:
    if source is dtypes.i64:
        return "let size = cast_u64_$D(abs_i64(a));\nreturn select(size, -size, i32(a.y) < 0);"
    if target is dtypes.f64:
        return "return keep_f64(f64(a.y) * 0x1p32 + f64(a.x));"
    # The leading word decides, with a last bit that tells whether any lower one is set.
    return """let zeros = clz_u32(a.y);
        let top = shl_u64(a, vec2(zeros, 0u));
        return keep_f32(f32(top.y | u32(top.x != 0u)) * bitcast<f32>((159u - zeros) << 23u));"""


def _bitcast(source: DType, target: DType) -> str:
    if source is dtypes.f64:
        return "let bits = bitcast<u64>(a);\nreturn vec2(u32(bits), u32(bits >> 32u));"
    if target is dtypes.f64:
        return "return bitcast<f64>((u64(a.y) << 32u) | u64(a.x));"
    return "return bitcast<$T>(a);" if dtypes.f32 in (source, target) else _cast(source, target)


def _dot(dot: semantics.Dot) -> str:
    def part(word: str, dtype: DType, place: int) -> str:
        return f"i32(extractBits({type_of(dtype)}({word}), {place}u, {dtype.bits}u))"

    places = range(0, 32, dot.left.bits)
    products = [f"{part('a', dot.left, n)} * {part('b', dot.right, n)}" for n in places]
    pairs = map(" + ".join, zip(products[::2], products[1::2], strict=True))
    sums = [f"clamp({pair}, -32768, 32767)" if dot.saturates else pair for pair in pairs]
    return f"return c + {' + '.join(sums)};"
