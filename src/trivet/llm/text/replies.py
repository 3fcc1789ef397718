"""Parts a reply into reasoning, content and tool calls, the same however its text is cut up."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from trivet.llm.text.dialects import call_id
from trivet.llm.text.streamer import safe_length

if TYPE_CHECKING:
    from trivet.llm.text.calls import Call, Syntax

THINK, THOUGHT = "<think>", "</think>"


@dataclass(frozen=True)
class Delta:
    content: str = ""
    reasoning: str = ""
    tool_calls: tuple[dict[str, Any], ...] = ()
    """Each comes once and whole, in OpenAI's form."""

    def __add__(self, later: Delta) -> Delta:
        return Delta(
            self.content + later.content,
            self.reasoning + later.reasoning,
            self.tool_calls + later.tool_calls,
        )


class Thinking(Enum):
    """Where the prompt leaves the model."""

    NEVER = auto()
    MAYBE = auto()
    BEGUN = auto()


@dataclass(frozen=True)
class Calling:
    syntax: Syntax
    names: Collection[str]
    salt: str
    """Makes the ids of calls differ from those of other turns, yet be the same on every run."""
    most: int | None = None


class Parser:
    """Each stage takes what it can of the held text, and may hand over to the next."""

    def __init__(self, thinking: Thinking, calling: Calling | None) -> None:
        self._calling, self._held, self._last = calling, "", False
        self._fresh, self._unwanted = True, "\n" if thinking is Thinking.BEGUN else ""
        """Whether the stage has given no text yet, and what it drops until it does."""
        stages = {Thinking.MAYBE: self._undecided, Thinking.BEGUN: self._reasoning}
        self._stage = stages.get(thinking, self._content)

    def push(self, text: str) -> Delta:
        self._held += text
        return self._advance()

    def finish(self) -> Delta:
        self._last = True
        return self._advance()

    def _advance(self) -> Delta:
        if self._fresh:
            self._held = self._held.lstrip(self._unwanted)
        return self._stage()

    def _undecided(self) -> Delta:
        if (text := self._held.lstrip()).startswith(THINK):
            self._stage, self._held, self._unwanted = self._reasoning, text[len(THINK) :], "\n"
        elif self._last or not THINK.startswith(text):
            self._stage = self._content
        else:
            return Delta()
        return self._advance()

    def _reasoning(self) -> Delta:
        thought, ended, rest = self._held.partition(THOUGHT)
        if ended:
            self._stage, self._held, self._fresh = self._content, rest, True
            return Delta(reasoning=thought.rstrip("\n")) + self._advance()
        safe = thought if self._last else thought[: safe_length(thought, [THOUGHT])]
        return Delta(reasoning=self._taken(len(safe.rstrip("\n"))))

    def _content(self) -> Delta:
        if self._calling is None:
            return Delta(self._taken(len(self._held)))
        text, syntax = self._held, self._calling.syntax
        openers = [syntax.opener] if syntax.opener else []
        if self._fresh and syntax.bare and text.lstrip().startswith("{"):
            start = 0
        elif (start := text.find(syntax.opener) if openers else -1) < 0:
            safe = text if self._last else text[: safe_length(text, openers)].rstrip()
            return Delta(self._taken(len(safe)))
        self._stage = self._calls
        return Delta(self._taken(len(text[:start].rstrip()))) + self._stage()

    def _calls(self) -> Delta:
        """Only the end of the reply shows whether what looks like a call is one."""
        if not self._last or (calling := self._calling) is None:
            return Delta()
        syntax, content, rest = calling.syntax, "", self._taken(len(self._held))
        calls: list[Call] = []
        while rest:
            text = rest.lstrip(" \t\r\n;" if calls else None)
            found, end = syntax.read(text)
            if found and all(call.name in calling.names for call in found):
                calls, rest = calls + found, text[end:].lstrip()
                continue
            at = rest.find(syntax.opener, len(rest) - len(text) + 1) if syntax.opener else -1
            at = len(rest) if at < 0 else len(rest[:at].rstrip())
            content, rest = content + rest[:at], rest[at:]
        made = tuple(
            {"id": call_id(calling.salt, n, call), "type": "function", "function": call._asdict()}
            for n, call in enumerate(calls[: calling.most])
        )
        return Delta(content, tool_calls=made)

    def _taken(self, length: int) -> str:
        taken, self._held = self._held[:length], self._held[length:]
        self._fresh = self._fresh and not taken
        return taken
