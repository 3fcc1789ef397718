"""What `trivet.LLM` takes and gives."""

import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from support.chatbots import END, write_chatbot
from support.checkpoints import write_llama
from support.engines import CONTEXT, chatbot, prompts, shared_cache, tiny_llm

import trivet

HELLO = [{"role": "user", "content": "Hello"}]
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Köln"]}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]


@pytest.fixture(scope="module")
def llm():
    return tiny_llm()


def test_prompts_come_in_several_forms(llm):
    tokens = llm.tokenizer.encode("the world")
    wanted = llm.generate(["the world"], 8)
    assert isinstance(wanted[0], trivet.Completion)
    assert wanted[0].text == llm.tokenizer.decode(wanted[0].token_ids)
    assert (wanted[0].prompt_tokens, wanted[0].tool_calls) == (len(tokens), [])
    for form in ("the world", tokens, [tokens], np.array([tokens]), iter([tuple(tokens)])):
        assert llm.generate(form, 8) == wanted
    assert llm.generate([]) == []


def test_an_answer_ends_at_an_end_token_a_stop_string_its_length_or_the_context(llm):
    (ended,) = llm.generate("a", logit_bias={END: 99})
    assert (ended.text, ended.token_ids, ended.finish_reason) == ("", [END], "stop")
    (long,) = llm.generate("a", 3, logit_bias={END: 99}, ignore_eos=True)
    assert (long.token_ids, len(long.logprobs), long.finish_reason) == ([END] * 3, 3, "length")
    for max_tokens in (None, 10**9):
        (full,) = llm.generate([[5] * (CONTEXT - 7)], max_tokens, ignore_eos=True)
        assert (len(full.token_ids), full.finish_reason) == (7, "length")
    spelled = {"grammar": 'start: "one, two; three"'}
    for stop, text in (
        (None, "one, two; three"),
        ("o; t", "one, tw"),
        (["ee!"], "one, two; three"),
    ):
        (found,) = llm.generate("a", stop=stop, **spelled)
        assert (found.text, found.finish_reason) == (text, "stop")


def test_a_seed_is_for_each_prompt(llm):
    same, other = (llm.generate(["a", "a"], 20, 1.0, seed) for seed in (7, [8, 7]))
    assert same[0] == same[1] == other[1] != other[0]
    assert len({tuple(x.token_ids) for x in llm.generate(["a"] * 3, 20, 1.0, None, True)}) == 3


def test_the_pieces_of_a_stream_add_up_to_the_answers(llm):
    options = {"max_tokens": 20, "temperature": 1.0, "seed": 3, "stop": "qq"}
    pieces = [*llm.generate(prompts(3), stream=True, **options)]
    for number, whole in enumerate(llm.generate(prompts(3), **options)):
        own = [piece for piece in pieces if piece.prompt == number]
        assert "".join(own) == "".join(piece.text for piece in own) == whole.text
        assert [x for piece in own for x in piece.logprobs] == whole.logprobs
        assert [piece.finish_reason for piece in own[-2:]] == [None, whole.finish_reason]
        assert pickle.loads(pickle.dumps(own[-1])).completion == whole


def test_chat_follows_the_template_and_a_format(llm):
    prompt = "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n"
    assert llm.chat(HELLO, 9).token_ids == llm.generate(prompt, 9)[0].token_ids
    form = {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}
    answer = llm.chat(HELLO, 200, response_format=form)
    assert json.loads(answer.text)["city"] in ("Oslo", "Köln")
    own = tiny_llm(chat_template="{{ messages[0].content }}{{ mark }}")
    found = own.chat(HELLO, 9, template_options={"mark": "!"})
    assert found.token_ids == llm.generate("Hello!", 9)[0].token_ids
    with pytest.raises(trivet.InputError, match="template_options is"):
        own.chat(HELLO, template_options={"tools": []})


def test_chat_calls_a_tool_whole_or_streamed():
    named = {"type": "function", "function": {"name": "weather"}}
    options = {"max_tokens": None, "tools": TOOLS, "tool_choice": named}
    template = "{% for x in tools or [] %}{{ x.function.name }}<tool_call>{% endfor %}!"
    llm = tiny_llm(chat_template=template)
    answer, pieces = llm.chat(HELLO, **options), [*llm.chat(HELLO, stream=True, **options)]
    assert answer.finish_reason == pieces[-1].finish_reason == "tool_calls"
    (call,) = (x["function"] for x in answer.tool_calls)
    assert [x["function"] for piece in pieces for x in piece.tool_calls] == [call]
    assert call["name"] == "weather"
    assert json.loads(call["arguments"])["city"] in ("Oslo", "Köln")


