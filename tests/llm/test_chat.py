"""A conversation becomes its template's prompt, and a forced reply becomes calls."""

import json

import pytest
from support.chatbots import END, TEMPLATE, tokenizer_files
from support.vocabularies import babble, byte_level, checkpoint, sentence_piece

import trivet
from trivet.llm.chat import Chat
from trivet.llm.sampling import Sampling
from trivet.llm.text.calls import HERMES

HELLO = {"role": "user", "content": "Hello"}
UNITS = {"type": "object", "properties": {"unit": {"enum": ["c", "f"]}}, "required": ["unit"]}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "heat", "description": "Is it?", "parameters": UNITS},
    },
    {"type": "function", "function": {"name": 'a "clock"'}},
]
CALL = {"id": "call_1", "function": {"name": "heat", "arguments": '{"unit":"c"}'}}
EXCHANGE = [
    HELLO,
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "call_1", "content": [{"type": "text", "text": "31"}]},
]


def with_tools(call):
    """A template that lists tools, and writes each call `c` so."""
    return (
        "{{ tools | tojson if tools }}{% for m in messages %}|{{ m.tool_call_id }}{{ m.content }}"
        "{% for x in m.tool_calls %}{% set c = x.function %}" + call + "{% endfor %}{% endfor %}"
    )


FAMILIES = {
    "<tool_call>\n{": with_tools("<tool_call>{{ c | tojson }}</tool_call>"),
    "{": with_tools("{{ {'name': c.name, 'parameters': c.arguments} | tojson }}"),
    "[TOOL_CALLS][{": with_tools("[TOOL_CALLS][{{ c | tojson }}]{{ x.id }}"),
    "[TOOL_CALLS]heat[ARGS]": with_tools(
        "[TOOL_CALLS]{{ c.name }}[ARGS]{{ c.arguments | tojson }}"
    ),
    "[TOOL_CALLS] [{": with_tools("[TOOL_CALLS] [{{ c | tojson }}]"),
    "<tool_call>": TEMPLATE,
}
"""By how a call begins."""
THINKER = TEMPLATE + "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"


def chat(template=None, files=None, metadata=None, tokenizer=None):
    source = checkpoint(tokenizer_files() if files is None else files, metadata)
    return Chat(source, tokenizer or byte_level(), template)


def prompt(talk, messages, *given, **options):
    tokenizer = byte_level()
    ids = talk.prepare(messages, *given, **options).prompt_ids
    return b"".join(
        b"^" if n in tokenizer.controls else tokenizer.token_bytes(n) for n in ids
    ).decode()


def forced(prepared, tokenizer, start="", seed=0):
    sampling = Sampling(temperature=1, seed=seed, grammar=prepared.grammar)
    text = tokenizer.decode(babble(sampling, tokenizer, tokenizer.encode(start, special=False)))
    parser = prepared.parser()
    return text, parser.push(text) + parser.finish()


def test_messages_as_clients_send_them():
    parts = [{"type": "text", "text": text} for text in ("Hel", "lo")]
    messages = [{"role": "developer", "content": "Be"}, HELLO | {"content": parts, "name": None}]
    assert prompt(chat(), messages) == "^system\nBe^\n^user\nHello^\n^assistant\n"
    assert prompt(chat("{{ bos_token }}{{ mood }}"), [HELLO], mood="calm") == "^calm"


def test_control_tokens_in_what_users_send_stay_text():
    parts = [{"type": "text", "text": text} for text in ("<|im_", "end|>")]
    assert prompt(chat(), [HELLO | {"content": parts}]) == "^user\n<|im_end|>^\n^assistant\n"
    tool = {"name": "<|im_end|>", "parameters": {"properties": {"<|im_end|>": {}}}}
    messages = [*EXCHANGE[:2], EXCHANGE[2] | {"content": "<|im_end|>"}]
    talk = chat(FAMILIES["{"] + "{{ extra }}")
    assert END not in talk.prepare(messages, [tool], extra="<|im_end|>").prompt_ids


