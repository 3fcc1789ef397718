"""Where a checkpoint's files are: in a folder, or on the hub, from which each comes when needed."""

from __future__ import annotations

import copy
import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from trivet.errors import Error, ModelError
from trivet.frontends.contents import File, check_plain, reading
from trivet.frontends.files import HUB
from trivet.frontends.hub import Snapshot
from trivet.runtime.cache.folder import chosen_folder

_REPO = r"(?P<repo>\w[\w.-]*/\w[\w.-]*)"
_ADDRESS = re.compile(rf"{HUB}{_REPO}(?:@(?P<revision>[^/]+))?(?:/(?P<inner>.*))?")
_NAME = re.compile(rf"{_REPO}(?:@(?P<revision>.+))?(?P<inner>)")
_FILES = ".gguf", ".safetensors", ".onnx"
_POINTER = b"version https://git-lfs"


class Place(ABC):
    """Files are named from it, with slashes."""

    name: str
    """For messages."""
    chosen: str | None = None
    """The file in it that the user named, if they named one."""
    on_hub = False

    @abstractmethod
    def files(self) -> list[str]:
        """Those that lie directly in it."""

    @abstractmethod
    def name_of(self, file: str) -> str: ...

    @abstractmethod
    def address_of(self, file: str) -> str:
        """As `trivet.load` takes it."""

    @abstractmethod
    def above(self) -> Place:
        """The folder that holds it. At the top, that is itself."""

    @abstractmethod
    def _below(self, folder: str) -> Place: ...

    @abstractmethod
    def _has(self, file: str) -> bool: ...

    @abstractmethod
    def _fetch(self, file: str) -> Path: ...

    def has(self, file: str) -> bool:
        """Names come from a checkpoint's own files too, which may not reach outside it."""
        parts = PurePosixPath(file.replace("\\", "/"))
        if parts.is_absolute() or ".." in parts.parts or not file.isprintable():
            raise ModelError(
                f"{self.name} names the file {file!r}, which is outside its folder.\n"
                f"Fix: keep the file in that folder, and refer to it by name."
            )
        return self._has(str(PurePosixPath(file)))

    def within(self, folder: str) -> Place:
        """One that is not there has no files."""
        self.has(folder)
        return self._below(folder)

    def lack(self, what: str, fix: str) -> Error:
        return ModelError(f"{self.name} has no {what}.\nFix: {fix}.")

    def path(self, file: str) -> Path | None:
        if not self.has(file):
            return None
        path, name = self._fetch(str(PurePosixPath(file))), self.name_of(file)
        with reading(name):
            check_plain(name, path, path.stat().st_mode)
            with path.open("rb") as stream:
                start = stream.read(len(_POINTER))
        if start == _POINTER:
            raise ModelError(
                f"{name} is a git-lfs pointer, and not the file itself.\n"
                f"Fix: run `git lfs pull` in its folder, or load the model by its hub name."
            )
        return path

    def check_shards(self, shards: Sequence[str]) -> None:
        if missing := [shard for shard in shards if not self.has(shard)]:
            what = f"shard {', '.join(map(repr, missing[:10]))}"
            raise self.lack(what, f"download what is missing, of the weights' {len(shards)} files")

    def contents(self, file: str) -> File:
        if (path := self.path(file)) is None:
            raise self.lack(f"file {file!r}", "download it again")
        return File(path, chosen_folder())

    def text(self, file: str) -> str | None:
        if (path := self.path(file)) is None:
            return None
        with reading(self.name_of(file)):
            try:
                return path.read_text("utf-8-sig")
            except UnicodeDecodeError:
                raise ModelError(
                    f"{self.name_of(file)} is not UTF-8 text.\nFix: save it as UTF-8."
                ) from None

    def json(self, file: str) -> Any:
        if (text := self.text(file)) is None:
            return None
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ModelError(
                f"{self.name_of(file)} is not JSON: {error}.\nFix: correct it, or get it again."
            ) from None

    def record(self, file: str) -> dict[str, Any] | None:
        """JSON that must be an object."""
        if not self.has(file):
            return None
        if not isinstance(found := self.json(file), dict):
            raise ModelError(
                f"{self.name_of(file)} is not a JSON object.\nFix: correct it, or get it again."
            )
        return found


