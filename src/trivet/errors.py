"""The errors that trivet raises. A message says where, what was found, and the fix."""

import sys
import warnings
from collections.abc import Iterable


class Error(Exception):
    """The base of every error that trivet raises on purpose."""

    def __reduce__(self) -> tuple[object, ...]:
        """By its arguments and attributes, whatever its class's constructor takes."""
        return _restored, (type(self), self.args), self.__dict__


class ModelError(Error):
    """The model is damaged or breaks its specification."""


class UnsupportedError(Error):
    """The model is valid and trivet cannot run it."""


class TraceError(UnsupportedError):
    """A traced function does what cannot be compiled. The message quotes its line."""


class InputError(Error):
    """This call's inputs are wrong: name, dtype, shape or value."""


class ResourceError(Error):
    """A memory, size or time limit would be passed, or the device is missing."""


def _restored(kind: type[Error], arguments: tuple[object, ...]) -> Error:
    return kind.__new__(kind, *arguments)


class UnpredictableWarning(UserWarning):
    """The model's specification does not say what its result is, for these constants."""

    @classmethod
    def about(cls, advisory: str) -> "UnpredictableWarning":
        return cls(f"the result is unpredictable. {advisory}")


def warn_of(advisories: Iterable[str]) -> None:
    """Points at the nearest line outside trivet, by whichever way the call came in."""
    frame, level = sys._getframe(), 1
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("trivet."):
        frame, level = frame.f_back, level + 1
    for advisory in advisories:
        warnings.warn(UnpredictableWarning.about(advisory), stacklevel=level)
