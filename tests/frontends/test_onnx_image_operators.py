"""Padding, resizing, transposed convolution, pools and sampling, against ONNX Runtime."""

import numpy as np
import pytest
from lone_nodes import Fed, lone
from onnx_models import Exporter, assert_matches_onnxruntime, normal, parse

import trivet

IMAGE, VOLUME = normal(2, 4, 7, 6), normal(2, 2, 4, 5, 3)
MAPPINGS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
ROIS = np.float32([[0.3, 1, 5.2, 6], [-3, -2.5, 4, 9.5], [2, 2, 2.4, 2.1], [4, 4, 14, 13]])


def build(kind, x, *operands, opset=22, fed=(), **attributes):
    """One node. `x` and the operands numbered in `fed` are inputs, and the others are weights."""
    given = [
        Fed(np.asarray(y), range(np.ndim(y)) if np.ndim(y) > 1 else ()) if i in (0, *fed) else y
        for i, y in enumerate([x, *operands])
    ]
    return lone(kind, *given, opset=opset, **attributes)


def check(*arguments, target="reference", **attributes):
    proto, feeds = build(*arguments, **attributes)
    model = trivet.load(proto, target=target)
    assert_matches_onnxruntime(model, proto, feeds, 5e-5)
    return model, proto


def run(*arguments, **attributes):
    proto, feeds = build(*arguments, **attributes)
    return trivet.load(proto).run(feeds)["y0"]


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_new_pads_compile_nothing(mode):
    x = normal(4, 5)
    proto, _ = build("Pad", x, [0, 0, 0, 0], fed=[1], mode=mode)
    model = trivet.load(proto)
    for top, left, bottom, right in [(1, 2, 3, 0), (0, 11, 9, 13), (-1, 2, 2, -2), (0, 0, 0, 0)]:
        cut = x[max(-top, 0) :, : 5 + min(right, 0)]
        wanted = np.pad(cut, np.maximum([(top, bottom), (left, right)], 0), mode)
        got = model.run({"x0": x, "x1": np.int64([top, left, bottom, right])})["y0"]
        np.testing.assert_array_equal(got, wanted, strict=True)
    assert model.compilations == 1


def test_a_negative_pad_may_cut_into_the_other_sides_padding():
    assert run("Pad", normal(3), [-5, 4], 7.0).tolist() == [7, 7]


def test_an_empty_axis_has_no_edge_to_repeat():
    with pytest.raises(trivet.InputError):
        run("Pad", normal(2, 0), [0, 1, 0, 1], mode="edge")


def test_strings_are_padded_with_empty_ones():
    proto = parse("(string[1] x) => (string[3] y) <int64[2] p = {1, 1}> { y = Pad(x, p) }")
    assert trivet.load(proto).run({"x": np.array(["a"], object)})["y"].tolist() == ["", "a", ""]


@pytest.mark.parametrize("seed", range(40))
def test_a_transposed_convolution_with_drawn_attributes(seed):
    rng = np.random.default_rng(seed)
    rank, group = seed % 3 + 1, int(rng.integers(1, 3))
    taps, strides, dilations = rng.integers(1, 5, (3, rank)).tolist()
    image = rng.integers(3, 6, rank).tolist()
    extra = [int(rng.integers(stride)) for stride in strides]
    axes = zip(image, strides, taps, dilations, strict=True)
    cropping = [
        {"pads": rng.integers(0, 2, 2 * rank).tolist(), "output_padding": extra},
        {"auto_pad": str(rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))},
        {"output_shape": [(n - 1) * s + (k - 1) * d + 1 - seed % 2 for n, s, k, d in axes]},
        {},
    ][rng.integers(4)]
    operands = normal(2, 2 * group, *image), normal(2 * group, 3, *taps), normal(3 * group)
    sliding = {"strides": strides, "dilations": dilations, "group": group}
    target = "cpu" if seed < 5 else "reference"
    check("ConvTranspose", *operands, **sliding, **cropping, target=target)


