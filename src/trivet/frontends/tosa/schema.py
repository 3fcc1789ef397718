"""The numbers by which TOSA's FlatBuffers schema spells version 1.0."""

from __future__ import annotations

IDENTIFIER = b"TOSA"


def _numbered(names: str) -> dict[int, str]:
    return dict(enumerate(names.split(), 1))


TYPES = _numbered("bool int4 int8 int16 int32 int48 fp32 fp16 bf16 shape fp8e4m3 fp8e5m2")
OPERATORS = _numbered(
    """
    ARGMAX AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FFT2D MATMUL MAX_POOL2D RFFT2D TRANSPOSE_CONV2D
    CLAMP ERF SIGMOID TANH ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR BITWISE_XOR INTDIV
    LOGICAL_AND LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT LOGICAL_OR LOGICAL_XOR MAXIMUM MINIMUM MUL
    POW SUB TABLE ABS BITWISE_NOT CEIL CLZ COS EXP FLOOR LOG LOGICAL_NOT NEGATE RECIPROCAL RSQRT SIN
    SELECT EQUAL GREATER GREATER_EQUAL REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PRODUCT
    REDUCE_SUM CONCAT PAD RESHAPE REVERSE SLICE TILE TRANSPOSE GATHER SCATTER RESIZE CAST RESCALE
    CONST IDENTITY CUSTOM COND_IF WHILE_LOOP VARIABLE VARIABLE_WRITE VARIABLE_READ CONST_SHAPE
    """
)
"""Each one's table of attributes has the same number in the union of them all."""

CHOICES = {
    "acc_type": TYPES,
    "mode": _numbered("NEAREST BILINEAR"),
    "nan_mode": _numbered("PROPAGATE IGNORE"),
    "rounding_mode": _numbered("SINGLE_ROUND INEXACT_ROUND DOUBLE_ROUND"),
}
"""The attributes that are enumerations."""
DEFAULTS = {"nan_mode": "PROPAGATE"}
"""What the specification takes one to be where a file does not say."""

_CONVOLUTION = "pad:ints stride:ints dilation:ints local_bound:bool acc_type:choice"
_FIELDS = {
    "ARGMAX REDUCE_MAX REDUCE_MIN": "axis:int nan_mode:choice",
    "AVG_POOL2D": "kernel:ints stride:ints pad:ints acc_type:choice",
    "CONV2D CONV3D DEPTHWISE_CONV2D": _CONVOLUTION,
    "FFT2D": "inverse:bool local_bound:bool",
    "MAX_POOL2D": "kernel:ints stride:ints pad:ints nan_mode:choice",
    "RFFT2D": "local_bound:bool",
    "TRANSPOSE_CONV2D": "out_pad:ints stride:ints local_bound:bool acc_type:choice",
    "CLAMP": "min_val:bytes max_val:bytes nan_mode:choice",
    "ARITHMETIC_RIGHT_SHIFT": "round:bool",
    "MAXIMUM MINIMUM": "nan_mode:choice",
    "REDUCE_ALL REDUCE_ANY REDUCE_PRODUCT REDUCE_SUM CONCAT REVERSE": "axis:int",
    "TRANSPOSE": "perms:ints",
    "RESIZE": "mode:choice",
    "RESCALE": (
        "scale32:bool rounding_mode:choice per_channel:bool "
        "input_unsigned:bool output_unsigned:bool"
    ),
    "CUSTOM": "operator_name:text domain_name:text implementation_attrs:bytes",
    "COND_IF": "then_graph:text else_graph:text",
    "WHILE_LOOP": "cond_graph:text body_graph:text",
}
ATTRIBUTES = {
    operator: [(name, kind) for name, _, kind in (field.partition(":") for field in fields.split())]
    for operators, fields in _FIELDS.items()
    for operator in operators.split()
}
"""The name and kind of each field, in the order of their slots."""
