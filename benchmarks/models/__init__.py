"""The models that are measured. Each is a folder that holds `model.onnx` and `inputs.npz`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.models.sources import (
    Feeds,
    Source,
    from_hub,
    from_network,
    from_transformers,
    from_wheel,
    quantized,
)

Recipe = tuple[Source, Feeds]


@dataclass(frozen=True)
class Case:
    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def path(self) -> str:
        return str(self.folder / "model.onnx")

    def feeds(self) -> dict[str, NDArray[Any]]:
        with np.load(self.folder / "inputs.npz") as arrays:
            return dict(arrays)


def found_in(root: Path) -> list[Case]:
    return [Case(inputs.parent) for inputs in sorted(root.glob("*/inputs.npz"))]


def build(folder: Path, recipe: Recipe) -> None:
    """The inputs come last and by a rename, so a folder that has them is whole."""
    source, feeds = recipe
    folder.mkdir(parents=True, exist_ok=True)
    source(folder / "model.onnx", feeds)
    np.savez(folder / "partial.npz", allow_pickle=False, **feeds)
    (folder / "partial.npz").rename(folder / "inputs.npz")


def _normal(*shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _row(low: int, high: int, length: int, dtype: type = np.int64) -> NDArray[Any]:
    return np.random.default_rng(0).integers(low, high, (1, length), dtype)


def _text(length: int, *, segments: bool = False) -> Feeds:
    ids = _row(1000, 20000, length)
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    return feeds | ({"token_type_ids": np.zeros_like(ids)} if segments else {})


def _minilm(file: str, length: int) -> Recipe:
    return from_hub("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"), _text(length, segments=True)


def _classifier(repository: str) -> Recipe:
    source = from_transformers(repository, "AutoModelForImageClassification")
    return source, {"pixels": _normal(*_IMAGE)}


def _ocr(pattern: str, height: int, width: int) -> Recipe:
    return from_wheel("rapidocr==3.10.0", pattern), {"x": _normal(1, 3, height, width)}


def _network(name: str, *shape: int) -> Recipe:
    return from_network(name), {"x": _normal(*(shape or _IMAGE))}


_IMAGE = (1, 3, 224, 224)

ZOO: Mapping[str, Recipe] = {
    "magika": (from_wheel("magika==1.0.3", "model.onnx"), {"bytes": _row(32, 127, 2048, np.int32)}),
    "minilm": _minilm("model.onnx", 128),
    "minilm_int8": _minilm("model_quantized.onnx", 128),
    "minilm_short": _minilm("model.onnx", 12),
    "ocr_det": _ocr("PP-OCRv6*det*.onnx", 480, 640),
    "ocr_rec": _ocr("PP-OCRv6*rec*.onnx", 48, 320),
    "piper": (
        from_hub("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
        {
            "input": _row(3, 120, 48),
            "input_lengths": np.array([48]),
            "scales": np.array([0, 1, 0], np.float32),  # without noise, so that runs agree
        },
    ),
    "resnet50": _classifier("microsoft/resnet-50"),
    "silero": (
        from_wheel("silero-vad==6.3", "silero_vad.onnx"),
        {
            "input": 0.1 * _normal(1, 576),
            "state": np.zeros((2, 1, 128), np.float32),
            "sr": np.array(16_000),
        },
    ),
    "vit": _classifier("google/vit-base-patch16-224"),
}
"""Published models, each with a typical input."""

OTHERS: Mapping[str, Recipe] = {
    "convnext_atto": _network("convnext_atto"),
    "detector": _network("Detector", 1, 3, 416, 416),
    "efficientnet_b0": _network("efficientnet_b0"),
    "lstm": _network("Tagger", 1, 64, 128),
    "mlp": _network("mlp", 1, 784),
    "mobilenet_v2": _network("mobilenet_v2"),
    "mobilenet_v3": _network("mobilenet_v3"),
    "resnet18": _network("resnet18"),
    "resnext26": _network("resnext26"),
    "shufflenet_v2": _network("shufflenet_v2"),
    "unet": _network("unet", 1, 3, 256, 256),
    **{
        f"{name}_{form.lower()}": (quantized(from_network(name), form), {"x": _normal(*_IMAGE)})
        for name in ("resnet18", "mobilenet_v2")
        for form in ("QDQ", "QOperator")
    },
    "ocr_cls": _ocr("ch_ppocr_mobile_v2.0_cls*.onnx", 48, 192),
    "dinov2": (
        from_transformers("facebook/dinov2-small", "AutoModel", output="features"),
        {"pixel_values": _normal(*_IMAGE)},
    ),
    "distilbert": (
        from_transformers(
            "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
            "AutoModelForSequenceClassification",
            free=2,
        ),
        _text(64),
    ),
    "distilgpt2": (
        from_transformers("distilbert/distilgpt2", "AutoModelForCausalLM", free=2, use_cache=False),
        _text(32),
    ),
    "wav2vec2": (
        from_transformers("facebook/wav2vec2-base-960h", "AutoModelForCTC", free=2),
        {"input_values": _normal(1, 16_000)},
    ),
    "whisper_tiny": (
        from_transformers("openai/whisper-tiny", "AutoModelForSpeechSeq2Seq", use_cache=False),
        {"input_features": _normal(1, 80, 3000), "decoder_input_ids": _row(1000, 20000, 9)},
    ),
}
"""Other common kinds of model, which show how far the zoo's figures carry."""
