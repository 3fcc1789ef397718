"""A tensor compiler and inference runtime: fast, with the same output bits everywhere."""

import importlib
from typing import TYPE_CHECKING, Any

from trivet.api.loading import load
from trivet.api.model import Model
from trivet.errors import (
    Error,
    InputError,
    ModelError,
    ResourceError,
    UnpredictableWarning,
    UnsupportedError,
)
from trivet.runtime.executable import TensorSpec
from trivet.runtime.memory import Memory

if TYPE_CHECKING:
    from trivet.api.dropin.replacement import replace_onnxruntime
    from trivet.api.dropin.session import InferenceSession
    from trivet.export.stablehlo.module import to_stablehlo
    from trivet.runtime.report import Plan
    from trivet.view.program import Instruction, Program, Slot
    from trivet.view.shapes import InvalidDimensionError, MissingOutputError, NonStaticExtentError
    from trivet.view.sizes import Extent, Guard, Size

__version__ = "0.1.0"
__all__ = [
    "Error",
    "Extent",
    "Guard",
    "InferenceSession",
    "InputError",
    "Instruction",
    "InvalidDimensionError",
    "Memory",
    "MissingOutputError",
    "Model",
    "ModelError",
    "NonStaticExtentError",
    "Plan",
    "Program",
    "ResourceError",
    "Size",
    "Slot",
    "TensorSpec",
    "UnpredictableWarning",
    "UnsupportedError",
    "load",
    "replace_onnxruntime",
    "to_stablehlo",
]
_ON_DEMAND = {
    "InferenceSession": "api.dropin.session",
    "Plan": "runtime.report",
    "replace_onnxruntime": "api.dropin.replacement",
    "to_stablehlo": "export.stablehlo.module",
    "Program": "view.program",
    "Instruction": "view.program",
    "Slot": "view.program",
    "Extent": "view.sizes",
    "Guard": "view.sizes",
    "Size": "view.sizes",
    "MissingOutputError": "view.shapes",
    "NonStaticExtentError": "view.shapes",
    "InvalidDimensionError": "view.shapes",
}
"""The module of each name that a start does not wait for."""


def __getattr__(name: str) -> Any:
    if name in ("onnx_backend", "tosa"):  # which import front ends
        return importlib.import_module(f"{__name__}.{name}")
    if name in _ON_DEMAND:
        return getattr(importlib.import_module(f"{__name__}.{_ON_DEMAND[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