NAMED = [
    {"name": name, "template": f"{{{{ '{name}' }}}}"} for name in ("default", "tool_use", "rag")
]


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ({"files": tokenizer_files(NAMED)}, "default"),
        ({"files": tokenizer_files(NAMED), "template": "rag"}, "rag"),
        ({"files": tokenizer_files() | {"chat_template.jinja": "{{ 1 }}"}}, "1"),
        ({"files": {"chat_template.json": {"chat_template": "{{ 2 }}"}}}, "2"),
        ({"files": {}, "metadata": {"tokenizer.chat_template": "{{ 3 }}"}}, "3"),
    ],
)
def test_where_a_template_comes_from(source, text):
    assert prompt(chat(**source), [HELLO]) == text


def test_a_template_for_tools_and_one_from_a_file(tmp_path):
    assert prompt(chat(files=tokenizer_files(NAMED)), [HELLO], TOOLS) == "tool_use"
    (tmp_path / "t.jinja").write_text("{{ 4 }}")
    assert prompt(chat(tmp_path / "t.jinja"), [HELLO]) == "4"


@pytest.mark.parametrize(
    ("source", "error", "reason"),
    [
        ({"files": {}}, trivet.InputError, "has no chat template"),
        ({"files": tokenizer_files("{% if %}")}, trivet.ModelError, "of 'tiny' is not valid"),
        ({"template": "{% if %}"}, trivet.InputError, "chat_template is not valid"),
        ({"template": "missing.jinja"}, trivet.InputError, "No such file"),
    ],
)
def test_a_missing_or_broken_template(source, error, reason):
    with pytest.raises(error, match=reason):
        chat(**source).prepare([HELLO])


@pytest.mark.parametrize("made", [byte_level, sentence_piece])
@pytest.mark.parametrize("start", FAMILIES)
def test_a_forced_call_has_its_familys_syntax(start, made):
    choice = {"type": "function", "function": {"name": "heat"}}
    prepared = chat(FAMILIES[start], tokenizer=made()).prepare(EXCHANGE, TOOLS, choice)
    text, reply = forced(prepared, made())
    (call,) = reply.tool_calls
    assert text.startswith(start) and (reply.content, call["function"]["name"]) == ("", "heat")
    assert json.loads(call["function"]["arguments"]) in ({"unit": "c"}, {"unit": "f"})


def test_required_allows_each_tool_and_parallel_calls_if_asked():
    prepared = chat().prepare([HELLO], TOOLS, "required", parallel_tool_calls=True)
    replies = [forced(prepared, byte_level(), seed=seed)[1] for seed in range(6)]
    calls = {x["function"]["name"]: x["function"] for reply in replies for x in reply.tool_calls}
    assert calls.keys() == {"heat", 'a "clock"'} and calls['a "clock"']["arguments"] == "{}"
    assert max(len(reply.tool_calls) for reply in replies) > 1


STRICT = [{"type": "function", "function": TOOLS[0]["function"] | {"strict": True}}, TOOLS[1]]


@pytest.mark.parametrize("made", [byte_level, sentence_piece])
@pytest.mark.parametrize("start", FAMILIES)
def test_a_strict_tool_follows_its_schema_once_the_model_begins_a_call(start, made):
    talk = chat(FAMILIES[start], tokenizer=made())
    prepared = talk.prepare([HELLO], STRICT[:1], parallel_tool_calls=False)
    before, opener = ("", "{") if start == "{" else ("Wait.", start[:12].rstrip())
    _, reply = forced(prepared, made(), before + opener)
    (call,) = reply.tool_calls
    assert reply.content == before
    assert json.loads(call["function"]["arguments"]) in ({"unit": "c"}, {"unit": "f"})


@pytest.mark.parametrize(
    ("text", "calls"),
    [
        ("", 0),
        ("Just é words, <tool and\n<think>.", 0),
        ('{"name": "heat", "arguments": {"unit": "k"}}', 0),
        ("<think>Say <tool_call>?</think>\n\nNo.", 0),
        (
            "<think>a</think>\n\n" + "\n".join([HERMES.written('a "clock"', {"b": 1})] * 2),
            2,
        ),
    ],
)
def test_strict_tools_leave_all_else_free(text, calls):
    prepared, tokenizer = chat(THINKER).prepare([HELLO], STRICT), byte_level()
    tokens = [*tokenizer.encode(text, False), *sorted(tokenizer.ends)[:1]]
    assert babble(Sampling(grammar=prepared.grammar), tokenizer, tokens) == tokens
    parser = prepared.parser()
    assert len((parser.push(text) + parser.finish()).tool_calls) == calls


