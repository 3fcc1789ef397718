"""What a model with random weights never says: a script of thoughts, calls and failures."""

import asyncio
import math
import threading

import openai
import pytest
from starlette.testclient import TestClient
from support.chatbots import TEMPLATE
from support.engines import tiny_llm

from trivet import InputError
from trivet.llm.requests import BusyError, Completion, Token
from trivet.serve.app import application
from trivet.serve.catalogue import Catalogue, Served
from trivet.serve.generators import Inbox
from trivet.serve.limits import Limits
from trivet.serve.openai.answers import Answers, started
from trivet.serve.openai.fields import Fields
from trivet.serve.service import Service

THINKER = TEMPLATE + (
    "{% for message in messages %}{{ message.reasoning_content }}{% endfor %}"
    "{% if enable_thinking is false %}<think></think>{% endif %}"
)
CALL = '<tool_call>{"name": "f", "arguments": {"a": %d}}</tool_call>'
SCRIPT = ["<think>", "Hm", "m.", "</think>", "One ", "moment.", CALL % 1, CALL % 2]
HELLO = [{"role": "user", "content": "Hello"}]
CHAT = {
    "model": "bot",
    "messages": HELLO,
    "tools": [{"type": "function", "function": {"name": "f"}}],
}
RESPONSE = {"model": "bot", "input": HELLO, "tools": [{"type": "function", "name": "f"}]}


class Scripted:
    context, fingerprint, ready = 1024, "0", True

    def __init__(self, error=None, room=math.inf):
        llm = tiny_llm(chat_template=THINKER)
        self.tokenizer, self.chat, self.stats = llm.tokenizer, llm.chat_format, llm.stats
        self.error, self.room, self.requests, self.cancelled = error, room, [], 0

    def start(self, request):
        if len(self.requests) >= self.room:
            raise BusyError("there is no room.")
        self.requests.append(request)
        inbox, reason = Inbox(self._cancel), "error" if self.error else "stop"
        for text in SCRIPT:
            inbox.put(Token(70, -1.0, ((70, -1.0), (2, -math.inf)), text))
        inbox.put(Completion("".join(SCRIPT), [70] * len(SCRIPT), [], reason, error=self.error))
        return inbox

    def _cancel(self):
        self.cancelled += 1


def client_of(generator, **limits):
    """It calls the application itself, with no socket between."""
    service = Service(Catalogue([Served("bot", "decoder", generator)]), Limits(**limits))
    http = TestClient(application(service))
    options = {"api_key": "none", "max_retries": 0, "_strict_response_validation": True}
    return openai.OpenAI(base_url=f"{http.base_url}/v1", http_client=http, **options)


def test_a_chat_keeps_reasoning_content_and_calls_apart():
    chats, asked = client_of(Scripted()).chat.completions, {"logprobs": True, "top_logprobs": 2}
    with chats.stream(**CHAT, **asked, stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    for found in (chats.create(**CHAT, **asked), streamed):
        (choice,), message = found.choices, found.choices[0].message
        assert (message.reasoning_content, message.content) == ("Hmm.", "One moment.")
        assert [x.function.arguments for x in message.tool_calls] == ['{"a": 1}', '{"a": 2}']
        assert choice.finish_reason == "tool_calls"
        assert found.usage.completion_tokens_details.reasoning_tokens == 3
        assert len(choice.logprobs.content) == len(SCRIPT)
        worst = choice.logprobs.content[0].top_logprobs[1]
        assert (worst.token, worst.logprob, worst.bytes) == ("<|im_end|>", -9999, [])


def test_a_response_has_an_item_for_each_and_takes_them_back():
    client = client_of(generator := Scripted())
    with client.responses.stream(**RESPONSE) as stream:
        thoughts = [x.delta for x in stream if x.type == "response.reasoning_text.delta"]
        found = stream.get_final_response()
    thought, _, *calls = found.output
    assert (thoughts, thought.content[0].text) == (["Hm", "m."], "Hmm.")
    assert found.output_text == "One moment."
    assert [x.arguments for x in calls] == ['{"a": 1}', '{"a": 2}']
    client.responses.create(**RESPONSE | {"input": [*HELLO, *found.output]})
    message = client.chat.completions.create(**CHAT).choices[0].message
    client.chat.completions.create(**CHAT | {"messages": [*HELLO, message]})
    assert generator.requests[1].prompt == generator.requests[3].prompt
    assert generator.tokenizer.decode(generator.requests[1].prompt).endswith("Hmm.")


def test_thinking_is_turned_off_in_any_of_three_ways():
    client = client_of(generator := Scripted())
    options = {"chat_template_kwargs": {"enable_thinking": False}}
    client.chat.completions.create(**CHAT, extra_body=options)
    client.chat.completions.create(**CHAT, reasoning_effort="none")
    client.responses.create(**RESPONSE, reasoning={"effort": "none"})
    assert all(
        generator.tokenizer.decode(x.prompt).endswith("</think>") for x in generator.requests
    )


def test_a_failure_in_a_stream_is_an_event_that_keeps_its_cause_private():
    client = client_of(Scripted(RuntimeError("private")))
    for stream in (
        client.chat.completions.create(**CHAT, stream=True),
        client.chat.completions.create(**CHAT, stream=True, n=2),
        client.responses.create(**RESPONSE, stream=True),
    ):
        seen = []
        with pytest.raises(openai.APIError, match="the server failed") as caught:
            seen.extend(stream)
        assert len(seen) > 4
        assert caught.value.body["request_id"] == stream.response.headers["x-request-id"]
    assert seen[-1].response.status == "failed"
    with pytest.raises(openai.InternalServerError):
        client.chat.completions.create(**CHAT)


def test_a_grammar_that_cannot_go_on_is_the_fault_of_its_field():
    client = client_of(Scripted(InputError("the grammar cannot go on.")))
    with pytest.raises(openai.BadRequestError) as caught:
        client.chat.completions.create(**CHAT, response_format={"type": "json_object"})
    assert caught.value.param == "response_format"


def test_choices_that_began_are_cancelled_when_another_is_refused():
    with pytest.raises(openai.RateLimitError):
        client_of(generator := Scripted(room=2)).chat.completions.create(**CHAT, n=3)
    assert generator.cancelled >= 2


def test_an_answer_that_starts_after_its_client_has_left_is_cancelled():
    async def left():
        return Answers(generator)

    generator = Scripted()
    asyncio.run(left()).start([None, None], "tools")
    assert (len(generator.requests), generator.cancelled) == (1, 1)


def test_no_plain_request_waits_for_grammars_to_compile():
    async def both():
        served, release = Served("bot", "decoder", None), threading.Event()
        slow = [
            asyncio.create_task(started(served, lambda _: release.wait(60), Fields({"tools": []})))
            for _ in range(16)
        ]
        await asyncio.sleep(0)
        await started(served, lambda _: release.set(), Fields({}))
        return await asyncio.gather(*slow)

    assert all(asyncio.run(both()))


def test_the_servers_limit_on_tokens_is_a_default_and_a_cap():
    client = client_of(generator := Scripted(), tokens=9)
    client.chat.completions.create(**CHAT)
    assert generator.requests[0].max_tokens == 9
    with pytest.raises(openai.BadRequestError, match="max_tokens is 10"):
        client.chat.completions.create(**CHAT, max_tokens=10)
