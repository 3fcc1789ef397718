"""Derivatives of functions of traced arrays.

A complex array is two real ones to the graph. Its cotangent is paired with a tangent by the real
part of their product, with no conjugate, so its imaginary part changes sign on the way in and out.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends.trace import trees
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.operands import common_dtype, traced
from trivet.frontends.trace.places import escaped, invalid, located
from trivet.frontends.trace.recording import Stage, parts_of, regrouped, stage
from trivet.frontends.trace.trees import Tree
from trivet.ir.builder import current
from trivet.ir.graph import Tangents
from trivet.ops.contract import check_shape
from trivet.ops.views import cut, or_zeros
from trivet.transforms.forward import Forward
from trivet.transforms.replay import placed
from trivet.transforms.reverse import linearize

Function = Callable[..., Any]


def conjugate(x: TracedArray) -> TracedArray:
    real, *imaginary = x.parts
    return TracedArray(real, *(-part for part in imaginary))


def _staged(function: Function, primals: Sequence[Any]) -> tuple[Stage, list[TracedArray], Tree]:
    leaves, tree = trees.flatten(tuple(primals))
    trees.check_open(tree, "an argument", (np.ndarray, TracedArray))
    inputs = list(map(traced, leaves))
    return stage(lambda xs: function(*trees.rebuild(tree, xs)), inputs), inputs, tree


def _changes(
    given: Any, tree: Tree, like: Sequence[TracedArray], subject: str, model: str
) -> list[TracedArray]:
    """A tangent or a cotangent for each array. That of integers is not looked at."""
    found, leaves = [], trees.matching(tree, given, subject, model)
    for leaf, x, path in zip(leaves, like, trees.paths(tree, subject), strict=True):
        if not x.part_type.is_float:
            found.append(TracedArray(ops.full(x.sizes, 0, x.part_type)))
            continue
        change = traced(leaf)
        if change.ndim != x.ndim or (common_dtype(change, x).kind == "c") != x.is_complex:
            raise invalid(
                f"{path} is {change!r}, but must be {x!r}", f"make it like that in {model}."
            )
        check_shape(change.sizes, x.sizes, path)
        found.append(traced(change, x.dtype).each(partial(cut, shape=x.sizes)))
    return found


def _of_floats(arrays: Sequence[TracedArray]) -> Tangents:
    return [part if part.dtype.is_float else None for part in parts_of(arrays)]


@located
def jvp(function: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    staged, inputs, tree = _staged(function, primals)
    given = _of_floats(_changes(tuple(tangents), tree, inputs, "tangents", "the primals"))
    operands = [*parts_of(inputs), *staged.captured]
    results, found = Forward().push(
        staged.graph, operands, [*given, *[None] * len(staged.captured)]
    )
    y, change = (
        trees.rebuild(staged.tree, regrouped(parts, staged.results))
        for parts in (results, list(map(or_zeros, found, results)))
    )
    return y, change


def with_aux(result: Any) -> tuple[Any, Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise invalid("has_aux is set, but the function does not give a pair", "return (y, aux).")
    return result[0], result[1]


@located
def vjp(function: Function, primals: Sequence[Any], has_aux: bool) -> tuple[Any, Function, Any]:
    """The result, its pullback, and what the function gives beside it."""

    def paired(*args: Any) -> tuple[Any, Any]:
        return with_aux(function(*args)) if has_aux else (function(*args), None)

    staged, inputs, tree = _staged(paired, primals)
    pair = staged.tree
    assert isinstance(pair, trees.Branch)
    moving, parts = _of_floats(inputs), parts_of(inputs)
    flags = [*map(bool, moving), *[False] * len(staged.captured)]
    like, scope = staged.results[: trees.count(pair.children[0])], current()
    wanted = sum(1 + y.is_complex for y in like)
    results, pull = linearize(staged.graph, [*parts, *staged.captured], flags, wanted)

    @located
    def pullback(cotangent: Any) -> Any:
        if not current().is_within(scope):
            raise escaped()
        changes = _changes(cotangent, pair.children[0], like, "the cotangent", "the result")
        found = pull(_of_floats(list(map(conjugate, changes))))
        totals = map(or_zeros, placed(found, moving), parts)
        return trees.rebuild(tree, map(conjugate, regrouped(totals, inputs)))

    y, aux = trees.rebuild(pair, regrouped(results, staged.results))
    return y, pullback, aux


@located
def value_and_grad(
    function: Function, primals: Sequence[Any], has_aux: bool, holomorphic: bool
) -> tuple[Any, Any, Any]:
    """The result, the gradient for each primal, and what the function gives beside its result."""
    for x in map(traced, trees.flatten(primals)[0]):
        if not x.part_type.is_float:
            raise invalid(
                f"a gradient is asked for with respect to {x!r}",
                "pass floats, as in 3.0 and not 3, or leave that argument out of argnums.",
            )
    y, pullback, aux = vjp(function, primals, has_aux)
    for primal in primals:
        if primal is not None and isinstance(trees.flatten(primal)[1], trees.Static):
            raise invalid(
                f"a gradient is asked for with respect to {primal!r}, which is no array or number",
                "pass those, in tuples, lists, dicts or dataclasses.",
            )
    if not isinstance(y, TracedArray) or y.ndim or not y.part_type.is_float:
        raise invalid(
            f"the function gives {y!r}, but a gradient needs one float",
            "sum the result, or use trivet.vjp. For further results, set has_aux.",
        )
    if y.is_complex and not holomorphic:
        raise invalid(
            "the function's result is complex",
            "take its .real, or pass holomorphic=True for the complex derivative.",
        )
    return y, pullback(1), aux


@located
def stop_gradient(nest: Any) -> Any:
    def stopped(x: Any) -> Any:
        if not isinstance(x, TracedArray) or not x.part_type.is_float:
            return x
        return TracedArray(*map(ops.stop_gradient, x.parts), weak=x.weak)

    leaves, tree = trees.flatten(nest)
    return trees.rebuild(tree, map(stopped, leaves))
