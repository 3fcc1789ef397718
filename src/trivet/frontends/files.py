"""Where a model's bytes come from: memory, a file or the hub, with the files beside it."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, TypeAlias

from trivet.errors import Error, ModelError
from trivet.frontends.contents import Contents, File, Held
from trivet.runtime.cache.folder import Folder

if TYPE_CHECKING:
    import onnx

Given: TypeAlias = "str | os.PathLike[str] | bytes | onnx.ModelProto"
HUB = "hf://"


class ModelFiles:
    """They can be read again, as a call with unusual shapes needs. It parses nothing."""

    def __init__(self, given: Given, folder: Folder | None = None) -> None:
        self.name, self._folder = "the model", folder
        self.suffix = ""
        self.main: Contents
        self._locate: Callable[[str], Path] = _nowhere
        self._beside: dict[str, Contents | Error] = {}
        if isinstance(given, bytes | bytearray | memoryview):
            self.main = Held(bytes(given))
        elif isinstance(given, str) and given.startswith(HUB):
            from trivet.frontends.hub import HubFile

            self.name, self._locate = repr(given), HubFile.parse(given).fetch
            self.main, self.suffix = File(self._locate(), folder), PurePosixPath(given).suffix
        elif isinstance(given, str | os.PathLike):
            path = Path(os.path.expanduser(given))  # noqa: PTH111 (Path's raises for no such user)
            self.name, self.main = repr(str(given)), File(path, folder)
            self._locate, self.suffix = partial(_find_beside, path.absolute()), path.suffix
        elif isinstance(given, getattr(sys.modules.get("onnx"), "ModelProto", ())):
            from trivet.frontends.onnx.wire import serialized

            self.main = Held(serialized(given))
        else:
            raise ModelError(
                f"a model cannot be read from a {type(given).__name__}.\n"
                f"Fix: pass a path, an hf:// address, bytes or an onnx.ModelProto."
            )

    def beside(self, location: str) -> Contents:
        """The first answer stands, even an error, so that the model never changes."""
        if location not in self._beside:
            try:
                self._beside[location] = File(self._locate(_relative(location)), self._folder)
            except Error as error:
                self._beside[location] = type(error)(*error.args)
        if isinstance(found := self._beside[location], Error):
            raise type(found)(*found.args)
        return found

    def digests(self, locations: Iterable[str]) -> list[str]:
        """Those of these files beside it. One that is missing matters only if it is read."""
        found = []
        for location in locations:
            try:
                found.append(self.beside(location).digest)
            except Error:
                found.append("missing")
        return found

    @property
    def size(self) -> int:
        """With the files beside it that have been opened."""
        return sum(x.size for x in (self.main, *self._beside.values()) if not isinstance(x, Error))

    def check_beside(self) -> None:
        """Raises the error of any file that was looked for and could not be had."""
        for location in self._beside:
            self.beside(location)

    def confirm(self) -> None:
        """Raises `ModelError` if a file no longer has the contents that it was opened with."""
        for contents in self.main, *self._beside.values():
            if not isinstance(contents, Error):
                contents.confirm()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_folder": None}


def _relative(location: str) -> str:
    parts = PurePosixPath(location.replace("\\", "/"))
    if parts.is_absolute() or ".." in parts.parts or not parts.parts or "\0" in location:
        raise _escapes(location)
    return str(parts)


def _nowhere(location: str) -> Path:
    raise ModelError(
        f"its weights are in {location!r}, and a model given in memory has no folder to "
        f"look in.\nFix: pass the model's path, or read it with onnx.load."
    )


def _find_beside(model: Path, location: str) -> Path:
    path = model.parent / location
    if not os.path.lexists(path):
        raise ModelError(
            f"its weights are in {location!r}, which is not in {str(model.parent)!r}.\n"
            f"Fix: put that file beside the model."
        )
    # In the hub's cache, the model and its data are both links into one folder of blobs.
    homes = model.parent.resolve(), model.resolve().parent
    if not any(Path(os.path.realpath(path)).is_relative_to(home) for home in homes):
        raise _escapes(location)
    return path


def _escapes(location: str) -> ModelError:
    return ModelError(
        f"its weights are in {location!r}, which is outside the model's folder.\n"
        f"Fix: keep external data as a plain file in that folder, and refer to it by name."
    )
