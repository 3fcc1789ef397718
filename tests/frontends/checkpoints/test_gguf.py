"""A GGUF is the checkpoint that it was converted from, whatever its types and however damaged."""

import json
import pickle
from contextlib import suppress
from pathlib import Path

import gguf
import numpy as np
import pytest
from support.checkpoints import LLAMA, llama_shapes, random_tensors, write_checkpoint
from support.ggufs import KINDS, converted, write_gguf

import trivet
from trivet.api.settings import Settings
from trivet.frontends.checkpoints import opened
from trivet.frontends.checkpoints.gguf.blocks import CODINGS
from trivet.frontends.families import decoder
from trivet.ops.paged import cache_types

TENSORS = random_tensors(llama_shapes(LLAMA))
QUERIES, DOWN = "model.layers.1.self_attn.q_proj.weight", "model.layers.0.mlp.down_proj.weight"
FAMILIES = json.loads((Path(__file__).parents[1] / "families/transformers4.json").read_text())


@pytest.fixture
def llama(tmp_path):
    def write(metadata=None, tensors=None, kind="F32", architecture="llama", **options):
        _, usual, stored = converted(LLAMA, TENSORS)
        contents = usual | (metadata or {}), stored | (tensors or {})
        return write_gguf(tmp_path / "m.gguf", architecture, *contents, kind, **options)

    return write


def logits(source):
    found, at = decoder(opened(source)), np.arange(30, dtype=np.int32)
    types = cache_types(2, found.heads, found.cache_depth, found.cache_dtype)
    feeds = {"tokens": at * 2, "positions": at, "owners": at * 0, "wanted": at}
    feeds["tables"] = np.int32([[0, 1]])
    for name, type in zip(("keys", "values"), types, strict=True):
        feeds |= {f"{name}.{n}": np.zeros(type.shape, "f4") for n in range(found.layers)}
    return trivet.Model(found, Settings("reference")).run(feeds)["logits"]


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("llama, biased", {"hidden_act": "silu"}),
        ("llama, linear", {"hidden_act": "silu"}),
        ("qwen2", {"use_sliding_window": False}),
        ("qwen3, yarn", {}),
        ("qwen3_moe", {}),
        ("gemma3_text", {"query_pre_attn_scalar": 32}),
        ("gpt2", {}),
    ],
)
def test_each_family_gives_the_logits_of_its_safetensors(name, changes, tmp_path):
    config, tensors = FAMILIES[name]["config"] | changes, random_tensors(FAMILIES[name]["shapes"])
    path = write_gguf(tmp_path / "m.gguf", *converted(config, tensors))
    checkpoint = opened(path)
    for key, tensor in tensors.items():
        np.testing.assert_allclose(checkpoint.array(key, *tensor.shape), tensor, 0, 2e-7)
    expected = logits(write_checkpoint(tmp_path, config, tensors))
    np.testing.assert_allclose(logits(path), expected, atol=2e-5)


