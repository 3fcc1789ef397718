"""The instruction sets that code can be made for, and which of them this machine has."""

from __future__ import annotations

from trivet.errors import ResourceError
from trivet.plan.isa import Isa
from trivet.targets.cpu import features

X86, ARM = features.X86, features.ARM

_SSE2 = frozenset({"sse2"})
_AVX2 = _SSE2 | {"sse4.1", "avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt"}
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}

ISAS = {
    isa.name: isa
    for isa in (
        Isa("sse2", X86, _SSE2),
        Isa("avx2", X86, _AVX2),
        Isa("avxvnni", X86, _AVX2 | {"avxvnni"}),
        Isa("avx512", X86, _AVX512),
        Isa("avx512vnni", X86, _AVX512 | {"avx512vnni"}),
        Isa("neon", ARM, frozenset({"neon"})),
        Isa("neondot", ARM, frozenset({"neon", "dotprod"})),
    )
}
"""An architecture's first is the one that all its machines have. A later one is preferred."""


def named(name: str) -> Isa:
    if name not in ISAS:
        raise ResourceError(
            f"there is no instruction set called {name!r}.\nFix: use one of {', '.join(ISAS)}."
        )
    return ISAS[name]


def runnable(cap: str | None = None) -> list[Isa]:
    """Those that this machine has, with no feature beyond the named one's. The best is first."""
    architecture = features.architecture()
    own = [isa for isa in ISAS.values() if isa.architecture == architecture]
    if not own:
        raise ResourceError(
            f"trivet makes code for x86-64 and AArch64, and this machine is {architecture}.\n"
            f'Fix: load with target="reference".'
        )
    if cap and named(cap) not in own:
        raise ResourceError(
            f"code for {cap} runs on {named(cap).architecture}, and this machine is "
            f"{architecture}.\nFix: leave the instruction set out, or use {host().name}."
        )
    allowed = features.host_features() | own[0].features
    if cap:
        allowed &= named(cap).features
    return [isa for isa in reversed(own) if isa.features <= allowed]


def host() -> Isa:
    return capped(None)


def capped(name: str | None) -> Isa:
    """The most that this machine has, up to the named instruction set."""
    return runnable(name)[0]
