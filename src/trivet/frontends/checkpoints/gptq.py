"""GPTQ: each linear layer as codes packed in words, with a scale and a zero for each group."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from trivet.errors import UnsupportedError
from trivet.frontends.checkpoints.tensors import Tensor, damaged, in_bands

if TYPE_CHECKING:
    from trivet.ir.dtypes import Array
    from trivet.ops.matrices import Matrix

_BITS = 2, 4, 8
_SHIFTS = {"gptq": 1, "gptq_v2": 0}
"""By how much each format's stored zeros fall short."""


def check(name: str, config: Mapping[str, Any]) -> None:
    """Refuses every other way to quantize, whose tensors might pass for plain ones."""
    if (settings := config.get("quantization_config")) is None:
        return
    if not isinstance(settings, dict):
        raise damaged(name, "its quantization_config is not a JSON object")
    method, bits = str(settings.get("quant_method", "an unnamed method")), settings.get("bits")
    if method.lower() == "gptq":
        if bits in _BITS and _format(settings) in _SHIFTS:
            return
        method = f"GPTQ in {bits} bits and the format {_format(settings)!r}"
    raise UnsupportedError(
        f"{name} is quantized by {method}.\nFix: use GPTQ in 2, 4 or 8 bits and its own format, a "
        f"GGUF, or the original weights with quantize='q4_0'."
    )


def matrices(
    name: str, config: Mapping[str, Any], stored: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """The `weight` of each layer that has a `qweight`."""
    settings, found = config.get("quantization_config"), {}
    for layer in (key.removesuffix(".qweight") for key in stored if key.endswith(".qweight")):
        what = f"layer {layer!r} of {name}"
        if settings is None:
            raise damaged(what, "it is quantized, but config.json has no quantization_config")
        parts = [stored.get(f"{layer}.{part}") for part in ("qweight", "qzeros", "scales")]
        codes, zeros, scales = parts
        if not (codes and zeros and scales and all(x and len(x.shape) == 2 for x in parts)):
            raise damaged(what, "it needs qweight, qzeros and scales, each with two axes")
        groups, outputs = scales.shape
        # A layer may have bits of its own, which only its shapes are sure to tell.
        fitting = (bits for bits in _BITS if zeros.shape == (groups, -(-outputs * bits // 32)))
        bits = min(fitting, key=lambda bits: bits != settings["bits"], default=0)
        if not (bits and groups and all(codes.shape) and codes.shape[1] == outputs):
            shapes = ", ".join(str(list(x.shape)) for x in (codes, zeros, scales))
            raise damaged(what, f"the shapes of qweight, qzeros and scales do not agree: {shapes}")
        owners = stored.get(f"{layer}.g_idx")
        packed = _Layer(what, codes, zeros, scales, owners, bits, settings)
        flipped = config.get("model_type") == "gpt2" and layer != "lm_head"
        found[f"{layer}.weight"] = Tensor((outputs, packed.inputs), packed.read, flipped)
    return found


def _format(settings: Mapping[str, Any]) -> str:
    named = settings.get("checkpoint_format") or settings.get("format") or "gptq"
    return "marlin" if settings.get("is_marlin_format") else str(named).lower()


@dataclass(frozen=True)
class _Layer:
    name: str
    codes: Tensor
    zeros: Tensor
    scales: Tensor
    owners: Tensor | None
    """The group of each input. With act-order, a group's inputs are scattered."""
    bits: int
    settings: Mapping[str, Any]

    @property
    def inputs(self) -> int:
        return self.codes.shape[0] * 32 // self.bits

    def read(self) -> Array | Matrix:
        from trivet.ops.matrices import BLOCK, Matrix

        words, owners, scales = self._array(self.codes, "i").T, self._owners(), self._scales()
        zeros = self._unpacked(self._array(self.zeros, "i"))[:, : len(scales)].T
        zeros = (zeros + _SHIFTS[_format(self.settings)]) & (1 << self.bits) - 1
        run = int(np.gcd.reduce(np.bincount(owners)))
        if self.inputs % BLOCK or run % (BLOCK // 2):  # no kernel has such groups
            steps = self._unpacked(words).astype(np.float32) - zeros[:, owners]
            return np.asarray(steps * scales[:, owners])
        order = np.argsort(owners, kind="stable") if (np.diff(owners) < 0).any() else None
        groups = np.sort(owners)[:: BLOCK // 2 if run % BLOCK else run]
        scales, zeros, middle = scales[:, groups], zeros[:, groups], 1 << self.bits - 1
        symmetric = (zeros == middle).all()

        def band(rows: slice) -> Matrix:
            codes = self._unpacked(words[rows])
            codes = codes if order is None else codes.take(order, 1)
            zero, offsets = (middle, []) if symmetric else (0, [scales[rows], zeros[rows]])
            return Matrix.coded(codes, self.bits, zero, [scales[rows]], offsets, order)

        return in_bands(len(words), self.inputs, band)

    def _unpacked(self, words: Array) -> Array:
        """Along the last axis, lowest bits first."""
        packed = np.ascontiguousarray(words).view(np.uint8)
        fields = [packed >> shift & (1 << self.bits) - 1 for shift in range(0, 8, self.bits)]
        return np.stack(fields, -1).reshape(len(words), -1)

    def _scales(self) -> Array:
        scales = self._array(self.scales, "fV").T
        return scales if scales.dtype == np.float16 else scales.astype(np.float32)

    def _owners(self) -> Array:
        count, size = self.scales.shape[0], self.settings.get("group_size", -1)
        if self.owners is not None:
            owners = self._array(self.owners, "i")
        elif self.settings.get("desc_act") and count > 1:
            raise damaged(self.name, "it has act-order, but no g_idx")
        else:
            fits = type(size) is int and size > 0 and -(-self.inputs // size) == count
            owners = np.arange(self.inputs) // (size if fits else max(self.inputs // count, 1))
        if owners.shape != (self.inputs,) or owners.min() < 0 or owners.max() >= count:
            raise damaged(self.name, f"its {self.inputs} inputs do not fall in its {count} groups")
        return owners

    def _array(self, tensor: Tensor, kinds: str) -> Array:
        found = tensor.read()
        if not isinstance(found, np.ndarray) or found.dtype.kind not in kinds:
            raise damaged(self.name, "its scales must be floats, and its other tensors int32")
        return found
