"""`trivet.load`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from trivet.api.model import Model
from trivet.api.settings import settings
from trivet.api.source import Source
from trivet.errors import ResourceError
from trivet.frontends.files import Given
from trivet.runtime.cache.folder import chosen_folder

if TYPE_CHECKING:
    from collections.abc import Sequence

    from typing_extensions import TypeIs

    from trivet.kernel import Provider
    from trivet.view.program import Program


def load(
    source: Given | Program,
    *,
    threads: int | None = None,
    target: str = "cpu",
    isa: str | None = None,
    memory_limit: int | None = None,
    compile: bool = True,
    level: str | None = None,
    precision: str = "exact",
    providers: Sequence[Provider] = (),
) -> Model:
    """Reads, checks and compiles a model, once for all sizes of its free axes.

    The result is kept in the folder that `TRIVET_CACHE` names, and later loads start from there.

    Args:
        source: An ONNX or TOSA file's path, its bytes, a `ModelProto`,
            `hf://owner/repo[@revision]/file`, or a `Program`.
        threads: How many threads a call may use. By default `TRIVET_THREADS`, or else as many as
            the process's affinity and cgroup quota allow. It changes no output bit.
        target: `"cpu"`, `"cuda"` or `"webgpu"`. `"reference"` runs the ops' NumPy definitions, and
            `"interpreter"` a GPU's kernels, slowly and with every access checked.
        isa: The most that code may use: `"sse2"`, `"avx2"`, `"avx512"`, `"neon"` and so on.
            By default `TRIVET_ISA`, or else all that the machine has. It changes no output bit.
        memory_limit: The most bytes that a call may need, weights included.
        compile: If false, code that the cache lacks is an error, here and in later calls.
        level: The level that a TOSA graph must keep within: `"8k"`, the default, or `"none"`.
        precision: `"fast"` gives a GPU leave to use tensor cores, and so to change bits. No kernel
            takes that leave yet.
        providers: Kernels of your own for some ops, asked in order. Such a model is not cached.

    Raises:
        ModelError: The model is damaged, or breaks its specification.
        UnsupportedError: The model is valid, and uses what trivet cannot run.
        ResourceError: A setting cannot be met, the device is missing or too small,
            the hub cannot be reached, or code is needed
            that may not be compiled.
    """
    if precision not in ("exact", "fast"):
        raise ResourceError(f"precision is {precision!r}.\nFix: use 'exact' or 'fast'.")
    chosen = settings(target, isa, threads, memory_limit, compile, providers)
    if _is_program(source):
        from trivet.api.programs import frontend_of

        return Model(frontend_of(source), chosen)
    return Model(frontend(source, level), chosen)


def _is_program(source: object) -> TypeIs[Program]:
    """A start does not wait for the view's module, without which there is no program."""
    view = sys.modules.get("trivet.view.program")
    return view is not None and isinstance(source, view.Program)


def frontend(source: Given, level: str | None = None) -> Source:
    return Source(source, chosen_folder(), level)
