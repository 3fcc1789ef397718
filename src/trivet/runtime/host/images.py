"""Decodes image files, with Pillow."""

from __future__ import annotations

import io

import numpy as np
from numpy.typing import NDArray

from trivet.errors import InputError, ResourceError
from trivet.runtime.host import extras
from trivet.runtime.host.steps import Arrays
from trivet.runtime.objects import Objects

_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")
"""Those that ONNX names. Pillow has others, of which some start programs."""
_BYTES_PER_PIXEL = 12
"""For the image as it is stored, as converted, and as an array."""


def decode(objects: Objects, data: NDArray[np.uint8], *, mode: str) -> Arrays:
    """Pixels by row, column and channel. Bytes in no known format give an image with none."""
    pillow = extras.load("PIL.Image")
    try:
        with pillow.open(io.BytesIO(data.tobytes()), formats=_FORMATS) as image:
            needed = image.width * image.height * _BYTES_PER_PIXEL
            objects.charge(needed)
            pixels = np.atleast_3d(np.asarray(image.convert(mode)))
    except pillow.UnidentifiedImageError:
        return [np.zeros((0, 0, len(mode)), np.uint8)]
    except (pillow.DecompressionBombError, pillow.DecompressionBombWarning, MemoryError) as error:
        raise ResourceError(
            f"an image is too large to decode: {error}\nFix: pass a smaller image."
        ) from None
    except ResourceError:
        raise
    except Exception as error:  # Pillow's readers have no common base for their errors
        raise InputError(
            f"the image is damaged: {error}.\nFix: pass all the bytes of an image file."
        ) from None
    objects.charge(-needed)
    return [pixels]
