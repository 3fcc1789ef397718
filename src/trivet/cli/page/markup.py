"""Builds HTML, in which a plain string is always text. Also words numbers for it."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence
from typing import TypeAlias

LONGEST = 2000
"""The most characters of one string that are shown."""


class Html(str):
    """What `tag` has made. Joining or formatting one gives a plain string, which is text again."""


Content: TypeAlias = "str | int | Iterable[Content] | None"


def tag(name: str, /, *content: Content, **attributes: object) -> Html:
    """`name` may have classes, as in "td.figure". An attribute's underscores become hyphens."""
    name, *classes = name.split(".")
    pairs = {"class": " ".join(filter(None, classes)) or None, **attributes}.items()
    listed = "".join(
        f' {key.replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in pairs
        if value is not None
    )
    closing = "" if name == "meta" else f"</{name}>"
    return Html(f"<{name}{listed}>{_flat(content)}{closing}")


def _flat(content: Content) -> str:
    if isinstance(content, Html):
        return content
    if isinstance(content, str | int):
        return html.escape(_visible(shortened(str(content), LONGEST)))
    return "".join(map(_flat, content or ()))


def _visible(text: str) -> str:
    """Controls, those of bidirectional text among them, become escapes, as on a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shortened(text: str, most: int) -> str:
    """It keeps more of the end, since that is where a model's names differ."""
    return text if len(text) <= most else f"{text[: most // 4]}…{text[most // 4 - most + 1 :]}"


def name(text: str, most: int = LONGEST) -> Html:
    """One of the model's, which does not reorder its neighbours whatever its script."""
    return tag("bdi", shortened(text, most))


def joined(items: Iterable[Content], between: str = ", ") -> list[Content]:
    return [part for item in items for part in (between, item)][1:]


def table(header: Sequence[str], rows: Iterable[Sequence[Content]], words: int) -> Html:
    """The columns after the first `words` are figures."""

    def line(cell: str, cells: Sequence[Content]) -> Html:
        return tag("tr", (tag(cell + ".figure" * (n >= words), x) for n, x in enumerate(cells)))

    body = tag("tbody", (line("td", row) for row in rows))
    return tag("div.scroll", tag("table", tag("thead", line("th", header)), body))


def terms(pairs: Iterable[tuple[str, Content]]) -> Html:
    """Those that have nothing to say are left out."""
    return tag("dl", ((tag("dt", term), tag("dd", said)) for term, said in pairs if said))


def meter(share: float, text: str) -> Html:
    return tag(f"span.meter.w{round(100 * min(share, 1))}", text)


def amount(size: float) -> str:
    """Of bytes."""
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{digits(size)} {unit}"
        size /= 1024
    return f"{digits(size)} TiB"


def duration(ms: float) -> str:
    units = {"s": ms / 1e3, "ms": ms, "µs": ms * 1e3, "ns": ms * 1e6}
    return next((f"{digits(number)} {unit}" for unit, number in units.items() if number >= 1), "0")


def digits(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
