"""Tells which files hold a checkpoint's weights, and in which format."""

from __future__ import annotations

import os
from dataclasses import replace

from trivet.errors import Error, InputError, ModelError, UnsupportedError
from trivet.frontends.checkpoints import gguf, safetensors
from trivet.frontends.checkpoints.checkpoint import Checkpoint
from trivet.frontends.checkpoints.places import Place, located
from trivet.frontends.checkpoints.tensors import parts_of

QUANTIZATIONS = "q8_0", "q4_0"
_PICKLES = ".bin", ".pt", ".pth", ".ckpt", ".pkl"
_OTHERS = ".", "mmproj", "adapter_model"
"""How the names begin of hidden files, and of weights that only add to a model."""


def opened(source: str | os.PathLike[str] | Place, quantize: str | None = None) -> Checkpoint:
    """From a hub name, an hf:// address, a folder, or a .gguf or .safetensors file."""
    if quantize is not None and str(quantize).lower() not in QUANTIZATIONS:
        raise InputError(f"quantize is {quantize!r}.\nFix: use 'q8_0', 'q4_0' or None.")
    place = source if isinstance(source, Place) else located(source)
    file = main_file(place)
    if file.endswith((".safetensors", safetensors.INDEX)):
        checkpoint = safetensors.checkpoint(place, file)
    elif file.endswith(_PICKLES):
        raise _pickled(place, file)
    else:  # a store that names files by their hashes leaves no suffix
        checkpoint = gguf.checkpoint(place, file)
    return replace(checkpoint, quantize=quantize and quantize.lower())


def main_file(place: Place) -> str:
    """That of the weights, or their index, or their first part."""
    if place.chosen:
        return place.chosen
    for usual in "model.safetensors", f"model{safetensors.INDEX}":
        if place.has(usual):
            return usual
    files = [file for file in place.files() if not file.startswith(_OTHERS)]
    for suffix in safetensors.INDEX, ".safetensors", ".gguf":
        found = sorted({parts_of(file)[0] for file in files if file.endswith(suffix)})
        if len(found) > 1:
            raise ModelError(
                f"{place.name} has several models: {', '.join(found)}.\n"
                f"Fix: name one of these files, by its path or as hf://owner/repo/file."
            )
        if found:
            return found[0]
    if pickles := [file for file in files if file.endswith(_PICKLES)]:
        raise _pickled(place, pickles[0])
    raise place.lack("weights in a .safetensors or .gguf file", "name a model that has them")


def _pickled(place: Place, file: str) -> Error:
    return UnsupportedError(
        f"{place.name_of(file)} is a pickle, which trivet never reads, since that can run code.\n"
        f"Fix: use the model's safetensors or GGUF, or convert it with save_pretrained."
    )
