"""A model as the user gave it: a front end that the cache can name, and that can be pickled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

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


class Source:
    def __init__(self, given: Given, folder: Folder | None, level: str | None = None) -> None:
        self.level = level_named(DEFAULT_LEVEL if level is None else level)
        self.files = ModelFiles(given, folder)
        self._outline: Sequence[bytes] | None = None
        """Encoded: the files beside the model that it names, and its description."""
        self._use(folder)

    def _use(self, folder: Folder | None) -> None:
        self.folder = folder if edition.IMPORTED else None
        self._parsed: Format | None = None
        self.first_key = key_of(str(edition.IMPORTED), self.files.main.digest, self.level.name)
        """That of the model's own file, which is all that is known before it has been parsed."""
        self.outline_name = f"{self.first_key}.outline"

    def __call__(self, sizes: Sizes) -> Module:
        return self._parser().module(sizes)

    def key(self) -> str | None:
        """It stands for the model, its data and our source. None until the outline is known."""
        if self._outline is None and self.folder:
            self._outline = self.folder.read(self.outline_name)
        if self._outline is None:
            return None
        beside = self.files.digests(decode(self._outline[0]))
        return key_of(self.first_key, *beside) if beside else self.first_key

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
        """Lets go of all that can be read again, or that the folder can hold instead."""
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
        self._use(chosen_folder())
