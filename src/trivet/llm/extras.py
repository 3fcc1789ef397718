"""Says what to install, when a library of the `llm` extra is missing."""

from collections.abc import Iterator
from contextlib import contextmanager

from trivet.errors import ResourceError


@contextmanager
def from_the_extra(purpose: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ResourceError(
            f"{purpose} needs a package that cannot be imported ({error}).\n"
            f"Fix: pip install 'trivet[llm]'."
        ) from None
