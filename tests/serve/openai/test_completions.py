"""Completions take every form of prompt, and have log-probabilities in columns."""

import pytest
from openai.types import Completion

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def streamed(server, **asked):
    """The client's type has no room for the null reason that OpenAI's own chunks have."""
    body = server.request("POST", "/v1/completions", asked | {"stream": True}).body.decode()
    events = [x.removeprefix("data: ") for x in body.split("\n\n")[:-2]]
    reasons = '"finish_reason":null', '"finish_reason":"content_filter"'
    return [Completion.model_validate_json(x.replace(*reasons), strict=True) for x in events]


@pytest.mark.parametrize("prompt", ["in the", ["in the", "on a"], [5, 60], [[5, 60], [70]]])
def test_each_form_of_prompt_gets_sixteen_tokens_at_most(client, server, llm, prompt):
    wanted = [x for x in llm.generate(prompt, 16) for _ in range(2)]
    asked = {"model": "tiny/bot", "prompt": prompt, "temperature": 0, "n": 2}
    found, texts = client.completions.create(**asked), [""] * len(wanted)
    *chunks, last = streamed(server, **asked, stream_options={"include_usage": True})
    for (choice,) in (chunk.choices for chunk in chunks):
        texts[choice.index] += choice.text
    assert [x.text for x in found.choices] == texts == [x.text for x in wanted]
    assert [x.finish_reason for x in found.choices] == [x.finish_reason for x in wanted]
    assert found.usage.prompt_tokens == sum(x.prompt_tokens for x in wanted) // 2
    assert found.usage.completion_tokens == sum(len(x.token_ids) for x in wanted)
    assert (last.choices, last.usage.total_tokens) == ([], found.usage.total_tokens)


def test_echo_puts_the_prompt_first(client, server, llm):
    wanted = "in the" + llm.generate("in the", 16)[0].text
    for prompt in ("in the", llm.tokenizer.encode("in the")):
        asked = {"model": "tiny/bot", "prompt": prompt, "temperature": 0, "echo": True}
        assert client.completions.create(**asked).choices[0].text == wanted
        assert "".join(x.choices[0].text for x in streamed(server, **asked)) == wanted


def test_log_probabilities_say_where_each_token_is(client, server, llm):
    form = {"type": "regex", "regex": "[a-z ]{12}é!"}
    (wanted,) = llm.generate("in the", 32, response_format=form)
    asked = {"model": "tiny/bot", "prompt": "in the", "max_tokens": 32, "temperature": 0}
    extra = {"response_format": form}
    found = client.completions.create(**asked, logprobs=2, extra_body=extra).choices[0].logprobs
    assert found.token_logprobs == wanted.logprobs
    assert found.tokens[-3:] == ["bytes:\\xc3", "bytes:\\xa9", "!"]
    for token, offset in zip(found.tokens[:-3], found.text_offset, strict=False):
        assert ("in the" + wanted.text)[offset:].startswith(token)
    assert found.text_offset[-3:] == [18, 18, 19]
    assert [
        top[x] for x, top in zip(found.tokens, found.top_logprobs, strict=True)
    ] == wanted.logprobs
    assert {len(top) for top in found.top_logprobs} <= {2, 3}
    parts = [x.choices[0].logprobs for x in streamed(server, **asked, **extra, logprobs=2)[:-1]]
    assert [n for x in parts for n in x.text_offset] == found.text_offset
