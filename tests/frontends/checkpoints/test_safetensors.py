"""Safetensors are read in place, and each way in which a folder can be wrong has its own error."""

import json
import pickle

import gguf
import ml_dtypes
import numpy as np
import pytest
from support.checkpoints import LLAMA, llama_shapes, random_tensors, write_checkpoint, write_llama

import trivet
from trivet.frontends.checkpoints import opened

TENSORS = random_tensors(llama_shapes(LLAMA))
DOWN, NORM = "model.layers.1.mlp.down_proj.weight", "model.norm.weight"
INDEX, SECOND = "model.safetensors.index.json", "model-00002-of-00003.safetensors"


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_weights_keep_their_type_and_are_not_copied(dtype, shards, tmp_path):
    checkpoint = opened(write_llama(tmp_path, dtype=dtype, shards=shards))
    for name, tensor in TENSORS.items():
        found = checkpoint.array(name, *tensor.shape)
        np.testing.assert_array_equal(found, tensor.astype(dtype).astype("f4"), strict=True)
    matrix, again = (checkpoint.matrix(DOWN, 64, 96) for _ in "12")
    assert matrix.planes[0].dtype == dtype and np.shares_memory(*matrix.planes, *again.planes)
    turned = checkpoint.matrix(DOWN, 96, 64, transposed=True)
    np.testing.assert_array_equal(turned.dequantized()[0].T, checkpoint.array(DOWN, 64, 96))
    assert checkpoint.config == LLAMA and DOWN in checkpoint and "other" not in checkpoint


def test_any_of_its_files_names_a_checkpoint(tmp_path):
    digest = opened(write_llama(tmp_path, shards=3)).digest
    assert opened(tmp_path / SECOND).digest == opened(str(tmp_path / INDEX)).digest == digest
    (tmp_path / INDEX).unlink()
    assert opened(tmp_path).digest == digest


def test_the_digest_follows_weights_config_and_quantization_but_not_the_folder(tmp_path):
    first, same = (opened(write_llama(tmp_path / name)).digest for name in "ab")
    others = opened(write_llama(tmp_path / "c", seed=1)), opened(tmp_path / "a", "q8_0")
    changed = opened(write_llama(tmp_path / "d", rope_theta=5.0))
    assert first == same and len({first, changed.digest, *(x.digest for x in others)}) == 4


def test_other_files_are_read_when_asked_for(tmp_path):
    files = {"generation_config.json": '\ufeff{"top_k": 3}', "a/b.json": [1], "t.jinja": "é"}
    checkpoint = opened(write_llama(tmp_path, files=files))
    assert (checkpoint.generation, checkpoint.json("a/b.json")) == ({"top_k": 3}, [1])
    assert (checkpoint.text("t.jinja"), checkpoint.path("t.jinja")) == ("é", tmp_path / "t.jinja")
    assert checkpoint.json("none") is checkpoint.text("none") is checkpoint.path("none") is None


def test_fused_experts_go_by_the_name_of_each(tmp_path):
    fused = random_tensors({"m.experts.gate_up_proj": (3, 8, 5), "m.experts.down_proj": (3, 5, 4)})
    checkpoint, (both, down) = opened(write_checkpoint(tmp_path, {}, fused)), fused.values()
    for name, expected in {"gate": both[2, :4], "up": both[2, 4:], "down": down[2]}.items():
        found = checkpoint.matrix(f"m.experts.2.{name}_proj.weight", *expected.shape)
        np.testing.assert_array_equal(found.dequantized()[0], expected)


@pytest.mark.parametrize("kind", ["q8_0", "q4_0"])
def test_quantizing_gives_the_weights_of_the_gguf_package(kind, tmp_path):
    tensors = random_tensors({"tall": (4100, 128), "odd": (16, 40)})
    tensors["tall"][0], tensors["tall"][1] = 0, 1e-42
    checkpoint = opened(write_checkpoint(tmp_path, {}, tensors), kind)
    stored = gguf.GGMLQuantizationType[kind.upper()]
    with np.errstate(all="ignore"):
        blocks = gguf.quantize(tensors["tall"], stored)
    matrix = checkpoint.matrix("tall", 4100, 128)
    np.testing.assert_array_equal(matrix.dequantized()[0], gguf.dequantize(blocks, stored))
    assert matrix.nbytes == blocks.nbytes // 4100 * 4112
    np.testing.assert_array_equal(checkpoint.matrix("odd", 16, 40).dequantized()[0], tensors["odd"])
    np.testing.assert_array_equal(checkpoint.array("tall", 4100, 128), tensors["tall"])
    with pytest.raises(trivet.InputError, match="'q8_0', 'q4_0'"):
        opened(tmp_path, "q4_k")


