"""The standard's attention, and ONNX Runtime's kinds of it, with free batch and lengths."""

from functools import partial

import numpy as np
import pytest
from lone_nodes import MICROSOFT, check, fed, integers, lone
from onnx import TensorProto, helper
from onnx_models import Exporter, assert_matches_onnxruntime, normal

import trivet

contributed = partial(check, domain=MICROSOFT)
ANGLES = normal(32, 8)
TABLES = np.cos(ANGLES), np.sin(ANGLES)


def rows(length, width, seed=0, batch=2):
    return fed(normal(batch, length, width, seed=seed), 0, 1)


def cache(length, heads=2, seed=0, batch=2):
    return fed(normal(batch, heads, length, 16, seed=seed), 0, 2)


def providers(model, feeds):
    return [step["provider"] for step in model.explain(feeds).to_dict()["steps"]]


def test_a_decoder_prompts_and_steps_on_one_fused_kernel():
    def operands(new, past):
        mask = fed(normal(2, 1, new, past + new) > -1, 0, 2, 3)
        return (
            rows(new, 64),
            rows(new, 32, 1),
            rows(new, 32, 2),
            mask,
            cache(past),
            cache(past, 2, 1),
        )

    attributes = {"q_num_heads": 4, "kv_num_heads": 2, "is_causal": 1, "outputs": 3, "opset": 23}
    model, feeds = check("Attention", *operands(5, 3), **attributes)
    assert sum("attention" in name for name in providers(model, feeds)) == 1
    model.run(lone("Attention", *operands(1, 8))[1])
    assert model.compilations == 1


def test_a_query_that_sees_no_key_gives_zeros_and_a_nan_stays_one():
    q, mask = normal(1, 1, 3, 4), np.array([[False] * 3, [True] * 3, [True] * 3])
    q[0, 0, 1, 0] = np.nan
    proto, feeds = lone("Attention", fed(q), *[normal(1, 1, 3, 4)] * 2, fed(mask), opset=23)
    blind, spoilt, plain = trivet.load(proto).run(feeds)["y0"][0, 0]
    assert (blind == 0).all() and np.isnan(spoilt).all() and np.isfinite(plain).all()


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding_turns_part_of_each_head(interleaved):
    positions = fed(np.array([[3, 4, 9], [0, 31, 2]]), 0, 1)
    attributes = {"interleaved": interleaved, "num_heads": 2, "rotary_embedding_dim": 16}
    check("RotaryEmbedding", rows(3, 48), *TABLES, positions, opset=23, **attributes)
    contributed("RotaryEmbedding", rows(3, 48), positions, *TABLES, **attributes)


@pytest.mark.parametrize("x", [rows(3, 48), cache(3)])
def test_rotary_embedding_counts_from_a_lone_position(x):
    contributed("RotaryEmbedding", x, fed(np.array([7])), *TABLES)


MASKS = {
    "none": None,
    "ends": fed(np.int32([5, 3]), 0),
    "ends and starts": fed(np.int32([5, 4, 1, 2]), 0),
    "keys": fed(np.int32([[1, 1, 1, 0, 0], [1, 0, 1, 1, 1]]), 0, 1),
    "pairs": fed((normal(2, 5, 5) > -1).astype(np.int32), 0, 1, 2),
}


@pytest.mark.parametrize("mask", MASKS)
def test_attention_projects_and_masks(mask):
    weights = normal(12, 40) / 3, normal(40)
    attributes = {"num_heads": 2, "qkv_hidden_sizes": [16, 16, 8]}
    contributed("Attention", rows(5, 12), *weights, MASKS[mask], **attributes)


@pytest.mark.parametrize("new", [1, 3])
def test_attention_extends_a_stacked_past(new):
    operands = rows(new, 12), normal(12, 48) / 3, normal(48), None, fed(normal(2, 2, 2, 4, 8), 1, 3)
    contributed("Attention", *operands, num_heads=2, unidirectional=1, outputs=2)


def test_quantized_attention_projects_in_integers():
    x, weights = fed(integers(np.uint8, 2, 5, 12), 0, 1), integers(np.uint8, 12, 48)
    operands = x, weights, normal(48), 0.01, 0.005, MASKS["keys"], np.uint8(120), np.uint8(130)
    contributed("QAttention", *operands, num_heads=2)


@pytest.mark.parametrize("causal", [0, 1])
def test_multi_head_attention_takes_biases_masks_and_a_past(causal):
    new = [rows(3, 32, seed) for seed in range(3)]
    terms = normal(96), MASKS["keys"], fed(normal(1, 2, 3, 5), 2, 3)
    attributes = {"num_heads": 2, "unidirectional": causal, "scale": 0.3, "outputs": 3}
    contributed("MultiHeadAttention", *new, *terms, cache(2), cache(2, seed=1), **attributes)


