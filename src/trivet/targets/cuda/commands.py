"""The copies and launches of a batch. Each can be queued on a stream, or be a node of a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from trivet.targets.cuda.driver import Context, api, call


class Copy(NamedTuple):
    host: int
    device: int
    size: int
    inward: bool

    def queue(self, stream: Any) -> None:
        if self.inward:
            call(api.cuMemcpyHtoDAsync, self.device, self.host, self.size, stream)
        else:
            call(api.cuMemcpyDtoHAsync, self.host, self.device, self.size, stream)

    def add_to(self, graph: Any, after: list[Any], context: Context) -> Any:
        copy, kinds = api.CUDA_MEMCPY3D(), api.CUmemorytype
        if self.inward:
            copy.srcMemoryType, copy.srcHost = kinds.CU_MEMORYTYPE_HOST, self.host
            copy.dstMemoryType, copy.dstDevice = kinds.CU_MEMORYTYPE_DEVICE, self.device
        else:
            copy.srcMemoryType, copy.srcDevice = kinds.CU_MEMORYTYPE_DEVICE, self.device
            copy.dstMemoryType, copy.dstHost = kinds.CU_MEMORYTYPE_HOST, self.host
        copy.WidthInBytes, copy.Height, copy.Depth = self.size, 1, 1
        return call(api.cuGraphAddMemcpyNode, graph, after, len(after), copy, context.handle)


class Call:
    def __init__(self, function: Any, grid: int, lanes: int, arguments: Sequence[int]) -> None:
        self._function, self._grid, self._lanes = function, grid, lanes
        self._values = np.array(arguments, np.int64)
        # The driver takes the address of a list of the addresses of the values.
        self._list = self._values.ctypes.data + 8 * np.arange(len(arguments), dtype=np.int64)
        self._parameters = self._list.ctypes.data if arguments else 0

    def queue(self, stream: Any) -> None:
        shape = self._grid, 1, 1, self._lanes, 1, 1
        call(api.cuLaunchKernel, self._function, *shape, 0, stream, self._parameters, 0)

    def add_to(self, graph: Any, after: list[Any], context: Context) -> Any:
        node = api.CUDA_KERNEL_NODE_PARAMS()
        node.func, node.kernelParams = self._function, self._parameters
        node.gridDimX, node.gridDimY, node.gridDimZ = self._grid, 1, 1
        node.blockDimX, node.blockDimY, node.blockDimZ = self._lanes, 1, 1
        return call(api.cuGraphAddKernelNode, graph, after, len(after), node)


class Graph:
    """Waves of commands, which one call to the driver replays. Those of a wave run at once.

    It is built node by node. A capture would fail if another thread waited for the GPU meanwhile.
    """

    def __init__(self, context: Context, waves: Sequence[Sequence[Copy | Call]]) -> None:
        after: list[Any] = []
        with context.current():
            graph = call(api.cuGraphCreate, 0)
            try:
                for wave in waves:
                    after = [command.add_to(graph, after, context) for command in wave]
                self._executable = call(api.cuGraphInstantiate, graph, 0)
            finally:
                api.cuGraphDestroy(graph)
        context.free_with(self, api.cuGraphExecDestroy, self._executable)

    def queue(self, stream: Any) -> None:
        call(api.cuGraphLaunch, self._executable, stream)
