"""Imports the optional packages that some host steps need."""

from __future__ import annotations

import importlib
from typing import Any

from trivet.errors import UnsupportedError

_PACKAGES = {"PIL.Image": "pillow", "re2": "google-re2"}


def load(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        package = _PACKAGES[module]
        raise UnsupportedError(
            f"no {package} installed, which `pip install {package}` adds"
        ) from None
