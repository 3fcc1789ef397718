"""Parses an ONNX model, and reads its weights from wherever they lie."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx
from blake3 import blake3
from google.protobuf.message import DecodeError
from onnx import GraphProto, NodeProto, StringStringEntryProto, TensorProto

from trivet.frontends import contents
from trivet.frontends.contents import Unparsable
from trivet.frontends.files import Given, ModelFiles
from trivet.frontends.onnx import wire
from trivet.frontends.onnx.digest import digest
from trivet.ir.dtypes import Array

_LOOKALIKES = [
    (0, b"version https://git-lfs", "a Git LFS pointer", "run `git lfs pull` to get the model"),
    (0, b"\x1f\x8b", "compressed with gzip", "unpack it with gunzip"),
    (0, b"PK\x03\x04", "a zip archive, as PyTorch saves", "unpack it, or use torch.onnx.export"),
    (0, b"GGUF", "a GGUF checkpoint", "open it with trivet.LLM or `trivet chat`"),
    (0, b"<", "a web page", "download the raw file, and not the page about it"),
    (4, b"ORTM", "in ONNX Runtime's own .ort format", "use the .onnx file that it was made from"),
    (4, b"TFL3", "a TensorFlow Lite model", "convert it with tf2onnx"),
    (8, b'{"', "a safetensors checkpoint", "use trivet.LLM or Embedder, or an ONNX export"),
]


class OnnxSource:
    """A model while it is being imported.

    A `lean` one leaves large weights in the model's file, and gives them as external data at a
    location that is their hash. Only this object can read those.
    """

    def __init__(self, given: Given | ModelFiles, *, lean: bool = False) -> None:
        self._files = given if isinstance(given, ModelFiles) else ModelFiles(given)
        self.name, self._lean = self._files.name, lean
        self._model: onnx.ModelProto | None = None
        self._within: dict[str, wire.Span] = {}
        self._digest: str | None = None

    def read(self) -> onnx.ModelProto:
        """A lean model is parsed once, and must not be changed."""
        if self._model is not None:
            return self._model
        content = self._files.main.read(0, self._files.main.size).data
        kept, spans = wire.without_weights(content) if self._lean else (content, [])
        model = onnx.ModelProto()
        try:
            model.ParseFromString(kept)  # type: ignore[arg-type]
        except (DecodeError, ValueError):
            model.Clear()
        if not model.HasField("graph"):
            raise Unparsable(f"{self.name} is {_diagnosis(bytes(content[:64]))}.")
        for tensor, span in zip(model.graph.initializer, spans, strict=False):
            if span is not None and tensor.data_location != TensorProto.EXTERNAL:
                location = "\0" + blake3(content[slice(*span)]).hexdigest()
                self._within[location], tensor.data_location = span, TensorProto.EXTERNAL
                del tensor.external_data[:]
                tensor.external_data.add(key="location", value=location)
                tensor.external_data.add(key="length", value=str(span[1] - span[0]))
        self._model = model if self._lean else None
        return model

    def locations(self, model: onnx.ModelProto) -> list[str]:
        """The files beside it that the model names."""
        named = {entry.value for entry in location_entries(model)} - self._within.keys()
        return sorted(location for location in named if isinstance(location, str))

    def digest(self, model: onnx.ModelProto) -> str:
        """A hash of all that decides results: the model that `read` gave, and its data's files."""
        if self._digest is None:
            self._digest = "".join([digest(model), *self._files.digests(self.locations(model))])
        return self._digest

    def external(self, location: str, offset: int, length: int) -> Array:
        """Bytes of a file that lies beside the model."""
        if (span := self._within.get(location)) is not None:
            return self._files.main.read(span[0], span[1] - span[0])
        return self._files.beside(location).read(offset, length)

    def copy_external(self, location: str, destination: Path) -> None:
        with destination.open("wb") as copy:
            copy.writelines(contents.pieces(self._files.beside(location)))


def location_entries(model: onnx.ModelProto) -> Iterator[StringStringEntryProto]:
    """Each place where the model names a file of external data."""
    tensors = [*_tensors(model.graph)]
    for function in model.functions:
        tensors += _held(function.node, function.attribute_proto)
    for tensor in tensors:
        if tensor.data_location == TensorProto.EXTERNAL:
            yield from (entry for entry in tensor.external_data if entry.key == "location")


def _tensors(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    yield from _held(graph.node)


def _held(
    nodes: Sequence[NodeProto], defaults: Sequence[onnx.AttributeProto] = ()
) -> Iterator[TensorProto]:
    for attribute in *defaults, *(attribute for node in nodes for attribute in node.attribute):
        for field, value in attribute.ListFields():
            if field.name in ("t", "tensors"):
                yield from [value] if field.name == "t" else value
            elif field.name == "sparse_tensor":
                yield from (value.values, value.indices)
            elif field.name == "g":
                yield from _tensors(value)


def _diagnosis(start: bytes) -> str:
    if not start:
        return "empty.\nFix: download or export it again"
    for offset, magic, kind, fix in _LOOKALIKES:
        if start.startswith(magic, offset):
            return f"{kind}, and not an ONNX model.\nFix: {fix}"
    if start[0] == 0x08:  # the tag of the IR version, with which models begin
        return "an ONNX model that is cut short or damaged.\nFix: download or export it again"
    return "not an ONNX model.\nFix: pass a file that an ONNX exporter wrote, or a .tosa file"
