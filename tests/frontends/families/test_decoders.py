"""Each family gives the logits of transformers, in any chunks, or refuses the config."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from support.checkpoints import random_tensors, write_checkpoint, write_llama
from support.decoders import COLUMNS, ROWS, TOKENS, write_case
from support.oracles import assert_same_bits

import trivet
from trivet.api.settings import Settings
from trivet.frontends.checkpoints import opened
from trivet.frontends.families import DECODERS, decoder, decoding
from trivet.ir import dtypes
from trivet.ir.sizes import Sizes
from trivet.ops.paged import cache_types
from trivet.ops.projections import projection
from trivet.targets.cpu import isas

CASES = {
    f"{name} ({file.stem})": case
    for file in sorted(Path(__file__).parent.glob("transformers*.json"))
    for name, case in json.loads(file.read_text()).items()
}


def case_of(name, version=4, **changes):
    case = CASES[f"{name} (transformers{version})"]
    return case | {"config": case["config"] | changes}


class Runner:
    def __init__(self, folder, target="reference", cache_dtype=dtypes.f32):
        self.decoder = decoder(opened(folder), cache_dtype)
        self.model = trivet.Model(self.decoder, Settings(target, threads=2))

    def logits(self, chunk=40):
        """The pages are out of order, and hold NaN until they are written."""
        found = self.decoder
        types = cache_types(4, found.heads, found.cache_depth, found.cache_dtype)
        feeds = {
            f"{name}.{layer}": np.full(type.shape, np.nan, type.dtype.numpy)
            for layer in range(found.layers)
            for name, type in zip(("keys", "values"), types, strict=True)
        }
        parts = []
        for start in range(0, len(TOKENS), chunk):
            at = np.arange(len(TOKENS), dtype=np.int32)[start : start + chunk]
            feeds |= {"tokens": TOKENS[at], "positions": at, "owners": at * 0 + 1}
            feeds |= {"tables": np.int32([[0, 0, 0], [3, 1, 2]]), "wanted": at[::-1] - start}
            parts.append(self.model.run(feeds)["logits"][::-1])
        return np.concatenate(parts)


def assert_recorded(logits, case, tolerance=3e-5):
    np.testing.assert_allclose(logits[ROWS, COLUMNS], case["logits"], atol=tolerance)


@pytest.mark.parametrize("name", CASES)
def test_logits_are_those_of_transformers(name, tmp_path):
    assert_recorded(Runner(write_case(tmp_path, CASES[name])).logits(), CASES[name])


def test_every_family_has_a_recorded_case():
    assert {case["config"]["model_type"] for case in CASES.values()} == set(DECODERS)


@pytest.mark.parametrize("name", ["qwen3_moe, partly dense", "gemma3_text", "gpt2"])
def test_compiled_code_gives_the_same_bits_in_any_chunks(name, tmp_path):
    runner = Runner(write_case(tmp_path, case_of(name)), "cpu")
    assert_recorded(whole := runner.logits(), case_of(name))
    for chunk in (1, 7):
        assert_same_bits(runner.logits(chunk), whole)


def test_heads_of_any_depth_are_padded_for_the_tuned_attention(tmp_path, monkeypatch):
    folder = write_llama(tmp_path, hidden_size=40)
    padded = Runner(folder, "cpu")
    assert (padded.decoder.depth, padded.decoder.cache_depth) == (10, 16)
    assert ".paged" in str(padded.model.explain()) or isas.host().name == "sse2"
    logits = padded.logits()
    monkeypatch.setattr(decoding, "_GRAIN", 1)
    np.testing.assert_allclose(logits, Runner(folder).logits(), atol=3e-5)


def test_a_cache_of_f16_is_close_and_has_a_role_of_its_own(tmp_path):
    folder = write_case(tmp_path, case_of("llama"))
    runner = Runner(folder, cache_dtype=dtypes.f16)
    assert_recorded(runner.logits(), case_of("llama"), 5e-3)
    assert runner.decoder.role != decoder(opened(folder)).role


@pytest.mark.parametrize(
    ("name", "prefix"), [("gpt2", "transformer."), ("llama 3, tied", "model.")]
)
def test_the_body_may_be_saved_without_its_prefix(name, prefix, tmp_path):
    case = case_of(name)
    tensors = {key.removeprefix(prefix): x for key, x in random_tensors(case["shapes"]).items()}
    assert_recorded(Runner(write_checkpoint(tmp_path, case["config"], tensors)).logits(), case)


def test_a_tied_table_may_be_saved_as_the_head(tmp_path):
    case = case_of("llama 3, tied")
    tensors = random_tensors(case["shapes"])
    tensors["lm_head.weight"] = tensors.pop("model.embed_tokens.weight")
    assert_recorded(Runner(write_checkpoint(tmp_path, case["config"], tensors)).logits(), case)


@pytest.mark.parametrize(("factor", "dtype"), [(1, np.float16), (-2, np.float32)])
def test_a_head_is_tied_only_if_it_equals_the_table(factor, dtype, tmp_path):
    case = case_of("llama 3, tied")
    tensors = random_tensors(case["shapes"])
    table = tensors["model.embed_tokens.weight"].astype(np.float16)
    tensors["model.embed_tokens.weight"] = table
    alone = Runner(write_checkpoint(tmp_path / "alone", case["config"], tensors)).logits()
    tensors["lm_head.weight"] = table.astype(dtype) * factor
    both = write_checkpoint(tmp_path / "both", case["config"], tensors)
    np.testing.assert_array_equal(Runner(both).logits(), alone * factor)
    reads = [x.inputs for x in decoder(opened(both))(Sizes()).graph.nodes]
    assert sum(reads[-1][1] in inputs for inputs in reads) == (2 if factor == 1 else 1)


@pytest.mark.parametrize(
    ("name", "kept"), [("llama 3, tied", {"lm_head": 8}), ("qwen3_moe", {"lm_head": 8, "gate": 0})]
)
def test_four_bits_spare_the_last_layer_and_routers(name, kept, tmp_path):
    graph = decoder(opened(write_case(tmp_path, case_of(name)), "q4_0"))(Sizes()).graph
    bits = {x.origins[0].split(".")[-1]: x["bits"] for x in graph.nodes if x.op is projection}
    assert {part: n for part, n in bits.items() if n != 4} == kept


def test_factors_divide_the_frequencies(tmp_path):
    case = case_of("llama, linear", rope_scaling=None, rope_factors=[4.0] * 8)
    assert_recorded(Runner(write_case(tmp_path, case)).logits(), case)


def test_older_configs_name_a_scaling_by_type_and_leave_out_what_is_usual(tmp_path):
    case = case_of("llama, linear", rope_scaling={"type": "linear", "factor": 4})
    for key in ("head_dim", "rope_theta", "rms_norm_eps", "mlp_bias", "tie_word_embeddings"):
        del case["config"][key]
    assert_recorded(Runner(write_case(tmp_path, case)).logits(), case)


def test_yarn_lengthens_the_context(tmp_path):
    case = case_of("qwen3, yarn", max_position_embeddings=40)
    assert decoder(opened(write_case(tmp_path, case))).context == 128


def test_nodes_are_named_after_their_modules(tmp_path):
    text = str(Runner(write_case(tmp_path, case_of("llama"))).model.explain())
    assert "model.layers.1.mlp.down_proj" in text
    assert "lm_head" in text


def test_more_layers_need_no_more_kernels(tmp_path):
    def kernels(layers):
        folder = write_llama(tmp_path / str(layers), num_hidden_layers=layers)
        text = str(Runner(folder, "cpu").model.explain())
        return re.search(r"(\d+) kernels", text)[1]

    assert kernels(3) == kernels(7)


def refusal(kind, folder, name, changes):
    with pytest.raises(kind, match=r"in the config of .*\nFix: ") as caught:
        decoder(opened(write_case(folder, case_of(name, **changes))))
    return str(caught.value)


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("llama", {"model_type": "mamba"}, "gemma3, gemma3_text, gpt2, llama, mistral, qwen2"),
        ("llama", {"hidden_act": "mish"}, "hidden_act is 'mish'"),
        ("llama", {"rope_scaling": {"type": "longrope"}}, "rope_scaling.type is 'longrope'"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        ("llama", {"is_causal": False}, "is_causal is False"),
        ("mistral", {"layer_types": ["chunked_attention"] * 2}, "layer_types is"),
        ("gemma3_text", {"attn_logit_softcapping": 50}, "attn_logit_softcapping is 50"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention is True"),
    ],
)
def test_what_is_not_implemented_is_refused(name, changes, words, tmp_path):
    assert words in refusal(trivet.UnsupportedError, tmp_path, name, changes)


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("llama", {"model_type": None}, "model_type is missing"),
        ("llama", {"hidden_size": "64"}, "hidden_size is '64', but it must be an integer"),
        ("llama", {"num_hidden_layers": 10**9}, "from 1 to 4096"),
        ("llama", {"num_key_value_heads": 3}, "a divisor of the 4 heads"),
        ("llama", {"head_dim": 15}, "even"),
        ("llama", {"rms_norm_eps": -1}, "rms_norm_eps is -1"),
        ("llama", {"rope_theta": 1}, "above 1"),
        ("llama", {"rope_scaling": {"type": "linear"}}, "rope_scaling.factor is missing"),
        ("llama", {"rope_factors": [1, 2]}, "a list of 8 positive numbers"),
        ("llama", {"tie_word_embeddings": "false"}, "true or false"),
        ("mistral", {"sliding_window": 0}, "sliding_window is 0"),
        ("qwen2", {"layer_types": ["sliding_attention"] * 2}, "no window is in use"),
        ("qwen3_moe", {"num_experts_per_tok": 5}, "from 1 to 4"),
        ("gemma3", {"text_config": {"head_dim": 0}}, "text_config.head_dim is 0"),
        ("gpt2", {"n_head": 5}, "a divisor of the width"),
    ],
)
def test_a_senseless_config_is_an_error(name, changes, words, tmp_path):
    assert words in refusal(trivet.ModelError, tmp_path, name, changes)


@pytest.mark.parametrize(
    ("changes", "tensor"),
    [
        ({"intermediate_size": 80}, "model.layers.0.mlp.gate_proj.weight"),
        ({"num_hidden_layers": 3}, "model.layers.2.input_layernorm.weight"),
        ({"attention_bias": True}, "model.layers.0.self_attn.q_proj.bias"),
    ],
)
def test_tensors_that_do_not_fit_the_config_are_named(changes, tensor, tmp_path):
    with pytest.raises(trivet.ModelError, match=tensor):
        Runner(write_case(tmp_path, case_of("llama", **changes))).logits()
