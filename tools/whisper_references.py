"""Writes what transformers makes of the tests' tiny Whispers. It needs PyTorch and pytest."""

import json
import sys
import tempfile
from pathlib import Path

import torch
from transformers import (
    PreTrainedTokenizerFast,
    WhisperFeatureExtractor,
    WhisperForConditionalGeneration,
)

TESTS = Path(__file__).parents[1] / "tests"
sys.path.insert(0, str(TESTS))

from support import speech  # noqa: E402


def reference(folder, seconds, timestamps=False, prompt=None, **options):
    model = WhisperForConditionalGeneration.from_pretrained(folder, dtype=torch.float32)
    extractor = WhisperFeatureExtractor(model.config.num_mel_bins, chunk_length=1)
    whole = {"truncation": False, "padding": "longest"} if seconds > 1 else {}
    inputs = extractor(
        speech.warble(seconds), sampling_rate=speech.RATE, return_tensors="pt", **whole
    )
    if prompt is not None:
        tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
        ids = tokenizer.encode(f" {prompt}", add_special_tokens=False)
        options["prompt_ids"] = torch.tensor([speech.IDS["startofprev"], *ids])
    if not (timed := timestamps or seconds > 1):
        options["force_unique_generate_call"] = True
    if model.generation_config.is_multilingual:
        options.setdefault("task", "transcribe")
    found = model.generate(**inputs, **options, return_timestamps=timed, return_segments=True)
    tokens = [token for x in found["segments"][0] for token in x["tokens"].tolist()]
    if not timed:  # all that one call gave, even where timestamps came unasked
        first = found["segments"][0][0]
        tokens = first["result"][first["idxs"][0] :].tolist()
    mels = inputs["input_features"][0].T
    return {
        "text": [token for token in tokens if token < speech.TEXT],
        "starts": [
            round(float(x["start"]), 2)
            for x in found["segments"][0]
            if min(x["tokens"]) < speech.TEXT
        ],
        "mels": [round(x, 5) for x in mels[[0, 1, len(mels) // 2, -1], ::32].flatten().tolist()],
    }


def main():
    with tempfile.TemporaryDirectory() as root:
        found = [
            reference(speech.write_whisper(Path(root, kind), kind), seconds, **options)
            for kind, seconds, options in speech.CASES
        ]
    lines = ",\n".join(json.dumps(x, separators=(",", ":")) for x in found)
    (TESTS / "llm" / "speech" / "references.json").write_text(f"[\n{lines}\n]\n")


if __name__ == "__main__":
    main()
