"""Ranks sentences against a query with MiniLM, or with a small built-in model when offline.

Usage: python examples/rank_sentences.py [QUERY [SENTENCE ...]]
"""

from __future__ import annotations

import argparse
import hashlib
import re
import time
import zlib
from collections.abc import Callable, Sequence

import huggingface_hub
import numpy as np
import onnx
from tokenizers import Tokenizer

import trivet

REPO, MODEL_FILE = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
QUERY = "How do I bake bread at home?"
SENTENCES = (
    "The train to Lisbon leaves at noon.",
    "Knead the dough, let it rise, and bake the bread in a hot oven.",
    "A compiler turns programs into machine code.",
    "Sourdough needs only flour, water and salt.",
    "Our cat sleeps all day in the sun.",
)

Tokenize = Callable[[str], list[int]]


def open_minilm() -> tuple[trivet.Model, Tokenize] | None:
    """None if it is neither cached nor to be had from the hub."""
    try:  # one quick try, since a download would retry for half a minute
        url = huggingface_hub.hf_hub_url(REPO, MODEL_FILE)
        huggingface_hub.get_hf_file_metadata(url, timeout=5)
    except Exception:
        huggingface_hub.constants.HF_HUB_OFFLINE = True
    try:
        tokenizer = Tokenizer.from_file(huggingface_hub.hf_hub_download(REPO, "tokenizer.json"))
        model = trivet.load(f"hf://{REPO}/{MODEL_FILE}")
    except (OSError, trivet.ResourceError):
        return None
    encode = tokenizer.compile().encode
    return model, lambda text: encode(text, padding=None).ids


def open_built_in(buckets: int = 4096, width: int = 1024) -> tuple[trivet.Model, Tokenize]:
    """Gives each word a random vector, so that sentences are close when they share words."""
    proto = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 20]>
        words (int64[batch, length] input_ids) => (float[batch, length, {width}] vectors) {{
            rows = Gather(table, input_ids)
            vectors = Tanh(rows)
        }}""")
    table = np.random.RandomState(0).uniform(-1, 1, (buckets, width)).astype(np.float32)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))

    def tokenize(text: str) -> list[int]:
        words = re.findall(r"\w{3,}", text.lower()) or [""]
        return [zlib.crc32(word.encode()) % buckets for word in words]

    return trivet.load(proto), tokenize


def padded(rows: Sequence[list[int]]) -> dict[str, np.ndarray]:
    ids, mask, types = np.zeros((3, len(rows), max(map(len, rows))), np.int64)
    for number, row in enumerate(rows):
        ids[number, : len(row)], mask[number, : len(row)] = row, 1
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}


def embeddings(vectors: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The mean of each sentence's real tokens, scaled to length 1."""
    means = vectors.mean(axis=1, where=mask[..., None] == 1)
    return means / np.linalg.norm(means, axis=1, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Rank sentences against a query.")
    parser.add_argument("query", nargs="?", default=QUERY)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    args = parser.parse_args()

    print(f"Loading hf://{REPO}/{MODEL_FILE} (90 MB, downloaded once)", flush=True)
    began = time.perf_counter()
    if (opened := open_minilm()) is None:
        print("The hub cannot be reached. Using a small built-in model that only matches words.")
    model, tokenize = opened or open_built_in()
    loading = time.perf_counter() - began

    batch = padded([tokenize(text) for text in (args.query, *args.sentences)])
    began = time.perf_counter()
    (vectors,) = model.run({spec.name: batch[spec.name] for spec in model.inputs}).values()
    running = time.perf_counter() - began

    query, *sentences = embeddings(vectors, batch["attention_mask"])
    print(f"\nQuery: {args.query}")
    for score, sentence in sorted(zip(sentences @ query, args.sentences, strict=True))[::-1]:
        print(f"  {score:6.3f}  {sentence}")
    print(f"\nLoaded and compiled in {loading:.1f} s, and ran in {1e3 * running:.1f} ms.")
    print(f"Output hash: {hashlib.sha256(vectors.tobytes()).hexdigest()[:16]}")
    print("It is the same on any CPU and at any thread count: try TRIVET_THREADS=1.")


if __name__ == "__main__":
    main()
