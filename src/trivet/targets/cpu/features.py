"""Asks the processor which features it has. They go by LLVM's names, but LLVM is not needed."""

from __future__ import annotations

import ctypes
import os
from functools import cache

from trivet.runtime.executable import Image
from trivet.runtime.native import LoadedImage, libc

X86, ARM = "x86_64", "aarch64"
_MACHINES = {"x86_64": X86, "amd64": X86, "aarch64": ARM, "arm64": ARM}

EAX, EBX, ECX, EDX = range(4)
_YMM, _ZMM = 0x06, 0xE6
CPUID = {
    "sse2": (1, 0, EDX, 26, 0),
    "sse4.1": (1, 0, ECX, 19, 0),
    "avx": (1, 0, ECX, 28, _YMM),
    "fma": (1, 0, ECX, 12, _YMM),
    "f16c": (1, 0, ECX, 29, _YMM),
    "bmi": (7, 0, EBX, 3, 0),
    "bmi2": (7, 0, EBX, 8, 0),
    "lzcnt": (0x80000001, 0, ECX, 5, 0),
    "avx2": (7, 0, EBX, 5, _YMM),
    "avxvnni": (7, 1, EAX, 4, _YMM),
    "avx512f": (7, 0, EBX, 16, _ZMM),
    "avx512dq": (7, 0, EBX, 17, _ZMM),
    "avx512cd": (7, 0, EBX, 28, _ZMM),
    "avx512bw": (7, 0, EBX, 30, _ZMM),
    "avx512vl": (7, 0, EBX, 31, _ZMM),
    "avx512vnni": (7, 0, ECX, 11, _ZMM),
}
"""The leaf, subleaf, register and bit of CPUID, and the registers that the system must save."""
OSXSAVE = 27
EXTENDED = 0x80000000
PROBES = Image(
    bytes.fromhex(
        "53 4989d0 89f8 89f1 0fa2"  # push rbx; r8, eax, ecx = rdx, edi, esi; cpuid
        "418900 41895804 41894808 4189500c"  # r8[0:4] = eax, ebx, ecx, edx
        "5b c3"  # pop rbx; ret
        "31c9 0f01d0 c3"  # ecx = 0; xgetbv; ret
    ),
    {"cpuid": 0, "xgetbv": 27},
)

AT_HWCAP = 16
HWCAP = {"neon": 1, "dotprod": 20}
"""The bits of the word in which Linux tells of an Arm processor."""

DETECTED = {X86: CPUID.keys(), ARM: HWCAP.keys()}


def architecture() -> str:
    machine = os.uname().machine
    return _MACHINES.get(machine.lower(), machine)


@cache
def host_features() -> frozenset[str]:
    if architecture() == X86:
        return _ask_x86()
    if architecture() == ARM and hasattr(libc, "getauxval"):
        word = libc.getauxval(ctypes.c_ulong(AT_HWCAP))
        return frozenset(name for name, bit in HWCAP.items() if word >> bit & 1)
    return frozenset()


def _ask_x86() -> frozenset[str]:
    """/proc/cpuinfo would tell of the wrong processor under an emulator."""
    code, word = LoadedImage(PROBES), ctypes.c_uint32
    probe = ctypes.CFUNCTYPE(None, word, word, ctypes.c_void_p)(code.entries["cpuid"])

    @cache
    def cpuid(leaf: int, subleaf: int) -> list[int]:
        registers = (word * 4)()
        if leaf == (first := leaf & EXTENDED) or leaf <= cpuid(first, 0)[EAX]:
            probe(leaf, subleaf, registers)
        return list(registers)

    can_ask = cpuid(1, 0)[ECX] >> OSXSAVE & 1
    saved = ctypes.CFUNCTYPE(word)(code.entries["xgetbv"])() if can_ask else 0
    return frozenset(
        name
        for name, (leaf, subleaf, register, bit, state) in CPUID.items()
        if cpuid(leaf, subleaf)[register] >> bit & 1 and saved & state == state
    )
