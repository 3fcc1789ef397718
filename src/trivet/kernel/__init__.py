"""Kernels that are written once, and run on the interpreter, the CPU, WebGPU and CUDA."""

from trivet.kernel import library, math
from trivet.kernel.buffers import Buffer
from trivet.kernel.builder import Builder
from trivet.kernel.built import Kernel, Parameter
from trivet.kernel.emitting import emit, validate
from trivet.kernel.providers import Call, Provider
from trivet.kernel.running import TARGETS, profile, run
from trivet.kernel.values import Value, Variable
from trivet.kir.interpreter import Counts

__all__ = [
    "TARGETS",
    "Buffer",
    "Builder",
    "Call",
    "Counts",
    "Kernel",
    "Parameter",
    "Provider",
    "Value",
    "Variable",
    "emit",
    "library",
    "math",
    "profile",
    "run",
    "validate",
]
