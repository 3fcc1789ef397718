import socket

import onnx
import pytest
from onnx_models import parse

from trivet.cli import main, serve
from trivet.serve.loading import specs


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TRIVET_API_KEY", raising=False)
    onnx.save(parse("(seq(float[2]) s) => (int64 n) { n = SequenceLength(s) }"), "lists.onnx")
    (tmp_path / "bad=1.onnx").write_text("not a model")
    return tmp_path


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["absent.onnx"], "absent.onnx"),
        (["bad=1.onnx"], "ModelError"),
        (["lists.onnx", "lists=bad=1.onnx"], "both named 'lists'"),
        (["=lists.onnx"], "not a model with a name"),
        (["lists.onnx"], "carries only tensors"),
        (["lists.onnx", "--api-key", ""], "the API key is empty"),
    ],
)
def test_what_cannot_be_served_is_a_message(arguments, said, capsys):
    assert main(["serve", *arguments, "--port", "0"]) == 1
    out, err = capsys.readouterr()
    assert said in err and not out


def test_a_port_in_use_is_told_before_any_model_loads(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", "bad=1.onnx", "--port", str(taken.getsockname()[1])]) == 1
    assert "already in use" in capsys.readouterr().err


def test_a_missing_extra_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setattr(serve, "find_spec", lambda name: None)
    assert main(["serve", "lists.onnx", "--port", "0"]) == 1
    assert "pip install 'trivet[serve]'" in capsys.readouterr().err


def test_a_model_is_named_for_its_file_or_its_repository(folder):
    given = ["bad=1.onnx", ".", "owner/repo", "hf://owner/repo/q4.gguf", "mine=owner/repo"]
    assert [x.name for x in specs(given)] == ["bad=1", folder.name, "owner/repo", "q4", "mine"]
