"""Reads safetensors, sharded or not. Its own library copies each tensor, and these are views."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from trivet.errors import ModelError, UnsupportedError
from trivet.frontends.checkpoints import experts, gptq
from trivet.frontends.checkpoints.checkpoint import Checkpoint
from trivet.frontends.checkpoints.places import Place
from trivet.frontends.checkpoints.tensors import Tensor, Weights, cut_short, damaged, parts_of
from trivet.frontends.contents import Contents

if TYPE_CHECKING:
    from trivet.ir.dtypes import Array

INDEX = ".safetensors.index.json"
_LONGEST_HEADER = 100_000_000
"""The format's own limit."""
_MOST_AXES = 32
_SIZES = {"F64": 8, "F32": 4, "F16": 2, "BF16": 2, "I32": 4}
"""Of the types that can be read. A tensor of another is harmless until it is asked for."""


def checkpoint(place: Place, file: str) -> Checkpoint:
    if (config := place.record("config.json")) is None:
        raise place.lack("config.json", "put the model's config.json beside its weights")
    if "quantization_config" not in config and (settings := place.record("quantize_config.json")):
        config["quantization_config"] = {"quant_method": "gptq"} | settings
    gptq.check(place.name, config)
    homes = _homes(place, file) if file.endswith(INDEX) else {}
    shards = sorted({*homes.values()}) or parts_of(file)
    place.check_shards(shards)
    generation = place.record("generation_config.json") or {}
    weights = partial(_weights, place, shards, homes, config)
    return Checkpoint(place.name, config, generation, weights, place)


def _homes(place: Place, index: str) -> dict[str, str]:
    homes = (place.record(index) or {}).get("weight_map")
    if not (homes and isinstance(homes, dict) and all(type(x) is str for x in homes.values())):
        raise damaged(place.name_of(index), "it has no weight_map from tensors to files")
    return homes


def _weights(
    place: Place, shards: list[str], homes: Mapping[str, str], config: Mapping[str, Any]
) -> Weights:
    tensors, files = dict[str, Tensor](), []
    for shard in shards:
        files.append(file := place.contents(shard))
        found = _tensors(place.name_of(shard), file)
        tensors |= {name: x for name, x in found.items() if homes.get(name, shard) == shard}
    return Weights(
        tensors | experts.unfused(tensors) | gptq.matrices(place.name, config, tensors), files
    )


def _tensors(name: str, file: Contents) -> dict[str, Tensor]:
    if file.size < 10:
        raise cut_short(name, file.size, 10)
    length = int.from_bytes(file.read(0, 8).tobytes(), "little")
    if file.read(8, 1).tobytes() != b"{":
        raise ModelError(f"{name} is not a safetensors file.\nFix: download or convert it again.")
    if length > _LONGEST_HEADER:
        raise damaged(name, f"it claims a header of {length:,} bytes")
    if (data := 8 + length) > file.size:
        raise cut_short(name, file.size, data)
    try:
        header = json.loads(file.read(8, length).tobytes())
    except (ValueError, RecursionError) as error:
        raise damaged(name, f"its header is not JSON ({error})") from None
    header.pop("__metadata__", None)
    tensors, last = {}, data
    for key, entry in header.items():
        match entry:
            case {"dtype": str(kind), "shape": [*shape], "data_offsets": [start, end]} if all(
                type(n) is int and 0 <= n < 2**63 for n in (*shape, start, end)
            ):
                if not _fits(kind, shape, end - start):
                    raise damaged(name, f"the bytes of tensor {key!r} do not fit its shape")
                what = f"tensor {key!r} of {name}"
                read = partial(_read, what, file, kind, shape, slice(data + start, data + end))
                tensors[key], last = Tensor(tuple(shape), read), max(last, data + end)
            case _:
                raise damaged(name, f"tensor {key!r} has no valid dtype, shape and offsets")
    if last > file.size:
        raise cut_short(name, file.size, last)
    return tensors


def _fits(kind: str, shape: list[int], size: int) -> bool:
    if len(shape) > _MOST_AXES:
        return False
    count = math.prod(shape)  # no type has fewer than four bits
    return size == count * _SIZES[kind] if kind in _SIZES else size >= count // 2


def _read(what: str, file: Contents, kind: str, shape: list[int], span: slice) -> Array:
    import ml_dtypes

    if kind not in _SIZES:
        raise UnsupportedError(
            f"{what} is of type {kind}.\nFix: use weights in F32, F16 or BF16, or a GGUF or GPTQ."
        )
    dtype = ml_dtypes.bfloat16 if kind == "BF16" else f"<{kind[0].lower()}{_SIZES[kind]}"
    found = file.mapped()[span].view(dtype).reshape(shape)
    return found.astype(np.float32) if kind == "F64" else found
