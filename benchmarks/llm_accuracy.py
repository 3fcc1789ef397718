"""Compares the logits of language models with those of transformers in f32, on English text."""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import trivet
from benchmarks.report import header, row

_MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
_TEXT = Path(__file__).parents[1] / "docs" / "architecture.md"
_LEAST_AGREEMENT, _MOST_DIVERGENCE = 0.99, 1e-4
_REFERENCE = """
import sys, numpy, torch
from transformers import AutoModelForCausalLM, AutoTokenizer

model, text, count, out = sys.argv[1:]
text, tokenizer = open(text, encoding="utf-8").read(), AutoTokenizer.from_pretrained(model)
tokens = tokenizer(text, truncation=True, max_length=int(count)).input_ids
with torch.no_grad():
    network = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    numpy.savez(out, tokens=tokens, logits=network(torch.tensor([tokens])).logits[0].numpy())
"""


def reference(python: str, model: str, text: Path, count: int) -> tuple[list[int], Any]:
    """The text's first tokens and their logits."""
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "reference.npz")
        subprocess.run([python, "-c", _REFERENCE, model, text, str(count), out], check=True)
        with np.load(out) as saved:
            return saved["tokens"].tolist(), saved["logits"]


def compared(wanted: Any, found: Any) -> tuple[float, float, float]:
    """How often the top token is the same, the mean KL divergence, and the largest difference."""

    def log_softmax(logits: Any) -> Any:
        shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))

    p, q = log_softmax(wanted), log_softmax(found)
    same = np.mean(wanted.argmax(-1) == found.argmax(-1))
    return same, (np.exp(p) * (p - q)).sum(-1).mean(), abs(wanted - found).max()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.llm_accuracy", description=__doc__)
    parser.add_argument("models", nargs="*", default=_MODELS, help="hub names or folders")
    parser.add_argument("--gguf", nargs="+", default=[], help="files made from the first model")
    parser.add_argument("--quantize", nargs="*", default=["q8_0", "q4_0"])
    parser.add_argument("--peer", default=sys.executable, help="a Python that has transformers")
    parser.add_argument("--text", type=Path, default=_TEXT)
    parser.add_argument("--positions", type=int, default=512)
    options = parser.parse_args()
    titles = "Positions", "Same top token", "Mean KL", "Largest difference"
    lines, missed = [header("Model", "Weights", *titles)], False
    for n, model in enumerate(options.models):
        tokens, wanted = reference(options.peer, model, options.text, options.positions)
        forms = [("as published", model, None)]
        forms += [(f"`quantize={kind!r}`", model, kind) for kind in options.quantize]
        forms += [(f"`{Path(file).name}`", file, None) for file in options.gguf if n == 0]
        for name, source, kind in forms:
            same, kl, most = compared(wanted, trivet.LLM(source, quantize=kind).logits(tokens))
            lines.append(row(model, name, len(tokens), f"{same:.1%}", f"{kl:.1e}", f"{most:.2g}"))
            if source == model and kind is None:
                missed |= not (same >= _LEAST_AGREEMENT and kl < _MOST_DIVERGENCE)
    print("\n".join(lines))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
