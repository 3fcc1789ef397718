"""Finds the line of the user's code that is being traced, for nodes and for errors."""

from __future__ import annotations

import dis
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


def passes_keyword(name: str) -> bool:
    """Whether the user's code is in the middle of a call that gives an argument by this name."""
    frame = user_frame()
    code = frame.f_code
    done = [step for step in dis.get_instructions(code) if step.offset <= frame.f_lasti]
    before, call = [step for step in done if step.opname not in ("PRECALL", "EXTENDED_ARG")][-2:]
    # The names are a constant, which each Python gives to the call in its own way.
    names = call if call.opname == "KW_NAMES" else before
    named = names.opname == "KW_NAMES" or call.opname == "CALL_KW"
    return named and name in code.co_consts[names.arg or 0]


def updates_a_local() -> bool:
    """Whether the user's code is in the middle of `a += b`, for a name that ends with its call."""
    frame = user_frame()
    code, steps = frame.f_code, dis.get_instructions(frame.f_code)
    ahead = (s for s in steps if s.offset >= frame.f_lasti and s.opname != "EXTENDED_ARG")
    if next(ahead).opname != "BINARY_OP":
        return False
    store = next(ahead)
    name = store.argval[0] if isinstance(store.argval, tuple) else store.argval
    if store.opname == "STORE_DEREF":
        return name in code.co_cellvars
    # From Python 3.14 a parameter may borrow the caller's reference, so no count shows the two.
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    borrowed = sys.version_info >= (3, 14) and name in parameters
    return store.opname.startswith("STORE_FAST") and not borrowed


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
