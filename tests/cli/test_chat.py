"""`trivet chat` answers one prompt, or keeps up a conversation."""

import io
import json
import sys
from pathlib import Path

import pytest
from support.engines import chatbot, shared_cache, tiny_llm

from trivet.cli import terminal


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def chat(cli):
    def call(*argv):
        with shared_cache():
            return cli("chat", str(chatbot()), "--threads", "1", "--max-tokens", "6", *argv)

    return call


def answer(*texts, system=(), **options):
    roles = [*system, *["user", "assistant"] * len(texts)]
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    return tiny_llm().chat(messages, max_tokens=6, **options)


def test_a_prompt_comes_as_an_argument_or_on_stdin(chat, monkeypatch):
    expected = answer("Be", "Hi\nyou", system=["system"], temperature=1, seed=3)
    options = "--system", "Be", "--temperature", "1", "--seed", "3"
    outcome = chat(*options, "Hi\nyou")
    assert (outcome.status, outcome.out) == (0, expected.text + "\n")
    monkeypatch.setattr(sys, "stdin", io.StringIO("Hi\nyou\n"))
    report = chat(*options, "--json").json
    assert (report["token_ids"], report["logprobs"]) == (expected.token_ids, expected.logprobs)


def test_a_schema_shapes_the_answer(chat):
    Path("schema.json").write_text('{"enum": [[1], true]}')
    assert json.loads(chat("Hi", "--schema", "schema.json").out) in ([1], True)


def test_a_conversation_remembers_and_outlives_an_error(chat, monkeypatch):
    lines = ["Hi", "x" * 999, "", "More", "/clear", "Hi", "y" * 220, "/exit", "unread"]
    monkeypatch.setattr(sys, "stdin", Terminal("\n".join(lines)))
    monkeypatch.setitem(sys.modules, "readline", None)
    outcome, first = chat(), answer("Hi").text
    second, last = answer("Hi", first, "More").text, answer("y" * 220).text
    assert (outcome.status, outcome.out) == (
        0,
        f"> {first}\n> > > {second}\n> > {first}\n> {last}\n> ",
    )
    assert "InputError" in outcome.err and "earliest turns are forgotten" in outcome.err


@pytest.mark.parametrize(
    ("argv", "reason"),
    [
        ([" "], "prompt is empty"),
        (["Hi", "--top-p", "2"], "top_p is 2"),
        (["Hi", "--schema", "missing.json"], "No such file"),
        (["Hi", "--chat-template", "missing.jinja"], "No such file"),
    ],
)
def test_wrong_options_get_a_message(chat, argv, reason):
    assert chat(*argv).failed_with(reason)


def test_a_terminal_gets_no_control_characters_from_the_model():
    answers, thoughts = Terminal(), io.StringIO()
    with terminal.flowing() as flow:
        flow("hm", thoughts)
        flow("\x1b[2J👨‍👩", answers)
    assert (thoughts.getvalue(), answers.getvalue()) == ("hm\n", "\\x1b[2J👨‍👩\n")
