"""trivet under ONNX Runtime's name, for `trivet exec` and `trivet.replace_onnxruntime()`."""

# ruff: noqa: F401 (every name is here to be imported)

import importlib.util
import sys

if importlib.util.find_spec("trivet") is None:
    raise ImportError(
        f"trivet stands in for onnxruntime here, but is not installed for {sys.executable}.\n"
        f"Fix: install it in that environment."
    )

from trivet import __version__ as __trivet_version__
from trivet.api.dropin.metadata import ModelMetadata, NodeArg
from trivet.api.dropin.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)

from . import capi
from .capi.onnxruntime_inference_collection import InferenceSession, IOBinding, OrtValue
from .capi.onnxruntime_pybind11_state import (
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_version_string,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
)

__version__ = version = get_version_string()
package_name = "onnxruntime"
