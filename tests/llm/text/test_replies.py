"""A reply parts into reasoning, content and calls, the same however it is cut up."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trivet.llm.text.calls import HERMES, LLAMA, MISTRAL, MISTRAL_NAMED
from trivet.llm.text.replies import Calling, Delta, Parser, Thinking

ARGUMENTS = '{"x": "</tool_call>", "n": 1e999}'
JSON = f'{{"name": "f", "arguments": {ARGUMENTS}}}'
TAGGED = f"<tool_call>\n{JSON}\n</tool_call>"


def parsed(pieces, syntax=None, thinking=Thinking.MAYBE):
    parser = Parser(thinking, syntax and Calling(syntax, {"f"}, "salt"))
    return sum(map(parser.push, pieces), Delta()) + parser.finish()


@pytest.mark.parametrize(
    ("syntax", "text", "content", "count"),
    [
        (HERMES, f"Wait.\n{TAGGED}\n{TAGGED}\n", "Wait.", 2),
        (HERMES, f"<tool_call>[{JSON}, {JSON}]", "", 2),
        (HERMES, f"<tool_call>oops</tool_call>\n{TAGGED}", "<tool_call>oops</tool_call>", 1),
        (HERMES, JSON, "", 1),
        (LLAMA, f"{JSON.replace('arguments', 'parameters')}; {JSON}", "", 2),
        (MISTRAL, f"[TOOL_CALLS] [{JSON}, {JSON}]", "", 2),
        (MISTRAL_NAMED, f"So[TOOL_CALLS]f[CALL_ID]abc[ARGS]{ARGUMENTS}", "So", 1),
    ],
)
def test_calls_keep_their_arguments_as_written(syntax, text, content, count):
    reply = parsed([text], syntax)
    assert (reply.content, reply) == (content, parsed(text, syntax))
    assert [x["function"] for x in reply.tool_calls] == [
        {"name": "f", "arguments": ARGUMENTS}
    ] * count
    assert len({x["id"] for x in reply.tool_calls}) == count


@pytest.mark.parametrize(
    ("syntax", "text"),
    [
        (HERMES, f"Wait. \n{TAGGED[:40]}"),
        (HERMES, TAGGED.replace('"f"', '"g"')),
        (HERMES, TAGGED.replace("1e999", "NaN")),
        (HERMES, '<tool_call>{"name": "f", "arguments": 3}</tool_call> '),
        (HERMES, "a <tool_c"),
        (LLAMA, ' {"name": "f", "age": 3}\n'),
        (LLAMA, '{"a": ' * 5000),
        (MISTRAL, "[TOOL_CALLS][]"),
        (MISTRAL, "[TOOL_CALLS][3]"),
        (MISTRAL_NAMED, "[TOOL_CALLS]f{}"),
        (None, TAGGED),
    ],
    ids=lambda x: x[:20] if isinstance(x, str) else "",
)
def test_a_malformed_call_comes_back_as_content(syntax, text):
    assert parsed([text], syntax) == parsed(text, syntax) == Delta(text)


@pytest.mark.parametrize(
    ("thinking", "text", "reply"),
    [
        (Thinking.MAYBE, "<think>\na\n\nb\n</think>\n\nc\n", Delta("c\n", "a\n\nb")),
        (Thinking.MAYBE, f"<think>{TAGGED}</thi", Delta("", f"{TAGGED}</thi")),
        (Thinking.MAYBE, "\nso <think>a</think>", Delta("\nso <think>a</think>")),
        (Thinking.MAYBE, "<thi", Delta("<thi")),
        (Thinking.BEGUN, "a</think>b", Delta("b", "a")),
        (Thinking.NEVER, "<think>a</think>", Delta("<think>a</think>")),
    ],
)
def test_thinking_is_kept_apart(thinking, text, reply):
    assert parsed([text], HERMES, thinking) == parsed(text, HERMES, thinking) == reply


def test_text_is_let_out_as_it_comes():
    parser = Parser(Thinking.MAYBE, Calling(HERMES, {"f"}, ""))
    pieces = ["<think>", "a", "</think>b", " <", "3"]
    assert [*map(parser.push, pieces)] == [
        Delta(),
        Delta("", "a"),
        Delta("b"),
        Delta(),
        Delta(" <3"),
    ]


_BITS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "[TOOL_CALLS]", JSON, *"\n <{a;"]


@given(
    st.lists(st.sampled_from(_BITS), max_size=8),
    st.sampled_from([None, HERMES, LLAMA, MISTRAL]),
    st.sampled_from(Thinking),
)
def test_cuts_change_nothing(bits, syntax, thinking):
    text = "".join(bits)
    whole = parsed([text], syntax, thinking)
    assert parsed(bits, syntax, thinking) == parsed(text, syntax, thinking) == whole
