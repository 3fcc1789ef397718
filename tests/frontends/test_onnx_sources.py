"""Reading a model from memory, a file or the hub's cache, with its external data."""

import gzip
import io
import os
import pickle

import numpy as np
import onnx
import pytest
from huggingface_hub import constants
from onnx_models import Exporter, normal

import trivet

WEIGHTS, COMMIT = normal(8, 8), "ab" * 20


def adder():
    g = Exporter()
    return g.model(y=g.Add(g.input("x", np.float32, [8, 8]), WEIGHTS))


def with_external_data(location="weights.bin", **entries):
    proto = adder()
    tensor = proto.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return proto.SerializeToString()


def saved(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def assert_loads(source):
    found = trivet.load(source, target="reference").run({"x": WEIGHTS})["y"]
    np.testing.assert_array_equal(found, WEIGHTS * 2)


def assert_refused(source, message, error=trivet.ModelError):
    with pytest.raises(error, match=message) as caught:
        trivet.load(source, target="reference")
    assert "\nFix: " in str(caught.value)


def test_every_kind_of_source_loads(tmp_path):
    content = adder().SerializeToString()
    path = saved(tmp_path / "modèle.onnx", content)
    for source in (adder(), content, bytearray(content), path, str(path)):
        assert_loads(source)


def test_a_file_cut_at_any_byte_is_refused():
    content = adder().SerializeToString()
    for length in range(len(content)):
        assert_refused(content[:length], "empty|cut short|names no opset")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"hello, world", "not an ONNX model"),
        (bytes(100), "not an ONNX model"),
        (b"<!DOCTYPE html>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (gzip.compress(b"model", mtime=0), "gunzip"),
        (b'\x10\0\0\0\0\0\0\0{"weight": {}}', "safetensors"),
    ],
)
def test_another_kind_of_file_is_recognized(tmp_path, content, message):
    assert_refused(saved(tmp_path / "model.onnx", content), message)


def test_what_is_no_file_is_refused(tmp_path):
    saved(tmp_path / "onnx" / "model.onnx", b"")
    os.mkfifo(tmp_path / "pipe")
    assert_refused(tmp_path, "one of its models: onnx/model.onnx")
    assert_refused(tmp_path / "pipe", "not a plain file")
    for path in (tmp_path / "absent.onnx", "x" * 5000, "a\0b", "~nobody-at-all/model.onnx"):
        assert_refused(path, "cannot be read")
    for source in (None, 3, io.BytesIO()):
        assert_refused(source, "cannot be read from a")


def test_external_data_is_read_from_its_offset(tmp_path):
    saved(tmp_path / "data" / "w", b"odd" + WEIGHTS.tobytes() + b"more")
    assert_loads(saved(tmp_path / "m.onnx", with_external_data("data/w", offset=3, length=256)))


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "absent.bin"}, "put that file beside the model"),
        ({"offset": 1}, "cut short"),
        ({"length": 2**60}, "cut short"),
        ({"length": 8}, "has 8 bytes"),
        ({"offset": -4}, "offset -4"),
        ({"offset": "four"}, "does not fit"),
    ],
)
def test_external_data_must_be_all_there(tmp_path, entries, message):
    saved(tmp_path / "weights.bin", WEIGHTS.tobytes())
    assert_refused(saved(tmp_path / "m.onnx", with_external_data(**entries)), message)


def test_external_data_must_be_in_the_models_folder(tmp_path):
    outside, path = saved(tmp_path / "w", WEIGHTS.tobytes()), saved(tmp_path / "m" / "m.onnx", b"")
    (path.parent / "link").symlink_to(outside)
    (path.parent / "up").symlink_to(tmp_path)
    for location in ("../w", "..\\w", outside, "link", "up/w", ""):
        assert_refused(saved(path, with_external_data(location)), "outside the model's folder")
    assert_refused(with_external_data(), "given in memory has no folder")


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    """The folder of owner/repo in a hub cache that is offline."""
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    repo = tmp_path / "models--owner--repo"
    folder = repo / "snapshots" / COMMIT / "onnx"
    folder.mkdir(parents=True)
    for name, content in {"m.onnx": with_external_data(), "weights.bin": WEIGHTS.tobytes()}.items():
        (folder / name).symlink_to(saved(repo / "blobs" / name[0], content))
    for revision in ("main", "refs/pr/1"):
        saved(repo / "refs" / revision, COMMIT.encode())
    return folder


def test_a_model_in_the_hubs_cache_brings_its_external_data(snapshot):
    assert_loads(snapshot / "m.onnx")
    for revision in ("", "@main", f"@{COMMIT}", "@refs%2Fpr%2F1"):
        assert_loads(f"hf://owner/repo{revision}/onnx/m.onnx")


@pytest.mark.usefixtures("snapshot", "cache_folder")
def test_a_model_from_the_hub_is_cached_and_pickled():
    assert trivet.load("hf://owner/repo/onnx/m.onnx").compilations == 1
    warm = pickle.loads(pickle.dumps(trivet.load("hf://owner/repo/onnx/m.onnx", compile=False)))
    np.testing.assert_array_equal(warm.run({"x": WEIGHTS})["y"], WEIGHTS * 2)


def test_what_the_offline_cache_lacks_is_a_resource_error(snapshot):
    assert_refused("hf://owner/other/m.onnx", "not in the local cache", trivet.ResourceError)
    (snapshot / "weights.bin").unlink()
    assert_refused("hf://owner/repo/onnx/m.onnx", "'onnx/weights.bin'", trivet.ResourceError)
    assert_refused("hf://owner/repo", "hf://owner/repo/file")
