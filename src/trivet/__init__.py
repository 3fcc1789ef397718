"""A tensor compiler and inference runtime: fast, with the same output bits everywhere."""

from trivet.api.loading import load
from trivet.api.model import Model
from trivet.errors import Error, InputError, ModelError, ResourceError, UnsupportedError
from trivet.runtime.executable import TensorSpec
from trivet.runtime.report import Memory, Plan

__version__ = "0.1.0"
__all__ = [
    "Error",
    "InputError",
    "Memory",
    "Model",
    "ModelError",
    "Plan",
    "ResourceError",
    "TensorSpec",
    "UnsupportedError",
    "load",
]
