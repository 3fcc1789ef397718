"""Common architectures with random weights, which cost as much to run as trained ones."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

Activation = Callable[[], nn.Module]


def conv(
    before: int,
    after: int,
    size: int = 1,
    stride: int = 1,
    groups: int = 1,
    act: Activation = nn.ReLU,
) -> nn.Module:
    window = nn.Conv2d(before, after, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(window, nn.BatchNorm2d(after), act())


def head(width: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 1000)]


class Residual(nn.Module):
    def __init__(self, *body: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body, self.shortcut = nn.Sequential(*body), shortcut or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)


class Excitation(nn.Sequential):
    def __init__(self, width: int, squeezed: int, act: Activation, gate: Activation) -> None:
        down, up = nn.Conv2d(width, squeezed, 1), nn.Conv2d(squeezed, width, 1)
        super().__init__(nn.AdaptiveAvgPool2d(1), down, act(), up, gate())

    def forward(self, x: Tensor) -> Tensor:
        return x * super().forward(x)


def _resnet(
    body: Callable[[int, int, int], list[nn.Module]], first: int, depths: tuple[int, ...]
) -> nn.Module:
    layers, before = [conv(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)], 64
    for stage, depth in enumerate(depths):
        for block in range(depth):
            after, stride = first << stage, 2 if stage and not block else 1
            shortcut = conv(before, after, 1, stride, act=nn.Identity) if before != after else None
            layers += [Residual(*body(before, after, stride), shortcut=shortcut), nn.ReLU()]
            before = after
    return nn.Sequential(*layers, *head(before))


def resnet18() -> nn.Module:
    def body(before: int, after: int, stride: int) -> list[nn.Module]:
        return [conv(before, after, 3, stride), conv(after, after, 3, act=nn.Identity)]

    return _resnet(body, 64, (2, 2, 2, 2))


def resnext26() -> nn.Module:
    def body(before: int, after: int, stride: int) -> list[nn.Module]:
        inner = after // 2
        grouped = conv(inner, inner, 3, stride, groups=32)
        return [conv(before, inner), grouped, conv(inner, after, act=nn.Identity)]

    return _resnet(body, 256, (2, 2, 2, 2))


def _inverted(
    before: int,
    inner: int,
    after: int,
    size: int,
    stride: int,
    act: Activation,
    *excitation: nn.Module,
) -> nn.Module:
    body = [
        *([conv(before, inner, act=act)] if inner != before else []),
        conv(inner, inner, size, stride, inner, act),
        *excitation,
        conv(inner, after, act=nn.Identity),
    ]
    return Residual(*body) if stride == 1 and before == after else nn.Sequential(*body)


def _staged(
    stages: list[tuple[int, int, int, int, int]], act: Activation, excite: bool
) -> nn.Module:
    """A stage is its expansion, width, depth, window and stride."""
    layers, before = [conv(3, 32, 3, 2, act=act)], 32
    for expansion, after, depth, size, stride in stages:
        for step in (stride, *[1] * (depth - 1)):
            inner = before * expansion
            gates = [Excitation(inner, before // 4, act, nn.Sigmoid)] if excite else []
            layers.append(_inverted(before, inner, after, size, step, act, *gates))
            before = after
    return nn.Sequential(*layers, conv(before, 1280, act=act), *head(1280))


def mobilenet_v2() -> nn.Module:
    stages = [(1, 16, 1, 3, 1), (6, 24, 2, 3, 2), (6, 32, 3, 3, 2), (6, 64, 4, 3, 2)]
    stages += [(6, 96, 3, 3, 1), (6, 160, 3, 3, 2), (6, 320, 1, 3, 1)]
    return _staged(stages, nn.ReLU6, excite=False)


def efficientnet_b0() -> nn.Module:
    stages = [(1, 16, 1, 3, 1), (6, 24, 2, 3, 2), (6, 40, 2, 5, 2), (6, 80, 3, 3, 2)]
    stages += [(6, 112, 3, 5, 1), (6, 192, 4, 5, 2), (6, 320, 1, 3, 1)]
    return _staged(stages, nn.SiLU, excite=True)


def mobilenet_v3() -> nn.Module:
    """The small one. A block is its inner width, width, window and stride."""
    blocks = [(16, 16, 3, 2), (72, 24, 3, 2), (88, 24, 3, 1), (96, 40, 5, 2), (240, 40, 5, 1)]
    blocks += [(240, 40, 5, 1), (120, 48, 5, 1), (144, 48, 5, 1), (288, 96, 5, 2)]
    blocks += [(576, 96, 5, 1), (576, 96, 5, 1)]
    layers, before = [conv(3, 16, 3, 2, act=nn.Hardswish)], 16
    for index, (inner, after, size, stride) in enumerate(blocks):
        gate = Excitation(inner, -(-inner // 32) * 8, nn.ReLU, nn.Hardsigmoid)
        act, gates = nn.ReLU if index < 3 else nn.Hardswish, [] if index in (1, 2) else [gate]
        layers.append(_inverted(before, inner, after, size, stride, act, *gates))
        before = after
    pooled = [conv(before, 576, act=nn.Hardswish), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    classifier = [nn.Linear(576, 1024), nn.Hardswish(), nn.Linear(1024, 1000)]
    return nn.Sequential(*layers, *pooled, *classifier)


class Shuffled(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        half, self.stride = after // 2, 1 if before == after else 2
        self.right = nn.Sequential(
            conv(half if self.stride == 1 else before, half),
            conv(half, half, 3, self.stride, half, nn.Identity),
            conv(half, half),
        )
        left = [conv(before, before, 3, 2, before, nn.Identity), conv(before, half)]
        self.left = nn.Sequential(*(left if self.stride == 2 else []))

    def forward(self, x: Tensor) -> Tensor:
        left, right = x.chunk(2, 1) if self.stride == 1 else (x, x)
        x = torch.cat([self.left(left), self.right(right)], 1)
        channels, height, width = map(int, x.shape[1:])
        halves = x.view(-1, 2, channels // 2, height, width)
        return halves.transpose(1, 2).reshape(-1, channels, height, width)


def shufflenet_v2() -> nn.Module:
    blocks = [Shuffled(*pair) for pair in pairwise([24, *[116] * 4, *[232] * 8, *[464] * 4])]
    stem = [conv(3, 24, 3, 2), nn.MaxPool2d(3, 2, 1)]
    return nn.Sequential(*stem, *blocks, conv(464, 1024), *head(1024))


class ChannelsLast(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def convnext_atto() -> nn.Module:
    layers: list[nn.Module] = [nn.Conv2d(3, 40, 4, 4), ChannelsLast(nn.LayerNorm(40))]
    for before, width in pairwise([40, 40, 40, 80, 80, *[160] * 6, 320, 320]):
        if before != width:
            layers += [ChannelsLast(nn.LayerNorm(before)), nn.Conv2d(before, width, 2, 2)]
        mixer = [nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)]
        window = nn.Conv2d(width, width, 7, padding=3, groups=width)
        layers.append(Residual(window, ChannelsLast(nn.LayerNorm(width), *mixer)))
    return nn.Sequential(*layers, *head(320))


class Level(nn.Module):
    """One resolution of a U-Net, around all the lower ones."""

    def __init__(self, before: int, width: int, below: int) -> None:
        super().__init__()
        self.down = nn.Sequential(conv(before, width, 3), conv(width, width, 3))
        self.below = self.up = None
        if below:
            lower = Level(width, 2 * width, below - 1)
            rise = nn.ConvTranspose2d(2 * width, width, 2, 2)
            self.below = nn.Sequential(nn.MaxPool2d(2), lower, rise)
            self.up = nn.Sequential(conv(2 * width, width, 3), conv(width, width, 3))

    def forward(self, x: Tensor) -> Tensor:
        x = self.down(x)
        return self.up(torch.cat([x, self.below(x)], 1)) if self.up and self.below else x


def unet() -> nn.Module:
    return nn.Sequential(Level(3, 16, 4), nn.Conv2d(16, 1, 1), nn.Sigmoid())


def silu(before: int, after: int, size: int = 1, stride: int = 1) -> nn.Module:
    return conv(before, after, size, stride, act=nn.SiLU)


class Partial(nn.Module):
    """Splits the channels, works on one half, and joins every intermediate result."""

    def __init__(self, before: int, after: int, depth: int = 1) -> None:
        super().__init__()
        self.part = half = after // 2
        self.first, self.last = silu(before, after), silu((2 + depth) * half, after)
        blocks = (Residual(silu(half, half, 3), silu(half, half, 3)) for _ in range(depth))
        self.blocks = nn.ModuleList(blocks)

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.first(x).split([self.part, self.part], 1))
        for block in self.blocks:
            parts.append(block(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Detector(nn.Module):
    """Like the smallest YOLO: a backbone, pooled pyramid, neck, and heads at three scales."""

    def __init__(self) -> None:
        super().__init__()
        stem = [silu(3, 16, 3, 2), silu(16, 32, 3, 2), Partial(32, 32)]
        self.fine = nn.Sequential(*stem, silu(32, 64, 3, 2), Partial(64, 64, 2))
        self.middle = nn.Sequential(silu(64, 128, 3, 2), Partial(128, 128, 2))
        self.coarse = nn.Sequential(silu(128, 256, 3, 2), Partial(256, 256), silu(256, 128))
        self.pool, self.pooled = nn.MaxPool2d(5, 1, 2), silu(512, 256)
        self.rise = nn.Upsample(scale_factor=2)
        self.falls = nn.ModuleList([silu(64, 64, 3, 2), silu(128, 128, 3, 2)])
        merges = [(384, 128), (192, 64), (192, 128), (384, 256)]
        self.merges = nn.ModuleList(Partial(*widths) for widths in merges)
        self.heads = nn.ModuleList(
            nn.Sequential(silu(width, 80, 3), silu(80, 80, 3), nn.Conv2d(80, 144, 1))
            for width in (64, 128, 256)
        )

    def forward(self, x: Tensor) -> Tensor:
        fine = self.fine(x)
        middle = self.middle(fine)
        pyramid = [self.coarse(middle)]
        for _ in range(3):
            pyramid.append(self.pool(pyramid[-1]))
        coarse = self.pooled(torch.cat(pyramid, 1))
        middle = self.merges[0](torch.cat([self.rise(coarse), middle], 1))
        fine = self.merges[1](torch.cat([self.rise(middle), fine], 1))
        middle = self.merges[2](torch.cat([self.falls[0](fine), middle], 1))
        coarse = self.merges[3](torch.cat([self.falls[1](middle), coarse], 1))
        scales = zip(self.heads, (fine, middle, coarse), strict=True)
        sides, scores = torch.cat([h(x).flatten(2) for h, x in scales], 2).split([64, 80], 1)
        bins = sides.reshape(-1, 4, 16, int(sides.shape[2])).softmax(2)
        return torch.cat([(bins * torch.arange(16.0)[:, None]).sum(2), scores.sigmoid()], 1)


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.cells = nn.LSTM(128, 256, num_layers=2, batch_first=True)
        self.tags = nn.Linear(256, 32)

    def forward(self, x: Tensor) -> Tensor:
        return self.tags(self.cells(x)[0])


def mlp() -> nn.Module:
    hidden = [nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(256, 10), nn.Softmax(1))
