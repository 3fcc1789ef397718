"""GGUF, the format of llama.cpp, read as the checkpoint that it was converted from."""

from __future__ import annotations

from functools import partial

from trivet.frontends.checkpoints.checkpoint import Checkpoint
from trivet.frontends.checkpoints.gguf.configs import check_architecture, config_of, generation_of
from trivet.frontends.checkpoints.gguf.names import renamed
from trivet.frontends.checkpoints.gguf.stored import Files
from trivet.frontends.checkpoints.places import Place
from trivet.frontends.checkpoints.tensors import Weights


def checkpoint(place: Place, file: str) -> Checkpoint:
    files = Files(place, file)
    name, metadata = files.name, files.metadata
    check_architecture(name, metadata)
    stored = files.tensors()
    config = config_of(name, metadata, stored)
    weights = partial(Weights, renamed(name, config, stored), files.contents)
    return Checkpoint(name, config, generation_of(metadata), weights, metadata=metadata)
