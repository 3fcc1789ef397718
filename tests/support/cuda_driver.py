"""A stand-in for NVIDIA's driver, beneath the real `cuda-bindings`. It is a plugin: `pytest -p`.

It is as strict and as late as the driver may be: work waits until its stream is synchronized, and
a graph runs in the least likely order that its edges allow. Launches go to the interpreter.
"""

import ctypes
import itertools
import os
import re
import struct
import subprocess
import tempfile
import threading
import traceback
from collections import Counter
from ctypes import CFUNCTYPE, c_char_p, c_int, c_size_t, c_uint, c_void_p, memmove, string_at
from functools import partial

import numpy as np
import pytest

from trivet.ir import dims
from trivet.kir.interpreter import CheckFailed, interpret
from trivet.targets.cuda import emitter, ptx

SHIM = """void *(*find)(const char *);
int cuGetProcAddress_v2(const char *name, void **found) {
    *found = __builtin_strcmp(name, "cuGetProcAddress") ? find(name) : cuGetProcAddress_v2;
    return 0;
}"""
MEMORY = 1 << 30
OUT_OF_MEMORY, NO_DEVICE, UNKNOWN = 2, 100, 999
HOST, DEVICE = 1, 2


def entry(signature):
    """Each letter is an argument: an int, one of 64 bits, or a string."""

    def marked(method):
        kinds = {"i": c_uint, "p": c_size_t, "s": c_char_p}
        method.type = CFUNCTYPE(c_int, *map(kinds.get, signature))
        return method

    return marked


def put(address, value, kind=c_size_t):
    kind.from_address(address).value = value


def words(address, count):
    return [c_size_t.from_address(address + 8 * n).value for n in range(count)]


