"""Branches and loops on traced values. Outside a trace, they are plain Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends.trace import trees
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.operands import as_int, as_size, cast, common_dtype, traced
from trivet.frontends.trace.places import checked, invalid, located
from trivet.frontends.trace.recording import Stage, copied, one_of, parts_of, regrouped, stage
from trivet.frontends.trace.trees import Tree
from trivet.ir.builder import innermost
from trivet.ir.graph import Value
from trivet.ops.loops import fitted
from trivet.transforms.replay import replay

Function = Callable[..., Any]


def cond(flag: Any, then: Function, otherwise: Function, *operands: Any) -> Any:
    """`then(*operands) if flag else otherwise(*operands)`. Only the branch that is taken runs.

    The two must give the same nest of arrays, of the same ranks. Dtypes are promoted.
    """
    then, otherwise = checked(then), checked(otherwise)
    if isinstance(flag, TracedArray):
        return _cond(flag, then, otherwise, operands)
    return (then if _one(flag) else otherwise)(*copied(operands))


def while_loop(test: Function, body: Function, state: Any) -> Any:
    """`while test(state): state = body(state)`, for a state that keeps its shapes and dtypes."""
    test, body = checked(test), checked(body)
    if innermost() is not None:
        return _while_loop(test, body, state)
    while _one(test(state)):
        state = body(copied(state))
    return state


def scan(
    body: Function, carry: Any, xs: Any = None, length: Any = None, reverse: bool = False
) -> tuple[Any, Any]:
    """`for x in xs: carry, y = body(carry, x)`. Gives the last carry, and each `y` stacked.

    `xs` is a nest of arrays that are walked along their first axes, or None with a `length`. With
    `reverse` the walk starts at the end, and each `y` stays at the place of its `x`.
    """
    body, (sequences, tree) = checked(body), trees.flatten(xs)
    trees.check_open(tree, "xs", (np.ndarray, TracedArray))
    if not all(np.ndim(x) for x in sequences) or (length is None and not sequences):
        raise invalid("scan has no first axis to walk along", "pass arrays as xs, or a length.")
    if innermost() is not None:
        return _scan(body, carry, sequences, tree, length, reverse)
    length, *others = {*map(len, sequences), *([] if length is None else [as_int(length)])}
    if others or length < 1:
        raise invalid(
            f"scan's lengths are {sorted([length, *others])}",
            "make them equal. Outside trivet.jit, they must also be at least 1.",
        )
    ys = []
    for turn in range(length)[:: -1 if reverse else 1]:
        row = trees.rebuild(tree, (x[turn] for x in sequences))
        carry, y = _pair(body(*copied((carry, row))))
        ys.append(trees.flatten(copied(y)))
    rows = [leaves for leaves, _ in ys][:: -1 if reverse else 1]
    return carry, trees.rebuild(ys[0][1], map(np.stack, zip(*rows, strict=True)))


def _pair(result: Any) -> tuple[Any, Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise invalid("scan's body does not give a pair", "return (carry, y), where y may be None.")
    return result[0], result[1]


def _one(flag: Any) -> Any:
    if flag is None or any(not isinstance(size, int) or size != 1 for size in np.shape(flag)):
        found = "is None" if flag is None else f"has the shape {np.shape(flag)}"
        raise invalid(f"the condition {found}, but must be one value", "use .any(), or np.where.")
    return flag


def _flag(flag: Any) -> Value:
    return ops.reshape(cast(traced(_one(flag)), bool).value, ())


def _replayed(staged: Stage, inputs: Sequence[Value]) -> list[TracedArray]:
    return regrouped(replay(staged.graph, [*inputs, *staged.captured]), staged.results)


@located
def _cond(flag: TracedArray, then: Function, otherwise: Function, operands: Any) -> Any:
    leaves, tree = trees.flatten(operands)
    inputs = list(map(traced, leaves))
    first = stage(lambda xs: then(*trees.rebuild(tree, xs)), inputs)

    def other(xs: Sequence[TracedArray]) -> list[Any]:
        result = otherwise(*trees.rebuild(tree, xs))
        return trees.matching(first.tree, result, "the second branch's result", "the first's")

    second = stage(other, inputs)
    pairs = list(zip(first.results, second.results, strict=True))
    common = [common_dtype(*pair) for pair in pairs]

    def branch(staged: Stage) -> list[Value]:
        return parts_of(map(cast, _replayed(staged, parts_of(inputs)), common))

    made = iter(ops.cond(_flag(flag), partial(branch, first), partial(branch, second)))
    results = [
        TracedArray(*(next(made) for _ in range(1 + (dtype.kind == "c"))), weak=a.weak and b.weak)
        for dtype, (a, b) in zip(common, pairs, strict=True)
    ]
    return trees.rebuild(first.tree, results)


class _Carry:
    """A loop's state, and its body. A Python number takes the dtype that the body gives it."""

    def __init__(self, start: Any, turn: Function, rows: Sequence[TracedArray] = ()) -> None:
        leaves, self.tree = trees.flatten(start)
        self.first, count = list(map(traced, leaves)), len(leaves)

        def body(xs: Sequence[TracedArray]) -> tuple[list[Any], Any]:
            state, more = turn(trees.rebuild(self.tree, xs[:count]), xs[count:])
            return trees.matching(self.tree, state, "the body's state", "the first state"), more

        while True:
            self.body = stage(body, [*self.first, *rows])
            settled = list(map(_settled, self.first, self.body.results, trees.paths(self.tree, "")))
            if all(a is b for a, b in zip(settled, self.first, strict=True)):
                break
            self.first = settled

    def turn(self, inputs: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        results, count = _replayed(self.body, inputs), len(self.first)
        state = parts_of(cast(y, x.dtype) for y, x in zip(results, self.first, strict=False))
        return list(map(fitted, state, inputs)), parts_of(results[count:])

    def nest(self, parts: Sequence[Value]) -> Any:
        arrays = regrouped(parts, self.first)
        for array, first in zip(arrays, self.first, strict=True):
            array.weak = first.weak
        return trees.rebuild(self.tree, arrays)


def _settled(first: TracedArray, after: TracedArray, path: str) -> TracedArray:
    dtype, fix = common_dtype(first, after), "start it with the shape and dtype that it will have."
    pairs = zip(first.sizes, after.sizes, strict=False)
    if first.ndim != after.ndim or any(type(a) is type(b) is int and a != b for a, b in pairs):
        raise invalid(f"the loop's state{path} starts as {first!r}, and becomes {after!r}", fix)
    if first.weak and (dtype != first.dtype or not after.weak):
        return TracedArray(*cast(first, dtype).parts, weak=after.weak)
    if dtype != first.dtype or (after.dtype != dtype and not after.weak):
        raise invalid(f"the loop's state{path} starts as {first!r}, and becomes {after!r}", fix)
    return first


@located
def _while_loop(test: Function, body: Function, start: Any) -> Any:
    carry = _Carry(start, lambda state, _: (body(state), None))

    def turn(*state: Value) -> list[Value]:
        after, _ = carry.turn(state)
        return [_flag(test(carry.nest(after))), *after]

    first = parts_of(carry.first)
    return carry.nest(ops.while_loop(_flag(test(carry.nest(first))), turn, *first))


@located
def _scan(
    body: Function, start: Any, leaves: Sequence[Any], tree: Tree, length: Any, reverse: bool
) -> tuple[Any, Any]:
    sequences = list(map(traced, leaves))
    turns = sequences[0].sizes[0] if length is None else as_size(length)
    rows = list(map(one_of, sequences))
    carry = _Carry(start, lambda state, xs: _pair(body(state, trees.rebuild(tree, xs))), rows)
    last, stacked = ops.scan(
        lambda state, row: carry.turn([*state, *row]),
        parts_of(carry.first),
        parts_of(sequences),
        turns,
        bool(reverse),
    )
    assert isinstance(carry.body.tree, trees.Branch)
    ys = regrouped(stacked, carry.body.results[len(carry.first) :])
    return carry.nest(last), trees.rebuild(carry.body.tree.children[1], ys)
