"""A compiled model that is fit to leave Python."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from trivet.errors import UnsupportedError
from trivet.plan.isa import Isa
from trivet.runtime.executable import Executable, HostSite, Interface, Signature

_MOST_LISTED = 20


class Build(NamedTuple):
    """The code of one variant."""

    interface: Interface
    executable: Executable


@dataclass(frozen=True)
class Program:
    name: str
    isa: Isa
    signature: Signature
    """The inputs that every build takes, in order, and the outputs that it gives.

    Both end with its variables, which the caller keeps.
    """
    fingerprint: str
    builds: tuple[Build, ...]
    """A call runs the first that is for it."""


def refuse_python(signature: Signature, executables: Sequence[Executable] = ()) -> None:
    """Raises `UnsupportedError`, listing each part of a model that only Python can handle."""
    sites = (site for executable in executables for site in executable.sites)
    parts = [f"node {site.origin!r} runs in Python" for site in sites if isinstance(site, HostSite)]
    for side, specs in (("input", signature.inputs), ("output", signature.outputs)):
        parts += [
            f"{side} {spec.name!r} is {str(spec).removeprefix(f'{spec.name}: ')}"
            for spec in specs
            if not spec.is_numeric
        ]
    if parts := list(dict.fromkeys(parts)):
        more = [f"and {len(parts) - _MOST_LISTED} more"] if len(parts) > _MOST_LISTED else []
        listed = "".join(f"\n  {part}" for part in [*parts[:_MOST_LISTED], *more])
        raise UnsupportedError(
            f"native code takes and gives only tensors of numbers, but in this model:{listed}\n"
            f"Fix: cut those parts off, as with onnx.utils.extract_model, and do them in C."
        )