def test_a_checkpoint_outlives_its_files_and_pickles(tmp_path):
    checkpoint = opened(write_llama(tmp_path))
    digest = checkpoint.digest
    (tmp_path / "model.safetensors").unlink()
    for found in checkpoint, pickle.loads(pickle.dumps(checkpoint)):
        np.testing.assert_array_equal(found.array(NORM, 64), TENSORS[NORM])
        assert found.digest == digest


def test_a_file_that_shrinks_after_it_was_opened_is_an_error(tmp_path):
    checkpoint = opened(write_llama(tmp_path))
    assert NORM in checkpoint
    (tmp_path / "model.safetensors").write_bytes(b"less")
    with pytest.raises(trivet.ModelError, match="changed after it was opened"):
        checkpoint.array(NORM, 64)


def test_a_tensor_that_is_missing_misshapen_or_of_another_type_is_named(tmp_path):
    tensors = {"w": np.ones((2, 3), "f4"), "bytes": np.ones(2, "i1"), "words": np.ones(2, "i4")}
    checkpoint = opened(write_checkpoint(tmp_path, {}, tensors))
    with pytest.raises(trivet.ModelError, match=r"'w' .* shape \[2, 3\], but .* needs \[3, 2\]"):
        checkpoint.matrix("w", 3, 2)
    with pytest.raises(trivet.ModelError, match="has no tensor 'v'"):
        checkpoint.array("v", 2)
    for name, kind in ("bytes", "I8"), ("words", "int32"):
        with pytest.raises(trivet.UnsupportedError, match=f"'{name}' .* {kind}"):
            checkpoint.array(name, 2)


def with_header(header, data=b"\0" * 8):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def with_entry(**changes):
    return with_header({"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | changes})


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        (SECOND, None, f"has no shard '{SECOND}'"),
        (SECOND, b"", "is truncated"),
        (SECOND, lambda whole: whole[:100], "is truncated"),
        (SECOND, lambda whole: whole[:-1], f"{SECOND}' is truncated"),
        (SECOND, b"version https://git-lfs.github.com/spec/v1\noid", "git lfs pull"),
        (SECOND, b"<!DOCTYPE html>", "is not a safetensors file"),
        (SECOND, b"\xff" * 8 + b"{}", "claims a header of 18,446"),
        (SECOND, with_header(b'{"w": '), "header is not JSON"),
        (SECOND, with_header(b'{"w":' + b"[" * 200_000), "header is not JSON"),
        (SECOND, with_header({"w": 1}), "no valid dtype"),
        (SECOND, with_entry(shape=[-1, -2]), "no valid dtype"),
        (SECOND, with_entry(data_offsets=[0.0, 8]), "no valid dtype"),
        (SECOND, with_entry(shape=[2**62, 2**62]), "do not fit its shape"),
        (SECOND, with_entry(dtype="F4", shape=[2**40]), "do not fit its shape"),
        (SECOND, with_entry(data_offsets=[2**50, 2**50 + 8]), "is truncated"),
        ("config.json", None, "has no config.json"),
        ("config.json", b"{'a': 1}", "config.json' is not JSON"),
        ("config.json", b"[]", "is not a JSON object"),
        ("config.json", "{}".encode("utf-16"), "save it as UTF-8"),
        (INDEX, b'{"weight_map": {"w": 1}}', "no weight_map"),
        (INDEX, b'{"weight_map": {"w": "../w.safetensors"}}', "outside its folder"),
        (INDEX, b'{"weight_map": {"w": "/w.safetensors"}}', "outside its folder"),
        (INDEX, b'{"weight_map": {"w": "w\\u0000"}}', "outside its folder"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_damaged_folder_is_refused(file, content, words, tmp_path, refused):
    path = write_llama(tmp_path, shards=3) / file
    if content is None:
        path.unlink()
    else:
        path.write_bytes(content(path.read_bytes()) if callable(content) else content)
    refused(tmp_path, words)


def test_what_is_not_one_checkpoint_is_refused(tmp_path, refused):
    refused(tmp_path, "has no weights")
    for missing in tmp_path / "none", "models/none.gguf", "gpt2", "", "a\0b", "a/b/c":
        refused(missing, "there is no file or folder")
    refused(b"bytes", "cannot be read from a bytes")
    (tmp_path / "pytorch_model.bin").write_bytes(b"PK")
    for source in tmp_path, tmp_path / "pytorch_model.bin":
        refused(source, "pytorch_model.bin' is a pickle", trivet.UnsupportedError)
    for name in "a.gguf", "b.gguf", "mmproj.gguf":
        (tmp_path / name).touch()
    refused(tmp_path, "several models: a.gguf, b.gguf.")
    (tmp_path / "link.gguf").symlink_to(tmp_path / "none")
    refused(tmp_path / "link.gguf", "cannot be read")