@pytest.mark.parametrize("queries", [1, 3])
@pytest.mark.parametrize("causal", [0, 1])
def test_cross_attention_takes_keys_as_rows_or_as_heads(queries, causal):
    attributes = {"num_heads": 2, "unidirectional": causal}
    contributed("MultiHeadAttention", rows(queries, 32), rows(5, 32), rows(5, 8), **attributes)
    contributed("MultiHeadAttention", rows(queries, 32), cache(5), cache(5, seed=1), **attributes)


def grouped(new, past, lengths, packed=False):
    batch = len(lengths)
    widths = [128] if packed else [64, 32, 32]
    parts = [rows(new, width, seed, batch) for seed, width in enumerate(widths)]
    pasts = [None if past is None else cache(past, 2, seed, batch) for seed in (0, 1)]
    last, total = fed(np.int32(lengths) - 1, 0), fed(np.int32(max(lengths)))
    return *parts, *[None] * (3 - len(parts)), *pasts, last, total


GROUPED = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}
CALLS = {
    "prompt": (5, None, [5, 5]),
    "padded prompt": (5, 0, [3, 5]),
    "step": (1, 6, [4, 7]),
    "step in a long buffer": (1, 12, [4, 7]),
    "second prompt": (3, 4, [7]),
}


@pytest.mark.parametrize("call", CALLS)
def test_grouped_attention_writes_each_row_after_its_own_past(call):
    operands = grouped(*CALLS[call], packed=call == "step")
    contributed("GroupQueryAttention", *operands, *TABLES, do_rotary=1, **GROUPED)


@pytest.mark.parametrize(
    ("more", "attributes"),
    [
        ((), {"local_window_size": 3}),
        ((), {"softcap": 1.5, "scale": 0.4}),
        ((), {"smooth_softmax": 1}),
        ((), {"causal": 0}),
        ((None, None, None, fed(normal(1, 4, 3, 7), 2, 3), normal(4)), {}),
        ((*TABLES, fed(np.array([[9, 2, 5]]), 0, 1)), {"do_rotary": 1, "rotary_interleaved": 1}),
    ],
)
def test_grouped_attention_has_its_options(more, attributes):
    contributed("GroupQueryAttention", *grouped(3, 4, [7]), *more, **attributes, **GROUPED)


def test_grouped_attention_compiles_once_and_checks_its_lengths():
    model, feeds = contributed("GroupQueryAttention", *grouped(3, 4, [7]), **GROUPED)
    assert sum("attention" in name for name in providers(model, feeds)) == 1
    model.run(lone("GroupQueryAttention", *grouped(1, 7, [8, 5]))[1])
    assert model.compilations == 1
    with pytest.raises(trivet.InputError, match="index 7"):
        model.run(feeds | {"x5": np.int32([7])})


def test_a_first_prompt_counts_on_from_its_first_position():
    operands = *grouped(3, 0, [3, 3]), *TABLES, fed(np.array([[4, 9, 6], [1, 2, 3]]), 0, 1)
    contributed("GroupQueryAttention", *operands, do_rotary=1, **GROUPED)


@pytest.mark.parametrize("heads", [2, 4])
def test_the_number_of_heads_may_be_free(heads):
    check("Attention", *[fed(normal(2, n, 3, 8), 0, 1, 2, 3) for n in (heads, 2, 2)], opset=23)


def test_a_decoder_that_reads_its_lengths_from_a_mask_generates_without_compiling():
    g = Exporter()
    x = g.input("x", np.float32, ["batch", "new", 128])
    mask = g.input("mask", np.int64, ["batch", "total"])
    pasts = [g.input(name, np.float32, ["batch", 2, "past", 16]) for name in "kv"]
    lengths = g.Sub(g.ReduceSum(mask, [1]), 1), g.Gather(g.Shape(mask), 1)
    operands = x, "", "", *pasts, *(g.Cast(n, to=TensorProto.INT32) for n in lengths), *TABLES
    y, k, v = g.node("GroupQueryAttention", *operands, do_rotary=1, domain=MICROSOFT, **GROUPED)
    proto = g.model(y=y, keys=k, values=v)
    proto.opset_import.append(helper.make_opsetid(MICROSOFT, 1))
    model, keys, values = trivet.load(proto), normal(1, 2, 0, 16), normal(1, 2, 0, 16)
    for new in (4, 1, 1, 3):
        mask = np.ones((1, keys.shape[2] + new), np.int64)
        feeds = {"x": normal(1, new, 128), "mask": mask, "k": keys, "v": values}
        assert_matches_onnxruntime(model, proto, feeds)
        _, keys, values = model.run(feeds).values()
    assert model.compilations == 2  # an empty past has a variant of its own
