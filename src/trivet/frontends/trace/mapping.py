"""`vmap` for functions of traced arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from trivet import ops
from trivet.frontends.trace import trees
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.operands import as_axis, traced
from trivet.frontends.trace.places import invalid, located
from trivet.frontends.trace.recording import parts_of, regrouped, stage
from trivet.ir.builder import current
from trivet.transforms.vectorize import Vectorizer


@located
def vmap(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    in_axes: Any,
    out_axes: Any,
) -> Any:
    leaves, tree = trees.flatten((args, kwargs))
    assert isinstance(tree, trees.Branch)
    axes = trees.matching(tree.children[0], in_axes, "in_axes", "the arguments", prefix=True)
    axes += [0] * (len(leaves) - len(axes))
    mapped = {
        n: _moved(traced(x), axis, 0)
        for n, (x, axis) in enumerate(zip(leaves, axes, strict=True))
        if axis is not None
    }
    if not mapped:
        raise invalid("vmap has no argument to map", "give an axis in in_axes for at least one.")
    size, *others = (x.sizes[0] for x in mapped.values())
    for other in others:
        current().require(other, "==", size, "the length of a mapped axis")

    def body(cases: Sequence[TracedArray]) -> Any:
        own = [x.snapshot() if isinstance(x, TracedArray) else x for x in leaves]
        given = dict(zip(mapped, cases, strict=True))
        positional, named = trees.rebuild(tree, (given.get(n, x) for n, x in enumerate(own)))
        return function(*positional, **named)

    staged = stage(
        body, [x.each(lambda y: ops.full(y.shape[1:], 0, y.dtype)) for x in mapped.values()]
    )
    parts = parts_of(mapped.values())
    flags = [*[True] * len(parts), *[False] * len(staged.captured)]
    made = Vectorizer(current().resolve(size)).map(staged.graph, [*parts, *staged.captured], flags)
    places = trees.matching(staged.tree, out_axes, "out_axes", "the result", prefix=True)
    results = (
        _moved(y, 0, axis) for y, axis in zip(regrouped(made, staged.results), places, strict=True)
    )
    return trees.rebuild(staged.tree, results)


def _moved(x: TracedArray, source: Any, destination: Any) -> TracedArray:
    return x.each(lambda y: ops.move_axis(y, as_axis(source, y.rank), as_axis(destination, y.rank)))
