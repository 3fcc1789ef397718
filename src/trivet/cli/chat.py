"""Talk with a language model, or have it answer one prompt."""

from __future__ import annotations

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import trivet
from trivet.cli import options, terminal

if TYPE_CHECKING:
    from trivet.llm.text.messages import Message

_LOADING = ("threads", "isa", "memory_limit", "context", "quantize", "chat_template", "draft")
_SAMPLING: dict[str, tuple[Callable[[str], float], str]] = {
    "temperature": (options.real, "0, the default, takes the likeliest token"),
    "top_k": (options.count, "choose among this many tokens"),
    "top_p": (options.real, "choose among the likeliest tokens that add up to this"),
    "min_p": (options.real, "leave out tokens below this share of the likeliest"),
    "repetition_penalty": (options.real, "above 1 discourages tokens that came before"),
    "seed": (int, "the same seed gives the same answer"),
}
_REPORTED = ("text", "reasoning", "finish_reason", "prompt_tokens", "token_ids", "logprobs")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a hub name, a folder or a .gguf file")
    # With nargs="?", Python before 3.12.7 would refuse a prompt that comes after an option.
    parser.add_argument(
        "prompt", metavar="[PROMPT]", help="by default a conversation, or all of a piped stdin"
    ).required = False
    parser.add_argument("--system", metavar="TEXT", help="the system message")
    parser.add_argument(
        "--max-tokens", type=options.count, default=2048, metavar="N", help="default: 2048"
    )
    for name, (kind, meaning) in _SAMPLING.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=kind, metavar="N", help=meaning)
    parser.add_argument(
        "--stop", action="append", metavar="TEXT", help="ends an answer (repeatable)"
    )
    parser.add_argument("--schema", metavar="FILE", help="a JSON schema for answers to follow")
    parser.add_argument("--no-think", action="store_true", help="answer without thinking first")
    parser.add_argument(
        "--chat-template", metavar="FILE", help="Jinja, in place of the model's own"
    )
    parser.add_argument("--context", type=options.count, metavar="N", help="default: the model's")
    options.add_quantize(parser)
    parser.add_argument("--draft", metavar="MODEL", help="speculate with this, or with 'lookup'")
    options.add_settings(parser, target=False)


def execute(args: Namespace) -> int:
    wishes, prompt = _wishes(args), _prompt(args.prompt)
    with terminal.progress("Loading"):
        llm = trivet.LLM(args.model, **{name: getattr(args, name) for name in _LOADING})
    talk = _Talk(llm, args.system, wishes, args.json)
    if prompt is None:
        talk.converse()
    else:
        talk.answer([_said(prompt)])
    return 0


def _wishes(args: Namespace) -> dict[str, Any]:
    """The options of `LLM.chat`. They are checked before a download is waited for."""
    from trivet.llm.sampling import Sampling
    from trivet.llm.text.grammars import grammar_of
    from trivet.llm.text.streamer import checked_stops

    wishes = {name: given for name in _SAMPLING if (given := getattr(args, name)) is not None}
    Sampling(**wishes)
    wishes |= {"max_tokens": args.max_tokens, "stop": checked_stops(args.stop)}
    if args.no_think:
        wishes["template_options"] = {"enable_thinking": False}
    if args.schema is not None:
        try:
            schema = json.loads(Path(args.schema).read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise trivet.InputError(
                f"the schema {args.schema!r} cannot be read: {getattr(error, 'strerror', error)}.\n"
                f"Fix: give --schema a file of JSON."
            ) from None
        wishes["response_format"] = {"type": "json_schema", "json_schema": {"schema": schema}}
        grammar_of(wishes["response_format"])
    return wishes


def _prompt(given: str | None) -> str | None:
    """None asks for a conversation."""
    if given is None and sys.stdin and sys.stdin.isatty():
        return None
    if given is None or given == "-":
        try:
            given = sys.stdin.read().rstrip("\r\n") if sys.stdin else ""
        except (OSError, UnicodeError) as error:
            raise trivet.InputError(f"stdin cannot be read: {error}.\nFix: send text.") from None
    if not given.strip():
        raise trivet.InputError("the prompt is empty.\nFix: give one after MODEL, or on stdin.")
    return given


def _said(text: str) -> Message:
    return {"role": "user", "content": text}


class _Talk:
    def __init__(
        self, llm: trivet.LLM, system: str | None, wishes: dict[str, Any], as_json: bool
    ) -> None:
        self._llm, self._wishes, self._as_json = llm, wishes, as_json
        self._opening = [] if system is None else [{"role": "system", "content": system}]

    def converse(self) -> None:
        self._llm.chat_format.prepare([*self._opening, _said("Hello")])  # fail before any typing
        with suppress(ImportError):
            import readline  # noqa: F401  (it gives `input` line editing and a history)
        terminal.note("Ctrl-C stops an answer, /clear starts again, and /exit or Ctrl-D leaves.")
        turns: list[Message] = []
        while (line := _typed()) != "/exit":
            if line == "/clear":
                turns = []
            elif line:
                try:
                    turns = self._continued([*turns, _said(line)])
                except trivet.Error as error:
                    terminal.note(f"{terminal.error_kind(error)}: {error}")
                except KeyboardInterrupt:
                    terminal.note("Stopped. That turn is forgotten.")

    def _continued(self, turns: list[Message]) -> list[Message]:
        """With the answer, and without the earliest turns if it would have had little room."""
        room = min(self._wishes["max_tokens"], self._llm.context // 4)
        kept = turns
        while len(kept) > 1 and self._length(kept) + room > self._llm.context:
            kept = kept[2:]
        text = self.answer(kept)
        if kept is not turns:
            terminal.note("The context is full, so the earliest turns are forgotten.")
        return [*kept, {"role": "assistant", "content": text}]

    def _length(self, turns: list[Message]) -> int:
        return len(self._llm.chat_format.prepare([*self._opening, *turns]).prompt_ids)

    def answer(self, turns: list[Message]) -> str:
        messages = [*self._opening, *turns]
        if self._as_json:
            whole: trivet.Completion = self._llm.chat(messages, **self._wishes)
            terminal.show_json({field: getattr(whole, field) for field in _REPORTED})
            return whole.text
        with closing(self._llm.chat(messages, stream=True, **self._wishes)) as pieces:
            with terminal.flowing() as flow:
                for piece in pieces:
                    flow(piece.reasoning, sys.stderr)
                    flow(piece.text, sys.stdout)
        assert piece.completion is not None
        if piece.finish_reason == "length":
            terminal.note("The answer was cut short, by --max-tokens or the end of the context.")
        return piece.completion.text


def _typed() -> str:
    try:
        return input("> ").strip()
    except EOFError:
        terminal.note("")
        return "/exit"
    except UnicodeError:
        terminal.note("That line is not text in the terminal's encoding.")
        return ""
