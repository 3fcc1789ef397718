"""The rules of branches, loops, variables and custom operators."""

from __future__ import annotations

from collections.abc import Sequence

from trivet.frontends.tosa.graph import Tensor, brief
from trivet.frontends.tosa.rules.rule import (
    Condition,
    Finding,
    Use,
    basic,
    define,
    error,
    limit,
    per_element,
)

WRITTEN = per_element("a variable must have an initial value, or be written before it is read")
GRAPHS = {"COND_IF": ("then_graph", "else_graph"), "WHILE_LOOP": ("cond_graph", "body_graph")}
"""The attributes that name blocks."""

_LISTS = "input_list*:any -> output_list*:any"
_SIZES = limit("the length of each list", "list_size", lambda use: map(len, use.lists.values()))
_VARIABLES = "T; INT&VARIABLE: int8; FP&VARIABLE: fp16, fp32"


def _unlike(first: Sequence[Tensor], second: Sequence[Tensor]) -> Finding:
    if len(first) != len(second):
        return f"they have {len(first)} and {len(second)}"
    pairs = zip(first, second, strict=True)
    return next(
        (f"{a} meets {b}" for a, b in pairs if (a.type, a.shape) != (b.type, b.shape)), None
    )


def _exists(graph: str) -> Condition:
    return basic(
        f"{graph} must be a block of the file",
        lambda use: use[graph] not in use.blocks and f"there is no {brief(use[graph])}",
    )


def _matches(name: str, graph: str, side: str) -> Condition:
    return error(
        f"{name} must have the types and shapes of {graph}'s {side}",
        lambda use: _unlike(use.lists[name], use.blocks[use[graph]].ends[side]),
    )


def _no_flag(flags: Sequence[Tensor]) -> Finding:
    if len(flags) != 1:
        return f"it gives {len(flags)} values"
    return (flags[0].type != "bool" or bool(set(flags[0].shape) - {1})) and f"it is {flags[0]}"


define(
    "COND_IF",
    f"condition:bool {_LISTS}",
    "; CONTROLFLOW:",
    error("condition must have one element", lambda use: _no_flag([use.tensors["condition"]])),
    _SIZES,
    *map(_exists, GRAPHS["COND_IF"]),
    *(_matches("input_list", graph, "inputs") for graph in GRAPHS["COND_IF"]),
    *(_matches("output_list", graph, "outputs") for graph in GRAPHS["COND_IF"]),
)
define(
    "WHILE_LOOP",
    _LISTS,
    "; CONTROLFLOW:",
    _SIZES,
    error(
        "output_list must have the types and shapes of input_list",
        lambda use: _unlike(use.lists["output_list"], use.lists["input_list"]),
    ),
    *map(_exists, GRAPHS["WHILE_LOOP"]),
    *(_matches("input_list", graph, "inputs") for graph in GRAPHS["WHILE_LOOP"]),
    _matches("input_list", "body_graph", "outputs"),
    error(
        "cond_graph must give one bool",
        lambda use: _no_flag(use.blocks[use["cond_graph"]].ends["outputs"]),
    ),
)
define("CUSTOM", _LISTS, "; INT|FP:", _SIZES)


def _variable(name: str) -> Condition:
    return error(
        f"{name} must be a variable",
        lambda use: use.tensors[name].variable is None and f"it is {use.tensors[name]}",
    )


def _no_variable(use: Use) -> Finding:
    named = (*use.lists["input_list"], *use.lists["output_list"])
    return next((f"it names {tensor}" for tensor in named if tensor.variable is None), None)


define("VARIABLE", _LISTS, "; VARIABLE:", error("it must name only variables", _no_variable))
define(
    "VARIABLE_READ",
    "variable:T(shape) -> output1:T(shape)",
    _VARIABLES,
    _variable("variable"),
    WRITTEN,
)
define("VARIABLE_WRITE", "input1:T(shape) -> variable:T(shape)", _VARIABLES, _variable("variable"))
