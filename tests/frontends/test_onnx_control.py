"""Branches, loops, functions and containers."""

import numpy as np
import onnx
import pytest
from node_cases import feeds_of, node_cases
from onnx_models import assert_matches_onnxruntime, normal, parse

import trivet

pytestmark = pytest.mark.parametrize("target", ["cpu", "reference"])


def is_native(model, feeds):
    return all(step.native or step.provider != "host" for step in model.explain(feeds).steps)


def check(text, target, calls, compilations=1, opset=21):
    proto = parse(text, opset)
    model = trivet.load(proto, target=target)
    for feeds in calls:
        feeds = {name: np.asarray(x) for name, x in feeds.items()}
        assert_matches_onnxruntime(model, proto, feeds)
        assert is_native(model, feeds)
    assert model.compilations == compilations * (target == "cpu")


def test_branches_may_give_different_sizes(target):
    text = """(bool c, float[n] x) => (float[m] y) { y = If(c) <
        then_branch = a () => (float[m] p) { p = Concat<axis=0>(x, x) },
        else_branch = b () => (float[m] q) { q = Neg(x) }> }"""
    check(text, target, [{"c": c, "x": normal(n)} for c in (True, False) for n in (1, 5)])


def test_branches_of_different_ranks_specialize_on_the_condition_alone(target):
    text = """(float[n,k] x) => (float[] y) <int64[1] one = {1}, int64 unit = {1}> {
        shape = Shape(x) last = Gather(shape, unit) c = Equal(last, unit)
        y = If(c) <then_branch = a () => (float[] p) { p = Squeeze(x, one) },
                   else_branch = b () => (float[] q) { q = Identity(x) }> }"""
    shapes = [(2, 1), (7, 1), (2, 3), (5, 9), (3, 1)]
    check(text, target, [{"x": normal(*shape)} for shape in shapes], compilations=2)


def test_a_branch_that_is_invalid_for_these_shapes_fails_only_when_taken(target):
    text = """(bool c, float[4] x) => (float[] y) <int64[2] shape = {3, 3}> { y = If(c) <
        then_branch = a () => (float[] p) { p = Reshape(x, shape) },
        else_branch = b () => (float[] q) { q = Neg(x) }> }"""
    model, x = trivet.load(parse(text), target=target), normal(4)
    np.testing.assert_array_equal(model.run({"c": np.array(False), "x": x})["y"], -x)
    with pytest.raises(trivet.InputError, match="Reshape"):
        model.run({"c": np.array(True), "x": x})


def test_a_counted_loop_collects_in_place(target):
    text = """(int64 n, float[k] x) => (float[k] y, float[n,k] all) { y, all = Loop(n, , x) <
        body = b (int64 i, bool c, float[k] s) => (bool d, float[k] t, float[k] u) {
            d = Identity(c) f = Cast<to=1>(i) t = Add(s, f) u = Mul(t, x) }> }"""
    check(text, target, [{"n": n, "x": normal(k)} for n, k in [(1, 3), (6, 3), (40, 17)]])
    model = trivet.load(parse(text), target=target)
    assert model.run({"n": np.array(0), "x": normal(3)})["all"].shape == (0, 3)


def test_a_loop_may_stop_early_and_grow_its_state(target):
    text = """(int64 n, float limit, float[k] x) => (float[m] y, float[t] sums) <bool go = {1}> {
        y, sums = Loop(n, go, x) <
        body = b (int64 i, bool c, float[] s) => (bool d, float[] t, float total) {
            t = Concat<axis=0>(s, x) total = ReduceL1<keepdims=0>(t) d = Less(total, limit) }> }"""
    calls = [(2**63 - 1, 20), (3, 1000), (5, 0)]
    check(text, target, [{"n": n, "limit": np.float32(m), "x": normal(3)} for n, m in calls])


def test_a_collected_shape_may_be_found_inside_the_loop(target):
    text = """(int64 n, float[k] x) => (int64[n,1,m] all) { all = Loop(n, "") <
        body = b (int64 i, bool c) => (bool d, int64[1,m] u) {
            d = Identity(c) found = NonZero(x) u = Add(found, i) }> }"""
    check(text, target, [{"n": 3, "x": np.float32(x)} for x in ([1, 0, 2], [0, 0, 0, 4])])


def test_a_scan_takes_axes_and_directions(target):
    text = """(float[b] s, float[b,t] x) => (float[b] y, float[b,t] all) { y, all = Scan(s, x) <
        num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
        scan_output_axes = [-1], scan_output_directions = [1],
        body = b (float[b] p, float[b] e) => (float[b] q, float[b] r) {
            q = Add(p, e) r = Neg(q) }> }"""
    check(text, target, [{"s": normal(b), "x": normal(b, t)} for b, t in [(2, 1), (3, 9)]])


