"""Loads an executable, and runs it with one native call."""

from __future__ import annotations

import ctypes
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trivet.errors import Error, ResourceError
from trivet.runtime import arguments
from trivet.runtime.arguments import Shapes
from trivet.runtime.executable import Executable, GuardSite, HostSite, IndexSite, Port
from trivet.runtime.host import steps
from trivet.runtime.machine import machine_memory
from trivet.runtime.native import LoadedImage, address_of
from trivet.runtime.objects import Objects
from trivet.runtime.pool import ThreadPool, shared_pool
from trivet.runtime.report import Memory
from trivet.runtime.table import LARGEST_SIZE, Pool, Register, Status, work_out_sizes


@dataclass(frozen=True)
class Call:
    """All that follows from the shapes of a call's inputs."""

    shapes: Shapes
    sizes: dict[int, int]
    """The registers that take those shapes."""
    output_shapes: tuple[tuple[int, ...] | None, ...]
    memory: Memory


@dataclass(frozen=True)
class Context:
    """What one run has beside its arrays."""

    objects: Objects | None = None
    timeout: float | None = None
    deadline: int = 0
    """When the timeout ends, by `now`."""


NO_CONTEXT = Context()


def now() -> int:
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC)


class Runner:
    """Safe from many threads: each call in progress has registers and scratch of its own."""

    def __init__(self, executable: Executable, threads: int, memory_limit: int | None) -> None:
        self.executable, self._threads, self._limit = executable, threads, memory_limit
        self._sizing = executable.table[: executable.sizing].tolist()
        self._first = executable.registers.tolist()
        self._first[Register.THREADS] = threads
        self._weights = sum(array.nbytes for array in executable.constants.values())
        self._code = LoadedImage(executable.kernels)
        self._pool = shared_pool(executable.driver)
        self._table = address_of(executable.table)
        self._idle: list[_Frame] = []

    @property
    def constants(self) -> list[NDArray[Any]]:
        return list(self.executable.constants.values())

    def prepare(self, shapes: Shapes) -> Call | None:
        """None if this executable is not for these shapes, though they may be valid."""
        executable, registers = self.executable, self._first.copy()
        sizes = {
            register: size
            for port, shape in zip(executable.inputs, shapes.values(), strict=True)
            for register, size in zip(port.shape, shape, strict=True)
        }
        for register, size in sizes.items():
            registers[register] = size
        if (failed := work_out_sizes(self._sizing, registers)) is not None:
            site = executable.sites[failed]
            assert isinstance(site, GuardSite)
            if not registers[site.invalid]:
                return None
            raise self._failure(failed, registers, shapes)
        output_shapes = tuple(
            tuple(registers[size] for size in result.port.shape) if result.known else None
            for result in executable.results
        )
        made = zip(executable.results, executable.output_dtypes, output_shapes, strict=True)
        outputs = sum(
            math.prod(shape) * dtype.itemsize
            for result, dtype, shape in made
            if shape is not None and result.state is None
        )
        known = [registers[s.size] for s in executable.segments if s.size is not None]
        exact = len(known) == len(executable.segments) and None not in output_shapes
        memory = Memory(self._weights, sum(known), outputs, exact)
        return Call(shapes, sizes, output_shapes, memory)

    def run(
        self, call: Call, inputs: Sequence[NDArray[Any]], context: Context = NO_CONTEXT
    ) -> list[NDArray[Any]]:
        executable = self.executable
        check_memory(call.memory, self._limit)
        if self._pool.threads < self._threads:
            self._pool.grow(self._threads)
        outputs = self._allocate_outputs(call, inputs)
        frame = self._take_frame()
        try:
            registers = frame.registers
            for register, size in call.sizes.items():
                registers[register] = size
            for port, array in zip(executable.inputs, inputs, strict=True):
                registers[port.address] = address_of(array)
            for result, output in zip(executable.results, outputs, strict=True):
                if output is not None:
                    registers[result.port.address] = address_of(output)
            if self._limit is not None:
                frame.limit(self._limit - self._weights - call.memory.outputs, call)
            registers[Register.RESUME], registers[Register.DEADLINE] = 0, context.deadline
            while status := self._pool.run(self._table, frame.address):
                if status == Status.HOST:
                    self._host_step(registers, context)
                elif status == Status.TIMED_OUT:
                    raise timed_out(context)
                elif status != Status.PAUSED:
                    raise self._error(Status(status), registers, call)
            return [
                self._found_output(position, frame) if output is None else output
                for position, output in enumerate(outputs)
            ]
        finally:
            self._idle.append(frame)

    def _host_step(self, registers: Any, context: Context) -> None:
        site = self.executable.sites[registers[Register.SITE]]
        assert isinstance(site, HostSite) and context.objects is not None
        operands = [_view(registers, *place) for place in site.operands]
        results = steps.call(site.function, site.origin, context.objects, operands, site.options)
        for place, result in zip(site.results, results, strict=True):
            _view(registers, *place)[...] = result

    def _allocate_outputs(
        self, call: Call, inputs: Sequence[NDArray[Any]]
    ) -> list[NDArray[Any] | None]:
        executable = self.executable
        made = zip(executable.results, executable.output_dtypes, call.output_shapes, strict=True)
        try:
            return [
                inputs[result.state]
                if result.state is not None
                else None
                if shape is None
                else np.empty(shape, dtype)
                for result, dtype, shape in made
            ]
        except (MemoryError, ValueError):
            raise out_of_memory(call.memory.outputs) from None

    def _take_frame(self) -> _Frame:
        try:
            return self._idle.pop()
        except IndexError:
            frame = _Frame(self.executable, self._first, self._pool)
            frame.registers[Register.CODE] = self._code.address
            return frame

    def _found_output(self, position: int, frame: _Frame) -> NDArray[Any]:
        """An output whose size only the run could tell, copied out of the scratch."""
        port = self.executable.results[position].port
        dtype = self.executable.output_dtypes[position]
        shape = [frame.registers[size] for size in port.shape]
        size = math.prod(shape) * dtype.itemsize
        if self._limit is not None:
            if size > frame.registers[Register.ROOM]:
                raise over_limit(size, self._limit)
            frame.registers[Register.ROOM] -= size
        try:
            output = np.empty(shape, dtype)
        except (MemoryError, ValueError):
            raise out_of_memory(size) from None
        ctypes.memmove(address_of(output), frame.registers[port.address], output.nbytes)
        return output

    def _error(self, status: Status, registers: Any, call: Call) -> Error:
        if status is Status.FAILED:
            return self._failure(registers[Register.SITE], registers, call.shapes)
        wanted = registers[Register.FOUND]
        if status is Status.OVER_LIMIT and self._limit is not None:
            return over_limit(wanted, self._limit)
        return out_of_memory(LARGEST_SIZE if status is Status.OVERFLOW else wanted)

    def _failure(self, number: int, registers: Any, shapes: Shapes) -> Error:
        site = self.executable.sites[number]
        if isinstance(site, GuardSite):
            left, right = registers[site.left], registers[site.right]
            return arguments.broken_condition(site.condition, left, right, shapes)
        assert isinstance(site, IndexSite)
        found, extent = registers[Register.FOUND], registers[site.extent]
        return arguments.index_out_of_range(site.origin, site.source, found, extent)


