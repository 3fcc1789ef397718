"""What a branch or a loop's body asks of sizes binds only the runs that enter it."""

import numpy as np
import pytest
from onnx_models import assert_matches_onnxruntime, normal, parse

import trivet

pytestmark = pytest.mark.parametrize("target", ["cpu", "reference"])

FROM_DATA = "s = ReduceSum<keepdims=0>(d) z = Constant<value=float{0}>() c = Greater(s, z)"
ONLY_THREE = "then_branch = a() => (float[p] u) {k = Constant<value_ints=[3]>() u = Reshape(x, k)}"
AFTER_THE_FIRST = "go = Identity(c) z = Constant<value_int=0>() later = Greater(i, z)"


def check(graph, target, *calls):
    proto = parse(graph)
    model = trivet.load(proto, target=target)
    for feeds in calls:
        assert_matches_onnxruntime(model, proto, feeds)
    return model


def choosing(sign, length):
    return {"d": np.full(5, sign, np.float32), "x": normal(length)}


def test_two_branches_may_ask_different_sizes_of_one_input(target):
    graph = f"""(float[m] d, float[n] x) => (float[p] y) {{ {FROM_DATA}
        y = If(c) <{ONLY_THREE}, else_branch = b() => (float[p] v) {{
            k = Constant<value_ints=[4]>() v = Reshape(x, k) }}> }}"""
    model = check(graph, target, *(choosing(s, 3 + (s < 0)) for s in (1, 2, 3, -1, -2)))
    assert model.compilations <= 2
    with pytest.raises(trivet.InputError, match="else_branch/Reshape"):
        model.run(choosing(-1, 3))


def test_what_a_branch_asks_does_not_bind_the_nodes_after_it(target):
    graph = f"""(float[m] d, float[n] x) => (float[p] y, float[2,2] w) {{ {FROM_DATA}
        y = If(c) <{ONLY_THREE}, else_branch = b() => (float[p] v) {{ v = Neg(x) }}>
        square = Constant<value_ints=[2,2]>() w = Reshape(x, square) }}"""
    model = check(graph, target, choosing(-1, 4))
    for feeds in (choosing(1, 4), choosing(-1, 3)):
        with pytest.raises(trivet.InputError, match="Reshape"):
            model.run(feeds)


def test_a_branch_may_keep_an_empty_input_from_a_node(target):
    graph = f"""(float[m] d, float[n] x) => (int64 y) {{ {FROM_DATA}
        y = If(c) <then_branch = a() => (int64 u) {{ u = ArgMax<keepdims=0>(x) }},
                   else_branch = b() => (int64 v) {{ v = Constant<value_int=-1>() }}> }}"""
    model = check(graph, target, choosing(1, 3), choosing(-1, 0))
    with pytest.raises(trivet.InputError, match="ArgMax"):
        model.run(choosing(1, 0))


def test_later_turns_may_read_a_state_that_starts_empty(target):
    graph = f"""(int64 n) => (float[k] y) {{ e = Constant<value=float[0]{{}}>()
        y = Loop(n, , e) <body = b(int64 i, bool c, float[k] s) => (bool go, float[j] t) {{
            {AFTER_THE_FIRST}
            v = If(later) <then_branch = a() => (float[1] u) {{
                    m = Constant<value_ints=[-1]>() l = Gather(s, m) u = Add(l, l) }},
                else_branch = b() => (float[1] w) {{ w = Constant<value=float[1]{{1}}>() }}>
            t = Concat<axis=0>(s, v) }}> }}"""
    check(graph, target, *({"n": np.array(n)} for n in (0, 1, 4)))


def test_later_turns_may_read_a_sequence_that_starts_empty(target):
    graph = f"""(int64 n, float[2] x) => (float[k] y) {{ e = SequenceEmpty()
        q = Loop(n, , e) <body = b(int64 i, bool c, seq(float[2]) s)
            => (bool go, seq(float[2]) t) {{
            {AFTER_THE_FIRST}
            v = If(later) <then_branch = a() => (float[2] u) {{
                    m = Constant<value_int=-1>() l = SequenceAt(s, m) u = Add(l, l) }},
                else_branch = b() => (float[2] w) {{ w = Identity(x) }}>
            t = SequenceInsert(s, v) }}>
        y = ConcatFromSequence<axis=0>(q) }}"""
    check(graph, target, {"n": np.array(3), "x": normal(2)})


def test_a_loop_of_no_turns_takes_sizes_that_its_body_could_not(target):
    graph = """(int64 n, float[m] x) => (float[m] y, int64[k] best) {
        y, best = Loop(n, , x) <body = b(int64 i, bool c, float[m] s)
            => (bool go, float[m] t, int64 top) {
            go = Identity(c) t = Neg(s) top = ArgMax<keepdims=0>(s) }> }"""
    model = check(graph, target, *({"n": np.array(n), "x": normal(n)} for n in (3, 0)))
    with pytest.raises(trivet.InputError, match="ArgMax"):
        model.run({"n": np.array(1), "x": normal(0)})


def test_code_for_sizes_that_do_not_broadcast_is_not_used_for_those_that_do(target):
    graph = """(int64 n, float[m] x, float[k] w) => (float[j] y) {
        y = Loop(n, , x) <body = b(int64 i, bool c, float[m] s) => (bool go, float[j] t) {
            go = Identity(c) t = Add(s, w) }> }"""
    sizes = [(0, 3, 2), (2, 1, 4), (2, 4, 1)]
    check(graph, target, *({"n": np.array(n), "x": normal(m), "w": normal(k)} for n, m, k in sizes))


def test_a_body_may_break_out_of_a_loop_that_has_only_a_trip_count(target):
    graph = """(int64 n, float[2] x) => (float[2] y) {
        y = Loop(n, , x) <body = b(int64 i, bool c, float[2] s) => (bool go, float[2] t) {
            one = Constant<value_int=1>() go = Less(i, one) t = Add(s, s) }> }"""
    check(graph, target, {"n": np.array(5), "x": normal(2)})
