"""The public name of each op and attribute. They are a promise, and the contracts' own are not."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from trivet.ir.builder import Builder
from trivet.ir.graph import Graph, Node
from trivet.ops import Composite


class Entry(NamedTuple):
    """An attribute is that of the node with the given name, or a function of the node."""

    op: str
    attributes: Mapping[str, str | Callable[[Node], Any]]


def _as(op: str, *same: str, **others: str | Callable[[Node], Any]) -> Entry:
    return Entry(op, {name: name for name in same} | others)


def _compare(direction: str) -> Entry:
    return _as("compare", comparison_direction=lambda node: direction)


def _batch(node: Node) -> tuple[int, ...]:
    return tuple(range(node.inputs[1].rank - 2))


def _decomposition(node: Node) -> Graph:
    assert isinstance(node.op, Composite)
    with Builder() as builder, builder.at(*node.origins):
        operands = [builder.input(x.type) for x in node.inputs]
        return builder.finish([node.op.decompose(*operands, **node.attributes)])


def _host_name(node: Node) -> str:
    return str(dict(node["options"]).get("inner", node["function"]).__name__)


_SAME = """add subtract multiply divide fma negate minimum maximum sqrt floor ceil and or xor not
    shift_left shift_right remainder modulo integer_power power select flush flushed_exp log tan
    asin acos atan sinh cosh tanh asinh acosh atanh erf logistic threefry convert reshape stretch
    true_positions stop_gradient log2 log10"""
_FORMULAS = "atan2 cbrt erfc hypot"
_COMPLEX = "sqrt exp expm1 log log1p sinh cosh tanh asin acos acosh atanh"
_RENAMED = {
    "absolute": "abs",
    "round_even": "round_nearest_even",
    "leading_zeros": "count_leading_zeros",
    "exp": "exponential",
    "expm1": "exponential_minus_one",
    "log1p": "log_plus_one",
    "sin": "sine",
    "cos": "cosine",
    "bitcast": "bitcast_convert",
}
_DOT = _as(
    "dot_general",
    lhs_batching_dimensions=_batch,
    rhs_batching_dimensions=_batch,
    lhs_contracting_dimensions=lambda node: (node.inputs[0].rank - 1,),
    rhs_contracting_dimensions=lambda node: (node.inputs[1].rank - 2,),
)
_CONVOLUTION = _as(
    "convolution", window_strides="strides", rhs_dilation="dilations", feature_group_count="groups"
)

ENTRIES: dict[str, Entry] = {
    **{name: _as(name) for name in _SAME.split()},
    **{name: _as(public) for name, public in _RENAMED.items()},
    "equal": _compare("EQ"),
    "not_equal": _compare("NE"),
    "less": _compare("LT"),
    "less_equal": _compare("LE"),
    "iota": _as("iota"),
    "transpose": _as("transpose", permutation="order"),
    "broadcast": _as("broadcast_in_dim", broadcast_dimensions="axes"),
    "slice": _as("slice", start_indices="starts", strides="steps"),
    "pad": _as("pad", edge_padding_low="before", edge_padding_high="after"),
    "concat": _as("concatenate", dimension="axis"),
    "gather": _as("gather", "axes"),
    "scatter": _as("scatter", "axes", "by"),
    "update": _as("dynamic_update_slice", start_indices="starts"),
    "reduce": _as("reduce", "by", dimensions=lambda node: (node["axis"],)),
    "reduce_window": _as(
        "reduce_window",
        "by",
        window_dimensions="window",
        window_strides="strides",
        window_dilations="dilations",
    ),
    "cumulate": _as("cumulate", "by", dimension="axis"),
    "argsort": _as("argsort", "descending", dimension="axis"),
    "dot": _DOT,
    "integer_dot": _DOT,
    "conv": _CONVOLUTION,
    "integer_conv": _CONVOLUTION,
    **{name: _as(name, decomposition=_decomposition) for name in _FORMULAS.split()},
    **{
        f"complex_{name}": _as(f"complex_{name}", "part", decomposition=_decomposition)
        for name in _COMPLEX.split()
    },
    "fixed_power": _as("fixed_power", "exponent", decomposition=_decomposition),
    "gelu": _as("gelu", decomposition=_decomposition),
    "softmax": _as("softmax", decomposition=_decomposition),
    "normalize": _as("normalize", "epsilon", decomposition=_decomposition),
    "attention": _as("attention", "scale", "forgives", decomposition=_decomposition),
    "dequantize": _as("dequantize", dimension="axis", decomposition=_decomposition),
    "bind": _as("bind", symbol=lambda node: node["binds"][0]),
    "define": _as("define", "size", symbol=lambda node: node["binds"][0]),
    "require": _as("require", "left", "relation", "right"),
    "cond": _as("cond", true_branch="then", false_branch="otherwise"),
    "while": _as("while", "body"),
    "scan": _as("scan", "body", "length", "carried", "scanned", "reverse"),
    "extension": _as("extension", "options", "lowering", name=lambda node: node["definition"].name),
    "host": _as("host", name=_host_name),
}
"""By the name of the contract. Those that only passes make are never shown."""

MONOIDS = {
    "add": "add",
    "mul": "multiply",
    "max": "maximum",
    "min": "minimum",
    "log_sum": "log_sum",
}
