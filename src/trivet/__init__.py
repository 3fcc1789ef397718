"""A tensor compiler and inference runtime: fast, with the same output bits everywhere."""

import importlib
from types import ModuleType

from trivet.api.dropin.replacement import replace_onnxruntime
from trivet.api.dropin.session import InferenceSession
from trivet.api.loading import load
from trivet.api.model import Model
from trivet.errors import Error, InputError, ModelError, ResourceError, UnsupportedError
from trivet.runtime.executable import TensorSpec
from trivet.runtime.report import Memory, Plan

__version__ = "0.1.0"
__all__ = [
    "Error",
    "InferenceSession",
    "InputError",
    "Memory",
    "Model",
    "ModelError",
    "Plan",
    "ResourceError",
    "TensorSpec",
    "UnsupportedError",
    "load",
    "replace_onnxruntime",
]


def __getattr__(name: str) -> ModuleType:
    if name == "onnx_backend":  # on demand, since it imports onnx
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
