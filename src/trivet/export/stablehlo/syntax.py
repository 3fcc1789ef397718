"""How MLIR spells types, strings, attributes and constants."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trivet.view.sizes import Size

Dim = int | Size
DType = np.dtype[Any]

_SPELLED_OUT = 16
_FLOATS = {
    "bfloat16": "bf16",
    "float16": "f16",
    "float32": "f32",
    "float64": "f64",
    "float8_e4m3fn": "f8E4M3FN",
    "float8_e4m3fnuz": "f8E4M3FNUZ",
    "float8_e5m2": "f8E5M2",
    "float8_e5m2fnuz": "f8E5M2FNUZ",
    "float8_e8m0fnu": "f8E8M0FNU",
    "float6_e2m3fn": "f6E2M3FN",
    "float6_e3m2fn": "f6E3M2FN",
    "float4_e2m1fn": "f4E2M1FN",
}
_OTHERS = {"bool": "i1", "complex64": "complex<f32>", "complex128": "complex<f64>"}


def is_float(dtype: DType) -> bool:
    return dtype.name in _FLOATS


def is_static(sizes: Iterable[Dim]) -> bool:
    return all(isinstance(size, int) for size in sizes)


def tensor_type(dtype: DType, shape: Sequence[Dim]) -> str:
    element = _FLOATS.get(dtype.name) or _OTHERS.get(dtype.name) or dtype.name.replace("int", "i")
    return f"tensor<{''.join(f'{n}x' if isinstance(n, int) else '?x' for n in shape)}{element}>"


def string(text: str) -> str:
    """A literal that nothing in `text` can end."""
    codes = text.encode(errors="backslashreplace")
    plain = (chr(c) if 32 <= c < 127 and c not in b'"\\' else f"\\{c:02X}" for c in codes)
    return f'"{"".join(plain)}"'


def attribute(value: str | int | Sequence[Dim]) -> str:
    """A string is already spelled."""
    if isinstance(value, str):
        return value
    if isinstance(value, int):
        return str(value).lower() if isinstance(value, bool) else f"{value} : i64"
    return f"array<i64: {', '.join(map(str, value))}>" if value else "array<i64>"


def record(kind: str, **fields: int | Sequence[int]) -> str:
    shown = (f"{name} = {x if isinstance(x, int) else list(x)}" for name, x in fields.items())
    return f"#stablehlo.{kind}<{', '.join(shown)}>"


def dense(array: NDArray[Any]) -> str:
    """Versions of MLIR differ on how bools are packed, so those are always spelled out."""
    if array.size > _SPELLED_OUT and array.dtype != bool:
        return f'dense<"0x{array.tobytes().hex()}">'
    return f"dense<{_nested(array) if array.size else ''}>"


def _nested(array: NDArray[Any]) -> str:
    if array.ndim:
        return f"[{', '.join(_nested(np.asarray(part)) for part in array)}]"
    if not is_float(array.dtype):
        return str(bool(array)).lower() if array.dtype == bool else str(int(array))
    if not math.isfinite(number := float(array)):
        return f"0x{int(array.view(f'u{array.itemsize}')):X}"
    digits, _, exponent = repr(number).partition("e")
    return f"{digits if '.' in digits else f'{digits}.0'}{exponent and f'e{exponent}'}"
