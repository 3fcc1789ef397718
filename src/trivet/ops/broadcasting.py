"""NumPy's rule of broadcasting, for sizes that are fixed, free or found at run time."""

from __future__ import annotations

from collections.abc import Sequence

from trivet.ir import dims
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import InvalidNode, Value
from trivet.ir.indices import Shape
from trivet.ops.views import broadcast, reshape, slice, stretch


def broadcast_to(x: Value, shape: Sequence[Dim]) -> Value:
    """Broadcasts by NumPy's rule."""
    extra = len(shape) - x.rank
    if extra < 0:
        raise InvalidNode(f"{x.type} cannot be broadcast to {len(shape)} axes")
    builder, kept = current(), []
    pairs = zip(x.shape, map(builder.resolve, shape[extra:]), strict=True)
    x = stretch(x, [wanted if _meet_late(size, wanted) else size for size, wanted in pairs])
    for axis, size in enumerate(x.shape):
        size, wanted = builder.resolve(size), builder.resolve(shape[extra + axis])
        if size != 1 and (size == wanted or not _stretches(size, wanted)):
            builder.require(size, "==", wanted, f"axis {axis} of an operand", invalid=size - 1)
            kept.append(axis)
    # Where sizes are equal only by a guard, a reshape would seem to mix the axes.
    settled = [builder.resolve(shape[extra + i] if i in kept else n) for i, n in enumerate(x.shape)]
    x = slice(x, (0,) * x.rank, settled, (1,) * x.rank)
    if all(size == 1 or axis - extra in kept for axis, size in enumerate(shape)):
        return reshape(x, [builder.resolve(size) for size in shape])
    squeezed = reshape(x, [x.shape[axis] for axis in kept])
    return broadcast(squeezed, shape, [extra + axis for axis in kept])


def common_shape(*shapes: Shape) -> Shape:
    """The shape that these broadcast to. Free axes that meet are usually equal."""
    builder, result = current(), []
    for axis in range(-max(map(len, shapes)), 0):
        size: Dim = 1
        for other in (shape[axis] for shape in shapes if len(shape) >= -axis):
            size, other = builder.resolve(size), builder.resolve(other)
            if size == 1 or (other != 1 and _stretches(size, other)):
                size = other
            elif other != 1 and (_meet_late(size, other) or _meet_late(other, size)):
                size = _larger_or_empty(size, other)
            elif other not in (1, size) and not _stretches(other, size):
                neither_is_one = (size - 1) * (other - 1)
                builder.require(other, "==", size, f"axis {axis} of an operand", neither_is_one)
                size = other if isinstance(other, int) else size
        result.append(size)
    return tuple(map(builder.resolve, result))


def _meet_late(size: Dim, other: Dim) -> bool:
    """Whether only the run can tell if `size` is 1 or equals `other`."""
    sizes = current().sizes
    late = sizes is not None and not sizes.known_before_run(size, other)
    return (
        late and size not in (1, other) and not isinstance(size, int) and dims.bounds(size)[0] <= 1
    )


def _larger_or_empty(a: Dim, b: Dim) -> Dim:
    builder = current()
    assert builder.sizes is not None
    covers = builder.sizes.covers
    for size, other in ((a, b), (b, a)):
        if size == 0 or dims.at_most(2, size) or other in covers.get(size, ()):
            return size
    a, b = sorted((a, b), key=str)
    size = builder.shortened(dims.maximum(a, b) * dims.minimum(dims.minimum(a, b), 1), deepest=0)
    covers.setdefault(size, set()).update({a, b}, covers.get(a, ()), covers.get(b, ()))
    return size


def _stretches(size: Dim, other: Dim) -> bool:
    """Whether `size` is 1 where `other` is not."""
    sizes = current().sizes
    return sizes is not None and sizes.actual(other) != 1 and current().is_one(size)
