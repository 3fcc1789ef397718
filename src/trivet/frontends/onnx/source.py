"""Where a model's bytes come from: memory, a file or the hub, with its external data."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

import numpy as np
import onnx
from blake3 import blake3
from google.protobuf.message import DecodeError

from trivet.errors import ModelError
from trivet.frontends import hub
from trivet.frontends.onnx.description import Description, describe
from trivet.frontends.onnx.digest import digest
from trivet.ir.dtypes import Array

_PIECE = 1 << 20
_LOOKALIKES = [
    (0, b"version https://git-lfs", "a Git LFS pointer", "run `git lfs pull` to get the model"),
    (0, b"\x1f\x8b", "compressed with gzip", "unpack it with gunzip"),
    (0, b"PK\x03\x04", "a zip archive, as PyTorch saves", "unpack it, or use torch.onnx.export"),
    (0, b"GGUF", "a GGUF checkpoint", "use an ONNX export of the model"),
    (0, b"<", "a web page", "download the raw file, and not the page about it"),
    (4, b"ORTM", "in ONNX Runtime's own .ort format", "use the .onnx file that it was made from"),
    (4, b"TFL3", "a TensorFlow Lite model", "convert it with tf2onnx"),
    (8, b'{"', "a safetensors checkpoint", "use an ONNX export of the model"),
]


class Unreadable(ModelError):
    """The model's file cannot be opened."""


class Unparsable(ModelError):
    """The bytes are not those of an ONNX model."""


class OnnxSource:
    """A model that can be read again, as a call with unusual shapes needs.

    Files stay open, so the model outlives their being moved, replaced or deleted.
    """

    def __init__(self, given: str | os.PathLike[str] | bytes | onnx.ModelProto) -> None:
        self._data: bytes | onnx.ModelProto | _File
        self._locate: Callable[[str], Path] | None = None
        self._external: dict[str, _File] = {}
        self._digest: str | None = None
        self._description: Description | None = None
        self.name = "the model"
        if isinstance(given, onnx.ModelProto):
            self._data = onnx.ModelProto()
            self._data.CopyFrom(given)
        elif isinstance(given, bytes | bytearray | memoryview):
            self._data = bytes(given)
        elif isinstance(given, str) and given.startswith(hub.SCHEME):
            file = hub.HubFile.parse(given)
            self.name, self._data, self._locate = repr(given), _File(file.fetch()), file.fetch
        elif isinstance(given, str | os.PathLike):
            path = Path(os.path.expanduser(given))  # noqa: PTH111 (Path's raises for no such user)
            self.name, self._data = repr(str(given)), _File(path)
            self._locate = _Folder(path.absolute()).find
        else:
            raise ModelError(
                f"a model cannot be read from a {type(given).__name__}.\n"
                f"Fix: pass a path, an hf:// address, bytes or an onnx.ModelProto."
            )

    def read(self) -> onnx.ModelProto:
        data = self._data
        if isinstance(data, onnx.ModelProto):
            model, start = data, b"proto"
        else:
            content = data if isinstance(data, bytes) else data.read(0, data.size).data
            model, start = onnx.ModelProto(), bytes(content[:64])
            try:
                model.ParseFromString(content)  # type: ignore[arg-type]
            except (DecodeError, ValueError):
                model.Clear()
        if not model.HasField("graph"):
            raise Unparsable(f"{self.name} is {_diagnosis(start)}.")
        self._description = self._description or describe(model)
        return model

    def description(self) -> Description:
        """Costs nothing once the model has been read."""
        return self._description or describe(self.read())

    def digest(self, model: onnx.ModelProto) -> str:
        """A hash of all that decides results: the model that `read` gave, and its data's files."""
        if self._digest is None:
            files = [file.digest() for _, file in sorted(self._external.items())]
            self._digest = "".join([digest(model), *files])
        return self._digest

    def external(self, location: str, offset: int, length: int) -> Array:
        """Bytes of a file that lies beside the model."""
        return self._beside(location).read(offset, length)

    def copy_external(self, location: str, destination: Path) -> None:
        with destination.open("wb") as copy:
            copy.writelines(self._beside(location).pieces())

    def _beside(self, location: str) -> _File:
        parts = PurePosixPath(location.replace("\\", "/"))
        if parts.is_absolute() or ".." in parts.parts or not parts.parts or "\0" in location:
            raise _escapes(location)
        if self._locate is None:
            raise ModelError(
                f"its weights are in {location!r}, and a model given in memory has no folder to "
                f"look in.\nFix: pass the model's path, or read it with onnx.load."
            )
        if location not in self._external:
            self._external[location] = _File(self._locate(str(parts)))
        return self._external[location]


class _Folder:
    def __init__(self, model: Path) -> None:
        self._model = model

    def find(self, location: str) -> Path:
        path = self._model.parent / location
        if not os.path.lexists(path):
            raise ModelError(
                f"its weights are in {location!r}, which is not in {str(self._model.parent)!r}.\n"
                f"Fix: put that file beside the model."
            )
        # In the hub's cache, the model and its data are both links into one folder of blobs.
        homes = self._model.parent.resolve(), self._model.resolve().parent
        if not any(Path(os.path.realpath(path)).is_relative_to(home) for home in homes):
            raise _escapes(location)
        return path


class _File:
    def __init__(self, path: Path) -> None:
        self._name = repr(str(path))
        if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
            models = sorted(str(model.relative_to(path)) for model in path.glob("**/*.onnx"))
            fix = f"pass one of its models: {', '.join(models[:10])}" if models else "pass a model"
            raise ModelError(f"{self._name} is a folder.\nFix: {fix}.")
        try:
            self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            raise Unreadable(
                f"{self._name} cannot be read: {reason}.\nFix: check the path."
            ) from None
        weakref.finalize(self, os.close, self._descriptor)
        if not path.is_file():
            raise ModelError(f"{self._name} is not a plain file.\nFix: pass its bytes instead.")
        self._stamp = self._status()
        self.size = self._stamp[0]

    def read(self, offset: int, length: int) -> Array:
        if offset + length > self.size:
            raise ModelError(
                f"{self._name} has {self.size:,} bytes, but must have at least {offset + length:,}."
                f"\nFix: download or copy it again, since it was cut short."
            )
        content, done = np.empty(length, np.uint8), 0
        while done < length and (
            got := os.preadv(self._descriptor, [content[done:].data], offset + done)
        ):
            done += got
        if done < length or self._status() != self._stamp:
            raise ModelError(
                f"{self._name} changed after it was opened.\nFix: load the model again."
            )
        return content

    def pieces(self) -> Iterator[memoryview]:
        for offset in range(0, self.size, _PIECE):
            yield self.read(offset, min(_PIECE, self.size - offset)).data

    def digest(self) -> str:
        hasher = blake3()
        for piece in self.pieces():
            hasher.update(piece)
        return hasher.hexdigest()

    def _status(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns


def _escapes(location: str) -> ModelError:
    return ModelError(
        f"its weights are in {location!r}, which is outside the model's folder.\n"
        f"Fix: keep external data as a plain file in that folder, and refer to it by name."
    )


def _diagnosis(start: bytes) -> str:
    if not start:
        return "empty.\nFix: download or export it again"
    for offset, magic, kind, fix in _LOOKALIKES:
        if start.startswith(magic, offset):
            return f"{kind}, and not an ONNX model.\nFix: {fix}"
    if start[0] == 0x08:  # the tag of the IR version, with which models begin
        return "an ONNX model that is cut short or damaged.\nFix: download or export it again"
    return "not an ONNX model.\nFix: pass a file that an ONNX exporter wrote"