def test_functions_take_attributes_defaults_and_absent_inputs(target):
    proto = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "own": 1]>
        g (float[n] x, float top) => (float[n] y) {
            a = own.Act<slope = 0.5>(x) y = own.Act(a, top) }
        <domain: "own", opset_import: ["": 21]>
        Act <slope: float = 0.25> (v, most) => (w) {
            r = LeakyRelu<alpha: float = @slope>(v) w = Clip(r, , most) }""")
    x = np.float32([-8, 1, 9])
    y = trivet.load(proto, target=target).run({"x": x, "top": np.float32(4)})["y"]
    np.testing.assert_array_equal(y, np.float32([-1, 1, 4]))


def test_a_sequence_of_known_length_needs_no_host_step(target):
    text = """(float[n,6] x, int64 i) => (float[n,2] y, float[3,n,2] z) <int64 two = {2}> {
        parts = SplitToSequence<axis=1>(x, two) y = SequenceAt(parts, i)
        z = ConcatFromSequence<axis=0, new_axis=1>(parts) }"""
    check(text, target, [{"x": normal(n, 6), "i": i} for n, i in [(1, 0), (4, -1)]])


def test_a_sequence_input_of_any_length_compiles_once(target):
    text = "(seq(float[n]) s, int64 i) => (float[m] y, float[k] z) {"
    text += "y = SequenceAt(s, i) z = ConcatFromSequence<axis=0>(s) }"
    model = trivet.load(parse(text), target=target)
    for parts in ([normal(2)], [normal(3), normal(0), normal(5)]):
        outputs = model.run({"s": parts, "i": np.array(-1)})
        np.testing.assert_array_equal(outputs["y"], parts[-1])
        np.testing.assert_array_equal(outputs["z"], np.concatenate(parts))
    assert model.compilations == (target == "cpu")
    with pytest.raises(trivet.InputError, match="position 3 is outside a sequence of 3"):
        model.run({"s": parts, "i": np.array(3)})
    with pytest.raises(trivet.InputError, match="a list of arrays"):
        model.run({"s": parts[0], "i": np.array(0)})


def test_an_optional_input_may_be_left_out(target):
    text = """(optional(float[n]) b, float[n] x) => (float[n] y) { has = OptionalHasElement(b)
        y = If(has) <then_branch = t () => (float[n] p) { v = OptionalGetElement(b) p = Add(x, v) },
                     else_branch = e () => (float[n] q) { q = Neg(x) }> }"""
    model, x = trivet.load(parse(text), target=target), normal(3)
    for feeds, expected in [({"b": x}, 2 * x), ({}, -x), ({"b": None}, -x)]:
        np.testing.assert_array_equal(model.run({"x": x, **feeds})["y"], expected)


def test_strings_move_without_a_host_step(target):
    text = """(string[n] x, int64[k] i) => (string[m] y, bool[n] z) <string[1] word = {"é"}> {
        picked = Gather(x, i) y = Concat<axis=0>(picked, word) z = Equal(x, word) }"""
    model = trivet.load(parse(text), target=target)
    feeds = {"x": np.array(["a", "é", ""]), "i": np.array([2, 0])}
    assert [y.tolist() for y in model.run(feeds).values()] == [["", "a", "é"], [False, True, False]]
    assert is_native(model, feeds)
    with pytest.raises(trivet.InputError, match="must have strings"):
        model.run(feeds | {"x": np.arange(3)})


def test_a_size_of_1_that_is_found_at_run_time_broadcasts(target):
    text = """(float[n] x, float[m] b) => (float[k] y) <int64[1] flat = {-1}> {
        at = NonZero(x) places = Reshape(at, flat) kept = Gather(x, places) y = Add(kept, b) }"""
    calls = [([0, 2, 0], 4), ([1, 2, 3], 3), ([1, 2, 0], 1), ([0, 0], 1)]
    check(text, target, [{"x": np.float32(x), "b": normal(m)} for x, m in calls])
    with pytest.raises(trivet.InputError, match="is 2, but must be 3"):
        trivet.load(parse(text), target=target).run({"x": np.float32([1, 2]), "b": normal(3)})


def test_a_squeeze_whose_rank_would_follow_the_data_fails_only_where_it_would(target):
    text = "(float[n] x) => (int64[] y) { at = NonZero(x) y = Squeeze(at) }"
    check(text, target, [{"x": np.float32(x)} for x in ([1, 0, 2], [0, 0], [1] * 100)])
    with pytest.raises(trivet.InputError, match="Squeeze that names no axes"):
        trivet.load(parse(text), target=target).run({"x": np.float32([0, 5])})


def test_a_graph_that_is_passed_to_a_function_may_use_the_callers_names(target):
    proto = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "local": 1]>
        g (bool c, float[2] a, float[2] b) => (float[2] y) {
            y = local.Choose<first = t() => (float[2] u) { u = Neg(a) }>(c, b) }
        <domain: "local", opset_import: ["": 21]> Choose<first>(c, x) => (y) {
            y = If(c) <then_branch: graph = @first,
                       else_branch = e() => (float[2] v) { v = Identity(x) }> }""")
    model, a, b = trivet.load(proto, target=target), normal(2), normal(2, seed=1)
    for flag, wanted in ((True, -a), (False, b)):
        np.testing.assert_array_equal(model.run({"c": np.array(flag), "a": a, "b": b})["y"], wanted)


@pytest.mark.parametrize("split", ["int64[1,2]", "float"])
def test_a_split_must_be_an_integer_or_a_list(target, split):
    text = f"(float[4] x, {split} s) => (seq(float[n]) y) {{ y = SplitToSequence(x, s) }}"
    with pytest.raises(trivet.ModelError, match="its split is"):
        trivet.load(parse(text), target=target)


def test_a_sequence_may_mix_ranks_through_a_loop(target):
    case = node_cases()["test_loop16_seq_none"]  # onnx's own comparison cannot take its scalar
    inputs, (expected,) = case.data_sets[0]
    (found,) = trivet.load(case.model, target=target).run(feeds_of(case, inputs)).values()
    for got, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)
