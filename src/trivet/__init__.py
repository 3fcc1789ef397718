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
    TraceError,
    UnpredictableWarning,
    UnsupportedError,
)
from trivet.runtime.executable import TensorSpec
from trivet.runtime.memory import Memory

if TYPE_CHECKING:
    from trivet.api.dropin.replacement import replace_onnxruntime
    from trivet.api.dropin.session import InferenceSession
    from trivet.api.tracing.derived import grad, hvp, jvp, stop_gradient, value_and_grad, vjp, vmap
    from trivet.api.tracing.einsum import einsum
    from trivet.api.tracing.function import Function, jit, trace
    from trivet.export.stablehlo.module import to_stablehlo
    from trivet.frontends.trace.control import cond, scan, while_loop
    from trivet.frontends.trace.extension import Extension
    from trivet.llm.answers import Piece
    from trivet.llm.embedding.models import Embedder, Reranker
    from trivet.llm.model import LLM
    from trivet.llm.requests import Completion
    from trivet.llm.speech.sound import Speech
    from trivet.llm.speech.speaker import Speaker
    from trivet.llm.speech.transcriber import Transcriber
    from trivet.llm.speech.transcripts import Transcript
    from trivet.runtime.host.extensions import LinAlgError
    from trivet.runtime.report import Plan
    from trivet.view.program import Instruction, Program, Slot
    from trivet.view.shapes import InvalidDimensionError, MissingOutputError, NonStaticExtentError
    from trivet.view.sizes import Extent, Guard, Size

__version__ = "0.1.0"
__all__ = [
    "LLM",
    "Completion",
    "Embedder",
    "Error",
    "Extension",
    "Extent",
    "Function",
    "Guard",
    "InferenceSession",
    "InputError",
    "Instruction",
    "InvalidDimensionError",
    "LinAlgError",
    "Memory",
    "MissingOutputError",
    "Model",
    "ModelError",
    "NonStaticExtentError",
    "Piece",
    "Plan",
    "Program",
    "Reranker",
    "ResourceError",
    "Size",
    "Slot",
    "Speaker",
    "Speech",
    "TensorSpec",
    "TraceError",
    "Transcriber",
    "Transcript",
    "UnpredictableWarning",
    "UnsupportedError",
    "cond",
    "einsum",
    "grad",
    "hvp",
    "jit",
    "jvp",
    "load",
    "replace_onnxruntime",
    "scan",
    "stop_gradient",
    "to_stablehlo",
    "trace",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]
_ON_DEMAND = {
    "LLM": "llm.model",
    "Completion": "llm.requests",
    "Piece": "llm.answers",
    "InferenceSession": "api.dropin.session",
    "Extension": "frontends.trace.extension",
    "LinAlgError": "runtime.host.extensions",
    "Plan": "runtime.report",
    "einsum": "api.tracing.einsum",
    "replace_onnxruntime": "api.dropin.replacement",
    "to_stablehlo": "export.stablehlo.module",
    "Program": "view.program",
    "Instruction": "view.program",
    "Slot": "view.program",
    "Extent": "view.sizes",
    "Guard": "view.sizes",
    "Size": "view.sizes",
    "Speaker": "llm.speech.speaker",
    "Speech": "llm.speech.sound",
    "Transcriber": "llm.speech.transcriber",
    "Transcript": "llm.speech.transcripts",
    "MissingOutputError": "view.shapes",
    "NonStaticExtentError": "view.shapes",
    "InvalidDimensionError": "view.shapes",
    **dict.fromkeys(("Embedder", "Reranker"), "llm.embedding.models"),
    **dict.fromkeys(("Function", "jit", "trace"), "api.tracing.function"),
    **dict.fromkeys(("grad", "value_and_grad", "jvp", "vjp", "hvp"), "api.tracing.derived"),
    **dict.fromkeys(("vmap", "stop_gradient"), "api.tracing.derived"),
    **dict.fromkeys(("cond", "while_loop", "scan"), "frontends.trace.control"),
}
"""The module of each name that a start does not wait for."""


def __getattr__(name: str) -> Any:
    if name in ("kernel", "onnx_backend", "tosa"):  # which import the compiler
        return importlib.import_module(f"{__name__}.{name}")
    if name in _ON_DEMAND:
        module = importlib.import_module(f"{__name__}.{_ON_DEMAND[name]}")
        return globals().setdefault(name, getattr(module, name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
