"""Tells which kind of model a source is, and so which class runs it."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Literal

from trivet.frontends.files import HUB

Kind = Literal["graph", "decoder", "embedder", "reranker", "transcriber", "voice"]
"""What `load`, `LLM`, `Embedder`, `Reranker`, `Transcriber` and `Speaker` take."""

_GRAPHS = ".onnx", ".tosa"
_WEIGHTS = ".gguf", ".safetensors", ".safetensors.index.json"
_SIGNS = "*.json", "*.gguf", "*.safetensors", "../tokenizer.json", "../vocab.txt"
"""A folder with none of these is no model, and `load` lists the graphs that it holds."""
_REPOSITORY = re.compile(rf"(?:{HUB})?\w[\w.-]*/\w[\w.-]*(?:@[^/]+)?|{HUB}.*/[^/.]*")


def is_graph(source: str | os.PathLike[str]) -> bool:
    """Whether it is one file for `trivet.load`, or else nothing at all. The hub is not asked."""
    from trivet.llm.speech.voices import is_voice_name

    name = os.fsdecode(source)
    path = os.path.expanduser(name)  # noqa: PTH111 (Path's own raise for odd names)
    if os.path.isdir(path):  # noqa: PTH112
        return not any(any(Path(path).glob(pattern)) for pattern in _SIGNS)
    if name.endswith(_WEIGHTS):
        return False
    if name.lower().endswith(_GRAPHS):
        return True
    if not os.path.lexists(path):
        return not (_REPOSITORY.fullmatch(name) or is_voice_name(name))
    with suppress(OSError):  # a store that names files by their hashes leaves no suffix
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                return file.read(4) != b"GGUF"
    return True


def kind_of(source: str | os.PathLike[str]) -> Kind:
    """It reads configs, and no weights. A lone ONNX file is a graph, unless it is a voice."""
    from trivet.frontends.checkpoints import located
    from trivet.llm.speech.voices import is_voice_name

    name = os.fsdecode(source)
    if is_graph(source):
        listed = name.endswith(".onnx") and (name.startswith(HUB) or os.path.lexists(name))
        place = located(source) if listed else None
        return "voice" if place and place.has(f"{place.chosen}.json") else "graph"
    if is_voice_name(name) and not os.path.lexists(name):
        return "voice"

    from trivet.frontends.checkpoints import opened
    from trivet.frontends.families import DECODERS
    from trivet.frontends.families.config import Config
    from trivet.frontends.families.encoders import ENCODERS
    from trivet.llm.embedding.networks import export_in, root_of
    from trivet.llm.embedding.recipe import MODULES, Recipe

    place = located(source)
    if (export := export_in(place)) and place.has(f"{export}.json"):
        return "voice"
    if export is None and not (place.chosen is None and place.has(MODULES)):
        checkpoint = opened(place)
        kinds: dict[str, Kind] = {"whisper": "transcriber"}
        kinds |= dict.fromkeys(DECODERS, "decoder")
        kinds |= dict.fromkeys(ENCODERS, "embedder")
        kind = Config(checkpoint.name, checkpoint.config).choice("model_type", kinds, "families")
        if kind != "embedder":
            return kind
    return "reranker" if Recipe(root_of(place)).scores else "embedder"
