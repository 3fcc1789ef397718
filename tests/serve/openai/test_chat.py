"""Chat completions are what `trivet.LLM` says, in OpenAI's shapes."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Literal

import openai
import pydantic
import pytest
from support.servers import eventually

HELLO = [{"role": "user", "content": "Hello there"}]
ASKED = {"model": "tiny/bot", "messages": HELLO, "max_completion_tokens": 24}


class Heat(pydantic.BaseModel):
    unit: Literal["c", "f"]


class Rain(pydantic.BaseModel):
    today: bool


TOOLS = [openai.pydantic_function_tool(Heat), openai.pydantic_function_tool(Rain)]


def gathered(stream):
    """`get_final_completion` raises for an answer that ran out of tokens."""
    return stream.until_done().current_completion_snapshot


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0},
        {"seed": -5},
        {"seed": 2, "temperature": 0.7, "top_p": 0.5},
        {"temperature": 0, "presence_penalty": 2, "frequency_penalty": 1.5},
        {"seed": 3, "logit_bias": {"70": 4, "2": -100}, "stop": ["CC", "never"]},
    ],
)
def test_it_says_what_the_library_says_whole_and_streamed(client, llm, options):
    wanted = llm.chat(HELLO, 24, **{"temperature": 1} | options)
    whole = client.chat.completions.create(**ASKED, **options)
    with client.chat.completions.stream(
        **ASKED, **options, stream_options={"include_usage": True}
    ) as stream:
        streamed = gathered(stream)
    for found in (whole, streamed):
        (choice,) = found.choices
        assert (choice.message.content, choice.finish_reason) == (wanted.text, wanted.finish_reason)
        assert (found.model, found.system_fingerprint) == ("tiny/bot", llm.fingerprint)
        assert found.usage.prompt_tokens == wanted.prompt_tokens
        assert found.usage.completion_tokens == len(wanted.token_ids)
        assert found.usage.total_tokens == wanted.prompt_tokens + len(wanted.token_ids)
    assert streamed.usage.prompt_tokens_details.cached_tokens == 16


def test_a_stream_has_a_role_then_text_then_a_reason_then_any_usage(server):
    reply = server.request("POST", "/v1/chat/completions", ASKED | {"stream": True, "seed": 1})
    *events, done, rest = reply.body.decode("ascii").split("\n\n")
    first, *texts, last = chunks = [json.loads(x.removeprefix("data: ")) for x in events]
    assert reply.headers["content-type"].startswith("text/event-stream")
    assert (done, rest) == ("data: [DONE]", "")
    assert first["choices"][0]["delta"] == {"role": "assistant", "content": ""}
    assert all(x["choices"][0]["delta"]["content"] for x in texts)
    assert [x for x in chunks if x["choices"][0]["finish_reason"]] == [last]
    assert len({x["id"] for x in chunks}) == 1
    assert not any("usage" in x for x in chunks)


def test_choices_differ_and_a_seed_repeats_them(client):
    asked = ASKED | {"seed": 7, "extra_body": {"ignore_eos": True}}
    whole, lone = (client.chat.completions.create(**asked, n=n) for n in (3, 1))
    with client.chat.completions.stream(**asked, n=3) as stream:
        streamed = gathered(stream)
    texts = [choice.message.content for choice in whole.choices]
    assert [choice.message.content for choice in streamed.choices] == texts
    assert len(set(texts)) == 3
    assert texts[0] == lone.choices[0].message.content
    assert whole.usage.prompt_tokens == lone.usage.prompt_tokens
    assert whole.usage.completion_tokens == 3 * 24


def test_log_probabilities_are_the_librarys_and_their_bytes_spell_the_text(client, llm):
    wanted = llm.chat(HELLO, 24, top_logprobs=3)
    asked = ASKED | {"temperature": 0, "logprobs": True, "top_logprobs": 3}
    entries = client.chat.completions.create(**asked).choices[0].logprobs.content
    with client.chat.completions.stream(**asked) as stream:
        assert gathered(stream).choices[0].logprobs.content == entries
    assert [x.logprob for x in entries] == wanted.logprobs
    tops = [[y.logprob for y in x.top_logprobs] for x in entries]
    assert tops == [[*x.values()] for x in wanted.top_logprobs]
    assert bytes(n for x in entries for n in x.bytes).decode(errors="replace") == wanted.text


def test_parse_gives_an_object_of_the_schema(client):
    found = client.chat.completions.parse(**ASKED, seed=1, response_format=Heat)
    with client.chat.completions.stream(**ASKED, seed=1, response_format=Heat) as stream:
        streamed = stream.get_final_completion()
    assert isinstance(found.choices[0].message.parsed, Heat)
    assert streamed.choices[0].message.parsed == found.choices[0].message.parsed


def test_a_streamed_tool_loop_of_several_turns(client, llm):
    def parts(*texts):
        return [{"type": "text", "text": text} for text in texts]

    messages = [
        {"role": "developer", "content": parts("Be brief.")},
        {"role": "user", "content": parts("Hot? ", "Wet?")},
    ]
    only_heat = {"mode": "required", "tools": [{"type": "function", "function": {"name": "Heat"}}]}
    turns = [
        ({"type": "function", "function": {"name": "Rain"}}, Rain),
        ({"type": "allowed_tools", "allowed_tools": only_heat}, Heat),
        ("required", Heat | Rain),
    ]
    ids = set()
    for choice, kind in turns:
        asked = {"model": "tiny/bot", "messages": messages, "tools": TOOLS, "tool_choice": choice}
        with client.chat.completions.stream(**asked, seed=1) as stream:
            (streamed,) = stream.get_final_completion().choices
        (whole,) = client.chat.completions.create(**asked, seed=1).choices
        (call,), (same,) = streamed.message.tool_calls, whole.message.tool_calls
        assert streamed.finish_reason == whole.finish_reason == "tool_calls"
        assert whole.message.content is None
        assert isinstance(call.function.parsed_arguments, kind)
        assert (call.id, call.function.arguments) == (same.id, same.function.arguments)
        ids.add(call.id)
        messages += [
            streamed.message.model_dump() | {"content": None},
            {"role": "tool", "tool_call_id": call.id, "content": parts("1", "2")},
        ]
    last = client.chat.completions.create(**ASKED | {"messages": messages}, temperature=0)
    assert last.choices[0].message.content == llm.chat(messages, 24).text
    assert len(ids) == 3


def test_harmless_fields_and_nulls_change_nothing(client):
    harmless = {"user": "ann", "store": False, "metadata": {"a": "b"}, "modalities": ["text"]}
    harmless |= dict.fromkeys(("audio", "stop", "n", "logit_bias", "max_tokens"))
    first, second = (client.chat.completions.create(**ASKED, seed=4, **x) for x in (harmless, {}))
    assert first.choices == second.choices


def test_streams_that_share_steps_say_what_they_say_alone(client, llm):
    def streamed(seed):
        chunks = client.chat.completions.create(**ASKED, seed=seed, stream=True)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    with ThreadPoolExecutor(8) as pool:
        found = [*pool.map(streamed, range(8))]
    assert found == [llm.chat(HELLO, 24, 1.0, seed).text for seed in range(8)]


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_cancels_every_choice(server, stream):
    def count(name):
        return server.metrics()[f"trivet_{name}"]

    asked = ASKED | {"max_completion_tokens": 1000, "n": 64, "ignore_eos": True, "stream": stream}
    before = count("generated_tokens_total")
    with closing(server.send("POST", "/v1/chat/completions", asked)):
        eventually(lambda: count("generated_tokens_total") > before)
    eventually(lambda: not count("kv_pages_used"))
    assert count("generated_tokens_total") - before < 64 * 1000
