"""`IOBinding`: a call's inputs and outputs, named ahead of the call."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from trivet.api.dropin.exceptions import WrongBinding
from trivet.api.dropin.options import RunOptions
from trivet.api.dropin.values import OrtValue, check_device, dtype_of

if TYPE_CHECKING:
    from trivet.api.dropin.session import InferenceSession


class IOBinding:
    """Inputs are read when the call is made. Results are copied into the buffers that are bound."""

    def __init__(self, session: InferenceSession) -> None:
        self._inputs: dict[str, OrtValue] = {}
        self._buffers: dict[str, OrtValue | None] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[name] = OrtValue(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        check_device(device_type)
        self._inputs[name] = _at(name, buffer_ptr, element_type, shape)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        check_device(device_type)
        bare = buffer_ptr is None
        self._buffers[name] = None if bare else _at(name, buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._buffers[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        return [
            buffer or self._results.get(name, OrtValue(None))
            for name, buffer in self._buffers.items()
        ]

    def copy_outputs_to_cpu(self) -> list[Any]:
        items = (value.item for value in self.get_outputs())
        return [None if item is None else item.copy() for item in items]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Main memory needs no waiting for."""

    synchronize_outputs = synchronize_inputs

    def run_on(self, session: InferenceSession, options: RunOptions | None) -> None:
        if not self._buffers:
            raise WrongBinding("no output is bound.\nFix: call bind_output before the run.")
        results = session.run_with_ort_values(list(self._buffers), self._inputs, options)
        self._results = dict(zip(self._buffers, results, strict=True))
        for name, buffer in self._buffers.items():
            if buffer is not None:
                _fill(name, buffer, self._results.pop(name))


def _fill(name: str, buffer: OrtValue, result: OrtValue) -> None:
    bound, made = buffer.numpy(), result.numpy()
    if (bound.dtype, bound.shape) != (made.dtype, made.shape):
        raise WrongBinding(
            f"output {name!r} is {made.dtype}{list(made.shape)}, but is bound to "
            f"{bound.dtype}{list(bound.shape)}.\nFix: bind it by its name alone."
        )
    bound[...] = made


def _at(name: str, address: int | None, element_type: Any, shape: Sequence[int] | None) -> OrtValue:
    """A view of the caller's memory, which the caller keeps alive."""
    dtype = None if element_type is None else dtype_of(element_type)
    if dtype is None or dtype.hasobject or shape is None or min(shape, default=0) < 0:
        raise WrongBinding(
            f"{name!r} is bound to an address with type {dtype} and shape {shape}.\n"
            f"Fix: give the type of the numbers there, and their shape."
        )
    if not (size := math.prod(shape) * dtype.itemsize):
        return OrtValue(np.empty(shape, dtype))
    if not address:
        raise WrongBinding(f"{name!r} is bound to a null address.\nFix: give its buffer's.")
    memory = memoryview((ctypes.c_char * size).from_address(address))
    return OrtValue(np.frombuffer(memory, dtype).reshape(shape))
