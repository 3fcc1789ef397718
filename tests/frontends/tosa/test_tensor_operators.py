"""Convolutions, products, pools, transforms, RESCALE and RESIZE."""

import math
from fractions import Fraction

import numpy as np
import pytest
from tosa_files import encoded
from tosa_runs import BITS, Trial, each, limits, rescaled

TYPES = [  # of the input, the weights, the accumulator and the output, and then the zero points
    ("int8", "int8", "int32", "int32", 127, -128),
    ("int8", "int4", "int32", "int32", -128, 0),
    ("int16", "int8", "int48", "int48", 0, 127),
    ("fp8e4m3", "fp8e4m3", "fp16", "fp16", 0, 0),
]


def taps(x, kernel, stride, pad, dilation=None):
    """Each tap of a window, and the pixels that it meets. Padding is 0."""
    dilation = dilation or [1] * len(kernel)
    padding = list(zip(pad[::2], pad[1::2], strict=True))
    x = np.pad(np.array(x.tolist()), [(0, 0), *padding, (0, 0)])
    for tap in np.ndindex(*kernel):
        axes = zip(tap, kernel, stride, dilation, x.shape[1:], strict=False)
        yield tap, x[:, *(slice(k * d, n - (last - 1 - k) * d, s) for k, last, s, d, n in axes)]


def convolved(x, w, **window):
    return sum(pixels @ w[:, *tap].T for tap, pixels in taps(x, w.shape[1:-1], **window))


def convolved_by_channel(x, w, **window):
    y = sum(pixels[..., None] * w[tap] for tap, pixels in taps(x, w.shape[:2], **window))
    return y.reshape(*y.shape[:3], -1)


def spread(x, w, stride, out_pad):
    """Each pixel adds its own multiple of the kernel to the output."""
    top, bottom, left, right = out_pad
    height = (x.shape[1] - 1) * stride[0] + w.shape[1] + top + bottom
    width = (x.shape[2] - 1) * stride[1] + w.shape[2] + left + right
    y = np.zeros((len(x), height, width, len(w)), object)
    for i, j, k, m in np.ndindex(*x.shape[1:3], *w.shape[1:3]):
        row, column = i * stride[0] + k + top, j * stride[1] + m + left
        if 0 <= row < height and 0 <= column < width:
            y[:, row, column] += x[:, i, j] @ w[:, k, m].T
    return y


FLAT = {"stride": [2, 1], "pad": [1, 0, 2, 1], "dilation": [1, 2]}
SOLID = {"stride": [1, 2, 1], "pad": [1, 0, 0, 1, 0, 0], "dilation": [2, 1, 1]}
SPREAD = {"stride": [2, 3], "out_pad": [-1, 2, 1, -2]}
CONVOLUTIONS = {  # the definition, the shapes of the input, weights and bias, and the attributes
    "CONV2D": (convolved, (2, 6, 5, 3), (4, 3, 2, 3), 4, FLAT),
    "CONV3D": (convolved, (1, 3, 3, 4, 2), (3, 2, 2, 3, 2), 1, SOLID),
    "DEPTHWISE_CONV2D": (convolved_by_channel, (1, 6, 5, 3), (3, 2, 3, 2), 6, FLAT),
    "TRANSPOSE_CONV2D": (spread, (2, 3, 2, 3), (2, 2, 3, 3), 2, SPREAD),
}


@pytest.mark.parametrize("types", TYPES, ids=lambda types: "_".join(types[:2]))
def test_convolutions_are_exact(types):
    t, (input, weight, accumulator, output, x_zero, w_zero) = Trial(), types
    for n, (operator, (define, x, w, biases, attributes)) in enumerate(CONVOLUTIONS.items()):
        x, w, bias = t.draw(input, *x), t.draw(weight, *w), t.draw(output, biases) // 2
        weights = (t.fed if n % 2 else t.known)(weight, w)
        zeros = t.known(input, [x_zero]), t.known(weight, [w_zero])
        operands = [t.fed(input, x), weights, t.known(output, bias), *zeros]
        answer = define(x - x_zero, w - w_zero, **attributes) + bias
        t.gives(answer, operator, operands, output, acc_type=accumulator, **attributes)
    t.check()


def test_matrix_products_are_exact_where_f32_would_round():
    t = Trial()
    for type, output, zero in [("int8", "int32", -128), ("int16", "int48", 0), ("bf16", "fp32", 0)]:
        a, b = t.draw(type, 2, 3, 1500), t.draw(type, 2, 1500, 2)
        operands = [t.fed(type, a), t.fed(type, b), *[t.known(type, [zero])] * 2]
        t.gives((a - zero) @ (b - zero), "MATMUL", operands, output)
    t.check()


