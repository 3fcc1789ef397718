"""Decoding an image file."""

from __future__ import annotations

from trivet import ops
from trivet.frontends.onnx.registry import operator
from trivet.ir import dtypes
from trivet.ir.graph import InvalidNode, Value
from trivet.runtime.host import extras, images

_MODES = {"RGB": "RGB", "BGR": "RGB", "Grayscale": "L"}
"""Pillow's name for each pixel format, which has a letter for each channel."""


@operator("ImageDecoder")
def image_decoder(data: Value, *, pixel_format: str = "RGB") -> Value:
    if data.dtype is not dtypes.u8:
        raise InvalidNode(f"its input is {data.type}, but must be bytes")
    if pixel_format not in _MODES:
        raise InvalidNode(f"its pixel_format must be one of {', '.join(_MODES)}")
    extras.load("PIL.Image")
    mode = _MODES[pixel_format]
    (pixels,) = ops.host.sized(images.decode, [data], [(dtypes.u8, 3)], mode=mode)
    pixels = ops.reshape(pixels, (*pixels.shape[:2], len(mode)))
    if pixel_format == "BGR":
        return ops.slice(pixels, (0, 0, 2), pixels.shape, (1, 1, -1))
    return pixels
