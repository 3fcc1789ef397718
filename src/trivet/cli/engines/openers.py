"""How each engine opens a model, with the same threads and inputs."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.machinery import PathFinder
from typing import Any

import trivet
from trivet.api.dropin.replacement import without_shim
from trivet.api.settings import Settings

Infer = Callable[[], list[Any]]


@dataclass(frozen=True)
class Job:
    path: str
    feeds: dict[str, Any]
    settings: Settings
    timeout: float | None = None
    rewrite: bool = True
    """Whether a peer may rewrite the graph, as it does by default."""


def require(peer: str) -> None:
    """Under `trivet exec` our own shim goes by the name of onnxruntime, and does not count."""
    if peer == "onnxruntime":
        found = PathFinder.find_spec(peer, without_shim(sys.path))
    else:
        found = importlib.util.find_spec(peer)
    if found is None:
        raise trivet.ResourceError(f"{peer} is not installed.\nFix: pip install {peer}")


def _trivet(job: Job) -> Infer:
    given = job.settings
    model = trivet.load(
        job.path,
        threads=given.threads,
        target=given.target,
        isa=given.isa,
        memory_limit=given.memory_limit,
    )
    return lambda: list(model.run(job.feeds, timeout=job.timeout).values())


def _onnxruntime(job: Job) -> Infer:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.path[:] = without_shim(sys.path)
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.settings.threads
    options.log_severity_level = 4  # its errors are also raised
    if not job.rewrite:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(job.path, options, providers=["CPUExecutionProvider"])
    return lambda: list(session.run(None, job.feeds))


def _openvino(job: Job) -> Infer:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # as if not installed
    import openvino

    config = {
        "INFERENCE_NUM_THREADS": job.settings.threads,
        "INFERENCE_PRECISION_HINT": "f32",  # or it computes in 16 bits where the CPU can
        "ENABLE_HYPER_THREADING": True,  # or it takes fewer threads than it is given
    }
    request = openvino.Core().compile_model(job.path, "CPU", config).create_infer_request()
    return lambda: list(request.infer(job.feeds).values())


PEERS = {"onnxruntime": _onnxruntime, "openvino": _openvino}
"""By the name of the package, which is also the name to import."""
ENGINES = {"trivet": _trivet, **PEERS}
