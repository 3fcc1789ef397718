"""The rules of convolutions, pools, matrix products and Fourier transforms."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from trivet.frontends.tosa.rules.rule import (
    FLOATS,
    FP8,
    OVERFLOW,
    Condition,
    Finding,
    Use,
    basic,
    define,
    differs,
    error,
    limit,
    outside,
    zero_point,
)

_Sizes = Callable[[Use], Sequence[int]]
_CONVOLVED = """In Weight Out acc_type;
    INT: int8 int8 int32 int32; INT4: int8 int4 int32 int32; INT16: int16 int8 int48 int48;
    FP: fp16 fp16 fp16 fp16, fp16 fp16 fp16 fp32, fp32 fp32 fp32 fp32; BF16: bf16 bf16 bf16 fp32;
    FP8E4M3: fp8e4m3 fp8e4m3 fp16 fp16; FP8E5M2: fp8e5m2 fp8e5m2 fp16 fp16"""
_ZEROS = "bias:Out[BC] input_zp!:In[1] weight_zp!:Weight[1]"


def _listed(name: str, count: int, least: int | None = None) -> list[Condition]:
    conditions = [
        basic(
            f"{name} must have {count} numbers",
            lambda use: len(use[name]) != count and f"it has {len(use[name])}",
        )
    ]
    if least is not None:
        conditions.append(
            basic(f"{name} must be at least {least}", lambda u: outside(u[name], least))
        )
    return conditions


def _travels(use: Use, taps: _Sizes) -> list[int]:
    """How far the window can move along each axis."""
    pad, sizes = use["pad"], use.shape("input")[1:-1]
    gaps = use.operator.attributes.get("dilation", [1] * len(sizes))
    axes = zip(sizes, pad[::2], pad[1::2], taps(use), gaps, strict=True)
    return [size + before + after - 1 - (n - 1) * gap for size, before, after, n, gap in axes]


def _sliding(rank: int, taps: _Sizes, *on_pad: Condition) -> list[Condition]:
    def uneven(use: Use) -> Finding:
        pairs = zip(_travels(use, taps), use["stride"], strict=True)
        return next((f"it moves {n} in steps of {step}" for n, step in pairs if n % step), None)

    def sizes(use: Use) -> Finding:
        pairs = zip(_travels(use, taps), use["stride"], strict=True)
        return differs(use.shape("output")[1:-1], [n // step + 1 for n, step in pairs])

    return [
        *_listed("pad", 2 * rank, 0),
        *on_pad,
        *_listed("stride", rank, 1),
        limit("pad", "kernel", lambda use: use["pad"]),
        limit("stride", "stride", lambda use: use["stride"]),
        basic("the stride must divide how far the window moves", uneven),
        error("the output's image must have one pixel for each place of the window", sizes),
    ]


def _bias(use: Use) -> Finding:
    (count,), channels = use.shape("bias"), use.shape("output")[-1]
    return count not in (1, channels) and f"it has {count}, for {channels} channels"


_BIASED = (
    zero_point("input_zp"),
    zero_point("weight_zp"),
    error("bias must have one element, or one for each output channel", _bias),
    OVERFLOW,
)


def _convolution(rank: int, taps: _Sizes) -> list[Condition]:
    def reach(use: Use) -> list[int]:
        return [n * gap for n, gap in zip(taps(use), use["dilation"], strict=True)]

    return [
        *_BIASED,
        *_listed("dilation", rank, 1),
        limit("the kernel times its dilation", "kernel", reach),
        *_sliding(rank, taps),
    ]


def _taps(use: Use) -> Sequence[int]:
    return use.shape("weight")[1:-1]


def _multiplied(use: Use) -> Finding:
    *_, channels, each = use.shape("weight")
    return differs(use.shape("output")[-1:], [channels * each])


define(
    "CONV2D",
    f"input:In[N,IH,IW,IC] weight:Weight[OC,KH,KW,IC] {_ZEROS} -> output:Out[N,OH,OW,OC]",
    _CONVOLVED,
    *_convolution(2, _taps),
)
define(
    "CONV3D",
    f"input:In[N,ID,IH,IW,IC] weight:Weight[OC,KD,KH,KW,IC] {_ZEROS} -> output:Out[N,OD,OH,OW,OC]",
    _CONVOLVED,
    *_convolution(3, _taps),
)
define(
    "DEPTHWISE_CONV2D",
    f"input:In[N,IH,IW,C] weight:Weight[KH,KW,C,M] {_ZEROS} -> output:Out[N,OH,OW,OC]",
    _CONVOLVED,
    error("the output must have C times M channels", _multiplied),
    *_convolution(2, lambda use: use.shape("weight")[:2]),
)


def _cropped_away(use: Use) -> Finding:
    taps = [n for n in _taps(use) for _ in range(2)]
    pairs = zip(use["out_pad"], taps, strict=True)
    return next((f"it holds {pad}, for {n} taps" for pad, n in pairs if pad <= -n), None)


def _spread(use: Use) -> Finding:
    pad, sizes = use["out_pad"], use.shape("input")[1:3]
    axes = zip(sizes, use["stride"], pad[::2], pad[1::2], _taps(use), strict=True)
    wanted = [(size - 1) * step + before + after + n for size, step, before, after, n in axes]
    return differs(use.shape("output")[1:3], wanted)


define(
    "TRANSPOSE_CONV2D",
    f"input:In[N,IH,IW,IC] weight:Weight[OC,KH,KW,IC] {_ZEROS} -> output:Out[N,OH,OW,OC]",
    _CONVOLVED,
    *_BIASED,
    limit("the kernel", "kernel", _taps),
    *_listed("out_pad", 4),
    *_listed("stride", 2, 1),
    limit("out_pad", "kernel", lambda use: use["out_pad"]),
    limit("stride", "stride", lambda use: use["stride"]),
    error("out_pad must crop less than the kernel", _cropped_away),
    error("the output's image must be the input's, spread out and padded", _spread),
)


def _all_padding(use: Use) -> Finding:
    pairs = zip(use["pad"], [n for n in use["kernel"] for _ in range(2)], strict=True)
    return next((f"it holds {pad}, for {n} taps" for pad, n in pairs if pad >= n), None)


_POOLS = (
    *_listed("kernel", 2, 1),
    limit("kernel", "kernel", lambda use: use["kernel"]),
    *_sliding(
        2, lambda use: use["kernel"], error("pad must be less than the kernel", _all_padding)
    ),
)
define(
    "AVG_POOL2D",
    "input:T[N,IH,IW,C] input_zp!:T[1] output_zp!:T[1] -> output:T[N,OH,OW,C]",
    """T acc_type; INT: int8 int32; INT16: int16 int32; FP: fp16 fp16, fp16 fp32, fp32 fp32;
    BF16: bf16 fp32; FP8E4M3: fp8e4m3 fp16; FP8E5M2: fp8e5m2 fp16""",
    zero_point("input_zp"),
    zero_point("output_zp"),
    *_POOLS,
    OVERFLOW,
)
define(
    "MAX_POOL2D",
    "input:T[N,IH,IW,C] -> output:T[N,OH,OW,C]",
    f"T; INT: int8; INT16: int16; {FLOATS}; {FP8}",
    *_POOLS,
)
define(
    "MATMUL",
    "A:In[N,H,C] B:In[N,C,W] A_zp!:In[1] B_zp!:In[1] -> output:Out[N,H,W]",
    """In Out; INT: int8 int32; INT16: int16 int48; FP: fp16 fp16, fp16 fp32, fp32 fp32;
    BF16: bf16 fp32; FP8E4M3: fp8e4m3 fp16; FP8E5M2: fp8e5m2 fp16""",
    zero_point("A_zp"),
    zero_point("B_zp"),
    OVERFLOW,
)


def _signal(use: Use) -> Sequence[int]:
    return use.shape("input_real")[1:]


_TRANSFORMS = (
    error(
        "H and W must be powers of two",
        lambda use: any(n & (n - 1) for n in _signal(use)) and f"they are {list(_signal(use))}",
    ),
    limit("each of H and W", "kernel", _signal),
)
define(
    "FFT2D",
    "input_real:T[N,H,W] input_imag:T[N,H,W] -> output_real:T[N,H,W] output_imag:T[N,H,W]",
    "T; FFT: fp32",
    *_TRANSFORMS,
)
define(
    "RFFT2D",
    "input_real:T[N,H,W] -> output_real:T[N,H,OW] output_imag:T[N,H,OW]",
    "T; FFT: fp32",
    *_TRANSFORMS,
    error(
        "the outputs' last axis must be W / 2 + 1",
        lambda use: differs(use.shape("output_real")[2:], [_signal(use)[1] // 2 + 1]),
    ),
)