def test_zero_points_may_be_computed():
    t = Trial()
    a, b = t.draw("int8", 1, 4, 4, 3), t.draw("int8", 2, 3, 2, 3)
    zeros = [t.op("BITWISE_NOT", [t.fed("int8", [~zero])]) for zero in (-128, 127)]
    operands = [t.fed("int8", a), t.known("int8", b), t.known("int32", [0]), *zeros]
    answer = convolved(a + 128, b - 127, **FLAT)
    t.gives(answer, "CONV2D", operands, "int32", acc_type="int32", **FLAT)
    t.gives(np.clip(-1 - a, -128, 127), "NEGATE", [operands[0], *zeros])
    t.check()


@pytest.mark.parametrize("operator", ["CONV2D", "DEPTHWISE_CONV2D", "MATMUL"])
def test_a_quantized_layer_is_one_step_on_a_tuned_kernel(operator):
    t, window = Trial(), {"stride": [1, 1], "pad": [0] * 4, "dilation": [1, 1]}
    define, x, w = {
        "CONV2D": (convolved, (1, 8, 8, 16), (32, 3, 3, 16)),
        "DEPTHWISE_CONV2D": (convolved_by_channel, (1, 8, 8, 32), (3, 3, 32, 1)),
        "MATMUL": (lambda a, b, **_: a @ b, (1, 8, 64), (1, 64, 32)),
    }[operator]
    x, w, bias = t.draw("int8", *x), t.draw("int8", *w), t.draw("int16", 32)
    operands = [t.fed("int8", x), t.known("int8", w), t.known("int8", [-3]), t.known("int8", [0])]
    sums = define(x + 3, w, **window)
    if operator != "MATMUL":
        operands.insert(2, t.known("int32", bias))
        sums += bias
    y = t.op(operator, operands, "int32", sums.shape, acc_type="int32", **window)
    multipliers, shifts = t.random.integers(2**30, 2**31, 32), t.random.integers(39, 43, 32)
    scales = t.known("int32", multipliers), t.known("int8", shifts)
    zeros = t.known("int32", [0]), t.known("int8", [-20])
    how = {"scale32": True, "per_channel": True, "rounding_mode": "DOUBLE_ROUND"}
    y = t.op("RESCALE", [y, *scales, *zeros], "int8", **how)
    answer = np.clip(each(rescaled, sums, multipliers, shifts, True) - 20, -100, 90)
    t.gives(answer, "CLAMP", [y], min_val=encoded("int8", -100), max_val=encoded("int8", 90))
    (step,) = t.check()
    assert step["provider"].endswith((".tiles", ".stencils"))
    assert step["ops"][0].startswith("integer_")


