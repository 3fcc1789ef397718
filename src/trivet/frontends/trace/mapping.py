"""`vmap` for functions of traced arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends.trace import trees
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.operands import traced
from trivet.frontends.trace.places import invalid, located
from trivet.frontends.trace.recording import copied, one_of, parts_of, stage
from trivet.ir.builder import current
from trivet.ops.views import all_mapped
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
        n: _moved(traced(x), axis, 0, "an argument")
        for n, (x, axis) in enumerate(zip(leaves, axes, strict=True))
        if axis is not None
    }
    if not mapped:
        raise invalid("vmap has no argument to map", "give an axis in in_axes for at least one.")
    size, *others = lengths = [x.sizes[0] for x in mapped.values()]
    if len({n for n in lengths if isinstance(n, int)}) > 1:
        raise invalid(f"the mapped axes have the lengths {lengths}", "make them equal.")
    for other in others:
        current().require(other, "==", size, "the length of a mapped axis")

    def body(cases: Sequence[TracedArray]) -> Any:
        own, given = copied(leaves), dict(zip(mapped, cases, strict=True))
        positional, named = trees.rebuild(tree, (given.get(n, x) for n, x in enumerate(own)))
        return function(*positional, **named)

    staged = stage(body, list(map(one_of, mapped.values())))
    parts = parts_of(mapped.values())
    flags: Sequence[bool] = [*[True] * len(parts), *[False] * len(staged.captured)]
    size = current().resolve(size)
    made, flags = Vectorizer(size).cases(staged.graph, [*parts, *staged.captured], flags)
    cases, results = iter(zip(made, flags, strict=True)), []
    places = trees.matching(staged.tree, out_axes, "out_axes", "the result", prefix=True)
    for y, axis in zip(staged.results, places, strict=True):
        values, varies = zip(*islice(cases, 1 + y.is_complex), strict=True)
        if axis is not None:
            results.append(_moved(TracedArray(*all_mapped(values, varies, size)), 0, axis))
        elif any(varies):
            what = "out_axes is None for a result that differs between the cases"
            raise invalid(what, "give it an axis.")
        else:
            results.append(TracedArray(*values))
    return trees.rebuild(staged.tree, results)


def _moved(x: TracedArray, source: Any, destination: Any, subject: str = "a result") -> TracedArray:
    for axis in (source, destination):
        if not isinstance(axis, int | np.integer) or not -x.ndim <= axis < x.ndim:
            raise invalid(
                f"vmap is given the axis {axis!r} for {subject}, which is {x!r}",
                "give an axis that it has. None in in_axes leaves an argument whole.",
            )
    return x.each(lambda y: ops.move_axis(y, int(source), int(destination)))
