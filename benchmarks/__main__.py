"""Measures trivet beside its peers, and prints the figures as Markdown."""

from __future__ import annotations

import argparse
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from functools import partial
from importlib import metadata
from pathlib import Path

import trivet
from benchmarks import bits, models, resources, speed
from benchmarks.report import NAMES, Setup
from trivet.cli.engines.process import is_installed
from trivet.cli.engines.worker import PEERS
from trivet.cli.options import count
from trivet.runtime.machine import available_threads
from trivet.targets.cpu import isas

_BUILT = Path(__file__).parent / "built"


def _cross(setup: Setup) -> Iterator[str]:
    """Emulation is slow, so this takes one transformer and one convolutional network."""
    names = [case.name for case in setup.zoo]
    chosen = [name for name in names if name in ("minilm", "resnet50")] or names[:1]
    return _script("cross_bits", setup, *chosen)


def _script(module: str, setup: Setup, *arguments: str) -> Iterator[str]:
    """A benchmark that needs a process to itself."""
    zoo = str(setup.zoo[0].folder.parent)
    command = [sys.executable, "-m", f"benchmarks.{module}", zoo, *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    yield done.stdout.rstrip()
    done.check_returncode()


SECTIONS: Mapping[str, tuple[str, Callable[[Setup], Iterator[str]]]] = {
    "speed": ("Speed", speed.usual),
    "thread": ("One thread", speed.one_thread),
    "batch": ("Batches", speed.batched),
    "avx2": ("AVX2", speed.avx2),
    "others": ("Other models", speed.others),
    "overhead": ("The cost of a call", speed.overhead),
    "start": ("Start and memory", resources.start),
    "workers": ("Worker processes", resources.workers),
    "soak": ("Memory over time", partial(_script, "soak")),
    "bits": ("Same bits", bits.compare),
    "cross": ("Same bits on another architecture", _cross),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Gives 1 if a section could not be finished."""
    parser = _parser()
    args = parser.parse_args(argv)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it also quantizes models, in this process
    sections = args.section or list(SECTIONS)
    zoo = _cases(args.zoo, models.ZOO, "zoo", args.model, sections != ["others"])
    others = _cases(args.others, models.OTHERS, "others", args.model, "others" in sections)
    if unknown := set(args.model) - {case.name for case in (*zoo, *others)}:
        parser.error(f"these sections have no model called {', '.join(sorted(unknown))}")
    if not zoo and not (sections := [name for name in sections if name == "others"]):
        parser.error(f"{args.zoo} holds no NAME/inputs.npz")
    setup = Setup(zoo, others, list(filter(is_installed, PEERS)), args.threads, args.rounds)
    print(_preamble(setup), flush=True)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRIVET_CACHE"] = cache
        for name in ("TRIVET_THREADS", "TRIVET_ISA", "PYTHONDONTWRITEBYTECODE"):
            os.environ.pop(name, None)
        finished = [_report(name, setup) for name in sections]
    return int(not all(finished))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add, folder = parser.add_argument, "a folder of NAME/model.onnx and NAME/inputs.npz"
    add("-s", "--section", nargs="+", choices=SECTIONS, metavar="NAME", help=", ".join(SECTIONS))
    add("-m", "--model", nargs="+", default=[], metavar="NAME", help="default: all")
    add("--zoo", type=Path, metavar="DIR", help=f"{folder} (default: build the zoo)")
    add("--others", type=Path, metavar="DIR", help="the same, for the section `others`")
    add("--threads", type=count, default=2, metavar="N", help="default: 2")
    add("--rounds", type=count, default=10, metavar="N", help="turns in a race (default: 10)")
    return parser


def _cases(
    given: Path | None,
    recipes: Mapping[str, models.Recipe],
    built: str,
    names: Sequence[str],
    needed: bool,
) -> list[models.Case]:
    """The models in a given folder, or else those of the recipes, built where they are missing."""
    if not needed:
        return []
    for name, recipe in recipes.items() if given is None else ():
        folder = _BUILT / built / name
        if (name in names or not names) and not (folder / "inputs.npz").exists():
            print(f"building {name}", file=sys.stderr)
            with redirect_stdout(sys.stderr):
                models.build(folder, recipe)
    found = models.found_in(given or _BUILT / built)
    return [case for case in found if case.name in names or not names]


def _preamble(setup: Setup) -> str:
    named = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    versions = [f"{NAMES[peer]} {metadata.version(peer)}" for peer in setup.peers]
    return (
        f"Measured on {available_threads()} cores of {named[1] if named else platform.machine()} "
        f"(`{isas.host().name}`), with Python {platform.python_version()}, "
        f"{', '.join([f'trivet {trivet.__version__}', *versions])}.\n"
        f"Engines have {setup.threads} threads unless a section says otherwise, and take "
        f"{setup.rounds} alternating turns. Speed is the faster peer's latency over trivet's, so "
        f"above 1 is ahead. Error is the largest difference from the first peer, over the largest "
        f"output."
    )


def _report(name: str, setup: Setup) -> bool:
    title, lines = SECTIONS[name]
    print(f"\n## {title}\n", flush=True)
    began = time.monotonic()
    try:
        for line in lines(setup):
            print(line, flush=True)
    except (trivet.Error, subprocess.CalledProcessError) as error:
        print(f"\n**This section failed:** {error}", flush=True)
        return False
    print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return True


if __name__ == "__main__":
    sys.exit(main())