@pytest.mark.parametrize("kind", CODINGS)
def test_each_type_is_exactly_what_the_gguf_package_makes_of_any_bytes(kind, llama):
    weights, size = gguf.GGML_QUANT_SIZES[KINDS[kind]]
    blocks = np.random.default_rng(0).integers(0, 256, (560, 512 // weights * size), np.uint8)
    matrix = opened(llama({}, {"blk.0.ffn_down.weight": (kind, blocks)})).matrix(DOWN, 560, 512)
    with np.errstate(all="ignore"):
        expected, found = gguf.dequantize(blocks, KINDS[kind]), matrix.dequantized()[0]
    finite = np.isfinite(expected)
    assert finite.mean() > 0.9
    np.testing.assert_array_equal(found[finite], expected[finite])
    assert matrix.nbytes <= 1.2 * blocks.nbytes


@pytest.mark.parametrize("kind", ["F16", "BF16", "Q8_0", "Q4_0"])
def test_rotary_pairs_are_parted_in_any_type(kind, llama):
    expected = gguf.dequantize(gguf.quantize(TENSORS[QUERIES], KINDS[kind]), KINDS[kind])
    matrix = opened(llama(kind=kind)).matrix(QUERIES, 64, 64)
    np.testing.assert_array_equal(matrix.dequantized()[0], expected)
    assert matrix.nbytes == gguf.quantize(expected, KINDS[kind]).nbytes


def test_quantizing_only_ever_takes_bits_away(llama):
    assert opened(llama(kind="Q8_0"), "q4_0").matrix(QUERIES, 64, 64).bits == 4
    assert opened(llama(kind="Q4_1"), "q8_0").matrix(QUERIES, 64, 64).bits == 4


def test_metadata_is_plain_and_goes_into_the_configs(llama):
    metadata = {
        "general.alignment": 128,
        "general.sampling.temp": 0.5,
        "tokenizer.ggml.tokens": ["a", "", "é\0"],
        "tokenizer.ggml.eos_token_id": 2,
        "tokenizer.ggml.eot_token_id": 7,
        "nested": [[1, -2], [3]],
        "flag": True,
    }
    path = llama(metadata, {"rope_freqs.weight": np.arange(1, 9, dtype="f4")})
    checkpoint = pickle.loads(pickle.dumps(opened(path.rename(path.with_name("sha256-0f")))))
    assert metadata.items() <= checkpoint.metadata.items()
    assert checkpoint.generation == {"eos_token_id": [2, 7], "temperature": 0.5}
    assert checkpoint.config["rope_factors"] == [1, 2, 3, 4, 5, 6, 7, 8]
    assert checkpoint.text("sha256-0f") is None
    np.testing.assert_array_equal(checkpoint.array(DOWN, 64, 96), TENSORS[DOWN])


def test_a_split_file_needs_each_shard_under_its_own_name(llama, tmp_path, refused):
    llama(split_max_tensors=8)
    first, second, third = sorted(tmp_path.iterdir())
    for source in tmp_path, third:
        checkpoint = opened(source)
        for name, tensor in TENSORS.items():
            np.testing.assert_array_equal(checkpoint.array(name, *tensor.shape), tensor)
    second.rename(tmp_path / "alone.gguf")
    refused(first, "has no shard 'm-00002-of-00003.gguf'")
    refused(tmp_path / "alone.gguf", "split.no 1 and split.count 3")


def test_all_other_types_are_listed_at_once(llama, refused):
    tensors = {"a": ("IQ4_NL", np.zeros((2, 18), "u1")), "b": ("MXFP4", np.zeros((2, 17), "u1"))}
    refused(llama({}, tensors), "of type IQ4_NL, MXFP4.", trivet.UnsupportedError)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"architecture": "mamba"}, "family 'mamba'"),
        ({"metadata": {"llama.expert_count": 8}}, "mixture of experts"),
        ({"metadata": {"llama.rope.dimension_count": 8}}, "llama.rope.dimension_count"),
        ({"metadata": {"llama.attention.head_count": [4, 2]}}, "for each layer"),
        ({"tensors": {"blk.0.attn_sinks.weight": np.ones(4, "f4")}}, "'blk.0.attn_sinks.weight'"),
        ({"endianess": gguf.GGUFEndian.BIG}, "big-endian"),
    ],
)
def test_what_would_run_wrongly_is_refused(options, words, llama, refused):
    refused(llama(**options), words, trivet.UnsupportedError)


@pytest.mark.parametrize(
    ("metadata", "words"),
    [
        ({"llama.block_count": None}, "lacks llama.block_count"),
        ({"llama.attention.head_count": 0}, "llama.attention.head_count is 0"),
        ({"llama.rope.freq_base": "high"}, "llama.rope.freq_base is 'high'"),
        ({"llama.attention.head_count_kv": 3}, "not pairs for 3 heads"),
    ],
)
def test_senseless_metadata_is_named(metadata, words, llama, refused):
    refused(llama(metadata), words)


def test_a_truncated_file_and_huge_counts_are_refused(llama, refused):
    whole = (path := llama({"words": ["a", "b"]})).read_bytes()
    for size in 0, 3, 20, 50, 600, 1500, len(whole) - 1:
        path.write_bytes(whole[:size])
        refused(path, "is truncated")
    for at in 8, 16, 24, whole.index(b"words") + 13:
        path.write_bytes(whole[:at] + b"\xff" * 8 + whole[at + 8 :])
        refused(path, "it claims")
    path.write_bytes(b"<html>")
    refused(path, "is not a GGUF file")


def test_no_change_to_a_header_gives_another_kind_of_error(llama):
    path, rng = llama(kind="Q8_0"), np.random.default_rng(0)
    whole = np.frombuffer(path.read_bytes(), np.uint8)
    for _ in range(200):
        changed = whole.copy()
        changed[rng.integers(0, 1800)] = rng.choice([0, 1, 8, 9, 12, 255])
        path.unlink()
        changed.tofile(path)
        with suppress(trivet.Error), np.errstate(all="ignore"):
            checkpoint = opened(path)
            checkpoint.matrix(QUERIES, 64, 64), checkpoint.array(DOWN, 64, 96)
