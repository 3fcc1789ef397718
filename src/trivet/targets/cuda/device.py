"""The first GPU that CUDA lists, as a device. `CUDA_VISIBLE_DEVICES` chooses which that is."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

from trivet.errors import ResourceError
from trivet.ir.dtypes import Array
from trivet.kir.nodes import Kernel
from trivet.targets.cuda import LIMITS, ptx
from trivet.targets.cuda.code import Code
from trivet.targets.cuda.commands import Copy
from trivet.targets.cuda.driver import UPDATE, Context, Stream, api, call
from trivet.targets.cuda.memory import DeviceMemory, address
from trivet.targets.gpu.device import Span, isa_of

_OLDEST_DRIVER = 12000
"""CUDA 12.0, as the driver numbers it."""
_NAME_BYTES = 256


class Gpu:
    isa = isa_of("cuda")
    limits = LIMITS

    def __init__(self, device: Any) -> None:
        name = call(api.cuDeviceGetName, _NAME_BYTES, device)
        self.name: str = name.partition(b"\0")[0].decode(errors="replace")
        kinds = api.CUdevice_attribute
        major, minor, integrated = (
            call(api.cuDeviceGetAttribute, part, device)
            for part in (
                kinds.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                kinds.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                kinds.CU_DEVICE_ATTRIBUTE_INTEGRATED,
            )
        )
        self.discrete = not integrated
        if (major, minor) < ptx.OLDEST:
            raise ResourceError(
                f"{self.name} has compute capability {major}.{minor}, but the target 'cuda' needs "
                f"{ptx.OLDEST[0]}.{ptx.OLDEST[1]}.\n"
                f"Fix: choose a newer GPU with CUDA_VISIBLE_DEVICES, or use target='cpu'."
            )
        self.context = Context(device)
        self._stream = Stream(self.context)

    def allocate(self, size: int) -> DeviceMemory:
        return DeviceMemory(self.context, size)

    def write(self, span: Span, data: Array) -> None:
        if span.size:
            with self._stream.drained() as stream:
                Copy(data.ctypes.data, address(span), span.size, inward=True).queue(stream)

    def load(self, kernels: Sequence[Kernel]) -> Code:
        return Code(self.context, kernels)


@cache
def opened() -> Gpu:
    try:
        version = call(api.cuDriverGetVersion)
    except (RuntimeError, OSError) as error:
        if isinstance(error, ResourceError):
            raise
        # The bindings look for the driver at their first call.
        raise ResourceError(
            f"the target 'cuda' cannot load NVIDIA's driver: {str(error).strip()}\n"
            f"Fix: {UPDATE}, or use target='cpu'. A container needs `--gpus all`."
        ) from None
    if version < _OLDEST_DRIVER:
        raise ResourceError(
            f"NVIDIA's driver is for CUDA {version // 1000}.{version % 1000 // 10}, but the target "
            f"'cuda' needs {_OLDEST_DRIVER // 1000}.0.\nFix: {UPDATE}."
        )
    call(api.cuInit, 0)
    return Gpu(call(api.cuDeviceGet, 0))
