"""A model as the user gave it: a front end that the cache can name, and that can be pickled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from trivet.api.origin import Origin
from trivet.frontends.contents import Held
from trivet.frontends.files import Given, ModelFiles
from trivet.frontends.tosa.levels import DEFAULT_LEVEL, level_named
from trivet.runtime.cache import edition
from trivet.runtime.cache.decoding import decode
from trivet.runtime.cache.digests import LARGE
from trivet.runtime.cache.folder import Folder, chosen_folder, key_of

if TYPE_CHECKING:
    from trivet.frontends.formats import Format
    from trivet.ir.graph import Module
    from trivet.ir.sizes import Sizes
    from trivet.runtime.description import Description


class Source(Origin):
    def __init__(self, given: Given, folder: Folder | None, level: str | None = None) -> None:
        self.level = level_named(DEFAULT_LEVEL if level is None else level)
        self.files = ModelFiles(given, folder)
        self._outline: Sequence[bytes] | None = None
        """Encoded: the files beside the model that it names, and its description."""
        self._start(folder)

    def _start(self, folder: Folder | None) -> None:
        self._use(folder, self.files.main.digest, self.level.name)
        self._parsed: Format | None = None
        self._outline_name = f"{self.first_key}.outline"

    def __call__(self, sizes: Sizes) -> Module:
        return self._parser().module(sizes)

    def key(self) -> str | None:
        if self._outline is None and self.folder:
            self._outline = self.folder.read(self._outline_name)
        if self._outline is None:
            return None
        beside = self.files.digests(decode(self._outline[0]))
        return key_of(self.first_key, *beside) if beside else self.first_key

    def learn(self, folder: Folder | None) -> None:
        outline = self.outline()
        if folder is not None and folder.read(self._outline_name) is None:
            from trivet.api import shelving
            from trivet.runtime.cache import upkeep

            self.files.main.confirm()
            shelving.write(folder, self._outline_name, outline)
            upkeep.trim(folder)

    def confirm(self) -> None:
        self.files.confirm()

    def check_files(self) -> None:
        self.files.check_beside()

    def outline(self) -> Sequence[bytes]:
        if self._outline is None:
            from trivet.runtime.cache.encoding import encode

            self._outline = tuple(map(encode, self._parser().outline()))
        return self._outline

    @property
    def is_tosa(self) -> bool:
        from trivet.frontends.formats import is_tosa

        return is_tosa(self.files)

    @property
    def description(self) -> Description:
        description: Description = decode(self.outline()[1])
        return description

    def release(self, folder: Folder | None = None) -> None:
        self._parsed = None
        if folder is not None and isinstance(main := self.files.main, Held) and main.size >= LARGE:
            from trivet.api.stowing import stowed

            self.files.main = stowed(main, folder, self.first_key)

    def _parser(self) -> Format:
        from trivet.frontends.formats import parser_for

        self._parsed = parsed = self._parsed or parser_for(self.files, self.level)
        return parsed

    def __getstate__(self) -> tuple[Any, ...]:
        return self.files, self.level, self._outline, edition.IMPORTED

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.files, self.level, outline, made_by = state
        self._outline = outline if made_by == edition.IMPORTED else None
        self._start(chosen_folder())
