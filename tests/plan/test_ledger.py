"""The runs, operations and bytes that a plan tallies."""

import numpy as np
import onnx
import pytest

import trivet
from trivet.api.loading import frontend
from trivet.api.settings import Settings
from trivet.plan.ledger import Ledger


def ones(*shape):
    return np.ones(shape, np.float32)


def tally(graph, feeds, **weights):
    """Each step's kind, runs, operations and bytes. Tallying must change no output."""
    model = onnx.parser.parse_model('<ir_version: 11, opset_import: ["": 23]> model ' + graph)
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, weights.values(), weights))
    ledger = Ledger()
    tallied = trivet.Model(frontend(model), Settings(instrument=ledger.instrument))
    np.testing.assert_equal(tallied.run(feeds), trivet.load(model).run(feeds))
    entries = ledger.take().tolist()
    assert all((nanoseconds > 0) == (runs > 0) for nanoseconds, runs, *_ in entries)
    assert not ledger.take().any()
    assert [account.step for account in ledger.accounts] == list(tallied.explain(feeds).steps)
    return [(x.kind, *entry[1:]) for x, entry in zip(ledger.accounts, entries, strict=True)]


def test_a_product_counts_its_multiply_adds_and_each_buffer_once():
    graph = "(float[n, 8] x) => (float[n, 64] y) { p = MatMul(x, w) y = Relu(p) }"
    assert tally(graph, {"x": ones(5, 8)}, w=ones(8, 64)) == [
        ("dot", 1, 2 * 5 * 8 * 64, 4 * (5 * 8 + 8 * 64 + 5 * 64))
    ]


def test_a_grouped_convolution_counts_the_channels_of_a_group():
    graph = "(float[1, 8, n] x) => (float[1, 6, m] y) { y = Conv<group = 2, strides = [2]>(x, w) }"
    steps = tally(graph, {"x": ones(1, 8, 11)}, w=ones(6, 4, 3))
    assert sum(operations for _, _, operations, _ in steps) == 2 * (6 * 5) * (4 * 3)


def test_attention_counts_both_of_its_products():
    graph = """(float[1, 2, m, 8] q, float[1, 2, n, 8] k, float[1, 2, n, 4] v)
        => (float[1, 2, m, 4] y) { y = Attention(q, k, v) }"""
    steps = tally(graph, {"q": ones(1, 2, 3, 8), "k": ones(1, 2, 5, 8), "v": ones(1, 2, 5, 4)})
    assert sum(operations for _, _, operations, _ in steps) == 2 * (2 * 3 * 5) * (8 + 4)


def test_a_gather_counts_only_the_rows_that_it_takes():
    graph = "(int64[n] i) => (float[n, 16] y) { y = Gather(table, i) }"
    steps = tally(graph, {"i": np.arange(3)}, table=ones(1000, 16))
    assert steps == [("copy", 1, 0, 3 * 8 + 2 * 3 * 16 * 4)]


@pytest.mark.parametrize("flag", [True, False])
def test_the_branch_that_is_not_taken_costs_nothing(flag):
    graph = """(bool flag, float[4, 4] x) => (float[4, 4] y) { y = If(flag) <
        then_branch = a () => (float[4, 4] p) { p = MatMul(x, x) },
        else_branch = b () => (float[4, 4] q) { q = Neg(x) }> }"""
    steps = {kind: rest for kind, *rest in tally(graph, {"flag": np.array(flag), "x": ones(4, 4)})}
    assert steps["dot"][:2] == ([1, 2 * 4**3] if flag else [0, 0])
    assert steps["elementwise"] == ([0, 0, 0] if flag else [1, 0, 2 * 64])


def test_a_loop_adds_up_its_turns_at_the_sizes_that_they_had():
    graph = """(int64 turns, float[1, 4] x) => (float[n, 4] y) { y = Loop(turns, , x) <
        body = doubles (int64 i, bool go, float[m, 4] rows) => (bool again, float[k, 4] more) {
            again = Identity(go)
            product = MatMul(rows, w)
            more = Concat<axis = 0>(rows, product)
        }> }"""
    steps = tally(graph, {"turns": np.array(3), "x": ones(1, 4)}, w=ones(4, 4))
    assert [step[1:3] for step in steps if step[0] == "dot"] == [(3, 2 * (1 + 2 + 4) * 4 * 4)]


def test_a_size_from_data_counts_as_it_was_found():
    graph = """(float[n, 4] x, bool[n] keep) => (float[m, 4] y) {
        kept = Compress<axis = 0>(x, keep) y = MatMul(kept, w) }"""
    steps = tally(graph, {"x": ones(9, 4), "keep": np.arange(9) < 2}, w=ones(4, 4))
    assert sum(operations for _, _, operations, _ in steps) == 2 * 2 * 4 * 4


def test_a_specialized_variant_has_accounts_of_its_own():
    graph = "(float[n] a, float[m] b) => (float[n] y) { y = Add(a, b) }"
    assert tally(graph, {"a": ones(6), "b": ones(1)}) == [("elementwise", 1, 0, 4 * (6 + 1 + 6))]
