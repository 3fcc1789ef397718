"""The bytes that an audio file says it has. FFmpeg takes most cut files for shorter recordings."""

from __future__ import annotations

import re
from collections.abc import Callable

Reader = Callable[[int, int], bytes]
"""Up to so many bytes, from an offset."""

_UNKNOWN = 0x7F000000
"""A program that writes to a pipe declares at least this, or else 0."""
_OGG_HEADER, _OGG_PAGE = 27, 65_307
_XING = re.compile(rb"\xff.{12,37}?(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f].{4}(.{4})", re.DOTALL)
"""An MP3 file's first frame, if it has counts of the frames and of the bytes."""


def declared_size(read: Reader, size: int) -> int:
    """0 if it does not say."""
    header = read(0, 10)
    if header.startswith((b"RIFF", b"FORM")):
        declared = 8 + int.from_bytes(header[4:8], "little" if header[:4] == b"RIFF" else "big")
        return declared if declared < _UNKNOWN else 0
    if header.startswith(b"OggS"):
        start = max(size - _OGG_PAGE, 0)
        before, mark, rest = read(start, _OGG_PAGE).rpartition(b"OggS\0")
        if len(page := mark + rest) < _OGG_HEADER or not mark:
            return 0
        count = page[_OGG_HEADER - 1]
        return start + len(before) + _OGG_HEADER + count + sum(page[_OGG_HEADER:][:count])
    tag = sum(byte << 7 * n for n, byte in enumerate(reversed(header[6:])))
    found = _XING.match(read(len(header) + tag if header.startswith(b"ID3") else 0, 64))
    return int.from_bytes(found[1]) if found else 0
