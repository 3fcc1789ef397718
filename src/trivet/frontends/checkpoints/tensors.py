"""What each format makes of its files: tensors that are read when they are asked for."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from trivet.errors import ModelError

if TYPE_CHECKING:
    from trivet.frontends.contents import Contents
    from trivet.ir.dtypes import Array
    from trivet.ops.matrices import Matrix

_PART = re.compile(r"(?P<stem>.*)-\d{5}-of-(?P<count>(?!00000)\d{5})(?P<suffix>\.\w+)")
_AT_A_TIME = 1 << 18
"""Weights whose codes stay in the processor's cache while they are rearranged."""


class Tensor(NamedTuple):
    shape: tuple[int, ...]
    read: Callable[[], Array | Matrix]
    flipped: bool = False
    """Whether transformers holds the transpose of this, as it does in GPT-2's layers."""


class Weights(NamedTuple):
    tensors: Mapping[str, Tensor]
    """By transformers' names."""
    files: Sequence[Contents]


def parts_of(file: str) -> list[str]:
    """All the files of a set, given one whose name ends as in `-00001-of-00003.gguf`."""
    if (part := _PART.fullmatch(file)) is None:
        return [file]
    stem, count, suffix = part.groups()
    return [f"{stem}-{n + 1:05}-of-{count}{suffix}" for n in range(int(count))]


def in_bands(outputs: int, inputs: int, band: Callable[[slice], Matrix]) -> Matrix:
    """A matrix from some of its outputs at a time, so that none is ever unpacked whole."""
    from trivet.ops.matrices import PANEL

    step = max(_AT_A_TIME // (inputs * PANEL), 1) * PANEL
    parts = [band(slice(start, start + step)) for start in range(0, outputs, step)]
    planes = zip(*(part.planes for part in parts), strict=True)
    return replace(parts[0], outputs=outputs, planes=tuple(np.concatenate(x, 1) for x in planes))


def damaged(name: str, how: str) -> ModelError:
    return ModelError(f"{name} is damaged: {how}.\nFix: download or convert it again.")


def cut_short(name: str, size: int, needed: int) -> ModelError:
    return ModelError(
        f"{name} is truncated: it has {size:,} bytes, but must have at least {needed:,}.\n"
        f"Fix: download or copy it again."
    )
