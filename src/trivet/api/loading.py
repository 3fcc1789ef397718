"""`trivet.load`."""

from __future__ import annotations

import os
from functools import partial
from typing import TYPE_CHECKING

from trivet.api.model import Model
from trivet.api.settings import settings

if TYPE_CHECKING:
    import onnx

    from trivet.api.compiler import Frontend


def load(
    source: str | os.PathLike[str] | bytes | onnx.ModelProto,
    *,
    threads: int | None = None,
    target: str = "cpu",
    isa: str | None = None,
    memory_limit: int | None = None,
) -> Model:
    """Reads, checks and compiles a model, once for all sizes of its free axes.

    Args:
        source: An ONNX file's path, its bytes, a `ModelProto`, or `hf://owner/repo[@revision]/file`.
        threads: How many threads a call may use. By default `TRIVET_THREADS`, or else as many as
            the process's affinity and cgroup quota allow. It changes no output bit.
        target: `"cpu"` for machine code, or `"reference"` for the ops' NumPy definitions.
        isa: The most that code may use: `"sse2"`, `"avx2"`, `"avx512"`, `"avx512vnni"` or `"neon"`.
            By default `TRIVET_ISA`, or else all that the machine has. It changes no output bit.
        memory_limit: The most bytes that a call may need, weights included.

    Raises:
        ModelError: The model is damaged, or breaks its specification.
        UnsupportedError: The model is valid, and uses what trivet cannot run.
        ResourceError: A setting cannot be met, or the hub cannot be reached.
    """
    chosen = settings(target, isa, threads, memory_limit)
    return Model(frontend(source), chosen)


def frontend(source: str | os.PathLike[str] | bytes | onnx.ModelProto) -> Frontend:
    from trivet.frontends.onnx import OnnxSource, import_model

    return partial(import_model, OnnxSource(source))
