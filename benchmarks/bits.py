"""Hashes of each model's outputs, under everything that must not change them.

Each condition is a process that runs this module, since some must hold before NumPy is imported.
"""

from __future__ import annotations

import ctypes
import hashlib
import importlib.util
import os
import platform
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import trivet
from benchmarks.models import Case
from benchmarks.report import Setup, header, row
from trivet.targets.cpu import isas

_FLUSH_BITS = {"x86_64": (7, 0x8040), "aarch64": (0, 1 << 24)}
"""The 32-bit word of the C library's `fenv_t` that has the flags for flushing, and those flags."""


@dataclass(frozen=True)
class Condition:
    how: str = "run"
    environment: Mapping[str, str] = field(default_factory=dict)


def compare(setup: Setup) -> Iterator[str]:
    conditions = _conditions(setup.threads)
    usual, *changed = (_hashes(setup, x) for x in (Condition(), *conditions.values()))
    yield (
        "The start of the SHA-256 of each model's outputs, and whether it stays. For the last two "
        "columns the model is compiled afresh. Subnormals are flushed by "
        f"{'`torch.set_flush_denormal(True)`' if _has_torch() else '`fesetenv`'}.\n"
    )
    yield header("Model", "Hash", *conditions)
    for case, first, *found in zip(setup.zoo, usual, *changed, strict=True):
        verdicts = ("same" if other == first else "**differs**" for other in found)
        yield row(f"`{case.name}`", f"`{first[:12]}`", *verdicts)


def _conditions(threads: int) -> dict[str, Condition]:
    # The x86 baseline has no fused multiply-add, and takes minutes to work them out.
    lower = [isa.name for isa in isas.runnable()[1:] if isa.name != "sse2"]
    dispatched = " ".join(np.show_config(mode="dicts")["SIMD Extensions"].get("found", []))
    afresh = {"TRIVET_CACHE": "off"}
    return {
        **{
            f"Threads: {n}": Condition(environment={"TRIVET_THREADS": str(n)})
            for n in sorted({1, threads + 1} - {threads})
        },
        **{f"`{isa}`": Condition(environment={"TRIVET_ISA": isa}) for isa in lower},
        "In a batch": Condition("batch"),
        "`NPY_DISABLE_CPU_FEATURES`": Condition(
            environment={"NPY_DISABLE_CPU_FEATURES": dispatched, **afresh}
        ),
        "Flush to zero": Condition("flush", afresh),
    }


def _hashes(setup: Setup, condition: Condition) -> list[str]:
    folders = [str(case.folder) for case in setup.zoo]
    command = [sys.executable, "-m", __name__, condition.how, *folders]
    variables = {**os.environ, "TRIVET_THREADS": str(setup.threads), **condition.environment}
    return subprocess.check_output(command, env=variables, text=True).split()


def _has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


def _flush_subnormals() -> None:
    if _has_torch():
        import torch

        torch.set_flush_denormal(True)
    else:
        libm, mode = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 64)()
        word, flags = _FLUSH_BITS[platform.machine()]
        libm.fegetenv(mode)
        mode[word] |= flags
        libm.fesetenv(mode)
    if sys.float_info.min / 2:
        sys.exit("subnormals could not be flushed")


def _hash(case: Case, batched: bool) -> str:
    model, feeds = trivet.load(case.path), case.feeds()
    name, first = next(iter(feeds.items()))
    neighbour = feeds | {name: np.flip(first).copy()}
    outputs = model.run_batch([neighbour, feeds, neighbour])[1] if batched else model.run(feeds)
    return hashlib.sha256(b"".join(y.tobytes() for y in outputs.values())).hexdigest()


if __name__ == "__main__":
    how, *folders = sys.argv[1:]
    if how == "flush":
        _flush_subnormals()
    for folder in folders:
        print(_hash(Case(Path(folder)), how == "batch"))
