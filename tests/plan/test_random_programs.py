"""Random programs of updates, loops and branches, which strain the sharing of memory."""

import random

import numpy as np
import pytest
from toy_graphs import COUNT, FREE, Toy, assert_outputs, call, integer, repeat

from trivet import ops
from trivet.ir import dims, dtypes
from trivet.kir.nodes import THREADS
from trivet.plan import steps

VECTOR = (dtypes.i32, (FREE,))


def program(seed):
    """Vectors in `even` all have the states' length. Those in `ragged` have any."""

    def block(seed, even, ragged, count, depth):
        draw, even, ragged = random.Random(seed), list(even), list(ragged)
        for _ in range(draw.randint(2, 5) + 4 * (depth == 0)):
            kind, inner = draw.randrange(9 if depth < 2 else 7), draw.random()
            a, b, r = draw.choice(even), draw.choice(even[-2:]), draw.choice(ragged)
            if kind == 0:
                even.append(a * 3 + b)
            elif kind == 1:
                even.append(ops.slice(b, [b.shape[0] - 1], b.shape, [-1]))
            elif kind in (2, 3):
                piece = ops.narrow(a, 0, draw.randrange(2), 2) + 1
                even.append(ops.update(b, piece, [ops.bind(ops.remainder(count, 3))]))
                even.remove(b) if kind == 3 else None
            elif kind == 4:
                ragged.append(ops.concat([r, ops.narrow(b, 0, 1, 2)], 0))
            elif kind == 5:
                odd = ops.not_equal(ops.remainder(r, 2), 0)
                ragged.append(ops.take(r, ops.true_positions(odd), 0))
            elif kind == 6:
                even.append(b + ops.reduce(r, ops.SUM, [0]))
            else:
                *made, last = (loop if kind == 7 else branch)(inner, even, ragged, count, depth + 1)
                even, ragged = even + made, [*ragged, last]
        return draw.choice(even[-3:]), draw.choice(even), draw.choice(ragged[-2:])

    def loop(seed, even, ragged, count, depth):
        def body(i, a, b, r):
            return block(seed, [even[0], a, b], [r], count + i, depth)

        return repeat(ops.remainder(count, 4), body, even[-1], even[-2], ragged[-1])

    def branch(seed, even, ragged, count, depth):
        return ops.cond(
            ops.equal(ops.remainder(count, 2), integer(0)),
            lambda: block(seed, even, ragged, count, depth),
            lambda: block(seed + 1, even, ragged, count, depth),
        )

    def whole(a, b, extra, count):
        return block(seed, [a, b], [extra], count, 0)

    fixed = (dtypes.i32, (5 + seed % 3 * 20,))
    states = [{}, {0: 0}, {0: 0, 1: 1}, {0: 1, 1: 0}][seed % 4]
    return Toy(whole, fixed, fixed, VECTOR, COUNT, states=states)


@pytest.mark.parametrize("seed", range(24))
def test_native_code_agrees_with_the_reference(seed):
    native, reference = (program(seed).model(target) for target in ("cpu", "reference"))
    draw, (length,) = np.random.default_rng(seed), native.inputs[0].shape
    for count in (3, 0, 1, 2, 7):
        ours = [draw.integers(-9, 9, n, np.int32) for n in (length, length, 1 + count * 7)]
        theirs = [x.copy() for x in ours]
        assert_outputs(call(native, *ours, count), *call(reference, *theirs, count))
        assert_outputs(ours, *theirs)
    assert native.compilations == 1


def trace(sequence, draw):
    """The steps of one possible run."""
    for step in sequence:
        yield step
        if isinstance(step, steps.Branch):
            yield from trace(draw.choice(steps.nested(step)), draw)
        elif isinstance(step, steps.Repeat):
            for _ in range(draw.choice([0, 2])):
                yield from trace(step.body, draw)
                yield step


def span(storage, place, sizes):
    """A value's segment, and its first byte and its end in that."""
    if place.offset is None:
        return place.segment, 0, 1
    start = dims.evaluate(place.offset, sizes)
    return place.segment, start, start + dims.evaluate(storage.size, sizes)


def overlap(a, b):
    return a[0] == b[0] and max(a[1], b[1]) < min(a[2], b[2])


@pytest.mark.parametrize("seed", range(100, 116))
def test_values_that_are_alive_together_never_overlap(seed):
    layout, draw = program(seed).layout(), random.Random(seed)
    arena = layout.arena
    for size in (1, 7, 1000) * 3:
        sizes = dict.fromkeys([*layout.module.symbols, THREADS], size)
        for level, heights in arena.levels.items():
            sizes[level] = max(dims.evaluate(height, sizes) for height in heights)
        spans = {storage: span(storage, place, sizes) for storage, place in arena.places.items()}
        intact = set()
        for step in trace(layout.schedule.steps, draw):
            if isinstance(step, steps.Reserve):
                intact = {s for s in intact if not overlap(spans[s], spans[step.storage])}
                intact.add(step.storage)
            assert all(s in intact for s in steps.touched(step) if s in spans)
        assert all(s in intact for s in layout.schedule.outputs if s in spans)
        room = dims.evaluate(arena.segments[0], sizes)
        assert all(end <= room for segment, _, end in spans.values() if segment == 0)


def test_a_long_chain_needs_two_buffers():
    def chain(x, w):
        for _ in range(12):
            x = ops.matmul(x, w)
        return [x]

    model = Toy(chain, (dtypes.i32, (FREE, 16)), (dtypes.i32, (16, 16))).model()
    assert model.memory({"x": (1000, 16)}).scratch < 2.1 * 1000 * 16 * 4
