"""Ops on one element of each operand, with trivet's results where StableHLO leaves them open."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from trivet.export.stablehlo.functions import FUNCTIONS
from trivet.export.stablehlo.rules import RULES, Step, rule
from trivet.export.stablehlo.syntax import DType, is_float
from trivet.export.stablehlo.writer import BOOL, Tensor

_U8, _U32, _U64, _I32 = map(np.dtype, ("uint8", "uint32", "uint64", "int32"))
_WITHOUT_NAN = ("float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn")
_SAME = """add subtract multiply negate minimum maximum sqrt floor ceil round_nearest_even and or
    xor not shift_left count_leading_zeros power exponential exponential_minus_one log log_plus_one
    sine cosine tan tanh logistic"""


def widened(x: Tensor) -> Tensor:
    """In the type that trivet computes on: floats of 32 bits or more, and whole bytes."""
    if is_float(x.dtype):
        return x if x.dtype.itemsize >= 4 else x.convert(np.dtype(np.float32))
    return x if x.dtype.kind in "biu" else x.convert(np.dtype(x.dtype.name[:-1] + "8"))


def _divisor(y: Tensor) -> Tensor:
    """1 in place of the integers by which dividing is undefined, or may overflow."""
    odd = y.compare("EQ", 0)
    return (odd | y.compare("EQ", -1) if y.dtype.kind == "i" else odd).select(1, y)


def _divide(x: Tensor, y: Tensor) -> Tensor:
    if is_float(x.dtype):
        return x / y
    divisor = _divisor(y)
    return divisor.compare("EQ", y).select(x / divisor, x * y)


def _remainder(x: Tensor, y: Tensor) -> Tensor:
    return x.apply("remainder", y if is_float(y.dtype) else _divisor(y))


def _modulo(x: Tensor, y: Tensor) -> Tensor:
    rest = _remainder(x, y)
    moved = ((rest < 0) ^ (y < 0)).select(rest + y, rest)
    return rest.compare("EQ", 0).select((y < 0).select(x.like(-0.0), 0), moved)


def _integer_power(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.kind == "u":
        return x.apply("power", y)
    negative = y < 0
    result = x.apply("power", negative.select(y & 1, y))
    return (negative & abs(x).compare("NE", 1)).select(0, result)


def _flush(x: Tensor) -> Tensor:
    return (abs(x) < float(np.finfo(x.dtype).tiny)).select(0, x)


def _threefry(counter: Tensor, key: Tensor) -> Tensor:
    x, y, *keys = (word.convert(_U32) for pair in (counter, key) for word in (pair, pair >> 32))
    keys.append(keys[0] ^ keys[1] ^ 0x1BD11BDA)
    x, y = x + keys[0], y + keys[1]
    for block in range(1, 6):
        for rotation in (13, 15, 26, 6) if block % 2 else (17, 29, 16, 24):
            x = x + y
            y = ((y << rotation) | (y >> (32 - rotation))) ^ x
        x, y = x + keys[block % 3], y + keys[(block + 1) % 3] + block
    return x.convert(_U64) | (y.convert(_U64) << 32)


def _direct(op: str) -> Callable[..., Tensor]:
    return lambda x, *others: x.apply(op, *others)


def _widely(formula: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda step, *operands: formula(*map(widened, operands)).convert(step.dtype)


_FORMULAS: dict[str, Callable[..., Tensor]] = {
    **{op: _direct(op) for op in _SAME.split()},
    **FUNCTIONS,
    "abs": lambda x: x if x.dtype.kind == "u" else abs(x),
    "divide": _divide,
    "remainder": _remainder,
    "modulo": _modulo,
    "integer_power": _integer_power,
    "fma": lambda x, y, z: x * y + z,
    "shift_right": lambda x, y: (
        x.apply("shift_right_arithmetic", y) if x.dtype.kind == "i" else x >> y
    ),
    "flush": _flush,
    "flushed_exp": lambda x: _flush(x.apply("exponential")),
    "threefry": _threefry,
}
RULES.update((op, _widely(formula)) for op, formula in _FORMULAS.items())


@rule("compare")
def _compare(step: Step, x: Tensor, y: Tensor) -> Tensor:
    return widened(x).compare(step["comparison_direction"], widened(y))


@rule("select")
def _select(step: Step, condition: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
    return condition.select(then, otherwise)


@rule("stop_gradient")
def _identity(step: Step, x: Tensor) -> Tensor:
    return x


@rule("convert")
def _convert(step: Step, x: Tensor) -> Tensor:
    x, dtype = widened(x), step.dtype
    if dtype == BOOL:
        return x.compare("NE", 0)
    if is_float(x.dtype) and not is_float(dtype):
        x = _saturated(x, dtype if dtype.kind in "iu" else _I32)
    elif is_float(x.dtype) and dtype.name in _WITHOUT_NAN:
        x = x.compare("NE", x).select(0, x)
    return x.convert(dtype)


def _saturated(x: Tensor, dtype: DType) -> Tensor:
    limits = np.iinfo(dtype)
    above, inside = x >= float(limits.max + 1), x > float(limits.min)
    whole = (inside ^ above).select(x, 0).convert(dtype)
    return above.select(limits.max, x.compare("LE", float(limits.min)).select(limits.min, whole))


@rule("bitcast_convert")
def _bitcast(step: Step, x: Tensor) -> Tensor:
    x, dtype = x.convert(_U8) if x.dtype == BOOL else x, _U8 if step.dtype == BOOL else step.dtype
    bits = step.writer.op("bitcast_convert", [x], (dtype, x.shape))
    return bits.compare("NE", 0) if step.dtype == BOOL else bits
