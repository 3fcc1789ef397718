"""Decoding image files."""

import io
import sys

import numpy as np
import pytest
from lone_nodes import model_of, run
from PIL import Image

import trivet

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)


def encoded(pixels, format="PNG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format)
    return np.frombuffer(file.getvalue(), np.uint8)


def test_one_compilation_decodes_any_size_and_format():
    model = trivet.load(model_of("ImageDecoder", encoded(PIXELS), pixel_format="BGR"))
    for pixels, format in ((PIXELS, "PNG"), (PIXELS[:3, :5], "BMP"), (PIXELS[:1], "TIFF")):
        decoded = model.run({"x0": encoded(pixels, format)})["y0"]
        np.testing.assert_array_equal(decoded, pixels[..., ::-1], strict=True)
    assert model.compilations == 1


def test_gray_has_one_channel():
    (y,) = run("ImageDecoder", encoded(PIXELS[..., 0]), pixel_format="Grayscale")
    np.testing.assert_array_equal(y, PIXELS[..., :1], strict=True)


def test_a_format_outside_the_standard_gives_an_empty_image():
    assert run("ImageDecoder", encoded(PIXELS, "GIF"))[0].shape == (0, 0, 3)


def test_a_file_that_is_cut_short_is_the_callers_error():
    with pytest.raises(trivet.InputError, match="damaged"):
        run("ImageDecoder", encoded(PIXELS)[:500])


@pytest.mark.parametrize("side", [5000, 100_000])
def test_a_huge_image_is_refused_from_its_header(side):
    header = np.frombuffer(f"P6 {side} {side} 255 ".encode(), np.uint8)
    model = trivet.load(model_of("ImageDecoder", header), memory_limit=1 << 26)
    with pytest.raises(trivet.ResourceError):
        model.run({"x0": header})


def test_a_missing_pillow_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(trivet.UnsupportedError, match="pip install pillow"):
        run("ImageDecoder", encoded(PIXELS))
