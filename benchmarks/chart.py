"""Draws the README's chart, docs/speed.svg, from the tables of docs/performance.md.

python -m benchmarks.chart
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from xml.sax.saxutils import escape

DOCS = Path(__file__).parents[1] / "docs"
TABLES, CHART = DOCS / "performance.md", DOCS / "speed.svg"
Bars = list[tuple[str, float]]

_FORMATS = "F16", "Q8_0"
_WIDTH, _LEFT, _RIGHT, _ROW, _BAR = 720, 124, 56, 21, 14
# A page's theme need not be the browser's, so each colour must do on white and on black.
_INK, _COLOURS = "#737d8c", ("#3b82e0", "#d9770f")


def table(page: str, title: str) -> list[list[str]]:
    """The first one in a section, with its header, and with no emphasis or notes' numbers."""
    section = page.partition(f"\n## {title}\n")[2].partition("\n## ")[0]
    if not (found := re.search(r"^(\|.*\n)+", section, re.MULTILINE)):
        raise SystemExit(f"{TABLES} has no table under {title!r}")
    header, _, *rows = (
        [re.sub(r"[`*]| \(\d\)", "", cell).strip() for cell in line.split("|")[1:-1]]
        for line in found[0].splitlines()
    )
    return [header, *rows]


def groups(page: str) -> dict[str, Bars]:
    header, *rows = table(page, "Ten published models")
    models = [(row[0], float(row[header.index("Speed")])) for row in rows if row[1]]
    header, *rows = table(page, "Language models")
    phases = [
        (f"{header[n - 1].split()[0].lower()}, {format}", float(row[n]))
        for n, title in enumerate(header)
        for format in _FORMATS
        for row in rows
        if title == "Speed" and row[0].upper().endswith(f"-{format}.GGUF")
    ]
    return {
        "Speed over the faster of ONNX Runtime and OpenVINO": sorted(models, key=lambda x: -x[1]),
        "Speed over llama.cpp, on SmolLM2-135M": phases,
    }


def draw(page: str) -> str:
    found = groups(page)
    most = max(1, *(speed for bars in found.values() for _, speed in bars))
    parts, top = [], 0
    for (title, bars), colour in zip(found.items(), _COLOURS, strict=True):
        parts += _group(title, bars, colour, top, (_WIDTH - _LEFT - _RIGHT) / most)
        top += (len(bars) + 3) * _ROW
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{top - _BAR}" '
            f'viewBox="0 0 {_WIDTH} {top - _BAR}" role="img" fill="{_INK}" font-size="13" '
            f'font-family="system-ui, Helvetica, Arial, sans-serif">',
            "<title>trivet's speed over its peers. Above 1 is ahead.</title>",
            *parts,
            "</svg>\n",
        ]
    )


def _group(title: str, bars: Bars, colour: str, top: int, scale: float) -> Iterator[str]:
    yield _text(_LEFT, top + 16, title, 'font-size="14" font-weight="600"')
    level, first = _LEFT + scale, top + _ROW + 8
    for n, (name, speed) in enumerate(bars):
        y, width = first + n * _ROW, speed * scale
        yield _text(_LEFT - 8, y + 11, name, 'text-anchor="end"')
        yield f'<rect x="{_LEFT}" y="{y}" width="{width:.1f}" height="{_BAR}" fill="{colour}"/>'
        beyond = max(_LEFT + width, level) + 6
        yield _text(beyond, y + 11, f"{speed:.2f}", f'fill="{colour}" font-weight="600"')
    bottom = first + len(bars) * _ROW
    # The line turns white where it crosses a bar, on which grey would be lost.
    cuts = "".join(
        f"M{level:.1f} {first + n * _ROW}v{_BAR}" for n, x in enumerate(bars) if x[1] > 1
    )
    yield f'<path d="M{level:.1f} {first - 5}V{bottom}" stroke="{_INK}" stroke-width="2"/>'
    yield f'<path d="{cuts}" stroke="#fff" stroke-width="2"/>'
    yield _text(
        level, bottom + 14, "1.0, as fast as the peer", 'text-anchor="middle" font-size="12"'
    )


def _text(x: float, y: int, text: str, attributes: str) -> str:
    return f'<text x="{x:.1f}" y="{y}" {attributes}>{escape(text)}</text>'


def main() -> None:
    CHART.write_text(draw(TABLES.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main()