def _view(registers: Any, port: Port, dtype: np.dtype[Any]) -> NDArray[Any]:
    shape = [registers[size] for size in port.shape]
    if not (size := math.prod(shape) * dtype.itemsize):
        return np.empty(shape, dtype)
    memory = (ctypes.c_char * size).from_address(registers[port.address])
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


def timed_out(context: Context) -> ResourceError:
    return ResourceError(
        f"this call was stopped after its timeout of {context.timeout:g} s.\n"
        f"Fix: allow more time, or check that the model's loops end for these inputs."
    )


def check_memory(memory: Memory, limit: int | None) -> None:
    if memory.total > machine_memory():
        raise out_of_memory(memory.total)
    if limit is not None and memory.total > limit:
        raise ResourceError(
            f"this needs {memory.total:,} bytes ({memory.weights:,} of weights, {memory.scratch:,} "
            f"of scratch and {memory.outputs:,} of outputs), but memory_limit is {limit:,}.\n"
            f"Fix: raise the limit, or pass smaller inputs."
        )


def over_limit(size: int, limit: int) -> ResourceError:
    return ResourceError(
        f"a size that depends on this call's data needs {size:,} bytes, which would pass "
        f"memory_limit={limit:,}.\nFix: raise the limit, or pass less data."
    )


def out_of_memory(size: int) -> ResourceError:
    return ResourceError(
        f"this call needs {size:,} bytes or more at once, which this machine cannot give.\n"
        f"Fix: pass smaller inputs. Model.memory() tells what a shape needs."
    )


class _Frame:
    """The registers of one call at a time. Its segments are kept for the next."""

    def __init__(self, executable: Executable, first: Sequence[int], pool: ThreadPool) -> None:
        self._segments = executable.segments
        self._free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(pool.words[Pool.FREE])
        self.registers = (ctypes.c_int64 * len(first))(*first)
        self.address = ctypes.addressof(self.registers)
        self._last: Call | None = None
        self.registers[Register.POOL] = pool.address
        self.registers[Register.ROOM] = machine_memory()
        for register, array in executable.constants.items():
            self.registers[register] = address_of(array)

    def limit(self, room: int, call: Call) -> None:
        """Lets segments take `room` bytes, none of them for what earlier calls left behind."""
        if call is not self._last or not call.memory.exact:
            self.release()
            self.registers[Register.ROOM], self._last = min(room, machine_memory()), call

    def release(self) -> None:
        for segment in self._segments:
            self._free(self.registers[segment.address])
            self.registers[segment.address] = self.registers[segment.address + 1] = 0

    __del__ = release
