"""How a model is to be compiled and run, from arguments and then from the environment."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from trivet.errors import InputError, ResourceError
from trivet.runtime.machine import checked_count, default_isa, default_threads
from trivet.runtime.table import MOST_THREADS

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from trivet.kernel import Provider
    from trivet.plan.plan import Layout

DEVICES = ("cuda", "webgpu", "interpreter")
"""The targets that run kernels of many lanes."""
TARGETS = ("cpu", "reference", *DEVICES)


@dataclass(frozen=True)
class Settings:
    target: str = "cpu"
    isa: str | None = None
    threads: int = 1
    memory_limit: int | None = None
    compile: bool = True
    instrument: Callable[[Layout], Layout] | None = None
    """Changes the steps before code is made for them. Such code is never cached."""
    threads_given: bool = True
    providers: tuple[Provider, ...] = ()
    """The user's own. No hash covers what they will build, so such code is never cached."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process has defaults of its own: it may be allowed fewer cores."""
        threads = self.threads if self.threads_given else None
        choices = self.target, self.isa, threads, self.memory_limit, self.compile, self.providers
        return settings, choices


def settings(
    target: str,
    isa: str | None,
    threads: int | None,
    memory_limit: int | None,
    compile: bool = True,
    providers: Sequence[Provider] = (),
) -> Settings:
    if target not in TARGETS:
        raise ResourceError(
            f"there is no target called {target!r}.\nFix: use one of {', '.join(TARGETS)}."
        )
    if given := threads is not None:
        threads = checked_count("threads", threads, MOST_THREADS)
    limit = None if memory_limit is None else checked_count("memory_limit", memory_limit, 2**63)
    isa, threads = isa or default_isa(), threads or default_threads()
    own = () if providers == () else _providers(providers)
    return Settings(target, isa, threads, limit, bool(compile), threads_given=given, providers=own)


def _providers(given: object) -> tuple[Provider, ...]:
    from trivet.kernel import Provider

    if not isinstance(given, list | tuple) or not all(isinstance(x, Provider) for x in given):
        raise InputError(f"providers is {given!r}.\nFix: pass a list of kernel.Provider.")
    return tuple(given)