@pytest.mark.parametrize("mapping", MAPPINGS)
@pytest.mark.parametrize(
    "method",
    [
        *({"nearest_mode": rounding} for rounding in ROUNDINGS),
        {"mode": "linear"},
        {"mode": "linear", "antialias": 1},
        {"mode": "cubic"},
        {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
        {"mode": "cubic", "antialias": 1, "exclude_outside": 1},
    ],
    ids=str,
)
def test_resizing(mapping, method):
    method = {**method, "coordinate_transformation_mode": mapping}
    for scales in ([2, 3], [0.6, 1.7]):
        check("Resize", IMAGE, "", np.float32([1, 1, *scales]), **method)
    check("Resize", IMAGE, "", "", [2, 4, 10, 4], **method)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_resizing_keeps_the_aspect_ratio(policy):
    check("Resize", IMAGE, "", "", [11, 5], axes=[3, 2], keep_aspect_ratio_policy=policy)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_crop_past_the_image_is_filled(mode):
    roi = np.float32([0, 0, -0.2, 0.3, 1, 1, 0.9, 1.4])
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    check("Resize", IMAGE, roi, "", [2, 4, 5, 8], mode=mode, **crop, target="cpu")


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resizing_in_old_opsets(mode):
    check("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 1.5], mode=mode, opset=7)
    check("Upsample", IMAGE, np.float32([1, 1, 2.5, 3]), mode=mode, opset=9)
    check("Resize", IMAGE, np.float32([1, 1, 0.6, 1.5]), mode=mode, opset=10)


@pytest.mark.parametrize("scale", [0.7, 1.3, 1 / 3, 1 / 41, 2**0.5])
def test_a_scaled_size_is_rounded_in_f32(scale):
    proto, _ = build("Resize", normal(1, 1), "", np.float32([1, scale]))
    model = trivet.load(proto, target="reference")
    for n in (10, 41, 82, 90, 300, 1230):
        wanted = int(np.float32(scale) * np.float32(n))
        assert model.run({"x0": normal(1, n)})["y0"].shape == (1, wanted)


def test_new_scales_and_sizes_compile_nothing():
    model, proto = check(
        "Resize", IMAGE, "", np.float32([1, 1, 2, 2]), fed=[2], mode="linear", target="cpu"
    )
    assert_matches_onnxruntime(model, proto, {"x0": IMAGE, "x2": np.float32([1, 1, 0.5, 1.7])})
    with pytest.raises(trivet.InputError):
        model.run({"x0": IMAGE, "x2": np.float32([1, 1, np.nan, 1])})
    assert model.compilations == 1
    smooth = {"mode": "linear", "antialias": 1, "axes": [2, 3], "target": "cpu"}
    model, proto = check("Resize", IMAGE, "", "", [3, 9], fed=[3], **smooth)
    assert_matches_onnxruntime(model, proto, {"x0": IMAGE, "x3": np.int64([8, 2])})
    assert model.compilations == 1


def test_an_axis_that_keeps_its_size_mixes_nothing():
    x = np.float32([[1, 3], [np.inf, np.nan]])
    y = run("Resize", x, "", "", [2, 4], fed=[3], mode="linear")
    assert y[0].tolist() == [1, 1.5, 2.5, 3]


def test_a_decoder_stays_channels_last():
    g = Exporter()
    x = g.Conv(g.input("x", np.float32, ["n", 3, "h", "w"]), g.weight(5, 3, 1, 1))
    twice = np.float32([1, 1, 2, 2])
    x = g.Add(g.Resize(x, "", twice), g.Resize(x, "", twice, mode="linear"))
    x = g.ConvTranspose(g.Pad(x, [0, 0, 1, 1] * 2, mode="reflect"), g.weight(5, 7, 3, 3))
    proto = g.model(y=g.Conv(g.Relu(x), g.weight(2, 7, 1, 1)))
    model = trivet.load(proto)
    for shape in [(1, 3, 4, 5), (2, 3, 7, 2)]:
        assert_matches_onnxruntime(model, proto, {"x": normal(*shape)})
    assert model.compilations == 1
    assert "f32[s0, 5, " not in str(model.explain())


@pytest.mark.parametrize(("x", "order"), [(IMAGE, 0), (IMAGE, 1), (VOLUME, 1)])
def test_a_max_pool_finds_the_first_of_equal_maxima(x, order):
    rank = x.ndim - 2
    window = {"kernel_shape": [3] * rank, "strides": [2] * rank, "pads": [1, 0] * rank}
    check("MaxPool", x.round(), **window, ceil_mode=1, storage_order=order, outputs=2, target="cpu")


@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool", "LpPool"])
def test_an_image_less_than_a_stride_too_small_has_one_window(kind):
    model, proto = check(kind, IMAGE, kernel_shape=[3, 3], strides=[2, 2], target="cpu")
    for shape in [(2, 4, 2, 6), (1, 4, 2, 2), (1, 4, 5, 3)]:
        assert_matches_onnxruntime(model, proto, {"x0": normal(*shape)})
    with pytest.raises(trivet.InputError, match="at least 2"):
        model.run({"x0": normal(1, 4, 1, 3)})


def test_unpooling_puts_maxima_back():
    x, indices = np.float32([[[5, 7]]]), np.int64([[[1, 2]]])
    window = {"kernel_shape": [2], "strides": [2], "fed": [1]}
    assert run("MaxUnpool", x, indices, **window).tolist() == [[[0, 5, 7, 0]]]
    with pytest.raises(trivet.InputError):
        run("MaxUnpool", x, indices + 2, **window)


@pytest.mark.parametrize("p", [1, 2, 3])
def test_a_norm_pool(p):
    check("LpPool", IMAGE, kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1], p=p)


def test_local_response_normalization():
    check("LRN", IMAGE, size=3, alpha=0.5, beta=0.6, bias=2.0, target="cpu")


def test_a_window_longer_than_the_channels_sums_them_all():
    size = 2**40 + 1
    wanted = IMAGE / (1 + (IMAGE**2).sum(1, keepdims=True))
    np.testing.assert_allclose(run("LRN", IMAGE, size=size, alpha=2.0**40, beta=1.0), wanted, 1e-5)
    assert run("LRN", IMAGE[:, :0], size=3).shape == (2, 0, 7, 6)


def test_a_huge_window_over_padding_is_refused():
    with pytest.raises(trivet.UnsupportedError, match="a window of more than"):
        run("MaxPool", IMAGE, kernel_shape=[2, 2**31], auto_pad="SAME_UPPER")


def test_blocks_move_between_pixels_and_channels():
    for mode in ("DCR", "CRD"):
        check("DepthToSpace", normal(2, 12, 3, 5), blocksize=2, mode=mode, target="cpu")
    check("SpaceToDepth", normal(2, 2, 6, 9), blocksize=3, target="cpu")
    sliding = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1]}
    check("Col2Im", normal(2, 12, 15), [6, 6], [3, 2], fed=[1, 2], **sliding, target="cpu")


