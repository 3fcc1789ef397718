"""The manual's pages, read as GitHub reads them: their code, commands, links and anchors."""

import re
import shlex
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
SHELLS = {"sh", "console", ""}
"""The empty one is that of an indented block."""


@dataclass(frozen=True)
class Block:
    language: str
    line: int
    """How many of the page's lines come before its code."""
    code: str


@dataclass(frozen=True)
class Page:
    path: Path

    @property
    def name(self):
        return self.path.relative_to(ROOT).as_posix()

    @cached_property
    def _tokens(self):
        return MarkdownIt().enable("table").parse(self.path.read_text(encoding="utf-8"))

    def _inline(self, *types):
        return [x for token in self._tokens for x in token.children or () if x.type in types]

    def blocks(self):
        return [
            Block(x.info.strip(), x.map[0] + (x.type == "fence"), x.content)
            for x in self._tokens
            if x.type in ("fence", "code_block")
        ]

    def spans(self):
        return [x.content for x in self._inline("code_inline")]

    def commands(self, program):
        """The arguments of each call of it in a block, alone or in a pipeline."""
        for block in self.blocks():
            lines = block.code.replace("\\\n", " ").splitlines() if block.language in SHELLS else []
            if block.language == "console":
                lines = [line[2:] for line in lines if line.startswith("$ ")]
            for line in filter(re.compile(rf"\b{program} ").search, lines):
                words = shlex.shlex(line, posix=True, punctuation_chars=True)
                words.whitespace_split = True
                for _, group in groupby(words, lambda word: not word.strip("|&;<>")):
                    command = list(group)
                    while command and re.match(r"\w+=", command[0]):
                        del command[0]
                    if command[:1] == [program]:
                        yield command[1:]

    def links(self):
        """The file and the anchor of each relative link and image."""
        for token in self._inline("link_open", "image"):
            address = urlsplit(token.attrs.get("href") or token.attrs["src"])
            if not address.scheme:
                file = self.path.parent / unquote(address.path) if address.path else self.path
                yield file.resolve(), unquote(address.fragment)

    def anchors(self):
        slugs = Counter(
            re.sub(r"[^\w -]", "", "".join(x.content for x in title.children))
            .lower()
            .replace(" ", "-")
            for opening, title in pairwise(self._tokens)
            if opening.type == "heading_open"
        )
        return {f"{slug}-{n}" if n else slug for slug, count in slugs.items() for n in range(count)}


PAGES = [
    Page(path)
    for pattern in ("*.md", "docs/**/*.md", "benchmarks/*.md", "examples/**/*.md")
    for path in sorted(ROOT.glob(pattern))
]