def test_pools_leave_the_padding_out():
    t, window = Trial(), {"kernel": [3, 2], "stride": [2, 1], "pad": [2, 1, 1, 0]}

    def total(x):
        return sum(pixels for _, pixels in taps(x, **window))

    def mean(sum, count):
        bits = (count - 1).bit_length()
        return rescaled(sum, (2**30 + 1) * 2**bits // count, 30 + bits)

    for type, before, after in [("int8", -128, -100), ("int16", 0, 0), ("fp16", 0, 0)]:
        a = t.draw(type, 2, 6, 5, 3)
        x, counts = t.fed(type, a), total(np.ones(a.shape, int))
        if type in BITS:
            answer = np.clip(each(mean, total(a - before), counts) + after, *limits(type))
        else:
            answer = total(a) / counts
        operands = [x, t.known(type, [before]), t.known(type, [after])]
        accumulator = "int32" if type in BITS else "fp32"
        t.gives(answer, "AVG_POOL2D", operands, acc_type=accumulator, **window)
        raised = [pixels for _, pixels in taps(a + 2**16, **window)]
        t.gives(np.max(raised, 0) - 2**16, "MAX_POOL2D", [x], **window)
    t.check()


def test_transforms_are_not_scaled():
    t = Trial()
    for shape in [(2, 4, 8), (1, 1, 2)]:
        a, b = t.draw("fp32", *shape), t.draw("fp32", *shape)
        x, y = t.fed("fp32", a), t.fed("fp32", b)
        for operator, inputs, inverse, answer in [
            ("FFT2D", [x, y], False, np.fft.fft2(a + 1j * b)),
            ("FFT2D", [x, y], True, np.fft.ifft2(a + 1j * b, norm="forward")),
            ("RFFT2D", [x], False, np.fft.rfft2(a)),
        ]:
            parts = [t.declare("fp32", answer.shape) for _ in range(2)]
            t.add(operator, inputs, parts, inverse=inverse)
            t.gives(answer.real, "IDENTITY", parts[:1], error=1e-6)
            t.gives(answer.imag, "IDENTITY", parts[1:], error=1e-6)
    t.check()


def rescale(t, answer, a, types, multipliers, shifts, zeros=(0, 0), scale32=True, **how):
    """Unsigned numbers are given as they are, and wrap into their signed types."""
    scales = t.known("int32" if scale32 else "int16", multipliers), t.known("int8", shifts)
    operands = [t.fed(types[0], a), *scales, *map(t.known, types, np.reshape(zeros, (2, 1)))]
    how |= {"scale32": scale32, "per_channel": len(shifts) > 1}
    t.gives(answer, "RESCALE", operands, types[1], **how)


def test_rescale_rounds_once_or_twice():
    t, shifts = Trial(), [31, 32, 33, 40, 62]
    a = np.arange(-8, 9)[:, None] * [1, 1, 1, 2**6 - 1, 2**27]
    multipliers = [2**30, 2**30, 2**31 - 1, 2**31 - 1, 2**31 - 1]
    once, twice = (each(rescaled, a, multipliers, shifts, flag) for flag in (False, True))
    assert (once != twice).any()
    for mode, answer in [("SINGLE_ROUND", once), ("DOUBLE_ROUND", twice)]:
        rescale(t, answer, a, ("int32", "int32"), multipliers, shifts, rounding_mode=mode)
    b = t.draw("int48", 20)
    answer = each(rescaled, b, 32767, 31, False)
    rescale(t, answer, b, ("int48", "int32"), [32767], [31], scale32=False)
    t.check()


def test_rescale_takes_unsigned_numbers_and_extreme_zero_points():
    t = Trial()
    for types, unsigned, zeros in [
        (("int8", "int8"), "", (-128, 127)),
        (("int8", "int8"), "", (127, -128)),
        (("int8", "int16"), "input", (255, 0)),
        (("int16", "int8"), "input", (32768, -5)),
        (("int8", "int8"), "output", (3, 200)),
        (("int16", "int16"), "output", (0, 32768)),
        (("int16", "int16"), "output", (0, 0)),
    ]:
        a = t.draw(types[0], 40) - (unsigned == "input") * limits(types[0])[0]
        low, high = limits(types[1])
        bounds = (0, high - low) if unsigned == "output" else (low, high)
        answer = np.clip(each(rescaled, a - zeros[0], 3 * 2**29, 30, False) + zeros[1], *bounds)
        how = {f"{unsigned}_unsigned": True}
        rescale(t, answer, a, types, [3 * 2**29], [30], zeros, **how)
    t.check()


def test_inexact_rounding_is_that_of_f32():
    t, how = Trial(), {"rounding_mode": "INEXACT_ROUND"}
    rescale(
        t, [-1, 1, 1, 3, 127], [-3, -1, 1, 3, 999], ("int16", "int8"), [2**30], [31], (0, 1), **how
    )
    a = t.draw("int32", 50) // 2
    answer = np.rint(a.astype(np.float32) * np.float32(1234567891 / 2**31))
    rescale(t, answer, a, ("int32", "int32"), [1234567891], [31], **how)
    t.check()


def resized(x, scale, offsets, sizes, nearest):
    """In fractions, as a matrix of weights for each axis."""
    for axis in (1, 2):
        weights, last = np.zeros((sizes[axis - 1], x.shape[axis]), object), x.shape[axis] - 1
        for n, row in enumerate(weights):
            place = Fraction(n * scale[2 * axis - 1] + offsets[axis - 1], scale[2 * axis - 2])
            place = math.floor(place + Fraction(1, 2)) if nearest else place
            below = math.floor(place)
            row[np.clip(below, 0, last)] += 1 - (place - below)
            row[np.clip(below + 1, 0, last)] += place - below
        x = np.moveaxis(np.tensordot(weights, x, (1, axis)), 0, axis)
    return x


def test_resize_weighs_neighbours_or_takes_the_nearest():
    t, scale, offsets, borders = Trial(), [4, 2, 3, 5], [-4, 2], [2, -1]
    shapes = [t.known("shape", numbers) for numbers in (scale, offsets, borders)]
    for type, wider in [("int8", "int32"), ("int16", "int48"), ("fp32", "fp32")]:
        a = t.draw(type, 2, 4, 7, 2)
        operands, integral = [t.fed(type, a), *shapes], type in BITS
        t.gives(resized(a, scale, offsets, (10, 4), True), "RESIZE", operands, mode="NEAREST")
        answer = resized(a, scale, offsets, (10, 4), False) * (12 if integral else 1)
        error = 0 if integral else 3e-7
        t.gives(answer.astype(float), "RESIZE", operands, wider, error, mode="BILINEAR")
    t.check()
