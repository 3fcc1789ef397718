"""NVIDIA's driver, through `cuda-bindings`: its errors, its context, and who frees what."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from trivet.errors import ResourceError

try:
    from cuda.bindings import driver as _bindings
except ImportError as error:
    raise ResourceError(
        f"the target 'cuda' needs the package cuda-bindings, which cannot be imported ({error}).\n"
        f"Fix: pip install 'trivet[cuda]'."
    ) from None

api: Any = _bindings

UPDATE = "install NVIDIA's driver, 525 or newer"
_ELSEWHERE = "choose a GPU with CUDA_VISIBLE_DEVICES, or use target='cpu'"
_TOO_OLD = "NVIDIA's driver is too old", UPDATE
_HALF_INSTALLED = "NVIDIA's driver is not wholly installed", f"{UPDATE}, and restart the machine"
_EXPLANATIONS = {
    "OUT_OF_MEMORY": (
        "CUDA has too little memory",
        "pass smaller inputs, or free what other models and programs hold on the GPU",
    ),
    "NO_DEVICE": ("CUDA finds no GPU", f"see that nvidia-smi lists one, {_ELSEWHERE}"),
    "INVALID_DEVICE": ("CUDA cannot use the GPUs that it was told to", _ELSEWHERE),
    "DEVICE_UNAVAILABLE": ("another process holds the GPU", _ELSEWHERE),
    "NOT_INITIALIZED": (
        "CUDA cannot start, as happens in a process that was forked after using it",
        "start workers with spawn",
    ),
    "LAUNCH_TIMEOUT": (
        "a kernel ran for longer than a GPU that drives a display allows",
        f"restart the process with smaller inputs, or {_ELSEWHERE}",
    ),
    "STUB_LIBRARY": (
        "the libcuda that was found is a toolkit's stub",
        "take its folder out of LD_LIBRARY_PATH",
    ),
    "INSUFFICIENT_DRIVER": _TOO_OLD,
    "UNSUPPORTED_PTX_VERSION": _TOO_OLD,
    "SYSTEM_DRIVER_MISMATCH": _HALF_INSTALLED,
    "JIT_COMPILER_NOT_FOUND": _HALF_INSTALLED,
}
_OTHERWISE = "CUDA failed", "restart the process, and see what nvidia-smi says of the GPU"


def call(function: Callable[..., tuple[Any, ...]], *arguments: object) -> Any:
    """What a function of `api` gives after its status: one thing, several, or None."""
    status, *results = function(*arguments)
    if status != api.CUresult.CUDA_SUCCESS:
        raise failure(status, f"in {function.__name__}")
    return results[0] if len(results) == 1 else results or None


def failure(status: Any, detail: str) -> ResourceError:
    cause, fix = _EXPLANATIONS.get(status.name.removeprefix("CUDA_ERROR_"), _OTHERWISE)
    return ResourceError(f"{cause} ({status.name} {detail}).\nFix: {fix}.")


class Context:
    """A GPU's primary context, which other libraries share. It lasts as long as the process."""

    def __init__(self, device: Any) -> None:
        self.handle, self._process = call(api.cuDevicePrimaryCtxRetain, device), os.getpid()

    @contextmanager
    def current(self) -> Iterator[None]:
        """For the calling thread, which then has its own back."""
        if os.getpid() != self._process:
            raise failure(api.CUresult.CUDA_ERROR_NOT_INITIALIZED, "after fork")
        call(api.cuCtxPushCurrent, self.handle)
        try:
            yield
        finally:
            api.cuCtxPopCurrent()

    def free_with(self, owner: object, free: Callable[[Any], object], handle: Any) -> None:
        """Frees `handle` when `owner` is dropped. At exit that is left to the driver."""
        weakref.finalize(owner, self._free, free, handle).atexit = False

    def _free(self, free: Callable[[Any], object], handle: Any) -> None:
        with suppress(ResourceError), self.current():  # a lost GPU has nothing left to free
            free(handle)


class Stream:
    """A queue of work that waits for no other library's."""

    def __init__(self, context: Context) -> None:
        self._context, flags = context, api.CUstream_flags.CU_STREAM_NON_BLOCKING.value
        with context.current():
            self._handle = call(api.cuStreamCreate, flags)
        context.free_with(self, api.cuStreamDestroy, self._handle)

    @contextmanager
    def drained(self) -> Iterator[Any]:
        """However the block ends, nothing that it queued is still using memory afterwards."""
        with self._context.current():
            try:
                yield self._handle
            finally:
                call(api.cuStreamSynchronize, self._handle)
