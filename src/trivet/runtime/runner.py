"""Loads an executable, and runs it with one native call."""

from __future__ import annotations

import ctypes
import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from trivet.errors import Error, ResourceError
from trivet.runtime.arguments import Shapes
from trivet.runtime.executable import Executable, GuardSite, HostSite, Port
from trivet.runtime.frames import Frame
from trivet.runtime.machine import machine_memory
from trivet.runtime.memory import Memory, check_memory, out_of_memory, over_limit
from trivet.runtime.native import LoadedImage, address_of
from trivet.runtime.pool import shared_pool
from trivet.runtime.table import LARGEST_SIZE, Opcode, Register, Status, work_out_sizes

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from trivet.runtime.objects import Objects

_CALLS_PER_TRIM = 16
_RESUME, _DEADLINE = int(Register.RESUME), int(Register.DEADLINE)


class Call(NamedTuple):
    """All that follows from the shapes of a call's inputs."""

    shapes: Shapes
    sizes: dict[int, int]
    """The registers that take those shapes."""
    outputs: tuple[tuple[tuple[int, ...], np.dtype[Any]], ...]
    """The shape and dtype of each output that is allocated before the run."""
    memory: Memory
    """What it is known to need."""


class Context(NamedTuple):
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
        self._most = min(memory_limit or LARGEST_SIZE, machine_memory())
        self._sizing = np.append(executable.table[: executable.sizing], [Opcode.RETURN, 0, 0, 0])
        self._weights = sum(array.nbytes for array in executable.constants.values())
        self._code, self._pool = LoadedImage(executable.kernels), shared_pool(executable.driver)
        self._first = first = executable.registers.copy()
        first[Register.THREADS] = threads
        first[Register.CODE], first[Register.POOL] = self._code.address, self._pool.address
        for register, array in executable.constants.items():
            first[register] = address_of(array)
        self._allocated = [
            (result.port, dtype)
            for result, dtype in zip(executable.results, executable.output_dtypes, strict=True)
            if result.known and result.state is None
        ]
        self._allocates_all = len(self._allocated) == len(executable.results)
        ports = [port.address for port in (*executable.inputs, *(p for p, _ in self._allocated))]
        self._run_steps = self._pool.builtins.bind(address_of(executable.table), ports)
        self._run_sizing = self._pool.builtins.bind(address_of(self._sizing), ())
        self._idle: list[Frame] = []
        self._until_trim = _CALLS_PER_TRIM

    @property
    def constants(self) -> list[NDArray[Any]]:
        return list(self.executable.constants.values())

    def prepare(self, shapes: Shapes) -> Call | None:
        """None if this executable is not for these shapes, though they may be valid."""
        executable = self.executable
        sizes = {
            register: size
            for port, shape in zip(executable.inputs, shapes.values(), strict=True)
            for register, size in zip(port.shape, shape, strict=True)
        }
        registers, failed = self._work_out(sizes)
        if failed is not None:
            site = executable.sites[failed]
            assert isinstance(site, GuardSite)
            if not registers[site.invalid]:
                return None
            raise self._failure(failed, registers, shapes)
        outputs = tuple(
            (tuple(registers[size] for size in port.shape), dtype)
            for port, dtype in self._allocated
        )
        known = [registers[s.size] for s in executable.segments if s.size is not None]
        memory = Memory(
            self._weights,
            scratch=self._first.nbytes + sum(known),
            outputs=sum(math.prod(shape) * dtype.itemsize for shape, dtype in outputs),
            exact=len(known) == len(executable.segments)
            and all(result.known for result in executable.results),
        )
        return Call(shapes, sizes, outputs, memory)

    def memory(self, call: Call) -> Memory:
        """What a call needs, with an upper bound for sizes that depend on data if there is one."""
        from trivet.runtime.bounds import Bounds

        executable, known = self.executable, call.memory
        if known.exact:
            return known
        registers, _ = self._work_out(call.sizes)
        bounds = Bounds(executable.table.tolist(), executable.sizing, registers)
        found = sum(
            math.prod(map(bounds.most, result.port.shape)) * dtype.itemsize
            for result, dtype in zip(executable.results, executable.output_dtypes, strict=True)
            if not result.known
        )
        scratch = self._first.nbytes + sum(bounds.segments.values())
        most = Memory(known.weights, scratch, known.outputs + found, exact=False, at_most=True)
        return most if most.total <= machine_memory() else known

    def measure(self, call: Call, inputs: Sequence[NDArray[Any]]) -> Memory:
        """What a first run allocates for these inputs, found by making one."""
        fresh = Runner(self.executable, self._threads, self._limit)
        outputs = zip(self.executable.results, fresh.run(call, inputs), strict=True)
        made = sum(array.nbytes for result, array in outputs if result.state is None)
        (frame,) = fresh._idle
        return Memory(self._weights, self._first.nbytes + frame.held, made, exact=True)

    def run(
        self, call: Call, inputs: Sequence[NDArray[Any]], context: Context = NO_CONTEXT
    ) -> list[NDArray[Any]]:
        """The inputs must be contiguous and aligned, of the call's shapes and the ports' dtypes."""
        if self._pool.threads < self._threads:
            self._pool.grow(self._threads)
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = Frame(self._first, self.executable.segments, self._pool)
        try:
            registers = frame.registers
            if frame.sized_for is call:
                registers[_RESUME] = self.executable.sizing
            else:
                self._size(frame, call)
            registers[_DEADLINE] = context.deadline
            outputs = []
            try:
                for shape, dtype in call.outputs:
                    outputs.append(np.empty(shape, dtype))
            except (MemoryError, ValueError):
                raise out_of_memory(call.memory.outputs) from None
            while status := self._run_steps(frame.words, *inputs, *outputs):
                if status == Status.HOST:
                    self._host_step(registers, context)
                elif status == Status.TIMED_OUT:
                    raise timed_out(context)
                elif status != Status.PAUSED:
                    raise self._error(Status(status), registers, call)
            if self._limit is None or call.memory.exact:
                frame.sized_for = call
            return outputs if self._allocates_all else self._results(frame, inputs, outputs)
        except ResourceError:  # what it holds may be all that the next call would lack
            frame.release()
            raise
        finally:
            self._idle.append(frame)
            self._until_trim -= 1
            if self._until_trim <= 0:
                self._trim()

    def _work_out(self, sizes: dict[int, int]) -> tuple[Any, int | None]:
        """The registers after the table's first part, and the site of a guard that fails."""
        if max(sizes.values(), default=0) <= LARGEST_SIZE:
            words = self._first.copy()
            if self._run_sizing(_filled(words, sizes)) == Status.DONE:
                return words.data, None
        registers = _filled(self._first.tolist(), sizes)  # Python's integers cannot overflow
        sizing = self.executable.table[: self.executable.sizing].tolist()
        return registers, work_out_sizes(sizing, registers)

    def _size(self, frame: Frame, call: Call) -> None:
        """Readies a frame to work out a call's sizes, if the call is within the limits."""
        check_memory(call.memory, self._limit)
        frame.sized_for = None
        registers = _filled(frame.registers, call.sizes)
        registers[_RESUME] = 0
        room = self._most - self._weights - self._first.nbytes - call.memory.outputs
        # What earlier calls left in one segment must not keep another from growing.
        if frame.held > room or (self._limit is not None and not call.memory.exact):
            frame.release()
        registers[Register.ROOM] = room - frame.held

    def _trim(self) -> None:
        """Gives back the idle scratch that the last calls had no use for."""
        self._until_trim = _CALLS_PER_TRIM
        taken = []
        try:
            for _ in range(len(self._idle)):
                taken.append(self._idle.pop())
                taken[-1].trim()
        except IndexError:  # other threads have the rest
            pass
        finally:
            self._idle += reversed(taken)

    def _host_step(self, registers: Any, context: Context) -> None:
        from trivet.runtime.host import steps

        site = self.executable.sites[registers[Register.SITE]]
        assert isinstance(site, HostSite) and context.objects is not None
        operands = [_view(registers, *place) for place in site.operands]
        results = steps.call(site.function, site.origin, context.objects, operands, site.options)
        for place, result in zip(site.results, results, strict=True):
            _view(registers, *place)[...] = result

    def _results(
        self, frame: Frame, inputs: Sequence[NDArray[Any]], allocated: list[NDArray[Any]]
    ) -> list[NDArray[Any]]:
        """All outputs in order: those that were allocated, the states, and those in scratch."""
        rest, room, outputs = iter(allocated), frame.registers[Register.ROOM], []
        for position, result in enumerate(self.executable.results):
            if result.state is not None:
                outputs.append(inputs[result.state])
            elif result.known:
                outputs.append(next(rest))
            else:
                outputs.append(self._found_output(position, frame, room))
                room -= outputs[-1].nbytes
        return outputs

    def _found_output(self, position: int, frame: Frame, room: int) -> NDArray[Any]:
        """An output whose size only the run could tell, copied out of the scratch."""
        port = self.executable.results[position].port
        dtype = self.executable.output_dtypes[position]
        shape = [frame.registers[size] for size in port.shape]
        if (size := math.prod(shape) * dtype.itemsize) > room:
            raise self._no_room(size)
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
        if status is Status.OVER_LIMIT:
            return self._no_room(wanted)
        return out_of_memory(LARGEST_SIZE if status is Status.OVERFLOW else wanted)

    def _no_room(self, size: int) -> Error:
        return out_of_memory(size) if self._limit is None else over_limit(size, self._limit)

    def _failure(self, site: int, registers: Any, shapes: Shapes) -> Error:
        from trivet.runtime.failures import failure

        return failure(self.executable.sites[site], registers, shapes)


def _filled(registers: Any, values: dict[int, int]) -> Any:
    for register, value in values.items():
        registers[register] = value
    return registers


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
