"""Finds a Piper voice, and reads the config that lies beside its ONNX file."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trivet.errors import ModelError, UnsupportedError
from trivet.frontends.files import HUB
from trivet.frontends.hub import HubFile
from trivet.llm.speech import phonemes

_COLLECTION = "rhasspy/piper-voices"
_NAME = re.compile(
    r"(?:(?P<repo>[\w.-]+/[\w.-]+(?:@[\w.-]+)?)[/:])?"
    r"(?P<voice>(?P<locale>(?P<language>[a-z]+)_[A-Z]+)-(?P<name>\w+)-(?P<quality>\w+))"
)
_PAUSE, _START, _END = "_", "^", "$"


def is_voice_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def address_of(source: str | os.PathLike[str]) -> str:
    """The ONNX file that a voice's name, a folder or a file stands for."""
    if not isinstance(source, str | os.PathLike):
        raise ModelError(
            f"a voice cannot be read from a {type(source).__name__}.\n"
            f"Fix: pass the path of its .onnx file, or a name such as en_US-ljspeech-medium."
        )
    given = os.path.expanduser(source)  # noqa: PTH111 (Path's raises for no such user)
    if os.path.isdir(given):  # noqa: PTH112 (and for a name that is too long)
        if len(files := list(Path(given).glob("*.onnx"))) == 1:
            return str(files[0])
        raise ModelError(f"{given!r} has {len(files)} .onnx files.\nFix: pass one voice's file.")
    if given.startswith(HUB) or os.path.lexists(given) or given.endswith(".onnx"):
        return given
    if (found := _NAME.fullmatch(given)) is None:
        raise ModelError(
            f"{given!r} is neither a file nor the name of a voice.\nFix: pass the path of a Piper "
            f"voice's .onnx file, or a name such as {_COLLECTION}/en_US-ljspeech-medium."
        )
    folder = "/".join(found.group("language", "locale", "name", "quality"))
    return f"{HUB}{found['repo'] or _COLLECTION}/{folder}/{found['voice']}.onnx"


@dataclass(frozen=True)
class Voice:
    rate: int
    language: str | None
    """As espeak-ng calls it. None for a voice that reads letters."""
    symbols: Mapping[str, list[int]]
    clusters: tuple[str, ...]
    """Runs of phonemes that are one symbol, the longest first."""
    scales: tuple[float, float, float]
    """Of the noise in the sound, of the phonemes' lengths, and of the noise in those."""
    count: int
    names: Mapping[str, int]
    usual: int
    """The speaker, of `count`, that speaks when none is chosen."""

    def sentences(self, text: str) -> Iterator[list[int]]:
        """The model's input for each. What has no symbol is left out, as Piper leaves it."""
        language, pause = self.language, self.symbols[_PAUSE]
        symbol = re.compile("|".join([*map(re.escape, self.clusters), "."]))
        for sentence in phonemes.pronounced(text, language) if language else phonemes.spelled(text):
            if known := [x for x in symbol.findall(sentence) if x in self.symbols]:
                ids = (n for x in (_START, *known) for n in (*self.symbols[x], *pause))
                yield [*ids, *self.symbols[_END]]


def voice_beside(address: str) -> Voice:
    name = f"{address}.json"
    try:
        path = HubFile.parse(name).fetch() if name.startswith(HUB) else Path(name)
        return _parsed(json.loads(path.read_bytes()), name)
    except OSError as error:
        problem = f"cannot be read: {error.strerror}"
    except KeyError as error:
        problem = f"lacks {error}"
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        problem = f"is damaged: {error}"
    raise ModelError(
        f"the voice's config {name!r} {problem}.\n"
        f"Fix: put the .onnx.json file that came with the voice beside it."
    )


def _parsed(config: Any, name: str) -> Voice:
    if (kind := config.get("phoneme_type", "espeak")) not in ("espeak", "text"):
        raise UnsupportedError(
            f"{name!r} has phonemes of type {kind!r}.\n"
            f"Fix: use a voice whose phoneme_type is 'espeak' or 'text'."
        )
    language = config["espeak"]["voice"] if kind == "espeak" else None
    if kind == "espeak" and not re.fullmatch(r"[\w-]{1,30}(/[\w-]{1,30})?", str(language)):
        raise ValueError(f"{language!r} is not the name of a language")
    symbols = {x: list(map(int, ids)) for x, ids in config["phoneme_id_map"].items()}
    for needed in {_PAUSE, _START, _END} - symbols.keys():
        raise KeyError(needed)
    if (rate := int(config["audio"]["sample_rate"])) < 1:
        raise ValueError(f"its sample rate is {rate}")
    scale = config.get("inference", {}).get
    clusters = filter(None, map("".join, config.get("vowel_clusters") or ()))
    return Voice(
        rate,
        language,
        symbols,
        tuple(sorted(clusters, key=len, reverse=True)),
        (
            float(scale("noise_scale", 0.667)),
            float(scale("length_scale", 1)),
            float(scale("noise_w", 0.8)),
        ),
        max(int(config.get("num_speakers", 1)), 1),
        {x: int(n) for x, n in (config.get("speaker_id_map") or {}).items()},
        int(config.get("default_speaker_id", 0)),
    )
