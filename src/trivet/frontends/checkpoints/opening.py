"""Finds a checkpoint's files."""

from __future__ import annotations

import os
from pathlib import Path

from trivet.frontends.checkpoints.checkpoint import Checkpoint


def opened(source: str | os.PathLike[str], quantize: str | None = None) -> Checkpoint:
    path = Path(source)
    if not path.exists():
        from huggingface_hub import snapshot_download

        wanted = ["*.json", "*.txt", "*.jinja", "model*.safetensors"]
        path = Path(snapshot_download(str(source), allow_patterns=wanted, ignore_patterns="onnx/*"))
    if path.is_file():
        return Checkpoint(path.parent, [path])
    return Checkpoint(path, sorted(path.glob("*.safetensors")))
