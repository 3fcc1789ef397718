"""Puts the shim where Python looks for `onnxruntime`, and finds the real one past it."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from trivet.errors import ResourceError

SHIM = Path(__file__).absolute().with_name("shim")
_SHIM_PARTS = SHIM.parts[-4:]
"""From `trivet` on, so that the shim of another installation is known too."""


def replace_onnxruntime() -> None:
    """From now on `import onnxruntime` gives trivet's, here and in processes that this one starts.

    Raises:
        ResourceError: The real one is already imported.
    """
    module = sys.modules.get("onnxruntime")
    if module is not None and not hasattr(module, "__trivet_version__"):
        raise ResourceError(
            "onnxruntime is already imported, and the code that imported it would keep it.\n"
            "Fix: call trivet.replace_onnxruntime() before that import, or start the program "
            "with `trivet exec -- COMMAND`."
        )
    os.environ["PYTHONPATH"] = python_path()
    sys.path[:] = [str(SHIM), *without_shim(sys.path)]


def python_path() -> str:
    """This process's `PYTHONPATH`, with the shim first."""
    if os.pathsep in str(SHIM):
        raise ResourceError(
            f"PYTHONPATH cannot hold {str(SHIM)!r}, which has a {os.pathsep!r} in it.\n"
            f"Fix: install trivet in another folder."
        )
    given = os.environ.get("PYTHONPATH")
    return os.pathsep.join([str(SHIM), *without_shim(given.split(os.pathsep) if given else ())])


def without_shim(folders: Iterable[str]) -> list[str]:
    return [folder for folder in folders if Path(folder).parts[-4:] != _SHIM_PARTS]
