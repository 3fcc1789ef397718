"""What ONNX Runtime has in its native module: options, exceptions and global functions."""

# ruff: noqa: F401 (every name is here to be imported)

import trivet
from trivet.api.dropin.exceptions import (
    DeviceReset,
    EngineError,
    EPFail,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    ModelLoadCanceled,
    ModelLoaded,
    ModelRequiresCompilation,
    NoModel,
    NoSuchFile,
    NotFound,
    NotImplemented,
    RuntimeException,
)
from trivet.api.dropin.metadata import ModelMetadata, NodeArg
from trivet.api.dropin.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from trivet.api.dropin.session import CPU


def get_version_string() -> str:
    """The release whose interface this follows. The shim's dist-info folder has it too."""
    return "1.32.0"


def get_build_info() -> str:
    return f"trivet {trivet.__version__}"


def get_available_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


def _ignore(*args: object, **kwargs: object) -> None:
    """trivet has no telemetry, no log and no libraries to load."""


get_all_providers = get_available_providers
disable_telemetry_events = enable_telemetry_events = preload_dlls = _ignore
set_default_logger_severity = set_default_logger_verbosity = _ignore
