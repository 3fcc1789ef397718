"""A script that runs one engine. Requests and answers are pickles on stdin and stdout.

It imports nothing of trivet until it is asked to run trivet, so that each engine's start and
memory are its own.
"""

from __future__ import annotations

import os
import pickle
import sys
import time
import warnings
from array import array
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

Infer = Callable[[], list[Any]]

_NAP = 0.02
"""In seconds. Longer than a scheduler tick, at which other threads' CPU time is counted."""
_MOST_NAPS = 50

OPENVINO_ISAS = {
    "sse2": "SSE41",
    "avx2": "AVX2",
    "avxvnni": "AVX2_VNNI",
    "avx512": "AVX512_CORE",
    "avx512vnni": "AVX512_CORE_VNNI",
}
"""The nearest caps that it has. ONNX Runtime has none."""


def _trivet(job: SimpleNamespace) -> Infer:
    import trivet

    warnings.simplefilter("ignore", trivet.UnpredictableWarning)  # the command has given them
    settings = ("threads", "target", "isa", "memory_limit", "level")
    model = trivet.load(job.path, **{name: getattr(job, name) for name in settings})
    feeds, timeout = job.feeds, job.timeout
    return lambda: list(model.run(feeds, timeout=timeout).values())


def _onnxruntime(job: SimpleNamespace) -> Infer:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads or 0
    options.log_severity_level = 4  # its errors are also raised
    if not job.rewrite:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(job.path, options, providers=["CPUExecutionProvider"])
    feeds = job.feeds
    return lambda: list(session.run(None, feeds))


def _openvino(job: SimpleNamespace) -> Infer:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # as if not installed
    if job.isa in OPENVINO_ISAS:
        os.environ["ONEDNN_MAX_CPU_ISA"] = OPENVINO_ISAS[job.isa]
    import openvino

    config = {
        "INFERENCE_NUM_THREADS": job.threads or 0,
        "INFERENCE_PRECISION_HINT": "f32",  # or it computes in 16 bits where the CPU can
        "ENABLE_HYPER_THREADING": True,  # or it takes fewer threads than it is given
    }
    request = openvino.Core().compile_model(job.path, "CPU", config).create_infer_request()
    feeds = job.feeds
    return lambda: list(request.infer(feeds).values())


PEERS = {"onnxruntime": _onnxruntime, "openvino": _openvino}
"""By the name of the package, which is also the name to import."""
_ENGINES = {"trivet": _trivet, **PEERS}


def _serve() -> None:
    with suppress(BrokenPipeError), os.fdopen(os.dup(1), "wb") as pipe:
        os.dup2(2, 1)  # what an engine prints must not pass for an answer
        for answer in _answers():
            _wait_until_quiet()
            pickle.dump(answer, pipe)
            pipe.flush()


def _answers() -> Iterator[object]:
    """The start-up time with the outputs, then a turn for each request. A failure ends them."""
    try:
        import numpy  # noqa: F401  # all engines need it, so it is no part of their start

        engine, job = pickle.load(sys.stdin.buffer)
        began = time.perf_counter()
        infer = _ENGINES[engine](job)
        outputs = infer()
        yield time.perf_counter() - began, outputs
        while seconds := pickle.load(sys.stdin.buffer):
            yield _take_turn(infer, seconds)
    except EOFError:
        return
    except Exception as error:  # a peer's classes would mean nothing to the other process
        ours = "trivet" in sys.modules and isinstance(error, sys.modules["trivet"].Error)
        yield error if ours else f"{type(error).__name__}: {' '.join(str(error).split())}"


def _take_turn(infer: Infer, seconds: float) -> array[float]:
    """The times at which calls began and ended.

    The first call wakes the threads and takes the caches back from the last engine, so it counts
    only if it takes several turns, beside which that is nothing.
    """
    began = time.perf_counter()
    infer()
    marks = array("d", [time.perf_counter()])
    if marks[0] > began + 4 * seconds:
        return array("d", [began]) + marks
    until = marks[0] + seconds
    while marks[-1] < until:
        infer()
        marks.append(time.perf_counter())
    return marks


def _wait_until_quiet() -> None:
    """Threads spin for a while after a call, and would take cores from the next engine."""
    for _ in range(_MOST_NAPS):
        used = time.process_time()
        time.sleep(_NAP)
        if time.process_time() - used < _NAP / 20:
            return


if __name__ == "__main__":
    _serve()
