"""A depthwise convolution over a stream, whose body in the standard needs fixed sizes."""

from __future__ import annotations

from trivet import ops
from trivet.frontends.onnx.operators.activations import swish
from trivet.frontends.onnx.operators.attention import check_rank
from trivet.frontends.onnx.operators.convolutions import conv
from trivet.frontends.onnx.registry import operator
from trivet.ir.builder import current
from trivet.ir.graph import InvalidNode, Value
from trivet.ops.contract import check_shape


@operator("CausalConvWithState", since=27)
def causal_conv_with_state(
    x: Value,
    w: Value,
    bias: Value | None = None,
    past: Value | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> tuple[Value, Value]:
    check_rank(x, "input", 3)
    check_rank(w, "weight", 3)
    if dilation < 1 or activation not in ("none", "silu", "swish"):
        raise InvalidNode("its dilation must be positive, and its activation none, silu or swish")
    batch, channels, length = x.shape
    check_shape(w.shape[:2], (channels, 1), "the weight")
    current().require(1, "<=", w.shape[2], "the length of the kernel")
    history = (w.shape[2] - 1) * dilation
    if past is None:
        past = ops.full((batch, channels, history), 0, x.dtype)
    check_shape(past.shape, (batch, channels, history), "the past state")
    samples = ops.concat([past, x], 2)
    if current().decide(1, length, usually=True) is False:
        return x, samples
    group = current().pin(w.shape[0], "the number of channels")
    wide = (ops.convert(z, z.dtype.computed) for z in (samples, w, bias) if z is not None)
    y = conv(*wide, dilations=[dilation], group=group)
    y = y if activation == "none" else swish(y)
    return ops.convert(y, x.dtype), ops.narrow(samples, 2, length, history)
