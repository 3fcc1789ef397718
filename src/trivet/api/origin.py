"""What the disk cache asks of a front end whose code it is to keep."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from trivet.runtime.cache import edition
from trivet.runtime.cache.folder import Folder, key_of

if TYPE_CHECKING:
    from trivet.ir.graph import Module
    from trivet.ir.sizes import Sizes


class Origin(ABC):
    """A front end that builds its graph from files, and can say which without building it."""

    def _use(self, folder: Folder | None, *identity: str) -> None:
        self.folder = folder if edition.IMPORTED else None
        self.first_key = key_of(str(edition.IMPORTED), *identity)
        """That of all that is known before anything has been parsed."""

    @abstractmethod
    def __call__(self, sizes: Sizes) -> Module: ...

    @abstractmethod
    def confirm(self) -> None:
        """Raises `ModelError` if a file no longer has the contents that the key stands for."""

    def key(self) -> str | None:
        """It stands for the model, its data and our source. It may be None before `learn`."""
        return self.first_key

    def learn(self, folder: Folder | None) -> None:  # noqa: B027
        """Parses what it must, and leaves in the folder what spares the next start from that."""

    def check_files(self) -> None:  # noqa: B027
        """Raises the error of any file that the key counts as missing."""

    def release(self, folder: Folder | None = None) -> None:  # noqa: B027
        """Lets go of all that can be read again, or that the folder can hold instead."""
