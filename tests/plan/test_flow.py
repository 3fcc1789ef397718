"""Which steps feed which, what is live at each, and the sizes that only a run gives."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from onnx_models import encoder, parse, tokens

from trivet import Model
from trivet.api.loading import frontend
from trivet.api.settings import Settings
from trivet.kir.nodes import THREADS
from trivet.plan import flow, steps
from trivet.plan.gauges import Gauges
from trivet.plan.occupancy import occupancy

BRANCH = """(float[4, 4] x, bool c) => (float[4, 4] y) {
    a = Softmax(x)
    b = If(c) <
        then_branch = t () => (float[4, 4] p) { p = MatMul(a, a) },
        else_branch = e () => (float[4, 4] q) { q = MatMul(a, x) }>
    y = Softmax(b)
}"""
LOOP = """(float[4, 4] x, float[4, 4] w, int64 n) => (float[4, 4] y) {
    a = Softmax(x)
    b = Loop(n, "", a) <body = turn (int64 i, bool go, float[4, 4] h) => (bool on, float[4, 4] g) {
        on = Identity(go)
        g = MatMul(h, w)
    }>
    y = Softmax(b)
}"""
FOUND = """(float[n] x) => (float y) {
    i = NonZero(x)
    f = Cast<to = 1>(i)
    s = Softmax(f)
    y = ReduceSum<keepdims = 0>(s)
}"""


def planned(proto, instrument=lambda layout: layout):
    layouts = []

    def keep(layout):
        layouts.append(layout)
        return instrument(layout)

    source = frontend(proto.SerializeToString(), "8k")
    return Model(source, replace(Settings(), instrument=keep)), layouts[-1]


def anchored(stops, name):
    launches = ((n, x.step) for n, x in enumerate(stops) if isinstance(x.step, steps.Launch))
    return [n for n, x in launches if x.group.anchor and x.group.anchor.op.name == name]


def test_both_ways_of_a_branch_feed_what_follows_it():
    stops = flow.trace(planned(parse(BRANCH))[1].schedule)
    assert [(x.head, x.depth, x.sources, x.inputs, x.outputs) for x in stops] == [
        ("", 0, set(), {0}, set()),
        ("if", 0, set(), {1}, set()),
        ("", 1, {0}, set(), set()),
        ("else", 0, set(), set(), set()),
        ("", 1, {0}, {0}, set()),
        ("", 0, {2, 4}, set(), {0}),
    ]


def test_a_loop_feeds_its_next_turn_and_may_not_turn_at_all():
    stops = flow.trace(planned(parse(LOOP))[1].schedule)
    (product,), (head,) = anchored(stops, "dot"), [x for x in stops if x.head]
    (first,) = stops[product].sources - {product}
    assert product in stops[product].sources and stops[product].inputs == {1}
    assert (stops[first].depth, stops[product].depth) == (0, 1)
    assert stops[-1].sources == {first, product}
    assert {stops[n].depth for n in head.sources} == {0, 1}


def test_values_that_are_live_together_lie_apart_and_fill_the_arena():
    model, layout = planned(encoder())
    feeds = tokens(2, 9)
    sizes = {THREADS: 1} | {
        size: actual
        for x in layout.module.parameters
        for size, actual in zip(x.type.shape, feeds[x.name].shape, strict=True)
    }
    found = occupancy(layout, sizes)
    assert len(found.live) == len(model.explain().steps) and len(found.tenancies) > 5
    for a, b in combinations(found.tenancies, 2):
        together = a.first <= b.last and b.first <= a.last
        assert not together or a.offset + a.size <= b.offset or b.offset + b.size <= a.offset
    assert all(live <= reach for live, reach in zip(found.live, found.reach, strict=True))
    assert found.arena - 64 < max(found.reach) <= found.arena < model.memory(feeds).scratch


@pytest.mark.parametrize("count", [0, 300])
def test_gauges_give_the_sizes_that_depend_on_data(count):
    gauges = Gauges()
    model, layout = planned(parse(FOUND), gauges.instrument)
    sizes = {THREADS: 1, **dict.fromkeys(layout.module.symbols, 500)}
    assert gauges.read() == {} and occupancy(layout, sizes).unknown
    for _ in range(3):
        model.run({"x": (np.arange(500) < count).astype(np.float32)})
    (symbol,) = [size for stop in flow.trace(layout.schedule) for size in stop.sizes]
    assert gauges.read() == {symbol: count}
    found = occupancy(layout, sizes | gauges.read())
    assert not found.unknown and found.segments >= 4 * count