def test_cropping_and_padding_about_the_centre():
    check("CenterCropPad", IMAGE, [4, 9], axes=[-2, 3], fed=[1], target="cpu")


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [0, 1])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_sampling_on_a_grid(mode, corners, padding):
    method = {"padding_mode": padding, "align_corners": corners, "fed": [1]}
    target = "cpu" if corners and mode == "linear" else "reference"
    check("GridSample", IMAGE, normal(2, 5, 9, 2) * 1.5, mode=mode, **method, target=target)
    if mode != "cubic":
        check("GridSample", VOLUME, normal(2, 3, 2, 4, 3), mode=mode, **method)
    if mode != "nearest":
        check("GridSample", IMAGE, normal(2, 3, 3, 2) / 4, mode=f"bi{mode}", **method, opset=16)


def test_a_grid_far_outside_the_image_reads_nothing():
    grid = np.float32([[[[1e30, 0], [0, -1e30], [5, 5]]]])
    assert not run("GridSample", IMAGE[:1], grid, fed=[1]).any()


@pytest.mark.parametrize("corners", [0, 1])
def test_an_affine_grid(corners):
    check("AffineGrid", normal(2, 2, 3), [2, 3, 4, 5], align_corners=corners, fed=[1])
    check("AffineGrid", normal(2, 3, 4), [2, 3, 4, 2, 3], align_corners=corners)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("opset", [10, 16])
def test_aligning_regions(opset, ratio, mode):
    bins = {"output_height": 2, "output_width": 3, "spatial_scale": 0.8, "sampling_ratio": ratio}
    check("RoiAlign", IMAGE, ROIS, [1, 0, 0, 1], fed=[1, 2], mode=mode, **bins, opset=opset)


def test_a_region_has_the_same_bits_beside_a_larger_one():
    g = Exporter()
    rois, images = g.input("rois", np.float32, ["n", 4]), g.input("images", np.int64, ["n"])
    model = trivet.load(g.model(y=g.RoiAlign(IMAGE, rois, images)))
    none, alone, together = (
        model.run({"rois": ROIS[:n], "images": np.ones(n, np.int64)})["y"] for n in (0, 1, 4)
    )
    assert none.shape == (0, 4, 1, 1)
    assert alone.tobytes() == together[:1].tobytes()
    with pytest.raises(trivet.InputError):
        model.run({"rois": ROIS[:1], "images": np.int64([-1])})


def test_the_maxima_of_regions():
    rois = np.concatenate([np.float32([[1], [0], [0], [1]]), ROIS], axis=1)
    check("MaxRoiPool", IMAGE, rois, pooled_shape=[2, 3], fed=[1], opset=21, target="cpu")


def test_a_deformed_convolution():
    operands = normal(6, 2, 3, 2), normal(2, 24, 4, 5) * 2, normal(6), normal(2, 12, 4, 5)
    sliding = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 1]}
    groups = {"group": 2, "offset_group": 2}
    check("DeformConv", IMAGE, *operands, fed=[2, 4], **sliding, **groups, target="cpu")


def test_a_half_that_rounding_has_moved_is_still_a_tie():
    method = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "round_prefer_ceil"}
    y = run("Resize", np.arange(12, dtype=np.float32), "", "", [16], **method)
    assert y[2::4].tolist() == [2, 5, 8, 11]