class Driver:
    def __init__(self):
        self.mistakes, self.sources, self.callbacks = [], {}, []
        self.objects, self.handles, self.blocks = {}, itertools.count(1), {HOST: {}, DEVICE: {}}
        self.pushed = Counter()

    def install(self):
        with tempfile.TemporaryDirectory() as folder:
            path, flags = f"{folder}/libcuda.so.1", "-shared -fPIC -Wl,-soname,libcuda.so.1 -xc -"
            subprocess.run(["gcc", *flags.split(), "-o", path], input=SHIM.encode(), check=True)
            slot = c_void_p.in_dll(ctypes.CDLL(path), "find")
        slot.value = self.pointer(CFUNCTYPE(c_void_p, c_char_p), self.find)
        ptx.translate = partial(self.translate, ptx.translate)

    def translate(self, original, kernels, narrow):
        self.sources[text := original(kernels, narrow)] = kernels
        return text

    def pointer(self, type, function):
        self.callbacks.append(type(function))
        return ctypes.cast(self.callbacks[-1], c_void_p).value

    def find(self, name):
        method = getattr(self, name.decode(), None)
        return method and self.pointer(method.type, partial(self.answer, method))

    def answer(self, method, *arguments):
        needs_context = not re.match("cu(Init|D|CtxPush)", method.__name__)
        try:
            assert self.pushed[threading.get_ident()] or not needs_context
            return method(*arguments) or 0
        except Exception:
            self.mistakes.append(traceback.format_exc())
            return UNKNOWN

    def make(self, out, thing):
        self.objects[handle := next(self.handles)] = thing
        put(out, handle)

    def destroy(self, handle):
        del self.objects[handle]

    def allocate(self, out, size, side):
        assert size
        if size > self.free(side):
            return OUT_OF_MEMORY
        block = np.full(size + 256, 0xAB, np.uint8)
        start = -block.ctypes.data % 256
        self.blocks[side][block.ctypes.data + start] = block[start : start + size]
        return put(out, block.ctypes.data + start)

    def free(self, side):
        return MEMORY - sum(block.size for block in [*self.blocks[side].values()])

    def view(self, side, address, size):
        for start, block in [*self.blocks[side].items()]:
            if start <= address <= address + size <= start + block.size:
                return block[address - start :][:size]
        raise AssertionError(f"{size} bytes at {address:#x} are not allocated")

    def copy(self, to, target, origin, source, size):
        self.view(to, target, size)[...] = self.view(origin, source, size)

    def launch(self, function, shape, parameters):
        """The parameters are copied at once."""
        _, _, count = self.objects[function]
        values = [ctypes.c_int64.from_address(at).value for at in words(parameters, count)]
        return partial(self.execute, function, shape, values)

    def execute(self, function, shape, values):
        module, kernel, _ = self.objects[function]
        assert module in self.objects
        given = iter(values)
        addresses = [next(given) for _ in kernel.buffers]
        scalars = {symbol: next(given) for symbol in kernel.scalars}
        assert shape == (dims.evaluate(kernel.grid, scalars), 1, 1, kernel.lanes, 1, 1, 0)
        assert not any(address % 16 for address in addresses)
        arrays = []
        for address, buffer in zip(addresses, kernel.buffers, strict=True):
            size = dims.evaluate(buffer.length, scalars) * buffer.dtype.size
            arrays.append(self.view(DEVICE, address, size).view(buffer.dtype.numpy))
        try:
            interpret(kernel, arrays, scalars)
        except CheckFailed as failed:
            report, number = given
            if not (room := self.view(DEVICE, report, 16).view(np.int64))[0]:
                room[:] = number | failed.check + 1 << 32, failed.found

    def add_node(self, out, graph, after, count, work):
        depths = [self.objects[graph][node][0] for node in words(after, count)]
        self.objects[graph][node := next(self.handles)] = max(depths, default=0) + 1, work
        put(out, node)

    # What follows is the driver's API, under the names that the bindings look up.

    @entry("p")
    def cuDriverGetVersion(self, out):
        put(out, 12080, c_int)

    @entry("i")
    def cuInit(self, flags):
        return NO_DEVICE * (os.environ.get("CUDA_VISIBLE_DEVICES") == "")

    @entry("pi")
    def cuDeviceGet(self, out, ordinal):
        put(out, ordinal, c_int)

    @entry("pii")
    def cuDeviceGetName(self, out, length, device):
        memmove(out, b"Stand-in\0", 9)

    @entry("pii")
    def cuDeviceGetAttribute(self, out, attribute, device):
        put(out, {18: 0, 75: 9, 76: 0}[attribute], c_int)

    @entry("pi")
    def cuDevicePrimaryCtxRetain(self, out, device):
        self.make(out, "context")

    @entry("p")
    def cuCtxPushCurrent(self, context):
        assert self.objects[context] == "context"
        self.pushed[threading.get_ident()] += 1

    @entry("p")
    def cuCtxPopCurrent(self, out):
        self.pushed[threading.get_ident()] -= 1

    @entry("pp")
    def cuMemAlloc(self, out, size):
        return self.allocate(out, size, DEVICE)

    @entry("ppi")
    def cuMemHostAlloc(self, out, size, flags):
        return self.allocate(out, size, HOST)

    @entry("p")
    def cuMemFree(self, address):
        del self.blocks[DEVICE][address]

    @entry("p")
    def cuMemFreeHost(self, address):
        del self.blocks[HOST][address]

    @entry("pp")
    def cuMemGetInfo(self, free, total):
        put(free, self.free(DEVICE))
        put(total, MEMORY)

    @entry("pi")
    def cuStreamCreate(self, out, flags):
        self.make(out, [])

    @entry("p")
    def cuStreamSynchronize(self, stream):
        while self.objects[stream]:
            self.objects[stream].pop(0)()

    @entry("pppp")
    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        self.objects[stream].append(
            lambda: memmove(self.view(DEVICE, target, size).ctypes.data, source, size)
        )

    @entry("pppp")
    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        self.objects[stream].append(partial(self.copy, HOST, target, DEVICE, source, size))

    @entry("psipp")
    def cuModuleLoadDataEx(self, out, image, count, options, values):
        log, size = words(values, count)
        assert struct.unpack("2i", string_at(options, 8)) == (5, 6)
        assert string_at(log, size) == bytes(size)
        self.make(out, image.decode())

    @entry("pps")
    def cuModuleGetFunction(self, out, module, name):
        text, name = self.objects[module], name.decode()
        kernels = {emitter.entry_name(x, n): x for n, x in enumerate(self.sources[text])}
        parameters = re.search(rf"\.entry {name}\(([^)]*)\)", text)[1]
        assert parameters.count(".param") == parameters.count(".u64")
        self.make(out, (module, kernels[name], parameters.count(".param")))

    @entry("piiiiiiippp")
    def cuLaunchKernel(self, function, *arguments):
        *shape, stream, parameters, _ = arguments
        self.objects[stream].append(self.launch(function, tuple(shape), parameters))

    @entry("pi")
    def cuGraphCreate(self, out, flags):
        self.make(out, {})

    @entry("ppppp")
    def cuGraphAddKernelNode(self, out, graph, after, count, node):
        function, *shape, parameters = struct.unpack("P7IP", string_at(node, 48))
        self.add_node(out, graph, after, count, self.launch(function, tuple(shape), parameters))

    @entry("pppppp")
    def cuGraphAddMemcpyNode(self, out, graph, after, count, node, context):
        fields = words(node, 25)
        size, *others = fields[22:]
        assert others == [1, 1] and self.objects[context] == "context"
        # Each side's kind of memory is followed by a host's address and a device's.
        source, target = ((fields[at], fields[at + fields[at]]) for at in (4, 15))
        self.add_node(out, graph, after, count, partial(self.copy, *target, *source, size))

    @entry("ppp")
    def cuGraphInstantiateWithFlags(self, out, graph, flags):
        nodes = sorted(self.objects[graph].items(), key=lambda node: (node[1][0], -node[0]))
        self.make(out, [work for _, (_, work) in nodes])

    @entry("pp")
    def cuGraphLaunch(self, graph, stream):
        self.objects[stream].extend(self.objects[graph])

    cuStreamDestroy = cuModuleUnload = cuGraphDestroy = cuGraphExecDestroy = entry("p")(destroy)


DRIVER = Driver()


def pytest_configure():
    DRIVER.install()


@pytest.fixture(autouse=True)
def no_mistakes():
    yield
    assert not DRIVER.mistakes, DRIVER.mistakes.pop()
