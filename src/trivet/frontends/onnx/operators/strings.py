"""Operators that read or make the characters of strings, and so need host steps."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import TensorProto

from trivet import ops
from trivet.frontends.onnx.registry import Takes, operator
from trivet.frontends.onnx.tensors import dtype_of
from trivet.frontends.onnx.values import Item, Strings, describe
from trivet.ir import dtypes
from trivet.ir.builder import current
from trivet.ir.graph import InvalidNode, TensorType, Value
from trivet.runtime.host import patterns, text


def cast_text(item: Item, to: int) -> Item:
    """Cast, where the input or the type `to` is string."""
    if to != TensorProto.STRING:
        x, dtype = string_numbers(item), dtype_of(to)
        wide = dtypes.u64 if dtype.is_integer else dtypes.f64
        (read,) = ops.host(text.to_numbers, [x], [TensorType(wide, x.shape)], dtype=wide.numpy.name)
        return ops.convert(read, dtype)
    if not isinstance(item, Value):
        return Strings(string_numbers(item))
    x = ops.convert(item, item.dtype.computed)
    return Strings(*ops.host(text.from_numbers, [x], [TensorType(dtypes.i64, x.shape)]))


@operator("StringConcat", takes=Takes.ITEMS)
def string_concat(left: Item, right: Item) -> Strings:
    sides = [string_numbers(left), string_numbers(right)]
    shape = ops.common_shape(*(side.shape for side in sides))
    sides = [ops.broadcast_to(side, shape) for side in sides]
    return Strings(*ops.host(text.join, sides, [sides[0].type]))


@operator("StringSplit", takes=Takes.ITEMS)
def string_split(item: Item, *, delimiter: str = "", maxsplit: int = -1) -> Sequence[Item]:
    x = string_numbers(item)
    results = [(dtypes.i64, 2), (dtypes.i64, x.rank)]
    parts, counts = ops.host.sized(
        text.split, [x], results, delimiter=delimiter or None, most=maxsplit
    )
    return _row_for_each(x, parts), ops.reshape(counts, x.shape)


@operator("StringNormalizer", takes=Takes.ITEMS)
def string_normalizer(
    item: Item,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> Strings:
    x = string_numbers(item)
    if case_change_action not in text.CASES:
        raise InvalidNode(f"its case_change_action must be one of {', '.join(text.CASES)}")
    if x.rank not in (1, 2):
        raise InvalidNode(f"its input has {x.rank} axes, but must have 1 or 2")
    if x.rank == 2:
        current().require(x.shape[0], "==", 1, "axis 0")
    if stopwords:
        case = "NONE" if is_case_sensitive else "LOWER"
        words = frozenset(text.in_case(word, case) for word in stopwords)
        (kept,) = ops.host.sized(text.without, [x], [(dtypes.i64, 1)], words=words, case=case)
        x = ops.reshape(kept, (*[1] * (x.rank - 1), *kept.shape))
    if case_change_action != "NONE":
        (x,) = ops.host(text.change_case, [x], [x.type], case=case_change_action)
    return Strings(x)


@operator("RegexFullMatch", takes=Takes.ITEMS)
def regex_full_match(item: Item, *, pattern: str = "") -> Value:
    x = string_numbers(item)
    result = TensorType(dtypes.boolean, x.shape)
    return ops.host(patterns.full_match, [x], [result], pattern=_checked(pattern))[0]


@operator("Tokenizer", domain="com.microsoft", takes=Takes.ITEMS)
def tokenizer(
    item: Item,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: Sequence[str] = (),
    tokenexp: str = "",
) -> Strings:
    x = string_numbers(item)
    if bool(separators) == bool(tokenexp):
        raise InvalidNode("it must have either separators or tokenexp")
    if mincharnum < 1:
        raise InvalidNode(f"its mincharnum is {mincharnum}, but must be positive")
    (tokens,) = ops.host.sized(
        patterns.tokenize,
        [x],
        [(dtypes.i64, 2)],
        token=tokenexp and _checked(tokenexp),
        separators=tuple(map(_checked, filter(None, separators))),
        shortest=mincharnum,
        mark=bool(mark),
        filler=pad_value,
    )
    return _row_for_each(x, tokens)


def string_numbers(item: Item) -> Value:
    if not isinstance(item, Strings):
        raise InvalidNode(f"it needs a tensor of strings where it has {describe(item)}")
    return item.numbers


def _row_for_each(x: Value, rows: Value) -> Strings:
    return Strings(ops.reshape(rows, (*x.shape, rows.shape[1])))


def _checked(pattern: str) -> str:
    try:
        patterns.compiled(pattern)
    except ValueError as error:
        raise InvalidNode(f"its pattern {pattern[:80]!r} is not valid in RE2: {error}") from None
    return pattern
