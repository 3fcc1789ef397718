"""The differences between adapters that change how a shader is written."""

from typing import NamedTuple


class Dialect(NamedTuple):
    """As it stands, what any adapter takes. The text is then standard WGSL, unless it uses f64."""

    bindings: int = 8
    """The storage buffers of one shader."""
    doubles: bool = False
    """Whether f64 is there to help f32."""
    fuses: bool = True
    """Whether `fma` rounds once."""
    divides: bool = True
    """Whether `/` and `sqrt` round correctly."""
    iterations: int | None = None
    """How many turns the loops of one lane get in all, before the driver silently ends them."""
    padding: int = 1
    """A workgroup is filled to a multiple of this, by lanes that touch no memory but do loop."""
