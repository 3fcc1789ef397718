"""Compares embeddings and reranking scores with sentence-transformers', and times both."""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import trivet
from benchmarks.report import header, row

_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_ORIGINALS = {"Xenova/all-MiniLM-L6-v2": _MINILM}
_MODELS = [
    _MINILM,
    *_ORIGINALS,
    "sentence-transformers/all-mpnet-base-v2",
    "intfloat/e5-small-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
]
_PAGE = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text(encoding="utf-8")
_SENTENCES = [x for x in re.split(r"(?<=[.:])\s+", _PAGE) if 20 < len(x) < 300]
_ODD = [
    "",
    " \n\t",
    "  Spaces around, and\r\ntwo lines ",
    _PAGE,
    "a" * 5000,
    "Größere Übungen wären schön. Où est la bibliothèque ? İstanbul'da ΟΔΟΣ",
    "東京は日本の首都です。北京欢迎你。안녕하세요",
    "Съешь ещё этих мягких булок. مرحبا بالعالم. नमस्ते दुनिया. สวัสดี",
    "👩‍👩‍👧 ﬁne e\u0301 \x00\u200b\ufffd",
    "[SEP] <pad> [PAD] </s> <mask> tokens as text",
]
_QUERY = "How does the compiler plan its memory?"
_TOLERANCE = 1e-4
_PEER = """
import json, sys, time, torch
from sentence_transformers import CrossEncoder, SentenceTransformer

name, scores, threads, query = json.loads(input())
torch.set_num_threads(threads)
model = (CrossEncoder if scores else SentenceTransformer)(name, device="cpu").float()
for line in sys.stdin:
    texts, began = json.loads(line), time.perf_counter()
    found = model.predict([(query, x) for x in texts]) if scores else model.encode(texts)
    seconds = time.perf_counter() - began
    print(json.dumps([seconds, found.tolist()]), flush=True)
"""
Engine = Callable[[list[str]], tuple[float, Any]]


def ours(name: str, scores: bool, threads: int) -> Engine:
    model: Any = (trivet.Reranker if scores else trivet.Embedder)(name, threads=threads)

    def run(texts: list[str]) -> tuple[float, Any]:
        began = time.perf_counter()
        found = model.score(_QUERY, texts) if scores else model.embed(texts)
        return time.perf_counter() - began, found

    return run


def compare(name: str, args: argparse.Namespace) -> bool:
    from trivet.llm.kinds import kind_of

    scores, pipe = kind_of(name) == "reranker", subprocess.PIPE
    with subprocess.Popen([args.peer, "-c", _PEER], stdin=pipe, stdout=pipe, text=True) as peer:

        def theirs(texts: list[str]) -> tuple[float, Any]:
            print(json.dumps(texts), file=peer.stdin, flush=True)
            return tuple(json.loads(peer.stdout.readline()))

        print(
            json.dumps([_ORIGINALS.get(name, name), scores, args.threads, _QUERY]), file=peer.stdin
        )
        engines, texts = (ours(name, scores, args.threads), theirs), _ODD + _SENTENCES[:10]
        found, wanted = (engine(texts)[1] for engine in engines)
        error = np.abs(found - wanted).max()
        same = all(engines[0]([x])[1].tobytes() == found[n].tobytes() for n, x in enumerate(texts))
        cells = []
        for batch in _SENTENCES[: args.texts], _SENTENCES[:1]:
            turns = [[engine(batch)[0] for engine in engines] for _ in range(args.rounds)]
            cells += [f"{len(batch) / seconds:.0f}" for seconds in np.min(turns, axis=0)]
    print(row(name, f"{error:.1e}", "yes" if same else "NO", *cells), flush=True)
    return same and error < _TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", nargs="+", default=_MODELS)
    parser.add_argument(
        "--peer", default=sys.executable, help="a Python with sentence-transformers"
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--texts", type=int, default=128, help="sentences in the timed batch")
    parser.add_argument("--rounds", type=int, default=7, help="turns, of which the best counts")
    args = parser.parse_args()
    titles = (
        *("Model", "Largest difference", "Same bits alone"),
        *("Texts/s in a batch", "Theirs", "Texts/s of one alone", "Theirs"),
    )
    print(header(*titles))
    return int(sum(not compare(name, args) for name in args.model) > 0)


if __name__ == "__main__":
    sys.exit(main())
