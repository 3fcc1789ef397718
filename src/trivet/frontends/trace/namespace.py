"""The array API's namespace for traced arrays. It is NumPy's, but what it makes is traced."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from trivet.frontends.trace import dispatch
from trivet.frontends.trace.array import TracedArray, settled
from trivet.frontends.trace.operands import traced
from trivet.frontends.trace.places import located
from trivet.ir.builder import innermost


class Namespace(ModuleType):
    """Outside a traced function, it is just the module that it stands for."""

    def __init__(self, module: ModuleType, **own: Any) -> None:
        super().__init__(module.__name__.replace("numpy", __name__), __doc__)
        vars(self).update(own, _module=module)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and not name.startswith("__array_"):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        item = getattr(self._module, name)
        setattr(
            self, name, _tracing(item) if callable(item) and item in dispatch.FUNCTIONS else item
        )
        return getattr(self, name)

    def __dir__(self) -> list[str]:
        return dir(self._module)


def _tracing(plain: Callable[..., Any], tracing: Callable[..., Any] | None = None) -> Any:
    """A function that gives a traced array, though it may have no traced argument."""

    def by_table(*args: Any, **kwargs: Any) -> Any:
        return settled(dispatch.call_function(plain, args, kwargs), (args, [*kwargs.values()]))

    inside = located(tracing or by_table)

    @functools.wraps(plain)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (plain if innermost() is None else inside)(*args, **kwargs)

    return call


def _from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Any:
    given = x if isinstance(x, TracedArray) else traced(np.from_dlpack(x))
    return np.asarray(given, device=device, copy=copy, like=given)


NAMESPACE = Namespace(
    np,
    linalg=Namespace(np.linalg),
    fft=Namespace(np.fft),
    from_dlpack=_tracing(np.from_dlpack, _from_dlpack),
    finfo=lambda type: np.finfo(type.dtype if isinstance(type, TracedArray) else type),
    iinfo=lambda type: np.iinfo(type.dtype if isinstance(type, TracedArray) else type),
)
