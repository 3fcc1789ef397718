"""Has the system's linker make a shared library of an object."""

from __future__ import annotations

import platform
import shlex
import shutil
import subprocess
from pathlib import Path

from trivet.errors import ResourceError

_DEBIAN = {"x86_64": ("x86-64", "amd64"), "aarch64": ("aarch64", "arm64")}
"""What Debian calls each architecture, in the names of compilers and of libraries."""
_FLAGS = ("-shared", "-z", "noexecstack", "-z", "relro", "-z", "now", "-z", "text", "-z", "defs")
_FAR = 1 << 30
_WEIGHTS_LAST = """SECTIONS {
  .lrodata ALIGN(CONSTANT(MAXPAGESIZE)) + CONSTANT(MAXPAGESIZE) : { *(.lrodata) }
} INSERT AFTER .bss;
"""
"""AArch64's linkers would put weights between code and data, which must stay within 2 GiB."""


def find_linker(architecture: str, chosen: str | None) -> list[str]:
    """The command that links for an architecture. A C compiler knows best where libc is."""
    if chosen is not None:
        try:
            command = shlex.split(chosen)
        except ValueError:
            command = []
        if not command or shutil.which(command[0]) is None:
            raise ResourceError(
                f"the linker {chosen!r} cannot be found.\nFix: name a C compiler or a linker."
            )
        return command
    names = [f"{architecture}-linux-gnu-{tool}" for tool in ("gcc", "ld")]
    compiler, library = _DEBIAN[architecture]
    packages = f"gcc-{compiler}-linux-gnu libc6-dev-{library}-cross"
    if (platform.system(), platform.machine()) == ("Linux", architecture):
        names, packages = ["cc", "gcc", "clang", "ld"], "gcc libc6-dev"
    if (found := next(filter(shutil.which, names), None)) is None:
        raise ResourceError(
            f"a shared library for {architecture} needs a linker, and none of {', '.join(names)} "
            f"is on PATH.\nFix: install one (on Debian: apt-get install {packages}), name one "
            f"with --linker, or use --format object, which needs none."
        )
    return [found]


def link_shared(linker: list[str], source: Path, library: Path, architecture: str) -> None:
    command = [*linker, *_FLAGS, "-o", str(library), str(source), "-lpthread", "-lc"]
    if architecture == "aarch64" and source.stat().st_size > _FAR:
        (script := source.with_suffix(".ld")).write_text(_WEIGHTS_LAST)
        command += ["-T", str(script)]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        said = done.stderr.decode(errors="replace").strip()[-2000:] or f"status {done.returncode}"
        if not done.returncode and library.is_file():
            return
    except OSError as error:
        said = str(error.strerror)
    raise ResourceError(
        f"{linker[0]} could not link the library:\n{said}\n"
        f"Fix: check the disk's space and that it has the C library for {architecture}, name "
        f"another with --linker, or use --format object."
    )
