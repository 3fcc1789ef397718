"""Asks the processor which features it has. They go by LLVM's names, but LLVM is not needed."""

from __future__ import annotations

import ctypes
import os
from functools import cache

from trivet.runtime.executable import Image
from trivet.runtime.native import LoadedImage, libc

X86, ARM = "x86_64", "aarch64"
_MACHINES = {"x86_64": X86, "amd64": X86, "aarch64": ARM, "arm64": ARM}

_EAX, _EBX, _ECX, _EDX = range(4)
_YMM, _ZMM = 0x06, 0xE6
_CPUID = {
    "sse2": (1, 0, _EDX, 26, 0),
    "sse4.1": (1, 0, _ECX, 19, 0),
    "avx": (1, 0, _ECX, 28, _YMM),
    "fma": (1, 0, _ECX, 12, _YMM),
    "f16c": (1, 0, _ECX, 29, _YMM),
    "bmi": (7, 0, _EBX, 3, 0),
    "bmi2": (7, 0, _EBX, 8, 0),
    "lzcnt": (0x80000001, 0, _ECX, 5, 0),
    "avx2": (7, 0, _EBX, 5, _YMM),
    "avxvnni": (7, 1, _EAX, 4, _YMM),
    "avx512f": (7, 0, _EBX, 16, _ZMM),
    "avx512dq": (7, 0, _EBX, 17, _ZMM),
    "avx512cd": (7, 0, _EBX, 28, _ZMM),
    "avx512bw": (7, 0, _EBX, 30, _ZMM),
    "avx512vl": (7, 0, _EBX, 31, _ZMM),
    "avx512vnni": (7, 0, _ECX, 11, _ZMM),
}
"""The leaf, subleaf, register and bit of CPUID, and the registers that the system must save."""
_OSXSAVE = 27
_EXTENDED = 0x80000000
_PROBES = Image(
    bytes.fromhex(
        "53 4989d0 89f8 89f1 0fa2"  # push rbx; r8, eax, ecx = rdx, edi, esi; cpuid
        "418900 41895804 41894808 4189500c"  # r8[0:4] = eax, ebx, ecx, edx
        "5b c3"  # pop rbx; ret
        "31c9 0f01d0 c3"  # ecx = 0; xgetbv; ret
    ),
    {"cpuid": 0, "xgetbv": 27},
)

_AT_HWCAP = 16
_HWCAP = {"neon": 1, "dotprod": 20}
"""The bits of the word in which Linux tells of an Arm processor."""

DETECTED = {X86: _CPUID.keys(), ARM: _HWCAP.keys()}


def architecture() -> str:
    machine = os.uname().machine
    return _MACHINES.get(machine.lower(), machine)


@cache
def host_features() -> frozenset[str]:
    if architecture() == X86:
        return _ask_x86()
    if architecture() == ARM and hasattr(libc, "getauxval"):
        word = libc.getauxval(ctypes.c_ulong(_AT_HWCAP))
        return frozenset(name for name, bit in _HWCAP.items() if word >> bit & 1)
    return frozenset()


def _ask_x86() -> frozenset[str]:
    """/proc/cpuinfo would tell of the wrong processor under an emulator."""
    code, word = LoadedImage(_PROBES), ctypes.c_uint32
    probe = ctypes.CFUNCTYPE(None, word, word, ctypes.c_void_p)(code.entries["cpuid"])

    @cache
    def cpuid(leaf: int, subleaf: int) -> list[int]:
        registers = (word * 4)()
        if leaf == (first := leaf & _EXTENDED) or leaf <= cpuid(first, 0)[_EAX]:
            probe(leaf, subleaf, registers)
        return list(registers)

    can_ask = cpuid(1, 0)[_ECX] >> _OSXSAVE & 1
    saved = ctypes.CFUNCTYPE(word)(code.entries["xgetbv"])() if can_ask else 0
    return frozenset(
        name
        for name, (leaf, subleaf, register, bit, state) in _CPUID.items()
        if cpuid(leaf, subleaf)[register] >> bit & 1 and saved & state == state
    )
