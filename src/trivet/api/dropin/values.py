"""`OrtValue`: an array, a sequence or a map in main memory."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trivet.api.dropin.exceptions import Stopped, WrongBinding
from trivet.api.dropin.metadata import element_code, type_name


class OrtValue:
    """It shares memory with the array that it was made from, if that is contiguous."""

    def __init__(self, item: Any) -> None:
        self.item = item
        """What `run` would take or give."""

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Any, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        check_device(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Any, onnx_element_type: int) -> OrtValue:
        return cls(np.asarray(data, order="C").view(dtype_of(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        check_device(device_type)
        return cls(np.zeros(shape, dtype_of(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any) -> OrtValue:
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> NDArray[Any]:
        if not isinstance(self.item, np.ndarray):
            raise WrongBinding(
                f"this OrtValue holds a {type(self.item).__name__}, and not a tensor.\n"
                f"Fix: get sequences and maps from run."
            )
        return self.item

    def update_inplace(self, data: Any) -> None:
        own, new = self.numpy(), np.asarray(data)
        if (new.dtype, new.size) != (own.dtype, own.size):
            raise WrongBinding(
                f"{new.dtype}{list(new.shape)} does not fit an OrtValue of "
                f"{own.dtype}{list(own.shape)}.\nFix: make a new OrtValue."
            )
        own[...] = new.reshape(own.shape)

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        if self.is_tensor_sequence() and self.item:
            return type_name(self.item[0].dtype, listed=True)
        return type_name(self.numpy().dtype)

    def element_type(self) -> int:
        return element_code(self.numpy().dtype)

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self.item is not None

    def is_tensor(self) -> bool:
        return isinstance(self.item, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self.item, list) and all(isinstance(x, np.ndarray) for x in self.item)

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()


def dtype_of(element_type: Any) -> np.dtype[Any]:
    """From a NumPy type, or from ONNX's number for one."""
    if not isinstance(element_type, numbers.Integral):
        dtype: np.dtype[Any] = np.dtype(element_type)
        return dtype
    import onnx

    return onnx.helper.tensor_dtype_to_np_dtype(int(element_type))


def check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise Stopped(f"there is no device {device_type!r} to hold a value.\nFix: use 'cpu'.")