def test_a_checkpoint_with_no_tokenizer_takes_tokens(tmp_path, llm):
    bare = tiny_llm(write_llama(tmp_path))
    (found,), (wanted,) = (x.generate([[5, 6]], 5, ignore_eos=True) for x in (bare, llm))
    assert (found.text, found.token_ids) == ("", wanted.token_ids)
    with pytest.raises(trivet.InputError, match="tokenizer"):
        bare.generate(["text"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"max_tokens": 0}, "max_tokens is 0"),
        ({"max_tokens": 2.5}, "max_tokens is 2.5"),
        ({"temperature": -1}, "temperature is -1"),
        ({"seed": [1, 2, 3]}, "3 seeds for 2 prompts"),
        ({"seed": "x"}, "seed is 'x'"),
        ({"stop": [""]}, "stop is"),
        ({"top": 3}, "no option 'top'"),
        ({"logit_bias": {999: 1}}, "999"),
        ({"grammar": "start: ("}, "grammar"),
        ({"grammar": 'start: "a"', "response_format": {"type": "json_object"}}, "leave one"),
        ({"prompts": 5}, "prompts is 5"),
    ],
)
def test_a_wrong_argument_is_named(llm, arguments, message):
    with pytest.raises(trivet.InputError, match=message):
        llm.generate(**{"prompts": ["a", "b"]} | arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context": 257}, "takes 256 tokens at most"),
        ({"chunk_size": 0}, "chunk_size is 0"),
        ({"cache_dtype": "int8"}, "cache_dtype is 'int8'"),
        ({"memory_limit": 1000}, "memory_limit is 1,000"),
        ({"memory_limit": 10**6, "cache_tokens": 10**4}, "a cache of 10,000 tokens"),
    ],
)
def test_a_setting_that_cannot_be_met_is_named(options, message):
    with pytest.raises(trivet.ResourceError, match=message):
        tiny_llm(**options)


def test_logits_take_a_whole_context_and_no_more():
    llm = tiny_llm(context=40)
    assert llm.logits([5] * 40).shape == (40, 272)
    with pytest.raises(trivet.InputError, match="41 tokens, but the context is 40"):
        llm.logits([5] * 41)


@pytest.mark.parametrize("room", [200_000, 2_000_000])
def test_the_cache_takes_what_the_limit_leaves(llm, room):
    limit, page = llm.memory().weights + room, 2 * 2 * 16 * 32 * 4
    small = tiny_llm(memory_limit=limit)
    memory = small.memory()
    assert limit - room // 2 < memory.total <= limit
    assert memory.cache == small.stats().pages * page
    assert small.generate(prompts(16), 20) == llm.generate(prompts(16), 20)
    assert small.fingerprint == llm.fingerprint != tiny_llm(chatbot(1)).fingerprint
    assert small.explain().memory.scratch == memory.scratch


def test_pages_that_were_never_written_take_no_memory():
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * 4096

    before, llm = resident(), tiny_llm(cache_tokens=2**20)
    llm.generate(prompts(4))
    assert resident() - before < llm.memory().cache / 8


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_the_same_options_and_a_cache_of_its_own(copied):
    llm = tiny_llm(context=99, draft=chatbot(), chat_template="{{ messages[0].content * 9 }}")
    wanted = llm.chat(HELLO, 8)
    with shared_cache():
        twin = copied(llm)
        assert twin.generate([[7] * 50], 8)[0].token_ids
        assert (twin.context, twin.chat(HELLO, 8), twin.stats().prefix_hits) == (99, wanted, 0)
    assert (again := llm.chat(HELLO, 8)) == wanted
    assert again.cached_tokens


@pytest.mark.parametrize("options", [{"chat_template": "{% if %}"}, {"draft": "missing"}])
def test_a_wrong_option_is_refused_before_the_weights_are_read(options, tmp_path):
    (write_chatbot(tmp_path) / "model.safetensors").write_bytes(b"")
    with pytest.raises(trivet.Error, match=r"not valid Jinja|no file or folder 'missing'"):
        trivet.LLM(tmp_path, **options)


def test_the_tokenizer_refuses_what_is_not_a_text_or_ids(llm):
    with pytest.raises(trivet.InputError, match="the text is a list"):
        llm.tokenizer.encode(["a"])
    with pytest.raises(trivet.InputError, match="not a list of token ids"):
        llm.tokenizer.decode([[5]])
