"""Fetches all that a model of any kind will ask for, so that it then loads with no network."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from trivet.api.loading import frontend
from trivet.frontends.checkpoints import Place, located, opened
from trivet.frontends.checkpoints.opening import main_file
from trivet.llm.embedding import networks
from trivet.llm.embedding.recipe import MODULES, Recipe
from trivet.llm.speech import voices

_TEXTS = ".json", ".txt", ".jinja"
_OLDER = "vocab.json", "vocab.txt", "merges.txt"
"""What a tokenizer.json has too."""
_TEMPLATES = "additional_chat_templates"


class Pulled(NamedTuple):
    path: Path | None
    """It names the same model on this machine."""
    size: int
    """Of the files of its weights."""


def pull(source: str) -> Pulled:
    """Nothing is compiled. The files are checked as far as they can be without that."""
    place = located(voices.address_of(source) if voices.is_voice_name(source) else source)
    root = networks.root_of(place)
    folders = _modules(root)
    holder = place if place.chosen or networks.export_in(place) else next(iter(folders), place)
    if (export := networks.export_in(holder)) is not None:
        graph = frontend(holder.address_of(export))
        graph.learn(None)
        graph.key()  # which fetches its external data
        graph.check_files()
        path, size = holder.path(export), graph.files.size
        if not folders and (original := Recipe.of_the_original(root)) is not None:
            folders = [original.place, *_modules(original.place)]
    else:
        checkpoint = opened(holder)
        path, size = holder.path(main_file(holder)), sum(x.size for x in checkpoint.weights.files)
        if checkpoint.place is None:
            return Pulled(path, size)
        path = path if place.chosen or path is None else path.parent
    for folder in place, root, place.within(_TEMPLATES), *folders:
        _fetch_texts(folder)
    return Pulled(path, size)


def _modules(place: Place) -> list[Place]:
    """A sentence-transformers model's folders. It fetches the weights of all but the first."""
    entries = place.json(MODULES)
    entries = entries if isinstance(entries, list) else []
    paths = [str(entry.get("path", "")) for entry in entries if isinstance(entry, dict)]
    for path in paths[1:]:
        place.within(path).path("model.safetensors")
    return [place.within(path) for path in paths]


def _fetch_texts(place: Place) -> None:
    needless = (".index.json", *(_OLDER if place.has("tokenizer.json") else ()))
    for file in place.files():
        if file.endswith(_TEXTS) and not file.endswith(needless):
            place.path(file)
