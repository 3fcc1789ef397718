"""A program that asks espeak-ng's library for the phonemes of each clause of a text.

It runs in a process of its own, since the library has global state and some texts crash it. It
reads a voice's name and the text as JSON, and writes pairs of a clause and its phonemes.
"""

import ctypes
import ctypes.util
import json
import sys
from collections.abc import Iterator

NO_LIBRARY, NO_VOICE = 3, 4
"""Exit statuses."""
_NO_PLAYBACK, _DO_NOT_EXIT, _WIDE_CHARACTERS, _IPA = 2, 0x8000, 3, 2


def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libespeak-ng.so.1")
    except OSError:
        if (name := ctypes.util.find_library("espeak-ng")) is None:
            sys.exit(NO_LIBRARY)
        return ctypes.CDLL(name)


def _clauses(voice: str, text: str) -> Iterator[tuple[str, str]]:
    library = _library()
    if library.espeak_Initialize(_NO_PLAYBACK, 0, None, _DO_NOT_EXIT) <= 0:
        sys.exit(NO_LIBRARY)
    if library.espeak_SetVoiceByName(voice.encode()):
        sys.exit(NO_VOICE)
    library.espeak_TextToPhonemes.restype = ctypes.c_char_p
    characters, start = ctypes.create_unicode_buffer(text), 0
    cursor = ctypes.c_void_p(first := ctypes.addressof(characters))
    while cursor.value:
        phonemes = library.espeak_TextToPhonemes(ctypes.byref(cursor), _WIDE_CHARACTERS, _IPA)
        end = len(text)
        if cursor.value:  # it has read one character of the next clause
            end = (cursor.value - first) // ctypes.sizeof(ctypes.c_wchar) - 1
        yield text[start:end], (phonemes or b"").decode(errors="ignore")
        start = end


if __name__ == "__main__":
    print("\n" + json.dumps(list(_clauses(*json.load(sys.stdin)))), flush=True)
