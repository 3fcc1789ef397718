"""The instruction sets that code can be made for, and which of them this machine has."""

from __future__ import annotations

import platform
from functools import cache

from trivet.errors import ResourceError
from trivet.plan.providers import Isa
from trivet.targets.cpu.llvm.backend import host_features

X86, ARM = "x86_64", "aarch64"
_MACHINES = {"x86_64": X86, "amd64": X86, "aarch64": ARM, "arm64": ARM}

_SSE2 = frozenset({"sse2"})
_AVX2 = _SSE2 | {"sse4.1", "avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt"}
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}

ISAS = {
    isa.name: isa
    for isa in (
        Isa("sse2", X86, _SSE2),
        Isa("avx2", X86, _AVX2),
        Isa("avx512", X86, _AVX512),
        Isa("avx512vnni", X86, _AVX512 | {"avx512vnni"}),
        Isa("neon", ARM, frozenset({"neon"})),
    )
}
"""Within an architecture, each has all the features of those before it."""


def named(name: str) -> Isa:
    if name not in ISAS:
        raise ResourceError(
            f"there is no instruction set called {name!r}.\nFix: use one of {', '.join(ISAS)}."
        )
    return ISAS[name]


@cache
def host() -> Isa:
    architecture = _MACHINES.get(platform.machine().lower())
    own = [isa for isa in ISAS.values() if isa.architecture == architecture]
    if not own:
        raise ResourceError(
            f"trivet makes code for x86-64 and AArch64, and this machine is {platform.machine()}.\n"
            f'Fix: load with target="reference".'
        )
    return [own[0], *(isa for isa in own if isa.features <= host_features())][-1]


def capped(name: str | None) -> Isa:
    """The most that this machine has, up to the named instruction set."""
    best, cap = host(), named(name) if name else host()
    if cap.architecture != best.architecture:
        raise ResourceError(
            f"code for {cap.name} runs on {cap.architecture}, and this machine is "
            f"{best.architecture}.\nFix: leave the instruction set out, or use {best.name}."
        )
    return cap if cap.features <= best.features else best
