"""How each engine opens a model, with the same threads and inputs."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from numpy.typing import NDArray

import trivet
from trivet.api.settings import Settings
from trivet.cli.arrays import Arrays

Outputs = list[NDArray[Any]]
Infer = Callable[[], Outputs]


@dataclass(frozen=True)
class Job:
    path: str
    feeds: Arrays
    settings: Settings


def _trivet(job: Job) -> Infer:
    model = trivet.load(job.path, **asdict(job.settings))
    return lambda: list(model.run(job.feeds).values())


def _onnxruntime(job: Job) -> Infer:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.settings.threads
    options.log_severity_level = 4  # its errors are also raised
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
