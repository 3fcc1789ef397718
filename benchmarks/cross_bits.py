"""Exports models for other instruction sets, and compares their output bits with this machine's.

    python -m benchmarks.cross_bits ZOO [NAME...] [--isa neon,neondot]

ZOO/NAME holds model.onnx and inputs.npz. Another architecture's code runs under qemu, and needs its
C compiler: on Debian, qemu-user and gcc-aarch64-linux-gnu.
"""

from __future__ import annotations

import argparse
import hashlib
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import trivet
from trivet.api.exporting import FORMATS, Example, Request
from trivet.api.loading import frontend
from trivet.targets.cpu import isas

RUNNER = Path(__file__).with_suffix(".c")

Output = tuple[tuple[int, ...], bytes]


def tools(isa: str) -> tuple[str, list[str]]:
    """The C compiler for an instruction set, and what comes before a program to run it."""
    architecture = isas.named(isa).architecture
    if architecture == isas.host().architecture:
        return "cc", []
    return f"{architecture}-linux-gnu-gcc", [f"qemu-{architecture}", "-cpu", "max"]


def missing_tools(isa: str) -> list[str]:
    compiler, emulator = tools(isa)
    return [tool for tool in (compiler, *emulator[:1]) if shutil.which(tool) is None]


def build(source: Any, feeds: Mapping[str, np.ndarray], isa: str, folder: Path) -> list[str]:
    """Exports a model and links it with the runner. Gives the command, to run in `folder`."""
    example = Example({name: x.shape for name, x in feeds.items()}, feeds)
    FORMATS["object"](
        Request(frontend(source), folder / "net.o", "net", isas.named(isa), [example])
    )
    compiler, emulator = tools(isa)
    flags = ["-O1", "-I.", "-pthread", *(["-static"] if emulator else [])]
    subprocess.run([compiler, *flags, RUNNER, "net.o", "-o", "net"], cwd=folder, check=True)
    for number, array in enumerate(feeds.values()):
        (folder / f"input{number}").write_bytes(array.tobytes())
    return ["./net", *(",".join(map(str, array.shape)) for array in feeds.values())]


def exported_outputs(source: Any, feeds: Mapping[str, np.ndarray], isa: str) -> list[Output]:
    """The feeds must be in the model's order."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = [*tools(isa)[1], *build(source, feeds, isa, folder)]
        lines = subprocess.check_output(command, cwd=folder, text=True).splitlines()
        return [
            (tuple(map(int, line.split())), (folder / f"output{number}").read_bytes())
            for number, line in enumerate(lines)
        ]


def own_outputs(model: trivet.Model, feeds: Mapping[str, np.ndarray]) -> list[Output]:
    return [(y.shape, y.tobytes()) for y in model.run(feeds).values()]


def _digest(outputs: Sequence[Output]) -> str:
    return hashlib.sha256(b"".join(data for _, data in outputs)).hexdigest()[:16]


def main() -> int:
    host = isas.host()
    foreign = [isa.name for isa in isas.ISAS.values() if isa.architecture != host.architecture]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("zoo", type=Path)
    parser.add_argument("names", nargs="*", default=["minilm_short"], metavar="NAME")
    parser.add_argument("--isa", default=",".join(foreign), help="default: %(default)s")
    args = parser.parse_args()
    chosen = args.isa.split(",")
    if missing := sorted({tool for isa in chosen for tool in missing_tools(isa)}):
        parser.error(f"install {' and '.join(missing)}")

    print(f"| Model | Python, {host.name} | {' | '.join(f'Exported, {x}' for x in chosen)} |")
    print("| --- " * (2 + len(chosen)) + "|")
    alike = True
    for name in args.names:
        path = args.zoo / name / "model.onnx"
        model = trivet.load(path, isa=host.name)
        with np.load(args.zoo / name / "inputs.npz") as given:
            feeds = {spec.name: given[spec.name] for spec in model.inputs}
        own = own_outputs(model, feeds)
        others = [exported_outputs(path, feeds, isa) for isa in chosen]
        cells = ["same" if other == own else f"differs: `{_digest(other)}`" for other in others]
        print(f"| {name} | `{_digest(own)}` | {' | '.join(cells)} |", flush=True)
        alike &= all(other == own for other in others)
    return 0 if alike else 1


if __name__ == "__main__":
    sys.exit(main())
