"""Loads the models that the command line names, each with the class for its kind."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import trivet
from trivet.errors import InputError
from trivet.frontends.files import HUB
from trivet.llm.kinds import Kind, kind_of
from trivet.runtime.cache.folder import chosen_folder
from trivet.runtime.machine import machine_memory
from trivet.serve.catalogue import Catalogue, Served
from trivet.serve.generators import Generator, Local

Factory = Callable[[str, dict[str, Any]], Generator]
"""Makes a generator from a source and the keywords of `LLM`."""

_SUFFIXES = ".onnx", ".tosa", ".gguf", ".safetensors"
_LONGEST_NAME = 200


@dataclass(frozen=True)
class Options:
    """Each is for the models that take it. None leaves a model's own default."""

    threads: int | None = None
    isa: str | None = None
    memory_limit: int | None = None
    target: str | None = None
    level: str | None = None
    quantize: str | None = None
    context: int | None = None
    chat_template: str | None = None
    draft: str | None = None
    prefix_cache: bool | None = None
    cache_tokens: int | None = None
    cache_dtype: str | None = None
    chunk_size: int | None = None
    max_requests: int | None = None
    max_queue: int | None = None

    def of(self, kind: Kind) -> dict[str, Any]:
        given = {name: getattr(self, name) for name in ("threads", "isa", "memory_limit")}
        given |= {name: getattr(self, name) for name in _TAKEN[kind]}
        return {name: value for name, value in given.items() if value is not None}


_TAKEN: Mapping[Kind, Sequence[str]] = {
    "graph": ("target", "level"),
    "decoder": (
        *("quantize", "context", "chat_template", "draft", "prefix_cache"),
        *("cache_tokens", "cache_dtype", "chunk_size", "max_requests", "max_queue"),
    ),
    "embedder": ("target", "quantize"),
    "reranker": ("target", "quantize"),
    "transcriber": ("target", "quantize"),
    "voice": ("target",),
}
_CLASSES: Mapping[Kind, str] = {
    "embedder": "Embedder",
    "reranker": "Reranker",
    "transcriber": "Transcriber",
    "voice": "Speaker",
}


class Spec(NamedTuple):
    name: str
    source: str
    """A path is absolute, which is how it is known again in a message."""
    alias: str | None = None
    """The argument as it was typed, if it gave no name."""


def specs(arguments: Iterable[str]) -> list[Spec]:
    """From `[NAME=]MODEL`."""
    found: dict[str, Spec] = {}
    for spec in map(_spec, arguments):
        if spec.name in found:
            raise InputError(
                f"{found[spec.name].source} and {spec.source} are both named {spec.name!r}.\n"
                f"Fix: give each a name of its own, as NAME=MODEL."
            )
        found[spec.name] = spec
    return [*found.values()]


def local(source: str, keywords: dict[str, Any]) -> Generator:
    return Local(trivet.LLM(source, **keywords))


def load(models: Sequence[Spec], options: Options, generator: Factory = local) -> Catalogue:
    kinds = [kind_of(spec.source) for spec in models]
    with ExitStack() as undo:
        loaded = []
        for (name, source, _), kind in zip(models, kinds, strict=True):
            loaded.append(Served(name, kind, _model(source, kind, options.of(kind), generator)))
            undo.callback(loaded[-1].close)
        aliases = {spec.alias: spec.name for spec in models if spec.alias}
        catalogue = Catalogue(loaded, _private(models, options), aliases)
        undo.pop_all()
    return catalogue


def _model(source: str, kind: Kind, keywords: dict[str, Any], generator: Factory) -> Any:
    if kind == "decoder":
        return generator(source, keywords)
    if kind == "graph":  # a few bytes of input may ask for any amount of memory
        keywords.setdefault("memory_limit", machine_memory() // 2)
        return trivet.load(source, **keywords)
    return getattr(trivet, _CLASSES[kind])(source, **keywords)


def _spec(argument: str) -> Spec:
    name, equals, source = argument.partition("=")
    if not equals or os.path.lexists(argument) or argument.startswith(HUB):
        name, equals, source = "", "", argument
    if source and os.path.lexists(path := os.path.expanduser(source)):  # noqa: PTH111
        source = os.path.abspath(path)  # noqa: PTH100 (a link keeps its name and its neighbours)
    name = name if equals else _default_name(source)
    if not (source and name and name.isprintable() and len(name) <= _LONGEST_NAME):
        raise InputError(
            f"{argument!r} is not a model with a name.\n"
            f"Fix: give MODEL or NAME=MODEL, with a name of 1 to {_LONGEST_NAME} characters."
        )
    return Spec(name, source, None if equals else argument)


def _default_name(source: str) -> str:
    path = PurePosixPath(source)
    if path.suffix.lower() in _SUFFIXES:
        return path.stem
    return path.name if path.is_absolute() else source.removeprefix(HUB)


def _private(models: Sequence[Spec], options: Options) -> set[str]:
    files = [spec.source for spec in models] + [options.chat_template, options.draft]
    paths = [Path(file) for file in files if file and os.path.lexists(file)]
    folders = [*paths, *(path.absolute().parent for path in paths), Path(trivet.__file__).parent]
    folders += map(Path, (sys.prefix, tempfile.gettempdir(), os.path.expanduser("~")))  # noqa: PTH111
    if cache := chosen_folder():
        folders.append(cache.path)
    return {str(form) for folder in folders for form in (folder.absolute(), folder.resolve())}
