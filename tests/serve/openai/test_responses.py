"""Responses are chats in another shape, whose events the client's helpers can follow."""

from typing import Literal

import openai
import pydantic

ASKED = {"model": "tiny/bot", "input": "Hello there", "temperature": 0}


class Heat(pydantic.BaseModel):
    unit: Literal["c", "f"]


def test_a_response_is_the_chat_of_its_instructions_and_input(client, llm):
    said = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello there"}]
    wanted = llm.chat(said, 6)
    parts = [{"type": "input_text", "text": text} for text in ("Hello", " there")]
    for given in ("Hello there", [{"role": "user", "content": parts}]):
        found = client.responses.create(
            **ASKED | {"input": given},
            instructions="Be brief.",
            max_output_tokens=6,
            include=["message.output_text.logprobs"],
            metadata={"a": "b"},
            store=False,
        )
        assert found.output_text == wanted.text
        assert (found.status, found.incomplete_details.reason) == (
            "incomplete",
            "max_output_tokens",
        )
        assert (found.usage.input_tokens, found.usage.output_tokens) == (wanted.prompt_tokens, 6)
        assert [x.logprob for x in found.output[0].content[0].logprobs] == wanted.logprobs
        assert (found.instructions, found.metadata) == ("Be brief.", {"a": "b"})


def test_the_stream_helper_follows_a_formatted_answer(client):
    whole = client.responses.parse(**ASKED, text_format=Heat)
    with client.responses.stream(**ASKED, text_format=Heat) as stream:
        events, final = [*stream], stream.get_final_response()
    assert isinstance(whole.output_parsed, Heat)
    assert (final.status, final.output_parsed) == ("completed", whole.output_parsed)
    assert "".join(x.delta for x in events if x.type.endswith("delta")) == whole.output_text
    assert [x.sequence_number for x in events] == [*range(len(events))]
    assert [*dict.fromkeys(x.type.removeprefix("response.") for x in events)] == [
        *("created", "in_progress", "output_item.added", "content_part.added"),
        *("output_text.delta", "output_text.done", "content_part.done", "output_item.done"),
        "completed",
    ]


def test_calls_and_their_outputs_go_back_in_as_items(client, llm):
    items = [{"role": "user", "content": "Hot?"}]
    messages, asked = [*items], ASKED | {"tools": [openai.pydantic_function_tool(Heat)]}
    named = {"type": "function", "name": "Heat"}
    for choice in (named, {"type": "allowed_tools", "mode": "required", "tools": [named]}):
        with client.responses.stream(**asked | {"input": items}, tool_choice=choice) as stream:
            deltas = [x.delta for x in stream if x.type.endswith("arguments.delta")]
            (call,) = stream.get_final_response().output
        assert call.parsed_arguments == Heat.model_validate_json("".join(deltas))
        items += [call, {"type": "function_call_output", "call_id": call.call_id, "output": "9"}]
        function = {"name": "Heat", "arguments": call.arguments}
        messages += [
            {"role": "assistant", "tool_calls": [{"id": call.call_id, "function": function}]},
            {"role": "tool", "tool_call_id": call.call_id, "content": "9"},
        ]
    found = client.responses.create(**ASKED | {"input": items}, max_output_tokens=8)
    wanted = llm.chat(messages, 8)
    assert (found.output_text, found.usage.input_tokens) == (wanted.text, wanted.prompt_tokens)
