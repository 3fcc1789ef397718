"""What a `Transcriber` gives, and the same as JSON and as subtitles."""

from __future__ import annotations

import html
from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Segment:
    start: float
    """In seconds, as is `end`."""
    end: float
    text: str
    token_ids: list[int]
    """With the timestamps among them."""
    seek: int = 0
    """Where its window starts, in hundredths of a second. What follows is of that window too."""
    avg_logprob: float = 0.0
    no_speech_prob: float = 0.0


@dataclass(frozen=True)
class Transcript:
    text: str
    language: str | None
    """A code such as `en`. None if it was left to be detected, and there was no sound."""
    duration: float
    """Of the audio, in seconds."""
    segments: list[Segment]

    def __str__(self) -> str:
        return self.text

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def to_srt(self) -> str:
        return "".join(
            f"{number}\n{_span(x, ',')}\n{_line(x).replace('-->', '->')}\n\n"
            for number, x in enumerate(self._cues(), 1)
        )

    def to_vtt(self) -> str:
        cues = (f"{_span(x, '.')}\n{html.escape(_line(x), quote=False)}\n\n" for x in self._cues())
        return "WEBVTT\n\n" + "".join(cues)

    def _cues(self) -> list[Segment]:
        return [x for x in self.segments if _line(x)]


def _line(segment: Segment) -> str:
    """A blank line would end its cue."""
    return " ".join(segment.text.split())


def _span(segment: Segment, point: str) -> str:
    def clock(time: float) -> str:
        seconds, thousandths = divmod(round(time * 1000), 1000)
        return (
            f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{point}{thousandths:03}"
        )

    return f"{clock(segment.start)} --> {clock(segment.end)}"
