"""Tells which format a model's file has. Each front end is imported only for its own."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from trivet.frontends.files import ModelFiles
from trivet.frontends.tosa.levels import Level
from trivet.frontends.tosa.schema import IDENTIFIER

if TYPE_CHECKING:
    from trivet.ir.graph import Module
    from trivet.ir.sizes import Sizes
    from trivet.runtime.description import Description


class Format(Protocol):
    def module(self, sizes: Sizes) -> Module: ...

    def outline(self) -> tuple[list[str], Description]:
        """The files beside the model that it names, and what it says of itself."""


def is_tosa(files: ModelFiles) -> bool:
    """By its identifier, or else by its name, so that a damaged one is told what it lacks."""
    marked = files.main.size >= 8 and files.main.read(4, 4).tobytes() == IDENTIFIER
    return marked or files.suffix.lower() == ".tosa"


def parser_for(files: ModelFiles, level: Level) -> Format:
    return _Tosa(files, level) if is_tosa(files) else _Onnx(files)


class _Onnx:
    def __init__(self, files: ModelFiles) -> None:
        from trivet.frontends.onnx import OnnxSource

        self._source = OnnxSource(files, lean=True)

    def module(self, sizes: Sizes) -> Module:
        from trivet.frontends.onnx import import_model

        return import_model(self._source, sizes)

    def outline(self) -> tuple[list[str], Description]:
        from trivet.frontends.onnx.description import describe

        model = self._source.read()
        return self._source.locations(model), describe(model)


class _Tosa:
    def __init__(self, files: ModelFiles, level: Level) -> None:
        from trivet.frontends.tosa.source import checked

        self._validator, self._digest = checked(files, level), files.main.digest

    def module(self, sizes: Sizes) -> Module:
        from trivet.frontends.tosa.importer import import_graph

        return import_graph(self._validator, sizes, self._digest)

    def outline(self) -> tuple[list[str], Description]:
        from trivet.frontends.tosa.source import describe

        return [], describe(self._validator)
