"""Exports small models, and calls them through the structs that their header declares."""

import ctypes
import os
import shutil
import subprocess
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_uint64, c_void_p

import numpy as np
import pytest

from trivet.api.exporting import FORMATS, Example, Request
from trivet.api.loading import frontend
from trivet.export.native.abi import DTYPES, Outcome
from trivet.runtime.native import libc
from trivet.targets.cpu import isas


def need(*tools):
    """Skips a test on a developer's machine that lacks them. CI must have them."""
    if missing := [tool for tool in tools if shutil.which(tool) is None]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {', '.join(missing)}")


def export(source, path, *examples, isa=None):
    """`source` is a model, or a front end. The format and the prefix follow from the path."""
    shared = path.suffix == ".so"
    need(*["cc"] * shared)
    calls = [Example({name: x.shape for name, x in feeds.items()}, feeds) for feeds in examples]
    chosen = isas.named(isa) if isa else isas.host()
    request = Request(
        source if callable(source) else frontend(source), path, path.stem, chosen, calls
    )
    FORMATS["so" if shared else "object"](request)
    return path


def build_c(folder, text, *arguments, compiler="cc", suffix=".c"):
    """Compiles and links a program, with no warning from either."""
    need(compiler)
    (folder / f"main{suffix}").write_text(text)
    strict = ["-Wall", "-Wextra", "-pedantic", "-Werror", "-Wl,--fatal-warnings,-z,text"]
    command = [compiler, *strict, "-I.", f"main{suffix}", *arguments, "-pthread", "-o", "main"]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "main"


def _struct(**fields):
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


Tensor = _struct(data=c_void_p, bytes=c_size_t, dtype=c_int32, rank=c_int32, shape=c_int64 * 16)
Options = _struct(
    threads=c_size_t, memory_limit=c_size_t, timeout_ns=c_uint64, reserved=c_uint64 * 5
)
Memory = _struct(scratch_bytes=c_size_t, output_bytes=c_size_t, exact=c_size_t)
Description = _struct(
    fingerprint=c_char_p,
    isa=c_char_p,
    weight_bytes=c_size_t,
    input_count=c_size_t,
    inputs=c_void_p,
    output_count=c_size_t,
    outputs=c_void_p,
)


class Refused(Exception):
    def __init__(self, outcome, message):
        super().__init__(f"{outcome.name}: {message}")
        assert "\nFix: " in message


def tensors(*arrays):
    """The structs for these arrays, which they keep alive. None is an output to allocate."""
    made = (Tensor * len(arrays))()
    made.arrays = arrays
    for tensor, array in zip(made, arrays, strict=True):
        if array is not None:
            tensor.data, tensor.bytes, tensor.rank = array.ctypes.data, array.nbytes, array.ndim
            tensor.dtype, tensor.shape = 1 + DTYPES.index(array.dtype.name), array.shape
    return made


def shape_of(tensor):
    return tuple(tensor.shape[: tensor.rank])


class Library:
    """A loaded model of a shared library."""

    def __init__(self, path, **options):
        self._library, self._prefix, self.model = ctypes.CDLL(str(path)), path.stem, c_void_p()
        describe = self._function("describe")
        describe.restype = POINTER(Description)
        self.description = describe().contents
        self.call("load", byref(Options(**options)), byref(self.model))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._function("unload")(self.model)

    def call(self, name, *arguments):
        error = ctypes.create_string_buffer(b"stale", 1024)
        if outcome := Outcome(self._function(name)(*arguments, error)):
            raise Refused(outcome, error.value.decode("ascii"))
        assert error.value == b""

    def blank_outputs(self):
        return tensors(*[None] * self.description.output_count)

    def measure(self, inputs):
        outputs, memory = self.blank_outputs(), Memory()
        self.call("measure", self.model, inputs, outputs, byref(memory))
        return outputs, memory

    def run(self, *arrays):
        self.call("run", self.model, tensors(*arrays), outputs := self.blank_outputs())
        results = []
        for y in outputs:
            flat = np.frombuffer(ctypes.string_at(y.data, y.bytes), DTYPES[y.dtype - 1])
            results.append(flat.reshape(shape_of(y)))
            libc.free(y.data)
        return results

    def _function(self, name):
        return getattr(self._library, f"{self._prefix}_{name}")
