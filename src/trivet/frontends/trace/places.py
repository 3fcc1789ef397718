"""Finds the line of the user's code that is being traced, for nodes and for errors."""

from __future__ import annotations

import functools
import linecache
import reprlib
import sys
from collections.abc import Callable
from pathlib import PurePath
from types import FrameType
from typing import ParamSpec, TypeVar

from trivet.errors import InputError, TraceError
from trivet.ir.builder import innermost
from trivet.ir.graph import InvalidNode, NeedsCall
from trivet.transforms.replay import Lacking

_P = ParamSpec("_P")
_T = TypeVar("_T")
_LIBRARIES = ("trivet", "numpy", "scipy", "opt_einsum", "copy", "functools", "contextlib")


def user_frame() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
    return frame


def _quoting(what: str, fix: str) -> str:
    frame = user_frame()
    file, number = frame.f_code.co_filename, frame.f_lineno
    line = linecache.getline(file, number, frame.f_globals).strip()
    quoted = f"\n    {line}" if line else ""
    return f"at {file}:{number}, {what}.{quoted}\nFix: {fix}"


def untraceable(what: str, fix: str) -> TraceError:
    """For code that NumPy would run, and that cannot be compiled."""
    return TraceError(_quoting(what, fix))


def invalid(what: str, fix: str = "change the operands, as NumPy would ask too.") -> InputError:
    """For code that is wrong for these shapes or dtypes."""
    return InputError(_quoting(what, fix))


def located(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """For a way in from the user's code: what it builds, or fails to, is put down to that line."""

    @functools.wraps(function)
    def entry(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        if (builder := innermost()) is None:
            raise escaped()
        frame, before = user_frame(), builder.origins
        builder.origins = (f"{PurePath(frame.f_code.co_filename).name}:{frame.f_lineno}",)
        try:
            return function(*args, **kwargs)
        except InvalidNode as error:
            raise invalid(str(error)) from None
        except NeedsCall as need:
            raise untraceable(str(need), "make that axis fixed, not free.") from None
        except Lacking as error:
            raise untraceable(error.what, error.fix) from None
        finally:
            builder.origins = before

    return entry


def checked(function: _T) -> _T:
    if not callable(function):
        what = f"{reprlib.repr(function)} is given as the function"
        raise invalid(what, "pass the function itself, before any operands or options.")
    return function


def escaped() -> TraceError:
    return untraceable(
        "a traced array is used outside the function, branch or loop that made it",
        "return it from there, and do not keep it in a variable that outlives the call.",
    )
