"""Makes the step loop a Python builtin, which takes arrays far faster than `ctypes` can."""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from trivet.runtime.native import function_address

OBJECT_HEADERS = (16, 32)
"""The bytes that begin every object, with the GIL and without. The driver has an entry for each."""
_METH_FASTCALL = 0x80
_FUNCTIONS = ("PyEval_SaveThread", "PyEval_RestoreThread", "PyLong_FromLong", "PyErr_BadArgument")


class Binding(enum.IntEnum):
    """The words of the array that a builtin is bound to. The first are `_FUNCTIONS`."""

    RELEASE_GIL = 0
    TAKE_GIL = 1
    MAKE_INT = 2
    BAD_ARGUMENT = 3
    TABLE = 4
    COUNT = 5
    PORTS = 6
    """The registers that take the addresses of the arrays, `COUNT` of them."""


def entry_name(header: int) -> str:
    return f"python_{header}"


class Builtins:
    """Makes builtins from a loaded driver. It must outlive them."""

    def __init__(self, entries: Mapping[str, int]) -> None:
        entry = entries[entry_name(object.__basicsize__)]
        self._name = name = ctypes.create_string_buffer(b"run_steps")
        self._definition = (ctypes.c_void_p * 4)(ctypes.addressof(name), entry, _METH_FASTCALL)
        self._functions = [function_address(ctypes.pythonapi, name) for name in _FUNCTIONS]
        pointer, item = ctypes.c_void_p, ctypes.py_object
        self._new = ctypes.PYFUNCTYPE(item, pointer, item, pointer)(
            ("PyCFunction_NewEx", ctypes.pythonapi)
        )

    def bind(self, table: int, ports: Sequence[int]) -> Callable[..., int]:
        """A function of an array of registers and an array for each port, which gives a status.

        It puts the arrays' addresses in their registers, and runs the table without the GIL.
        """
        binding = np.array([*self._functions, table, len(ports), *ports], np.int64)
        builtin: Callable[..., int] = self._new(self._definition, binding, None)
        return builtin