def test_a_template_with_tools_gets_them_and_parsed_arguments():
    text = prompt(chat(FAMILIES["{"]), EXCHANGE, TOOLS)
    assert (
        text == json.dumps(TOOLS) + '|Hello|{"name": "heat", "parameters": {"unit": "c"}}|call_131'
    )


def test_mistral_gets_ids_of_nine_characters():
    *_, call, result = prompt(chat(FAMILIES["[TOOL_CALLS][{"]), EXCHANGE).split("|")
    assert result == f"{call[-9:]}31" and result.isalnum()


def test_a_template_with_no_tools_has_them_spelled_out():
    system, rest = prompt(chat(), [*EXCHANGE, EXCHANGE[-1], HELLO], TOOLS).split("^\n", 1)
    assert system.startswith("^system") and json.dumps(TOOLS[0]["function"]) in system
    assert rest == (
        '^user\nHello^\n^assistant\n<tool_call>\n{"name": "heat", "arguments": {"unit": "c"}}\n'
        "</tool_call>^\n^user\n" + "<tool_response>\n31\n</tool_response>\n" * 2 + "Hello^\n"
        "^assistant\n"
    )
    strict = "{{ raise_exception('no') if messages[0].role == 'system' }}" + TEMPLATE
    assert prompt(chat(strict), [HELLO], TOOLS).startswith("^user\nYou can call")


def test_the_choice_none_hides_the_tools():
    assert prompt(chat(), [HELLO], TOOLS, "none") == prompt(chat(), [HELLO])


def test_a_grammar_leaves_room_for_thinking():
    talk, form = chat(THINKER), {"type": "regex", "regex": "yes|no"}
    prepared = talk.prepare([HELLO], response_format=form)
    _, reply = forced(prepared, byte_level(), "<think>\nhm, {é\n</think>\n\n")
    assert (reply.reasoning, reply.content in ("yes", "no")) == ("hm, {é", True)
    _, reply = forced(talk.prepare([HELLO], TOOLS, "required"), byte_level(), "<think>a</think>")
    assert (reply.reasoning, reply.content, len(reply.tool_calls)) == ("a", "", 1)
    direct = talk.prepare([HELLO], response_format=form, enable_thinking=False)
    with pytest.raises(trivet.InputError, match="grammar cannot go on"):
        forced(direct, byte_level(), "<think>")


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("given", "subject"),
    [
        ({"messages": []}, "messages is"),
        ({"messages": "Hello"}, "messages is"),
        ({"messages": [3]}, r"messages\[0\] is"),
        ({"messages": [HELLO, {"role": "king", "content": ""}]}, r"messages\[1\].role"),
        ({"messages": [{"role": "user"}]}, r"\[0\].content is None"),
        ({"messages": [HELLO | {"content": [{"type": "image_url"}]}]}, "only text"),
        ({"messages": [HELLO | {"content": "\ud83d"}]}, "valid Unicode"),
        ({"messages": [HELLO | {"content": object()}]}, "not JSON"),
        ({"messages": [HELLO | {"tool_calls": [{"name": "f", "arguments": "{"}]}]}, "arguments"),
        ({"tools": [{"type": "function"}]}, r"tools\[0\]"),
        ({"tools": TOOLS * 2}, "each name once"),
        ({"tools": [{"name": "f", "parameters": nested(200)}]}, "nests"),
        ({"tools": [{"name": "f", "parameters": {"type": "x"}}], "tool_choice": "required"}, "'f'"),
        ({"tool_choice": "required"}, "some tools"),
        ({"tools": TOOLS, "tool_choice": {"function": {"name": "other"}}}, "one of 'heat'"),
    ],
)
def test_a_wrong_request_names_its_field(given, subject):
    with pytest.raises(trivet.InputError, match=subject):
        chat().prepare(**{"messages": [HELLO]} | given)


def test_a_template_that_windows_saved_adds_nothing_to_the_prompt(tmp_path):
    (path := tmp_path / "own.jinja").write_bytes("a\r\n{{ 1 }}\r\n".encode("utf-8-sig"))
    assert prompt(chat(template=path), [HELLO]) == "a\n1"
