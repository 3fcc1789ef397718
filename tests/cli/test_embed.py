"""`trivet embed` gives one row for each text or line."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from support.encoders import MEAN, write_encoder

import trivet

LINES = ["a cat", "", "größe\u2028x", "the end"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return str(write_encoder(tmp_path_factory.mktemp("bert"), modules=MEAN))


@pytest.fixture(scope="module")
def wanted(model):
    return trivet.Embedder(model, target="reference").embed(LINES)


@pytest.fixture
def embed(cli, model):
    return lambda *argv: cli("embed", model, "--target", "reference", *argv)


def test_each_format_keeps_every_bit(embed, wanted):
    assert (np.float32([json.loads(x) for x in embed(*LINES).out.splitlines()]) == wanted).all()
    report = embed(*LINES, "--json").json
    assert (np.float32(report["embeddings"]) == wanted).all() and report["tokens"] == [6, 2, 4, 8]
    assert "4 embeddings of 16" in embed(*LINES, "-o", "out.npy").out
    assert (np.load("out.npy") == wanted).all()
    assert embed(*LINES, "-o", "out.json", "--json").json["width"] == 16
    assert json.loads(Path("out.json").read_text()) == report


@pytest.mark.parametrize(
    ("end", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r", "utf-16")]
)
def test_lines_come_from_a_file_or_a_pipe(embed, wanted, end, encoding, monkeypatch):
    named = ["--json", *["--encoding", encoding] * (encoding == "utf-16")]
    Path("in.txt").write_bytes((end.join(LINES) + end).encode(encoding))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(end.join(LINES).encode(encoding))))
    for outcome in embed("-i", "in.txt", *named), embed(*named):
        assert (np.float32(outcome.json["embeddings"]) == wanted).all()
        assert "has 1, from line 2" in outcome.err


def test_an_empty_file_has_no_rows(embed):
    Path("in.txt").touch()
    report = embed("-i", "in.txt", "--json", "--dimensions", "3").json
    assert report == {"width": 3, "tokens": [], "embeddings": []}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-i absent.txt", "No such file"),
        ("-i cp1252", "--encoding"),
        ("-i utf-16-le", "line 1 of 'utf-16-le' holds a NUL"),
        ("-i cp1252 a", "both"),
        ("a -o out.csv", ".npy or .json"),
        ("a -o absent/out.npy", "cannot be written"),
        ("a --pooling median", "lasttoken"),
    ],
)
def test_wrong_input_is_named(embed, line, message):
    Path("cp1252").write_bytes("größe".encode("cp1252"))
    Path("utf-16-le").write_bytes("cat".encode("utf-16-le"))
    assert embed(*line.split()).failed_with(message)