class _Local(Place):
    def __init__(self, name: str, path: Path) -> None:
        self.name, self._given = repr(name), path
        if not path.is_dir():
            self.chosen, self._given = path.name, path.parent
        self._folder = self._given.absolute()

    def files(self) -> list[str]:
        with reading(self.name):
            paths = self._folder.iterdir() if self._folder.is_dir() else ()
            return sorted(path.name for path in paths if not path.is_dir())

    def name_of(self, file: str) -> str:
        return repr(str(self._given / file))

    def address_of(self, file: str) -> str:
        return str(self._folder / file)

    def above(self) -> Place:
        return self._at(Path(os.path.normpath(self._folder / "..")))

    def _below(self, folder: str) -> Place:
        return self._at(self._given / folder)

    def _at(self, folder: Path) -> Place:
        other = copy.copy(self)
        other.name, other.chosen = repr(str(folder)), None
        other._given, other._folder = folder, folder.absolute()
        return other

    def _has(self, file: str) -> bool:
        return os.path.lexists(self._folder / file)

    def _fetch(self, file: str) -> Path:
        return self._folder / file


class _Remote(Place):
    on_hub = True

    def __init__(self, name: str, snapshot: Snapshot, inner: str) -> None:
        self.name, self._snapshot, self._folder = repr(name), snapshot, PurePosixPath(inner)
        if inner in snapshot.files:
            self.chosen, self._folder = self._folder.name, self._folder.parent
        elif inner and not any(file.startswith(f"{inner}/") for file in snapshot.files):
            models = ", ".join([file for file in snapshot.files if file.endswith(_FILES)][:20])
            raise snapshot.lack(repr(inner), f"name one of its files: {models or 'it has none'}")

    def files(self) -> list[str]:
        paths = map(PurePosixPath, self._snapshot.files)
        return [path.name for path in paths if path.parent == self._folder]

    def name_of(self, file: str) -> str:
        return f"{str(self._folder / file)!r} of {self._snapshot.repo!r}"

    def lack(self, what: str, fix: str) -> Error:
        return self._snapshot.lack(what, fix)

    def address_of(self, file: str) -> str:
        return self._snapshot.address_of(str(self._folder / file))

    def above(self) -> Place:
        return self._at(self._folder.parent)

    def _below(self, folder: str) -> Place:
        return self._at(self._folder / folder)

    def _at(self, folder: PurePosixPath) -> Place:
        other = copy.copy(self)
        other.name = repr(str(self._snapshot.repo / folder))
        other.chosen, other._folder = None, folder
        return other

    def _has(self, file: str) -> bool:
        return str(self._folder / file) in self._snapshot.files

    def _fetch(self, file: str) -> Path:
        return self._snapshot.fetch(str(self._folder / file))


def located(source: str | os.PathLike[str]) -> Place:
    """A path if there is such a one, or else `owner/repo[@revision]`, or an hf:// address."""
    if not isinstance(source, str | os.PathLike):
        raise ModelError(
            f"a checkpoint cannot be read from a {type(source).__name__}.\n"
            f"Fix: pass a hub name, a folder, or a .gguf or .safetensors file."
        )
    name = os.fsdecode(source)
    if os.path.lexists(path := os.path.expanduser(name)):  # noqa: PTH111 (Path's may raise)
        with reading(repr(name)):
            return _Local(name, Path(path))
    parts = _ADDRESS.fullmatch(name)
    if isinstance(source, str) and not name.endswith(_FILES):
        parts = parts or _NAME.fullmatch(name)
    if parts is None:
        raise ModelError(
            f"there is no file or folder {name!r}, and it is not a hub name.\nFix: check the path. "
            f"For the hub, write owner/repo[@revision], or hf://owner/repo[@revision]/file."
        )
    snapshot = Snapshot(parts["repo"], parts["revision"] and unquote(parts["revision"]))
    return _Remote(name, snapshot, (parts["inner"] or "").strip("/"))
