"""An ONNX encoder is found with its other files, and shares a call only where that is safe."""

import json

import numpy as np
import onnx
import pytest
from support.checkpoints import write_checkpoint
from support.encoders import PIECES, WIDTH, pooling, tokenizer_files, write_modules
from support.oracles import assert_same_bits

import trivet
from trivet.frontends.checkpoints import located
from trivet.llm.embedding import recipe
from trivet.llm.kinds import kind_of

TABLE = np.random.default_rng(0).standard_normal((len(PIECES), WIDTH), np.float32)
TEXTS, IDS = ["a b", "", "c d"], [[0, 5, 6, 2], [0, 2], [0, 7, 8, 2]]
MEANS = np.stack([TABLE[ids].mean(0) for ids in IDS])
UNITS = MEANS / np.linalg.norm(MEANS, axis=1, keepdims=True)
INPUTS = "int64[b, n] input_ids, int64[b, n] attention_mask"


def export(folder, body="y = Identity(rows)", outputs="y", inputs=INPUTS, **config):
    write_checkpoint(folder, config, {}, files=tokenizer_files())
    (folder / "model.safetensors").unlink()
    graph = f"g ({inputs}) => ({outputs}) {{ rows = Gather(table, input_ids)\n{body} }}"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')
    model.graph.initializer.append(onnx.numpy_helper.from_array(TABLE, "table"))
    (folder / "onnx").mkdir()
    onnx.save(model, folder / "onnx" / "model.onnx")
    return folder


def embedded(source, **options):
    return trivet.Embedder(source, target="reference", **options).embed(TEXTS)


@pytest.mark.parametrize("part", ["", "onnx", "onnx/model.onnx"])
def test_its_files_are_beside_it_or_above(part, tmp_path):
    np.testing.assert_allclose(embedded(export(tmp_path) / part), UNITS, atol=1e-6)
    write_modules(tmp_path, [pooling(pooling_mode="max")])
    assert_same_bits(embedded(tmp_path / part), np.stack([TABLE[ids].max(0) for ids in IDS]))
    assert kind_of(tmp_path / part) == ("graph" if part.endswith(".onnx") else "embedder")


def test_one_on_the_hub_is_pooled_as_its_original_is(tmp_path, monkeypatch):
    (original := tmp_path / "original").mkdir()
    write_modules(original, [pooling()])
    folder = export(tmp_path / "export", _name_or_path="owner/original")
    monkeypatch.setattr(recipe, "located", {"hf://owner/original": located(original)}.get)
    np.testing.assert_allclose(embedded(folder), UNITS, atol=1e-6)
    monkeypatch.setattr(type(located(folder)), "on_hub", True)
    np.testing.assert_allclose(embedded(folder), MEANS, atol=1e-6)


def test_one_that_pools_by_itself_is_not_pooled_again(tmp_path):
    body = "sentence_embedding = ReduceMin<axes=[1], keepdims=0>(rows)"
    export(tmp_path, body, "rows, sentence_embedding")
    assert_same_bits(embedded(tmp_path), np.stack([TABLE[ids].min(0) for ids in IDS]))


@pytest.mark.parametrize("axes", ["[0, 1]", "[1]"], ids=["across texts", "across padding"])
def test_texts_that_could_affect_each_other_do_not_meet(axes, tmp_path):
    body = f"mean = ReduceMean<axes={axes}>(rows)\ny = Add(rows, mean)"
    found = trivet.Embedder(export(tmp_path, body), normalize=False).embed(TEXTS)
    np.testing.assert_allclose(found, 2 * MEANS, atol=1e-6)


def test_a_fixed_length_is_filled(tmp_path):
    folder = export(tmp_path, inputs="int32[1, 6] input_ids, int32[1, 6] attention_mask")
    np.testing.assert_allclose(embedded(folder), UNITS, atol=1e-6)
    assert trivet.Embedder(folder, target="reference").max_tokens == 6


def test_logits_are_a_reranker_s(tmp_path):
    body = "logits = ReduceMean<axes=[1], keepdims=0>(rows)"
    folder = export(tmp_path, body, "logits", architectures=["BertForSequenceClassification"])
    assert kind_of(folder) == "reranker"
    found = trivet.Reranker(folder, target="reference").score("a", ["b"])
    np.testing.assert_allclose(found[0], TABLE[[0, 5, 2, 6, 2]].mean(0), atol=1e-6)
    with pytest.raises(trivet.UnsupportedError, match="no states"):
        embedded(folder)


def test_what_is_no_encoder_of_texts_is_refused(tmp_path):
    with pytest.raises(trivet.UnsupportedError, match="pixels"):
        embedded(export(tmp_path / "a", inputs=f"{INPUTS}, float[b, 3] pixels"))
    (export(folder := tmp_path / "b") / "tokenizer.json").unlink()
    with pytest.raises(trivet.ModelError, match=r"no tokenizer\.json"):
        embedded(folder / "onnx" / "model.onnx")
    outside = [{"type": "sentence_transformers.models.Transformer", "path": "../a"}]
    (folder / "modules.json").write_text(json.dumps(outside))
    with pytest.raises(trivet.ModelError, match="outside its folder"):
        embedded(folder)
