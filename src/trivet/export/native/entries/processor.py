"""Asks the machine what it has: the features of its CPU, and how many threads it can keep busy."""

from __future__ import annotations

from collections.abc import Callable

from trivet.export.native.abi import Outcome
from trivet.export.native.entries.routine import Routine
from trivet.kir.nodes import Expr
from trivet.runtime.table import MOST_THREADS
from trivet.targets.cpu import features

_MASK_WORDS = 128
_QUOTAS = (
    ("/sys/fs/cgroup/cpu.max",),
    ("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "/sys/fs/cgroup/cpu/cpu.cfs_period_us"),
)
"""Where a container sees its time and period, in each version of cgroups."""


def check_cpu(f: Routine, error: Expr) -> None:
    isa = f.catalogue.program.isa
    has = _x86_features(f) if isa.architecture == features.X86 else _arm_features(f)
    for feature in sorted(isa.features):
        f.refuse_if(
            ~has(feature),
            Outcome.UNSUPPORTED_CPU,
            "this export is for %s, and this CPU or its system lacks %s.\n"
            "Fix: export again with an older --isa. The output bits are the same.",
            isa.name,
            feature,
        )


def _x86_features(f: Routine) -> Callable[[str], Expr]:
    start, answer = f.storage.image(features.PROBES, f.catalogue.program.name), f.system("stack", 2)
    probes = {name: f.address(start + offset) for name, offset in features.PROBES.entries.items()}

    def cpuid(leaf: int, subleaf: int, register: int) -> Expr:
        f.system("call", probes["cpuid"], leaf, subleaf, answer)
        return f.get(answer, register // 2) >> 32 * (register % 2) & 0xFFFFFFFF

    def flag(leaf: int, subleaf: int, register: int, bit: int) -> Expr:
        exists = cpuid(leaf & features.EXTENDED, 0, features.EAX) >= leaf
        return exists & (cpuid(leaf, subleaf, register) & 1 << bit).differs(0)

    saved = f.variable(f.index(0))
    with f.when(flag(1, 0, features.ECX, features.OSXSAVE)):
        saved.value = f.system("call", probes["xgetbv"])

    def has(feature: str) -> Expr:
        *place, state = features.CPUID[feature]
        return flag(*place) & (saved.value & state).equals(state)

    return has


def _arm_features(f: Routine) -> Callable[[str], Expr]:
    word = f.libc("getauxval", features.AT_HWCAP)
    return lambda feature: (word & 1 << features.HWCAP[feature]).differs(0)


def available_threads(f: Routine) -> None:
    mask, numbers = f.system("stack", _MASK_WORDS), f.system("stack", 2)
    threads = f.variable(f.index(0))
    with f.when(f.libc_int("sched_getaffinity", 0, 8 * _MASK_WORDS, mask).equals(0)):
        with f.each(64 * _MASK_WORDS) as cpu:
            threads.value += f.get(mask, cpu >> 6) >> (cpu & 63) & 1
    for paths in _QUOTAS:
        f.libc("memset", numbers, 0, 16)
        for position, path in enumerate(paths):
            f.call(read_numbers, path, numbers + 8 * position, 2 // len(paths))
        time, period = f.get(numbers, 0), f.get(numbers, 1)
        with f.when((time > 0) & (period > 0)):
            threads.value = f.apply("min", threads.value, (time + period - 1) / period)
    f.give(f.apply("max", f.apply("min", threads.value, MOST_THREADS), 1))


def read_numbers(f: Routine, path: Expr, numbers: Expr, count: Expr) -> None:
    """Those that a file begins with. A word such as `max` ends them."""
    text, rest = f.system("stack", 8), f.system("stack", 1)
    file = f.libc("fopen", path, "re")
    f.leave_if(file.equals(0), 0)
    f.set(rest, 0, f.libc("fgets", text, 64, file))
    with f.when(f.get(rest, 0).differs(0)), f.each(count) as number:
        f.set(numbers, number, f.libc("strtoll", f.get(rest, 0), rest, 10))
    f.libc("fclose", file)


FUNCTIONS = (check_cpu, available_threads, read_numbers)
