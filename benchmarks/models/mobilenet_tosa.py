"""MobileNetV2 in int8 as a TOSA file, laid out as converters do, with random weights."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from tests.tosa_files import Block, encoded, written

_STAGES = (  # the expansion, the channels, the repeats and the first stride
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)
_WEIGHT_DEVIATION = 73


class _Network(Block):
    def __init__(self) -> None:
        super().__init__()
        self.rng, self.zeros = np.random.default_rng(0), dict[str, int]()

    def zero(self, x: str) -> str:
        return self.const(self.types[x], [self.zeros.get(x, 0)])

    def rescale(self, x: str, type: str, scale: Any, zero: int = 0) -> str:
        fraction, exponent = np.frexp(np.atleast_1d(scale))
        factors = self.const("int32", fraction * 2**31), self.const("int8", 31 - exponent)
        operands = [x, *factors, self.zero(x), self.const(type, [zero])]
        rounding = {"scale32": True, "rounding_mode": "DOUBLE_ROUND"}
        y = self.op("RESCALE", operands, type, per_channel=np.ndim(scale) > 0, **rounding)
        self.zeros[y] = zero
        return y

    def conv(
        self, x: str, outputs: int | None, taps: int = 1, stride: int = 1, clamp: bool = True
    ) -> str:
        """With no number of outputs it is depthwise."""
        _, height, width, inputs = self.shapes[x]
        shape = (outputs, taps, taps, inputs) if outputs else (taps, taps, inputs, 1)
        depth, count = taps * taps * (inputs if outputs else 1), outputs or inputs
        weights = self.const("int8", self.rng.integers(-127, 128, shape))
        bias = self.const("int32", self.rng.integers(-999, 1000, count))
        sums = self.op(
            "CONV2D" if outputs else "DEPTHWISE_CONV2D",
            [x, weights, bias, self.zero(x), self.zero(weights)],
            "int32",
            (1, height // stride, width // stride, count),
            pad=[taps // 2 if stride == 1 else 0, taps // 2] * 2,
            stride=[stride, stride],
            dilation=[1, 1],
            acc_type="int32",
        )
        scale = self.rng.uniform(0.8, 1.2, count) / (_WEIGHT_DEVIATION * depth**0.5)
        if not clamp:
            return self.rescale(sums, "int8", 0.7 * scale, 4)
        bounds = {"min_val": encoded("int8", -100), "max_val": encoded("int8", 120)}
        y = self.op("CLAMP", [self.rescale(sums, "int8", 1.4 * scale, -100)], **bounds)
        self.zeros[y] = -100
        return y

    def bottleneck(self, x: str, expansion: int, outputs: int, stride: int) -> str:
        y = self.conv(x, expansion * self.shapes[x][-1]) if expansion > 1 else x
        y = self.conv(self.conv(y, None, 3, stride), outputs, clamp=False)
        if self.shapes[y] != self.shapes[x]:
            return y
        terms = [self.rescale(x, "int32", 2.0**19), self.rescale(y, "int32", 1.3 * 2**18)]
        return self.rescale(self.op("ADD", terms), "int8", 0.8 / 2**19, 4)


def build(folder: Path) -> None:
    net = _Network()
    x = net.conv(net.input("int8", (1, 224, 224, 3), "pixels"), 32, 3, 2)
    for expansion, outputs, repeats, stride in _STAGES:
        for repeat in range(repeats):
            x = net.bottleneck(x, expansion, outputs, 1 if repeat else stride)
    x = net.conv(x, 1280)
    window = {"kernel": [7, 7], "stride": [1, 1], "pad": [0] * 4, "acc_type": "int32"}
    mean = net.op("AVG_POOL2D", [x, net.zero(x), net.zero(x)], shape=(1, 1, 1, 1280), **window)
    net.zeros[mean] = net.zeros[x]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.tosa").write_bytes(written(net.returns(net.conv(mean, 1000, clamp=False))))
    np.savez(folder / "inputs.npz", pixels=net.rng.integers(-128, 128, (1, 224, 224, 3), np.int8))
